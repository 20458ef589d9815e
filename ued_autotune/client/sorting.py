"""`sort`: a run of shots in; summed patterns, and where each shot went, out."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ued_autotune.archive.shot_records import read_records
from ued_autotune.client.diagnosis import diagnose_files
from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import InputError, unknown_name
from ued_autotune.core.files import whole_file
from ued_autotune.core.frame_files import frame_files, frame_numbers, read_frames
from ued_autotune.core.goal import Wish, parse_range
from ued_autotune.core.pixel_maps import read_pixel_maps
from ued_autotune.core.site import SiteLike, load_site
from ued_autotune.core.tables import column_name, parse_number, read_table, write_csv
from ued_autotune.diagnostics.sorting import Sums, assign_bins
from ued_autotune.physics.diffraction.detector import open_pixels

SORTED_FORMAT = 1
SUMS_FILE, SHOTS_FILE = "sorted.h5", "shots.csv"
_OWN_COLUMNS = ("file", "bin", "dropped", *Beam.columns())


@dataclass(frozen=True)
class Sorted:
    """`labels` are the bins' values of `by`. A shot has its `bin`, or why it was `dropped`."""

    by: str
    labels: list[float] | list[str]
    sums: Sums
    shots: list[dict[str, Any]]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        with whole_file(folder / SUMS_FILE) as sums, whole_file(folder / SHOTS_FILE) as shots:
            with h5py.File(sums, "w") as file:
                file.attrs.update(
                    version=SORTED_FORMAT, by=self.by, energy_mev=self.sums.energy_mev
                )
                file["labels"] = self.labels
                for name in ("patterns", "coverage", "shots", "spilled"):
                    file[name] = getattr(self.sums, name)
            with shots.open("w", encoding="utf-8", newline="") as text:
                write_csv(text, self.shots)


def sort(
    frames: Iterable[str | PathLike[str]],
    site: SiteLike = None,
    *,
    table: str | PathLike[str] | None = None,
    keep: Mapping[str, Wish] | None = None,
    by: str | None = None,
    bins: int | None = None,
    energy_mev: float | None = None,
    records: str | PathLike[str] | None = None,
    first_number: int | None = None,
) -> Sorted:
    """Drop shots outside `keep`, and sum the rest by the column `by`, at `energy_mev` or their median.

    Columns are the beam's properties and those of `table`, which has a row for each frame.
    With the daemon's `records`, the beams come from there, with `pump_on` and `time_s`. They are
    found by the frame numbers in the files, or by counting from `first_number`.
    """
    site, files, by = load_site(site), frame_files(map(Path, frames)), column_name(by or "")
    ranges = {column_name(name): parse_range(name, wish) for name, wish in (keep or {}).items()}
    asked = [name for name in (by, *ranges) if name]
    given = _read_shot_table(Path(table), asked) if table else None
    known = ["frame", *Beam.columns(), *(next(iter(given.values())) if given else ())]
    known += ["pump_on", "time_s"] if records else []
    if first_number is not None and not records:
        raise InputError("a first frame number is for looking up the daemon's records")
    for name in asked:
        if name not in known:
            raise InputError(unknown_name("column", name, known))
    if bins is not None and not by:
        raise InputError("a number of bins needs a column to bin by")
    if (
        energy_mev is not None
        and not site.energy_range_mev[0] <= energy_mev <= site.energy_range_mev[1]
    ):
        raise InputError(f"energy_mev = {energy_mev:g} is outside the site's energy_range_mev")

    read, extras = (
        _recorded(files, Path(records), first_number)
        if records
        else (list(diagnose_files(files, site)), {})
    )
    if given and given.keys() != set(range(len(read))):
        raise InputError(
            f"{table}: its {len(given)} rows are not one for each of the frames 0 to {len(read) - 1}"
        )
    shots: list[dict[str, Any]] = [
        {"frame": n, "bin": math.nan, "dropped": ""}
        | extras.get(n, {})
        | (given[n] if given else {})
        | beam.as_dict()
        | {"file": str(path)}
        for n, path, beam in read
    ]
    for shot in shots:
        shot["dropped"] = _why_dropped(shot, ranges, by)
    kept = [shot for shot in shots if not shot["dropped"]]
    if not kept:
        raise InputError(f"every shot was dropped; the first because: {shots[0]['dropped']}")
    numbers, labels = assign_bins([shot[by] if by else "all" for shot in kept], bins)
    for shot, number in zip(kept, numbers.tolist(), strict=True):
        shot["bin"] = number

    sums = Sums.empty(
        site.camera,
        energy_mev or float(np.median([shot["energy_mev"] for shot in kept])),
        len(labels),
    )
    is_open, maps = open_pixels(site.camera), read_pixel_maps(site.camera)
    for shot, (_, _, beam), frame in zip(shots, read, read_frames(files), strict=True):
        if not shot["dropped"]:
            sums.add(
                shot["bin"],
                frame.pixels - maps.dark_counts if maps else frame.pixels,
                is_open,
                beam,
            )
    return Sorted(by, labels, sums, shots)


def _recorded(
    files: list[Path], records: Path, first_number: int | None
) -> tuple[list[tuple[int, Path, Beam]], dict[int, dict[str, Any]]]:
    paths = [frame.path for frame in read_frames(files)]
    if first_number is None:
        numbers = [number for path in files for number in frame_numbers(path)]
    else:
        numbers = list(range(first_number, first_number + len(paths)))
    if len(numbers) != len(paths):
        raise InputError(
            "the files do not number each of their frames; give the first frame's number"
        )
    found, absent = (
        read_records(records, set(numbers)),
        (Beam("not recorded"), {"time_s": math.nan, "pump_on": math.nan}),
    )
    shots = [found.get(number, absent) for number in numbers]
    return [(n, paths[n], beam) for n, (beam, _) in enumerate(shots)], {
        n: shot[1] for n, shot in enumerate(shots)
    }


def _read_shot_table(path: Path, asked: list[str]) -> dict[int, dict[str, Any]]:
    """Rows by frame number: from a `frame` column, or else in order. A column is numbers or text."""
    table = read_table(path, ["frame", *asked], any_columns=True)
    if clash := [name for name in table.columns if name in _OWN_COLUMNS]:
        raise InputError(
            f"{path}: the column {clash[0]} has the name of one that sorting makes; rename it"
        )
    numeric = [
        name
        for name in table.columns
        if name == "frame"
        or (any(parse_number(row[name]) is not None for row in table.rows) and (name in asked))
    ]
    rows: dict[int, dict[str, Any]] = {}
    for index, (cells, numbers) in enumerate(
        zip(table.rows, table.numbers(numeric, blanks=True), strict=True)
    ):
        frame = numbers.pop("frame", math.nan if "frame" in cells else index)
        if not float(frame).is_integer() or frame in rows:
            raise InputError(
                f"{path}, row {table.lines[index]}: frame must be a whole number that no other row has"
            )
        rows[int(frame)] = {name: cell for name, cell in cells.items() if name != "frame"} | numbers
    return rows


def _why_dropped(shot: dict[str, Any], ranges: dict[str, tuple[float, float]], by: str) -> str:
    if shot["status"] != "ok":
        return str(shot["status"])
    for name, (low, high) in ranges.items():
        if isinstance(shot[name], str) or not low <= shot[name] <= high:
            return f"{name} outside {low:g}..{high:g}"
    return f"no {by}" if by and shot[by] == "" else ""

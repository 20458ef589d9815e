"""A run's folder, and its HDF5 archive."""

import dataclasses
import io
import itertools
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from ued_autotune.archive.run import Run
from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import InputError, check_version
from ued_autotune.core.files import whole_file
from ued_autotune.core.history import Visit

RUN_FORMAT = 1
RUNS = Path("runs")
ARCHIVE, JOURNAL, REPORT, PLAN = "run.h5", "journal.jsonl", "report.html", "scan.json"
_TEXTS, _MAPPINGS = ("site", "goal", "outcome", "reason"), ("models", "knobs", "predicted")
_VISIT_COLUMNS = ("frames", "time_s", "stage", "scanned_knob")
_BEAM_COLUMNS = [field.name for field in dataclasses.fields(Beam)]


def new_run_folder(out: Path | None, under: Path = RUNS) -> Path:
    """`out` itself unless it already holds a run; otherwise a new folder in it, or `under` there."""
    try:
        if out and not any((out / name).exists() for name in (ARCHIVE, JOURNAL, REPORT, PLAN)):
            out.mkdir(parents=True, exist_ok=True)
            return out.resolve()
        stamp = datetime.now().strftime("%Y%m%d-%H%M%S")
        folders = ((out or under) / (stamp + f"-{n}" * (n > 1)) for n in itertools.count(1))
        folder = next(folder for folder in folders if not folder.exists())
        folder.mkdir(parents=True)
    except OSError as error:
        raise InputError(
            f"cannot make the run's folder {error.filename}: {error.strerror}"
        ) from None
    return folder.resolve()


def save_run(run: Run, folder: Path, is_finished: bool = True) -> None:
    """Until it is finished, only the first and last frames: a save must not slow down as it goes."""
    import h5py  # slow to import, and most users of this module need only a folder

    # HDF5 does not survive a write that fails, so a full disk must meet only plain bytes.
    contents = io.BytesIO()
    with h5py.File(contents, "w", track_order=True) as file:
        file.attrs.update(
            version=RUN_FORMAT, software=version("ued-autotune"), pixel_urad=run.pixel_urad
        )
        file.attrs.update({name: getattr(run, name) for name in _TEXTS})
        file.attrs.update({name: json.dumps(getattr(run, name)) for name in _MAPPINGS})
        _write_table(
            file, "visits", [{k: getattr(v, k) for k in _VISIT_COLUMNS} for v in run.visits]
        )
        _write_table(file, "knobs", [visit.knobs for visit in run.visits])
        _write_table(file, "beam", [visit.beam.as_dict() for visit in run.visits])
        _write_table(file, "predicted", [visit.predicted for visit in run.visits])
        frames = file.create_group("frames")
        for index, visit in enumerate(run.visits):
            if visit.frame is not None and (is_finished or index in (0, len(run.visits) - 1)):
                frames.create_dataset(
                    str(index),
                    data=visit.frame,
                    compression="gzip",
                    compression_opts=1,
                    shuffle=True,
                )
    with whole_file(folder / ARCHIVE) as path:
        path.write_bytes(contents.getbuffer())


def load_run(path: Path | str) -> Run:
    """Open a run's folder, or its archive."""
    import h5py

    path = Path(path) / ARCHIVE if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        with h5py.File(path, "r") as file:
            check_version(path, "run", file.attrs["version"], RUN_FORMAT)
            facts = {name: file.attrs[name] for name in _TEXTS}
            facts |= {name: json.loads(file.attrs[name]) for name in _MAPPINGS}
            visits = [
                _read_visit(file, index) for index in range(len(file["visits"].get("stage", ())))
            ]
            return Run(
                **facts,
                pixel_urad=float(file.attrs["pixel_urad"]),
                visits=visits,
                folder=path.parent,
            )
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{path}: damaged, or not a run's archive: {error}") from None


def _write_table(file: Any, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
    group = file.create_group(name, track_order=True)
    for column in dict.fromkeys(itertools.chain(*rows)):
        group[column] = [row.get(column, np.nan) for row in rows]


def _read_visit(file: Any, index: int) -> Visit:
    def row(name: str) -> dict[str, Any]:
        cells = {column: values[index] for column, values in file[name].items()}
        return {k: v.decode() if isinstance(v, bytes) else v.item() for k, v in cells.items()}

    frame = file["frames"].get(str(index))
    return Visit(
        knobs=row("knobs"),
        beam=Beam(**{name: value for name, value in row("beam").items() if name in _BEAM_COLUMNS}),
        predicted={name: value for name, value in row("predicted").items() if not np.isnan(value)},
        frame=None if frame is None else frame[()],
        **row("visits"),
    )

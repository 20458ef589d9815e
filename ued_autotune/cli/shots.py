"""The command that sorts recorded shots."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ued_autotune.cli.options import AsJson, SiteFile
from ued_autotune.core.files import check_output


def sort(
    frames: Annotated[
        list[Path],
        Argument(metavar="FRAMES...", help="TIFF, HDF5 or NPY files, or folders of them."),
    ],
    out: Annotated[Path, Option("-o", "--out", metavar="DIR", help="For sorted.h5 and shots.csv.")],
    table: Annotated[
        Path | None,
        Option(metavar="SHOTS.csv", help="A row for each frame, such as its pump delay."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="NAME=LOW..HIGH", help="Drop the other shots. Repeat for more."),
    ] = None,
    by: Annotated[
        str | None, Option(metavar="NAME", help="A beam property, or a column of the table.")
    ] = None,
    bins: Annotated[
        int | None, Option(min=1, help="Even bins; by default one for each value.")
    ] = None,
    energy_mev: Annotated[
        float | None, Option(help="Rescale to this; by default the median.")
    ] = None,
    records: Annotated[
        Path | None,
        Option(metavar="DIR", help="Take the beams from the daemon's records of shots."),
    ] = None,
    first_number: Annotated[
        int | None, Option(help="The camera's number for the first frame, if the files lack them.")
    ] = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Filter, recentre, rescale, bin and sum a run of shots."""
    from ued_autotune.cli.output import emit_rows, tell
    from ued_autotune.client import sorting
    from ued_autotune.core.frame_files import frame_files
    from ued_autotune.core.goal import named_values

    files = frame_files(frames)
    for name in (sorting.SUMS_FILE, sorting.SHOTS_FILE) if out.exists() else ():
        check_output(out / name, [*files, table, site])
    result = sorting.sort(
        files,
        site,
        table=table,
        keep=named_values("--keep", keep),
        by=by,
        bins=bins,
        energy_mev=energy_mev,
        records=records,
        first_number=first_number,
    )
    result.save(out)
    tell(
        f"{result.sums.shots.sum()} of {len(result.shots)} shots kept, at {result.sums.energy_mev:.4f} MeV"
    )
    totals = zip(
        result.labels,
        result.sums.shots.tolist(),
        result.sums.patterns.sum(axis=(1, 2)).tolist(),
        strict=True,
    )
    emit_rows(
        (
            {"bin": n, "label": label, "shots": shots, "counts": counts}
            for n, (label, shots, counts) in enumerate(totals)
        ),
        None,
        as_json,
    )

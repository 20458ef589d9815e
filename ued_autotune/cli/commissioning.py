"""Commands that bring a new site into service."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ued_autotune.cli.options import AsJson, CrystalFile, Prefix, SiteFile, ZoneAxis, connected
from ued_autotune.core.errors import InputError
from ued_autotune.core.files import check_output, whole_file


def init(
    path: Annotated[
        Path | None, Argument(metavar="[FILE.toml]", help="By default site.toml.")
    ] = None,
    site: Annotated[
        Path | None, Option("--site", "-o", metavar="FILE.toml", help="The same.")
    ] = None,
) -> None:
    """Write a commented site file to start from. It is in observe mode."""
    from ued_autotune.core.site import example_site_text

    path = path or site or Path("site.toml")
    if path.exists():
        raise InputError(f"{path} exists; name another file")
    check_output(path)
    with whole_file(path) as partial:
        partial.write_text(example_site_text(), encoding="utf-8")
    print(path)


def check(prefix: Prefix = None, site: SiteFile = None, as_json: AsJson = False) -> None:
    """Compare the site file with its machine, and say what to fix. Nothing is written."""
    import sys

    from ued_autotune.cli.output import emit_rows
    from ued_autotune.client import checking

    findings = checking.check(site, prefix=prefix)
    if sys.stdout.isatty() and not as_json:
        print(
            "\n".join(
                f"{level.upper():<5}{subject}: {message}" for level, subject, message in findings
            )
        )
    else:
        emit_rows((each._asdict() for each in findings), None, as_json)
    raise Exit(int(any(each.level == checking.FIX for each in findings)))


def calibrate(
    frames: Annotated[
        list[Path] | None,
        Argument(metavar="[FRAMES...]", help="A few patterns; without them, live ones."),
    ] = None,
    dark: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Frames without beam. Repeat for more.")
    ] = None,
    live_darks: Annotated[
        bool, Option("--live-darks", help="Wait for you to block the beam, and take darks.")
    ] = False,
    hits: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Frames of single electrons, for the blur.")
    ] = None,
    energy_mev: Annotated[
        float | None, Option(help="The beam's, which gives the angular scale.")
    ] = None,
    pixel_urad: Annotated[
        float | None, Option(help="The angular scale, which gives the energy.")
    ] = None,
    cif: CrystalFile = None,
    zone: ZoneAxis = None,
    mask: Annotated[
        Path | None, Option(metavar="FILE", help="An image that is 0 on pixels to leave out.")
    ] = None,
    out: Annotated[
        Path, Option("-o", "--out", metavar="DIR", help="For the calibration and its picture.")
    ] = Path("calibration"),
    prefix: Prefix = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Find the camera's dark level, gain, bad pixels, mask, centre, rotation and scale."""
    from ued_autotune.archive.calibrations import PICTURE, check_folder
    from ued_autotune.cli import output
    from ued_autotune.client import calibration
    from ued_autotune.core.site import load_site

    check_folder(out)
    described = load_site(site, calibrated=False)
    patterns, darks, single_hits, masks = (
        calibration.stack_of(each or []) for each in (frames, dark, hits, [mask] if mask else [])
    )
    if not patterns or live_darks:
        with connected(described, prefix) as session:
            patterns = patterns or session.frames(calibration.LIVE_FRAMES)
            if live_darks:
                output.tell("block the beam now: darks are taken once it has gone")
                darks = calibration.live_darks(session, patterns)
    found = calibration.calibrate(
        patterns, described, darks=darks, hits=single_hits, mask=masks[0] if masks else None,
        energy_mev=energy_mev, pixel_urad=pixel_urad, cif=cif, zone=zone,
    )  # fmt: skip
    found.save(out)
    for line in (*found.notes, *(f"missing: {each}" for each in found.missing)):
        output.tell(line)
    output.tell(
        f"see {out / PICTURE}"
        + f'; to use it, put calibration = "{out}" in the site file' * (not found.missing)
    )
    if as_json:
        print(output.as_json(found.summary()))
    else:
        output.emit_rows(found.peaks, None, False)
    raise Exit(int(bool(found.missing)))

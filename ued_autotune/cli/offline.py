"""Commands that need no machine."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ued_autotune.cli.options import (
    AsJson,
    CrystalFile,
    Output,
    Particles,
    Seed,
    SiteFile,
    Solver,
    Workers,
    ZoneAxis,
)
from ued_autotune.core.errors import InputError
from ued_autotune.core.files import check_output, whole_file


def track(
    settings: Annotated[
        Path,
        Argument(metavar="SETTINGS.csv", help="A column for each knob; charge_pc is optional."),
    ],
    output: Output = None,
    solver: Solver = None,
    particles: Particles = None,
    mesh: Annotated[
        tuple[int, int] | None, Option(metavar="ACROSS ALONG", help="Space-charge cells.")
    ] = None,
    step: Annotated[float, Option(help="Scales every time step.")] = 1.0,
    particles_in: Annotated[
        Path | None,
        Option(metavar="FILE.h5", help="Start from these particles (openPMD), not the laser."),
    ] = None,
    particles_out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write each row's particles at the sample here (openPMD)."),
    ] = None,
    workers: Workers = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Track each row of knobs from the cathode to the sample."""
    from ued_autotune.cli.output import emit_rows, progress_bars
    from ued_autotune.client.tracking import track_many, unused_knobs
    from ued_autotune.core.beam import TrackedBeam
    from ued_autotune.core.site import load_site
    from ued_autotune.core.tables import NOTES, read_table
    from ued_autotune.physics.tracking.openpmd import read_particles, write_particles
    from ued_autotune.physics.tracking.tracker import Resolution, check_controls

    check_output(output, [settings, site, particles_in])
    described = load_site(site)
    unused, errors = (
        unused_knobs(described, particles_in),
        [f"{name}_err" for name in described.knobs],
    )
    known = [*described.knobs, *_beam_columns(), *errors, *NOTES]
    table = read_table(
        settings, known, [name for name in described.tuned_knobs if name not in unused]
    )
    rows = table.numbers(described.knobs)
    table.check(rows, lambda knobs: check_controls(described.controls(unused | knobs)))
    files = (
        [particles_out / f"row-{n + 1:05d}.h5" for n in range(len(rows))] if particles_out else []
    )
    if particles_out:
        particles_out.mkdir(parents=True, exist_ok=True)
    for file in files:
        check_output(file, [particles_in])
    start = read_particles(particles_in) if particles_in else None
    resolution = Resolution(solver and solver.value, particles, mesh, step)  # type: ignore[arg-type]
    bunches = track_many(rows, described, resolution, start=start, workers=workers)
    own = {*described.knobs, *NOTES, *(set(table.columns) - set(known))}
    kept = [name for name in table.columns if name in own]

    def results() -> Iterator[dict[str, Any]]:
        with progress_bars(quiet_off_terminal=True) as progress:
            for index, bunch in enumerate(bunches):
                if files:
                    write_particles(files[index], bunch)
                progress("rows", index + 1, len(rows))
                beam: TrackedBeam = bunch.beam(described.camera.r11_per_r12)
                yield (
                    {name: table.rows[index][name] for name in kept} | rows[index] | beam.as_dict()
                )

    emit_rows(results(), output, as_json)


def _beam_columns() -> list[str]:
    from ued_autotune.core.beam import Beam, TrackedBeam

    return list(dict.fromkeys(TrackedBeam.columns() + Beam.columns()))


def diffract(
    cif: CrystalFile = None,
    zone: ZoneAxis = None,
    energy_mev: Annotated[float, Option(help="Kinetic energy.")] = 3.0,
    thickness_nm: Annotated[float | None, Option(help="By default the site's.")] = None,
    tilt_mrad: Annotated[
        tuple[float, float], Option(metavar="X Y", help="The beam's direction.")
    ] = (0.0, 0.0),
    divergence_urad: Annotated[float, Option(help="Rms, on each axis.")] = 18.0,
    energy_spread_rel: Annotated[float, Option(help="Rms.")] = 1e-3,
    charge_pc: Annotated[float, Option(help="The shot's charge.")] = 0.5,
    particles_in: Annotated[
        Path | None,
        Option(metavar="FILE.h5", help="Diffract these particles (openPMD), not a Gaussian beam."),
    ] = None,
    mosaic_mrad: Annotated[
        float | None, Option(help="Rms spread of the crystal's orientation.")
    ] = None,
    polycrystalline: Annotated[bool, Option("--polycrystalline", help="Rings.")] = False,
    elastic: Annotated[bool, Option("--elastic", help="Leave absorption out.")] = False,
    table: Annotated[
        bool, Option("--table", help="Give every beam's h,k,l,intensity in place of a frame.")
    ] = False,
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            metavar="FILE",
            help="By default frame.tif, or the screen for a table.",
        ),
    ] = None,
    seed: Seed = 0,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Simulate a diffraction frame, or list the Bloch-wave intensities."""
    import tifffile

    from ued_autotune.cli.output import emit_rows
    from ued_autotune.client import diffraction
    from ued_autotune.physics.diffraction.renderer import GaussianBeam
    from ued_autotune.physics.tracking.openpmd import read_particles

    check_output(output, [cif, site, particles_in])
    sample = {"cif": cif, "zone": zone, "thickness_nm": thickness_nm, "mosaic_mrad": mosaic_mrad}
    changes: dict[str, Any] = sample | {
        "polycrystalline": polycrystalline or None,
        "absorption": False if elastic else None,
    }
    if table:
        if particles_in or (output and output.suffix.lower() in (".tif", ".tiff")):
            raise InputError(
                "--table gives text for one beam direction: it takes no particles, and writes no TIFF"
            )
        beams = diffraction.intensities(energy_mev, tilt_mrad, site, **changes)
        emit_rows(
            (dict(zip("hkl", hkl, strict=True), intensity=value) for hkl, value in beams.items()),
            output,
            as_json,
        )
        return
    if output is None and Path("frame.tif").exists():
        raise InputError("frame.tif exists; name the output with -o")
    output = output or Path("frame.tif")
    if output.suffix.lower() not in (".tif", ".tiff"):
        raise InputError(f"{output}: a frame is written as TIFF, so its name must end in .tif")
    pointing, widths = (1e3 * tilt_mrad[0], 1e3 * tilt_mrad[1]), (divergence_urad, divergence_urad)
    gaussian = GaussianBeam(*pointing, *widths, energy_mev, energy_spread_rel, charge_pc)
    frame = diffraction.diffract(
        read_particles(particles_in) if particles_in else gaussian, site, seed=seed, **changes
    )
    with whole_file(output) as partial:
        tifffile.imwrite(partial, frame)
    emit_rows(
        [{"file": str(output), "height_px": frame.shape[0], "width_px": frame.shape[1]}],
        None,
        as_json,
    )


def diagnose(
    frames: Annotated[
        list[Path],
        Argument(metavar="FRAMES...", help="TIFF, HDF5 or NPY files, or folders of them."),
    ],
    output: Output = None,
    average: Annotated[int, Option(metavar="N", help="Align and sum each N shots.")] = 1,
    charge_pc: Annotated[
        float | None, Option(min=1e-6, help="The charge that was set, for signal_rel.")
    ] = None,
    workers: Workers = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Read the beam's properties off each frame (STD-ML)."""
    from ued_autotune.cli.output import emit_rows
    from ued_autotune.core.frame_files import frame_files

    files = frame_files(frames)
    check_output(output, [*files, site])
    from ued_autotune.client.diagnosis import diagnose_files

    results = diagnose_files(files, site, average=average, charge_pc=charge_pc, workers=workers)
    emit_rows(
        ({"frame": n, **beam.as_dict(), "file": str(path)} for n, path, beam in results),
        output,
        as_json,
    )


def infer(
    beams: Annotated[
        Path,
        Argument(
            metavar="BEAMS.csv", help="Any of the six measured properties; charge_pc is optional."
        ),
    ],
    output: Output = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Find the knobs that give each row's beam (GTS-ML)."""
    from ued_autotune.cli.output import emit_rows, progress_bars
    from ued_autotune.core.beam import OK
    from ued_autotune.core.beamline import CHARGE
    from ued_autotune.core.site import load_site
    from ued_autotune.core.tables import NOTES, read_table

    check_output(output, [beams, site])
    described = load_site(site)
    answers = [*described.tuned_knobs, *(f"{name}_err" for name in described.tuned_knobs)]
    table = read_table(beams, [*_beam_columns(), CHARGE, *answers, *NOTES])
    rows = table.numbers(
        [name for name in (*_beam_columns(), CHARGE) if name != "status"], blanks=True
    )
    from ued_autotune.client.inference import checked_beam, infer_many

    # A frame that showed no pattern keeps its row and its status.
    is_failed = [row.get("status", OK).lower() not in (OK, "", "unreachable") for row in table.rows]
    table.check(
        [None if failed else row for row, failed in zip(rows, is_failed, strict=True)],
        lambda row: row is None or checked_beam(row, described),
    )
    inferred = infer_many(
        (row for row, failed in zip(rows, is_failed, strict=True) if not failed), described
    )

    def results() -> Iterator[dict[str, Any]]:
        with progress_bars(quiet_off_terminal=True) as progress:
            for index, cells in enumerate(table.rows):
                given = {
                    name: rows[index].get(name, cell)
                    for name, cell in cells.items()
                    if name not in answers
                }
                progress("rows", index + 1, len(rows))
                yield given | (
                    dict.fromkeys(answers, float("nan")) if is_failed[index] else next(inferred)
                )

    emit_rows(results(), output, as_json)


def report(
    run: Annotated[Path, Argument(metavar="RUN", help="A run's folder, or its run.h5.")],
    output: Output = None,
    site: SiteFile = None,
) -> None:
    """Write a run's HTML report again, from its archive."""
    from ued_autotune.archive.report import write_report
    from ued_autotune.archive.runs import ARCHIVE, JOURNAL, REPORT, load_run

    loaded = load_run(run)
    folder = Path(loaded.folder or "")
    check_output(output, [run, folder / ARCHIVE, folder / JOURNAL, site])
    write_report(loaded, output or folder / REPORT)
    print(output or folder / REPORT)

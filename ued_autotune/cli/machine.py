"""Commands that speak Channel Access."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from ued_autotune.cli.options import AsJson, Prefix, RunFolder, Seed, SiteFile, named_values
from ued_autotune.core.errors import UedError

if TYPE_CHECKING:
    from ued_autotune.core.history import Run

Rate = Annotated[float, Option("--rate", metavar="HZ", help="The camera's frame rate, up to 360.")]


def demo(
    seed: Seed = 0,
    out: RunFolder = None,
    rate_hz: Rate = 120.0,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Start the simulator, tune it, and write the report."""
    from ued_autotune.cli.output import tell
    from ued_autotune.client.simulator import Simulator

    tell(f"starting simulated machine {seed}; the first start after installing also compiles")
    simulator = Simulator(site, seed=seed, rate_hz=rate_hz)
    from ued_autotune.client.diagnosis import diagnoser_for
    from ued_autotune.client.session import connect

    diagnoser_for(simulator.site)  # loads while the simulator does
    with simulator, connect(simulator.site) as session:
        truth = {"truth_before": _truth(simulator.site.prefix)}
        run = session.tune(out=out, tell=tell)
        truth["truth_after"] = _truth(simulator.site.prefix)
    _finish(run, as_json, truth)


def _truth(prefix: str) -> dict[str, float]:
    """For the demonstration's printout alone: tuning never reads these PVs."""
    from contextlib import closing

    from ued_autotune.core.beam import TrackedBeam
    from ued_autotune.machine.channels import Channels

    pvs = {name: f"{prefix}TRUTH:{name}" for name in TrackedBeam.columns()[1:]}
    with closing(Channels(pvs.values())) as channels:
        answers = channels.read(list(pvs.values()))
    return {name: float(answer["value"]) for name, answer in zip(pvs, answers, strict=True)}


def tune(
    want: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE|min|max|LOW..HIGH",
            help="A beam property or a knob. Repeat for more.",
        ),
    ] = None,
    preset: Annotated[
        str | None, Option(help="parallel, least-spread, brightest, single-shot or accumulation.")
    ] = None,
    lock: Annotated[
        list[str] | None, Option(metavar="KNOB", help="Leave this knob where it is.")
    ] = None,
    max_settings: Annotated[
        int, Option(min=1, max=200, help="The most settings to visit, the first included.")
    ] = 30,
    out: RunFolder = None,
    prefix: Prefix = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Tune the machine: least divergence, centred, at the present energy and charge."""
    from ued_autotune.cli import output
    from ued_autotune.client.session import connect
    from ued_autotune.core.goal import Goal
    from ued_autotune.core.history import Interrupted, Run
    from ued_autotune.core.site import load_site

    try:
        described = load_site(site)
        goal = Goal.of(described, named_values("--want", want), preset, lock or [])
        with connect(described, prefix=prefix) as session:
            run = session.tune(goal, max_settings=max_settings, out=out, tell=output.tell)
    except UedError as error:
        if as_json:
            print(output.as_json(Run("", "", {}, 0.0, reason=str(error)).summary()))
        raise
    except Interrupted as interrupt:
        run = interrupt.run
    _finish(run, as_json, {})


def _finish(run: "Run", as_json: bool, truth: dict[str, Any]) -> None:
    from ued_autotune.archive.runs import REPORT
    from ued_autotune.cli import output
    from ued_autotune.core.beam import SHOWN

    if as_json:
        print(output.as_json(run.summary() | truth))
    else:
        beams = run.before, run.after
        rows: list[list[Any]] = [
            [name, *(beam.text(name) if beam else "not measured" for beam in beams)]
            for name in SHOWN
        ]
        rows += [
            [f"true {name}", *(each[name] for each in truth.values())]
            for name in SHOWN[:1]
            if truth
        ]
        rows += [[name, run.visits[0].knobs[name], value] for name, value in run.knobs.items()]
        print()
        output.print_table(["", "before", "after"], rows)
        if run.predicted:
            moved_um, later_fs = (
                run.predicted["position_shift_um"],
                run.predicted["arrival_shift_fs"],
            )
            print(
                f"\npredicted: the beam moved {moved_um:.0f} µm on the sample,"
                f" and time zero by {later_fs:+.0f} fs"
            )
        print(f"{run.outcome.replace('_', ' ')} after {run.settings} settings: {run.reason}")
        print(f"report: {Path(run.folder or '') / REPORT}")
    raise Exit(0 if run.outcome == "reached" else 1)


def restore(
    run: Annotated[Path, Argument(metavar="RUN", help="A run's folder.")],
    prefix: Prefix = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Put the machine back to the setting at which a run started."""
    from ued_autotune.cli.output import emit_rows
    from ued_autotune.client.session import connect

    with connect(site, prefix=prefix) as session:
        emit_rows([session.restore(run)], None, as_json)


def sim(
    prefix: Prefix = None,
    seed: Seed = 0,
    ideal: Annotated[bool, Option("--ideal", help="No hidden calibration errors.")] = False,
    rate_hz: Rate = 120.0,
    site: SiteFile = None,
) -> None:
    """Serve a simulated machine on loopback, until Ctrl-C."""
    from ued_autotune.client.simulator import simulator_command

    command = simulator_command(site, prefix, seed, ideal, rate_hz)
    os.execv(command[0], command)

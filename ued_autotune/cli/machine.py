"""Commands that tune the machine, and put it back."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from ued_autotune.cli.options import (
    AsJson,
    Output,
    Prefix,
    Rate,
    RunFolder,
    Seed,
    SiteFile,
    connected,
)
from ued_autotune.core.errors import InputError, MachineError, UedError
from ued_autotune.core.files import check_output, whole_file

if TYPE_CHECKING:
    from ued_autotune.archive.run import Run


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
    from ued_autotune.client.session import connect
    from ued_autotune.diagnostics.choice import diagnoser_for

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
    from ued_autotune.archive.run import Interrupted, Run
    from ued_autotune.cli import output
    from ued_autotune.core.goal import Goal, named_values
    from ued_autotune.core.site import load_site

    try:
        described = load_site(site)
        goal = Goal.of(described, named_values("--want", want), preset, lock or [])
        with connected(described, prefix) as session:
            run = session.tune(goal, max_settings=max_settings, out=out)
    except UedError as error:
        if as_json:
            print(output.as_json(Run("", "", {}, 0.0, reason=str(error)).summary()))
        raise
    except Interrupted as interrupt:
        run = interrupt.run
    _finish(run, as_json, {})


def _finish(run: Run, as_json: bool, truth: dict[str, Any]) -> None:
    from ued_autotune.archive.runs import REPORT
    from ued_autotune.cli import output
    from ued_autotune.core.beam import shown
    from ued_autotune.core.paths import shifts_text

    if as_json:
        print(output.as_json(run.summary() | truth))
    else:
        beams = run.before, run.after
        rows: list[list[Any]] = [
            [name, *(beam.text(name) if beam else "not measured" for beam in beams)]
            for name in shown(run.width_name)
        ]
        rows += [
            [f"true {name}", *(each[name] for each in truth.values())]
            for name in shown(run.width_name)[:1]
            if truth
        ]
        rows += [[name, run.visits[0].knobs[name], value] for name, value in run.knobs.items()]
        print()
        output.print_table(["", "before", "after"], rows)
        print(f"\n{shifts_text(run.predicted)}")
        print(f"{run.outcome.replace('_', ' ')} after {run.settings} settings: {run.reason}")
        print(f"report: {Path(run.folder or '') / REPORT}")
    raise Exit(0 if run.outcome == "reached" else 1)


def restore(
    run: Annotated[str, Argument(metavar="RUN", help="A run's folder, or a setup's name.")],
    prefix: Prefix = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Put the machine back to the setting at which a run started, or to a named setup."""
    from ued_autotune.cli.output import emit_rows, tell

    with connected(site, prefix) as session:
        try:
            emit_rows([session.restore(run)], None, as_json)
        except MachineError as error:
            if error.__cause__ is None:  # it was refused before anything moved
                raise
            tell(f"error: {error}")
            raise Exit(1) from None


def setups(
    action: Annotated[str, Argument(help="list, save or delete.")] = "list",
    name: Annotated[str | None, Argument(help="The setup's.")] = None,
    prefix: Prefix = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Keep the present setting under a name, for `restore`."""
    from ued_autotune.archive import site_data
    from ued_autotune.cli.output import emit_rows
    from ued_autotune.core.site import load_site, revised

    if action not in ("list", "save", "delete") or (action == "list") != (name is None):
        raise InputError("expected `setups list`, `setups save NAME` or `setups delete NAME`")
    described = revised(load_site(site), prefix=prefix)
    if name is not None and action == "save":
        with connected(described, None) as session:
            session.save_setup(name)
    elif name is not None:
        site_data.delete_setup(described, name)
    emit_rows(
        ({"name": k} | v["knobs"] for k, v in site_data.setups(described).items()), None, as_json
    )


def tradeoff(
    energy_mev: Annotated[float, Option(min=0.01)] = 3.0,
    charge_pc: Annotated[float, Option(min=1e-6)] = 0.5,
    picture: Annotated[Path | None, Option(metavar="FILE.png", help="Draw it here.")] = None,
    output: Output = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """The model's best compromises between divergence, energy spread and duration."""
    from ued_autotune.cli.output import emit_rows
    from ued_autotune.core.site import load_site
    from ued_autotune.tuning.tradeoff import trade_off
    from ued_models.gts.model import GtsModel

    for each in (picture, output):
        check_output(each, [site])
    rows = trade_off(GtsModel(load_site(site)), energy_mev, charge_pc)
    if picture:
        from ued_autotune.archive import figures

        with whole_file(picture) as partial:
            figures.trade_off(
                rows, f"Predicted, at {energy_mev:g} MeV and {charge_pc:g} pC"
            ).savefig(partial, format="png", dpi=90)
    emit_rows(rows, output, as_json)

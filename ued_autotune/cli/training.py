"""Commands that make training sets and models."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ued_autotune.cli.options import (
    AsJson,
    Particles,
    Prefix,
    Seed,
    SiteFile,
    Solver,
    Workers,
    connected,
)
from ued_autotune.core.errors import InputError, unknown_name


class Stage(StrEnum):
    GTS = "gts"
    STD = "std"


class Method(StrEnum):
    ADAPT = "adapt"
    PAPER = "paper"
    BEAMLINE = "beamline"


WhichStage = Annotated[Stage, Argument(help="gts: knobs and beams. std: beams and frames.")]


def retrain(
    stage: WhichStage,
    measure: Annotated[
        int | None,
        Option(metavar="SETTINGS", help="For gts: first measure the settings that teach most."),
    ] = None,
    method: Annotated[
        Method | None,
        Option(
            help="For gts: adapt the simulation to recorded data; learn from those alone; or simulate."
        ),
    ] = None,
    data: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="A scan or run; by default the site's last day of them."),
    ] = None,
    rows: Annotated[
        int | None, Option(min=500, max=2_000_000, help="Tracker runs, or frames, to simulate.")
    ] = None,
    seed: Seed = 0,
    workers: Workers = None,
    prefix: Prefix = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Make a new model for the site, and use it if it is better. Run it again to resume."""
    from ued_autotune.cli import output
    from ued_autotune.client import retraining
    from ued_autotune.core.site import load_site, revised

    described = revised(load_site(site), prefix=prefix)
    if measure is not None and (stage != Stage.GTS or data or method not in (None, Method.ADAPT)):
        raise InputError(
            "--measure adapts gts to what it measures: it takes no other method or data"
        )
    with output.progress_bars() as progress:
        if measure is not None:
            with connected(described, None) as session:
                result = session.commission(measure, progress=progress)
        else:
            options = {
                "method": method,
                "data": data or (),
                "rows": rows,
                "seed": seed,
                "workers": workers,
            }
            result = retraining.retrain(stage.value, described, progress=progress, **options)  # type: ignore[arg-type]
    if as_json:
        print(output.as_json(result.summary()))
    else:
        output.print_table(list(result.comparison[0]), (row.values() for row in result.comparison))
        print(result.reason + f"\nloss curves: {result.loss_curves}" * bool(result.loss_curves))
    raise Exit(0 if result.is_in_use else 1)


def models(
    action: Annotated[str, Argument(help="list, use or rollback.")] = "list",
    which: Annotated[
        str | None, Argument(metavar="[ID|STAGE]", help="The id to use, or the stage to roll back.")
    ] = None,
    prefix: Prefix = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """List the site's models, use one, or go back to the one before."""
    from ued_autotune.cli.output import emit_rows
    from ued_autotune.core.site import load_site, revised
    from ued_autotune.procedures.models import list_models, roll_back, use

    described = revised(load_site(site), prefix=prefix)
    stages = {row["id"]: row["stage"] for row in list_models(described)}
    if action == "use" and which:
        if which not in stages:
            raise InputError(unknown_name("model", which, stages))
        use(described, stages[which], which)
    elif action == "rollback" and which in tuple(Stage):
        roll_back(described, Stage(which).value)
    elif (action, which) != ("list", None):
        raise InputError("expected `models list`, `models use ID` or `models rollback gts|std`")
    emit_rows(list_models(described), None, as_json)


def dataset(
    stage: WhichStage,
    out: Annotated[
        Path,
        Option("-o", "--out", metavar="DIR", help="The dataset's folder. Run again to resume."),
    ],
    rows: Annotated[int, Option(help="Tracker runs, or frames.")] = 10_000,
    seed: Seed = 0,
    tracked_share: Annotated[
        float, Option(min=0, max=1, help="For std: the share of beams with tracked shapes.")
    ] = 0.0,
    solver: Solver = None,
    particles: Particles = None,
    workers: Workers = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this dask.distributed cluster.")
    ] = None,
    site: SiteFile = None,
    as_json: AsJson = False,
) -> None:
    """Make either stage's training set."""
    from ued_autotune.cli.output import emit_rows, progress_bars
    from ued_autotune.core.site import load_site
    from ued_autotune.physics.tracking.tracker import Resolution
    from ued_models.dataset import build_dataset, count_failed
    from ued_models.gts.recipe import GtsRecipe
    from ued_models.std.recipe import StdRecipe

    if tracked_share if stage == Stage.GTS else solver or particles:
        raise InputError("--tracked-share is for std; --solver and --particles are for gts")
    described = load_site(site)
    resolution = Resolution(solver and solver.value, particles)  # type: ignore[arg-type]
    recipe = (
        GtsRecipe(described, rows, seed, resolution)
        if stage == Stage.GTS
        else StdRecipe(described, rows, seed, tracked_share)
    )
    with progress_bars() as progress:
        build_dataset(recipe, out, workers, scheduler, progress)
    emit_rows([{"dataset": str(out), "rows": rows, "failed": count_failed(out)}], None, as_json)


def train(
    stage: WhichStage,
    out: Annotated[
        Path,
        Option("-o", "--out", metavar="DIR", help="The folder for the model: the site's `models`."),
    ],
    data: Annotated[
        Path | None, Option(metavar="DIR", help="For gts: the dataset to train on.")
    ] = None,
    frames: Annotated[
        int, Option(min=1000, max=2_000_000, help="For std: frames to draw. They are not stored.")
    ] = 300_000,
    epochs: Annotated[
        int | None, Option(min=1, help="At most; by default 600 for gts and 60 for std.")
    ] = None,
    seed: Seed = 0,
    workers: Workers = None,
    site: SiteFile = None,
) -> None:
    """Train a stage's networks on the site's simulated beamline, and print the model's card."""
    from ued_autotune.cli.output import as_json, progress_bars
    from ued_autotune.core.site import load_site

    if (stage == Stage.GTS) != (data is not None):
        raise InputError(
            "gts needs --data, a folder made by `dataset gts`; std draws its own frames"
        )
    described = load_site(site)
    out.mkdir(parents=True, exist_ok=True)
    from ued_models.gts.train import tracked_columns, train_gts
    from ued_models.std.recipe import training_recipe
    from ued_models.std.train import draw_examples, train_std
    from ued_models.training import Trainer

    with progress_bars() as progress:
        if data:
            card = train_gts(
                described,
                *tracked_columns(described, data),
                out,
                Trainer(seed, progress),
                epochs or 600,
            )
        else:
            recipe = training_recipe(described, frames, seed)
            card = train_std(
                recipe,
                draw_examples(recipe, workers, progress),
                out,
                Trainer(seed, progress),
                epochs or 60,
            )
    print(as_json(card))

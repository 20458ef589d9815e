"""Commands that make training sets and models."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ued_autotune.cli.options import AsJson, Particles, Seed, SiteFile, Solver, Workers
from ued_autotune.core.errors import InputError


class Stage(StrEnum):
    GTS = "gts"
    STD = "std"


WhichStage = Annotated[Stage, Argument(help="gts: knobs and beams. std: beams and frames.")]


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
    ] = 200_000,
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
    from ued_models.gts.train import train_gts
    from ued_models.std.train import draw_examples, train_std, training_recipe

    with progress_bars() as progress:
        if data:
            card = train_gts(described, data, out, seed, epochs or 600, progress)
        else:
            recipe = training_recipe(described, frames, seed)
            card = train_std(
                recipe, draw_examples(recipe, workers, progress), out, epochs or 60, progress
            )
    print(as_json(card))

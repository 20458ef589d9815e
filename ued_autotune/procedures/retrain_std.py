"""A new STD model for the site's crystal and camera: the shipped one, trained further on their frames."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np

from ued_autotune.core.beam import MEASURED, SEEN
from ued_autotune.core.errors import InputError
from ued_autotune.core.parallel import Progress, no_progress
from ued_autotune.core.site import Site
from ued_autotune.diagnostics.diagnoser import Diagnoser
from ued_autotune.physics.diffraction.renderer import Renderer
from ued_autotune.procedures.succession import Retrained, succeed, workshop
from ued_models import store
from ued_models.dataset import build_dataset, joined, read_parts
from ued_models.std.examples import ExampleRecipe
from ued_models.std.recipe import training_recipe

_FRAMES_AT_256_PX, _STEPS, _TEST_PARTS = 60_000, 4000, 6
_REFUSAL_COST = 8.0


def retrain_std(
    site: Site,
    frames: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> Retrained:
    from ued_models.std.train import train_std
    from ued_models.training import Trainer, epochs_for

    if site.sample.polycrystalline:
        raise InputError(
            "ring patterns are fitted without a network, so there is nothing to retrain"
        )
    usual = round(_FRAMES_AT_256_PX * min(256**2 / math.prod(site.camera.shape), 1) ** 0.6, -2)
    recipe = training_recipe(site, frames or int(usual), seed)
    with workshop(site, "std", str(recipe.describe())) as folder:
        build_dataset(ExampleRecipe(recipe), folder / "examples", workers, progress=progress)
        trainer, start = (
            Trainer(seed, progress, folder),
            store.read_model_in(store.SHIPPED, "std")[1],
        )
        epochs = min(epochs_for(_STEPS, recipe.rows), 40)
        train_std(recipe, joined(read_parts(folder / "examples")), folder, trainer, epochs, start)
        new, old = _misses(site, folder, seed, progress), None
        with suppress(InputError):
            old = _misses(site, None, seed, progress)
        return succeed(
            site, "std", folder, old, new, f"{100 * _TEST_PARTS} new frames", trainer.curves
        )


def _misses(site: Site, model: Path | None, seed: int, progress: Progress) -> dict[str, float]:
    """The `score` grows with both the misses and the errors that are claimed, so honesty pays."""
    diagnoser, recipe = Diagnoser(site, model), training_recipe(site, 100 * _TEST_PARTS, seed + 1)
    renderer, rows, scores = Renderer(site.sample, site.camera), [], []
    for part in range(_TEST_PARTS):
        progress(f"testing the {'new' if model else 'current'} model", part + 1, _TEST_PARTS)
        for label, frame in recipe.frames(part, renderer):
            if not (beam := diagnoser(frame)).ok:
                scores.append(_REFUSAL_COST)
                continue
            truth = np.array([getattr(label, name) for name in MEASURED[:5]])
            found, errors = np.array([(getattr(beam, k), beam.error(k)) for k in SEEN[:5]]).T
            sizes = np.array([*truth[2:4], *truth[2:4], truth[4] / 100])
            rows.append(np.abs(found - truth) / sizes)
            surprise = 4.5 * np.log1p(((found - truth) / errors) ** 2 / 8) + np.log(
                errors / sizes / 0.01
            )
            scores.append(min(float(surprise.mean()), _REFUSAL_COST))
    typical = np.median(rows, axis=0) if rows else np.full(5, np.nan)
    return {
        "pointing_over_width": float(typical[:2].mean()),
        "peak_width_rel": float(typical[2:4].mean()),
        "energy_rel": float(typical[4] / 100),
        "refused_share": 1 - len(rows) / len(scores),
        "score": math.exp(np.mean(scores)),
    }

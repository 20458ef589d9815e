"""Training the three STD networks on frames that are drawn as they are needed."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ued_autotune.core.parallel import Progress, run_jobs
from ued_autotune.core.units import Array
from ued_models.dataset import joined, part_count
from ued_models.layers import arrays_of
from ued_models.std.correction import TAIL_DEGREES, corrections
from ued_models.std.examples import make_examples
from ued_models.std.likelihood import RESHAPE_FROM
from ued_models.std.networks import StdNetworks
from ued_models.std.pattern import optics
from ued_models.std.recipe import StdRecipe
from ued_models.std.shape import ESTIMATES, LOG_SCALE, Shape
from ued_models.store import save_model
from ued_models.training import Trainer, split_rows


def draw_examples(recipe: StdRecipe, workers: int | None, progress: Progress) -> dict[str, Array]:
    parts, total = [], part_count(recipe)
    for part in run_jobs(partial(make_examples, recipe), range(total), workers):
        parts.append(part)
        progress("STD frames", len(parts), total)
    return joined(iter(parts))


def train_std(
    recipe: StdRecipe,
    examples: dict[str, Array],
    folder: Path,
    trainer: Trainer,
    epochs: int = 60,
    start: dict[str, Array] | None = None,
) -> dict[str, Any]:
    """Train on the recipe's examples, from `start` or afresh; save it in `folder`; return its card."""
    data = {name: trainer.tensor(values) for name, values in examples.items()}
    split, importance = split_rows(len(data["crop"])), torch.ones(ESTIMATES, device=trainer.device)
    importance[LOG_SCALE] = 3  # the energy is wanted far more precisely than the rest
    importance /= importance.mean()

    def regression(network: torch.nn.Module, name: str, rows: Tensor) -> Tensor:
        return functional.smooth_l1_loss(
            network(data[name][rows]), data[f"{name}_target"][rows], beta=0.02
        )

    def shape_loss(rows: Tensor) -> Tensor:
        shapes = Shape._make(data[name][rows] for name in Shape._fields)
        outputs = model.shape["layers"](shapes.profile)
        changes, errors = corrections(torch, outputs, shapes)
        squares = ((changes - data["changes"][rows]) / errors).square()
        surprise = (TAIL_DEGREES + 1) / 2 * torch.log1p(squares / TAIL_DEGREES) + (
            errors / data["errors"][rows]
        ).log()
        gate = functional.binary_cross_entropy_with_logits(outputs[:, 0], data["tracked"][rows])
        return (surprise * importance).mean() + 0.2 * gate

    losses = {}
    with trainer.session():
        model = StdNetworks().to(trainer.device)
        if start:
            model.load_state_dict({name: trainer.tensor(values) for name, values in start.items()})
        for name, network, loss, passes in (
            (
                "brightest peak",
                model.peak,
                partial(regression, model.peak, "crop"),
                epochs // 3 + 1,
            ),
            (
                "polar transform",
                model.polar,
                partial(regression, model.polar, "polar"),
                epochs // 3 + 1,
            ),
            ("peak shape", model.shape, shape_loss, epochs),
        ):
            trainer.fit(f"STD {name}", network, loss, split, passes, 5e-4 if start else 2e-3, 0.05)
            with torch.no_grad():
                losses[name] = round(float(loss(split.test)), 4)
    card = {"data": recipe.describe(), "seed": recipe.seed, "epochs": epochs, "test_losses": losses}
    card |= {
        "site": recipe.site.name,
        "sample": recipe.site.sample.cif.name,
        "fits": optics(recipe.site),
        "reshape_from": RESHAPE_FROM,
    }
    return save_model(folder, "std", arrays_of(model), card)

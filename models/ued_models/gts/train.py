"""Training both GTS networks on columns of controls and beams."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ued_autotune.core.beam import OK, SEEN
from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.errors import InputError
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array
from ued_models.dataset import joined, read_index, read_parts
from ued_models.gts import head
from ued_models.gts.head import Layout, inverse_features, properties
from ued_models.gts.networks import GtsNetworks
from ued_models.gts.ranges import to_unit
from ued_models.layers import arrays_of
from ued_models.store import save_model
from ued_models.training import Trainer, split_rows

# The misses that count as equally bad: relative for positive properties, else in their units.
_RELATIVE_MISS = {
    "peak_width_x_urad": 0.005,
    "peak_width_y_urad": 0.005,
    "divergence_x_urad": 0.02,
    "divergence_y_urad": 0.02,
    "energy_mev": 1.5e-4,
    "energy_spread_rel": 0.02,
    "size_x_um": 0.05,
    "size_y_um": 0.05,
    "duration_fs": 0.03,
    "emittance_x_nm": 0.05,
}
_ABSOLUTE_MISS = {
    "pointing_x_urad": 2.0,
    "pointing_y_urad": 2.0,
    "position_x_um": 5.0,
    "position_y_um": 5.0,
    "arrival_fs": 40.0,
    "transmission": 0.001,
}
_MISSES = _RELATIVE_MISS | _ABSOLUTE_MISS
_VALLEY_URAD = 60.0


def tracked_columns(site: Site, dataset: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """A dataset's index and its good rows, with pointing and peak widths as the camera sees them."""
    index = read_index(dataset)
    if index["stage"] != "gts" or index["beamline"] != site.beamline.fingerprint():
        raise InputError(f"{dataset}: not a GTS dataset of this site's beamline")
    if not np.isclose(index.get("r11_per_r12", 0.0), site.camera.r11_per_r12):
        raise InputError(f"{dataset}: made for a camera with another r11 and r12")
    columns = joined(read_parts(dataset))
    good = columns.pop("status") == OK
    for axis in "xy":
        columns.setdefault(f"peak_width_{axis}_urad", columns[f"divergence_{axis}_urad"])
        columns[f"pointing_{axis}_urad"] += site.camera.r11_per_r12 * columns[f"position_{axis}_um"]
    return index, {name: values[good] for name, values in columns.items()}


def train_gts(
    site: Site,
    index: dict[str, Any],
    columns: Mapping[str, Array],
    folder: Path,
    trainer: Trainer,
    epochs: int = 600,
    facts: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Train on `columns`, in which NaN is unknown; save the model in `folder`; return its card.

    `facts` go into the card, and may say that the machine is not round although its beamline is.
    """
    ranges, facts = index["ranges"], {"site": site.name, **(facts or {})}
    truth = {name: trainer.tensor(values) for name, values in columns.items()}
    unit = [2 * to_unit(ranges, name, columns[name]) - 1 for name in ranges]
    controls, split = trainer.tensor(np.column_stack(unit)), split_rows(len(unit[0]))
    beams = torch.stack([truth[name] for name in (*SEEN, CHARGE)], dim=1)
    lenses = [each.control for each in site.beamline.solenoids if each.control in ranges]
    layout: dict[str, Any] = {
        "focus": lenses[-1] if lenses else None,
        "is_round": facts.pop("is_round", site.beamline.is_round),
        "r11_per_r12": site.camera.r11_per_r12,
    }
    known = tuple(name for name in _MISSES if name in truth)
    # Nobody tunes towards a beam that is mostly lost, or far too wide to diffract.
    weights = (truth["transmission"] ** 6 + 0.02) / (1 + truth["peak_width_x_urad"] / 300)

    def beam_loss(inputs: Tensor, rows: Tensor, names: tuple[str, ...]) -> Tensor:
        misses = _misses(properties(torch, model.to_beam(inputs)), truth, rows, names)
        each = nn.functional.smooth_l1_loss(misses, torch.zeros_like(misses), reduction="none")
        return (each * weights[rows]).mean()

    def forward_loss(rows: Tensor) -> Tensor:
        return beam_loss(controls[rows], rows, known)

    def inverse_loss(rows: Tensor) -> Tensor:
        # Many settings give one beam, and their mean does not: the forward network is the judge.
        guess = model.to_controls(beams[rows])
        return 0.01 * beam_loss(guess, rows, SEEN) + (guess - controls[rows]).square().mean()

    with trainer.session():
        model = GtsNetworks(Layout(list(ranges), **layout)).to(trainer.device)
        _set_scales(model, truth, beams)
        trainer.fit("GTS forward", model.to_beam, forward_loss, split, epochs)
        model.to_beam.requires_grad_(False)
        trainer.fit("GTS inverse", model.to_controls, inverse_loss, split, epochs // 10 + 1)
    rows = split.test[truth["transmission"][split.test].cpu() > 0.98]
    card = {
        "data": index,
        "seed": trainer.seed,
        "epochs": epochs,
        "ranges": ranges,
        "layout": layout,
    }
    card["unpredicted"] = [name for name in _MISSES if name not in truth]
    card["test_errors"] = _test_errors(model, controls, truth, rows, known)
    return save_model(folder, "gts", arrays_of(model), card | facts)


def _misses(
    predicted: dict[str, Tensor], truth: dict[str, Tensor], rows: Tensor, names: tuple[str, ...]
) -> Tensor:
    relative = torch.tensor([name in _RELATIVE_MISS for name in names], device=truth[CHARGE].device)
    made, wanted = (
        torch.stack([predicted[k] for k in names]),
        torch.stack([truth[k][rows] for k in names]),
    )
    wanted = torch.where(wanted.isnan(), made.detach(), wanted)
    ratios = made.clamp_min(1e-9).log() - wanted.clamp_min(1e-9).log()
    sizes = made.new_tensor([_MISSES[name] for name in names])
    return torch.where(relative[:, None], ratios, made - wanted) / sizes[:, None]


def _set_scales(model: GtsNetworks, truth: dict[str, Tensor], beams: Tensor) -> None:
    for row, name in enumerate(head.OUTPUTS[: -len(head.DEFOCUS)]):
        values = truth.get(name.replace("floor", "peak_width"), beams[:0, 0])
        values = values[~values.isnan()]
        if len(values) > 1:
            values = values.clamp_min(1e-9).log() if name in head.LOGARITHMIC else values
            model.to_beam.offset[row], model.to_beam.scale[row] = values.median(), values.std()
    features = inverse_features(torch, beams)
    mean = features.nanmean(0).nan_to_num()
    model.to_controls.offset = mean
    model.to_controls.scale = (features - mean).square().nanmean(0).sqrt().nan_to_num(1.0) + 1e-6


@torch.no_grad()
def _test_errors(
    model: GtsNetworks,
    controls: Tensor,
    truth: dict[str, Tensor],
    rows: Tensor,
    names: tuple[str, ...],
) -> dict[str, float]:
    """Rms misses on rows that neither training nor early stopping saw."""
    misses = _misses(properties(torch, model.to_beam(controls[rows])), truth, rows, names)
    errors = {
        f"{name}{'_relative' * (name in _RELATIVE_MISS)}": miss.square().mean().sqrt()
        * _MISSES[name]
        for name, miss in zip(names, misses, strict=True)
    }
    in_valley = truth["peak_width_x_urad"][rows] < _VALLEY_URAD
    for place, these in (("in_valley", in_valley), ("elsewhere", ~in_valley)):
        errors[f"peak_width_{place}_relative"] = (
            misses[0, these].square().mean().sqrt() * _MISSES["peak_width_x_urad"]
        )
    return {name: float(f"{error:.3g}") for name, error in errors.items() if error.isfinite()}

"""Training both GTS networks on a dataset of tracker runs."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ued_autotune.core.beam import MEASURED, OK, UNSEEN
from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.errors import InputError
from ued_autotune.core.parallel import Progress, no_progress
from ued_autotune.core.site import Site
from ued_models.dataset import joined, read_index, read_parts
from ued_models.gts import networks
from ued_models.gts.networks import GtsNetworks, InverseNetwork, properties
from ued_models.gts.ranges import to_unit
from ued_models.layers import one_thread
from ued_models.store import save_model
from ued_models.training import fit, split_rows

# The misses that count as equally bad: relative for positive properties, else in their units.
_RELATIVE_MISS = {
    "divergence_x_urad": 0.005,
    "divergence_y_urad": 0.005,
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
_VALLEY_URAD = 60.0


def train_gts(
    site: Site,
    dataset: Path,
    folder: Path,
    seed: int = 0,
    epochs: int = 600,
    progress: Progress = no_progress,
) -> dict[str, Any]:
    """Train on `dataset`, save the model in `folder`, and return its card."""
    index = read_index(dataset)
    if index["stage"] != "gts" or index["beamline"] != site.beamline.fingerprint():
        raise InputError(f"{dataset}: not a GTS dataset of this site's beamline")
    columns, ranges = joined(read_parts(dataset)), index["ranges"]
    good = columns.pop("status") == OK
    truth = {
        name: torch.tensor(values[good], dtype=torch.float32) for name, values in columns.items()
    }
    unit = [2 * to_unit(ranges, name, columns[name][good]) - 1 for name in ranges]
    controls = torch.tensor(np.column_stack(unit), dtype=torch.float32)
    beams = torch.stack([truth[name] for name in (*MEASURED, CHARGE)], dim=1)
    split = split_rows(len(controls))
    lenses = [each.control for each in site.beamline.solenoids if each.control in ranges]
    layout = {"focus": lenses[-1] if lenses else None, "is_round": site.beamline.is_round}
    # Nobody tunes towards a beam that is mostly lost, or far too wide to diffract.
    weights = (truth["transmission"] ** 6 + 0.02) / (1 + truth["divergence_urad"] / 300)

    def beam_loss(inputs: Tensor, rows: Tensor, names: tuple[str, ...]) -> Tensor:
        misses = _misses(properties(model.to_beam(inputs)), truth, rows, names)
        return (
            nn.functional.smooth_l1_loss(misses, torch.zeros_like(misses), reduction="none")
            * weights[rows]
        ).mean()

    def inverse_loss(rows: Tensor) -> Tensor:
        # Many settings give one beam, and their mean does not: the forward network is the judge.
        guess = model.to_controls(beams[rows])
        return 0.01 * beam_loss(guess, rows, MEASURED) + (guess - controls[rows]).square().mean()

    with torch.random.fork_rng(devices=[]), one_thread():
        torch.manual_seed(seed)
        model = GtsNetworks(list(ranges), **layout)  # type: ignore[arg-type]
        _set_scales(model, truth, beams)
        everything = (*MEASURED, *UNSEEN)
        fit(
            model.to_beam,
            lambda rows: beam_loss(controls[rows], rows, everything),
            split,
            epochs,
            "GTS forward",
            progress,
            batch=512,
        )
        model.to_beam.requires_grad_(False)
        fit(
            model.to_controls,
            inverse_loss,
            split,
            epochs // 10 + 1,
            "GTS inverse",
            progress,
            batch=512,
        )
    rows = split.test[truth["transmission"][split.test] > 0.98]
    card = {"data": index, "seed": seed, "epochs": epochs, "ranges": ranges, "layout": layout}
    return save_model(
        folder, "gts", model, card | {"test_errors": _test_errors(model, controls, truth, rows)}
    )


def _misses(
    predicted: dict[str, Tensor], truth: dict[str, Tensor], rows: Tensor, names: tuple[str, ...]
) -> Tensor:
    return torch.stack(
        [
            (predicted[name] / truth[name][rows]).clamp_min(1e-6).log() / _RELATIVE_MISS[name]
            if name in _RELATIVE_MISS
            else (predicted[name] - truth[name][rows]) / _ABSOLUTE_MISS[name]
            for name in names
        ]
    )


def _set_scales(model: GtsNetworks, truth: dict[str, Tensor], beams: Tensor) -> None:
    for row, name in enumerate(networks.OUTPUTS[: -len(networks.DEFOCUS)]):
        if name != "loss":
            values = truth[name.replace("floor", "divergence")]
            values = values.clamp_min(1e-9).log() if name in networks.LOGARITHMIC else values
            model.to_beam.offset[row], model.to_beam.scale[row] = values.median(), values.std()
    features = InverseNetwork.features(beams)
    model.to_controls.offset, model.to_controls.scale = features.mean(0), features.std(0) + 1e-6


@torch.no_grad()
def _test_errors(
    model: GtsNetworks, controls: Tensor, truth: dict[str, Tensor], rows: Tensor
) -> dict[str, float]:
    """Rms misses on rows that neither training nor early stopping saw."""
    sizes = _RELATIVE_MISS | _ABSOLUTE_MISS
    misses = _misses(properties(model.to_beam(controls[rows])), truth, rows, tuple(sizes))
    errors = {
        f"{name}{'_relative' * (name in _RELATIVE_MISS)}": miss.square().mean().sqrt() * sizes[name]
        for name, miss in zip(sizes, misses, strict=True)
    }
    in_valley = truth["divergence_urad"][rows] < _VALLEY_URAD
    for place, these in (("in_valley", in_valley), ("elsewhere", ~in_valley)):
        errors[f"divergence_{place}_relative"] = (
            misses[0, these].square().mean().sqrt() * sizes["divergence_x_urad"]
        )
    return {name: float(f"{error:.3g}") for name, error in errors.items() if error.isfinite()}

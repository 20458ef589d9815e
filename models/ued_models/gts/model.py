"""A trained GTS model for one site: arrays of knobs in, arrays of beam properties out."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ued_autotune.core.beam import SEEN
from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.errors import InputError
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array
from ued_models.dense import Dense
from ued_models.gts.bends import bend, terms
from ued_models.gts.head import Layout, inverse_controls, properties
from ued_models.gts.ranges import from_unit, to_unit
from ued_models.store import read_model, whole_card

_EXTRAPOLATION = 1.15
# To the real machine; and within that, from r–z runs to a beamline that is not round.
_LAYERS = ("adaptation", "correction")


class Adaptation(NamedTuple):
    """To one machine: its controls are gain × scaled + shift, and its outputs are bent."""

    gain: Array
    shift: Array
    bends: Array  # (output, term)
    log_defocus_gain: Array


def _adaptations_in(weights: Mapping[str, Array]) -> list[Adaptation]:
    layers = [layer for layer in _LAYERS if f"{layer}.gain" in weights]
    return [
        Adaptation._make(weights[f"{layer}.{k}"] for k in Adaptation._fields) for layer in layers
    ]


class GtsModel:
    """Arrays of knobs have them along their last axis, in the site's order. `card` describes the model.

    It is the site's current model, unless `folder` holds another.
    """

    def __init__(self, site: Site, folder: Path | None = None) -> None:
        self.site = site
        self.card, self.weights = read_model(site, "gts", folder)
        self.low, self.high = np.array([spec.limits for spec in site.knobs.values()]).T
        with whole_card(self.card):
            self._ranges = {name: (low, high) for name, (low, high) in self.card["ranges"].items()}
            self.layout = Layout(list(self._ranges), **self.card["layout"])
            self._check_fit()
        self._forward = Dense(self.weights, "to_beam.layers", float)  # fits differentiate it
        self._inverse = Dense(self.weights, "to_controls.layers")
        self._adaptations = _adaptations_in(self.weights)

    def adapted(self, adaptation: Adaptation | None, layer: str = _LAYERS[0]) -> Self:
        """A copy, with this in the place of the adaptation that it has."""
        model, parts = copy.copy(self), adaptation._asdict() if adaptation else {}
        model.weights = {k: v for k, v in self.weights.items() if not k.startswith(layer)}
        model.weights |= {f"{layer}.{name}": values for name, values in parts.items()}
        model._adaptations = _adaptations_in(model.weights)
        return model

    def _check_fit(self) -> None:
        advice = "make one with `ued-autotune retrain gts`"
        if self.card["data"]["beamline"] != self.site.beamline.fingerprint():
            raise InputError(f"the GTS model was trained for another beamline; {advice}")
        if not np.isclose(self.layout.r11_per_r12, self.site.camera.r11_per_r12):
            raise InputError(f"the GTS model was trained for another r11 and r12; {advice}")
        controls = self.site.controls(
            dict(zip(self.site.knobs, np.array([self.low, self.high]).T, strict=True))
        )
        for name in {*self._ranges, *self.site.driven.values()}:
            low, high = self._ranges.get(name, (np.inf, -np.inf))
            if not low <= np.min(controls[name]) <= np.max(controls[name]) <= high:
                raise InputError(
                    f"the GTS model does not cover the site's range of {name}; {advice}"
                )

    @property
    def controls(self) -> list[str]:
        return self.layout.controls

    @property
    def unpredicted(self) -> list[str]:
        """A model from machine data alone knows nothing of what the camera cannot see."""
        return list(self.card.get("unpredicted", ()))

    def scaled(self, knobs: Array) -> Array:
        """The networks' inputs: controls, ±1 at the ends of the trained ranges."""
        controls = self.site.controls(
            {name: knobs[..., index] for index, name in enumerate(self.site.knobs)}
        )
        scaled = np.empty((*knobs.shape[:-1], len(self._ranges)))
        for index, name in enumerate(self._ranges):
            scaled[..., index] = 2 * to_unit(self._ranges, name, controls[name]) - 1
        return scaled

    def outputs(self, scaled: Array) -> Array:
        """The forward network's `OUTPUTS`, along the first axis."""
        stages = [scaled.reshape(-1, scaled.shape[-1])]
        for each in self._adaptations:
            stages.append(stages[-1] * each.gain + each.shift)
        controls = stages.pop().clip(-_EXTRAPOLATION, _EXTRAPOLATION)
        raw = np.ascontiguousarray(self._forward(2 * controls[:, self.layout.inputs]).T)
        offset, scale = self.weights["to_beam.offset"], self.weights["to_beam.scale"]
        outputs = self.layout.outputs(np, raw, controls, offset, scale)
        for each in reversed(self._adaptations):
            bend(outputs, each.bends @ terms(stages.pop()).T, each.log_defocus_gain)
        return outputs.reshape(-1, *scaled.shape[:-1])

    def properties(self, outputs: Array) -> dict[str, Array]:
        named = properties(np, outputs)
        return named | {name: np.full_like(outputs[0], np.nan) for name in self.unpredicted}

    def predict(self, knobs: Array) -> dict[str, Array]:
        return self.properties(self.outputs(self.scaled(knobs)))

    def beam_at(self, knobs: Mapping[str, Any]) -> dict[str, Any]:
        """For knobs by name: numbers, or arrays of one length."""
        settings = np.array([knobs[name] for name in self.site.knobs]).T
        beam = self.predict(np.atleast_2d(settings))
        return beam if settings.ndim == 2 else {name: float(each[0]) for name, each in beam.items()}

    def invert(self, beams: Mapping[str, Any]) -> Array:
        """The inverse network's knobs, for arrays of the seen properties (or NaN) and the charge."""
        rows = np.array([beams[name] for name in (*SEEN, CHARGE)], np.float32).T
        offset, scale = self.weights["to_controls.offset"], self.weights["to_controls.scale"]
        scaled = inverse_controls(np, self._inverse, rows, offset, scale)
        for each in reversed(self._adaptations):
            scaled = ((scaled - each.shift) / each.gain).clip(-1, 1)
        controls = from_unit(self._ranges, (scaled + 1) / 2) | {CHARGE: beams[CHARGE]}
        knobs = [
            np.clip(spec.value_for(controls[self.site.driven[name]]), *spec.limits)
            for name, spec in self.site.knobs.items()
        ]
        return np.array(knobs, float).T

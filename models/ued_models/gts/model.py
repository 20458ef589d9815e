"""A trained GTS model for one site: arrays of knobs in, arrays of beam properties out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ued_autotune.core.beam import MEASURED
from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.errors import InputError
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array
from ued_models.gts.networks import GtsNetworks, properties
from ued_models.gts.ranges import from_unit, to_unit
from ued_models.layers import one_thread
from ued_models.store import read_model

_EXTRAPOLATION = 1.15


class GtsModel:
    """Arrays of knobs have them along their last axis, in the site's order. `card` describes the model."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.card, weights = read_model(site, "gts")
        self._ranges = {name: (low, high) for name, (low, high) in self.card["ranges"].items()}
        self.low, self.high = np.array([spec.limits for spec in site.knobs.values()]).T
        self._check_fit()
        self._networks = GtsNetworks(list(self._ranges), **self.card["layout"]).requires_grad_(
            False
        )
        self._networks.load_state_dict(weights)
        self._networks.double()  # fits differentiate it numerically

    def _check_fit(self) -> None:
        advice = (
            "make one with `ued-autotune train gts`, and name its folder as the site's `models`"
        )
        if self.card["data"]["beamline"] != self.site.beamline.fingerprint():
            raise InputError(f"the GTS model was trained for another beamline; {advice}")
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
        return list(self._ranges)

    def scaled(self, knobs: Array) -> Array:
        """The networks' inputs: controls, ±1 at the ends of the trained ranges."""
        controls = self.site.controls(
            dict(zip(self.site.knobs, np.moveaxis(knobs, -1, 0), strict=True))
        )
        columns = np.broadcast_arrays(
            *(to_unit(self._ranges, name, controls[name]) for name in self._ranges)
        )
        return (2 * np.stack(columns, axis=-1) - 1).clip(-_EXTRAPOLATION, _EXTRAPOLATION)

    def outputs(self, scaled: Array) -> Array:
        """The forward network's `OUTPUTS`, along the first axis."""
        with torch.inference_mode(), one_thread():
            flat = self._networks.to_beam(torch.from_numpy(scaled.reshape(-1, scaled.shape[-1])))
        return flat.numpy().reshape(-1, *scaled.shape[:-1])

    @staticmethod
    def properties(outputs: Array) -> dict[str, Array]:
        with torch.inference_mode(), one_thread():
            named = {
                name: row.numpy() for name, row in properties(torch.from_numpy(outputs)).items()
            }
        return named | {
            "divergence_urad": np.sqrt(named["divergence_x_urad"] * named["divergence_y_urad"])
        }

    def predict(self, knobs: Array) -> dict[str, Array]:
        return self.properties(self.outputs(self.scaled(knobs)))

    def invert(self, beams: Mapping[str, Any]) -> Array:
        """The inverse network's knobs, for arrays of the measured properties (or NaN) and the charge."""
        columns = np.column_stack([beams[name] for name in (*MEASURED, CHARGE)])
        with torch.inference_mode(), one_thread():
            scaled = self._networks.to_controls(torch.from_numpy(columns)).numpy()
        controls = from_unit(self._ranges, (scaled + 1) / 2) | {CHARGE: beams[CHARGE]}
        knobs = [
            spec.value_for(controls[self.site.driven[name]])
            for name, spec in self.site.knobs.items()
        ]
        return np.column_stack(knobs).clip(self.low, self.high)

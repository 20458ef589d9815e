"""The machines that this one might be: the forward network, miscalibrated and a little wrong.

A machine is a vector of parameters, each in units of its own prior rms. The first are the knobs'
calibration errors. The rest bend the network's outputs, linearly in the controls.
"""

import numpy as np

from ued_autotune.core.beamline import STEERING
from ued_autotune.core.units import Array
from ued_models.gts.model import GtsModel
from ued_models.gts.networks import LOGARITHMIC, OUTPUTS

_FLOORS, _DEFOCUS = ("floor_x_urad", "floor_y_urad"), ("defocus_x_urad", "defocus_y_urad")
_SIGNAL_RMS_REL = 0.2  # the sample may be thicker than stated, or pumped
_DEFOCUS_GAIN_RMS = 0.04
# Outputs, the sign on each, and the prior rms of a constant and of the slopes along: each laser
# position, each of the gun's controls, and each other. For logarithmic outputs they are relative.
_BENDS = (
    (_DEFOCUS, (1, 1), 0.0, (0.0, 12.0, 12.0)),
    (_DEFOCUS, (1, -1), 3.0, (0.0, 0.0, 0.0)),
    (_FLOORS, (1, 1), 0.08, (0.0, 0.05, 0.05)),
    (_FLOORS, (1, -1), 0.05, (0.0, 0.0, 0.0)),
    (("energy_mev",), (1,), 0.005, (0.0, 0.003, 0.0)),
    (("energy_spread_rel",), (1,), 0.15, (0.0, 0.0, 0.0)),
    (("pointing_x_urad",), (1,), 150.0, (25.0, 25.0, 25.0)),
    (("pointing_y_urad",), (1,), 150.0, (25.0, 25.0, 25.0)),
    (("loss",), (1,), 0.15, (0.0, 0.0, 0.0)),
)


class MachineModel:
    def __init__(self, gts: GtsModel) -> None:
        self.gts, self._specs = gts, list(gts.site.knobs.values())
        kinds = [
            0 if name in STEERING else 1 if name.startswith("gun_") else 2 for name in gts.controls
        ]
        bends = []
        for outputs, signs, constant, slopes in _BENDS:
            for term, rms in enumerate([constant, *(slopes[kind] for kind in kinds)]):
                if rms:
                    bend = np.zeros((len(OUTPUTS), 1 + len(gts.controls)))
                    bend[[OUTPUTS.index(name) for name in outputs], term] = rms * np.array(signs)
                    bends.append(bend)
        self._bends = np.array(bends)
        self._is_relative = np.isin(OUTPUTS, LOGARITHMIC)
        self._defocus = [OUTPUTS.index(name) for name in _DEFOCUS]
        self.size = len(self._specs) + len(bends) + 2

    def actual(self, machines: Array, knobs: Array) -> Array:
        """(…, parameter) and (setting, knob) → (…, setting, knob): what the knobs really are."""
        columns = [
            spec.actual(knobs[:, k], machines[..., k, None]) for k, spec in enumerate(self._specs)
        ]
        return np.stack(columns, axis=-1)

    def predict(self, machines: Array, knobs: Array) -> dict[str, Array]:
        """Each property as (…, setting), for machines (…, parameter) and knobs (setting, knob)."""
        flat, count = machines.reshape(-1, self.size), len(self._specs)
        # A fit tries many machines that differ only in their bends: the network is asked once for those.
        is_new = np.r_[True, (flat[1:, :count] != flat[:-1, :count]).any(axis=1)]
        which = np.cumsum(is_new) - 1
        scaled = self.gts.scaled(self.actual(flat[is_new], knobs))
        outputs = self.gts.outputs(scaled)[:, which]
        terms = np.vstack([np.ones(len(knobs)), self.gts.scaled(knobs).T])
        changes = flat[:, count:-2] @ (self._bends @ terms).transpose(1, 0, 2)
        outputs[self._is_relative] *= np.exp(changes[self._is_relative])
        outputs[~self._is_relative] += changes[~self._is_relative]
        outputs[self._defocus] *= np.exp(_DEFOCUS_GAIN_RMS * flat[:, -2, None])
        beam = self.gts.properties(outputs)
        beam["signal_rel"] = beam["transmission"] * np.exp(_SIGNAL_RMS_REL * flat[:, -1, None])
        return {name: values.reshape(*machines.shape[:-1], -1) for name, values in beam.items()}

"""The machines that this one might be: the forward network, miscalibrated and a little wrong.

A machine is a vector of parameters, each in units of its own prior rms. The first are the knobs'
calibration errors. The rest bend the network's outputs, smoothly in the controls.
"""

import numpy as np

from ued_autotune.core.beamline import STEERING
from ued_autotune.core.units import Array
from ued_models.gts.bends import bend, term_pairs, terms
from ued_models.gts.head import DEFOCUS, OUTPUTS
from ued_models.gts.model import Adaptation, GtsModel

_FLOORS = ("floor_x_urad", "floor_y_urad")
_SIGNAL_RMS_REL = 0.2  # the sample may be thicker than stated, or pumped
_DEFOCUS_GAIN_RMS = 0.04
_CURVATURE = 0.4  # the rms of a product's coefficient, over the larger of its factors' slopes
# Outputs, the sign on each, and the prior rms of a constant and of the slopes along: each laser
# position, each of the gun's controls, and each other. For logarithmic outputs they are relative.
_BENDS = (
    (DEFOCUS, (1, 1), 0.0, (0.0, 12.0, 12.0)),
    (DEFOCUS, (1, -1), 3.0, (0.0, 0.0, 0.0)),
    (_FLOORS, (1, 1), 0.08, (0.0, 0.05, 0.05)),
    (_FLOORS, (1, -1), 0.05, (0.0, 0.0, 0.0)),
    (("energy_mev",), (1,), 0.005, (0.0, 0.003, 0.0)),
    (("energy_spread_rel",), (1,), 0.15, (0.0, 0.0, 0.0)),
    (("pointing_x_urad",), (1,), 150.0, (25.0, 25.0, 25.0)),
    (("pointing_y_urad",), (1,), 150.0, (25.0, 25.0, 25.0)),
    (("loss",), (1,), 0.15, (0.0, 0.0, 0.0)),
)
# How many times wider the priors are for a machine that is not as described. A gun's field shape
# that is a few per cent off moves the energy by as much.
_LOOSER, _LOOSER_BENDS = 2.0, {"energy_mev": (30.0, 8.0), "loss": (5.0, 5.0)}
# What only many settings can show: how the beam's ellipticity, and its spread, change with them.
_FINE_BENDS = (
    (DEFOCUS, (1, -1), 5.0, (0.0, 5.0, 5.0)),
    (_FLOORS, (1, -1), 0.08, (0.0, 0.05, 0.05)),
    (("energy_spread_rel",), (1,), 0.0, (0.0, 0.1, 0.1)),
)


class MachineModel:
    """Bends are linear, which is all that a few settings can show, unless it is `curved`.

    `loose_rms` is each parameter's prior rms for a machine that is far from its description.
    """

    def __init__(self, gts: GtsModel, curved: bool = False) -> None:
        self.gts, self._specs = gts, list(gts.site.knobs.values())
        kinds = [
            0 if name in STEERING else 1 if name.startswith("gun_") else 2 for name in gts.controls
        ]
        pairs, bends, loose = term_pairs(len(kinds)), [], [_LOOSER] * len(self._specs)
        for outputs, signs, constant, slopes in _BENDS + _FINE_BENDS * curved:
            sizes = [constant, *(slopes[kind] for kind in kinds)]
            for term, (first, second) in enumerate(pairs):
                pair = sizes[first], sizes[second]
                rms = pair[1] if first == 0 else curved * _CURVATURE * max(pair) * all(pair)
                if rms:
                    loose.append(_LOOSER_BENDS.get(outputs[0], (_LOOSER, _LOOSER))[term > 0])
                    bends.append(np.zeros((len(OUTPUTS), len(pairs))))
                    bends[-1][[OUTPUTS.index(name) for name in outputs], term] = rms * np.array(
                        signs
                    )
        self._bends = np.array(bends)
        self.size, self.loose_rms = len(self._specs) + len(bends) + 2, np.r_[loose, _LOOSER, 1.0]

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
        is_new = np.ones(len(flat), bool)
        is_new[1:] = (flat[1:, :count] != flat[:-1, :count]).any(axis=1)
        outputs = self.gts.outputs(self.gts.scaled(self.actual(flat[is_new], knobs)))
        outputs = outputs.take(np.cumsum(is_new) - 1, axis=1)
        changes = flat[:, count:-2] @ (self._bends @ terms(self.gts.scaled(knobs)).T).transpose(
            1, 0, 2
        )
        bend(outputs, changes, _DEFOCUS_GAIN_RMS * flat[:, -2, None])
        beam = self.gts.properties(outputs)
        beam["signal_rel"] = beam["transmission"] * np.exp(_SIGNAL_RMS_REL * flat[:, -1, None])
        return {name: values.reshape(*machines.shape[:-1], -1) for name, values in beam.items()}

    def adaptation(self, machine: Array) -> Adaptation:
        """One machine, in the form that a model can store."""
        ends = np.array([self.gts.low, self.gts.high])
        stated, real = self.gts.scaled(ends), self.gts.scaled(self.actual(machine, ends))
        gain = (real[1] - real[0]) / (stated[1] - stated[0])
        bends = np.tensordot(machine[len(self._specs) : -2], self._bends, 1)
        return Adaptation(
            gain, real[0] - gain * stated[0], bends, _DEFOCUS_GAIN_RMS * machine[-2:-1]
        )

"""What the shape network's outputs mean. `xp` is torch in training, and numpy in use."""

import math
from typing import Any

import numpy as np

from ued_autotune.core.units import Array
from ued_models.std.shape import ESTIMATES, HARMONICS, RINGS, SCALE_VAR, Shape

TAIL_DEGREES = (
    8.0  # of the Student distribution in training, which keeps a rare failed fit from ruling
)
_RMS_PER_SCALE = math.sqrt(TAIL_DEGREES / (TAIL_DEGREES - 2))
_SPREAD_DOUBT = 0.07
_FIRST_ERROR, _FIRST_WEIGHT = 6, 5 + ESTIMATES
SHAPE_OUTPUTS = _FIRST_WEIGHT + (HARMONICS - 1) * 2 * RINGS


def corrections(xp: Any, outputs: Any, shapes: Shape) -> tuple[Any, Any]:
    """Changes to a batch of estimates, and their errors. Output 0 is the logit of "not Gaussian".

    The profile chooses the weights with which the harmonics move the estimates, so a symmetric
    beam's pointing cannot be given a bias. A gate closes for peaks that are Gaussian.
    """
    estimates, errors, _, harmonics, crowding = shapes
    terms, log_errors = outputs[:, 1:_FIRST_ERROR], outputs[:, _FIRST_ERROR:_FIRST_WEIGHT]
    weights = outputs[:, _FIRST_WEIGHT:].reshape(len(outputs), HARMONICS - 1, -1)
    # x and y share their weights and their errors.
    linear = (xp.concatenate([weights[:, :1], weights], 1) * harmonics).sum(2) * errors[:, :5] * 0.1
    # Crowded peaks lean on each other, which moves them and smears them outward.
    lean = errors[:, 2:3] + 0.1 * crowding
    smear = errors[:, 4:5] + 0.05 * crowding + abs(estimates[:, 4:5])
    own = terms[:, :3] * xp.concatenate([lean, estimates[:, 3:4], smear], 1)
    changes = xp.concatenate([linear[:, :2], linear[:, 2:] + own, 0.2 * terms[:, 3:]], 1)
    log_errors = xp.concatenate([log_errors[:, :1], log_errors], 1).clip(-1, 8)
    return changes * _gate(xp, outputs), errors * xp.exp(log_errors)


def may_be_gaussian(outputs: Array) -> bool:
    return bool(outputs[0, 0] < 1)


def _gate(xp: Any, outputs: Any) -> Any:
    return 0.5 + 0.5 * xp.tanh(outputs[:, :1] / 2)


def corrected(outputs: Array, shapes: Shape) -> tuple[Array, Array]:
    """One frame's estimates, and their rms errors."""
    changes, scales = corrections(np, outputs, shapes)
    estimates, errors = shapes.estimates[0] + changes[0], scales[0] * _RMS_PER_SCALE
    # A real beam's energy is tied to its direction, which passes for more or less spread.
    doubt = _SPREAD_DOUBT * float(_gate(np, outputs)[0, 0]) * estimates[SCALE_VAR]
    errors[SCALE_VAR] = math.hypot(errors[SCALE_VAR], doubt)
    return estimates, errors

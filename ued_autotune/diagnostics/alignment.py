"""Summing shots with their patterns on top of each other."""

import math

import numpy as np

from ued_autotune.core.units import Array
from ued_autotune.diagnostics.pooling import COMMON_SHARE
from ued_models.std import shape
from ued_models.std.counts import Counts


class AlignedSum:
    """Shots are moved onto the first by whole pixels, which keeps every count and its noise."""

    def __init__(self, usable: Array) -> None:
        self._usable_in_one = usable
        self.usable, self.electrons = usable.copy(), np.zeros(usable.shape, np.float32)
        self._readings: list[tuple[Array, Array]] = []
        self._leftovers: list[Array] = []

    @property
    def shots(self) -> int:
        return len(self._readings)

    def add(self, electrons: Array, counts: Counts, estimates: Array, errors: Array) -> None:
        self._readings.append((estimates, errors))
        to_camera = np.array([[counts.cos, -counts.sin], [counts.sin, counts.cos]])
        wanted = to_camera @ (self._readings[0][0] - estimates)[:2]
        self._leftovers.append((wanted - wanted.round()) @ to_camera)
        self.electrons += _moved(electrons, *wanted.round().astype(int))
        self.usable &= _moved(self._usable_in_one, *wanted.round().astype(int))

    def correct(self, estimates: Array, errors: Array) -> None:
        """Turn a reading of the sum into one of the mean shot, in place."""
        size, ellipticity = estimates[[shape.SIZE, shape.ELLIPTICITY]]
        variances = np.exp([size + ellipticity, size - ellipticity]) - np.var(
            self._leftovers, axis=0
        )
        log_x, log_y = np.log(variances)
        estimates[[shape.SIZE, shape.ELLIPTICITY]] = (log_x + log_y) / 2, (log_x - log_y) / 2
        each, doubts = np.array(self._readings).transpose(1, 0, 2)
        estimates[:2], errors[:2] = (
            each[:, :2].mean(0),
            np.linalg.norm(doubts[:, :2], axis=0) / self.shots,
        )
        # A sum has far more read noise than the network has seen, and it would take that for a halo.
        estimates[shape.LOG_SIGNAL] = math.log(np.exp(each[:, shape.LOG_SIGNAL]).mean())
        errors[shape.LOG_SIGNAL] = np.median(doubts[:, shape.LOG_SIGNAL]) * min(
            math.hypot(self.shots**-0.5, COMMON_SHARE["signal_rel"]), 1.0
        )


def _moved(image: Array, columns: int, rows: int) -> Array:
    """What comes in from beyond the edge is zero."""
    moved, (height, width) = np.zeros_like(image), image.shape
    into = np.s_[max(rows, 0) : height + min(rows, 0), max(columns, 0) : width + min(columns, 0)]
    moved[into] = image[
        max(-rows, 0) : height - max(rows, 0), max(-columns, 0) : width - max(columns, 0)
    ]
    return moved

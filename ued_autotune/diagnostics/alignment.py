"""Summing shots with their patterns on top of each other."""

import math

import numpy as np

from ued_autotune.core.units import Array
from ued_models.std import shape
from ued_models.std.counts import Counts


class AlignedSum:
    """Shots are moved onto the first by whole pixels, which keeps every count and its noise."""

    def __init__(self, usable: Array) -> None:
        self._usable_in_one = usable
        self.usable, self.electrons = usable.copy(), np.zeros(usable.shape, np.float32)
        self._centres: list[Array] = []
        self._leftovers: list[Array] = []
        self._variances = np.zeros(2)

    @property
    def shots(self) -> int:
        return len(self._centres)

    def add(self, electrons: Array, counts: Counts, centre: Array, centre_errors: Array) -> None:
        self._centres.append(centre)
        self._variances += centre_errors**2
        to_camera = np.array([[counts.cos, -counts.sin], [counts.sin, counts.cos]])
        wanted = to_camera @ (self._centres[0] - centre)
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
        estimates[:2], errors[:2] = (
            np.mean(self._centres, axis=0),
            np.sqrt(self._variances) / self.shots,
        )
        estimates[shape.LOG_SIGNAL] -= math.log(self.shots)


def _moved(image: Array, columns: int, rows: int) -> Array:
    """What comes in from beyond the edge is zero."""
    moved, (height, width) = np.zeros_like(image), image.shape
    into = np.s_[max(rows, 0) : height + min(rows, 0), max(columns, 0) : width + min(columns, 0)]
    moved[into] = image[
        max(-rows, 0) : height - max(rows, 0), max(-columns, 0) : width - max(columns, 0)
    ]
    return moved

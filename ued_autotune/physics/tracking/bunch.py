"""Macro-particles as they cross a plane, and the beam properties that they give."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ued_autotune.core.beam import TrackedBeam
from ued_autotune.core.units import ELECTRON_EV, Array

# Rows of the array that the kernels work on. U is momentum over mc. Times are lengths, c t.
X, Y, Z, UX, UY, UZ, BIRTH, SHARE, LABEL = range(9)
FEWEST_PARTICLES, MOST_PARTICLES = 16, 10_000_000


@dataclass(frozen=True)
class Bunch:
    """`share` is each particle's part of `launched_pc`; `label` is its index at launch.

    In a bunch that `is_round`, each particle stands for a ring about the centroid.
    """

    x_m: Array
    y_m: Array
    z_m: Array
    ux: Array
    uy: Array
    uz: Array
    time_s: Array
    share: Array
    label: Array
    launched_pc: float
    is_round: bool = False

    def __len__(self) -> int:
        return len(self.x_m)

    @property
    def angles_urad(self) -> Array:
        return np.array([self.ux, self.uy]) / self.uz * 1e6

    @property
    def energy_mev(self) -> Array:
        return (np.sqrt(1 + self.ux**2 + self.uy**2 + self.uz**2) - 1) * ELECTRON_EV * 1e-6

    def select(self, rows: Array) -> Bunch:
        arrays: dict[str, Any] = {
            name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **{name: value[rows] for name, value in arrays.items()})

    def with_rings_drawn(self, points: int) -> Bunch:
        """Each ring of a round bunch as so many particles, which evens out chance lopsidedness."""
        if not self.is_round or not len(self):
            return self
        turns = np.exp(2j * np.pi * np.arange(points) / points)[:, None]

        def turned(values: Array) -> Array:
            centre = np.average(values, weights=self.share)
            return (centre + (values - centre) * turns).ravel()

        copies = self.select(np.tile(np.arange(len(self)), points))
        place = turned(self.x_m + 1j * self.y_m)
        momentum = turned((self.ux + 1j * self.uy) / self.uz) * copies.uz
        transverse: dict[str, Any] = {
            "x_m": place.real,
            "y_m": place.imag,
            "ux": momentum.real,
            "uy": momentum.imag,
        }
        return replace(copies, **transverse, share=copies.share / points, is_round=False)

    def _moments(self) -> tuple[Array, Array]:
        """Mean and covariance of x, y (µm), x′, y′ (µrad), energy (MeV), time (fs) and ux."""
        place = [self.x_m * 1e6, self.y_m * 1e6]
        rows = np.array([*place, *self.angles_urad, self.energy_mev, self.time_s * 1e15, self.ux])
        weights = self.share / self.share.sum()
        mean = rows @ weights
        rows -= mean[:, None]
        return mean, (rows * weights) @ rows.T

    def beam(self, r11_per_r12: float = 0.0) -> TrackedBeam:
        """The argument is the camera's, and changes only the peak widths."""
        if len(self) < FEWEST_PARTICLES:
            return TrackedBeam("beam lost", transmission=float(self.share.sum()))
        mean, covariance = self.with_rings_drawn(3)._moments()
        x, y, x_angle, y_angle, energy, time, _ = mean.tolist()
        rms = np.sqrt(np.diag(covariance)).tolist()
        area = covariance[0, 0] * covariance[6, 6] - covariance[0, 6] ** 2
        lever = np.array([r11_per_r12, 1.0])
        widths = [math.sqrt(abs(lever @ covariance[k:4:2, k:4:2] @ lever)) for k in range(2)]
        return TrackedBeam(
            peak_width_x_urad=widths[0],
            peak_width_y_urad=widths[1],
            pointing_x_urad=x_angle,
            pointing_y_urad=y_angle,
            divergence_x_urad=rms[2],
            divergence_y_urad=rms[3],
            energy_mev=energy,
            energy_spread_rel=rms[4] / energy,
            position_x_um=x,
            position_y_um=y,
            size_x_um=rms[0],
            size_y_um=rms[1],
            duration_fs=rms[5],
            emittance_x_nm=math.sqrt(max(area, 0.0)) * 1e3,
            arrival_fs=time,
            transmission=round(float(self.share.sum()), 12),
        )

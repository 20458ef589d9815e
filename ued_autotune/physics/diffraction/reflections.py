"""Where a sample sends a beam's electrons, and how that changes across the beam."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ued_autotune.core.imaging import Sample
from ued_autotune.core.units import Array, wavelength_angstrom
from ued_autotune.physics.diffraction.bloch import BlochSolver
from ued_autotune.physics.diffraction.intensity_table import IntensityTable
from ued_autotune.physics.diffraction.powder import Powder

_TILE_MRAD = 3.0
_TILE_MARGIN_MRAD = 1.0
# Offsets from the beam's mean (x′, y′, energy), in its own rms widths.
_STENCIL = 1.5 * np.array(
    [[0, 0, 0], [1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0], [0.7, 0.7, 0], [0, 0, 1]]
)


def _terms(offsets: Array) -> Array:
    x, y, energy = offsets.T
    return np.array([np.ones(len(x)), x, y, energy, x * x, x * y, y * y]).T


_TO_TERMS = np.linalg.inv(_terms(_STENCIL))


class Reflections(NamedTuple):
    """Each row of `terms` is an intensity's polynomial: 1, x, y, e, x², xy, y².

    x, y and e are an electron's direction and energy, from the beam's mean and over its rms.
    """

    g_per_angstrom: Array
    terms: Array

    @property
    def mean_intensity(self) -> Array:
        return np.maximum(self.terms[:, 0] + self.terms[:, 4] + self.terms[:, 6], 0)


class Scatterer:
    """A sample's reflections out to `reach_urad` from the beam."""

    def __init__(self, sample: Sample, reach_urad: float) -> None:
        self._sample, self._reach_rad = sample, reach_urad * 1e-6
        self._source = Powder(sample) if sample.polycrystalline else BlochSolver(sample)
        self._tiles: dict[tuple[int, int, int], IntensityTable] = {}

    def reflections(self, mean: Array, rms: Array, resolution_urad: float) -> Reflections:
        """For a beam with this mean and rms of (x′, y′ in µrad, energy in MeV)."""
        if isinstance(self._source, Powder):
            return self._rings(self._source, mean[2], resolution_urad)
        states = (mean + _STENCIL * rms) * [1e-3, 1e-3, 1] - [*self._sample.tilt_mrad, 0]
        terms = _TO_TERMS @ self._table(self._source, states[0])(states)
        return Reflections(self._source.g_per_angstrom[: terms.shape[1]], terms.T.copy())

    def _table(self, solver: BlochSolver, state: Array) -> IntensityTable:
        key = (
            round(state[0] / _TILE_MRAD),
            round(state[1] / _TILE_MRAD),
            int(np.log2(state[2]) // 1),
        )
        if key not in self._tiles:
            half = _TILE_MRAD / 2 + _TILE_MARGIN_MRAD
            x, y, energy_mev = key[0] * _TILE_MRAD, key[1] * _TILE_MRAD, 2.0 ** key[2]
            low = np.array([x - half, y - half, 0.95 * energy_mev])
            high = np.array([x + half, y + half, 2.1 * energy_mev])
            angles = np.linalg.norm(solver.g_per_angstrom, axis=1) * wavelength_angstrom(high[2])
            beams = max(int((angles < self._reach_rad).sum()), 3)
            self._tiles[key] = IntensityTable(solver, low, high, beams, self._sample.mosaic_mrad)
        return self._tiles[key]

    def _rings(self, powder: Powder, energy_mev: float, resolution_urad: float) -> Reflections:
        """Each ring as a circle of spots, too close together to tell apart."""
        angles = powder.g_per_angstrom * wavelength_angstrom(energy_mev)
        seen = angles < self._reach_rad
        spots = np.ceil(2 * math.pi * angles[seen] * 1e6 / resolution_urad).astype(int) + 1
        turns = np.concatenate([np.exp(2j * np.pi * np.arange(count) / count) for count in spots])
        g = np.repeat(powder.g_per_angstrom[seen], spots) * turns
        terms = np.zeros((len(g), len(_STENCIL)))
        terms[:, 0] = np.repeat(powder.intensities(energy_mev)[seen] / spots, spots)
        return Reflections(np.column_stack([g.real, g.imag]), terms)


@lru_cache(maxsize=16)
def scatterer(sample: Sample, reach_urad: float) -> Scatterer:
    """Shared between renderers, so that each table is solved once."""
    return Scatterer(sample, reach_urad)

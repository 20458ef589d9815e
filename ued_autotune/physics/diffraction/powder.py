"""Rings from a polycrystalline film: kinematic, with Blackman's two-beam correction."""

import numpy as np
from scipy.special import itj0y0

from ued_autotune.core.imaging import Sample
from ued_autotune.core.units import Array, lorentz_factor, wavelength_angstrom
from ued_autotune.physics.diffraction.crystal import index_box, load_crystal

_G_MAX_PER_ANGSTROM = 3.0


class Powder:
    """`hkl` names one reflection of each ring, by rising `g_per_angstrom`, the direct beam first."""

    def __init__(self, sample: Sample) -> None:
        crystal = load_crystal(sample)
        hkl = index_box(_G_MAX_PER_ANGSTROM * np.linalg.norm(crystal.axes_angstrom, axis=1))[::-1]
        g = np.linalg.norm(crystal.vectors(hkl), axis=1)
        hkl, g = hkl[g <= _G_MAX_PER_ANGSTROM], g[g <= _G_MAX_PER_ANGSTROM]
        elastic, absorptive = crystal.structure_factors(hkl)
        self._absorption = 2 * absorptive[g == 0][0].real * sample.absorption
        allowed = np.abs(elastic) > 1e-6 * np.abs(elastic).max()
        self._factors, self._g = np.abs(elastic[allowed]), g[allowed]
        self.g_per_angstrom, first, self._ring = np.unique(
            self._g.round(6), return_index=True, return_inverse=True
        )
        self.hkl = hkl[allowed][first]
        self._thickness_angstrom = 10 * sample.thickness_nm

    def intensities(self, energy_mev: float) -> Array:
        """The fraction of the incident electrons in each whole ring."""
        coupling = wavelength_angstrom(energy_mev) * lorentz_factor(energy_mev)
        thickness = self._thickness_angstrom
        phase = coupling * self._factors * thickness
        each = phase * itj0y0(2 * phase)[0] / (4 * thickness * np.where(self._g, self._g, np.inf))
        rings = np.bincount(self._ring, each)
        direct = np.exp(-rings.sum())
        rings *= (1 - direct) / rings.sum()
        rings[0] = direct
        return rings * np.exp(-(coupling**2) * self._absorption * thickness)

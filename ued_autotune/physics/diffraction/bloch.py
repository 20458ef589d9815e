"""Dynamical intensities in the zero-order Laue zone.

The amplitudes obey dψ/dz = iAψ, where A is the Bloch-wave structure matrix: excitation errors
s = −g·tilt − λg²/2 on its diagonal, structure factors off it. Rather than diagonalise A, we
expand exp(iAt) in Chebyshev polynomials, and apply A, a convolution, by FFT.
"""

import math

import numpy as np
from scipy import fft
from scipy.special import jv

from ued_autotune.core.imaging import Sample
from ued_autotune.core.units import Array, lorentz_factor, wavelength_angstrom
from ued_autotune.physics.diffraction.crystal import index_box, load_crystal

G_MAX_PER_ANGSTROM = 6.0  # the Ewald sphere is almost flat at MeV energies: many beams matter
_SEGMENT_RAD = 60.0
_BATCH_CELLS = 2**17


class BlochSolver:
    """`hkl` and `g_per_angstrom` list the beams by rising |g|, the direct one first."""

    def __init__(self, sample: Sample, g_max_per_angstrom: float = G_MAX_PER_ANGSTROM) -> None:
        crystal = load_crystal(sample)
        basis = crystal.zone_basis(sample.zone)
        plane = crystal.vectors(basis) @ crystal.beam_frame(sample.zone, sample.rotation_deg).T
        reach = g_max_per_angstrom * np.linalg.norm(np.linalg.inv(plane), axis=0)
        # Three times the reach holds the beams and a potential as wide, without aliasing.
        self._grid = tuple(fft.next_fast_len(3 * int(n) + 1) for n in reach)
        indices = index_box(reach)
        lengths = np.linalg.norm(indices @ plane, axis=1)
        order = np.argsort(lengths.round(9), kind="stable")
        indices = indices[order[lengths[order] <= g_max_per_angstrom]]
        self.hkl, self.g_per_angstrom = indices @ basis, indices @ plane
        self._cells = np.ravel_multi_index(tuple(indices.T), self._grid, mode="wrap")
        elastic, absorptive = (self._in_real_space(f) for f in crystal.structure_factors(self.hkl))
        self._elastic, self._absorptive = elastic, absorptive * sample.absorption
        self._thickness_angstrom = 10 * sample.thickness_nm

    def _in_real_space(self, factors: Array) -> Array:
        grid = np.zeros(self._grid, complex)
        grid.flat[self._cells] = factors
        return fft.ifft2(grid, norm="forward").real.astype(np.float32)

    def intensities(self, states: Array) -> Array:
        """Fractions of the incident electrons, for rows of (tilt x, tilt y in mrad, energy in MeV)."""
        batch = max(_BATCH_CELLS // self._elastic.size, 1)
        starts = range(0, len(states), batch)
        return np.concatenate([self._solve(states[start : start + batch]) for start in starts])

    def _solve(self, states: Array) -> Array:
        g, wavelength = self.g_per_angstrom, wavelength_angstrom(states[:, 2])
        excitation = -1e-3 * states[:, :2] @ g.T - np.outer(wavelength / 2, (g**2).sum(axis=1))
        coupling = (wavelength * lorentz_factor(states[:, 2]))[:, None, None]
        potential = coupling * self._elastic + 1j * coupling**2 * self._absorptive
        low = 2 * np.pi * excitation.min() + potential.real.min()
        high = 2 * np.pi * excitation.max() + potential.real.max()
        half_width = (high - low) / 2 + potential.imag.max()
        potential = (potential * 2 / half_width).astype(np.complex64)
        diagonal = np.zeros((len(states), self._elastic.size), np.float32)
        diagonal[:, self._cells] = (2 * np.pi * excitation - (high + low) / 2) * 2 / half_width
        diagonal = diagonal.reshape(potential.shape)
        kept = np.zeros(self._grid, np.float32)
        kept.flat[self._cells] = 1

        def twice_applied(wave: Array) -> Array:
            scattered = fft.ifft2(wave)
            scattered *= potential
            scattered = fft.fft2(scattered, overwrite_x=True)
            scattered *= kept
            scattered += diagonal * wave
            return scattered

        # Absorption makes A non-Hermitian: short segments keep the polynomials from growing.
        growth = potential.imag.max() * half_width * self._thickness_angstrom
        segments = math.ceil(max(half_width * self._thickness_angstrom / _SEGMENT_RAD, growth / 4))
        angle = half_width * self._thickness_angstrom / segments
        orders = np.arange(math.ceil(angle + 4.5 * angle ** (1 / 3)) + 4)
        weights = (2 * 1j**orders * jv(orders, angle)).astype(np.complex64)
        wave = np.zeros(potential.shape, np.complex64)
        wave[:, 0, 0] = 1
        for _ in range(segments):
            before, term = wave, twice_applied(wave) / 2
            wave = weights[0] / 2 * before + weights[1] * term
            for weight in weights[2:]:
                before, term = term, twice_applied(term) - before
                wave += weight * term
        return np.abs(wave.reshape(len(states), -1)[:, self._cells]).astype(float) ** 2

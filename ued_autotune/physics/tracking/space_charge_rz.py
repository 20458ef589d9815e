"""Space charge of a round bunch, in r–z about its own centroid.

A Hankel transform turns Poisson's equation into exp(−k|z − z′|) for each radial wavenumber k.
That is summed exactly over slices of even density, so boundaries are open, any aspect ratio
from a pancake to a needle is right, and the image in the cathode is one more term.
"""

import math
from functools import cache

import numpy as np
from scipy.special import j0, j1

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import kernel
from ued_autotune.physics.tracking.bunch import X, Y, Z
from ued_autotune.physics.tracking.push import extent
from ued_autotune.physics.tracking.rest_frame import IMAGE_RANGE, boost, centroid

_MESH_RADIUS_RMS = 3.5


class RoundSolver:
    def __init__(self, mesh: tuple[int, int]) -> None:
        rings, self._slices = mesh
        self._transforms = _hankel_transforms(rings)

    def __call__(
        self, state: Array, count: int, charge: Array, source: float, force: Array
    ) -> None:
        _solve(state, count, charge, source, force, self._slices, *self._transforms)


@cache
def _hankel_transforms(rings: int) -> tuple[Array, Array, Array]:
    """Wavenumbers per ring spacing, and the matrices from rings to them and back to (Er, Ez).

    Node values are those whose linear interpolation best fits the Bessel functions, which undoes
    the smoothing of depositing and gathering.
    """
    points, weights = np.polynomial.legendre.leggauss(2 * rings)
    top = 0.8 * np.pi
    k = top * (points + 1) / 2
    weights = weights * top / 2 * np.exp(-((k / top) ** 8) * 3)
    radius = (np.arange(16 * (rings - 1)) + 0.5) / 16
    hats = np.maximum(1 - np.abs(radius[:, None] - np.arange(rings)), 0)
    fit = np.linalg.solve(hats.T * radius @ hats, hats.T * radius)
    even, odd = fit @ j0(np.outer(radius, k)), fit @ j1(np.outer(radius, k))
    odd[0] = 0
    back = np.stack([odd, even], axis=1) * weights * k / (4 * np.pi)
    return k, even.astype(np.float32), np.ascontiguousarray(back.transpose(1, 2, 0), np.float32)


@kernel
def _solve(
    state: Array,
    count: int,
    charge: Array,
    source: float,
    force: Array,
    slices: int,
    k: Array,
    forward: Array,
    back: Array,
) -> None:
    rings = len(forward)
    x, y, z = state[X], state[Y], state[Z]
    x0, y0, _, uz = centroid(state, count, charge)
    radius = np.empty(count)
    mean_square = 0.0
    for i in range(count):
        square = (x[i] - x0) ** 2 + (y[i] - y0) ** 2
        mean_square += square / count
        radius[i] = math.sqrt(square) + 1e-15
    outer = min(extent(radius, count)[1], _MESH_RADIUS_RMS * math.sqrt(mean_square)) + 1e-9
    low, high = extent(z, count)
    ring_m, slice_m = outer / (rings - 1), (high - low + 1e-13) / slices * (1 + 1e-9)

    density = np.zeros((slices, rings), np.float32)
    for i in range(count):
        if radius[i] < outer:  # charge further out pulls on nothing inside
            ring, row = radius[i] / ring_m, np.uint32((z[i] - low) / slice_m)
            inner = np.uint32(ring)
            density[row, inner] += charge[i] * (1 - (ring - inner))
            density[row, inner + np.uint32(1)] += charge[i] * (ring - inner)

    stretch = math.sqrt(1 + uz * uz) / ring_m
    gap = low * stretch if low < IMAGE_RANGE * outer else math.inf
    spectra = _along_z(_product(density, forward), k, slice_m * stretch, gap)
    radial, axial = _product(spectra[0], back[0]), _product(spectra[1], back[1])

    scale, field = source / ring_m**2, np.empty((3, count))
    net_x = net_y = total = 0.0
    for i in range(count):
        falloff = min(outer / radius[i], 1.0) * (1 - 1e-12)
        ring, place = radius[i] * falloff / ring_m, (z[i] - low) / slice_m
        inner, row = np.uint32(ring), np.uint32(place)
        beyond, above = inner + np.uint32(1), row + np.uint32(1)
        a, b = ring - inner, place - row
        w00, w01, w10, w11 = (1 - b) * (1 - a), (1 - b) * a, b * (1 - a), b * a
        er = w00 * radial[row, inner] + w01 * radial[row, beyond]
        er += w10 * radial[above, inner] + w11 * radial[above, beyond]
        ez = w00 * axial[row, inner] + w01 * axial[row, beyond]
        ez += w10 * axial[above, inner] + w11 * axial[above, beyond]
        er *= scale * falloff / radius[i]
        field[0, i], field[1, i] = er * (x[i] - x0), er * (y[i] - y0)
        field[2, i] = ez * scale * falloff**2
        net_x, net_y = net_x + charge[i] * field[0, i], net_y + charge[i] * field[1, i]
        total += charge[i]
    # A bunch cannot steer itself, but a finite sample of a round one would.
    for i in range(count):
        boost(force, i, field[0, i] - net_x / total, field[1, i] - net_y / total, field[2, i], uz)


@kernel
def _along_z(spectrum: Array, k: Array, thickness: float, gap: float) -> Array:
    """Spectra of Er and Ez on the slices' faces. `gap` is the distance from the cathode."""
    slices, waves = spectrum.shape
    decay, mean = np.empty(waves, np.float32), np.empty(waves, np.float32)
    for j in range(waves):
        lost = -math.expm1(-k[j] * thickness)
        decay[j], mean[j] = 1 - lost, lost / (k[j] * thickness)
    ahead, behind = np.zeros((2, slices + 1, waves), np.float32)
    for face in range(slices - 1, -1, -1):
        for j in range(waves):
            ahead[face, j] = decay[j] * ahead[face + 1, j] + mean[j] * spectrum[face, j]
    if gap < math.inf:
        for j in range(waves):
            behind[0, j] = -ahead[0, j] * math.exp(-2 * k[j] * gap)
    for face in range(slices):
        for j in range(waves):
            behind[face + 1, j] = decay[j] * behind[face, j] + mean[j] * spectrum[face, j]
    spectra = np.empty((2, slices + 1, waves), np.float32)
    for face in range(slices + 1):
        for j in range(waves):
            # Subnormal floats are slow, and too small to matter.
            before, after = behind[face, j] + np.float32(1e-20), ahead[face, j]
            spectra[0, face, j], spectra[1, face, j] = before + after, before - after
    return spectra


@kernel
def _product(left: Array, right: Array) -> Array:
    return np.dot(left, right)

"""Space charge of any bunch, on a 3D mesh in its rest frame.

The potential is the charge convolved with Coulomb's kernel integrated over a cell, on a doubled
mesh for open boundaries (Hockney's method). The image in the cathode uses a shifted kernel.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import fft

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import inlined, kernel
from ued_autotune.physics.tracking.bunch import X, Y, Z
from ued_autotune.physics.tracking.push import extent
from ued_autotune.physics.tracking.rest_frame import IMAGE_RANGE, boost, centroid

# Cells are widened to the next of these aspect ratios, so that kernels can be used again.
_RATIO_STEP = 1.05
_MESH_HALF_WIDTH_RMS = 4.5


class MeshSolver:
    def __init__(self, mesh: tuple[int, int]) -> None:
        self._shape = (mesh[0], mesh[0], mesh[1])

    def __call__(
        self, state: Array, count: int, charge: Array, source: float, force: Array
    ) -> None:
        uz = centroid(state, count, charge)[3]
        gamma = math.sqrt(1 + uz * uz)
        low, high = _bounds(state, count)
        # The outermost cells stay empty: differences of the potential need them.
        cell = (high - low + 1e-13) / (np.array(self._shape) - [3, 3, 2]) * (1 + 1e-9)
        steps = np.ceil(np.log(cell[:2] / (cell[2] * gamma)) / math.log(_RATIO_STEP))
        widths = tuple((_RATIO_STEP**steps).tolist())
        cell[:2] = np.array(widths) * cell[2] * gamma
        first = (low + high - cell * (np.array(self._shape) - 1)) / 2
        density = _deposit(state, count, charge, first, cell, self._shape)

        spectrum = _padded_transform(density)
        total = spectrum * _direct_kernel(self._shape, widths)
        if low[2] < IMAGE_RANGE * (high - low)[:2].max() / 2:
            image = _image_kernel(self._shape, widths, 2 * first[2] / cell[2])
            # The image depends on z + z′, so it is a correlation: kz changes sign.
            total -= np.roll(spectrum[:, :, ::-1], 1, axis=2) * image
        potential = _cropped_inverse(total) * (source / (4 * math.pi * cell[2] * gamma))
        _gather(state, count, potential, first, cell, uz, force)


def _padded_transform(density: Array) -> Array:
    """One axis at a time, which skips the lines that hold only padding."""
    nx, ny, nz = density.shape
    return fft.fft(fft.fft(fft.rfft(density, 2 * nx, 0), 2 * ny, 1), 2 * nz, 2)


def _cropped_inverse(spectrum: Array) -> Array:
    nx, ny, nz = spectrum.shape[0] - 1, spectrum.shape[1] // 2, spectrum.shape[2] // 2
    lines = fft.ifft(spectrum, axis=2, overwrite_x=True)[:, :, :nz]
    return fft.irfft(fft.ifft(lines, axis=1)[:, :ny], axis=0)[:nx]


def _transverse_transform(cells: Array) -> Array:
    """The spectrum of a kernel that is even in x and y, sharpened to undo the mesh's smoothing."""
    nx, ny = cells.shape[0] - 1, cells.shape[1] - 1
    along_x, along_y = (1 + np.sin(np.pi * np.arange(n + 1) / n) ** 2 * 0.22 for n in (nx, ny))
    half = fft.dctn(cells, type=1, axes=(0, 1)) * np.outer(along_x, along_y)[:, :, None]
    return np.concatenate([half, half[:, -2:0:-1]], axis=1)


@lru_cache(maxsize=4)
def _direct_kernel(shape: tuple[int, int, int], widths: tuple[float, float]) -> Array:
    cells = _cell_potentials(shape[0] + 1, shape[1] + 1, shape[2] + 1, *widths, 0.0)
    half = _transverse_transform(fft.dct(cells, type=1, axis=2))
    return np.concatenate([half, half[:, :, -2:0:-1]], axis=2)


def _image_kernel(shape: tuple[int, int, int], widths: tuple[float, float], shift: float) -> Array:
    cells = _cell_potentials(shape[0] + 1, shape[1] + 1, 2 * shape[2], *widths, shift)
    return fft.fft(_transverse_transform(cells), axis=2)


@kernel
def _cell_potentials(nx: int, ny: int, nz: int, dx: float, dy: float, shift: float) -> Array:
    """The mean of 1/r over cells of dx × dy × 1, the first of them centred on (0, 0, shift)."""
    corner = np.empty((nx + 1, ny + 1, nz + 1))
    for i in range(nx + 1):
        for j in range(ny + 1):
            for k in range(nz + 1):
                x, y, z = (i - 0.5) * dx, (j - 0.5) * dy, k - 0.5 + shift
                corner[i, j, k] = _coulomb_primitive(x, y, z) / (dx * dy)
    corner = corner[1:] - corner[:-1]
    corner = corner[:, 1:] - corner[:, :-1]
    return corner[:, :, 1:] - corner[:, :, :-1]


@inlined
def _coulomb_primitive(x: float, y: float, z: float) -> float:
    """∭ dx dy dz / r, odd in each coordinate."""
    sign = math.copysign(1.0, x * y * z)
    x, y, z = abs(x), abs(y), abs(z) + 1e-30
    r = math.sqrt(x * x + y * y + z * z)
    # asinh keeps its precision for the flat cells of a bunch that is still at the cathode.
    logs = y * z * math.asinh(x / math.sqrt(y * y + z * z))
    logs += x * z * math.asinh(y / math.sqrt(x * x + z * z))
    logs += x * y * math.asinh(z / math.sqrt(x * x + y * y))
    angles = x * x * math.atan(y * z / (x * r)) + y * y * math.atan(x * z / (y * r))
    return sign * (logs - 0.5 * (angles + z * z * math.atan(x * y / (z * r))))


@kernel
def _bounds(state: Array, count: int) -> tuple[Array, Array]:
    """The mesh's box: the whole bunch, less a far halo that would coarsen it."""
    low, high = np.empty(3), np.empty(3)
    for axis in (X, Y, Z):
        low[axis], high[axis] = extent(state[axis], count)
        if axis != Z:
            values = state[axis, :count]
            middle, reach = values.mean(), _MESH_HALF_WIDTH_RMS * values.std()
            low[axis] = max(low[axis], middle - reach) - 1e-9
            high[axis] = min(high[axis], middle + reach) + 1e-9
    return low, high


@kernel
def _deposit(
    state: Array, count: int, charge: Array, first: Array, cell: Array, shape: tuple[int, int, int]
) -> Array:
    """Shared among neighbours in x and y, but not in z, where no charge may pass the cathode."""
    density = np.zeros(shape)
    for n in range(count):
        u, v = (state[X, n] - first[X]) / cell[X], (state[Y, n] - first[Y]) / cell[Y]
        if 0 <= u < shape[0] - 1 and 0 <= v < shape[1] - 1:
            i, j, k = int(u), int(v), int((state[Z, n] - first[Z]) / cell[Z] + 0.5)
            u, v = u - i, v - j
            density[i, j, k] += charge[n] * (1 - u) * (1 - v)
            density[i + 1, j, k] += charge[n] * u * (1 - v)
            density[i, j + 1, k] += charge[n] * (1 - u) * v
            density[i + 1, j + 1, k] += charge[n] * u * v
    return density


@inlined
def _interpolate(field: Array, u: float, v: float, w: float) -> float:
    i, j, k = int(u), int(v), min(int(w), field.shape[2] - 2)
    u, v, w = u - i, v - j, w - k
    value = 0.0
    for a in range(2):
        for b in range(2):
            line = (1 - w) * field[i + a, j + b, k] + w * field[i + a, j + b, k + 1]
            value += (u if a else 1 - u) * (v if b else 1 - v) * line
    return value


@kernel
def _gather(
    state: Array, count: int, potential: Array, first: Array, cell: Array, uz: float, force: Array
) -> None:
    ex = (potential[:-1] - potential[1:]) / cell[X]
    ey = (potential[:, :-1] - potential[:, 1:]) / cell[Y]
    ez = (potential[:, :, :-1] - potential[:, :, 1:]) / (cell[Z] * math.sqrt(1 + uz * uz))
    middle = (len(potential) - 1) / 2
    for n in range(count):
        u = (state[X, n] - first[X]) / cell[X] - middle
        v = (state[Y, n] - first[Y]) / cell[Y] - middle
        w = (state[Z, n] - first[Z]) / cell[Z]
        falloff = min((middle - 0.51) / max(abs(u), abs(v), 1e-9), 1.0)
        u, v = middle + u * falloff, middle + v * falloff
        across = _interpolate(ex, u - 0.5, v, w) * falloff
        up = _interpolate(ey, u, v - 0.5, w) * falloff
        boost(force, n, across, up, _interpolate(ez, u, v, w - 0.5) * falloff**2, uz)

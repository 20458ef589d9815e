"""A frame in electrons, cleaned of spikes, as summed-area tables: any box costs the same."""

import math
from typing import Any, NamedTuple

import numpy as np

from ued_autotune.core.imaging import Camera
from ued_autotune.core.pixel_maps import read_pixel_maps
from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import inlined, kernel
from ued_autotune.physics.diffraction.detector import open_pixels

# Pixels on the rim of the hole or block are only partly lit.
_MASK_MARGIN_PX = 1.0


class Counts(NamedTuple):
    electrons: Array  # summed from the corner, over usable pixels
    area: Array  # usable pixels, summed likewise
    axis_x: float
    axis_y: float
    cos: float
    sin: float
    read_variance: float  # of one pixel, in electrons²
    shot_factor: float  # variance per electron


class Counter:
    """Turns one camera's frames into `Counts`."""

    def __init__(self, camera: Camera) -> None:
        self._camera, self.usable = camera, open_pixels(camera, _MASK_MARGIN_PX)
        maps = read_pixel_maps(camera)
        self._dark = maps.dark_counts if maps and maps.dark_counts.any() else None
        angle = math.radians(camera.rotation_deg)
        self._geometry = (
            float(camera.axis_px[0]),
            float(camera.axis_px[1]),
            math.cos(angle),
            math.sin(angle),
        )
        self.read_variance = (camera.read_noise_counts**2 + 1 / 12) / camera.gain_counts**2
        self._area = _areas(self.usable)

    def electrons(self, frame: Array) -> Array:
        """Less the dark level, with hot pixels and stray hits replaced by their neighbours."""
        offset, gain = np.float32(self._camera.offset_counts), np.float32(self._camera.gain_counts)
        is_usual = frame.dtype == np.uint16 and self._dark is None
        pixels = np.ascontiguousarray(frame, None if is_usual else np.float32).view()
        pixels = pixels if self._dark is None else pixels - self._dark
        pixels.flags.writeable = False  # or files that are mapped would need a kernel of their own
        return _despiked(pixels, offset, gain, np.float32(self.read_variance))

    def counts(self, electrons: Array, usable: Array | None = None, shots: int = 1) -> Counts:
        """`electrons` may be the sum of several shots, with fewer `usable` pixels."""
        area = self._area if usable is None else _areas(usable)
        summed = _summed(electrons, self.usable if usable is None else usable)
        noise = self.read_variance * shots, 1 + self._camera.gain_noise_rel**2
        return Counts(summed, area, *self._geometry, *noise)


def _areas(usable: Array) -> Array:
    """Exact in single precision, which halves what must stay in the cache."""
    return _summed(np.ones(usable.shape, np.float32), usable).astype(np.float32)


@kernel
def _despiked(
    frame: Array, offset: np.float32, gain: np.float32, read_variance: np.float32
) -> Array:
    f = np.float32
    height, width = frame.shape
    out = np.empty(frame.shape, f)
    for i in range(height):
        above, row, below = frame[abs(i - 1)], frame[i], frame[height - 1 - abs(height - 2 - i)]
        left, middle, right, up, down, into = (
            row,
            row[1:],
            row[2:],
            above[1:],
            below[1:],
            out[i, 1:],
        )
        for j in range(width - 2):
            # Leaving out the highest neighbour finds two spikes side by side as well.
            a, b, c, d = f(left[j]), f(right[j]), f(up[j]), f(down[j])
            around = ((a + b + c + d - max(max(a, b), max(c, d))) * f(1 / 3) - offset) / gain
            value, level = (f(middle[j]) - offset) / gain, max(around, f(0))
            excess = value - f(4) * level
            is_spike = (excess > 0) & (excess * excess > f(36) * (level + read_variance + f(1)))
            into[j] = around if is_spike else value
        for j, beside in ((0, 1), (width - 1, width - 2)):
            value = (f(row[j]) - offset) / gain
            limit = 4 * abs(out[i, beside]) + 8 * math.sqrt(read_variance + 1)
            out[i, j] = out[i, beside] if value > limit else value
    return out


@kernel
def _summed(values: Array, usable: Array) -> Array:
    height, width = values.shape
    table = np.empty((height + 1, width + 1))
    table[0], table[:, 0], columns = 0.0, 0.0, np.zeros(width)
    for i in range(height):
        row, use, into, running = values[i], usable[i], table[i + 1, 1:], 0.0
        # Only the additions along the row are left scalar, and only every second waits for the last.
        for j in range(width):
            columns[j] += row[j] if use[j] else 0.0
        for pair in range(width // 2):
            first, second = columns[2 * pair], columns[2 * pair + 1]
            running += first + second
            into[2 * pair], into[2 * pair + 1] = running - second, running
        into[-1] = running + width % 2 * columns[-1]
    return table


@inlined
def box_sum(table: Array, top: Any, left: Any, bottom: Any, right: Any) -> float:
    return table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left]


@inlined
def on_camera(counts: Counts, x: float, y: float) -> tuple[float, float]:
    """The column and row of a point."""
    return (
        counts.axis_x + counts.cos * x - counts.sin * y,
        counts.axis_y + counts.sin * x + counts.cos * y,
    )


@inlined
def from_camera(counts: Counts, column: float, row: float) -> tuple[float, float]:
    x, y = column - counts.axis_x, row - counts.axis_y
    return counts.cos * x + counts.sin * y, counts.cos * y - counts.sin * x


@kernel
def box_mean(counts: Counts, x: float, y: float, size: float) -> float:
    """Electrons a pixel in a square about a point, or NaN where most of it is unusable."""
    height, width = counts.area.shape[0] - 1, counts.area.shape[1] - 1
    column, row = on_camera(counts, x, y)
    left, right = (
        min(max(column + 0.5 - size / 2, 0.0), width - 1e-9),
        min(max(column + 0.5 + size / 2, 0.0), width - 1e-9),
    )
    top, bottom = (
        min(max(row + 0.5 - size / 2, 0.0), height - 1e-9),
        min(max(row + 0.5 + size / 2, 0.0), height - 1e-9),
    )
    electrons, area = (
        _within(counts.electrons, left, right, top, bottom),
        (right - left) * (bottom - top),
    )
    u, one = np.uint32, np.uint32(1)
    whole = (int(right) + 1 - int(left)) * (int(bottom) + 1 - int(top))
    if box_sum(counts.area, u(top), u(left), u(bottom) + one, u(right) + one) < whole:  # seldom
        area = _within(counts.area, left, right, top, bottom)
    return electrons / area if area > 0.5 * size * size else np.nan


@kernel
def box_means(counts: Counts, xs: Array, ys: Array, size: float) -> Array:
    means = np.empty(len(xs), np.float32)
    for n in range(len(xs)):
        means[n] = box_mean(counts, xs[n], ys[n], size)
    return means


@inlined
def _within(table: Array, left: float, right: float, top: float, bottom: float) -> float:
    lower = _between(table, right, bottom) - _between(table, left, bottom)
    return lower - _between(table, right, top) + _between(table, left, top)


@inlined
def _between(table: Array, u: float, v: float) -> float:
    j, i = np.uint32(u), np.uint32(v)
    a, b, right, below = u - j, v - i, j + np.uint32(1), i + np.uint32(1)
    upper = table[i, j] + a * (table[i, right] - table[i, j])
    return upper + b * (table[below, j] + a * (table[below, right] - table[below, j]) - upper)

"""Finding the pattern in a frame, and indexing it, without a first guess."""

import cmath
import math
from typing import Any

import numpy as np

from ued_autotune.core.imaging import Camera
from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import inlined, kernel
from ued_models.std.counts import Counts, box_means, box_sum
from ued_models.std.pattern import CENTRE_REACH, Pattern, Start

_CELLS_PER_SPACING = 26
_FILTER_HALF_WIDTHS = (1, 2, 4)
_MOST_PEAKS = 12
_DIRECT_SIGMAS = 60.0  # a direct beam fainter than this has no reflections that could be seen
_SCALE_MARGIN = 1.12  # patterns a little outside the energy range are found, and refused as such


class Locator:
    """Points are complex here: column + i row, in cells of `side` pixels."""

    def __init__(self, pattern: Pattern, camera: Camera, largest_scale: float) -> None:
        self._pattern = pattern
        side = self._side = max(round(pattern.spacing / _CELLS_PER_SPACING), 1)
        self._turn = cmath.rect(1, math.radians(camera.rotation_deg))
        self._axis = complex(*camera.axis_px)
        peaks = pattern.offsets[1 : min(pattern.strong, _MOST_PEAKS) + 1]
        offsets, log_reach = (
            peaks @ (1, 1j) * self._turn / side,
            math.log(largest_scale * _SCALE_MARGIN),
        )
        steps = int(2.4 * log_reach * abs(offsets[0])) + 2
        self._scales = np.exp(np.linspace(-log_reach, log_reach, steps))
        self._size = 2 * int(CENTRE_REACH * pattern.spacing / side) + 1
        self._corner = complex(np.round(self._axis / side)) - self._size // 2 * (1 + 1j)
        shifts = np.round(self._corner + self._scales[:, None] * offsets)
        self._tops, self._lefts = shifts.imag.astype(int), shifts.real.astype(int)

    def __call__(self, counts: Counts) -> Start:
        """The centre and scale at which the strong reflections all lie on spots of like brightness."""
        means = _cell_means(counts, self._side)
        level = _median(means[::4, ::4])
        noise = math.sqrt(counts.read_variance + counts.shot_factor * abs(level)) / self._side
        spots = _spot_map(means, level, 4 * noise)
        scores, which = _search(spots, self._tops, self._lefts, self._size)
        # The lattice repeats, but the direct beam does not: it is hidden, or among the brightest cells.
        bright = level + max(0.3 * (np.fmax.reduce(means, None) - level), _DIRECT_SIGMAS * noise)
        corner = int(self._corner.imag), int(self._corner.real)
        hidden, visible = _best_centres(scores, means, *corner, bright)
        start = self._start(visible, which)
        if visible[0] > hidden[0] and (
            hidden[0] < -1e8 or _outshines(counts, self._pattern, start, level, self._side)
        ):
            return start
        return self._start(hidden, which)

    def _start(self, best: tuple[float, int, int], which: Array) -> Start:
        _, row, column = best
        pixel = (self._corner + complex(column + 0.5, row + 0.5)) * self._side - (0.5 + 0.5j)
        centre = (pixel - self._axis) / self._turn
        return Start(centre.real, centre.imag, float(self._scales[which[row, column]]))


@kernel
def _best_centres(
    scores: Array, means: Array, top: int, left: int, bright: float
) -> tuple[tuple[float, int, int], tuple[float, int, int]]:
    """The best score, with its row and column: among hidden centres, and among bright ones."""
    size = len(scores)
    at_centre = _window(means, top, left, size, size)
    hidden = visible = (-math.inf, 0, 0)
    for i in range(size):
        for j in range(size):
            here = np.float64(scores[i, j]), i, j
            if np.isnan(at_centre[i, j]) and here[0] > hidden[0]:
                hidden = here
            if at_centre[i, j] > bright and here[0] > visible[0]:
                visible = here
    return hidden, visible


def _median(values: Array) -> float:
    seen = np.sort(values[values == values])
    return float(seen[len(seen) // 2]) if len(seen) else math.nan


def _outshines(counts: Counts, pattern: Pattern, start: Start, level: float, side: int) -> bool:
    """Whether the spot at the centre is bright enough, beside the others, to be the direct beam."""
    peaks = start.scale * pattern.offsets[: pattern.strong + 1]
    means = box_means(counts, start.x + peaks[:, 0], start.y + peaks[:, 1], 3.0 * side) - level
    expected = pattern.intensities[0] / pattern.intensities[1:].max()
    return not means[0] < 0.2 * expected * np.fmax.reduce(means[1:])


@kernel
def _window(image: Array, top: int, left: int, height: int, width: int) -> Array:
    """A part of the image, with NaN beyond its edges."""
    window = np.full((height, width), np.nan, np.float32)
    first, last = max(-left, 0), min(image.shape[1] - left, width)
    for i in range(max(-top, 0), min(image.shape[0] - top, height)):
        source, into = image[top + i, left + first :], window[i, first:]
        for j in range(last - first):
            into[j] = source[j]
    return window


@kernel
def _search(spots: Array, tops: Array, lefts: Array, size: int) -> tuple[Array, Array]:
    """For size × size centres, the best score and its scale. Corners go by scale and by peak."""
    f, (scales, peaks) = np.float32, tops.shape
    # Each peak's region is copied once, and all have one stride: then a scale is one flat loop.
    corners, side = np.empty((peaks, 2), np.int64), size
    for peak in range(peaks):
        for axis, places in enumerate((tops, lefts)):
            corners[peak, axis] = min(places[0, peak], places[-1, peak])
            side = max(side, size + abs(places[0, peak] - places[-1, peak]))
    regions = [_window(spots, corners[k, 0], corners[k, 1], side + 1, side) for k in range(peaks)]
    count = size * side
    scores, which = np.full(count, -np.inf, np.float32), np.zeros(count, np.int32)
    seen, total, squares = np.zeros(count, f), np.zeros(count, f), np.zeros(count, f)
    for scale in range(scales):
        for peak in range(peaks):
            first = (
                (tops[scale, peak] - corners[peak, 0]) * side
                + lefts[scale, peak]
                - corners[peak, 1]
            )
            window, kept = regions[peak].reshape(-1)[first:], f(peak > 0)
            top, left = tops[scale, peak], lefts[scale, peak]
            is_in_view = -size < top < spots.shape[0] and -size < left < spots.shape[1]
            for n in range(count if is_in_view or peak == 0 else 0):
                is_seen = window[n] == window[n]
                value = window[n] if is_seen else f(0)
                seen[n] = kept * seen[n] + f(is_seen)
                total[n] = kept * total[n] + value
                squares[n] = kept * squares[n] + value * value
        for n in range(count):
            # The direct beam, taken for a reflection, would be far brighter than the rest.
            scatter = np.sqrt(max(squares[n] * seen[n] - total[n] * total[n], f(0)))
            score = (total[n] - scatter) / np.sqrt(seen[n] + f(2))
            score = score if seen[n] > f(2.5) else f(-1e9)
            which[n] = np.int32(scale) if score > scores[n] else which[n]
            scores[n] = score if score > scores[n] else scores[n]
    return scores.reshape(size, side), which.reshape(size, side)


@kernel
def _cell_means(counts: Counts, side: int) -> Array:
    height, width = (counts.area.shape[0] - 1) // side, (counts.area.shape[1] - 1) // side
    means = np.full((height, width), np.nan, np.float32)
    for i in range(height):
        for j in range(width):
            top, left, bottom, right = i * side, j * side, (i + 1) * side, (j + 1) * side
            area = box_sum(counts.area, top, left, bottom, right)
            if area > 0.5 * side * side:
                means[i, j] = box_sum(counts.electrons, top, left, bottom, right) / area
    return means


@kernel
def _spot_map(means: Array, level: float, unit: float) -> Array:
    """Each cell's logarithmic contrast with its surroundings, summed over several sizes."""
    height, width = means.shape
    pad = 2 * max(_FILTER_HALF_WIDTHS) + 2
    tables = np.zeros((2, height + 2 * pad + 1, width + 2 * pad + 1), np.float32)
    logs, seen = tables[0], tables[1]
    for i in range(height + 2 * pad):
        running = cells = 0.0
        for j in range(width + 2 * pad):
            if (
                pad <= i < height + pad
                and pad <= j < width + pad
                and not np.isnan(means[i - pad, j - pad])
            ):
                excess = (means[i - pad, j - pad] - level) / unit
                running += math.log1p(excess) if excess > 0.5 else max(0.81 * excess, -1.0)
                cells += 1
            logs[i + 1, j + 1], seen[i + 1, j + 1] = (
                logs[i, j + 1] + running,
                seen[i, j + 1] + cells,
            )

    spots = np.zeros((height, width), np.float32)
    for half in _FILTER_HALF_WIDTHS:
        near, far = np.uint64(half), np.uint64(2 * half + 1)
        for i in range(height):
            for j in range(width):
                row, column = np.uint64(i + pad), np.uint64(j + pad)
                inner, cells = _about(logs, row, column, near), _about(seen, row, column, near)
                ring = _about(logs, row, column, far) - inner
                ring /= _about(seen, row, column, far) - cells + np.float32(1e-3)
                blank = means[i, j] - means[i, j]  # NaN where the cell cannot be seen
                spots[i, j] += (inner / cells - ring) * np.float32(math.sqrt(half)) + blank
    return spots


@inlined
def _about(table: Array, row: Any, column: Any, half: Any) -> Any:
    one = np.uint64(1)
    return box_sum(table, row - half, column - half, row + half + one, column + half + one)

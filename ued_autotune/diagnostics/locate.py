"""Finding the pattern in a frame, and indexing it, without a first guess."""

import math
from typing import Any

import numpy as np

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import inlined, kernel
from ued_models.std.counts import Counts, box_means, box_sum
from ued_models.std.pattern import Pattern, Start

_CELLS_PER_SPACING = 26
_FILTER_HALF_WIDTHS = (1, 2, 4)
_MOST_PEAKS = 12
_DIRECT_SIGMAS = 60.0  # a direct beam fainter than this has no reflections that could be seen
_CENTRE_REACH = 0.75  # of the peak spacing, from the axis
_SCALE_MARGIN = 1.12  # patterns a little outside the energy range are found, and refused as such


def locate(counts: Counts, pattern: Pattern, largest_scale: float) -> Start:
    """The centre and scale at which the strong reflections all lie on spots of like brightness."""
    side = max(round(pattern.spacing / _CELLS_PER_SPACING), 1)
    means = _cell_means(counts, side)
    level = _median(means[::4, ::4])
    noise = math.sqrt(counts.read_variance + counts.shot_factor * abs(level)) / side
    spots = _spot_map(means, level, 4 * noise)

    # Points are complex here: column + i row, in cells.
    turn, axis = complex(counts.cos, counts.sin), complex(counts.axis_x, counts.axis_y)
    offsets = pattern.offsets[1 : min(pattern.strong, _MOST_PEAKS) + 1] @ (1, 1j) * turn / side
    log_reach = math.log(largest_scale * _SCALE_MARGIN)
    steps = int(2.4 * log_reach * abs(offsets[0])) + 2
    scales = np.exp(log_reach * (2 * np.arange(steps) / (steps - 1) - 1))
    size = 2 * int(_CENTRE_REACH * pattern.spacing / side) + 1
    corner = complex(np.round(axis / side)) - size // 2 * (1 + 1j)
    shifts = np.round(corner + scales[:, None] * offsets)
    scores, which = _search(spots, shifts.imag.astype(int), shifts.real.astype(int), size)

    def best(allowed: Array) -> tuple[float, Start]:
        candidates = np.where(allowed, scores, -np.inf)
        n = int(candidates.argmax())
        pixel = (corner + complex(n % size + 0.5, n // size + 0.5)) * side - (0.5 + 0.5j)
        centre = (pixel - axis) / turn
        return candidates[n], Start(centre.real, centre.imag, float(scales[which[n]]))

    # The lattice repeats, but the direct beam does not: it is hidden, or among the brightest cells.
    at_centre = _window(means, int(corner.imag), int(corner.real), size).ravel()
    hidden_score, hidden = best(np.isnan(at_centre))
    bright = max(0.3 * (np.fmax.reduce(means, axis=None) - level), _DIRECT_SIGMAS * noise)
    visible_score, visible = best(at_centre > level + bright)
    if visible_score > hidden_score and (
        hidden_score < -1e8 or _outshines(counts, pattern, visible, level, side)
    ):
        return visible
    return hidden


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
def _window(image: Array, top: int, left: int, size: int) -> Array:
    """A square of the image, with NaN beyond its edges."""
    window = np.full((size, size), np.nan, np.float32)
    first, last = max(-left, 0), min(image.shape[1] - left, size)
    for i in range(max(-top, 0), min(image.shape[0] - top, size)):
        source, into = image[top + i, left + first :], window[i, first:]
        for j in range(last - first):
            into[j] = source[j]
    return window


@kernel
def _search(spots: Array, tops: Array, lefts: Array, size: int) -> tuple[Array, Array]:
    """For size × size centres, the best score and its scale. Corners go by scale and by peak."""
    f, count = np.float32, size * size
    scores, which = np.full(count, -np.inf, np.float32), np.zeros(count, np.int32)
    for scale in range(len(tops)):
        sums = np.zeros((3, count), np.float32)
        seen, total, squares = sums[0], sums[1], sums[2]
        for peak in range(tops.shape[1]):
            window = _window(spots, tops[scale, peak], lefts[scale, peak], size).reshape(count)
            for n in range(count):
                is_seen = window[n] == window[n]
                value = window[n] if is_seen else f(0)
                seen[n] += f(is_seen)
                total[n] += value
                squares[n] += value * value
        for n in range(count):
            # The direct beam, taken for a reflection, would be far brighter than the rest.
            scatter = np.sqrt(max(squares[n] * seen[n] - total[n] * total[n], f(0)))
            score = (total[n] - scatter) / np.sqrt(seen[n] + f(2)) if seen[n] > f(2.5) else f(-1e9)
            which[n] = scale if score > scores[n] else which[n]
            scores[n] = max(score, scores[n])
    return scores, which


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

"""Finding the pattern in a frame, and indexing it, without a first guess."""

import math

import numpy as np

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import kernel
from ued_models.std.counts import Counts, box_means, box_sum, from_camera
from ued_models.std.pattern import Pattern, Start

_CELLS_PER_SPACING = 26
_FILTER_HALF_WIDTHS = (1, 2, 4)
_MOST_PEAKS = 12
_SCALE_MARGIN = 1.12  # patterns a little outside the energy range are found, and refused as such


@kernel
def locate(counts: Counts, pattern: Pattern, largest_scale: float) -> Start:
    """The centre and scale at which the strong reflections all lie on spots of like brightness."""
    side = max(round(pattern.spacing / _CELLS_PER_SPACING), 1)
    means = _cell_means(counts, side)
    level = np.nanmedian(means[::4, ::4])
    spots = _spot_map(
        means, level, 4 * math.sqrt(counts.read_variance + counts.shot_factor * abs(level)) / side
    )
    height, width = spots.shape
    offsets = pattern.offsets[1 : min(pattern.strong, _MOST_PEAKS) + 1] / side
    columns = counts.cos * offsets[:, 0] - counts.sin * offsets[:, 1]
    rows = counts.sin * offsets[:, 0] + counts.cos * offsets[:, 1]
    reach = int(0.75 * pattern.spacing / side)
    left, top = (
        round((counts.axis_x + 0.5) / side) - reach,
        round((counts.axis_y + 0.5) / side) - reach,
    )
    size, pad = (
        2 * reach + 1,
        int(np.hypot(columns, rows).max() * largest_scale * _SCALE_MARGIN) + 2,
    )
    # Centres are tried a row at a time; what cannot be seen is NaN.
    around = np.full((size + 2 * pad, size + 2 * pad), np.nan, np.float32)
    for i in range(max(top - pad, 0), min(top + size + pad, height)):
        for j in range(max(left - pad, 0), min(left + size + pad, width)):
            around[i - top + pad, j - left + pad] = spots[i, j]

    log_reach = math.log(largest_scale * _SCALE_MARGIN)
    steps = int(2 * log_reach * math.hypot(columns[0], rows[0]) * 1.2) + 2
    # The lattice repeats, but the direct beam does not: it is hidden, or among the brightest cells.
    kinds, bright = np.zeros(size * size, np.int8), level + 0.3 * (np.nanmax(means) - level)
    for n in range(size * size):
        i, j = top + n // size, left + n % size
        if 0 <= i < height and 0 <= j < width and not np.isnan(means[i, j]):
            kinds[n] = 1 if means[i, j] > bright else 2
    best = np.full((3, 4), -np.inf)  # for each kind of centre: score, x, y, scale
    sums = np.empty((3, size * around.shape[1]), np.float32)
    flat, stride, f = around.reshape(-1), around.shape[1], np.float32
    for scale in np.exp(np.linspace(-log_reach, log_reach, steps)):
        sums[:] = 0
        seen, total, squares = (
            sums[0, : size * size],
            sums[1, : size * size],
            sums[2, : size * size],
        )
        for peak in range(len(offsets)):
            first = (pad + round(scale * rows[peak])) * stride + pad + round(scale * columns[peak])
            for i in range(size):
                line, at = flat[first + i * stride :], np.uint32(i * size)
                for j in range(np.uint32(size)):
                    is_seen = line[j] == line[j]
                    value = line[j] if is_seen else f(0)
                    seen[at + j] += f(is_seen)
                    total[at + j] += value
                    squares[at + j] += value * value
        for n in range(size * size):
            # Taking the direct beam for a reflection would make one spot far brighter than the rest.
            scatter = np.sqrt(max(squares[n] * seen[n] - total[n] * total[n], f(0)))
            total[n] = (
                (total[n] - scatter) / np.sqrt(seen[n] + f(2)) if seen[n] > f(2.5) else f(-1e9)
            )
        for n in range(size * size):
            if total[n] > best[kinds[n], 0]:
                x, y = from_camera(
                    counts,
                    (left + n % size + 0.5) * side - 0.5,
                    (top + n // size + 0.5) * side - 0.5,
                )
                best[kinds[n]] = np.float64(total[n]), x, y, scale
    is_visible = best[1, 0] > best[0, 0] and (
        best[0, 0] < -1e8 or _outshines(counts, pattern, best[1, 1:], level, side)
    )
    _, x, y, scale = best[1 if is_visible else 0]
    return (
        Start(x, y, scale, math.nan, math.nan, 0.0)
        if scale > 0
        else Start(0.0, 0.0, 1.0, math.nan, math.nan, 0.0)
    )


@kernel
def _outshines(counts: Counts, pattern: Pattern, found: Array, level: float, side: int) -> bool:
    """Whether the spot at the centre is bright enough, beside the others, to be the direct beam."""
    x, y, scale = found
    peaks = scale * pattern.offsets[: pattern.strong + 1]
    means = box_means(counts, x + peaks[:, 0], y + peaks[:, 1], 3.0 * side) - level
    per_intensity = means / pattern.intensities[: pattern.strong + 1]
    return not per_intensity[0] < 0.12 * np.nanmedian(per_intensity[1:])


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

    spots = means * np.float32(0)
    for half in _FILTER_HALF_WIDTHS:
        for i in range(height):
            inner, inner_cells = (
                _boxes(logs, i + pad, pad, half, width),
                _boxes(seen, i + pad, pad, half, width),
            )
            outer, outer_cells = (
                _boxes(logs, i + pad, pad, 2 * half + 1, width),
                _boxes(seen, i + pad, pad, 2 * half + 1, width),
            )
            for j in range(width):
                ring = (outer[j] - inner[j]) / (outer_cells[j] - inner_cells[j] + np.float32(1e-3))
                spots[i, j] += (inner[j] / inner_cells[j] - ring) * np.float32(math.sqrt(half))
    return spots


@kernel
def _boxes(table: Array, row: int, first: int, half: int, count: int) -> Array:
    """Sums over squares centred on `count` cells of one row."""
    above, below, span = (
        table[row - half, first - half :],
        table[row + half + 1, first - half :],
        2 * half + 1,
    )
    return below[span : span + count] - below[:count] - above[span : span + count] + above[:count]

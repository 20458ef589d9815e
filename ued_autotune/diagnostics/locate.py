"""Finding the pattern in a frame, and indexing it, without a first guess."""

import math
from typing import Any, NamedTuple

import numpy as np

from ued_autotune.core.imaging import Camera
from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import inlined, kernel
from ued_autotune.physics.diffraction.crystal import rotation
from ued_models.std.counts import Counts, box_mean, box_sum, from_camera
from ued_models.std.pattern import CENTRE_REACH, Pattern, Start

_CELLS_PER_SPACING = 26
_FILTER_HALF_WIDTHS = (1, 2, 4)
_MOST_PEAKS = 12
_DIRECT_SIGMAS = 60.0  # a direct beam fainter than this has no reflections that could be seen
_SCALE_MARGIN = 1.12  # patterns a little outside the energy range are found, and refused as such


class Search(NamedTuple):
    """Trial centres, size × size cells from (top, left); and for each scale, where that puts each peak."""

    side: int  # of a cell, in pixels
    size: int
    top: int
    left: int
    scales: Array
    tops: Array
    lefts: Array


def search_grid(pattern: Pattern, camera: Camera, largest_scale: float) -> Search:
    side = max(round(pattern.spacing / _CELLS_PER_SPACING), 1)
    peaks = pattern.offsets[1 : min(pattern.strong, _MOST_PEAKS) + 1]
    offsets, log_reach = (
        peaks @ rotation(camera.rotation_deg).T / side,
        math.log(largest_scale * _SCALE_MARGIN),
    )
    scales = np.exp(
        np.linspace(-log_reach, log_reach, int(1.5 * log_reach * np.hypot(*offsets[0])) + 2)
    )
    size = 2 * int(CENTRE_REACH * pattern.spacing / side) + 1
    left, top = (round(each / side) - size // 2 for each in camera.axis_px)
    lefts, tops = (
        np.round(at + np.outer(scales, each)).astype(int)
        for at, each in zip((left, top), offsets.T, strict=True)
    )
    return Search(side, size, top, left, scales, tops, lefts)


@kernel
def locate(counts: Counts, pattern: Pattern, search: Search) -> Start:
    """The centre and scale at which the strong reflections all lie on spots of like brightness."""
    side, size, means = search.side, search.size, _cell_means(counts, search.side)
    level, highest = _median_and_highest(means)
    noise = math.sqrt(counts.read_variance + counts.shot_factor * abs(level)) / side
    scores, which = _search(_spot_map(means, level, 4 * noise), search.tops, search.lefts, size)
    # The lattice repeats, but the direct beam does not: it is hidden, or among the brightest cells.
    bright = level + max(0.3 * (highest - level), _DIRECT_SIGMAS * noise)
    at_centre = _window(means, search.top, search.left, size, size)
    hidden_score = visible_score = -math.inf
    hidden = visible = Start(0.0, 0.0, 1.0, math.nan, math.nan, 0.0)
    for i in range(size):
        for j in range(size):
            is_hidden = np.isnan(at_centre[i, j]) and scores[i, j] > hidden_score
            if is_hidden or (at_centre[i, j] > bright and scores[i, j] > visible_score):
                x, y = from_camera(
                    counts,
                    (search.left + j + 0.5) * side - 0.5,
                    (search.top + i + 0.5) * side - 0.5,
                )
                here = Start(x, y, search.scales[which[i, j]], math.nan, math.nan, 0.0)
                if is_hidden:
                    hidden_score, hidden = scores[i, j], here
                else:
                    visible_score, visible = scores[i, j], here
    if visible_score > hidden_score and (
        hidden_score < -1e8 or _outshines(counts, pattern, visible, level, side)
    ):
        return visible
    return hidden


@kernel
def _median_and_highest(means: Array) -> tuple[float, float]:
    """The median is that of every sixteenth cell, found by halving an interval."""
    low: Any
    high: Any
    low, highest, sample = math.inf, -math.inf, means[::4, ::4].copy().reshape(-1)
    for value in means.reshape(-1):
        low, highest = value if value < low else low, value if value > highest else highest
    high = highest
    for _ in range(24):
        middle, balance = np.float32((low + high) / 2), 0
        for value in sample:
            balance += int(value > middle) - int(value <= middle)
        low, high = (middle, high) if balance >= 0 else (low, middle)
    return (low + high) / 2, highest


@kernel
def _outshines(counts: Counts, pattern: Pattern, start: Start, level: float, side: int) -> bool:
    """Whether the spot at the centre is bright enough, beside the others, to be the direct beam."""
    brightest = strongest = 0.0
    for row in range(1, pattern.strong + 1):
        x, y = start.scale * pattern.offsets[row, 0], start.scale * pattern.offsets[row, 1]
        light = box_mean(counts, start.x + x, start.y + y, 3.0 * side) - level
        brightest, strongest = (
            light if light > brightest else brightest,
            max(strongest, pattern.intensities[row]),
        )
    direct = box_mean(counts, start.x, start.y, 3.0 * side) - level
    return not direct < 0.2 * pattern.intensities[0] / strongest * brightest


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
                contrast = (inner / cells - ring) * np.float32(math.sqrt(half))
                spots[i, j] += means[i, j] if np.isnan(means[i, j]) else contrast
    return spots


@inlined
def _about(table: Array, row: Any, column: Any, half: Any) -> Any:
    one = np.uint64(1)
    return box_sum(table, row - half, column - half, row + half + one, column + half + one)

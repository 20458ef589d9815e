"""What the paper's two networks see: crops of the brightest peaks, and the polar transform."""

import math

import numpy as np

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import inlined, kernel
from ued_models.dense import Packed, run_packed
from ued_models.std.counts import Counts, box_mean
from ued_models.std.pattern import Pattern, Start

CROP_SIDE, CROP_ZOOM = 14, 4.0
POLAR_RADII, POLAR_ANGLES = 17, 9
BRIGHTEST = 4
CROP_INPUTS, POLAR_INPUTS = 2 * CROP_SIDE**2, POLAR_RADII * POLAR_ANGLES


@kernel
def brightest_peaks(counts: Counts, pattern: Pattern, start: Start) -> Array:
    """Rows of the pattern: the brightest reflections whose centres can be seen."""
    rows, found = np.empty(BRIGHTEST, np.int64), 0
    for row in range(1, pattern.strong + 1):
        x, y = _place(pattern, start, row)
        if found < BRIGHTEST and not np.isnan(box_mean(counts, x, y, 3.0)):
            rows[found], found = row, found + 1
    return rows[:found]


@inlined
def _place(pattern: Pattern, start: Start, row: int) -> tuple[float, float]:
    x, y = pattern.offsets[row, 0], pattern.offsets[row, 1]
    return start.x + start.scale * x, start.y + start.scale * y


@inlined
def crop_cell(pattern: Pattern) -> float:
    """The side of a cell of the wide crop, which reaches halfway to the next peak."""
    return pattern.spacing / CROP_SIDE


@kernel
def peak_crops(counts: Counts, pattern: Pattern, start: Start, rows: Array) -> Array:
    """For each of the pattern's `rows`, a close and a wide crop about its expected place."""
    crops, middle = np.empty((len(rows), CROP_INPUTS), np.float32), (CROP_SIDE - 1) / 2
    for k in range(len(rows)):
        x, y = _place(pattern, start, rows[k])
        for n in range(CROP_INPUTS):
            size = crop_cell(pattern) / (CROP_ZOOM if n < CROP_SIDE**2 else 1.0)
            across, down = n % CROP_SIDE - middle, n // CROP_SIDE % CROP_SIDE - middle
            crops[k, n] = box_mean(counts, x + size * across, y + size * down, size)
    return _normalised(crops, CROP_SIDE**2)


@inlined
def polar_cell(start: Start) -> float:
    return max(math.sqrt(start.width_x * start.width_y) / 2.5, 0.8)


@kernel
def polar_view(counts: Counts, pattern: Pattern, start: Start, rows: Array) -> Array:
    """The polar transform about the pattern's centre, folded to lay the peaks on each other."""
    size, folded = polar_cell(start), np.zeros((2, POLAR_INPUTS), np.float32)
    for row in rows:
        x, y = start.scale * pattern.offsets[row, 0], start.scale * pattern.offsets[row, 1]
        radius = math.hypot(x, y)
        for around in range(POLAR_ANGLES):
            angle = math.atan2(y, x) + 1.5 * (around - POLAR_ANGLES // 2) * size / radius
            cos, sin = math.cos(angle), math.sin(angle)
            for outward in range(POLAR_RADII):
                reach = radius + size * (outward - POLAR_RADII // 2)
                mean = box_mean(counts, start.x + reach * cos, start.y + reach * sin, size)
                if not np.isnan(mean):
                    folded[0, outward * POLAR_ANGLES + around] += mean
                    folded[1, outward * POLAR_ANGLES + around] += 1
    for n in range(POLAR_INPUTS):
        folded[0, n] /= folded[1, n]  # NaN where no peak can be seen
    return _normalised(folded[:1], POLAR_INPUTS)


@kernel
def _normalised(views: Array, close: int) -> Array:
    """Remove charge and background, lift faint halos, and blank what cannot be seen.

    Each view's top is taken from its first `close` cells, and its level from as many last ones.
    """
    for view in views:
        top, level, seen = -np.inf, 0.0, 1e-9
        for n in range(close):
            top = view[n] if view[n] > top else top
            if not np.isnan(view[-1 - n]):
                level, seen = level + view[-1 - n], seen + 1
        for n, value in enumerate(view):
            contrast = min(max((value - level / seen) / max(top - level / seen, 1e-3), -2.0), 2.0)
            view[n] = 0.0 if np.isnan(value) else 3 * contrast / (0.5 + abs(contrast))
    return views


@kernel
def _recentred(pattern: Pattern, start: Start, rows: Array, answers: Array) -> Start:
    """The pattern that best fits the brightest-peak network's answers for the crops of `rows`."""
    cell, means = crop_cell(pattern), np.zeros(6)
    for k in range(len(rows)):
        for n in range(6):
            means[n] += (answers[k, n] if n < 4 else pattern.offsets[rows[k], n - 4]) / len(rows)
    along = square = 0.0
    for k in range(len(rows)):
        for axis in range(2):
            lever = pattern.offsets[rows[k], axis] - means[4 + axis]
            along, square = along + lever * answers[k, axis] * cell, square + lever * lever
    growth = along / square
    x, y = cell * means[0] - growth * means[4], cell * means[1] - growth * means[5]
    width_x, width_y = max(cell * math.exp(means[2]), 0.5), max(cell * math.exp(means[3]), 0.5)
    return Start(start.x + x, start.y + y, start.scale + growth, width_x, width_y, 0.0)


@kernel
def _rescaled(pattern: Pattern, start: Start, rows: Array, answers: Array) -> Start:
    """`start` with the polar network's answer: a better scale, and the scale's variance."""
    radius = 0.0
    for row in rows:
        radius += start.scale * math.hypot(pattern.offsets[row, 0], pattern.offsets[row, 1])
    cell = polar_cell(start) * len(rows) / radius
    scale, smear = start.scale * (1 + answers[0, 0] * cell), answers[0, 1] * cell
    return Start(start.x, start.y, scale, start.width_x, start.width_y, smear**2)


@inlined
def refined(counts: Counts, pattern: Pattern, start: Start, peak: Packed, polar: Packed) -> Start:
    """The paper's steps: brightest peaks, recentring, then the polar transform.

    With too few peaks in view, `start` comes back as it was.
    """
    rows = brightest_peaks(counts, pattern, start)
    if len(rows) < 2:
        return start
    start = _recentred(
        pattern, start, rows, run_packed(peak, peak_crops(counts, pattern, start, rows))
    )
    return _rescaled(
        pattern, start, rows, run_packed(polar, polar_view(counts, pattern, start, rows))
    )

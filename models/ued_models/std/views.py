"""What the paper's two networks see: crops of the brightest peaks, and the polar transform."""

import math

import numpy as np

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import kernel
from ued_models.std.counts import Counts, box_means
from ued_models.std.pattern import Pattern, Start

CROP_SIDE, CROP_ZOOM = 14, 4.0
POLAR_RADII, POLAR_ANGLES = 17, 9
BRIGHTEST = 4
CROP_INPUTS, POLAR_INPUTS = 2 * CROP_SIDE**2, POLAR_RADII * POLAR_ANGLES


@kernel
def brightest_peaks(counts: Counts, pattern: Pattern, start: Start) -> Array:
    """Rows of the pattern: the brightest reflections whose centres can be seen."""
    rows = np.arange(1, pattern.strong + 1)
    xs = start.x + start.scale * pattern.offsets[rows, 0]
    ys = start.y + start.scale * pattern.offsets[rows, 1]
    return rows[~np.isnan(box_means(counts, xs, ys, 3.0))][:BRIGHTEST]


@kernel
def crop_cell(pattern: Pattern) -> float:
    """The side of a cell of the wide crop, which reaches halfway to the next peak."""
    return pattern.spacing / CROP_SIDE


@kernel
def peak_crops(counts: Counts, pattern: Pattern, start: Start, rows: Array) -> Array:
    """For each of the pattern's `rows`, a close and a wide crop about its expected place."""
    crops = np.empty((len(rows), 2, CROP_SIDE**2), np.float32)
    cells = np.arange(CROP_SIDE**2)
    across, down = cells % CROP_SIDE - (CROP_SIDE - 1) / 2, cells // CROP_SIDE - (CROP_SIDE - 1) / 2
    for n, row in enumerate(rows):
        x = start.x + start.scale * pattern.offsets[row, 0]
        y = start.y + start.scale * pattern.offsets[row, 1]
        for level, size in enumerate((crop_cell(pattern) / CROP_ZOOM, crop_cell(pattern))):
            crops[n, level] = box_means(counts, x + size * across, y + size * down, size)
        _normalise(crops[n].reshape(-1), np.nanmean(crops[n, 1]), np.nanmax(crops[n, 0]))
    return crops.reshape(len(rows), -1)


@kernel
def polar_cell(start: Start) -> float:
    return max(math.sqrt(start.width_x * start.width_y) / 2.5, 0.8)


@kernel
def polar_view(counts: Counts, pattern: Pattern, start: Start, rows: Array) -> Array:
    """The polar transform about the pattern's centre, folded so that the peaks lie on each other."""
    cells, size = np.arange(POLAR_INPUTS), polar_cell(start)
    outward = size * (cells // POLAR_ANGLES - (POLAR_RADII - 1) / 2)
    around = size * 1.5 * (np.arange(POLAR_ANGLES) - (POLAR_ANGLES - 1) / 2)
    total, seen = np.zeros((2, POLAR_INPUTS), np.float32)
    for row in rows:
        radius = start.scale * math.hypot(pattern.offsets[row, 0], pattern.offsets[row, 1])
        angles = math.atan2(pattern.offsets[row, 1], pattern.offsets[row, 0]) + around / radius
        xs = start.x + (radius + outward) * np.cos(angles)[cells % POLAR_ANGLES]
        ys = start.y + (radius + outward) * np.sin(angles)[cells % POLAR_ANGLES]
        for cell, mean in enumerate(box_means(counts, xs, ys, size)):
            if not np.isnan(mean):
                total[cell], seen[cell] = total[cell] + mean, seen[cell] + 1
    view = total / seen
    _normalise(view, np.nanmean(view), np.nanmax(view))
    return view


@kernel
def _normalise(values: Array, level: float, top: float) -> None:
    """Remove charge and background, lift faint halos, and blank what cannot be seen."""
    for n, value in enumerate(values):
        contrast = min(max((value - level) / max(top - level, 1e-3), -2.0), 2.0)
        values[n] = 0.0 if np.isnan(value + level + top) else 3 * contrast / (0.5 + abs(contrast))


@kernel
def recentred(pattern: Pattern, start: Start, rows: Array, answers: Array) -> Start:
    """The pattern that best fits the brightest-peak network's answers for the crops of `rows`."""
    cell, offsets = crop_cell(pattern), pattern.offsets[rows]
    moves = answers[:, :2] * cell
    mean_offset, mean_move = offsets.sum(axis=0) / len(rows), moves.sum(axis=0) / len(rows)
    growth = ((offsets - mean_offset) * moves).sum() / ((offsets - mean_offset) ** 2).sum()
    x, y = mean_move - growth * mean_offset
    widths = np.maximum(cell * np.exp(answers[:, 2:].sum(axis=0) / len(rows)), 0.5)
    return Start(start.x + x, start.y + y, start.scale + growth, widths[0], widths[1], 0.0)


@kernel
def rescaled(pattern: Pattern, start: Start, rows: Array, answer: Array) -> Start:
    """`start` with the polar network's answer: a better scale, and the scale's variance."""
    radius = start.scale * np.hypot(pattern.offsets[rows, 0], pattern.offsets[rows, 1]).mean()
    outward, smear = answer * (polar_cell(start) / radius)
    return Start(
        start.x, start.y, start.scale * (1 + outward), start.width_x, start.width_y, smear**2
    )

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
_CROP_GRID = np.indices((CROP_SIDE, CROP_SIDE))[::-1].reshape(2, 1, -1) - (CROP_SIDE - 1) / 2
_OUTWARD = np.arange(POLAR_RADII)[:, None] - (POLAR_RADII - 1) / 2
_AROUND = 1.5 * (np.arange(POLAR_ANGLES) - (POLAR_ANGLES - 1) / 2)


def brightest_peaks(counts: Counts, pattern: Pattern, start: Start) -> Array:
    """Rows of the pattern: the brightest reflections whose centres can be seen."""
    rows = np.arange(1, pattern.strong + 1)
    xs = start.x + start.scale * pattern.offsets[rows, 0]
    ys = start.y + start.scale * pattern.offsets[rows, 1]
    return rows[~np.isnan(box_means(counts, xs, ys, 3.0))][:BRIGHTEST]


def crop_cell(pattern: Pattern) -> float:
    """The side of a cell of the wide crop, which reaches halfway to the next peak."""
    return pattern.spacing / CROP_SIDE


def peak_crops(counts: Counts, pattern: Pattern, start: Start, rows: Array) -> Array:
    """For each of the pattern's `rows`, a close and a wide crop about its expected place."""
    centres, levels = start.scale * pattern.offsets[rows] + start[:2], []
    for size in (crop_cell(pattern) / CROP_ZOOM, crop_cell(pattern)):
        xs, ys = centres.T[:, :, None] + size * _CROP_GRID
        levels.append(box_means(counts, xs.ravel(), ys.ravel(), size).reshape(xs.shape))
    return _normalised(np.hstack(levels), CROP_SIDE**2)


def polar_cell(start: Start) -> float:
    return max(math.sqrt(start.width_x * start.width_y) / 2.5, 0.8)


def polar_view(counts: Counts, pattern: Pattern, start: Start, rows: Array) -> Array:
    """The polar transform about the pattern's centre, folded to lay the peaks on each other."""
    size, peaks = polar_cell(start), start.scale * (pattern.offsets[rows] @ (1, 1j))[:, None, None]
    radii = np.abs(peaks)
    points = (peaks * (1 + size * _OUTWARD / radii) * np.exp(1j * size * _AROUND / radii)).ravel()
    means = box_means(counts, points.real + start.x, points.imag + start.y, size).reshape(
        len(rows), -1
    )
    seen = (means == means).sum(axis=0)
    folded = np.nansum(means, axis=0) / np.where(seen, seen, np.nan)
    return _normalised(folded.astype(np.float32)[None], POLAR_INPUTS)[0]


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


def recentred(pattern: Pattern, start: Start, rows: Array, answers: Array) -> Start:
    """The pattern that best fits the brightest-peak network's answers for the crops of `rows`."""
    cell, offsets = crop_cell(pattern), pattern.offsets[rows]
    moves = answers[:, :2] * cell
    mean_offset, mean_move = offsets.sum(axis=0) / len(rows), moves.sum(axis=0) / len(rows)
    growth = ((offsets - mean_offset) * moves).sum() / ((offsets - mean_offset) ** 2).sum()
    x, y = mean_move - growth * mean_offset
    widths = np.maximum(cell * np.exp(answers[:, 2:].sum(axis=0, dtype=float) / len(rows)), 0.5)
    return Start(start.x + x, start.y + y, start.scale + growth, widths[0], widths[1], 0.0)


def rescaled(pattern: Pattern, start: Start, rows: Array, answer: Array) -> Start:
    """`start` with the polar network's answer: a better scale, and the scale's variance."""
    radius = start.scale * np.hypot(pattern.offsets[rows, 0], pattern.offsets[rows, 1]).mean()
    outward, smear = answer.astype(float) * (polar_cell(start) / radius)
    return Start(
        start.x, start.y, start.scale * (1 + outward), start.width_x, start.width_y, smear**2
    )

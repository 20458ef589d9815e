"""What the shape network sees: how the peaks depart from the fitted Gaussian, ring by ring."""

import math
from typing import NamedTuple

import numpy as np

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import kernel
from ued_models.std import frame_model as at
from ued_models.std.cells import AREA, CELL_X, CELL_Y, DIRECT_ZONE, NEAREST, SIDE
from ued_models.std.counts import Counts
from ued_models.std.frame_model import peak_of, strong_intensities
from ued_models.std.likelihood import RESHAPED, RESIDUAL, VARIANCE, WINGS, Fit
from ued_models.std.pattern import Pattern

# The estimates. SIZE and ELLIPTICITY are the mean and half the difference of the logarithms of
# the peaks' variance in x and in y.
X, Y, LOG_SCALE, ELLIPTICITY, SCALE_VAR, SIZE, LOG_SIGNAL = range(7)
ESTIMATES, HARMONICS, RINGS, _WING_RINGS = 7, 5, 18, 8
# A network reads as many inputs as it was trained on, so new ones go last.
_ROUND_INPUTS = 2 * RINGS + 2 * _WING_RINGS + 14
PROFILE_INPUTS = _ROUND_INPUTS + 4 * RINGS
_RINGS_PER_ASINH = (RINGS - 1) / math.asinh(8.0)  # the last ring is 16 widths out
_LEVERS = 1 + (2 * np.sinh(np.arange(RINGS) / _RINGS_PER_ASINH)) ** 2  # on the rms width


class Shape(NamedTuple):
    estimates: Array  # the Gaussian fit's
    errors: Array
    profile: Array  # the residuals as far as no turn of the frame changes them, and the fit's circumstances
    harmonics: Array  # for each of the first five estimates, the residuals that would move it
    crowding: Array  # the peaks' variance over their squared spacing


@kernel
def describe_shape(fit: Fit, cells: Array, counts: Counts, pattern: Pattern) -> Shape:
    """As a batch of one."""
    values, cell_rows, signal = fit.values, fit.cell_rows, max(fit.signal, 1.0)
    sums, expected = (
        _ring_sums(values, cell_rows, cells, pattern),
        strong_intensities(values, pattern),
    )
    found = wanted = 0.0
    for row in range(len(expected)):
        expected[row] *= signal
        found, wanted = (
            found + values[at.DIRECT + row] * (row > 0),
            wanted + expected[row] * (row > 0),
        )
    estimates, errors = estimates_from(values, fit.errors, expected, pattern)
    estimates[LOG_SIGNAL], errors[LOG_SIGNAL] = math.log(signal), fit.signal_error / signal
    variance_px, spacing = math.exp(estimates[SIZE]), pattern.spacing * values[at.SCALE]

    profile, harmonics = (
        np.empty((1, PROFILE_INPUTS), np.float32),
        np.empty((1, HARMONICS, 2 * RINGS)),
    )
    lumpy = uneven = 0.0
    for ring in range(RINGS):
        residual, variance, area = sums[ring, 0], sums[ring, 1], sums[ring, 2]
        score, departure = (
            residual[0] / math.sqrt(variance[0] + 1e-9),
            residual[0] + sums[ring, 3, 0],
        )
        for k in range(HARMONICS):
            harmonics[0, k, ring] = residual[k + 1] / math.sqrt(variance[k + 1] + 1e-9)
            # A ring that the mask cuts lets the round residuals pass for others.
            harmonics[0, k, RINGS + ring] = area[k + 1] * score / (area[0] + 1e-9)
        profile[0, ring] = math.asinh(departure / math.sqrt(variance[0] + 1e-9) / 2)
        profile[0, RINGS + ring] = math.asinh(departure * _LEVERS[ring] * 2 / expected[1])
        scores = harmonics[0, :, ring]
        outward, cut = scores[LOG_SCALE], harmonics[0, LOG_SCALE, RINGS + ring]
        for n, each in enumerate(
            (outward, cut, scores[SCALE_VAR], math.hypot(scores[X], scores[Y]))
        ):
            profile[0, _ROUND_INPUTS + n * RINGS + ring] = math.asinh(each / 2)
        lumpy, uneven = lumpy + residual[6] ** 2 / (variance[6] + 1e-9), uneven + score**2
    for n, wing in enumerate(_wing_means(values, cell_rows, cells, pattern).flat):
        profile[0, 2 * RINGS + n] = math.asinh(wing * spacing**4 / variance_px / expected[0])

    background, finest = max(values[at.BACKGROUND] + 0.6 * values[at.BACKGROUND + 1], 0.0), math.inf
    for side in cells[SIDE]:
        finest = min(finest, side)
    height = expected[1] / (2 * math.pi * variance_px)
    circumstances = (
        math.log(errors[SIZE] / 0.02) / 2,
        math.log(variance_px / 20) / 2,
        math.log(spacing**2 / variance_px / 500) / 2,
        math.log((background + counts.read_variance) / height + 1e-6) / 3,
        math.asinh(background * spacing**2 / expected[1]),
        2 * pattern.blur_variance / variance_px,
        2 * finest / math.sqrt(variance_px),
        4 * abs(estimates[ELLIPTICITY]),
        math.asinh(5 * values[at.SCALE_VAR] * spacing**2 / variance_px),
        4 * math.hypot(values[at.CENTRE_X], values[at.CENTRE_Y]) / spacing,
        math.asinh(2 * (values[at.DIRECT] / expected[0] - 1)),
        math.asinh(4 * (found / wanted - 1)),
        math.log(lumpy / RINGS + 0.3),
        math.log(uneven / RINGS + 0.3) / 2,
    )
    for n, each in enumerate(circumstances):
        profile[0, _ROUND_INPUTS - len(circumstances) + n] = each
    crowding = np.full((1, 1), variance_px / spacing**2)
    return Shape(estimates.reshape(1, -1), errors.reshape(1, -1), profile, harmonics, crowding)


@kernel
def estimates_from(
    values: Array, errors: Array, expected: Array, pattern: Pattern
) -> tuple[Array, Array]:
    """All but the signal, less the pulls that come from how intensities vary across the beam."""
    log_scale = math.log(max(values[at.SCALE], 1e-3))
    total = by_scale = curvature = 0.0
    for row in range(1, pattern.strong + 1):
        weight = (values[at.DIRECT + row] / errors[at.DIRECT + row]) ** 2 + 1e-9
        total += weight
        by_scale += weight * (
            pattern.scale_terms[row, 0] + 2 * pattern.scale_terms[row, 1] * log_scale
        )
        curvature += weight * pattern.curvatures[row]
    estimates, doubts = np.zeros(ESTIMATES), np.zeros(ESTIMATES)
    for axis in range(2):
        tilt = sample_tilt(values, errors, expected, pattern.slopes[:, axis], pattern.spacing)
        own_variance = values[at.VAR_X + axis] - pattern.blur_variance
        estimates[axis] = values[axis] - curvature / total * (values[axis] + tilt) * own_variance
        doubts[axis] = errors[axis]
    var_x, var_y = values[at.VAR_X], values[at.VAR_Y]
    estimates[LOG_SCALE] = log_scale - by_scale / total * values[at.SCALE_VAR]
    estimates[SIZE] = math.log(var_x * var_y) / 2
    estimates[ELLIPTICITY] = math.log(var_x / var_y) / 2
    estimates[SCALE_VAR], doubts[SCALE_VAR] = values[at.SCALE_VAR], errors[at.SCALE_VAR]
    doubts[LOG_SCALE] = errors[at.SCALE] / values[at.SCALE]
    doubts[SIZE] = math.hypot(errors[at.VAR_X] / var_x, errors[at.VAR_Y] / var_y) / 2
    doubts[ELLIPTICITY] = doubts[SIZE]
    return estimates, doubts


@kernel
def sample_tilt(
    values: Array, errors: Array, expected: Array, slopes: Array, spacing: float
) -> float:
    """Along one axis, in pixels: the regression of the peaks' brightness on their slopes."""
    total = mean = along = both = 0.0
    square = spacing**-2
    for row in range(1, len(expected)):
        excess = math.log(max(values[at.DIRECT + row] / expected[row], 0.1))
        weight = 1 / ((errors[at.DIRECT + row] / expected[row]) ** 2 + 1e-4)
        total, mean, along = total + weight, mean + weight * excess, along + weight * slopes[row]
        both += weight * slopes[row] * excess
        square += weight * slopes[row] ** 2
    return (both - along * mean / total) / square


@kernel
def _wing_means(values: Array, cell_rows: Array, cells: Array, pattern: Pattern) -> Array:
    """The light and the residual in rings about the direct beam, whose halo is every peak's."""
    sums = np.zeros((3, _WING_RINGS))
    spacing = pattern.spacing * values[at.SCALE]
    for n in range(cells.shape[1]):
        x, y = cells[CELL_X, n] - values[at.CENTRE_X], cells[CELL_Y, n] - values[at.CENTRE_Y]
        ring = _WING_RINGS * 1.4 * (1 - DIRECT_ZONE * spacing / math.sqrt(x * x + y * y))
        if 0 <= ring < _WING_RINGS:
            sums[0, int(ring)] += cells[AREA, n] * (cell_rows[RESIDUAL, n] + cell_rows[WINGS, n])
            sums[1, int(ring)] += cells[AREA, n] * cell_rows[RESIDUAL, n]
            sums[2, int(ring)] += cells[AREA, n]
    for index in range(_WING_RINGS):
        sums[0, index] /= sums[2, index] + 1e-9
        sums[1, index] /= sums[2, index] + 1e-9
    return sums[:2]


@kernel
def _ring_sums(values: Array, cell_rows: Array, cells: Array, pattern: Pattern) -> Array:
    """Ring × (residual, variance, area, reshaped light) × harmonic, over all strong peaks.

    The harmonics are: round; x; y; outward; x² − y²; outward² − sideways²; and a threefold one,
    which no beam has, to gauge how lumpy the peaks are.
    """
    sums, terms = np.zeros((RINGS + 1, 4, 8)), np.zeros(8)  # a whole vector: the last is idle
    peaks = [peak_of(values, pattern, row) for row in range(pattern.strong + 1)]
    for n in range(cells.shape[1]):
        row, area = int(cells[NEAREST, n]), cells[AREA, n]
        x0, y0, xx, xy, yy = peaks[row]
        x, y = cells[CELL_X, n] - x0, cells[CELL_Y, n] - y0
        if x * x + y * y > (0.6 * pattern.spacing) ** 2:
            continue
        radius = math.sqrt((yy * x * x - 2 * xy * x * y + xx * y * y) / (xx * yy - xy * xy))
        ring = math.log(radius / 2 + math.sqrt(1 + radius * radius / 4)) * _RINGS_PER_ASINH
        if not ring < RINGS - 1:
            continue
        length, ox, oy = (
            math.sqrt(x * x + y * y) + 1e-9,
            pattern.offsets[row, 0],
            pattern.offsets[row, 1],
        )
        x, y = x / length, y / length
        out = (x * ox + y * oy) / math.sqrt(ox * ox + oy * oy)
        terms[0], terms[1], terms[2], terms[3] = 1.0, x, y, out
        terms[4], terms[5], terms[6] = x * x - y * y, 2 * out * out - 1, x * (4 * x * x - 3)
        inner, residual, variance = int(ring), cell_rows[RESIDUAL, n], cell_rows[VARIANCE, n]
        for step in range(2):
            index, part = np.uint64(inner + step), area * abs(inner + 1 - step - ring)
            sums[index, 3, 0] += part * cell_rows[RESHAPED, n]
            for k in range(8):
                sums[index, 0, k] += terms[k] * part * residual
                sums[index, 1, k] += (terms[k] * part) ** 2 * variance
                sums[index, 2, k] += terms[k] * part
    return sums[:RINGS]

"""What the shape network sees: how the peaks depart from the fitted Gaussian, ring by ring."""

import math
from typing import NamedTuple

import numpy as np

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import kernel
from ued_models.std import likelihood as at
from ued_models.std.cells import AREA, CELL_X, CELL_Y, NEAREST, SIDE
from ued_models.std.counts import Counts
from ued_models.std.likelihood import Fit, peak_of
from ued_models.std.pattern import Pattern

# The estimates. SIZE and ELLIPTICITY are the mean and half the difference of ln(variance) in x and y.
X, Y, LOG_SCALE, ELLIPTICITY, SCALE_VAR, SIZE, LOG_SIGNAL = range(7)
ESTIMATES, HARMONICS, RINGS = 7, 5, 18
PROFILE_INPUTS = 2 * RINGS + 13
_RINGS_PER_ASINH = (RINGS - 1) / math.asinh(8.0)  # the last ring is 16 widths out


class Shape(NamedTuple):
    estimates: Array  # the Gaussian fit's
    errors: Array
    profile: Array  # the round part of the residuals, and the circumstances of the fit
    harmonics: Array  # for each of the first five estimates, the residuals that would move it


@kernel
def describe_shape(fit: Fit, cells: Array, counts: Counts, pattern: Pattern) -> Shape:
    sums = _ring_sums(fit, cells, pattern)
    residual, variance, area = sums[:, 0], sums[:, 1] + 1e-9, sums[:, 2]
    scores = residual / np.sqrt(variance)
    harmonics = np.empty((HARMONICS, 2 * RINGS), np.float32)
    harmonics[:, :RINGS] = scores[1:-1]
    # A ring that the mask cuts lets the round residuals pass for others.
    harmonics[:, RINGS:] = area[1:-1] / (area[0] + 1e-9) * scores[0]

    values, errors = fit.values, fit.errors
    variance_px = math.sqrt(values[at.VAR_X] * values[at.VAR_Y])
    estimates, estimate_errors = _estimates(fit, pattern)
    peak = max(fit.signal * pattern.intensities[1], 1.0)
    height, spacing = peak / (2 * math.pi * variance_px), pattern.spacing * values[at.SCALE]
    radii = 2 * np.sinh(np.arange(RINGS) / _RINGS_PER_ASINH)
    halo = spacing**4 / variance_px / (fit.signal * pattern.intensities[0] + 1)
    floor = max(values[at.BACKGROUND] + 0.6 * values[at.BACKGROUND + 1], 0.0) + counts.read_variance
    circumstances = (
        math.log(estimate_errors[SIZE] / 0.02) / 2,
        math.log(variance_px / 20) / 2,
        math.log(spacing**2 / variance_px / 500) / 2,
        math.log(floor / height + 1e-6) / 3,
        2 * pattern.blur_variance / variance_px,
        2 * cells[SIDE].min() / math.sqrt(variance_px),
        4 * abs(estimates[ELLIPTICITY]),
        math.asinh(5 * values[at.SCALE_VAR] * spacing**2 / variance_px),
        4 * math.hypot(values[at.CENTRE_X], values[at.CENTRE_Y]) / spacing,
        math.asinh(values[at.HALO] * halo) / 2,
        math.asinh(values[at.HALO + 1] * halo) / 2,
        math.log((scores[-1] ** 2).mean() + 0.3),
        math.log((scores[0] ** 2).mean() + 0.3) / 2,
    )
    profile = np.empty(PROFILE_INPUTS, np.float32)
    profile[:RINGS] = np.arcsinh(scores[0] / 2)
    profile[RINGS : 2 * RINGS] = np.arcsinh(2 * residual[0] * (1 + radii**2) / peak)
    profile[2 * RINGS :] = circumstances
    return Shape(estimates, estimate_errors, profile, harmonics)


@kernel
def _estimates(fit: Fit, pattern: Pattern) -> tuple[Array, Array]:
    values, errors = fit.values, fit.errors
    var_x, var_y, log_scale = (
        values[at.VAR_X],
        values[at.VAR_Y],
        math.log(max(values[at.SCALE], 1e-3)),
    )
    weights = _peak_weights(fit, pattern)
    linear, quadratic = (weights * pattern.scale_terms[1 : pattern.strong + 1].T).sum(axis=1)
    # Uneven peaks tell the beam's tilt on the crystal, which slopes all of them the same way.
    curvature = (weights * pattern.curvatures[1 : pattern.strong + 1]).sum()
    pull = curvature * (values[:2] + _sample_tilt(fit, pattern))
    log_x, log_y = errors[at.VAR_X] / var_x, errors[at.VAR_Y] / var_y
    signal = max(fit.signal, 1.0)
    estimates = (
        values[at.CENTRE_X] - pull[0] * (var_x - pattern.blur_variance),
        values[at.CENTRE_Y] - pull[1] * (var_y - pattern.blur_variance),
        log_scale - (linear + 2 * quadratic * log_scale) * values[at.SCALE_VAR],
        math.log(var_x / var_y) / 2,
        values[at.SCALE_VAR],
        math.log(var_x * var_y) / 2,
        math.log(signal),
    )
    estimate_errors = (
        errors[at.CENTRE_X],
        errors[at.CENTRE_Y],
        errors[at.SCALE] / values[at.SCALE],
        math.hypot(log_x, log_y) / 2,
        errors[at.SCALE_VAR],
        math.hypot(log_x, log_y) / 2,
        fit.signal_error / signal,
    )
    return np.array(estimates), np.array(estimate_errors)


@kernel
def _peak_weights(fit: Fit, pattern: Pattern) -> Array:
    """Each strong peak's share of the information."""
    rows = slice(at.DIRECT + 1, at.DIRECT + 1 + pattern.strong)
    weights = (fit.values[rows] / fit.errors[rows]) ** 2 + 1e-9
    return weights / weights.sum()


@kernel
def _sample_tilt(fit: Fit, pattern: Pattern) -> Array:
    """In pixels, by regression of the strong peaks' brightness on their slopes."""
    rows = slice(at.DIRECT + 1, at.DIRECT + 1 + pattern.strong)
    expected = max(fit.signal, 1.0) * at.strong_intensities(fit.values, pattern)[1:]
    excess = np.log(np.maximum(fit.values[rows] / expected, 0.1))
    weights = 1 / ((fit.errors[rows] / expected) ** 2 + 1e-4)
    excess -= (weights * excess).sum() / weights.sum()
    slopes, tilt = pattern.slopes[1 : pattern.strong + 1], np.empty(2)
    for axis in range(2):
        along = weights * slopes[:, axis]
        tilt[axis] = (along * excess).sum() / (
            (along * slopes[:, axis]).sum() + pattern.spacing**-2
        )
    return tilt


@kernel
def _ring_sums(fit: Fit, cells: Array, pattern: Pattern) -> Array:
    """Harmonic × (residual, variance, area) × ring, over all strong peaks.

    The harmonics are: round; x; y; outward; x² − y²; outward² − sideways²; and a threefold one,
    which no beam has, to gauge how lumpy the peaks are.
    """
    sums = np.zeros((RINGS + 1, 3, HARMONICS + 2))
    peaks = [peak_of(fit.values, pattern, row) for row in range(pattern.strong + 1)]
    for n in range(cells.shape[1]):
        row, area = int(cells[NEAREST, n]), cells[AREA, n]
        x0, y0, xx, xy, yy = peaks[row]
        x, y = cells[CELL_X, n] - x0, cells[CELL_Y, n] - y0
        radius = math.sqrt((yy * x * x - 2 * xy * x * y + xx * y * y) / (xx * yy - xy * xy))
        ring = math.log(radius / 2 + math.sqrt(1 + radius * radius / 4)) * _RINGS_PER_ASINH
        if not ring < RINGS - 1 or x * x + y * y > (0.6 * pattern.spacing) ** 2:
            continue
        length, ox, oy = (
            math.sqrt(x * x + y * y) + 1e-9,
            pattern.offsets[row, 0],
            pattern.offsets[row, 1],
        )
        x, y = x / length, y / length
        out = (x * ox + y * oy) / math.sqrt(ox * ox + oy * oy)
        terms = 1.0, x, y, out, x * x - y * y, 2 * out * out - 1, x * (4 * x * x - 3)
        inner = int(ring)
        for index, part in ((inner, area * (inner + 1 - ring)), (inner + 1, area * (ring - inner))):
            for k, term in enumerate(terms):
                sums[index, 0, k] += term * part * fit.residuals[n]
                sums[index, 1, k] += (term * part) ** 2 * fit.variances[n]
                sums[index, 2, k] += term * part
    return sums[:RINGS].T.copy()

"""Whether a frame can be trusted, and if not, why."""

import math

import numpy as np

from ued_autotune.core.beam import MERGED, NO_BEAM, OK, OUT_OF_RANGE, TOO_FAINT, WRONG_CRYSTAL
from ued_autotune.core.imaging import Camera
from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import kernel
from ued_models.std import frame_model as at
from ued_models.std.cells import AREA, CELL_X, CELL_Y, NEAREST
from ued_models.std.counts import Counts, box_mean, box_means
from ued_models.std.frame_model import peak_of
from ued_models.std.likelihood import RESHAPE_FROM, RESIDUAL, VARIANCE, Fit, misfit
from ued_models.std.pattern import CENTRE_REACH, Pattern

_WIDEST_PEAK = 0.26  # of the peak spacing
_LARGEST_ASPECT = 3.0
_LARGEST_SCALE_RMS = 0.03
_HALO_DOUBT_REL, _HALO_MISFIT, _HALO_MISFIT_PER_ELECTRON = 0.045, 5.0, 2e-6
_FEWEST_SIGMAS, _BEYOND_NOISE_SIGMAS = 7.0, 30.0


def of_fit(
    fit: Fit, cells: Array, counts: Counts, pattern: Pattern, largest_scale: float
) -> tuple[str, float]:
    """The status, and a coarse peak width in pixels."""
    is_finite = math.isfinite(fit.values.sum() + fit.errors.sum())
    if not (is_finite and fit.signal > _FEWEST_SIGMAS * fit.signal_error):
        return without_pattern(counts, pattern)
    # The best of many trial patterns can look significant in pure noise. A real beam also glows.
    if (
        fit.signal < _BEYOND_NOISE_SIGMAS * fit.signal_error
        and without_pattern(counts, pattern)[0] == NO_BEAM
    ):
        return NO_BEAM, math.nan
    x, y, scale, var_x, var_y, _, scale_variance = fit.values[:7].tolist()
    width, spacing = (var_x * var_y) ** 0.25, pattern.spacing * scale
    is_too_wide = max(var_x, var_y) > (_WIDEST_PEAK * spacing) ** 2
    is_this_crystal = _is_this_crystal(fit, cells, counts, pattern)
    is_inside = (
        abs(math.log(max(scale, 1e-9))) <= math.log(largest_scale)
        and math.hypot(x, y) <= CENTRE_REACH * pattern.spacing
        and max(var_x / var_y, var_y / var_x) <= _LARGEST_ASPECT**2
        and scale_variance <= _LARGEST_SCALE_RMS**2 + 2 * fit.errors[at.SCALE_VAR]
        and min(var_x, var_y) > 0.7 * pattern.blur_variance
    )
    if fit.is_settled and is_this_crystal and is_inside and not is_too_wide:
        return OK, width
    status, glow_width = without_pattern(counts, pattern)
    is_crowded = width > 0.1 * spacing
    if status == NO_BEAM or (
        not is_this_crystal and (status == OUT_OF_RANGE or (status == MERGED and is_crowded))
    ):
        return status, glow_width
    if is_too_wide or (is_crowded and not fit.is_settled):
        return MERGED, min(float(np.fmax(glow_width, width)), 2 * width)
    return (OUT_OF_RANGE, width) if is_this_crystal else (WRONG_CRYSTAL, math.nan)


def has_merged_halos(fit: Fit, width_px: float, doubt_rel: float, pattern: Pattern) -> bool:
    """Halos that reach each other pass for background, and the cores alone read far too narrow.

    The signs are wide peaks that the fit cannot draw and whose width the shape network doubts.
    """
    return (
        width_px > RESHAPE_FROM * pattern.spacing
        and doubt_rel > _HALO_DOUBT_REL
        and misfit(fit) > max(_HALO_MISFIT, 1 + _HALO_MISFIT_PER_ELECTRON * fit.signal)
    )


def without_pattern(counts: Counts, pattern: Pattern) -> tuple[str, float]:
    """The status and coarse width from the frame's light alone, on cells of a sixth of the spacing."""
    side, (xs, ys) = pattern.spacing / 6, np.indices((15, 15)).reshape(2, -1) - 7.0
    means = box_means(counts, side * xs, side * ys, side).astype(float)
    is_seen = ~np.isnan(means)
    xs, ys, means = xs[is_seen], ys[is_seen], means[is_seen]
    if len(means) < 10:
        return NO_BEAM, math.nan
    noise = (counts.read_variance + counts.shot_factor * abs(means.mean())) / side**2
    if (means.var() / noise - 1) * math.sqrt(len(means) / 2) < _FEWEST_SIGMAS:
        return NO_BEAM, math.nan
    if _is_far_off_axis(xs, ys, means):
        return OUT_OF_RANGE, math.nan
    width = side * _glow_width(xs, ys, means)
    is_flooded = np.median(means) > 3 * math.sqrt(noise) and width > 0.2 * pattern.spacing
    return (MERGED, width) if is_flooded else (TOO_FAINT, math.nan)


def _is_far_off_axis(xs: Array, ys: Array, means: Array) -> bool:
    """Whether one spot outshines all others, as only the direct beam does."""
    top = means.argmax()
    others = means[np.hypot(xs - xs[top], ys - ys[top]) > 4]
    return bool(math.hypot(xs[top], ys[top]) > 3.5 and means[top] > 5 * others.max(initial=0))


def _glow_width(xs: Array, ys: Array, means: Array) -> float:
    """The rms width, in cells, of a direct beam that floods the frame."""
    # A Gaussian's logarithm is a paraboloid. Bright cells, where the direct beam rules, count most.
    weights = np.maximum(means, 1e-3)
    terms = np.array([np.ones(len(xs)), xs, ys, xs * xs + ys * ys]) * weights
    fall = np.linalg.lstsq(terms.T, weights * np.log(weights))[0][3]
    return 1 / math.sqrt(max(-2 * fall, 1e-2))


def _is_this_crystal(fit: Fit, cells: Array, counts: Counts, pattern: Pattern) -> bool:
    """Three strong peaks are seen, none is far from its brightness, and no other spots show."""
    return _matches(fit.values, fit.errors, fit.cell_rows, fit.signal, cells, counts, pattern)


@kernel
def _matches(
    values: Array,
    errors: Array,
    cell_rows: Array,
    signal: float,
    cells: Array,
    counts: Counts,
    pattern: Pattern,
) -> bool:
    intensities, seen = at.strong_intensities(values, pattern), 0
    peaks, stray = _peaks_and_stray_light(values, cell_rows, cells, pattern)
    size = math.sqrt(values[at.VAR_X] + values[at.VAR_Y])
    for row in range(1, pattern.strong + 1):
        expected, found, error = (
            signal * intensities[row],
            values[at.DIRECT + row],
            errors[at.DIRECT + row],
        )
        if error < 0.4 * expected and not np.isnan(
            box_mean(counts, peaks[0, row], peaks[1, row], size)
        ):
            if found + 2 * error < expected / 4 or found - 2 * error > 4 * expected:
                return False
            seen += found > 2 * error
    return seen >= 3 and stray < 1.5 * signal * intensities[1]


@kernel
def _peaks_and_stray_light(
    values: Array, cell_rows: Array, cells: Array, pattern: Pattern
) -> tuple[Array, float]:
    """Rows of the peaks' x, y and squared reach; and the electrons in clear spots beyond them."""
    peaks, stray = np.empty((3, pattern.strong + 1)), 0.0
    for row in range(pattern.strong + 1):
        peaks[0, row], peaks[1, row], xx, _, yy = peak_of(values, pattern, row)
        peaks[2, row] = 32 * (xx + yy)
    for n in range(cells.shape[1]):
        is_stray = cell_rows[RESIDUAL, n] > 6 * math.sqrt(cell_rows[VARIANCE, n])
        for row in (0, int(cells[NEAREST, n])):
            x, y = cells[CELL_X, n] - peaks[0, row], cells[CELL_Y, n] - peaks[1, row]
            is_stray &= x * x + y * y > peaks[2, row]
        stray += is_stray * cell_rows[RESIDUAL, n] * cells[AREA, n]
    return peaks, stray


def is_saturated(
    electrons: Array, fit: Fit, counts: Counts, pattern: Pattern, camera: Camera
) -> bool:
    """Whether a strong peak reaches the camera's limit. The direct beam and hot pixels may."""
    limit = (camera.saturation_counts - 0.5 - camera.offset_counts) / camera.gain_counts
    if electrons.max() < limit:
        return False
    rows, columns = np.nonzero(electrons >= limit)
    points = (columns - counts.axis_x + 1j * (rows - counts.axis_y)) / complex(
        counts.cos, counts.sin
    )
    peaks = (peak_of(fit.values, pattern, row) for row in range(1, pattern.strong + 1))
    return any(
        np.abs(points - complex(x, y)).min() < math.sqrt(xx + yy) + 2 for x, y, xx, _, yy in peaks
    )

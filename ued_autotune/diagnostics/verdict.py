"""Whether a frame can be trusted, and if not, why."""

import math

import numpy as np

from ued_autotune.core.beam import OK
from ued_autotune.core.imaging import Camera
from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import kernel
from ued_models.std import likelihood as at
from ued_models.std.cells import AREA, CELL_X, CELL_Y, NEAREST
from ued_models.std.counts import Counts, box_means, on_camera
from ued_models.std.likelihood import Fit, peak_of
from ued_models.std.pattern import Pattern

NO_BEAM = "no beam"
SATURATED = "saturated"
MERGED = "merged peaks"
WRONG_CRYSTAL = "wrong crystal"
OUT_OF_RANGE = "out of range"
TOO_FAINT = "too faint"

_WIDEST_PEAK = 0.26  # of the peak spacing
_FURTHEST_CENTRE = 0.75  # likewise
_LARGEST_ASPECT = 3.0
_LARGEST_SCALE_RMS = 0.03
_FEWEST_SIGMAS = 7.0


def of_fit(
    fit: Fit, cells: Array, counts: Counts, pattern: Pattern, largest_scale: float
) -> tuple[str, float]:
    """The status, and a coarse peak width in pixels."""
    if not (
        np.isfinite(fit.values).all()
        and np.isfinite(fit.errors).all()
        and fit.signal > _FEWEST_SIGMAS * fit.signal_error
    ):
        return without_pattern(counts, pattern)
    x, y, scale, var_x, var_y, _, scale_variance = fit.values[:7].tolist()
    width, spacing = (var_x * var_y) ** 0.25, pattern.spacing * scale
    seen, missing, stray = _evidence(fit, cells, counts, pattern)
    if (
        (not fit.is_settled
        and width > 0.1 * spacing)
        or math.sqrt(max(var_x, var_y)) > _WIDEST_PEAK * spacing
    ):
        return MERGED, max(width, min(_glow(counts, pattern)[1], 2 * width))
    if seen < 3 or missing or stray:
        status, glow_width = without_pattern(counts, pattern)
        return (
            (status, glow_width)
            if status == MERGED and width > 0.1 * spacing
            else (WRONG_CRYSTAL, math.nan)
        )
    is_inside = (
        fit.is_settled
        and abs(math.log(scale)) <= math.log(largest_scale)
        and math.hypot(x, y) <= _FURTHEST_CENTRE * pattern.spacing
        and max(var_x / var_y, var_y / var_x) <= _LARGEST_ASPECT**2
        and scale_variance <= _LARGEST_SCALE_RMS**2 + 2 * fit.errors[at.SCALE_VAR]
        and min(var_x, var_y) > 0.7 * pattern.blur_variance
    )
    return OK if is_inside else OUT_OF_RANGE, width


def without_pattern(counts: Counts, pattern: Pattern) -> tuple[str, float]:
    sigmas, width = _glow(counts, pattern)
    if sigmas < _FEWEST_SIGMAS:
        return NO_BEAM, math.nan
    return (MERGED, width) if width > 0 else (TOO_FAINT, math.nan)


@kernel
def _glow(counts: Counts, pattern: Pattern) -> tuple[float, float]:
    """How far the frame is from flat, in σ, and the rms width of a direct beam that floods it (or 0)."""
    side, across = pattern.spacing / 6, np.arange(15 * 15)
    xs, ys = side * (across % 15 - 7.0), side * (across // 15 - 7.0)
    means = box_means(counts, xs, ys, side).astype(np.float64)
    is_seen = ~np.isnan(means)
    means, xs, ys = means[is_seen], xs[is_seen], ys[is_seen]
    if len(means) < 10:
        return 0.0, 0.0
    noise = (counts.read_variance + counts.shot_factor * abs(means.mean())) / side**2
    sigmas = (means.var() / noise - 1) * math.sqrt(len(means) / 2)
    # A Gaussian is a paraboloid in the logarithm. Bright cells, where the direct beam rules, count most.
    weights = np.maximum(means, 1e-3)
    terms = (
        np.stack((np.ones(len(xs)), xs / side, ys / side, (xs * xs + ys * ys) / side**2)) * weights
    )
    normal = terms @ terms.T
    fall = np.linalg.solve(
        normal + 1e-12 * np.trace(normal) * np.eye(4), terms @ (weights * np.log(weights))
    )[3]
    width = side / math.sqrt(max(-2 * fall, 2e-3))
    return sigmas, width if np.median(means) > 3 * math.sqrt(
        noise
    ) and width > 0.2 * pattern.spacing else 0.0


@kernel
def _evidence(fit: Fit, cells: Array, counts: Counts, pattern: Pattern) -> tuple[int, int, bool]:
    """Strong peaks seen; strong peaks far from their expected brightness; and whether other spots show."""
    expected = fit.signal * at.strong_intensities(fit.values, pattern)
    seen = missing = 0
    peaks = [peak_of(fit.values, pattern, row) for row in range(pattern.strong + 1)]
    for row in range(1, pattern.strong + 1):
        x, y, xx, _, yy = peaks[row]
        is_in_view = not np.isnan(
            box_means(counts, np.array([x]), np.array([y]), math.sqrt(xx + yy))[0]
        )
        found, error = fit.values[at.DIRECT + row], fit.errors[at.DIRECT + row]
        if is_in_view and error < 0.4 * expected[row]:
            seen += found > 2 * error
            missing += (
                found + 2 * error < expected[row] / 4 or found - 2 * error > 4 * expected[row]
            )
    stray = 0.0
    for n in range(cells.shape[1]):
        x, y, xx, _, yy = peaks[int(cells[NEAREST, n])]
        away = (cells[CELL_X, n] - x) ** 2 + (cells[CELL_Y, n] - y) ** 2
        outside = (cells[CELL_X, n] - peaks[0][0]) ** 2 + (cells[CELL_Y, n] - peaks[0][1]) ** 2
        if min(away, outside) > 32 * (xx + yy) and fit.residuals[n] > 6 * math.sqrt(
            fit.variances[n]
        ):
            stray += fit.residuals[n] * cells[AREA, n]
    return seen, missing, stray > 1.5 * expected[1]


def is_saturated(
    electrons: Array, fit: Fit, counts: Counts, pattern: Pattern, camera: Camera
) -> bool:
    """Whether a strong peak reaches the camera's limit. The direct beam and hot pixels may."""
    limit = (camera.saturation_counts - 0.5 - camera.offset_counts) / camera.gain_counts
    return bool(electrons.max() >= limit and _reaches(electrons, limit, fit, counts, pattern))


@kernel
def _reaches(electrons: Array, limit: float, fit: Fit, counts: Counts, pattern: Pattern) -> bool:
    for row in range(1, pattern.strong + 1):
        x, y, xx, _, yy = peak_of(fit.values, pattern, row)
        column, line = on_camera(counts, x, y)
        reach = math.sqrt(xx + yy) + 2
        down = slice(max(int(line - reach), 0), max(int(line + reach), 0))
        if (
            electrons[down, max(int(column - reach), 0) : max(int(column + reach), 0)] >= limit
        ).any():
            return True
    return False

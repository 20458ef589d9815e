"""The most likely Gaussian beam for a frame: every peak and the background, fitted together."""

import math
from typing import NamedTuple

import numpy as np

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import inlined, kernel
from ued_models.std.cells import AREA, MEAN, make_cells
from ued_models.std.counts import Counts
from ued_models.std.frame_model import (
    BACKGROUND,
    CENTRE_X,
    CENTRE_Y,
    COV_XY,
    DIRECT,
    HALO,
    MAY_RESHAPE,
    PLAIN,
    SCALE,
    SCALE_VAR,
    SERIES,
    VAR_X,
    VAR_Y,
    WITH_LEAK,
    fill_background,
    fill_peaks,
    strong_intensities,
)
from ued_models.std.pattern import Pattern, Start

_MOST_FITS, _MOST_STEPS = 3, 24
# Wide peaks touch the mask, the edge and each other, where a wrong shape passes for a shift.
RESHAPE_FROM, _SERIES_CHI2, _SERIES_RMS = 0.06, 25.0, 0.4
_BROAD, _POOR_FIT, _NARROWER = 0.14, 1.5, 0.7  # of the spacing; a misfit; of the first width
_DIRECT_DOUBT = 0.5  # the direct beam's wings are bright and not Gaussian: they get little weight
_LEAK_DOUBT = 0.004


class Fit(NamedTuple):
    values: Array  # in the order of `frame_model`
    errors: Array
    cell_rows: Array  # RESIDUAL, VARIANCE, WINGS and RESHAPED of each cell
    signal: float  # incident electrons that diffract
    signal_error: float
    is_settled: bool


# In electrons a pixel. WINGS is the light that the model gives to the direct beam and its halo,
# and RESHAPED the light that the series adds to the Gaussian peaks.
RESIDUAL, VARIANCE, WINGS, RESHAPED = range(4)


@inlined
def fit_frame(
    counts: Counts, pattern: Pattern, start: Start, reshape_from: float
) -> tuple[Array, Fit]:
    """Cells and their fit. Peaks wider than `reshape_from` of their spacing may get the series."""
    cells, fit = _fit_from(counts, pattern, start, reshape_from)
    is_broad = (fit.values[VAR_X] * fit.values[VAR_Y]) ** 0.25 > _BROAD * pattern.spacing
    if is_broad and np.abs(fit.values[SERIES:BACKGROUND]).max() > 0.1 and misfit(fit) > _POOR_FIT:
        # The series draws a sharp rim far better on a narrower Gaussian.
        x, y, scale, width_x, width_y, scale_variance = start
        start = Start(x, y, scale, _NARROWER * width_x, _NARROWER * width_y, scale_variance)
        other_cells, other = _fit_from(counts, pattern, start, reshape_from)
        if other.is_settled and misfit(other) < 0.8 * misfit(fit):
            return other_cells, other
    return cells, fit


@kernel
def misfit(fit: Fit) -> float:
    """χ² a cell."""
    return float((fit.cell_rows[RESIDUAL] ** 2 / fit.cell_rows[VARIANCE]).mean())


@kernel
def _fit_from(
    counts: Counts, pattern: Pattern, start: Start, reshape_from: float
) -> tuple[Array, Fit]:
    """Cells are laid out for the start, so a fit that ends far off is done again."""
    for _ in range(_MOST_FITS):
        is_wide = math.sqrt(start.width_x * start.width_y) > reshape_from * pattern.spacing
        cells = make_cells(counts, pattern, start, np.bool_(False))
        fit = fit_cells(cells, counts, pattern, start, MAY_RESHAPE if is_wide else PLAIN)
        x, y, scale, var_x, var_y = fit.values[:5]
        moved = math.hypot(
            math.hypot(x - start.x, y - start.y), (scale - start.scale) * pattern.spacing
        )
        is_near = fit.is_settled and moved < 0.3 * start.width_x + 0.5
        if is_near or not (
            fit.signal > 5 * fit.signal_error and max(var_x, var_y) < pattern.spacing**2 / 9
        ):
            break
        start = Start(x, y, scale, math.sqrt(var_x), math.sqrt(var_y), 0.0)
    return cells, fit


@kernel
def fit_cells(cells: Array, counts: Counts, pattern: Pattern, start: Start, kind: int) -> Fit:
    """Fisher scoring from `start`: first the linear parameters alone, then all of them."""
    values, prior_mean, prior_rms = _first_guess(cells, pattern, start)
    shot_factor, read_variance = counts.shot_factor, counts.read_variance
    jacobian = np.empty((len(values), cells.shape[1]), np.float32)
    cell_rows, normal = (
        np.empty((4, cells.shape[1]), np.float32),
        np.empty((len(values), len(values))),
    )
    fill_background(jacobian, cells, pattern, start)
    doubt = _LEAK_DOUBT if kind == WITH_LEAK else _DIRECT_DOUBT
    if kind == WITH_LEAK:
        jacobian[HALO:DIRECT] = 0
    is_near, is_reshaped, covariance, last = False, False, normal, 0.0
    for step in range(_MOST_STEPS + 1):
        # The series is first looked at in step 2.
        now = PLAIN if kind == MAY_RESHAPE and step < 2 else kind
        fill_peaks(jacobian, values, cells, pattern, not is_near, now)
        _compare(cell_rows, jacobian, values, cells, shot_factor, read_variance, doubt, step == 0)
        # Close to the end, the information hardly changes from step to step.
        pull = _fill_normal(normal, jacobian, cell_rows, is_near)
        is_freed = (
            kind == MAY_RESHAPE and step > 1 and not is_reshaped and _is_misshapen(normal, pull)
        )
        if is_freed:
            prior_rms[SERIES:BACKGROUND], is_reshaped = _SERIES_RMS, True
            # The series can change the size too, and two ways to do that would converge slowly.
            prior_mean[VAR_X] = min(values[VAR_X], 0.9 * start.width_x**2)
            prior_rms[VAR_X] = math.sqrt(covariance[VAR_X, VAR_X])
        covariance, change = _solve(normal, pull, values, prior_mean, prior_rms)
        if step == _MOST_STEPS or math.isnan(change[0]):
            break
        if step > 1 and not is_freed and _settled(values, change, covariance, 1 + 4 * is_reshaped):
            break
        is_near = (
            step > (kind == MAY_RESHAPE)
            and not is_freed
            and _settled(values, change, covariance, 20.0)
        )
        if step == 0:
            prior_rms[:SERIES] = 1e9
        # Steps can swing to and fro about the best width: then the answer lies between the two.
        width_change = change[VAR_X] + change[VAR_Y]
        share = last / (last - width_change) if step > 3 and last * width_change < 0 else 1.0
        _take_step(values, max(share, 0.5) * change, covariance, pattern, prior_mean, prior_rms)
        last = width_change
    intensities = strong_intensities(values, pattern)
    signal, signal_error = _signal(values, covariance, intensities)
    # The priors follow the signal, so they would lend it a certainty that the frame does not give.
    information, errors = 1e-30, np.empty(len(values))
    for row in range(1, len(intensities)):
        information += normal[DIRECT + row, DIRECT + row] * intensities[row] ** 2
    for k in range(len(values)):
        errors[k] = math.sqrt(abs(covariance[k, k]))
    # Close enough for the shape network, even if the steps ran out.
    is_settled = _settled(values, change, covariance, 20.0)
    return Fit(values, errors, cell_rows, signal, max(signal_error, information**-0.5), is_settled)


@kernel
def _is_misshapen(normal: Array, pull: Array) -> bool:
    chi2 = 0.0
    for k in range(SERIES, BACKGROUND):
        chi2 += pull[k] ** 2 / normal[k, k]
    return chi2 > _SERIES_CHI2


@kernel
def _first_guess(cells: Array, pattern: Pattern, start: Start) -> tuple[Array, Array, Array]:
    """The values, and their priors' means and rms widths."""
    level = weight = highest = 0.0
    for n in range(cells.shape[1]):
        level += min(cells[MEAN, n], 1e3) * cells[AREA, n] ** 2
        weight, highest = weight + cells[AREA, n] ** 2, max(highest, cells[MEAN, n])
    level = max(level / (weight + 1e-9), 0.05)
    top = max(highest - level, 0.1)
    signal = top * 2 * math.pi * start.width_x * start.width_y / pattern.intensities[1]
    table = np.zeros((3, DIRECT + pattern.strong + 2))
    values, prior_mean, prior_rms = table[0], table[1], table[2]
    values[CENTRE_X], values[CENTRE_Y], values[SCALE] = start.x, start.y, start.scale
    values[VAR_X], values[VAR_Y] = start.width_x**2, start.width_y**2
    values[SCALE_VAR], values[BACKGROUND + 1] = start.scale_variance, level
    # Priors only hold what the frame does not show, such as a peak beyond its edge.
    for k in range(len(values)):
        if k < BACKGROUND:
            prior_mean[k], prior_rms[k] = values[k], 1e-9
        elif k < HALO:
            prior_rms[k] = 100 * level + 100 if k < BACKGROUND + 2 else 0.3 * level + 0.05
        elif k < DIRECT:
            prior_rms[k] = 0.5 * top
        else:
            values[k] = signal * (pattern.intensities[k - DIRECT] if k < len(values) - 1 else 1.0)
            prior_mean[k], prior_rms[k] = values[k], 100 * values[k]
    return values, prior_mean, prior_rms


@kernel
def _compare(
    cell_rows: Array,
    jacobian: Array,
    values: Array,
    cells: Array,
    shot_factor: float,
    read_variance: float,
    direct_doubt: float,
    is_first: bool,
) -> None:
    """Fill in `cell_rows`."""
    f, count = np.float32, cells.shape[1]
    residuals, variances, wings = cell_rows[RESIDUAL], cell_rows[VARIANCE], cell_rows[WINGS]
    means, areas, direct, reshaped = cells[MEAN], cells[AREA], jacobian[DIRECT], cell_rows[RESHAPED]
    for n in range(count):
        residuals[n], wings[n], reshaped[n] = means[n], 0, 0
    for k in range(SERIES, BACKGROUND):
        row, value = jacobian[k], f(values[k])
        for n in range(count):
            reshaped[n] += value * row[n]
    for k in range(BACKGROUND, len(values)):
        row, value, is_wing = jacobian[k], f(values[k]), f(HALO <= k <= DIRECT)
        for n in range(count):
            residuals[n] -= value * row[n]
            wings[n] += is_wing * value * row[n]
    doubt = f(direct_doubt * values[DIRECT])
    for n in range(count):
        light = max(means[n] - residuals[n] * f(not is_first), f(0))
        noise = (f(shot_factor) * light + f(read_variance)) / areas[n]
        variances[n] = noise + (doubt * direct[n]) ** 2


@kernel
def _fill_normal(normal: Array, jacobian: Array, cell_rows: Array, is_kept: bool) -> Array:
    """Fill in the Fisher information, unless it is kept. Returns the likelihood's gradient."""
    f, (size, count) = np.float32, jacobian.shape
    residuals, variances = cell_rows[RESIDUAL], cell_rows[VARIANCE]
    pull, weights, lit, lights = np.empty(size), f(1) / variances, np.empty(size, np.int64), 0
    for k in range(size):
        row, total, own = jacobian[k], f(0), f(0)
        for n in range(count):
            total += row[n] * weights[n] * residuals[n]
            own += row[n] * weights[n] * row[n]
        pull[k], lit[lights] = total, k
        lights += int(own > 0)  # many peaks lie beyond the frame's edge, and light no cell
    if not is_kept:
        _fill_products(normal, jacobian, weights, lit[:lights])
    return pull


@kernel
def _fill_products(normal: Array, jacobian: Array, weights: Array, lit: Array) -> None:
    """Of the rows in `lit`, four at a time: those stay in the nearest cache, and the others pass."""
    f, count = np.float32, jacobian.shape[1]
    normal.reshape(-1)[:] = 0
    block, own = np.empty((4, count), np.float32), np.empty(4, np.int64)
    a, b, c, d = block[0], block[1], block[2], block[3]
    for last in range(len(lit), 0, -4):
        for k in range(4):
            own[k] = lit[max(last - 1 - k, 0)]
            row, into = jacobian[own[k]], block[k]
            for n in range(count):
                into[n] = row[n] * weights[n]
        for other in lit[:last]:
            row, with_a, with_b, with_c, with_d = jacobian[other], f(0), f(0), f(0), f(0)
            for n in range(count):
                with_a += a[n] * row[n]
                with_b += b[n] * row[n]
                with_c += c[n] * row[n]
                with_d += d[n] * row[n]
            for k, total in enumerate((with_a, with_b, with_c, with_d)):
                normal[own[k], other] = normal[other, own[k]] = total


@kernel
def _solve(
    normal: Array, pull: Array, values: Array, prior_mean: Array, prior_rms: Array
) -> tuple[Array, Array]:
    """The covariance and the step, by Gauss–Jordan. A singular matrix gives NaNs, not an exception."""
    size = len(pull)
    width = -(-size // 8) * 8  # whole vectors
    matrix, row, change = np.zeros((size, width)), np.empty(width), np.zeros(size)
    for i in range(size):
        for j in range(size):
            matrix[i, j] = normal[i, j]
        matrix[i, i] = matrix[i, i] * (1 + 1e-6) + prior_rms[i] ** -2
    for k in range(size):
        pivot, matrix[k, k] = 1 / matrix[k, k], 1.0
        for j in range(width):
            row[j] = matrix[k, j] * pivot
        for i in range(size):
            into, factor = matrix[i], matrix[i, k]
            for j in range(width):
                into[j] = (0.0 if j == k else into[j]) - factor * row[j]
        for j in range(width):
            matrix[k, j] = row[j]
    for i in range(size):
        for j in range(size):
            change[j] += matrix[i, j] * (pull[i] + (prior_mean[i] - values[i]) / prior_rms[i] ** 2)
    return matrix, change


@kernel
def _take_step(
    values: Array,
    change: Array,
    covariance: Array,
    pattern: Pattern,
    prior_mean: Array,
    prior_rms: Array,
) -> None:
    """Move `values`, and expect each peak to be as bright as the others say."""
    fraction = _safe_fraction(
        values, change, math.hypot(pattern.offsets[1, 0], pattern.offsets[1, 1])
    )
    for k in range(len(values)):
        values[k] += fraction * change[k]
    intensities = strong_intensities(values, pattern)
    signal = _signal(values, covariance, intensities)[0]
    for row in range(len(values) - DIRECT):
        prior_mean[DIRECT + row] = signal * (intensities[row] if row < len(intensities) else 1.0)
        prior_rms[DIRECT + row] = 0.5 * abs(prior_mean[DIRECT + row]) + 1e-3


@kernel
def _signal(values: Array, covariance: Array, intensities: Array) -> tuple[float, float]:
    """From the strong peaks, each by how well it is seen, but with none far above the rest."""
    rows, weights, least = range(1, len(intensities)), np.zeros(len(intensities)), math.inf
    for row in rows:
        weights[row] = covariance[DIRECT + row, DIRECT + row] / intensities[row] ** 2
        least = min(least, weights[row])
    total = signal = variance = 0.0
    for row in rows:
        weights[row] = 1 / max(weights[row], 2 * least) / intensities[row]
        total += weights[row] * intensities[row]
        signal += weights[row] * values[DIRECT + row]
    for row in rows:
        for other in rows:
            variance += weights[row] * weights[other] * covariance[DIRECT + row, DIRECT + other]
    return signal / total, math.sqrt(max(variance, 0.0)) / total


@kernel
def _settled(values: Array, change: Array, covariance: Array, slack: float) -> bool:
    for k in range(SERIES):
        # A beam that is not Gaussian converges slowly, and the shape network takes up the rest.
        enough = 1e-3 * values[k] if k in (VAR_X, VAR_Y) else 0.0
        if not abs(change[k]) <= slack * max(0.2 * math.sqrt(covariance[k, k]), enough):
            return False
    return True


@kernel
def _safe_fraction(values: Array, change: Array, radius: float) -> float:
    """How much of a step leaves peaks at `radius` with a width, and near their place."""
    smallest = min(values[VAR_X], values[VAR_Y])
    moves = (
        math.hypot(change[CENTRE_X], change[CENTRE_Y]) / math.sqrt(smallest),
        abs(change[SCALE]) * radius / math.sqrt(smallest),
        2 * abs(change[VAR_X]) / values[VAR_X],
        2 * abs(change[VAR_Y]) / values[VAR_Y],
        3 * abs(change[COV_XY]) / smallest,
        abs(change[SCALE_VAR]) * radius**2 / smallest,
    )
    return 1 / max(max(moves), 1.0)

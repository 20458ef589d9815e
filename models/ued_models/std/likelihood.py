"""The most likely Gaussian beam for a frame: every peak and the background, fitted together."""

import math
from typing import NamedTuple

import numpy as np

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import inlined, kernel
from ued_models.std.cells import AREA, CELL_X, CELL_Y, DIRECT_ZONE, MEAN, SIDE
from ued_models.std.counts import Counts
from ued_models.std.pattern import Pattern, Start

# The parameters. Variances are the peaks', blur included. The background's terms follow, then
# the electrons in the direct beam, in each strong peak, and in the weak peaks together.
CENTRE_X, CENTRE_Y, SCALE, VAR_X, VAR_Y, COV_XY, SCALE_VAR = range(7)
BACKGROUND, HALO, DIRECT = 7, 14, 16
_MOST_STEPS = 10
_PEAK_REACH_SQUARED = 36.0
_DIRECT_DOUBT = 0.5  # the direct beam's wings are bright and not Gaussian: they get little weight


class Fit(NamedTuple):
    values: Array
    errors: Array
    residuals: Array  # of each cell, in electrons a pixel
    variances: Array  # of the same
    signal: float  # incident electrons that diffract
    signal_error: float
    is_settled: bool


@kernel
def fit_gaussian(cells: Array, counts: Counts, pattern: Pattern, start: Start) -> Fit:
    """Fisher scoring from `start`: first the linear parameters alone, then all of them."""
    size = DIRECT + pattern.strong + 2
    values = np.zeros(size)
    values[:7] = (
        start.x,
        start.y,
        start.scale,
        start.width_x**2,
        start.width_y**2,
        0.0,
        start.scale_variance,
    )
    shares = np.ones(size - DIRECT)
    shares[:-1] = pattern.intensities[: pattern.strong + 1]
    jacobian = np.zeros((size, cells.shape[1]), np.float32)
    _background_terms(jacobian[BACKGROUND:DIRECT], cells, pattern, start)
    level = max(np.median(cells[MEAN, cells[SIDE] == cells[SIDE].max()]), 0.05)
    top = max(cells[MEAN].max() - level, 0.1)
    values[BACKGROUND + 1] = level
    values[DIRECT:] = top * 2 * math.pi * start.width_x * start.width_y * shares / shares[1]
    signal, doubt = values[-1], 100.0
    for step in range(_MOST_STEPS + 1):
        model, direct = _evaluate(values, cells, pattern, jacobian)
        light = np.maximum(model if step else cells[MEAN], np.float32(0))
        variances = (counts.shot_factor * light + counts.read_variance) / cells[AREA]
        variances = (variances + (_DIRECT_DOUBT * direct) ** 2).astype(np.float32)
        residuals = cells[MEAN] - model

        # Priors only hold what the frame does not show, such as a peak beyond its edge.
        mean, rms = values.copy(), np.full(size, 1e9 if step else 1e-9)
        mean[BACKGROUND:DIRECT], rms[BACKGROUND:DIRECT] = 0.0, 0.3 * level + 0.05
        rms[BACKGROUND : BACKGROUND + 2], rms[HALO:DIRECT] = 100 * level + 100, 0.5 * top
        mean[DIRECT:], rms[DIRECT:] = signal * shares, doubt * abs(signal) * shares + 1e-3
        weighted = jacobian / variances
        normal = (weighted @ jacobian.T).astype(np.float64) + np.diag(1 / rms**2)
        pull = (weighted @ residuals).astype(np.float64) + (mean - values) / rms**2
        covariance = _inverse(normal)
        change = covariance @ pull
        if (
            step == _MOST_STEPS
            or not np.isfinite(change).all()
            or (step > 1 and _settled(values, change, covariance))
        ):
            break
        values += change * _safe_fraction(values, change, pattern)
        shares[:-1] = strong_intensities(values, pattern)
        signal, doubt = _signal(values, covariance, pattern)[0], 0.5
    errors = np.sqrt(np.diag(covariance))
    signal, signal_error = _signal(values, covariance, pattern)
    # Close enough for the shape network, even if the steps ran out.
    return Fit(
        values,
        errors,
        residuals,
        variances,
        signal,
        signal_error,
        _settled(values, change / 20, covariance),
    )


@kernel
def _inverse(normal: Array) -> Array:
    """By Gauss–Jordan on the scaled matrix. A singular one gives NaNs, not an exception."""
    scale = 1 / np.sqrt(np.diag(normal))
    scales = np.outer(scale, scale)
    matrix = normal * scales + 1e-6 * np.eye(len(scale))
    for k in range(len(matrix)):
        pivot, matrix[k, k] = 1 / matrix[k, k], 1.0
        row = matrix[k] * pivot
        for i in range(len(matrix)):
            factor, matrix[i, k] = matrix[i, k], 0.0
            for j in range(len(row)):
                matrix[i, j] -= factor * row[j]
        matrix[k] = row
    return matrix * scales


@kernel
def strong_intensities(values: Array, pattern: Pattern) -> Array:
    """Of the direct beam and the strong reflections, at the beam's energy and direction."""
    x, y, log_scale = (
        values[CENTRE_X],
        values[CENTRE_Y],
        math.log(min(max(values[SCALE], 0.5), 2.0)),
    )
    square = x * x + y * y + values[VAR_X] + values[VAR_Y]
    logs = (pattern.scale_terms[:, 0] + pattern.scale_terms[:, 1] * log_scale) * log_scale
    logs += (pattern.slopes[:, 0] * x + pattern.slopes[:, 1] * y) * np.exp(
        pattern.slope_powers * log_scale
    )
    logs += pattern.curvatures * square / 2
    return (pattern.intensities * np.exp(np.clip(logs, -2, 2)))[: pattern.strong + 1]


@kernel
def _signal(values: Array, covariance: Array, pattern: Pattern) -> tuple[float, float]:
    """From the strong peaks, each by how well it is seen, but with none far above the rest."""
    rows = slice(DIRECT + 1, DIRECT + 1 + pattern.strong)
    intensities = strong_intensities(values, pattern)[1:]
    variances = np.diag(covariance)[rows] / intensities**2
    weights = 1 / np.maximum(variances, 2 * variances.min())
    weights = weights / weights.sum() / intensities
    spread = (np.outer(weights, weights) * covariance[rows, rows]).sum()
    return (weights * values[rows]).sum(), math.sqrt(max(spread, 0.0))


@kernel
def _settled(values: Array, change: Array, covariance: Array) -> bool:
    for k in range(7):
        # A beam that is not Gaussian converges slowly, and the shape network takes up the rest.
        enough = 1e-3 * values[k] if k in (VAR_X, VAR_Y) else 0.0
        if abs(change[k]) > max(0.2 * math.sqrt(covariance[k, k]), enough):
            return False
    return True


@kernel
def _safe_fraction(values: Array, change: Array, pattern: Pattern) -> float:
    """How much of a step can be taken with every peak keeping a width and staying near its place."""
    radius = math.hypot(pattern.offsets[1, 0], pattern.offsets[1, 1])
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


@kernel
def _background_terms(terms: Array, cells: Array, pattern: Pattern, start: Start) -> None:
    """A level; a lopsided Gaussian about the direct beam; and two falls for that beam's halo."""
    zone = DIRECT_ZONE * pattern.spacing * start.scale
    for n in range(cells.shape[1]):
        x, y = cells[CELL_X, n] - start.x, cells[CELL_Y, n] - start.y
        near = (zone * zone / (x * x + y * y)) ** 2
        x, y = x / pattern.background_width, y / pattern.background_width
        bell = _bell(min(x * x + y * y, _PEAK_REACH_SQUARED))
        terms[0, n], terms[1, n], terms[2, n], terms[3, n] = 1.0, bell, bell * x, bell * y
        terms[4, n], terms[5, n], terms[6, n] = bell * x * x, bell * y * y, bell * x * y
        terms[7, n], terms[8, n] = near, near**3


@inlined
def _bell(square: float) -> float:
    """exp(−square / 2) for squares up to 40, to 1e-6 of the peak, in a form that vectorises."""
    t = square * (-1 / 32)
    e = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720))))))
    e = (e * e) ** 2
    return (e * e) ** 2


@inlined
def peak_of(values: Array, pattern: Pattern, row: int) -> tuple[float, float, float, float, float]:
    """A peak's centre and covariance (xx, xy, yy)."""
    x, y = values[SCALE] * pattern.offsets[row, 0], values[SCALE] * pattern.offsets[row, 1]
    xx, xy, yy = values[VAR_X], values[COV_XY], values[VAR_Y]
    # Intensity slopes across the beam's directions, which pulls a wide peak inward.
    steeper = values[SCALE] ** pattern.slope_powers[row]
    slope_x, slope_y = steeper * pattern.slopes[row, 0], steeper * pattern.slopes[row, 1]
    column = values[CENTRE_X] + x + (xx - pattern.blur_variance) * slope_x + xy * slope_y
    line = values[CENTRE_Y] + y + (yy - pattern.blur_variance) * slope_y + xy * slope_x
    smear = max(values[SCALE_VAR], -0.5 * min(xx, yy) / (x * x + y * y + 1))
    xx, xy, yy = xx + smear * x * x, xy + smear * x * y, yy + smear * y * y
    limit = 0.95 * math.sqrt(xx * yy)
    return column, line, xx, min(max(xy, -limit), limit), yy


@kernel
def _nearest_square(cells: Array, x: np.float32, y: np.float32) -> float:
    nearest = np.float32(1e30)
    for n in range(cells.shape[1]):
        nearest = min(nearest, (cells[CELL_X, n] - x) ** 2 + (cells[CELL_Y, n] - y) ** 2)
    return nearest


@kernel
def _evaluate(
    values: Array, cells: Array, pattern: Pattern, jacobian: Array
) -> tuple[Array, Array]:
    """The model in each cell, and the direct beam's part of it. Fills in the peaks' Jacobian."""
    f, count = np.float32, cells.shape[1]
    jacobian[:BACKGROUND], jacobian[DIRECT:] = 0.0, 0.0
    xs, ys, sides = cells[CELL_X], cells[CELL_Y], cells[SIDE]
    largest = sides.max() ** 2
    density, u, v, a, b, c = np.empty((6, count), np.float32)
    for row in range(len(pattern.offsets)):
        peak = peak_of(values, pattern, row)
        x0, y0, xx, xy, yy = f(peak[0]), f(peak[1]), f(peak[2]), f(peak[3]), f(peak[4])
        if _nearest_square(cells, x0, y0) > _PEAK_REACH_SQUARED * (xx + yy) + largest:
            continue
        for n in range(count):
            wide_x, wide_y = xx + sides[n] ** 2 * f(1 / 12), yy + sides[n] ** 2 * f(1 / 12)
            inverse = f(1) / (wide_x * wide_y - xy * xy)
            a[n], b[n], c[n] = wide_y * inverse, -xy * inverse, wide_x * inverse
            density[n] = np.sqrt(inverse) * f(0.5 / math.pi)
        for n in range(count):
            x, y = xs[n] - x0, ys[n] - y0
            u[n], v[n] = a[n] * x + b[n] * y, b[n] * x + c[n] * y
        for n in range(count):
            square = u[n] * (xs[n] - x0) + v[n] * (ys[n] - y0)
            density[n] *= f(_bell(min(square, f(_PEAK_REACH_SQUARED)))) * f(
                square < f(_PEAK_REACH_SQUARED)
            )
        is_weak = row > pattern.strong
        into, share = (
            jacobian[-1 if is_weak else DIRECT + row],
            f(pattern.intensities[row] if is_weak else 1),
        )
        for n in range(count):
            into[n] += share * density[n]
        if row == 0 or is_weak:
            continue
        electrons, ox, oy = (
            f(values[DIRECT + row]),
            f(pattern.offsets[row, 0]),
            f(pattern.offsets[row, 1]),
        )
        scale2 = f(values[SCALE] ** 2)
        for n in range(count):
            light = electrons * density[n]
            a[n], c[n] = (
                f(0.5) * light * (u[n] * u[n] - a[n]),
                f(0.5) * light * (v[n] * v[n] - c[n]),
            )
            b[n] = light * (u[n] * v[n] - b[n])
            u[n], v[n] = light * u[n], light * v[n]
        for k, term, factor in (
            (CENTRE_X, u, f(1)), (CENTRE_Y, v, f(1)), (SCALE, u, ox), (SCALE, v, oy),
            (VAR_X, a, f(1)), (VAR_Y, c, f(1)), (COV_XY, b, f(1)),
            (SCALE_VAR, a, scale2 * ox * ox), (SCALE_VAR, b, scale2 * ox * oy), (SCALE_VAR, c, scale2 * oy * oy),
        ):  # fmt: skip
            into = jacobian[k]
            for n in range(count):
                into[n] += factor * term[n]
    return values[BACKGROUND:].astype(np.float32) @ jacobian[BACKGROUND:], f(
        values[DIRECT]
    ) * jacobian[DIRECT]

"""The light that a Gaussian beam puts in each cell, and how it changes with each parameter."""

import math
from typing import Any

import numpy as np

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import inlined, kernel
from ued_models.std.cells import CELL_X, CELL_Y, DIRECT_ZONE, SIDE, VECTOR
from ued_models.std.pattern import Pattern, Start

# The parameters. Variances are the peaks', blur included. SERIES starts the weights of Laguerre
# polynomials from order 1, which give a peak a flat top or a hollow but leave its centre and sum alone.
# The background's terms follow, then the electrons in the direct beam, in each strong peak, and in
# the weak peaks together.
CENTRE_X, CENTRE_Y, SCALE, VAR_X, VAR_Y, COV_XY, SCALE_VAR = range(7)
SERIES, BACKGROUND, HALO, DIRECT = 7, 13, 20, 22
_PEAK_REACH_SQUARED = 36.0
# Kinds of fit. Only the last believes that the direct beam's wings are Gaussian too.
PLAIN, MAY_RESHAPE, WITH_LEAK = range(3)


@kernel
def fill_background(jacobian: Array, cells: Array, pattern: Pattern, start: Start) -> None:
    """A level; a lopsided Gaussian about the direct beam; and two falls for that beam's halo."""
    zone, terms = DIRECT_ZONE * pattern.spacing * start.scale, jacobian[BACKGROUND:DIRECT]
    for n in range(cells.shape[1]):
        x, y = cells[CELL_X, n] - start.x, cells[CELL_Y, n] - start.y
        near = (zone * zone / (x * x + y * y)) ** 2
        x, y = x / pattern.background_width, y / pattern.background_width
        bell = _bell(min(x * x + y * y, _PEAK_REACH_SQUARED))
        terms[0, n], terms[1, n], terms[2, n], terms[3, n] = 1.0, bell, bell * x, bell * y
        terms[4, n], terms[5, n], terms[6, n] = bell * x * x, bell * y * y, bell * x * y
        terms[7, n], terms[8, n] = near, near**3


@inlined
def _bell(square: Any) -> Any:
    """exp(−square / 2) for squares up to 40, to 1e-6 of the peak, in a form that vectorises."""
    f = np.float32
    t = f(square) * f(-1 / 32)
    e = f(1 / 6) + t * (f(1 / 24) + t * (f(1 / 120) + t * f(1 / 720)))
    e = f(1) + t * (f(1) + t * (f(1 / 2) + t * e))
    e = (e * e) ** 2
    return (e * e) ** 2


@kernel
def peak_of(values: Array, pattern: Pattern, row: int) -> tuple[float, float, float, float, float]:
    """A peak's centre and covariance (xx, xy, yy)."""
    x, y = values[SCALE] * pattern.offsets[row, 0], values[SCALE] * pattern.offsets[row, 1]
    xx, xy, yy = values[VAR_X], values[COV_XY], values[VAR_Y]
    # Intensity slopes across the beam's directions, which pulls a wide peak inward.
    slope_x, slope_y = _slope(values, pattern, row)
    column = values[CENTRE_X] + x + (xx - pattern.blur_variance) * slope_x + xy * slope_y
    line = values[CENTRE_Y] + y + (yy - pattern.blur_variance) * slope_y + xy * slope_x
    smear = max(values[SCALE_VAR], -0.5 * min(xx, yy) / (x * x + y * y + 1))
    xx, xy, yy = xx + smear * x * x, xy + smear * x * y, yy + smear * y * y
    limit = 0.95 * math.sqrt(xx * yy)
    return column, line, xx, min(max(xy, -limit), limit), yy


@inlined
def _slope(values: Array, pattern: Pattern, row: int) -> tuple[float, float]:
    steeper = values[SCALE] ** pattern.slope_powers[row]
    return steeper * pattern.slopes[row, 0], steeper * pattern.slopes[row, 1]


@kernel
def strong_intensities(values: Array, pattern: Pattern) -> Array:
    """Of the direct beam and the strong reflections, at the beam's energy and direction."""
    x, y = values[CENTRE_X], values[CENTRE_Y]
    log_scale = math.log(min(max(values[SCALE], 0.5), 2.0))
    square = x * x + y * y + values[VAR_X] + values[VAR_Y]
    intensities = np.empty(pattern.strong + 1)
    for row in range(pattern.strong + 1):
        slope = pattern.slopes[row, 0] * x + pattern.slopes[row, 1] * y
        log = (pattern.scale_terms[row, 0] + pattern.scale_terms[row, 1] * log_scale) * log_scale
        log += slope * math.exp(pattern.slope_powers[row] * log_scale)
        log += pattern.curvatures[row] * square / 2
        intensities[row] = pattern.intensities[row] * math.exp(min(max(log, -2.0), 2.0))
    return intensities


@kernel
def fill_peaks(
    jacobian: Array,
    values: Array,
    cells: Array,
    pattern: Pattern,
    with_weak: bool,
    kind: int,
) -> None:
    """Every row of the Jacobian but the background's. The model is linear in those that follow.

    Without `with_weak`, the row of the weak peaks, which hardly matters, is left as it is.
    """
    f, count = np.float32, cells.shape[1]
    for k in range(len(jacobian) - (not with_weak)):
        for n in range(0 if BACKGROUND <= k < DIRECT else count):
            jacobian[k, n] = 0
    work = np.empty((8 + BACKGROUND - SERIES, count), np.float32)
    for row in range(len(pattern.offsets) if with_weak else pattern.strong + 1):
        x0, y0, xx, xy, yy = peak_of(values, pattern, row)
        first, last = _lit_cells(
            cells, f(x0), f(y0), f(_PEAK_REACH_SQUARED * (max(xx, yy) + abs(xy)))
        )
        if first == last:
            continue
        xs, ys, sides = (
            cells[CELL_X, first:last],
            cells[CELL_Y, first:last],
            cells[SIDE, first:last],
        )
        _unit_peak(work, xs, ys, sides, f(x0), f(y0), f(xx), f(xy), f(yy))
        density, u, v, a, b, c = work[0], work[1], work[2], work[3], work[4], work[5]
        if row > pattern.strong:
            _add(jacobian[-1, first:last], f(pattern.intensities[row]), density)
            continue
        electrons, fall = f(values[DIRECT + row]), density
        if kind == MAY_RESHAPE and row:
            # The slope pulls the Gaussian, but leaves a peak's edges and hollows where they were.
            (slope_x, slope_y), squares = _slope(values, pattern, row), work[6]
            for n in range(last - first):
                pull = f(2 * slope_x) * (xs[n] - f(x0)) + f(2 * slope_y) * (ys[n] - f(y0))
                squares[n] += pull * f(density[n] > 0)
            _reshape(work, values, last - first)
            fall = work[7]
            for k in range(SERIES, BACKGROUND):
                _add(jacobian[k, first:last], electrons, work[8 + k - SERIES])
        _add(jacobian[DIRECT + row, first:last], f(1), density)
        if row == 0 and kind != WITH_LEAK:
            continue
        for n in range(last - first):
            light, steep = electrons * density[n], electrons * fall[n]
            a[n] = f(0.5) * (steep * u[n] * u[n] - light * a[n])
            c[n] = f(0.5) * (steep * v[n] * v[n] - light * c[n])
            b[n] = steep * u[n] * v[n] - light * b[n]
        for n in range(last - first):
            u[n] *= electrons * fall[n]
            v[n] *= electrons * fall[n]
        x, y, square = pattern.offsets[row, 0], pattern.offsets[row, 1], values[SCALE] ** 2
        for k, term, factor in (
            (CENTRE_X, u, 1.0), (CENTRE_Y, v, 1.0), (SCALE, u, x), (SCALE, v, y),
            (VAR_X, a, 1.0), (VAR_Y, c, 1.0), (COV_XY, b, 1.0), (SCALE_VAR, a, square * x * x),
            (SCALE_VAR, b, square * x * y), (SCALE_VAR, c, square * y * y),
        ):  # fmt: skip
            _add(jacobian[k, first:last], f(factor), term)


@kernel
def _lit_cells(cells: Array, x0: Any, y0: Any, reach_squared: Any) -> tuple[Any, Any]:
    """A span of whole vectors that holds every cell which a peak lights. Cells come band by band."""
    xs, ys, sides, count = cells[CELL_X], cells[CELL_Y], cells[SIDE], np.int32(cells.shape[1])
    first, last = count, np.int32(0)
    for n in range(len(xs)):
        is_lit = (xs[n] - x0) ** 2 + (ys[n] - y0) ** 2 < reach_squared + sides[n] ** 2
        first = min(first, np.int32(n) if is_lit else count)
        last = max(last, np.int32(n + 1) if is_lit else np.int32(0))
    if last == 0:
        return 0, 0
    length = min(-(-(last - first) // VECTOR) * VECTOR, count)
    return min(first, count - length), min(first + length, count)


@kernel
def _unit_peak(
    work: Array, xs: Array, ys: Array, sides: Array, x0: Any, y0: Any, xx: Any, xy: Any, yy: Any
) -> None:
    """Fill in a peak's density, C⁻¹r, C⁻¹ and rᵀC⁻¹r, with C widened by each cell."""
    f = np.float32
    density, u, v, a, b, c = work[0], work[1], work[2], work[3], work[4], work[5]
    squares = work[6]
    for n in range(len(xs)):
        wide_x, wide_y = xx + sides[n] ** 2 * f(1 / 12), yy + sides[n] ** 2 * f(1 / 12)
        inverse = f(1) / (wide_x * wide_y - xy * xy)
        a[n], b[n], c[n] = wide_y * inverse, -xy * inverse, wide_x * inverse
        density[n] = np.sqrt(inverse) * f(0.5 / math.pi)
    for n in range(len(xs)):
        x, y = xs[n] - x0, ys[n] - y0
        u[n], v[n] = a[n] * x + b[n] * y, b[n] * x + c[n] * y
    for n in range(len(xs)):
        square = min(u[n] * (xs[n] - x0) + v[n] * (ys[n] - y0), f(_PEAK_REACH_SQUARED))
        density[n] *= _bell(square) * f(square < f(_PEAK_REACH_SQUARED))
        squares[n] = square


@kernel
def _reshape(work: Array, values: Array, count: int) -> None:
    """Apply the series to a unit peak. Then come its fall with rᵀC⁻¹r / 2, and each term's light."""
    f, density, squares, fall = np.float32, work[0], work[6], work[7]
    before, last, summed = np.empty((3, count), np.float32)
    for n in range(count):
        before[n], last[n] = 0, density[n]
        fall[n], summed[n] = density[n], density[n]
    for k in range(SERIES, BACKGROUND):
        order, weight, term = k - SERIES + 1, f(values[k]), work[8 + k - SERIES]
        rise, drop = f(2 * order - 1), f(order - 1)
        for n in range(count):
            term[n] = ((rise - f(0.5) * squares[n]) * last[n] - drop * before[n]) / f(order)
        for n in range(count):
            before[n], last[n], summed[n] = last[n], term[n], summed[n] + term[n]
        for n in range(count):
            density[n] += weight * term[n]
            fall[n] += weight * summed[n]


@kernel
def _add(into: Array, factor: Any, term: Array) -> None:
    for n in range(len(into)):
        into[n] += factor * term[n]

"""A wide beam's direct light leaks past the mask, and may outshine its peaks.

The leak tells the width and the centre only if the beam is Gaussian far into its wings. It is used
where such a beam explains every cell of the frame, which a halo or a hard edge does not.
"""

import math

import numpy as np

from ued_autotune.core.units import Array
from ued_models.std import frame_model as at
from ued_models.std import shape
from ued_models.std.cells import make_cells
from ued_models.std.counts import Counts
from ued_models.std.likelihood import RESIDUAL, VARIANCE, Fit, fit_cells
from ued_models.std.pattern import Pattern, Start

_NARROWEST = 0.07  # of the peaks' spacing
_FITTING_SIGMAS, _AGREEING_SIGMAS, _ERROR_MARGIN = 3.5, 6.0, 1.05
_SHARPENED = [shape.X, shape.Y, shape.ELLIPTICITY, shape.SIZE]


def sharpen_by_leak(
    estimates: Array, errors: Array, first: Fit, counts: Counts, pattern: Pattern
) -> None:
    """In place, in the order of `shape`."""
    x, y, log_scale, ellipticity, scale_variance, size = estimates[:6].tolist()
    if math.exp(size / 2) < _NARROWEST * pattern.spacing:
        return
    widths = math.exp((size + ellipticity) / 2), math.exp((size - ellipticity) / 2)
    start = Start(x, y, math.exp(log_scale), *widths, max(scale_variance, 0.0))
    here = _as_seen_from(pattern, start, first)
    fit = fit_cells(make_cells(counts, here, start, True), counts, here, start, at.WITH_LEAK)
    squares = fit.cell_rows[RESIDUAL] ** 2 / fit.cell_rows[VARIANCE]
    if not (fit.is_settled and squares.mean() < 1 + _FITTING_SIGMAS * math.sqrt(2 / len(squares))):
        return
    found, doubts = shape.estimates_from(
        fit.values, fit.errors, at.strong_intensities(fit.values, here) * fit.signal, here
    )
    if abs(found[shape.SIZE] - size) < _AGREEING_SIGMAS * errors[shape.SIZE]:
        estimates[_SHARPENED], errors[_SHARPENED] = (
            found[_SHARPENED],
            _ERROR_MARGIN * doubts[_SHARPENED],
        )


def _as_seen_from(pattern: Pattern, start: Start, first: Fit) -> Pattern:
    """With each peak's own slope at the beam's direction, since the direct beam's is not the others'."""
    expected = first.signal * at.strong_intensities(first.values, pattern)
    tilt = [
        shape.sample_tilt(first.values, first.errors, expected, slopes, pattern.spacing)
        for slopes in pattern.slopes.T
    ]
    bend = np.outer(pattern.curvatures / start.scale**pattern.slope_powers, np.add(start[:2], tilt))
    return pattern._replace(slopes=pattern.slopes + bend, curvatures=0 * pattern.curvatures)

"""Many small least-squares problems at once, since the network is fastest on large batches."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ued_autotune.core.units import Array

_DIFFERENCE = 1e-5
_DAMPINGS = np.array([0.0, 0.3, 3.0, 100.0, 1e4])
_FRACTIONS = np.array([1.0, 1.0, 0.6, 0.4, 0.3])


def slopes_at(function: Callable[[Array], Array], points: Array) -> tuple[Array, Array]:
    """Values (…, value) and their slopes (…, parameter, value), at points (…, parameter)."""
    steps = _DIFFERENCE * np.eye(points.shape[-1] + 1)[:, 1:]
    values = function(points[..., None, :] + steps)
    return values[..., 0, :], (values[..., 1:, :] - values[..., :1, :]) / _DIFFERENCE


def minimise_squares(
    residuals: Callable[[Array, Array], Array],
    points: Array,
    steps: int,
    bounds: tuple[float, float] = (-np.inf, np.inf),
    enough: float = 0.05,
) -> tuple[Array, Array]:
    """Levenberg–Marquardt from each row of `points`. Returns the ends and their sums of squares.

    `residuals(trials, rows)` maps (row, trial, parameter) to (row, trial, residual), for the
    problems numbered `rows`. A problem is left alone once a step gains less than `enough`.
    """
    points, identity = points.copy(), np.eye(points.shape[1])
    rows, costs = np.arange(len(points)), np.empty(len(points))
    for _ in range(steps):
        here = points[rows]
        values, slopes = slopes_at(
            partial(lambda rows, trials: residuals(trials, rows), rows), here
        )
        gradient = (slopes @ values[..., None])[..., 0]
        pinned = ((here <= bounds[0]) & (gradient > 0)) | ((here >= bounds[1]) & (gradient < 0))
        slopes[pinned], gradient[pinned] = 0, 0
        normal = (slopes @ slopes.transpose(0, 2, 1))[:, None] + (
            _DAMPINGS[:, None, None] + 1e-6
        ) * identity
        moves = np.linalg.solve(normal, -gradient[:, None, :, None])[..., 0] * _FRACTIONS[:, None]
        trials = np.concatenate(
            [here[:, None], here[:, None] + moves, here[:, None] + 0.25 * moves[:, :1]], axis=1
        ).clip(*bounds)
        tried = (residuals(trials, rows) ** 2).sum(axis=2)
        best = np.nan_to_num(tried, nan=np.inf).argmin(axis=1)
        points[rows], costs[rows] = (
            trials[np.arange(len(rows)), best],
            tried[np.arange(len(rows)), best],
        )
        rows = rows[tried[:, 0] - costs[rows] > enough]
        if not len(rows):
            break
    return points, costs

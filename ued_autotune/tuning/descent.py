"""Newton's method from several starts at once, since a batch costs little more than one point."""

from collections.abc import Callable

import numpy as np

from ued_autotune.core.units import Array

_DIFFERENCE, _MOST_STEPS, _ENOUGH = 1e-3, 80, 2e-6
_DAMPINGS = np.geomspace(1e-4, 1e5, 19)  # a steep slope with no curvature needs the largest


def minimise(
    cost: Callable[[Array], Array], points: Array, low: Array, high: Array, free: Array
) -> tuple[Array, Array]:
    """The nearest minimum within the bounds for each row of `points`, and its cost.

    Only the columns numbered in `free` change.
    `cost` maps rows to numbers, and must be smooth a little beyond the bounds too.
    """

    def costs_of(trials: Array) -> Array:
        return cost(trials.reshape(-1, trials.shape[-1])).reshape(trials.shape[:-1])

    if not len(free):
        return points, cost(points)
    points, rows, costs = points.copy(), np.arange(len(points)), np.empty(len(points))
    directions = np.eye(points.shape[1])[free]
    for _ in range(_MOST_STEPS):
        here = points[rows]
        value, gradient, hessian = _quadratic(costs_of, here, directions)
        is_low, is_high = (here <= low)[:, free], (here >= high)[:, free]
        is_free = ~((is_low & (gradient > 0)) | (is_high & (gradient < 0)))
        curvatures, axes = np.linalg.eigh(hessian * is_free[:, None] * is_free[:, :, None])
        along = (gradient * is_free)[:, None] @ axes
        moves = along / (np.abs(curvatures)[:, None] + _DAMPINGS[:, None]) @ axes.transpose(0, 2, 1)
        trials = np.concatenate([here[:, None], here[:, None] - moves @ directions], axis=1)
        trials = trials.clip(low, high)
        tried = np.nan_to_num(costs_of(trials), nan=np.inf)
        best = np.arange(len(rows)), tried.argmin(axis=1)
        points[rows], costs[rows] = trials[best], tried[best]
        rows = rows[value - costs[rows] > _ENOUGH]
        if not len(rows):
            break
    return points, costs


def _quadratic(
    costs_of: Callable[[Array], Array], points: Array, directions: Array
) -> tuple[Array, Array, Array]:
    """Each point's cost, and its gradient and Hessian along `directions`, by finite differences."""
    count = len(directions)
    axes, (first, second) = np.eye(count), np.triu_indices(count, 1)
    steps = np.vstack([np.zeros(count), axes, -axes, axes[first] + axes[second]])
    values = np.nan_to_num(costs_of(points[:, None] + _DIFFERENCE * steps @ directions))
    up, down, both = np.split(values[:, 1:] - values[:, :1], [count, 2 * count], axis=1)
    hessian = (up + down)[:, None] * axes
    hessian[:, first, second] = hessian[:, second, first] = both - up[:, first] - up[:, second]
    return values[:, 0], (up - down) / (2 * _DIFFERENCE), hessian / _DIFFERENCE**2

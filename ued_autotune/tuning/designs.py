"""The points of a scan, and an order for them that saves travel."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ued_autotune.core.beam import Beam, TrackedBeam
from ued_autotune.core.errors import InputError, unknown_name
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.site import Site
from ued_autotune.core.tables import NOTES, read_table
from ued_models.dataset import latin_hypercube

MOST_POINTS = 20_000


def check_count(count: float) -> None:
    if not (1 <= count <= MOST_POINTS and count == int(count)):
        raise InputError(
            f"a scan has a whole number of points, from 1 to {MOST_POINTS:,}, not {count:g}"
        )


def _check_ranges(site: Site, ranges: Mapping[str, Sequence[float]]) -> None:
    for name, ends in ranges.items():
        if name not in site.knobs:
            raise InputError(unknown_name("knob", name, site.knobs))
        if not all(map(math.isfinite, ends)):
            raise InputError(f"the range of {name} must be finite")


def grid(site: Site, axes: Mapping[str, tuple[float, float, int]]) -> list[dict[str, float]]:
    """Every combination, with each knob's (low, high, points) evenly spaced."""
    _check_ranges(site, axes)
    for count in (
        *(axis[2] for axis in axes.values()),
        math.prod(axis[2] for axis in axes.values()),
    ):
        check_count(count)
    values = [
        [float(f"{each:.12g}") for each in np.linspace(low, high, int(count))]
        for low, high, count in axes.values()
    ]
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*values)]


def hypercube(
    site: Site, count: int, ranges: Mapping[str, tuple[float, float]] | None = None, seed: int = 0
) -> list[dict[str, float]]:
    """A Latin hypercube over `ranges`, or else over the limits of every tuned knob."""
    ranges = ranges or {name: site.knobs[name].limits for name in site.tuned_knobs}
    _check_ranges(site, ranges)
    check_count(count)
    low, high = np.array(list(ranges.values())).T
    points = low + (high - low) * latin_hypercube(range(count), count, len(ranges), seed)
    return [dict(zip(ranges, point, strict=True)) for point in points.tolist()]


def listed(site: Site, path: Path) -> list[dict[str, float]]:
    """A row a point. Beam columns, as in the output of a scan or of `infer`, are passed over."""
    errors = [f"{name}_err" for name in site.knobs]
    table = read_table(
        path, [*site.knobs, *errors, *Beam.columns(), *TrackedBeam.columns(), *NOTES, "point"]
    )
    if not set(table.columns) & set(site.knobs):
        raise InputError(f"{path}: no column for any knob ({', '.join(site.knobs)})")
    check_count(len(table.rows))
    return table.numbers(site.knobs)


def short_order(site: Site, home: Knobs, points: Sequence[Knobs]) -> list[int]:
    """One knob is swept one way. Several go on to whichever point is reached soonest."""
    specs = list(site.knobs.values())
    values = np.array([[point[name] for name in site.knobs] for point in points])
    here = np.array([home[name] for name in site.knobs])
    wrong_way = np.array([{"up": -1, "down": 1, None: 0}[spec.approach] for spec in specs])
    if len(varied := np.flatnonzero(np.ptp(values, axis=0))) == 1:
        return np.argsort(
            values[:, varied[0]] * (-wrong_way[varied[0]] or 1), kind="stable"
        ).tolist()
    seconds = np.array([1 / spec.ramp_per_s + spec.settle_s / spec.largest_step for spec in specs])
    detour_s = np.array(
        [spec.settle_s + 2 * (spec.overshoot or 0) / spec.ramp_per_s for spec in specs]
    )
    values, here = (values * seconds).T[varied].copy(), (here * seconds)[varied]
    order, left = [], list(range(len(points)))
    while left:
        moves = values[:, : len(left)] - here[:, None]
        times = np.abs(moves)
        for row in np.flatnonzero(wrong_way[varied]):
            times[row] += detour_s[varied[row]] * (moves[row] * wrong_way[varied[row]] > 0)
        nearest = int((times.max(axis=0, initial=0) + 0.01 * times.sum(axis=0)).argmin())
        order.append(left[nearest])
        here = values[:, nearest].copy()
        values[:, nearest], left[nearest] = values[:, len(left) - 1], left[-1]
        left.pop()
    return order

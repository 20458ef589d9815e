"""Where to go, given the posterior: the best setting, and the scan that would teach most."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from ued_autotune.core.goal import Goal, Want
from ued_autotune.core.units import Array
from ued_autotune.tuning.objective import expected_cost, merit
from ued_autotune.tuning.posterior import Posterior

_FAR_STARTS = (0.1, 0.4, 0.8)  # of every knob's range
_TRAVEL_COST = 0.004  # for crossing a knob's whole range: settles knobs that the goal leaves free
_SCAN_COST = 0.35  # a scan's points are this much worse than its centre, where the signal is clear
_SCAN_OFFSETS = np.geomspace(0.001, 0.15, 14)  # of a knob's range


class Scan(NamedTuple):
    knob: int
    points: Array
    regret: float  # what not knowing the best value of this knob is expected to cost


class Planner:
    """Settings are arrays over the site's knobs."""

    def __init__(self, posterior: Posterior, goal: Goal, start: Array) -> None:
        gts, self._posterior, self._start = posterior.model.gts, posterior, start
        self._span, self.low, self.high = gts.high - gts.low, gts.low.copy(), gts.high.copy()
        for index, name in enumerate(gts.site.knobs):
            if name in goal.locked or name not in gts.site.tuned_knobs:
                self.low[index] = self.high[index] = start[index]
            for _, low, high in (limits for limits in goal.knob_limits if limits[0] == name):
                self.low[index], self.high[index] = low, high
        self._free = np.flatnonzero(self.high > self.low)

    def predict(self, settings: Array, members: slice = slice(None)) -> dict[str, Array]:
        """Each property as (member, setting), the shifts from the start among them."""
        model = self._posterior.model
        both = model.predict(self._posterior.members[members], np.vstack([self._start, settings]))
        beam = {name: values[:, 1:] for name, values in both.items()}
        x, y, time = (
            beam[name] - both[name][:, :1]
            for name in ("position_x_um", "position_y_um", "arrival_fs")
        )
        return beam | {"position_shift_um": np.hypot(x, y), "arrival_shift_fs": time}

    def cost(self, wants: Sequence[Want], settings: Array, members: slice = slice(None)) -> Array:
        travel = (((settings - self._start) / self._span) ** 2).sum(axis=1)
        return expected_cost(wants, self.predict(settings, members)) + _TRAVEL_COST * travel

    def best(
        self, wants: Sequence[Want], near: Array, members: slice = slice(None), widely: bool = True
    ) -> Array:
        """The setting of least expected cost, searched from `near` and, if `widely`, from afar too."""
        near, free = near.clip(self.low, self.high), self._free
        if not len(free):
            return near
        origin, span = near[free], self._span[free] / 10

        def settings(points: Array) -> Array:
            full = np.tile(near, (len(points), 1))
            full[:, free] = origin + points * span
            return full

        def cost_and_slope(point: Array) -> tuple[float, Array]:
            costs = self.cost(wants, settings(point + 1e-6 * np.eye(len(free) + 1)[:, 1:]), members)
            return costs[0], (costs[1:] - costs[0]) / 1e-6

        low, high = (self.low[free] - origin) / span, (self.high[free] - origin) / span
        starts = [
            0 * origin,
            *(low + fraction * (high - low) for fraction in _FAR_STARTS if widely),
        ]
        options = {"maxiter": 80, "ftol": 1e-5}
        bounds = list(zip(low, high, strict=True))
        ends = [
            minimize(cost_and_slope, each, jac=True, method="SLSQP", bounds=bounds, options=options)
            for each in starts
        ]
        # A far start must win clearly: the model is less sure of what it has not seen.
        chosen = min(ends, key=lambda end: end.fun + 0.01 * (end is not ends[0]))
        return settings(chosen.x[None])[0].clip(self.low, self.high)

    def scan(self, wants: Sequence[Want], centre: Array) -> Scan | None:
        """Along the knob whose best value the members disagree on most, a point on each side."""
        scans = [self._scan_of(knob, wants, centre) for knob in self._free.tolist()]
        return max(
            (scan for scan in scans if len(scan.points)), key=lambda scan: scan.regret, default=None
        )

    def _scan_of(self, knob: int, wants: Sequence[Want], centre: Array) -> Scan:
        line = np.tile(centre, (2 * len(_SCAN_OFFSETS) + 1, 1))
        line[:, knob] += np.r_[0, -_SCAN_OFFSETS, _SCAN_OFFSETS] * self._span[knob]
        line = line.clip(self.low, self.high)
        beam = self.predict(line)
        merits = merit(wants, beam)
        regret = float(merits.mean(axis=0).min() - merits.min(axis=1).mean())
        loss = np.abs(np.log(beam["divergence_urad"] / beam["divergence_urad"][:, :1])).mean(axis=0)
        loss += 10 * (beam["transmission"][:, :1] - beam["transmission"]).mean(axis=0).clip(0)
        sides = np.arange(1, len(line)).reshape(2, -1)
        points = [line[side[np.abs(loss[side] - _SCAN_COST).argmin()]] for side in sides]
        # Knobs act alike on the focus; the one that does so in the least travel disturbs least else.
        travel = max(abs(point[knob] - centre[knob]) for point in points) / self._span[knob]
        points = [point for point in points if point[knob] != centre[knob]]
        return Scan(knob, np.array(points), regret * (1 - 3 * travel))

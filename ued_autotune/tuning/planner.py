"""Where to go, given some machines that this one might be: the best setting, and the best scan."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ued_autotune.core.beamline import STEERING
from ued_autotune.core.goal import Goal, Want
from ued_autotune.core.paths import Limits
from ued_autotune.core.units import Array
from ued_autotune.tuning.descent import minimise
from ued_autotune.tuning.machine_model import MachineModel
from ued_autotune.tuning.objective import expected_cost, merit, ramp

_FAR_STARTS = (0.05, 0.25, 0.5, 0.85)  # of the range of every knob but the steering ones
_TRAVEL_COST = 0.004  # for crossing a knob's whole range: settles knobs that the goal leaves free
_SCAN_COST = 0.35  # a scan's points are this much worse than its centre, where the signal is clear
_LIMIT_SHARE, _LIMIT_STIFFNESS = 0.96, 40.0  # where a coupled limit begins to cost, and how fast
_SCAN_OFFSETS = np.geomspace(0.001, 0.15, 14)  # of a knob's range


class Scan(NamedTuple):
    knob: int
    points: Array
    regret: float  # what not knowing the best value of this knob is expected to cost


class Planner:
    """Settings are arrays over the site's knobs; `machines` are rows of the model's parameters."""

    def __init__(self, model: MachineModel, goal: Goal, start: Array, limits: Limits) -> None:
        gts, self._model, self._start, self._limits = model.gts, model, start, limits
        self._span, self.low, self.high = gts.high - gts.low, gts.low.copy(), gts.high.copy()
        for index, name in enumerate(gts.site.knobs):
            if name in goal.locked or name not in gts.site.tuned_knobs:
                self.low[index] = self.high[index] = start[index]
            for _, low, high in (limits for limits in goal.knob_limits if limits[0] == name):
                self.low[index], self.high[index] = low, high
        self._free = np.flatnonzero(self.high > self.low)
        self._is_steering = np.isin(list(gts.site.driven.values()), STEERING)

    def allows(self, setting: Array) -> bool:
        return bool(((self.low <= setting) & (setting <= self.high)).all())

    def predict(self, machines: Array, settings: Array) -> dict[str, Array]:
        """Each property as (machine, setting), the shifts from the start among them."""
        both = self._model.predict(machines, np.vstack([self._start, settings]))
        beam = {name: values[:, 1:] for name, values in both.items()}
        x, y, time = (
            beam[k] - both[k][:, :1] for k in ("position_x_um", "position_y_um", "arrival_fs")
        )
        return beam | {"position_shift_um": np.hypot(x, y), "arrival_shift_fs": time}

    def cost(self, wants: Sequence[Want], machines: Array, settings: Array) -> Array:
        travel = (((settings - self._start) / self._span) ** 2).sum(axis=1)
        shares = self._limits.shares(dict(zip(self._model.gts.site.knobs, settings.T, strict=True)))
        beyond = sum(
            ramp(_LIMIT_STIFFNESS * np.log(share / _LIMIT_SHARE + 1e-9)) for share in shares
        )
        return (
            expected_cost(wants, self.predict(machines, settings)) + _TRAVEL_COST * travel + beyond
        )

    def best_near(self, wants: Sequence[Want], machines: Array, near: Array) -> Array:
        """The nearest minimum of the expected cost."""
        return self._minima(wants, machines, near[None])[0][0]

    def best_anywhere(self, wants: Sequence[Want], machines: Array, near: Array) -> Array:
        """The best of the minima that are reached from `near` and from across the knobs' ranges."""
        far = [
            np.where(self._is_steering, near, self.low + f * (self.high - self.low))
            for f in _FAR_STARTS
        ]
        ends, costs = self._minima(wants, machines, np.array([near, *far]))
        # A far start must win clearly: the model is less sure of what it has not seen.
        return ends[(costs + 0.01 * (np.arange(len(ends)) > 0)).argmin()]

    def _minima(self, wants: Sequence[Want], machines: Array, starts: Array) -> tuple[Array, Array]:
        free, unit = self._free, self._span[self._free] / 30

        def settings(points: Array) -> Array:
            full = np.tile(self.low, (len(points), 1))
            full[:, free] += points * unit
            return full

        reach = (self.high - self.low)[free] / unit
        ends, costs = minimise(
            lambda points: self.cost(wants, machines, settings(points)),
            ((starts - self.low)[:, free] / unit).clip(0, reach),
            0 * reach,
            reach,
        )
        return settings(ends).clip(self.low, self.high), costs

    def scan(self, wants: Sequence[Want], machines: Array, centre: Array) -> Scan | None:
        """Along the knob whose best value the machines disagree on most, a point on each side."""
        scans = (self._scan_of(knob, wants, machines, centre) for knob in self._free.tolist())
        return max(
            (each for each in scans if len(each.points)), key=lambda s: s.regret, default=None
        )

    def _scan_of(self, knob: int, wants: Sequence[Want], machines: Array, centre: Array) -> Scan:
        line = np.tile(centre, (2 * len(_SCAN_OFFSETS) + 1, 1))
        line[:, knob] += np.r_[0, -_SCAN_OFFSETS, _SCAN_OFFSETS] * self._span[knob]
        line = line.clip(self.low, self.high)
        beam = self.predict(machines, line)
        merits = merit(wants, beam)
        regret = float(merits.mean(axis=0).min() - merits.min(axis=1).mean())
        loss = np.abs(np.log(beam["peak_width_urad"] / beam["peak_width_urad"][:, :1])).mean(axis=0)
        loss += 10 * (beam["transmission"][:, :1] - beam["transmission"]).mean(axis=0).clip(0)
        sides = np.arange(1, len(line)).reshape(2, -1)
        points = [line[side[np.abs(loss[side] - _SCAN_COST).argmin()]] for side in sides]
        # Knobs act alike on the focus. The one that needs the least travel disturbs the least else.
        travel = max(abs(point[knob] - centre[knob]) for point in points) / self._span[knob]
        points = [point for point in points if point[knob] != centre[knob]]
        return Scan(knob, np.array(points), regret * (1 - 3 * travel))

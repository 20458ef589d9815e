"""Where to go, given some machines that this one might be: the best setting, and the best scan."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ued_autotune.core.beamline import GUN, STEERING
from ued_autotune.core.goal import Goal, Want
from ued_autotune.core.paths import Limits
from ued_autotune.core.units import Array
from ued_autotune.tuning.descent import minimise
from ued_autotune.tuning.machine_model import MachineModel
from ued_autotune.tuning.objective import expected_cost, merit, ramp
from ued_models.gts.head import STEERED

_FAR_STARTS = (0.05, 0.25, 0.5, 0.85)  # of the range of every knob but the steering ones
_TRAVEL_COST = 0.004  # for crossing a knob's whole range: settles knobs that the goal leaves free
_SCAN_COST = 0.35  # a scan's points are this much worse than its centre, where the signal is clear
_LIMIT_SHARE, _LIMIT_STIFFNESS = 0.96, 40.0  # where a coupled limit begins to cost, and how fast
_SPENT_SHARE = 0.005  # of a knob's range: this near to a limit is at it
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
        self._is_free, controls = self.high > self.low, list(gts.site.driven.values())
        self._is_steering = np.isin(controls, STEERING)
        self._is_gun = np.isin(controls, GUN)

    def allows(self, setting: Array) -> bool:
        return bool(((self.low <= setting) & (setting <= self.high)).all())

    def is_steering_spent(self, setting: Array) -> bool:
        room = np.minimum(setting - self.low, self.high - setting) / self._span
        return bool((room[self._is_steering] < _SPENT_SHARE).any())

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
        return self._minima(wants, machines, near[None], self._is_free)[0][0]

    def best_at_first_energy(self, wants: Sequence[Want], machines: Array, near: Array) -> Array:
        """The best setting with the gun as it was at the start, on which alone the energy depends."""
        start = np.where(self._is_gun, self._start, near)
        return self._minima(wants, machines, start[None], self._is_free & ~self._is_gun)[0][0]

    def best_anywhere(self, wants: Sequence[Want], machines: Array, near: Array) -> Array:
        """The best of the minima that are reached from `near` and from across the knobs' ranges."""
        far = self.low + np.outer(_FAR_STARTS, self.high - self.low)
        far = np.where(self._is_steering, near, far)
        # Steering comes second. Else lenses would do it, by making the beam blind to the laser.
        unsteered = [want for want in wants if want.name not in STEERED]
        far = self._minima(unsteered, machines, far, self._is_free & ~self._is_steering)[0]
        far = self._minima(wants, machines, far, self._is_free & self._is_steering)[0]
        ends, costs = self._minima(wants, machines, np.array([near, *far]), self._is_free)
        # A far start must win clearly: the model is less sure of what it has not seen.
        return ends[(costs + 0.01 * (np.arange(len(ends)) > 0)).argmin()]

    def best_hope(self, wants: Sequence[Want], machines: Array, here: Array) -> tuple[Array, float]:
        """The best setting of whichever machine has most to gain by leaving `here`, and that gain."""

        def hope(machine: Array) -> tuple[Array, float]:
            there = self.best_near(wants, machine, here)
            merits = merit(wants, self.predict(machine, np.array([here, there])))[0]
            return there, float(merits[0] - merits[1])

        return max(map(hope, machines[:, None]), key=lambda each: each[1])

    def _minima(
        self, wants: Sequence[Want], machines: Array, starts: Array, is_free: Array
    ) -> tuple[Array, Array]:
        unit = self._span / 30
        ends, costs = minimise(
            lambda points: self.cost(wants, machines, points * unit),
            starts.clip(self.low, self.high) / unit,
            self.low / unit,
            self.high / unit,
            np.flatnonzero(is_free),
        )
        return (ends * unit).clip(self.low, self.high), costs

    def angle_per_pointing(self, machines: Array, setting: Array) -> float:
        """How much more steering turns the beam on the sample than frames show, behind a drift."""
        gts = self._model.gts
        if not (gts.site.camera.r11 and self._is_steering.any()) or gts.unpredicted:
            return 1.0
        moved = setting + 0.01 * self._span * self._is_steering
        beam = self.predict(machines, np.array([setting, moved]))
        seen, place = np.array([np.diff(beam[k]).mean() for k in STEERED]).reshape(2, 2)
        angle = seen - gts.site.camera.r11_per_r12 * place
        return float(np.hypot(*angle) / np.hypot(*seen))

    def scan(self, wants: Sequence[Want], machines: Array, centre: Array) -> Scan | None:
        """Along the knob whose best value the machines disagree on most, a point on each side."""
        free = np.flatnonzero(self._is_free).tolist()
        scans = (self._scan_of(knob, wants, machines, centre) for knob in free)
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

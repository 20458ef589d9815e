"""The tuning strategy: predict, scan what is still in doubt, then confirm."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ued_autotune.core.beam import MEASURED, UNSEEN
from ued_autotune.core.errors import InputError
from ued_autotune.core.goal import SHIFTS, Goal, Want
from ued_autotune.core.history import Outcome, Visit
from ued_autotune.core.units import Array
from ued_autotune.tuning.machine_model import MachineModel
from ued_autotune.tuning.objective import merit, miss
from ued_autotune.tuning.planner import Planner
from ued_autotune.tuning.posterior import Posterior
from ued_models.gts.model import GtsModel

FIRST_FRAMES = 32
_FRAMES, _MORE_FRAMES, _MOST_FRAMES = 20, 60, 440
_SEEN = (*MEASURED, "divergence_urad")
_READY_TO_SCAN = 0.3  # cost that another prediction may still gain when the scans begin
_WORTH_A_SCAN, _WORTH_A_MOVE = 0.015, 0.02
_MOST_SCANS, _MOST_CONFIRMATIONS = 4, 8
_SURE_SIGMAS = 2.0


class Measure(NamedTuple):
    """Go to `knobs` and take `frames`; if the machine is there already, take that many more."""

    knobs: dict[str, float]
    frames: int
    stage: str
    scanned_knob: str = ""
    predicted: dict[str, float] = {}  # noqa: RUF012


class Finish(NamedTuple):
    outcome: Outcome
    reason: str


class Tuner:
    """Call `decide` with all visits so far, the starting setting first."""

    def __init__(self, gts: GtsModel, goal: Goal, start: Visit, max_settings: int) -> None:
        self._site, self._goal, self._max_settings = gts.site, goal, max_settings
        self.posterior = Posterior(MachineModel(gts))
        self._planner = Planner(self.posterior, goal, _array(start.knobs))
        self._optimum = _array(start.knobs)
        self._scan_points: list[tuple[str, Array]] = []
        self._scans = 0
        self._wants: list[Want] = []
        self._ending: Finish | None = None

    def decide(self, visits: Sequence[Visit]) -> Measure | Finish:
        if self._ending:
            return self._ending
        self.posterior.update(visits)
        self._wants = [self._resolved(want, visits[0]) for want in self._goal.wants]
        self._optimum = self._planner.best(
            self._wants, self._optimum, widely=visits[-1].stage != "confirm"
        )
        if len(visits) == 1 and visits[0].frames <= FIRST_FRAMES:
            self._refuse_if_unreachable(visits[0])
        proposal = self._next(visits)
        if isinstance(proposal, Finish):
            return self._end_on_best(visits, proposal)
        # One setting is held back, for the way back to the best.
        room = self._max_settings - len(visits) - 1
        if proposal.knobs != visits[-1].knobs and room < 1:
            return self._end_on_best(
                visits,
                Finish("best_effort", f"stopped at the limit of {self._max_settings} settings"),
            )
        return proposal

    def predicted(self, knobs: dict[str, float]) -> dict[str, float]:
        beam = self._planner.predict(_array(knobs)[None])
        return {name: float(beam[name].mean()) for name in (*_SEEN, *UNSEEN, *SHIFTS)}

    def _resolved(self, want: Want, start: Visit) -> Want:
        if want.kind != "keep":
            return want
        # The starting beam is wide and reads poorly; the later, sharp ones pin its value down too.
        return Want.at(want.name, self.predicted(start.knobs)[want.name])

    def _refuse_if_unreachable(self, start: Visit) -> None:
        """Refuse only what hardly any machine in the posterior could do."""
        bounds = [want for want in self._wants if want.kind in ("value", "range")]
        if self._is_within(bounds, self._optimum, slice(None), 0.0):
            return
        for member in range(0, len(self.posterior.members), 4):
            one = slice(member, member + 1)
            if self._is_within(bounds, self._planner.best(bounds, self._optimum, one), one, 0.5):
                return
        nearest = self.predicted(self._knobs(self._optimum))
        missed = [want for want in bounds if miss(want, nearest[want.name]) > 0]
        if all(want in self._resolved_defaults(start) for want in missed):
            return  # nothing that the user asked for is at fault: get as near as the machine allows
        raise InputError(
            f"the goal cannot be reached: wanted {', '.join(map(str, missed))}; the nearest within the"
            f" limits is {', '.join(f'{want.name} = {nearest[want.name]:.4g}' for want in missed)}"
        )

    def _resolved_defaults(self, start: Visit) -> list[Want]:
        return (
            [self._resolved(want, start) for want in Goal().wants] if self._goal == Goal() else []
        )

    def _is_within(self, wants: list[Want], setting: Array, members: slice, slack: float) -> bool:
        beam = self._planner.predict(setting[None], members)
        return all(miss(want, beam[want.name].mean()) <= slack for want in wants)

    def _next(self, visits: Sequence[Visit]) -> Measure | Finish:
        here = visits[-1]
        if self._scan_points:
            knob, point = self._scan_points.pop()
            return self._measure(point, "scan", knob)
        if not here.beam.ok:
            return self._search(visits)
        has_merit = any(want.kind in ("min", "max") for want in self._wants)
        gain = self._gain(here)
        if (
            not self._scans
            and gain > _READY_TO_SCAN
            and sum(v.stage == "predict" for v in visits) < 4
        ):
            return self._measure(self._optimum, "predict")
        scan = self._planner.scan(self._wants, self._optimum) if has_merit else None
        has_room = self._max_settings - len(visits) >= 4 and self._scans < _MOST_SCANS
        if scan and has_room and (not self._scans or scan.regret > _WORTH_A_SCAN):
            self._scans += 1
            self._scan_points = [
                (list(self._site.knobs)[scan.knob], point) for point in scan.points
            ]
            return self._next(visits)
        return self._confirm(visits, gain)

    def _search(self, visits: Sequence[Visit]) -> Measure:
        """No pattern here. After the likeliest place has failed too, trust one member at a time."""
        failures = sum(not visit.beam.ok for visit in visits[1:])
        member = 5 * failures % len(self.posterior.members)
        target = (
            self._planner.best(self._wants, self._optimum, slice(member, member + 1))
            if failures
            else self._optimum
        )
        return self._measure(target, "search")

    def _gain(self, here: Visit) -> float:
        """What moving to the optimum is expected to gain: in merit, or in a bound that is broken here."""
        beam = self._planner.predict(np.array([_array(here.knobs), self._optimum]))
        merits = merit(self._wants, beam).mean(axis=0)
        misses = [
            miss(want, beam[want.name].mean(axis=0)).clip(0)
            for want in self._wants
            if want.kind in ("value", "range")
        ]
        return float(merits[0] - merits[1] + 0.02 * sum(each[0] - each[1] for each in misses))

    def _confirm(self, visits: Sequence[Visit], gain: float) -> Measure | Finish:
        here, setting = visits[-1], _array(visits[-1].knobs)
        is_allowed = (setting >= self._planner.low).all() and (setting <= self._planner.high).all()
        margins = self._margins(here)
        worst, doubt = max(
            margins.values(), key=lambda m: m[0] + _SURE_SIGMAS * m[1], default=(-1.0, 0.0)
        )
        is_sure = worst + _SURE_SIGMAS * doubt < 0
        # Past the middle of the tolerance, a small move is quicker than the frames that would settle it.
        is_off = any(m > -0.35 and m + 1 > 2 * d for m, d in margins.values()) and not is_sure
        can_improve = float(
            np.diff(self._planner.cost(self._wants, np.array([self._optimum, setting])))[0]
        )
        may_move = sum(visit.stage == "confirm" for visit in visits) < _MOST_CONFIRMATIONS
        if may_move and (
            not is_allowed or gain > _WORTH_A_MOVE or (is_off and can_improve > _WORTH_A_MOVE)
        ):
            return self._measure(self._optimum, "confirm", frames=_MORE_FRAMES)
        if (
            not is_sure
            and worst < _SURE_SIGMAS * doubt
            and here.frames < _MOST_FRAMES
            and doubt > 0.12
        ):
            return Measure(here.knobs, _MORE_FRAMES, here.stage)
        if missed := [str(want) for want, (m, _) in margins.items() if m > 0]:
            return Finish("best_effort", f"could not reach {', '.join(missed)}")
        return Finish("reached", "the goal is met, and no move is expected to improve on it")

    def _margins(self, visit: Visit) -> dict[Want, tuple[float, float]]:
        """For each value or range: the miss at this visit and its doubt, in tolerances."""
        beam, margins = self._planner.predict(_array(visit.knobs)[None]), {}
        for want in self._wants:
            if want.kind in ("value", "range"):
                value, error = beam[want.name].mean(), beam[want.name].std()
                if want.name in _SEEN and not (
                    want.name == "energy_spread_rel" and visit.beam.energy_spread_is_bound
                ):
                    # The model pools every frame so far, but may not contradict those taken here.
                    measured, reach = (
                        getattr(visit.beam, want.name),
                        _SURE_SIGMAS * visit.beam.error(want.name),
                    )
                    value = np.clip(value, measured - reach, measured + reach)
                else:
                    error = 0.0  # more frames would not help
                margins[want] = float(miss(want, value)), float(error / want.tolerance)
        return margins

    def _end_on_best(self, visits: Sequence[Visit], ending: Finish) -> Measure | Finish:
        scores = [self._score(visit) for visit in visits]
        best = int(np.argmin(scores))
        # Scores are noisy, and a setting that was confirmed is worth more than one that was glimpsed.
        if scores[best] >= scores[-1] - (0.08 if ending.outcome == "reached" else 0.0):
            return ending
        if visits[best].knobs == visits[0].knobs:
            self._ending = Finish(
                "restored", f"no setting was better than the start: {ending.reason}"
            )
        elif ending.outcome == "reached":
            self._ending = Finish(
                "best_effort", "an earlier setting measured better than the model's best"
            )
        else:
            self._ending = ending
        return Measure(
            visits[best].knobs, _MORE_FRAMES, "return", "", self.predicted(visits[best].knobs)
        )

    def _score(self, visit: Visit) -> float:
        """The cost by what was measured there, and by the model only for what cannot be."""
        setting = _array(visit.knobs)
        if not visit.beam.ok:
            return 1e6 if visit.stage == "start" else math.inf
        beam = self.predicted(visit.knobs) | {
            name: getattr(visit.beam, name) for name in _SEEN if name != "energy_spread_rel"
        }
        outside = ((setting < self._planner.low) | (setting > self._planner.high)).any()
        misses = sum(
            min(max(m, 0.0), 1.0) * 0.3 + 0.2 * math.log1p(max(m, 0.0))
            for m, _ in self._margins(visit).values()
        )
        return (
            float(merit(self._wants, {name: np.array(value) for name, value in beam.items()}))
            + misses
            + 100.0 * outside
        )

    def _measure(
        self, setting: Array, stage: str, knob: str = "", frames: int = _FRAMES
    ) -> Measure:
        knobs = self._knobs(setting)
        return Measure(knobs, frames, stage, knob, self.predicted(knobs))

    def _knobs(self, setting: Array) -> dict[str, float]:
        """Rounded well below each knob's tolerance, so that people can read and type the values."""
        digits = [1 - math.floor(math.log10(spec.tolerance)) for spec in self._site.knobs.values()]
        rounded = np.array(
            [round(value, n) for value, n in zip(setting.tolist(), digits, strict=True)]
        )
        return dict(
            zip(
                self._site.knobs,
                rounded.clip(self._planner.low, self._planner.high).tolist(),
                strict=True,
            )
        )


def _array(knobs: dict[str, float]) -> Array:
    return np.array(list(knobs.values()))

"""The tuning strategy: predict, scan what is still in doubt, then confirm."""

from collections.abc import Sequence

import numpy as np

from ued_autotune.core.errors import InputError
from ued_autotune.core.goal import ENERGY_TOLERANCE_REL, KEEP_ENERGY, PROPERTIES, SHIFTS, Goal, Want
from ued_autotune.core.history import Visit
from ued_autotune.core.paths import Limits
from ued_autotune.core.units import Array
from ued_autotune.tuning import judgement
from ued_autotune.tuning.aims import Aims, steered_among
from ued_autotune.tuning.decisions import Finish, Measure
from ued_autotune.tuning.ending import best_ending, owning_up
from ued_autotune.tuning.judgement import SURE_SIGMAS, Judge, missed_among
from ued_autotune.tuning.machine_model import MachineModel
from ued_autotune.tuning.objective import WIDEST_READABLE_URAD, merit, miss
from ued_autotune.tuning.planner import Planner, Scan
from ued_autotune.tuning.posterior import Belief, Posterior

FIRST_FRAMES = 32
_FRAMES, _MORE_FRAMES, _MOST_FRAMES = 20, 60, 440
# With the steering spent, each µrad of pointing can cost 2% of width, so it is measured closely.
_MORE_FRAMES_IF_SPENT, _MOST_FRAMES_IF_SPENT = 300, 900
# A machine that is remembered needs so few settings that each must pin down the pointing.
_FRAMES_IF_REMEMBERED, _PRICE_IF_REMEMBERED = 120, 0.06
_READY_TO_SCAN = 0.3  # cost that another prediction may still gain when the scans begin
_WORTH_A_SCAN, _WORTH_A_MOVE, _PRICE_OF_CAUTION = 0.015, 0.02, 0.03
_WORTH_A_RETRY = 0.003  # where a move would turn a miss into a hit
_WORTH_A_LONG_SHOT, _MOST_LONG_SHOTS, _ONE_MEMBER_IN = 0.12, 3, 4
_MOST_PREDICTIONS, _MOST_SCANS, _MOST_CONFIRMATIONS = 4, 4, 8
_MOST_FORESEEN_FAILURES, _FAR_MISS = 2, 1.0
_ROOM_FOR_A_DETOUR = 6  # settings
_MOST_FAILURES, _MOST_RELAPSES = 10, 6  # before and after a pattern has been seen
_MOST_REFERENCES, _ENERGY_DOUBT_REL = 3, 0.3 * ENERGY_TOLERANCE_REL
_MOST_NARROWING = 3.0  # of the tolerance for pointing: no more than frames can settle


class Tuner:
    """Call `decide` with all visits so far, the starting setting first.

    It keeps two optima. The bold one is the best for the mean machine: that is where there is
    most to learn. The careful one is the best for all machines still possible: it ends there.
    """

    def __init__(
        self,
        model: MachineModel,
        goal: Goal,
        start: Visit,
        max_settings: int,
        limits: Limits,
        remembered: Belief | None = None,
    ) -> None:
        unknown = [*model.gts.unpredicted, *(SHIFTS if model.gts.unpredicted else ())]
        if asked := [want.name for want in goal.wants if want.name in unknown]:
            raise InputError(f"this model, from machine data alone, cannot predict {asked[0]}")
        self._site, self._goal, self._max_settings = model.gts.site, goal, max_settings
        self.posterior, self._limits, self._here = Posterior(model, remembered), limits, start.knobs
        self._planner = Planner(model, goal, start.setting, limits)
        self._bold = self._careful = start.setting
        self._scan_points: list[tuple[str, Array]] = []
        self._scans, self._narrowing = 0, 1.0
        self._wants: list[Want] = []
        self._ending: Finish | None = None
        self._changes = 0  # between centring the beam and not
        self._since = 1  # the visits before this one were made for other aims

    def decide(self, visits: Sequence[Visit]) -> Measure | Finish:
        if self._ending:
            return self._ending
        is_first, self._here = not self._wants, visits[-1].knobs
        self.posterior.update(visits)
        if not is_first:
            ratio = self._planner.angle_per_pointing(self.posterior.narrowed(0.0), self._bold)
            self._narrowing = min(max(ratio, 1.0), _MOST_NARROWING)
        self._aims = Aims(self._planner, self.posterior.members, visits[0], self._narrowing)
        self._plan(visits)
        # The default goal is nobody's mistake: get as near to it as the machine allows.
        if is_first and self._goal != Goal.of(self._site):
            judgement.refuse_if_unreachable(
                self._planner, self._wants, self.posterior.members, self._bold
            )
        proposal = self._propose(visits)
        if self._cannot_centre(visits, proposal) or self._can_centre_after_all(visits, proposal):
            self._changes += 1
            self._since, self._scans, self._scan_points = len(visits), 0, []
            self._plan(visits)
            proposal = self._propose(visits)
        # One setting is held back, for the way back to the best.
        is_last = len(visits) + 1 >= self._max_settings
        if isinstance(proposal, Measure) and is_last and proposal.knobs != visits[-1].knobs:
            proposal = Finish(
                "best_effort", f"stopped at the limit of {self._max_settings} settings"
            )
        return self._end_on_best(visits, proposal) if isinstance(proposal, Finish) else proposal

    def _plan(self, visits: Sequence[Visit]) -> None:
        self._wants = (self._aims.of if self._centres else self._aims.without_centring)(self._goal)
        if not self._scan_points:
            is_settled = visits[-1].stage == "confirm" and len(visits) > self._since
            search = self._planner.best_near if is_settled else self._planner.best_anywhere
            self._bold = search(self._wants, self.posterior.narrowed(0.0), self._bold)
            self._careful = self._planner.best_near(self._wants, self.posterior.members, self._bold)

    def _propose(self, visits: Sequence[Visit]) -> Measure | Finish:
        proposal, here = self._next(visits), visits[-1]
        if (
            isinstance(proposal, Measure)
            and proposal.knobs == here.knobs
            and here.frames >= self._most_frames
        ):
            trouble = "" if here.beam.ok else f", and the frames read: {here.beam.status}"
            return Finish("best_effort", f"it has no other setting to try{trouble}")
        return proposal

    def _cannot_centre(self, visits: Sequence[Visit], proposal: Measure | Finish) -> bool:
        """The steering is spent, and the lenses would do the rest only on a beam too wide to read."""
        steered = steered_among(self._wants)
        if not (self._centres and steered and self._planner.is_steering_spent(self._bold)):
            return False
        foreseen = sum(
            not v.beam.ok
            and v.stage in ("predict", "confirm")
            and v.predicted.get("peak_width_urad", 0.0) > 0.9 * WIDEST_READABLE_URAD
            for v in visits[self._since :]
        )
        if foreseen >= _MOST_FORESEEN_FAILURES:
            return True
        if isinstance(proposal, Measure) or proposal.outcome == "reached":
            return False
        return self._steering_miss(self._bold) > _FAR_MISS

    def _can_centre_after_all(self, visits: Sequence[Visit], proposal: Measure | Finish) -> bool:
        """Asked once, when sharp beams have taught the model more than it knew on giving up."""
        has_room = self._max_settings - len(visits) >= _ROOM_FOR_A_DETOUR
        if self._changes != 1 or isinstance(proposal, Measure) or not has_room:
            return False
        wants, machine = self._aims.of(self._goal), self.posterior.narrowed(0.0)
        best = self._planner.best_anywhere(wants, machine, self._bold)
        return self._steering_miss(best) < 0

    def _steering_miss(self, setting: Array) -> float:
        beam = self._planner.predict(self.posterior.narrowed(0.0), setting[None])
        steered = steered_among(self._aims.of(self._goal))
        return max(miss(want, beam[want.name]).item() for want in steered)

    def outlook(self) -> tuple[dict[str, float], dict[str, float]]:
        """Where it expects to end, as far as it knows now, and the beam once its doubts are gone."""
        knobs = self._measure(self._bold, "predict").knobs
        return knobs, self.predicted(knobs, doubt=0.0)

    def predicted(self, knobs: dict[str, float], doubt: float = 1.0) -> dict[str, float]:
        beam = self._planner.predict(
            self.posterior.narrowed(doubt), np.array([list(knobs.values())])
        )
        return {name: float(beam[name].mean()) for name in PROPERTIES}

    def _next(self, visits: Sequence[Visit]) -> Measure | Finish:
        here, remembers = visits[-1], self.posterior.remembers
        if self._scan_points:
            knob, point = self._scan_points.pop()
            return self._measure(
                point, "scan", knob, _FRAMES_IF_REMEMBERED if remembers else _FRAMES
            )
        if not here.beam.ok:
            return self._search(visits)
        may_predict = not self._scans and self._count("predict", visits) < _MOST_PREDICTIONS
        if may_predict and self._gain(here.setting, self._bold, 0.0) > _READY_TO_SCAN:
            return self._measure(self._short_of_bold(), "predict")
        if reference := self._reference(visits):
            return reference
        if remembers and here.frames < _FRAMES_IF_REMEMBERED:
            frames = _FRAMES_IF_REMEMBERED - here.frames
            return Measure(here.knobs, frames, here.stage, here.predicted)
        has_merit = any(want.kind in ("min", "max") for want in self._wants)
        has_room = self._max_settings - len(visits) >= 4 and self._scans < _MOST_SCANS
        scan = (
            has_merit
            and has_room
            and self._planner.scan(self._wants, self.posterior.members, self._bold)
        )
        if scan and self._is_worth(scan, visits):
            self._scans += 1
            points, seen = list(scan.points), np.array([v.setting[scan.knob] for v in visits])
            if remembers:  # one point updates it: the one that is most news
                points = [max(points, key=lambda point: np.abs(seen - point[scan.knob]).min())]
            self._scan_points = [(list(self._site.knobs)[scan.knob], point) for point in points]
            return self._next(visits)
        return self._confirm(visits)

    def _reference(self, visits: Sequence[Visit]) -> Measure | None:
        """A start that was too wide to show the energy to be kept is seen again, in focus."""
        taken = [visit.knobs for visit in visits if visit.stage == "reference"]
        if (
            KEEP_ENERGY not in self._goal.wants
            or len(taken) >= _MOST_REFERENCES
            or self._max_settings - len(visits) < _ROOM_FOR_A_DETOUR
            or self._aims.energy_doubt_rel < _ENERGY_DOUBT_REL
        ):
            return None
        in_focus = self._aims.without_centring(Goal.of(self._site))
        setting = self._planner.best_at_first_energy(
            [want for want in in_focus if want.name != "energy_mev"],
            self.posterior.narrowed(0.4),
            self._bold,
        )
        order = self._measure(setting, "reference", frames=_MORE_FRAMES)
        return None if order.knobs in (*taken, self._here) else order

    def _is_worth(self, scan: Scan, visits: Sequence[Visit]) -> bool:
        remembers = self.posterior.remembers
        if not (self._scans or remembers) or scan.regret > _WORTH_A_SCAN:
            return True
        # Scans lie about the bold setting, so they also show its edges. But no knob shows them twice.
        is_new = list(self._site.knobs)[scan.knob] not in [v.scanned_knob for v in visits]
        price = _PRICE_IF_REMEMBERED if remembers else _PRICE_OF_CAUTION
        return is_new and self._gain(self._careful, self._bold, 0.0) > price

    def _short_of_bold(self) -> Array:
        """A long step stops short of the edges, such as the emission limit, that it has not seen yet."""
        return self._planner.best_near(self._wants, self.posterior.narrowed(0.4), self._bold)

    def _search(self, visits: Sequence[Visit]) -> Measure | Finish:
        """No pattern here. After the likeliest place has failed too, trust one member at a time."""
        failures = sum(not visit.beam.ok for visit in visits[self._since :])
        if not failures:
            return self._measure(self._short_of_bold(), "search")
        seen = [visit for visit in visits if visit.beam.ok]
        if failures >= (_MOST_RELAPSES if seen else _MOST_FAILURES):
            return Finish("best_effort", f"{failures} settings showed no usable pattern")
        member = self.posterior.members[5 * failures % len(self.posterior.members), None]
        target = self._planner.best_near(self._wants, member, self._bold)
        # The model has just been wrong: each failure halves the step from the sharpest beam seen.
        if seen:
            safe = min(seen, key=lambda visit: visit.beam.peak_width_urad).setting
            target = safe + (target - safe) / 2**failures
        return self._measure(target, "search")

    def _gain(self, origin: Array, target: Array, doubt: float) -> float:
        """What the move is expected to gain: in merit, or on a bound that is broken at `origin`."""
        beam = self._planner.predict(self.posterior.narrowed(doubt), np.array([origin, target]))
        costs = merit(self._wants, beam).mean(axis=0)
        for want in judgement.bounds_among(self._wants):
            costs += _WORTH_A_MOVE * miss(want, beam[want.name].mean(axis=0)).clip(0)
        return float(costs[0] - costs[1])

    def _confirm(self, visits: Sequence[Visit]) -> Measure | Finish:
        here, members = visits[-1], self.posterior.members
        margins = self._judge(visits).margins(here)
        unsure = [each for each in margins.values() if each.miss + SURE_SIGMAS * each.doubt > 0]
        missed = missed_among(margins)
        # Well off the middle, a small move is quicker than the frames that would settle it.
        is_off = any(each.miss > -0.25 and each.miss + 1 > 2 * each.doubt for each in unsure)
        there, now = self._planner.cost(
            self._wants, members, np.array([self._careful, here.setting])
        )
        should_move = (
            not self._planner.allows(here.setting)
            or here.stage == "scan"  # which keeps no margin from the bounds
            or self._gain(here.setting, self._careful, 1.0) > _WORTH_A_MOVE
            or (is_off and now - there > (_WORTH_A_RETRY if missed else _WORTH_A_MOVE))
        )
        frames = self._as_sure_as(_MORE_FRAMES_IF_SPENT if self._is_spent else _MORE_FRAMES)
        move = self._measure(self._careful, "confirm", frames=frames)
        if (
            should_move
            and move.knobs != here.knobs
            and self._count("confirm", visits) < _MOST_CONFIRMATIONS
        ):
            return move
        frames_would_help = any(each.doubt > max(0.12, each.miss / SURE_SIGMAS) for each in unsure)
        if frames_would_help and here.frames < self._most_frames:
            return Measure(here.knobs, move.frames, here.stage, here.predicted)
        if missed:
            return Finish("best_effort", f"could not reach {missed}")
        reached = Finish("reached", "the goal is met, and no move is expected to improve on it")
        return self._long_shot(visits) or reached

    def _long_shot(self, visits: Sequence[Visit]) -> Measure | None:
        """Where a machine that is still possible does far better than here: one visit tells."""
        tried = sum(v.stage == "scan" and not v.scanned_knob for v in visits)
        if (
            self.posterior.remembers
            or tried >= _MOST_LONG_SHOTS
            or self._count("confirm", visits) + 2 > _MOST_CONFIRMATIONS  # for the way back
            or self._max_settings - len(visits) < _ROOM_FOR_A_DETOUR
        ):
            return None
        members = self.posterior.members[tried::_ONE_MEMBER_IN]
        there, gain = self._planner.best_hope(self._wants, members, visits[-1].setting)
        order = self._measure(there, "scan", frames=_MORE_FRAMES)
        return order if gain > _WORTH_A_LONG_SHOT and order.knobs != self._here else None

    def _count(self, stage: str, visits: Sequence[Visit]) -> int:
        return sum(visit.stage == stage for visit in visits[self._since :])

    @property
    def _centres(self) -> bool:
        return self._changes % 2 == 0

    @property
    def _is_spent(self) -> bool:
        return self._centres and self._planner.is_steering_spent(self._careful)

    @property
    def _most_frames(self) -> int:
        return self._as_sure_as(_MOST_FRAMES_IF_SPENT if self._is_spent else _MOST_FRAMES)

    def _as_sure_as(self, frames: int) -> int:
        return round(frames * self._narrowing**2)

    def _judge(self, visits: Sequence[Visit]) -> Judge:
        return Judge(self._planner, self._wants, self.posterior.members, visits)

    def _end_on_best(self, visits: Sequence[Visit], ending: Finish) -> Measure | Finish:
        judge = self._judge(visits)
        best, ending = best_ending(judge, ending)
        if not self._centres:
            steering = judge._replace(wants=steered_among(self._aims.of(self._goal)))
            ending = owning_up(steering, best, ending)
        if best is visits[-1]:
            return ending
        self._ending = ending
        return Measure(best.knobs, _MORE_FRAMES, "return", self.predicted(best.knobs))

    def _measure(
        self, setting: Array, stage: str, knob: str = "", frames: int = _FRAMES
    ) -> Measure:
        """As far towards `setting` as the coupled limits allow."""
        here, specs = np.array(list(self._here.values())), self._site.knobs
        for share in (1.0, 0.95, 0.8, 0.6, 0.3):
            wanted = zip(specs.values(), setting + (1 - share) * (here - setting), strict=True)
            values = np.clip(
                [spec.rounded(v) for spec, v in wanted], self._planner.low, self._planner.high
            )
            knobs = dict(zip(specs, values.tolist(), strict=True))
            if self._limits.allows_move(self._here, knobs):
                break
        return Measure(knobs, frames, stage, self.predicted(knobs), knob)

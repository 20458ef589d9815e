"""What the tuner aims at: the goal's wants, as far as frames can settle and the machine allows."""

import math
from collections.abc import Sequence

import numpy as np

from ued_autotune.core.goal import ENERGY_TOLERANCE_REL, KEEP_ENERGY, Goal, Want
from ued_autotune.core.history import Visit
from ued_autotune.core.units import Array
from ued_autotune.tuning.judgement import SURE_SIGMAS, as_frames_allow
from ued_autotune.tuning.objective import POINTING
from ued_autotune.tuning.planner import Planner

_LEAST_SHARE = 2 / 3  # of the energy's tolerance, however much its first value is in doubt


class Aims:
    """`start` is the first visit, and `machines` are those that this one might be."""

    def __init__(self, planner: Planner, machines: Array, start: Visit, narrowing: float) -> None:
        beam = planner.predict(machines, start.setting[None])
        # The starting beam is wide and reads poorly; the later, sharp ones pin its values down too.
        self._first = {
            name: as_frames_allow(name, float(beam[name].mean()), start)
            for name in ("energy_mev", *POINTING)
        }
        self.energy_doubt_rel = float(np.log(beam["energy_mev"]).std())
        self._narrowing = narrowing

    def of(self, goal: Goal) -> list[Want]:
        return [self._resolved(want) for want in goal.wants]

    def without_centring(self, goal: Goal) -> list[Want]:
        """The pointing need only stay as near to what is wanted as it was at the start."""
        steered = steered_among(goal.wants)
        off_urad = math.hypot(*(self._first[want.name] - want.middle for want in steered))
        return [
            want.narrowed(want.tolerance / max(off_urad, want.tolerance))
            if want in steered
            else self._resolved(want)
            for want in goal.wants
        ]

    def _resolved(self, want: Want) -> Want:
        if want == KEEP_ENERGY:
            share = 1 - SURE_SIGMAS * self.energy_doubt_rel / ENERGY_TOLERANCE_REL
            return Want.at(want.name, self._first[want.name]).narrowed(1 / max(share, _LEAST_SHARE))
        return want.narrowed(self._narrowing) if steered_among([want]) else want


def steered_among(wants: Sequence[Want]) -> list[Want]:
    return [want for want in wants if want.kind == "value" and want.name in POINTING]

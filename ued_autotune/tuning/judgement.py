"""How well a goal is met: whether it can be, and how a setting that was visited measures up."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ued_autotune.core.errors import InputError
from ued_autotune.core.goal import PROPERTIES, Want
from ued_autotune.core.history import Visit
from ued_autotune.core.units import Array
from ued_autotune.tuning.objective import merit, miss
from ued_autotune.tuning.planner import Planner
from ued_autotune.tuning.posterior import energy_room_rel, observation

SURE_SIGMAS, _BEST_OF_MANY_SIGMAS = 2.0, 3.0
_HOPEFUL_MACHINES = 8
_ENERGY_WEIGHT = 8.0  # the energy is the last to be given up


class Margin(NamedTuple):
    """In tolerances: how far outside what is wanted (negative: inside), and the doubt of that."""

    miss: float
    doubt: float


def bounds_among(wants: Sequence[Want]) -> list[Want]:
    return [want for want in wants if want.kind in ("value", "range")]


def refuse_if_unreachable(
    planner: Planner, wants: Sequence[Want], machines: Array, nearest: Array
) -> None:
    """Refuse only what none of several possible machines could come close to."""
    bounds = bounds_among(wants)

    def missed(these: Array, setting: Array, slack: float) -> dict[Want, float]:
        beam = planner.predict(these, setting[None])
        values = {want: float(beam[want.name].mean()) for want in bounds}
        return {want: value for want, value in values.items() if miss(want, value) > slack}

    if not (misses := missed(machines.mean(axis=0)[None], nearest, 0.0)):
        return
    for machine in machines[:: len(machines) // _HOPEFUL_MACHINES, None]:
        if not missed(machine, planner.best_near(bounds, machine, nearest), 0.5):
            return
    found = ", ".join(f"{want.name} = {value:.4g}" for want, value in misses.items())
    raise InputError(
        f"the goal cannot be reached: wanted {', '.join(map(str, misses))};"
        f" the nearest within the limits is {found}"
    )


def as_frames_allow(name: str, predicted: float, visit: Visit) -> float:
    """The model pools every frame so far, but may not contradict those taken at this setting."""
    if not _is_measured(name, visit):
        return predicted
    measured = getattr(visit.beam, name)
    room = measured * energy_room_rel(visit.beam) if name == "energy_mev" else 0.0
    reach = SURE_SIGMAS * math.hypot(visit.beam.error(name), room)
    return float(np.clip(predicted, measured - reach, measured + reach))


def missed_among(margins: Mapping[Want, Margin]) -> str:
    return ", ".join(str(want) for want, each in margins.items() if each.miss > 0)


class Judge(NamedTuple):
    """Judges any of `visits`, by what was measured there, and by the model for what cannot be."""

    planner: Planner
    wants: Sequence[Want]
    machines: Array
    visits: Sequence[Visit]

    def margins(self, visit: Visit) -> dict[Want, Margin]:
        beam, found = self.planner.predict(self.machines, visit.setting[None]), {}
        for want in bounds_among(self.wants):
            value = float(beam[want.name].mean())
            doubt = 0.0  # more frames settle only what frames show
            if _is_measured(want.name, visit):
                value, doubt = as_frames_allow(want.name, value, visit), beam[want.name].std()
            if want.name == "transmission":
                value = min(value, _most_transmission(visit, self.visits))
            found[want] = Margin(float(miss(want, value)), float(doubt / want.tolerance))
        return found

    def score(self, visit: Visit) -> float:
        """The visit's cost."""
        if not visit.beam.ok:
            return 1e6 if visit.stage == "start" else math.inf
        beam = {
            name: np.array(getattr(visit.beam, name) if _is_measured(name, visit) else each.mean())
            for name, each in self.planner.predict(self.machines, visit.setting[None]).items()
        }
        penalty = sum(
            (_ENERGY_WEIGHT if want.name == "energy_mev" else 1.0)
            * (0.3 * min(each.miss, 1.0) + 0.2 * math.log1p(each.miss))
            for want, each in self.margins(visit).items()
            if each.miss > 0
        )
        is_allowed = self.planner.allows(visit.setting)
        return float(merit(self.wants, beam)) + penalty + 100.0 * (not is_allowed)


def _most_transmission(visit: Visit, visits: Sequence[Visit]) -> float:
    """Whatever the model says, charge is lost if another setting gave more signal for its own."""
    (value, error), *others = (
        (log[-1], doubt[-1]) for log, doubt in (observation(v.beam) for v in (visit, *visits))
    )
    most = max(log - _BEST_OF_MANY_SIGMAS * doubt for log, doubt in others)
    return math.exp(min(value + SURE_SIGMAS * error - most, 0.0))


def _is_measured(name: str, visit: Visit) -> bool:
    is_bound = name == "energy_spread_rel" and visit.beam.energy_spread_is_bound
    return (
        name in PROPERTIES and math.isfinite(getattr(visit.beam, name, math.nan)) and not is_bound
    )

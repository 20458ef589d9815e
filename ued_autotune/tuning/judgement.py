"""How well a goal is met: whether it can be, and how a setting that was visited measures up."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ued_autotune.core.errors import InputError
from ued_autotune.core.goal import PROPERTIES, Want
from ued_autotune.core.history import Visit
from ued_autotune.core.units import Array
from ued_autotune.tuning.objective import merit, miss
from ued_autotune.tuning.planner import Planner
from ued_autotune.tuning.posterior import energy_room_rel, observation

SURE_SIGMAS = 2.0
_HOPEFUL_MACHINES = 8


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


def margins(
    planner: Planner, wants: Sequence[Want], machines: Array, visit: Visit, visits: Sequence[Visit]
) -> dict[Want, Margin]:
    beam, found = planner.predict(machines, visit.setting[None]), {}
    for want in bounds_among(wants):
        value = float(beam[want.name].mean())
        doubt = 0.0  # more frames settle only what frames show
        if _is_measured(want.name, visit):
            value, doubt = as_frames_allow(want.name, value, visit), beam[want.name].std()
        if want.name == "transmission":
            value = min(value, _most_transmission(visit, visits))
        found[want] = Margin(float(miss(want, value)), float(doubt / want.tolerance))
    return found


def _most_transmission(visit: Visit, visits: Sequence[Visit]) -> float:
    """Whatever the model says, charge is lost if another setting gave more signal for its own."""
    (value, error), *others = (
        (log[-1], SURE_SIGMAS * doubt[-1])
        for log, doubt in (observation(v.beam) for v in (visit, *visits))
    )
    return math.exp(min(value + error - max(log - doubt for log, doubt in others), 0.0))


def score(
    planner: Planner, wants: Sequence[Want], machines: Array, visit: Visit, visits: Sequence[Visit]
) -> float:
    """A visit's cost by what was measured there, and by the model only for what cannot be."""
    if not visit.beam.ok:
        return 1e6 if visit.stage == "start" else math.inf
    beam = {
        name: np.array(getattr(visit.beam, name) if _is_measured(name, visit) else values.mean())
        for name, values in planner.predict(machines, visit.setting[None]).items()
    }
    misses = [
        max(each.miss, 0.0) for each in margins(planner, wants, machines, visit, visits).values()
    ]
    penalty = sum(0.3 * min(each, 1.0) + 0.2 * math.log1p(each) for each in misses)
    return float(merit(wants, beam)) + penalty + 100.0 * (not planner.allows(visit.setting))


def _is_measured(name: str, visit: Visit) -> bool:
    is_bound = name == "energy_spread_rel" and visit.beam.energy_spread_is_bound
    return (
        name in PROPERTIES and math.isfinite(getattr(visit.beam, name, math.nan)) and not is_bound
    )

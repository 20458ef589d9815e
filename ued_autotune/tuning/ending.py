"""Where a run ends, and what it may claim there."""

from collections.abc import Sequence

import numpy as np

from ued_autotune.core.goal import Want
from ued_autotune.core.history import Visit
from ued_autotune.tuning.decisions import Finish
from ued_autotune.tuning.judgement import Judge, missed_among

_SCORE_NOISE, _WIDER_THAN_START = 0.08, 10.0


def best_ending(judge: Judge, ending: Finish) -> tuple[Visit, Finish]:
    """The visit to end on, which is the last unless an earlier one measured better."""
    visits = judge.visits
    scores = [judge.score(visit) for visit in visits]
    if ending.outcome != "reached" and _seeks_least_width(judge.wants):
        # A goal that is missed anyway is no reason to leave the beam wider than it was.
        for index, visit in enumerate(visits):
            scores[index] += _WIDER_THAN_START * _is_too_wide(judge, visit)
    # A setting that was confirmed is worth more than one that was glimpsed.
    if min(scores) >= scores[-1] - _SCORE_NOISE * (ending.outcome == "reached"):
        return visits[-1], ending
    best = visits[int(np.argmin(scores))]
    if best.knobs == visits[0].knobs:
        return best, Finish("restored", f"no setting was better than the start ({ending.reason})")
    if ending.outcome == "reached":
        ending = Finish("best_effort", "an earlier setting measured better than the model's best")
    return best, ending


def owning_up(steering: Judge, visit: Visit, ending: Finish) -> Finish:
    """A run that gave up centring has not reached its goal, unless the beam is centred anyway."""
    if not (missed := missed_among(steering.margins(visit))):
        return ending
    reason = f"could not reach {missed} within the steering's limits"
    if ending.outcome == "reached":
        return Finish("best_effort", reason)
    return Finish(ending.outcome, f"{ending.reason}; {reason}")


def _seeks_least_width(wants: Sequence[Want]) -> bool:
    widths = ("divergence", "peak_width")
    return any(want.kind == "min" and want.name.startswith(widths) for want in wants)


def _is_too_wide(judge: Judge, visit: Visit) -> bool:
    """Only a setting that all but meets the goal may be a little wider than the start."""
    room = _SCORE_NOISE * all(each.miss < 1 for each in judge.margins(visit).values())
    return visit.beam.peak_width_urad > (1 + room) * judge.visits[0].beam.peak_width_urad

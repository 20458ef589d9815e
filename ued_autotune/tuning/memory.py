"""What one run has learned of the machine, kept for the next. It fades as the machine may drift."""

from pathlib import Path

import numpy as np

from ued_autotune.core.errors import InputError
from ued_autotune.core.files import read_json, write_json
from ued_autotune.tuning.posterior import Belief
from ued_models.gts.model import GtsModel

LEARNED_FORMAT = 1
# How much of the prior's rms comes back at once, and in a day: for knobs' errors, and for bends.
_KNOB_DRIFT, _BEND_DRIFT = (0.1, 0.3), (0.03, 0.04)


def _subject(gts: GtsModel) -> list[str]:
    return [gts.card["id"], *(spec.fingerprint() for spec in gts.site.knobs.values())]


def save_belief(path: Path, gts: GtsModel, belief: Belief, time_s: float) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    facts = {"version": LEARNED_FORMAT, "time_s": time_s, "subject": _subject(gts)}
    write_json(path, facts | {name: values.tolist() for name, values in belief._asdict().items()})


def recalled_belief(path: Path, gts: GtsModel, size: int, time_s: float) -> Belief | None:
    """None if nothing was learned with this model and these knobs."""
    if not path.exists():
        return None
    stored = read_json(path, "learned", LEARNED_FORMAT)
    try:
        if stored["subject"] != _subject(gts) or len(stored["mean"]) != size:
            return None
        days, is_knob = (
            abs(time_s - stored["time_s"]) / 86400,
            np.arange(size) < len(gts.site.knobs),
        )
        at_once, daily = np.where(is_knob, np.array([_KNOB_DRIFT]).T, np.array([_BEND_DRIFT]).T)
        forgotten = 1 - np.exp(-(at_once**2 + daily**2 * days))
        covariance = np.array(stored["covariance"]) + np.diag(forgotten)
        np.linalg.cholesky(covariance)
        return Belief(np.array(stored["mean"], float), covariance)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: damaged ({error}); delete it, and tuning starts afresh"
        ) from None

"""Noticing that a model no longer fits the site, and saying which and why."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ued_autotune.archive.journal import Journal, read_journal
from ued_autotune.archive.site_data import data_folder
from ued_autotune.core.beam import OUT_OF_RANGE, WRONG_CRYSTAL
from ued_autotune.core.history import Visit
from ued_autotune.core.site import Site
from ued_autotune.tuning.posterior import Evidence, Posterior

_LARGEST_ERROR_SIGMAS = 3.5  # the margin by which the trained ranges pass the knobs' limits
_RUNS_IN_A_TREND, _POOR_MISFIT = 3, 1.5
_GTS_ADVICE = "run `ued-autotune retrain gts`"


def _path(site: Site) -> Path:
    return data_folder(site) / "misfits.jsonl"


def note_misfit(
    site: Site, model_id: str, posterior: Posterior, visits: Sequence[Visit]
) -> list[str]:
    """Record how well the model explained a run. Returns what is now due."""
    evidence = Evidence(posterior.model, visits)
    if evidence.count:
        machine = posterior.likeliest(evidence, posterior.narrowed(0.0))[0]
        misfit = float(np.sqrt((evidence.misfits(machine[None]) ** 2).sum() / evidence.count))
        errors = dict(zip(site.knobs, machine.round(2).tolist(), strict=False))
        _path(site).parent.mkdir(parents=True, exist_ok=True)
        Journal(_path(site)).record(
            "run", visits[-1].time_s, model=model_id, misfit=misfit, errors=errors
        )
    return gts_due(site, model_id)


def gts_due(site: Site, model_id: str) -> list[str]:
    runs = (
        [each for each in read_journal(_path(site)) if each["model"] == model_id]
        if _path(site).exists()
        else []
    )
    advice, misfits = [], [each["misfit"] for each in runs[-_RUNS_IN_A_TREND:]]
    if runs and (
        far := [k for k, v in runs[-1]["errors"].items() if abs(v) > _LARGEST_ERROR_SIGMAS]
    ):
        advice.append(
            f"GTS is due for retraining: {', '.join(far)} is further from its calibration"
            f" than the model was trained for; {_GTS_ADVICE}"
        )
    is_growing = misfits == sorted(misfits) and max(misfits, default=0) > _POOR_MISFIT
    if len(misfits) == _RUNS_IN_A_TREND and (is_growing or min(misfits) > _POOR_MISFIT):
        advice.append(
            f"GTS is due for retraining: its residuals in the last runs were"
            f" {', '.join(f'{each:.1f}' for each in misfits)} σ; {_GTS_ADVICE}"
        )
    return advice


def std_due(status: str) -> list[str]:
    """`status` is that of most of the recent shots."""
    causes = {
        OUT_OF_RANGE: "the beam is outside its range. If that is meant, widen energy_range_mev",
        WRONG_CRYSTAL: "the pattern is not its sample's. If that was changed, correct [sample]",
    }
    if status not in causes:
        return []
    return [f"STD is due for retraining: {causes[status]}, and run `ued-autotune retrain std`"]

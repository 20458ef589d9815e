"""`retrain`: a new model for one stage, which is used only if it is better."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Literal

from ued_autotune.core.errors import InputError, unknown_name
from ued_autotune.core.parallel import Progress, no_progress
from ued_autotune.core.site import SiteLike, load_site
from ued_autotune.procedures.models import Stage
from ued_autotune.procedures.retrain import (
    SIMULATED_ROWS,
    adapt_gts,
    learn_gts,
    recorded_visits,
    simulate_gts,
)
from ued_autotune.procedures.retrain_std import retrain_std
from ued_autotune.procedures.succession import Retrained
from ued_models.store import STAGES

METHODS = ("adapt", "paper", "beamline")


def retrain(
    stage: Stage,
    site: SiteLike = None,
    *,
    method: Literal["adapt", "paper", "beamline"] | None = None,
    data: Iterable[str | PathLike[str]] = (),
    rows: int | None = None,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> Retrained:
    """GTS is adapted to the scans and runs in `data`, or to the site's recent ones, if there are any.

    `rows` are the tracker runs or the frames to simulate. They are made in `workers` processes,
    which a script may start only under `if __name__ == "__main__":`.
    """
    site, folders = load_site(site), [Path(each) for each in data]
    if stage not in STAGES:
        raise InputError(unknown_name("stage", stage, STAGES))
    if method not in (None, *METHODS):
        raise InputError(unknown_name("method", str(method), METHODS))
    if stage == "std":
        if method or folders:
            raise InputError(
                "STD is retrained from the CIF and the calibration: it takes no method or data"
            )
        return retrain_std(site, rows, seed, workers, progress)
    if method == "beamline" and folders:
        raise InputError("the beamline method uses no recorded data")
    if method == "beamline" or not (method or folders or recorded_visits(site)):
        return simulate_gts(site, rows or SIMULATED_ROWS, seed, workers, progress)
    return (learn_gts if method == "paper" else adapt_gts)(site, folders, seed, progress)

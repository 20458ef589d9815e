"""A new model is kept, and replaces the current one only if it is better on held-out data."""

import hashlib
import math
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ued_autotune.archive.rows import Rows
from ued_autotune.core.errors import RefusedError
from ued_autotune.core.site import Site
from ued_models import store

_CLEAR_GAIN = 0.99


@dataclass(frozen=True)
class Retrained:
    """`comparison` has a row for each measure of error, with the `current` model's and the `new` one's."""

    stage: str
    id: str
    is_in_use: bool
    reason: str
    comparison: Rows
    loss_curves: Path | None

    def summary(self) -> dict[str, Any]:
        return vars(self) | {"loss_curves": self.loss_curves and str(self.loss_curves)}


@contextmanager
def workshop(site: Site, stage: str, recipe: str) -> Iterator[Path]:
    """A folder that outlives an interruption, so that the same recipe goes on from there."""
    root = store.models_folder(site) / f".{stage}-unfinished"
    folder = root / hashlib.sha256(recipe.encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(root.with_suffix(".lock"), timeout=0):
            yield folder
            shutil.rmtree(folder)
    except Timeout:
        raise RefusedError(f"another process is retraining this site's {stage} model") from None


def succeed(
    site: Site,
    stage: str,
    folder: Path,
    old: Mapping[str, float] | None,
    new: Mapping[str, float],
    held_out: str,
    curves: Mapping[str, list[list[float]]] | None = None,
) -> Retrained:
    """Each of `old` and `new` has a `score`. There is no `old` if the current model is refused."""
    identity = store.read_card(folder, stage)["id"]
    if curves:
        from ued_autotune.archive.figures import loss_curves

        loss_curves(curves).savefig(folder / f"{stage}.losses.png", dpi=90)
    kept = store.keep_model(site, stage, folder)
    is_better = new["score"] < (_CLEAR_GAIN * old["score"] if old else math.inf)
    if is_better:
        store.use_model(site, stage, identity)
    scores = (
        f"{new['score']:.3g} against {old['score']:.3g}"
        if old
        else f"{new['score']:.3g}, and no other fits"
    )
    verdict = "is now in use" if is_better else "is kept, but not used"
    reason = f"{stage} model {identity} {verdict}: on {held_out} its misfit is {scores}"
    rows = Rows({"error": k, "current": old[k] if old else math.nan, "new": new[k]} for k in new)
    return Retrained(
        stage, identity, is_better, reason, rows, kept / f"{stage}.losses.png" if curves else None
    )

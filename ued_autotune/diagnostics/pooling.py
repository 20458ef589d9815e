"""The mean beam of many shots at one setting."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ued_autotune.core.beam import OK, SEEN, Beam
from ued_autotune.core.errors import InputError

# Of one shot's error, the part that comes from the peaks' shape and so is the same in every shot.
COMMON_SHARE = {
    "peak_width_x_urad": 1.0,
    "peak_width_y_urad": 1.0,
    "energy_mev": 0.4,
    "signal_rel": 0.6,
}
_POOLED = (*SEEN, "signal_rel")
_COLUMNS = (*_POOLED, *(f"{name}_err" for name in _POOLED))
_columns_of = attrgetter(*_COLUMNS)


def pooled(shots: Sequence[Beam]) -> Beam:
    """Errors are those of the mean, jitter included. It is "ok" if most shots are."""
    if not shots:
        raise InputError("no frames to average")
    good = [shot for shot in shots if shot.ok]
    widths = [shot.coarse_width_urad for shot in shots if math.isfinite(shot.coarse_width_urad)]
    coarse = float(np.median(widths)) if widths else math.nan
    if 2 * len(good) <= len(shots):
        statuses = Counter(shot.status for shot in shots if not shot.ok)
        return Beam(statuses.most_common(1)[0][0], coarse_width_urad=coarse)
    values, errors = np.split(np.array(list(map(_columns_of, good))), 2, axis=1)
    own, off = np.median(errors, axis=0), np.abs(values - np.median(values, axis=0))
    is_kept = off <= 6 * np.maximum(1.5 * np.median(off, axis=0), own)
    counts = is_kept.sum(axis=0)
    mean = (values * is_kept).sum(axis=0) / counts
    scatter = np.sqrt(((values - mean) ** 2 * is_kept).sum(axis=0) / np.maximum(counts - 1, 1))
    common = np.array([COMMON_SHARE.get(name, 0.0) for name in _POOLED]) * own * (counts > 1)
    error = np.hypot(np.maximum(scatter, own) / np.sqrt(counts), common)
    means: dict[str, Any] = dict(zip(_COLUMNS, [*mean.tolist(), *error.tolist()], strict=True))
    # Shots that pass the threshold only now and then are the high ones: their mean would be biased.
    is_bound = sum(shot.energy_spread_is_bound for shot in good) > 0.2 * len(good)
    if is_bound:
        means["energy_spread_rel"] = float(
            np.quantile([shot.energy_spread_rel for shot in good], 0.75)
        )
    if not math.isnan(good[0].divergence_x_urad):
        means |= {name.replace("peak_width", "divergence"): value for name, value in means.items()}
    flags: dict[str, Any] = {
        "energy_spread_is_bound": is_bound,
        "divergence_is_bound": good[0].divergence_is_bound,
    }
    return Beam(OK, **means, **flags, coarse_width_urad=coarse)


def combined(first: Beam, first_frames: int, second: Beam, second_frames: int) -> Beam:
    """Two means of one setting as one. Only the pointing's errors are jitter's, and fall."""
    if not (first.ok and second.ok):
        return second if second_frames >= first_frames else first
    share, values = second_frames / (first_frames + second_frames), dataclasses.asdict(second)
    for name, value in values.items():
        if isinstance(value, float):
            parts = (1 - share) * getattr(first, name), share * value
            is_independent = name.startswith("pointing") and name.endswith("_err")
            values[name] = math.hypot(*parts) if is_independent else sum(parts)
    return Beam(**values)

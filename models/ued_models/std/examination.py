"""The networks and the fit as one compiled call, during which other threads are free to run."""

import math
from collections.abc import Mapping
from typing import NamedTuple, Self

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import kernel
from ued_models.dense import Dense, Packed, run_packed
from ued_models.std.counts import Counts
from ued_models.std.likelihood import Fit, fit_frame
from ued_models.std.pattern import Pattern, Start
from ued_models.std.shape import Shape, describe_shape
from ued_models.std.views import refined


class Networks(NamedTuple):
    peak: Packed
    polar: Packed
    shape: Packed
    reshape_from: float  # the shape network must be shown the kind of fit that it was trained on

    @classmethod
    def of(cls, weights: Mapping[str, Array], reshape_from: float) -> Self:
        peak, polar, shape = (Dense(weights, k).packed for k in ("peak", "polar", "shape.layers"))
        return cls(peak, polar, shape, float(reshape_from))


@kernel
def examine(
    counts: Counts, pattern: Pattern, rough: Start, networks: Networks
) -> tuple[Array, Fit, Shape, Array] | None:
    """The cells, their fit, the peaks' shape and that network's outputs. None if no peaks show."""
    start = refined(counts, pattern, rough, networks.peak, networks.polar)
    if math.isnan(start.width_x):
        return None
    cells, fit = fit_frame(counts, pattern, start, networks.reshape_from)
    shape = describe_shape(fit, cells, counts, pattern)
    return cells, fit, shape, run_packed(networks.shape, shape.profile)

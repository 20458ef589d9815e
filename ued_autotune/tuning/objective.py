"""A goal as one number to minimise. A cost of 0.01 is worth as much as 1% of divergence."""

from collections.abc import Iterable, Mapping

import numpy as np

from ued_autotune.core.goal import Want
from ued_autotune.core.units import Array

# Properties that can be zero or negative are minimised in units of this many tolerances.
_SIGNED_TOLERANCES = 20.0
_LOGARITHMIC = (
    "divergence",
    "peak_width",
    "energy",
    "size",
    "duration",
    "emittance",
    "transmission",
)
WIDEST_READABLE_URAD = 200.0
POINTING = ("pointing_x_urad", "pointing_y_urad")
# The share of a value's tolerance that may be given up for a real gain; the rest is for the error in
# knowing it. With it, how fast the cost rises beyond: the energy is the last to be given up.
_WALLS = dict.fromkeys(POINTING, (0.85, 2.0)) | {"energy_mev": (0.75, 8.0)}
_OTHER_WALL, _RADIAL_WALL = (0.5, 2.0), (1.05, 2.0)


def miss(want: Want, values: Array | float) -> Array:
    """How far outside what is wanted, in tolerances; negative inside."""
    return np.maximum(want.low - values, values - want.high) / want.tolerance


def merit(wants: Iterable[Want], beam: Mapping[str, Array]) -> Array:
    """The part of the cost that comes from `min` and `max`."""
    total = np.zeros_like(beam["energy_mev"])
    for want in wants:
        if want.kind in ("min", "max"):
            values = beam[want.name]
            is_positive = want.name.startswith(_LOGARITHMIC)
            size = (
                np.log(values + 1e-9)
                if is_positive
                else values / (_SIGNED_TOLERANCES * want.tolerance)
            )
            total = total + (size if want.kind == "min" else -size)
    return total


def expected_cost(wants: Iterable[Want], beam: Mapping[str, Array]) -> Array:
    """Over an ensemble: properties are (member, setting), and the result is one number a setting."""
    wants = list(wants)
    cost = merit(wants, beam).mean(axis=0)
    radial = np.zeros_like(cost)
    for want in wants:
        if want.kind == "value":
            off = abs(beam[want.name].mean(axis=0) - want.middle) / (want.high - want.middle)
            share, stiffness = _WALLS.get(want.name, _OTHER_WALL)
            cost += 0.25 * ramp(off / 1.8) + stiffness * ramp(off - share)
            radial = np.hypot(radial, off) if want.name in POINTING else radial
        elif want.kind == "range":
            # A bound counts in every member, so doubt about where it lies keeps the tuner clear of it.
            cost += 0.5 * ramp(miss(want, beam[want.name]) + 1.0).mean(axis=0)
    share, stiffness = _RADIAL_WALL
    cost += stiffness * ramp(radial - share)
    # No miss of a goal is worth a setting whose frames cannot be read.
    too_wide = 10 * np.log(beam["peak_width_urad"].mean(axis=0) / WIDEST_READABLE_URAD)
    return cost + ramp(too_wide) + 50 * ramp(too_wide - 1)


def ramp(excess: Array) -> Array:
    """Zero, then quadratic, then linear."""
    return np.hypot(np.maximum(excess, 0), 1) - 1

"""The box of beamline controls that GTS-ML covers."""

from typing import Any

import numpy as np

from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array

type Ranges = dict[str, tuple[float, float]]
_MARGIN_SIGMAS = 3.5
_LOWEST = {"gun_phase_deg": 1.0, "laser_sigma_um": 1.0, CHARGE: 0.0}
# Small spots and charges matter as much as large ones: these are spaced as value ** power.
_POWER = {"laser_sigma_um": -0.5, CHARGE: 0.5}


def control_ranges(site: Site) -> Ranges:
    """The knobs' limits, widened by what a miscalibrated machine can really be at."""
    ranges = {}
    for name, control in site.driven.items():
        spec = site.knobs[name]
        ends = spec.actual(np.array([spec.limits]), np.array([[-_MARGIN_SIGMAS], [_MARGIN_SIGMAS]]))
        ends = spec.scale * ends + spec.offset
        lowest = min(
            _LOWEST.get(control, -np.inf), *(spec.scale * np.array(spec.limits) + spec.offset)
        )
        ranges[control] = float(max(ends.min(), lowest)), float(ends.max())
    return ranges


def to_unit(ranges: Ranges, name: str, value: Any) -> Any:
    low, high = ranges[name]
    if power := _POWER.get(name):
        low, high, value = low**power, high**power, np.maximum(value, 1e-9) ** power
    return (value - low) / (high - low)


def from_unit(ranges: Ranges, points: Array) -> dict[str, Any]:
    """Controls for points whose last axis runs over `ranges`."""
    controls = {}
    for index, (name, ends) in enumerate(ranges.items()):
        power = _POWER.get(name, 1)
        low, high = np.array(ends) ** power
        controls[name] = (low + (high - low) * points[..., index]) ** (1 / power)
    return controls

"""Knobs that take time to follow their setpoints."""

import math

from ued_autotune.core.knobs import Knobs
from ued_autotune.core.site import Site


def ramped(site: Site, readbacks: Knobs, setpoints: Knobs, duration_s: float) -> dict[str, float]:
    """The readbacks, so much later."""
    later = dict(setpoints)
    for name, value in readbacks.items():
        reach, away = site.knobs[name].ramp_per_s * duration_s, setpoints[name] - value
        if abs(away) > reach:
            later[name] = value + math.copysign(reach, away)
    return later

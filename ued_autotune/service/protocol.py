"""What the daemon and its clients agree on."""

from typing import Any

from ued_autotune.core import errors
from ued_autotune.core.beam import SEEN
from ued_autotune.core.site import Site

# Properties that have a PV and an `_err` PV, with their units.
UNITS = {
    name: {"urad": "urad", "mev": "MeV", "rel": ""}[name.rpartition("_")[2]]
    for name in (
        *SEEN,
        "peak_width_urad",
        "divergence_x_urad",
        "divergence_y_urad",
        "divergence_urad",
        "signal_rel",
    )
}
FLAGS = ("energy_spread_is_bound", "divergence_is_bound")
# The elements of BEAM:SHOT. `status` counts in `STATUSES`.
SHOT_FIELDS = ("frame", "time_s", "status", "pump_on", *UNITS, *(f"{k}_err" for k in UNITS), *FLAGS)
COMMANDS = ("tune", "hold", "pause", "resume", "abort", "revert", "accept", "reject")
RECENT_SHOTS = 360
LARGEST_PREVIEW_PX = 1024
LONGEST_REQUEST, LONGEST_REPLY = 2**14, 2**23
LEASE_S = 10.0


def pv_prefix(site: Site) -> str:
    return site.prefix + site.daemon.pv


def packed(error: errors.UedError) -> dict[str, str]:
    kind = next(each for each in type(error).__mro__ if hasattr(errors, each.__name__))
    return {"error": str(error), "kind": kind.__name__}


def unpacked(reply: dict[str, Any]) -> Any:
    if "error" in reply:
        raise getattr(errors, reply["kind"], errors.UedError)(reply["error"])
    return reply["result"]

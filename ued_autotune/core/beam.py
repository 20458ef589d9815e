"""The electron beam's properties at the sample."""

import math
from dataclasses import dataclass, fields
from typing import Any

MEASURED = (
    "pointing_x_urad",
    "pointing_y_urad",
    "divergence_x_urad",
    "divergence_y_urad",
    "energy_mev",
    "energy_spread_rel",
)
UNSEEN = (
    "position_x_um",
    "position_y_um",
    "size_x_um",
    "size_y_um",
    "duration_fs",
    "emittance_x_nm",
    "arrival_fs",
    "transmission",
)
SHOWN = ("divergence_urad", *MEASURED, "signal_rel")
OK = "ok"
_NAN = math.nan


@dataclass(frozen=True, slots=True)
class _Properties:
    status: str = OK
    pointing_x_urad: float = _NAN
    pointing_y_urad: float = _NAN
    divergence_x_urad: float = _NAN
    divergence_y_urad: float = _NAN
    energy_mev: float = _NAN
    energy_spread_rel: float = _NAN

    @property
    def ok(self) -> bool:
        return self.status == OK

    @property
    def divergence_urad(self) -> float:
        return math.sqrt(self.divergence_x_urad * self.divergence_y_urad)

    @classmethod
    def columns(cls) -> list[str]:
        names = [field.name for field in fields(cls)]
        names.insert(names.index("energy_mev"), "divergence_urad")
        return names

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.columns()}


@dataclass(frozen=True, slots=True)
class Beam(_Properties):
    """What frames show, with 1σ errors. Unless `status` is "ok", the properties are NaN.

    With `energy_spread_is_bound`, the spread is an upper bound. `coarse_width_urad` is a rough
    peak width that is given even where the peaks have merged.
    """

    pointing_x_urad_err: float = _NAN
    pointing_y_urad_err: float = _NAN
    divergence_x_urad_err: float = _NAN
    divergence_y_urad_err: float = _NAN
    energy_mev_err: float = _NAN
    energy_spread_rel_err: float = _NAN
    energy_spread_is_bound: bool = False
    signal_rel: float = _NAN
    signal_rel_err: float = _NAN
    coarse_width_urad: float = _NAN

    def error(self, name: str) -> float:
        if name == "divergence_urad":
            # What a frame hides of the halo, it hides on both axes alike.
            return math.sqrt(self.divergence_x_urad_err * self.divergence_y_urad_err)
        return float(getattr(self, f"{name}_err"))

    def text(self, name: str) -> str:
        """A property for people: with its error, as a bound, or as the reason that it is missing."""
        value, error = getattr(self, name), self.error(name)
        if not self.ok:
            return self.status
        if name == "energy_spread_rel" and self.energy_spread_is_bound:
            return f"< {value:.2g}"
        decimals = max(1 - math.floor(math.log10(error)), 0) if error > 0 else 3
        return f"{value:.{decimals}f} ± {error:.{decimals}f}"


@dataclass(frozen=True, slots=True)
class TrackedBeam(_Properties):
    """What the tracker gives: the measurable properties, and those that no camera sees."""

    position_x_um: float = _NAN
    position_y_um: float = _NAN
    size_x_um: float = _NAN
    size_y_um: float = _NAN
    duration_fs: float = _NAN
    emittance_x_nm: float = _NAN
    arrival_fs: float = _NAN
    transmission: float = _NAN

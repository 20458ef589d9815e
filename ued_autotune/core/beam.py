"""The electron beam's properties at the sample."""

import math
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any

MEASURED = (
    "pointing_x_urad",
    "pointing_y_urad",
    "divergence_x_urad",
    "divergence_y_urad",
    "energy_mev",
    "energy_spread_rel",
)
# The same, as any camera sees them. In a Fourier plane a peak's width is the divergence.
SEEN = tuple(name.replace("divergence", "peak_width") for name in MEASURED)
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
OK = "ok"
NO_BEAM = "no beam"
SATURATED = "saturated"
MERGED = "merged peaks"
WRONG_CRYSTAL = "wrong crystal"
OUT_OF_RANGE = "out of range"
TOO_FAINT = "too faint"
STATUSES = (OK, NO_BEAM, TOO_FAINT, SATURATED, MERGED, WRONG_CRYSTAL, OUT_OF_RANGE)
_NAN = math.nan


def shown(width_name: str) -> list[str]:
    """What people are shown of a measured beam, for a camera that measures this width."""
    names = ("divergence_urad", *MEASURED, "signal_rel")
    return [name.replace("divergence", width_name) for name in names]


@dataclass(frozen=True, slots=True)
class _Properties:
    status: str = OK
    pointing_x_urad: float = _NAN
    pointing_y_urad: float = _NAN
    divergence_x_urad: float = _NAN
    divergence_y_urad: float = _NAN
    energy_mev: float = _NAN
    energy_spread_rel: float = _NAN
    peak_width_x_urad: float = field(default=_NAN, kw_only=True)
    peak_width_y_urad: float = field(default=_NAN, kw_only=True)

    def __post_init__(self) -> None:
        if math.isnan(self.peak_width_x_urad):
            for name in ("x_urad", "y_urad", "x_urad_err", "y_urad_err"):
                if hasattr(self, f"divergence_{name}"):
                    object.__setattr__(
                        self, f"peak_width_{name}", getattr(self, f"divergence_{name}")
                    )

    @property
    def ok(self) -> bool:
        return self.status == OK

    @property
    def divergence_urad(self) -> float:
        return math.sqrt(self.divergence_x_urad * self.divergence_y_urad)

    @property
    def peak_width_urad(self) -> float:
        return math.sqrt(self.peak_width_x_urad * self.peak_width_y_urad)

    @classmethod
    def columns(cls) -> list[str]:
        return list(_columns(cls))  # type: ignore[arg-type]

    def as_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.columns()}


@cache
def _columns(kind: Any) -> tuple[str, ...]:
    names = [each.name for each in sorted(fields(kind), key=lambda each: bool(each.kw_only))]
    names.insert(names.index("energy_mev"), "divergence_urad")
    names.insert(names.index("peak_width_y_urad") + 1, "peak_width_urad")
    return tuple(names)


@dataclass(frozen=True, slots=True)
class Beam(_Properties):
    """What frames show, with 1σ errors. Unless `status` is "ok", the properties are NaN.

    With `energy_spread_is_bound`, the spread is an upper bound; with `divergence_is_bound`, the
    divergences and peak widths are. `coarse_width_urad` is a rough peak width that is given even
    where the peaks have merged. A camera that is not in a Fourier plane gives no divergence.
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
    peak_width_x_urad_err: float = field(default=_NAN, kw_only=True)
    peak_width_y_urad_err: float = field(default=_NAN, kw_only=True)
    divergence_is_bound: bool = field(default=False, kw_only=True)

    def error(self, name: str) -> float:
        if name in ("divergence_urad", "peak_width_urad"):
            # What a frame hides of the halo, it hides on both axes alike.
            stem = name.removesuffix("urad")
            return math.sqrt(
                getattr(self, f"{stem}x_urad_err") * getattr(self, f"{stem}y_urad_err")
            )
        return float(getattr(self, f"{name}_err"))

    def is_bound(self, name: str) -> bool:
        if name.startswith(("divergence", "peak_width")):
            return self.divergence_is_bound
        return name == "energy_spread_rel" and self.energy_spread_is_bound

    def text(self, name: str) -> str:
        """A property for people: with its error, as a bound, or as the reason that it is missing."""
        value, error = getattr(self, name), self.error(name)
        if not self.ok:
            return self.status
        if math.isnan(value):
            return "not measured"
        if self.is_bound(name):
            return f"< {value:.3g}"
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

"""The parts of a site file that say how the machine may be run."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from ued_autotune.core.spec import Spec

type Mode = Literal["observe", "advise", "control"]
MODES: tuple[Mode, ...] = ("observe", "advise", "control")


class Permit(Spec):
    """Writing is allowed while the PV `equals` a value, or lies between `low` and `high`."""

    pv: str
    equals: float | None = None
    low: float | None = None
    high: float | None = None
    allows_hold: bool = False

    @model_validator(mode="after")
    def _has_one_condition(self) -> Self:
        if (self.equals is None) == (self.low is None and self.high is None):
            raise ValueError("give either equals, or low and/or high")
        return self

    def is_given(self, value: float) -> bool:
        if self.equals is not None:
            return value == self.equals
        low, high = (
            -math.inf if self.low is None else self.low,
            math.inf if self.high is None else self.high,
        )
        return low <= value <= high


class CoupledLimits(Spec):
    """Limits on several knobs at once. The laser's area is 2πσ²."""

    charge_pc_per_mm2: PositiveFloat | None = None
    pointing_urad: PositiveFloat | None = None


class Hold(Spec):
    every_s: PositiveFloat = 5.0
    frames: Annotated[int, Field(ge=10, le=2000)] = 200
    divergence_deadband_rel: PositiveFloat = 0.015
    pointing_deadband_urad: PositiveFloat = 7.0
    energy_deadband_rel: PositiveFloat = 5e-4
    moves_per_hour: PositiveInt = 60
    largest_travel_rel: Annotated[float, Field(gt=0, le=1)] = 0.25
    time_zero_warning_fs: PositiveFloat = 20.0


class Daemon(Spec):
    pv: str = "AUTO:"
    port: Annotated[int, Field(ge=1024, le=65535)] | None = None
    interfaces: Annotated[tuple[str, ...], Field(min_length=1)] = ("127.0.0.1",)
    command_hosts: tuple[str, ...] = ("127.0.0.1",)
    records_mb: Annotated[float, Field(ge=0)] = 2000.0

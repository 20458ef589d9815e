"""Knobs: how a site declares them, and a setting of them."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, model_validator

from ued_autotune.core.spec import Spec

type Knobs = Mapping[str, float]
_UNSTATED_CALIBRATION = 0.05  # of the knob's span


class KnobSpec(Spec):
    """One setpoint. The beamline control that it drives is `scale` × value + `offset`."""

    pv: str
    readback_pv: str | None = None
    unit: str = ""
    limits: tuple[float, float]
    largest_step: PositiveFloat
    tolerance: PositiveFloat
    ramp_per_s: PositiveFloat
    settle_s: NonNegativeFloat = 0.1
    done_pv: str | None = None
    done_value: float = 1.0
    approach: Literal["up", "down"] | None = None
    overshoot: PositiveFloat | None = None
    drives: str | None = None
    scale: float = 1.0
    offset: float = 0.0
    calibration_rms: NonNegativeFloat = 0.0
    calibration_rms_rel: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.limits[0] >= self.limits[1]:
            raise ValueError("limits must be [low, high], with low below high")
        if self.scale == 0:
            raise ValueError("scale cannot be 0")
        if (self.approach is None) != (self.overshoot is None):
            raise ValueError("approach and overshoot go together")
        return self

    @property
    def readback(self) -> str:
        return self.readback_pv or f"{self.pv}_RBV"

    @property
    def span(self) -> float:
        return self.limits[1] - self.limits[0]

    def actual(self, value: Any, error_sigmas: Any) -> Any:
        """What `value` really is, on a machine whose calibration is off by so many σ."""
        relative = self.calibration_rms_rel
        absolute = self.calibration_rms or (0.0 if relative else _UNSTATED_CALIBRATION * self.span)
        return value * np.exp(relative * error_sigmas) + absolute * error_sigmas

    def value_for(self, control: Any) -> Any:
        return (control - self.offset) / self.scale

    def turning_point(self, origin: float, target: float) -> float:
        """Where a move must go first, so that it ends in the direction of `approach`."""
        sign = {"up": 1, "down": -1, None: 0}[self.approach]
        if (target - origin) * sign >= 0:
            return target
        return min(max(target - sign * (self.overshoot or 0.0), self.limits[0]), self.limits[1])

    def rounded(self, value: float) -> float:
        """Well below the tolerance, so that people can read it."""
        return round(float(value), 1 - math.floor(math.log10(self.tolerance)))

    def allows(self, value: float) -> bool:
        return self.limits[0] <= value <= self.limits[1]

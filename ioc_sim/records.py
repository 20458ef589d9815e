"""PVs that behave as EPICS records do, where caproto's own would not."""

import math
from collections.abc import Awaitable, Callable
from typing import Any

from caproto import (
    AccessRights,
    ChannelDouble,
    ChannelEnum,
    ChannelInteger,
    ChannelShort,
    ChannelString,
)

from ued_autotune.core.knobs import KnobSpec

OnWrite = Callable[[Any], Awaitable[None]]


class _ReadOnly:
    def check_access(self, hostname: str, username: str) -> Any:
        return AccessRights.READ


class Reading(_ReadOnly, ChannelDouble):
    pass


class Count(_ReadOnly, ChannelInteger):
    pass


class State(_ReadOnly, ChannelEnum):
    pass


class Text(_ReadOnly, ChannelString):
    pass


class Image(_ReadOnly, ChannelShort):
    pass


class _Notifying:
    """Tells `on_write` what a client wrote, once `accepted` has had its say."""

    on_write: OnWrite | None = None

    def accepted(self, value: Any) -> Any:
        return value

    async def verify_value(self, value: Any) -> Any:
        value = self.accepted(value)
        if self.on_write:
            await self.on_write(value)
        return value


class Choice(_Notifying, ChannelEnum):
    def accepted(self, value: Any) -> str:
        return str(value if isinstance(value, str) else self.enum_strings[int(value)])


class Integer(_Notifying, ChannelInteger):
    pass


class Setpoint(_Notifying, ChannelDouble):
    """Clamps to its limits, as an `ao` record does, and keeps its value when it is sent a NaN."""

    def __init__(self, value: float, limits: tuple[float, float], unit: str) -> None:
        super().__init__(value=value, **display(limits, unit))
        self._limits = limits

    def accepted(self, value: Any) -> float:
        return float(
            self.value if math.isnan(value) else min(max(value, self._limits[0]), self._limits[1])
        )


def display(limits: tuple[float, float], unit: str) -> dict[str, Any]:
    low, high = limits
    ends = {
        "lower_disp_limit": low,
        "upper_disp_limit": high,
        "lower_ctrl_limit": low,
        "upper_ctrl_limit": high,
    }
    return {"units": unit, "precision": max(4 - math.floor(math.log10(high - low)), 0), **ends}


def fields(spec: KnobSpec) -> dict[str, Any]:
    """The record fields that displays and checks ask a knob for."""
    low, high = spec.limits
    numbers = {"DRVL": low, "DRVH": high, "LOPR": low, "HOPR": high}
    return {"EGU": Text(value=spec.unit)} | {
        name: Reading(value=value) for name, value in numbers.items()
    }


async def post(channel: Any, value: Any, time_s: float | None = None) -> None:
    """Publish a value, but only if it is news."""
    if channel.value != value:
        await channel.write(value, verify_value=False, timestamp=time_s)

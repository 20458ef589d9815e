"""The camera's PVs, which behave as an areaDetector driver with a standard arrays plugin."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ued_autotune.core.soft_pvs import (
    Choice,
    Count,
    Image,
    Integer,
    Reading,
    Setpoint,
    SkipWrite,
    State,
    post,
    stamp,
)
from ued_autotune.core.units import Array

FASTEST_HZ, SLOWEST_HZ = 360.0, 0.1
_EPICS_EPOCH_S = 631_152_000
_TYPES = (
    "Int8",
    "UInt8",
    "Int16",
    "UInt16",
    "Int32",
    "UInt32",
    "Int64",
    "UInt64",
    "Float32",
    "Float64",
)
_ENABLE = ("Disable", "Enable")
_CHOICES = {
    "cam1:Acquire": ("Acquire", ("Done", "Acquire")),
    "cam1:ImageMode": ("Continuous", ("Single", "Multiple", "Continuous")),
    "cam1:TriggerMode": ("Internal", ("Internal", "External")),
    "cam1:ArrayCallbacks": ("Enable", _ENABLE),
    "cam1:WaitForPlugins": ("No", ("No", "Yes")),
    "image1:EnableCallbacks": ("Enable", _ENABLE),
}
_BRIEF_ABOVE_HZ = 200.0
_CATCH_UP_S, _DONE_BEFORE_IDLE_S = 0.05, 0.08


class AreaDetector:
    """`pvs` is keyed by the part of the name after the camera's prefix."""

    def __init__(
        self, shape: tuple[int, int], rate_hz: float, expose: Callable[[], Array | None]
    ) -> None:
        self._expose, self._idle, self._left = expose, asyncio.Event(), 0
        height, width = shape
        self.pvs: dict[str, Any] = {
            "cam1:AcquireBusy": State(value="Acquiring", enum_strings=("Done", "Acquiring")),
            "cam1:DetectorState_RBV": State(value="Acquire", enum_strings=("Idle", "Acquire")),
            "cam1:ArraySizeX_RBV": Count(value=width),
            "cam1:ArraySizeY_RBV": Count(value=height),
            "image1:ArrayData": Image(
                value=np.zeros(width * height, np.int16),
                max_length=width * height,
                max_subscription_backlog=max(2**25 // (width * height), 2),
            ),
            "image1:UniqueId_RBV": Count(value=0),
            "image1:ArrayCounter_RBV": Count(value=0),
            "image1:NDimensions_RBV": Count(value=2),
            "image1:ArraySize0_RBV": Count(value=width),
            "image1:ArraySize1_RBV": Count(value=height),
            "image1:TimeStamp_RBV": Reading(value=0.0),
        }
        for name in ("cam1:DataType", "cam1:DataType_RBV", "image1:DataType_RBV"):
            self.pvs[name] = State(value="UInt16", enum_strings=_TYPES)
        for name, (value, strings) in _CHOICES.items():
            self._twins(
                name,
                Choice(value=value, enum_strings=strings),
                State(value=value, enum_strings=strings),
            )
        for name, count in (("cam1:NumImages", 1), ("cam1:ArrayCounter", 0)):
            self._twins(name, Integer(value=count), Count(value=count))
        for name, seconds, least in (
            ("cam1:AcquireTime", 1e-3, 1e-6),
            ("cam1:AcquirePeriod", 1 / rate_hz, 1 / FASTEST_HZ),
        ):
            self._twins(
                name,
                Setpoint(seconds, (least, 1 / SLOWEST_HZ), "s"),
                Reading(value=seconds, units="s", precision=5),
            )
        self.pvs["cam1:Acquire"].on_write = self._on_acquire

    @property
    def rate_hz(self) -> float:
        return float(1 / self._value("cam1:AcquirePeriod"))

    def _twins(self, name: str, setpoint: Any, readback: Any) -> None:
        setpoint.on_write = lambda value: post(readback, value)
        self.pvs |= {name: setpoint, f"{name}_RBV": readback}

    def _value(self, name: str) -> Any:
        return self.pvs[f"{name}_RBV"].value

    async def _on_acquire(self, value: str) -> None:
        """Like a busy record, a put completes only when a counted acquisition has ended."""
        if value == "Acquire" and self._value("cam1:DetectorState") != "Idle":
            raise SkipWrite  # a trigger is lost on a camera that is not yet idle
        counts = {"Single": 1, "Multiple": max(self._value("cam1:NumImages"), 1)}
        self._left = counts.get(self._value("cam1:ImageMode"), 0)
        await self._set_acquiring(value == "Acquire")
        if value == "Acquire" and self._left:
            await post(self.pvs["cam1:Acquire"], value)
            await self._idle.wait()
            raise SkipWrite

    async def _set_acquiring(self, is_on: bool) -> None:
        for name in ("cam1:Acquire", "cam1:Acquire_RBV", "cam1:AcquireBusy"):
            await post(self.pvs[name], self.pvs[name].enum_strings[is_on])
        if not is_on and self._value("cam1:DetectorState") != "Idle":
            await asyncio.sleep(_DONE_BEFORE_IDLE_S)
        await post(self.pvs["cam1:DetectorState_RBV"], "Acquire" if is_on else "Idle")
        (self._idle.clear if is_on else self._idle.set)()

    async def run(self) -> None:
        due_s = time.monotonic()
        while True:
            due_s = max(due_s + self._value("cam1:AcquirePeriod"), time.monotonic() - _CATCH_UP_S)
            await asyncio.sleep(max(due_s - time.monotonic(), 1e-4))  # lets the last frame be sent
            if self._value("cam1:Acquire") == "Acquire":
                if (
                    self.rate_hz > _BRIEF_ABOVE_HZ
                ):  # a trip to a thread would cost as much as the frame
                    frame, time_s = self._expose(), time.time()
                else:  # the pump may be switched meanwhile, so the stamp is that of the start
                    time_s, frame = time.time(), await asyncio.to_thread(self._expose)
                await self._publish(frame, time_s)
                self._left -= 1
                if self._left == 0:
                    await self._set_acquiring(False)

    async def _publish(self, frame: Array | None, time_s: float) -> None:
        when, number = stamp(time_s), self._value("cam1:ArrayCounter") + 1
        await post(self.pvs["cam1:ArrayCounter_RBV"], number, when)
        if (
            frame is not None
            and self._value("cam1:ArrayCallbacks")
            == self._value("image1:EnableCallbacks")
            == "Enable"
        ):
            # Channel Access has no unsigned 16-bit type.
            await post(self.pvs["image1:ArrayData"], frame.view(np.int16).ravel(), when)
            for name, value in (
                ("image1:UniqueId_RBV", number),
                ("image1:TimeStamp_RBV", time_s - _EPICS_EPOCH_S),
                ("image1:ArrayCounter_RBV", self._value("image1:ArrayCounter") + 1),
            ):
                await post(self.pvs[name], value, when)

"""PVs that behave as EPICS records do, where caproto's own would not, and a server for them."""

import logging
import math
import socket
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

import caproto

from ued_autotune.core.quick_monitors import Circuit, Context, sent_quickly

OnWrite = Callable[[Any], Awaitable[None]]
SkipWrite = caproto.SkipWrite
NO_ALARM, MINOR, MAJOR, INVALID = range(4)
_EVERY_EVENT = caproto.SubscriptionType.DBE_VALUE | caproto.SubscriptionType.DBE_LOG


class _ReadOnly:
    def check_access(self, hostname: str, username: str) -> Any:
        return caproto.AccessRights.READ


class Reading(_ReadOnly, caproto.ChannelDouble):
    pass


class Count(_ReadOnly, caproto.ChannelInteger):
    pass


class State(_ReadOnly, caproto.ChannelEnum):
    pass


class Text(_ReadOnly, caproto.ChannelString):
    pass


class LongText(_ReadOnly, caproto.ChannelChar):
    pass


class Image(_ReadOnly, caproto.ChannelShort):
    pass


class Floats(_ReadOnly, caproto.ChannelFloat):
    pass


class _Notifying:
    """Tells `on_write` what a client wrote, once `accepted` has had its say."""

    on_write: OnWrite | None = None
    writers: Collection[str] | None = None  # their IP addresses; None is anyone

    def check_access(self, hostname: str, username: str) -> Any:
        may_write = self.writers is None or hostname in self.writers
        return caproto.AccessRights.READ | (caproto.AccessRights.WRITE * may_write)

    def accepted(self, value: Any) -> Any:
        return value

    async def verify_value(self, value: Any) -> Any:
        value = self.accepted(value)
        if self.on_write:
            await self.on_write(value)
        return value


class Choice(_Notifying, caproto.ChannelEnum):
    def accepted(self, value: Any) -> str:
        return str(value if isinstance(value, str) else self.enum_strings[int(value)])


class Integer(_Notifying, caproto.ChannelInteger):
    pass


class TypedText(_Notifying, caproto.ChannelChar):
    def accepted(self, value: Any) -> str:
        return str(value).partition("\0")[0]


class Setpoint(_Notifying, caproto.ChannelDouble):
    """Clamps to its limits, as an `ao` record does, and keeps its value when it is sent a NaN."""

    def __init__(self, value: float, limits: tuple[float, float], unit: str = "") -> None:
        super().__init__(value=value, **display(limits, unit))
        self._limits = limits

    def accepted(self, value: Any) -> float:
        low, high = self._limits
        return float(self.value if math.isnan(value) else min(max(value, low), high))


def display(limits: tuple[float, float], unit: str) -> dict[str, Any]:
    low, high = limits
    ends = {
        "lower_disp_limit": low,
        "upper_disp_limit": high,
        "lower_ctrl_limit": low,
        "upper_ctrl_limit": high,
    }
    return {"units": unit, "precision": max(4 - math.floor(math.log10(high - low)), 0), **ends}


def is_watched(channel: Any) -> bool:
    return any(
        specs
        for syncs in channel._queues.values()
        for types in syncs.values()
        for specs in types.values()
    )


def stamp(time_s: float | None = None) -> Any:
    return caproto.TimeStamp.from_unix_timestamp(time_s or time.time())


async def post(channel: Any, value: Any, when: Any = None, severity: int = NO_ALARM) -> None:
    """Publish a value, but only if it is news: one with a time stamp of its own always is.

    caproto's `write` takes 40 µs even if nobody listens, which is too slow for a value a shot.
    """
    data, events = channel._data, _EVERY_EVENT
    if channel._alarm._data["severity"] != severity:
        status = caproto.AlarmStatus.STATE if severity else caproto.AlarmStatus.NO_ALARM
        await channel.alarm.write(status=status, severity=severity, publish=False)
        events |= caproto.SubscriptionType.DBE_ALARM
    elif when is None and data["value"] == value:
        return
    data["value"], data["timestamp"] = value, when or stamp()
    if channel._queues and not sent_quickly(channel):
        await channel.publish(events)


class _Circuit(Circuit):
    # A client may claim any host name. Its address is what counts.
    client_hostname = property(lambda self: self.circuit.address[0], lambda self, claimed: None)


async def serve(
    pvs: Mapping[str, Any],
    work: Callable[[], Awaitable[Any]],
    interfaces: list[str] | None = None,
    port: int | None = None,
) -> None:
    """Serve for as long as `work`, which starts once clients can connect."""
    context = Context(dict(pvs), interfaces)
    context.CircuitClass, context.ca_server_port = _Circuit, port or context.ca_server_port
    # With no repeater running, every beacon fails, harmlessly.
    logging.getLogger("caproto.ctx").addFilter(
        lambda each: "beacon" not in each.getMessage().lower()
    )
    logging.getLogger("caproto.circ").setLevel(
        logging.CRITICAL
    )  # a refused write is no fault of ours

    async def started(_: Any) -> None:
        for listener in context.tcp_sockets.values():
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await work()
        raise context.TaskCancelled

    await context.run(startup_hook=started)

"""A short way from a PV to its monitors. caproto's own takes two queues and 0.2 ms a value.

It serves the usual monitor: the PV's own type with a time stamp, unfiltered, for a client that
is keeping up. Any other is left to caproto.
"""

import asyncio
import struct
from typing import Any

import numpy as np
from caproto import ChannelType
from caproto.asyncio import server

_EVENT, _NORMAL, _EXTENDED = 1, 1, 0xFFFF
# For each type of PV: its time-stamped type, the bytes that pad the stamp, and the values' form.
_FORMS = {
    ChannelType.DOUBLE: (ChannelType.TIME_DOUBLE, 4, ">f8"),
    ChannelType.FLOAT: (ChannelType.TIME_FLOAT, 0, ">f4"),
    ChannelType.LONG: (ChannelType.TIME_LONG, 0, ">i4"),
    ChannelType.INT: (ChannelType.TIME_INT, 2, ">i2"),
    ChannelType.ENUM: (ChannelType.TIME_ENUM, 2, ">u2"),
}


class Circuit(server.VirtualCircuit):
    """What is posted in one turn of the event loop goes out together, before anything later."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._outbox: list[Any] = []

    @property
    def keeps_up(self) -> bool:
        lock = self.client.send_lock
        is_sending = lock.locked() or lock._waiters
        is_clogged = self.client.writer.transport.get_write_buffer_size()
        is_idle = self.subscription_queue.empty() and not (is_sending or is_clogged)
        return bool(is_idle and self.connected and self.events_on.is_set())

    def post(self, *buffers: Any) -> None:
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush)
        self._outbox += buffers

    def _flush(self) -> None:
        if self._outbox and not self.client.writer.is_closing():
            self.client.writer.write(b"".join(self._outbox))
        self._outbox = []

    async def _send_buffers(self, *buffers: Any) -> None:
        self._flush()
        await super()._send_buffers(*buffers)

    async def get_from_sub_queue(self, timeout: float | None = None) -> Any:
        """Send what there is at once. caproto would start a task and a timer to wait for more."""
        if timeout is None:
            return await self.subscription_queue.get()
        return None if self.subscription_queue.empty() else self.subscription_queue.get_nowait()


class Context(server.Context):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.subscription_queue.monitors = self.subscriptions  # a PV knows only the queue


def sent_quickly(channel: Any) -> bool:
    """Send the PV's value to all of its monitors, or else to none."""
    if channel.data_type not in _FORMS or not all(queue.empty() for queue in channel._queues):
        return False
    kind, padding, form = _FORMS[channel.data_type]
    monitors = [
        monitor
        for queue, syncs in channel._queues.items()
        for types in syncs.values()
        for specs in types.values()
        for spec in specs
        for monitor in queue.monitors[spec]
    ]
    value = channel.value
    values = np.asarray(
        channel.enum_strings.index(value) if isinstance(value, str) else value, form
    )
    if not values.size or not all(
        each.data_type == kind
        and each.data_count in (0, values.size)
        and not any(each.channel_filter)
        and each.circuit.keeps_up
        for each in monitors
    ):
        return False
    channel._content.clear()  # caproto's copy, for the next monitor
    when, alarm = channel._data["timestamp"], channel.alarm
    stamp = when.secondsSinceEpoch, when.nanoSeconds
    head = struct.pack(f">hhII{padding}x", alarm.status, alarm.severity, *stamp)
    tail = bytes(-(len(head) + values.nbytes) % 8)
    size = len(head) + values.nbytes + len(tail)
    for each in monitors:
        header = _header(size, kind, values.size, each.subscriptionid)
        each.circuit.post(header, head, values.tobytes(), tail)
    return True


def _header(size: int, kind: int, count: int, monitor: int) -> bytes:
    if size < _EXTENDED:
        return struct.pack(">4H2I", _EVENT, size, kind, count, _NORMAL, monitor)
    return struct.pack(">4H4I", _EVENT, _EXTENDED, kind, 0, _NORMAL, monitor, size, count)

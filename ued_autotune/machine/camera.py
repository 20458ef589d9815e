"""A free-running areaDetector camera. It is never written to."""

import contextlib
import queue
import time
from collections.abc import Generator
from typing import Any

import numpy as np
from epics import ca

from ued_autotune.core.errors import MachineError
from ued_autotune.core.units import Array
from ued_autotune.machine.channels import Channels

_SUFFIXES = ("ArrayData", "ArraySize0_RBV", "ArraySize1_RBV", "DataType_RBV")
_FRAME_TIMEOUT_S = 5.0
_QUEUED_FRAMES = 16
# A new monitor first sends the last frame. The next was being exposed, and one more may have
# been on its way through the plugins.
_OLD_FRAMES = 3


def camera_pvs(prefix: str) -> list[str]:
    return [f"{prefix}image1:{suffix}" for suffix in _SUFFIXES]


def fresh_frames(channels: Channels, prefix: str) -> Generator[Array, None, None]:
    data, *sizes, data_type = camera_pvs(prefix)
    arrived: queue.Queue[Array] = queue.Queue(_QUEUED_FRAMES)

    def on_frame(value: Any = None, **_: Any) -> None:
        with contextlib.suppress(queue.Full):
            arrived.put_nowait(np.atleast_1d(value))

    # Subscribing only now means that no frame from before can be waiting in a queue.
    subscription = ca.create_subscription(channels.id(data), callback=on_frame)
    try:
        pixels = np.empty(0)
        for _ in range(_OLD_FRAMES):
            pixels = _next_different(arrived, pixels, data)
        width, height = (int(answer["value"]) for answer in channels.read(sizes))
        unsigned = channels.text(data_type).startswith("UInt")
        while True:
            pixels = _next_different(arrived, pixels, data)
            if not 0 < width * height <= len(pixels):
                raise MachineError(
                    f"{data} has {len(pixels)} pixels, not the {width} × {height} stated"
                )
            frame = pixels[: width * height].reshape(height, width)
            # Channel Access has no unsigned types.
            yield (
                frame.view(f"u{frame.itemsize}") if unsigned and frame.dtype.kind == "i" else frame
            )
    finally:
        ca.clear_subscription(subscription[2])


def _next_different(arrived: queue.Queue[Array], last: Array, name: str) -> Array:
    deadline = time.monotonic() + _FRAME_TIMEOUT_S
    with contextlib.suppress(queue.Empty):
        while (left_s := deadline - time.monotonic()) > 0:
            pixels = arrived.get(timeout=left_s)
            if not np.array_equal(pixels, last):
                return pixels
    raise MachineError(
        f"no new frame on {name} for {_FRAME_TIMEOUT_S:g} s; is the camera acquiring,"
        " and EPICS_CA_MAX_ARRAY_BYTES large enough?"
    )

"""An areaDetector camera: listened to as it runs freely, or triggered for each frame."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from ued_autotune.core.errors import MachineError, NoFrameError
from ued_autotune.core.history import Frame
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array
from ued_autotune.machine.channels import Channels

FRAME_TIMEOUT_S = 5.0
# A new monitor first sends the last frame. The next was being exposed, and one more may have
# been on its way through the plugins.
OLD_FRAMES = 3
_LONGEST_LAG_S, _QUEUED_BYTES = 0.15, 2**26
# Falling that far behind twice running is no stall: it cannot keep up, so waiting saves no frames.
_TWICE_WITHIN_S, _HURRY_FOR_S, _HURRIED_LAG_S = 2.0, 3.0, 0.004
_NUMBER_WAIT_S, _SAME_SHOT_S = 0.02, 1e-4
_TRIGGER_TRIES = 3
_TRIGGER_SETUP = {
    "cam1:ImageMode": 0,
    "cam1:WaitForPlugins": 1,
    "cam1:ArrayCallbacks": 1,
    "image1:EnableCallbacks": 1,
}


class CameraPvs:
    def __init__(self, site: Site) -> None:
        self.prefix = site.prefix + site.camera.pv
        self.data, self.number, self.counter, self.data_type, *self.sizes = (
            f"{self.prefix}image1:{suffix}"
            for suffix in (
                "ArrayData",
                "UniqueId_RBV",
                "ArrayCounter_RBV",
                "DataType_RBV",
                "ArraySize0_RBV",
                "ArraySize1_RBV",
            )
        )
        self.acquire, self.state = (
            f"{self.prefix}cam1:Acquire",
            f"{self.prefix}cam1:DetectorState_RBV",
        )
        self.pump = site.pump_pv and site.prefix + site.pump_pv
        self.required = [self.data, self.data_type, *self.sizes]
        if site.camera.triggered:
            self.required += [self.number, self.counter, self.acquire, self.state]
            self.required += [self.prefix + suffix for suffix in _TRIGGER_SETUP]
        self.optional = [self.number, *([self.pump] if self.pump else [])]
        self.queued = max(_QUEUED_BYTES // (2 * site.camera.width_px * site.camera.height_px), 2)


def _shaper(channels: Channels, pvs: CameraPvs) -> Callable[[Array], Array]:
    width, height = map(int, channels.numbers(*pvs.sizes))
    unsigned = channels.text(pvs.data_type).startswith("UInt")

    def shaped(pixels: Array) -> Array:
        if not 0 < width * height <= len(pixels):
            raise MachineError(
                f"{pvs.data} has {len(pixels)} pixels, not the {width} × {height} stated"
            )
        frame = pixels[: width * height].reshape(height, width)
        # Channel Access has no unsigned types.
        return frame.view(f"u{frame.itemsize}") if unsigned and frame.dtype.kind == "i" else frame

    return shaped


def _is_same(first: Array, second: Array) -> bool:
    return first[::997].tobytes() == second[::997].tobytes() and np.array_equal(first, second)


class _Inbox:
    """What the monitors bring, paired by the IOC's time stamps."""

    def __init__(self, queued: int) -> None:
        self._news = threading.Condition()
        self._images: deque[tuple[Array, float, float]] = deque(maxlen=queued)
        self._numbers: deque[tuple[float, int]] = deque(maxlen=1024)
        self._pump: deque[tuple[float, bool]] = deque(maxlen=1024)
        self._behind_until_s = -math.inf

    def on_image(self, value: Any, timestamp: float, **_: Any) -> None:
        with self._news:
            self._images.append((np.atleast_1d(value), timestamp, time.monotonic()))
            self._news.notify()

    def on_number(self, value: Any, timestamp: float, **_: Any) -> None:
        with self._news:
            self._numbers.append((timestamp, int(value)))
            self._news.notify()

    def on_pump(self, value: Any, timestamp: float, **_: Any) -> None:
        with self._news:
            self._pump.append((timestamp, bool(value)))

    def image(self, timeout_s: float) -> tuple[Array, float] | None:
        """The next, or the newest if we have fallen behind."""
        with self._news:
            if not self._news.wait_for(lambda: self._images, timeout_s):
                return None
            now_s = time.monotonic()
            is_hurried = now_s < self._behind_until_s
            if now_s - self._images[0][2] > (_HURRIED_LAG_S if is_hurried else _LONGEST_LAG_S):
                if not is_hurried:
                    is_again = now_s - self._behind_until_s < _TWICE_WITHIN_S
                    self._behind_until_s = now_s + _HURRY_FOR_S * is_again
                while len(self._images) > 1:
                    self._images.popleft()
            return self._images.popleft()[:2]

    def number(self, time_s: float, last: int) -> int:
        """It is posted just after its image. A camera that has none is counted here."""
        with self._news:
            numbers = self._numbers
            if not numbers:
                return last + 1
            self._news.wait_for(lambda: numbers[-1][0] >= time_s - _SAME_SHOT_S, _NUMBER_WAIT_S)
            while len(numbers) > 1 and abs(numbers[1][0] - time_s) <= abs(numbers[0][0] - time_s):
                numbers.popleft()
            return numbers[0][1]

    def pump_on(self, time_s: float) -> bool:
        with self._news:
            while len(self._pump) > 1 and self._pump[1][0] <= time_s + _SAME_SHOT_S:
                self._pump.popleft()
            return bool(self._pump) and self._pump[0][1]


def free_running(
    channels: Channels, pvs: CameraPvs, timeout_s: float = FRAME_TIMEOUT_S, skip: int = OLD_FRAMES
) -> Generator[Frame]:
    """Nothing is written. Subscribing only now means that no older frame waits in a queue."""
    inbox, pixels, number, shaped = _Inbox(pvs.queued), np.empty(0), -1, None
    with ExitStack() as monitors:
        if pvs.pump:
            monitors.enter_context(channels.monitor(pvs.pump, inbox.on_pump))
        if not channels.missing([pvs.number]):
            monitors.enter_context(channels.monitor(pvs.number, inbox.on_number))
        monitors.enter_context(channels.monitor(pvs.data, inbox.on_image))
        deadline = time.monotonic() + timeout_s
        while (left_s := deadline - time.monotonic()) > 0 and (image := inbox.image(left_s)):
            if _is_same(image[0], pixels):  # a frozen camera repeats itself
                continue
            (pixels, time_s), skip = image, skip - 1
            if skip < 0:
                shaped, number = shaped or _shaper(channels, pvs), inbox.number(time_s, number)
                yield Frame(shaped(pixels), time_s, number, inbox.pump_on(time_s))
            deadline = time.monotonic() + timeout_s
    raise NoFrameError(
        f"no new frame on {pvs.data} for {timeout_s:g} s; is the camera acquiring,"
        " and EPICS_CA_MAX_ARRAY_BYTES large enough?"
    )


def triggered(channels: Channels, pvs: CameraPvs) -> Generator[Frame]:
    """One exposure for each frame. The camera's settings are put back afterwards."""
    names = [*(pvs.prefix + suffix for suffix in _TRIGGER_SETUP), pvs.acquire]
    before, pixels = channels.numbers(*names), np.empty(0)
    try:
        for name, value in zip(names, (*_TRIGGER_SETUP.values(), 0), strict=True):
            channels.write(name, value)
        while True:
            for _ in range(_TRIGGER_TRIES):
                image = _exposed(channels, pvs)
                if image and not _is_same(image["value"], pixels):
                    break
            else:
                raise NoFrameError(f"{pvs.prefix} gave no new frame to {_TRIGGER_TRIES} triggers")
            pixels, (number,) = image["value"], channels.numbers(pvs.number)
            pump_on = bool(pvs.pump and channels.numbers(pvs.pump)[0])
            yield Frame(_shaper(channels, pvs)(pixels), image["timestamp"], int(number), pump_on)
    finally:
        with suppress(MachineError):
            for name, was in zip(names, before, strict=True):
                channels.write(name, was)


def _exposed(channels: Channels, pvs: CameraPvs) -> dict[str, Any] | None:
    # A camera reports done just before it is idle, and would lose a trigger sent then.
    if not _within_timeout(lambda: channels.numbers(pvs.state, pvs.acquire) == [0, 0]):
        channels.write(pvs.acquire, 0)
        return None
    before = channels.numbers(pvs.number, pvs.counter)
    channels.write(pvs.acquire, 1)

    # A throttled plugin moves only the first of these.
    def has_arrived() -> bool:
        return all(np.not_equal(channels.numbers(pvs.number, pvs.counter), before))

    return channels.array(pvs.data) if _within_timeout(has_arrived) else None


def _within_timeout(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + FRAME_TIMEOUT_S
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(2e-3)
    return True

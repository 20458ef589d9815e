"""Time, as an object, so that a simulated machine can run in virtual time."""

import time


class Clock:
    def now_s(self) -> float:
        """Seconds since 1970, which never step when the system clock is set."""
        return _EPOCH_S + time.monotonic()

    def sleep(self, duration_s: float) -> None:
        time.sleep(duration_s)


class VirtualClock(Clock):
    """Sleeping takes no real time."""

    def __init__(self) -> None:
        self._now_s = time.time()

    def now_s(self) -> float:
        return self._now_s

    def sleep(self, duration_s: float) -> None:
        self._now_s += duration_s


_EPOCH_S = time.time() - time.monotonic()

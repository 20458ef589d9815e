"""Channel Access connections whose every read is fresh and every wait is bounded."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from epics import ca, dbr

from ued_autotune.core.errors import MachineError

TIMEOUT_S = 3.0
_ANSWER_S = 5e-4
MAJOR_ALARM = 2
_LARGEST_ARRAY_BYTES = 8 * 4096**2 + 1024
_FAILURES = ca.ChannelAccessException, ca.ChannelAccessGetFailure, ca.CASeverityException
warnings.filterwarnings("ignore", r"ca\.get\(.*timed out")  # we raise an error that says so


class Channels:
    """Waits for `names`, or says which are missing. The `optional` ones connect when they can."""

    def __init__(self, names: Iterable[str], optional: Iterable[str] = ()) -> None:
        start_libca()
        names, self._lock = list(dict.fromkeys(names)), threading.RLock()
        self._monitors: dict[object, tuple[str, Callable[..., None], Any]] = {}
        with _quiet_about_the_repeater():
            self._ids = {k: ca.create_channel(k, callback=self._claim) for k in (*names, *optional)}
        if missing := self.missing(names, TIMEOUT_S):
            self.close()
            everything = len(missing) == len(names)
            raise MachineError(
                unreachable(missing) if everything else f"no such PV: {', '.join(missing)}"
            )

    def _claim(self, **_: Any) -> None:
        """pyepics shares one channel among all users of a name, and lists their callbacks on it."""

    def missing(self, names: Iterable[str], timeout_s: float = 0.0) -> list[str]:
        """Those that have not connected within this time."""
        ca.use_initial_context()
        names, deadline = list(names), time.monotonic() + timeout_s
        while True:
            with self._lock:
                absent = [
                    k for k in names if k not in self._ids or not ca.isConnected(self._ids[k])
                ]
            if not absent or time.monotonic() >= deadline:
                return absent
            ca.poll(2e-3)

    @contextmanager
    def _using(self, names: list[str], action: str) -> Iterator[list[Any]]:
        with self._lock:
            if absent := self.missing(names):
                raise MachineError(f"{absent[0]} is disconnected")
            try:
                yield [self._ids[name] for name in names]
            except _FAILURES as error:
                raise MachineError(f"cannot {action} {', '.join(names)}: {error}") from None

    def read(self, names: list[str]) -> list[dict[str, Any]]:
        """Each PV's `value`, `severity` and `timestamp`, asked for together."""
        how = {"ftype": dbr.TIME_DOUBLE, "count": 1}
        with self._using(names, "read") as ids:
            for chid in ids:
                ca.get_with_metadata(chid, wait=False, **how)
            time.sleep(_ANSWER_S)  # pyepics waits by spinning, which would starve other threads
            return [
                _answered(name, ca.get_complete_with_metadata(chid, timeout=TIMEOUT_S, **how))
                for name, chid in zip(names, ids, strict=True)
            ]

    def numbers(self, *names: str) -> list[float]:
        return [float(answer["value"]) for answer in self.read(list(names))]

    def _get(self, name: str, **how: Any) -> dict[str, Any]:
        with self._using([name], "read") as (chid,):
            ftype = how.pop("ftype", ca.promote_type(chid, use_time=True))
            return dict(
                _answered(name, ca.get_with_metadata(chid, ftype, timeout=TIMEOUT_S, **how))
            )

    def array(self, name: str) -> dict[str, Any]:
        return self._get(name)

    def text(self, name: str) -> str:
        return str(self._get(name, ftype=dbr.STRING)["value"])

    def display(self, name: str) -> dict[str, Any]:
        """`units`, `lower_ctrl_limit` and `upper_ctrl_limit` among the rest."""
        return self._get(name, ftype=dbr.CTRL_DOUBLE)

    def can_write(self, name: str) -> bool:
        with self._using([name], "ask") as (chid,):
            return bool(ca.write_access(chid))

    def write(self, name: str, value: float | bytes) -> None:
        """Send the value. Only a readback can show that it took effect."""
        with self._using([name], "write") as (chid,):
            ca.put(chid, value, wait=False)
            ca.flush_io()

    @contextmanager
    def monitor(self, name: str, callback: Callable[..., None]) -> Iterator[None]:
        """`callback` runs on libca's thread, with `value`, `timestamp` and `severity`."""
        key = object()
        with self._using([name], "monitor") as (chid,):
            handle = ca.create_subscription(chid, use_time=True, callback=callback)
            self._monitors[key] = name, callback, handle
        try:
            yield
        finally:
            with self._lock:
                self._stop_monitor(key)

    def _stop_monitor(self, key: object) -> None:
        if key in self._monitors:
            ca.use_initial_context()
            ca.clear_subscription(self._monitors.pop(key)[2][2])

    def search_again(self) -> None:
        """libca looks ever more rarely for a lost PV, and at once for a new one. Its monitors end."""
        with self._lock:
            for name in self.missing(self._ids):
                self._release(name)
                self._ids[name] = ca.create_channel(name, callback=self._claim)

    def _release(self, name: str) -> None:
        for key in [key for key, monitor in self._monitors.items() if monitor[0] == name]:
            self._stop_monitor(key)
        users = ca.get_cache(name).callbacks
        users.remove(self._claim)
        if not users:  # clearing a channel that another still holds would crash the process
            ca.clear_channel(self._ids[name])

    def close(self) -> None:
        ca.use_initial_context()
        with self._lock:
            for name in self._ids:
                self._release(name)
            self._ids = {}


def _answered(name: str, answer: Any) -> Any:
    if answer is None:
        raise MachineError(f"{name} did not answer within {TIMEOUT_S:g} s")
    return answer


def unreachable(names: list[str]) -> str:
    place = os.environ.get("EPICS_CA_ADDR_LIST") or "the local network"
    port = os.environ.get("EPICS_CA_SERVER_PORT", "5064")
    return (
        f"no IOC answers for {names[0]} or any other PV (searched {place}, port {port});"
        " is it running, with this prefix?"
    )


def start_libca() -> None:
    """Call it first from one thread alone."""
    if ca.libca is None:
        os.environ.setdefault("EPICS_CA_MAX_ARRAY_BYTES", str(_LARGEST_ARRAY_BYTES))
        libca = ca.initialize_libca()
        # Its notes on lost circuits would only bury the one message that matters.
        with suppress(AttributeError):  # not every platform's libca passes this function on
            libca.eltc(0)
    ca.use_initial_context()


@contextmanager
def _quiet_about_the_repeater() -> Iterator[None]:
    """With its first channel, libca forks to start caRepeater, and complains if there is none.

    It works just as well without. The child keeps the standard error that it was forked with.
    """
    kept = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nothing:
            os.dup2(nothing.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)

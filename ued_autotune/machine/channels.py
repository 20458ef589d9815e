"""Channel Access connections whose every read is fresh and every wait is bounded."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from epics import ca, dbr

from ued_autotune.core.errors import MachineError

TIMEOUT_S = 3.0
MAJOR_ALARM = 2
_LARGEST_ARRAY_BYTES = 8 * 4096**2 + 1024


class Channels:
    def __init__(self, names: Iterable[str]) -> None:
        _start_libca()
        with _quiet_about_the_repeater():
            self._ids = {name: ca.create_channel(name, callback=self._claim) for name in names}
        deadline = time.monotonic() + TIMEOUT_S
        while (missing := self._disconnected()) and time.monotonic() < deadline:
            ca.poll(2e-3)
        if missing:
            everything = len(missing) == len(self._ids)
            self.close()
            raise MachineError(
                _unreachable(missing) if everything else f"no such PV: {', '.join(missing)}"
            )

    def _claim(self, **_: Any) -> None:
        """pyepics shares one channel among all users of a name, and lists their callbacks on it."""

    def _disconnected(self) -> list[str]:
        return [name for name, chid in self._ids.items() if not ca.isConnected(chid)]

    def id(self, name: str) -> Any:
        ca.use_initial_context()
        if not ca.isConnected(self._ids[name]):
            raise MachineError(f"{name} is disconnected")
        return self._ids[name]

    def read(self, names: list[str]) -> list[dict[str, Any]]:
        """Each PV's `value` and `severity`, asked for together."""
        try:
            asked = [(name, self.id(name)) for name in names]
            for _, chid in asked:
                ca.get_with_metadata(chid, ftype=dbr.TIME_DOUBLE, count=1, wait=False)
            return [
                _answered(
                    name,
                    ca.get_complete_with_metadata(
                        chid, ftype=dbr.TIME_DOUBLE, count=1, timeout=TIMEOUT_S
                    ),
                )
                for name, chid in asked
            ]
        except (
            ca.ChannelAccessException,
            ca.ChannelAccessGetFailure,
            ca.CASeverityException,
        ) as error:
            raise MachineError(f"cannot read {', '.join(names)}: {error}") from None

    def text(self, name: str) -> str:
        return str(_answered(name, ca.get(self.id(name), ftype=dbr.STRING, timeout=TIMEOUT_S)))

    def can_write(self, name: str) -> bool:
        return bool(ca.write_access(self.id(name)))

    def write(self, name: str, value: float) -> None:
        """Send the value. Only a readback can show that it took effect."""
        try:
            ca.put(self.id(name), value, wait=False)
            ca.flush_io()
        except (ca.ChannelAccessException, ca.CASeverityException) as error:
            raise MachineError(f"cannot write {name}: {error}") from None

    def close(self) -> None:
        ca.use_initial_context()
        for name, chid in self._ids.items():
            users = ca.get_cache(name).callbacks
            users.remove(self._claim)
            if not users:  # clearing a channel that another still holds would crash the process
                ca.clear_channel(chid)
        self._ids = {}


def _answered(name: str, answer: Any) -> Any:
    if answer is None:
        raise MachineError(f"{name} did not answer within {TIMEOUT_S:g} s")
    return answer


def _unreachable(names: list[str]) -> str:
    place = os.environ.get("EPICS_CA_ADDR_LIST") or "the local network"
    port = os.environ.get("EPICS_CA_SERVER_PORT", "5064")
    return (
        f"no IOC answers for {names[0]} or any other PV (searched {place}, port {port});"
        " is it running, with this prefix?"
    )


def _start_libca() -> None:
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

"""What every procedure does when it is stopped: go back if it may, and say where the machine is."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ued_autotune.core.errors import HandsOffError, MachineError, RevertedError, UedError
from ued_autotune.machine.guard import Writer

_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Stop(NamedTuple):
    is_restored: bool
    knobs: dict[str, float]
    reason: str


def wind_down(
    guard: Writer, error: BaseException, folder: Path, tell: Callable[[str], None]
) -> Stop:
    cause = (
        "interrupted"
        if isinstance(error, KeyboardInterrupt)
        else str(error) or type(error).__name__
    )
    with uninterrupted():
        try:
            if isinstance(error, HandsOffError):
                raise error
            tell(f"{cause}: restoring the starting setting")
            _restore(guard)
            stop = Stop(True, dict(guard.start), f"{cause}; the starting setting is back")
        except MachineError as failure:
            why = cause if failure is error else f"{cause}; the restore failed too ({failure})"
            way_back = f"ued-autotune restore {folder}"
            stop = Stop(
                False,
                guard.last_known(),
                f"{why}; nothing more was written. To go back: {way_back}",
            )
            guard.end("stopped")
        tell(stop.reason)
    return stop


def _restore(guard: Writer) -> None:
    try:
        guard.restore()
    except RevertedError:  # asked for while it was already under way
        guard.restore()


def is_the_machines(error: BaseException) -> bool:
    """Such a fault ends in a result that explains it. Any other is raised again."""
    return isinstance(error, UedError | OSError)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not strand the machine halfway back."""
    numbers = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)

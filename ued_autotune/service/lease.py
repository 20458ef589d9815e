"""A command or script that writes through the daemon's guard, for as long as it shows signs of life."""

import queue
import secrets
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ued_autotune.core.errors import HandsOffError, MachineError, UedError
from ued_autotune.core.knobs import Knobs
from ued_autotune.machine.guard import Writer
from ued_autotune.procedures.moves import controlling
from ued_autotune.procedures.station import Station
from ued_autotune.service.protocol import LEASE_S

type Call = Callable[[Writer], object]
_SLICE_S = 0.02


class Lease:
    """`serve` is the daemon's job. Each `call` is made on its thread, and returns the guard's state."""

    def __init__(self, holder: str, home: Knobs | None) -> None:
        self.holder, self.token, self._home = holder, secrets.token_hex(8), home
        self._calls: queue.Queue[tuple[Call | None, Future[dict[str, Any]]]] = queue.Queue()
        self.renewed_s, self.is_busy, self.is_restored = time.monotonic(), False, False
        self._ended: UedError | None = None

    def call(self, call: Call | None) -> dict[str, Any]:
        """None ends the lease, and leaves the machine where it is."""
        answer: Future[dict[str, Any]] = Future()
        self._calls.put((call, answer))
        while True:
            ended = self._ended
            try:
                return answer.result(_SLICE_S)
            except TimeoutError:
                if ended:
                    raise ended from None

    def serve(self, station: Station) -> str:
        try:
            guard = station.guard(self._home)
        except UedError as error:
            self._ended = error
            raise
        try:
            with controlling(station, guard, "lease"):
                while self._serve_one(station, guard):
                    pass
            self._ended = HandsOffError("the lease has ended")
            return f"{self.holder} has given back its lease"
        except BaseException as error:
            self.is_restored = guard.setting == guard.start
            self._ended = HandsOffError(
                f"the daemon ended the lease: {str(error).partition(';')[0]}"
            )
            raise

    def _serve_one(self, station: Station, guard: Writer) -> bool:
        try:
            call, answer = self._calls.get(timeout=_SLICE_S)
        except queue.Empty:
            station.supervisor.checkpoint()
            if time.monotonic() - self.renewed_s > LEASE_S:
                raise HandsOffError(f"{self.holder} has died, or lost its connection") from None
            return True
        self.is_busy = True
        try:
            if call:
                call(guard)
            answer.set_result(
                {
                    "start": guard.start,
                    "setting": guard.setting,
                    "pauses": station.supervisor.pauses,
                }
            )
        except HandsOffError:
            raise
        except MachineError as error:  # what to do about it is the holder's decision
            answer.set_exception(error)
        finally:
            self.is_busy = False
        return call is not None

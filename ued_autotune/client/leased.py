"""Writing through the daemon: its guard makes each move, and this process keeps the run's journal."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ued_autotune.archive.journal import Journal
from ued_autotune.client.daemon_link import DaemonLink
from ued_autotune.core.errors import MachineError, UedError
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.paths import Limits
from ued_autotune.core.site import Site
from ued_autotune.machine.guard import open_journal
from ued_autotune.machine.hardware import Hardware
from ued_autotune.machine.lock import this_process
from ued_autotune.machine.supervisor import Proposal, Supervisor
from ued_autotune.procedures.station import Station
from ued_autotune.service.protocol import LEASE_S


class LeasedGuard:
    """See `Writer`."""

    def __init__(self, station: Station, link: DaemonLink, home: Knobs | None) -> None:
        self._station, self._link, self._is_over = station, link, threading.Event()
        station.supervisor.admit()  # this site file may allow less than the daemon's
        predict = station.predictor()
        granted = link.ask("lease", holder=this_process(), home=home)
        self._token, self._pauses = granted["token"], granted["pauses"]
        self.start, self.setting = granted["start"], granted["setting"]
        self._journal: Journal | None = None
        threading.Thread(target=self._renew, daemon=True).start()
        self.limits = Limits(station.site, self.start, predict)
        if granted["mode"] == "advise":
            station.supervisor.tell(
                "the daemon is in advise mode: each move waits for its operator"
            )

    def _renew(self) -> None:
        with suppress(UedError):
            while not self._is_over.wait(LEASE_S / 10):
                self._link.send("lease_renew", token=self._token)

    def _call(self, request: str, **arguments: Any) -> None:
        state = self._link.ask(f"lease_{request}", token=self._token, **arguments)
        self._station.supervisor.pauses += state["pauses"] - self._pauses
        self.setting, self._pauses = state["setting"], state["pauses"]

    def _record(self, event: str, knobs: Knobs) -> None:
        if self._journal:
            self._journal.record(event, self._station.hardware.clock.now_s(), knobs=dict(knobs))

    def begin(self, kind: str, journal: Path) -> None:
        now_s = self._station.hardware.clock.now_s()
        self._journal = open_journal(self._station.site, kind, journal, self.start, now_s)

    def move(self, knobs: Knobs, predicted: Mapping[str, float] | None = None) -> None:
        self.limits.check_move(self.setting, knobs)
        self._station.supervisor.propose(Proposal(self.setting, dict(knobs), predicted or {}))
        self._record("write", knobs)
        self._call(
            "move", knobs={k: float(v) for k, v in knobs.items()}, predicted=dict(predicted or {})
        )
        self._record("arrived", self.setting)

    def check(self) -> None:
        self._call("check")

    def restore(self) -> None:
        self._link.ask("lease_restore", token=self._token)
        self.setting = dict(self.start)
        self.end("restored")

    def end(self, event: str = "end") -> None:
        with suppress(OSError):
            self._record(event, self.setting)
        self.release()

    def release(self) -> None:
        if not self._is_over.is_set():
            self._is_over.set()
            with suppress(UedError):
                self._link.ask("lease_end", token=self._token)

    def last_known(self) -> dict[str, float]:
        try:
            return self._station.hardware.setpoints()
        except MachineError:
            return dict(self.setting)


class LeasingStation(Station):
    def __init__(
        self, site: Site, hardware: Hardware, supervisor: Supervisor, link: DaemonLink
    ) -> None:
        super().__init__(site, hardware, supervisor)
        self._link, self._guards = link, list[LeasedGuard]()

    def guard(self, home: Knobs | None = None, holding: bool = False) -> LeasedGuard:
        self._guards.append(LeasedGuard(self, self._link, home))
        return self._guards[-1]

    def close(self) -> None:
        for guard in self._guards:
            guard.release()
        self._link.close()

"""Keeping an eye on the machine and on the site's files, a few times a second."""

import time
from typing import Any

from ued_autotune.archive.site_data import data_folder
from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.errors import MachineError, UedError
from ued_autotune.core.site import Site
from ued_autotune.diagnostics.choice import diagnoser_for
from ued_autotune.machine.epics_machine import EpicsMachine
from ued_autotune.service import library
from ued_autotune.service.feed import Feed
from ued_autotune.service.operators import Operators
from ued_autotune.tuning.due import gts_due
from ued_models.store import STAGES, current_folder, model_stamp, read_card

# Reading every knob holds the interpreter for some milliseconds, so at rest it is done less often.
_EVERY_S, _AT_REST_EVERY_S = 0.2, 0.7
_SEARCH_EVERY_S, _STALE_AFTER_S = 2.0, 1.5


class Watch:
    def __init__(self, site: Site, machine: EpicsMachine, feed: Feed, operators: Operators) -> None:
        self._site, self._machine, self._feed, self._operators = site, machine, feed, operators
        self._revision = 0
        self._knobs: dict[str, Any] = {"setpoints": {}, "readbacks": {}, "lost_permits": []}
        self._read_s = self._searched_s = 0.0
        self._machine_trouble, self.file_trouble = "connecting", ""
        self.is_simulation = site.loopback
        self.catalogue: dict[str, Any] = {}
        self.due: list[str] = []
        self._stamp: object = None

    def machine(self) -> dict[str, Any]:
        """The knobs and permits as last read, and a `machine_trouble` if that was not just now."""
        is_stale = time.monotonic() - self._read_s > _STALE_AFTER_S
        trouble = self._machine_trouble or "the machine does not answer" * is_stale
        return self._knobs | {"machine_trouble": trouble}

    def run(self) -> None:
        while not self._feed.stopping.wait(_EVERY_S):
            if not (self._is_moving() or time.monotonic() - self._read_s > _AT_REST_EVERY_S):
                continue
            self._read_machine()
            try:
                self._read_files()
            except (UedError, OSError) as error:
                self.file_trouble = str(error)

    def _is_moving(self) -> bool:
        before, self._revision = self._revision, self._operators.revision
        return before != self._revision or self._operators.job not in ("", "hold")

    def _read_machine(self) -> None:
        machine = self._machine
        try:
            setpoints = machine.setpoints()
            self._knobs = {
                "setpoints": setpoints,
                "readbacks": machine.readbacks(),
                "lost_permits": machine.lost_permits(),
            }
            self._read_s, self._machine_trouble = time.monotonic(), ""
            self._feed.charge_pc = self._site.controls(setpoints)[CHARGE]
            self.is_simulation = self._site.loopback or machine.is_simulation
        except MachineError as error:
            self._machine_trouble = str(error)
        if time.monotonic() - self._searched_s > _SEARCH_EVERY_S and machine.channels.missing(
            machine.pvs
        ):
            self._searched_s = time.monotonic()
            machine.channels.search_again()

    def _read_files(self) -> None:
        site, folder = self._site, data_folder(self._site)
        paths = [folder / name for name in ("history.jsonl", "setups.json", "misfits.jsonl")]
        paths += [(site.models or folder / "models") / stage for stage in STAGES]
        stamp = (
            [path.exists() and path.stat().st_mtime_ns for path in paths],
            [model_stamp(site, k) for k in STAGES],
        )
        if stamp != self._stamp:
            self._stamp, self.file_trouble = stamp, ""
            self.catalogue = library.catalogue(site)
            self.due = gts_due(site, read_card(current_folder(site, "gts"), "gts")["id"])
            self._feed.diagnoser = diagnoser_for(
                site
            )  # a model that does not load leaves the old one

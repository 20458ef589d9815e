"""What the daemon does when it is asked. One job runs at a time, on a thread of its own."""

import inspect
import threading
import time
import traceback
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError, validate_call

from ued_autotune.archive import site_data
from ued_autotune.archive.runs import JOURNAL
from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import HandsOffError, InputError, RefusedError, UedError, unknown_name
from ued_autotune.core.goal import Goal
from ued_autotune.core.history import Shot
from ued_autotune.core.operation import MODES, Mode
from ued_autotune.core.paths import Limits
from ued_autotune.core.site import Site
from ued_autotune.diagnostics.pooling import pooled
from ued_autotune.diagnostics.reader import Reader
from ued_autotune.machine.epics_machine import EpicsMachine
from ued_autotune.procedures import models, moves
from ued_autotune.procedures.hold import Holding
from ued_autotune.procedures.scan import plan_scan, start_scan
from ued_autotune.procedures.station import Station
from ued_autotune.procedures.tune import Tuning
from ued_autotune.service import library
from ued_autotune.service.feed import Feed
from ued_autotune.service.lease import Lease
from ued_autotune.service.operators import Operators
from ued_autotune.service.retraining import Retraining
from ued_autotune.service.states import AT_REST, Event
from ued_autotune.tuning.designs import grid

type Work = Callable[[], tuple[str, str]]  # gives an outcome and its reason
_PREVIEW_SHOTS = 60
_PLAIN_EVENTS = {
    "pause": (Event.PAUSE, "paused"),
    "resume": (Event.RESUME, "resumed"),
    "accept": (Event.ACCEPT, "accepted"),
    "reject": (Event.REJECT, "the proposed move was rejected"),
    "abort": (Event.ABORT, "aborted"),
}


def _ending_of(work: Work) -> tuple[str, str]:
    try:
        return work()
    except (UedError, OSError) as error:
        return "refused" if isinstance(error, RefusedError | InputError) else "stopped", str(error)
    except Exception as error:
        traceback.print_exc()  # the job has put the machine back, and the daemon must go on
        return "stopped", f"a fault of ours: {error!r}"


class _LiveStation(Station):
    def __init__(self, site: Site, machine: EpicsMachine, operators: Operators, feed: Feed) -> None:
        super().__init__(site, machine, operators)
        self._feed = feed

    def diagnoser(self) -> Reader:
        return self._feed.diagnoser

    def shots(self) -> Generator[Shot]:
        return self._feed.shots(self.supervisor.checkpoint)


class Controller:
    """Each `ask_*` method is a request. Those that start a job return at once."""

    def __init__(
        self,
        site: Site,
        machine: EpicsMachine,
        operators: Operators,
        feed: Feed,
        retraining: Retraining,
    ) -> None:
        self._site, self._machine, self._operators, self._feed = site, machine, operators, feed
        self._station, self._retraining = _LiveStation(site, machine, operators, feed), retraining
        self.goal_text, self.goal, self.outcome, self.jobs_done = "", Goal.of(site), "", 0
        self._lease: Lease | None = None
        self._requests = {
            name.removeprefix("ask_"): validate_call(method)
            for name, method in inspect.getmembers(self, inspect.ismethod)
            if name.startswith("ask_")
        }

    def request(self, name: str, arguments: dict[str, Any]) -> Any:
        if name in _PLAIN_EVENTS:
            event, reason = _PLAIN_EVENTS[name]
            return self._operators.fire(event, "" if self._operators.state in AT_REST else reason)
        if name not in self._requests:
            raise InputError(unknown_name("request", name, [*_PLAIN_EVENTS, *self._requests]))
        try:
            return self._requests[name](**arguments)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(
                f"{name}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
            ) from None

    def _start(self, job: str, work: Work, may_wait: bool = True) -> None:
        def run() -> None:
            before = self._last_run()
            self.outcome, reason = _ending_of(work)
            # A revert that came as the job was ending must not be lost.
            while not self._operators.finish(reason):
                if (folder := self._last_run()) and folder != before:
                    self.outcome, reason = _ending_of(
                        self._going_back(folder, "the starting setting")
                    )
            self.jobs_done += 1

        self._operators.start(job, may_wait)
        self.outcome = ""
        threading.Thread(target=run, name=job, daemon=True).start()

    def _last_run(self) -> Path | None:
        with suppress(UedError, OSError):
            return next(
                (
                    path.parent
                    for _, _, path in site_data.history(self._site)
                    if path.name == JOURNAL
                ),
                None,
            )
        return None

    def ask_mode(self, mode: Mode) -> None:
        if MODES.index(mode) > MODES.index(self._site.mode):
            raise RefusedError(f"the site file allows no more than {self._site.mode} mode")
        self._operators.set_mode(mode)
        self._machine.may_trigger = self._site.camera.triggered and mode != "observe"

    def ask_goal(self, text: str) -> None:
        self.goal, self.goal_text = Goal.parse(self._site, text), text
        self._operators.on_change()

    def ask_preview(self) -> dict[str, Any]:
        beams: list[Beam] = list(self._feed.recent)[-_PREVIEW_SHOTS:]
        if not (beams and self._feed.is_live):
            raise RefusedError(f"no frames to predict from: {self._feed.trouble}")
        tuning = Tuning(self._station, self.goal)
        knobs, beam = tuning.preview(self._machine.setpoints(), pooled(beams))
        return {"knobs": knobs, "predicted": beam}

    def ask_tune(self) -> None:
        def work() -> tuple[str, str]:
            run = Tuning(self._station, self.goal).execute(
                under=site_data.data_folder(self._site) / "runs"
            )
            self._operators.show(predicted=run.predicted)
            return (
                run.outcome,
                f"{run.outcome.replace('_', ' ')} after {run.settings} settings: {run.reason}",
            )

        self._start("tune", work)

    def ask_hold(self) -> None:
        def work() -> tuple[str, str]:
            stop = Holding(self._station, self.goal.locked).execute()
            return "restored" if stop.is_restored else "stopped", stop.reason

        self._start("hold", work)

    def ask_scan(self, axes: dict[str, tuple[float, float, int]], frames: int = 20) -> None:
        def work() -> tuple[str, str]:
            plan = plan_scan(self._station, points, frames, self._feed.period_s)
            self._operators.tell(f"scanning {plan}")
            self._operators.show(knob=next(iter(axes)))
            scan = start_scan(self._station, plan, moves.own_folder(self._site))
            return scan.outcome, scan.reason

        points = grid(self._site, axes)
        self._start("scan", work)

    def ask_plan(self, axes: dict[str, tuple[float, float, int]], frames: int = 20) -> str:
        return str(plan_scan(self._station, grid(self._site, axes), frames, self._feed.period_s))

    def ask_move(self, knobs: dict[str, float]) -> None:
        def work() -> tuple[str, str]:
            moves.move(self._station, knobs)
            return "done", ", ".join(f"{name} is at {value:g}" for name, value in knobs.items())

        here = self._machine.setpoints()
        Limits(self._site, here, self._station.predictor()).check_move(here, knobs)
        self._start("move", work)

    def _going_back(self, folder: Path, what: str) -> Work:
        def work() -> tuple[str, str]:
            moves.restore(self._station, folder)
            return "restored", f"{what} is back"

        return work

    def ask_restore(self, folder: str) -> None:
        known = library.known_folder(self._site, folder)
        self._start("restore", self._going_back(known, "the start of that run"))

    def ask_go_to_setup(self, name: str) -> None:
        self.ask_move(site_data.setup_knobs(self._site, name))

    def ask_revert(self) -> None:
        """During a job, back to its start; otherwise, to the start of the last one."""
        if self._operators.state not in AT_REST:
            return self._operators.fire(Event.REVERT, "going back to the starting setting")
        if (folder := self._last_run()) is None:
            raise RefusedError("nothing has been moved, so there is nothing to revert")
        return self._start("restore", self._going_back(folder, "the starting setting"))

    def ask_save_setup(self, name: str) -> None:
        site_data.save_setup(self._site, name, self._machine.setpoints(), time.time())

    def ask_delete_setup(self, name: str) -> None:
        site_data.delete_setup(self._site, name)

    def ask_run(self, folder: str) -> dict[str, Any]:
        return library.details(self._site, folder)

    def ask_export(self, folder: str, kind: str) -> str:
        return library.exported(self._site, folder, kind)

    def ask_retrain(self, stage: models.Stage, settings: int = 0) -> None:
        self._retraining.start(stage, settings)

    def ask_stop_retraining(self) -> None:
        self._retraining.stop()

    def ask_use_model(self, stage: models.Stage, identity: str) -> None:
        models.use(self._site, stage, identity)

    def ask_lease(self, holder: str, home: dict[str, float] | None = None) -> dict[str, Any]:
        lease = Lease(holder, home)
        # A command has nobody to resume it, so a lost permit ends it.
        self._start(
            f"leased to {holder}", lambda: ("done", lease.serve(self._station)), may_wait=False
        )
        self._lease = lease
        return lease.call(lambda guard: None) | {"token": lease.token, "mode": self._operators.mode}

    def _held(self, token: str) -> Lease:
        if not self._lease or self._lease.token != token:
            raise HandsOffError("the daemon knows no such lease; it may have been restarted")
        self._lease.renewed_s = time.monotonic()
        return self._lease

    def ask_lease_renew(self, token: str) -> None:
        self._held(token)

    def ask_lease_check(self, token: str) -> dict[str, Any]:
        return self._held(token).call(lambda guard: guard.check())

    def ask_lease_move(
        self, token: str, knobs: dict[str, float], predicted: dict[str, float]
    ) -> dict[str, Any]:
        return self._held(token).call(lambda guard: guard.move(knobs, predicted))

    def ask_lease_restore(self, token: str) -> None:
        lease = self._held(token)
        if lease.is_busy:  # its holder was interrupted while it waited for a move
            self._operators.fire(Event.REVERT, f"{lease.holder} was interrupted")
        try:
            lease.call(lambda guard: guard.restore())
        except HandsOffError:
            if not lease.is_restored:
                raise

    def ask_lease_end(self, token: str) -> None:
        self._held(token).call(None)
        self._operators.wait_until_at_rest(1.0)

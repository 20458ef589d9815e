"""The tuning loop: measure, decide, move; and put everything back if it goes wrong."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ued_autotune.archive.journal import Journal
from ued_autotune.archive.report import write_report
from ued_autotune.archive.runs import JOURNAL, REPORT, new_run_folder, save_run
from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import HandsOffError, InputError, MachineError, RefusedError, UedError
from ued_autotune.core.goal import Goal
from ued_autotune.core.history import Interrupted, Run, Visit
from ued_autotune.diagnostics.diagnoser import Diagnoser
from ued_autotune.diagnostics.pooling import pooled
from ued_autotune.diagnostics.verdict import WRONG_CRYSTAL
from ued_autotune.machine.guard import Guard
from ued_autotune.machine.hardware import Hardware
from ued_autotune.procedures.measure import take_shots
from ued_autotune.tuning.tuner import FIRST_FRAMES, Finish, Measure, Tuner
from ued_models.gts.model import GtsModel

MOST_SETTINGS = 200
_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_PATIENCE_AT_START_S, _PATIENCE_S = 5.0, 120.0


class Tuning:
    """One run. `tell` is given a line of progress now and then."""

    def __init__(
        self,
        hardware: Hardware,
        diagnoser: Diagnoser,
        gts: GtsModel,
        goal: Goal,
        max_settings: int = 30,
        tell: Callable[[str], None] = lambda message: None,
    ) -> None:
        if not 1 <= max_settings <= MOST_SETTINGS:
            raise InputError(f"the number of settings must be from 1 to {MOST_SETTINGS}")
        self._hardware, self._diagnoser, self._gts, self._goal = hardware, diagnoser, gts, goal
        self._max_settings, self._tell = max_settings, tell
        models = {"std": diagnoser.card["id"], "gts": gts.card["id"]}
        self.run = Run(gts.site.name, str(goal), models, gts.site.camera.pixel_urad)
        self._shots: list[Beam] = []

    def execute(self, out: Path | None = None, report: bool = True) -> Run:
        """Raises a `UedError` if it is refused, before anything has moved.

        After that, a machine's fault ends in a `Run` that says where the machine was left.
        Ctrl-C and faults of our own restore the start, are archived, and are raised again.
        """
        guard = Guard(self._gts.site, self._hardware)
        self._visit(guard, Measure(guard.start, FIRST_FRAMES, "start", {}), _PATIENCE_AT_START_S)
        if self.run.visits[0].beam.status == WRONG_CRYSTAL:
            raise RefusedError(
                "the pattern is not that of the site's sample; check [sample] and [camera]"
            )
        tuner = Tuner(self._gts, self._goal, self.run.visits[0], self._max_settings)
        decision = tuner.decide(self.run.visits)
        folder = self.run.folder = new_run_folder(out)
        guard.begin(Journal(folder / JOURNAL))
        try:
            self._follow(guard, tuner, decision)
        except BaseException as error:
            with _uninterrupted():
                self._stop(guard, error)
            if isinstance(error, KeyboardInterrupt):
                raise Interrupted(self.run) from None
            if not isinstance(error, UedError | OSError):
                raise
        finally:
            with _uninterrupted():
                self._archive(folder, report)
        return self.run

    def _follow(self, guard: Guard, tuner: Tuner, decision: Measure | Finish) -> None:
        assert self.run.folder
        self.run.outcome, self.run.reason = "best_effort", "unfinished: see the journal"
        while isinstance(decision, Measure):
            self.run.knobs = guard.setting
            save_run(self.run, self.run.folder)  # a kill must not take the settings so far with it
            self._visit(guard, decision, _PATIENCE_S)
            decision = tuner.decide(self.run.visits)
        self.run.outcome, self.run.reason = decision
        self.run.knobs, self.run.predicted = dict(guard.setting), tuner.predicted(guard.setting)
        guard.end()

    def _visit(self, guard: Guard, order: Measure, patience_s: float) -> None:
        visits, is_new = self.run.visits, not self.run.visits or order.knobs != guard.setting
        if visits and is_new:
            guard.move(order.knobs)
        shots, frame = take_shots(
            self._hardware, self._diagnoser, order.frames, patience_s, guard.check, self._tell
        )
        self._shots = shots if is_new else self._shots + shots
        beam = pooled(self._shots)
        if is_new:
            time_s = self._hardware.clock.now_s()
            visits.append(
                Visit(
                    dict(order.knobs),
                    beam,
                    0,
                    time_s,
                    order.stage,
                    order.scanned_knob,
                    order.predicted,
                    frame,
                )
            )
        visits[-1].beam, visits[-1].frames = beam, len(self._shots)
        self._tell(_progress_line(len(visits), visits[-1]))

    def _stop(self, guard: Guard, error: BaseException) -> None:
        cause = (
            "interrupted"
            if isinstance(error, KeyboardInterrupt)
            else str(error) or type(error).__name__
        )
        try:
            if isinstance(error, HandsOffError):
                raise error
            self._tell(f"{cause}: restoring the starting setting")
            guard.restore()
            self.run.outcome, self.run.knobs = "restored", dict(guard.start)
            self.run.reason = f"{cause}; the starting setting is back"
        except MachineError as failure:
            self.run.outcome, self.run.knobs = "best_effort", guard.last_known()
            why = cause if failure is error else f"{cause}; the restore failed too ({failure})"
            way_back = f"ued-autotune restore {self.run.folder}"
            self.run.reason = f"{why}; nothing more was written. To go back: {way_back}"
        self._tell(self.run.reason)

    def _archive(self, folder: Path, report: bool) -> None:
        try:
            save_run(self.run, folder)
            if report:
                write_report(self.run, folder / REPORT)
        except OSError as error:  # the caller must still learn where the machine is
            self.run.reason += f"; the run could not be archived: {error}"


def _progress_line(number: int, visit: Visit) -> str:
    beam, head = visit.beam, f"{number:2d} {visit.stage:<8}"
    if not beam.ok:
        return f"{head}{beam.status}"
    return (
        f"{head}divergence {beam.divergence_urad:5.1f} µrad   pointing {beam.pointing_x_urad:+6.1f},"
        f" {beam.pointing_y_urad:+6.1f} µrad   {beam.energy_mev:.4f} MeV   {visit.frames:3d} frames"
    )


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not strand the machine halfway back."""
    numbers = _STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)

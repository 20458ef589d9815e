"""The tuning loop: measure, decide, move; and put everything back if it goes wrong."""

from contextlib import suppress
from pathlib import Path

from ued_autotune.archive.report import write_report
from ued_autotune.archive.run import Interrupted, Run
from ued_autotune.archive.runs import JOURNAL, REPORT, RUNS, new_run_folder, save_run
from ued_autotune.archive.site_data import data_folder
from ued_autotune.core.beam import WRONG_CRYSTAL, Beam
from ued_autotune.core.errors import InputError, RefusedError
from ued_autotune.core.goal import Goal
from ued_autotune.core.history import Visit
from ued_autotune.core.paths import Limits
from ued_autotune.diagnostics.pooling import pooled
from ued_autotune.machine.guard import Writer
from ued_autotune.procedures.measure import take_shots
from ued_autotune.procedures.station import Station
from ued_autotune.procedures.stopping import is_the_machines, uninterrupted, wind_down
from ued_autotune.tuning.decisions import Finish, Measure
from ued_autotune.tuning.due import note_misfit
from ued_autotune.tuning.machine_model import MachineModel
from ued_autotune.tuning.memory import recalled_belief, save_belief
from ued_autotune.tuning.tuner import FIRST_FRAMES, Tuner

MOST_SETTINGS = 200
_PATIENCE_AT_START_S, _PATIENCE_S = 5.0, 120.0
_LEARNED = "learned.json"


class Tuning:
    """One run."""

    def __init__(self, station: Station, goal: Goal, max_settings: int = 30) -> None:
        if not 1 <= max_settings <= MOST_SETTINGS:
            raise InputError(f"the number of settings must be from 1 to {MOST_SETTINGS}")
        self._station, self._goal, self._max_settings = station, goal, max_settings
        self._gts, site = station.gts(), station.site
        models = {"std": station.diagnoser().card["id"], "gts": self._gts.card["id"]}
        self.run = Run(site.name, str(goal), models, site.camera.pixel_urad)
        self._tell, self._learned = station.supervisor.tell, data_folder(site) / _LEARNED
        self._shots: list[Beam] = []

    def preview(
        self, knobs: dict[str, float], beam: Beam
    ) -> tuple[dict[str, float], dict[str, float]]:
        """The setting that tuning is expected to end near, and the beam there. Nothing is written."""
        start = Visit(knobs, beam, 0, self._station.hardware.clock.now_s())
        tuner = self._tuner(start, Limits(self._station.site, knobs, self._station.predictor()))
        tuner.decide([start])
        return tuner.outlook()

    def _tuner(self, start: Visit, limits: Limits) -> Tuner:
        if start.beam.status == WRONG_CRYSTAL:
            raise RefusedError(
                "the pattern is not that of the site's sample; check [sample] and [camera]"
            )
        model = MachineModel(self._gts)
        remembered = recalled_belief(self._learned, self._gts, model.size, start.time_s)
        return Tuner(model, self._goal, start, self._max_settings, limits, remembered)

    def execute(self, out: Path | None = None, report: bool = True, under: Path = RUNS) -> Run:
        """Raises a `UedError` if it is refused, before anything has moved.

        After that, a machine's fault ends in a `Run` that says where the machine was left.
        Ctrl-C and faults of our own restore the start, are archived, and are raised again.
        """
        guard, run = self._station.guard(), self.run
        self._visit(guard, Measure(guard.start, FIRST_FRAMES, "start", {}), _PATIENCE_AT_START_S)
        tuner = self._tuner(run.visits[0], guard.limits)
        decision = tuner.decide(run.visits)
        folder = run.folder = new_run_folder(out, under)
        guard.begin("tune", folder / JOURNAL)
        try:
            self._follow(guard, tuner, decision)
        except BaseException as error:
            is_restored, run.knobs, run.reason = wind_down(guard, error, folder, self._tell)
            run.outcome = "restored" if is_restored else "best_effort"
            if isinstance(error, KeyboardInterrupt):
                raise Interrupted(run) from None
            if not is_the_machines(error):
                raise
        else:
            self._keep_lessons(tuner)
        finally:
            with uninterrupted():
                self._archive(folder, report)
        return run

    def _follow(self, guard: Writer, tuner: Tuner, decision: Measure | Finish) -> None:
        assert self.run.folder
        self.run.outcome, self.run.reason = "best_effort", "unfinished: see the journal"
        while isinstance(decision, Measure):
            self.run.knobs = dict(guard.setting)
            if decision.knobs != guard.setting:  # a kill must not take the settings so far with it
                save_run(self.run, self.run.folder, is_finished=False)
            self._visit(guard, decision, _PATIENCE_S)
            decision = tuner.decide(self.run.visits)
        self._station.supervisor.checkpoint()
        self.run.outcome, self.run.reason = decision
        self.run.knobs, self.run.predicted = dict(guard.setting), tuner.predicted(guard.setting)
        guard.end()

    def _visit(self, guard: Writer, order: Measure, patience_s: float) -> None:
        visits, is_new = self.run.visits, not self.run.visits or order.knobs != guard.setting
        if visits and is_new:
            guard.move(order.knobs, order.predicted)
        shots, frame = take_shots(self._station, order.frames, patience_s, guard.check)
        self._shots = shots if is_new else self._shots + shots
        beam, time_s = pooled(self._shots), self._station.hardware.clock.now_s()
        if is_new:
            details = order.stage, order.scanned_knob, order.predicted, frame
            visits.append(Visit(dict(order.knobs), beam, 0, time_s, *details))
        visits[-1].beam, visits[-1].frames = beam, len(self._shots)
        self._station.supervisor.show(settings=self.run.table())
        self._tell(_progress_line(len(visits), visits[-1], self._station.site.camera.width_name))

    def _keep_lessons(self, tuner: Tuner) -> None:
        visits, site = self.run.visits, self._station.site
        with suppress(OSError):  # the next run would only be longer
            if self.run.outcome == "reached":
                save_belief(
                    self._learned, self._gts, tuner.posterior.belief(visits), visits[-1].time_s
                )
            for advice in note_misfit(site, self._gts.card["id"], tuner.posterior, visits):
                self._tell(advice)

    def _archive(self, folder: Path, report: bool) -> None:
        try:
            save_run(self.run, folder)
            if report:
                write_report(self.run, folder / REPORT)
        except OSError as error:  # the caller must still learn where the machine is
            self.run.reason += f"; the run could not be archived: {error}"


def _progress_line(number: int, visit: Visit, width_name: str) -> str:
    beam, head = visit.beam, f"{number:2d} {visit.stage:<10}"
    if not beam.ok:
        return f"{head}{beam.status}"
    return (
        f"{head}{width_name.replace('_', ' ')} {beam.peak_width_urad:5.1f} µrad"
        f"   pointing {beam.pointing_x_urad:+6.1f}, {beam.pointing_y_urad:+6.1f} µrad"
        f"   {beam.energy_mev:.4f} MeV   {visit.frames:3d} frames"
    )

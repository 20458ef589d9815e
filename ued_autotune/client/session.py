"""`connect`: a site's machine, for scripts and commands alike."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ued_autotune.archive import site_data
from ued_autotune.archive.run import Run
from ued_autotune.archive.scans import Plan, Scan, load_scan
from ued_autotune.client.daemon_link import DaemonLink
from ued_autotune.client.leased import LeasingStation
from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import InputError, MachineError, RefusedError
from ued_autotune.core.goal import Goal, Wish
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.parallel import Progress, no_progress
from ued_autotune.core.site import SiteLike, load_site, revised
from ued_autotune.diagnostics.pooling import pooled
from ued_autotune.machine.epics_machine import EpicsMachine
from ued_autotune.machine.guard import Writer
from ued_autotune.machine.lock import DAEMON, holder, sole_writer
from ued_autotune.machine.supervisor import Proposal, Supervisor
from ued_autotune.procedures import moves
from ued_autotune.procedures.measure import take_shots
from ued_autotune.procedures.scan import plan_scan, resume_scan, start_scan
from ued_autotune.procedures.station import Station
from ued_autotune.procedures.succession import Retrained
from ued_autotune.tuning import designs

type Place = str | PathLike[str]
type Tell = Callable[[str], None]
_PATIENCE_S = 5.0
_LOCAL_SEARCH_S, _FAR_SEARCH_S = 0.1, 1.0


class Session:
    """Connects to every PV when it is made. The models are loaded when they are first needed.

    `tell` is given lines of progress. In advise mode, `approve` is asked before each move.
    `interrupted` says what was cut off, by a kill or a power cut, before this session began.
    """

    def __init__(
        self,
        site: SiteLike = None,
        *,
        prefix: str | None = None,
        tell: Tell | None = None,
        approve: Callable[[Proposal], bool] | None = None,
    ) -> None:
        self.site, self._tell, self._approve = (
            revised(load_site(site), prefix=prefix),
            tell,
            approve,
        )
        self._machine = EpicsMachine(self.site)
        self._controlling: tuple[Station, Writer] | None = None
        self._may_trigger, writer = self._machine.may_trigger, holder(self.site)
        self._machine.may_trigger &= not writer
        self.interrupted = "" if writer else site_data.unfinished(self.site)
        if tell and self.interrupted:
            tell(self.interrupted)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def close(self) -> None:
        self._machine.close()

    def _reading(self) -> Station:
        return Station(self.site, self._machine, Supervisor(self.site.mode, self._tell))

    @contextmanager
    def _writing(self, tell: Tell | None = None) -> Iterator[Station]:
        """Through the site's daemon if it has one, and otherwise under the site's lock."""
        if self._controlling:
            raise RefusedError("inside `control()`, only `move` may write")
        supervisor, link = (
            Supervisor(self.site.mode, tell or self._tell, self._approve),
            self._daemon(),
        )
        self._machine.may_trigger = self._may_trigger and not link
        if link:
            if self.site.mode == "advise" and link.status()["mode"] == "advise":
                supervisor.mode = "control"  # the daemon's operator accepts each move
            with closing(LeasingStation(self.site, self._machine, supervisor, link)) as station:
                yield station
        else:
            with sole_writer(self.site):
                yield Station(self.site, self._machine, supervisor)

    def _daemon(self) -> DaemonLink | None:
        if holder(self.site).startswith(DAEMON):
            return DaemonLink(self.site)
        is_local = self.site.loopback or self.site.daemon.interfaces == ("127.0.0.1",)
        try:
            return DaemonLink(self.site, _LOCAL_SEARCH_S if is_local else _FAR_SEARCH_S)
        except MachineError:
            return None

    def knobs(self) -> dict[str, float]:
        """The readbacks, read afresh."""
        return self._machine.readbacks()

    def setpoints(self) -> dict[str, float]:
        return self._machine.setpoints()

    def measure(self, frames: int = 20) -> Beam:
        """The mean beam of so many fresh shots. No knob is written."""
        if self._controlling:
            station, guard = self._controlling
            return pooled(take_shots(station, frames, _PATIENCE_S, guard.check)[0])
        return pooled(take_shots(self._reading(), frames, _PATIENCE_S)[0])

    def frames(self, count: int) -> list[Any]:
        """So many fresh frames, as arrays."""
        with closing(self._machine.frames()) as source:
            return [frame.pixels for _, frame in zip(range(count), source, strict=False)]

    def move(self, knobs: Knobs | None = None, /, **more: float) -> dict[str, float]:
        """Set these knobs, by allowed steps. Returns the whole setting, once it has settled."""
        wanted = {name: float(value) for name, value in {**(knobs or {}), **more}.items()}
        if self._controlling:
            self._controlling[1].move(wanted)
            return dict(self._controlling[1].setting)
        with self._writing() as station:
            return moves.move(station, wanted)

    @contextmanager
    def control(self) -> Iterator[Self]:
        """Be the only writer for a whole block of moves. If it raises, the starting setting is put back."""
        with self._writing() as station:
            guard = station.guard()
            with moves.controlling(station, guard, "script"):
                self._controlling = station, guard
                try:
                    yield self
                finally:
                    self._controlling = None

    def tune(
        self,
        goal: Goal | None = None,
        *,
        preset: str | None = None,
        lock: Iterable[str] = (),
        max_settings: int = 30,
        out: Place | None = None,
        tell: Tell | None = None,
        **wishes: Wish,
    ) -> Run:
        """Tune to `goal`, or to the default goal as changed by the preset, locks and keywords."""
        from ued_autotune.procedures.tune import Tuning

        lock = tuple(lock)
        if goal and (wishes or preset or lock):
            raise InputError("give a goal, or else keywords, a preset and locks")
        goal = goal or Goal.of(self.site, wishes, preset, lock)
        with self._writing(tell) as station:
            return Tuning(station, goal, max_settings).execute(Path(out) if out else None)

    def plan(self, points: Iterable[Knobs] | Place, *, frames: int = 20) -> Plan:
        """A scan of these points, or of a table's rows, checked and timed. Nothing moves."""
        is_table = isinstance(points, str | PathLike)
        listed = designs.listed(self.site, Path(points)) if is_table else list(points)  # type: ignore[arg-type]
        return plan_scan(self._reading(), listed, frames)  # type: ignore[arg-type]

    def grid(self, **axes: tuple[float, float, int]) -> list[dict[str, float]]:
        """Points for `plan` or `scan`: every combination of each knob's (low, high, points)."""
        return designs.grid(self.site, axes)

    def hypercube(
        self, points: int, *, seed: int = 0, **ranges: tuple[float, float]
    ) -> list[dict[str, float]]:
        """Points for `plan` or `scan`: a Latin hypercube over these ranges, or else all the limits."""
        return designs.hypercube(self.site, points, ranges, seed)

    def scan(
        self,
        what: Place | Plan | Iterable[Mapping[str, float]],
        low: float | None = None,
        high: float | None = None,
        points: int = 11,
        *,
        frames: int = 20,
        out: Place | None = None,
        progress: Progress = no_progress,
    ) -> Scan:
        """Scan a knob from `low` to `high`; or a plan, some points or a table. It ends where it began."""
        if isinstance(what, str) and (what in self.site.knobs or low is not None):
            if low is None or high is None:
                raise InputError(f"a scan of {what} needs its low and high ends")
            what = designs.grid(self.site, {what: (low, high, points)})
        plan = what if isinstance(what, Plan) else self.plan(what, frames=frames)
        with self._writing() as station:
            return start_scan(station, plan, Path(out) if out else None, progress)

    def resume(self, folder: Place, *, progress: Progress = no_progress) -> Scan:
        """Measure the points that an interrupted scan has left."""
        scan = load_scan(folder)
        with self._writing() as station:
            return resume_scan(station, scan, progress)

    def commission(self, settings: int = 60, *, progress: Progress = no_progress) -> Retrained:
        """Measure the settings that teach most, go back, and adapt the GTS model to this machine."""
        from ued_autotune.procedures.retrain import adapt_gts
        from ued_autotune.procedures.teach import measure_lessons

        with self._writing() as station:
            scan = measure_lessons(station, settings, progress)
        if scan.outcome != "done":
            raise MachineError(scan.reason)
        return adapt_gts(self.site, progress=progress)

    def restore(self, run: Place) -> dict[str, float]:
        """Go back to where the run in this folder started, or to the setup of this name."""
        with self._writing() as station:
            return moves.restore(station, str(run))

    def save_setup(self, name: str) -> None:
        """Keep the present setting under a name, for `restore`."""
        site_data.save_setup(self.site, name, self._machine.setpoints(), time.time())


connect = Session


def tune(site: SiteLike = None, *, prefix: str | None = None, **options: Any) -> Run:
    """Connect, tune and disconnect. The options are those of `Session.tune`."""
    with connect(site, prefix=prefix) as session:
        return session.tune(**options)

"""Visiting a plan's points, saving each, and going back."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

from ued_autotune.archive.runs import JOURNAL, new_run_folder
from ued_autotune.archive.scans import Plan, Scan
from ued_autotune.core.beam import NO_BEAM, Beam
from ued_autotune.core.errors import InputError, RefusedError
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.parallel import Progress, no_progress
from ued_autotune.core.paths import Limits, travel_s
from ued_autotune.diagnostics.pooling import pooled
from ued_autotune.machine.camera import OLD_FRAMES
from ued_autotune.machine.guard import Writer
from ued_autotune.procedures.measure import MOST_FRAMES, NoBeamError, take_shots
from ued_autotune.procedures.moves import check_machine
from ued_autotune.procedures.station import Station
from ued_autotune.procedures.stopping import is_the_machines, wind_down
from ued_autotune.tuning.designs import check_count, short_order

_PATIENCE_AT_A_POINT_S, _PATIENCE_S = 2.0, 600.0


def plan_scan(
    station: Station, points: Sequence[Knobs], frames: int = 20, period_s: float = 0.0
) -> Plan:
    """Writes nothing. Knobs that a point leaves out stay where they are."""
    check_count(len(points))
    if not 1 <= frames <= MOST_FRAMES:
        raise InputError(f"frames must be from 1 to {MOST_FRAMES:,}")
    site, home = station.site, station.hardware.setpoints()
    limits = Limits(site, home, station.predictor())
    for number, point in enumerate(points, 1):
        try:
            limits.check_each(point)
        except RefusedError as error:
            raise RefusedError(f"point {number} of the scan: {error}") from None
    whole = [home | {name: float(value) for name, value in point.items()} for point in points]
    order = short_order(site, home, whole)
    legs = list(itertools.pairwise([home, *(whole[index] for index in order), home]))
    _check_legs(limits, legs)
    if not period_s:
        with closing(station.hardware.frames()) as source:
            first, *_, last = itertools.islice(source, 5)
        period_s = (last.time_s - first.time_s) / 4
    duration_s = (
        sum(travel_s(site, *leg) for leg in legs) + len(points) * (frames + OLD_FRAMES) * period_s
    )
    return Plan(site.prefix, home, whole, order, frames, duration_s)


def _check_legs(limits: Limits, legs: Sequence[tuple[Knobs, Knobs]]) -> None:
    for here, there in legs:
        try:
            limits.check_move(here, there)
        except RefusedError as error:
            setting = ", ".join(f"{name} = {value:g}" for name, value in there.items())
            raise RefusedError(f"on the way to {setting}: {error}") from None


def start_scan(
    station: Station, plan: Plan, out: Path | None, progress: Progress = no_progress
) -> Scan:
    guard = station.guard()
    if any(abs(guard.start[k] - v) > station.site.knobs[k].tolerance for k, v in plan.home.items()):
        raise RefusedError("the machine has been moved since this plan was made; plan it again")
    scan = Scan(plan, new_run_folder(out))
    scan.save_plan()
    return _run(station, guard, scan, progress)


def resume_scan(station: Station, scan: Scan, progress: Progress = no_progress) -> Scan:
    """It ends at the setting from which the scan first began."""
    check_machine(station.site, scan.plan.prefix, scan.plan.home, scan.folder)
    return _run(station, station.guard(scan.plan.home), scan, progress)


def _run(station: Station, guard: Writer, scan: Scan, progress: Progress) -> Scan:
    left = [index for index in scan.plan.order if index not in scan.beams]
    _check_legs(
        guard.limits,
        list(itertools.pairwise([guard.setting, *(scan.plan.points[n] for n in left)])),
    )
    return run_scan(station, guard, scan, left, len(scan.plan.points), progress)


def run_scan(
    station: Station,
    guard: Writer,
    scan: Scan,
    indices: Iterable[int],
    total: int,
    progress: Progress,
) -> Scan:
    plan, supervisor = scan.plan, station.supervisor
    guard.begin("scan", scan.folder / JOURNAL)
    try:
        for index in indices:
            progress("points", len(scan.beams), total)
            beam = measure_at(station, guard, plan.points[index], plan.frames)
            scan.add(index, beam, station.hardware.clock.now_s())
            supervisor.show(
                point=plan.points[index] | beam.as_dict(), done=len(scan.beams), of=total
            )
        progress("points", len(scan.beams), total)
        guard.restore()
        scan.outcome, scan.reason = (
            "done",
            "every point is measured, and the starting setting is back",
        )
    except BaseException as error:
        stop = wind_down(guard, error, scan.folder, supervisor.tell)
        scan.outcome = "restored" if stop.is_restored else "stopped"
        scan.reason = f"{stop.reason}. To go on: ued-autotune scan --resume {scan.folder}"
        if not is_the_machines(error):
            error.add_note(scan.reason)
            raise
    return scan


def measure_at(station: Station, guard: Writer, knobs: Knobs, frames: int) -> Beam:
    """An empty frame may be this setting's doing, or an outage. The starting setting shows which."""
    for is_sure in (False, True):
        guard.move(knobs)
        try:
            return pooled(take_shots(station, frames, _PATIENCE_AT_A_POINT_S, guard.check)[0])
        except NoBeamError:
            if not is_sure:
                guard.move(guard.start)
                take_shots(station, 1, _PATIENCE_S, guard.check)
            station.supervisor.beam_is_away(False)
    return Beam(NO_BEAM)

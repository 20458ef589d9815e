"""A scan that chooses its own points: those from which the GTS model learns most."""

from collections.abc import Iterator

from ued_autotune.archive.scans import Plan, Scan
from ued_autotune.core.errors import InputError
from ued_autotune.core.parallel import Progress
from ued_autotune.procedures.moves import own_folder
from ued_autotune.procedures.retrain import simulated_model
from ued_autotune.procedures.scan import run_scan
from ued_autotune.procedures.station import Station
from ued_autotune.tuning.adaptation import Adapter
from ued_autotune.tuning.designs import short_order

FEWEST_LESSONS, MOST_LESSONS = 10, 500
_FRAMES = 60  # jitter rules the pointing's error, and these take less time than a move
_FIRST_BATCH = 2


def measure_lessons(station: Station, count: int, progress: Progress) -> Scan:
    """In batches that grow, since each is chosen by the model as fitted to those before."""
    if not FEWEST_LESSONS <= count <= MOST_LESSONS:
        raise InputError(f"measure {FEWEST_LESSONS} to {MOST_LESSONS} settings")
    site, adapter = station.site, Adapter(simulated_model(station.site, progress))
    guard = station.guard()
    plan = Plan(site.prefix, dict(guard.start), [dict(guard.start)], [0], _FRAMES, 0.0)
    scan = Scan(plan, own_folder(site))

    def indices() -> Iterator[int]:
        scan.save_plan()
        yield 0
        while (left := count - len(plan.points)) > 0:
            adapter.fit(scan.visits)
            points = adapter.lessons(
                plan.home, scan.visits, min(left, max(len(plan.points), _FIRST_BATCH))
            )
            batch, at = [], guard.setting
            for index in short_order(site, at, points):
                if guard.limits.allows_move(at, points[index]):
                    batch.append(at := points[index])
            if not batch:
                return
            for point in batch:
                plan.order.append(len(plan.points))
                plan.points.append(point)
            scan.save_plan()
            yield from plan.order[-len(batch) :]

    return run_scan(station, guard, scan, indices(), count, progress)

"""`track`: knobs in, the beam at the sample out."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from ued_autotune.core.beam import TrackedBeam
from ued_autotune.core.beamline import STEERING
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.parallel import run_in_threads
from ued_autotune.core.site import Site, SiteLike, load_site
from ued_autotune.physics.tracking.bunch import Bunch
from ued_autotune.physics.tracking.tracker import Resolution, Solver, Tracker


def track(
    knobs: Knobs,
    site: SiteLike = None,
    *,
    solver: Solver | None = None,
    particles: int | None = None,
) -> TrackedBeam:
    """The beam that an ideal machine gives at this setting."""
    site = load_site(site)
    bunch = next(track_many([knobs], site, Resolution(solver, particles), workers=1))
    return bunch.beam(site.camera.r11_per_r12)


def track_many(
    settings: Iterable[Knobs],
    site: SiteLike = None,
    resolution: Resolution | None = None,
    *,
    start: Bunch | None = None,
    workers: int | None = None,
) -> Iterator[Bunch]:
    """The particles at the sample for each setting in turn, from the laser or else from `start`."""
    site = load_site(site)
    tracker, unused = Tracker(site.beamline, resolution), unused_knobs(site, start)
    return run_in_threads(
        lambda knobs: tracker.track(site.controls(unused | dict(knobs)), start), settings, workers
    )


def unused_knobs(site: Site, start: Bunch | Path | None) -> dict[str, float]:
    """Given particles replace the laser, so its knobs need no values of the user's."""
    laser = (*STEERING, "laser_sigma_um") if start is not None else ()
    return {
        name: site.knobs[name].limits[1]
        for name, control in site.driven.items()
        if control in laser
    }

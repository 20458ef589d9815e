import csv

import pytest
from tolerances import misses

from ued_autotune.physics.tracking.tracker import Resolution, Tracker


@pytest.mark.parametrize("solver", ["rz", "3d"])
def test_every_case_agrees_with_impact_t(site, reference, solver):
    tracker = Tracker(site.beamline, Resolution(solver))
    with (reference / "tracking" / "cases.csv").open() as file:
        rows = [{name: float(cell) for name, cell in row.items()} for row in csv.DictReader(file)]
    assert len(rows) >= 17
    for row in rows:
        found = misses(tracker.track({name: row[name] for name in site.knobs}).beam(), row)
        assert max(found.values()) < 1, (row, found)


@pytest.mark.parametrize(
    "finer",
    [
        Resolution(particles=20_000),
        Resolution(mesh=(48, 128)),
        Resolution(step=0.3),
        Resolution("3d"),
    ],
)
def test_the_default_resolution_has_converged(site, knobs, finer):
    fine = Tracker(site.beamline, finer).track(knobs).beam().as_dict()
    assert max(misses(Tracker(site.beamline).track(knobs).beam(), fine).values()) < 0.5

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ued_autotune as ued
from ioc_sim.in_process import InProcessHardware
from ioc_sim.machine import SimulatedMachine
from ued_autotune.core.paths import travel_s
from ued_autotune.procedures.scan import plan_scan, resume_scan, start_scan
from ued_autotune.procedures.station import Station
from ued_autotune.tuning import designs


@pytest.fixture
def station(site, knobs):
    return Station(site, InProcessHardware(SimulatedMachine(site, 720), knobs))


def after_point(number, action):
    pending = [action]
    return lambda what, done, total: pending.pop()() if pending and done == number else None


def test_a_scan_measures_each_point_in_about_its_planned_time_and_goes_back(
    site, station, knobs, tmp_path
):
    hardware, plan = (
        station.hardware,
        plan_scan(station, designs.grid(site, {"solenoid_rel": (0.186, 0.178, 5)}), 10),
    )
    began_s, scan = hardware.clock.now_s(), start_scan(station, plan, tmp_path)
    assert (scan.outcome, hardware.set) == ("done", knobs)
    assert hardware.clock.now_s() - began_s == pytest.approx(plan.duration_s, rel=0.25)
    table = ued.load_scan(tmp_path).table()
    assert table.column("solenoid_rel").tolist() == [0.186, 0.184, 0.182, 0.18, 0.178]
    truths = [hardware.plant.machine.truth(point).divergence_urad for point in plan.points]
    assert table.column("divergence_urad") == pytest.approx(truths, rel=0.08)
    assert scan.plot().axes and "<td>0.186</td>" in table._repr_html_()


def test_one_point_outside_the_limits_refuses_the_plan(site, station):
    with pytest.raises(ued.RefusedError, match="point 3 of the scan: solenoid_rel"):
        plan_scan(station, designs.grid(site, {"solenoid_rel": (0.18, 0.22, 3)}))
    assert not station.hardware.writes


def test_after_a_lost_permit_it_resumes_and_ends_where_it_first_began(
    site, station, knobs, tmp_path
):
    hardware, plan = (
        station.hardware,
        plan_scan(station, designs.grid(site, {"laser_x_um": (-40, 40, 4)}), 3),
    )
    scan = start_scan(
        station, plan, tmp_path, after_point(2, lambda: setattr(hardware, "permit", False))
    )
    assert (scan.outcome, len(scan.beams)) == ("stopped", 2) and hardware.set != knobs
    hardware.permit, first = True, scan.table()
    scan = resume_scan(station, ued.load_scan(tmp_path))
    assert (scan.outcome, hardware.set, scan.table()[:2]) == ("done", knobs, first) and len(
        scan.beams
    ) == 4


def test_an_outage_is_not_recorded_as_a_points_own(site, station, tmp_path):
    faults, plan = (
        station.hardware.faults,
        plan_scan(station, designs.grid(site, {"laser_x_um": (-40, 40, 3)}), 3),
    )
    waits = []
    station.supervisor.tell = lambda line: (
        waits.append(line) or setattr(faults, "laser_loss", len(waits) < 2)
    )
    scan = start_scan(
        station, plan, tmp_path, after_point(1, lambda: setattr(faults, "laser_loss", True))
    )
    assert waits and all(beam.ok for beam in scan.beams.values())


@given(st.integers(1, 60), st.integers(0, 99))
def test_an_order_visits_each_point_once(site, count, seed):
    home = {name: spec.limits[0] for name, spec in site.knobs.items()}
    points = [home | point for point in designs.hypercube(site, count, seed=seed)]
    assert sorted(designs.short_order(site, home, points)) == list(range(count))


def test_the_order_saves_travel(site, knobs):
    points = [knobs | point for point in designs.hypercube(site, 300)]
    given_s, ordered_s = (
        np.sum([travel_s(site, points[a], points[b]) for a, b in itertools.pairwise(order)])
        for order in (range(300), designs.short_order(site, knobs, points))
    )
    assert ordered_s < 0.5 * given_s

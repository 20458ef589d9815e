import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ioc_sim.in_process import InProcessHardware
from ioc_sim.machine import SimulatedMachine
from ued_autotune.archive.journal import Journal, read_journal
from ued_autotune.core.errors import HandsOffError, MachineError, RefusedError
from ued_autotune.core.operation import CoupledLimits
from ued_autotune.core.paths import steps_between
from ued_autotune.core.site import revised
from ued_autotune.machine.guard import Guard
from ued_autotune.machine.lock import sole_writer


@pytest.fixture(scope="module")
def machine(site):
    return SimulatedMachine(site)


def guarded(hardware, site, folder):
    guard = Guard(site, hardware)
    guard.begin("test", folder / "journal")
    return guard


@given(st.lists(st.floats(0, 1), min_size=14, max_size=14))
def test_every_write_is_in_limits_small_and_journalled_first(
    site, machine, tmp_path_factory, fractions
):
    start, target = (
        {
            name: float(np.interp(f, (0, 1), spec.limits))
            for (name, spec), f in zip(site.knobs.items(), each, strict=True)
        }
        for each in (fractions[:7], fractions[7:])
    )
    folder = tmp_path_factory.mktemp("guard")

    class Watched(InProcessHardware):
        def write(self, knob, value):
            assert site.knobs[knob].allows(value)
            assert abs(value - self.set[knob]) <= site.knobs[knob].largest_step * (1 + 1e-9)
            assert read_journal(folder / "journal")[-1]["knobs"][knob] == value
            super().write(knob, value)

    hardware = Watched(machine, start)
    guard = guarded(hardware, site, folder)
    guard.move(target)
    assert hardware.readbacks() == target
    guard.restore()
    assert hardware.readbacks() == start


@pytest.mark.parametrize(
    "bad", [{"solenoid_rel": 0.22}, {"solenoid_rel": math.nan}, {"solenoid": 0.18}]
)
def test_one_bad_value_refuses_the_whole_move(site, machine, knobs, tmp_path, bad):
    hardware = InProcessHardware(machine, knobs)
    with pytest.raises(RefusedError, match="solenoid"):
        guarded(hardware, site, tmp_path).move({"laser_x_um": 5} | bad)
    assert not hardware.writes


def test_it_will_not_start_in_observe_mode_or_without_a_permit_or_a_way_back(site, machine, knobs):
    hardware = InProcessHardware(machine, knobs)
    with pytest.raises(RefusedError, match="observe"):
        Guard(revised(site, mode="observe"), hardware)
    with pytest.raises(RefusedError, match="no journal"):
        Guard(site, hardware).move({"laser_x_um": 5})
    with pytest.raises(RefusedError, match="present gun_phase_deg = 70"):
        Guard(site, InProcessHardware(machine, knobs | {"gun_phase_deg": 70}))
    hardware.permit = False
    with pytest.raises(RefusedError, match="BEAM:PERMIT"):
        Guard(site, hardware)


@pytest.mark.parametrize("event", ["permit", "person"])
def test_after_a_lost_permit_or_anothers_move_not_even_a_restore_is_written(
    site, machine, knobs, tmp_path, event
):
    class Disturbed(InProcessHardware):
        def write(self, knob, value):
            super().write(knob, value)
            if event == "permit":
                self.permit = False
            else:
                self.set["gun_phase_deg"] = 33.0

    hardware = Disturbed(machine, knobs)
    guard = guarded(hardware, site, tmp_path)
    for attempt in (lambda: guard.move({"laser_sigma_um": 240}), guard.restore):
        with pytest.raises(HandsOffError):
            attempt()
    assert len(hardware.writes) == 1


@pytest.mark.parametrize("fault", ["clamped", "stuck"])
def test_a_knob_that_does_not_arrive_fails_the_move_and_all_go_back(
    site, machine, knobs, tmp_path, fault
):
    class Faulty(InProcessHardware):
        def write(self, knob, value):
            super().write(
                knob, min(value, 70) if (fault, knob) == ("clamped", "laser_sigma_um") else value
            )

        def readbacks(self):
            return super().readbacks() | ({"laser_sigma_um": 50.0} if fault == "stuck" else {})

    hardware = Faulty(machine, knobs)
    guard = guarded(hardware, site, tmp_path)
    with pytest.raises(MachineError, match="laser_sigma_um reads"):
        guard.move({"laser_sigma_um": 200, "gun_phase_deg": 50})
    guard.restore()
    assert hardware.set == knobs


def test_a_second_writer_is_told_who_the_first_is(site):
    with sole_writer(site), pytest.raises(RefusedError, match=r"process \d+"), sole_writer(site):
        pass


def test_a_knob_slower_than_the_site_says_is_waited_for(site, knobs, tmp_path):
    slow = site.knobs | {"gun_phase_deg": revised(site.knobs["gun_phase_deg"], ramp_per_s=0.5)}
    hardware = InProcessHardware(SimulatedMachine(revised(site, knobs=slow)), knobs)
    guarded(hardware, site, tmp_path).move({"gun_phase_deg": 30})
    assert hardware.readbacks()["gun_phase_deg"] == 30


def with_knob(site, name, **changes):
    return revised(site, knobs=site.knobs | {name: revised(site.knobs[name], **changes)})


def test_a_one_way_approach_undoes_hysteresis(site, machine, knobs, tmp_path):
    def field_after(site, way):
        hardware = InProcessHardware(machine, knobs)
        hardware.faults.hysteresis, guard = 0.02, guarded(hardware, site, tmp_path)
        for value in way:
            guard.move({"solenoid_rel": value})
        return hardware.plant.fields["solenoid_rel"]

    ways, careful = (
        ((0.17, 0.18), (0.19, 0.18)),
        with_knob(site, "solenoid_rel", approach="up", overshoot=0.003),
    )
    assert np.ptp([field_after(site, way) for way in ways]) == pytest.approx(0.0012)
    assert np.ptp([field_after(careful, way) for way in ways]) == pytest.approx(0, abs=1e-12)


def test_a_knob_that_follows_at_once_is_still_driven_no_faster_than_its_ramp(
    site, machine, knobs, tmp_path
):
    hardware = InProcessHardware(machine, knobs)
    began_s = hardware.clock.now_s()
    guarded(hardware, with_knob(site, "gun_phase_deg", ramp_per_s=2.0), tmp_path).move(
        {"gun_phase_deg": 60}
    )
    assert hardware.clock.now_s() - began_s >= 20


@given(st.floats(60, 250), st.floats(0.01, 1), st.floats(60, 250), st.floats(0.01, 1))
def test_the_charge_density_holds_all_the_way_between_allowed_settings(
    site, sigma, share, to_sigma, to_share
):
    limited = revised(site, limits=CoupledLimits(charge_pc_per_mm2=5))
    ends = [
        {"laser_sigma_um": s, "charge_pc": f * 5 * 2 * math.pi * (s / 1000) ** 2}
        for s, f in ((sigma, share), (to_sigma, to_share))
    ]
    at = dict.fromkeys(site.knobs, 0.0) | ends[0]
    for step in steps_between(limited, at, ends[1]):
        assert len(step) == 1  # or the two would race
        at = at | step
        assert at["charge_pc"] / (2 * math.pi * (at["laser_sigma_um"] / 1000) ** 2) <= 5 * (
            1 + 1e-9
        )


def test_coupled_limits_refuse_before_anything_moves(site, machine, knobs, gts, tmp_path):
    hardware = InProcessHardware(machine, knobs)
    guard = Guard(
        revised(site, limits=CoupledLimits(charge_pc_per_mm2=40, pointing_urad=200)),
        hardware,
        predict=gts.beam_at,
    )
    guard.begin("test", tmp_path / "journal")
    for move, message in (
        ({"laser_sigma_um": 36}, "charge_pc_per_mm2"),
        ({"laser_x_um": 150}, "pointing_urad"),
    ):
        with pytest.raises(RefusedError, match=message):
            guard.move(move)
    assert not hardware.writes


def test_a_running_experiment_bars_all_but_a_hold(site, knobs):
    busy = revised(site, permits=[{"pv": "DAQ", "equals": 0, "allows_hold": True}])
    hardware = InProcessHardware(SimulatedMachine(busy), knobs)
    hardware.experiment_runs = True
    assert Guard(busy, hardware, holding=True).start == knobs
    with pytest.raises(RefusedError, match="DAQ"):
        Guard(busy, hardware)


def test_a_journal_cut_short_is_mended_by_its_next_line(tmp_path):
    journal = Journal(tmp_path / "journal")
    journal.record("start", 1.0)
    with journal.path.open("a") as file:
        file.write('{"version": 1, "ev')
    journal.record("end", 2.0)
    assert [each["event"] for each in read_journal(journal.path)] == ["start", "end"]

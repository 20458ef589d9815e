import numpy as np
import pytest
from truth import judge
from tuning import machine_and_start, unseen_physics

import ued_autotune as ued
from ioc_sim.in_process import InProcessHardware
from ioc_sim.machine import SimulatedMachine
from ued_autotune.core.goal import Goal
from ued_autotune.core.operation import CoupledLimits
from ued_autotune.core.site import revised
from ued_autotune.machine.supervisor import Supervisor
from ued_autotune.procedures.station import Station
from ued_autotune.procedures.tune import Tuning


@pytest.fixture
def run_on(site, tmp_path):
    def run(
        hardware,
        wishes=None,
        lock=(),
        preset=None,
        report=False,
        tell=None,
        site=site,
        approve=None,
        **options,
    ):
        station = Station(site, hardware, Supervisor(site.mode, tell, approve))
        return Tuning(station, Goal.of(site, wishes, preset, lock), **options).execute(
            tmp_path, report
        )

    return run


@pytest.fixture
def machine(site):
    return SimulatedMachine(site, 700)


@pytest.fixture
def hardware(machine):
    return InProcessHardware(machine, rate_hz=360)  # at which frames are drawn faster


def after_setting(number, action):
    """A progress callback that does something once, when this setting has been measured."""
    pending = [action]
    return lambda line: pending.pop()() if pending and line.startswith(f"{number:2d} ") else None


@pytest.mark.parametrize("seed", [701, 702, 703])
def test_it_tunes_an_imperfect_machine_and_archives_the_run(site, run_on, seed):
    machine = SimulatedMachine(site, seed)
    hardware = InProcessHardware(machine)
    start, run = hardware.setpoints(), run_on(hardware)
    assert judge(machine, start, hardware.set)["tuned"]
    assert (run.outcome, run.knobs) == ("reached", hardware.set)
    assert run.settings <= 15 and "scan" in [visit.stage for visit in run.visits]
    stored = ued.load_run(run.folder)
    assert [(v.knobs, v.beam, v.predicted) for v in stored.visits] == [
        (v.knobs, v.beam, v.predicted) for v in run.visits
    ]
    assert (stored.visits[-1].frame == run.visits[-1].frame).all()


@pytest.mark.parametrize("seed", [307, 333])
def test_it_tunes_a_machine_whose_energy_and_emission_are_far_from_the_model(site, run_on, seed):
    real = unseen_physics(site, np.random.default_rng([seed, 1]))
    machine = SimulatedMachine(real, seed, error_scale=2.0).made_round()
    hardware = InProcessHardware(machine, rate_hz=360)
    start = hardware.setpoints()
    assert run_on(hardware).outcome == "reached" and judge(machine, start, hardware.set)["tuned"]


def test_charge_that_the_model_cannot_explain_is_never_called_kept(machine, hardware, run_on):
    def fade():
        machine._error_sigmas["charge_pc"] -= 7

    run = run_on(hardware, tell=after_setting(1, fade))
    assert run.outcome != "reached"


def test_it_finds_the_beam_from_merged_peaks(machine, run_on, knobs):
    start = knobs | {"solenoid_rel": 0.21, "gun_phase_deg": 45.0}
    hardware = InProcessHardware(machine, start, 360)
    assert run_on(hardware).before.status == "merged peaks"
    assert judge(machine, start, hardware.set)["tuned"]


@pytest.mark.parametrize("seed", [405, 412])
def test_the_energy_of_a_start_too_wide_to_show_it_is_kept(run_on, seed):
    machine, start = machine_and_start("anywhere", seed)
    hardware = InProcessHardware(machine, start, 360)
    assert "reference" in [visit.stage for visit in run_on(hardware).visits]
    assert machine.truth(hardware.set).energy_mev == pytest.approx(
        machine.truth(start).energy_mev, rel=0.001
    )


def test_a_goal_that_is_missed_never_leaves_the_beam_wider(site, run_on):
    real = unseen_physics(site, np.random.default_rng([321, 1]))
    machine = SimulatedMachine(real, 321, error_scale=2.0).made_round()
    machine._error_sigmas |= {"laser_x_um": 6.0, "laser_y_um": 6.0}  # beyond the laser's travel
    hardware = InProcessHardware(machine, rate_hz=360)
    run = run_on(hardware)
    assert run.outcome != "reached" and run.after.peak_width_urad < 1.1 * run.before.peak_width_urad


def spent_steering(seed):
    """A machine whose solenoid sends the beam further off centre than the laser alone steers it back."""
    machine, start = machine_and_start("unseen", seed)
    return machine.made_round(), start


def test_a_goal_that_is_missed_by_far_leaves_no_room_for_a_wider_beam(run_on):
    machine, start = spent_steering(82033)
    hardware = InProcessHardware(machine, start, 360)
    run = run_on(hardware, max_settings=4)
    assert min(np.hypot(v.beam.pointing_x_urad, v.beam.pointing_y_urad) for v in run.visits) < 400
    assert (run.outcome, hardware.set) == ("restored", start)


@pytest.mark.parametrize("seed", [82033, 82076])
def test_a_beam_that_cannot_be_centred_is_still_focused_at_its_energy(run_on, seed):
    machine, start = spent_steering(seed)
    hardware = InProcessHardware(machine, start, 360)
    run = run_on(hardware)
    before, after = machine.truth(start), machine.truth(hardware.set)
    assert run.outcome == "best_effort" and "pointing_x_urad" in run.reason
    assert after.divergence_urad < 25 and after.transmission > 0.98
    assert after.energy_mev == pytest.approx(before.energy_mev, rel=0.002)
    assert np.hypot(after.pointing_x_urad, after.pointing_y_urad) < np.hypot(
        before.pointing_x_urad, before.pointing_y_urad
    )


def test_a_better_valley_that_the_model_doubts_is_tried(run_on):
    machine, start = spent_steering(82088)  # 42 µrad at a phase of 46°, and 31 at 55°
    hardware = InProcessHardware(machine, start, 360)
    assert run_on(hardware).outcome == "reached"
    assert machine.truth(hardware.set).divergence_urad < 36


def test_wanted_values_bounds_and_locks(machine, hardware, run_on):
    start = hardware.setpoints()
    run = run_on(
        hardware, {"energy_mev": 2.95, "pointing_x_urad": 60, "charge_pc": 0.2}, ["laser_sigma_um"]
    )
    truth = machine.truth(hardware.set)
    assert run.outcome == "reached" and hardware.set["charge_pc"] == 0.2
    assert truth.energy_mev == pytest.approx(
        2.95, rel=0.002
    ) and truth.pointing_x_urad == pytest.approx(60, abs=10)
    assert hardware.set["laser_sigma_um"] == start["laser_sigma_um"]


def test_a_bound_on_the_shift_of_time_zero_is_kept(machine, hardware, run_on):
    before = machine.truth(hardware.set)
    run_on(hardware, {"arrival_shift_fs": "-500..500"})
    after = machine.truth(hardware.set)
    assert abs(after.arrival_fs - before.arrival_fs) < 550 and after.divergence_urad < 30


@pytest.mark.parametrize(
    "wishes", [{"energy_mev": 4}, {"divergence_urad": "..5"}, {"pointing_x_urad": 2000}]
)
def test_an_impossible_goal_moves_nothing_and_names_the_nearest(hardware, run_on, tmp_path, wishes):
    with pytest.raises(ued.InputError, match=f"cannot be reached.*nearest.*{next(iter(wishes))}"):
        run_on(hardware, wishes)
    assert not hardware.writes and not list(tmp_path.iterdir())


@pytest.mark.parametrize("limit", [1, 2, 4])
def test_the_limit_on_settings_holds_and_leaves_it_no_worse(machine, hardware, run_on, limit):
    before = machine.truth(hardware.set).divergence_urad
    run = run_on(hardware, max_settings=limit)
    assert run.settings <= limit and run.outcome != "reached" and run.knobs == hardware.set
    assert machine.truth(hardware.set).divergence_urad <= before


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_ctrl_c_or_a_fault_of_ours_puts_the_start_back(hardware, run_on, tmp_path, error):
    def fail():
        raise error

    start = hardware.setpoints()
    with pytest.raises(error):
        run_on(hardware, tell=after_setting(3, fail))
    assert hardware.writes and hardware.readbacks() == start
    assert (ued.load_run(tmp_path).outcome, ued.load_run(tmp_path).settings) == ("restored", 3)


def test_a_beam_that_stays_away_ends_in_a_restore(machine, run_on):
    hardware = InProcessHardware(machine, rate_hz=1)
    start = hardware.setpoints()
    run = run_on(
        hardware,
        tell=after_setting(2, lambda: setattr(hardware.faults, "laser_loss", True)),
        report=True,
    )
    assert (run.outcome, hardware.set) == ("restored", start) and "no beam" in run.reason


def test_a_beam_that_comes_back_is_waited_for(hardware, run_on):
    drop = after_setting(2, lambda: setattr(hardware.faults, "laser_loss", True))
    run = run_on(
        hardware,
        tell=lambda line: (
            setattr(hardware.faults, "laser_loss", False) if "waiting" in line else drop(line)
        ),
    )
    assert run.outcome == "reached" and all(visit.beam.ok for visit in run.visits)


def test_a_lost_permit_stops_all_writing_and_says_how_to_go_back(hardware, run_on):
    writes = []

    def trip():
        hardware.permit = False
        writes.extend(hardware.writes)

    run = run_on(hardware, tell=after_setting(2, trip))
    assert hardware.writes == writes and run.knobs == hardware.set
    assert "permit" in run.reason and "ued-autotune restore" in run.reason


def test_what_was_learned_shortens_the_next_run_unless_the_machine_has_changed(
    site, machine, hardware, run_on
):
    first = run_on(hardware)
    hardware.clock.sleep(86400)
    machine.age_h, start = 24.0, hardware.setpoints()
    assert (
        run_on(hardware).settings < first.settings and judge(machine, start, hardware.set)["tuned"]
    )
    other = InProcessHardware(SimulatedMachine(site, 704), rate_hz=360)
    start = other.setpoints()
    assert (
        run_on(other).outcome == "reached" and judge(other.plant.machine, start, other.set)["tuned"]
    )


def test_the_accumulation_preset_tunes_at_its_low_charge(machine, hardware, run_on):
    start = hardware.setpoints()
    run_on(hardware, preset="accumulation")
    assert hardware.set["charge_pc"] == 0.05 and judge(machine, start, hardware.set)["tuned"]


def test_the_least_spread_and_brightest_presets(machine, hardware, run_on):
    before = machine.truth(hardware.set)
    run_on(hardware, preset="brightest")
    brightest = machine.truth(hardware.set)
    run_on(hardware, preset="least-spread")
    narrow = machine.truth(hardware.set)
    assert (
        brightest.divergence_urad**2 * brightest.energy_spread_rel
        < 0.02 * before.divergence_urad**2 * before.energy_spread_rel
    )
    assert (
        narrow.energy_spread_rel < 1.01 * brightest.energy_spread_rel
        and narrow.divergence_urad < 105
    )


def test_it_tunes_up_to_a_limit_on_charge_density(site, hardware, run_on):
    run = run_on(
        hardware, site=revised(site, limits=CoupledLimits(charge_pc_per_mm2=20, pointing_urad=500))
    )
    assert run.outcome == "reached"
    assert (
        63.07
        <= min(value for name, value in hardware.writes if name == "laser_sigma_um")
        <= run.knobs["laser_sigma_um"]
        < 68
    )


def test_advise_proposes_each_move_with_its_shifts_and_stays_when_one_is_rejected(
    site, hardware, run_on
):
    advised, proposals = revised(site, mode="advise"), []
    with pytest.raises(ued.RefusedError, match="nobody to accept"):
        run_on(hardware, site=advised)
    run = run_on(
        hardware, site=advised, approve=lambda each: proposals.append(each) or len(proposals) < 2
    )
    assert hardware.set == proposals[0].knobs == run.knobs and "rejected" in run.reason
    assert "fs of time zero" in str(proposals[1])

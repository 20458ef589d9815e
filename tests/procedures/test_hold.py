import numpy as np
import pytest
from tuning import tuned

from ioc_sim.in_process import InProcessHardware
from ioc_sim.machine import SimulatedMachine
from ued_autotune.core.errors import MachineError
from ued_autotune.core.operation import Hold
from ued_autotune.core.site import revised
from ued_autotune.machine.supervisor import Supervisor
from ued_autotune.procedures.hold import Holding
from ued_autotune.procedures.station import Station


@pytest.fixture(scope="module")
def best(site, tmp_path_factory):
    hardware = InProcessHardware(SimulatedMachine(site, 710), rate_hz=360)
    return tuned(hardware, tmp_path_factory.mktemp("tuned")).knobs


@pytest.fixture
def hold(site, best):
    """Holds the tuned machine, whose knobs' errors jump by `jumps` σ once the target is taken."""

    def run(jumps, duration_s=15, locked=(), **rules):
        machine, said = SimulatedMachine(site, 710), []
        hardware, before = InProcessHardware(machine, best), machine.truth(best)
        hardware.pumps_every = 3

        def tell(line):
            for name, sigmas in jumps.items() if not said else ():
                machine._error_sigmas[name] += sigmas
                machine.age_h = 1e-9
            said.append(line)

        station = Station(
            revised(site, hold=Hold(frames=100, every_s=2, **rules)),
            hardware,
            Supervisor("control", tell),
        )
        stop = Holding(station, locked).execute(duration_s)
        return hardware, before, machine.truth(hardware.set), " ".join([*said, stop.reason])

    return run


def test_a_steady_beam_is_left_alone(hold):
    assert not hold({}, 8, pointing_deadband_urad=12)[0].writes


@pytest.mark.parametrize("sign", [1, -1])
def test_focus_pointing_and_energy_are_brought_back(hold, sign):
    _, before, after, said = hold(
        {"solenoid_rel": 0.4 * sign, "laser_x_um": 0.8, "gun_amplitude_rel": 0.3}
    )
    assert after.divergence_urad < 1.03 * before.divergence_urad
    assert after.energy_mev == pytest.approx(before.energy_mev, rel=6e-4)
    assert (
        np.hypot(
            after.pointing_x_urad - before.pointing_x_urad,
            after.pointing_y_urad - before.pointing_y_urad,
        )
        < 10
    )
    assert "shift time zero" in said


def test_locks_and_budgets_hold(hold):
    assert not hold({"solenoid_rel": 0.4}, 3, ["solenoid_rel"], pointing_deadband_urad=20)[0].writes
    hardware, _, _, said = hold({"laser_x_um": 2, "solenoid_rel": 0.4}, 5, moves_per_hour=3)
    assert "3 moves an hour" in said and "solenoid_rel" not in dict(hardware.writes)
    hardware, _, _, said = hold({"laser_x_um": 2}, 3, largest_travel_rel=0.01)
    assert "used up its travel" in said and not hardware.writes


def test_lost_charge_is_told_once(hold):
    assert hold({"charge_pc": -2}, 6)[3].count("the signal is down to 8") == 1


def test_it_uses_no_pumped_frame(site, best):
    hardware = InProcessHardware(SimulatedMachine(site, 710), best, rate_hz=2)
    hardware.pumps_every = 1
    with pytest.raises(MachineError, match="without the pump"):
        Holding(Station(site, hardware)).execute(10)

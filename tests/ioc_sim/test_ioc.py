"""The soft IOC, seen through pyepics."""

import time

import epics
import numpy as np
import pytest

import ued_autotune as ued
from ioc_sim.machine import SimulatedMachine


@pytest.fixture(scope="module")
def simulator():
    with ued.Simulator(seed=710, prefix="IOCTEST:") as running:
        yield running


@pytest.fixture(scope="module")
def pv(simulator):
    opened = []

    def connect(name):
        opened.append(epics.PV("IOCTEST:" + name, auto_monitor=False))
        assert opened[-1].wait_for_connection(5)
        return opened[-1]

    yield connect
    for each in opened:
        each.disconnect()


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_knob_has_units_clamps_ramps_and_changes_the_beam(pv):
    knob, readback, truth = pv("SOL:CURRENT"), pv("SOL:CURRENT_RBV"), pv("TRUTH:divergence_urad")
    start, before = knob.get(), truth.get()
    assert (knob.units, pv("SOL:CURRENT.EGU").get(), knob.upper_ctrl_limit) == ("rel", "rel", 0.21)
    assert not readback.write_access
    for value in (5.0, float("nan")):
        knob.put(value, wait=True)
        assert knob.get() == 0.21
    seen = set()
    wait_until(lambda: seen.add(readback.get()) or 0.21 in seen)
    assert any(start < value < 0.21 for value in seen) and truth.get() > 2 * before
    knob.put(start)
    wait_until(lambda: readback.get() == start)


def test_frames_show_the_true_beam_with_its_jitter(simulator, pv):
    with ued.connect(simulator.site) as session:
        beam = session.measure(frames=150)
    assert beam.divergence_urad == pytest.approx(pv("TRUTH:divergence_urad").get(), rel=0.1)
    assert beam.pointing_x_urad == pytest.approx(pv("TRUTH:pointing_x_urad").get(), abs=12)
    assert beam.pointing_x_urad_err * 150**0.5 == pytest.approx(36, rel=0.25)


def test_a_triggered_frame_arrives_before_the_put_completes(pv):
    acquire, mode, number = (
        pv("CAM:cam1:Acquire"),
        pv("CAM:cam1:ImageMode"),
        pv("CAM:image1:UniqueId_RBV"),
    )
    acquire.put(0, wait=True)
    mode.put("Multiple", wait=True)
    pv("CAM:cam1:NumImages").put(3, wait=True)
    time.sleep(0.1)
    before = number.get()
    assert acquire.put(1, wait=True, timeout=5) == 1
    assert (number.get(), acquire.get(), pv("CAM:cam1:DetectorState_RBV").get()) == (
        before + 3,
        0,
        0,
    )
    assert ued.diagnose(pv("CAM:image1:ArrayData").get().view(np.uint16).reshape(256, 256)).ok
    mode.put("Continuous", wait=True)
    acquire.put(1, wait=True)
    wait_until(lambda: number.get() > before + 10)


def test_each_seed_is_another_machine_left_as_an_operator_would(site, knobs):
    machines = [SimulatedMachine(site, seed) for seed in range(720, 780)]
    errors = np.array([list(machine.actual(knobs).values()) for machine in machines]).std(axis=0)
    assert errors == pytest.approx([20, 20, 3.5, 0.006, 2, 0.003, 0.05], rel=0.3)
    for machine in machines[:5]:
        beam = machine.truth(machine.as_left_by_operator())
        assert 100 <= beam.divergence_urad <= 200 and 2.97 <= beam.energy_mev <= 3.09
    assert SimulatedMachine(site, 720, error_scale=0).actual(knobs) == knobs


def test_closing_a_session_leaves_other_users_of_its_pvs_connected(simulator, pv):
    with ued.connect(simulator.site) as first:
        users_own = pv("GUN:PHASE_RBV")
        ued.connect(simulator.site).close()
        phase_deg = first.knobs()["gun_phase_deg"]
    assert users_own.get() == phase_deg

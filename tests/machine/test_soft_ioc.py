"""The guard, the camera and `check` against EPICS Base's own IOC."""

import itertools
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from live import get, put, pv, until

import ued_autotune as ued
from ued_autotune.core.errors import HandsOffError, NoFrameError
from ued_autotune.core.site import revised
from ued_autotune.machine.camera import free_running
from ued_autotune.machine.epics_machine import EpicsMachine

SITE = """
mode = "control"
loopback = true
prefix = "LAB:"
permit_pvs = []
permits = [{ pv = "VAC", high = 1e-8 }]
camera = { pv = "DET:", width_px = 300, height_px = 200 }

[knobs.magnet_a]
pv = "MAG1:I"
readback_pv = "MAG1:IMON"
done_pv = "MAG1:BUSY"
done_value = 0
unit = "A"
limits = [75, 105]
largest_step = 6
tolerance = 0.01
ramp_per_s = 100
drives = "solenoid_rel"
scale = 0.002

[knobs.phase]
pv = "RF:PHI"
readback_pv = "RF:PHIMON"
unit = "deg"
limits = [5, 60]
largest_step = 30
tolerance = 0.1
ramp_per_s = 1000
drives = "gun_phase_deg"

[beamline]
sample_z_m = 1.2
fixed = { laser_sigma_um = 50 }
gun = { frequency_mhz = 2856, peak_field_mv_per_m = 7, plateaus = [{half_length_m = 0.1, edge_m = 0.1}] }
solenoids = [{ z_m = 0.2, peak_field_t = 0.8, plateaus = [{ half_length_m = 0.08, edge_m = 0.02 }] }]
"""
IOC = """
import sys
from epicscorelibs import ioc
ioc.iocshRegisterCommon()
assert not ioc.dbLoadDatabase(b"base.dbd", ioc.DEFAULT_DBD_PATH.encode(), None)
ioc.registerRecordDeviceDriver(ioc.pdbbase)
ioc.ioc(f'dbLoadRecords("{sys.argv[1]}")')
ioc.ioc(f'asSetFilename("{sys.argv[2]}")')
ioc.ioc("iocInit")
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    (folder / "site.toml").write_text(SITE)
    (folder / "access").write_text(
        "ASG(DEFAULT) { RULE(1, WRITE) }\nASG(READONLY) { RULE(1, READ) }\n"
    )
    line = [sys.executable, "-c", IOC, Path(__file__).with_name("lab.db"), folder / "access"]
    with subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        assert any(each.startswith("ready") for each in process.stdout)
        until(lambda: get("LAB:MAG1:IMON")["value"] == 90)
        yield ued.load_site(folder / "site.toml")
        process.kill()


@pytest.fixture
def session(lab, monkeypatch):
    monkeypatch.setattr("ued_autotune.machine.guard._READBACK_GRACE_S", 0.7)
    with ued.connect(lab) as connected:
        yield connected
        for name, value in (("RF:PHI.DISP", 0), ("RF:PHI", 30), ("MAG1:I", 90), ("VAC", 1e-9)):
            put(f"LAB:{name}", value)
        until(lambda: connected.knobs() == {"magnet_a": 90, "phase": 30})


def with_phase(lab, **changes):
    return revised(lab, knobs=lab.knobs | {"phase": revised(lab.knobs["phase"], **changes)})


def test_a_move_waits_for_a_readback_whose_monitor_lags_and_for_the_done_flag(session):
    assert session.move(magnet_a=80) == session.knobs() == {"magnet_a": 80, "phase": 30}
    assert get("LAB:MAG1:BUSY")["value"] == 0


def test_it_reads_the_machine_and_not_its_own_memory(session):
    session.move(phase=35)
    put("LAB:RF:PHI", 20)
    assert session.move(magnet_a=91)["phase"] == 20
    with pytest.raises(HandsOffError, match="someone else"), session.control():
        put("LAB:RF:PHI", 25)
        session.move(magnet_a=90)
    assert session.setpoints() == {"magnet_a": 91, "phase": 25}


def test_a_write_that_the_record_clamps_fails_takes_no_data_and_is_undone(session, tmp_path):
    put("LAB:MAG1:I", 98)
    until(lambda: session.knobs()["magnet_a"] == 98 and not get("LAB:MAG1:BUSY")["value"])
    with filmed():
        scan = session.scan([{"magnet_a": 103}], out=tmp_path)
    assert (scan.outcome, scan.beams) == ("restored", {}) and "reads 100, not 103" in scan.reason
    assert session.knobs()["magnet_a"] == 98


def test_a_disabled_record_and_a_readback_in_alarm_fail_the_move(session):
    with pytest.raises(ued.MachineError, match=r"in alarm.*starting setting is back"):
        session.move(phase=55)
    put("LAB:RF:PHI.DISP", 1)
    with pytest.raises(ued.MachineError, match="phase reads 30, not 40"):
        session.move(phase=40)


def test_no_permit_no_access_and_no_pv_are_each_refused_once_by_name(session, lab):
    put("LAB:VAC", 1e-6)
    with pytest.raises(ued.RefusedError, match="LAB:VAC"):
        session.move(phase=40)
    with (
        pytest.raises(ued.RefusedError, match="no write access to LAB:RF:LOCKED"),
        ued.connect(with_phase(lab, pv="RF:LOCKED")) as locked,
    ):
        locked.move(phase=40)
    with pytest.raises(ued.MachineError, match="no such PV: LAB:RF:GONE"):
        ued.connect(with_phase(lab, pv="RF:GONE"))


@contextmanager
def filmed(repeats=1):
    """Frames whose first pixel counts up from 40,000, and whose second row is all ones."""
    is_over, name = threading.Event(), "LAB:DET:image1:ArrayData"

    def film():
        with pv(name) as channels:
            for number in itertools.takewhile(lambda _: not is_over.wait(0.02), itertools.count()):
                frame = np.zeros((200, 300), np.uint16)
                frame[0, 0], frame[1] = 40_000 + number // repeats, 1
                channels.write(name, frame.view(np.int16).ravel())

    thread = threading.Thread(target=film)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def test_frames_are_unsigned_the_right_way_up_numbered_and_never_repeated(lab):
    with closing(EpicsMachine(lab)) as machine:
        with filmed(repeats=2):
            frames = list(itertools.islice(machine.frames(), 4))
        began_s = time.monotonic()
        with pytest.raises(NoFrameError, match="LAB:DET:image1:ArrayData"):
            next(free_running(machine.channels, machine.camera, timeout_s=0.3))
        assert time.monotonic() - began_s < 3
    counts = np.array([int(frame.pixels[0, 0]) for frame in frames])
    assert counts.min() >= 40_000 and (np.diff(counts) > 0).all()
    assert np.diff([frame.number for frame in frames]).tolist() == (2 * np.diff(counts)).tolist()
    assert frames[0].pixels.shape == (200, 300) and frames[0].pixels[1].all()


def test_check_compares_limits_units_and_access_and_writes_nothing(lab):
    before = [get(f"LAB:{name}")["timestamp"] for name in ("MAG1:I", "RF:PHI")]
    with filmed():
        faults = {each.subject: each.message for each in ued.check(lab) if each.level == "fix"}
        wrong = [
            each.message
            for each in ued.check(with_phase(lab, unit="rad", done_pv="NONE"))
            if each.level == "fix"
        ]
    assert (
        "pass the IOC's, 75 to 100" in faults["magnet_a"] and "retrain gts" in faults["GTS model"]
    )
    assert "phase" not in faults  # its record has no limits, and spells its unit out
    assert any("no such PV" in each for each in wrong) and any(
        "not 'rad'" in each for each in wrong
    )
    assert before == [get(f"LAB:{name}")["timestamp"] for name in ("MAG1:I", "RF:PHI")]

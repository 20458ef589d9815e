"""The real daemon and the real simulator, as processes, driven over Channel Access."""

import json
import math
import signal
import time
from contextlib import closing

import numpy as np
import pytest
from live import get, put, served, text, until

import ued_autotune as ued
from ued_autotune.core.errors import HandsOffError
from ued_autotune.machine.channels import Channels

SIM, AUTO = "SIM:UED:", "SIM:UED:AUTO:"
FAR = {"laser_x_um": 190.0, "laser_sigma_um": 250.0, "gun_phase_deg": 60.0}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("daemon")
    (folder / "site.toml").write_text(
        'mode = "control"\nloopback = true\nprefix = "SIM:UED:"\npump_pv = "PUMP:ON"\ndata = "data"\n'
        "[hold]\nevery_s = 0.3\nframes = 40\npointing_deadband_urad = 40\n"
    )
    with served(folder / "site.toml", seed=740) as live, ued.connect(live.site) as live.session:
        live.start, live.file = live.session.setpoints(), folder / "site.toml"
        yield live


@pytest.fixture
def live(running):
    yield running
    running.link.ask("abort")
    for fault in ("RF_TRIP", "LASER_LOSS", "FROZEN_CAMERA", "DROPPED_FRAMES"):
        put(f"{SIM}FAULT:{fault}", 0)
    reach(running, "idle", "disarmed")
    running.link.ask("mode", mode="control")
    running.link.ask("goal", text="")
    until(lambda: running.session.knobs() == running.session.setpoints())
    running.session.move(running.start)
    until(lambda: running.link.status()["beam"])


def reach(live, *states):
    time.sleep(0.05)
    return until(lambda: (status := live.link.status())["state"] in states and status, 90)


def moved(live):
    return live.session.setpoints() != live.start


def test_each_shot_is_published_with_its_frames_time_and_number(live):
    frames, shots, names = (
        {},
        [],
        [SIM + "CAM:image1:UniqueId_RBV", AUTO + "BEAM:frame", AUTO + "BEAM:energy_mev"],
    )
    with (
        closing(Channels(names)) as channels,
        channels.monitor(names[0], lambda value, timestamp, **_: frames.update({value: timestamp})),
        channels.monitor(names[1], lambda value, timestamp, **_: shots.append((value, timestamp))),
    ):
        until(lambda: len(shots) > 60)
        assert channels.display(names[2])["units"] == "MeV"
    assert all(time_s == pytest.approx(frames[n], abs=2e-6) for n, time_s in shots[30:55])
    assert get(names[2])["value"] == pytest.approx(get(SIM + "TRUTH:energy_mev")["value"], rel=0.01)
    assert 25 < get(AUTO + "JITTER:pointing_x_urad")["value"] < 47


def test_values_go_invalid_when_the_camera_freezes_and_the_heart_beats_on(live):
    beat = get(AUTO + "HEARTBEAT")["value"]
    put(SIM + "FAULT:FROZEN_CAMERA", 1)
    until(lambda: get(AUTO + "BEAM:divergence_urad")["severity"] == 3, 3)
    until(lambda: get(AUTO + "HEARTBEAT")["value"] > beat, 3)
    put(SIM + "FAULT:FROZEN_CAMERA", 0)
    until(lambda: get(AUTO + "BEAM:divergence_urad")["severity"] == 0, 8)


def test_dropped_frames_are_counted(live):
    before = get(AUTO + "SKIPPED")["value"]
    put(SIM + "FAULT:DROPPED_FRAMES", 0.5)
    until(lambda: get(AUTO + "SKIPPED")["value"] > before + 30, 10)


def test_plain_pvs_tune_pause_hold_and_revert(live):
    put(AUTO + "GOAL", b"energy_mev=3.0 laser_sigma_um=40")
    put(AUTO + "START", 1)
    until(lambda: moved(live))
    put(AUTO + "PAUSE", 1)
    time.sleep(0.3)
    paused_at = live.session.setpoints()
    time.sleep(1)
    assert (text(AUTO + "STATE"), live.session.setpoints()) == ("paused", paused_at)
    put(AUTO + "RESUME", 1)
    assert reach(live, "idle")["outcome"] == text(AUTO + "OUTCOME") == "reached"
    assert get(SIM + "TRUTH:energy_mev")["value"] == pytest.approx(3.0, rel=0.002)
    put(AUTO + "REVERT", 1)
    until(lambda: not moved(live))


def test_a_refused_command_changes_nothing_and_says_why(live):
    put(AUTO + "GOAL", b"energy=3")
    until(lambda: "did you mean 'energy_mev'" in live.link.status()["reason"])
    assert live.link.status()["goal"]["text"] == ""
    for request, arguments, message in [
        ("move", {"knobs": {"solenoid_rel": math.nan}}, "outside its limits"),
        ("move", {"knobs": "all"}, "knobs"),
        ("restore", {"folder": "/tmp"}, "not one of this site's runs"),
        ("resume", {}, "cannot resume"),
    ]:
        with pytest.raises(ued.UedError, match=message):
            live.link.ask(request, **arguments)
    put(AUTO + "REQUEST", b"[not json")
    live.link.ask("mode", mode="observe")
    put(AUTO + "START", 1)
    with pytest.raises(ued.RefusedError, match="disarmed"):
        live.session.move(laser_x_um=0)
    assert not moved(live)


def test_abort_stays(live):
    live.link.ask("move", knobs=FAR)
    until(lambda: moved(live))
    live.link.ask("abort")
    there = live.session.setpoints()
    assert reach(live, "idle")["outcome"] == "stopped"
    assert live.session.setpoints() == there != live.start | FAR


def test_advise_waits_for_each_move(live):
    live.link.ask("mode", mode="advise")
    live.link.ask("tune")
    proposal = reach(live, "proposing")["proposal"]
    assert not moved(live) and math.isfinite(proposal["predicted"]["arrival_shift_fs"])
    live.link.ask("accept")
    reach(live, "proposing")
    assert live.session.setpoints() == proposal["knobs"]
    live.link.ask("reject")
    reach(live, "idle")
    assert live.session.setpoints() == proposal["knobs"]


def test_after_a_trip_nothing_is_written_until_a_person_resumes(live):
    live.link.ask("move", knobs=FAR)
    until(lambda: moved(live))
    put(SIM + "FAULT:RF_TRIP", 1)
    assert "person" in reach(live, "no permit")["reason"]
    there = live.session.setpoints()
    live.link.ask("resume")  # too early
    reach(live, "no permit")
    put(SIM + "FAULT:RF_TRIP", 0)
    time.sleep(1)
    assert (live.link.status()["state"], live.session.setpoints()) == ("no permit", there)
    live.link.ask("resume")
    assert reach(live, "idle")["outcome"] == "done" and live.session.setpoints() == live.start | FAR


def test_a_hold_waits_for_the_beam_by_itself_and_leaves_anothers_move(live):
    live.link.ask("hold")
    until(lambda: "target" in live.link.status()["progress"])
    put(SIM + "FAULT:LASER_LOSS", 1)
    reach(live, "no beam")
    put(SIM + "FAULT:LASER_LOSS", 0)
    reach(live, "running")
    put(SIM + "GUN:PHASE", 33.0)
    assert "someone else moved gun_phase_deg" in reach(live, "idle")["reason"]
    assert live.session.setpoints()["gun_phase_deg"] == 33.0


def test_a_script_writes_under_a_lease_and_a_second_is_told_who_holds_it(live, cli, tmp_path):
    scan = live.session.scan("laser_x_um", -20, 20, 3, frames=5, out=tmp_path)
    assert scan.outcome == "done" and not moved(live)
    with pytest.raises(ZeroDivisionError), live.session.control():
        live.session.move(laser_x_um=5)
        refused = cli("tune", "--site", live.file)
        assert refused.returncode == 2 and "leased to process" in refused.stderr
        raise ZeroDivisionError
    assert not moved(live)
    with pytest.raises(HandsOffError, match="aborted"), live.session.control():
        live.link.ask("abort")
        live.session.move(laser_x_um=5)
    assert not moved(live)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_leased_command_that_is_stopped(live, cli, how):
    with cli("tune", "--json", "--site", live.file, wait=False) as process:
        until(lambda: moved(live), 60)
        process.send_signal(how)
        output = process.communicate(timeout=60)[0]
    reason = reach(live, "idle")["reason"]
    if how == signal.SIGINT:
        assert json.loads(output)["outcome"] == "restored" and not moved(live)
    else:
        assert "has died" in reason and "ued-autotune restore" in reason and moved(live)


def test_sort_takes_its_beams_from_the_records(live, tmp_path):
    from ued_autotune.machine.epics_machine import EpicsMachine

    with closing(EpicsMachine(live.site)) as machine, closing(machine.frames()) as source:
        frames = [next(source) for _ in range(8)]
    np.save(tmp_path / "frames.npy", [frame.pixels for frame in frames])
    time.sleep(1)
    result = ued.sort(
        [tmp_path / "frames.npy"], records=live.site.data / "shots", first_number=frames[0].number
    )
    for shot, frame in zip(result.shots, frames, strict=True):
        # The daemon's fit has another start. A wrong frame would be off by the 36 µrad of jitter.
        beam = ued.diagnose(frame.pixels)
        assert shot["pointing_x_urad"] == pytest.approx(beam.pointing_x_urad, abs=1.0)


def test_a_second_daemon_is_refused(live, cli):
    done = cli("daemon", "--site", live.file)
    assert done.returncode == 2 and "the daemon (process" in done.stderr
    assert "state: idle" in cli("ctl", "status", "--site", live.file).stdout

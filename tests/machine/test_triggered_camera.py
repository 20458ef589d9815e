"""A camera that must be triggered, with the races that real ones have."""

import itertools
from contextlib import closing
from unittest.mock import Mock, call

import numpy as np
import pytest
from live import get, put, until

import ued_autotune as ued
from ued_autotune.core.errors import NoFrameError
from ued_autotune.core.site import revised
from ued_autotune.machine.epics_machine import EpicsMachine

CAM = "SIM:UED:CAM:"


@pytest.fixture(scope="module")
def site():
    with ued.Simulator(seed=770) as simulator:
        put(CAM + "cam1:Acquire", 0)
        yield revised(simulator.site, camera=revised(simulator.site.camera, triggered=True))


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr("ued_autotune.machine.camera.FRAME_TIMEOUT_S", 0.5)


def test_each_frame_is_one_exposure_although_done_comes_before_idle(site):
    with closing(EpicsMachine(site)) as machine, closing(machine.frames()) as source:
        write = machine.channels.write = Mock(wraps=machine.channels.write)
        frames = list(itertools.islice(source, 6))
        assert write.mock_calls.count(call(CAM + "cam1:Acquire", 1)) == 6  # none was lost
    assert np.diff([frame.number for frame in frames]).tolist() == [1] * 5
    assert len({frame.pixels.tobytes() for frame in frames}) == 6
    until(lambda: get(CAM + "cam1:ImageMode_RBV")["value"] == 2)  # as it was found


def test_a_missed_frame_is_triggered_again_and_a_dead_camera_ends_in_an_error(site):
    with closing(EpicsMachine(site)) as machine, closing(machine.frames()) as source:
        put("SIM:UED:FAULT:DROPPED_FRAMES", 0.1)
        numbers = [frame.number for frame in itertools.islice(source, 5)]
        assert numbers[-1] - numbers[0] > 4
        put("SIM:UED:FAULT:DROPPED_FRAMES", 1)
        with pytest.raises(NoFrameError, match="3 triggers"):
            next(source)
    put("SIM:UED:FAULT:DROPPED_FRAMES", 0)


def test_observe_mode_writes_nothing_even_to_the_camera(site):
    names = ["cam1:Acquire", "cam1:ImageMode", "cam1:WaitForPlugins", "cam1:ArrayCallbacks"]
    before = [get(CAM + name)["timestamp"] for name in names]
    with ued.connect(revised(site, mode="observe")) as session, pytest.raises(NoFrameError):
        session.measure(1)
    assert before == [get(CAM + name)["timestamp"] for name in names]


def test_the_simulator_keeps_serving_after_a_bad_write_and_posts_only_news(site):
    before = get("SIM:UED:LASER:Y_RBV")["timestamp"]
    put("SIM:UED:LASER:X", 1e9)
    until(lambda: get("SIM:UED:LASER:X_RBV")["value"] == 200)
    assert get("SIM:UED:LASER:Y_RBV")["timestamp"] == before

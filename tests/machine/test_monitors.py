"""Monitors get what a read gives, by the short way and by caproto's."""

from contextlib import ExitStack, closing

import numpy as np
import pytest
from epics import ca, dbr
from live import put, until

import ued_autotune as ued
from ued_autotune.machine.channels import Channels

CAM = "SIM:UED:CAM:"
# An array of shorts, a long, a double and an enum.
NAMES = [
    CAM + each
    for each in (
        "image1:ArrayData",
        "image1:UniqueId_RBV",
        "image1:TimeStamp_RBV",
        "cam1:Acquire_RBV",
    )
]


@pytest.mark.parametrize("with_unusual_monitor", [False, True])
def test_the_last_update_is_what_a_read_gives(with_unusual_monitor):
    seen, unusual = {name: [] for name in NAMES}, []
    with (
        ued.Simulator(seed=771, rate_hz=30),
        closing(Channels(NAMES)) as channels,
        ExitStack() as monitors,
    ):
        for name in NAMES:
            monitors.enter_context(
                channels.monitor(name, lambda pvname, **update: seen[pvname].append(update))
            )
        if with_unusual_monitor:
            handle = ca.create_subscription(
                channels._ids[NAMES[1]],
                ftype=dbr.CTRL_DOUBLE,
                callback=lambda value, **_: unusual.append(value),
            )
            monitors.callback(ca.clear_subscription, handle[2])
        until(lambda: len(seen[NAMES[0]]) > 10)
        put(CAM + "cam1:Acquire", 0)

        def agrees(name):
            read = channels.array(name)
            keys = "value", "timestamp", "severity", "status"
            return all(np.array_equal(seen[name][-1][key], read[key]) for key in keys)

        until(lambda: seen[NAMES[3]][-1]["value"] == 0 and all(map(agrees, NAMES)))
        numbers = [update["value"] for update in seen[NAMES[1]]]
        assert numbers == sorted(set(numbers))
        until(lambda: unusual[-1:] == numbers[-1:] * with_unusual_monitor)

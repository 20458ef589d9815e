"""A site's machine over Channel Access."""

import math
from collections.abc import Generator

from ued_autotune.core.clock import Clock
from ued_autotune.core.loopback import stay_on_loopback
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array
from ued_autotune.machine.camera import camera_pvs, fresh_frames
from ued_autotune.machine.channels import MAJOR_ALARM, Channels


class EpicsMachine:
    """Connects to every PV at once, or says which are missing. See `Hardware`."""

    def __init__(self, site: Site) -> None:
        if site.loopback:
            stay_on_loopback()
        self.clock = Clock()
        self._setpoints = {name: site.prefix + spec.pv for name, spec in site.knobs.items()}
        self._readbacks = {name: site.prefix + spec.readback for name, spec in site.knobs.items()}
        self._permits = [site.prefix + pv for pv in site.permit_pvs]
        self._camera = site.prefix + site.camera.pv
        knobs = [*self._setpoints.values(), *self._readbacks.values()]
        self._channels = Channels(
            dict.fromkeys([*knobs, *self._permits, *camera_pvs(self._camera)])
        )

    def setpoints(self) -> dict[str, float]:
        answers = self._channels.read(list(self._setpoints.values()))
        return {
            name: float(answer["value"])
            for name, answer in zip(self._setpoints, answers, strict=True)
        }

    def readbacks(self) -> dict[str, float]:
        return dict(
            zip(self._readbacks, self._unalarmed(list(self._readbacks.values())), strict=True)
        )

    def lost_permits(self) -> list[str]:
        return [
            pv
            for pv, value in zip(self._permits, self._unalarmed(self._permits), strict=True)
            if value != 1
        ]

    def unwritable(self) -> list[str]:
        return [pv for pv in self._setpoints.values() if not self._channels.can_write(pv)]

    def write(self, knob: str, value: float) -> None:
        self._channels.write(self._setpoints[knob], value)

    def frames(self) -> Generator[Array, None, None]:
        return fresh_frames(self._channels, self._camera)

    def close(self) -> None:
        self._channels.close()

    def _unalarmed(self, pvs: list[str]) -> list[float]:
        answers = self._channels.read(pvs)
        return [
            math.nan if each["severity"] >= MAJOR_ALARM else float(each["value"])
            for each in answers
        ]

"""A site's machine over Channel Access."""

import math
from collections.abc import Generator, Iterable

from ued_autotune.core.clock import Clock
from ued_autotune.core.history import Frame
from ued_autotune.core.loopback import prepare_client
from ued_autotune.core.site import Site
from ued_autotune.machine.camera import CameraPvs, free_running, triggered
from ued_autotune.machine.channels import MAJOR_ALARM, Channels


class EpicsMachine:
    """Connects to every PV at once, or says which are missing. See `Hardware`.

    With `patient`, it starts whatever is missing; reading a missing PV is then the error.
    """

    def __init__(self, site: Site, patient: bool = False) -> None:
        prepare_client(site)
        self.clock, self._site, self.camera = Clock(), site, CameraPvs(site)
        self.may_trigger = site.camera.triggered and site.mode != "observe"
        specs, prefix = site.knobs.items(), site.prefix
        self._setpoints = {name: prefix + spec.pv for name, spec in specs}
        self._readbacks = {name: prefix + spec.readback for name, spec in specs}
        self._flags = {name: prefix + spec.done_pv for name, spec in specs if spec.done_pv}
        self.pvs = [*self._setpoints.values(), *self._readbacks.values(), *self._flags.values()]
        self.pvs += [prefix + permit.pv for permit in site.all_permits] + self.camera.required
        optional = [*self.pvs, *self.camera.optional, f"{prefix}SIMULATION"]
        self.pvs += [self.camera.pump] if self.camera.pump else []
        self.channels = Channels([] if patient else self.pvs, optional)

    @property
    def is_simulation(self) -> bool:
        return not self.channels.missing([f"{self._site.prefix}SIMULATION"])

    def setpoints(self) -> dict[str, float]:
        return dict(
            zip(self._setpoints, self.channels.numbers(*self._setpoints.values()), strict=True)
        )

    def readbacks(self) -> dict[str, float]:
        return dict(zip(self._readbacks, self._unalarmed(self._readbacks.values()), strict=True))

    def moving(self) -> list[str]:
        flags = zip(self._flags, self._unalarmed(self._flags.values()), strict=True)
        return [name for name, flag in flags if flag != self._site.knobs[name].done_value]

    def lost_permits(self, holding: bool = False) -> list[str]:
        permits = [each for each in self._site.all_permits if not (holding and each.allows_hold)]
        names = [self._site.prefix + each.pv for each in permits]
        found = zip(names, permits, self._unalarmed(names), strict=True)
        return [name for name, permit, value in found if not permit.is_given(value)]

    def unwritable(self) -> list[str]:
        return [pv for pv in self._setpoints.values() if not self.channels.can_write(pv)]

    def write(self, knob: str, value: float) -> None:
        self.channels.write(self._setpoints[knob], value)

    def frames(self) -> Generator[Frame]:
        source = triggered if self.may_trigger else free_running
        return source(self.channels, self.camera)

    def close(self) -> None:
        self.channels.close()

    def _unalarmed(self, pvs: Iterable[str]) -> list[float]:
        answers = self.channels.read(list(pvs))
        return [math.nan if a["severity"] >= MAJOR_ALARM else float(a["value"]) for a in answers]

"""The simulated machine without Channel Access, in virtual time: for tests and benchmarks."""

from collections.abc import Generator

from ioc_sim.machine import SimulatedMachine
from ioc_sim.plant import Plant
from ued_autotune.core.clock import VirtualClock
from ued_autotune.core.errors import NoFrameError
from ued_autotune.core.history import Frame
from ued_autotune.core.knobs import Knobs

_FRAME_TIMEOUT_S = 5.0


class InProcessHardware:
    """Has the interface of `ued_autotune.machine.hardware.Hardware`. `writes` logs every write."""

    def __init__(
        self, machine: SimulatedMachine, start: Knobs | None = None, rate_hz: float = 120.0
    ) -> None:
        self.clock, self.plant, self._rate_hz = VirtualClock(), Plant(machine, start), rate_hz
        self.set, self.faults = self.plant.setpoints, self.plant.faults
        self._advanced_to_s, self._shots = self.clock.now_s(), 0
        self.permit, self.experiment_runs, self.pumps_every = True, False, 0
        self.writes: list[tuple[str, float]] = []

    def _advance(self) -> None:
        self.plant.advance(self.clock.now_s() - self._advanced_to_s)
        self._advanced_to_s = self.clock.now_s()

    def setpoints(self) -> dict[str, float]:
        return dict(self.set)

    def readbacks(self) -> dict[str, float]:
        self._advance()
        return dict(self.plant.readbacks)

    def moving(self) -> list[str]:
        return [name for name, value in self.readbacks().items() if value != self.set[name]]

    def lost_permits(self, holding: bool = False) -> list[str]:
        return [
            each.pv
            for each in self.plant.machine.site.all_permits
            if (
                self.experiment_runs and not holding if each.allows_hold else not self._is_permitted
            )
        ]

    @property
    def _is_permitted(self) -> bool:
        return self.permit and not self.faults.rf_trip

    def unwritable(self) -> list[str]:
        return []

    def write(self, knob: str, value: float) -> None:
        self._advance()
        self.plant.write(knob, value)
        self.writes.append((knob, value))

    def frames(self) -> Generator[Frame]:
        seen_s = self.clock.now_s()
        while self.clock.now_s() - seen_s < _FRAME_TIMEOUT_S:
            self.clock.sleep(1 / self._rate_hz)
            self._advance()
            self._shots += 1
            pump_on = bool(self.pumps_every) and self._shots % self.pumps_every == 0
            pixels = self.plant.expose(self.plant.delivery(), self.permit, pump_on, self._rate_hz)
            if pixels is not None and not self.faults.frozen_camera:
                seen_s = self.clock.now_s()
                yield Frame(pixels, seen_s, self._shots, pump_on)
        raise NoFrameError(f"no new frame for {_FRAME_TIMEOUT_S:g} s")

"""The simulated machine without Channel Access, in virtual time: for tests and benchmarks."""

from collections.abc import Generator

from ioc_sim.machine import SimulatedMachine
from ioc_sim.ramps import ramped
from ued_autotune.core.clock import VirtualClock
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.units import Array


class InProcessHardware:
    """Has the interface of `ued_autotune.machine.hardware.Hardware`. `writes` logs every write."""

    def __init__(
        self, machine: SimulatedMachine, start: Knobs | None = None, rate_hz: float = 120.0
    ) -> None:
        self.clock, self._machine, self._rate_hz = VirtualClock(), machine, rate_hz
        self.set = dict(start or machine.as_left_by_operator())
        self._readbacks, self._read_at_s = dict(self.set), self.clock.now_s()
        self.permit = self.beam_on = True
        self.writes: list[tuple[str, float]] = []

    def setpoints(self) -> dict[str, float]:
        return dict(self.set)

    def readbacks(self) -> dict[str, float]:
        elapsed_s, self._read_at_s = self.clock.now_s() - self._read_at_s, self.clock.now_s()
        self._readbacks = ramped(self._machine.site, self._readbacks, self.set, elapsed_s)
        return dict(self._readbacks)

    def lost_permits(self) -> list[str]:
        return [] if self.permit else list(self._machine.site.permit_pvs)

    def unwritable(self) -> list[str]:
        return []

    def write(self, knob: str, value: float) -> None:
        self.readbacks()
        self.set[knob] = value
        self.writes.append((knob, value))

    def frames(self) -> Generator[Array, None, None]:
        delivery = self._machine.deliver(self.readbacks())
        while True:
            self.clock.sleep(1 / self._rate_hz)
            yield self._machine.shoot(delivery, beam_on=self.beam_on and self.permit)

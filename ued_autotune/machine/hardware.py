"""What a procedure needs of a machine, real or simulated."""

from collections.abc import Generator
from typing import Protocol

from ued_autotune.core.clock import Clock
from ued_autotune.core.history import Frame


class Hardware(Protocol):
    """Reads are fresh, never cached. A failure is a `MachineError` that names its PV."""

    @property
    def clock(self) -> Clock: ...

    def setpoints(self) -> dict[str, float]: ...

    def readbacks(self) -> dict[str, float]:
        """NaN for a readback that is in a major or invalid alarm."""

    def moving(self) -> list[str]:
        """The knobs whose done flag is not set."""

    def lost_permits(self, holding: bool = False) -> list[str]:
        """With `holding`, only those that bar even a hold."""

    def unwritable(self) -> list[str]: ...

    def write(self, knob: str, value: float) -> None:
        """For the guard alone."""

    def frames(self) -> Generator[Frame]:
        """Different frames whose exposure began after this call, until it is closed."""

"""Reading the beam at the setting that the machine is at."""

from collections.abc import Callable
from contextlib import closing

from ued_autotune.core.beam import Beam
from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.errors import MachineError
from ued_autotune.core.units import Array
from ued_autotune.diagnostics.diagnoser import Diagnoser
from ued_autotune.diagnostics.verdict import NO_BEAM
from ued_autotune.machine.hardware import Hardware

_CHECK_EVERY_S = 0.25


def take_shots(
    hardware: Hardware,
    diagnoser: Diagnoser,
    count: int,
    patience_s: float,
    check: Callable[[], None] = lambda: None,
    tell: Callable[[str], None] = lambda message: None,
) -> tuple[list[Beam], Array]:
    """`count` fresh shots with beam, and the last frame. `check` may stop it by raising.

    Empty shots are passed over, for up to `patience_s` in a row.
    """
    charge_pc = diagnoser.site.controls(hardware.setpoints())[CHARGE]
    shots: list[Beam] = []
    clock, is_paused = hardware.clock, False
    checked_s = seen_s = clock.now_s()
    with closing(hardware.frames()) as frames:
        for frame in frames:
            shot, now_s = diagnoser(frame, charge_pc), clock.now_s()
            if shot.status != NO_BEAM:
                if is_paused:
                    tell("the beam is back")
                    shots, is_paused = [], False
                shots.append(shot)
                seen_s = now_s
            if now_s - checked_s > _CHECK_EVERY_S or len(shots) == count:
                check()
                checked_s = now_s
            if len(shots) == count:
                break
            if now_s - seen_s > patience_s:
                raise MachineError(f"no beam on the camera for {patience_s:g} s")
            if now_s - seen_s > 1 and not is_paused:
                tell("no beam: waiting for it")
                is_paused = True
    return shots, frame

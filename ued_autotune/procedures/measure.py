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

_CHECK_EVERY_S, _PAUSE_AFTER_S = 0.25, 1.0


def take_shots(
    hardware: Hardware,
    diagnoser: Diagnoser,
    count: int,
    patience_s: float,
    check: Callable[[], None] = lambda: None,
    tell: Callable[[str], None] = lambda message: None,
) -> tuple[list[Beam], Array]:
    """`count` fresh shots with beam, and the last frame. `check` may stop it by raising.

    Empty shots are passed over, for up to `patience_s` in all. After a pause it starts afresh.
    """
    charge_pc = diagnoser.site.controls(hardware.setpoints())[CHARGE]
    shots: list[Beam] = []
    clock, is_paused, waited_s = hardware.clock, False, 0.0
    checked_s = seen_s = last_s = clock.now_s()
    with closing(hardware.frames()) as frames:
        for frame in frames:
            shot, now_s = diagnoser(frame, charge_pc), clock.now_s()
            if shot.status == NO_BEAM:
                waited_s += now_s - last_s
                if not is_paused and now_s - seen_s > _PAUSE_AFTER_S:
                    tell("no beam: waiting for it")
                    shots, is_paused = [], True
            else:
                if is_paused:
                    tell("the beam is back")
                shots.append(shot)
                seen_s, is_paused = now_s, False
            last_s = now_s
            if now_s - checked_s > _CHECK_EVERY_S or len(shots) == count:
                check()
                checked_s = now_s
            if len(shots) == count:
                break
            if waited_s > patience_s:
                raise MachineError(f"no beam on the camera for {patience_s:g} s")
    return shots, frame

"""Reading the beam at the setting that the machine is at."""

from collections.abc import Callable
from contextlib import closing

from ued_autotune.core.beam import NO_BEAM, Beam
from ued_autotune.core.errors import InputError, MachineError, NoFrameError
from ued_autotune.core.units import Array
from ued_autotune.procedures.station import Station

MOST_FRAMES = 100_000
_CHECK_EVERY_S, _PAUSE_AFTER_S, _ALWAYS_PUMPED_S = 0.25, 1.0, 20.0


class NoBeamError(MachineError):
    """Frames come, but there is nothing on them."""


def take_shots(
    station: Station,
    count: int,
    patience_s: float,
    check: Callable[[], None] = lambda: None,
    pump_off_only: bool = False,
) -> tuple[list[Beam], Array]:
    """`count` fresh shots with beam, and the last frame. `check` may stop it by raising.

    Empty shots are passed over, for up to `patience_s` in all. After a pause it starts afresh.
    """
    if not 1 <= count <= MOST_FRAMES:
        raise InputError(f"frames must be from 1 to {MOST_FRAMES:,}")
    clock, supervisor, is_away, waited_s = station.hardware.clock, station.supervisor, False, 0.0
    while True:
        beams: list[Beam] = []
        checked_s = seen_s = used_s = last_s = clock.now_s()
        pauses = supervisor.pauses
        with closing(station.shots()) as shots:
            for frame, beam in shots:
                if pauses != supervisor.pauses:
                    break
                now_s, is_left_out = clock.now_s(), pump_off_only and frame.pump_on
                used_s = used_s if is_left_out else now_s
                if now_s - used_s > _ALWAYS_PUMPED_S:
                    raise NoFrameError(f"no frame without the pump for {_ALWAYS_PUMPED_S:g} s")
                if beam.status == NO_BEAM:
                    waited_s += now_s - last_s
                    if not is_away and now_s - seen_s > _PAUSE_AFTER_S:
                        beams, is_away = [], True
                        supervisor.beam_is_away(True)
                else:
                    if is_away:
                        supervisor.beam_is_away(False)
                    beams += [] if is_left_out else [beam]
                    seen_s, is_away = now_s, False
                last_s = now_s
                supervisor.checkpoint()
                if now_s - checked_s > _CHECK_EVERY_S or len(beams) == count:
                    check()
                    checked_s = now_s
                if pauses != supervisor.pauses:
                    break
                if len(beams) == count:
                    return beams, frame.pixels
                if waited_s > patience_s:
                    raise NoBeamError(f"no beam on the camera for {patience_s:g} s")

"""Holding the beam against drift, for as long as it is asked to."""

import math
from collections import deque

from ued_autotune.archive.runs import JOURNAL
from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import MachineError, NoFrameError, RefusedError, RevertedError
from ued_autotune.diagnostics.pooling import pooled
from ued_autotune.machine.guard import Writer
from ued_autotune.procedures.measure import take_shots
from ued_autotune.procedures.moves import own_folder
from ued_autotune.procedures.station import Station
from ued_autotune.procedures.stopping import Stop, is_the_machines, wind_down
from ued_autotune.tuning.holder import Correction, Holder

_PATIENCE_AT_START_S = 5.0
_MOVES_TO_REFOCUS = 3
_LOST_CHARGE = 0.1
_CHECK_EVERY_S = 0.25


class Holding:
    """The target is the beam as it is when the hold begins. Only pump-off frames are used."""

    def __init__(self, station: Station, locked: tuple[str, ...] = ()) -> None:
        self._station, self._locked, self._gts = station, locked, station.gts()
        self._rules, self._clock = station.site.hold, station.hardware.clock
        self._moved_at_s: deque[float] = deque(maxlen=self._rules.moves_per_hour)
        self._trouble, self.moves, self._has_lost_charge = "", 0, False

    def execute(self, duration_s: float = math.inf) -> Stop:
        """An error goes back to the last setting that was seen to be good; a revert, to the first."""
        guard = self._station.guard(holding=True)
        shots = take_shots(
            self._station, 2 * self._rules.frames, _PATIENCE_AT_START_S, guard.check, True
        )
        if not (target := pooled(shots[0])).ok:
            raise RefusedError(f"there is no beam to hold: {target.status}")
        holder, folder = (
            Holder(self._gts, guard.start, target, self._locked),
            own_folder(self._station.site),
        )
        good, end_s = dict(guard.start), self._clock.now_s() + duration_s
        guard.begin("hold", folder / JOURNAL)
        self._station.supervisor.show(target=target.as_dict())
        self._station.supervisor.tell(
            f"holding the peak width at {target.text('peak_width_urad')} µrad"
        )
        try:
            while self._clock.now_s() < end_s or not holder.is_settled:
                beam = self._measure(guard)
                self._watch_charge(beam.signal_rel / target.signal_rel)
                if holder.is_settled:
                    good = dict(guard.setting)
                if self._may_move(holder) and (correction := holder.decide(guard.setting, beam)):
                    self._correct(guard, correction)
                else:
                    self._rest(guard)
        except BaseException as error:
            if not isinstance(error, RevertedError):
                guard.start = good
            stop = wind_down(guard, error, folder, self._station.supervisor.tell)
            if not is_the_machines(error):
                raise
            return stop
        guard.end()
        return Stop(
            False, dict(guard.setting), f"held for {duration_s:g} s, with {self.moves} moves"
        )

    def _measure(self, guard: Writer) -> Beam:
        """Waits out anything that keeps it from seeing the beam, since it writes nothing meanwhile."""
        while True:
            try:
                beam = pooled(
                    take_shots(self._station, self._rules.frames, math.inf, guard.check, True)[0]
                )
                if beam.ok:
                    return beam
                self._report(f"hold waits, since the frames read: {beam.status}")
            except NoFrameError as error:
                self._report(f"hold waits: {error}")
            self._rest(guard)

    def _watch_charge(self, share: float) -> None:
        """No knob of the hold's brings charge back, and losing it narrows the beam, so say so."""
        if share < 1 - _LOST_CHARGE and not self._has_lost_charge:
            self._has_lost_charge = True
            self._station.supervisor.tell(
                f"warning: the signal is down to {share:.0%} of the start's"
            )
        elif share > 1 - _LOST_CHARGE / 2:
            self._has_lost_charge = False

    def _may_move(self, holder: Holder) -> bool:
        recent = sum(self._clock.now_s() - each < 3600 for each in self._moved_at_s)
        if holder.is_settled and recent > max(self._rules.moves_per_hour - _MOVES_TO_REFOCUS, 0):
            self._report(f"hold waits: it has used its {self._rules.moves_per_hour} moves an hour")
            return False
        return True

    def _correct(self, guard: Writer, correction: Correction) -> None:
        tell, specs = self._station.supervisor.tell, self._station.site.knobs
        for name, value in correction.knobs.items():
            if abs(value - guard.start[name]) > self._rules.largest_travel_rel * specs[name].span:
                raise MachineError(f"{name} has used up its travel ({correction.why}); tune again")
        before, after = map(self._gts.beam_at, (guard.setting, guard.setting | correction.knobs))
        x, y, later_fs = (
            after[k] - before[k] for k in ("position_x_um", "position_y_um", "arrival_fs")
        )
        guard.move(
            correction.knobs, {"position_shift_um": math.hypot(x, y), "arrival_shift_fs": later_fs}
        )
        self._moved_at_s.append(self._clock.now_s())
        self._trouble, self.moves = "", self.moves + 1
        tell(
            f"hold: {correction.why}; "
            + ", ".join(f"{k} = {v:g}" for k, v in correction.knobs.items())
        )
        if abs(later_fs) > self._rules.time_zero_warning_fs:
            tell(f"warning: that move is predicted to shift time zero by {later_fs:+.0f} fs")

    def _rest(self, guard: Writer) -> None:
        until_s = self._clock.now_s() + self._rules.every_s
        while self._clock.now_s() < until_s:
            self._clock.sleep(_CHECK_EVERY_S)
            guard.check()

    def _report(self, trouble: str) -> None:
        if trouble != self._trouble:
            self._station.supervisor.tell(trouble)
        self._trouble = trouble

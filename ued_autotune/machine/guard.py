"""The only writer of setpoints."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from ued_autotune.archive.journal import Journal
from ued_autotune.archive.site_data import note_in_history
from ued_autotune.core.errors import HandsOffError, MachineError, RefusedError
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.paths import Limits, Predict, ramp_s, steps_between
from ued_autotune.core.site import Site
from ued_autotune.machine.hardware import Hardware
from ued_autotune.machine.supervisor import Proposal, Supervisor

_POLL_S = 0.01
_READBACK_GRACE_S = 5.0


class Writer(Protocol):
    """A guard: this process's own, or the daemon's under a lease."""

    start: dict[str, float]  # where `restore` goes
    setting: dict[str, float]  # the last that was confirmed
    limits: Limits

    def begin(self, kind: str, journal: Path) -> None: ...
    def move(self, knobs: Knobs, predicted: Mapping[str, float] | None = None) -> None: ...
    def restore(self) -> None: ...
    def check(self) -> None: ...
    def end(self, event: str = "end") -> None: ...
    def last_known(self) -> dict[str, float]: ...


class Guard:
    """Moves knobs by allowed steps, and back to `start`. Making one writes nothing.

    `start` is where the machine is now, unless an interrupted run's `home` is given.
    """

    def __init__(
        self,
        site: Site,
        hardware: Hardware,
        supervisor: Supervisor | None = None,
        predict: Predict | None = None,
        home: Knobs | None = None,
        holding: bool = False,
    ) -> None:
        self._site, self._hardware, self._holding = site, hardware, holding
        self._supervisor = supervisor or Supervisor(site.mode)
        self._supervisor.admit()
        if unwritable := hardware.unwritable():
            raise RefusedError(f"no write access to {', '.join(unwritable)}")
        if lost := hardware.lost_permits(holding):
            raise RefusedError(f"no permit from {', '.join(lost)}")
        self._journal: Journal | None = None
        self.setting = hardware.setpoints()
        self.start = dict(home or self.setting)
        self.limits = Limits(site, self.start, predict)
        # Values that were sent, and may or may not have landed.
        self._unconfirmed: dict[str, float] = {}
        for setting in (self.setting, self.start):  # or it could not be put back
            self.limits.check_each(setting, "the machine's present ")
        self._await_readbacks(self.setting, 0.0)

    def begin(self, kind: str, journal: Path) -> None:
        """No move is allowed until there is a journal that holds the way back."""
        self._journal = open_journal(
            self._site, kind, journal, self.start, self._hardware.clock.now_s()
        )

    def end(self, event: str = "end") -> None:
        with suppress(OSError):  # the journal already has every write
            self._record(event, knobs=self.setting, unconfirmed=self._unconfirmed)

    def last_known(self) -> dict[str, float]:
        """The setpoints now, or if the machine is silent, the last that were sent."""
        try:
            return self._hardware.setpoints()
        except MachineError:
            return self.setting | self._unconfirmed

    def move(self, knobs: Knobs, predicted: Mapping[str, float] | None = None) -> None:
        """Returns once every readback has arrived and settled."""
        self.limits.check_move(self._present(), knobs)
        if steps := steps_between(self._site, self._present(), knobs, self._unconfirmed):
            self._supervisor.propose(Proposal(self._present(), dict(knobs), predicted or {}))
        for step in steps:
            self._record("write", knobs=step)
            self._take(step)
        self._record("arrived", knobs=self.setting)

    def restore(self) -> None:
        """Go back to `start` with every knob that will, whatever the others or the disk do."""
        self.check()
        stuck: set[str] = set()
        for planned in steps_between(self._site, self._present(), self.start, self._unconfirmed):
            here = self._present()
            # A knob that refused its last step would now be sent a larger one.
            step = {
                name: value
                for name, value in planned.items()
                if abs(value - here[name]) <= self._site.knobs[name].largest_step * (1 + 1e-9)
            }
            with suppress(OSError):  # the first line of the journal already has this setting
                self._record("write", knobs=step)
            try:
                self._take(step, unawaited=stuck)
            except HandsOffError:
                raise
            except MachineError:
                self.check()
                stuck |= self._astray(step).keys()
        self._await_readbacks(self.start, 0.0)
        self.setting, self._unconfirmed = dict(self.start), {}
        self.end("restored")

    def check(self) -> None:
        """Raise `HandsOffError` if a permit is lost, or someone else has moved a knob."""
        while True:
            self._supervisor.checkpoint()
            found, pauses = self._hardware.setpoints(), self._supervisor.pauses
            if lost := self._hardware.lost_permits(self._holding):
                self._supervisor.permit_lost(f"the permit {', '.join(lost)} was lost")
                continue
            self._supervisor.checkpoint()
            if pauses == self._supervisor.pauses:  # or else what was read is stale
                break
        for name, value in found.items():
            ours, sent = self.setting[name], self._unconfirmed.get(name, self.setting[name])
            slack = self._site.knobs[name].tolerance
            # Between the two lies a write of ours that the IOC has clamped.
            if not min(ours, sent) - slack <= value <= max(ours, sent) + slack:
                raise HandsOffError(f"someone else moved {name} to {value:g}")

    def _present(self) -> dict[str, float]:
        """After a write that was not confirmed, only the machine knows where that knob is set."""
        if not self._unconfirmed:
            return dict(self.setting)
        found = self._hardware.setpoints()
        return self.setting | {name: found[name] for name in self._unconfirmed}

    def _take(self, step: Knobs, unawaited: set[str] | frozenset[str] = frozenset()) -> None:
        if not step:
            return
        self.limits.check_each(step)
        clock, here = self._hardware.clock, self._present()
        awaited = {name: value for name, value in step.items() if name not in unawaited}
        if not unawaited and not self._unconfirmed:
            found = self._hardware.readbacks()
            if alarmed := [name for name in step if math.isnan(found[name])]:
                raise MachineError(_not_arrived(alarmed[0], math.nan, 0.0))
        self.check()
        self.setting, duration_s = here, ramp_s(self._site, here, step)
        ramped_at_s = clock.now_s() + duration_s
        for name, value in step.items():
            self._unconfirmed[name] = value
            self._hardware.write(name, value)
        self._await_readbacks(awaited, duration_s)
        self.setting = self.setting | awaited
        self._unconfirmed = {k: value for k, value in self._unconfirmed.items() if k not in awaited}
        # A knob that follows at once must still not be driven faster than its ramp rate.
        settle_s = max(self._site.knobs[name].settle_s for name in step)
        ready_at_s = max(ramped_at_s, clock.now_s()) + settle_s
        while (left_s := ready_at_s - clock.now_s()) > 1e-4:
            clock.sleep(min(left_s, 5 * _POLL_S))
            self._supervisor.checkpoint()

    def _astray(self, wanted: Knobs) -> dict[str, float]:
        """The readbacks that are not within tolerance."""
        found, specs = self._hardware.readbacks(), self._site.knobs
        return {
            k: found[k] for k, to in wanted.items() if not abs(found[k] - to) <= specs[k].tolerance
        }

    def _await_readbacks(self, wanted: Knobs, duration_s: float) -> None:
        """A knob that is slower than the site says is waited for, as long as it comes closer."""
        clock, nearest = self._hardware.clock, math.inf
        deadline = clock.now_s() + 2 * duration_s + _READBACK_GRACE_S
        while True:
            is_late, astray = clock.now_s() > deadline, self._astray(wanted)
            moving = [] if astray else [name for name in self._hardware.moving() if name in wanted]
            if not astray and not moving:
                return
            gap = sum(abs(v - wanted[k]) / self._site.knobs[k].tolerance for k, v in astray.items())
            if gap < nearest - 1:
                nearest, deadline = gap, max(deadline, clock.now_s() + _READBACK_GRACE_S)
            elif is_late:
                faults = [_not_arrived(name, value, wanted[name]) for name, value in astray.items()]
                raise MachineError(
                    "; ".join(faults + [f"{k} does not report done" for k in moving])
                )
            self.check()
            clock.sleep(_POLL_S)

    def _record(self, event: str, **facts: object) -> None:
        if self._journal is None:
            raise RefusedError("the guard has no journal")
        self._journal.record(event, self._hardware.clock.now_s(), **facts)


def open_journal(site: Site, kind: str, path: Path, start: Knobs, time_s: float) -> Journal:
    Journal(path).record("start", time_s, knobs=start, prefix=site.prefix)
    note_in_history(site, kind, path, time_s)
    return Journal(path)


def _not_arrived(name: str, found: float, wanted: float) -> str:
    if math.isnan(found):
        return f"the readback of {name} is in alarm"
    return f"{name} reads {found:g}, not {wanted:g}"

"""The only writer of setpoints."""

import math
from contextlib import suppress

from ued_autotune.archive.journal import Journal
from ued_autotune.core.errors import HandsOffError, MachineError, RefusedError, unknown_name
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.site import Site
from ued_autotune.machine.hardware import Hardware

_POLL_S = 0.01
_READBACK_GRACE_S = 5.0


class Guard:
    """Moves knobs by allowed steps, and back to `start`. Making one writes nothing."""

    def __init__(self, site: Site, hardware: Hardware) -> None:
        if site.mode != "control":
            raise RefusedError(
                f'the site is in {site.mode} mode, which writes nothing; set mode = "control"'
            )
        if unwritable := hardware.unwritable():
            raise RefusedError(f"no write access to {', '.join(unwritable)}")
        if lost := hardware.lost_permits():
            raise RefusedError(f"no permit: {', '.join(lost)} is not 1")
        self._specs, self._prefix, self._hardware = site.knobs, site.prefix, hardware
        self._journal: Journal | None = None
        self.start = hardware.setpoints()
        self.setting = dict(self.start)
        # Values that were sent, and may or may not have landed.
        self._unconfirmed: dict[str, float] = {}
        self._validate(self.start, "the machine's present ")  # or it could not be put back
        self._await_readbacks(self.start, 0.0)

    def begin(self, journal: Journal) -> None:
        """No move is allowed until there is a journal that holds the way back."""
        journal.record("start", self._hardware.clock.now_s(), knobs=self.start, prefix=self._prefix)
        self._journal = journal

    def end(self) -> None:
        self._record("end", knobs=self.setting)

    def last_known(self) -> dict[str, float]:
        """The setpoints now, or if the machine is silent, the last that were confirmed."""
        try:
            return self._hardware.setpoints()
        except MachineError:
            return dict(self.setting)

    def move(self, knobs: Knobs) -> None:
        """Returns once every readback has arrived and settled."""
        self._validate(knobs)
        for step in self._steps(self.setting | dict(knobs)):
            self._record("write", knobs=step)
            self._take(step)
        self._record("arrived", knobs=self.setting)

    def restore(self) -> None:
        """Go back to `start` with every knob that will, whatever the others or the disk do."""
        self.check()
        for step in self._steps(self.start):
            with suppress(OSError):  # the first line of the journal already has this setting
                self._record("write", knobs=step)
            try:
                self._take(step)
            except HandsOffError:
                raise
            except MachineError:
                self.check()
        self._await_readbacks(self.start, 0.0)
        with suppress(OSError):
            self._record("restored", knobs=self.start)

    def check(self) -> None:
        """Raise `HandsOffError` if a permit is lost, or someone else has moved a knob."""
        if lost := self._hardware.lost_permits():
            raise HandsOffError(f"the permit {', '.join(lost)} was lost")
        for name, value in self._hardware.setpoints().items():
            ours, sent = self.setting[name], self._unconfirmed.get(name, self.setting[name])
            slack = self._specs[name].tolerance
            # Between the two lies a write of ours that the IOC has clamped.
            if not min(ours, sent) - slack <= value <= max(ours, sent) + slack:
                raise HandsOffError(f"someone else moved {name} to {value:g}")

    def _validate(self, knobs: Knobs, whose: str = "") -> None:
        for name, value in knobs.items():
            if name not in self._specs:
                raise RefusedError(unknown_name("knob", name, self._specs))
            if not self._specs[name].allows(value):  # NaN fails this too
                low, high = self._specs[name].limits
                raise RefusedError(
                    f"{whose}{name} = {value:g} is outside its limits, {low:g} to {high:g}"
                )

    def _present(self) -> dict[str, float]:
        """After a write that was not confirmed, only the machine knows where that knob is set."""
        if not self._unconfirmed:
            return self.setting
        found = self._hardware.setpoints()
        return self.setting | {name: found[name] for name in self._unconfirmed}

    def _steps(self, target: Knobs) -> list[dict[str, float]]:
        """Equal steps along a straight line, for the knobs that must move."""
        here = self._present()
        moving = [
            name for name in target if target[name] != here[name] or name in self._unconfirmed
        ]
        sizes = [abs(target[name] - here[name]) / self._specs[name].largest_step for name in moving]
        count = math.ceil(max(sizes, default=0.0))
        on_the_way = [
            {name: here[name] + (target[name] - here[name]) * step / count for name in moving}
            for step in range(1, count)
        ]
        return [*on_the_way, {name: float(target[name]) for name in moving}] if moving else []

    def _take(self, step: Knobs) -> None:
        self._validate(step)
        self.check()
        self.setting = self._present()
        ramp_s = max(
            abs(value - self.setting[name]) / self._specs[name].ramp_per_s
            for name, value in step.items()
        )
        for name, value in step.items():
            self._unconfirmed[name] = value
            self._hardware.write(name, value)
        self._await_readbacks(step, ramp_s)
        self.setting |= step
        self._unconfirmed.clear()
        self._hardware.clock.sleep(max(self._specs[name].settle_s for name in step))

    def _await_readbacks(self, wanted: Knobs, ramp_s: float) -> None:
        """A knob that is slower than the site says is waited for, as long as it comes closer."""
        clock, nearest = self._hardware.clock, math.inf
        deadline = clock.now_s() + 2 * ramp_s + _READBACK_GRACE_S
        while True:
            is_late, found = clock.now_s() > deadline, self._hardware.readbacks()
            gaps = {
                k: abs(found[k] - value) / self._specs[k].tolerance for k, value in wanted.items()
            }
            astray = [name for name, gap in gaps.items() if not gap <= 1]
            if not astray:
                return
            if sum(gaps.values()) < nearest - 1:
                nearest, deadline = (
                    sum(gaps.values()),
                    max(deadline, clock.now_s() + _READBACK_GRACE_S),
                )
            elif is_late:
                raise MachineError("; ".join(_not_arrived(k, found[k], wanted[k]) for k in astray))
            self.check()
            clock.sleep(_POLL_S)

    def _record(self, event: str, **facts: object) -> None:
        if self._journal is None:
            raise RefusedError("the guard has no journal")
        self._journal.record(event, self._hardware.clock.now_s(), **facts)


def _not_arrived(name: str, found: float, wanted: float) -> str:
    if math.isnan(found):
        return f"the readback of {name} is in alarm"
    return f"{name} reads {found:g}, not {wanted:g}"

"""The daemon's state, as its operators drive it and its one job obeys it."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from ued_autotune.core.errors import AbortedError, HandsOffError, RefusedError, RevertedError
from ued_autotune.machine.supervisor import Proposal, Supervisor
from ued_autotune.service.states import AT_REST, AWAITS_A_PERSON, NEXT, Event, State

_LOG_LINES, _POINTS_SHOWN = 200, 500
DISARMED = "the daemon is disarmed; arm it on the panel, or with `ued-autotune ctl mode control`"


class Operators(Supervisor):
    """It starts disarmed. `revision` counts every change, and `on_change` is told of each."""

    def __init__(self, echo: Callable[[str], None]) -> None:
        super().__init__("observe", self._log)
        self._changed, self._echo = threading.Condition(), echo
        self.on_change: Callable[[], None] = lambda: None
        self.state, self.job, self.reason, self.revision = State.DISARMED, "", DISARMED, 0
        self.proposal: Proposal | None = None
        self.progress: dict[str, Any] = {}
        self.log: deque[tuple[float, str]] = deque(maxlen=_LOG_LINES)
        self._stopped_by, self._must_revert = "", False
        self.may_wait_for_permit = True

    def _log(self, message: str) -> None:
        with self._changed:
            self.log.append((time.time(), message))
            self.reason = message
            self._notify()
        self._echo(message)

    def _notify(self) -> None:
        self.revision += 1
        self._changed.notify_all()
        self.on_change()

    def fire(self, event: Event, reason: str = "") -> None:
        with self._changed:
            if event not in NEXT[self.state]:
                doing = f"{self.state}" + f" ({self.job})" * bool(self.job)
                raise RefusedError(
                    DISARMED
                    if self.state is State.DISARMED
                    else f"cannot {event} while the daemon is {doing}"
                )
            before, self.state = self.state, NEXT[self.state][event]
            if self.state is State.STOPPING is not before:
                self._stopped_by = reason
            if self.state is State.REVERTING is not before:
                self._must_revert = True
            if reason:
                self._log(reason)
            self._notify()

    def _offer(self, event: Event, reason: str) -> bool:
        """The job's news, which counts for nothing if a person has just had their say."""
        with self._changed:
            if is_heard := event in NEXT[self.state]:
                self.fire(event, reason)
            return is_heard

    def set_mode(self, mode: Any) -> None:
        with self._changed:
            if mode == "observe":
                self.fire(Event.DISARM, "disarmed")
            else:
                self.fire(Event.ARM, f"armed, in {mode} mode")
            self.mode = mode

    def start(self, job: str, may_wait_for_permit: bool = True) -> None:
        with self._changed:
            self.fire(Event.START, f"{job} begins")
            self.job, self.progress, self._must_revert = job, {"job": job}, False
            self.may_wait_for_permit = may_wait_for_permit

    def finish(self, reason: str) -> bool:
        """False, once, if the job has not yet seen that it was told to revert."""
        with self._changed:
            if self._must_revert and self.state is State.REVERTING:
                self._must_revert = False
                return False
            self.job, self.proposal = "", None
            self.fire(Event.DONE, reason if reason != self.reason else "")
            if self.mode == "observe":
                self.fire(Event.DISARM)
            return True

    def wait_until_at_rest(self, timeout_s: float | None = None) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self.state in AT_REST, timeout_s)

    def admit(self) -> None:
        if self.mode == "observe":
            raise RefusedError(DISARMED)

    def checkpoint(self) -> None:
        with self._changed:
            if self.state in AWAITS_A_PERSON:
                self._changed.wait_for(lambda: self.state not in AWAITS_A_PERSON)
                self.pauses += 1
            if self.state is State.STOPPING:
                raise AbortedError(self._stopped_by)
            if self._must_revert:
                self._must_revert = False
                raise RevertedError("asked to revert")

    def propose(self, proposal: Proposal) -> None:
        with self._changed:
            self.checkpoint()
            if self.mode == "advise":
                self._offer(Event.BEAM_BACK, "")
                self.proposal = proposal
                self._offer(Event.PROPOSE, f"accept or reject: {proposal}")
                try:
                    self.checkpoint()
                finally:
                    self.proposal = None
                    self._notify()

    def permit_lost(self, reason: str) -> None:
        if not self.may_wait_for_permit:
            raise HandsOffError(reason)
        self._offer(
            Event.PERMIT_LOST, f"{reason}. Nothing is written until it is back and a person resumes"
        )
        self.checkpoint()

    def beam_is_away(self, is_away: bool) -> None:
        if is_away:
            self._offer(Event.BEAM_LOST, "no beam: it will go on by itself when the beam is back")
        else:
            self._offer(Event.BEAM_BACK, "the beam is back")

    def show(self, **progress: Any) -> None:
        with self._changed:
            if point := progress.pop("point", None):
                progress["points"] = [*self.progress.get("points", [])[1 - _POINTS_SHOWN :], point]
            self.progress = self.progress | progress
            self._notify()

    def snapshot(self) -> dict[str, Any]:
        with self._changed:
            proposal = self.proposal and vars(self.proposal)
            facts = {
                name: getattr(self, name) for name in ("state", "mode", "job", "reason", "progress")
            }
            return facts | {"proposal": proposal, "log": list(self.log)}

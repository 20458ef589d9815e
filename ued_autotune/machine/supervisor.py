"""Whoever watches over a procedure: a command's terminal, a script, or the daemon's operators."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ued_autotune.core.errors import AbortedError, HandsOffError, RefusedError
from ued_autotune.core.operation import Mode
from ued_autotune.core.paths import shifts_text


@dataclass(frozen=True)
class Proposal:
    """A move from `now` to `knobs`, and the beam `predicted` there, if a model has one."""

    now: Mapping[str, float]
    knobs: Mapping[str, float]
    predicted: Mapping[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        parts = [
            f"{k} {self.now[k]:g} → {to:g}" for k, to in self.knobs.items() if to != self.now[k]
        ]
        return ", ".join(parts) + f". {shifts_text(self.predicted)}".rstrip(". ")


class Supervisor:
    """This one cannot pause or resume. In advise mode, `approve` is asked before each move."""

    def __init__(
        self,
        mode: Mode,
        tell: Callable[[str], None] | None = None,
        approve: Callable[[Proposal], bool] | None = None,
    ) -> None:
        self.mode, self.tell, self._approve = mode, tell or (lambda message: None), approve
        self.pauses = 0  # frames from before a pause are not pooled with those after it

    def admit(self) -> None:
        """Refuse a writer that the mode does not allow."""
        if self.mode == "observe":
            raise RefusedError(
                'the site is in observe mode, which writes nothing; set mode = "control"'
            )
        if self.mode == "advise" and not self._approve:
            raise RefusedError(
                "the site is in advise mode, and there is nobody to accept each move:"
                " run it in a terminal, or give `approve`"
            )

    def checkpoint(self) -> None:
        """May wait, or raise `AbortedError` or `RevertedError`."""

    def propose(self, proposal: Proposal) -> None:
        if self.mode == "advise" and not (self._approve and self._approve(proposal)):
            raise AbortedError("the proposed move was rejected")

    def permit_lost(self, reason: str) -> None:
        """Returns only when a person has said to go on."""
        raise HandsOffError(reason)

    def beam_is_away(self, is_away: bool) -> None:
        self.tell("no beam: waiting for it" if is_away else "the beam is back")

    def show(self, **progress: Any) -> None:
        """What a display could draw, as values that JSON can hold."""

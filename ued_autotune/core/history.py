"""What a tuning run saw and did."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np

from ued_autotune.core.beam import Beam
from ued_autotune.core.units import Array

Outcome: TypeAlias = Literal["reached", "best_effort", "restored", "refused"]


@dataclass
class Visit:
    """One setting, and the mean beam there: its errors include the shot-to-shot jitter.

    `stage` is "start", "predict", "search", "scan", "confirm" or "return". `predicted` holds what
    the model expected before the move.
    """

    knobs: dict[str, float]
    beam: Beam
    frames: int
    time_s: float
    stage: str = "start"
    scanned_knob: str = ""
    predicted: dict[str, float] = field(default_factory=dict)
    frame: Array | None = field(default=None, compare=False, repr=False)

    @property
    def setting(self) -> Array:
        return np.array(list(self.knobs.values()))


@dataclass
class Run:
    """`knobs` is where the machine was left. `predicted` is the model's view of the beam there."""

    site: str
    goal: str
    models: dict[str, str]
    pixel_urad: float
    visits: list[Visit] = field(default_factory=list)
    outcome: Outcome = "refused"
    reason: str = ""
    knobs: dict[str, float] = field(default_factory=dict)
    predicted: dict[str, float] = field(default_factory=dict)
    folder: Path | None = None

    @property
    def settings(self) -> int:
        return len(self.visits)

    @property
    def before(self) -> Beam | None:
        return self.visits[0].beam if self.visits else None

    @property
    def last_visit_there(self) -> Visit | None:
        """The latest visit to the setting at which the machine was left."""
        return next((visit for visit in reversed(self.visits) if visit.knobs == self.knobs), None)

    @property
    def after(self) -> Beam | None:
        visit = self.last_visit_there
        return visit.beam if visit else None

    def summary(self) -> dict[str, Any]:
        return {
            "outcome": self.outcome,
            "reason": self.reason,
            "settings": self.settings,
            "frames": sum(visit.frames for visit in self.visits),
            "knobs": self.knobs,
            "before": self.before and self.before.as_dict(),
            "after": self.after and self.after.as_dict(),
            "predicted": self.predicted,
            "run": self.folder and str(self.folder),
        }


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run, raised once the machine is back and the run is archived."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.reason)
        self.run = run

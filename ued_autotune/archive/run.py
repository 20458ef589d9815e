"""A tuning run, as its user gets it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ued_autotune.archive.rows import Rows
from ued_autotune.core.beam import Beam
from ued_autotune.core.history import Outcome, Visit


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

    @property
    def width_name(self) -> str:
        """What the frames' peak widths were a measure of."""
        has_lens = any(
            v.beam.ok and not v.beam.divergence_urad > 0 < v.beam.peak_width_urad
            for v in self.visits
        )
        return "peak_width" if has_lens else "divergence"

    def table(self) -> Rows:
        """A row a setting: its stage, knobs and beam."""
        return Rows(
            {"setting": n, "stage": visit.stage, "frames": visit.frames}
            | visit.knobs
            | visit.beam.as_dict()
            for n, visit in enumerate(self.visits, 1)
        )

    def plot(self) -> Any:
        """A matplotlib figure: frames before and after, and divergence against setting."""
        from ued_autotune.archive.figures import overview

        return overview(self.visits, self.last_visit_there, self.pixel_urad, self.width_name)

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

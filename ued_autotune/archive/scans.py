"""A scan's folder: its plan, and a line for each point, saved as it is measured."""

import dataclasses
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from ued_autotune.archive.journal import Journal, read_journal
from ued_autotune.archive.rows import Rows
from ued_autotune.archive.runs import PLAN
from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import InputError
from ued_autotune.core.files import read_json, write_json
from ued_autotune.core.history import Visit

SCAN_FORMAT = 1
POINTS = "points.jsonl"


@dataclass
class Plan:
    """`points` are whole settings, as they were asked for. They are visited in `order`, from `home`."""

    prefix: str
    home: dict[str, float]
    points: list[dict[str, float]]
    order: list[int]
    frames: int
    duration_s: float

    @property
    def varied(self) -> list[str]:
        return [k for k in self.home if any(point[k] != self.home[k] for point in self.points)]

    def table(self) -> Rows:
        return Rows({"point": index} | self.points[index] for index in self.order)

    def __str__(self) -> str:
        ranges = [
            f"{name} {min(p[name] for p in self.points):g} to {max(p[name] for p in self.points):g}"
            for name in self.varied
        ]
        time = (
            f"{self.duration_s:.0f} s"
            if self.duration_s < 180
            else f"{self.duration_s / 60:.0f} min"
        )
        return f"{len(self.points)} points of {self.frames} frames ({', '.join(ranges)}), in about {time}"


@dataclass
class Scan:
    """`beams` has each point that has been measured, by its place in the plan."""

    plan: Plan
    folder: Path
    beams: dict[int, Beam] = field(default_factory=dict)
    outcome: Literal["done", "restored", "stopped"] = "stopped"
    reason: str = ""

    @property
    def visits(self) -> list[Visit]:
        points, frames = self.plan.points, self.plan.frames
        return [
            Visit(points[n], beam, frames, 0.0, "scan") for n, beam in sorted(self.beams.items())
        ]

    def table(self) -> Rows:
        """A row a point, in the order in which they were asked for: knobs and beam."""
        return Rows(visit.knobs | visit.beam.as_dict() for visit in self.visits)

    def plot(self, name: str = "peak_width_urad", knob: str | None = None) -> Any:
        """A matplotlib figure of one property against a knob, by default the first that was scanned."""
        return self.table().plot(knob or [*self.plan.varied, *self.plan.home][0], name)

    def save_plan(self) -> None:
        write_json(self.folder / PLAN, {"version": SCAN_FORMAT} | dataclasses.asdict(self.plan))

    def add(self, index: int, beam: Beam, time_s: float) -> None:
        Journal(self.folder / POINTS).record(
            "point", time_s, index=index, beam=dataclasses.asdict(beam)
        )
        self.beams[index] = beam


def load_scan(folder: str | PathLike[str]) -> Scan:
    folder = Path(folder).resolve()
    stored = read_json(folder / PLAN, "scan", SCAN_FORMAT)
    events = read_journal(folder / POINTS) if (folder / POINTS).exists() else []
    try:
        plan = Plan(**{each.name: stored[each.name] for each in dataclasses.fields(Plan)})
        beams = {event["index"]: Beam(**event["beam"]) for event in events}
        scan = Scan(plan, folder, beams, "done" if len(beams) == len(plan.points) else "stopped")
        scan.table()  # every value is used once, so that none fails later
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{folder}: damaged, or not a scan: {error}") from None
    return scan

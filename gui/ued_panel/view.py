"""What the panel knows, in one place, for every part of it to draw from."""

import math
from dataclasses import dataclass, field
from typing import Any

from ued_autotune.core.beam import Beam
from ued_autotune.service.states import AT_REST, NEXT, Event, State


@dataclass
class View:
    """`site`, `status`, `job` and `library` are the daemon's VIEW PVs of those names."""

    site: dict[str, Any] = field(default_factory=dict)
    status: dict[str, Any] = field(default_factory=dict)
    job: dict[str, Any] = field(default_factory=dict)
    library: dict[str, Any] = field(default_factory=dict)
    preview: dict[str, Any] = field(default_factory=dict)
    is_connected: bool = False
    is_watching_only: bool = False

    @property
    def state(self) -> State | None:
        return State(self.job["state"]) if self.is_connected and self.job else None

    @property
    def may_command(self) -> bool:
        return self.state is not None and not self.is_watching_only

    def allows(self, event: Event) -> bool:
        return self.may_command and self.state is not None and event in NEXT[self.state]

    @property
    def is_at_rest(self) -> bool:
        return self.state in AT_REST

    @property
    def has_machine(self) -> bool:
        return self.is_connected and not self.status.get("machine_trouble", True)

    @property
    def may_start(self) -> bool:
        return self.allows(Event.START) and self.has_machine and not self.status["lost_permits"]

    @property
    def beam(self) -> Beam | None:
        """None unless it is live."""
        return (
            Beam(**self.status["beam"]) if self.is_connected and self.status.get("beam") else None
        )

    @property
    def width_name(self) -> str:
        return "peak_width" if self.site.get("camera", {}).get("r11") else "divergence"

    @property
    def outlook(self) -> dict[str, Any]:
        """The `knobs` and the beam `predicted` of the move that is proposed, or else was previewed."""
        return dict(self.job.get("proposal") or self.preview) if self.is_connected else {}


def number(value: float | None, digits: int = 5) -> str:
    return "—" if value is None or math.isnan(value) else f"{value:.{digits}g}"

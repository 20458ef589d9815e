"""What a procedure saw: frames, shots, and the settings that it visited."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ued_autotune.core.beam import Beam
from ued_autotune.core.units import Array

type Outcome = Literal["reached", "best_effort", "restored", "refused"]


class Frame(NamedTuple):
    """`time_s` and `number` are the camera's own."""

    pixels: Array
    time_s: float
    number: int
    pump_on: bool = False


class Shot(NamedTuple):
    frame: Frame
    beam: Beam


@dataclass
class Visit:
    """One setting, and the mean beam there: its errors include the shot-to-shot jitter.

    `stage` is "start", "predict", "search", "reference", "scan", "confirm" or "return". `predicted`
    holds what the model expected before the move.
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

"""What the tuner can decide."""

from typing import NamedTuple

from ued_autotune.core.history import Outcome


class Measure(NamedTuple):
    """Go to `knobs` and take `frames`; if the machine is there already, take that many more."""

    knobs: dict[str, float]
    frames: int
    stage: str
    predicted: dict[str, float]
    scanned_knob: str = ""


class Finish(NamedTuple):
    outcome: Outcome
    reason: str

"""What reading spots and reading rings have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from ued_autotune.core.beam import Beam
from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.errors import InputError
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array
from ued_autotune.diagnostics.scene import Scene
from ued_models.std.counts import Counter


class Reader(ABC):
    """Reads the frames of one site's sample and camera. `card` describes its model."""

    card: dict[str, Any]

    def __init__(self, site: Site) -> None:
        self.site, self.counter = site, Counter(site.camera)

    @abstractmethod
    def __call__(self, frame: Array, charge_pc: float | None = None) -> Beam:
        """`charge_pc`, the charge that was set, only scales `signal_rel`."""

    @abstractmethod
    def average(self, frames: Iterable[Array], charge_pc: float | None = None) -> Beam:
        """One beam from several shots, whose jitter widens nothing."""

    def follow(self, frame: Array, charge_pc: float | None = None) -> Beam:
        """The next frame of a live camera, for one thread alone."""
        return self(frame, charge_pc)

    def with_scene(self, frame: Array, charge_pc: float | None = None) -> tuple[Beam, Scene | None]:
        return self(frame, charge_pc), None

    def charge_or_usual(self, charge_pc: float | None) -> float:
        return charge_pc or self.site.beamline.fixed_controls[CHARGE]

    def electrons(self, frame: Array) -> Array:
        self.check(frame := np.asarray(frame))
        return self.counter.electrons(frame)

    def check(self, frame: Array) -> None:
        if frame.shape != self.site.camera.shape:
            raise InputError(
                f"a frame of shape {frame.shape}, but the site's camera gives {self.site.camera.shape};"
                " name your camera's site file, or make its calibration with `calibrate`"
            )
        if frame.dtype.kind not in "ui" and not (
            frame.dtype.kind == "f" and np.isfinite(frame).all()
        ):
            raise InputError("a frame with pixels that are not finite numbers")

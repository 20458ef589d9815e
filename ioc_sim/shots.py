"""From the beam at one setting to single shots, which jitter."""

from dataclasses import dataclass

import numpy as np

from ued_autotune.core.beam import TrackedBeam
from ued_autotune.core.site import Site
from ued_autotune.core.units import Array
from ued_autotune.physics.diffraction.detector import Detector
from ued_autotune.physics.diffraction.renderer import Rays, Renderer

POINTING_JITTER_URAD = 36.0


@dataclass(frozen=True)
class Delivery:
    """The beam at one setting: the truth without jitter, and how one σ of each jitter changes it."""

    truth: TrackedBeam
    rays: Rays
    responses: Array

    def jittered(self, rng: np.random.Generator, pointing_urad: float) -> Rays:
        rows = self.rays.rows.copy()
        for response in self.responses:
            rows += rng.standard_normal() * response
        rows[:2] += rng.normal(0, pointing_urad, (2, 1))
        return Rays(rows)


class Bursts:
    """Shots for a fast camera: several share one drawing, each with its own pointing and noise."""

    def __init__(self, site: Site, detector: Detector, rng: np.random.Generator) -> None:
        camera = self._camera = site.camera
        self._detector, self._rng, self._is_open = (
            detector,
            rng,
            detector.is_open.astype(np.float32),
        )
        self._margin_px = margin = int(4 * POINTING_JITTER_URAD / camera.pixel_urad) + 1
        # It draws beyond the frame's edges and behind its mask, since the shots move.
        wider = {
            "width_px": camera.width_px + 2 * margin,
            "height_px": camera.height_px + 2 * margin,
            "centre_px": tuple(each + margin for each in camera.axis_px),
        }
        unmasked = {"hole_radius_urad": 0.0, "block": None, "pixel_maps": None}
        self._renderer = Renderer(site.sample, camera.model_copy(update=wider | unmasked))
        self._delivery: Delivery | None = None
        self._dimming, self._drawing, self._left = 0.0, np.empty(0), 0

    def frame(self, delivery: Delivery, dimming: float, burst: int) -> Array:
        camera, margin = self._camera, self._margin_px
        if not (self._left and delivery is self._delivery and dimming == self._dimming):
            # Shots move by whole pixels, so the drawing's own jitter fills in between them.
            rays = delivery.jittered(self._rng, min(camera.pixel_urad, POINTING_JITTER_URAD) / 2)
            self._drawing = self._renderer.electrons(rays, dimming)
            self._delivery, self._dimming, self._left = delivery, dimming, burst
        self._left -= 1
        rms_px = max((POINTING_JITTER_URAD / camera.pixel_urad) ** 2 - 1 / 3, 0) ** 0.5
        top, left = (
            margin + min(max(round(each), -margin), margin)
            for each in self._rng.normal(0, rms_px, 2).tolist()
        )
        electrons = self._drawing[top : top + camera.height_px, left : left + camera.width_px]
        return self._detector.expose(electrons * self._is_open, self._rng)

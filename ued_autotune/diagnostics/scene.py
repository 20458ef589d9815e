"""What the models saw in a frame, for a display."""

import math
from typing import NamedTuple

import numpy as np

from ued_autotune.core.units import Array
from ued_models.std import shape, views
from ued_models.std.counts import Counts, on_camera
from ued_models.std.pattern import Pattern, Start


class Scene(NamedTuple):
    peaks: Array  # rows of the column, the row, h, k and l
    crop: Array  # of the brightest peak: the close one, and the wide one beside it
    polar: Array  # radius × angle


def scene_of(counts: Counts, pattern: Pattern, estimates: Array) -> Scene:
    width = math.exp(estimates[shape.SIZE] / 2)
    start = Start(*estimates[:2], math.exp(estimates[shape.LOG_SCALE]), width, width)  # type: ignore[call-arg]
    rows = views.brightest_peaks(counts, pattern, start)
    places = [on_camera(counts, *each) for each in start.scale * pattern.offsets + start[:2]]
    crops = views.peak_crops(counts, pattern, start, rows[:1]).reshape(
        -1, views.CROP_SIDE, views.CROP_SIDE
    )
    polar = views.polar_view(counts, pattern, start, rows).reshape(views.POLAR_RADII, -1)
    return Scene(
        np.hstack([places, pattern.hkl]), np.hstack([*crops]).astype(float), polar.astype(float)
    )

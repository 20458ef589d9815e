"""Training examples for STD-ML: each frame reduced to the networks' inputs, with their targets."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np

from ued_autotune.core.errors import InputError
from ued_autotune.core.imaging import Camera, Sample
from ued_autotune.core.units import Array
from ued_autotune.physics.diffraction.renderer import Renderer
from ued_models.std import shape, views
from ued_models.std.conversion import estimates_of
from ued_models.std.counts import Counter, Counts
from ued_models.std.examination import Networks, examine
from ued_models.std.frame_model import VAR_X, VAR_Y
from ued_models.std.likelihood import RESHAPE_FROM
from ued_models.std.pattern import Pattern, Start, expected_pattern
from ued_models.std.recipe import StdRecipe
from ued_models.store import SHIPPED, read_model_in

_NOMINAL_SHARE = 0.5
_TILTS_MRAD = ((0.0, 0.0), (0.0, 0.0), (1.5, -0.5), (-2.0, 2.5))


@dataclass(frozen=True)
class ExampleRecipe:
    """Examples as a dataset, so that drawing them can be resumed."""

    frames: StdRecipe
    rows_per_part: ClassVar[int] = StdRecipe.rows_per_part

    @property
    def rows(self) -> int:
        return self.frames.rows

    def describe(self) -> dict[str, Any]:
        return self.frames.describe() | {"stage": "std examples"}

    def make_part(self, part: int) -> dict[str, Array]:
        return make_examples(self.frames, part)


def make_examples(recipe: StdRecipe, part: int) -> dict[str, Array]:
    site, rng = recipe.site, np.random.default_rng([recipe.seed, part, 2])
    sample, real, assumed = _varied(site.sample, site.camera, rng)
    pattern, counter = (
        expected_pattern(site.sample, assumed, site.energy_range_mev),
        Counter(assumed),
    )
    rows = []
    for label, frame in recipe.frames(part, Renderer(sample, real, part)):
        counts = counter.counts(counter.electrons(frame))
        row = _example(counts, pattern, estimates_of(label, pattern, real), rng)
        if (
            row
            and frame.max() < real.saturation_counts
            and all(np.isfinite(v).all() for v in row.values())
        ):
            rows.append(row | {"tracked": recipe.is_tracked(part)})
    if not rows:
        raise InputError("no simulated frame of this sample and camera could be read; check both")
    return {name: np.array([row[name] for row in rows], np.float32) for name in rows[0]}


@cache
def _starters() -> Networks:
    """The shipped brightest-peak and polar networks, which err much as the new ones will."""
    return Networks.of(read_model_in(SHIPPED, "std")[1], RESHAPE_FROM)


def _varied(
    sample: Sample, camera: Camera, rng: np.random.Generator
) -> tuple[Sample, Camera, Camera]:
    """The sample and camera that draw a part, and the camera as the diagnostics are told of it."""
    if rng.random() < _NOMINAL_SHARE:
        return sample, camera, camera
    known = {
        "blur_urad": camera.blur_urad * rng.uniform(0.7, 1.8),
        "read_noise_counts": camera.read_noise_counts * math.exp(rng.uniform(-1, 1.5)),
    }
    unknown = {
        "background_urad": camera.background_urad * rng.uniform(0.8, 1.3),
        "dark_current_electrons": camera.dark_current_electrons + rng.exponential(0.5),
        "stray_hits": camera.stray_hits + rng.exponential(10),
    }
    tilt = tuple(np.add(sample.tilt_mrad, _TILTS_MRAD[rng.integers(len(_TILTS_MRAD))]).tolist())
    assumed = camera.model_copy(update=known)
    return (
        sample.model_copy(update={"tilt_mrad": tilt}),
        assumed.model_copy(update=unknown),
        assumed,
    )


def _example(
    counts: Counts, pattern: Pattern, truth: Array, rng: np.random.Generator
) -> dict[str, Any]:
    """The first two networks start from the truth, spoilt by about the error of the step before."""
    centre, scale = truth[[shape.X, shape.Y]], math.exp(truth[shape.LOG_SCALE])
    widths = np.exp((truth[shape.SIZE] + truth[shape.ELLIPTICITY] * np.array([1, -1])) / 2)
    width, cell = math.sqrt(widths.prod()), views.crop_cell(pattern)

    miss = rng.normal(0, 0.3 * cell + 0.1 * width, 2)
    rough = Start(centre[0] - miss[0], centre[1] - miss[1], scale)
    rows = views.brightest_peaks(counts, pattern, rough)
    if len(rows) < 3:
        return {}
    crop = views.peak_crops(counts, pattern, rough, rng.permutation(rows)[:1])[0]

    radius = scale * float(np.hypot(*pattern.offsets[rows].T).mean())
    x, y, outward = rng.normal(0, 0.15 + 0.06 * width, 3)
    guessed = widths * np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.03, 2))
    close = Start(centre[0] + x, centre[1] + y, scale * (1 - outward / radius), *guessed)
    smear = math.sqrt(truth[shape.SCALE_VAR]) * radius

    # The fit depends on its start's width, so one made from the truth would give the answer away.
    _, fit, shapes, _ = examine(counts, pattern, rough, _starters())  # type: ignore[misc]
    is_narrow = fit.values[VAR_X : VAR_Y + 1].max() < (0.3 * scale * pattern.spacing) ** 2
    if not (fit.is_settled and is_narrow and fit.signal > 6 * fit.signal_error):
        return {}  # such a frame is refused before the shape network sees it
    described = shape.Shape._make(each[0] for each in shapes)
    return described._asdict() | {
        "changes": truth - described.estimates,
        "crop": crop,
        "crop_target": [*(miss / cell), *np.log(widths / cell)],
        "polar": views.polar_view(counts, pattern, close, rows)[0],
        "polar_target": np.array([outward, smear]) / views.polar_cell(close),
    }

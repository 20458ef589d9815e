"""Binning shots, and summing each bin with its patterns recentred and brought to one energy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import InputError
from ued_autotune.core.imaging import Camera
from ued_autotune.core.units import Array, wavelength_angstrom
from ued_autotune.physics.compiled import inlined, kernel
from ued_autotune.physics.diffraction.crystal import rotation

MOST_SUMMED_PIXELS = 2**28  # over all bins: 4 GiB of sums and coverage


def assign_bins(
    values: Sequence[float] | Sequence[str], count: int | None
) -> tuple[Array, list[float] | list[str]]:
    """Each value's bin and each bin's label: one for each distinct value, or `count` even ones."""
    if count is None:
        labels, bins = np.unique(values, return_inverse=True)
        return bins, labels.tolist()
    if count < 1 or any(isinstance(value, str) for value in values):
        raise InputError("even bins need a count of at least 1, and a column of numbers")
    edges = np.histogram_bin_edges(np.array(values, float), count)
    return np.digitize(np.array(values, float), edges[1:-1]), (
        (edges[1:] + edges[:-1]) / 2
    ).tolist()


@dataclass
class Sums:
    """By bin. `patterns` are in counts above the dark level, centred on the camera's axis.

    `coverage` is how many shots could see each pixel: divide by it for a mean free of the mask's
    edges. What was moved off the frame is in `spilled`, so that every count is accounted for.
    """

    camera: Camera
    energy_mev: float
    patterns: Array
    coverage: Array
    shots: Array
    spilled: Array

    @classmethod
    def empty(cls, camera: Camera, energy_mev: float, bins: int) -> Sums:
        if bins * camera.width_px * camera.height_px > MOST_SUMMED_PIXELS:
            raise InputError(
                f"{bins} bins of this camera pass the limit of {MOST_SUMMED_PIXELS:,} pixels; use fewer"
            )
        images = np.zeros((2, bins, *camera.shape))
        return cls(camera, energy_mev, images[0], images[1], np.zeros(bins, int), np.zeros(bins))

    def add(self, index: int, frame: Array, is_open: Array, beam: Beam) -> None:
        camera, axis = self.camera, np.array(self.camera.axis_px)
        pointing_px = (
            rotation(camera.rotation_deg)
            @ [beam.pointing_x_urad, beam.pointing_y_urad]
            / camera.pixel_urad
        )
        scale = float(wavelength_angstrom(self.energy_mev) / wavelength_angstrom(beam.energy_mev))
        shift = axis - scale * (axis + pointing_px)
        counts = np.asarray(frame, float) - camera.offset_counts
        self.spilled[index] += counts.sum() - _spread(
            self.patterns[index], counts, scale, shift[0], shift[1]
        )
        _spread(self.coverage[index], is_open * scale**2, scale, shift[0], shift[1])
        self.shots[index] += 1


@kernel
def _spread(into: Array, image: Array, scale: float, right: float, down: float) -> float:
    """Add each pixel at scale × place + shift, shared by area. Returns how much landed inside."""
    height, width = image.shape
    # Neighbouring columns mostly move by the same number of pixels, and such a run vectorises.
    parts, moves, starts = np.empty((3, width)), np.empty(width, np.int64), [0]
    for j in range(width):
        first, (parts[0, j], parts[1, j], parts[2, j]) = _overlaps(scale * j + right, scale)
        moves[j] = first - j
        if j and moves[j] != moves[j - 1]:
            starts.append(j)
    starts.append(width)
    line, landed = np.empty(width), 0.0
    for i in range(height):
        line[:] = 0.0
        for run in range(len(starts) - 1):
            for k in range(3):
                move = moves[starts[run]] + k
                low, high = max(starts[run], -move), min(starts[run + 1], width - move)
                target, part, source = line[low + move :], parts[k, low:], image[i, low:]
                for j in range(high - low):
                    target[j] += part[j] * source[j]
        first, shares = _overlaps(scale * i + down, scale)
        for k in range(max(-first, 0), min(height - first, 3)):
            row, share = into[first + k], shares[k]
            for j in range(width):
                row[j] += share * line[j]
                landed += share * line[j]
    return landed


@inlined
def _overlaps(centre: float, size: float) -> tuple[int, tuple[float, float, float]]:
    """The first of three pixels under a stretch of up to two, and the share of it on each."""
    start = centre - size / 2 + 0.5
    first = int(np.floor(start))
    one, two = min((first + 1 - start) / size, 1.0), min((first + 2 - start) / size, 1.0)
    return first, (one, two - one, 1 - two)

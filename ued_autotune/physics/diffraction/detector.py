"""From expected electrons to counts: the mask, shot noise and the camera's own flaws."""

import math
from typing import Any

import numpy as np
from scipy.special import ndtri

from ued_autotune.core.imaging import Camera
from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import kernel

_NORMALS = ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)
_SMALL_MEAN, _SMALL_TERMS = 6.0, 23
_CHUNK = 256


def open_pixels(camera: Camera, margin_px: float = 0.0) -> Array:
    """True where electrons reach the camera: more than `margin_px` from the hole and the block."""
    rows, columns = np.ogrid[: camera.height_px, : camera.width_px]
    is_open = np.ones(camera.shape, bool)
    if camera.hole_radius_urad:
        x0, y0 = camera.axis_px
        radius_px = camera.hole_radius_urad / camera.pixel_urad + margin_px
        is_open &= (columns - x0) ** 2 + (rows - y0) ** 2 >= radius_px**2
    if block := camera.block:
        x, y = columns - block.tip_px[0], rows - block.tip_px[1]
        cos, sin = math.cos(math.radians(block.angle_deg)), math.sin(math.radians(block.angle_deg))
        behind_tip = np.minimum(x * cos + y * sin, 0)
        is_open &= np.hypot(behind_tip, y * cos - x * sin) >= block.width_px / 2 + margin_px
    return is_open


class Detector:
    """`seed` places the hot pixels."""

    def __init__(self, camera: Camera, seed: int = 0) -> None:
        self._camera, self.is_open = camera, open_pixels(camera)
        rng = np.random.default_rng(seed)
        hot = round(camera.hot_pixel_fraction * self.is_open.size)
        self._hot = rng.choice(self.is_open.size, hot, replace=False)
        self._hot_counts = camera.hot_pixel_counts * rng.uniform(0.1, 1, hot)

    def expose(self, electrons: Array, rng: np.random.Generator) -> Array:
        camera = self._camera
        counts = _noisy_counts(
            electrons.reshape(-1),
            rng.bit_generator.random_raw(electrons.size),
            _NORMALS,
            np.float32(camera.gain_counts),
            np.float32(camera.gain_noise_rel),
            np.float32(camera.read_noise_counts),
        )
        counts[self._hot] += self._hot_counts
        if camera.stray_hits:
            hits = rng.integers(counts.size, size=rng.poisson(camera.stray_hits))
            counts[hits] += rng.exponential(camera.stray_hit_counts, len(hits))
        counts += camera.offset_counts + 0.5
        return np.clip(counts, 0, camera.saturation_counts).astype(np.uint16).reshape(camera.shape)


@kernel
def _noisy_counts(
    means: Array, bits: Array, normals: Array, gain: Any, gain_noise: Any, read_noise: Any
) -> Array:
    """Poisson draws without branches, so that they vectorise.

    Small means invert the exact distribution. Larger ones use its expansion about the normal,
    which from a mean of 6 is right to under 1e-3 in each probability.
    """
    f = np.float32
    counts = np.empty(len(means), np.float32)
    small, term, total, drawn = np.empty((4, _CHUNK), np.float32)
    for start in range(0, len(means), _CHUNK):
        mean, random, out = means[start:], bits[start:], counts[start:]
        size = min(_CHUNK, len(mean))
        for i in range(size):
            small[i], total[i] = min(max(mean[i], f(0)), f(_SMALL_MEAN)), f(1)
        for k in range(_SMALL_TERMS, 0, -1):
            for i in range(size):
                total[i] = f(1) + total[i] * small[i] * f(1 / k)
        for i in range(size):
            total[i] = total[i] * f(np.int32(random[i] >> np.uint64(40))) * f(2.0**-24) - f(1)
            term[i], drawn[i] = f(1), f(0)
        for k in range(1, _SMALL_TERMS):
            for i in range(size):
                drawn[i] += f(total[i] > f(0))
                # The last term keeps clear of subnormal floats, which are slow.
                term[i] = term[i] * small[i] * f(1 / k) + f(1e-20)
                total[i] -= term[i]
        for i in range(size):
            term[i] = normals[random[i] & np.uint64(0xFFFF)]
            total[i] = normals[(random[i] >> np.uint64(16)) & np.uint64(0xFFFF)]
        for i in range(size):
            z, root = term[i], np.sqrt(max(mean[i], f(_SMALL_MEAN)))
            large = (
                mean[i] + root * z + (f(2) + z * z) * f(1 / 6) - z * (f(2) + z * z) / (f(72) * root)
            )
            hits = drawn[i] if mean[i] < f(_SMALL_MEAN) else max(np.floor(large), f(0))
            spread = np.sqrt(hits * (gain * gain_noise) ** 2 + read_noise**2)
            out[i] = gain * hits + spread * total[i]
    return counts

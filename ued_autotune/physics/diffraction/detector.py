"""From expected electrons to counts: the mask, shot noise and the camera's own flaws."""

import math
from typing import Any

import numpy as np
from scipy.special import ndtri

from ued_autotune.core.imaging import Camera
from ued_autotune.core.pixel_maps import read_pixel_maps
from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import inlined, kernel

_NORMALS = ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)
_SMALL_MEAN, _SMALL_TERMS = 6.0, 21
_CHUNK = 1024


def open_pixels(camera: Camera, margin_px: float = 0.0) -> Array:
    """True where electrons reach the camera: more than `margin_px` from the hole and the block."""
    rows, columns = np.ogrid[: camera.height_px, : camera.width_px]
    maps = read_pixel_maps(camera)
    is_open = maps.is_usable if maps else np.ones(camera.shape, bool)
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
        response = camera.gain_counts, camera.gain_noise_rel, camera.read_noise_counts
        limit = min(camera.saturation_counts, 2**16 - 1)
        levels = np.array([*response, camera.offset_counts, limit], np.float32)
        counts = _noisy_counts(
            electrons.reshape(-1), np.uint64(rng.integers(2**63)), _NORMALS, levels
        )
        if not (camera.stray_hits or len(self._hot)):
            return counts.reshape(camera.shape)
        hits = rng.integers(counts.size, size=rng.poisson(camera.stray_hits))
        hit_counts = rng.exponential(camera.stray_hit_counts, len(hits))
        for pixels, extra in ((self._hot, self._hot_counts), (hits, hit_counts)):
            counts[pixels] = np.minimum(counts[pixels] + extra, limit)
        return counts.reshape(camera.shape)


@kernel
def _noisy_counts(means: Array, key: Any, normals: Array, levels: Array) -> Array:
    """Poisson draws without branches, so that they vectorise.

    Small means invert the exact distribution. Larger ones use its expansion about the normal,
    which from a mean of 6 is right to about 1e-3 in each probability.
    """
    f, u = np.float32, np.uint64
    gain, gain_noise, read_noise, offset, limit = (
        levels[0],
        levels[1],
        levels[2],
        levels[3],
        levels[4],
    )
    counts, bits = np.empty(len(means), np.uint16), np.empty(_CHUNK, np.uint64)
    few, shot, read = np.empty(_CHUNK, f), np.empty(_CHUNK, f), np.empty(_CHUNK, f)
    for start in range(0, len(means), _CHUNK):
        mean, out = means[start:], counts[start:]
        size = min(_CHUNK, len(mean))
        for i in range(size):
            bits[i] = _scrambled(key + u(start + i) * u(0x9E3779B97F4A7C15))
        for i in range(size):
            shot[i], read[i] = normals[bits[i] & u(0xFFFF)], normals[(bits[i] >> u(16)) & u(0xFFFF)]
            few[i] = f(np.int32(bits[i] >> u(40))) * f(2.0**-24)
        for i in range(size):
            few[i] = _poisson_quantile(min(max(mean[i], f(0)), f(_SMALL_MEAN)), few[i])
        for i in range(size):
            z, root = shot[i], np.sqrt(max(mean[i], f(_SMALL_MEAN)))
            many = mean[i] + root * z + (f(2) + z * z) * (f(1 / 6) - z / (f(72) * root))
            hits = few[i] if mean[i] < f(_SMALL_MEAN) else max(np.floor(many), f(0))
            spread = np.sqrt(hits * (gain * gain_noise) ** 2 + read_noise**2)
            out[i] = np.int32(
                min(max(offset + f(0.5) + gain * hits + spread * read[i], f(0)), limit)
            )
    return counts


@inlined
def _scrambled(bits: Any) -> Any:
    """SplitMix64: random bits from a counter, so that no draw waits for the one before."""
    u = np.uint64
    bits = (bits ^ (bits >> u(30))) * u(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> u(27))) * u(0x94D049BB133111EB)
    return bits ^ (bits >> u(31))


@inlined
def _poisson_quantile(mean: Any, fraction: Any) -> Any:
    f = np.float32
    # exp(mean), a hair too small: were it too large, the last terms would be drawn too often.
    total = f(1)
    for k in range(7, 0, -1):
        total = f(1) + total * (mean * f(1 / (8 * k)))
    total = ((total * total) ** 2) ** 2 * f(1 - 2e-6)
    left, term, count = total * fraction - f(1), f(1), f(0)
    for k in range(1, _SMALL_TERMS):
        count += f(left > f(0))
        term = term * (mean * f(1 / k)) + f(1e-20)  # clear of subnormal floats, which are slow
        left -= term
    return count

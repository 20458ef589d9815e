"""The camera's pixels: dark level, noise, gain, bad ones, and those in the shadow of a hole or block."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ued_autotune.core.units import Array
from ued_autotune.diagnostics.images import binned, robust_rms, smoothed

_DARKS_FOR_A_MAP = 8
_SHADOW_CELLS = 256
_LAG_PX = 3  # a screen's blur joins the noise of nearer pixels


class Dark(NamedTuple):
    offset_counts: float
    read_noise_counts: float
    excess: Array  # of each pixel's dark level over the offset, where that is measurable
    is_bad: Array


def from_darks(darks: Sequence[Array]) -> Dark:
    mean = sum(each.astype(float) for each in darks) / len(darks)
    assert isinstance(mean, np.ndarray)
    middle, fixed_rms = float(np.median(mean)), _clipped_rms(mean - np.median(mean))
    is_bad = np.abs(mean - middle) > 7 * fixed_rms + 0.5
    noise = _clipped_rms(darks[0].astype(float) - darks[-1]) / math.sqrt(2) or fixed_rms
    offset = float(mean[~is_bad].mean())
    has_pattern = len(darks) >= _DARKS_FOR_A_MAP and fixed_rms**2 > 2 * noise**2 / len(darks)
    return Dark(offset, noise, (mean - offset) * has_pattern * ~is_bad, is_bad)


def from_patterns(mean: Array) -> Dark:
    """Without darks, the darkest part of the frame stands in for them."""
    smooth = ndimage.uniform_filter(ndimage.median_filter(mean, 3), 5)
    is_darkest = ndimage.uniform_filter(smooth, 7) <= np.quantile(
        ndimage.uniform_filter(smooth, 7), 0.01
    )
    values = mean[is_darkest]
    values = values[np.abs(values - np.median(values)) <= 5 * robust_rms(values) + 1]
    return Dark(
        float(values.mean()), float(values.std()), np.zeros(mean.shape), np.zeros(mean.shape, bool)
    )


def _clipped_rms(values: Array) -> float:
    """Counts are whole numbers, so a median alone would be too coarse."""
    return float(values[np.abs(values - np.median(values)) <= 5 * robust_rms(values) + 1].std())


def spikes(light: Array) -> Array:
    """Pixels far above those about them, and flat tops where the camera has clipped."""
    around = ndimage.median_filter(light, 3).clip(0)
    is_clipped = light >= light.max() - 1.5
    noise = _clipped_rms(light - around)
    return (light > 4 * around + 8 * noise + 1) | (is_clipped & (is_clipped.sum() > 8))


def shadow(light: Array, is_bad: Array) -> Array:
    """Where the background, which reaches everywhere else, is missing."""
    side = math.ceil(max(light.shape) / _SHADOW_CELLS)
    cells = binned(light, ~is_bad, side)
    is_seen, cells = ~np.isnan(cells), np.nan_to_num(cells)
    typical, noise = max(float(np.median(cells)), 1e-9), robust_rms(np.diff(cells)) / math.sqrt(2)
    rms_px = float(np.clip(7 * noise / typical, 0.7, 4))
    # Bright peaks are cut down, or their wings would fill the shadow beside them.
    smooth = smoothed(np.minimum(cells, np.quantile(cells, 0.9) + 3 * noise), is_seen, rms_px)
    reach = min(cells.shape) // 2
    padded = np.pad(ndimage.grey_opening(smooth, 2 * reach // 5), reach, "edge")
    level = ndimage.grey_closing(padded, reach)[reach:-reach, reach:-reach]
    is_clear = level > 7 * noise / (3.5 * rms_px)
    cores = ndimage.binary_opening(is_clear & (smooth < 0.25 * level), iterations=2)
    is_dark = ndimage.binary_dilation(
        cores, iterations=math.ceil(2 * rms_px) + 1, mask=smooth < 0.5 * level
    )
    is_dark = ndimage.binary_fill_holes(
        ndimage.binary_closing(np.pad(is_dark, 3, "edge"), iterations=2)
    )[3:-3, 3:-3]
    whole = ndimage.binary_dilation(is_dark).repeat(side, 0).repeat(side, 1)
    return np.pad(
        whole,
        [(0, full - part) for full, part in zip(light.shape, whole.shape, strict=True)],
        "edge",
    )


def round_hole(is_dark: Array) -> tuple[float, float, float] | None:
    """The column, row and radius of the largest shadow, if that is a disc."""
    labels, count = ndimage.label(is_dark)
    if not count:
        return None
    rows, columns = np.nonzero(labels == 1 + np.bincount(labels.ravel())[1:].argmax())
    x, y, radius = columns.mean(), rows.mean(), math.sqrt(len(rows) / math.pi)
    is_round = np.mean(np.hypot(columns - x, rows - y) > radius) < 0.05
    return (float(x), float(y), radius) if is_round else None


def gain_counts(lights: Sequence[Array], is_usable: Array, read_noise: float) -> float:
    """Shot noise's variance is the gain times the light. NaN if the background does not show that."""
    levels, squares, lag = [], [], _LAG_PX
    is_inner = ndimage.binary_erosion(is_usable, iterations=lag)
    for light in lights:
        beside = sum(np.roll(light, shift, axis) for shift in (lag, -lag) for axis in (0, 1)) / 4
        levels.append(smoothed(light, is_usable, 4.0)[is_inner])
        squares.append((light - beside)[is_inner] / math.sqrt(1.25))
    level, noise = np.concatenate(levels), np.concatenate(squares)
    bands = np.array_split(np.argsort(level)[: int(0.7 * len(level))], 10)
    points = np.array(
        [(level[band].mean(), _clipped_rms(noise[band]) ** 2) for band in bands if len(band) > 1]
    )
    if len(points) < 2 or points[-1, 1] < 1.1 * read_noise**2:
        return math.nan
    weights = points[:, 0] / points[:, 1] ** 2
    return float(weights @ (points[:, 1] - read_noise**2) / (weights @ points[:, 0]))


def blur_px(hits: Sequence[Array]) -> float:
    """From frames of single electrons, whose autocorrelation is √2 times as wide. NaN: none show."""
    lags, sums = np.arange(1, 33), np.zeros(32)
    for frame in hits:
        light = frame - frame.mean()
        power = np.abs(np.fft.rfft2(light)) ** 2
        correlation = np.fft.irfft2(power, light.shape)
        sums += np.pad(correlation[0, 1:], (0, 32))[:32] + np.pad(correlation[1:, 0], (0, 32))[:32]
    if sums[0] < 6 * sums[20:].std():
        return math.nan
    count = max(int(np.argmax(sums < 0.1 * sums[0])), 2)  # read noise spoils lag 0 alone
    if sums[:count].min() <= 0:
        return math.nan
    fall = np.polyfit(lags[:count] ** 2, np.log(sums[:count]), 1, w=sums[:count])[0]
    return math.sqrt(max(-1 / (4 * fall) - 1 / 12, 0.0)) if fall < 0 else math.nan

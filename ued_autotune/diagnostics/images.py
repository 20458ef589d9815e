"""Small operations on masked images."""

import numpy as np
from scipy import ndimage

from ued_autotune.core.units import Array


def robust_rms(values: Array) -> float:
    return float(1.4826 * np.median(np.abs(values - np.median(values))))


def binned(image: Array, is_usable: Array, side: int) -> Array:
    """Means over squares, or NaN where most of one is unusable."""
    height, width = (each // side for each in image.shape)

    def sums(values: Array) -> Array:
        return (
            values[: height * side, : width * side]
            .reshape(height, side, width, side)
            .sum(axis=(1, 3))
        )

    area = sums(is_usable)
    return sums(np.where(is_usable, image, 0.0)) / np.where(2 * area > side**2, area, np.nan)


def smoothed(image: Array, is_usable: Array, rms_px: float) -> Array:
    """Unusable pixels count for nothing, and take the value of those about them."""
    weights = ndimage.gaussian_filter(is_usable.astype(float), rms_px)
    return ndimage.gaussian_filter(np.where(is_usable, image, 0.0), rms_px) / (weights + 1e-9)

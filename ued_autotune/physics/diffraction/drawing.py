"""Kernels that add Gaussian peaks or particles to an image. Lengths are in pixels."""

import math

import numpy as np

from ued_autotune.core.units import Array
from ued_autotune.physics.compiled import inlined, kernel

PIXEL_VARIANCE = 1 / 12
SPLINE_VARIANCE = 1 / 4  # what sharing a particle among 3 × 3 pixels adds
_FAINTEST_ELECTRONS = 1e-4  # in one pixel
_PARTICLES_PER_ELECTRON = 2.0


@kernel
def add_gaussians(image: Array, electrons: Array, centres: Array, covariances: Array) -> None:
    """Covariances are rows of (xx, xy, yy), before the pixels' own width."""
    height, width = image.shape
    line, ratio = np.empty(width), np.empty(width)
    for n in range(len(electrons)):
        x0, y0 = centres[n, 0], centres[n, 1]
        xx, xy, yy = covariances[n, 0], covariances[n, 1], covariances[n, 2]
        narrow = min(xx, yy) < 0.5
        xx, yy = xx + PIXEL_VARIANCE, yy + PIXEL_VARIANCE
        area = xx * yy - xy * xy
        top = electrons[n] / (2 * math.pi * math.sqrt(area))
        if not top > _FAINTEST_ELECTRONS:
            continue
        reach = math.sqrt(2 * math.log(top / _FAINTEST_ELECTRONS))
        left, right = _span(x0, reach * math.sqrt(xx), width)
        first, last = _span(y0, reach * math.sqrt(yy), height)
        if left >= right:
            continue
        if narrow:  # sampling at pixel centres would miss such a peak: integrate
            for j in range(left, right):
                line[j] = electrons[n] * _in_pixel(j - x0, xx - PIXEL_VARIANCE)
            for i in range(first, last):
                image[i, left:right] += _in_pixel(i - y0, yy - PIXEL_VARIANCE) * line[left:right]
            continue
        # Each row is the one before times a fixed row and a number: no exponential per pixel.
        a, b, c, y = yy / area, -xy / area, xx / area, first - y0
        for j in range(right - left):
            x = left + j - x0
            line[j] = top * math.exp(-0.5 * (a * x * x + c * y * y) - b * x * y)
            ratio[j] = math.exp(-b * x)
        for i in range(first, last):
            row, factor = image[i, left:right], math.exp(-c * (i - y0 + 0.5))
            for j in range(right - left):
                row[j] += line[j]
                line[j] *= ratio[j] * factor


@inlined
def _span(centre: float, reach: float, size: int) -> tuple[int, int]:
    return int(min(max(centre - reach, 0), size)), int(min(max(centre + reach + 2, 0), size))


@inlined
def _in_pixel(offset: float, variance: float) -> float:
    scale = 1 / math.sqrt(2 * variance + 1e-9)
    return (math.erf((offset + 0.5) * scale) - math.erf((offset - 0.5) * scale)) / 2


@kernel
def add_particles(
    image: Array, rays: Array, g_px: Array, terms: Array, electrons: Array, spline: bool
) -> None:
    """Add every ray once for each reflection.

    `rays` has the rows column, row, wavelength, weight, and the x, y and e of `terms`. A faint
    reflection takes only a part of the rays, whose order must therefore be random.
    """
    height, width = image.shape
    total = rays.shape[1]
    flat, where = image.reshape(-1), np.empty(total, np.uint32)
    across, up, weight = np.empty((3, total), np.float32)
    one, two, stride = np.uint32(1), np.uint32(2), np.uint32(width)
    for n in range(len(g_px)):
        count = int(min(total, _PARTICLES_PER_ELECTRON * electrons[n] + 8))
        start = n * 7919 % (total - count + 1)
        column, row, wavelength = rays[0, start:], rays[1, start:], rays[2, start:]
        share, x, y, e = rays[3, start:], rays[4, start:], rays[5, start:], rays[6, start:]
        gx, gy = np.float32(g_px[n, 0]), np.float32(g_px[n, 1])
        t0, tx, ty, te, txx, txy, tyy = (terms[n] * (total / count)).astype(np.float32)
        seen = 0
        for i in range(count):
            u, v = column[i] + wavelength[i] * gx, row[i] + wavelength[i] * gy
            j, k = np.floor(u + np.float32(0.5)), np.floor(v + np.float32(0.5))
            inside = (j >= 1) & (j < width - 1) & (k >= 1) & (k < height - 1)
            value = (
                t0 + x[i] * (tx + txx * x[i] + txy * y[i]) + y[i] * (ty + tyy * y[i]) + te * e[i]
            )
            weight[i] = share[i] * max(value, np.float32(0)) * inside
            where[i] = (np.int32(k) - 1) * width + np.int32(j) - 1 if inside else 0
            across[i], up[i] = u - j, v - k
            seen += inside
        for i in range(count if seen else 0):
            at = where[i]
            if not spline:
                flat[at + stride + one] += weight[i]
                continue
            x0, x1, x2 = _spline(across[i])
            for part in _spline(up[i]):
                flat[at] += weight[i] * part * x0
                flat[at + one] += weight[i] * part * x1
                flat[at + two] += weight[i] * part * x2
                at += stride


@inlined
def _spline(offset: np.float32) -> tuple[np.float32, np.float32, np.float32]:
    half = np.float32(0.5)
    before, after = half - offset, half + offset
    return half * before * before, np.float32(0.75) - offset * offset, half * after * after


def blur_taps(variance: float) -> Array:
    """A symmetric kernel with exactly this variance."""
    if variance < 1 / 3:
        return np.array([variance / 2, 1 - variance, variance / 2], np.float32)
    reach = math.ceil(4.5 * math.sqrt(variance))
    offsets = np.arange(-reach, reach + 1)
    width = variance
    for _ in range(20):
        taps = np.exp(-(offsets**2) / (2 * width))
        taps /= taps.sum()
        width *= variance / float(taps @ offsets**2)
    return taps.astype(np.float32)


@kernel
def add_blurred(image: Array, padded: Array, taps: Array) -> None:
    """`padded` is larger than `image` on each side by the kernel's reach and one pixel."""
    height, width = image.shape
    line = np.empty(padded.shape[1], np.float32)
    for i in range(height):
        line[:] = 0
        for k, tap in enumerate(taps):
            source = padded[i + k + 1]
            for j in range(len(line)):
                line[j] += tap * source[j]
        row = image[i]
        for k, tap in enumerate(taps):
            source = line[k + 1 :]
            for j in range(width):
                row[j] += tap * source[j]

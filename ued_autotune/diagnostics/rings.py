"""Ring patterns: their centre, their scale, and the one width that they show."""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, special
from scipy.optimize import least_squares

from ued_autotune.core.units import Array
from ued_autotune.diagnostics.images import binned, smoothed

_CELLS, _BIN_CELLS = 384, 0.5
_BACKGROUND_KNOTS = 12
_NEAREST_SHARE = 0.6  # of the first ring's radius: further in, the direct beam rules


class Profile(NamedTuple):
    """Mean light against radius, with the number of cells behind each point."""

    radii: Array
    means: Array
    cells: Array


class RingFit(NamedTuple):
    """In pixels: the column and row, the radius per unit of g, and the rms width; then the light."""

    values: Array
    errors: Array
    explained: float  # the share of the profile's structure that the rings account for


class RingImage:
    def __init__(self, light: Array, is_usable: Array) -> None:
        self.side = math.ceil(max(light.shape) / _CELLS)
        cells = binned(light, is_usable, self.side)
        is_seen = ~np.isnan(cells)
        rows, columns = np.nonzero(is_seen)
        self._places = (columns + 0.5 + 1j * (rows + 0.5)) * self.side - (0.5 + 0.5j)
        self._values = cells[is_seen]
        even = np.sqrt((np.nan_to_num(cells) - np.quantile(self._values, 0.02)).clip(0) + 1)
        detail = (smoothed(even, is_seen, 1.0) - smoothed(even, is_seen, 6.0)) * is_seen
        detail = detail.clip(
            *np.quantile(detail, [0.005, 0.995])
        )  # a leak of the direct beam is no ring
        self._detail = detail[is_seen]
        # Rings are their own mirror image through the centre.
        padded = 2 * cells.shape[0], 2 * cells.shape[1]
        mirrored = fft.irfft2(fft.rfft2(detail, padded) ** 2, padded)
        row, column = np.unravel_index(mirrored.argmax(), padded)
        self.centre = complex(column / 2 + 0.5, row / 2 + 0.5) * self.side - (0.5 + 0.5j)

    def _bins(self) -> tuple[Array, Array]:
        radii = np.abs(self._places - self.centre)
        return radii, (radii / (_BIN_CELLS * self.side)).astype(int)

    def roundness(self) -> float:
        """The share of the image's detail that depends on radius alone. Spots give next to none."""
        bins = self._bins()[1]
        means = np.bincount(bins, self._detail) / np.bincount(bins).clip(1)
        return float(means[bins].var() / (self._detail.var() + 1e-30))

    def profile(self) -> Profile:
        radii, bins = self._bins()
        cells = np.bincount(bins)
        kept = cells > 8
        middles, means = (
            np.bincount(bins, each)[kept] / cells[kept] for each in (radii, self._values)
        )
        return Profile(middles, means, cells[kept])

    def recentre(self) -> float:
        """Move the centre to where the profile's slopes say that it is. Returns its error."""
        profile, (radii, _) = self.profile(), self._bins()
        smooth = ndimage.gaussian_filter1d(profile.means, 1.5)
        slopes = np.gradient(smooth, profile.radii)
        slopes -= ndimage.gaussian_filter1d(slopes, 24)  # a lopsided background must not pull
        along = np.interp(radii, profile.radii, slopes * (profile.radii > 0.1 * profile.radii[-1]))
        level = np.interp(radii, profile.radii, smooth)
        weights = 1 / np.sqrt(level - level.min() + 0.2 * np.median(level - level.min()) + 1e-9)
        pulls = -along * weights * (self._places - self.centre) / (radii + 1e-9)
        terms, misses = np.column_stack([pulls.real, pulls.imag]), (self._values - level) * weights
        covariance = np.linalg.pinv(terms.T @ terms)
        self.centre += complex(*covariance @ (terms.T @ misses))
        return math.sqrt(
            covariance.trace()
            / 2
            * np.mean((misses * terms[:, 0]) ** 2)
            / np.mean(terms[:, 0] ** 2 + 1e-30)
        )


def ring_shapes(radii: Array, rings: Array, sigma: float) -> Array:
    """(radius, ring): a unit of light on a circle, blurred by a round Gaussian."""
    bell = np.exp(-((radii[:, None] - rings) ** 2) / (2 * sigma**2))
    return bell * special.i0e(radii[:, None] * rings / sigma**2) / (2 * math.pi * sigma**2)


def bumps(profile: Profile) -> Array:
    """The profile above its background."""
    span = max(len(profile.radii) // 10, 5)
    smooth = ndimage.gaussian_filter1d(profile.means, 1.0)
    return smooth - ndimage.uniform_filter1d(ndimage.grey_opening(smooth, span), span // 2).clip(
        max=smooth
    )


def best_scale(profile: Profile, g: Array, intensities: Array, low: float, high: float) -> float:
    """The radius per unit of g at which the rings look most like the profile."""
    seen, scales = (
        np.sqrt(bumps(profile)),
        np.geomspace(low, high, math.ceil(400 * math.log(high / low)) + 2),
    )
    sigma, scores = profile.radii[-1] / 100, []
    for scale in scales:
        near = scale * g < profile.radii[-1]
        bells = np.exp(-((profile.radii[:, None] - scale * g[near]) ** 2) / (2 * sigma**2))
        model = np.sqrt(bells @ (intensities / g)[near])
        kept = profile.radii > _NEAREST_SHARE * scale * g[0]
        is_possible = kept.sum() > 10 and model[kept].std() > 0
        scores.append(
            np.corrcoef(model[kept], seen[kept])[0, 1] * kept.mean() ** 0.5 if is_possible else -1
        )
    return float(scales[np.nanargmax([*scores, -2]) % len(scales)])


def fit_rings(image: RingImage, g: Array, intensities: Array, low: float, high: float) -> RingFit:
    centre_error = [image.recentre() for _ in range(3)][-1]
    profile = image.profile()
    scale = best_scale(profile, g, intensities, low, high)
    kept, near = profile.radii > _NEAREST_SHARE * scale * g[0], scale * g < 1.1 * profile.radii[-1]
    (radii, means, cells), g, intensities = (
        (each[kept] for each in profile),
        g[near],
        intensities[near],
    )
    if len(radii) < 3 * _BACKGROUND_KNOTS or not len(g):
        return RingFit(np.full(5, np.nan), np.full(5, np.nan), 0.0)
    knots = np.linspace(radii[0] ** 0.5, radii[-1] ** 0.5, _BACKGROUND_KNOTS)
    background = np.exp(-(((np.sqrt(radii)[:, None] - knots) / (1.5 * (knots[1] - knots[0]))) ** 2))
    weights = np.sqrt(cells / (means - means.min() + np.median(means - means.min()) + 1e-9))

    def solved(point: Array) -> tuple[Array, float]:
        """Each ring's light is free, but held near its share where it overlaps others."""
        rings = (
            ring_shapes(radii, point[0] * g, math.exp(point[1])) * intensities * weights[:, None]
        )
        terms = np.hstack([rings.sum(axis=1, keepdims=True), rings, background * weights[:, None]])
        ties = (
            0.03
            * np.linalg.norm(terms[:, 0])
            / math.sqrt(len(g))
            * np.eye(len(g), terms.shape[1], 1)
        )
        terms, wanted = np.vstack([terms, ties]), np.r_[means * weights, np.zeros(len(g))]
        amounts = np.linalg.lstsq(terms, wanted)[0]
        return terms @ amounts - wanted, float(amounts[0])

    widths = np.log(np.geomspace(0.6 * image.side, 0.15 * scale * g[0], 8))
    start = min(
        ([scale, width] for width in widths),
        key=lambda point: np.sum(solved(np.array(point))[0] ** 2),
    )
    fit = least_squares(
        lambda point: solved(point)[0],
        start,
        x_scale=[scale / 100, 1],
        bounds=([0.9 * scale, -2], [1.1 * scale, math.log(scale * g[0])]),
    )
    errors = np.sqrt(np.diag(np.linalg.pinv(fit.jac.T @ fit.jac)) * np.mean(fit.fun**2))
    plain = background * weights[:, None]
    structure = np.sum((plain @ np.linalg.lstsq(plain, means * weights)[0] - means * weights) ** 2)
    sigma = math.sqrt(max(math.exp(2 * fit.x[1]) - image.side**2 * (1 + _BIN_CELLS**2) / 12, 1e-4))
    light, explained = solved(fit.x)[1], 1 - float(np.sum(fit.fun**2) / (structure + 1e-30))
    values = np.array([image.centre.real, image.centre.imag, fit.x[0], sigma, light])
    return RingFit(
        values,
        np.array([centre_error, centre_error, errors[0], sigma * errors[1], light * errors[1]]),
        explained,
    )

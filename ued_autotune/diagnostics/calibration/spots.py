"""Finding and fitting the spots of a pattern that nothing is known of."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares

from ued_autotune.core.units import Array
from ued_autotune.diagnostics.images import binned, robust_rms, smoothed

_SEARCH_CELLS, _MOST_SPOTS, _CLEAR_SIGMAS = 512, 60, 7.0
_WINDOW_WIDTHS, _WINDOW_CELLS = 3.2, 25


class Spot(NamedTuple):
    """A round Gaussian on a plane. x is the column, and the first pixel's centre is (0, 0)."""

    x_px: float
    y_px: float
    sigma_px: float
    counts: float


def find_spots(light: Array, is_usable: Array) -> list[Spot]:
    """The brightest first."""
    side = math.ceil(max(light.shape) / _SEARCH_CELLS)
    cells = binned(light, is_usable, side)
    is_seen, cells = ~np.isnan(cells), np.nan_to_num(cells)
    even = np.sqrt(cells.clip(0) + 2 * robust_rms(np.diff(cells)) + 1e-9)  # its noise is about even
    widths = 2.0 ** np.arange(5)
    blurred = [smoothed(even, is_seen, width) for width in (*widths, 2 * widths[-1])]
    contrasts = -np.diff(blurred, axis=0)
    floor = robust_rms(contrasts[0][is_seen]) / widths
    is_top = (contrasts == ndimage.maximum_filter(contrasts, 3)) & is_seen
    is_top &= contrasts > _CLEAR_SIGMAS * floor[:, None, None]
    tops = np.argwhere(is_top)[np.argsort(-contrasts[is_top])]
    spots: list[Spot] = []
    for scale, row, column in tops[: 2 * _MOST_SPOTS]:
        guess = Spot(
            (column + 0.5) * side - 0.5, (row + 0.5) * side - 0.5, widths[scale] * side, 0.0
        )
        if (
            _is_apart(guess, spots)
            and (spot := _fitted(light, is_usable, guess))
            and _is_apart(spot, spots)
        ):
            spots.append(spot)
    spots.sort(key=lambda spot: -spot.counts)
    # All spots are images of one beam: a much narrower one is a cluster of hot pixels.
    least_px = 0.6 * float(np.median([spot.sigma_px for spot in spots[:3]] or [0]))
    return [spot for spot in spots if spot.sigma_px > least_px][:_MOST_SPOTS]


def _is_apart(spot: Spot, others: list[Spot]) -> bool:
    return all(
        math.dist(spot[:2], other[:2]) > 3 * max(spot.sigma_px, other.sigma_px) for other in others
    )


def _fitted(light: Array, is_usable: Array, spot: Spot) -> Spot | None:
    """Again in a window that suits the width found. None if it is cut off, or no spot at all."""
    for _ in range(3):
        half = max(round(_WINDOW_WIDTHS * spot.sigma_px), 3)
        top, left = max(round(spot.y_px) - half, 0), max(round(spot.x_px) - half, 0)
        window = np.s_[top : round(spot.y_px) + half + 1, left : round(spot.x_px) + half + 1]
        side = math.ceil((2 * half + 1) / _WINDOW_CELLS)
        cells = binned(light[window], is_usable[window], side)
        rows, columns = np.nonzero(~np.isnan(cells))
        x, y = (
            left + (columns + 0.5) * side - 0.5 - spot.x_px,
            top + (rows + 0.5) * side - 0.5 - spot.y_px,
        )
        if (
            np.sum(np.hypot(x, y) < 2 * spot.sigma_px) * side**2
            < 0.7 * math.pi * (2 * spot.sigma_px) ** 2
            or len(x) < 12
        ):
            return None
        values = cells[rows, columns]
        height, across, down, sigma, misfit = _gaussian_on_plane(x, y, values, spot.sigma_px)
        if not (
            height > 3 * misfit
            and math.hypot(across, down) < 1.5 * spot.sigma_px + 1
            and 0.5 < sigma < 3 * spot.sigma_px
        ):
            return None
        spot = Spot(spot.x_px + across, spot.y_px + down, sigma, 2 * math.pi * sigma**2 * height)
        if max(round(_WINDOW_WIDTHS * sigma), 3) == half:
            break
    return spot


def _gaussian_on_plane(x: Array, y: Array, values: Array, sigma: float) -> tuple[float, ...]:
    """The height, the centre, the width, and the rms that is left."""
    plane = np.column_stack([np.ones(len(x)), x, y])

    def misses(p: Array) -> Array:
        return (
            p[0] * np.exp(-((x - p[1]) ** 2 + (y - p[2]) ** 2) / (2 * p[3] ** 2))
            + plane @ p[4:]
            - values
        )

    start = [np.ptp(values), 0, 0, sigma, values.min(), 0, 0]
    fit = least_squares(misses, start, method="lm", max_nfev=300)
    return *fit.x[:3].tolist(), abs(float(fit.x[3])), float(fit.fun.std())

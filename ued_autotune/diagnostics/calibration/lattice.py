"""A spot pattern's centre, and its indices. Points are complex here: column + i row."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ued_autotune.core.units import Array
from ued_autotune.diagnostics.calibration.spots import Spot

_BRIGHTEST, _TRIED_REFLECTIONS = 24, 60


class Indexing(NamedTuple):
    """A reflection lands at centre + `px_per_g` × g. `rows` has each spot's reflection, or −1."""

    centre: complex
    px_per_g: complex
    rows: Array


def _places(spots: Sequence[Spot]) -> tuple[Array, Array]:
    places = np.array([complex(spot.x_px, spot.y_px) for spot in spots])
    return places, np.array([spot.counts for spot in spots])


def _tolerance_px(spots: Sequence[Spot]) -> float:
    return 1.0 + 0.5 * float(np.median([spot.sigma_px for spot in spots[:8]]))


def _at(image: Array, places: Array) -> Array:
    """False beyond the edge."""
    columns, rows = np.round(places.real).astype(int), np.round(places.imag).astype(int)
    is_inside = (columns >= 0) & (columns < image.shape[1]) & (rows >= 0) & (rows < image.shape[0])
    return image[rows * is_inside, columns * is_inside] & is_inside


def pattern_centre(spots: Sequence[Spot], is_shadow: Array) -> complex | None:
    """Where Friedel pairs meet: hidden, or else the brightest spot. None unless two pairs agree.

    A lattice is as symmetric about any half step, so brightness and the lattice's own steps decide.
    """
    if len(spots) < 4:
        return None
    (places, counts), tolerance = _places(spots[: 2 * _BRIGHTEST]), _tolerance_px(spots)
    first, second = np.triu_indices(len(places), 1)
    middles, weights = (
        (places[first] + places[second]) / 2,
        np.minimum(counts[first], counts[second]),
    )
    steps = (places[:, None] - places).ravel()
    best, centre = 0.0, None
    for middle in middles[
        (second < _BRIGHTEST)
        & (_at(is_shadow, middles) | (np.abs(middles - places[0]) < tolerance))
    ]:
        agree = np.abs(middles - middle) < tolerance
        offsets = places[first[agree]] - middle
        on_lattice = np.mean(np.abs(offsets[:, None] - steps).min(axis=1) < 2 * tolerance)
        if agree.sum() >= 2 and (score := weights[agree].sum() * (1 + on_lattice)) > best:
            best, centre = score, complex(np.average(middles[agree], weights=weights[agree] ** 0.5))
    return centre


def index_spots(
    spots: Sequence[Spot],
    centre: complex,
    g: Array,
    intensities: Array,
    is_usable: Array,
    near_deg: float,
) -> Indexing | None:
    """`g` is complex too, without the direct beam. Of equivalent turns, the one nearest `near_deg`."""
    (places, counts), tolerance = _places(spots), _tolerance_px(spots)
    offsets = places - centre
    is_reflection, best, found = np.abs(offsets) > 3 * tolerance, -math.inf, None
    weights = np.sqrt(counts / counts[is_reflection].max()) * is_reflection
    for offset in offsets[is_reflection][:2]:
        for trial in np.argsort(-intensities)[:_TRIED_REFLECTIONS]:
            factor = offset / g[trial]
            distances = np.abs(offsets[:, None] - factor * g)
            rows = distances.argmin(axis=1)
            is_hit = is_reflection & (distances.min(axis=1) < tolerance + 0.015 * np.abs(offsets))
            if is_hit.sum() < 3:
                continue
            ratios = np.log(counts[is_hit] / (intensities[rows[is_hit]] + 1e-9))
            expected = intensities * math.exp(np.median(ratios))
            # What should be there and is not tells a lattice from a finer one.
            is_absent = _at(is_usable, centre + factor * g) & (
                expected > min(3 * counts[is_hit].min(), 0.05 * counts[is_hit].max())
            )
            is_absent &= np.abs(g) < 1.05 * np.abs(g[rows[is_hit]]).max()
            is_absent[rows[is_hit]] = False
            absent = np.sqrt(expected[is_absent] / counts[is_hit].max()).clip(max=1).sum()
            share = (weights[is_hit].sum() - 0.5 * absent) / weights.sum()
            turn = abs(cmath.phase(factor / cmath.rect(1, math.radians(near_deg))))
            score = share - 0.05 * ratios.std() + 0.01 * math.log(intensities[trial]) - 1e-3 * turn
            if share > 0.7 and score > best:
                best, found = score, np.where(is_hit, rows, -1)
    if found is None:
        return None
    hits = found >= 0
    terms = np.column_stack([np.ones(hits.sum()), g[found[hits]]]) * weights[hits, None]
    middle, factor = np.linalg.lstsq(terms, places[hits] * weights[hits])[0]
    return Indexing(complex(middle), complex(factor), found)

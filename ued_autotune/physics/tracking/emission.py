"""Electrons as the laser frees them from the cathode: a quiet start, with little sampling noise."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.special import ndtr, ndtri

from ued_autotune.core.beamline import Laser
from ued_autotune.core.curves import read_curve
from ued_autotune.core.errors import InputError
from ued_autotune.core.frame_files import read_frames
from ued_autotune.core.units import ELECTRON_EV, Array
from ued_autotune.physics.tracking.bunch import Bunch

_PULSE_CUT_SIGMA = 3.0
_SECONDS_PER = {"fs": 1e-15, "ps": 1e-12}


def emit(laser: Laser, controls: Mapping[str, float], count: int, seed: int = 0) -> Bunch:
    spot, momentum, uz, time_s = _unit_bunch(laser, count, seed)
    spot = spot * controls["laser_sigma_um"] + complex(
        controls["laser_x_um"], controls["laser_y_um"]
    )
    return Bunch(
        x_m=spot.real * 1e-6,
        y_m=spot.imag * 1e-6,
        z_m=np.zeros(count),
        ux=momentum.real,
        uy=momentum.imag,
        uz=uz,
        time_s=time_s,
        share=np.full(count, 1 / count),
        label=np.arange(count),
        launched_pc=controls["charge_pc"],
    )


@lru_cache(maxsize=8)
def _unit_bunch(laser: Laser, count: int, seed: int) -> tuple[Array, Array, Array, Array]:
    """Positions (x + iy, of unit rms), transverse and longitudinal momenta, and birth times."""
    when, radius, speed, heading, forward, azimuth = _even_points(count, seed)
    turn = np.exp(2j * np.pi * azimuth)
    if laser.spot_image:
        spot = _spot_from_image(laser.spot_image, radius, azimuth)
    else:
        kept = -math.expm1(-(laser.spot_cut_sigma**2) / 2)
        spot = turn * np.sqrt(radius if laser.spot == "flat_top" else -np.log1p(-radius * kept))
    momentum = np.sqrt(-np.log1p(-speed)) * turn * np.exp(2j * np.pi * heading)
    spot, momentum = _with_exact_moments(spot, momentum, keep_shape=laser.spot_image is not None)
    stretch = math.sqrt(laser.aspect)
    spot = spot.real * stretch + 1j * spot.imag / stretch
    spot *= np.exp(1j * math.radians(laser.angle_deg))
    spot /= math.sqrt(spot.real.std() * spot.imag.std())
    thermal = math.sqrt(laser.mean_transverse_energy_ev / ELECTRON_EV)
    return spot, thermal * momentum, thermal * ndtri((1 + forward) / 2), _birth_times_s(laser, when)


def _even_points(count: int, seed: int) -> Array:
    """Six rows that fill the unit cube evenly, each with one point in every 1/count of it."""
    points = np.zeros((6, count))
    points[0] = np.arange(count)
    shifts = np.random.default_rng(seed).random(5)
    for row, base, shift in zip(points[1:], (2, 3, 5, 7, 11), shifts, strict=True):
        index, weight = np.arange(count), 1.0
        while index.any():
            weight /= base
            index, digit = np.divmod(index, base)
            row += digit * weight
        row[np.argsort((row + shift) % 1)] = np.arange(count)
    return (points + 0.5) / count


def _with_exact_moments(spot: Array, momentum: Array, keep_shape: bool) -> tuple[Array, Array]:
    """Remove the chance means and correlations, which a focused beam would magnify."""
    rows = np.array([spot.real, spot.imag, momentum.real, momentum.imag])
    rows -= rows.mean(axis=1, keepdims=True)
    white = np.linalg.solve(np.linalg.cholesky(np.cov(rows, bias=True)), rows)
    place = rows if keep_shape else white
    return place[0] + 1j * place[1], white[2] + 1j * white[3]


def _quantile(edges: Array, weights: Array, fractions: Array) -> Array:
    total = np.concatenate([[0.0], np.cumsum(weights)])
    return np.interp(fractions * total[-1], total, edges)


def _spot_from_image(path: Path, down: Array, across: Array) -> Array:
    image = next(read_frames([path])).pixels.astype(float)
    border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
    image -= np.median(border)
    image[image < 4 * border.std()] = 0  # noise far from the spot would swamp its rms size
    if np.count_nonzero(image) < 4:
        raise InputError(f"{path}: no laser spot stands above the image's border")
    y = _quantile(np.arange(image.shape[0] + 1), image.sum(axis=1), down)
    x = np.empty_like(y)
    for row in np.unique(y.astype(int)):
        here = y.astype(int) == row
        x[here] = _quantile(np.arange(image.shape[1] + 1), image[row], across[here])
    return x + 1j * y


def _birth_times_s(laser: Laser, fractions: Array) -> Array:
    if laser.pulse_file:
        curve = read_curve(laser.pulse_file)
        units = set(re.findall(r"(?<![a-z])[fp]s(?![a-z])", curve.header.lower()))
        if len(units) != 1:
            raise InputError(f"{laser.pulse_file}: its header must give the time's unit, fs or ps")
        power = np.maximum(curve.value[1:] + curve.value[:-1], 0) * np.diff(curve.position)
        times = _quantile(curve.position, power, fractions) * _SECONDS_PER[units.pop()]
        return times - times.mean()
    fwhm_s = laser.duration_fwhm_fs * 1e-15
    if laser.pulse == "flat_top":
        return (fractions - 0.5) * fwhm_s
    tail = ndtr(-_PULSE_CUT_SIGMA)
    return ndtri(tail + fractions * (1 - 2 * tail)) * fwhm_s / math.sqrt(8 * math.log(2))

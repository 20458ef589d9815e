"""On-axis field shapes, tabulated with the derivatives that the off-axis expansion needs."""

import math
import re

import numpy as np

from ued_autotune.core.beamline import METRES_PER, Element, Gun, Solenoid
from ued_autotune.core.curves import Curve, read_curve
from ued_autotune.core.errors import InputError
from ued_autotune.core.units import LIGHT_M_PER_S, Array

NODE_M = 2.5e-4
_MAP_SMOOTHING_M = 7.5e-4
_UNIT_IN_HEADER = re.compile(r"(?<![a-z])z[\s_/]*(?:in\s+)?[(\[]?\s*(mm|cm|um|m|in)(?![a-z])")


def gun_table(gun: Gun, z_m: Array) -> Array:
    """Rows of (Ez, Ez′, Ez″, Ez‴) in V/m and metres, positive at the cathode."""
    wavelength_m = LIGHT_M_PER_S / (gun.frequency_mhz * 1e6)
    table = _shape(gun, z_m, 0.0, (0.1 * wavelength_m, 15 * wavelength_m))
    cathode, peak = table[0, 0], np.abs(table[:, 0]).max()
    if abs(cathode) <= 0.02 * peak:
        raise InputError(f"{gun.field_map or 'beamline.gun'}: no field at the cathode, z = 0")
    if gun.peak_field_mv_per_m:
        return table * gun.peak_field_mv_per_m * 1e6 / math.copysign(peak, cathode)
    return table * (gun.cathode_field_mv_per_m or 0.0) * 1e6 / cathode


def solenoid_table(solenoid: Solenoid, z_m: Array) -> Array:
    """Rows of (Bz, Bz′, Bz″, Bz‴) in tesla and metres, at a control of 1."""
    table = _shape(solenoid, z_m, solenoid.z_m, (0.02, 5.0))
    if np.abs(table[:, 0]).max() < 1e-3:
        raise InputError(
            f"solenoid {solenoid.name}: its field lies outside the beamline; check z_m"
        )
    return table * solenoid.peak_field_t


def _shape(element: Element, z_m: Array, origin_m: float, span_m: tuple[float, float]) -> Array:
    """The shape, with a peak of +1."""
    if element.field_map:
        table = _from_map(element, z_m - origin_m, span_m)
    else:
        reach_m = max(plateau.half_length_m + plateau.edge_m for plateau in element.plateaus)
        own = _from_plateaus(element, np.linspace(0, reach_m, 2001))[:, 0]
        table = _from_plateaus(element, z_m - origin_m) / own[np.abs(own).argmax()]
    table[z_m > (element.end_m or math.inf)] = 0
    return table


def _from_plateaus(element: Element, z_m: Array) -> Array:
    table = np.zeros((len(z_m), 4))
    for plateau in element.plateaus:
        for side in (1, -1):
            tanh = np.tanh((z_m + side * plateau.half_length_m) / plateau.edge_m)
            slope = 1 - tanh**2
            series = np.array([tanh, slope, -2 * tanh * slope, (6 * tanh**2 - 2) * slope]).T
            table += side * plateau.weight * series / plateau.edge_m ** np.arange(4)
    return table


def _from_map(element: Element, z_m: Array, span_m: tuple[float, float]) -> Array:
    from scipy.interpolate import CubicSpline
    from scipy.ndimage import gaussian_filter1d

    assert element.field_map
    curve = read_curve(element.field_map)
    position_m = curve.position * _metres_per_unit(element, curve, span_m)
    value = curve.value / curve.value[np.abs(curve.value).argmax()]
    if position_m[0] == 0 and abs(value[0]) > 0.02:
        # A map that starts inside the field starts on a plane of symmetry.
        position_m, value = np.r_[-position_m[:0:-1], position_m], np.r_[value[:0:-1], value]
    margin = 32
    wide_m = z_m[0] + NODE_M * np.arange(-margin, len(z_m) + margin)
    field = np.nan_to_num(CubicSpline(position_m, value, extrapolate=False)(wide_m))
    # Rounding in the file would swamp the derivatives. Smoothing twice and extrapolating
    # removes it without widening the field.
    width = _MAP_SMOOTHING_M / NODE_M
    once = gaussian_filter1d(field, width, truncate=5)
    columns = [2 * once - gaussian_filter1d(once, width, truncate=5)]
    for _ in range(3):
        columns.append(np.gradient(columns[-1], NODE_M))
    return np.array(columns).T[margin:-margin]


def _metres_per_unit(element: Element, curve: Curve, span_m: tuple[float, float]) -> float:
    stated = _UNIT_IN_HEADER.search(curve.header.lower().replace("µ", "u"))
    if stated and element.map_z_unit and stated[1] != element.map_z_unit:
        raise InputError(
            f"{element.field_map}, row {curve.header[: stated.start()].count(chr(10)) + 1}:"
            f" z is in {stated[1]}, but the site file has map_z_unit = {element.map_z_unit!r}"
        )
    unit = element.map_z_unit or (stated[1] if stated else "m")
    length_m = np.ptp(curve.position) * METRES_PER[unit]
    if not span_m[0] <= length_m <= span_m[1]:
        raise InputError(
            f"{element.field_map}, row {curve.last_row}: with z in {unit} the map is {length_m:g} m"
            f" long, not {span_m[0]:.2g} to {span_m[1]:.2g} m; set map_z_unit to the right unit"
        )
    return METRES_PER[unit]

"""The expected numbers here come from formulae, or from scipy's integrators."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from scipy.stats import qmc

from ued_autotune.core.beamline import Aperture, Quadrupole
from ued_autotune.core.errors import InputError
from ued_autotune.core.site import revised
from ued_autotune.physics.tracking.bunch import Bunch
from ued_autotune.physics.tracking.tracker import Resolution, Tracker

C, MC2, EPSILON_0 = 299_792_458.0, 510_998.95, 8.8541878128e-12


def plateau(z, a, d):
    return math.tanh((z + a) / d) - math.tanh((z - a) / d)


def gun(z):
    return plateau(z, 0.034, 0.0187) - 0.515 * plateau(z, 0.0789, 0.0122)


def bunch_at(z_m, place_m, uz, charge_pc=0.0):
    x, y, z = place_m
    zero, count = np.zeros(len(x)), len(x)
    return Bunch(
        x, y, z + z_m, zero, zero, zero + uz, zero, zero + 1 / count, np.arange(count), charge_pc
    )


def pencil(z_m, x_m, uz):
    return bunch_at(z_m, np.zeros((3, 32)) + np.array([[x_m], [0], [0]]), uz)


@pytest.mark.parametrize("phase_deg", [10, 35, 60])
def test_energy_gain_on_the_axis(site, knobs, phase_deg):
    def rates(ct, state):
        z, u = state
        wave = math.sin(2 * math.pi * 2856e6 * ct / C + math.radians(phase_deg))
        return u / math.hypot(1, u), 65.4e6 / MC2 * gun(z) / gun(0) * wave

    u = solve_ivp(rates, (0, 0.4), (0, 0), rtol=1e-10, atol=1e-13).y[1, -1]
    beam = (
        Tracker(site.beamline).track(knobs | {"gun_phase_deg": phase_deg}, pencil(0, 0, 0)).beam()
    )
    assert beam.energy_mev == pytest.approx((math.hypot(1, u) - 1) * MC2 * 1e-6, rel=1e-4)


def test_larmor_rotation(site, knobs):
    far = revised(
        site.beamline, solenoids=[revised(site.beamline.solenoids[0], z_m=0.7, end_m=1.2)]
    )
    beam = Tracker(far).track(knobs, pencil(0.3, 1e-4, 7.0)).beam()
    tesla_m = 0.78 * 0.182 * quad(plateau, -0.4, 0.4, (0.08, 0.025))[0] / plateau(0, 0.08, 0.025)
    assert math.atan(beam.position_y_um / beam.position_x_um) == pytest.approx(
        tesla_m * C / (2 * 7.0 * MC2), rel=1e-3
    )


@pytest.mark.parametrize(
    ("solver", "semi_axes"), [("rz", (1, 1, 1)), ("rz", (1, 1, 3)), ("3d", (0.7, 1.4, 2))]
)
def test_a_uniform_ellipsoid_expands_as_its_linear_field_says(site, knobs, solver, semi_axes):
    uz, charge_c, start_m = 2.0, 0.1e-12, 0.5
    gamma, axes_m = math.hypot(1, uz), np.array(semi_axes) * 3e-4

    def rates(_, state):
        squares = state[:3] ** 2
        shapes = [
            quad(lambda s, a2=a2: 1 / ((a2 + s) * math.sqrt(np.prod(squares + s))), 0, np.inf)[0]
            for a2 in squares
        ]
        return [
            *state[3:],
            *(3 * charge_c / (8 * math.pi * EPSILON_0 * MC2) * 1e9 * state[:3] * shapes),
        ]

    # In the rest frame, with the axes in mm and proper time as a length in m.
    ends_mm = solve_ivp(rates, (0, (1.23 - start_m) / uz), [*axes_m * 1e3, 0, 0, 0], rtol=1e-6).y[
        :3, -1
    ]
    points = 2 * qmc.Sobol(3, seed=0).random(2**15).T - 1
    points = points[:, (points**2).sum(axis=0) < 1] * (axes_m / [1, 1, gamma])[:, None]
    beam = (
        Tracker(site.beamline, Resolution(solver))
        .track(knobs, bunch_at(start_m, points, uz, charge_c * 1e12))
        .beam()
    )
    length_um = beam.duration_fs * 1e-9 * C * uz
    assert ends_mm[0] > 1.5 * axes_m[0] * 1e3
    assert (beam.size_x_um, beam.size_y_um, length_um) == pytest.approx(
        ends_mm * 1e3 / math.sqrt(5), rel=0.015
    )


def test_without_space_charge_the_thermal_emittance_is_conserved(site, knobs):
    short = revised(site.beamline, laser=revised(site.beamline.laser, duration_fwhm_fs=10))
    beam = Tracker(short).track(knobs | {"charge_pc": 0}).beam()
    assert beam.emittance_x_nm == pytest.approx(50e3 * math.sqrt(0.15 / MC2), rel=2e-3)


@pytest.mark.parametrize("solver", ["rz", "3d"])
def test_the_emission_limit_of_a_gaussian_pancake(site, knobs, solver):
    laser = revised(
        site.beamline.laser, duration_fwhm_fs=50, mean_transverse_energy_ev=0, spot_cut_sigma=5
    )
    setting = knobs | {
        "laser_sigma_um": 200,
        "gun_phase_deg": 20,
        "charge_pc": 120,
        "solenoid_rel": 0.2,
    }
    # Where the surface charge would screen the gun's field, only as much as screens it leaves.
    ratio = 65.4e6 * math.sin(math.radians(20)) * 2 * math.pi * EPSILON_0 * 200e-6**2 / 120e-12
    beamline = revised(site.beamline, laser=laser, pipe_radius_mm=1000)
    beam = Tracker(beamline, Resolution(solver)).track(setting).beam()
    assert beam.transmission == pytest.approx(ratio * (1 - math.log(ratio)), abs=0.015)


def test_an_aperture_passes_the_part_of_a_disc_that_fits(site, knobs):
    beamline = revised(site.beamline, apertures=[Aperture(z_m=0.8, radius_mm=0.5)])
    radius = 1e-3 * np.sqrt((np.arange(1000) + 0.5) / 1000)
    bunch = bunch_at(0.5, np.array([radius, 0 * radius, 0 * radius]), 7.0)
    assert Tracker(beamline).track(knobs, bunch).beam().transmission == pytest.approx(0.25)


def test_a_thin_quadrupole_kicks_by_its_strength(site, knobs):
    beamline = revised(
        site.beamline, quadrupoles=[Quadrupole(z_m=0.8, length_m=0.013, gradient_t_per_m=0.01)]
    )
    beam = Tracker(beamline).track(knobs, pencil(0.5, 1e-3, 7.0)).beam()
    assert beam.pointing_x_urad == pytest.approx(
        1e6 * 0.01 * 1e-3 * 0.013 * C / (7.0 * MC2), rel=2e-3
    )


def test_a_beam_along_a_misaligned_solenoids_axis_goes_straight(site, knobs):
    magnet = revised(site.beamline.solenoids[0], z_m=0.7, end_m=1.2, offset_x_um=300, tilt_x_mrad=2)
    along = replace(pencil(0.3, 300e-6 - 0.4 * 2e-3, 7.0), ux=np.full(32, 14e-3))
    beam = Tracker(revised(site.beamline, solenoids=[magnet])).track(knobs, along).beam()
    assert (beam.pointing_x_urad, beam.pointing_y_urad) == pytest.approx((2000, 0), abs=0.2)


def test_a_beamline_that_is_not_round_takes_the_3d_solver(site, knobs):
    beamline = revised(site.beamline, laser=revised(site.beamline.laser, aspect=1.5))
    tracker = Tracker(beamline)
    start = tracker.emit(knobs)
    assert (tracker.solver, start.x_m.std() / start.y_m.std()) == ("3d", pytest.approx(1.5))
    with pytest.raises(InputError, match="round"):
        Tracker(beamline, Resolution("rz"))


def test_a_decelerating_phase_loses_the_beam(site, knobs):
    beam = Tracker(site.beamline).track(knobs | {"gun_phase_deg": -60}).beam()
    assert (beam.status, beam.transmission) == ("beam lost", 0)

import numpy as np
import pytest
from scipy import stats

import ued_autotune as ued
from ued_autotune.core.imaging import BeamBlock, Camera, Sample
from ued_autotune.physics.diffraction.detector import Detector
from ued_autotune.physics.diffraction.renderer import GaussianBeam, Rays, Renderer

ELECTRONS = 0.5e-12 / 1.602176634e-19
SPOT_URAD = 1e6 * 0.0035696 / 3.905  # λ at 3 MeV, over a


def spot(image, x_urad, y_urad, reach=16):
    """Electrons, centre and rms widths in µrad, about a place on a camera of 12.5 µrad pixels."""
    y, x = (np.indices(image.shape) - (np.array(image.shape)[:, None, None] - 1) / 2) * 12.5
    weights = image * (np.hypot(x - x_urad, y - y_urad) < 12.5 * reach)
    means = [np.average(each, weights=weights) for each in (x, y)]
    return (
        weights.sum(),
        *means,
        *(
            np.average((e - m) ** 2, weights=weights) ** 0.5
            for e, m in zip((x, y), means, strict=True)
        ),
    )


def gaussian_rays(x, y, width_x, width_y, size_um=0.0):
    normal = stats.norm.ppf(stats.qmc.Sobol(4, seed=1).random(2**14)).T
    same = np.ones(2**14)
    return Rays(
        np.array(
            [
                x + width_x * normal[0],
                y + width_y * normal[1],
                3 * same,
                *size_um * normal[2:],
                0.5 * same / 2**14,
            ]
        )
    )


@pytest.mark.parametrize(
    "beam", [GaussianBeam(40, -20, 15, 25, 3.0, 0.0), gaussian_rays(40, -20, 15, 25)]
)
def test_a_peak_has_the_place_width_and_counts_that_the_optics_give(beam):
    image = Renderer(Sample(), Camera(background_fraction=0, height_px=220)).electrons(beam)
    count, x, y, *widths = spot(image, 40 + SPOT_URAD, -20 - SPOT_URAD)
    assert count == pytest.approx(
        ELECTRONS * ued.intensities(3.0, (0.04, -0.02))[1, -1, 0], rel=3e-3
    )
    assert (x, y) == pytest.approx((40 + SPOT_URAD, -20 - SPOT_URAD), abs=0.15)
    assert widths == pytest.approx(np.sqrt(np.square([15, 25]) + 8**2 + 12.5**2 / 12), rel=3e-3)


@pytest.mark.parametrize(
    "beam", [GaussianBeam(0, 0, 10, 10, 3.0, 0.0, size_um=90), gaussian_rays(0, 0, 10, 10, 90)]
)
def test_a_turned_camera_behind_a_drift_with_tails(beam):
    camera = Camera(
        background_fraction=0, rotation_deg=45, r11=1, r12_m=3, tail_fraction=0.2, tail_urad=30
    )
    _, x, y, *widths = spot(Renderer(Sample(), camera).electrons(beam), 0, SPOT_URAD * 2**0.5, 20)
    assert (x, y) == pytest.approx((0, SPOT_URAD * 2**0.5), abs=0.3)
    assert widths == pytest.approx(
        [(10**2 + 30**2 + 0.8 * 8**2 + 0.2 * 30**2 + 13) ** 0.5] * 2, rel=0.01
    )


def test_the_hole_the_block_and_the_background():
    camera = Camera(
        block=BeamBlock(tip_px=(128, 128), width_px=10, angle_deg=0), dark_current_electrons=2
    )
    image = Renderer(Sample(), camera).electrons(GaussianBeam())
    assert not image[100:156, 100:156].any() and not image[124:133, 128:].any()
    radius2 = (127.5 - 20) ** 2 + (127.5 - 100) ** 2
    assert image[100, 20] == pytest.approx(
        2 + 0.1 * ELECTRONS / (2 * np.pi * 120**2) * np.exp(-radius2 / (2 * 120**2)), rel=1e-3
    )


def test_rings_are_even_all_round():
    image = Renderer(Sample(polycrystalline=True), Camera(background_fraction=0)).electrons(
        GaussianBeam()
    )
    angles = np.linspace(0, 6, 7)
    counts = [
        spot(image, *SPOT_URAD * 2**0.5 * np.array([np.cos(a), np.sin(a)]), 10)[0] for a in angles
    ]
    assert min(counts) > 500 and max(counts) < 1.03 * min(counts)


@pytest.mark.parametrize("mean", [0.0, 0.3, 5.9, 6.1, 40.0, 3000.0])
def test_shot_noise_is_poisson(mean):
    detector = Detector(Camera(width_px=1000, height_px=1000, read_noise_counts=0))
    drawn = (
        detector.expose(np.full((1000, 1000), mean, np.float32), np.random.default_rng(0)).ravel()
        - 100
    )
    found = np.cumsum(np.bincount(drawn)) / drawn.size
    assert found == pytest.approx(stats.poisson.cdf(np.arange(len(found)), mean), abs=2e-3)


def test_gain_noise_hot_pixels_stray_hits_and_saturation():
    flat, rng = np.full((256, 256), 50, np.float32), np.random.default_rng(0)
    frame = Detector(Camera(gain_counts=4, gain_noise_rel=0.5)).expose(flat, rng)
    assert (frame.mean(), frame.var()) == pytest.approx((300, 16 * 50 * 1.25 + 9), rel=0.02)
    flawed = Detector(Camera(hot_pixel_fraction=0.01, stray_hits=300, saturation_counts=1500))
    first, second = (flawed.expose(flat, rng) for _ in range(2))
    assert ((first > 250) & (second > 250)).sum() == pytest.approx(655, abs=10)
    assert ((first > 250) & (second <= 250)).sum() == pytest.approx(300 * np.exp(-0.2), rel=0.2)
    assert first.max() == 1500

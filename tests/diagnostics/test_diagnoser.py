from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ued_autotune as ued
from ued_autotune import GaussianBeam
from ued_autotune.core.beam import MEASURED
from ued_autotune.core.imaging import BeamBlock
from ued_autotune.core.site import revised
from ued_autotune.diagnostics.diagnoser import Diagnoser
from ued_autotune.physics.diffraction.renderer import Rays, Renderer
from ued_models.std.recipe import BeamRanges

BEAM = GaussianBeam(80, -50, 25, 32, 2.9, 1e-2)


def sigmas(found, beam, names=MEASURED[:5]):
    assert found.ok, found.status
    return np.array(
        [(getattr(found, name) - getattr(beam, name)) / found.error(name) for name in names]
    )


@given(st.integers(0, 2**32))
def test_any_gaussian_beam_in_range_is_read_within_its_errors(diagnoser, renderer, seed):
    rng = np.random.default_rng([seed, 902])
    beam = BeamRanges().beam(rng.random(7))
    assert np.abs(sigmas(diagnoser(renderer.frame(beam, rng)), beam)).max() < 5


def test_error_bars_are_honest_and_near_the_counting_limit(diagnoser, renderer):
    rng = np.random.default_rng(903)
    shots = [diagnoser(renderer.frame(BEAM, rng)) for _ in range(800)]
    assert np.std([sigmas(shot, BEAM, MEASURED) for shot in shots], axis=0) == pytest.approx(
        [1] * 6, abs=0.3
    )
    assert shots[0].pointing_x_urad_err < 1.5 * 28 / (4 * 31_000) ** 0.5
    assert shots[0].signal_rel == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("tilt_mrad", "dimming"), [((0, 0), 0), ((3, -1), 0), ((0, 0), 0.2)])
def test_the_direct_beams_leak_sharpens_a_wide_beam_without_bias(
    site, diagnoser, tilt_mrad, dimming
):
    wide, rng = GaussianBeam(150, -100, 190, 170), np.random.default_rng(910)
    renderer = Renderer(revised(site.sample, tilt_mrad=tilt_mrad), site.camera)
    shots = [diagnoser(renderer.frame(wide, rng, dimming)) for _ in range(30)]
    assert np.std([shot.divergence_x_urad for shot in shots]) < 0.5
    assert np.abs(np.mean([sigmas(shot, wide) for shot in shots], axis=0)).max() < 1


def test_following_a_live_beam_reads_what_a_search_does_however_it_jumps(diagnoser, renderer):
    rng = np.random.default_rng(909)
    for jump_urad in (0, 0, 0, 150, 150, -300, 600, 0, 1250, 0, 914, 0):
        x, y = jump_urad + rng.normal(0, 36, 2)
        frame = renderer.frame(GaussianBeam(x, y, energy_mev=3 + jump_urad / 3000), rng)
        followed, searched = diagnoser.follow(frame), diagnoser(frame)
        assert followed.status == searched.status
        assert not searched.ok or np.abs(sigmas(followed, searched)).max() < 0.7


def test_a_spread_too_small_to_see_is_a_bound(diagnoser, renderer):
    found = diagnoser(
        renderer.frame(replace(BEAM, energy_spread_rel=3e-4), np.random.default_rng(0))
    )
    assert found.energy_spread_is_bound and 3e-4 < found.energy_spread_rel < 5e-3


@pytest.mark.parametrize("solenoid_rel", [0.176, 0.180, 0.1815, 0.185])
def test_tracked_beams_give_their_rms_divergence(diagnoser, renderer, knobs, solenoid_rel):
    bunch = next(
        ued.track_many(
            [knobs | {"solenoid_rel": solenoid_rel}],
            resolution=ued.Resolution(particles=5000, seed=904),
        )
    )
    found = diagnoser(renderer.frame(Rays.of(bunch), np.random.default_rng(0)))
    assert found.divergence_urad == pytest.approx(bunch.beam().divergence_urad, rel=0.04)
    assert found.energy_mev == pytest.approx(bunch.beam().energy_mev, rel=6e-4)


def tracked_and_read(site, diagnoser, renderer, *values):
    setting, resolution = (
        dict(zip(site.knobs, values, strict=True)),
        ued.Resolution(particles=3000, seed=904),
    )
    bunch = next(ued.track_many([setting], resolution=resolution))
    return bunch.beam(), diagnoser(renderer.frame(Rays.of(bunch), np.random.default_rng(0)))


def test_a_wide_hollow_beam_off_the_axis_keeps_its_energy(site, diagnoser, renderer):
    truth, found = tracked_and_read(
        site, diagnoser, renderer, -74.3, 20.9, 42.4, 0.0341, 65.1, 0.157, 1.58
    )
    assert found.energy_mev == pytest.approx(truth.energy_mev, rel=3e-3)
    assert found.divergence_urad == pytest.approx(truth.divergence_urad, rel=0.04)


@pytest.mark.parametrize(
    "values",
    [(-78.3, 27.1, 158, -0.0365, 25.7, 0.191, 1.15), (18.9, -39.2, 117, 0.024, 44, 0.198, 1.87)],
)
def test_halos_that_reach_each_other_are_not_read_as_narrow_peaks(
    site, diagnoser, renderer, values
):
    truth, found = tracked_and_read(site, diagnoser, renderer, *values)
    assert found.status == "merged peaks"
    assert 0.5 < found.coarse_width_urad / truth.divergence_urad < 1.5


@pytest.mark.parametrize(
    ("sample", "camera", "dimming"),
    [
        ({}, {"hot_pixel_fraction": 0.003, "stray_hits": 100}, 0),
        (
            {},
            {"background_fraction": 0.25, "background_urad": 1100, "dark_current_electrons": 4},
            0,
        ),
        ({"tilt_mrad": (3, -1)}, {}, 0),
        ({}, {}, 0.2),
    ],
)
def test_flaws_that_it_was_not_told_of_leave_no_bias(site, diagnoser, sample, camera, dimming):
    flawed, rng = (
        Renderer(revised(site.sample, **sample), revised(site.camera, **camera)),
        np.random.default_rng(905),
    )
    misses = [sigmas(diagnoser(flawed.frame(BEAM, rng, dimming)), BEAM) for _ in range(40)]
    assert np.abs(np.mean(misses, axis=0)).max() < 1


def test_another_camera_and_crystal_orientation(site):
    block = BeamBlock(tip_px=(170, 140), width_px=24, angle_deg=200)
    shape = {
        "width_px": 384,
        "height_px": 320,
        "centre_px": (170, 140),
        "pixel_urad": 10,
        "rotation_deg": 17,
    }
    camera = revised(site.camera, **shape, hole_radius_urad=0, block=block, gain_counts=2.5)
    other = revised(site, camera=camera, sample=revised(site.sample, rotation_deg=10))
    assert np.abs(sigmas(Diagnoser(other)(ued.diffract(BEAM, other)), BEAM)).max() < 4


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"charge_pc": 0}, "no beam"),
        ({"charge_pc": 30, "divergence_x_urad": 12, "divergence_y_urad": 12}, "saturated"),
        ({"divergence_x_urad": 600, "divergence_y_urad": 600}, "merged peaks"),
        ({"energy_mev": 3.95}, "out of range"),
        ({"pointing_y_urad": -1250}, "out of range"),
    ],
)
def test_an_unusable_frame_gets_its_status_and_no_numbers(diagnoser, renderer, changes, status):
    found = diagnoser(renderer.frame(replace(BEAM, **changes), np.random.default_rng(0)))
    assert found.status == status and np.isnan([getattr(found, name) for name in MEASURED]).all()
    if status == "merged peaks":
        assert found.coarse_width_urad == pytest.approx(600, rel=0.4)


@pytest.mark.parametrize(
    "sample",
    [{"zone": (1, 1, 1)}, {"zone": (1, 1, 0)}, {"rotation_deg": 20}, {"polycrystalline": True}],
)
def test_another_crystal_is_never_ok(diagnoser, sample):
    assert not diagnoser(ued.diffract(BEAM, **sample)).ok


@pytest.mark.parametrize(
    "pixels", [0, 100, 65535, np.random.default_rng(0).integers(65536, size=(256, 256))]
)
def test_flat_frames_and_noise_are_never_ok(diagnoser, pixels):
    assert not diagnoser(np.zeros((256, 256), np.uint16) + pixels).ok


@pytest.mark.parametrize("seed", range(6))
def test_a_visible_direct_beam_is_not_taken_for_a_reflection(diagnoser, renderer, seed):
    beam = replace(BEAM, pointing_x_urad=520, pointing_y_urad=-480)
    found = diagnoser(renderer.frame(beam, np.random.default_rng(seed)))
    assert (found.pointing_x_urad, found.pointing_y_urad) == pytest.approx((520, -480), abs=2)


def test_averaging_does_not_read_jitter_as_divergence(diagnoser, renderer):
    rng, faint = np.random.default_rng(906), GaussianBeam(charge_pc=0.01)
    pointings = rng.normal(0, 36, (64, 2))
    frames = np.array(
        [
            renderer.frame(replace(faint, pointing_x_urad=x, pointing_y_urad=y), rng)
            for x, y in pointings
        ]
    )
    mean = ued.diagnose(frames, charge_pc=0.01)
    assert mean.divergence_urad == pytest.approx(18, rel=0.02)
    assert mean.signal_rel == pytest.approx(1, abs=min(3 * mean.signal_rel_err, 0.05))
    assert mean.pointing_x_urad == pytest.approx(pointings[:, 0].mean(), abs=0.3)
    assert mean.energy_mev_err == pytest.approx(diagnoser(frames[0]).energy_mev_err / 8, rel=0.35)


@pytest.mark.parametrize(
    ("frame", "message"), [(np.zeros((100, 256)), "shape"), (np.full((256, 256), np.nan), "finite")]
)
def test_a_malformed_frame_is_an_error(frame, message):
    with pytest.raises(ued.InputError, match=message):
        ued.diagnose(frame)


def test_an_empty_frame_is_always_called_empty(diagnoser, renderer):
    rng = np.random.default_rng(907)
    frames = (renderer.frame(GaussianBeam(charge_pc=0), rng) for _ in range(500))
    assert {diagnoser(frame).status for frame in frames} == {"no beam"}


def test_a_long_run_keeps_its_order_across_threads(renderer, tmp_path):
    rng = np.random.default_rng(908)
    np.save(tmp_path / "run.npy", [renderer.frame(GaussianBeam(5.0 * n), rng) for n in range(40)])
    found = [
        (n, beam.pointing_x_urad / 5)
        for n, _, beam in ued.diagnose_files([tmp_path / "run.npy"], workers=2)
    ]
    assert np.array(found) == pytest.approx(np.arange(40).repeat(2).reshape(40, 2), abs=0.1)

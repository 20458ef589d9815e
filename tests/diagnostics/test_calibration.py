"""Calibrating cameras that the product is told nothing of, and measured frames."""

import csv
import json
import math

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import ued_autotune as ued
from ued_autotune.core.imaging import BeamBlock
from ued_autotune.core.site import revised
from ued_autotune.physics.diffraction.renderer import Renderer

CAMERAS = {
    "hole": {
        "centre_px": (120.0, 133.0),
        "rotation_deg": 12.0,
        "gain_counts": 2.5,
        "offset_counts": 400,
        "hot_pixel_fraction": 1e-3,
    },
    "block": {
        "width_px": 400,
        "height_px": 320,
        "pixel_urad": 14.0,
        "hole_radius_urad": 0,
        "rotation_deg": -31.0,
        "block": BeamBlock(tip_px=(200, 150), width_px=50, angle_deg=80),
        "read_noise_counts": 2.0,
    },
}


def frames_of(site, count, beam, seed=0):
    renderer, rng = Renderer(site.sample, site.camera, 7), np.random.default_rng(seed)
    return [renderer.frame(beam, rng) for _ in range(count)]


def calibrated(site, folder, told=None, **options):
    patterns = frames_of(site, 6, ued.GaussianBeam(0, 0, 25, 25, 3.0, charge_pc=1.0))
    darks = frames_of(site, 10, ued.GaussianBeam(charge_pc=1e-9), 1)
    found = ued.calibrate(patterns, told, darks=darks, **options)
    found.save(folder / "camera")
    (folder / "site.toml").write_text('calibration = "camera"')
    return found, folder / "site.toml"


@pytest.mark.parametrize("kind", CAMERAS)
def test_an_unknown_camera_is_found_and_then_reads_another_beam(site, tmp_path, kind):
    real = revised(site, camera=revised(site.camera, **CAMERAS[kind]))
    (tmp_path / "told.toml").write_text("[camera]\nblur_urad = 8")
    found, path = calibrated(real, tmp_path, tmp_path / "told.toml", energy_mev=3.0)
    camera = ued.load_site(path).camera
    assert camera.pixel_urad == pytest.approx(real.camera.pixel_urad, rel=3e-4)
    assert camera.rotation_deg == pytest.approx(real.camera.rotation_deg, abs=0.05)
    assert camera.centre_px == pytest.approx(real.camera.axis_px, abs=0.4)
    assert camera.gain_counts == pytest.approx(real.camera.gain_counts, rel=0.06)
    assert camera.offset_counts == pytest.approx(real.camera.offset_counts, abs=0.1)
    assert camera.read_noise_counts == pytest.approx(real.camera.read_noise_counts, rel=0.03)
    assert {"(1 1 0)", "(-1 -1 0)"} <= {peak["hkl"] for peak in found.peaks}
    beam = ued.diagnose(frames_of(real, 1, ued.GaussianBeam(60, -40, 30, 45, 2.8), 2)[0], path)
    assert (beam.pointing_x_urad, beam.pointing_y_urad) == pytest.approx((60, -40), abs=5)
    assert (beam.divergence_x_urad, beam.divergence_y_urad) == pytest.approx((30, 45), rel=0.02)
    assert beam.energy_mev == pytest.approx(2.8, rel=5e-4) and not beam.divergence_is_bound


def test_the_scale_gives_the_energy_and_an_unknown_blur_a_bound(site, tmp_path):
    found, path = calibrated(site, tmp_path, pixel_urad=12.5)
    beam = ued.diagnose(ued.diffract(), path)
    assert found.energy_mev == pytest.approx(3.0, rel=3e-4)
    assert beam.text("divergence_urad").startswith("<")
    assert beam.divergence_urad == pytest.approx(math.hypot(18, 8), rel=0.02)


def test_single_electrons_give_the_blur(site, tmp_path):
    rng = np.random.default_rng(3)
    hits = [
        100
        + ndimage.gaussian_filter(300.0 * rng.poisson(0.003, (256, 256)), 1.2)
        + rng.normal(0, 3, (256, 256))
        for _ in range(8)
    ]
    found, _ = calibrated(site, tmp_path, hits=hits, pixel_urad=12.5)
    assert found.camera["blur_urad"] == pytest.approx(1.2 * 12.5, rel=0.06)


def test_without_energy_or_scale_it_asks_for_one_and_writes_no_calibration(cli, tmp_path):
    tifffile.imwrite(tmp_path / "pattern.tif", ued.diffract())
    done = cli("calibrate", "pattern.tif")
    assert done.returncode == 1 and "one pattern cannot give both" in done.stderr
    assert {path.name for path in (tmp_path / "calibration").iterdir()} == {
        "calibration.png",
        "peaks.csv",
    }


def test_the_measured_crystal_agrees_with_the_independent_fit(reference):
    found = ued.calibrate(
        [tifffile.imread(reference / "measured" / "ewald_walkoff.tif")], energy_mev=0.09
    )
    assert found.pattern_centre_px == pytest.approx((134.3, 322.6), abs=0.4)
    assert len(found.missing) == 1 and "--cif" in found.missing[0]
    for row in csv.DictReader((reference / "measured" / "peaks.csv").read_text().splitlines()):
        place = float(row["x_px"]), float(row["y_px"])
        peak = min(found.peaks, key=lambda each: math.dist((each["x_px"], each["y_px"]), place))
        assert (peak["x_px"], peak["y_px"]) == pytest.approx(place, abs=0.15)
        assert peak["sigma_px"] == pytest.approx(float(row["sigma_px"]), abs=0.2)


def test_with_hot_pixels_and_no_friedel_pairs_it_finds_the_spots_but_guesses_no_centre(reference):
    frame = tifffile.imread(reference / "measured" / "hotspots.tif")
    found = ued.calibrate([frame], energy_mev=0.09)
    assert found.pattern_centre_px is None and "cannot be told" in found.missing[0]
    assert 4 <= len(found.peaks) <= 10 and found.maps.is_usable.mean() > 0.8
    assert not ued.diagnose(frame).ok


def test_measured_rings_need_their_crystal_and_then_give_a_beam(reference, cli):
    frame, cif = reference / "measured" / "bismuth.tif", reference / "measured" / "cif" / "Bi.cif"
    assert "--cif" in cli("calibrate", frame, "--energy-mev", 0.09).stderr
    found = json.loads(cli("calibrate", frame, "--energy-mev", 0.09, "--cif", cif, "--json").stdout)
    radii = [
        peak["radius_px"] for peak in sorted(found["peaks"], key=lambda each: -each["counts"])[:3]
    ]
    assert np.divide(radii, radii[0]) == pytest.approx(
        [1, 3**0.5, 7**0.5], rel=0.003
    )  # a textured film
    (beam,) = json.loads(
        cli("diagnose", frame, "--site", "calibration/calibration.toml", "--json").stdout
    )
    assert beam["status"] == "ok" and beam["divergence_is_bound"]


@pytest.mark.parametrize("truth", [(80, -50, 30, 30, 3.2), (-150, 20, 70, 70, 2.6)])
def test_rings_give_pointing_energy_and_a_width(site, reference, truth):
    film = revised(site.sample, polycrystalline=True, cif=reference / "diffraction" / "Au.cif")
    rings = revised(
        site, sample=film, camera=revised(site.camera, pixel_urad=30.0, rotation_deg=20.0)
    )
    beam = ued.diagnose(frames_of(rings, 1, ued.GaussianBeam(*truth))[0], rings)
    assert (beam.pointing_x_urad, beam.pointing_y_urad) == pytest.approx(truth[:2], abs=2)
    assert beam.energy_mev == pytest.approx(truth[4], rel=1e-3)
    assert beam.divergence_urad == pytest.approx(truth[2], rel=0.05) and beam.divergence_is_bound
    assert (
        ued.diagnose(frames_of(rings, 1, ued.GaussianBeam(charge_pc=1e-9))[0], rings).status
        == "no beam"
    )
    assert not ued.diagnose(ued.diffract(), rings).ok

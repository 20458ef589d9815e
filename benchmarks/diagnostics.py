"""STD-ML on beams and seeds that it never trained on: errors, error bars, and speed.

    python benchmarks/diagnostics.py gaussian tracked speed

The Cramér–Rao bound is that of the six properties and the charge, with the background, the
intensities and the camera known exactly. It comes from differences of the renderer's own image,
with Gaussian noise of the Poisson and read variance. A second bound, for comparison, leaves unknown
what we must not rely on: how far a pump has dimmed the peaks, and the level of the background.
"""

import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import command, run_parts, seconds, show
from scipy.optimize import least_squares

import ued_autotune as ued
from ued_autotune.core.beam import MEASURED
from ued_autotune.core.site import revised
from ued_autotune.physics.diffraction.renderer import Rays, Renderer
from ued_models.gts.recipe import SettingSampler
from ued_models.std.recipe import BeamRanges

SITE, SEED = ued.load_site(), 52_000
RENDERER = Renderer(SITE.sample, SITE.camera)
CLEAR = Renderer(SITE.sample, revised(SITE.camera, background_fraction=0.0))


def cramer_rao(beam):
    """The least rms error of each of MEASURED: the bound, and the second bound."""
    width = beam.divergence_x_urad
    steps = dict(
        zip(
            (*MEASURED, "charge_pc"),
            (*[0.02 * width] * 4, 3e-5 * width, 0.0, 0.01 * beam.charge_pc),
            strict=True,
        )
    )
    slopes = []
    for name, step in steps.items():
        value = getattr(beam, name)
        low, high = (value - step, value + step) if step else (value, np.hypot(value, 1e-4 * width))
        below, above = (
            RENDERER.electrons(replace(beam, **{name: end})).astype(float).ravel()
            for end in (low, high)
        )
        # The image is linear in the spread's square, which is what a small spread must be stepped in.
        slopes.append((above - below) / (high - low if step else (high**2 - low**2) / (2 * value)))
    light = RENDERER.electrons(beam).ravel()
    slopes += [
        light - each.ravel() for each in (RENDERER.electrons(beam, 0.2), CLEAR.electrons(beam))
    ]
    variance, slopes = light + 9 + 1 / 12, np.array(slopes)
    information = slopes * (1 / variance + 0.5 / variance**2) @ slopes.T
    return [np.sqrt(np.diag(np.linalg.inv(information[:n, :n])))[:6] for n in (7, 9)]


def gaussian_beams(rng, count):
    for point in rng.random((count, 7)):
        beam = BeamRanges().beam(point)
        yield beam, beam, beam.charge_pc


def tracked_beams(rng, count):
    """Real settings, at the width, spread and charge that they give, where those are in range."""
    sampler, ranges = SettingSampler(SITE), BeamRanges()
    while count:
        knobs = sampler.controls(rng.random(sampler.dimensions))
        knobs |= {name: knobs[name] / 3 for name in ("laser_x_um", "laser_y_um")}
        if not 0.05 <= knobs["charge_pc"] <= 2:
            continue
        bunch = next(
            ued.track_many([knobs], resolution=ued.Resolution(particles=3000, seed=SEED), workers=1)
        )
        beam = bunch.beam()
        is_centred = (
            max(abs(beam.pointing_x_urad), abs(beam.pointing_y_urad)) <= ranges.pointing_urad
        )
        if 12 <= beam.divergence_urad <= 250 and 2.4 <= beam.energy_mev <= 3.4 and is_centred:
            count -= 1
            yield Rays.of(bunch), beam, knobs["charge_pc"] * beam.transmission


def accuracy(beams, count):
    rng, statuses, rows, bounds = np.random.default_rng(SEED), Counter(), [], []
    for source, truth, charge_pc in beams(rng, count):
        found = ued.diagnose(RENDERER.frame(source, rng))
        statuses[found.status] += 1
        if found.ok:
            values = [getattr(truth, name) for name in MEASURED]
            misses = [getattr(found, name) - getattr(truth, name) for name in MEASURED]
            if found.energy_spread_is_bound:
                bounds.append(misses[5] > 0)
                misses[5] = np.nan
            rows.append(
                [
                    values,
                    misses,
                    [found.error(name) for name in MEASURED],
                    *cramer_rao(ued.GaussianBeam(*values, charge_pc)),
                ]
            )
    values, misses, errors, least, second = np.array(rows).transpose(1, 0, 2)

    def rms(ratios):
        return np.sqrt(np.nanmean(ratios**2, axis=0))

    def covered(sigmas):
        return (
            100 * (np.abs(misses) < sigmas * errors).sum(axis=0) / np.isfinite(misses).sum(axis=0)
        )

    print(f"{dict(statuses)}; {len(bounds)} spreads are bounds, and {np.mean(bounds):.1%} hold")
    show(
        ["", *MEASURED],
        [
            ["rms of miss / bound", *rms(misses / least)],
            ["rms of miss / second bound", *rms(misses / second)],
            ["1σ covers, %", *covered(1)],
            ["2σ covers, %", *covered(2)],
        ],
    )
    table = []
    for low, high in ((12, 50), (50, 100), (100, 250), (12, 250)):
        these = (values[:, 2] >= low) & (values[:, 2] <= high)
        relative = (misses / values)[these][:, [2, 4]]
        goals = np.maximum([0.03, 2e-4], 1.5 * (least / values)[these][:, [2, 4]])
        table.append(
            [
                f"{low}–{high}",
                int(these.sum()),
                *rms(relative),
                *np.median(np.abs(relative), axis=0),
                *rms(relative / goals),
            ]
        )
    show(
        [
            "µrad",
            "beams",
            "rms: divergence",
            "energy",
            "median: divergence",
            "energy",
            "rms / target: divergence",
            "energy",
        ],
        table,
    )


def scipy_fit(frame, beam):
    """A Gaussian and a level for each of the eight peaks, started from the truth, with its Jacobian."""
    y, x = np.mgrid[-10:11, -10:11].reshape(2, -1)

    def model(p):
        u, v = (x - p[1]) / p[3], (y - p[2]) / p[4]
        bell = np.exp(-(u * u + v * v) / 2)
        light = p[0] * bell
        return light + p[5], np.c_[
            bell,
            light * u / p[3],
            light * v / p[4],
            light * u * u / p[3],
            light * v * v / p[4],
            x**0,
        ]

    for column in (54, 127, 201):
        for row in (54, 201) if column == 127 else (54, 127, 201):
            data = frame[row + y, column + x].astype(float)
            start = [
                data.max(),
                0,
                0,
                beam.divergence_x_urad / 12.5,
                beam.divergence_y_urad / 12.5,
                100,
            ]
            least_squares(
                lambda p, data=data: model(p)[0] - data, start, lambda p: model(p)[1], method="lm"
            )


def speed():
    rng, beam = np.random.default_rng(SEED), ued.GaussianBeam()
    frames = np.array([RENDERER.frame(source, rng) for source, _, _ in gaussian_beams(rng, 1000)])
    large = revised(
        SITE, camera=revised(SITE.camera, width_px=1024, height_px=1024, pixel_urad=12.5 / 4)
    )
    plain, large_frame = RENDERER.frame(beam, rng), ued.diffract(beam, large)
    tracked = [RENDERER.frame(source, rng) for source, _, _ in tracked_beams(rng, 40)]
    times = {
        "Python, 256², Gaussian beams": seconds(
            lambda: [ued.diagnose(each) for each in frames[:200]], 3
        )
        / 200,
        "Python, 256², tracked beams": seconds(lambda: [ued.diagnose(each) for each in tracked], 3)
        / 40,
        "Python, 1024²": seconds(lambda: ued.diagnose(large_frame, large), 21),
        "scipy, eight peaks of 21² pixels": seconds(lambda: scipy_fit(plain, beam), 21),
    }
    show(["one frame, one core", "ms"], [[name, 1e3 * value] for name, value in times.items()])
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "frames.npy", frames)
        runs = {copies: command("diagnose", *[path] * copies)[1:] for copies in (1, 3, 20)}
    show(
        ["diagnose: frames", "s, start-up included", "peak MB"],
        [[1000 * n, wall_s, round(mb)] for n, (wall_s, mb) in runs.items()],
    )
    print(f"{17_000 / (runs[20][0] - runs[3][0]):.0f} frames/s on two cores, start-up aside")


PARTS = {
    "gaussian": lambda: accuracy(gaussian_beams, 2000),
    "tracked": lambda: accuracy(tracked_beams, 2000),
    "speed": speed,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)

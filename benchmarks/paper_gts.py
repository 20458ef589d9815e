"""The paper's gun-to-sample experiments, on our beamline. `paper.py` runs them."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
from common import show
from matplotlib.figure import Figure
from tuning import machine_and_start, tuned

import ued_autotune as ued
from ioc_sim.in_process import InProcessHardware
from ued_autotune.core.beam import MEASURED
from ued_models.dataset import latin_hypercube
from ued_models.layers import perceptron
from ued_models.training import Trainer, epochs_for, split_rows

SITE, SEED = ued.load_site(), 50_000
ONE_LAYER = (6, 64, 6)  # 838 parameters, as in the paper
FOUR_LAYERS = (6, 200, 200, 200, 24, 6)  # 86,774, against the paper's 87,094
# The paper's text gives only that set 2 varies the phase most, and set 3 the amplitude.
_NARROW = {
    "laser_sigma_um": (35, 150),
    "gun_amplitude_rel": (-0.01, 0.01),
    "gun_phase_deg": (20, 40),
}
SETS = {
    1: _NARROW,
    2: _NARROW | {"laser_sigma_um": (35, 250), "gun_phase_deg": (5, 60)},
    3: _NARROW | {"gun_amplitude_rel": (-0.025, 0.025)},
}
_TEST_ROWS, _STEPS = 1000, 1800


def direct_inverse(beams, knobs, widths=FOUR_LAYERS):
    """The paper's network, from rows of the six properties straight to rows of the six knobs."""
    trainer = Trainer()
    inputs, targets = (trainer.tensor((k - k.mean(0)) / k.std(0)) for k in (beams, knobs))
    with trainer.session():
        network = perceptron(*widths)

        def loss(rows):
            return (network(inputs[rows]) - targets[rows]).square().mean()

        trainer.fit("", network, loss, split_rows(len(beams)), epochs_for(_STEPS, len(beams)))

    @torch.no_grad()
    def infer(rows):
        scaled = network(trainer.tensor((rows - beams.mean(0)) / beams.std(0)))
        return scaled.numpy() * knobs.std(0) + knobs.mean(0)

    return infer


@cache
def dataset(number):
    """Beams and knobs of a Latin hypercube, with 500 particles a run. Set 2 is twice the size."""
    count = _TEST_ROWS + 10_000 * (2 if number == 2 else 1)
    low, high = np.array([SETS[number].get(k, SITE.knobs[k].limits) for k in SITE.tuned_knobs]).T
    knobs = low + (high - low) * latin_hypercube(range(count), count, 6, SEED + number)
    settings = (dict(zip(SITE.tuned_knobs, row, strict=True)) for row in knobs.tolist())
    beams = (each.beam() for each in ued.track_many(settings, SITE, ued.Resolution(particles=500)))
    return np.array([[getattr(beam, name) for name in MEASURED] for beam in beams]), knobs


@cache
def misses(number, rows=10_000, widths=FOUR_LAYERS):
    beams, knobs = dataset(number)
    infer = direct_inverse(beams[:rows], knobs[:rows], widths)
    return np.sqrt(((infer(beams[-_TEST_ROWS:]) - knobs[-_TEST_ROWS:]) ** 2).mean(axis=0)).tolist()


def correlations(out=Path("build")):
    beams, knobs = dataset(2)
    matrix = np.corrcoef(knobs.T, beams.T)[:6, 6:].round(2) + 0.0
    show(["set 2", *MEASURED], [[k, *row] for k, row in zip(SITE.tuned_knobs, matrix, strict=True)])
    figure = Figure(figsize=(10, 8), layout="constrained")
    axes = figure.subplots(6, 6, sharex="col", sharey="row")
    for number, colour in ((2, "C2"), (3, "k"), (1, "C3")):
        beams, knobs = dataset(number)
        for (row, column), each in np.ndenumerate(axes):
            each.plot(knobs[:500, column], beams[:500, row], ".", color=colour, markersize=1)
            each.set(xlabel=SITE.tuned_knobs[column], ylabel=MEASURED[row].replace("_", "\n", 1))
            each.label_outer()
    out.mkdir(exist_ok=True)
    figure.savefig(out / "correlations.png", dpi=70)


def networks():
    rows = [["set 2, one layer", *misses(2, 10_000, ONE_LAYER)]]
    rows += [[f"set {number}, four layers", *misses(number, 10_000)] for number in SETS]
    rows += [[f"set 2, {count:,} runs", *misses(2, count)] for count in (1000, 3000, 20_000)]
    show(["rms miss", *SITE.tuned_knobs], rows)


def brightness(seeds=5):
    """Charge / (divergence_x · divergence_y · spread), after tuning over before."""
    rows = []
    for preset in ("parallel", "brightest"):
        found = []
        for seed in range(SEED, SEED + seeds):
            machine, start = machine_and_start("usual", seed)
            with tempfile.TemporaryDirectory() as folder:
                goal = ued.Goal.of(SITE, preset=preset)
                end = tuned(InProcessHardware(machine, start), folder, goal=goal).knobs
            beams = machine.truth(start), machine.truth(end)
            before, after = (
                b.transmission / b.divergence_urad**2 / b.energy_spread_rel for b in beams
            )
            found.append([*(beam.divergence_urad for beam in beams), after / before])
        rows.append([preset, *np.median(found, axis=0)])
    show(["median of five machines", "µrad before", "after", "gain in brightness"], rows)

"""GTS-ML: the forward network's errors, its speed, and what a few settings tell of the machine.

python benchmarks/gts.py forward speed recovery
"""

import os
import tempfile
import time
from unittest.mock import patch

import numpy as np
import torch
from common import run_parts, seconds, show
from paper_gts import FOUR_LAYERS
from tuning import machine_and_start, tuned

import ued_autotune as ued
from ioc_sim.in_process import InProcessHardware
from ued_autotune.core.beam import SEEN
from ued_autotune.core.beamline import CHARGE
from ued_autotune.tuning.machine_model import MachineModel
from ued_autotune.tuning.posterior import Posterior
from ued_autotune.tuning.tuner import Tuner
from ued_models.gts.model import GtsModel
from ued_models.gts.recipe import SettingSampler
from ued_models.layers import perceptron

SITE, SEED = ued.load_site(), 50_000


def forward():
    """New settings within the knobs' limits that keep 98% of the charge. The valley is below 60 µrad."""
    gts, sampler, rng, settings = (
        GtsModel(SITE),
        SettingSampler(SITE),
        np.random.default_rng(SEED),
        [],
    )
    while len(settings) < 1500:
        knobs = sampler.controls(rng.uniform(0.05, 0.95, sampler.dimensions))
        if all(SITE.knobs[name].allows(value) for name, value in knobs.items()):
            settings.append(knobs)
    beams = [bunch.beam() for bunch in ued.track_many(settings)]
    pairs = [
        (gts.beam_at(knobs), beam)
        for knobs, beam in zip(settings, beams, strict=True)
        if beam.transmission > 0.98
    ]
    width, energy = (
        np.array([made[k] / getattr(beam, k) - 1 for made, beam in pairs])
        for k in ("divergence_urad", "energy_mev")
    )
    in_valley = np.array([beam.divergence_urad < 60 for _, beam in pairs])
    rows = [
        ("divergence, valley", width[in_valley]),
        ("divergence, elsewhere", width[~in_valley]),
        ("energy", energy),
    ]
    show(
        ["", "settings", "rms miss"],
        [[name, len(each), float(np.sqrt(np.mean(each**2)))] for name, each in rows],
    )


def speed():
    gts, count = GtsModel(SITE), 200_000
    knobs = np.random.default_rng(0).uniform(gts.low, gts.high, (count, len(gts.low)))
    beams = {name: gts.predict(knobs)[name] for name in SEEN} | {CHARGE: knobs[:, -1]}
    paper, rows = perceptron(*FOUR_LAYERS).requires_grad_(False), torch.rand(count, 6)
    torch.set_num_threads(1)
    times = {
        "ours, beam to knobs": seconds(lambda: gts.invert(beams), 5),
        "the paper's network, in its fastest batches": min(
            seconds(lambda size=size: [paper(each) for each in rows.split(size)], 3)
            for size in (512, 4096)
        ),
    }
    show(["one core", "µs a sample"], [[name, 1e6 * each / count] for name, each in times.items()])


def recovery():
    """The true knobs at the first setting, from a run's first five; and each decision's time."""
    model, misses, steps_s, decide = MachineModel(GtsModel(SITE)), [], [], Tuner.decide

    def timed_decide(*arguments):
        began_s, decision = time.perf_counter(), decide(*arguments)
        steps_s.append(time.perf_counter() - began_s)
        return decision

    for seed in range(SEED, SEED + 20):
        machine, start = machine_and_start("usual", seed)
        with tempfile.TemporaryDirectory() as folder, patch.object(Tuner, "decide", timed_decide):
            visits, posterior = (
                tuned(InProcessHardware(machine, start), folder).visits[:5],
                Posterior(model),
            )
        for count in range(len(visits)):
            posterior.update(visits[: count + 1])
        found = model.actual(posterior.members, visits[0].setting[None]).mean(axis=0)[0]
        misses.append((found - list(machine.actual(start).values()))[2:5])
    show(
        ["rms miss: spot, µm", "amplitude", "phase, °"],
        [np.sqrt(np.mean(np.square(misses), axis=0)).tolist()],
    )
    show(
        ["decisions", "median, s", "95%", "longest"],
        [[len(steps_s), *np.quantile(steps_s, [0.5, 0.95, 1]).tolist()]],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["XDG_STATE_HOME"]:
        run_parts(__doc__, {"forward": forward, "speed": speed, "recovery": recovery})

"""Xopt's optimisers on the machines, frames, limits and starts of `tuning.py usual`.

    python benchmarks/rivals.py simplex rcds turbo prior

A rival is counted as done at the first setting that is *tuned* by the simulator's truth, although it
could not know that; ours only when it has stopped there. Rivals get 64 frames a setting, our mean.
Simplex and RCDS take no constraints, so theirs are penalties. `turbo` has Xopt's constraints for the
energy and the charge, and a penalty for the pointing, since a trust region needs a start that meets them.
`prior` models the width and each constraint apart, with our forward network and a learned offset as their
means. Finished runs are kept in `--out`. Needs the `xopt` extra.
"""

import argparse
import json
import math
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from common import show
from truth import best_divergence_urad, is_tuned
from tuning import machine_and_start, tuned

from ioc_sim.in_process import InProcessHardware
from ued_autotune.core.parallel import run_jobs
from ued_autotune.core.site import load_site
from ued_autotune.diagnostics.pooling import pooled
from ued_autotune.procedures.measure import NoBeamError, take_shots
from ued_autotune.procedures.station import Station
from ued_models.gts.model import GtsModel

SITE, MOST_SETTINGS, FRAMES = load_site(), 150, 64
MOST_PRIOR_SETTINGS = 40  # each of its steps fits five models
# The best of five or six tries each, on the forward network with six other machines' errors.
SIMPLEX_SIZE, SIMPLEX_PENALTY, RCDS_NOISE, RCDS_STEP, PENALTY = 0.25, 0.03, 0.05, 0.1, 0.1
FIRST_POINTS = {"turbo": 7, "prior": 2}
KNOBS = SITE.tuned_knobs
LOW, HIGH = np.array([SITE.knobs[name].limits for name in KNOBS]).T
NAMES = {
    "simplex": "Nelder–Mead",
    "rcds": "RCDS",
    "turbo": "trust-region Bayesian",
    "prior": "Bayesian, our network as prior mean",
    "ours": "ued-autotune",
}
# Each constraint is met from −1 to 1, and compressed beyond so that far misses do not rule the fit.
CONSTRAINTS = ("x", "y", "energy", "loss")


def most_settings(rival):
    return MOST_PRIOR_SETTINGS if rival == "prior" else MOST_SETTINGS


def outputs(xp, beam, energy_mev):
    return {
        "width": xp.log(beam["peak_width_urad"]),
        "x": xp.arcsinh(beam["pointing_x_urad"] / 70) * 10,
        "y": xp.arcsinh(beam["pointing_y_urad"] / 70) * 10,
        "energy": (beam["energy_mev"] / energy_mev - 1) / 0.002,
        "loss": (1 - beam["transmission"]) / 0.02,
    }


def penalised(found, constraints=CONSTRAINTS, penalty=PENALTY):
    misses = [found[name] if name == "loss" else abs(found[name]) for name in constraints]
    return found["width"] + penalty * sum((miss - 0.7).clip(0) for miss in misses)


class Problem:
    def __init__(self, seed):
        self.machine, self.start = machine_and_start("usual", seed)
        self.hardware = InProcessHardware(self.machine, self.start)
        self.visited, self.signal_rel = [], None
        self.energy_mev = self.machine.truth(self.start).energy_mev  # if the start does not show it

    def __call__(self, unit):
        values = LOW + (HIGH - LOW) * np.clip([unit[name] for name in KNOBS], 0, 1)
        self.hardware.set.update(zip(KNOBS, values.tolist(), strict=True))
        self.hardware.clock.sleep(10)
        self.visited.append(self.hardware.setpoints())
        try:
            beam = pooled(take_shots(Station(SITE, self.hardware), FRAMES, 0.2)[0])
        except NoBeamError:
            beam = None
        is_start = len(self.visited) == 1
        if beam and beam.ok:
            self.signal_rel = self.signal_rel or beam.signal_rel
            self.energy_mev = beam.energy_mev if is_start else self.energy_mev
            seen = beam.as_dict() | {"transmission": beam.signal_rel / self.signal_rel}
            found = outputs(np, seen, self.energy_mev)
        else:  # merged peaks still give a width to descend on
            width = np.nan_to_num(beam.coarse_width_urad if beam else math.nan, nan=1000.0)
            found = dict.fromkeys(CONSTRAINTS, math.nan) | {"width": math.log(max(width, 300.0))}
            found |= {"energy": 0.0, "loss": 0.0} if is_start else {}
        filled = {name: np.nan_to_num(value, nan=20) for name, value in found.items()}
        return found | {
            "cost": float(penalised(filled)),
            "gentler_cost": float(penalised(filled, penalty=SIMPLEX_PENALTY)),
            "cost_of_pointing": float(penalised(filled, "xy")),
            "energy_below": -found["energy"],  # Xopt's constraints are one-sided
        }


def network_means(problem):
    """Our forward network, as differentiable means for Xopt's Gaussian processes."""
    import torch

    from ued_models.gts.head import properties
    from ued_models.gts.networks import GtsNetworks

    gts = GtsModel(SITE)
    networks = GtsNetworks(gts.layout).requires_grad_(False)
    networks.load_state_dict({name: torch.tensor(each) for name, each in gts.weights.items()})
    forward, grid = networks.to_beam.double(), np.linspace(0, 1, 50)
    settings = np.c_[LOW + (HIGH - LOW) * grid[:, None], 0 * grid + problem.start["charge_pc"]]
    warps = torch.tensor(np.polyfit(grid, gts.scaled(settings), 8))

    class Mean(torch.nn.Module):
        def __init__(self, name):
            super().__init__()
            self.name, self.offset = name, torch.nn.Parameter(torch.zeros(1, dtype=torch.double))

        def forward(self, unit):
            flat = torch.nn.functional.pad(unit.reshape(-1, len(KNOBS)), (0, 1))
            scaled = sum(row * flat ** (8 - power) for power, row in enumerate(warps))
            beam = outputs(torch, properties(torch, forward(scaled)), problem.energy_mev)
            return beam[self.name].reshape(unit.shape[:-1]) + self.offset

    return {name: Mean(name) for name in ("width", *CONSTRAINTS)}


def generator(rival, problem, first):
    from xopt import VOCS
    from xopt.generators.bayesian import ExpectedImprovementGenerator
    from xopt.generators.bayesian.models.standard import StandardModelConstructor
    from xopt.generators.bayesian.objectives import CustomXoptObjective
    from xopt.generators.sequential import NelderMeadGenerator, RCDSGenerator
    from xopt.numerical_optimizer import LBFGSOptimizer

    variables = {name: [0, 1] for name in KNOBS}
    if rival == "simplex":
        point = np.array(list(first.values()))
        corners = np.vstack([point, point + SIMPLEX_SIZE * np.diag(np.where(point > 0.5, -1, 1))])
        return NelderMeadGenerator(
            vocs=VOCS(variables=variables, objectives={"gentler_cost": "MINIMIZE"}),
            initial_point=first,
            initial_simplex=dict(zip(KNOBS, corners.T, strict=True)),
        )
    if rival == "rcds":
        plain = VOCS(variables=variables, objectives={"cost": "MINIMIZE"})
        return RCDSGenerator(vocs=plain, noise=RCDS_NOISE, step=RCDS_STEP)
    search = LBFGSOptimizer(n_restarts=5, max_iter=60, max_time=2.0)
    if rival == "turbo":
        constrained = VOCS(
            variables=variables,
            objectives={"cost_of_pointing": "MINIMIZE"},
            constraints={name: ["LESS_THAN", 1] for name in ("energy", "energy_below", "loss")},
        )
        return ExpectedImprovementGenerator(
            vocs=constrained,
            turbo_controller="optimize",
            numerical_optimizer=search,
        )
    modelled = VOCS(variables=variables, observables=["width", *CONSTRAINTS])

    class Goal(CustomXoptObjective):
        def forward(self, samples, X=None):
            found = dict(zip(modelled.output_names, samples.unbind(-1), strict=True))
            return -penalised(found)

    means = network_means(problem)
    return ExpectedImprovementGenerator(
        vocs=modelled,
        custom_objective=Goal(modelled),
        gp_constructor=StandardModelConstructor(
            mean_modules=means, trainable_mean_keys=list(means)
        ),
        numerical_optimizer=search,
    )


def run_one(out, job):
    """Saves the true beam at each setting, and how many settings it took."""
    rival, seed = job
    warnings.simplefilter("ignore")
    problem, rng = Problem(seed), np.random.default_rng(seed)
    machine, before = problem.machine, problem.machine.truth(problem.start)
    if rival == "ours":
        with tempfile.TemporaryDirectory() as folder:
            beams = [machine.truth(visit.knobs) for visit in tuned(problem.hardware, folder).visits]
        best_urad = best_divergence_urad(machine, before.energy_mev, problem.hardware.setpoints())
    else:
        import torch
        from xopt import Evaluator, Xopt

        torch.manual_seed(seed)
        best_urad = json.loads((out / f"ours-{seed}.json").read_text())["best_urad"]
        first = {k: (problem.start[k] - LOW[n]) / (HIGH[n] - LOW[n]) for n, k in enumerate(KNOBS)}
        optimiser = Xopt(
            evaluator=Evaluator(function=problem), generator=generator(rival, problem, first)
        )
        if rival != "simplex":  # whose first corner is the start
            optimiser.evaluate_data(first)
        # A model needs some points to begin with, and a pattern among them.
        while rival in FIRST_POINTS and (
            len(problem.visited) < FIRST_POINTS[rival] or not problem.signal_rel
        ):
            optimiser.evaluate_data(
                {k: float(np.clip(v + rng.normal(0, 0.05), 0, 1)) for k, v in first.items()}
            )
        beams = []
        while len(beams) < most_settings(rival) and not (
            beams and is_tuned(before, beams[-1], best_urad)
        ):
            optimiser.step()
            beams += [machine.truth(knobs) for knobs in problem.visited[len(beams) :]]
    result = {
        "best_urad": best_urad,
        "settings": len(beams) if is_tuned(before, beams[-1], best_urad) else None,
        # Only settings that keep the energy and the charge count towards the curve.
        "widths": [
            beam.peak_width_urad
            if abs(beam.energy_mev / before.energy_mev - 1) <= 0.002 and beam.transmission >= 0.98
            else before.peak_width_urad
            for beam in beams
        ],
    }
    (out / f"{rival}-{seed}.json").write_text(json.dumps(result))
    return rival, seed, result["settings"]


def summary(out):
    from matplotlib.figure import Figure

    figure, rows = Figure(figsize=(6.5, 4), layout="constrained"), []
    axes = figure.subplots()
    for rival, name in NAMES.items():
        if runs := [json.loads(path.read_text()) for path in out.glob(f"{rival}-*.json")]:
            counts = [run["settings"] or math.inf for run in runs]
            most = most_settings(rival)
            curves = [
                np.minimum.accumulate(np.pad(run["widths"], (0, most), "edge")[:most])
                / run["best_urad"]
                for run in runs
            ]
            axes.loglog(np.arange(1, most + 1), np.median(curves, axis=0), label=name)
            done = f"{np.isfinite(counts).sum()} of {len(runs)}"
            rows.append(
                [name, done, float(np.median(counts)), float(np.median(curves, axis=0)[-1])]
            )
    axes.set(xlabel="settings", ylabel="best divergence so far / best possible")
    axes.set_yticks([1, 2, 3, 4, 6, 10], ["1", "2", "3", "4", "6", "10"])
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(out / "rivals.png", dpi=90)
    show(["", "tuned", "median settings", "median best / possible"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rivals", nargs="*", help=f"of {', '.join(NAMES)}; with none, only the summary"
    )
    parser.add_argument("--first-seed", type=int, default=83_000)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("build/rivals"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    # Ours comes first, since the search for each machine's best starts from where it ends.
    for rivals in (["ours"], [each for each in options.rivals if each != "ours"]):
        jobs = [
            (r, seed)
            for seed in seeds
            for r in rivals
            if not (options.out / f"{r}-{seed}.json").exists()
        ]
        for line in run_jobs(partial(run_one, options.out), jobs, options.workers):
            print(*line, flush=True)
    summary(options.out)

"""What datasets and tracking cost, through the command, at the usual size and at ten times that.

python benchmarks/simulation.py frames runs particles vectors
"""

import re
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numba
from common import command, run_parts, seconds, show

from ued_autotune.core.parallel import run_jobs
from ued_autotune.core.site import load_site
from ued_autotune.physics.tracking import push, rest_frame
from ued_autotune.physics.tracking.tracker import Resolution, Tracker
from ued_models.dataset import part_count
from ued_models.std.recipe import StdRecipe

KNOBS = dict(zip(load_site().knobs, (20.0, -10.0, 50.0, 0.0, 20.0, 0.182, 0.5), strict=True))


def datasets(stage, sizes):
    rows = []
    for count, workers in [(50, 1), *sizes]:  # the first fills the cache of compiled code
        with tempfile.TemporaryDirectory() as folder:
            free = shutil.disk_usage(folder).free
            if stage == "std" and free < count * 2e5:
                raise SystemExit(f"{count} frames need more disk than the {free >> 30} GiB free")
            _, wall_s, peak_mb = command(
                "dataset", stage, "--rows", count, "--workers", workers, "-o", Path(folder) / "set"
            )
        rows.append([count, workers, wall_s, round(count / wall_s, 1), round(peak_mb)])
    show([f"dataset {stage}: rows", "cores", "s", "rows/s", "peak MB a process"], rows[1:])


def draw(recipe, part):
    return len(recipe.make_part(part)["frames"])


def frames():
    """Drawn in memory by two new processes, then also stored by the command."""
    rows = []
    for name, count, tracked_share in (("Gaussian", 10_000, 0.0), ("tracked", 2000, 1.0)):
        recipe = StdRecipe(load_site(), count, tracked_share=tracked_share)
        wall_s = seconds(lambda r=recipe: sum(run_jobs(partial(draw, r), range(part_count(r)), 2)))
        rows.append([name, count, wall_s])
    show(["beams", "frames", "s on two cores, start-up included"], rows)
    datasets("std", [(10_000, 2), (100_000, 2)])


def particles():
    rows = []
    for solver, counts in (("rz", (2000, 20_000, 200_000)), ("3d", (8000, 80_000))):
        for count in counts:
            tracker = Tracker(load_site().beamline, Resolution(solver, count))
            wall_s = seconds(lambda tracker=tracker: tracker.track(KNOBS))
            rows.append([solver, count, wall_s, 1e6 * wall_s / count])
    show(["solver", "particles", "s", "µs a particle"], rows)


def vectors():
    """Arithmetic instructions in the generated x86 code that work on vectors, and on scalars."""
    Tracker(load_site().beamline).track(KNOBS)
    state = numba.float64[:, ::1]
    signatures = {
        push._kick: (state, numba.int64, state, numba.float64, numba.float64),
        push.half_drift: (state, numba.int64, numba.float64, numba.float64),
        push._add_gun: (state, numba.int64, state, state, *[numba.float64] * 3),
        push._add_solenoid: (state, numba.int64, state, state, numba.float64[::1], numba.float64),
        rest_frame.centroid: (state, numba.int64, numba.float64[::1]),
    }
    rows = []
    for function, signature in signatures.items():
        options = {name: function.targetoptions[name] for name in ("fastmath", "error_model")}
        code = numba.njit(signature, **options)(function.py_func).inspect_asm(signature)
        counts = [
            len(re.findall(rf"\bv(?:add|sub|mul|div|sqrt|fn?m\w+){kind}d\b", code)) for kind in "ps"
        ]
        rows.append(
            [
                function.__name__,
                *counts,
                "zmm" if "zmm" in code else "ymm" if "ymm" in code else "xmm",
            ]
        )
    show(["kernel", "vector", "scalar", "widest register"], rows)


PARTS = {
    "frames": frames,
    "runs": lambda: datasets("gts", [(1000, 2), (10_000, 2), (3000, 1)]),
    "particles": particles,
    "vectors": vectors,
}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)

"""What the benchmarks share."""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

from ued_autotune.core.loopback import private_loopback

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"
# The peak that a parent is told of includes the parent's own, so the command reports its own.
_MEASURED_MAIN = (
    "import atexit, sys; from ued_autotune.cli import main;"
    " atexit.register(lambda: sys.stderr.write(open('/proc/self/status').read())); main()"
)
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def need_reference():
    if not REFERENCE.is_dir():
        sys.exit(f"this benchmark needs the reference data in {REFERENCE}")


def seconds(work, repeats=1):
    """The median wall time of `work()`, after one call that is not timed."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return sorted(times)[len(times) // 2]


def command(*arguments, **options):
    """Run `ued-autotune` on a private port: its output, its wall time and its peak memory in MB."""
    line = [sys.executable, "-c", _MEASURED_MAIN, *map(str, arguments)]
    start, environment = time.perf_counter(), os.environ | options.get("env", private_loopback())
    done = subprocess.run(line, capture_output=True, env=environment, text=True)
    if done.returncode not in (0, 1):
        sys.exit(f"{arguments} failed: {done.stderr}")
    peak_kb = re.findall(r"VmHWM:\s*(\d+)", done.stderr)[-1]
    return done.stdout, time.perf_counter() - start, round(int(peak_kb) / 1024)


def run_parts(description, parts):
    """Run those of the named functions that the command line asks for, with BLAS on one thread."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="+", choices=[*parts, "all"])
    threadpool_limits(1)
    asked = parser.parse_args().parts
    for part in parts if "all" in asked else asked:
        parts[part]()


def show(headings, rows):
    """A Markdown table."""
    for row in (headings, ["---"] * len(headings), *rows):
        print("|", " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in row), "|")
    print(flush=True)

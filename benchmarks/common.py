"""What the benchmarks share."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from threadpoolctl import threadpool_limits

from ued_autotune.core.loopback import private_loopback

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"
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
    line = [sys.executable, "-m", "ued_autotune", *map(str, arguments)]
    start, environment = time.perf_counter(), os.environ | options.get("env", private_loopback())
    process = subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment, text=True
    )
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit(f"{' '.join(line)} failed")
    return output, time.perf_counter() - start, usage.ru_maxrss / 1024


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

"""The daemon, with the simulator on the same cores.

python benchmarks/daemon.py rate abort overload
python benchmarks/daemon.py soak          # 30 minutes of holding at 360 Hz
python benchmarks/daemon.py panel-soak    # the same with a panel open, which needs a display
"""

import gc
import os
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from common import run_parts, show
from live import get, served, until

from ued_autotune.core.loopback import private_loopback
from ued_autotune.machine.channels import Channels

AUTO = "SIM:UED:AUTO:"


def watch_shots(duration_s):
    """For each shot, its number and how long after its frame's time stamp it arrived here."""
    shots, name = [], AUTO + "BEAM:frame"
    gc.disable()  # this client's own pauses are not the daemon's
    with (
        closing(Channels([name])) as channels,
        channels.monitor(
            name, lambda value, timestamp, **_: shots.append((value, time.time() - timestamp))
        ),
    ):
        time.sleep(duration_s)
    return np.array(shots[20:]).T


def shot_table(duration_s):
    numbers, delays_s = watch_shots(duration_s)
    made = numbers[-1] - numbers[0] + 1
    show(
        ["camera, Hz", "published, Hz", "lost", "frame to PV, ms: median", "99%", "most"],
        [
            [
                made / duration_s,
                len(numbers) / duration_s,
                int(made - len(numbers)),
                *(1e3 * np.quantile(delays_s, [0.5, 0.99, 1])),
            ]
        ],
    )


def rate():
    with served(seed=50_000, rate_hz=360) as live:
        servers = [psutil.Process(each.process.pid) for each in (live.simulator, live.daemon)]
        time.sleep(2)
        [each.cpu_percent() for each in servers]
        shot_table(30)
        print("% of a core, simulator and daemon:", [each.cpu_percent() for each in servers])


def overload():
    """The daemon is held to a fifth of the time, so that it cannot keep up."""
    with served(seed=50_000, rate_hz=360) as live:
        daemon, lags_s, end_s = psutil.Process(live.daemon.process.pid), [], time.monotonic() + 20
        while time.monotonic() < end_s:
            daemon.suspend()
            time.sleep(0.12)
            daemon.resume()
            time.sleep(0.03)
        time.sleep(0.5)
        for _ in range(20):
            lags_s.append(time.time() - get(AUTO + "BEAM:frame")["timestamp"])
        show(
            ["skipped and counted", "lag half a second later, ms"],
            [[int(get(AUTO + "SKIPPED")["value"]), 1e3 * max(lags_s)]],
        )


def abort():
    """Aborts at random moments of long moves. A write is timed by the IOC's own stamp."""
    rng, late_s = np.random.default_rng(0), []
    with served(seed=50_000, rate_hz=360) as live, closing(Channels([AUTO + "ABORT"])) as channels:
        for trial in range(40):
            far = dict(
                zip(("laser_x_um", "gun_phase_deg"), ((190, 55), (-190, 8))[trial % 2], strict=True)
            )
            live.link.ask("move", knobs=far)
            time.sleep(rng.uniform(0, 0.5))
            aborted_s = time.time()
            channels.write(AUTO + "ABORT", 1)
            until(lambda: live.link.status()["state"] == "idle")
            time.sleep(0.4)
            late_s.append(
                max(get(f"SIM:UED:{pv}")["timestamp"] for pv in ("LASER:X", "GUN:PHASE"))
                - aborted_s
            )
    show(
        ["aborts", "writes after one", "latest write, ms after"],
        [[len(late_s), sum(each > 0 for each in late_s), 1e3 * max(late_s)]],
    )


def soak(minutes=30, with_panel=False):
    with served(seed=50_000, rate_hz=360, drift=16) as live:
        live.link.ask("tune")
        until(lambda: live.link.status()["outcome"], 120)
        live.link.ask("hold")
        watch = [
            sys.executable,
            Path(__file__).with_name("panel.py"),
            "watch",
            str(60 * minutes + 10),
        ]
        processes = {"daemon": psutil.Process(live.daemon.process.pid)}
        processes |= {"panel": psutil.Popen(watch)} if with_panel else {}
        rows = []
        for minute in range(1, minutes + 1):
            time.sleep(60)
            row = {"minute": minute, "job": live.link.status()["job"]}
            row |= {name: int(get(AUTO + name.upper())["value"]) for name in ("frames", "skipped")}
            for name, each in processes.items():
                row[f"{name} MB"] = round(each.memory_info().rss / 1e6)
                row |= {f"{name} threads": each.num_threads(), f"{name} files": each.num_fds()}
            rows.append(row)
            print(*row.values(), file=sys.stderr, flush=True)
        if with_panel:
            processes["panel"].wait()
    show(list(rows[0]), [row.values() for row in rows if row["minute"] in (2, 5, 10, 20, 30)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as state:
        os.environ.update(private_loopback(), XDG_STATE_HOME=state, XDG_CONFIG_HOME=state)
        run_parts(
            __doc__,
            {
                "rate": rate,
                "overload": overload,
                "abort": abort,
                "soak": soak,
                "panel-soak": lambda: soak(with_panel=True),
            },
        )

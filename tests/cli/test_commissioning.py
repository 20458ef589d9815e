"""A new site's commands, against the real IOC."""

import csv
import io
import json
import os
import pty
import subprocess
import sys

import pytest
from live import get, until

import ued_autotune as ued


@pytest.fixture(scope="module")
def simulator():
    with ued.Simulator(seed=735) as running:
        yield running


def rows_of(done):
    return list(csv.DictReader(io.StringIO(done.stdout)))


def test_init_gives_a_site_that_passes_its_check_and_writes_nothing(simulator, cli, tmp_path):
    before = get("SIM:UED:SOL:CURRENT")["timestamp"]
    assert [cli("init").returncode for _ in range(2)] == [0, 2]
    done = cli("check", "--site", "site.toml")
    assert done.returncode == 0 and {row["level"] for row in rows_of(done)} == {"ok"}
    assert (
        "observe mode"
        in cli("scan", "--site", "site.toml", "--knob", "laser_x_um", -5, 5, 2).stderr
    )
    assert get("SIM:UED:SOL:CURRENT")["timestamp"] == before


def test_every_key_that_the_example_comments_out_is_a_real_one(cli, tmp_path):
    cli("init")
    lines = (tmp_path / "site.toml").read_text().splitlines()[2:]
    opened = [each.removeprefix("# ") if " = " in each or "[[" in each else each for each in lines]
    (tmp_path / "site.toml").write_text(
        "\n".join(each for each in opened if not each.startswith(("calibration =", "cif")))
    )
    site = ued.load_site(tmp_path / "site.toml")
    assert len(site.permits) == 2 and site.knobs["solenoid_rel"].approach == "up"


def test_a_grid_is_shown_first_and_a_bad_plan_moves_nothing(simulator, cli, tmp_path):
    before = get("SIM:UED:LASER:X")["timestamp"]
    done = cli(
        "scan", "--knob", "laser_x_um", -50, 50, 3, "--knob", "laser_y_um", -10, 10, 2, "--dry-run"
    )
    assert len(rows_of(done)) == 6 and "6 points" in done.stderr and "in about" in done.stderr
    (tmp_path / "points.csv").write_text("Night shift\nLaser X (µm);note\n10,5;a\n\n500;b\n")
    for words, message in [
        (("--table", "points.csv"), "point 2"),
        (("--knob", "laser_x", 0, 1, 2), "did you mean"),
        (("--knob", "laser_x_um", 0, "nan", 2), "finite"),
        (("--hypercube", 10**6), "20,000"),
    ]:
        done = cli("scan", *words)
        assert done.returncode == 2 and message in done.stderr
    assert get("SIM:UED:LASER:X")["timestamp"] == before


def test_a_killed_scan_is_reported_resumed_and_ends_where_it_began(simulator, cli, tmp_path):
    with ued.connect(simulator.site) as session:
        start = session.setpoints()
        words = (
            "--hypercube",
            6,
            "--range",
            "laser_x_um",
            -90,
            90,
            "--range",
            "gun_phase_deg",
            15,
            30,
        )
        with cli("scan", *words, "--out", "run", "--frames", 5, wait=False) as process:
            until(lambda: (tmp_path / "run" / "points.jsonl").exists(), 60)
            process.kill()
        until(lambda: session.knobs() == session.setpoints() != start)
        done = cli("scan", "--resume", "run")
        assert done.returncode == 0 and "was interrupted" in done.stderr and len(rows_of(done)) == 6
        assert session.setpoints() == start
        assert cli("setups", "save", "=night; shift").stdout.splitlines()[1].startswith("'=night")
        session.move(laser_x_um=3)
        assert cli("restore", "=night; shift").returncode == 0 and session.setpoints() == start


def test_advise_asks_on_the_terminal(simulator, tmp_path):
    (tmp_path / "site.toml").write_text('mode = "advise"\nprefix = "SIM:UED:"')
    before, (keyboard, terminal) = get("SIM:UED:SOL:CURRENT")["timestamp"], pty.openpty()
    os.write(keyboard, b"n\n")
    line = [sys.executable, "-m", "ued_autotune", "tune", "--site", "site.toml", "--json"]
    done = subprocess.run(line, stdin=terminal, capture_output=True, text=True, cwd=tmp_path)
    assert "accept?" in done.stderr and "rejected" in json.loads(done.stdout)["reason"]
    assert get("SIM:UED:SOL:CURRENT")["timestamp"] == before


def test_the_trade_off_is_a_front_that_the_tracker_bears_out(cli, site, tmp_path):
    front = json.loads(cli("tradeoff", "--picture", "front.png", "--json").stdout)
    assert front[0]["divergence_urad"] < 16 and front[0]["duration_fs"] > 1.5 * min(
        row["duration_fs"] for row in front
    )
    for row in front[0], front[-1]:
        beam = ued.track({name: row[name] for name in site.knobs})
        assert (beam.divergence_urad, beam.duration_fs) == pytest.approx(
            (row["divergence_urad"], row["duration_fs"]), rel=0.05
        )
    assert (tmp_path / "front.png").read_bytes().startswith(b"\x89PNG")

"""The commands that speak Channel Access, as real processes against the real IOC."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from truth import judge

import ued_autotune as ued
from ioc_sim.machine import SimulatedMachine


def assert_refused(done, message):
    assert done.returncode == 2
    said = [line for line in done.stderr.splitlines() if not line.startswith(" 1 start")]
    assert len(said) == 1 and message in said[0], done.stderr


def knobs_of(simulator):
    with ued.connect(simulator.site) as session:
        return session.knobs()


def test_the_demo_tunes_and_reports(cli, site):
    done = cli("demo", "--seed", 730, "--json")
    assert done.returncode == 0, done.stderr
    run, machine = json.loads(done.stdout), SimulatedMachine(site, 730)
    assert judge(machine, machine.as_left_by_operator(), run["knobs"])["tuned"]
    assert run["after"]["divergence_urad"] == pytest.approx(
        run["truth_after"]["divergence_urad"], rel=0.05
    )
    page = (Path(run["run"]) / "report.html").read_text()
    assert page.count('src="data:image/png') == 2 and "href=" not in page


def test_no_ioc_is_one_message(cli, tmp_path):
    assert_refused(cli("tune"), "no IOC answers")
    assert json.loads(cli("tune", "--json").stdout)["outcome"] == "refused"
    assert not list(tmp_path.iterdir())


def test_refusals_move_nothing(cli, tmp_path):
    (tmp_path / "site.toml").write_text(
        'mode = "control"\nprefix = "SIM:UED:"\npermit_pvs = ["VACUUM:OK"]'
    )
    (tmp_path / "new.toml").write_text('prefix = "SIM:UED:"')
    with ued.Simulator(seed=731) as simulator:
        start = knobs_of(simulator)
        assert_refused(cli("tune", "--site", "site.toml"), "no such PV: SIM:UED:VACUUM:OK")
        assert_refused(cli("tune", "--site", "new.toml"), "observe mode")
        assert_refused(cli("tune", "--site", "gone.toml"), "gone.toml")
        assert_refused(cli("tune", "--want", "energy_mev=5"), "cannot be reached")
        assert knobs_of(simulator) == start


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_restores_and_after_a_kill_restore_does(cli, how):
    with ued.Simulator(seed=732, rate_hz=30) as simulator:
        start = knobs_of(simulator)
        with cli("tune", "--json", "--out", "run", wait=False) as process:
            assert any(line.startswith(" 2 ") for line in process.stderr)
            process.send_signal(how)
            output = process.communicate(timeout=60)[0]
        if how == signal.SIGKILL:
            assert knobs_of(simulator) != start
            assert cli("restore", "run").returncode == 0
        else:
            assert (process.returncode, json.loads(output)["outcome"]) == (1, "restored")
        assert knobs_of(simulator) == start


def test_an_ioc_that_dies_midway_ends_the_run_with_an_archive(tmp_path):
    with ued.Simulator(seed=733) as simulator:
        run = ued.tune(
            simulator.site,
            out=tmp_path,
            tell=lambda line: line.startswith(" 2 ") and simulator.stop(),
        )
    assert run.outcome == "best_effort" and "SIM:UED:" in run.reason
    assert ued.load_run(tmp_path).knobs == run.visits[1].knobs


def test_help_loads_no_heavy_library():
    code = "import sys, ued_autotune.cli; print({'numpy', 'torch', 'numba', 'epics'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

"""Each adapter in its real package, over the real daemon."""

import math
import os
import subprocess
import sys

import pytest
from live import get, served

import ued_autotune as ued

BADGER_RUN = """
import math, multiprocessing, sys
from badger.settings import init_settings
init_settings().write_value("BADGER_PLUGIN_ROOT", sys.argv[1])
from badger.environment import instantiate_env
from badger.factory import get_env

def run(value):
    made = instantiate_env(*get_env("ued_autotune"))
    made.reset_environment()
    made.set_variables({"laser_x_um": value})
    has_beam = made.get_observables(["energy_mev"])["energy_mev"] > 2
    print(made.get_variables(["laser_x_um"]), has_beam, flush=True)

if __name__ == "__main__":
    assert get_env("ued_autotune")[1]["variables"][0] == {"laser_x_um": [-200, 200]}
    for value in (11.0, math.nan):
        child = multiprocessing.get_context(sys.argv[2]).Process(target=run, args=[value])
        child.start()
        child.join()
    run(12.0)
    assert "ued_autotune" not in sys.modules  # Badger's Python does not have it
    child = multiprocessing.get_context(sys.argv[2]).Process(target=run, args=[13.0])
    child.start()
    child.join()
"""
BLUESKY_RUN = """
from bluesky import RunEngine
from bluesky.plan_stubs import mv
from bluesky.plans import count
from bluesky.utils import FailedStatus
from ued_autotune.adapters.ophyd import UedBeam

beam, events, RE = UedBeam.of(), [], RunEngine()
beam.wait_for_connection(timeout=10)
RE(count([beam], 5), lambda name, document: name == "event" and events.append(document["data"]))
assert len({each["beam_frame"] for each in events}) == 5, events
assert all(abs(each["beam_energy_mev"] - 3.03) < 0.1 for each in events), events
try:
    RE(mv(beam, "energy_mev=9"))
except FailedStatus as error:
    print(error.__cause__)
"""


@pytest.fixture(scope="module")
def live():
    with served(seed=790) as running:
        yield running


def python(tmp_path, code, *arguments):
    (tmp_path / "script.py").write_text(code)
    line = [sys.executable, "script.py", *map(str, arguments)]
    return subprocess.run(
        line,
        cwd=tmp_path,
        env=os.environ | {"HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=200,
    )


def test_any_xopt_generator_moves_through_our_guard(live):
    from xopt import VOCS, Xopt
    from xopt.generators import RandomGenerator

    from ued_autotune.adapters.xopt import evaluator

    narrow = VOCS(variables={"laser_x_um": [-20, 20]}, objectives={"divergence_urad": "MINIMIZE"})
    with ued.connect() as session, session.control():
        run = Xopt(generator=RandomGenerator(vocs=narrow), evaluator=evaluator(session, 5))
        run.step()
        with pytest.raises(ued.RefusedError):
            evaluator(session).function({"solenoid_rel": math.nan})
    (row,) = run.data.to_dict("records")
    assert row["laser_x_um"] == get("SIM:UED:LASER:X_RBV")["value"]
    assert row["divergence_urad"] == pytest.approx(
        get("SIM:UED:TRUTH:divergence_urad")["value"], rel=0.1
    )


def test_a_bluesky_plan_records_each_shot_and_learns_of_a_refusal(live, tmp_path):
    done = python(tmp_path, BLUESKY_RUN)
    assert "cannot be reached" in done.stdout, done.stderr


def test_badger_loads_the_plugin_and_its_child_processes_write_through_the_guard(live, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "ued_autotune.adapters.badger", tmp_path / "plugins"], check=True
    )
    (tmp_path / ".config").mkdir()
    done = python(tmp_path, BADGER_RUN, tmp_path / "plugins", "fork")
    assert [line for line in done.stdout.splitlines() if "laser" in line] == [
        f"{{'laser_x_um': {x}}} True" for x in (11.0, 12.0, 13.0)
    ], done.stderr
    assert "laser_x_um = nan is outside its limits" in done.stderr

import os
import re
import subprocess
import sys
from pathlib import Path

import facility
import pytest
from live import served

import ued_autotune as ued
from ioc_sim.in_process import InProcessHardware
from ioc_sim.machine import SimulatedMachine
from ued_autotune.core.goal import Goal
from ued_autotune.machine.supervisor import Supervisor
from ued_autotune.procedures.station import Station
from ued_autotune.procedures.tune import Tuning

ROOT = Path(__file__).parents[2]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run(code, folder):
    line, home = [sys.executable, "-c", code], {"HOME": str(folder)}
    return subprocess.check_output(line, cwd=folder, env=os.environ | home, text=True)


def test_the_scripts_run(tmp_path):
    with_machine, without, *_ = examples("scripting.md", "python")
    assert "reached" in run(with_machine, tmp_path) and (tmp_path / "scan.csv").exists()
    assert float(run(without, tmp_path).split()[-1]) == pytest.approx(12.5, rel=1e-3)


def test_the_adapters_examples_run(tmp_path):
    *_, plan, optimisation = examples("scripting.md", "python")
    with served(seed=791):
        assert run(optimisation, tmp_path).startswith("reached")
        assert run(plan, tmp_path).count("'beam_status': 'ok'") == 5


def test_the_site_example_loads(tmp_path):
    (tmp_path / "site.toml").write_text(examples("site-file.md", "toml")[0])
    assert ued.load_site(tmp_path / "site.toml").sample.thickness_nm == 20


@pytest.mark.timeout(420)
def test_the_guide_to_your_own_machine_ends_tuned(tmp_path):
    assert facility.first_half_hour(tmp_path, short=True, seed=5)[0]["tuned"]
    # This machine starts where the camera is blind to the laser's place, and that is no optimum.
    machine = SimulatedMachine(ued.load_site(tmp_path / "machine.toml"), 14)
    site, hardware = ued.load_site(tmp_path / "site.toml"), InProcessHardware(machine, rate_hz=360)
    (tmp_path / "data" / "learned.json").unlink()
    Tuning(Station(site, hardware, Supervisor("control")), Goal.of(site)).execute(
        tmp_path / "14", False
    )
    assert machine.truth(hardware.set).peak_width_urad < 15


def test_every_link_between_pages_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in anchors, f"{page.name}: {anchor}"

import csv
import io
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import ued_autotune as ued

HEADER = "name;laser_x_um;laser_y_um;laser_sigma_um;gun_amplitude_rel;gun_phase_deg;solenoid_rel\n"


def rows(done):
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader(io.StringIO(done.stdout)))


def test_from_knobs_to_a_frame_and_back(cli, tmp_path, knobs):
    (tmp_path / "in.csv").write_text(HEADER + "good;20;-10;50;0;20;0,182\nlost;0;0;50;0;-60;0,18\n")
    good, lost = rows(cli("track", "in.csv", "--particles-out", "bunches"))
    assert float(good["divergence_urad"]) == pytest.approx(ued.track(knobs).divergence_urad)
    assert (lost["name"], lost["status"], lost["energy_mev"]) == ("lost", "beam lost", "")

    rows(cli("diffract", "--particles-in", "bunches/row-00001.h5", "-o", "1.tif"))
    rows(cli("diffract", "--charge-pc", 0, "-o", "2.tif"))
    rows(cli("diagnose", "1.tif", "2.tif", "-o", "beams.csv"))
    seen, empty = json.loads(cli("infer", "beams.csv", "--json").stdout)
    assert seen["divergence_urad"] == pytest.approx(float(good["divergence_urad"]), rel=0.05)
    again = ued.track({name: seen.get(name, value) for name, value in knobs.items()})
    assert again.divergence_urad == pytest.approx(seen["divergence_urad"], rel=0.04)
    assert (empty["status"], empty["solenoid_rel"]) == ("no beam", None)


def test_the_table_of_intensities(cli):
    table = rows(cli("diffract", "--elastic", "--table", "--zone", 1, 1, 0, "--tilt-mrad", -1, 0.5))
    assert list(table[0]) == ["h", "k", "l", "intensity"]
    assert sum(float(row["intensity"]) for row in table) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("track gone.csv", "gone.csv: No such file"),
        ("track in.csv", "in.csv, row 2: laser_sigma_um must be above 0"),
        ("track in.csv -o in.csv", "is an input too"),
        ("diagnose gone.tif", "gone.tif: no such file"),
        ("diffract --cif gone.cif --table", "no such file"),
        ("diffract --thickness-nm -1", "thickness_nm"),
        ("infer in.csv", "no beam property"),
        ("sim --rate 1000", "the rate must be"),
    ],
)
def test_bad_input_is_one_message_and_exit_2(cli, tmp_path, line, message):
    (tmp_path / "in.csv").write_text(HEADER + "bad;0;0;-5;0;20;0.18\n")
    done = cli(*line.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert len(done.stderr.splitlines()) == 1 and message in done.stderr


def test_the_wheel_holds_every_file_of_the_packages(tmp_path):
    root, junk = (
        Path(__file__).parents[2],
        shutil.ignore_patterns(".*", "__pycache__", "build", "runs", "*.egg-info"),
    )
    shutil.copytree(root, tmp_path / "source", ignore=junk)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", "..", "."],
        cwd=tmp_path / "source",
        check=True,
        capture_output=True,
    )
    packed = {
        name
        for name in zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
        if "dist-info" not in name
    }
    packages = [
        tmp_path / "source" / name
        for name in ("ued_autotune", "ioc_sim", "models/ued_models", "gui/ued_panel")
    ]
    assert packed == {
        str(path.relative_to(each.parent))
        for each in packages
        for path in each.rglob("*")
        if path.is_file()
    }

"""Files that a released version wrote. They must open, whole, in every later one: never remake them."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import ued_autotune as ued
from ued_autotune.archive.journal import read_journal
from ued_autotune.archive.report import write_report
from ued_autotune.archive.shot_records import read_records
from ued_autotune.archive.site_data import setup_knobs
from ued_autotune.core.site import revised
from ued_autotune.physics.diffraction.detector import open_pixels
from ued_autotune.tuning.machine_model import MachineModel
from ued_autotune.tuning.memory import recalled_belief
from ued_models.dataset import joined, read_parts
from ued_models.gts.model import GtsModel

STORED = Path(__file__).with_name("version_1")


def test_a_run_and_its_journal():
    run, events = ued.load_run(STORED / "run"), read_journal(STORED / "run" / "journal.jsonl")
    assert (run.outcome, run.visits[0].frame.shape) == ("reached", (256, 256))
    assert run.before.divergence_urad > 100 > 20 > run.after.divergence_urad
    assert (events[0]["knobs"], events[-1]["knobs"]) == (run.visits[0].knobs, run.knobs)


def test_a_site_with_its_model_and_a_dataset():
    site, columns = ued.load_site(STORED / "site.toml"), joined(read_parts(STORED / "dataset"))
    predicted = GtsModel(site).predict(np.column_stack([columns[name] for name in site.knobs]))
    assert (site.camera.blur_urad, len(columns["status"])) == (10, 5)
    assert predicted["energy_mev"] == pytest.approx(columns["energy_mev"], rel=1e-3)


def test_an_std_model_is_shown_the_fit_that_it_was_trained_on(site, knobs):
    bunch = next(ued.track_many([knobs | {"solenoid_rel": 0.167, "laser_sigma_um": 150}]))
    found = ued.diagnose(ued.diffract(bunch), revised(site, models=STORED / "std_model"))
    truth = bunch.beam()
    assert truth.divergence_urad > 120
    assert found.divergence_urad == pytest.approx(truth.divergence_urad, rel=0.04)


def test_a_later_version_is_refused_by_name(tmp_path):
    later = shutil.copytree(STORED, tmp_path / "later")
    with h5py.File(later / "run" / "run.h5", "r+") as file:
        file.attrs["version"] = 99
    for name in ("dataset/dataset.json", "models/gts.json", "run/journal.jsonl"):
        (later / name).write_text(json.dumps({"version": 99}) + "\n")
    for kind, read in {
        "run": lambda: ued.load_run(later / "run"),
        "journal": lambda: read_journal(later / "run" / "journal.jsonl"),
        "dataset": lambda: list(read_parts(later / "dataset")),
        "model": lambda: GtsModel(ued.load_site(later / "site.toml")),
    }.items():
        with pytest.raises(ued.InputError, match=f"{kind} format version 99"):
            read()


def test_names_stay_text_in_the_report(tmp_path):
    run = ued.load_run(STORED / "run")
    run.site = "<script>alert(1)</script>"
    write_report(run, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page


def test_what_a_site_kept_with_release_0_2():
    folder = STORED.with_name("release_0_2")
    site = ued.load_site(folder / "site.toml")
    assert (
        site.camera.pixel_urad == pytest.approx(50, rel=0.01)
        and not open_pixels(site.camera)[32, 32]
    )
    assert setup_knobs(site, "night")["solenoid_rel"] == 0.182
    assert ued.load_scan(folder / "scan").table().column("laser_x_um").tolist() == [-10, 10]
    assert read_records(folder / "data" / "shots", {7})[7][0].energy_mev == pytest.approx(
        3, abs=0.1
    )
    gts = GtsModel(site)
    assert (gts.card["version"], gts.card["method"]) == (2, "adapted")
    assert gts.beam_at(setup_knobs(site, "night"))["energy_mev"] == pytest.approx(
        3.0541304, rel=1e-6
    )
    assert (
        len(
            recalled_belief(folder / "data" / "learned.json", gts, MachineModel(gts).size, 0.0).mean
        )
        > 7
    )
    assert read_journal(folder / "data" / "misfits.jsonl")[0]["misfit"] > 0

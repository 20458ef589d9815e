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

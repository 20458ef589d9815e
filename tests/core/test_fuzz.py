"""Damaged copies of good files give a value or a message: never another exception, nor a hang."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ued_autotune as ued
from ued_autotune.archive.journal import read_journal
from ued_autotune.archive.shot_records import read_records
from ued_autotune.archive.site_data import setup_knobs
from ued_autotune.core.errors import InputError
from ued_autotune.core.goal import Goal
from ued_autotune.core.imaging import Sample
from ued_autotune.physics.diffraction.crystal import load_crystal
from ued_models.gts.model import GtsModel

ROOT = Path(__file__).parents[2]
EXAMPLE, STORED = ROOT / "examples" / "second-facility", ROOT / "tests" / "stored" / "release_0_2"
JUNK = ["", "0", "-1", "1e999", "nan", "0,5", '""', "[]", "{}", "null", "?", "\n", "\0", "9" * 5000]
EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.sampled_from(JUNK)), min_size=1, max_size=2)


def damaged(text, edits):
    words = re.findall(r'"[^"\n]*"|[\w.+-]+|\W', text)
    places = [n for n, word in enumerate(words) if not word.isspace()]
    for place, junk in edits:
        words[places[place * 7919 % len(places)]] = junk
    return "".join(words)


def site_in(folder):
    return ued.load_site(folder / "site.toml")


READERS = {
    (EXAMPLE, "site.toml"): site_in,
    (EXAMPLE, "gold.cif"): lambda folder: load_crystal(Sample(cif=folder / "gold.cif")),
    (STORED, "calibration/calibration.toml"): site_in,
    (STORED, "scan/scan.json"): lambda folder: ued.load_scan(folder / "scan").table(),
    (STORED, "scan/points.jsonl"): lambda folder: ued.load_scan(folder / "scan").table(),
    (STORED, "scan/journal.jsonl"): lambda folder: read_journal(folder / "scan/journal.jsonl"),
    (STORED, "data/setups.json"): lambda folder: setup_knobs(site_in(folder), "night"),
    (STORED, "data/shots/*.csv"): lambda folder: read_records(folder / "data/shots", {7}),
    (STORED, "data/models/gts/*/gts.json"): lambda folder: GtsModel(site_in(folder)),
}


@pytest.mark.parametrize(("source", "name"), READERS, ids=[name for _, name in READERS])
def test_a_damaged_file_gives_a_value_or_a_message(tmp_path, source, name):
    folder, read = shutil.copytree(source, tmp_path / "copy"), READERS[source, name]
    (path,) = folder.glob(name)
    good, refusals = path.read_text(), []
    assert read(folder)

    @settings(max_examples=150)
    @given(EDITS)
    def read_damaged(edits):
        path.write_text(damaged(good, edits))
        try:
            read(folder)
        except InputError as error:
            refusals.append(str(error))

    read_damaged()
    assert len(refusals) > 30


@given(EDITS)
def test_a_damaged_goal_gives_one_within_the_limits_or_a_message(site, edits):
    text = "brightest energy_mev = 3.05 , duration_fs = .. 300 solenoid_rel = 0.17 .. 0.19"
    with suppress(InputError):
        for name, low, high in Goal.parse(site, damaged(text, edits)).knob_limits:
            assert site.knobs[name].allows(low) and site.knobs[name].allows(high)


@pytest.mark.parametrize(
    "change",
    [str.upper, lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n").replace(" 4", "\t4")],
)
def test_a_cif_as_people_save_it(tmp_path, change):
    (tmp_path / "a.cif").write_bytes(change((EXAMPLE / "gold.cif").read_text()).encode())
    (gold,) = load_crystal(Sample(cif=tmp_path / "a.cif")).species
    assert (len(gold.positions), gold.debye_waller_angstrom2) == (4, pytest.approx(0.62))


def test_a_decimal_comma_in_a_cif_is_not_taken_for_a_missing_value(tmp_path):
    (tmp_path / "a.cif").write_text((EXAMPLE / "gold.cif").read_text().replace("0.62", "0,62"))
    with pytest.raises(InputError, match="B_iso_or_equiv = 0,62 is not a number"):
        load_crystal(Sample(cif=tmp_path / "a.cif"))

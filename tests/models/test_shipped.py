import shutil

import numpy as np
import pytest

import ued_autotune as ued
from ued_autotune.core.parallel import no_progress
from ued_autotune.core.site import revised
from ued_autotune.diagnostics.diagnoser import Diagnoser
from ued_models.gts.model import GtsModel
from ued_models.gts.recipe import GtsRecipe
from ued_models.std.recipe import training_recipe
from ued_models.std.train import draw_examples, train_std
from ued_models.store import SHIPPED
from ued_models.training import Trainer


def test_the_weights_are_small():
    assert 0 < sum(path.stat().st_size for path in SHIPPED.iterdir()) < 10e6


def test_the_forward_network_follows_the_tracker_on_new_settings(site, gts):
    runs = GtsRecipe(site, 50, seed=901).make_part(0)
    predicted, good = (
        gts.predict(np.column_stack([runs[name] for name in site.knobs])),
        runs["transmission"] > 0.98,
    )
    for name, tolerance in (
        ("divergence_urad", 0.015),
        ("energy_mev", 3e-4),
        ("duration_fs", 0.03),
    ):
        assert np.sqrt(np.mean((predicted[name] / runs[name] - 1)[good] ** 2)) < tolerance


def test_a_model_for_another_beamline_or_range_is_refused(site):
    with pytest.raises(ued.InputError, match="another beamline"):
        GtsModel(revised(site, beamline=revised(site.beamline, sample_z_m=1.5)))
    wider = site.knobs | {"solenoid_rel": revised(site.knobs["solenoid_rel"], limits=(0.1, 0.3))}
    with pytest.raises(ued.InputError, match="range of solenoid_rel"):
        GtsModel(revised(site, knobs=wider))


def test_damaged_weights_are_refused(site, tmp_path):
    shutil.copy(SHIPPED / "gts.json", tmp_path)
    (tmp_path / "gts.safetensors").write_bytes(
        (SHIPPED / "gts.safetensors").read_bytes()[:-4] + b"oops"
    )
    with pytest.raises(ued.InputError, match="not the ones"):
        GtsModel(revised(site, models=tmp_path))


def test_even_a_briefly_trained_std_model_reads_a_gaussian_beam(site, tmp_path):
    recipe = training_recipe(site, 1500, 5)
    card = train_std(recipe, draw_examples(recipe, 1, no_progress), tmp_path, Trainer(), epochs=40)
    diagnoser = Diagnoser(revised(site, models=tmp_path))
    assert diagnoser.card["id"] == card["id"]
    assert diagnoser(
        ued.diffract(ued.GaussianBeam(50, 0, 40, 40))
    ).pointing_x_urad == pytest.approx(50, abs=2)

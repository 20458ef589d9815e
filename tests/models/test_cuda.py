"""Training on a GPU gives as good a model as on the CPU, and one that needs no GPU."""

import numpy as np
import pytest
import torch

from ued_autotune.core.parallel import no_progress
from ued_autotune.core.site import revised
from ued_autotune.diagnostics.diagnoser import Diagnoser
from ued_autotune.physics.tracking.tracker import Resolution
from ued_models import store
from ued_models.dataset import build_dataset
from ued_models.gts.model import GtsModel
from ued_models.gts.recipe import GtsRecipe
from ued_models.gts.train import tracked_columns, train_gts
from ued_models.std.recipe import training_recipe
from ued_models.std.train import draw_examples, train_std
from ued_models.training import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")


@pytest.fixture(scope="module")
def runs(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    build_dataset(GtsRecipe(site, 2000, 3, Resolution(particles=500)), folder)
    return tracked_columns(site, folder)


def test_gts_uses_the_gpu_and_is_as_good_as_from_the_cpu(site, runs, gts, knobs, tmp_path):
    on_cpu = train_gts(site, *runs, tmp_path, Trainer(device="cpu"), 150)["test_errors"]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    on_gpu = train_gts(site, *runs, tmp_path, Trainer(), 150)["test_errors"]
    assert torch.cuda.max_memory_allocated() > before
    assert np.median([on_gpu[name] / on_cpu[name] for name in on_cpu]) < 1.3
    assert GtsModel(revised(site, models=tmp_path)).beam_at(knobs)["energy_mev"] == pytest.approx(
        gts.beam_at(knobs)["energy_mev"], rel=0.003
    )


@pytest.mark.parametrize("devices", [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_an_interrupted_training_goes_on_with_either(site, runs, tmp_path, monkeypatch, devices):
    monkeypatch.setattr("ued_models.training._CHECKPOINT_EVERY_S", 0)
    epochs = []

    def interrupt(what, done, total):
        if done == 20:
            raise KeyboardInterrupt

    first = Trainer(0, interrupt, tmp_path, device=devices[0])
    with pytest.raises(KeyboardInterrupt):
        train_gts(site, *runs, tmp_path, first, 40)
    second = Trainer(0, lambda what, done, total: epochs.append(done), tmp_path, device=devices[1])
    train_gts(site, *runs, tmp_path, second, 40)
    curve = second.curves["GTS forward"]
    assert epochs[0] == 21 and curve[-1][1] < curve[19][1]


def test_std_is_as_good_as_from_the_cpu(site, renderer, tmp_path):
    recipe, start = training_recipe(site, 3000, 5), store.read_model_in(store.SHIPPED, "std")[1]
    examples = draw_examples(recipe, None, no_progress)
    on_cpu, on_gpu = (
        train_std(recipe, examples, tmp_path, Trainer(device=device), 9, start)["test_losses"]
        for device in ("cpu", "cuda")
    )
    assert on_gpu == pytest.approx(on_cpu, rel=0.1, abs=0.01)
    diagnoser = Diagnoser(site, tmp_path)
    ratios = [
        diagnoser(frame).divergence_x_urad / label.divergence_x_urad
        for label, frame in training_recipe(site, 100, 6).frames(0, renderer)
    ]
    assert np.nanmedian(np.abs(np.array(ratios) - 1)) < 0.04

import os
import signal
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ued_autotune.core.errors import InputError
from ued_autotune.core.site import revised
from ued_autotune.physics.tracking.tracker import Resolution
from ued_models.dataset import build_dataset, count_failed, joined, latin_hypercube, read_parts
from ued_models.gts.recipe import GtsRecipe
from ued_models.std.recipe import StdRecipe

ROWS, ROUGH = 600, Resolution(particles=200)


def assert_same(folder, other):
    np.testing.assert_equal(joined(read_parts(folder)), joined(read_parts(other)))


def wait_for_a_part(folder):
    deadline = time.monotonic() + 120
    while not list(folder.glob("part-*")):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def on_one_core(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gts")
    build_dataset(GtsRecipe(site, ROWS, 3, ROUGH), folder, workers=1)
    return folder


@given(st.integers(1, 300), st.integers(0, 2**32))
def test_a_hypercube_has_one_point_in_every_slice(total, seed):
    parts = [
        latin_hypercube(range(total)[start : start + 50], total, 3, seed)
        for start in range(0, total, 50)
    ]
    assert (np.arange(total) == np.sort((np.vstack(parts) * total).astype(int), axis=0).T).all()


def test_a_killed_run_on_two_cores_resumes_to_the_same_data(cli, tmp_path, on_one_core):
    line = (
        "dataset",
        "gts",
        "--rows",
        ROWS,
        "--seed",
        3,
        "--particles",
        200,
        "--workers",
        2,
        "-o",
        "set",
    )
    with cli(*line, wait=False) as process:
        wait_for_a_part(tmp_path / "set")
        process.kill()
        process.communicate(timeout=30)  # returns only once the workers have gone too
    with pytest.raises(InputError, match="unfinished"):
        count_failed(tmp_path / "set")
    assert cli(*line).returncode == 0
    assert_same(tmp_path / "set", on_one_core)


def test_a_cluster_that_loses_a_worker_gives_the_same_data(site, tmp_path, on_one_core):
    from distributed import Client, LocalCluster

    options = {
        "host": "127.0.0.1",
        "scheduler_port": 0,
        "dashboard_address": None,
        "threads_per_worker": 1,
    }
    with (
        LocalCluster(n_workers=2, local_directory=tmp_path, **options) as cluster,
        Client(cluster) as client,
    ):
        victim, parts_at_kill = next(iter(client.run(os.getpid).values())), []

        def kill_midway():
            wait_for_a_part(tmp_path / "set")
            os.kill(victim, signal.SIGKILL)
            parts_at_kill.append(len(list((tmp_path / "set").glob("part-*"))))

        threading.Thread(target=kill_midway).start()
        build_dataset(
            GtsRecipe(site, ROWS, 3, ROUGH), tmp_path / "set", scheduler=cluster.scheduler_address
        )
    assert 0 < parts_at_kill[0] < ROWS / 50
    assert_same(tmp_path / "set", on_one_core)


def test_failed_runs_keep_their_rows(site, tmp_path):
    knobs = site.knobs | {"gun_phase_deg": revised(site.knobs["gun_phase_deg"], limits=(-60, 60))}
    build_dataset(GtsRecipe(revised(site, knobs=knobs), 20, 0, ROUGH), tmp_path, workers=1)
    columns = joined(read_parts(tmp_path))
    assert len(columns["status"]) == 20 > count_failed(tmp_path) > 5
    assert set(columns["status"][columns["gun_phase_deg"] < -5]) == {"beam lost"}


def test_another_recipe_never_mixes_into_a_dataset(site, on_one_core):
    with pytest.raises(InputError, match="another seed"):
        build_dataset(GtsRecipe(site, ROWS, 4, ROUGH), on_one_core)


def test_frames_carry_the_labels_of_their_beams(site, diagnoser, tmp_path):
    for workers in (1, 2):
        build_dataset(
            StdRecipe(site, 130, 900, tracked_share=0.5), tmp_path / str(workers), workers
        )
    assert_same(tmp_path / "1", tmp_path / "2")
    columns = joined(read_parts(tmp_path / "1"))
    found = np.array([diagnoser(frame).divergence_x_urad for frame in columns["frames"]])
    assert columns["tracked"].sum() == 30
    assert np.nanmedian(np.abs(found / columns["divergence_x_urad"] - 1)[columns["tracked"]]) < 0.04


def test_training_makes_a_model_that_its_site_then_uses(site, on_one_core, knobs, tmp_path):
    from ued_autotune import track
    from ued_models.gts.model import GtsModel
    from ued_models.gts.train import tracked_columns, train_gts
    from ued_models.training import Trainer

    card = train_gts(site, *tracked_columns(site, on_one_core), tmp_path, Trainer(), epochs=150)
    model = GtsModel(revised(site, models=tmp_path))
    assert model.card["id"] == card["id"]
    assert model.predict(np.array([list(knobs.values())]))["energy_mev"][0] == pytest.approx(
        track(knobs).energy_mev, rel=0.01
    )

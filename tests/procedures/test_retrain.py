import numpy as np
import pytest

import ued_autotune as ued
from ioc_sim.in_process import InProcessHardware
from ioc_sim.machine import SimulatedMachine
from ued_autotune.archive.scans import Plan, Scan
from ued_autotune.core.site import revised
from ued_autotune.procedures import models
from ued_autotune.procedures.retrain import _track
from ued_autotune.procedures.station import Station
from ued_autotune.procedures.teach import measure_lessons
from ued_autotune.procedures.tune import Tuning
from ued_autotune.tuning.adaptation import Adapter
from ued_autotune.tuning.due import gts_due
from ued_models.gts.model import GtsModel


def in_use(site, stage):
    return next(
        row["id"] for row in models.list_models(site) if row["current"] and row["stage"] == stage
    )


def test_a_few_chosen_settings_adapt_the_model_to_a_machine_far_from_it(site):
    machine = SimulatedMachine(site, 721, error_scale=2.0)
    hardware = InProcessHardware(machine)
    start, shipped = hardware.setpoints(), in_use(site, "gts")
    scan = measure_lessons(Station(site, hardware), 24, lambda *_: None)
    assert len(scan.beams) == 24 and hardware.set == start
    result = ued.retrain("gts", site)
    assert result.is_in_use and in_use(site, "gts") == result.id
    knobs = ued.infer(
        {"divergence_urad": 40, "energy_mev": 3.0, "pointing_x_urad": 50, "pointing_y_urad": 0},
        site,
    )
    truth = machine.truth(start | {name: knobs[name] for name in site.tuned_knobs})
    assert (truth.divergence_urad, truth.pointing_x_urad) == pytest.approx((40, 50), abs=10)
    assert truth.energy_mev == pytest.approx(3.0, rel=1e-3)

    again = ued.retrain("gts", site, seed=1)  # it has nothing new to learn
    assert not again.is_in_use and in_use(site, "gts") == result.id
    models.roll_back(site, "gts")
    assert in_use(site, "gts") == shipped
    models.use(site, "gts", result.id)
    assert GtsModel(site).card["settings"] >= 20


def test_the_papers_way_needs_only_recorded_data(site, gts, knobs, tmp_path, monkeypatch):
    monkeypatch.setattr("ued_autotune.procedures.retrain._STEPS_ON_RECORDS", 300)
    points = [
        dict(zip(site.knobs, row, strict=True))
        for row in Adapter(gts).useful_settings(knobs, 260).tolist()
    ]
    scan = Scan(Plan(site.prefix, knobs, points, list(range(260)), 1, 0.0), tmp_path)
    scan.save_plan()
    for index, point in enumerate(points):
        scan.add(index, _track(site, point).beam, 0.0)
    result = ued.retrain("gts", site, method="paper", data=[tmp_path])
    errors = {row["error"]: row["new"] for row in result.comparison}
    assert errors["energy_rel"] < 3e-3 and result.loss_curves.exists()
    assert not result.is_in_use  # these data are the shipped model's own simulation
    models.use(site, "gts", result.id)
    assert np.isnan(GtsModel(site).beam_at(knobs)["duration_fs"])


def test_a_new_beamline_survives_an_interruption_and_its_model_fits_no_other(site):
    longer, rows = revised(site, beamline=revised(site.beamline, sample_z_m=1.6)), []

    def interrupt(what, done, total):
        if done == 200:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ued.retrain("gts", longer, rows=500, workers=1, progress=interrupt)
    result = ued.retrain(
        "gts", longer, rows=500, workers=1, progress=lambda what, done, total: rows.append(done)
    )
    assert rows[0] == 200 and result.is_in_use
    assert {row["error"]: row["new"] for row in result.comparison}["peak_width_rel"] < 0.3
    with pytest.raises(ued.InputError, match="another beamline"):
        GtsModel(site)
    with pytest.raises(ued.InputError, match="another beamline"):
        models.roll_back(longer, "gts")


def test_an_std_model_serves_only_the_camera_that_it_was_made_for(site, monkeypatch):
    monkeypatch.setattr("ued_autotune.procedures.retrain_std._TEST_PARTS", 1)
    blurred = revised(site, camera=revised(site.camera, blur_urad=20))
    result = ued.retrain("std", blurred, rows=600, workers=1)
    models.use(blurred, "std", result.id)
    assert ued.diagnose(ued.diffract(site=blurred), blurred).divergence_urad == pytest.approx(
        18, rel=0.1
    )
    with pytest.raises(ued.InputError, match="another sample or camera"):
        ued.diagnose(ued.diffract(), site)


def test_it_notices_a_machine_beyond_the_models_range(site, gts, tmp_path):
    machine = SimulatedMachine(site, 722)
    machine._error_sigmas["solenoid_rel"] = 5.0
    start = machine.as_left_by_operator()
    assert not gts_due(site, gts.card["id"])
    Tuning(Station(site, InProcessHardware(machine, start)), ued.Goal()).execute(tmp_path, False)
    assert "solenoid_rel is further" in gts_due(site, gts.card["id"])[0]

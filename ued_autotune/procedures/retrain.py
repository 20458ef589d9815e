"""New GTS models: from the beamline file, adapted to recorded settings, or from those alone."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from ued_autotune.archive.runs import ARCHIVE, PLAN, load_run
from ued_autotune.archive.scans import load_scan
from ued_autotune.archive.site_data import history
from ued_autotune.core.beam import MEASURED, SEEN, Beam
from ued_autotune.core.beamline import CHARGE
from ued_autotune.core.errors import InputError
from ued_autotune.core.history import Visit
from ued_autotune.core.parallel import Progress, no_progress, run_jobs
from ued_autotune.core.site import Site, revised
from ued_autotune.physics.tracking.tracker import Resolution, Tracker
from ued_autotune.procedures.models import why_unfit
from ued_autotune.procedures.succession import Retrained, succeed, workshop
from ued_autotune.tuning.adaptation import Adapter, misses
from ued_models import store
from ued_models.dataset import build_dataset
from ued_models.gts.model import GtsModel
from ued_models.gts.ranges import control_ranges
from ued_models.gts.recipe import GtsRecipe

SIMULATED_ROWS = 14_000
_FEWEST_VISITS, _HELD_OUT_SHARE = 8, 0.2
_RECENT_S = 86_400.0
_STEPS, _STEPS_ON_RECORDS = 20_000, 6_000
_CORRECTING_RUNS, _TEST_RUNS = 70, 20


def recorded_visits(site: Site, folders: Iterable[Path] = ()) -> list[Visit]:
    """Settings with a good beam: in these scans and runs, or else in the site's last day of them."""
    folders = list(folders)
    if not folders:
        runs = [
            (time_s, path.parent)
            for kind, time_s, path in history(site)
            if kind in ("tune", "scan")
        ]
        folders = [folder for time_s, folder in runs if time_s > runs[0][0] - _RECENT_S]
        folders = [
            each
            for each in dict.fromkeys(folders)
            if (each / PLAN).exists() or (each / ARCHIVE).exists()
        ]
    visits = []
    for folder in folders:
        found = (load_scan(folder) if (folder / PLAN).exists() else load_run(folder)).visits
        if found and found[0].knobs.keys() != site.knobs.keys():
            raise InputError(f"{folder}: its knobs are not this site's")
        visits += [
            Visit({k: v.knobs[k] for k in site.knobs}, v.beam, v.frames, v.time_s)
            for v in found
            if v.beam.ok
        ]
    return visits


def _split(visits: Sequence[Visit], seed: int) -> tuple[list[Visit], list[Visit]]:
    """For training, and held out."""
    if len(visits) < _FEWEST_VISITS:
        raise InputError(
            f"retraining needs at least {_FEWEST_VISITS} recorded settings with a good beam, and has"
            f" {len(visits)}; measure some with `retrain gts --measure 60`"
        )
    shuffled = [visits[n] for n in np.random.default_rng(seed).permutation(len(visits))]
    held = min(math.ceil(_HELD_OUT_SHARE * len(visits)), 500)
    return shuffled[held:], shuffled[:held]


def _current_misses(site: Site, held_out: Sequence[Visit]) -> dict[str, float] | None:
    with suppress(InputError):
        return misses(GtsModel(site), held_out)
    return None


def simulated_model(site: Site, progress: Progress = no_progress) -> GtsModel:
    """The model of the site's beamline file, as it was before any adapting. It is made if need be."""
    for folder in (store.current_folder(site, "gts"), *store.kept_models(site, "gts").values()):
        if not why_unfit(site, "gts", folder) and not (model := GtsModel(site, folder)).unpredicted:
            return model.adapted(None)
    simulate_gts(site, progress=progress)
    return GtsModel(site)


def adapt_gts(
    site: Site, data: Iterable[Path] = (), seed: int = 0, progress: Progress = no_progress
) -> Retrained:
    """The simulated beamline, with its calibration and smooth bends fitted to the recorded settings."""
    visits = recorded_visits(site, data)
    (training, held_out), base = _split(visits, seed), simulated_model(site, progress)
    adapter = Adapter(base)
    progress("fitting", 0, 2)
    adapter.fit(training)
    new = misses(base.adapted(adapter.model.adaptation(adapter.machine)), held_out)
    progress("fitting", 1, 2)
    adapter.fit(visits)  # now that the method has been judged, it may use every setting
    progress("fitting", 2, 2)
    model = base.adapted(adapter.model.adaptation(adapter.machine))
    card = base.card | {
        "method": "adapted",
        "site": site.name,
        "seed": seed,
        "settings": len(visits),
    }
    with workshop(site, "gts", "adapted") as folder:
        store.save_model(folder, "gts", model.weights, card | {"held_out_errors": new})
        return succeed(
            site,
            "gts",
            folder,
            _current_misses(site, held_out),
            new,
            f"{len(held_out)} recorded settings",
        )


def learn_gts(
    site: Site, data: Iterable[Path] = (), seed: int = 0, progress: Progress = no_progress
) -> Retrained:
    """The paper's way: both networks from the recorded settings alone."""
    from ued_models.gts.train import train_gts
    from ued_models.training import Trainer, epochs_for

    training, held_out = _split(recorded_visits(site, data), seed)
    columns = site.controls({k: np.array([v.knobs[k] for v in training]) for k in site.knobs})
    columns = {
        name: np.broadcast_to(values, len(training)).copy() for name, values in columns.items()
    }
    for name in SEEN if site.camera.r11 else {*SEEN, *MEASURED}:
        values = [
            math.nan if name == SEEN[-1] and v.beam.is_bound(name) else getattr(v.beam, name)
            for v in training
        ]
        columns[name] = np.array(values)
    signal = np.array([visit.beam.signal_rel for visit in training])
    signal /= np.median(signal)
    columns["transmission"] = np.where(signal > 0.9, 1.0, signal)
    index = {
        "stage": "gts",
        "rows": len(training),
        "beamline": site.beamline.fingerprint(),
        "ranges": control_ranges(site),
    }
    with workshop(site, "gts", f"machine {seed} {training[0].knobs} {len(training)}") as folder:
        trainer = Trainer(seed, progress, folder)
        epochs, facts = epochs_for(_STEPS_ON_RECORDS, len(training)), {"method": "machine data"}
        train_gts(site, index, columns, folder, trainer, epochs, facts | {"is_round": False})
        new, old = misses(GtsModel(site, folder), held_out), _current_misses(site, held_out)
        return succeed(
            site, "gts", folder, old, new, f"{len(held_out)} recorded settings", trainer.curves
        )


def simulate_gts(
    site: Site,
    rows: int = SIMULATED_ROWS,
    seed: int = 0,
    workers: int | None = None,
    progress: Progress = no_progress,
) -> Retrained:
    """From the beamline file alone: r–z runs, corrected by a few 3D ones where the beam is not round."""
    from ued_models.gts.train import tracked_columns, train_gts
    from ued_models.training import Trainer, epochs_for

    rounded = revised(site, beamline=site.beamline.made_round())
    recipe = GtsRecipe(rounded, rows, seed, Resolution("rz"))
    with workshop(site, "gts", f"{site.beamline.fingerprint()} {recipe.describe()}") as folder:
        build_dataset(recipe, folder / "runs", workers, progress=progress)
        index, columns = tracked_columns(rounded, folder / "runs")
        index["beamline"], trainer = site.beamline.fingerprint(), Trainer(seed, progress, folder)
        epochs = epochs_for(_STEPS * rows // SIMULATED_ROWS, rows)
        train_gts(rounded, index, columns, folder, trainer, epochs, {"method": "simulation"})
        adapter = Adapter(model := GtsModel(site, folder), calibration=False)
        needs_3d = Tracker(site.beamline).solver == "3d"
        runs = _tracked(
            adapter,
            _TEST_RUNS + _CORRECTING_RUNS * needs_3d * rows // SIMULATED_ROWS,
            workers,
            progress,
        )
        if len(runs) > _TEST_RUNS:
            adapter.fit(runs[_TEST_RUNS:])
            model = model.adapted(adapter.model.adaptation(adapter.machine), "correction")
            store.save_model(folder, "gts", model.weights, model.card)
        # The machine is the judge where it has been measured: an adapted model is not lost to this one.
        held_out, what = runs[:_TEST_RUNS], "new tracker runs"
        if len(recorded := recorded_visits(site)) >= _FEWEST_VISITS:
            held_out, what = recorded, "recorded settings"
        old, new = _current_misses(site, held_out), misses(model, held_out)
        return succeed(site, "gts", folder, old, new, f"{len(held_out)} {what}", trainer.curves)


def _tracked(adapter: Adapter, count: int, workers: int | None, progress: Progress) -> list[Visit]:
    site, visits = adapter.model.gts.site, []
    home = {
        k: spec.value_for(site.beamline.fixed_controls[CHARGE]) for k, spec in site.knobs.items()
    }
    settings = [
        dict(zip(site.knobs, row, strict=True))
        for row in adapter.useful_settings(home, count).tolist()
    ]
    for done, visit in enumerate(run_jobs(partial(_track, site), settings, workers), 1):
        progress("checking runs", done, count)
        visits += [visit] * visit.beam.ok
    return visits


def _track(site: Site, knobs: dict[str, float]) -> Visit:
    lever = site.camera.r11_per_r12
    truth = Tracker(site.beamline).track(site.controls(knobs)).beam(lever)
    seen = {name: getattr(truth, name) for name in SEEN} | {"signal_rel": truth.transmission}
    for axis in "xy":
        seen[f"pointing_{axis}_urad"] += lever * getattr(truth, f"position_{axis}_um")
    return Visit(knobs, Beam(truth.status, **seen, **{f"{name}_err": 0.0 for name in seen}), 0, 0.0)  # type: ignore[arg-type]

import csv

import h5py
import numpy as np
import pytest

import ued_autotune as ued
from ued_autotune import GaussianBeam

SHOTS = 60


@pytest.fixture(scope="module")
def run(renderer, tmp_path_factory):
    """Shots with the paper's jitter and 0.5% in energy. Odd ones are pumped; 7 is empty, 8 is wide."""
    rng, folder = np.random.default_rng(910), tmp_path_factory.mktemp("shots")
    beams = [
        GaussianBeam(*rng.normal(0, 36, 2), energy_mev=rng.normal(3, 0.015)) for _ in range(SHOTS)
    ]
    beams[7:9] = GaussianBeam(charge_pc=0), GaussianBeam(0, 0, 60, 60)
    np.save(
        folder / "frames.npy",
        [renderer.frame(beam, rng, 0.2 * (n % 2)) for n, beam in enumerate(beams)],
    )
    rows = [f"{n};{('-1,5', '2,0')[n % 2]};=x{n}" for n in reversed(range(SHOTS))]
    (folder / "table.csv").write_text("\n".join(["Monday's run", "Frame;Delay (ps);note", *rows]))
    return folder


def test_a_summed_peak_is_as_sharp_as_one_shot_and_no_count_is_lost(run):
    result = ued.sort([run / "frames.npy"], keep={"divergence_urad": "..30"}, energy_mev=3.0)
    kept = [not shot["dropped"] for shot in result.shots]
    assert result.sums.patterns.sum() + result.sums.spilled.sum() == pytest.approx(
        (np.load(run / "frames.npy")[kept] - 100.0).sum(), rel=1e-9
    )
    mean, single = (
        ued.diagnose(frame)
        for frame in (result.sums.patterns[0] / sum(kept) + 100, np.load(run / "frames.npy")[0])
    )
    assert 1 < mean.coarse_width_urad / single.coarse_width_urad < 1.05
    assert (mean.pointing_x_urad, mean.pointing_y_urad) == pytest.approx((0, 0), abs=0.1)
    assert mean.energy_mev == pytest.approx(3, rel=5e-5) and mean.energy_spread_rel < 2.5e-3
    assert result.sums.coverage[0, 200, 200] == pytest.approx(sum(kept), rel=1e-3)


def test_the_command_bins_by_a_column_of_the_table(cli, run, tmp_path):
    done = cli(
        "sort",
        run / "frames.npy",
        "--table",
        run / "table.csv",
        "--by",
        "delay_ps",
        "--keep",
        "divergence_urad=..30",
        "-o",
        "out",
    )
    assert done.returncode == 0, done.stderr
    with h5py.File(tmp_path / "out" / "sorted.h5") as file:
        assert (list(file["labels"]), list(file["shots"])) == ([-1.5, 2.0], [29, 29])
        off, on = file["patterns"][:, 195:207, 195:207].sum(axis=(1, 2))
    assert on / off == pytest.approx(0.8, abs=0.01)
    with (tmp_path / "out" / "shots.csv").open() as file:
        shots = list(csv.DictReader(file))
    assert [(shot["bin"], shot["dropped"]) for shot in shots[6:10]] == [
        ("0", ""),
        ("", "no beam"),
        ("", "divergence_urad outside -inf..30"),
        ("1", ""),
    ]
    assert shots[0]["note"] == "'=x0"


def test_even_bins_of_a_beam_property(run):
    result = ued.sort([run / "frames.npy"], by="energy_mev", bins=3)
    by_bin = [[shot["energy_mev"] for shot in result.shots if shot["bin"] == n] for n in range(3)]
    assert max(by_bin[0]) < min(by_bin[1]) <= max(by_bin[1]) < min(by_bin[2])
    assert (
        list(map(len, by_bin)) == list(result.sums.shots) and result.sums.shots.sum() == SHOTS - 1
    )


def test_a_table_that_does_not_fit_the_frames_is_refused(run, tmp_path):
    (tmp_path / "short.csv").write_text("delay_ps\n1\n2\n")
    with pytest.raises(ued.InputError, match="2 rows are not one for each"):
        ued.sort([run / "frames.npy"], table=tmp_path / "short.csv", by="delay_ps")
    with pytest.raises(ued.InputError, match="did you mean 'delay_ps'"):
        ued.sort([run / "frames.npy"], table=run / "table.csv", by="delay")

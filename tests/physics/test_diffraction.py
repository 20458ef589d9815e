import csv
import itertools

import numpy as np
import pytest
from scipy.linalg import expm

import ued_autotune as ued
from ued_autotune.core.imaging import Sample
from ued_autotune.core.units import lorentz_factor, wavelength_angstrom
from ued_autotune.physics.diffraction.bloch import BlochSolver
from ued_autotune.physics.diffraction.crystal import load_crystal
from ued_autotune.physics.diffraction.intensity_table import IntensityTable

TOLERANCE_BY_THICKNESS = {10: 0.02, 20: 0.05, 40: 0.05, 80: 0.10}


def test_every_case_agrees_with_abtem(reference):
    with (reference / "diffraction" / "bloch.csv").open() as file:
        rows = list(csv.reader(file))[1:]
    assert rows
    for (crystal, _, energy, thickness, *tilt), group in itertools.groupby(
        rows, lambda row: row[:6]
    ):
        expected = {tuple(map(int, row[6:9])): float(row[9]) for row in group}
        cif = reference / "diffraction" / f"{crystal}.cif"
        found = ued.intensities(
            float(energy),
            tuple(map(float, tilt)),
            cif=cif,
            thickness_nm=float(thickness),
            absorption=False,
        )
        residual = sum(abs(found[hkl] - value) for hkl, value in expected.items()) / sum(
            expected.values()
        )
        assert residual <= TOLERANCE_BY_THICKNESS[int(thickness)]


@pytest.mark.parametrize("zone", [(0, 0, 1), (1, 1, 1), (1, -2, 3)])
def test_the_expansion_is_the_structure_matrix_exponential(zone):
    sample = Sample(zone=zone, thickness_nm=60)
    solver, wavelength = BlochSolver(sample, 2.5), wavelength_angstrom(2.5)
    g, coupling = solver.g_per_angstrom, wavelength * lorentz_factor(2.5)
    differences = (solver.hkl[:, None] - solver.hkl).reshape(-1, 3)
    crystal = load_crystal(sample)
    elastic, absorptive = crystal.structure_factors(differences)
    is_kept = np.linalg.norm(crystal.vectors(differences), axis=1) <= 2.5
    matrix = (is_kept * (coupling * elastic + 1j * coupling**2 * absorptive)).reshape(len(g), -1)
    matrix += np.diag(2 * np.pi * (-g @ [1e-3, -2e-3] - wavelength * (g**2).sum(axis=1) / 2))
    assert not (solver.hkl @ zone).any()
    assert solver.intensities(np.array([[1, -2, 2.5]]))[0] == pytest.approx(
        np.abs(expm(600j * matrix)[:, 0]) ** 2, abs=2e-5
    )


def test_only_absorption_loses_electrons():
    assert sum(ued.intensities(absorption=False).values()) == pytest.approx(1, abs=1e-4)
    thin, thick = (sum(ued.intensities(thickness_nm=nm).values()) for nm in (10, 40))
    assert 0.99 > thin > thick > 0.7


def test_the_measured_cifs_load_with_their_symmetry(reference):
    folder = reference / "measured" / "cif"
    atoms = {"Au": 4, "Si": 8, "Cr": 2, "vo2-m1": 12, "C": 4, "2H-MoS2": 6, "SrTiO3-Tausonite": 5}
    for cif in folder.glob("*.cif"):
        count = sum(len(each.positions) for each in load_crystal(Sample(cif=cif)).species)
        assert count == atoms[cif.stem] if cif.stem in atoms else count in (2, 6)
        assert sum(ued.intensities(cif=cif, absorption=False).values()) == pytest.approx(
            1, abs=1e-3
        )
    silicon = ued.intensities(cif=folder / "Si.cif")
    assert silicon[2, 0, 0] < 1e-6 < 0.005 < silicon[2, 2, 0]


def test_the_table_gives_what_the_solver_does():
    solver = BlochSolver(Sample(thickness_nm=40), g_max_per_angstrom=3.75)
    states = np.random.default_rng(0).uniform([-2, -2, 2.4], [2, 2, 3.4], (5, 3))
    table = IntensityTable(solver, np.array([-2, -2, 2.4]), np.array([2, 2, 3.4]), 21)
    assert table(states) == pytest.approx(solver.intensities(states)[:, :21], abs=1e-3)


def test_a_mosaic_is_the_mean_over_its_tilts():
    solver, (offsets, weights) = (
        BlochSolver(Sample(thickness_nm=20)),
        np.polynomial.hermite_e.hermegauss(15),
    )
    states = np.array([(0.5 + 2 * x, 2 * y, 3.0) for x in offsets for y in offsets])
    expected = np.outer(weights, weights).ravel() @ solver.intensities(states) / weights.sum() ** 2
    found = list(ued.intensities(3.0, (0.5, 0), thickness_nm=20, mosaic_mrad=2).values())
    assert found[:21] == pytest.approx(expected[:21], abs=5e-4)


def test_thin_rings_are_kinematic():
    rings, crystal = ued.intensities(polycrystalline=True, thickness_nm=0.1), load_crystal(Sample())
    found = next(value for hkl, value in rings.items() if sorted(np.abs(hkl)) == [0, 1, 1])
    phase = (
        wavelength_angstrom(3.0)
        * lorentz_factor(3.0)
        * abs(crystal.structure_factors(np.array([[1, 1, 0]]))[0][0])
    )
    assert found == pytest.approx(12 * phase**2 / (2 * 2**0.5 / 3.905), rel=2e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [("hello", "not a valid CIF"), ("data_x\n_cell_length_a 4\n", "0 structures")],
)
def test_a_bad_cif_is_named(tmp_path, text, message):
    (tmp_path / "x.cif").write_text(text)
    with pytest.raises(ued.InputError, match=rf"x\.cif: .*{message}"):
        ued.intensities(cif=tmp_path / "x.cif")

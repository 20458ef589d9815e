"""A crystal from its CIF, and its structure factors for electrons."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import gemmi
import numpy as np

from ued_autotune.core.errors import InputError
from ued_autotune.core.files import read_text
from ued_autotune.core.imaging import Sample
from ued_autotune.core.units import Array

MOST_REFLECTIONS = 200_000
_LARGEST_CIF_BYTES = 32 * 2**20
_NUMERIC_TAG = re.compile(
    r"_(cell_(length|angle)|atom_site_(aniso_)?(fract|occupancy|[ub]_))", re.I
)


@dataclass(frozen=True)
class Species:
    """Atoms with one scattering factor, f(g) = Σ a exp(−b g²/4), and one Debye–Waller B."""

    a_angstrom: Array
    b_angstrom2: Array
    debye_waller_angstrom2: float
    positions: Array
    occupancies: Array

    def elastic(self, g2: Array) -> Array:
        widths = (self.b_angstrom2 + self.debye_waller_angstrom2) / 4
        return np.exp(-np.outer(g2, widths)) @ self.a_angstrom

    def absorptive(self, g2: Array) -> Array:
        """Thermal diffuse loss of an Einstein solid: half the variance of the atom's phase shift."""
        pairs = np.outer(self.a_angstrom, self.a_angstrom).ravel()

        def squared(widths: Array) -> Array:
            total = np.add.outer(widths, widths).ravel()
            joint = np.outer(widths, widths).ravel() / total
            return np.exp(-np.outer(g2, joint)) @ (pairs * math.pi / total)

        still, thermal = self.b_angstrom2 / 4, self.debye_waller_angstrom2 / 4
        return (squared(still) * np.exp(-thermal * g2) - squared(still + thermal)) / 2


@dataclass(frozen=True)
class Crystal:
    axes_angstrom: Array  # rows: a, b and c
    species: tuple[Species, ...]

    @property
    def volume_angstrom3(self) -> float:
        return abs(float(np.linalg.det(self.axes_angstrom)))

    def vectors(self, hkl: Array) -> Array:
        """Reciprocal vectors in 1/Å, without a factor 2π."""
        return hkl @ np.linalg.inv(self.axes_angstrom).T

    def structure_factors(self, hkl: Array) -> tuple[Array, Array]:
        """Elastic and absorptive ones per volume, to be multiplied by γλ and (γλ)²."""
        g2 = (self.vectors(hkl) ** 2).sum(axis=1)
        elastic, absorptive = np.zeros((2, len(hkl)), complex)
        for each in self.species:
            phases = sum(
                occupancy * np.exp(-2j * np.pi * (hkl @ position))
                for position, occupancy in zip(each.positions, each.occupancies, strict=True)
            )
            elastic += each.elastic(g2) * phases
            absorptive += each.absorptive(g2) * phases
        return elastic / self.volume_angstrom3, absorptive / self.volume_angstrom3

    def zone_basis(self, zone: tuple[int, int, int]) -> Array:
        """The two shortest reflections that generate all those with h u + k v + l w = 0."""
        rows, rest = np.eye(3, dtype=int), np.array(zone)
        while np.count_nonzero(rest) > 1:  # Euclid's algorithm, carried out on the rows too
            small, large = sorted(np.flatnonzero(rest), key=lambda i: abs(rest[i]))[:2]
            times = rest[large] // rest[small]
            rest[large] -= times * rest[small]
            rows[large] -= times * rows[small]
        basis = rows[rest == 0]
        while True:  # Lagrange's reduction
            basis = basis[np.argsort(np.linalg.norm(self.vectors(basis), axis=1), kind="stable")]
            short, long = self.vectors(basis)
            times = round(float(short @ long / (short @ short)) * (1 - 1e-9))
            if not times:
                return basis
            basis[1] -= times * basis[0]

    def beam_frame(self, zone: tuple[int, int, int], rotation_deg: float) -> Array:
        """The x and y axes, for z along the zone and x along the first cell axis not parallel to it."""
        z = np.array(zone) @ self.axes_angstrom
        z = z / np.linalg.norm(z)
        axis = self.axes_angstrom[0 if zone[1] or zone[2] else 1]
        x = axis - (axis @ z) * z
        x /= np.linalg.norm(x)
        return rotation(rotation_deg) @ np.array([x, np.cross(z, x)])


def rotation(angle_deg: float) -> Array:
    cos, sin = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
    return np.array([[cos, -sin], [sin, cos]])


def index_box(reach: Array) -> Array:
    """Every row of integers within ±reach."""
    reach = reach.astype(int)
    if np.prod(2.0 * reach + 1) > 8 * MOST_REFLECTIONS:
        raise InputError(
            f"this cell and zone axis need more than the limit of {MOST_REFLECTIONS:,} reflections"
        )
    return np.indices(tuple(2 * reach + 1)).reshape(len(reach), -1).T - reach


def load_crystal(sample: Sample) -> Crystal:
    structure = _read_structure(sample.cif)
    groups: dict[tuple[str, float], list[gemmi.SmallStructure.Site]] = {}
    for site in structure.get_all_unit_cell_sites():
        if site.element.atomic_number == 0 or site.element.c4322 is None:
            raise InputError(f"{sample.cif}: no scattering factor for the atom {site.label!r}")
        if not all(map(math.isfinite, [*site.fract.tolist(), site.occ])):
            raise InputError(f"{sample.cif}: the atom {site.label!r} has no position or occupancy")
        u_angstrom2 = site.u_iso if site.u_iso > 0 else structure.cell.calculate_u_eq(site.aniso)
        b = 8 * math.pi**2 * u_angstrom2 if u_angstrom2 > 0 else sample.default_b_angstrom2
        groups.setdefault((site.element.name, b), []).append(site)
    species = tuple(
        Species(
            np.array(sites[0].element.c4322.a),
            np.array(sites[0].element.c4322.b),
            b,
            np.array([site.fract.tolist() for site in sites]),
            np.array([site.occ for site in sites]),
        )
        for (_, b), sites in groups.items()
    )
    return Crystal(np.array(structure.cell.orth.mat.tolist()).T, species)


def _check_numbers(block: gemmi.cif.Block) -> None:
    """gemmi would take a number that it cannot read, such as 0,62, for one that is not given."""
    for item in block:
        for tag in item.loop.tags if item.loop else (item.pair or ())[:1]:
            for value in block.find_values(tag) if _NUMERIC_TAG.match(tag) else ():
                if not gemmi.cif.is_null(value) and math.isnan(gemmi.cif.as_number(value)):
                    raise ValueError(f"{tag} = {value} is not a number with a decimal point")


def _read_structure(path: Path) -> gemmi.SmallStructure:
    try:
        blocks = gemmi.cif.read_string(read_text(path, _LARGEST_CIF_BYTES))
        for block in blocks:
            _check_numbers(block)
        found = [gemmi.make_small_structure_from_block(block) for block in blocks]
    except (ValueError, RuntimeError) as error:
        raise InputError(f"{path}: not a valid CIF: {error}") from None
    found = [structure for structure in found if len(structure.sites)]
    if len(found) != 1:
        raise InputError(
            f"{path}: holds {len(found)} structures with atom sites, where one is needed"
        )
    if not (found[0].cell.is_crystal() and found[0].cell.volume > 0):
        raise InputError(f"{path}: the cell's lengths and angles are missing or impossible")
    if found[0].spacegroup is None and not found[0].symops:
        raise InputError(f"{path}: names no known space group, and lists no symmetry operations")
    return found[0]

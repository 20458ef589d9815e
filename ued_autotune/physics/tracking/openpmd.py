"""Particles in and out as openPMD-beamphysics HDF5."""

from pathlib import Path

import h5py
import numpy as np

from ued_autotune.core.errors import InputError
from ued_autotune.core.files import whole_file
from ued_autotune.core.units import ELECTRON_EV, ELECTRONS_PER_PC, LIGHT_M_PER_S, Array
from ued_autotune.physics.tracking.bunch import FEWEST_PARTICLES, MOST_PARTICLES, Bunch

_EV_PER_C_SI = 1e-12 / ELECTRONS_PER_PC / LIGHT_M_PER_S
# Each record's unit in SI, and its powers of length, mass, time and current.
_UNITS = {
    "position": (1.0, (1, 0, 0, 0)),
    "momentum": (_EV_PER_C_SI, (1, 1, -1, 0)),
    "time": (1.0, (0, 0, 1, 0)),
    "weight": (1.0, (0, 0, 1, 1)),
    "particleStatus": (1.0, (0, 0, 0, 0)),
}
_AT_CATHODE, _ALIVE = 0, 1


def write_particles(path: Path, bunch: Bunch) -> None:
    components = {
        **{
            f"position/{k}": v
            for k, v in zip("xyz", (bunch.x_m, bunch.y_m, bunch.z_m), strict=True)
        },
        **{
            f"momentum/{k}": v * ELECTRON_EV
            for k, v in zip("xyz", (bunch.ux, bunch.uy, bunch.uz), strict=True)
        },
        "time": bunch.time_s,
        "weight": bunch.share * bunch.launched_pc * 1e-12,
        "particleStatus": np.full(len(bunch), _ALIVE),
    }
    header = {
        "openPMD": "2.0.0",
        "openPMDextension": "BeamPhysics;SpeciesType",
        "basePath": "/",
        "particlesPath": "particles",
    }
    with whole_file(path) as partial, h5py.File(partial, "w") as file:
        file.attrs.update({name: np.bytes_(text) for name, text in header.items()})
        group = file.create_group("particles/electron")
        group.attrs.update(speciesType=np.bytes_("electron"), numParticles=len(bunch))
        group.attrs.update(totalCharge=components["weight"].sum(), chargeUnitSI=1.0)
        for name, values in components.items():
            unit_si, powers = _UNITS[name.split("/")[0]]
            dataset = group.create_dataset(name, data=values)
            dataset.attrs.update(unitSI=unit_si, unitDimension=np.array([*powers, 0, 0, 0], float))


def read_particles(path: Path) -> Bunch:
    """The living electrons of the file's one bunch. Time 0 is when the RF has its set phase."""
    try:
        with h5py.File(path, "r") as file:
            group = _only_bunch(path, file)
            place = [_component(group, "position", axis) for axis in "xyz"]
            momentum = [_component(group, "momentum", axis) / ELECTRON_EV for axis in "xyz"]
            rows = np.array(
                [*place, *momentum, _component(group, "time"), np.abs(_component(group, "weight"))]
            )
            status = (
                _component(group, "particleStatus")
                if "particleStatus" in group
                else np.ones(rows.shape[1])
            )
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (OSError, KeyError, ValueError, TypeError) as error:
        raise InputError(f"{path}: not readable as openPMD-beamphysics: {error}") from None
    labels = np.flatnonzero(np.isin(status, (_AT_CATHODE, _ALIVE)))
    if (bad := labels[~np.isfinite(rows[:, labels]).all(axis=0) | (rows[2, labels] < 0)]).size:
        raise InputError(
            f"{path}: particle {bad[0]} is not finite, or lies behind the cathode (z < 0)"
        )
    if len(labels) < FEWEST_PARTICLES:
        raise InputError(
            f"{path}: {len(labels)} living particles; at least {FEWEST_PARTICLES} are needed"
        )
    x, y, z, ux, uy, uz, time_s, charge_c = rows[:, labels]
    share = charge_c / charge_c.sum() if charge_c.any() else np.full(len(x), 1 / len(x))
    return Bunch(x, y, z, ux, uy, uz, time_s, share, labels, float(charge_c.sum() * 1e12))


def _only_bunch(path: Path, file: h5py.File) -> h5py.Group:
    names = ["/"]
    file.visit(names.append)
    bunches = [
        file[name]
        for name in names
        if isinstance(file[name], h5py.Group) and "momentum" in file[name]
    ]
    if len(bunches) != 1:
        raise InputError(f"{path}: holds {len(bunches)} bunches, where one is needed")
    species = np.ravel(bunches[0].attrs.get("speciesType", "electron")).astype(str)[0]
    if species != "electron":
        raise InputError(f"{path}: holds {species}s, not electrons")
    return bunches[0]


def _component(group: h5py.Group, record: str, axis: str = "") -> Array:
    """In our unit for the record, with its offset. A group in a dataset's place holds a constant."""

    def values(name: str) -> Array:
        node = group[f"{name}/{axis}".rstrip("/")]
        is_constant = isinstance(node, h5py.Group)
        count = int(np.prod(node.attrs["shape"] if is_constant else node.shape))
        if count > MOST_PARTICLES:
            raise ValueError(f"more than the limit of {MOST_PARTICLES:,} particles")
        stored = np.full(count, node.attrs["value"]) if is_constant else node[()]
        return stored * (node.attrs.get("unitSI", _UNITS[record][0]) / _UNITS[record][0])

    has_offset = f"{record}Offset/{axis}".rstrip("/") in group
    return values(record) + (values(f"{record}Offset") if has_offset else 0.0)

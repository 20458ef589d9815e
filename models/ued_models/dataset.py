"""A dataset on disk: a folder with `dataset.json` and one HDF5 part for each batch of rows.

A part depends only on the recipe and its own number, and appears whole or not at all. So the
worker count does not matter, and a killed run resumes by making the parts that are missing.
"""

import json
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Protocol

import h5py
import numpy as np
from filelock import FileLock, Timeout

from ued_autotune.core.beam import OK
from ued_autotune.core.errors import InputError
from ued_autotune.core.files import read_json, whole_file, write_json
from ued_autotune.core.parallel import Progress, no_progress, run_jobs
from ued_autotune.core.units import Array

DATASET_FORMAT = 1
MOST_ROWS = 10_000_000
_INDEX = "dataset.json"


class Recipe(Protocol):
    rows_per_part: ClassVar[int]

    @property
    def rows(self) -> int: ...

    def describe(self) -> dict[str, Any]:
        """Everything that the data depend on."""

    def make_part(self, part: int) -> dict[str, Array]:
        """Columns by name. `status` says "ok", or why the row failed."""


def part_count(recipe: Recipe) -> int:
    return math.ceil(recipe.rows / recipe.rows_per_part)


def part_rows(recipe: Recipe, part: int) -> range:
    return range(recipe.rows)[part * recipe.rows_per_part : (part + 1) * recipe.rows_per_part]


def latin_hypercube(rows: range, total: int, columns: int, seed: int) -> Array:
    """Some rows of a Latin hypercube of `total` points in the unit cube, without making the rest."""
    bits = max(total - 1, 3).bit_length()
    mask, shift = np.uint64(2**bits - 1), np.uint64((bits + 1) // 2)
    points = np.empty((len(rows), columns))
    for column, keys in enumerate(np.random.default_rng(seed).integers(2**63, size=(columns, 6))):
        cells, pending = np.array(rows, np.uint64), np.ones(len(rows), bool)
        while pending.any():  # a shuffle of 2**bits cells, repeated until it lands below `total`
            for key in keys.astype(np.uint64):
                mixed = (cells[pending] * (key | np.uint64(1)) + (key >> np.uint64(32))) & mask
                cells[pending] = mixed ^ (mixed >> shift)
            pending = cells >= total
        points[:, column] = cells
    return (points + np.random.default_rng([seed, rows.start]).random(points.shape)) / total


def build_dataset(
    recipe: Recipe,
    folder: Path,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = no_progress,
) -> None:
    """Make the dataset in `folder`, or finish it."""
    if not 1 <= recipe.rows <= MOST_ROWS:
        raise InputError(f"a dataset has 1 to {MOST_ROWS:,} rows")
    index = {"version": DATASET_FORMAT, "parts": part_count(recipe), **recipe.describe()}
    _claim(folder, json.loads(json.dumps(index)))
    try:
        with FileLock(folder / ".lock", timeout=0):
            for stale in folder.glob(".*.partial.*"):
                stale.unlink()
            missing = [n for n in range(part_count(recipe)) if not _part_path(folder, n).exists()]
            done = recipe.rows - sum(len(part_rows(recipe, part)) for part in missing)
            progress("rows", done, recipe.rows)
            # A cluster's workers may not see this folder, so they send their parts back.
            work = recipe.make_part if scheduler else partial(_make_and_write, recipe, folder)
            results = run_jobs(work, missing, workers, scheduler)
            for part, columns in zip(missing, results, strict=True):
                if columns:
                    _write(folder, part, columns)
                done += len(part_rows(recipe, part))
                progress("rows", done, recipe.rows)
    except Timeout:
        raise InputError(f"{folder}: another process is making this dataset") from None


def read_index(folder: Path) -> dict[str, Any]:
    return read_json(folder / _INDEX, "dataset", DATASET_FORMAT)


def read_parts(folder: Path, names: list[str] | None = None) -> Iterator[dict[str, Array]]:
    for part in range(read_index(folder)["parts"]):
        if not _part_path(folder, part).exists():
            raise InputError(f"{folder}: unfinished; run the same dataset command again")
        with h5py.File(_part_path(folder, part), "r") as file:
            columns = {name: file[name][()] for name in names or file}
        yield {k: np.char.decode(v) if v.dtype.kind == "S" else v for k, v in columns.items()}


def count_failed(folder: Path) -> int:
    return sum(int((part["status"] != OK).sum()) for part in read_parts(folder, ["status"]))


def joined(parts: Iterator[dict[str, Array]]) -> dict[str, Array]:
    every = list(parts)
    names = [name for name in every[0] if all(name in part for part in every)]
    return {name: np.concatenate([part.pop(name) for part in every]) for name in names}


def _claim(folder: Path, index: dict[str, Any]) -> None:
    if (folder / _INDEX).exists():
        found = read_index(folder)
        if changed := [key for key in index if found.get(key) != index[key]]:
            raise InputError(f"{folder}: holds a dataset with another {' and '.join(changed)}")
        return
    if folder.exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise InputError(f"{folder}: exists, and is neither empty nor a dataset")
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / _INDEX, index)


def _part_path(folder: Path, part: int) -> Path:
    return folder / f"part-{part:06d}.h5"


def _make_and_write(recipe: Recipe, folder: Path, part: int) -> dict[str, Array]:
    _write(folder, part, recipe.make_part(part))
    return {}


def _write(folder: Path, part: int, columns: dict[str, Array]) -> None:
    with whole_file(_part_path(folder, part), sync=False) as path, h5py.File(path, "w") as file:
        for name, values in columns.items():
            file[name] = np.char.encode(values) if values.dtype.kind == "U" else values

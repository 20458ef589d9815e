"""Frames on disk: TIFF, NPY and HDF5, alone, stacked or in a folder. Read one at a time."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ued_autotune.core.errors import InputError
from ued_autotune.core.imaging import LARGEST_FRAME_PX
from ued_autotune.core.units import Array

_MAPPED_BYTES = 2**23
_AREA_DETECTOR_DATA = "entry/data/data"
_AREA_DETECTOR_NUMBERS = "entry/instrument/NDAttributes/NDArrayUniqueId"


class StoredFrame(NamedTuple):
    path: Path
    page: int
    pixels: Array


def frame_files(paths: Iterable[Path]) -> list[Path]:
    """The files named, with each folder replaced by its frame files in numerical order."""
    files = []
    for path in paths:
        if path.is_dir():
            found = [
                each
                for each in path.iterdir()
                if each.suffix.lower() in _READERS and not each.name.startswith(".")
            ]
            if not found:
                raise InputError(f"{path}: no {', '.join(_READERS)} files in this folder")
            files += sorted(found, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), p.name))
        elif not path.exists():
            raise InputError(f"{path}: no such file")
        elif path.suffix.lower() not in _READERS:
            raise InputError(f"{path}: not a frame file; expected {', '.join(_READERS)}")
        else:
            files.append(path)
    return files


def read_frames(paths: Iterable[Path]) -> Iterator[StoredFrame]:
    for path in frame_files(paths):
        page = -1
        try:
            for page, pixels in enumerate(_READERS[path.suffix.lower()](path)):
                yield StoredFrame(path, page, pixels)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except Exception as error:  # decoders report damage with many kinds of exception
            raise InputError(f"{path}: damaged, or not what its name says: {error}") from None
        if page < 0:
            raise InputError(f"{path}: holds no frames")


def frame_numbers(path: Path) -> list[int]:
    """The camera's own, which areaDetector keeps in its HDF5 files. Other files have none."""
    if _READERS[path.suffix.lower()] is not _read_hdf5:
        return []
    import h5py

    with h5py.File(path, "r") as file:
        return np.ravel(file.get(_AREA_DETECTOR_NUMBERS, [])).astype(int).tolist()


def _check(shape: tuple[int, ...], dtype: Any) -> None:
    if len(shape) >= 3 and shape[-1] <= 4:
        raise InputError("a colour image; frames must be greyscale")
    if len(shape) < 2 or np.dtype(dtype).kind not in "uif":
        raise InputError(f"not frames: shape {shape}, type {dtype}")
    if max(shape[-2:]) > LARGEST_FRAME_PX:
        raise InputError(
            f"frames of {shape[-2:]} pass the limit of {LARGEST_FRAME_PX} pixels a side"
        )


def _each_frame(stack: Any) -> Iterator[Array]:
    _check(stack.shape, stack.dtype)
    return (np.asarray(stack[index]) for index in np.ndindex(*stack.shape[:-2]))


def _each_mapped(mapped: Callable[[], Any]) -> Iterator[Array]:
    """A map's pages count as memory until it is closed, so it is opened afresh as it goes."""
    _check((stack := mapped()).shape, stack.dtype)
    per_map = max(_MAPPED_BYTES // (stack.itemsize * stack.shape[-1] * stack.shape[-2] + 1), 1)
    for count, index in enumerate(np.ndindex(*stack.shape[:-2]), 1):
        yield np.asarray(stack[index])
        stack = stack if count % per_map else mapped()


def _refuse_damage(record: logging.LogRecord) -> bool:
    """tifffile only logs a broken chain of pages, and goes on without the rest."""
    if record.levelno >= logging.ERROR:
        raise InputError(f"truncated or damaged: {record.getMessage()}")
    return False


def _read_tiff(path: Path) -> Iterator[Array]:
    import tifffile

    log = logging.getLogger("tifffile")
    log.addFilter(_refuse_damage)
    try:
        with tifffile.TiffFile(path) as tiff:
            if len(tiff.pages) == 1 and tiff.series[0].size > tiff.pages.first.size:
                # Large ImageJ stacks describe only their first page.
                yield from _each_mapped(lambda: tifffile.memmap(path, mode="r"))
                return
            for page in tiff.pages:
                _check(page.shape, page.dtype)
                yield from _each_frame(page.asarray())
    finally:
        log.removeFilter(_refuse_damage)


def _read_npy(path: Path) -> Iterator[Array]:
    return _each_mapped(lambda: np.load(path, mmap_mode="r", allow_pickle=False))


def _read_hdf5(path: Path) -> Iterator[Array]:
    import h5py

    with h5py.File(path, "r") as file:
        names = [_AREA_DETECTOR_DATA]
        if _AREA_DETECTOR_DATA not in file:
            names = []
            file.visit(names.append)
            names = [name for name in names if getattr(file[name], "ndim", 0) >= 2]
        if len(names) != 1:
            raise InputError(f"expected {_AREA_DETECTOR_DATA} or one image dataset, found {names}")
        yield from _each_frame(file[names[0]])


_READERS = {
    ".tif": _read_tiff,
    ".tiff": _read_tiff,
    ".npy": _read_npy,
    ".h5": _read_hdf5,
    ".hdf5": _read_hdf5,
    ".hdf": _read_hdf5,
    ".nxs": _read_hdf5,
}

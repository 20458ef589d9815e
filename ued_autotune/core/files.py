"""Reading users' text files, and writing outputs whole or not at all."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ued_autotune.core.errors import InputError, check_version

LARGEST_TEXT_BYTES = 256 * 2**20


def read_text(path: Path, largest_bytes: int = LARGEST_TEXT_BYTES) -> str:
    try:
        if path.stat().st_size > largest_bytes:
            raise InputError(f"{path}: larger than the limit of {largest_bytes >> 20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def read_json(path: Path, kind: str, version: int) -> dict[str, Any]:
    """One of our own stored formats."""
    try:
        stored = dict(json.loads(read_text(path)))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: damaged: {error}") from None
    check_version(path, kind, stored.get("version"), version)
    return stored


def write_json(path: Path, value: dict[str, Any]) -> None:
    with whole_file(path) as partial:
        partial.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def check_output(path: Path | None, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    if path is None:
        return
    if path.is_dir():
        raise InputError(f"{path}: is a folder")
    if not path.parent.is_dir():
        raise InputError(f"{path}: no such folder: {path.parent}")
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise InputError(f"{path}: is an input too; choose another output")


@contextmanager
def whole_file(path: Path, sync: bool = True) -> Iterator[Path]:
    """A path to write to, which becomes `path` only if the block succeeds."""
    if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
        yield path
        return
    path = path.resolve()
    partial = path.with_name(f".{os.getpid()}.partial.{path.name}")
    try:
        yield partial
        if sync:  # or a power cut could leave the name on an empty file
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

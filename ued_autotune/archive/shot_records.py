"""Each shot's properties by frame number, in CSV files that take turns within a limit on disk."""

import csv
import dataclasses
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path
from typing import Any, TextIO

from ued_autotune.core.beam import Beam
from ued_autotune.core.errors import InputError, check_version
from ued_autotune.core.history import Shot

RECORDS_FORMAT = 1
_TITLE = "# ued-autotune shots, version "
_FILES, _LARGEST_FILE_BYTES = 8, 2**26
_FLUSH_EVERY_S, _RETRY_S = 0.5, 10.0
_NUMBERS = [each.name for each in dataclasses.fields(Beam) if each.name != "status"]
_HEADER = f"{_TITLE}{RECORDS_FORMAT}\nnumber,time_s,pump_on,status,{','.join(_NUMBERS)}\n"
_ROW, _numbers_of = "%d,%.6f,%d,%s" + ",%.7g" * len(_NUMBERS) + "\n", attrgetter(*_NUMBERS)


class Recorder:
    """A full disk stops only the recording, for a while; `trouble` then says so."""

    def __init__(self, folder: Path, limit_mb: float) -> None:
        self._folder, self._limit_bytes = folder, limit_mb * 1e6
        self._file_bytes = min(self._limit_bytes / _FILES, _LARGEST_FILE_BYTES)
        self._file: TextIO | None = None
        self._written, self._due_s, self.trouble = 0, 0.0, ""
        self._lock = threading.RLock()

    def add(self, shot: Shot) -> None:
        (frame, beam), now_s = shot, time.monotonic()
        if not self._limit_bytes or (self.trouble and now_s < self._due_s):
            return
        line = _ROW % (frame.number, frame.time_s, frame.pump_on, beam.status, *_numbers_of(beam))
        with self._lock:
            try:
                if self._file is None or self._written + len(line) > self._file_bytes:
                    self._file = self._next_file()
                self._written += self._file.write(line)
                if now_s > self._due_s:
                    self._file.flush()
                    self._due_s, self.trouble = now_s + _FLUSH_EVERY_S, ""
            except OSError as error:
                self._due_s, self.trouble = (
                    now_s + _RETRY_S,
                    f"shots are not being recorded: {error}",
                )
                self.close()

    def _next_file(self) -> TextIO:
        self.close()
        self._folder.mkdir(parents=True, exist_ok=True)
        room = self._limit_bytes - self._file_bytes
        for path in sorted(self._folder.glob("shots-*.csv"), reverse=True):
            if (room := room - path.stat().st_size) < 0:
                path.unlink()
        file = (self._folder / f"shots-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.csv").open(
            "x", encoding="utf-8"
        )
        self._written = file.write(_HEADER)
        return file

    def close(self) -> None:
        with self._lock, suppress(OSError):
            file, self._file = self._file, None
            if file:
                file.close()


def read_records(path: Path, numbers: Collection[int]) -> dict[int, tuple[Beam, dict[str, Any]]]:
    """From a file or a folder of them: each wanted shot's beam, and its `time_s` and `pump_on`."""
    files, found = sorted(path.glob("shots-*.csv")) if path.is_dir() else [path], {}
    if not files:
        raise InputError(f"{path}: no records of shots in this folder")
    for file in files:
        try:
            with file.open(encoding="utf-8") as lines:
                if title := next(lines, ""):  # a full disk leaves an empty file
                    check_version(
                        file, "shot records", int(title.removeprefix(_TITLE)), RECORDS_FORMAT
                    )
                columns = next(lines, "").strip().split(",")
                wanted = (
                    each
                    for each in lines
                    if each[-1] == "\n" and int(each.partition(",")[0]) in numbers
                )
                for row in csv.DictReader(wanted, columns):
                    if (number := int(row["number"])) in found:
                        raise InputError(
                            f"{path}: frame number {number} was recorded twice, since the camera's"
                            " count began again; name the one file of records that is meant"
                        )
                    found[number] = (
                        _beam(row),
                        {"time_s": float(row["time_s"]), "pump_on": int(row["pump_on"])},
                    )
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{file}: not the daemon's records of shots: {error}") from None
    return found


def _beam(row: dict[str, str]) -> Beam:
    values: dict[str, Any] = {
        k: row[k] == "1" if k.endswith("is_bound") else float(row[k]) for k in _NUMBERS
    }
    return Beam(row["status"], **values)

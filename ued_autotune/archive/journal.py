"""A journal: a line of JSON for each event, on disk before the write that it announces."""

import json
import os
from pathlib import Path
from typing import Any

from ued_autotune.core.errors import InputError, check_version
from ued_autotune.core.files import read_text

JOURNAL_FORMAT = 1


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path

    def record(self, event: str, time_s: float, **facts: Any) -> None:
        line = json.dumps({"version": JOURNAL_FORMAT, "time_s": time_s, "event": event, **facts})
        with self.path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read(1) not in (b"", b"\n"):  # a full disk or a power cut left half a line
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
            file.write(line.encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())


def read_journal(path: Path) -> list[dict[str, Any]]:
    """Every whole line. A power cut can leave half of the last one, whose write never began."""
    try:
        events = [dict(json.loads(line)) for line in read_text(path).split("\n")[:-1]]
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: not a journal: {error}") from None
    for event in events:
        check_version(path, "journal", event.get("version"), JOURNAL_FORMAT)
    return events

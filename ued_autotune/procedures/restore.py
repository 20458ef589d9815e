"""Going back to where a run started, from its journal alone."""

from pathlib import Path

from ued_autotune.archive.journal import Journal, read_journal
from ued_autotune.archive.runs import JOURNAL
from ued_autotune.core.errors import InputError, RefusedError
from ued_autotune.core.site import Site
from ued_autotune.machine.guard import Guard
from ued_autotune.machine.hardware import Hardware


def restore_start(site: Site, hardware: Hardware, folder: Path) -> dict[str, float]:
    """The moves go into a journal of their own, so that the run's record stays as it was."""
    events = read_journal(folder / JOURNAL)
    if not events or events[0].get("event") != "start":
        raise InputError(f"{folder / JOURNAL}: does not begin with a starting setting")
    if events[0]["prefix"] != site.prefix or events[0]["knobs"].keys() != site.knobs.keys():
        raise RefusedError(
            f"{folder} is a run of another machine, with the prefix {events[0]['prefix']!r}"
        )
    guard = Guard(site, hardware)
    guard.begin(Journal(folder / f"restore-{JOURNAL}"))
    guard.move(events[0]["knobs"])
    guard.end()
    return guard.setting

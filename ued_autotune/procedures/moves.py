"""Plain moves: to given values, to a named setup, or back to where a run started."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ued_autotune.archive.journal import read_journal
from ued_autotune.archive.runs import JOURNAL, new_run_folder
from ued_autotune.archive.site_data import data_folder, setup_knobs
from ued_autotune.core.errors import InputError, MachineError, RefusedError
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.site import Site
from ued_autotune.machine.guard import Writer
from ued_autotune.procedures.station import Station
from ued_autotune.procedures.stopping import is_the_machines, wind_down


def own_folder(site: Site) -> Path:
    """For the journal of something that the user gave no folder for."""
    return new_run_folder(None, data_folder(site) / "runs")


@contextmanager
def controlling(
    station: Station, guard: Writer, kind: str, journal: Path | None = None
) -> Iterator[None]:
    """The block may move through `guard`. If it fails, the starting setting is put back."""
    journal = journal or own_folder(station.site) / JOURNAL
    guard.begin(kind, journal)
    try:
        yield
    except BaseException as error:
        stop = wind_down(guard, error, journal.parent, station.supervisor.tell)
        if is_the_machines(error):
            raise (type(error) if isinstance(error, MachineError) else MachineError)(
                stop.reason
            ) from error
        raise
    guard.end()


def move(
    station: Station, knobs: Knobs, kind: str = "move", journal: Path | None = None
) -> dict[str, float]:
    guard = station.guard()
    guard.limits.check_move(guard.setting, knobs)
    with controlling(station, guard, kind, journal):
        guard.move(knobs)
    return guard.setting


def restore(station: Station, place: str | Path) -> dict[str, float]:
    """`place` is a run's folder, or else the name of a setup."""
    site, folder = station.site, Path(place)
    if not folder.is_dir():
        return move(station, setup_knobs(site, str(place)), "restore")
    events = read_journal(folder / JOURNAL)
    if not events or events[0].get("event") != "start":
        raise InputError(f"{folder / JOURNAL}: does not begin with a starting setting")
    check_machine(site, events[0]["prefix"], events[0]["knobs"], folder)
    # The moves go into a journal of their own, so that the run's record stays as it was.
    return move(station, events[0]["knobs"], "restore", folder / f"restore-{JOURNAL}")


def check_machine(site: Site, prefix: str, knobs: Knobs, folder: Path) -> None:
    if prefix != site.prefix or knobs.keys() != site.knobs.keys():
        raise RefusedError(f"{folder} is a run of another machine, with the prefix {prefix!r}")

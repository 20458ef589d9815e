"""What is kept for a site between runs: its history, named setups, and what tuning has learned."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from ued_autotune.archive.journal import Journal, read_journal
from ued_autotune.core.errors import InputError, unknown_name
from ued_autotune.core.files import read_json, write_json
from ued_autotune.core.knobs import Knobs
from ued_autotune.core.loopback import daemon_address
from ued_autotune.core.site import Site

SETUPS_FORMAT = 1
_LONGEST_NAME = 80
_ENDINGS = ("end", "restored", "stopped")


def machine_identity(site: Site) -> str:
    """Simulators on different ports are different machines, although their PVs share names."""
    place: list[str] = []
    if site.loopback:
        addresses = set(os.environ.get("EPICS_CA_ADDR_LIST", "").split())
        place = sorted(each for each in addresses - {daemon_address(site)} if ":" in each)
        place.append(os.environ.get("EPICS_CA_SERVER_PORT", "5064"))
    names = [site.prefix + min(spec.pv for spec in site.knobs.values()), *place]
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:16]


def data_folder(site: Site) -> Path:
    if site.data:
        return site.data
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    name = re.sub(r"\W+", "-", site.name)[:40]
    return state / "ued-autotune" / f"{name}-{machine_identity(site)}"


def _writable(site: Site, name: str) -> Path:
    data_folder(site).mkdir(parents=True, exist_ok=True)
    return data_folder(site) / name


def note_in_history(site: Site, kind: str, journal: Path, time_s: float) -> None:
    with suppress(OSError):  # the run's own journal holds the way back
        Journal(_writable(site, "history.jsonl")).record(
            kind, time_s, journal=str(journal.resolve())
        )


def history(site: Site) -> Iterator[tuple[str, float, Path]]:
    """The kind, start time and journal of everything that has written, the newest first."""
    path = data_folder(site) / "history.jsonl"
    for event in reversed(read_journal(path) if path.exists() else []):
        if Path(event["journal"]).exists():
            yield event["event"], event["time_s"], Path(event["journal"])


def unfinished(site: Site) -> str:
    """Words on the latest writer, if it never ended: it is still at work, or was cut off."""
    try:
        kind, time_s, journal = next(history(site), ("", 0.0, Path()))
        events = read_journal(journal) if kind else []
    except (InputError, OSError) as error:  # this must not stand in the way of a restore
        return f"the site's history cannot be read: {error}"
    if not events or events[-1]["event"] in _ENDINGS:
        return ""
    when, folder = f"{datetime.fromtimestamp(time_s):%Y-%m-%d %H:%M:%S}", journal.parent
    resume = f"; to go on: ued-autotune scan --resume {folder}" * (kind == "scan")
    return (
        f"the {kind} of {when} was interrupted. To go back: ued-autotune restore {folder}{resume}"
    )


def setups(site: Site) -> dict[str, dict[str, Any]]:
    """By name: `knobs`, and the `time_s` at which they were saved."""
    path = data_folder(site) / "setups.json"
    return dict(read_json(path, "setups", SETUPS_FORMAT)["setups"]) if path.exists() else {}


def setup_knobs(site: Site, name: str) -> dict[str, float]:
    if name not in (known := setups(site)):
        raise InputError(unknown_name("setup or run folder", name, known))
    return dict(known[name]["knobs"])


def save_setup(site: Site, name: str, knobs: Knobs, time_s: float) -> None:
    if not (0 < len(name.strip()) <= _LONGEST_NAME and name.isprintable()):
        raise InputError(f"a setup's name is one line of 1 to {_LONGEST_NAME} characters")
    if name in (known := setups(site)):
        raise InputError(
            f"there is a setup called {name!r}; delete it first, or choose another name"
        )
    _write_setups(site, known | {name: {"knobs": dict(knobs), "time_s": time_s}})


def delete_setup(site: Site, name: str) -> None:
    setup_knobs(site, name)
    _write_setups(site, {key: each for key, each in setups(site).items() if key != name})


def _write_setups(site: Site, known: dict[str, dict[str, Any]]) -> None:
    write_json(_writable(site, "setups.json"), {"version": SETUPS_FORMAT, "setups": known})

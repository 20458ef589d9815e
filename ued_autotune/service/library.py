"""Past runs, setups and models, for a panel that cannot see the daemon's disk."""

import io
import itertools
from pathlib import Path
from typing import Any

from ued_autotune.archive.journal import read_journal
from ued_autotune.archive.rows import Rows
from ued_autotune.archive.runs import ARCHIVE, JOURNAL, PLAN, REPORT, load_run
from ued_autotune.archive.scans import load_scan
from ued_autotune.archive.site_data import history, setups
from ued_autotune.core.errors import InputError
from ued_autotune.core.files import read_text
from ued_autotune.core.site import Site
from ued_autotune.core.tables import write_csv
from ued_autotune.procedures.models import list_models

_RUNS_LISTED, _ROWS_SENT = 100, 2000


def _runs(site: Site) -> list[dict[str, Any]]:
    own = (each for each in history(site) if each[2].name == JOURNAL and each[0] != "lease")
    return [
        {"kind": kind, "time_s": time_s, "folder": str(journal.parent)}
        for kind, time_s, journal in itertools.islice(own, _RUNS_LISTED)
    ]


def catalogue(site: Site) -> dict[str, Any]:
    return {"runs": _runs(site), "setups": setups(site), "models": list_models(site)}


def known_folder(site: Site, folder: str) -> Path:
    """Clients may name only what the site's history has, never any path on this computer."""
    if not any(str(journal.parent) == folder for _, _, journal in history(site)):
        raise InputError(f"{folder} is not one of this site's runs")
    return Path(folder)


def _table(folder: Path) -> tuple[str, Rows]:
    if (folder / ARCHIVE).exists():
        run = load_run(folder)
        return f"{run.outcome.replace('_', ' ')}: {run.reason}", run.table()
    if (folder / PLAN).exists():
        scan = load_scan(folder)
        return f"{len(scan.beams)} of {scan.plan}", scan.table()
    events = [each for each in read_journal(folder / JOURNAL) if each["event"] != "write"]
    rows = Rows(
        {"event": each["event"], "time_s": each["time_s"]} | each["knobs"] for each in events
    )
    return f"{sum(row['event'] == 'arrived' for row in rows)} moves", rows


def details(site: Site, folder: str) -> dict[str, Any]:
    summary, rows = _table(known_folder(site, folder))
    return {"summary": summary, "rows": rows[:_ROWS_SENT]}


def exported(site: Site, folder: str, kind: str) -> str:
    path, text = known_folder(site, folder), io.StringIO()
    if kind == "csv":
        write_csv(text, _table(path)[1])
        return text.getvalue()
    if not (path / REPORT).exists():
        raise InputError("only a tuning run has a report")
    return read_text(path / REPORT)

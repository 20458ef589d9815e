"""Results on standard output, progress on standard error."""

import contextlib
import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TaskID
from rich.table import Table
from rich.text import Text

from ued_autotune.core.files import whole_file
from ued_autotune.core.parallel import Progress as OnProgress
from ued_autotune.core.tables import write_csv

_MOST_ROWS_ON_SCREEN = 6


def tell(message: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not stop a restore
        print(message, file=sys.stderr, flush=True)


def as_json(value: Any) -> str:
    """JSON has no NaN: what is unknown is null."""

    def cleaned(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: cleaned(each) for key, each in item.items()}
        if isinstance(item, list | tuple):
            return [cleaned(each) for each in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(cleaned(value))


def emit_rows(rows: Iterable[Mapping[str, Any]], output: Path | None, use_json: bool) -> None:
    """To a file or a pipe as they come; a few rows on a terminal as a table."""
    write = _write_json if use_json else write_csv
    if output:
        with whole_file(output) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            write(file, rows)
        return
    if sys.stdout.isatty() and not use_json:
        rows = list(rows)
        if 0 < len(rows) <= _MOST_ROWS_ON_SCREEN:
            print_table(
                [""] + [f"row {n + 1}" for n in range(len(rows))],
                [[name, *(row[name] for row in rows)] for name in rows[0]],
            )
            return
    write(sys.stdout, rows)


def _write_json(stream: TextIO, rows: Iterable[Mapping[str, Any]]) -> None:
    opening = "["
    for row in rows:
        stream.write(f"{opening}\n{as_json(row)}")
        opening = ","
    stream.write("[]\n" if opening == "[" else "\n]\n")


def print_table(headings: list[str], rows: Iterable[Iterable[Any]]) -> None:
    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(
            *(Text(f"{cell:.6g}" if isinstance(cell, float) else str(cell)) for cell in row)
        )
    Console(highlight=False).print(table)


@contextlib.contextmanager
def progress_bars(quiet_off_terminal: bool = False) -> Iterator[OnProgress]:
    """A bar for each name that is reported; off a terminal, a line for each twentieth of the way."""
    console, tasks = Console(stderr=True), dict[str, TaskID]()
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    told: dict[str, int] = {}
    with Progress(
        *columns,
        console=console,
        disable=not console.is_terminal,
        transient=quiet_off_terminal,
        redirect_stdout=False,
    ) as bars:

        def show(what: str, done: int, total: int) -> None:
            if what not in tasks:
                tasks[what] = bars.add_task(what, total=total, completed=done)
            bars.update(tasks[what], completed=done)
            if (
                not (console.is_terminal or quiet_off_terminal)
                and told.get(what) != 20 * done // total
            ):
                told[what] = 20 * done // total
                tell(f"{what}: {done} of {total}")

        yield show

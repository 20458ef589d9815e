"""Tables of settings and beams, as people save or type them."""

import csv
import io
import itertools
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from ued_autotune.core.errors import InputError, unknown_name
from ued_autotune.core.files import read_text

LARGEST_TABLE_ROWS = 1_000_000
# Columns of the user's own, which are passed through as text.
NOTES = ("name", "note", "comment", "label", "case", "id", "frame", "file")
_HEADER_WITHIN_LINES = 100
_TRUTH_VALUES = {"true": True, "false": False, "1": True, "0": False}
# A hash begins a comment, unless it begins a spreadsheet's error value.
COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")
_SEPARATORS = ",;\t| "
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eEdD][+-]?\d+)?", re.ASCII)
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SUMMARY = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


def parse_number(text: str) -> float | None:
    """A finite number with a decimal point or comma, or None."""
    text = text.strip().replace("−", "-")
    if not _NUMBER.fullmatch(text):
        return None
    value = float(text.replace(",", ".").lower().replace("d", "e"))
    return value if math.isfinite(value) else None


def column_name(heading: str) -> str:
    """'Laser X (µm)' is `laser_x_um`."""
    return "_".join(re.findall(r"[^\W_]+", heading.lower().replace("µ", "u").replace("μ", "u")))


@dataclass(frozen=True)
class Table:
    """The cells as text, under normalised column names, with each row's line in the file."""

    path: Path
    columns: list[str]
    rows: list[dict[str, str]]
    lines: list[int]

    @property
    def notes(self) -> list[str]:
        """The user's own columns: those with a usual name for one, or with words and no number."""

        def is_text(name: str) -> bool:
            cells = [row[name] for row in self.rows if row[name]]
            return bool(cells) and not any(_NUMBER.match(cell.replace("−", "-")) for cell in cells)

        return [name for name in self.columns if name in NOTES or is_text(name)]

    def numbers(self, names: Iterable[str], *, blanks: bool = False) -> list[dict[str, float]]:
        """The named columns that the table has. With `blanks`, empty cells are left out."""
        names = [name for name in names if name in self.columns]
        cells = [row[name] for row in self.rows for name in names]
        decimal_commas = any("," in c and not _COULD_BE_THOUSANDS.fullmatch(c) for c in cells)
        return [
            {
                name: self._number(row[name], line, name, decimal_commas)
                for name in names
                if row[name] or not blanks
            }
            for row, line in zip(self.rows, self.lines, strict=True)
        ]

    def check(self, values: Iterable[Any], check: Callable[[Any], object]) -> None:
        """Run `check` on a value for each row, and add the row to any error that it raises."""
        for value, line in zip(values, self.lines, strict=True):
            try:
                check(value)
            except InputError as error:
                raise InputError(f"{self.path}, row {line}: {error}") from None

    def _number(self, cell: str, line: int, name: str, decimal_commas: bool) -> float:
        value = (
            _TRUTH_VALUES.get(cell.lower()) if name.endswith("_is_bound") else parse_number(cell)
        )
        if value is None:
            problem = f"{cell!r} is not a finite number" if cell else "the cell is empty"
        elif decimal_commas == ("." in cell) and _COULD_BE_THOUSANDS.fullmatch(cell):
            mark = "point" if decimal_commas else "comma"
            problem = (
                f"the {mark} in {cell!r} could mark decimals or thousands; use only decimal points"
            )
        else:
            return value
        raise InputError(f"{self.path}, row {line}, {name}: {problem}")


def read_table(
    path: Path, known: Collection[str], required: Iterable[str] = (), *, any_columns: bool = False
) -> Table:
    """Read a table whose header is the first line that names the most known columns."""
    lines = io.StringIO(read_text(path)).readlines()
    try:
        start, separator = _find_header(path, lines, known)
        lines[start] = lines[start].lstrip("# " if separator == " " else "#")
        cells = _split(lines[start:], separator, start)
        columns = [column_name(heading) for heading in next(cells)[1]]
        header = f"{path}, row {start + 1}"
        if twice := [name for name in columns if name and columns.count(name) > 1]:
            raise InputError(f"{header}: the column {twice[0]} appears twice")
        table = Table(path, [name for name in columns if name], [], [])
        for line, row in cells:
            if not any(row) or _is_comment(row) or list(map(column_name, row)) == columns:
                continue
            pairs = list(itertools.zip_longest(columns, row, fillvalue=""))
            if any(cell and not name for name, cell in pairs):
                raise InputError(f"{path}, row {line}: a value has no column name above it")
            if len(table.rows) == LARGEST_TABLE_ROWS:
                raise InputError(f"{path}: more than the limit of {LARGEST_TABLE_ROWS:,} rows")
            table.rows.append({name: cell for name, cell in pairs if name})
            table.lines.append(line)
    except csv.Error as error:
        raise InputError(f"{path}: not a table: {error}") from None
    _check_columns(header, table, table.columns if any_columns else known, required)
    if not table.rows:
        raise InputError(f"{path}: no rows below the header")
    if len(table.rows) > 2 and _SUMMARY.fullmatch(word := table.rows[-1][table.columns[0]]):
        raise InputError(
            f"{path}, row {table.lines[-1]}: {word!r} looks like a sum; delete that row"
        )
    return table


def _is_comment(row: list[str]) -> bool:
    """A first cell such as `#1` or `#N/A` is data: passing over its row would lose it silently."""
    return row[0].split()[:1] == ["#"] or (bool(COMMENT.match(row[0])) and not any(row[1:]))


def _split(lines: list[str], separator: str, start: int = 0) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        (line.strip() + "\n" for line in lines) if separator == " " else lines,
        delimiter=separator,
        skipinitialspace=True,
    )
    return ((start + reader.line_num, [cell.strip() for cell in row]) for row in reader)


def _find_header(path: Path, lines: list[str], known: Collection[str]) -> tuple[int, str]:
    best, found = 0, (0, ",")
    for index, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for separator in _SEPARATORS:
            headings = next(_split([line], separator))[1]
            count = len({column_name(heading) for heading in headings} & set(known))
            # A title that mentions a column's name is prose, not a header.
            if count > best and (separator != " " or 2 * count > len(headings)):
                best, found = count, (index, separator)
    if not best:
        raise InputError(
            f"{path}: no header row; expected columns such as {', '.join(list(known)[:6])}"
        )
    return found


def _check_columns(
    place: str, table: Table, known: Collection[str], required: Iterable[str]
) -> None:
    """An unknown column of numbers may be a misspelt one, which must not be passed over."""
    if unknown := [name for name in table.columns if name not in known]:
        notes = table.notes
        if misspelt := [name for name in unknown if name not in notes]:
            raise InputError(f"{place}: {unknown_name('column', misspelt[0], known)}")
    if missing := [name for name in required if name not in table.columns]:
        raise InputError(f"{place}: no column for {', '.join(missing)}")


def write_csv(stream: TextIO, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write rows that share their columns, as they come. NaN is an empty cell."""
    writer = csv.writer(stream, lineterminator="\n")
    for index, row in enumerate(rows):
        if index == 0:
            writer.writerow(row)
        writer.writerow(map(_cell, row.values()))


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.10g}"
    if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")):
        # A spreadsheet would run this text as a formula.
        return value if parse_number(value) is not None else f"'{value}"
    return value

"""Reads a delimited text file as people save it. Every cell is kept as the text that it was."""

import csv
import io
import math
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from jaxfdr.core.errors import InputError, brief
from jaxfdr.data.columns import matching_columns, plain_name, read_number

_SEPARATORS = "\t;,| "
_SUMMARY_LABELS = {"total", "totals", "grandtotal", "sum", "mean", "average", "median"}
_SAMPLED_ROWS = 200
_DEEPEST_HEADER = 50
_PART_OF_A_NUMBER = re.compile(r"[.,]\d|^\W*\d")


class _Record(NamedTuple):
    line: int
    cells: list[str]


class _Layout(NamedTuple):
    """`header` counts the rows above the header. It is None for bare numbers, which have no header."""

    separator: str
    header: int | None


def read_table(path: Path, column: Any, z: bool) -> tuple[Any, list[int]]:
    """A frame of the table in a file, or on stdin for "-", and the line on which each row ends.

    `column` and `z` help to recognise the header.
    """
    import pandas as pd

    lines = _read_lines(path)
    separator, header = _find_layout(lines, column, z)
    try:
        records = list(islice(_records(lines, separator), header or 0, None))
    except csv.Error as error:
        raise InputError(f"Cannot read {path} as a table: {error}.") from None
    names = ["z" if z else "p"] if header is None else _stripped(records.pop(0))
    records = _data_records(records, names)
    if not records:
        raise InputError(f"{path} has no rows of data.")
    names = names[: _squared_off(records, names)]
    frame = pd.DataFrame([each.cells for each in records], columns=names, dtype=object)
    return frame, [each.line for each in records]


def _read_lines(path: Path) -> list[str]:
    content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    try:
        return io.StringIO(content.decode("utf-8-sig"), newline="").readlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8.") from None


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _records(lines: list[str], separator: str) -> Iterator[_Record]:
    """The rows that are not empty. A lone "" is how a file of one column writes a missing value."""
    source = (line.strip() for line in lines) if separator == " " else lines
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if not _is_blank(cells) or (cells == [""] and lines[reader.line_num - 1].strip()):
            yield _Record(reader.line_num, cells)


def _stripped(record: _Record) -> list[str]:
    return [cell.strip() for cell in record.cells]


def _data_records(records: list[_Record], names: list[str]) -> list[_Record]:
    """Drops repeated headers and a row of units, and refuses a last row that may be a summary."""
    records = [each for each in records if each.cells[0].strip() != names[0] or _stripped(each) != names]
    # A dash alone under the header is a row of units.
    if records and "".join(records[0].cells).strip() == "-":
        records.pop(0)
    if records and len(names) > 1:
        line, (label, *_) = records[-1]
        if plain_name(label) in _SUMMARY_LABELS:
            raise InputError(
                f"Line {line} is labelled {brief(label)}, so it may be a summary; delete or rename it."
            )
    return records


def _squared_off(records: list[_Record], names: list[str]) -> int:
    """Drops empty columns on the right, refuses a ragged row, and returns the width that is left."""
    width = len(names)
    while width > 1 and not names[width - 1] and all(_is_blank(cells[width - 1 :]) for _, cells in records):
        width -= 1
    # A spreadsheet saves every cell of a row, so a row with more or fewer may have its values shifted.
    for line, cells in records:
        if len(cells) == width:
            continue
        if len(cells) < width or not _is_blank(cells[width:]):
            raise InputError(
                f"Line {line} has {len(cells)} cells, but the header has {width}: {brief(cells)}."
            )
        del cells[width:]
    return width


def _find_layout(lines: list[str], column: Any, z: bool) -> _Layout:
    samples = {}
    for separator in _SEPARATORS:
        with suppress(csv.Error):
            samples[separator] = [cells for _, cells in islice(_records(lines, separator), _SAMPLED_ROWS)]
    return _named_header(samples, column, z) or _one_column(samples.get("\t", [])) or _first_row(samples)


def _named_header(samples: dict[str, list[list[str]]], column: Any, z: bool) -> _Layout | None:
    """A header that names the column. One with numbers below wins, then the widest, as a title is narrow."""
    merits = {}
    for separator, rows in samples.items():
        for index, cells in enumerate(rows[:_DEEPEST_HEADER]):
            if places := matching_columns(cells, column, z):
                heads_numbers = any(_heads_numbers(rows[index:], place) for place in places)
                merits[_Layout(separator, index)] = (heads_numbers, separator != " ", len(cells), -index)
    return max(merits, key=merits.__getitem__, default=None)


def _heads_numbers(rows: list[list[str]], place: int) -> bool:
    """Whether the second row is as wide as the first, with a number at `place`."""
    return len(rows) > 1 and len(rows[1]) == len(rows[0]) and read_number(rows[1][place]) is not None


def _one_column(rows: list[list[str]]) -> _Layout | None:
    """A single column of numbers, bare or under any name. `rows` are split at tabs alone."""
    if any(len(cells) != 1 for cells in rows):
        return None
    numbers = [read_number(cell) for (cell,) in rows]
    # A first line such as <0.001 is a value that cannot be read, and must not pass for a header.
    if rows and numbers[0] is None and not _PART_OF_A_NUMBER.search(rows[0][0]):
        has_numbers = any(number is not None and not math.isnan(number) for number in numbers)
        return _Layout("\t", 0) if has_numbers else None
    mostly_numbers = numbers.count(None) < len(numbers) / 2
    return _Layout("\t", None) if mostly_numbers or not rows else None


def _first_row(samples: dict[str, list[list[str]]]) -> _Layout:
    """The first row as the header, split into the most cells. Spaces serve only if nothing else splits it."""

    def merit(separator: str) -> tuple[bool, bool, int]:
        width = len(samples[separator][0])
        return width > 1, separator != " ", width

    for separator, rows in samples.items():
        if not rows:  # the file holds nothing but this separator
            return _Layout(separator, None)
    return _Layout(max(samples, key=merit, default=","), 0)

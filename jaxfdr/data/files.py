"""Reads a delimited text file as people save it. Every cell is kept as the text that it was."""

import csv
import io
import math
import re
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from jaxfdr.data.columns import matching_columns, plain_name, read_number
from jaxfdr.errors import InputError, brief

_SEPARATORS = "\t;,| "
_SUMMARY_LABELS = {"total", "totals", "grandtotal", "sum", "mean", "average", "median"}
_SAMPLED_ROWS = 200


class TextTable(NamedTuple):
    """A header, the rows below it, and the line on which each row ends."""

    names: list[str]
    rows: list[list[str]]
    lines: list[int]


def read_table(path: Path, column: Any, z: bool) -> TextTable:
    """The table in a file, or on stdin for "-". `column` and `z` help to recognise its header."""
    try:
        text = (sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8.") from None
    lines = io.StringIO(text, newline="").readlines()
    separator, header = _find_header(lines, column, z)
    try:
        records = list(islice(_records(lines, separator), header or 0, None))
    except csv.Error as error:
        raise InputError(f"Cannot read {path} as a table: {error}.") from None
    names = ["z" if z else "p"] if header is None else [name.strip() for name in records.pop(0)[1]]
    records = [(line, cells) for line, cells in records if [cell.strip() for cell in cells] != names]
    # A dash alone under the header is a row of units.
    if records and "".join(records[0][1]).strip() == "-":
        records.pop(0)
    if records and len(names) > 1 and plain_name(records[-1][1][0]) in _SUMMARY_LABELS:
        line, (label, *_) = records[-1]
        raise InputError(
            f"Line {line} is labelled {brief(label)}, so it may be a summary; delete or rename it."
        )
    if not records:
        raise InputError(f"{path} has no rows of data.")
    while (
        len(names) > 1 and not names[-1] and not any("".join(c[len(names) - 1 :]).strip() for _, c in records)
    ):
        names.pop()
    # A spreadsheet saves every cell of a row, so a row with more or fewer may have its values shifted.
    for line, cells in records:
        if len(cells) < len(names) or "".join(cells[len(names) :]).strip():
            raise InputError(
                f"Line {line} has {len(cells)} cells, but the header has {len(names)}: {brief(cells)}."
            )
    return TextTable(names, [cells[: len(names)] for _, cells in records], [line for line, _ in records])


def _records(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty. A lone "" is how a file of one column writes a missing value."""
    source = (line.strip() for line in lines) if separator == " " else lines
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if "".join(cells).strip() or (cells == [""] and lines[reader.line_num - 1].strip()):
            yield reader.line_num, cells


def _find_header(lines: list[str], column: Any, z: bool) -> tuple[str, int | None]:
    """The separator, and how many rows precede the header: None for bare numbers, which have none."""
    samples = {}
    for separator in _SEPARATORS:
        try:
            samples[separator] = [cells for _, cells in islice(_records(lines, separator), _SAMPLED_ROWS)]
        except csv.Error:
            continue
    # A header names the column, and has numbers below that name. The widest wins, as a title is narrow.
    headers = [
        (_agreement(rows[index:], place), separator != " ", len(cells), -index, separator)
        for separator, rows in samples.items()
        for index, cells in enumerate(rows[:50])
        for place in matching_columns(cells, column, z)
    ]
    if headers:
        *_, above, separator = max(headers, key=lambda header: header[:4])
        return separator, -above
    whole_lines = samples.get("\t", [])
    if all(len(cells) == 1 for cells in whole_lines):
        numbers = [read_number(cells[0]) for cells in whole_lines]
        # A first line such as <0.001 is a value that cannot be read, and must not pass for a header.
        if None not in numbers[:1] or re.search(r"[.,]\d|^\W*\d", whole_lines[0][0]):
            if None not in numbers or sum(number is not None for number in numbers) > len(numbers) / 2:
                return "\t", None
        elif any(number is not None and not math.isnan(number) for number in numbers):
            return "\t", 0
    return max(samples, key=lambda s: (len(samples[s][0]) > 1, s != " ", len(samples[s][0])), default=","), 0


def _agreement(rows: list[list[str]], place: int) -> bool:
    """Whether `rows[0]` looks like a header: the next row is as wide, with a number at `place`."""
    return len(rows) > 1 and len(rows[1]) == len(rows[0]) and read_number(rows[1][place]) is not None

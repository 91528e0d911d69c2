"""Finds the separator and the header of a table, from its first rows."""

import math
import re
from collections import Counter
from typing import Any, NamedTuple

from jaxfdr.core.errors import InputError, brief
from jaxfdr.data.cells import read_number
from jaxfdr.data.columns import Scale, columns_called, may_be_tested, usual_scale

SAMPLED_ROWS = 250
_DEEPEST_HEADER = 200
_ROWS_BELOW = 20
_PART_OF_A_NUMBER = re.compile(r"[.,]\d|^\W*\d")

Rows = list[list[str]]


class Layout(NamedTuple):
    """`header` is the place of the header among the rows that are not empty, and `start` that of the data."""

    separator: str
    header: int | None
    start: int
    names: list[str]


def is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def find_layout(samples: dict[str, Rows], column: Any) -> Layout:
    """`samples` holds the first rows that are not empty, split at each separator that the file may have."""
    found = _numbered(samples, str(column)) if str(column).isdecimal() else None
    headers = _named_headers(samples, column)
    best = max(headers, key=headers.__getitem__, default=None)
    # A title may mention p too, so a name with no numbers below it is the last resort.
    sure = best if best and headers[best][0] else None
    unsure = best if best and headers[best][1] and headers[best][2] else None
    separator, header, start = found or sure or _one_column(samples) or unsure or _widest(samples)
    rows = samples[separator]
    body = rows[start:]
    if header is None:
        names = [f"column{place + 1}" for place in range(len(body[0]))] if len(body[0]) > 1 else [""]
        return Layout(separator, None, start, names)
    names = _names(rows[header], separator)
    if body and _is_units(body[0]):
        start, body = start + 1, body[1:]
    if _has_row_names(names, body, separator, column):
        names = ["", *names]
    if len(rows) < SAMPLED_ROWS:
        while len(names) > 1 and not names[-1] and all(is_blank(cells[len(names) - 1 :]) for cells in body):
            names.pop()
    return Layout(separator, header, start, names)


def _names(cells: list[str], separator: str) -> list[str]:
    names = [cell.strip() for cell in cells]
    return names[1:] if separator == " " and names[0] == "#" and names[1:] else names  # as NumPy writes it


def _is_units(cells: list[str]) -> bool:
    return set(map(str.strip, cells)) - {""} == {"-"}


def _is_number(cell: str) -> bool:
    return read_number(cell) is not None


def _is_name(cell: str) -> bool:
    """A cell such as <0.001 is a value that cannot be read, and must not pass for a name."""
    return not _is_number(cell) and not _PART_OF_A_NUMBER.search(cell)


def _places(names: list[str], column: Any) -> list[int]:
    if column is not None:
        return columns_called(names, column)
    return [place for place, name in enumerate(names) if may_be_tested(name)]


def _named_headers(samples: dict[str, Rows], column: Any) -> dict[tuple[str, int, int], tuple[Any, ...]]:
    """The merit of each row that names the column: numbers below it count most, and a title is narrow."""
    merits = {}
    for separator, rows in samples.items():
        for index, cells in enumerate(rows[:_DEEPEST_HEADER]):
            names = _names(cells, separator)
            if places := _places(names, column):
                below = [row for row in rows[index + 1 : index + _ROWS_BELOW] if not _is_units(row)]
                heads = max(_heads_numbers(below, len(names), place, separator) for place in places)
                is_wide = sum(map(bool, names)) > 1
                merits[separator, index, index + 1] = (heads, separator != " ", is_wide, len(names), -index)
    return merits


def _heads_numbers(below: Rows, width: int, place: int, separator: str) -> int:
    """2 if the next row and most others have a number at `place`, 1 if they do after a row name, else 0."""
    plain = [len(cells) >= width and is_blank(cells[width:]) and _is_number(cells[place]) for cells in below]
    shifted = [len(cells) == width + 1 and _is_number(cells[place + 1]) for cells in below]
    if _may_be_decimals(below, place + 1, separator):
        shifted = []
    fits = [
        merit for merit, each in ((2, plain), (1, shifted)) if each and each[0] and 2 * sum(each) > len(each)
    ]
    return max(fits, default=0)


def _may_be_decimals(rows: Rows, place: int, separator: str) -> bool:
    """Whether a cell too many may come from a decimal comma, and not from a row name."""
    halves = [cells[place - 1 : place + 1] for cells in rows]
    split = [bool(re.fullmatch(r"\s*[+-]?\d+,\d+(?:[eE][+-]?\d+)?%?", ",".join(each))) for each in halves]
    return separator == "," and 2 * sum(split) > len(split)


def _has_row_names(names: list[str], body: Rows, separator: str, column: Any) -> bool:
    """R's write.table leaves the names of the rows out of the header."""
    longer = [cells for cells in body if len(cells) == len(names) + 1]
    if 2 * len(longer) <= len(body):
        return False
    places = _places(names, column) or list(range(len(names)))
    if any(_may_be_decimals(longer, place + 1, separator) for place in places):
        return False
    if len({cells[0] for cells in longer}) == len(longer) and (
        not names[-1] or any(cells[-1].strip() for cells in longer)
    ):
        return True
    if any(cells[-1].strip() for cells in longer):
        return False  # as R's row names are distinct
    # Either the last column is empty, or each row ends in a separator.
    plain, shifted = (
        any(_could_be([cells[place + shift] for cells in longer], names[place]) for place in places)
        for shift in (0, 1)
    )
    if plain and shifted:
        raise InputError(
            f"Each row has one cell more than the header, and the last is empty, as in {brief(longer[0])}; "
            "add a name to the header, first if the rows start with their names, and otherwise last."
        )
    return shifted


def _could_be(cells: list[str], name: str) -> bool:
    numbers = [read_number(cell) for cell in cells]
    present = [number for number in numbers if number is not None and not math.isnan(number)]
    is_outside = usual_scale(name) is Scale.P and 2 * sum(not 0 <= each <= 1 for each in present) > len(
        present
    )
    return len(present) > numbers.count(None) and not is_outside


def _one_column(samples: dict[str, Rows]) -> tuple[str, int | None, int] | None:
    """A single column of numbers, bare or under any name."""
    rows = samples.get("\t", [])
    if not rows or any(len(cells) != 1 for cells in rows):
        return None
    numbers = [read_number(cell) for (cell,) in rows]
    if not any(number is not None and not math.isnan(number) for number in numbers) and None in numbers:
        return None
    start = 0
    # Lines of text above the numbers are titles, and then the column's name.
    while _is_name(rows[start][0]) and not (start and usual_scale(rows[start - 1][0])):
        start += 1
    if 2 * numbers[start:].count(None) >= len(numbers) - start:
        return None
    return "\t", start - 1 if start else None, start


def _usual_width(rows: Rows) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def _best_separator(samples: dict[str, Rows]) -> str:
    """Spaces serve only if nothing else splits the rows, and a comma only if it is not a decimal one."""

    def merit(separator: str) -> tuple[bool, bool, bool, int]:
        rows = samples[separator]
        width = _usual_width(rows)
        is_decimal = separator == "," and not re.search(r"\D,|,\D", ",".join(rows[-1]))
        return width > 1, separator in "\t;", separator != " " and not is_decimal, width * (not is_decimal)

    return max(samples, key=merit)


def _widest(samples: dict[str, Rows]) -> tuple[str, int | None, int]:
    """With no name to go by, the header is the row above the first that holds a number."""
    separator = _best_separator(samples)
    rows = samples[separator]
    width = _usual_width(rows)
    for index, cells in enumerate(rows):
        if len(cells) == width and not all(map(_is_name, filter(str.strip, cells[1:] or cells))):
            if index and len(rows[index - 1]) >= width - 1:
                return separator, index - 1, index
            # Names such as 2019 and 2020 are possible, but not 0.05.
            has_decimals = any(_is_number(cell) and re.search(r"\d[.,eE]|[.,]\d", cell) for cell in cells)
            return (separator, None, index) if has_decimals else (separator, index, index + 1)
    return separator, 0, 1


def _numbered(samples: dict[str, Rows], number: str) -> tuple[str, int | None, int] | None:
    """The layout in which column `number`, counted from 1, holds the numbers."""
    separator = _best_separator(samples)
    rows, place = samples[separator], int(number) - 1
    width = _usual_width(rows)
    if not 0 <= place < width or _one_column(samples):
        return None
    for index, cells in enumerate(rows):
        if len(cells) != width or _is_name(cells[place]) or not cells[place].strip():
            continue
        if cells[place].strip().isdecimal() and number in map(str.strip, cells):
            return None  # the columns are named by numbers
        while index and len(rows[index - 1]) == width and _is_untested(rows[index - 1], place):
            index -= 1
        above = rows[index - 1] if index else []
        has_header = above and (len(above) == width - 1 or (len(above) >= width and above[place].strip()))
        return separator, index - 1 if has_header else None, index
    return None


def _is_untested(cells: list[str], place: int) -> bool:
    """Whether a row with an empty cell at `place` is data, and no title."""
    return not cells[place].strip() and sum(not is_blank([cell]) for cell in cells) >= len(cells) - 1

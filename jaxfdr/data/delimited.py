"""Reads delimited text. Every cell is kept as the text that it was.

Arrow parses the rows, and takes only a plain grid. Text that is anything else, such as columns aligned by
spaces or a header that repeats, first goes through Python's slower parser, which also knows line numbers.
"""

import csv
import io
from array import array
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import csv as arrow_csv

from jaxfdr.core.errors import InputError, brief
from jaxfdr.data.arrow import first_bytes, text_bytes
from jaxfdr.data.cells import read_number
from jaxfdr.data.columns import plain_name
from jaxfdr.data.layout import SAMPLED_ROWS, find_layout, is_blank
from jaxfdr.data.tables import FileTable, T

_SUMMARY_LABELS = {"total", "totals", "grandtotal", "sum", "mean", "average", "median"}
# Arrow reads some thirty blocks ahead, and needs each row to fit in one.
_BLOCK_BYTES = 1 << 18


class _Record(NamedTuple):
    line: int
    cells: list[str]


class _Grid(NamedTuple):
    """Rows for Arrow, below `skipped` lines."""

    content: Path | bytes
    separator: str
    skipped: int = 0
    block_bytes: int = _BLOCK_BYTES


def _records(lines: Iterable[str], separator: str) -> Iterator[_Record]:
    """The rows that are not empty, each with the line on which it starts."""
    text, line = "", 1

    def cleaned() -> Iterator[str]:
        nonlocal text
        for text in lines:
            yield text.removeprefix("\ufeff").strip(" \t\r\n" if separator == " " else "")

    reader = csv.reader(cleaned(), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            # A lone "" is how a file of one column writes a missing value, and ``` fences a pasted table.
            if (not is_blank(cells) or text.strip() == '""') and not text.startswith("```"):
                yield _Record(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"Line {line} cannot be read, perhaps as a quote is left open: {error}.") from None


class TextTable(FileTable):
    """`content` is the text, or a path to read each time. `column` helps to find the header."""

    is_text = True

    def __init__(
        self, content: Path | bytes, name: str, encoding: str, column: Any, separators: str = "\t;,| "
    ) -> None:
        self._content, self._name, self._encoding = content, name, encoding
        with self._text() as text:
            head = list(islice((line for line in text if line.strip()), SAMPLED_ROWS + 1))
        if "\0" in "".join(head):
            raise self._undecodable()
        samples = {}
        for separator in separators:
            with suppress(InputError):
                samples[separator] = [cells for _, cells in _records(head, separator)]
        if not samples or not all(samples.values()):
            raise InputError(f"{name} has no rows of data.")
        self._layout = layout = find_layout(samples, column)
        self.separator = layout.separator
        self.schema = pa.schema([(name, pa.string()) for name in layout.names])
        self._header = None if layout.header is None else samples[layout.separator][layout.header]
        if layout.start > (layout.header is not None):
            self.extras = "lines above the table"
        self._lines: array | None = None
        with self._text() as text:
            first = next(islice(_records(text, layout.separator), layout.start, None), None)
        self._grid = _Grid(content, layout.separator, first.line - 1 if first else 0)
        is_padded = head[-1].count(f"{layout.separator} ") == head[-1].count(layout.separator) > 0
        if first is None or is_padded or encoding != "utf-8":
            self._tidy()

    def _undecodable(self) -> InputError:
        return InputError(
            f"{self._name} is not {self._encoding.upper()} text; name its encoding, such as "
            "--encoding cp1252 for Excel's plain text or --encoding utf-16 for its Unicode text."
        )

    @contextmanager
    def _text(self) -> Iterator[io.TextIOWrapper]:
        binary = io.BytesIO(self._content) if isinstance(self._content, bytes) else self._content.open("rb")
        try:
            with binary, io.TextIOWrapper(binary, self._encoding, newline="") as text:
                yield text
        except UnicodeError:
            raise self._undecodable() from None

    def batches(self) -> Iterator[pa.RecordBatch]:
        content, separator, skipped, block_bytes = self._grid
        if content == b"":
            return
        # Arrow needs distinct names.
        places = list(map(str, range(len(self.schema))))
        with pa.input_stream(
            pa.py_buffer(content) if isinstance(content, bytes) else content, None
        ) as stream:
            reader = arrow_csv.open_csv(
                stream,
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=block_bytes, skip_rows=skipped, column_names=places
                ),
                arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
            )
            # Another core parses the next batch while the caller works on this one.
            with ThreadPoolExecutor(1) as parser:
                ahead = parser.submit(next, reader, None)
                while (batch := ahead.result()) is not None:
                    ahead = parser.submit(next, reader, None)
                    yield batch.rename_columns(self.schema.names)

    def map(self, function: Callable[[pa.RecordBatch, int], T]) -> list[T]:
        def if_plain(batch: pa.RecordBatch, first: int) -> T:
            if len(batch) and not _is_plain(batch):
                raise InputError("The rows are not a plain grid.")
            return function(batch, first)

        if self._lines is None:
            with suppress(pa.ArrowInvalid, InputError):
                return super().map(if_plain)
        self._tidy()
        return super().map(function)

    def row_name(self, index: int) -> str:
        lines = self._tidy()
        return f"Row {index + 1}" + (f" (line {lines[index]})" if index < len(lines) else "")

    def _tidy(self) -> array:
        """Makes a plain grid of the rows of data, and returns the line of each."""
        if self._lines is not None:
            return self._lines
        lines, longest = array("q"), 0
        with self._text() as text, io.TextIOWrapper(io.BytesIO(), "utf-8", newline="") as grid:
            writer = csv.writer(grid)
            records = _records(text, self._layout.separator)
            for line, cells in self._data(islice(records, self._layout.start, None)):
                longest = max(longest, writer.writerow(cells))
                lines.append(line)
            grid.flush()
            content = grid.buffer.getvalue()
        self._grid, self._lines = _Grid(content, ",", 0, max(_BLOCK_BYTES, 8 * longest)), lines
        return lines

    def _data(self, records: Iterable[_Record]) -> Iterator[_Record]:
        """Drops repeated headers and comments, and refuses a row whose cells may be out of place."""
        width, separator, last = len(self.schema), self._layout.separator, None
        for line, cells in records:
            if cells == self._header or (cells == [""] and width > 1):
                continue
            if len(cells) < width and cells[0].startswith("#"):
                self.extras = "comments"
                continue
            joined = separator.join(cells)
            if ("\n" in joined or "\r" in joined) and _swallows_rows(cells, separator, width):
                raise InputError(f"Line {line} opens a quote that it does not close; remove the stray quote.")
            if len(cells) != width and (len(cells) < width or not is_blank(cells[width:])):
                above = "the first row" if self._header is None else "the header"
                counted = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
                raise InputError(f"Line {line} has {counted}, but {above} has {width}: {brief(cells)}.")
            last = _Record(line, cells[:width])
            yield last
        if last and _is_summary(last.cells):
            label = next(filter(str.strip, last.cells))
            raise InputError(
                f"Line {last.line} is labelled {brief(label)}, so it may be a summary; delete or rename it."
            )


def _is_summary(cells: list[str]) -> bool:
    return len(cells) > 1 and plain_name(next(filter(str.strip, cells), "")) in _SUMMARY_LABELS


def _swallows_rows(cells: list[str], separator: str, width: int) -> bool:
    """Whether a row of several lines would be several rows, each with a number, but for its quotes."""
    rows = [line.split(separator) for line in separator.join(cells).splitlines() if line.strip()]
    full = [row for row in rows if len(row) >= width and any(read_number(cell) is not None for cell in row)]
    # Text with line breaks and commas can make one line look full.
    return len(full) > 1 or len(cells) < width


def _is_plain(batch: pa.RecordBatch) -> bool:
    """Whether a batch is surely free of line breaks in cells, empty rows, and a summary at its end."""
    texts = (text_bytes(column)[0] for column in batch.columns)
    if any(b"\n" in text or b"\r" in text for text in texts):
        return False
    blank: Any = True
    for column in batch.columns:
        if not (blank := blank & (first_bytes(column) <= ord(" "))).any():
            return not _is_summary([column[-1].as_py() for column in batch.columns])
    return False

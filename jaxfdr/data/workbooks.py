"""Reads and writes Excel workbooks, with openpyxl."""

import csv
import io
import math
import warnings
import zipfile
import zlib
from contextlib import closing
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from jaxfdr.core.errors import InputError, brief, unknown
from jaxfdr.data.columns import columns_called, usual_scale
from jaxfdr.data.delimited import TextTable
from jaxfdr.data.files import damaged

MOST_ROWS = (1 << 20) - 1
_MOST_COLUMNS = 1 << 14
_LONGEST_CELL = (1 << 15) - 1


def require_openpyxl() -> Any:
    try:
        import openpyxl
    except ImportError:
        raise InputError('Excel workbooks need openpyxl; pip install "jaxfdr[excel]".') from None
    return openpyxl


def read_workbook(path: Path, sheet: str | None, column: Any) -> TextTable:
    """The table on the sheet that is named, or else on the only one that has a column to test."""
    texts = {title: text for title, text in _sheet_texts(path, sheet).items() if text.strip(b"\t\r\n")}
    if not texts:
        raise InputError(f"{path} has no rows of data.")
    tables = {}
    for title, text in texts.items():
        table = TextTable(text, f"Sheet {brief(title)}", "utf-8", column, separators="\t")
        names = table.schema.names
        has_column = any(map(usual_scale, names)) if column is None else columns_called(names, column)
        if has_column or len(texts) == 1:
            tables[title] = table
    if len(tables) != 1:
        listed = brief(list(tables or texts), 120)
        raise InputError(f"Cannot tell which sheet to read among {listed}; name it with the sheet option.")
    (table,) = tables.values()
    table.extras = "a workbook's formulas, formats and other sheets"
    return table


def _sheet_texts(path: Path, wanted: str | None) -> dict[str, bytes]:
    """Each sheet as text with a line for each row, so that its header is found as in any file."""
    openpyxl, content = require_openpyxl(), io.BytesIO(path.read_bytes())
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions, which are not read
            with closing(openpyxl.load_workbook(content, read_only=True, data_only=True)) as book:
                sheets = [each for each in book.worksheets if wanted in (None, each.title)]
                if wanted is not None and not sheets:
                    raise unknown("sheet", wanted, book.sheetnames)
                return {sheet.title: _as_text(sheet) for sheet in sheets}
    except (EOFError, KeyError, OSError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        raise damaged(path, path.suffix, error) from None


def _as_text(sheet: Any) -> bytes:
    sheet.reset_dimensions()  # some programs record the wrong ones
    rows = list(sheet.values)
    width = max((place + 1 for row in rows for place, cell in enumerate(row) if cell is not None), default=0)
    text = io.StringIO()
    padded = (
        [*row[:width], *[None] * (width - len(row))] if row.count(None) < len(row) else [] for row in rows
    )
    csv.writer(text, delimiter="\t").writerows(padded)
    return text.getvalue().encode()


def write_workbook(table: pa.Table, file: IO[bytes]) -> None:
    """Text is stored as text, so that no cell becomes a formula."""
    openpyxl = require_openpyxl()
    if len(table) > MOST_ROWS or table.num_columns > _MOST_COLUMNS:
        raise InputError(f"A sheet holds at most {MOST_ROWS:,} rows of {_MOST_COLUMNS:,} cells; write CSV.")
    columns = [
        [name, *map(_storable, cells.to_pylist())]
        for name, cells in zip(table.schema.names, table.columns, strict=True)
    ]
    for text in (value for column in columns for value in column if isinstance(value, str)):
        if len(text) > _LONGEST_CELL or openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(text):
            raise InputError(
                f"{brief(text)} is too long for a workbook or has a control character; write CSV."
            )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Results")

    def cell(value: Any) -> Any:
        if not isinstance(value, str | float):
            return value
        # Left to itself, openpyxl takes text for a formula, and rounds a number to 16 digits.
        made = openpyxl.cell.WriteOnlyCell(sheet, str(value))
        made.data_type = "s" if isinstance(value, str) else "n"
        return made

    for row in zip(*columns, strict=True):
        sheet.append(list(map(cell, row)))
    book.save(file)


def _storable(value: Any) -> Any:
    """A workbook has no infinity, no time zones and no whole numbers beyond 15 digits."""
    if value is None or value == "":
        return None
    if isinstance(value, float):
        return value if math.isfinite(value) else {math.inf: "Inf", -math.inf: "-Inf"}.get(value)
    if isinstance(value, int):
        return value if abs(value) < 10**15 else str(value)
    return value if hasattr(value, "isoformat") and not getattr(value, "tzinfo", None) else str(value)

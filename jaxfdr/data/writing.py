"""Writes the rows of a file again, with the results beside them."""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from jaxfdr.core.errors import InputError
from jaxfdr.core.files import replacing
from jaxfdr.core.spreadsheet import FORMULA_START, HARMLESS, write_csv
from jaxfdr.data import arrow, workbooks
from jaxfdr.data.aligned import write_aligned
from jaxfdr.data.files import COMPRESSIONS, PARQUET
from jaxfdr.data.results import Decisions

_TEXT_FORMATS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".txt": "tsv", ".json": "json"}
_BINARY_FORMATS = dict.fromkeys(PARQUET, "parquet") | {".xlsx": "xlsx"}
# A number that loses nothing as a float: no leading zero, as in 007, and neither a long code nor 1e-400.
_WHOLE = r"^-?(?:0|[1-9]\d{0,14})$"
_REAL = r"(?i)^-?(?:(?:0|[1-9]\d{0,14})?\.\d+|0|[1-9]\d{0,14}|inf)(?:e[+-]?(?:[0-2]?\d)?\d)?$"
_MAY_START_FORMULA = np.isin(np.arange(256), list(b"=@+- \t\n\r\f"))


def format_for(path: Path, given: str | None) -> str:
    """The format to write, from the end of the name. It refuses an unusable path before the work."""
    is_packed = path.suffix.lower() in (*COMPRESSIONS, ".zip")
    suffix = (Path(path.stem) if is_packed else path).suffix.lower()
    named = (_TEXT_FORMATS | _BINARY_FORMATS).get(suffix)
    if is_packed and suffix in _BINARY_FORMATS:
        raise InputError(f"A {suffix} file is compressed already; drop {path.suffix} from {path}.")
    if named and given not in (None, named) and suffix != ".txt":
        raise InputError(f"The name {path} asks for {named}, but --format asks for {given}.")
    if not (form := given or named):
        known = ", ".join(_TEXT_FORMATS | _BINARY_FORMATS)
        raise InputError(f"Cannot tell the format from the name {path}; end it in {known}, or give --format.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if path.is_dir() or (path.exists() and not os.access(path, os.W_OK)):
        raise InputError(f"Cannot write {path}: it is {'a folder' if path.is_dir() else 'read-only'}.")
    if form == "xlsx":
        workbooks.require_openpyxl()
    return form


def save(decisions: Decisions, path: Path, form: str) -> None:
    """A write that fails leaves an earlier file whole."""
    try:
        with ExitStack() as stack:
            is_pipe = path.exists() and not path.is_file()
            file: Any = stack.enter_context(path.open("wb") if is_pipe else replacing(path))
            if path.suffix.lower() == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED))
                packed = archive.open(path.stem, "w", force_zip64=True)
            else:
                packed = COMPRESSIONS.get(path.suffix.lower(), lambda file, _: nullcontext(file))(file, "wb")
            write(decisions, stack.enter_context(packed), form)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def write(decisions: Decisions, file: IO[bytes], form: str) -> None:
    """Text is UTF-8, whatever the locale. It keeps the input's decimal commas, and CSV its semicolons."""
    given = decisions.source.columns
    if form in ("csv", "tsv"):
        comma = ";" if given.separator == ";" or given.has_decimal_commas else ","
        _write_delimited(decisions, file, comma if form == "csv" else "\t")
    elif form == "table":
        write_aligned(pa.Table.from_batches(_batches(decisions)), file, given.has_decimal_commas)
    elif form == "json":
        _write_json(decisions, file)
    elif form == "xlsx":
        workbooks.write_workbook(_typed(decisions), file)
    else:
        from pyarrow import parquet

        _require_distinct(decisions, "Parquet")
        parquet.write_table(_typed(decisions), file)


def _batches(decisions: Decisions) -> Iterator[pa.RecordBatch]:
    """The input's columns, then the results. An input with no rows gives one empty batch."""
    table, first, count = decisions.source.columns, 0, len(decisions.rejected)
    results = decisions.result_columns(table.schema.names)
    for batch in table.batches() if count else [pa.RecordBatch.from_pylist([], table.schema)]:
        rows, first = slice(first, first + len(batch)), first + len(batch)
        if first > count:
            break
        for name, values in results.items():
            missing = np.isnan((decisions.pvalues if values.dtype == bool else values)[rows])
            batch = batch.append_column(name, arrow.from_numpy(values[rows], missing))
        yield batch
    if first != count:
        raise InputError("The input changed while it was being read.")


def _write_delimited(decisions: Decisions, file: IO[bytes], separator: str) -> None:
    marks = [mark.encode() for mark in (separator, '"', "\n", "\r")]
    for index, batch in enumerate(_batches(decisions)):
        columns = [_spelt(name, cells) for name, cells in zip(batch.schema.names, batch.columns, strict=True)]
        if decisions.source.columns.has_decimal_commas:
            columns = [
                pc.replace_substring(cells.cast(pa.string()), ".", ",")
                if pa.types.is_floating(cells.type)
                else cells
                for cells in columns
            ]
        if not index:
            write_csv(header := io.StringIO(), batch.schema.names, [], separator)
            file.write(header.getvalue().encode())
        texts = [arrow.text_bytes(cells)[0] for cells in columns if cells.type == pa.string()]
        # Arrow quotes all text or none.
        quoting = "needed" if any(mark in text for text in texts for mark in marks) else "none"
        options = arrow_csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=quoting)
        rows = pa.BufferOutputStream()
        arrow_csv.write_csv(pa.record_batch(columns, batch.schema.names), rows, options)
        file.write(rows.getvalue())


def _spelt(name: str, cells: pa.Array) -> pa.Array:
    """A column as it goes into CSV, where text that a spreadsheet would run gets a leading apostrophe."""
    if pa.types.is_boolean(cells.type):
        return pc.if_else(cells, *arrow.strings("True", "False"))
    if pa.types.is_integer(cells.type) or cells.type in (pa.float32(), pa.float64()):
        return cells
    try:
        cells = cells.cast(pa.string())
    except pa.ArrowException:
        raise InputError(
            f"Column {name} is of type {cells.type}, which text cannot hold; write Parquet."
        ) from None
    suspects = _MAY_START_FORMULA[arrow.first_bytes(cells)]
    if (
        not suspects.any()
        or pc.all(pc.match_substring_regex(cells.filter(arrow.from_numpy(suspects)), HARMLESS)).as_py()
    ):
        return cells
    guarded = pc.replace_substring_regex(cells, FORMULA_START, r"'\0", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(cells, HARMLESS), cells, guarded)


def _typed(decisions: Decisions) -> pa.Table:
    """The whole table, in which a column of text that holds only numbers becomes one of numbers."""
    table = pa.Table.from_batches(_batches(decisions))
    given = decisions.source.columns
    for place in range(len(given.schema) if given.is_text else 0):
        cells = pc.if_else(arrow.is_missing(table[place]), None, table[place])
        if given.has_decimal_commas:
            if pc.any(pc.match_substring(cells, ".")).as_py():
                continue  # a point may then mark thousands
            cells = pc.replace_substring(cells, ",", ".")
        for pattern, kind in ((_WHOLE, pa.int64()), (_REAL, pa.float64())):
            if pc.all(pc.match_substring_regex(cells, pattern)).as_py():
                table = table.set_column(place, table.schema.names[place], cells.cast(kind))
                break
    return table


def _require_distinct(decisions: Decisions, form: str) -> None:
    names = decisions.source.columns.schema.names
    if len(set(names)) < len(names):
        raise InputError(f"{form} needs columns with distinct names; rename them, or write CSV.")


def _write_json(decisions: Decisions, file: IO[bytes]) -> None:
    def spelt(value: Any) -> Any:
        """JSON has neither NaN nor infinity."""
        if isinstance(value, float) and not math.isfinite(value):
            return {math.inf: "Inf", -math.inf: "-Inf"}.get(value)
        return value

    _require_distinct(decisions, "JSON")
    rows = [row for batch in _batches(decisions) for row in batch.to_pylist()]
    records = [{name: spelt(value) for name, value in row.items()} for row in rows]
    numbers = {name: spelt(value) for name, value in decisions.details.items() if isinstance(value, float)}
    document = {"rows": records, "rejected": decisions.rejected.tolist()} | numbers
    file.write(f"{json.dumps(document, default=str)}\n".encode())

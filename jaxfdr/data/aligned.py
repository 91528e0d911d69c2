"""Lays a table out in columns, for a person to read."""

from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from jaxfdr.data import arrow

_ROWS_AT_ONCE = 1 << 14


def write_aligned(table: pa.Table, file: IO[bytes], decimal_commas: bool) -> None:
    """Each column is set to the right, below its name. A missing value is left blank."""
    nothing, space, newline = arrow.strings("", " ", "\n")
    columns = []
    for name, cells in zip(table.schema.names, table.columns, strict=True):
        parts = [_shown(part, decimal_commas) for part in cells.chunks]
        text = pc.coalesce(pa.chunked_array([arrow.strings(name), *parts]), nothing)
        for mark, escaped in (("\n", r"\n"), ("\r", r"\r"), ("\t", r"\t")):
            text = pc.replace_substring(text, mark, escaped)
        columns.append(text)
    widths = [pc.max(pc.utf8_length(text)).as_py() for text in columns]
    for first in range(0, len(table) + 1, _ROWS_AT_ONCE):
        pairs = zip(columns, widths, strict=True)
        padded = (pc.utf8_lpad(text.slice(first, _ROWS_AT_ONCE), width) for text, width in pairs)
        lines = pc.binary_join_element_wise(pc.binary_join_element_wise(*padded, space), nothing, newline)
        file.writelines(arrow.text_bytes(part)[0] for part in lines.chunks)


def _shown(cells: pa.Array, decimal_commas: bool) -> pa.Array:
    if cells.type == pa.string():
        return cells
    if pa.types.is_boolean(cells.type):
        return pc.if_else(cells, *arrow.strings("True", "False"))
    is_real = pa.types.is_floating(cells.type)
    spell: Any = "{:.6g}".format if is_real else str
    text = arrow.strings(
        *["" if value is None or value != value else spell(value) for value in cells.to_pylist()]
    )
    return pc.replace_substring(text, ".", ",") if is_real and decimal_commas else text

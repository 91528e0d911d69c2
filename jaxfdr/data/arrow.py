"""Moves columns between Arrow and NumPy.

`pa.array`, `pa.scalar` and `to_numpy` each import pandas, which takes as long as reading a million rows.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxfdr.data.cells import MISSING, RowName, numbers_in


def strings(*texts: str) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def from_numpy(values: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    """Numbers or booleans, with a null wherever `missing`."""
    valid = None if missing is None else pa.py_buffer(np.packbits(~missing, bitorder="little"))
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [valid, pa.py_buffer(data)])


def text_bytes(cells: pa.StringArray) -> tuple[bytes, np.ndarray]:
    """The cells' text end to end, and where in it each starts and the last ends."""
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return data[bounds[0] : bounds[-1]].to_pybytes() if data else b"", bounds - bounds[0]


def first_bytes(cells: pa.StringArray) -> np.ndarray:
    """The first byte of each cell, and 0 for an empty one. It rules out most cells faster than a pattern."""
    text, bounds = text_bytes(cells)
    return np.frombuffer(text + b"\0", np.uint8)[bounds[:-1]] * (bounds[1:] > bounds[:-1])


def is_missing(cells: pa.StringArray) -> pa.Array:
    return pc.is_in(cells, strings(*MISSING))


def numbers_of(cells: pa.Array, row_name: RowName, can_be_large: bool = False) -> np.ndarray:
    """`numbers_in` for an Arrow column."""
    if cells.type == pa.string() and not cells.null_count:
        written = cells
        if b"," in text_bytes(cells)[0] and not can_be_large:
            written = pc.replace_substring(cells, ",", ".")
        try:
            return np.from_dlpack(
                pc.if_else(is_missing(cells), strings("nan")[0], written).cast(pa.float64())
            )
        except pa.ArrowInvalid:
            pass  # percentages and the like, or text that the error must name
    return numbers_in(cells.to_numpy(zero_copy_only=False), row_name, can_be_large)

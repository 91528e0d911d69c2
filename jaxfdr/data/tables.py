"""A table from a file, which is read a batch of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxfdr.data.arrow import numbers_of, text_bytes
from jaxfdr.data.cells import array_row

T = TypeVar("T")
_BATCH_ROWS = 1 << 14


class FileTable(ABC):
    schema: pa.Schema
    #: Whether every cell is text, as in a CSV file.
    is_text: bool
    #: What the file holds besides this table, which a copy of the table would lack.
    extras: str | None = None
    #: What divides the cells of a line of text.
    separator: str | None = None
    #: Whether the numbers that were read from it had decimal commas.
    has_decimal_commas = False

    @abstractmethod
    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows in order. They can be read any number of times."""

    def rename(self, names: list[str]) -> None:
        self.schema = pa.schema(zip(names, self.schema.types, strict=True))

    def row_name(self, index: int) -> str:
        return array_row(index)

    def map(self, function: Callable[[pa.RecordBatch, int], T]) -> list[T]:
        """Calls `function` with each batch, and the index of its first row."""
        found, first = [], 0
        for batch in self.batches():
            found.append(function(batch, first))
            first += len(batch)
        return found

    def numbers(self, place: int, can_be_large: bool = False) -> np.ndarray:
        def read(batch: pa.RecordBatch, first: int) -> np.ndarray:
            cells = batch[place]
            numbers = numbers_of(cells, lambda index: self.row_name(first + index), can_be_large)
            self.has_decimal_commas |= cells.type == pa.string() and b"," in text_bytes(cells)[0]
            return numbers

        numbers = np.concatenate([np.empty(0), *self.map(read)])
        pa.default_memory_pool().release_unused()  # for the sort that follows
        return numbers

    def dtype(self, place: int) -> np.dtype:
        """The precision in which a column's numbers were stored."""
        kind = self.schema.types[place]
        return np.dtype(f"float{kind.bit_width}" if pa.types.is_floating(kind) else float)

    def labels(self, place: int) -> Any:
        """A column as a pandas Series, with None for an empty cell."""
        column = pa.chunked_array(self.map(lambda batch, _: batch[place]), self.schema.types[place])
        if column.type == pa.string():
            column = pc.utf8_trim_whitespace(column)
            column = pc.if_else(pc.equal(column, ""), None, column)
        return column.to_pandas()

    def to_frame(self) -> Any:
        return pa.Table.from_batches(self.batches(), self.schema).to_pandas(ignore_metadata=True)


class TypedTable(FileTable):
    """A table whose columns have their own types, as in a Parquet file."""

    is_text = False

    def __init__(self, table: pa.Table) -> None:
        self.schema, self._table = table.schema, table

    def batches(self) -> Iterator[pa.RecordBatch]:
        return iter(self._table.to_batches(_BATCH_ROWS))

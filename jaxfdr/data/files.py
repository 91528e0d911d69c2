"""Opens a file of results. The end of its name says what kind it is."""

import bz2
import codecs
import dataclasses
import gzip
import io
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxfdr.core.errors import InputError, brief

if TYPE_CHECKING:
    from jaxfdr.data.tables import FileTable

PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")


def _zstd(file: Any, mode: str) -> Any:
    import pyarrow as pa

    return (pa.CompressedInputStream if mode == "rb" else pa.CompressedOutputStream)(file, "zstd")


def _gzip(file: Any, mode: str) -> Any:
    # The usual level takes several times as long for a file that is a tenth smaller.
    return gzip.GzipFile("", mode, 1, file, mtime=0)


#: Each wraps an open binary file, for the mode "rb" or "wb".
COMPRESSIONS: dict[str, Callable[[Any, str], Any]] = {
    ".gz": _gzip,
    ".bgz": _gzip,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _zstd,
}


@dataclasses.dataclass(frozen=True)
class DataFile:
    """A path, or "-" for stdin. `streamed` text is not kept in memory, so the file must not change."""

    path: Path
    encoding: str | None = None
    sheet: str | None = None
    streamed: bool = False

    def open(self, column: Any) -> "FileTable":
        """`column`, the one to test if the user named it, helps to find the header."""
        from jaxfdr.data.delimited import TextTable

        suffix = self.path.suffix.lower()
        if suffix in _OTHER_SPREADSHEETS:
            raise InputError(f"Cannot read a {suffix} file; save {self.path} as .xlsx or CSV UTF-8.")
        if suffix in _WORKBOOKS:
            from jaxfdr.data.workbooks import read_workbook

            return read_workbook(self.path, self.sheet, column)
        if self.sheet is not None:
            raise InputError(f"The sheet option needs an Excel workbook, which {self.path} is not.")
        if suffix in PARQUET:
            return self._parquet()
        name = "The input" if str(self.path) == "-" else str(self.path)
        return TextTable(self._content(suffix), name, _text_encoding(self.encoding or "utf-8"), column)

    def _parquet(self) -> "FileTable":
        import pyarrow as pa
        from pyarrow import parquet

        from jaxfdr.data.tables import TypedTable

        content = pa.BufferReader(self.path.read_bytes())
        try:
            return TypedTable(parquet.ParquetFile(content).read())
        except (pa.ArrowException, OSError) as error:
            raise damaged(self.path, "Parquet", error) from None

    def _content(self, suffix: str) -> Path | bytes:
        if str(self.path) == "-":
            return sys.stdin.buffer.read()
        if suffix not in (*COMPRESSIONS, ".zip"):
            # A pipe can be read only once.
            return self.path if self.streamed and self.path.is_file() else self.path.read_bytes()
        packed = io.BytesIO(self.path.read_bytes())
        try:
            with _only_member(packed) if suffix == ".zip" else COMPRESSIONS[suffix](packed, "rb") as file:
                return file.read()
        except (EOFError, OSError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
            raise damaged(self.path, suffix, error) from None


def damaged(path: Path, kind: str, error: Exception) -> InputError:
    cause = " ".join(str(error).split()).rstrip(".")
    return InputError(f"{path} is truncated, damaged or not a {kind} file: {cause}.")


def _only_member(packed: io.BytesIO) -> Any:
    archive = zipfile.ZipFile(packed)
    names = [
        name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")
    ]
    if len(names) != 1:
        raise InputError(f"A zip archive must hold one table, and this one holds {brief(names)}; unpack it.")
    return archive.open(names[0])


def _text_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"Unknown encoding {brief(encoding)}; use one such as cp1252 or utf-16.") from None
    return codecs.lookup(encoding).name

"""`jaxfdr apply`: a procedure's decisions on the user's own file."""

import enum
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import jaxfdr as jf
from jaxfdr.cli.calls import call
from jaxfdr.cli.commands import Module, ProcedureText
from jaxfdr.core.errors import InputError


class DataFormat(enum.StrEnum):
    table = "table"
    csv = "csv"
    tsv = "tsv"
    json = "json"


Encoding = Annotated[str | None, Option(help="Of text that is not UTF-8, such as cp1252 or utf-16.")]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook to read.")]


def apply(
    file: Annotated[
        Path,
        Argument(metavar="FILE", help="Delimited text, compressed or not, Parquet or Excel; - for stdin."),
    ],
    procedure: ProcedureText,
    column: Annotated[
        str | None, Option(help="The name or number of the column to test, unless it has a usual name.")
    ] = None,
    z: Annotated[bool, Option("--z", help="The column holds z-scores, whatever its name.")] = False,
    neg_log10: Annotated[bool, Option("--neg-log10", help="The column holds -log10 p.")] = False,
    evalues: Annotated[bool, Option("--evalues", help="The column holds e-values.")] = False,
    sigma: Annotated[float, Option(help="The standard deviation of the z-scores.")] = 1.0,
    n: Annotated[
        float | None, Option("--n", help="The number of tests, if the file holds only the top hits.")
    ] = None,
    by: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Adjust within each group; repeatable.")
    ] = None,
    weights: Annotated[str | None, Option(metavar="COLUMN", help="Prior weights for the tests.")] = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    seed: Annotated[int, Option(help="For a randomised procedure.")] = 0,
    module: Module = None,
    form: Annotated[
        DataFormat | None,
        Option("--format", case_sensitive=False, help="How to print the result; a table by default."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write to this file, such as out.csv, out.tsv.gz, out.parquet or out.xlsx.")
    ] = None,
) -> None:
    """Run a procedure on your own p-values, z-scores or e-values."""
    options = dict(locals(), encoding=None, sheet=None)
    import pyarrow as pa

    from jaxfdr.data import writing
    from jaxfdr.data.files import DataFile

    pa.set_memory_pool(pa.system_memory_pool())  # Arrow's own holds on to what NumPy could use next
    flags = {"z": z, "neg_log10": neg_log10, "evalues": evalues}
    if sum(flags.values()) > 1:
        raise InputError("Give only one of --z, --neg-log10 and --evalues.")
    written = (form or "table") if out is None else writing.format_for(out, form)
    scale = next((name for name, given in flags.items() if given), "pvalues")
    tests = dict.fromkeys(flags) | {scale: DataFile(file, encoding, sheet, streamed=True)}
    decisions = call(jf.apply, options, **tests)
    if out is None:
        print(decisions.summary, file=sys.stderr)
        writing.write(decisions, sys.stdout.buffer, written)
        sys.stdout.buffer.flush()
    else:
        extras = decisions.source.columns.extras
        if extras and out.exists() and file.exists() and out.samefile(file):
            raise InputError(f"Writing over {file} would lose {extras}; give --out another name.")
        writing.save(decisions, out, written)
        print(decisions.summary, file=sys.stderr)

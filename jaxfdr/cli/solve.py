"""`jaxfdr solve` and `jaxfdr fit-pilot`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxfdr as jf
from jaxfdr.cli.apply import Encoding, Sheet
from jaxfdr.cli.calls import call
from jaxfdr.cli.commands import Eta, Form, ModelText, Module, NoiseText, Oracle, Plot, Seed, Why
from jaxfdr.cli.output import Format, emit


def solve(
    model: ModelText,
    procedure: Annotated[str, Argument(metavar="PROCEDURE", help="Such as 'BH(q=0.05)'.")],
    vary: Annotated[str, Option(help="The number to solve for, such as samples, height or q.")],
    power: Annotated[float | None, Option(help="The target: at least this power.")] = None,
    fdr: Annotated[float | None, Option(help="The target: at most this FDR.")] = None,
    fwer: Annotated[float | None, Option(help="The target: at most this FWER.")] = None,
    metric: Annotated[
        str | None, Option(help="Any other metric, or your function; give --at-least or --at-most too.")
    ] = None,
    at_least: Annotated[float | None, Option(help="The least value of --metric that will do.")] = None,
    at_most: Annotated[float | None, Option(help="The greatest value of --metric that will do.")] = None,
    between: Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="Search only this range.")
    ] = None,
    whole: Annotated[
        bool | None, Option("--whole/--real", help="Whether the number is whole, if its type does not say.")
    ] = None,
    tolerance: Annotated[float | None, Option(help="The relative width of the answer's interval.")] = None,
    most_replicates: Annotated[float | None, Option(help="The most to simulate at one value.")] = None,
    engine: Annotated[str, Option(help="auto, or simulation to switch exact figures off.")] = "auto",
    seed: Seed = 0,
    eta: Eta = 1.0,
    loss: Annotated[float, Option(help="The exponent r in the loss |error|^r.")] = 2.0,
    oracle: Oracle = "ideal",
    why: Why = False,
    module: Module = None,
    form: Form = Format.table,
    plot: Plot = None,
) -> None:
    """Find the sample size, or any other number, that meets a target."""
    emit(call(jf.solve, locals(), power=power, fdr=fdr, fwer=fwer), form, plot)


def fit_pilot(
    file: Annotated[Path, Argument(metavar="FILE", help="Any file that apply reads; - for stdin.")],
    is_t: Annotated[bool, Option("--t/--z", help="Whether the file holds t-scores or z-scores.")],
    column: Annotated[str | None, Option(help="The column of scores, unless it has a usual name.")] = None,
    samples: Annotated[
        str | None, Option(metavar="N", help="The pilot's observations in each arm, such as 8 or 9,7.")
    ] = None,
    arms: Annotated[int, Option(help="1 or 2.")] = 2,
    df: Annotated[float | None, Option(help="The t-scores' degrees of freedom, if not the usual.")] = None,
    smallest: Annotated[float | None, Option(help="The least size of an effect that is not 0.")] = None,
    n: Annotated[float | None, Option("--n", help="The number of tests to plan for.")] = None,
    noise: NoiseText = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
) -> None:
    """Fit a model to a pilot's scores, and print it as a call for other commands."""
    options = locals().copy()
    from jaxfdr.core.text import parse
    from jaxfdr.data.columns import Scale
    from jaxfdr.data.files import DataFile
    from jaxfdr.data.source import read_source

    source = read_source(DataFile(file, encoding, sheet), Scale.T if is_t else Scale.Z, column, lambda: False)
    scores: dict[str, Any] = {"t" if is_t else "z": source.values}
    model = call(jf.fit_pilot, options, samples=samples and parse(samples), **scores)
    print(getattr(model, "effects", model).summary(), file=sys.stderr)
    print(model)

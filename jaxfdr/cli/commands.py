"""The commands. Each reads its text, calls the function of the same name, and prints the result."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jaxfdr as jf
from jaxfdr.cli.output import Format, check_plot_path, emit, emit_decisions

app = typer.Typer(
    help="What a multiple-testing procedure costs, and how bad it can get.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

ModelText = Annotated[str, Argument(metavar="MODEL", help="Such as 'Spikes(n=1000, count=50, height=3)'.")]
ProcedureText = Annotated[str, Argument(metavar="PROCEDURE", help="Such as 'AlphaInvesting(omega=0.5)'.")]
ProcedureTexts = Annotated[list[str], Argument(metavar="PROCEDURE...", help="Such as 'BH(q=0.1)'.")]
Size = Annotated[float, Option("--n", help="The number of tests.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Eta = Annotated[float, Option(help="The constant in mfdr = E V / (eta + E R).")]
Replicates = Annotated[float, Option(help="How many; 1e6 is fine.")]
Oracle = Annotated[str, Option(help="ideal, count or threshold.")]
Form = Annotated[Format, Option("--format", case_sensitive=False, help="How to print the result.")]
Plot = Annotated[Path | None, Option(callback=check_plot_path, help="Save a plot as .png, .pdf or .svg.")]


def _read(text: str | None) -> Any:
    from jaxfdr.runtime import keep_compiled_code
    from jaxfdr.text import parse

    keep_compiled_code()
    return None if text is None else parse(text)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jaxfdr {jf.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def simulate(
    model: ModelText,
    procedures: ProcedureTexts,
    replicates: Replicates = 100_000,
    seed: Seed = 0,
    method: Annotated[str, Option(help="auto, dense or tail.")] = "auto",
    eta: Eta = 1.0,
    loss: Annotated[float, Option(help="The exponent r in the loss |error|^r.")] = 2.0,
    oracle: Oracle = "ideal",
    quantile: Annotated[
        list[float] | None, Option(help="Add this quantile of the false discovery proportion; repeatable.")
    ] = None,
    differences: Annotated[bool, Option("--differences", help="Add each procedure minus the first.")] = False,
    form: Form = Format.table,
    plot: Plot = None,
) -> None:
    """Estimate error rates and risks by simulation."""
    options: dict[str, Any] = {"eta": eta, "loss": loss, "oracle": oracle, "quantiles": quantile or ()}
    result = jf.simulate(
        _read(model), list(map(_read, procedures)), replicates, seed, method=method, **options
    )
    emit(result, form, plot, *[result.differences()] * differences)


@app.command()
def worst_case(
    procedure: ProcedureText, n: Size, seed: Seed = 0, form: Form = Format.table, plot: Plot = None
) -> None:
    """Find the means under which a procedure does worst."""
    emit(jf.worst_case(_read(procedure), n, seed=seed), form, plot)


@app.command()
def curves(
    model: ModelText,
    procedures: ProcedureTexts,
    replicates: Replicates = 10_000,
    seed: Seed = 0,
    points: Annotated[int, Option(help="How many evenly spaced times.")] = 50,
    form: Form = Format.table,
    plot: Plot = None,
) -> None:
    """Simulate the wealth, FDR and power of streams against time."""
    emit(jf.curves(_read(model), list(map(_read, procedures)), replicates, seed, points=points), form, plot)


@app.command()
def apply(
    file: Annotated[Path, Argument(metavar="FILE", help="CSV, TSV or the like, in UTF-8; - for stdin.")],
    procedure: ProcedureText,
    column: Annotated[str | None, Option(help="The column to test, unless it is called p or z.")] = None,
    z: Annotated[bool, Option("--z", help="The column holds z-scores, whatever its name.")] = False,
    sigma: Annotated[float, Option(help="The standard deviation of the z-scores.")] = 1.0,
    form: Form = Format.table,
) -> None:
    """Run a procedure on your own p-values or z-scores."""
    decisions = jf.apply(
        _read(procedure), None if z else file, z=file if z else None, column=column, sigma=sigma
    )
    emit_decisions(decisions, form)

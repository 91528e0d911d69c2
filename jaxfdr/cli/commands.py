"""The commands. Each reads its text, calls the function of the same name, and prints the result."""

import functools
import gc
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jaxfdr as jf
from jaxfdr.cli.calls import call
from jaxfdr.cli.output import Format, check_plot_path, emit
from jaxfdr.core.errors import InputError, shorten

app = typer.Typer(
    help="What a multiple-testing procedure costs, and how bad it can get.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

ModelText = Annotated[str, Argument(metavar="MODEL", help="Such as 'Spikes(n=1000, count=50, height=3)'.")]
ProcedureText = Annotated[str, Argument(metavar="PROCEDURE", help="Such as 'AlphaInvesting(omega=0.5)'.")]
ProcedureTexts = Annotated[
    list[str],
    Argument(metavar="PROCEDURE...", help="Such as 'BH(q=0.1)', or with a label, 'Usual=BH(q=0.1)'."),
]
Module = Annotated[str | None, Option(help="A .py file or module with your own functions and classes.")]
Size = Annotated[float, Option("--n", help="The number of tests.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Eta = Annotated[float, Option(help="The constant in mfdr = E V / (eta + E R).")]
Replicates = Annotated[float, Option(help="How many; 1e6 is fine.")]
Oracle = Annotated[str, Option(help="ideal, count or threshold.")]
Tolerance = Annotated[float, Option(help="The relative error to which a wealth grid is refined.")]
Within = Annotated[str | None, Option(metavar="SET", help="Such as 'Box(2)' or 'LpBall(p=1, eta=0.05)'.")]
Versus = Annotated[str | None, Option(metavar="PROCEDURE", help="A rival in the oracle's place.")]
NoiseText = Annotated[str | None, Option("--noise", help="Such as 'Equicorrelated(rho=0.5)'.")]
Signs = Annotated[str, Option(help="both, or positive for means of at least 0.")]
Objective = Annotated[str, Option(help="A metric, such as inflation, fdr, power or your function.")]
Dependence = Annotated[str, Option(help="none, or equicorrelated or factor to search the correlations too.")]
Signal = Annotated[float | None, Option(help="The size of every non-zero mean, for the least power.")]
Why = Annotated[bool, Option("--why", help="Say why this path was taken, and what would be faster.")]
Form = Annotated[Format, Option("--format", case_sensitive=False, help="How to print the result.")]
Plot = Annotated[Path | None, Option(callback=check_plot_path, help="Save a plot as .png, .pdf or .svg.")]


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Registers a command that loads the library first, so that its `--help` never waits for JAX."""

    @functools.wraps(function)
    def run(**options: Any) -> None:
        _load_library()
        function(**options)

    return app.command()(run)


def _load_library() -> None:
    if "jaxfdr.api" not in sys.modules:
        # Modules live to the end, so looking for garbage among them would only slow the start and the exit.
        gc.disable()
        import_module("jaxfdr.api")
        gc.freeze()
        gc.enable()
    from jaxfdr.numerics.runtime import keep_compiled_code

    keep_compiled_code()


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jaxfdr {jf.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


@command
def simulate(
    model: ModelText,
    procedures: ProcedureTexts,
    replicates: Replicates = 100_000,
    seed: Seed = 0,
    method: Annotated[str, Option(help="auto, counts, tail or dense.")] = "auto",
    eta: Eta = 1.0,
    loss: Annotated[float, Option(help="The exponent r in the loss |error|^r.")] = 2.0,
    oracle: Oracle = "ideal",
    metrics: Annotated[
        list[str] | None,
        Option("--metric", help="Add a metric, such as fnr, 'fdx(0.1)' or your function; repeatable."),
    ] = None,
    quantile: Annotated[
        list[float] | None, Option(help="Add this quantile of the false discovery proportion; repeatable.")
    ] = None,
    controls: Annotated[bool, Option(help="Sharpen the risk with control variates, where valid.")] = True,
    differences: Annotated[bool, Option("--differences", help="Add each procedure minus the first.")] = False,
    why: Why = False,
    module: Module = None,
    form: Form = Format.table,
    plot: Plot = None,
) -> None:
    """Estimate error rates and risks by simulation."""
    result = call(jf.simulate, locals(), quantiles=quantile or ())
    emit(result, form, plot, result.differences() if differences else None)


@command
def exact(
    model: ModelText,
    procedures: ProcedureTexts,
    tolerance: Tolerance = 1e-3,
    eta: Eta = 1.0,
    oracle: Annotated[str, Option(help="ideal or count.")] = "ideal",
    module: Module = None,
    form: Form = Format.table,
    plot: Plot = None,
) -> None:
    """Compute error rates and risks without simulation."""
    emit(call(jf.exact, locals()), form, plot)


@command
def worst_case(
    procedure: ProcedureText,
    n: Size,
    over: Annotated[str, Option(help="means, groups, prior or adaptive.")] = "means",
    within: Within = None,
    signs: Signs = "both",
    objective: Objective = "inflation",
    versus: Versus = None,
    noise: NoiseText = None,
    dependence: Dependence = "none",
    signal: Signal = None,
    least: Annotated[
        bool | None, Option("--least/--largest", help="Which value is worst; by default the least for power.")
    ] = None,
    engine: Annotated[str, Option(help="auto, or simulation to switch exact risks off.")] = "auto",
    starts: Annotated[int, Option(help="How many starts climb to the end.")] = 4,
    seed: Seed = 0,
    module: Module = None,
    form: Form = Format.table,
    plot: Plot = None,
) -> None:
    """Find the means, dependence, prior or process under which a procedure does worst."""
    emit(call(jf.worst_case, locals()), form, plot)


@command
def tune(
    procedure: ProcedureText,
    n: Size,
    parameter: Annotated[
        list[str] | None, Option(help="A parameter to tune, such as psi; repeatable.")
    ] = None,
    over: Annotated[str | None, Option(help="means, groups, prior or adaptive.")] = None,
    within: Within = None,
    signs: Signs = "both",
    objective: Annotated[
        str | None, Option(help="A metric; by default inflation, or power with --subject-to.")
    ] = None,
    versus: Versus = None,
    noise: NoiseText = None,
    dependence: Dependence = "none",
    signal: Signal = None,
    subject_to: Annotated[
        list[str] | None, Option(metavar="METRIC=LIMIT", help="A promise, such as fdr=0.05; repeatable.")
    ] = None,
    under: Annotated[str | None, Option(metavar="MODEL", help="Take the objective under this model.")] = None,
    seed: Seed = 0,
    module: Module = None,
    form: Form = Format.table,
    plot: Plot = None,
) -> None:
    """Find the parameters that make a procedure's worst case least bad."""
    emit(call(jf.tune, locals(), parameters=parameter), form, plot)


@command
def feasible_set(
    procedure: ProcedureText,
    n: Size,
    versus: Versus = None,
    measure: Annotated[str, Option(help="risk or rejections.")] = "risk",
    signs: Signs = "both",
    direction: Annotated[
        tuple[float, float] | None, Option(metavar="A B", help="Only maximise A X + B Y.")
    ] = None,
    tolerance: Tolerance = 1e-3,
    module: Module = None,
    form: Form = Format.table,
    plot: Plot = None,
) -> None:
    """Find every pair of risks that alpha-investing and a rival can have."""
    emit(call(jf.support if direction else jf.feasible_set, locals()), form, plot)


@command
def least_favorable(
    within: Within = None,
    share: Annotated[float | None, Option(help="The share of non-zero means, in place of a set.")] = None,
    n: Size = 1,
    form: Form = Format.table,
    plot: Plot = None,
) -> None:
    """Find the prior with the largest Bayes risk, and the minimax estimator."""
    emit(call(jf.least_favorable, locals()), form, plot)


@command
def curves(
    model: ModelText,
    procedures: ProcedureTexts,
    replicates: Replicates = 10_000,
    seed: Seed = 0,
    points: Annotated[int, Option(help="How many evenly spaced times.")] = 50,
    module: Module = None,
    form: Form = Format.table,
    plot: Plot = None,
) -> None:
    """Simulate the wealth, FDR and power of streams against time."""
    emit(call(jf.curves, locals()), form, plot)


@command
def run(
    study: Annotated[Path, Argument(metavar="STUDY.toml")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder for the results; reuse it to resume.")
    ] = None,
    module: Module = None,
    replicates: Annotated[float | None, Option(help="Overrides the count in the file.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only check the file, and forecast what --out still needs.")
    ] = False,
    coordinator: Annotated[str | None, Option(metavar="HOST:PORT", help="Where process 0 listens.")] = None,
    processes: Annotated[int, Option(help="How many processes share the run.")] = 1,
    process_id: Annotated[int, Option(help="Which of them this is, from 0.")] = 0,
    form: Form = Format.table,
) -> None:
    """Run a study: a grid of settings, restartable, with a report."""
    if dry_run:
        with redirect_stdout(sys.stderr):
            forecast = jf.dry_run(study, out, module=module, replicates=replicates)
        print(json.dumps(forecast._asdict()) if form is Format.json else forecast)
        return
    if out is None:
        raise InputError("Give --out, the folder for the results.")
    if coordinator is None and (processes, process_id) != (1, 0):
        raise InputError("Several processes need --coordinator.")
    cluster = None if coordinator is None else jf.Cluster(coordinator, processes, process_id)
    # What the user's code prints must not spoil the table.
    with redirect_stdout(sys.stderr), nullcontext() if cluster is None else _leaving_at_once():
        results = jf.run(study, out, module=module, replicates=replicates, cluster=cluster)
    if results is not None:
        print(f"The report is {out / 'report.html'}.", file=sys.stderr)
        emit(results, form)


@contextmanager
def _leaving_at_once() -> Iterator[None]:
    """Ends a failed process of a cluster on the spot. A normal exit would wait minutes for the others."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        cause = shorten(str(error).partition("\n")[0], width=1000) or "interrupted"
        advice = "run it again, on any number of processes, to resume"
        print(f"Error: The run stopped ({cause}); {advice}.", file=sys.stderr, flush=True)
        os._exit(2 if isinstance(error, InputError) else 1)

"""`jaxfdr audit`."""

import shlex
from typing import Annotated

import typer
from typer import Option

import jaxfdr as jf
from jaxfdr.cli.calls import call
from jaxfdr.cli.commands import Dependence, Eta, Form, Module, Plot, ProcedureText, Seed, Size
from jaxfdr.cli.output import Format, emit

Claim = Annotated[float | None, Option(help="The claimed rate, such as 0.05. Give one of the three.")]


def audit(
    procedure: ProcedureText,
    n: Size,
    fdr: Claim = None,
    fwer: Claim = None,
    mfdr: Claim = None,
    eta: Eta = 1.0,
    dependence: Dependence = "none",
    seed: Seed = 0,
    module: Module = None,
    form: Form = Format.table,
    plot: Plot = None,
) -> None:
    """Look for a model under which a procedure breaks its claim; exit 1 if there is one."""
    result = call(jf.audit, locals())
    words = shlex.split(result.command) + ([] if module is None else [f"--module={module}"])
    words[3] = procedure  # as typed, since a function among its settings prints as a digest
    emit(result.for_shell(shlex.join(words)), form, plot)
    if result.violated:
        raise typer.Exit(1)

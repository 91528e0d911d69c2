"""The command line. Nothing here imports JAX until a command runs."""

import gc
import logging
import sys

import typer

from jaxfdr.cli.apply import apply
from jaxfdr.cli.audit import audit
from jaxfdr.cli.check import check
from jaxfdr.cli.commands import app, command
from jaxfdr.cli.solve import fit_pilot, solve
from jaxfdr.core.errors import InputError

# Typer exports only this subclass of the error that a wrong option raises.
_UsageError = typer.BadParameter.__mro__[1]

command(audit)
command(apply)
command(solve)
command(fit_pilot)
command(check)


def main() -> None:
    """Runs a command. Bad input exits 2 with one sentence."""
    # At the usual threshold, the collector keeps walking JAX's modules and the rows of a large file.
    gc.set_threshold(200_000)
    log = logging.getLogger("jaxfdr")
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.propagate = False
    log.setLevel(logging.INFO)
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="jaxfdr", standalone_mode=False))
    except _UsageError as error:  # type: ignore[misc]
        message = error.format_message()
    except InputError as error:
        message = str(error)
    except BrokenPipeError:
        sys.exit(0)
    except OSError as error:
        message = f"Cannot use {error.filename or 'the output'}: {error.strerror or error}."
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)

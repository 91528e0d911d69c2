"""Names the device in the log, and draws a progress bar on stderr for work that turns out to be long."""

import functools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from jaxfdr.numerics.runtime import describe_device, unused_gpu_advice

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 1.0


@functools.cache
def _advise_once() -> None:
    if advice := unused_gpu_advice():
        logging.getLogger("jaxfdr").warning(advice)


def _start_bar(label: str, total: float, stack: ExitStack) -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    hidden = not (console.is_terminal or console.is_jupyter)
    bar = Progress(console=console, transient=True, redirect_stdout=False, disable=hidden)
    bar.add_task(label, total=total)
    return bar if hidden else stack.enter_context(bar)


@contextmanager
def progress_bar(label: str, total: float, enabled: bool) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes each new amount of work. Only a terminal or notebook gets a bar."""
    if not enabled:
        yield lambda amount: None
        return
    started = time.monotonic()
    bar = None
    done = 0.0

    @functools.cache
    def name_device_once() -> None:
        logging.getLogger("jaxfdr").info("%s on %s", label, describe_device())
        _advise_once()

    def report(amount: float) -> None:
        nonlocal bar, done
        done += amount
        # Not before the work is under way, so that an error about the input stands alone.
        name_device_once()
        if time.monotonic() - started >= QUIET_SECONDS:
            bar = bar or _start_bar(label, total, stack)
            bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        yield report
    name_device_once()

"""Names the device in the log, and draws a progress bar on stderr for work that turns out to be long."""

import functools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from jaxfdr.runtime import describe_device, unused_gpu_advice

QUIET_SECONDS = 1.0


def _name_device(label: str | None) -> None:
    if label is not None:
        logging.getLogger("jaxfdr").info("%s on %s", label, describe_device())
        _advise()


@functools.cache
def _advise() -> None:
    if advice := unused_gpu_advice():
        logging.getLogger("jaxfdr").warning(advice)


@contextmanager
def progress_bar(label: str, total: float, enabled: bool) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes each new amount of work. Only a terminal or notebook gets a bar."""
    # Not before the work is under way, so that an error about the input stands alone.
    name_device = functools.cache(functools.partial(_name_device, label if enabled else None))
    start = time.monotonic()
    bar, done = None, 0.0

    def report(amount: float) -> None:
        nonlocal bar, done
        done += amount
        name_device()
        if not enabled or time.monotonic() - start < QUIET_SECONDS:
            return
        if bar is None:
            from rich.console import Console
            from rich.progress import Progress

            console = Console(stderr=True)
            hidden = not (console.is_terminal or console.is_jupyter)
            bar = Progress(console=console, transient=True, redirect_stdout=False, disable=hidden)
            bar.add_task(label, total=total)
            if not hidden:
                stack.enter_context(bar)
        bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        yield report
    name_device()

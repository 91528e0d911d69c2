"""Turns a command's options into a call of the library."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from typing import Any

from jaxfdr.core.errors import InputError

_CALLS = ("model", "procedure", "within", "versus", "noise", "under")


def call(function: Callable[..., Any], options: dict[str, Any], **others: Any) -> Any:
    """Calls `function` with the options that it has, after reading those that are text for a value."""
    from jaxfdr.core.text import parse, parse_metric, signature_of
    from jaxfdr.procedures.names import parse_procedure

    readers = dict.fromkeys(("metrics", "metric", "objective"), parse_metric)
    readers |= dict.fromkeys(("procedures", "procedure", "versus"), parse_procedure)
    given = {
        name: options[name] for name in signature_of(function).parameters if options.get(name) is not None
    }
    with _users_names(options.get("module")) as names:
        for name, text in given.items():
            read = readers.get(name, parse)
            if name in ("procedures", "metrics"):
                given[name] = _labelled(text, read, names)
            elif name in (*_CALLS, "metric", "objective"):
                given[name] = read(text, names)
            elif name == "subject_to":
                given[name] = _limits(text, names)
        result = function(**given | others)
    if options.get("why"):
        print(result.why, file=sys.stderr)
    return result


@contextmanager
def _users_names(module: str | None) -> Iterator[dict[str, Any]]:
    """Loads the module as a study does. What it prints goes to stderr, and so cannot spoil a table."""
    import jax

    from jaxfdr.study.user_code import user_code

    with (
        redirect_stdout(sys.stderr),
        jax.enable_x64(True) if module else nullcontext(),
        user_code(module) as code,
    ):
        yield code.names


def _labelled(texts: list[str], read: Callable[..., Any], names: dict[str, Any]) -> Any:
    """A list of the values, or a dict if any has a label. The rest then stand under their own text."""
    from jaxfdr.core.text import split_label

    pairs = [split_label(text) for text in texts]
    values = [read(text.strip(), names) for _, text in pairs]
    if not any(label for label, _ in pairs):
        return values
    labels = [label or text.strip() for label, text in pairs]
    if len(set(labels)) < len(labels):
        raise InputError(f"The label {max(labels, key=labels.count)} is given twice.")
    return dict(zip(labels, values, strict=True))


def _limits(texts: list[str], names: dict[str, Any]) -> dict[Any, Any]:
    """Each metric's limit, from texts such as fdr=0.05."""
    from jaxfdr.core.text import parse, parse_metric

    parts = [text.rpartition("=") for text in texts]
    if not all(metric.strip() and limit.strip() for metric, _, limit in parts):
        raise InputError("--subject-to takes a metric and its limit, such as fdr=0.05.")
    return {parse_metric(metric.strip(), names): parse(limit.strip(), names) for metric, _, limit in parts}

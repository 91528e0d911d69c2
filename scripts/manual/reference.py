"""The reference pages, as Markdown.

They are read off the live objects, since the source alone shows neither the names that `jaxfdr` loads
lazily nor the fields that a constructor inherits.
"""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

import numpy as np
from typer.main import get_group
from typer.testing import CliRunner

import jaxfdr as jf
from jaxfdr.cli import app
from jaxfdr.models.evidence import BaseModel

#: The methods that a class of the user's own defines. The others are for the engines.
_TO_DEFINE = {
    "Procedure": "shrinkage rate",
    "Battery": "reject",
    "SingleStepRule": "level",
    "StepUpRule": "level",
    "StepDownRule": "level",
    "PenalizedRule": "price largest_size",
    "Stream": "init level update wealth",
    "SpendingRule": "spend",
    "Model": "draw init",
    "IIDModel": "draw law",
    "EvidenceModel": "observe first_state",
    "NullLaw": "sf cdf",
    "Noise": "draw init score",
    "Space": "member starts projected neighbours",
}
#: What those methods are given, or return.
_HANDED = {
    "Tests": "sorted_pvalues",
    "Draws": "lanes positions uniform normal scan",
    "Outcome": "true_rejections false_share",
    "Evidence": "",
    "Metric": "",
}
_RESULTS = {
    "Result": "get to_frame to_dict to_markdown to_latex plot",
    "Row": "",
    "Simulation": "differences risk_ratio",
    "Sweep": "get differences",
    "Curves": "get",
    "Solution": "reached curve",
    "Audit": "value",
    "WorstCase": "value means atoms weights",
    "Tuning": "",
    "LeastFavorable": "atoms weights gap",
    "FeasibleSet": "process two_point_path",
    "Decisions": "summary column to_frame",
    "StudyResults": "differences to_frame to_dict to_markdown to_latex",
    "Replicate": "",
}
_MEMBERS = {
    **_TO_DEFINE,
    **_HANDED,
    **_RESULTS,
    "FittedPrior": "atoms weights null_share summary",
    "LiveStream": "test start finish pending test_batch save load",
    "Selector": "offer coefficients intercept fitted path predict transform",
    "StreamingRegressor": "fit predict transform get_feature_names_out",
}
_SECTIONS = (
    *("Functions", "Battery procedures", "Stream procedures", "Models", "Noise", "Sets of means"),
    *("Other classes", "Results", "Classes to build on"),
)


def _section(name: str, thing: Any) -> str:
    if not inspect.isclass(thing):
        return "Functions"
    if name in _RESULTS:
        return "Results"
    if name in _TO_DEFINE or name in _HANDED:
        return "Classes to build on"
    if issubclass(thing, jf.Procedure | jf.SpendingRule):
        is_stream = issubclass(thing, jf.Stream | jf.SpendingRule | jf.BatchBH | jf.BatchStoreyBH)
        return "Stream procedures" if is_stream else "Battery procedures"
    if issubclass(thing, jf.Noise):
        return "Noise"
    if thing.__module__ == jf.Box.__module__:
        return "Sets of means"
    return "Models" if issubclass(thing, BaseModel) else "Other classes"


def _parameters(thing: Any) -> list[inspect.Parameter]:
    """Those that a user may give, with their defaults and without their types."""
    return [
        each.replace(annotation=each.empty, default=_plain(each.default))
        for each in inspect.signature(thing).parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]


def _plain(default: Any) -> Any:
    return np.asarray(default).tolist() if isinstance(default, tuple) and default else default


def signature(name: str, thing: Any) -> str:
    """The call with every argument. A keyword-only one follows the star."""
    call = name + str(inspect.Signature(_parameters(thing))).replace("Ellipsis", "...")
    return textwrap.fill(call, 88, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)


def _words(thing: Any) -> str:
    """Its docstring, in which only the code spans are Markdown."""
    parts = re.split(r"(`[^`]*`)", inspect.getdoc(thing) or "")
    parts[::2] = [re.sub(r"([*_#\[\]])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)


def _entry(name: str, thing: Any) -> Iterator[str]:
    # Anchors ignore case, and `audit` is not `Audit`.
    yield f"### {name} {{#jf.{name}}}"
    if name in _RESULTS or name in ("Tests", "Outcome", "Draws"):  # the user never makes one
        yield _words(thing)
        inherited = _parameters(jf.Result) if jf.Result in thing.__mro__[1:] else []
        own = [f"`{each.name}`" for each in _parameters(thing) if each not in inherited]
        rest = ", and all that a [`Result`](#jf.Result) has" if inherited else ""
        yield f"It has {', '.join(own)}{rest}."
    else:
        if name not in _TO_DEFINE and not (inspect.isclass(thing) and issubclass(thing, Exception)):
            yield f"```python\n{signature(f'jf.{name}', thing)}\n```"
        yield _words(thing)
        if name in _TO_DEFINE and dataclasses.is_dataclass(thing) and _parameters(thing):
            yield f"A subclass also takes {', '.join(f'`{p}`' for p in _parameters(thing))}, by name."
    for member in _MEMBERS.get(name, "").split():
        value = getattr(thing, member)
        call = " ".join(signature(member, value).split()) if inspect.isfunction(value) else member
        yield f"`.{call}`\n:   {textwrap.indent(_words(value), '    ').lstrip()}"


def public() -> dict[str, Any]:
    """Every public function and class, by its name under `jf`."""
    names = [name for name in jf.__all__ if name != "plots"] + ["StreamingRegressor", "plots.plot_lines"]
    return {name: attrgetter(name)(jf) for name in sorted(names, key=str.lower)}


def python_reference() -> str:
    sections: dict[str, list[str]] = {title: [] for title in _SECTIONS}
    things = public()
    for name, thing in things.items():
        sections[_section(name, thing)].append(name)
    parts = []
    for title, names in sections.items():
        parts += [f"## {title}", " · ".join(f"[`{name}`](#jf.{name})" for name in names)]
        parts += [part for name in names for part in _entry(name, things[name])]
    return "\n\n".join(parts)


def command_reference() -> str:
    parts = []
    for name in get_group(app).commands:
        shown = CliRunner().invoke(app, [name, "--help"], prog_name="jaxfdr", terminal_width=92)
        parts += [f"## jaxfdr {name}", f"```text\n{shown.output}```"]
    return "\n\n".join(parts)

"""Expands a study's calls over its grid, into checked cells."""

import hashlib
import itertools
import logging
import math
import re
import uuid
from typing import Any, NamedTuple

import jax

from jaxfdr import __version__
from jaxfdr.core.errors import InputError, brief
from jaxfdr.core.text import is_function, parse, parse_metric
from jaxfdr.evaluation.simulation import Setup
from jaxfdr.procedures.names import parse_procedure
from jaxfdr.study.contents import Unsettled
from jaxfdr.study.definition import Cell, Entry, located, table_of
from jaxfdr.study.fingerprint import fingerprint, has_users_class
from jaxfdr.study.functions import functions_in, host_digest
from jaxfdr.study.tasks import Task
from jaxfdr.study.user_code import UserCode

MOST_CELLS = 20_000
#: The memory for keeping checked simulations until they run. The rest are built again.
KEPT_BYTES = 64 << 20
_SETUP_OVERHEAD_BYTES = 8 << 10
_KEY_LENGTH = 24
_OPTIONS_WITH_CALLS = ("under", "n", "within", "versus", "noise")


class Call(NamedTuple):
    """A constructor call as the file spells it, and its name in the table."""

    label: str
    text: str


class Template:
    """What a study asks for at each point of its grid."""

    def __init__(self, document: dict[str, Any], task: Task, seed: int, code: UserCode) -> None:
        self.task, self.seed, self.code = task, seed, code
        with located("models"):
            if not task.takes_model and "models" in document:
                raise InputError("This task chooses its own models; give n under [options] instead.")
            self.models = _calls(document.get("models")) if task.takes_model else [Call("", "")]
        with located("procedures"):
            self.procedures = _calls(document.get("procedures"))
        with located("options"):
            self.options = table_of(document.get("options", {}), task.options)
        if "metrics" in document:
            if "metrics" in self.options:
                raise InputError("The study gives metrics twice; keep those at the top level.")
            self.options["metrics"] = document["metrics"]
        self._traces: dict[Any, str] = {}
        self._replays: dict[Any, str | None] = {}

    def expand(self, grid: dict[str, list[Any]]) -> tuple[list[Entry], dict[str, Cell]]:
        """Every place in the table, and the distinct cells that fill them."""
        # Under one model all procedures share a cell, and so their draws. A search takes one at a time.
        groups = [self.procedures] if self.task.compares else [[each] for each in self.procedures]
        axes: list[list[Any]] = [*grid.values(), self.models, groups]
        size = math.prod(map(len, axes))
        if size > MOST_CELLS:
            raise InputError(f"The study has {size:,} cells, and the limit is {MOST_CELLS:,}.")
        entries: list[Entry] = []
        cells = {}
        room = KEPT_BYTES
        doubts: dict[str, None] = {}
        this_run = f"-{uuid.uuid4().hex[:12]}"
        for *values, model, group in itertools.product(*axes):
            variables = dict(zip(grid, values, strict=True))
            arguments = self._arguments(variables, model, group)
            try:
                key, traced = self._identity(arguments)
            except Unsettled as doubt:
                # Nothing shows that another cell, of this run or an earlier one, does the same.
                key, traced = self._key(len(entries)) + this_run, None
                doubts[str(doubt)] = None
            if key not in cells:
                with located(place := f"cell{_at(variables)}"):
                    cost, setup, metrics = self.task.check(arguments)
                room -= _bytes_of(setup) if setup else 0
                cells[key] = Cell(key, arguments, cost, setup if room >= 0 else None, traced, place, metrics)
            entries.append(Entry(variables, model.label, [call.label for call in group], key))
        self._require_use_of(grid)
        for cause in doubts:
            logging.getLogger("jaxfdr").warning(
                "%s, so a change in it could go unseen; its cells start afresh in every run.", cause
            )
        return entries, cells

    def _identity(self, arguments: dict[str, Any]) -> tuple[str, str | None]:
        """A cell's key, and the fingerprint of any code of the user's in it."""
        has_class = has_users_class(arguments)
        if not (has_class or functions_in(arguments)):
            return self._key(arguments), None
        if (traced := fingerprint(arguments, self._traces)) is None:
            raise Unsettled("Your code has a callback or a method that JAX cannot trace")
        hosted = (host_digest(use, self._replays) for use in traced.hosted)
        return self._key((self.code.digest if has_class else "", traced.digest, *hosted)), traced.digest

    def _arguments(self, variables: dict[str, Any], model: Call, group: list[Call]) -> dict[str, Any]:
        where = _at(variables)
        with located(f"grid{where}"):
            scope = self.code.names | {name: self._grid_value(raw) for name, raw in variables.items()}
        arguments: dict[str, Any] = {"seed": self.seed} if "seed" in self.task.parameters else {}
        if self.task.takes_model:
            with located(f"models{where}"):
                arguments["model"] = parse(model.text, scope)
        with located(f"procedures{where}"):
            procedures = [parse_procedure(call.text, scope) for call in group]
        arguments |= {"procedures": procedures} if self.task.compares else {"procedure": procedures[0]}
        with located(f"options{where}"):
            for name, raw in self.options.items():
                is_expression = isinstance(raw, str) and (name in _OPTIONS_WITH_CALLS or raw in variables)
                if name in ("metrics", "metric", "objective"):
                    arguments[name] = _metrics(raw, scope)
                elif name == "subject_to" and isinstance(raw, dict):
                    arguments[name] = {
                        parse_metric(metric, scope): parse(limit, scope) if isinstance(limit, str) else limit
                        for metric, limit in raw.items()
                    }
                else:
                    arguments[name] = parse(raw, scope) if is_expression else raw
            return self.task.with_defaults(arguments)

    def _grid_value(self, raw: Any) -> Any:
        """Text with brackets is a call, and other text stands for itself unless it names a function."""
        is_call: Any = isinstance(raw, str) and re.match(r"(?!fdx\(|kfwer\()[A-Za-z][\w.]*\(", raw)
        is_call = is_call or is_function(self.code.names.get(raw))
        return parse(raw, self.code.names) if is_call else raw

    def _key(self, definition: Any) -> str:
        """Saved cells are found by this, so any change to it makes every study start afresh."""
        described = repr((__version__, self.task.function.__name__, definition))
        return hashlib.sha256(described.encode()).hexdigest()[:_KEY_LENGTH]

    def _require_use_of(self, grid: dict[str, list[Any]]) -> None:
        texts = [call.text for call in self.models + self.procedures]
        used = " ".join([*texts, *map(str, self.options.values())])
        with located("grid"):
            for name in grid:
                if not re.search(rf"\b{name}\b(?!\s*=)", used):
                    raise InputError(f"no call or option uses {name}; write it in one, as in BH(q={name}).")


def _calls(value: Any) -> list[Call]:
    """From one call, a list of them, or a table from label to call."""
    if isinstance(value, dict):
        calls = [Call(label, text) for label, text in value.items()]
    else:
        calls = [Call(text, text) for text in (value if isinstance(value, list) else [value])]
    if not calls or not all(isinstance(call.text, str) for call in calls):
        raise InputError(f'Give one or more calls in quotes, such as ["BH(q=0.1)"], not {brief(value)}.')
    return calls


def _metrics(value: Any, scope: dict[str, Any]) -> Any:
    """From one metric, a list of them, or a table from label to metric."""
    if isinstance(value, dict):
        return {label: parse_metric(text, scope) for label, text in value.items()}
    if isinstance(value, list):
        return [parse_metric(text, scope) for text in value]
    return parse_metric(value, scope)


def _at(variables: dict[str, Any]) -> str:
    values = ", ".join(f"{name} = {brief(value)}" for name, value in variables.items())
    return f" at {values}" if values else ""


def _bytes_of(setup: Setup) -> int:
    leaves = jax.tree.leaves(setup.plan)
    return _SETUP_OVERHEAD_BYTES + sum(getattr(leaf, "nbytes", 0) for leaf in leaves)

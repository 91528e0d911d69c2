"""Reads a model or procedure from its constructor call. Text is parsed, and never evaluated."""

import ast
import dataclasses
import functools
import inspect
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from jaxfdr.core.errors import InputError, brief, unknown
from jaxfdr.core.functions import name_of
from jaxfdr.core.spec import BUILT_INS, Spec, is_abstract

LONGEST_TEXT = 1_000_000
LONGEST_LIST = 1_000_000
DEEPEST_NESTING = 50

_CONSTANTS = {"nan": math.nan, "inf": math.inf}
_FUNCTIONS: dict[str, Callable[[float], float]] = {"log": math.log, "sqrt": math.sqrt, "exp": math.exp}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: math.pow,
}

signature_of = functools.lru_cache(inspect.signature)


def constructors_in(namespace: object) -> dict[str, type]:
    """The models, procedures and their parts that a module defines or imports."""
    classes = {name: value for name, value in vars(namespace).items() if isinstance(value, type)}
    return {name: kind for name, kind in classes.items() if issubclass(kind, Spec) and not is_abstract(kind)}


def functions_defined_in(module: Any) -> dict[str, Any]:
    """The functions that a module defines itself. What it imports stays out of reach of text."""

    def is_own(value: Any) -> bool:
        if isinstance(value, functools.partial):
            return is_own(value.func)
        return is_function(value) and getattr(value, "__module__", None) == module.__name__

    return {name: value for name, value in vars(module).items() if is_own(value)}


def is_function(value: Any) -> bool:
    """Whether this is a user's function, which text can name but never calls."""
    return callable(value) and not isinstance(value, type | Spec) and value not in _FUNCTIONS.values()


def public_names() -> dict[str, Any]:
    """All that text can name."""
    ours = (kind for kind in BUILT_INS if not (is_abstract(kind) or kind.__module__.startswith(__package__)))
    return {kind.__name__: kind for kind in ours} | _CONSTANTS | _FUNCTIONS


def parse(text: str, names: Mapping[str, Any] | None = None) -> Any:
    """The value of a constructor call. `names` adds variables, and the user's constructors and functions."""
    if len(text) > LONGEST_TEXT:
        raise InputError(f"A call can be at most {LONGEST_TEXT:,} characters long.")
    try:
        tree = ast.parse(text.strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"Cannot read {brief(text)} as a constructor call such as BH(q=0.1).") from None
    return _Reader(public_names() | dict(names or {})).read(tree.body, 0)


def parse_metric(text: Any, names: Mapping[str, Any]) -> Any:
    """A function among `names`, or else the name of a built-in metric. Its argument can be a variable."""
    if not isinstance(text, str):
        return text
    if call := re.fullmatch(r"\s*(fdx|kfwer)\((.+)\)\s*", text):
        return f"{call[1]}({parse(call[2], names)})"
    return parse(text, names) if text.partition("(")[0].strip() in names else text


def split_label(text: str) -> tuple[str | None, str]:
    """The two parts of `Label=call`. The last = outside the call's brackets divides them."""
    depth = 0
    for place in reversed(range(len(text))):
        depth += (text[place] in ")]") - (text[place] in "([")
        if text[place] == "=" and depth == 0 and text[:place].count("(") == text[:place].count(")"):
            return text[:place].strip() or None, text[place + 1 :]
    return None, text


@dataclasses.dataclass
class _Reader:
    names: dict[str, Any]
    repeated_items: int = 0

    def read(self, node: ast.expr, depth: int) -> Any:
        if depth > DEEPEST_NESTING:
            raise InputError(f"A call can be nested at most {DEEPEST_NESTING} deep.")
        match node:
            case ast.Constant(value=int() | float() | str() | None as value):
                return value
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self.read(item, depth + 1) for item in items]
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                value = self.read(operand, depth + 1)
                if not isinstance(value, int | float):
                    raise InputError(f"A sign needs a number, not {brief(value)}.")
                return -value if isinstance(sign, ast.USub) else +value
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return self._combine(op, self.read(left, depth + 1), self.read(right, depth + 1))
            case ast.Call(func=function, args=arguments, keywords=keywords) if all(k.arg for k in keywords):
                target = self._lookup(function)
                named = {str(keyword.arg): self.read(keyword.value, depth + 1) for keyword in keywords}
                if len(named) < len(keywords):
                    raise InputError(f"An argument of {ast.unparse(function)} is given twice.")
                return _call(target, [self.read(each, depth + 1) for each in arguments], named)
        value = self._lookup(node)
        return _call(value, [], {}) if callable(value) else value

    def _lookup(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="jf" | "jaxfdr"), attr=name):
                # jf.BH is ours, even beside a BH of the user's.
                names = self.names if isinstance(node, ast.Name) else self.names | public_names()
                if name in names:
                    return names[name]
                raise unknown("name", name, names, "it is no model, procedure or variable that jaxfdr knows.")
        raise InputError("Only constructor calls, numbers, lists and arithmetic can stand in a call.")

    def _combine(self, op: ast.operator, left: Any, right: Any) -> Any:
        match left, op, right:
            case (list(), ast.Add(), list()):
                return left + right
            case (list(), ast.Mult(), int()):
                return self._repeat(left, right)
            case (int(), ast.Mult(), list()):
                return self._repeat(right, left)
            case (int() | float(), _, int() | float()):
                try:
                    return _OPERATORS[type(op)](left, right)
                except (ArithmeticError, ValueError) as error:
                    raise InputError(f"Cannot combine {brief(left)} and {brief(right)}: {error}.") from None
        raise InputError(f"Cannot do arithmetic on {brief(left)} and {brief(right)}.")

    def _repeat(self, items: list[Any], times: int) -> list[Any]:
        times = max(times, 0)
        self.repeated_items += len(items) * times
        if self.repeated_items > LONGEST_LIST or any(isinstance(item, list) for item in items):
            raise InputError(f"Repetition can build flat lists of at most {LONGEST_LIST:,} numbers.")
        return items * times if items else []  # even an empty list overflows on a huge count


def _call(target: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
    if not callable(target):
        raise InputError(f"{brief(target)} cannot be called.")
    if isinstance(target, type):
        return _construct(target, arguments, named)
    if is_function(target):
        return _with_settings(target, arguments, named)
    try:
        return target(*arguments, **named)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise InputError(f"Cannot take {target.__name__} of {brief(arguments)}: {error}.") from None


def _with_settings(function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
    name = name_of(function)
    if arguments:
        raise InputError(f"Give the settings of {name} by name, as in {name}(q=0.1).")
    if not named:
        return function
    parameters = inspect.signature(function).parameters
    data, settings = list(parameters)[:1], list(parameters)[1:]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for key in named:
        if key in data:
            raise InputError(f"{key} cannot be set, as the first parameter of {name} takes each replicate.")
        if key not in settings and not takes_any:
            raise unknown(f"{name} argument", key, settings or ["none"])
    return functools.partial(function, **named)


def _construct(kind: type, arguments: list[Any], named: dict[str, Any]) -> Any:
    signature = signature_of(kind.__init__)  # type: ignore[misc]
    parameters = [name for name in list(signature.parameters)[1:] if not name.startswith("_")]
    for name in named:
        if name not in parameters:
            raise unknown(f"{kind.__name__} argument", name, parameters)
    try:
        signature.bind(None, *arguments, **named)
    except TypeError as error:
        raise InputError(f"{kind.__name__}: {error}.") from None
    return kind(*arguments, **named)

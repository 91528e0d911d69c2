"""The error that bad input raises."""

from collections.abc import Iterable
from difflib import get_close_matches

_MOST_LISTED = 12


class InputError(ValueError):
    """Input that jaxfdr cannot use. The message is one sentence that names the cause."""


def unknown(what: str, name: object, known: Iterable[str], otherwise: str | None = None) -> InputError:
    """The error for a misspelt name, with the nearest known one, or else `otherwise` or all of them."""
    by_lower = {option.lower(): option for option in known}
    nearest = get_close_matches(str(name).lower(), by_lower, n=1)
    listed = ", ".join(list(by_lower.values())[:_MOST_LISTED])
    if len(by_lower) > _MOST_LISTED:
        listed += " or another"
    hint = f"did you mean {by_lower[nearest[0]]}?" if nearest else otherwise or f"use {listed}."
    return InputError(f"Unknown {what} {brief(name)}; {hint}")


def brief(value: object, width: int = 60) -> str:
    """A value as it goes into a message: quoted, on one line, and short."""
    return shorten(" ".join(repr(value).split()), width)


def shorten(text: str, width: int = 100) -> str:
    """Text that fits a line."""
    return text if len(text) <= width else text[: width - 3] + "..."

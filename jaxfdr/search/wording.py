"""The results of searches, in plain words."""

import inspect
import textwrap
from typing import Any

import jax
import numpy as np

from jaxfdr.core.errors import shorten
from jaxfdr.core.results import Row, rounded_cells
from jaxfdr.models.evidence import MeanLaw
from jaxfdr.models.grouped import Groups
from jaxfdr.procedures.function import Function

LONGEST_LISTED = 1_000_000
_SHOWN = 8
_WIDTH = 100
_LONGEST_CALL = 600
_NAMES = {
    "fdr": "FDR",
    "mfdr": "mFDR",
    "fwer": "FWER",
    "inflation": "risk inflation",
    "rejections": "expected number of rejections",
    "false_rejections": "expected number of false rejections",
}


def metric_words(name: str) -> str:
    return _NAMES.get(name, name)


def figure_words(row: Row) -> str:
    """The estimate with its standard error, or with its numerical error."""
    _, estimate, stderr, _, _ = rounded_cells(row)
    if row.figure_kind.startswith("simulated"):
        return f"{estimate} (standard error {stderr})"
    error = max(row.high - row.estimate, row.estimate - row.low)
    return f"{estimate} ± {error:.2g}" if error > 0 else estimate


def counted(count: Any, noun: str) -> str:
    return f"{int(count):,} {noun}{'s' * (int(count) != 1)}"


def in_python(procedure: Any) -> str | None:
    """The code for a procedure. A partial, a lambda, a method and a digest print as what would not run."""
    if isinstance(procedure, Function) and not inspect.isfunction(inspect.unwrap(procedure.function)):
        return None
    return None if "<" in repr(procedure) else repr(procedure)


def paragraph(text: str) -> str:
    """Wrapped for a terminal. A line that starts with spaces is code or a list, and stays as it is."""
    wrap = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False).fill
    return "\n".join(line if line.startswith(" ") else wrap(line) for line in text.splitlines())


def listed_means(model: Any) -> np.ndarray | None:
    """The fixed means in order, unless the model has none or too many."""
    if model.is_interactive or model.mean_law is not MeanLaw.GROUPS or model.n > LONGEST_LISTED:
        return None
    with jax.enable_x64(True):
        return np.asarray(model.law_in_order(model.n).atoms)[:, 0] * model.sigma


def model_words(model: Any) -> str:
    """What the model is, as indented lines that end with its call."""
    lines = _group_lines(model) if isinstance(model, Groups) else _other_lines(model)
    return "\n".join(f"  {line}" for line in [*lines, shorten(repr(model), _LONGEST_CALL)])


def _group_lines(model: Groups) -> list[str]:
    loadings = model.loadings.reshape(len(model.sizes), -1)
    are_equal = (loadings == loadings[0]).all()
    lines = []
    for size, mean, row in zip(model.sizes, model.means, loadings, strict=True):
        line = counted(size, "test") + f" with mean {mean:g}" if mean else counted(size, "null test")
        lines.append(line if are_equal else f"{line}, loading {' and '.join(f'{each:g}' for each in row)}")
    if len(lines) > 2 * _SHOWN:
        lines[_SHOWN:] = [f"and {len(lines) - _SHOWN} more groups"]
    if not are_equal:
        factors = "one common factor" if loadings.shape[1] == 1 else "each common factor"
        return [*lines, f"(A loading is a test's correlation with {factors}.)"]
    if loadings.any():
        return [*lines, f"Any two tests have correlation {loadings[0] @ loadings[0]:.4g}."]
    return [*lines, "The tests are independent."] if model.noise_law.independent else lines


def _other_lines(model: Any) -> list[str]:
    if model.is_interactive:
        return ["Each mean is chosen in view of the decisions so far."]
    if model.mean_law is MeanLaw.IID:
        atoms, counts = model.marginal()
        pairs = (
            f"{atom:.4g} with chance {count / model.n:.4g}" for atom, count in zip(atoms, counts, strict=True)
        )
        return [f"Each mean is drawn on its own: {', '.join(pairs)}."] if len(atoms) <= _SHOWN else []
    if model.mean_law is not MeanLaw.GROUPS:
        return []
    if not model.is_shared() or (means := listed_means(model)) is None:
        heights, counts = model.marginal()
        return [f"{int(counts[heights != 0].sum()):,} of the {model.n:,} means are not 0."]
    at = np.flatnonzero(means)
    spikes = [f"{means[k]:.3f} at test {k}" for k in at[:_SHOWN]] + ["..."] * (len(at) > _SHOWN)
    return [f"{len(at):,} of the {model.n:,} means are not 0{': ' * bool(spikes)}{', '.join(spikes)}"]

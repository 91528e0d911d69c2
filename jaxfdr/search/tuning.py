"""`tune`: the parameters that make a procedure's worst case least bad."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr import checks
from jaxfdr.analytic.adversary import Adversary
from jaxfdr.analytic.bellman import policy_totals
from jaxfdr.analytic.wealth_grid import make_grid
from jaxfdr.errors import InputError, unknown
from jaxfdr.memo import current_memo
from jaxfdr.models.noise import Noise
from jaxfdr.models.sets import Constraint
from jaxfdr.procedures.base import Procedure
from jaxfdr.procedures.investing import AlphaInvesting
from jaxfdr.progress import progress_bar
from jaxfdr.results import Result
from jaxfdr.search.climb import Climb, climbs
from jaxfdr.search.judge import CAREFUL, Judge
from jaxfdr.search.problem import Problem
from jaxfdr.search.worst import WorstCase, adaptive_worst_case, search_seed, searched_worst_case

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHARES = ("q", "alpha", "psi", "omega", "lam", "tau", "shares")
_USUAL = (("psi",), ("shares",), ("q",), ("alpha",), ("t",), ("w0", "omega"))
_STEPS, _GRID_SIZE = 200, 128


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Tuning(Result):
    """The tuned `procedure`, its `worst` case, and the worst case of each iterate in `history`."""

    procedure: Procedure
    worst: WorstCase
    history: np.ndarray

    def to_dict(self) -> dict[str, Any]:
        return self.worst.to_dict() | {
            "procedure": repr(self.procedure),
            "history": self.history.tolist(),
            "note": self.note,
        }

    def plot(self) -> "Figure":
        """The worst case against the iteration."""
        from jaxfdr.plots.worst import plot_tuning

        return plot_tuning(self)


class Knobs:
    """The tuned numbers as one free vector: shares on the logit scale, and others on the log scale."""

    def __init__(self, procedure: Procedure, names: Sequence[str] | str | None) -> None:
        leaves = jax.tree.leaves_with_path(procedure)
        known = {
            getattr(path[-1], "name", ""): k
            for k, (path, leaf) in enumerate(leaves)
            if np.asarray(leaf).dtype == float
        }
        usual = next((group for group in _USUAL if set(group) <= set(known)), ())
        self.names = list(dict.fromkeys([names] if isinstance(names, str) else names or usual))
        if not (self.names and known):
            raise InputError(f"Name the parameters to tune; {procedure} has {', '.join(known) or 'none'}.")
        for name in set(self.names) - set(known):
            raise unknown("parameter", name, known)
        self.procedure, self.places = procedure, [known[name] for name in self.names]
        self.values = [np.asarray(leaves[place][1]) for place in self.places]
        with np.errstate(all="ignore"):
            logs = [
                np.log(v / (1 - v) if name in _SHARES else v)
                for name, v in zip(self.names, self.values, strict=True)
            ]
        self.start = np.hstack(logs)
        if not np.isfinite(self.start).all():
            raise InputError("Each tuned parameter must start strictly inside its range.")

    def traced(self, point: Any) -> Any:
        """The procedure at `point`, unchecked."""
        leaves, structure = jax.tree.flatten(self.procedure)
        parts = jnp.split(jnp.asarray(point), np.cumsum([value.size for value in self.values])[:-1])
        for name, place, value, part in zip(self.names, self.places, self.values, parts, strict=True):
            leaves[place] = (jax.nn.sigmoid(part) if name in _SHARES else jnp.exp(part)).reshape(value.shape)
        return jax.tree.unflatten(structure, leaves)

    def at(self, point: Any) -> Any:
        """The procedure at `point`, with six digits so that it prints as it is, and checked."""
        rounded = np.vectorize(lambda value: float(f"{value:.6g}"))
        tree = jax.tree.map(
            lambda leaf: rounded(leaf) if isinstance(leaf, jax.Array) else leaf, self.traced(point)
        )
        if isinstance(tree, AlphaInvesting):
            return dataclasses.replace(tree, rule=dataclasses.replace(tree.rule))
        return dataclasses.replace(tree)


def _against_processes(
    problem: Problem, knobs: Knobs, optimizer: Any, report: Callable[[float], None]
) -> tuple[Any, list[float]]:
    """Descends the exact adaptive value. By the envelope theorem its gradient holds the adversary still."""
    import optax

    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.2, _STEPS), b2=0.95)
    is_ratio = problem.objective == "inflation"

    @jax.jit
    @jax.value_and_grad
    def value(point: Array, contest: Any, ends: Array, policy: Array) -> Array:
        grid = make_grid(knobs.traced(point), ends, _GRID_SIZE)
        x, y = policy_totals(eqx.tree_at(lambda each: each.rule, contest, grid), policy)
        return (1 + y) / (1 + x) if is_ratio else y

    def value_and_slope(point: Array, adversary: Adversary, guess: float) -> Array:
        ratio = adversary.ratio_on(_GRID_SIZE, guess, 1e-4)[0] if is_ratio else 0.0
        policy, (contest, _) = adversary.policy((-ratio, 1), _GRID_SIZE), adversary.contest(_GRID_SIZE)
        return jnp.hstack(value(point, contest, adversary.ranges[0][1], policy))

    points: list[Array] = []
    point, history = jnp.asarray(knobs.start), []
    state, worst, memo, update = optimizer.init(point), 1.0, current_memo(), jax.jit(optimizer.update)
    for _ in range(_STEPS):
        try:
            adversary = Adversary(knobs.at(point), problem.n, problem.versus)
        except InputError:
            if not points:
                raise
            break  # the descent has reached the edge of a parameter's range
        worst, *slope = memo.recall(
            ("descent", np.asarray(point)), functools.partial(value_and_slope, point, adversary, worst)
        )
        points.append(point)
        history.append(worst)
        updates, state = update(np.array(slope) / worst, state, point)
        point = optax.apply_updates(point, updates)
        report(1 / _STEPS)
    return knobs.at(points[int(np.nanargmin(history))]), history


def _against_models(
    problem: Problem, knobs: Knobs, seed: int, report: Callable[[float], None]
) -> tuple[Problem, list[Climb], list[float]]:
    """Searches for a worst model, tunes against all those found so far, and repeats until the two agree."""
    from scipy.optimize import minimize

    def judge_at(point: np.ndarray) -> Judge:
        return Judge(dataclasses.replace(problem, procedure=knobs.at(point)), search_seed(seed))

    def worst_known(point: np.ndarray) -> float:
        try:
            return judge_at(point).scores(threats, CAREFUL).max()
        except InputError:
            return 1e300

    point, threats, rounds = knobs.start, [], []
    for done in range(1, 17):
        judge = judge_at(point)
        found = climbs(judge, 2, None, seed, lambda share: report(share / 8), ascending=False)
        rounds.append((judge.problem, found, point))
        threats += [climb.candidate for climb in found[:1]]
        history, exact = [each[0].history[-1] for _, each, _ in rounds], judge.is_exact(threats[-1])
        centre = rounds[int(np.argmin(history))][2]
        simplex = np.vstack([centre, centre + 0.2 * np.eye(len(centre))])
        options = {
            "initial_simplex": simplex,
            "xatol": 1e-4 if exact else 1e-2,
            "fatol": np.inf,
            "maxfev": 60 * len(centre),
        }
        best = minimize(
            worst_known,
            centre,
            method="Nelder-Mead",
            bounds=[(c - 1, c + 1) for c in centre],
            options=options,
        )
        if best.fun > min(history) * (1 - (2e-5 if exact else 5e-3)) or (done == 8 and not exact):
            break
        point = best.x
    return *rounds[int(np.argmin(history))][:2], history


def default_over(procedure: Any, within: Any, noise: Any) -> str:
    """The strongest adversary that the setting allows."""
    return (
        "adaptive" if isinstance(procedure, AlphaInvesting) and within is None and noise is None else "means"
    )


def tune(
    procedure: Procedure,
    n: float,
    parameters: Sequence[str] | str | None = None,
    *,
    over: str | None = None,
    within: Constraint | None = None,
    objective: str = "inflation",
    versus: Procedure | None = None,
    noise: Noise | None = None,
    optimizer: Any = None,
    seed: int = 0,
    progress: bool = True,
) -> Tuning:
    """Minimises the worst case over the named `parameters`, starting from their values in `procedure`.

    The default is its main one: psi, shares, q, alpha or t, or else w0 and omega. `over` is by default
    "adaptive" where that exists, and otherwise "means". The rest is as in `worst_case`.
    """
    over = over or default_over(procedure, within, noise)
    problem, seed = (
        Problem.checked(procedure, n, over, within, objective, versus, noise, "auto"),
        checks.seed(seed),
    )
    with jax.enable_x64(True):
        knobs = Knobs(procedure, parameters)
        with progress_bar("Tuning", 1, progress) as report:
            if over == "adaptive":
                tuned, history = _against_processes(problem, knobs, optimizer, report)
                problem = dataclasses.replace(problem, procedure=tuned)
                worst = adaptive_worst_case(problem)
            else:
                problem, found, history = _against_models(problem, knobs, seed, report)
                worst = searched_worst_case(problem, found, seed)
    note = f"A local optimum in {', '.join(knobs.names)}. Its worst case:\n{worst.note}"
    return Tuning(worst.rows, note, problem.procedure, worst, np.array(history))

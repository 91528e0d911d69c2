"""The search itself: scan, climb by discrete moves from the best starts, then ascend by gradients."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxfdr.analytic.recipes import Recursion
from jaxfdr.errors import InputError
from jaxfdr.search import moves
from jaxfdr.search.growth import require_bounded
from jaxfdr.search.judge import CAREFUL, DECISIVE, ROUGH, Judge
from jaxfdr.search.problem import LONGEST_VECTOR, Candidate
from jaxfdr.search.stream_moves import StreamMoves

_ROUNDS = 40
_FIRST_STEP = 0.25
_SETTLED_GAIN = 1e-5
# The least relative gain that counts, and the last step size, for exact scores and for simulated ones.
_EXACT_GAIN, _SIMULATED_GAIN = 1e-7, 1e-3
_FINE_STEP, _COARSE_STEP = 2e-4, 0.03


class Climb(NamedTuple):
    """Where a start ended, and its best score after each round."""

    candidate: Candidate
    history: list[float]

    @property
    def score(self) -> float:
        return self.history[-1]


def _beats(new: float, old: float, exact: bool) -> bool:
    return bool(new > old * (1 + (_EXACT_GAIN if exact else _SIMULATED_GAIN)))


class _Climber:
    def __init__(self, judge: Judge, start: Candidate, rng: np.random.Generator) -> None:
        self.judge = judge
        self.problem = judge.problem
        self.rng = rng
        self.current = start
        self.value = judge.score(start, CAREFUL)

    def offer(self, candidates: Iterable[Candidate]) -> bool:
        """Moves to the best of `candidates` if it gains enough."""
        candidates = [self.problem.feasible(each) for each in candidates]
        scores = self.judge.scores(candidates, CAREFUL)
        if not _beats(scores.max(), self.value, self.judge.is_exact(self.current)):
            return False
        self.current = candidates[scores.argmax()]
        self.value = float(scores.max())
        return True

    def run(self) -> Climb:
        history = [self.value]
        step = _FIRST_STEP
        # A stream's passes do the fine work, so there the steps shrink faster and stop sooner.
        passes = self._stream_moves()
        for _ in range(_ROUNDS):
            if not self.offer(moves.neighbours(self.problem, self.current, step, self.rng)):
                step /= 2 if passes is None else 4
            if passes is not None:
                for dropped in passes.positions_to_shift(self.current, self.rng):
                    self.offer([passes.best_change(self.current, dropped)])
                self.offer(passes.sweeps(self.current, self.value))
            settled = self.value < history[-1] * (1 + _SETTLED_GAIN)
            history.append(self.value)
            last_step = _FINE_STEP if passes is None and self.judge.is_exact(self.current) else _COARSE_STEP
            if settled and step < last_step:
                break
        return Climb(self.current, history)

    def _stream_moves(self) -> StreamMoves | None:
        if self.problem.is_prior or self.problem.versus is not None:
            return None
        recipes = self.judge.recipes(self.problem.model(self.current), CAREFUL)
        if recipes and isinstance(recipes[0], Recursion):
            return StreamMoves(self.judge, recipes[0].grid)
        return None


def climbs(judge: Judge, starts: int, report: Callable[[float], None]) -> list[Climb]:
    """Scans, and climbs from the best `starts`. `report` is told each share of the work that is done."""
    require_bounded(judge)
    rows = moves.starts(judge.problem)
    leaders = []
    for row in rows:
        leaders.append(row[judge.scores(row, ROUGH).argmax()])
        report(0.25 / len(rows))
    found = []
    for index in _best_first(judge.scores(leaders, CAREFUL))[:starts]:
        found.append(_Climber(judge, leaders[index], np.random.default_rng([judge.seed, index])).run())
        report(0.75 / starts)
    return found


def ascended(judge: Judge, found: list[Climb], optimizer: Any) -> list[Climb]:
    """Each climb, moved on by gradients if that gains."""
    from jaxfdr.search.ascent import ascend  # optax is slow to import

    tuned = ascend(judge, [each.candidate for each in found], optimizer)
    if len(tuned) != len(found):
        return found
    return [_better_of(judge, climb, rival) for climb, rival in zip(found, tuned, strict=True)]


def ranked(judge: Judge, found: list[Climb]) -> list[Climb]:
    """Best first, by a decisive score that ends each history."""
    scores = judge.scores([each.candidate for each in found], DECISIVE)
    spikes = len(found[scores.argmax()].candidate.heights)
    if spikes > 0.9 * LONGEST_VECTOR and judge.problem.most_spikes > LONGEST_VECTOR:
        raise InputError(f"The worst means have over {LONGEST_VECTOR:,} spikes; search over priors instead.")
    return [Climb(found[k].candidate, [*found[k].history, scores[k]]) for k in _best_first(scores)]


def _best_first(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")


def _better_of(judge: Judge, climb: Climb, rival: Candidate) -> Climb:
    """A rival that can only be simulated must win by more than chance, on the same draws."""
    both_exact = judge.is_exact(climb.candidate) and judge.is_exact(rival)
    old, new = judge.scores([climb.candidate, rival], DECISIVE, simulated=not both_exact)
    return climb._replace(candidate=rival) if _beats(new, old, both_exact) else climb

"""The search itself: scan, climb by discrete moves from the best starts, then ascend by gradients."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxfdr.analytic.wealth_grid import WealthGrid
from jaxfdr.errors import InputError
from jaxfdr.search import moves
from jaxfdr.search.judge import CAREFUL, DECISIVE, ROUGH, Judge
from jaxfdr.search.problem import LONGEST_VECTOR, Candidate
from jaxfdr.search.stream_moves import StreamMoves

_ROUNDS = 40
#: The least gain that counts, and the last step size, for exact scores and for simulated ones.
_GAIN = {True: 1e-7, False: 1e-3}
_LAST_STEP = {True: 2e-4, False: 0.03}


class Climb(NamedTuple):
    """Where a start ended, and its best score after each round."""

    candidate: Candidate
    history: list[float]


class _Climber:
    def __init__(self, judge: Judge, start: Candidate, rng: np.random.Generator) -> None:
        self.judge, self.problem, self.rng = judge, judge.problem, rng
        self.current, self.value = start, judge.score(start, CAREFUL)
        self.history = [self.value]

    def offer(self, candidates: list[Candidate]) -> bool:
        """Moves to the best of `candidates` if it gains enough."""
        candidates = [self.problem.feasible(each) for each in candidates]
        scores = self.judge.scores(candidates, CAREFUL)
        gains = scores.max() > self.value * (1 + _GAIN[self.judge.is_exact(self.current)])
        if gains:
            self.current, self.value = candidates[scores.argmax()], float(scores.max())
        return bool(gains)

    def run(self) -> Climb:
        step, passes = 0.25, self._stream_moves()
        for _ in range(_ROUNDS):
            before = self.value
            if not self.offer(list(moves.neighbours(self.problem, self.current, step, self.rng))):
                step /= 2 if passes is None else 4
            if passes is not None:
                for dropped in passes.positions_to_shift(self.current, self.rng):
                    self.offer([passes.best_change(self.current, dropped)])
                self.offer(list(passes.sweeps(self.current, self.value)))
            self.history.append(self.value)
            last_step = _LAST_STEP[passes is None and self.judge.is_exact(self.current)]
            if step < last_step and self.value < before * (1 + 1e-5):
                break
        return Climb(self.current, self.history)

    def _stream_moves(self) -> StreamMoves | None:
        problem = self.problem
        recipes = self.judge.recipes(problem.model(self.current), CAREFUL)
        if (
            recipes
            and isinstance(recipes[0], WealthGrid)
            and problem.over == "means"
            and problem.versus is None
        ):
            return StreamMoves(self.judge, recipes[0])
        return None


def climbs(
    judge: Judge,
    starts: int,
    optimizer: Any,
    seed: int,
    report: Callable[[float], None],
    ascending: bool = True,
) -> list[Climb]:
    """The end of each start, best first. `report` is told each share of the work that is done."""
    from jaxfdr.search.ascent import ascend

    rows, leaders = moves.starts(judge.problem), []
    for row in rows:
        leaders.append(row[judge.scores(row, ROUGH).argmax()])
        report(0.2 / len(rows))
    found = []
    for index in np.argsort(-judge.scores(leaders, CAREFUL), kind="stable")[:starts]:
        found.append(_Climber(judge, leaders[index], np.random.default_rng([seed, index])).run())
        report(0.6 / starts)
    tuned = ascend(judge, [each.candidate for each in found], optimizer) if ascending else []
    if len(tuned) == len(found):
        found = [_better_of(judge, climb, rival) for climb, rival in zip(found, tuned, strict=True)]
    scores = judge.scores([each.candidate for each in found], DECISIVE)
    report(0.2)
    if (
        len(found[scores.argmax()].candidate.heights) > 0.9 * LONGEST_VECTOR
        and judge.problem.most_spikes > LONGEST_VECTOR
    ):
        raise InputError(f"The worst means have over {LONGEST_VECTOR:,} spikes; search over priors instead.")
    return [
        Climb(found[k].candidate, [*found[k].history, scores[k]]) for k in np.argsort(-scores, kind="stable")
    ]


def _better_of(judge: Judge, climb: Climb, rival: Candidate) -> Climb:
    """A rival that can only be simulated must win by more than chance, on the same draws."""
    both_exact = judge.is_exact(climb.candidate) and judge.is_exact(rival)
    old, new = judge.scores([climb.candidate, rival], DECISIVE, simulated=not both_exact)
    return climb._replace(candidate=rival) if new > old * (1 + _GAIN[both_exact]) else climb

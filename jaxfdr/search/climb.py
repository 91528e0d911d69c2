"""The search itself: scan, climb by discrete moves from the best starts, then ascend by gradients."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxfdr.core.errors import InputError
from jaxfdr.search.objective import CAREFUL, DECISIVE, EXACT_GAIN, ROUGH, SIMULATED_GAIN, Objective

_ROUNDS = 40
_FIRST_STEP = 0.25
_STALLED_GAIN = 1e-5
_LAST_STEP = 0.6  # times the root of the least gain, as a peak is quadratic


class Climb(NamedTuple):
    """Where a start ended, and its best score after each round."""

    point: Any
    history: list[float]

    @property
    def score(self) -> float:
        return self.history[-1]


def _beats(new: float, old: float, gain: float) -> bool:
    return bool(new - old > abs(old) * gain)


class Climber:
    """Stands at `current`, whose score is `value`."""

    def __init__(self, objective: Objective, start: Any, rng: np.random.Generator) -> None:
        self.objective = objective
        self.rng = rng
        self.current = start
        self.value = objective.score(start, CAREFUL)

    def offer(self, points: Iterable[Any]) -> bool:
        """Moves to the best of `points` if it gains enough."""
        points = list(map(self.objective.space.projected, points))
        scores = self.objective.scores(points, CAREFUL)
        best = points[scores.argmax()]
        if not _beats(scores.max(), self.value, self.objective.least_gain(self.current, best)):
            return False
        self.current = best
        self.value = float(scores.max())
        return True

    def run(self) -> Climb:
        space = self.objective.space
        history = [self.value]
        step = _FIRST_STEP
        # Leaps do the fine work, so with them the steps shrink faster and stop sooner.
        leaps = space.leaps(self.objective, self.current)
        for _ in range(_ROUNDS):
            if not self.offer(space.neighbours(self.current, step, self.rng)):
                step /= 2 if leaps is None else 4
            for points in leaps(self) if leaps else ():
                self.offer(points)
            has_stalled = self.value - history[-1] <= _STALLED_GAIN * abs(history[-1])
            history.append(self.value)
            gain = self.objective.least_gain(self.current) if leaps is None else SIMULATED_GAIN
            if has_stalled and step < _LAST_STEP * gain**0.5:
                break
        return Climb(self.current, history)


def scan(objective: Objective, report: Callable[[float], None]) -> list[tuple[int, Any]]:
    """Each row with its best start, best first. `report` is told each share of the work that is done."""
    rows = [list(map(objective.space.projected, row)) for row in objective.space.starts()]
    leaders = []
    for row in rows:
        leaders.append(row[objective.scores(row, ROUGH).argmax()])
        report(1 / len(rows))
    scores = objective.scores(leaders, CAREFUL)
    if not np.isfinite(scores).any():
        raise InputError(f"The metric {objective.metric.name} is undefined at every start of the search.")
    return [(index, leaders[index]) for index in _best_first(scores)[: np.isfinite(scores).sum()]]


def climbs(objective: Objective, starts: int, report: Callable[[float], None]) -> list[Climb]:
    """Scans, and climbs from the best `starts`."""
    found = []
    for row, start in scan(objective, lambda share: report(0.25 * share))[:starts]:
        found.append(Climber(objective, start, np.random.default_rng([objective.seed, row])).run())
        report(0.75 / starts)
    return found


def search(
    objective: Objective,
    starts: int,
    optimizer: Any,
    report: Callable[[float], None],
    rivals: Iterable[Any] = (),
) -> list[Climb]:
    """All the stages, with the best first. `rivals` are points that compete at the end."""
    found = ascended(objective, climbs(objective, starts, lambda share: report(0.8 * share)), optimizer)
    found += [Climb(each, []) for each in (*objective.space.proposals(optimizer), *rivals)]
    found = ranked(objective, found)
    report(0.2)
    return found


def ascended(objective: Objective, found: list[Climb], optimizer: Any) -> list[Climb]:
    """Each climb, moved on by gradients if that gains."""
    tuned = objective.space.polished(objective, [each.point for each in found], optimizer)
    if len(tuned) != len(found):
        return found
    return [_better_of(objective, climb, rival) for climb, rival in zip(found, tuned, strict=True)]


def ranked(objective: Objective, found: list[Climb]) -> list[Climb]:
    """Best first, by a decisive score that ends each history."""
    scores = objective.scores([each.point for each in found], DECISIVE)
    return [Climb(found[k].point, [*found[k].history, scores[k]]) for k in _best_first(scores)]


def _best_first(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")


def _better_of(objective: Objective, climb: Climb, rival: Any) -> Climb:
    """A rival that can only be simulated must win by more than chance, on the same draws."""
    both_exact = objective.is_exact(climb.point) and objective.is_exact(rival)
    old, new = objective.scores([climb.point, rival], DECISIVE, simulated=not both_exact)
    return (
        climb._replace(point=rival)
        if _beats(new, old, EXACT_GAIN if both_exact else SIMULATED_GAIN)
        else climb
    )

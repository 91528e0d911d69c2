"""Where a search over groups starts: the cases that are known to be hard, and a wide scan."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from jaxfdr.search.dependence.arrangement import Arrangement
from jaxfdr.search.problem import Problem

_CORRELATIONS = (0.2, 0.5, 0.8, 0.95, 1.0)
_COUNTS = 22
_SCATTERED_ROWS, _ROW_LENGTH = 6, 24


def huge_mean(n: int) -> float:
    """A mean that any usual procedure is all but sure to find."""
    return float(math.ceil(math.sqrt(2 * math.log(n)) + 5))


def _spikes(problem: Problem, count: float, height: float, place: float = 0) -> Arrangement:
    """`count` equal means in a row, with the share `place` of the nulls in front of them."""
    before = round(place * (problem.n - count))
    return Arrangement.of([before, count, problem.n - count - before], [0, height, 0])


def _placed(problem: Problem, count: float, height: float) -> Iterator[Arrangement]:
    for place, sign in itertools.product((0,) if problem.orderless else (0, 1), _signs(problem)):
        yield _spikes(problem, count, sign * height, place)


def _signs(problem: Problem) -> tuple[int, ...]:
    return (1, -1) if problem.signed and not problem.ignores_signs else (1,)


def _correlated(problem: Problem, start: Arrangement, correlation: float) -> Iterator[Arrangement]:
    """The start under each pattern of dependence of this strength."""
    start = start.taken(start.sizes > 0)
    loading, is_signal = math.sqrt(correlation), start.means != 0
    equal = start._replace(loadings=np.full((len(start.sizes), 1), loading))
    yield equal
    if problem.dependence != "factor":
        return
    if is_signal.any() and not is_signal.all():
        yield equal.changed(is_signal, loadings=-loading)
        yield equal.changed(is_signal, loadings=0)
    largest = int(np.argmax(start.sizes * (1 + problem.n * ~is_signal)))
    size = start.sizes[largest]
    if size >= 2:
        yield equal.split(largest, size // 2, first=True).changed(largest, loadings=-loading)
    if size >= 3:  # two factors let three groups all correlate negatively
        thirds = equal.with_factors(2).split(largest, size // 3, True).split(largest + 1, size // 3, True)
        turned = loading * np.array([[-0.5, 0.866], [-0.5, -0.866]])
        yield thirds.changed([largest, largest + 1], loadings=turned)


def _hard_cases(problem: Problem) -> Iterator[list[Arrangement]]:
    """The global null, a few huge signals, half of the tests, and all but one, under every dependence."""
    n = problem.n
    for count in sorted({0, 1, min(5, n // 2), n // 2, n - 1}):
        row = list(_placed(problem, count, huge_mean(n)))
        if problem.dependence != "none":
            row += [each for rho in _CORRELATIONS for each in _correlated(problem, row[0], rho)]
        yield row


def _equal_signals(problem: Problem) -> Iterator[list[Arrangement]]:
    """A row of heights for each number of signals. The numbers are closest near 1 and near n."""
    most, huge = problem.most_spikes, huge_mean(problem.n)
    few = np.geomspace(1, most, _COUNTS // 2)
    counts = np.concatenate([few, most * np.linspace(0.1, 0.9, _COUNTS // 2 - 2), most + 1 - few[:3]])
    heights = [problem.signal] if problem.signal else [1, 2, 3, 4, huge - 3, huge]
    for count in np.unique(counts.round().clip(min=1)):
        yield [each for height in heights for each in _placed(problem, count, height)]


def _scattered(problem: Problem, rng: np.random.Generator) -> Arrangement:
    """A few groups at random, of which at least one is null."""
    groups = int(rng.integers(2, 5))
    sizes = rng.dirichlet(np.full(groups, rng.choice([0.3, 1]))) * max(problem.n - groups, 0) + 1
    if rng.random() < 0.5:  # among many tests, only a logarithmic scale reaches few signals
        sizes = np.append(problem.n, problem.n ** rng.random(groups - 1))
    means = rng.uniform(0, huge_mean(problem.n) - 2, groups) * rng.choice([1, 1, -1], groups)
    means *= np.append(0, rng.random(groups - 1) < 0.8)
    loadings = None
    if problem.dependence != "none":
        directions = rng.normal(size=(groups, rng.choice([1, 1, 2])))
        lengths = np.sin(rng.uniform(0, 2, (groups, 1)).clip(max=np.pi / 2))
        loadings = directions * lengths / np.linalg.norm(directions, axis=1, keepdims=True)
    return Arrangement.of(sizes, means, loadings).taken(rng.permutation(groups))


def starts(problem: Problem, seed: int) -> list[list[Arrangement]]:
    rng = np.random.default_rng([seed, 1 << 32])
    rows = _SCATTERED_ROWS * (1 if problem.dependence == "none" else 2)
    scattered = [[_scattered(problem, rng) for _ in range(_ROW_LENGTH)] for _ in range(rows)]
    return [*_hard_cases(problem), *_equal_signals(problem), *scattered]

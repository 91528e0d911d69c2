"""The space of `Groups` models: the sizes, means and order of a few groups, and their loadings."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxfdr.core.metrics import usual_metrics
from jaxfdr.models.grouped import Groups
from jaxfdr.procedures.base import Form
from jaxfdr.search.dependence import starts
from jaxfdr.search.dependence.arrangement import MOST_FACTORS, MOST_GROUPS, Arrangement
from jaxfdr.search.group_space import shortened
from jaxfdr.search.problem import Problem
from jaxfdr.search.space import Space

_DIGITS = 4
_MOST_NEIGHBOURS = 20


def leaves_one_out(problem: Problem) -> bool:
    """Whether the objective is an FDR that follows from the rejections with one p-value set to 0."""
    return (
        problem.metric == usual_metrics()["fdr"] and problem.procedure.form in Form.STEP_UP | Form.SINGLE_STEP
    )


class DependenceSpace(Space):
    """Its points are `Arrangement`s with whole sizes and few digits, so a model prints as it is."""

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.seed = problem, seed

    def member(self, point: Arrangement) -> Groups:
        return Groups(
            point.sizes, point.means, point.loadings if point.factors else None, noise=self.problem.noise
        )

    def starts(self) -> list[list[Arrangement]]:
        return starts.starts(self.problem, self.seed)

    def proposals(self, optimizer: Any) -> list[Arrangement]:
        """The global null, which a lucky neighbour can hide in a scan, and the summit of the smooth FDR."""
        problem = self.problem
        found = [Arrangement.of([problem.n], [0])]
        if problem.dependence != "none" and not problem.least and leaves_one_out(problem):
            from jaxfdr.search.dependence.ascent import ascend  # optax is slow to import

            found.append(self.projected(ascend(problem, self.seed, optimizer)))
        return found

    def projected(self, point: Arrangement) -> Arrangement:
        point = self._with_allowed_means(_with_whole_sizes(point, self.problem.n))
        return self._merged(self._with_allowed_loadings(point))

    def _with_allowed_means(self, point: Arrangement) -> Arrangement:
        problem, is_signal = self.problem, point.means != 0
        if (signals := point.sizes[is_signal].sum()) > problem.most_spikes:
            kept = _with_whole_sizes(point.taken(is_signal), problem.most_spikes, keeps_empty=True).sizes
            if is_signal.all():
                point, is_signal = point.split(0, 0, True).changed(0, means=0), np.append(False, is_signal)
            null = np.argmax(~is_signal)
            point = point.changed(is_signal, sizes=kept)
            point = point.changed(null, sizes=point.sizes[null] + signals - kept.sum())
            point = point.taken(point.sizes > 0)
        means = point.means if problem.signal is None else np.sign(point.means) * problem.signal
        if problem.signal is None:
            means = shortened(problem.shrunk(means, point.sizes * (means != 0))[0], _DIGITS)
        elif not problem.signed:
            means = abs(means)
        # Where signs alone do not matter, a mean that turns takes its loadings along.
        turned = np.where(means * point.means < 0, -1, 1)[:, None]
        return Arrangement(point.sizes, means + 0.0, point.loadings * turned)

    def _with_allowed_loadings(self, point: Arrangement) -> Arrangement:
        loadings = point.loadings[:, : 0 if self.problem.dependence == "none" else MOST_FACTORS]
        lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
        if self.problem.dependence == "equicorrelated":
            loadings = lengths = np.full_like(lengths, lengths[point.sizes.argmax(), 0])
        # Rounding toward 0 keeps a row inside the unit ball.
        loadings = np.trunc((loadings / lengths.clip(min=1) * 10**_DIGITS).round(6)) / 10**_DIGITS + 0.0
        return point._replace(loadings=loadings[:, loadings.any(0)])

    def _merged(self, point: Arrangement) -> Arrangement:
        """Joins like groups that are neighbours, after sorting them if their order does not matter."""
        if self.problem.orderless:
            point = point.taken(np.lexsort([*point.loadings.T, -point.means, point.means != 0]))
        traits = np.column_stack([point.means, point.loadings])
        firsts = np.flatnonzero(np.append(True, np.diff(traits, axis=0).any(1)))
        return point.taken(firsts)._replace(sizes=np.add.reduceat(point.sizes, firsts))

    def neighbours(self, point: Arrangement, step: float, rng: np.random.Generator) -> list[Arrangement]:
        """A random choice among the moves, as a score can be costly and there are many."""
        moves = [*self._reshaped(point, step), *self._loaded(point, step, rng), *self._regrouped(point, rng)]
        return [moves[k] for k in rng.permutation(len(moves))[:_MOST_NEIGHBOURS]] or [point]

    def _reshaped(self, point: Arrangement, step: float) -> Iterator[Arrangement]:
        """Other sizes and means, signs included."""
        sizes, means, _ = point
        for group, (size, mean) in enumerate(zip(sizes, means, strict=True)):
            payer = int(np.argmax(np.where(np.arange(len(sizes)) == group, -1, sizes)))
            for way in (1, -1):
                if payer != group and size <= sizes[payer]:
                    change = max(1, abs(size * (1 + 2 * step) ** way - size))
                    yield point.resized(group, size + way * change, payer)
                if mean and self.problem.signal is None:
                    yield point.changed(group, means=mean + way * step * max(2, abs(mean) / 2))
            if mean and self.problem.signed:
                yield point.changed(group, means=-mean)

    def _loaded(self, point: Arrangement, step: float, rng: np.random.Generator) -> Iterator[Arrangement]:
        """Other loadings. They move as the sine of an angle, which is fine near 1 and can reach it."""
        if self.problem.dependence == "none":
            return
        point = point.with_factors(1)
        lengths = np.linalg.norm(point.loadings, axis=1, keepdims=True)
        directions = np.where(lengths > 0, point.loadings / lengths.clip(min=1e-9), np.eye(1, point.factors))
        is_free = self.problem.dependence == "factor"
        for chosen in [slice(None), *(range(len(lengths)) if is_free and len(lengths) > 1 else ())]:
            for way in (1, -1):
                angles = (np.arcsin(lengths.clip(max=1)) + way * 1.5 * step).clip(max=np.pi / 2)
                yield point.changed(chosen, loadings=(np.sin(angles) * directions)[chosen])
        if is_free and len(lengths) > 1:
            group, wider = rng.integers(len(lengths)), point.with_factors(MOST_FACTORS)
            yield point.changed(group, loadings=-point.loadings[group])
            angle = rng.choice([-4, 4]) * step
            turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            yield wider.changed(group, loadings=wider.loadings[group] @ turn)

    def _regrouped(self, point: Arrangement, rng: np.random.Generator) -> Iterator[Arrangement]:
        """One group more or fewer, or another order."""
        groups = len(point.sizes)
        for _ in range(3 if groups < MOST_GROUPS else 0):
            group, first = int(rng.choice(groups, p=point.sizes / point.sizes.sum())), rng.random() < 0.5
            mean = rng.choice([0, 1, 1, -1]) * rng.uniform(0, starts.huge_mean(self.problem.n))
            split = point.split(group, point.sizes[group] ** rng.random(), first)
            loadings = (
                rng.uniform(-1.3, 1.3, point.factors)
                if self.problem.dependence == "factor"
                else point.loadings[0]
            )
            yield split.changed(group + (not first), means=mean, loadings=loadings)
        for group in range(groups - 1):
            smaller, larger = sorted((group, group + 1), key=point.sizes.__getitem__)
            yield point.resized(smaller, 0, larger)
            if not self.problem.orderless:
                yield point.taken(np.r_[:group, group + 1, group, group + 2 : groups])
                yield point.resized(smaller, point.sizes[smaller] + 1, larger)


def _with_whole_sizes(point: Arrangement, total: int, keeps_empty: bool = False) -> Arrangement:
    """Sizes in about the same proportions that add up to `total`. The largest takes up the rounding."""
    order = point.sizes.argsort(kind="stable")
    ends = np.append((point.sizes[order].cumsum()[:-1] * (total / point.sizes.sum())).round(), total)
    point = point.changed(order, sizes=np.diff(ends, prepend=0))
    return point if keeps_empty else point.taken(point.sizes > 0)

"""Numba loops for the procedures of trials, and those on e-values. Each returns the risk and the FDR.

They compare scores with cutoffs that are worked out once, wherever the rule allows it, and sort only the
tests that could matter.
"""

import math

import numba
import numpy as np

ROOT2 = math.sqrt(2)
compiled = numba.njit(nogil=True, fastmath=True)


@compiled
def simulate(rng, replicates, means, decide, settings):
    """`decide(y, keep, work, *settings)` marks the rejections in `keep`."""
    n, loss, fdp = len(means), 0.0, 0.0
    y, keep, work = np.empty(n), np.empty(n, np.bool_), np.empty((n + 2 if n <= 200 else 2, n))
    for _ in range(replicates):
        for i in range(n):
            y[i] = means[i] + rng.standard_normal()
        decide(y, keep, work, *settings)
        rejections = false = 0
        for i in range(n):
            loss += (y[i] * keep[i] - means[i]) ** 2
            rejections += keep[i]
            false += keep[i] & (means[i] == 0)
        fdp += false / max(rejections, 1)
    return loss / replicates, fdp / replicates


@compiled
def _keep_from(y, keep, cutoff):
    for i in range(len(y)):
        keep[i] = abs(y[i]) >= cutoff


@compiled
def _beyond(y, work, cutoff):
    size = 0
    for each in y:
        work[0, size] = abs(each)
        size += abs(each) >= cutoff
    return work[0, :size]


@compiled
def single_step(y, keep, work, cutoffs):
    _keep_from(y, keep, cutoffs[0])


@compiled
def step_down(y, keep, work, cutoffs):
    alive, rank, reached = _beyond(y, work, cutoffs[-1]), -1, 0
    while rank < reached < len(y):
        rank, reached = reached, 0
        for each in alive:
            reached += each >= cutoffs[rank]
    _keep_from(y, keep, cutoffs[rank])


@compiled
def step_up(y, keep, work, cutoffs):
    alive = _beyond(y, work, cutoffs[-1])
    rank, reached = len(y) + 1, len(alive)
    while 0 < reached < rank:
        rank, reached = reached, 0
        for each in alive:
            reached += each >= cutoffs[rank - 1]
    _keep_from(y, keep, cutoffs[rank - 1] if reached else 1e300)


@compiled
def hommel(y, keep, work, alpha, cutoffs):
    """`cutoffs[h - 1]` is that of the level alpha / h."""
    alive, n = _beyond(y, work, cutoffs[0]), len(y)
    alive.sort()
    h = n
    for index, score in enumerate(alive):
        above = n - len(alive) + index
        h = min(h, max(math.ceil(alpha * above / (alpha - math.erfc(score / ROOT2))) - 1, above))
    _keep_from(y, keep, cutoffs[max(h, 1) - 1])


@compiled
def fixed_sequence(y, keep, work, cutoff):
    going = True
    for i in range(len(y)):
        going &= abs(y[i]) >= cutoff
        keep[i] = going


@compiled
def graphical(y, keep, work, levels, transitions):
    n = len(y)
    for i in range(n):
        keep[i], work[n, i], work[n + 1, i] = False, levels[i], math.erfc(abs(y[i]) / ROOT2)
        for k in range(n):
            work[i, k] = transitions[i, k]
    j = 0
    while j < n:
        if keep[j] or work[n + 1, j] > work[n, j]:
            j += 1
            continue
        keep[j] = True
        for i in range(n):
            if not keep[i]:
                work[n, i] += work[n, j] * work[j, i]
                into, rest = work[i, j], 1 - work[i, j] * work[j, i]
                scale = 1 / rest if rest > 0 else 0.0
                for k in range(n):
                    work[i, k] = (work[i, k] + into * work[j, k]) * scale
                work[i, i] = work[i, j] = 0
        j = 0


@compiled
def barber_candes(y, keep, work, q):
    n = len(y)
    for i in range(n):
        work[0, i] = work[1, i] = math.erfc(abs(y[i]) / ROOT2)
    ascending, threshold = work[1], -1.0
    ascending.sort()
    for k in range(1, n + 1):
        fewer = int(q * k + 1e-9)
        if fewer and ascending[k - 1] + max(ascending[n - fewer], ascending[k - 1]) < 1:
            threshold = ascending[k - 1]
    for i in range(n):
        keep[i] = work[0, i] <= threshold


@compiled
def elond(y, keep, work, levels, alternative):
    rejections, scale = 0, math.exp(-(alternative**2) / 2) / 2
    for i in range(len(y)):
        ratio = math.exp(alternative * y[i])
        keep[i] = scale * (ratio + 1 / ratio) * levels[i] * (rejections + 1) >= 1
        rejections += keep[i]

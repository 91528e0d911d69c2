"""Numba loops for the stream rules, under a two-point prior. Each gives the risk, on every core."""

import math

import numba
import numpy as np

from jaxfdr.procedures.gamma import logarithmic_shares, power_shares
from scripts.benchmarks.cpu_baselines import ROOT2, _on_all_cores

compiled = numba.njit(nogil=True, fastmath=True)


@compiled
def _draw(rng, prob, height):
    mean = height * (rng.random() < prob)
    y = mean + rng.standard_normal()
    return mean, y, math.erfc(abs(y) / ROOT2)


@compiled
def _lord(rng, replicates, prob, height, shares, q, lag):
    n, loss = len(shares), 0.0
    for _ in range(replicates):
        levels, reward = q / 10 * shares, q * 0.9
        for i in range(n):
            mean, y, p = _draw(rng, prob, height)
            keep = p <= levels[i]
            loss += (y * keep - mean) ** 2
            if keep:  # adding a reward to all the later levels vectorises, unlike summing over the past
                later = levels[i + lag + 1 :]
                for j in range(len(later)):
                    later[j] += reward * shares[j]
                reward = q
    return loss / replicates


@compiled
def _saffron(rng, replicates, prob, height, shares, q, lag):
    n, loss = len(shares), 0.0
    for _ in range(replicates):
        pvalues, kept = np.ones(n), np.zeros(n, np.bool_)
        arrivals, ages, rewards, count = np.full(n + 1, -1), np.zeros(n + 1, np.int64), np.full(n + 1, q), 1
        rewards[:2] = q / 2
        for i in range(n):
            due = 0.0
            for k in range(count):
                due += rewards[k] * shares[ages[k]]
            mean, y, pvalues[i] = _draw(rng, prob, height)
            kept[i] = pvalues[i] <= min(due / 2, 0.5)
            loss += (y * kept[i] - mean) ** 2
            free = i >= lag and pvalues[i - lag] <= 0.5
            for k in range(count):
                ages[k] += 1 - (free & (arrivals[k] < i - lag))
            if i >= lag and kept[i - lag]:
                arrivals[count] = i
                count += 1
    return loss / replicates


@compiled
def _addis_spending(rng, replicates, prob, height, shares, alpha):
    loss = 0.0
    for _ in range(replicates):
        j = 0
        for _ in range(len(shares)):
            mean, y, p = _draw(rng, prob, height)
            loss += (y * (p <= alpha / 4 * shares[j]) - mean) ** 2
            j += (p > 0.25) & (p <= 0.5)
    return loss / replicates


@compiled
def _fallback(rng, replicates, prob, height, shares, alpha):
    loss = 0.0
    for _ in range(replicates):
        handed_on = 0.0
        for share in shares:
            mean, y, p = _draw(rng, prob, height)
            level = alpha * share + handed_on
            loss += (y * (p <= level) - mean) ** 2
            handed_on = level * (p <= level)
    return loss / replicates


@compiled
def _step_up(pvalues, slope, rank, zeros):
    while True:
        reached = zeros
        for p in pvalues:
            reached += p <= slope * rank
        if reached >= rank:
            return rank
        rank = reached


@compiled
def _batch_bh(rng, replicates, prob, height, shares, q, size):
    means, y, pvalues, loss = np.empty(size), np.empty(size), np.empty(size), 0.0
    for _ in range(replicates):
        debts, budget, total = np.zeros(size + 1), 0.0, 0
        for batch in range(len(shares) // size):
            budget += q * shares[batch]
            spent = 0.0
            for i in range(size):
                means[i], y[i], pvalues[i] = _draw(rng, prob, height)
                spent += debts[i + 1] / (i + 1 + total)
            level = (budget - spent - debts[0] / max(total, 1)) * (size + total) / size
            most = _step_up(pvalues, level / size, size, 1)
            rejections = _step_up(pvalues, level / size, most, 0)
            debts[most - rejections] += level * most
            total += rejections
            for i in range(size):
                loss += (y[i] * (pvalues[i] <= level / size * rejections) - means[i]) ** 2
    return loss / replicates


def _baseline(kernel, shares):
    def risk(model, settings, replicates):
        table = shares(np.arange(1.0, model.n + 1))
        return _on_all_cores(kernel, replicates, model.prob, model.height, table, *settings)

    return risk


lord, fallback = (_baseline(each, logarithmic_shares) for each in (_lord, _fallback))
saffron, addis_spending, batch_bh = (
    _baseline(each, power_shares) for each in (_saffron, _addis_spending, _batch_bh)
)

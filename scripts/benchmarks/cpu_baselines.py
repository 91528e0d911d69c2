"""Compiled CPU baselines: what a skilled user would write with SciPy or Numba."""

import math
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from scipy.special import ndtr, ndtri, stdtrit
from scipy.stats import false_discovery_control

from jaxfdr.numerics.runtime import core_count

LN2, ROOT2 = math.log(2), math.sqrt(2)


def _on_all_cores(kernel, replicates, *args):
    workers = min(core_count(), replicates)
    shares = [len(range(first, replicates, workers)) for first in range(workers)]
    rngs = np.random.default_rng(0).spawn(workers)
    with ThreadPoolExecutor(workers) as pool:
        means = list(pool.map(lambda rng, share: kernel(rng, share, *args), rngs, shares))
    return np.average(means, 0, shares)


def scipy_battery(means, q, replicates):
    """Risk of BH through SciPy's vectorised adjustment."""
    y = means + np.random.default_rng(0).standard_normal((replicates, len(means)))
    keep = false_discovery_control(2 * ndtr(-abs(y)), axis=1) <= q
    return ((y * keep - means) ** 2).sum(1).mean()


@numba.njit(nogil=True, fastmath=True)
def _battery(rng, replicates, means, cutoffs):
    n = len(means)
    y, alive, loss, fdp = np.empty(n), np.empty(n), 0.0, 0.0
    for _ in range(replicates):
        size = 0
        for i in range(n):
            y[i] = means[i] + rng.standard_normal()
            alive[size] = abs(y[i])
            size += alive[size] >= cutoffs[-1]
        while size:
            kept = 0
            for i in range(size):
                alive[kept] = alive[i]
                kept += alive[i] >= cutoffs[size - 1]
            if kept == size:
                break
            size = kept
        cutoff, false = cutoffs[size - 1] if size else 1e300, 0
        for i in range(n):
            keep = abs(y[i]) >= cutoff
            loss += (y[i] * keep - means[i]) ** 2
            false += keep & (means[i] == 0)
        fdp += false / max(size, 1)
    return loss / replicates, fdp / replicates


def numba_battery(means, q, replicates):
    """Risk and FDR of BH: compiled, sort-free, ziggurat normals, every core."""
    n = len(means)
    return _on_all_cores(_battery, replicates, means, -ndtri(q * np.arange(1, n + 1) / (2 * n)))


def _sorted(rng, replicates, means, q):
    n, rejections = len(means), []
    for _ in range(max(1, replicates // 100)):
        p = 2 * ndtr(-abs(means + rng.standard_normal((100, n))))
        ascending = np.sort(p, axis=1)
        last = np.where(ascending <= q * np.arange(1, n + 1) / n, ascending, -1).max(1, keepdims=True)
        rejections.append((p <= last).sum(1).mean())
    return np.mean(rejections)


def numpy_sorted(means, q, replicates):
    """Rejections of a procedure that has to sort, as its inventor would write it: NumPy, every core."""
    return _on_all_cores(_sorted, replicates, means, q)


def _counts(rng, replicates, sizes, means, rho, q):
    n, spread = sizes.sum(), math.sqrt(1 - rho)
    centre = means + math.sqrt(rho) * rng.standard_normal((replicates, 1))
    counts, beyond = np.tile(sizes, (replicates, 1)), np.ones(centre.shape)
    rank, live = np.full(replicates, n), np.arange(replicates)
    while len(live):
        cutoff = -ndtri(q * rank[live] / (2 * n))[:, None]
        now = ndtr((centre[live] - cutoff) / spread) + ndtr((-centre[live] - cutoff) / spread)
        counts[live] = rng.binomial(counts[live], np.minimum(now / np.maximum(beyond[live], 1e-300), 1))
        beyond[live], reached = now, counts[live].sum(1)
        moved = (reached > 0) & (reached < rank[live])
        rank[live] = reached
        live = live[moved]
    return (counts[:, means == 0].sum(1) / np.maximum(rank, 1)).mean()


def numpy_counts(sizes, means, rho, q, replicates):
    """FDR of BH on equicorrelated groups, from binomial counts alone: no test is drawn."""
    return _on_all_cores(_counts, replicates, np.array(sizes), np.array(means), rho, q)


@numba.njit(nogil=True, fastmath=True)
def _two_sample(rng, replicates, effects, samples, block, rho, cutoffs):
    n, fdp = len(effects), 0.0
    size, shared = np.empty(n), np.empty((2, samples))
    for _ in range(replicates):
        for i in range(n):
            gap, squares = effects[i], 0.0
            for arm in range(2):
                total = 0.0
                for j in range(samples):
                    if i % block == 0:
                        shared[arm, j] = math.sqrt(rho) * rng.standard_normal()
                    x = shared[arm, j] + math.sqrt(1 - rho) * rng.standard_normal()
                    total += x
                    squares += x * x
                squares -= total * total / samples
                gap += (1 - 2 * arm) * total / samples
            size[i] = abs(gap) / math.sqrt(squares / (samples - 1) / samples)
        rank, reached = n + 1, n
        while 0 < reached < rank:
            rank, reached = reached, (size >= cutoffs[reached - 1]).sum()
        fdp += ((size >= cutoffs[rank - 1]) & (effects == 0)).sum() / max(reached, 1)
    return fdp / replicates


def numba_two_sample(effects, samples, block, rho, q, replicates):
    """FDR of BH on pooled t-tests of block-correlated features: compiled, sort-free, every core."""
    n = len(effects)
    cutoffs = -stdtrit(2 * samples - 2, q * np.arange(1, n + 1) / (2 * n))
    return _on_all_cores(_two_sample, replicates, effects, samples, block, rho, cutoffs)


@numba.njit(fastmath=True)
def _universal(wealth):
    u = LN2 / wealth
    tail = math.log1p(math.exp(-u))
    return min(1.0, wealth * tail / (u + tail))


@numba.njit(nogil=True, fastmath=True)
def _stream(rng, replicates, n, prob, height, omega):
    loss = 0.0
    for _ in range(replicates):
        wealth = omega
        for _ in range(n):
            mean = height * (rng.random() < prob)
            y, level = mean + rng.standard_normal(), _universal(wealth)
            keep = math.erfc(abs(y) / ROOT2) <= level
            loss += (y * keep - mean) ** 2
            wealth += omega * keep - level
    return loss / replicates


def numba_stream(n, prob, height, omega, replicates):
    """Risk of universal alpha-investing under a two-point prior: compiled, every core."""
    return _on_all_cores(_stream, replicates, n, prob, height, omega)


@numba.njit(fastmath=True)
def _gain(mean, z, a, b, gap):
    d, s = z - mean, z + mean
    power = (math.erfc(d / ROOT2) + math.erfc(s / ROOT2)) / 2
    tails = (d * math.exp(-d * d / 2) + s * math.exp(-s * s / 2)) / math.sqrt(2 * math.pi)
    return a * min(mean * mean, 1) + b * (mean * mean * (1 - power) + tails + power) + power * gap


@numba.njit(fastmath=True)
def _backward(n, grid, z, up, down, a, b):
    value, shrink = np.zeros(len(grid)), (math.sqrt(5) - 1) / 2
    for _ in range(n):
        won, value = np.interp(up, grid, value), np.interp(down, grid, value)
        for k in range(len(grid)):
            gap, centre, top = won[k] - value[k], 0.0, -1e300
            for mean in np.arange(0.5, 10, 0.5):
                gain = _gain(mean, z[k], a, b, gap)
                if gain > top:
                    centre, top = mean, gain
            low, high = max(0.05, centre - 1), centre + 1
            while high - low > 1e-4:
                left, right = high - shrink * (high - low), low + shrink * (high - low)
                if _gain(left, z[k], a, b, gap) > _gain(right, z[k], a, b, gap):
                    high = right
                else:
                    low = left
            value[k] += max(_gain(low, z[k], a, b, gap), _gain(0.0, z[k], a, b, gap))
    return value


def published_bellman(n, omega, a, b):
    """Largest a*oracle + b*risk by Foster and Stine's method: about 110 wealths, a line search at each."""
    grid = np.unique(np.append(np.geomspace(0.09, 10, 110), omega))
    level = np.array([_universal(w) for w in grid])
    value = _backward(n, grid, -ndtri(level / 2), grid - level + omega, grid - level, a, b)
    return np.interp(omega, grid, value)

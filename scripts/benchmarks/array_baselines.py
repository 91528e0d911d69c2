"""Baselines that run on an accelerator: BH by sorting and a stream by stepping, in JAX and PyTorch."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri


def _cutoffs(q, n):
    return -ndtri(q * np.arange(1, n + 1) / (2 * n)).astype(np.float32)


def _batches(replicates, n, on_cpu):
    size = min(replicates, max(1, (1 << (18 if on_cpu else 27)) // n))
    return math.ceil(replicates / size), size


@functools.partial(jax.jit, static_argnames="size")
def _jax_battery(key, means, cutoffs, size):
    y = means + jax.random.normal(key, (size, len(means)))
    passes = -jnp.sort(-abs(y), axis=1) >= cutoffs
    keep = abs(y) >= jnp.where(passes, cutoffs, jnp.inf).min(1, keepdims=True)
    return ((y * keep - means) ** 2).sum(1).mean()


def jax_battery(means, q, replicates):
    """Risk of BH through `jnp.sort`."""
    count, size = _batches(replicates, len(means), jax.default_backend() == "cpu")
    means, cutoffs = jnp.asarray(means, jnp.float32), jnp.asarray(_cutoffs(q, len(means)))
    return np.mean([_jax_battery(jax.random.key(batch), means, cutoffs, size) for batch in range(count)])


@functools.partial(jax.jit, static_argnames=("n", "replicates"))
def _jax_stream(n, prob, height, omega, replicates):
    def step(wealth, key):
        keys = jax.random.split(key)
        mean = height * jax.random.bernoulli(keys[0], prob, wealth.shape)
        y, u = mean + jax.random.normal(keys[1], wealth.shape), math.log(2) / wealth
        tail = jnp.log1p(jnp.exp(-u))
        level = jnp.minimum(1, wealth * tail / (u + tail))
        keep = jax.lax.erfc(abs(y) / math.sqrt(2)) <= level
        return wealth + omega * keep - level, ((y * keep - mean) ** 2).mean()

    return jax.lax.scan(step, jnp.full(replicates, omega), jax.random.split(jax.random.key(0), n))[1].sum()


def jax_stream(n, prob, height, omega, replicates):
    """Risk of universal alpha-investing through `lax.scan`."""
    return float(_jax_stream(n, prob, height, omega, replicates))


def torch_battery(means, q, replicates):
    """Risk of BH through `torch.sort`."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    count, size = _batches(replicates, len(means), device == "cpu")
    cutoffs = torch.tensor(_cutoffs(q, len(means)), device=device)
    means, total = torch.tensor(means, dtype=torch.float32, device=device), 0
    for _ in range(count):
        y = means + torch.randn(size, len(means), device=device)
        passes = y.abs().sort(1, descending=True).values >= cutoffs
        keep = y.abs() >= torch.where(passes, cutoffs, torch.inf).amin(1, keepdim=True)
        total += ((y * keep - means) ** 2).sum(1).mean()
    return float(total) / count


def torch_stream(n, prob, height, omega, replicates):
    """Risk of universal alpha-investing, one step of all replicates at a time."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    wealth, total = torch.full((replicates,), omega, device=device), 0
    for _ in range(n):
        mean = height * (torch.rand_like(wealth) < prob)
        y, u = mean + torch.randn_like(wealth), math.log(2) / wealth
        tail = torch.log1p(torch.exp(-u))
        level = (wealth * tail / (u + tail)).clamp(max=1)
        keep = torch.erfc(y.abs() / math.sqrt(2)) <= level
        wealth += omega * keep - level
        total += ((y * keep - mean) ** 2).mean()
    return float(total)

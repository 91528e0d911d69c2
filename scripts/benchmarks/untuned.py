"""Simulations of every kind, each beside the cost of only drawing its random numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxfdr as jf
from jaxfdr.core.metrics import Scoring
from jaxfdr.numerics.runtime import core_count, on_every_core, tuned_jit
from jaxfdr.planner import plan_simulation
from scripts.benchmarks.simulation import DISTINCT, TWO_POINT, UNIVERSAL, ours, spikes, theirs
from scripts.benchmarks.timing import print_table

_ROWS, _LANES = 32, 128


class Case(NamedTuple):
    """`normals` and `uniforms` are the draws that a test takes."""

    name: str
    model: jf.Model
    procedures: Any
    normals: float = 1
    uniforms: float = 0
    numba: Callable[[int], Any] | None = None


def _drawing_time(kind):
    """Nanoseconds for each number of `kind`, drawn into the cache on every core."""

    def draw_tiles(tiles):
        draws = jf.Draws(jnp.arange(2, dtype="uint32"), jnp.arange(_LANES, dtype="uint32"), 0, _ROWS)

        def tile(index, last):
            return kind(draws.at(_ROWS * index, _ROWS)) + 0 * last  # so that no tile is skipped

        return jax.lax.fori_loop(1, tiles, tile, kind(draws.at(0, _ROWS)))

    compiled = tuned_jit(draw_tiles)

    def work(tiles):
        on_every_core(lambda _: compiled(tiles).block_until_ready(), range(core_count()))

    return theirs(work, _ROWS * _LANES * core_count())


def _sparse_draws(model, q):
    """The tail path draws a normal for each spike, and a uniform for each null down to its depth."""
    with jax.enable_x64(True):
        tail = plan_simulation(model, [jf.BH(q)], Scoring(), 2).job.tail
    share = model.count / model.n
    return (1, 0) if tail is None else (share, (1 - share) * float(tail.depth))


def _batteries(cpu):
    for n in (10, 23, 101, 1009, 10_007, 100_003, 1_000_003):
        means = np.random.default_rng(n).normal(size=n) * 2
        numba = partial(cpu.numba_battery, means, 0.5)
        yield Case(f"BH(0.5), {n:,} normal means", jf.Means(means), jf.BH(0.5), numba=numba)
    for n, count, q in ((10, 3, 0.1), (1000, 50, 0.1), (1009, 505, 0.5), (1009, 0, 0.5)):
        numba = partial(cpu.numba_battery, spikes(n, count, 3.0), q)
        model = jf.Spikes(n, count, 3)
        yield Case(f"BH({q}), {count} spikes in {n:,}", model, jf.BH(q), *_sparse_draws(model, q), numba)
    yield Case("Ten BH at once", jf.Means(DISTINCT), [jf.BH(q) for q in np.linspace(0.05, 0.5, 10)])
    yield Case("WeightedBH", TWO_POINT, jf.WeightedBH(0.1, DISTINCT), uniforms=1)
    yield Case("LocalFDR, estimated", TWO_POINT, jf.LocalFDR(), uniforms=1)


def _streams(cpu):
    for n in (10, 1009, 10_007, 100_003, 1_000_003):
        numba = partial(cpu.numba_stream, n, 0.3, 2.0, 0.5)
        yield Case(f"Universal, n = {n:,}", jf.TwoPoint(n, 0.3, 2), UNIVERSAL, uniforms=1, numba=numba)
    others = (
        jf.AlphaInvesting(jf.Geometric(0.01)),
        jf.AlphaInvesting2008(),
        jf.LOND(),
        jf.SAFFRON(),
        jf.ADDIS(),
    )
    for name, procedure in zip(
        ("Geometric", "The 2008 rule", "LOND", "SAFFRON", "ADDIS"), others, strict=True
    ):
        yield Case(name, TWO_POINT, procedure, uniforms=1)
    for n in (1009, 10_007, 100_003):
        yield Case(f"LORD, n = {n:,}", jf.TwoPoint(n, 0.3, 2), jf.LORD(), uniforms=1)


def _noises():
    # Where order matters, placing the spikes takes a uniform for each test.
    for noise, normals, uniforms in (
        (jf.Blocks(50, 0.3), 1, 1),
        (jf.StudentT(5), 2, 0),
        (jf.AR1(0.7), 1, 1),
        (jf.Factor(np.linspace(0.3, 0.7, 1009)), 1, 1),
        (jf.Covariance(np.eye(1009)), 1, 1),
    ):
        model = jf.Spikes(1009, 101, 3, noise=noise)
        yield Case(f"BH, {type(noise).__name__}", model, jf.BH(0.1), normals, uniforms)
    yield Case("BH, MarkovMeans", jf.MarkovMeans(1009, 0.1, 3), jf.BH(0.1), normals=2, uniforms=1)


def untuned():
    """Sizes, models and levels that nothing was tuned to."""
    from scripts.benchmarks import cpu_baselines as cpu

    normal, uniform = _drawing_time(jf.Draws.normal), _drawing_time(jf.Draws.uniform)

    def row(case):
        fewest = 256 if isinstance(case.procedures, jf.Stream) else 4
        own = ours(case.model, case.procedures, fewest)
        drawing = case.normals * normal + case.uniforms * uniform
        return case.name, own, own / drawing, theirs(case.numba, case.model.n) / own if case.numba else ""

    print_table(
        f"Other inputs. Drawing takes {normal:.2f} ns for a normal and {uniform:.2f} ns for a uniform",
        ["Case", "ns per test", "Over its own draws", "Numba / jaxfdr"],
        map(row, [*_batteries(cpu), *_streams(cpu), *_noises()]),
    )

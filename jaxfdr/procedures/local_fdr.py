"""The local false discovery rate: the posterior probability that a test is null, given its z-score."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import logsumexp, ndtr, ndtri

from jaxfdr import checks
from jaxfdr.errors import InputError
from jaxfdr.metrics import is_null
from jaxfdr.procedures.adaptive import Storey
from jaxfdr.procedures.base import RATES, Battery, Tests
from jaxfdr.runtime import constant
from jaxfdr.spec import checked, derived, real

FEWEST_FOR_NULL = 200
_BINS = np.linspace(-10, 10, 201)
_ATOMS = np.linspace(-10, 10, 81)
_EM_STEPS = 200
_NEWTON_STEPS = 12
_MOST_KNOWN_ATOMS = 4096


class LocalFDR(Battery):
    """Rejects where the local FDR is at most q, or with `average`, as long as its running mean is.

    Give `model` if the law of the means is known. Otherwise the density of z is estimated, and the
    null is N(0, 1) if `null` is "theoretical", or fitted to the centre of the data if it is "empirical".
    """

    q: float = real(RATES, default=0.2)
    model: Any = eqx.field(default=None, kw_only=True)
    null: str = checked(
        checks.choice, ("theoretical", "empirical"), default="theoretical", kw_only=True, static=True
    )
    average: bool = checked(checks.flag, default=False, kw_only=True, static=True)
    _prior: Any = derived()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._prior = None
        if self.model is not None:
            marginal = getattr(self.model, "marginal", lambda: None)()
            if marginal is None or self.null == "empirical":
                raise InputError(
                    "LocalFDR's model must be one such as TwoPoint(...), with the theoretical null."
                )
            atoms, index = np.unique(marginal[0] / self.model.sigma, return_inverse=True)
            if len(atoms) > _MOST_KNOWN_ATOMS:
                raise InputError(f"LocalFDR's model can have at most {_MOST_KNOWN_ATOMS} distinct means.")
            self._prior = atoms, np.bincount(index, marginal[1]) / self.model.n

    def rate(self, n: Any) -> Any:
        return self.q

    def reject(self, tests: Tests) -> Array:
        return self.report(tests)["adjusted"] <= self.q

    def report(self, tests: Tests) -> dict[str, Array]:
        found = {"local_fdr": self._posterior(tests)} if self._prior is not None else self._estimate(tests)
        local = found["local_fdr"]
        if not self.average:
            return found | {"adjusted": local}
        ascending = jnp.sort(local)
        running_means = jnp.cumsum(ascending) / jnp.arange(1, len(local) + 1)
        return found | {"adjusted": running_means[jnp.searchsorted(ascending, local, side="right") - 1]}

    def _knows_signs(self, tests: Tests) -> bool:
        return tests.signed or self.sides == 1

    def _posterior(self, tests: Tests) -> Array:
        z = jnp.clip(tests.z, -1e10, 1e10)

        def add_atom(sums: tuple[Array, Array], atom: tuple[Array, ...]) -> Any:
            mean, weight = atom
            mirrored = -jnp.inf if self._knows_signs(tests) else -mean * z
            term = jnp.log(weight) - mean * mean / 2 + jnp.logaddexp(mean * z, mirrored)
            nulls, everything = sums
            nulls = jnp.logaddexp(nulls, jnp.where(is_null(mean, self.sides), term, -jnp.inf))
            return (nulls, jnp.logaddexp(everything, term)), None

        nothing = jnp.full_like(z, -jnp.inf)
        (nulls, everything), _ = lax.scan(add_atom, (nothing, nothing), tuple(map(constant, self._prior)))
        return jnp.exp(nulls - everything)

    def _estimate(self, tests: Tests) -> dict[str, Array]:
        z = jnp.clip(tests.z, -1e3, 1e3)
        sample = z if self._knows_signs(tests) else jnp.concatenate([z, -z])
        n = jnp.sum(~jnp.isnan(z))
        pi0 = Storey(safe=False).null_share(lambda lam: jnp.sum(jnp.abs(z) < ndtri(1 - lam / 2)), n)
        null = jnp.array([0, 1, pi0])
        if self.null == "empirical":
            fitted = _empirical_null(sample, n)
            null = jnp.where(jnp.isfinite(fitted).all() & (n >= FEWEST_FOR_NULL), fitted, null)
        centre, scale, share = null
        log_ratio = _log_density_ratio((sample - centre) / scale)
        local = jnp.minimum(share * jnp.exp(-jnp.interp((z - centre) / scale, constant(_BINS), log_ratio)), 1)
        local = local if self.sides == 2 else jnp.where(z <= centre, 1, local)
        return {"local_fdr": local, "null_mean": centre, "null_sd": scale, "pi0": share}


def _log_density_ratio(z: Array) -> Array:
    """log(density of z / null density) on `_BINS`, from a mixture of unit normals that EM fits.

    Unlike a spline through the histogram, such a mixture cannot ring around outliers or empty bins.
    """
    bins = jnp.round((jnp.clip(z, _BINS[0], _BINS[-1]) - _BINS[0]) / (_BINS[1] - _BINS[0])).astype(int)
    shares = jnp.zeros(len(_BINS)).at[bins].add(~jnp.isnan(z) / jnp.sum(~jnp.isnan(z)))
    kernel = jnp.asarray(np.exp(-((_BINS[:, None] - _ATOMS) ** 2) / 2))

    def improve(_: Array, weights: Array) -> Array:
        return weights * ((shares / jnp.maximum(kernel @ weights, 1e-30)) @ kernel)

    weights = lax.fori_loop(0, _EM_STEPS, improve, jnp.full(len(_ATOMS), 1 / len(_ATOMS)))
    return logsumexp(jnp.log(weights) + (_BINS[:, None] * _ATOMS - _ATOMS**2 / 2), axis=1)


def _empirical_null(z: Array, n: Array) -> Array:
    """Efron's (mean, sd, π0): a normal fitted to the central z-scores by truncated maximum likelihood."""
    lower, centre, upper = jnp.nanquantile(z, jnp.array([0.25, 0.5, 0.75]))
    scale = (upper - lower) / (2 * ndtri(0.75))
    reach = jnp.maximum(4.3 * jnp.exp(-0.26 * jnp.log10(n)), 1)
    for _ in range(2):
        half_width = reach * scale
        x = (z - centre) / half_width
        inside = jnp.abs(x) <= 1
        mean, sd = _truncated_normal_fit(jnp.mean(jnp.stack([x, x * x]), axis=1, where=inside), 1 / reach)
        share = inside.sum() / jnp.sum(~jnp.isnan(z)) / (ndtr((1 - mean) / sd) - ndtr((-1 - mean) / sd))
        centre, scale = centre + half_width * mean, half_width * sd
    return jnp.array([centre, scale, jnp.minimum(share, 1)])


def _truncated_normal_fit(moments: Array, sd: Array) -> tuple[Array, Array]:
    """The normal whose restriction to [-1, 1] has these two moments, by Newton's method; NaN if none."""
    nodes, weights = np.polynomial.legendre.leggauss(32)
    powers = np.stack([nodes, nodes**2])

    def improve(_: Array, natural: Array) -> Array:
        masses = weights * jnp.exp(natural @ powers)
        masses = masses / masses.sum()
        centred = powers - (powers @ masses)[:, None]
        (a, b), (_, d) = (centred * masses) @ centred.T
        return natural + jnp.array([[d, -b], [-b, a]]) @ (moments - powers @ masses) / (a * d - b * b)

    slope, curvature = lax.fori_loop(0, _NEWTON_STEPS, improve, jnp.array([0, -0.25 / sd**2]))
    return -slope / (2 * curvature), math.sqrt(0.5) / jnp.sqrt(-curvature)

"""The local false discovery rate: the posterior probability that a test is null, given its z-score."""

import math
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.metrics import is_null
from jaxfdr.core.spec import checked, derived, real
from jaxfdr.procedures.adaptive import Storey
from jaxfdr.procedures.base import RATES, Battery, Tests
from jaxfdr.procedures.mixture import null_over_density

FEWEST_FOR_NULL = 200
_NEWTON_STEPS = 12
_PEAK_POWER = 1.5
_PEAK_STEPS = 10
_MOST_KNOWN_ATOMS = 4096
_FARTHEST_CENTRE = 1.5
_MOST_TIED = 0.15
_CANNOT_FIT = "LocalFDR cannot fit an empirical null"
_TOO_FEW = f"{_CANNOT_FIT} to fewer than {FEWEST_FOR_NULL} tests."


class _Null(NamedTuple):
    """The normal law of the null z-scores, and their share of all."""

    centre: Array
    scale: Array
    share: Array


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

    def refusals(self, tests: Tests) -> dict[str, Array]:
        return _empirical_null(*self._sample(tests))[1] if self.null == "empirical" else {}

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
        (nulls, everything), _ = lax.scan(
            add_atom, (nothing, nothing), tuple(jnp.array(each, float) for each in self._prior)
        )
        return jnp.exp(nulls - everything)

    def _sample(self, tests: Tests) -> tuple[Array, Array]:
        """The z-scores to fit, with both signs of each if those are unknown, and the number of tests."""
        if self.null == "empirical" and len(tests.z) < FEWEST_FOR_NULL:
            raise InputError(_TOO_FEW)
        z = jnp.clip(tests.z, -1e3, 1e3)
        return z if self._knows_signs(tests) else jnp.concatenate([z, -z]), jnp.sum(~jnp.isnan(z))

    def _estimate(self, tests: Tests) -> dict[str, Array]:
        sample, n = self._sample(tests)
        z = sample[: len(tests.z)]
        if self.null == "empirical":
            centre, scale, share = _empirical_null(sample, n)[0]
        else:
            centre, scale = jnp.zeros(()), jnp.ones(())
            share = Storey(safe=False).null_share(lambda lam: jnp.sum(jnp.abs(z) < ndtri(1 - lam / 2)), n)
        standard = (z - centre) / scale
        local = jnp.minimum(share * null_over_density((sample - centre) / scale, standard), 1)
        local = local if self.sides == 2 else jnp.where(z <= centre, 1, local)
        return {"local_fdr": local, "null_mean": centre, "null_sd": scale, "pi0": share}


def _empirical_null(z: Array, n: Array) -> tuple[_Null, dict[str, Array]]:
    """Efron's normal, fitted to the central z-scores by truncated maximum likelihood, and the refusals."""
    z = jnp.sort(z)
    size = jnp.sum(~jnp.isnan(z))
    lower, centre, upper = jnp.interp(jnp.arange(1, 4) / 4 * (size - 1), jnp.arange(len(z)), z)
    scale = (upper - lower) / (2 * ndtri(0.75))
    peak, spread = _central_peak(z, centre, jnp.minimum(upper - centre, centre - lower) / ndtri(0.75))
    reach = jnp.maximum(4.3 * jnp.exp(-0.26 * jnp.log10(n.astype(float))), 1)
    for _ in range(2):
        # Signals in the window widen the fit, which lets in more of them. So it is held near the peak.
        centre = jnp.clip(centre, peak - spread / 10, peak + spread / 10)
        scale = jnp.minimum(scale, 1.1 * spread)
        low, high = (_between_values(z, centre + side * reach * scale, scale / 4) for side in (-1, 1))
        middle, half_width = (low + high) / 2, (high - low) / 2
        x = (z - middle) / half_width
        inside = jnp.abs(x) <= 1
        mean, sd = _truncated_normal_fit(jnp.mean(jnp.stack([x, x * x]), axis=1, where=inside), 1 / reach)
        share = inside.sum() / size / (ndtr((1 - mean) / sd) - ndtr((-1 - mean) / sd))
        centre, scale = middle + half_width * mean, half_width * sd
    null = _Null(centre, scale, jnp.minimum(share, 1))

    is_outnumbered = (jnp.abs(null.centre) > _FARTHEST_CENTRE) | (null.share < 0.5)
    return null, {
        _TOO_FEW: n < FEWEST_FOR_NULL,
        f"{_CANNOT_FIT}: too many of the central z-scores are tied.": _has_heavy_ties(z, low, high, size),
        f"{_CANNOT_FIT}: most tests look like signals, as the main peak of the z-scores lies beyond "
        f"±{_FARTHEST_CENTRE} or holds under half of them.": is_outnumbered,
        f"{_CANNOT_FIT}: the central z-scores do not form one bell-shaped peak, "
        "as when most tests are signals.": _misfits(null, z, size, n),
    }


def _misfits(null: _Null, z: Array, size: Array, n: Array) -> Array:
    """Whether the fit failed, or expects far more tests in its middle or its tails than there are.

    That is the sign of humps of signals that passed for one wide null.
    """
    distance = jnp.abs(z - null.centre) / null.scale
    seen = jnp.stack([distance <= 0.5, distance > 2]).sum(1) / size
    expected = null.share * jnp.stack([2 * ndtr(0.5) - 1, 2 * ndtr(-2.0)])
    stderrs = 2 * jnp.sqrt(n.astype(float)) * (jnp.arcsin(jnp.sqrt(expected)) - jnp.arcsin(jnp.sqrt(seen)))
    # Chance must not stop a long simulation, but a very wide null is suspect to begin with.
    is_sure = stderrs > jnp.where(null.scale > 2.5, 3.5, 10)
    is_large = seen < expected * jnp.array([0.75, 0.25])
    return (is_sure & is_large).any() | ~jnp.isfinite(jnp.stack(null)).all()


def _central_peak(z: Array, centre: Array, scale: Array) -> tuple[Array, Array]:
    """A mean and sd that signals barely move: each z is weighted by a power of the fitted density."""
    z = jnp.where(jnp.isnan(z), 1e9, z)

    def improve(_: Array, fit: tuple[Array, Array]) -> tuple[Array, Array]:
        weights = jnp.exp(-_PEAK_POWER * ((z - fit[0]) / fit[1]) ** 2 / 2)
        mean = weights @ z / weights.sum()
        # These weights divide the variance of a normal by 1 + power.
        return mean, jnp.sqrt((1 + _PEAK_POWER) * weights @ (z - mean) ** 2 / weights.sum())

    return lax.fori_loop(0, _PEAK_STEPS, improve, (centre, scale))


def _between_values(z: Array, edge: Array, farthest: Array) -> Array:
    """`edge`, moved midway between its neighbours: a rounded z-score stands for the interval around it."""
    below, above = jnp.where(z <= edge, z, -1e9).max(), jnp.where(z > edge, z, 1e9).min()
    return jnp.clip((below + above) / 2, edge - farthest, edge + farthest)


def _has_heavy_ties(ascending: Array, low: Array, high: Array, size: Array) -> Array:
    """Whether values from `low` to `high` lie on a coarse grid, or pile up at a point or two."""
    places = jnp.arange(len(ascending))
    changes = ascending[1:] != ascending[:-1]
    run_lengths = places + 1 - lax.cummax(jnp.where(jnp.append(True, changes), places, 0))
    # The window is NaN if it has shrunk onto a tie, and then leaves nothing out.
    counts = jnp.where(jnp.append(changes, True) & ~((ascending < low) | (ascending > high)), run_lengths, 0)
    most, _, third = lax.top_k(counts.astype(jnp.float32), 3)[0]
    # Rounding makes ties too, but about as many at each of the central values.
    return (most > _MOST_TIED * size) | (most - third > 0.01 * size + 4 * jnp.sqrt(most + third))


def _truncated_normal_fit(moments: Array, sd: Array) -> tuple[Array, Array]:
    """The normal whose restriction to [-1, 1] has these two moments, by Newton's method; NaN if none."""
    nodes, weights = np.polynomial.legendre.leggauss(32)
    powers = np.stack([nodes, nodes**2])

    def improve(_: Array, natural: Array) -> Array:
        masses = weights * jnp.exp(natural @ powers)
        masses = masses / masses.sum()
        centred = powers - (powers @ masses)[:, None]
        (a, b), (_, d) = (centred * masses[None]) @ centred.T
        return natural + jnp.array([[d, -b], [-b, a]]) @ (moments - powers @ masses) / (a * d - b * b)

    slope, curvature = lax.fori_loop(0, _NEWTON_STEPS, improve, jnp.array([0, -0.25 / sd**2]))
    return -slope / (2 * curvature), math.sqrt(0.5) / jnp.sqrt(-curvature)

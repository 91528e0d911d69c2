"""Checks that a user's model or noise draws what it declares, on which the engines rely."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.functions import name_of
from jaxfdr.core.probing import blaming, element_by_element, once_for_each, traced_shapes
from jaxfdr.core.spec import is_built_in, with_array_leaves
from jaxfdr.core.text import is_function
from jaxfdr.models.evidence import ONE_TAIL, SIZES, BaseModel, Evidence, MeanLaw
from jaxfdr.models.noise import Noise
from jaxfdr.numerics.draws import Draws, key_for

_ROWS, _LANES = 32, 1 << 15
_STANDARD_ERRORS = 6  # a sound model fails by chance less than once in a million
_QUADRATURE_ERROR = 1e-3  # relative: a law may stand for a continuous one


def require_model(model: Any) -> Any:
    """Refuses all but a model, and one that would give a wrong figure or a traceback."""
    if is_function(model):
        raise InputError(
            f"A function that draws the tests becomes a model as Generated({name_of(model)}, n), "
            "where n is the number of tests."
        )
    checks.instance("The model", model, BaseModel, "a model such as Spikes(n=1000, count=50, height=3.0)")
    if checks.is_traced(model):
        return model
    n = checks.whole("The model's n", getattr(model, "n", None), SIZES)
    for part in vars(model).values():
        if isinstance(part, Noise) and not is_built_in(part):
            _vet_draws(part, part.described_tests or _ROWS)
        elif isinstance(part, BaseModel):
            require_model(part)
    if not (is_built_in(model) or model.is_interactive):
        _vet_draws(model, n)
        if model.null_law is not None and not is_built_in(model.null_law):
            _vet_tail(model.null_law)
            _vet_null_law(model)
        if model.mean_law is MeanLaw.IID:
            _vet_law(model)
    return model


def draws_its_atoms(model: Any, atoms: np.ndarray) -> bool:
    """Whether an iid model's law is its very law, and does not stand for a continuous one."""
    with jax.enable_x64(True):
        means = np.asarray(_drawn(with_array_leaves(model), _tile(0, _LANES))[0])[: model.n]
    return bool(np.isin(means.astype(np.float32), atoms.astype(np.float32)).all())


def _methods(source: Any) -> tuple[str, str]:
    """The names of the two methods that its author wrote."""
    return ("init", "draw") if hasattr(source, "draw") else ("first_state", "observe")


def _tile(first: int, lanes: int, rows: int = _ROWS, start: int = 0) -> Draws:
    return Draws(key_for(0, 0), np.arange(first, first + lanes, dtype=np.uint32), np.int64(start), rows)  # type: ignore[arg-type]


@functools.partial(jax.jit, static_argnums=2)
def _drawn(source: Any, draws: Draws, tiles: int = 1) -> Any:
    """Means, noise or each part of the evidence, shaped (tests, lanes)."""
    first, following = (getattr(source, name) for name in _methods(source))

    def step(state: Any, index: Any) -> Any:
        values, state = following(draws.at(draws.start + index * draws.rows, draws.rows), state)
        shape = draws.rows, draws.lanes
        return state, [jnp.broadcast_to(each, shape).astype(float) for each in jax.tree.leaves(values)]

    return [each.reshape(-1, draws.lanes) for each in jax.lax.scan(step, first(draws), jnp.arange(tiles))[1]]


@once_for_each
def _vet_draws(source: Any, n: int) -> None:
    first, following = _methods(source)
    name, draws = f"{type(source).__name__}.{following}", _tile(0, 48)
    found = traced_shapes(source, following, draws, traced_shapes(source, first, draws))
    tile = found[0] if isinstance(found, tuple) and len(found) == 2 else None
    shapes = (
        {(_ROWS, 48)} if isinstance(source, Noise) else {(_ROWS, 48), (_ROWS, 1), (1, 48), (48,), (1, 1), ()}
    )
    if tile is None or not shapes.issuperset(each.shape for each in jax.tree.leaves(tile)):
        raise InputError(f"{name} must return an array of shape (draws.rows, draws.lanes), and the state.")
    if following == "observe" and not (
        isinstance(tile, Evidence) and source.has_loss == (tile.errors is not None)
    ):
        raise InputError(f"{name} must return Evidence, with errors if and only if the class sets has_loss.")
    if following == "observe" and tile.statistics is None and source.null_law is not None:
        raise InputError(f"{name} must return Evidence with statistics, as the class has a null_law.")
    if getattr(source, "has_evalues", False) != (getattr(tile, "evalues", None) is not None):
        raise InputError(
            f"{name} must return Evidence with evalues if and only if the class sets has_evalues, "
            "which only an EvidenceModel can."
        )
    with blaming(name):
        whole, part = (
            np.asarray(_drawn(source, draws))[:, :n],
            np.asarray(_drawn(source, _tile(24, 24, 16), 2))[:, :n],
        )
    if np.isnan(whole).any():
        raise InputError(f"{name} gave a NaN.")
    if not np.allclose(whole[..., 24:], part, rtol=1e-3, atol=1e-4):
        raise InputError(
            f"{name} gives a test another value when the tile has another shape; take all randomness "
            "from draws, count tests with draws.positions, and carry the rest in the state."
        )


@once_for_each
def _vet_tail(law: Any) -> None:
    name = type(law).__name__
    if law.tail is not None:
        checks.choice(f"tail of {name}", law.tail, (*ONE_TAIL, "both"))
        return
    sizes = np.geomspace(1e-3, 1e4, 100)
    statistics = np.concatenate([-sizes, sizes])
    upper, lower = element_by_element(law, "sf", statistics), element_by_element(law, "cdf", -statistics)
    known = ~(np.isnan(upper) | np.isnan(lower))
    if not (known.any() and np.allclose(upper[known], lower[known], atol=1e-5)):
        raise InputError(
            f"{name} is not symmetric about 0, so say in its class which statistics are evidence: "
            'tail = "upper" for large ones, as with chi-square or F, tail = "lower" for small ones, '
            'or tail = "both".'
        )


@once_for_each
def _vet_null_law(model: Any) -> None:
    """A formula need not hold where no statistic can fall, so it is tried on those that the model draws."""
    statistics = np.sort(np.asarray(_drawn(model, _tile(0, 48))[0])[: model.n], axis=None)
    upper, lower = (element_by_element(model.null_law, name, statistics) for name in ("sf", "cdf"))
    with np.errstate(invalid="ignore"):
        is_sound = np.isclose(upper + lower, 1, atol=1e-5) & (np.minimum(upper, lower) > -1e-5)
        is_sound[1:] &= ~(np.diff(lower) < -1e-6)
    if not is_sound.all():
        at = is_sound.argmin()
        raise InputError(
            f"{type(model.null_law).__name__}.cdf must rise from 0 to 1, and add up to 1 with sf, but at the "
            f"statistic {statistics[at]:.6g} cdf is {lower[at]:.6g} and sf is {upper[at]:.6g}."
        )


def _features(means: np.ndarray) -> np.ndarray:
    """What decides every metric: the signs of the means, their sizes, and their power at each cutoff."""
    powers = special.ndtr(means - np.arange(-12, 12.5)[:, None])
    return np.vstack([means > 0, means < 0, np.log1p(means**2), powers[13:], 1 - powers[:13]])


@once_for_each
def _vet_law(model: Any) -> None:
    name = type(model).__name__
    traced_shapes(model, "law")
    with blaming(f"{name}.law"):
        atoms, weights = (np.asarray(each, float) for each in model.law())
    is_law = atoms.ndim == 1 and atoms.shape == weights.shape and np.isfinite(atoms).all()
    if not (is_law and np.all(weights >= 0) and abs(weights.sum() - 1) < 1e-6):
        raise InputError(f"{name}.law must return finite atoms, and a probability for each, adding up to 1.")
    features = _features(atoms / model.sigma)
    expected = features @ weights
    for start in {0, max(int(model.n) - _ROWS, 0) // _ROWS * _ROWS}:
        means = np.asarray(_drawn(model, _tile(0, _LANES, start=start))[0])[: model.n - start] / model.sigma
        fractions, exponents = np.frexp(means)  # rounded, so that few are distinct
        values, counts = np.unique(np.ldexp(fractions.round(4), exponents), return_counts=True)
        seen = _features(values) @ counts / means.size
        # Bernstein's inequality, which also holds for atoms that are seldom drawn.
        spread = np.sqrt((features - expected[:, None]) ** 2 @ weights / means.size)
        allowed = _STANDARD_ERRORS * (spread + 3 * features.max(1).clip(1) / means.size)
        if np.any(np.abs(seen - expected) > allowed + _QUADRATURE_ERROR * expected):
            raise InputError(
                f"{name}.law does not describe what {name}.draw gives: it has {weights @ (atoms != 0):.4g} "
                f"non-zero and a mean of {weights @ atoms:.4g}, where draws from test {start} on have "
                f"{np.mean(means != 0):.4g} and {means.mean() * model.sigma:.4g}; correct it, give it more "
                "atoms, or subclass Model."
            )
        _require_independence(name, np.log1p(np.abs(means)) + np.sign(means))


def _require_independence(name: str, values: np.ndarray) -> None:
    """The covariances between a replicate's tests must add up to 0."""
    centred = values - values.mean()
    products = centred.sum(0) ** 2 - (centred**2).sum(0)
    if products.mean() > _STANDARD_ERRORS * products.std() / np.sqrt(len(products)) + 1e-9:
        raise InputError(f"The means that {name} draws are not independent; subclass Model, not IIDModel.")

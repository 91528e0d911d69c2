"""The noise that is added to the means."""

from abc import abstractmethod
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.spec import Spec, checked, derived, is_built_in, real, whole
from jaxfdr.models.evidence import NoiseLaw
from jaxfdr.numerics.draws import Draws
from jaxfdr.numerics.elementary import group_of

LARGEST_COVARIANCE = 5000


class Noise(Spec):
    """The law of the tests' noise, in units of sigma. A subclass defines `draw`, as a `Model` does."""

    sealed: ClassVar = dict.fromkeys(
        ("law", "has_one_factor", "one_factor", "common_loadings", "equal_loading", "factor_weights"),
        "define init and draw alone",
    )

    @property
    def law(self) -> NoiseLaw:
        """What the engines may rely on."""
        return NoiseLaw(normal=is_built_in(self))

    @property
    def described_tests(self) -> int | None:
        """The number of tests that the noise describes, or None for any number."""
        return None

    @property
    def has_one_factor(self) -> bool:
        """Whether each test is normal, and depends on the others through at most one common factor."""
        return self.law.is_standard

    def one_factor(self, draws: Draws) -> tuple[Any, int | None]:
        """If so, the tile's loadings, and how many consecutive tests share a factor, or None for all."""
        return 0.0, None

    @property
    def common_loadings(self) -> np.ndarray | None:
        """If tests are normal and independent given some factors: loadings for all, or for each test."""
        return np.zeros((1, 0)) if self.law.is_standard else None

    @property
    def equal_loading(self) -> Any:
        """The loading of every test on one common factor, if they have the same."""
        return None

    def factor_weights(self, n: int) -> np.ndarray:
        """For each common factor, the sum of its squared loadings over n tests."""
        loadings = self.common_loadings
        return np.zeros(0) if loadings is None else n * (loadings**2).mean(0)

    def require_size(self, size: int) -> None:
        if self.described_tests not in (None, size):
            raise InputError(f"The noise describes {self.described_tests} tests, but the model has {size}.")

    def init(self, draws: Draws) -> Any:
        """The state before the first tile."""
        return ()

    @abstractmethod
    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        """A tile of noise, shaped (rows, lanes), and the next state."""

    def score(self, noise: Array) -> Array:
        """Minus the gradient of the log density, for whole replicates shaped (n, lanes).

        Searches use it for gradients, and take the noise to be symmetric about 0. NaN means unknown.
        """
        return jnp.full_like(noise, jnp.nan)


class Independent(Noise):
    """Independent N(0, 1)."""

    law: ClassVar = NoiseLaw(normal=True, independent=True, exchangeable=True)

    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        return draws.normal(), state

    def score(self, noise: Array) -> Array:
        return noise


def require_noise(name: str, value: Any) -> Noise:
    return checks.instance(name, value, Noise, "a noise such as AR1(rho=0.5)")


def _shared_normals(draws: Draws, count: int) -> Array:
    """`count` normals for each replicate as a whole, apart from those of its tests."""
    return draws.covering(count).normal(channel=1)[:count]


def _rows_of(table: Any, rows: Array) -> Array:
    return jnp.take(table, rows, axis=0, mode="clip")


def _mix(weights: Array, normals: Array) -> Array:
    """A GPU would otherwise round both to 10 bits."""
    return jnp.matmul(weights.astype(jnp.float32), normals, precision="highest")


def _blend(weight: Any, shared: Array, own: Array) -> Array:
    """`weight` of `shared`, and as much of `own` as brings the variance to 1."""
    return jnp.float32(weight) * shared + jnp.float32(jnp.sqrt(1 - weight * weight)) * own


class Equicorrelated(Noise):
    """N(0, 1), with correlation `rho` between any two tests."""

    rho: float = real("[0, 1]")

    law: ClassVar = NoiseLaw(normal=True, exchangeable=True)
    has_one_factor: ClassVar[bool] = True

    @property
    def common_loadings(self) -> np.ndarray:
        return np.sqrt([[self.rho]])

    @property
    def equal_loading(self) -> Any:
        return self.rho**0.5

    def one_factor(self, draws: Draws) -> tuple[Array, None]:
        return jnp.sqrt(self.rho), None

    def init(self, draws: Draws) -> Array:
        return _shared_normals(draws, 1)

    def draw(self, draws: Draws, state: Array) -> tuple[Array, Array]:
        return _blend(jnp.sqrt(self.rho), state, draws.normal()), state

    def score(self, noise: Array) -> Array:
        return (noise - self.rho * noise.sum(0, keepdims=True) / (1 + (len(noise) - 1) * self.rho)) / (
            1 - self.rho
        )


class Blocks(Noise):
    """N(0, 1), with correlation `rho` inside each block of `size` consecutive tests, and none between."""

    size: int = whole("[1, 1e15]", static=True)
    rho: float = real("[0, 1]")

    has_one_factor: ClassVar[bool] = True

    def one_factor(self, draws: Draws) -> tuple[Array, int]:
        return jnp.sqrt(self.rho), self.size

    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        return _blend(jnp.sqrt(self.rho), draws.by_block(self.size, channel=1), draws.normal()), state

    def score(self, noise: Array) -> Array:
        blocks = np.arange(len(noise)) // self.size
        sums = jax.ops.segment_sum(noise, blocks, blocks[-1] + 1) / (
            1 + (np.bincount(blocks)[:, None] - 1) * self.rho
        )
        return (noise - self.rho * sums[blocks]) / (1 - self.rho)


class AR1(Noise):
    """N(0, 1), with correlation rho^d between tests that are d apart."""

    rho: float = real("[-1, 1]")

    def init(self, draws: Draws) -> Array:
        return _shared_normals(draws, 1)[0]

    def draw(self, draws: Draws, state: Array) -> tuple[Array, Array]:
        def step(last: Array, fresh: Array) -> tuple[Array, Array]:
            noise = _blend(self.rho, last, fresh)
            return noise, noise

        state, noise = draws.scan(step, state, draws.normal())
        return noise, state

    def score(self, noise: Array) -> Array:
        fresh = (noise[1:] - self.rho * noise[:-1]) / (1 - self.rho**2)
        return jnp.vstack([noise[:1], fresh]).at[:-1].add(-self.rho * fresh)


class _Factors(Noise):
    """A few N(0, 1) factors for the whole replicate, on which each test has a row of `loadings`."""

    loadings: np.ndarray = checked(checks.matrix, "[-1, 1]")

    def __check_init__(self) -> None:
        if not checks.is_traced(self.loadings) and (variances := (self.loadings**2).sum(1)).max() > 1 + 1e-9:
            raise InputError(f"The squares of loadings[{variances.argmax()}] add up to more than 1.")

    @abstractmethod
    def loadings_at(self, tests: Array) -> Array:
        """The row of each test."""

    @property
    def has_one_factor(self) -> bool:
        return self.loadings.shape[1] == 1

    def one_factor(self, draws: Draws) -> tuple[Array, None]:
        return self.loadings_at(draws.positions[:, 0]), None

    def init(self, draws: Draws) -> Array:
        return _shared_normals(draws, self.loadings.shape[1])

    def draw(self, draws: Draws, state: Array) -> tuple[Array, Array]:
        loadings = self.loadings_at(draws.positions[:, 0])
        own = jnp.sqrt(jnp.maximum(1 - (loadings**2).sum(1, keepdims=True), 0)).astype(jnp.float32)
        return _mix(loadings, state) + own * draws.normal(), state

    def score(self, noise: Array) -> Array:
        # Woodbury's identity keeps the cost linear in n.
        loadings = self.loadings_at(jnp.arange(len(noise)))
        own = 1 - jnp.sum(loadings**2, axis=1, keepdims=True)
        scaled = loadings / own
        inner = jnp.eye(scaled.shape[1]) + loadings.T @ scaled
        return noise / own - scaled @ jnp.linalg.solve(inner, scaled.T @ noise)


class Factor(_Factors):
    """Test i is loadings[i] · (shared N(0, 1) factors), plus noise of its own that makes it N(0, 1).

    `loadings` has a number for each test, or a row of numbers for several factors.
    """

    @property
    def described_tests(self) -> int:
        return len(self.loadings)

    @property
    def common_loadings(self) -> np.ndarray:
        return self.loadings

    def loadings_at(self, tests: Array) -> Array:
        return _rows_of(self.loadings, tests)


class GroupFactors(_Factors):
    """The noise of `Groups`: `sizes[g]` consecutive tests have `loadings[g]`."""

    sizes: Any

    def factor_weights(self, n: int) -> np.ndarray:
        return self.sizes @ self.loadings**2

    def loadings_at(self, tests: Array) -> Array:
        return _rows_of(self.loadings, group_of(self.sizes, tests))


class Covariance(Noise):
    """Normal noise with any covariance matrix that has ones on its diagonal. A replicate costs O(n²)."""

    matrix: np.ndarray = checked(checks.matrix, "(-inf, inf)")
    _root: Any = derived()

    def __post_init__(self) -> None:
        super().__post_init__()
        rows, columns = self.matrix.shape
        if rows != columns or rows > LARGEST_COVARIANCE:
            raise InputError(
                f"Covariance needs a square of up to {LARGEST_COVARIANCE} rows, not {rows} by {columns}."
            )
        if not np.allclose(self.matrix, self.matrix.T, rtol=0, atol=1e-6):
            raise InputError("Covariance's matrix must be symmetric.")
        if not np.allclose(self.matrix.diagonal(), 1, rtol=0, atol=1e-6):
            raise InputError(
                "Covariance's matrix needs ones on its diagonal; give the scale as the model's sigma."
            )
        variances, axes = np.linalg.eigh(self.matrix)
        if variances[0] < -1e-6:
            raise InputError(f"Covariance's matrix has the negative eigenvalue {variances[0]:.3g}.")
        # The symmetric root is unique, so the draws do not depend on how LAPACK orders or signs the axes.
        self._root = (axes * np.sqrt(variances.clip(0)) @ axes.T).astype(np.float32)

    @property
    def described_tests(self) -> int:
        return len(self._root)

    def init(self, draws: Draws) -> Array:
        return _shared_normals(draws, self.described_tests)

    def draw(self, draws: Draws, state: Array) -> tuple[Array, Array]:
        return _mix(_rows_of(self._root, draws.positions[:, 0]), state), state

    def score(self, noise: Array) -> Array:
        return jnp.linalg.solve(self.matrix, noise)


class StudentT(Noise):
    """Independent t variables of scale 1. Procedures still read them as N(0, 1), so this tests robustness."""

    df: float = real("(2, 1e9]")

    @property
    def law(self) -> NoiseLaw:
        return NoiseLaw(independent=True, exchangeable=True, moments=self.df)

    def draw(self, draws: Draws, state: Any) -> tuple[Array, Any]:
        return draws.student_t(self.df), state

    def score(self, noise: Array) -> Array:
        return (self.df + 1) * noise / (self.df + noise * noise)

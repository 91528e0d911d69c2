"""Statistics whose null law is not symmetric about 0."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxfdr as jf
from tests.helpers import assert_near

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def chi_square_tests(declared, sign=1, scale=1):
    """On 4 degrees of freedom, where the formula for the tail neither falls nor stays in [0, 1] below 0."""

    def beyond(statistics):
        return jnp.exp(-sign * statistics / 2) * (1 + sign * statistics / 2)

    class ChiSquare(jf.NullLaw):
        tail = declared

        def sf(self, statistics):
            return scale * beyond(statistics) if sign > 0 else 1 - beyond(statistics)

        def cdf(self, statistics):
            return 1 - self.sf(statistics)

    class Tests(jf.EvidenceModel):
        n: int
        null_law = ChiSquare()

        def observe(self, draws, state):
            effects = -3.0 * (draws.positions < 5)
            rest = draws.normal(1) ** 2 - 2 * jnp.log(draws.uniform(2))
            return jf.Evidence(sign * ((effects + draws.normal(0)) ** 2 + rest), effects), state

    return Tests(20)


def test_an_upper_tail_gives_the_usual_test():
    model = chi_square_tests("upper")
    result = jf.simulate(model, jf.Uncorrected(0.05), 20_000)
    assert_near(result.get("power"), stats.ncx2.sf(stats.chi2.isf(0.05, 4), 4, 9))
    assert_near(result.get("false_rejections"), 15 * 0.05)
    with pytest.raises(jf.InputError, match="drop sides=1"):
        jf.simulate(model, jf.BH(sides=1))
    with pytest.raises(jf.InputError, match="sign_errors"):
        jf.simulate(model, jf.BH(), metrics=["sign_errors"])


@pytest.mark.parametrize(("tail", "sign"), [("upper", 1), ("lower", -1), ("both", 1)])
def test_each_tail_gives_its_pvalue(tail, sign, x64):
    statistics = np.array([0.1, 3, 60, np.nan])
    z = chi_square_tests(tail, sign).null_law.z_scores(jnp.asarray(sign * statistics))
    upper = stats.chi2.sf(statistics, 4)
    expected = 2 * np.minimum(upper, 1 - upper) if tail == "both" else upper
    np.testing.assert_allclose(2 * stats.norm.sf(np.abs(z)), expected, 1e-3)


@pytest.mark.parametrize(
    ("tail", "scale", "cause"),
    [(None, 1, 'not symmetric.*tail = "upper"'), ("uper", 1, "mean upper"), ("upper", 2, "the statistic 0")],
)
def test_a_doubtful_law_is_refused(tail, scale, cause):
    with pytest.raises(jf.InputError, match=cause):
        jf.simulate(chi_square_tests(tail, scale=scale), jf.BH())


def test_a_battery_is_told_that_one_tail_has_no_signs():
    class RejectsIfSigned(jf.Battery):
        def reject(self, tests):
            return jnp.full(tests.pvalues.shape, tests.signed)

    assert jf.simulate(chi_square_tests("upper"), RejectsIfSigned(), 10).get("rejections").estimate == 0

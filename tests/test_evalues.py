"""EBH and ELOND, on likelihood ratios and on a model's own e-values."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxfdr as jf
from tests.helpers import assert_mean_near, assert_near

N = 40
MEANS = 3.5 * (np.arange(N) % 3 == 0)
GAMMA = np.full(30, 1 / 30)


def ratios(z, alternative, sides):
    signs = (1, -1)[:sides]
    return np.mean([stats.norm.pdf(z, sign * alternative) for sign in signs], 0) / stats.norm.pdf(z)


def ebh(evalues, q):
    """For e-values shaped (replicates, n)."""
    ranks = np.arange(1, N + 1)
    count = np.where(-np.sort(-evalues) * ranks * q >= N, ranks, 0).max(1, keepdims=True)
    return evalues * count * q >= N


def elond(evalues, q, gamma):
    rejected = np.zeros(evalues.shape, bool)
    for test, share in enumerate(gamma):
        rejected[:, test] = evalues[:, test] * q * share * (1 + rejected.sum(1)) >= 1
    return rejected


def z_scores(replicates):
    return np.random.default_rng(0).normal(MEANS, size=(replicates, N))


@pytest.mark.parametrize("sides", [1, 2])
def test_the_default_evalues_are_likelihood_ratios(sides):
    j = np.arange(1, N + 1)
    usual = 0.07720838 * np.log(j.clip(2)) / (j * np.exp(np.sqrt(np.log(j))))
    for index, z in enumerate(z_scores(40)):
        settings = {"alternative": 1 + index / 8, "sides": sides}
        evalues = ratios(z, **settings)[None]
        given = np.minimum(1, 1 / evalues[0])
        for procedure, expected in (
            (jf.EBH(0.3, **settings), ebh(evalues, 0.3)),
            (jf.ELOND(0.3, **settings), elond(evalues, 0.3, usual)),
            (jf.ELOND(0.3, gamma=GAMMA, **settings), elond(evalues, 0.3, GAMMA)),
        ):
            np.testing.assert_array_equal(jf.apply(procedure, z=z).rejected, expected[0])
            np.testing.assert_array_equal(jf.apply(procedure.for_evalues(), given).rejected, expected[0])
        adjusted = jf.apply(jf.EBH(0.3, **settings), z=z).adjusted
        np.testing.assert_allclose(adjusted, stats.false_discovery_control(given), rtol=1e-9)


@pytest.mark.slow
def test_ebh_has_an_exact_form():
    rejected = ebh(ratios(z_scores(20_000), 3, 2), 0.3)
    assert_mean_near(jf.exact(jf.Means(MEANS), jf.EBH(0.3)).get("rejections"), rejected.sum(1))


def test_an_evalue_of_zero_is_never_rejected():
    rich = jf.ELOND(0.9, gamma=[0.1, 0.1, 0.1, 0.7]).for_evalues()
    assert jf.apply(rich, [0, 0, 0, 1]).rejected.tolist() == [True, True, True, False]


@pytest.mark.slow
def test_elond_has_a_risk_under_a_prior():
    """The control variate of other streams would read its bounds as levels."""
    rng = np.random.default_rng(0)
    means = 3.0 * (rng.random((20_000, N)) < 0.3)
    z = rng.normal(means)
    losses = ((z * elond(ratios(z, 3, 2), 0.5, GAMMA) - means) ** 2).sum(1)
    result = jf.simulate(jf.TwoPoint(N, 0.3, 3), jf.ELOND(0.5, gamma=GAMMA), 20_000)
    assert_mean_near(result.get("risk"), losses)


def bet(z):
    """All or nothing. Among N tests at q = 0.25, it ties with the bound of the eighth rank."""
    return (z > stats.norm.isf(0.05)) * 20.0


class Bets(jf.EvidenceModel):
    n: int
    shift: float = 0.0
    has_evalues = True

    def observe(self, draws, state):
        effects = 3.5 * (draws.positions % 3 == 0)
        z = effects + draws.normal()
        return jf.Evidence(z, effects, evalues=bet(z) + self.shift), state


def experiment(rng):
    z = rng.normal(MEANS)
    return 2 * stats.norm.sf(abs(z)), MEANS == 0, bet(z)


@pytest.mark.parametrize(
    "model", [Bets(N), jf.Generated(experiment, N, evalues=True)], ids=["class", "function"]
)
def test_a_model_gives_its_own_evalues(model):
    z = z_scores(4000)
    procedures = [jf.EBH(0.25), jf.ELOND(0.9, gamma=[0.1] * 10), jf.Uncorrected(0.05)]
    expected = ebh(bet(z), 0.25), elond(bet(z), 0.9, [0.1] * 10), abs(z) > stats.norm.isf(0.025)
    result = jf.simulate(model, procedures, 4000)
    for procedure, rejected in zip(procedures, expected, strict=True):
        assert_mean_near(result.get("rejections", procedure), rejected.sum(1))


@pytest.mark.slow
def test_a_stream_alone_gets_the_models_evalues():
    stream, rejected = jf.ELOND(0.9, gamma=[0.1] * 10), elond(bet(z_scores(4000)), 0.9, [0.1] * 10)
    power = jf.simulate(Bets(N), stream, 4000).get("power")
    assert_mean_near(power, rejected[:, MEANS > 0].mean(1))
    assert_near(jf.curves(Bets(N), stream, 4000, points=2).get("power"), power.estimate)


class Undeclared(jf.EvidenceModel):
    n: int

    def observe(self, draws, state):
        return jf.Evidence(draws.normal(), jnp.zeros(()), evalues=jnp.ones(())), state


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: jf.ELOND(gamma=[0.6, 0.6]), "sum to 1.2"),
        (lambda: jf.ELOND(gamma=[0.6, -0.1]), "share 2 is negative"),
        (lambda: jf.EBH(alternative=0), "alternative"),
        (lambda: jf.simulate(Undeclared(N), jf.EBH()), "has_evalues"),
        (lambda: jf.simulate(Bets(N, -1.0), jf.ELOND(0.9, gamma=[0.1] * 10), 4000), "negative e-value"),
        (
            lambda: jf.simulate(jf.Generated(lambda _: ([0.5], [True], [-1]), 1, evalues=True), jf.EBH()),
            "e-value that is negative",
        ),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(jf.InputError, match=cause):
        call()

"""Users' classes: a broken promise gets an error that names it, and never a figure."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxfdr as jf
from tests.helpers import assert_near

SPIKES = jf.Spikes(100, 10, 3)


def subclass(base, **methods):
    fields = {"__annotations__": {"n": int}} if issubclass(base, jf.Model) else {}
    return type(base)("Mine", (base,), methods | fields | {"__module__": __name__})


@pytest.mark.parametrize(
    ("base", "method", "cause"),
    [
        (jf.BH, "threshold", "BH cannot be subclassed; subclass StepUpRule"),
        (jf.Storey, "null_share", "subclass Battery"),
        (jf.AlphaInvesting, "update", "subclass Stream"),
        (jf.Equicorrelated, "draw", "subclass Noise"),
        (jf.TwoPoint, "draw", "subclass IIDModel"),
        (jf.StepUpRule, "threshold", "Mine defines threshold"),
        (jf.StepDownRule, "reject", "Mine defines reject"),
        (jf.PenalizedRule, "level", "Mine defines level"),
        (jf.Stream, "reject", "Mine defines reject"),
    ],
)
def test_an_override_that_an_engine_would_ignore_is_refused(base, method, cause):
    with pytest.raises(jf.InputError, match=cause):
        subclass(base, **{method: lambda self, *_: 4.0})


def rule(base, **methods):
    return subclass(base, **methods)()


def stream(level=lambda self, state: 0.01, update=lambda self, state, level, pvalue: state + 1):
    return rule(jf.Stream, init=lambda self: jnp.zeros(()), level=level, update=update)


def investing(spend):
    return jf.AlphaInvesting(rule(jf.SpendingRule, spend=spend))


class NotProportional(jf.StepDownRule):
    q: float

    def level(self, k, n):
        return self.q * k / (n + 1 - k * (1 - self.q))

    def rate(self, n):
        return self.q


class Labelled(jf.SingleStepRule):
    label: str

    def level(self, k, n):
        return 0.05


FROZEN = "frozen into one draw"
BROKEN_PROCEDURES = [
    (rule(jf.StepUpRule, level=lambda self, k, n: 0.05 / k), "Mine.level must not fall .* k = 2"),
    (rule(jf.StepDownRule, level=lambda self, k, n: jnp.sqrt(90 - k) * 0 + 0.1), "at least 0.* k = 91"),
    (rule(jf.SingleStepRule, level=lambda self, k, n: 0.05 * k / n), "the same for every k"),
    (rule(jf.StepUpRule, level=lambda self, k, n: 0.05 * k / jnp.max(k)), "element by element"),
    (rule(jf.StepUpRule, level=lambda self, k, n: float(k / n)), "Mine.level cannot be compiled"),
    (rule(jf.PenalizedRule, price=lambda self, k, n: 2 + k / n), "price must not rise"),
    (NotProportional(0.1), "not proportional"),
    (Labelled("mine"), "static=True"),
    (investing(lambda self, wealth: -wealth / 2), "spend must be a number of at least 0"),
    (investing(lambda self, wealth: jnp.sqrt(wealth - 0.04)), "spend must be a number of at least 0"),
    (stream(level=lambda self, state: 0.05 - state / 1000), "level must .* test = 52"),
    (stream(level=lambda self, state: np.random.random() / 10), FROZEN),
    (stream(update=lambda self, state, level, pvalue: (state, pvalue)), "Mine.update"),
    (rule(jf.Battery, reject=lambda self, tests: tests.pvalues < np.random.random(100)), FROZEN),
    (rule(jf.Battery, reject=lambda self, tests: tests.z > np.random.default_rng(0).random()), FROZEN),
    (rule(jf.Battery, reject=lambda self, tests: tests.z > jax.random.normal(jax.random.key(0))), FROZEN),
    (rule(jf.Battery, reject=lambda self, tests: tests.pvalues[1:] < 0.1), "100 booleans.* shape \\(99,\\)"),
    (rule(jf.Battery, reject=lambda self, tests: tests.pvalues), "100 booleans.* not float64"),
    (rule(jf.Battery, reject=lambda self, tests: np.sort(tests.pvalues) < 0.1), "cannot be compiled"),
    (rule(jf.Battery, reject=lambda self, tests: tests.p < 0.1), "Mine.reject raised AttributeError"),
]


@pytest.mark.parametrize(("procedure", "cause"), BROKEN_PROCEDURES, ids=lambda each: str(each)[:30])
def test_a_broken_procedure_is_named(procedure, cause):
    with pytest.raises(jf.InputError, match=cause):
        jf.simulate(SPIKES, procedure, 100)


def iid(draw, atoms=(0, 3), weights=(0.9, 0.1)):
    def law(self):
        return jnp.array(atoms, float), jnp.array(weights)

    return subclass(jf.IIDModel, draw=lambda self, draws, state: (draw(draws), state), law=law)(100)


def noisy(draw):
    return jf.Spikes(100, 10, 3, noise=rule(jf.Noise, draw=lambda self, draws, state: (draw(draws), state)))


BROKEN_MODELS = [
    (iid(lambda draws: 3.0 * (draws.uniform() < 0.11)), "law does not describe"),
    (iid(lambda draws: 3.2 * (draws.uniform() < 0.1)), "law does not describe"),
    (iid(lambda draws: 3.0 * (draws.uniform() < 0.1) * (draws.positions < 50)), "from test 64 on"),
    (iid(lambda draws: 3.0 * (draws.at(0, 1).uniform() < 0.1)), "not independent|law does not"),
    (iid(lambda draws: 3.0 * (draws.uniform() < 0.1), weights=(0.9, 0.2)), "adding up to 1"),
    (iid(lambda draws: 3.0 * (np.random.random((draws.rows, draws.lanes)) < 0.1)), FROZEN),
    (noisy(lambda draws: jax.random.normal(jax.random.key(0), (draws.rows, draws.lanes))), FROZEN),
    (noisy(lambda draws: draws.normal() + draws.normal(1)[:1]), "another shape"),
    (noisy(lambda draws: draws.normal().T), "must return an array of shape"),
    (noisy(lambda draws: jnp.log(draws.normal())), "NaN"),
    (noisy(lambda draws: jnp.sqrt(4 + draws.normal())), "NaN"),  # too seldom for a first look
]


@pytest.mark.parametrize(("model", "cause"), BROKEN_MODELS, ids=lambda each: str(each)[:30])
def test_a_broken_model_is_named(model, cause):
    with pytest.raises(jf.InputError, match=cause):
        jf.simulate(model, jf.BH(), 10_000)


def test_the_threshold_oracle_does_not_take_a_users_noise_for_normal():
    with pytest.raises(jf.InputError, match="normal noise"):
        jf.simulate(noisy(lambda draws: 2 * draws.normal()), jf.BH(), 10, oracle="threshold")


class Slab(jf.IIDModel):
    """A continuous law, which `law` gives by quadrature."""

    n: int

    def draw(self, draws, state):
        return 2 * draws.normal(), state

    def law(self):
        nodes = jnp.linspace(-7, 7, 400)
        return 2 * nodes, jax.nn.softmax(-(nodes**2) / 2)


def test_a_sound_law_passes_and_gives_the_same_figure_by_both_engines():
    truth = 50 * 2 * stats.norm.sf(2 / 5**0.5)
    assert jf.exact(Slab(50), jf.HardThreshold(2)).get("rejections").estimate == pytest.approx(
        truth, rel=1e-5
    )
    assert_near(jf.simulate(Slab(50), jf.HardThreshold(2), 10_000).get("rejections"), truth)


def test_a_level_that_turns_nan_after_the_first_look_is_refused():
    late = stream(level=lambda self, state: jnp.sqrt(5000 - state) / 1e4)
    for engine in (jf.simulate, jf.curves):
        with pytest.raises(jf.InputError, match="Mine's level became NaN"):
            engine(jf.Spikes(6000, 0, 0), late, 10)


def test_every_entry_point_checks():
    falling, negative = BROKEN_PROCEDURES[0][0], investing(lambda self, wealth: -wealth / 2)
    y = np.arange(10.0)
    for call in (
        lambda: jf.exact(SPIKES, falling),
        lambda: jf.exact(BROKEN_MODELS[0][0], jf.BH()),
        lambda: jf.apply(falling, [0.01, 0.02]),
        lambda: jf.worst_case(falling, 10),
        lambda: jf.tune(negative, 10),
        lambda: jf.feasible_set(negative, 10),
        lambda: jf.curves(SPIKES, negative),
        lambda: jf.LiveStream(negative),
        lambda: jf.select(y[:, None], y, negative),
    ):
        with pytest.raises(jf.InputError, match=r"Mine\.(level|spend|law)"):
            call()


def test_data_meet_no_bad_level_unnoticed():
    live = jf.LiveStream(stream(level=lambda self, state: 0.01 - state / 50))
    live.test(0.5)
    with pytest.raises(jf.InputError, match="test = 2"):
        live.test(0.5)
    with pytest.raises(jf.InputError, match="test = 5002"):
        jf.apply(stream(level=lambda self, state: jnp.sqrt(5000 - state) / 1e4), np.full(6000, 0.5))


def test_a_refusal_in_any_replicate_stops_a_simulation():
    with pytest.raises(jf.InputError, match="In a replicate"):
        jf.simulate(jf.Spikes(300, 285, 5), jf.LocalFDR(null="empirical"), 10)

"""What every procedure must do. A new one needs only a line in PROCEDURES."""

import pickle

import jax
import numpy as np
import pytest
from scipy import stats

import jaxfdr as jf
from jaxfdr import api
from jaxfdr.core.text import constructors_in, parse
from jaxfdr.procedures.selectors import CutoffRule
from tests.helpers import assert_mean_near

N = 60
MODEL = jf.Spikes(N, 9, 3.0, at="last")
PROCEDURES = [
    *(
        f"{name}(0.2)"
        for name in [
            "BH",
            "StepDown",
            "PenalizedFDR",
            "BY",
            "Storey",
            "TwoStageBH",
            "LocalFDR",
            "Uncorrected",
        ]
    ),
    *(f"{name}(0.2)" for name in ["Bonferroni", "Holm", "Hochberg", "LOND", "LORD", "SAFFRON", "ADDIS"]),
    *(f"{name}()" for name in ["AIC", "BIC", "RIC", "FosterStine", "TibshiraniKnight", "BirgeMassart"]),
    *(f"{name}(0.2)" for name in ["Hommel", "Sidak", "HolmSidak", "GBS", "SupportLine", "EBH", "ELOND"]),
    "BarberCandes(0.4)",
    "FixedSequence(0.9)",
    f"Graphical(0.2, [1 / {N}] * {N}, {np.eye(N, k=1, dtype=int).tolist()})",
    "HardThreshold(2)",
    "SoftThreshold(1.5)",
    "AlphaInvesting(omega=0.5)",
    "AlphaInvesting(Geometric(0.05), w0=0.3, omega=0, sides=1)",
    "AlphaInvesting2008(0.3, 0.3)",
    "ADDISSpending(0.2)",
    "OnlineFallback(0.2, lag=2)",
    "ADDIS(0.2, lag=3, gamma=[0.01] * 100)",
    "BatchBH(0.2, 7)",
    "BatchStoreyBH(0.2, 20)",
    "BH('1/log n', sides=1)",
    "PenalizedFDR(0.7, sides=1)",
    "BirgeMassart(largest=40, sides=1)",
    "Storey(0.2, lam='smoother')",
    f"WeightedBH(0.2, [1] * {N - 12} + [0, 0] + [5] * 10)",
    f"LocalFDR(0.2, model=TwoPoint({N}, 0.15, 3), average=True)",
]
each_procedure = pytest.mark.parametrize("text", PROCEDURES, ids=lambda text: text[:60])


def draws(replicates):
    means = 3.0 * (np.arange(N) >= N - 9)
    return means, np.random.default_rng(1).normal(means, size=(replicates, N))


@pytest.fixture(scope="module")
def simulated():
    """Each procedure's result, from one call on each path."""
    results = {}
    for method in ("tail", "dense"):
        texts = [text for text in PROCEDURES if isinstance(parse(text), CutoffRule) == (method == "tail")]
        results |= dict.fromkeys(texts, jf.simulate(MODEL, list(map(parse, texts)), 6000, method=method))
    return results


def test_every_public_procedure_is_listed():
    public = {name for name, kind in constructors_in(api).items() if issubclass(kind, jf.Procedure)}
    assert public - {"Function"} == {type(parse(text)).__name__ for text in PROCEDURES}


@each_procedure
def test_prints_as_its_call_and_pickles(text):
    procedure = parse(text)
    if isinstance(procedure, jf.Graphical):  # so large a matrix prints as a digest
        procedure = jf.Graphical(procedure.alpha, procedure.weights[:5], procedure.transitions[:5, :5])
    assert repr(parse(repr(procedure))) == repr(pickle.loads(pickle.dumps(procedure))) == repr(procedure)


@each_procedure
def test_simulation_and_application_are_one_definition(simulated, text):
    procedure, (means, y) = parse(text), draws(3000)
    with jax.enable_x64(True):
        traced = jax.device_get(jax.jit(jax.vmap(lambda z: jf.apply(procedure, z=z)))(y))
    narrow = jax.vmap(jax.jit(lambda z: jf.apply(procedure, z=z)))(y[:5].astype(np.float32))
    np.testing.assert_array_equal(narrow.rejected, traced.rejected[:5])
    for index in range(5):
        concrete = jf.apply(procedure, z=y[index])
        np.testing.assert_array_equal(concrete.rejected, traced.rejected[index])
        for name in ("adjusted", "levels"):
            if getattr(concrete, name) is not None:
                np.testing.assert_allclose(getattr(narrow, name)[index], getattr(concrete, name), 1e-5, 1e-37)
        if concrete.adjusted is not None:
            np.testing.assert_allclose(concrete.adjusted, traced.adjusted[index], rtol=1e-9)
            np.testing.assert_array_equal(
                concrete.rejected, concrete.adjusted <= float(procedure.rate(float(N)))
            )
    result = simulated[text]
    assert_mean_near(result.get("risk", procedure), ((np.asarray(traced.estimates) - means) ** 2).sum(1))
    assert_mean_near(result.get("rejections", procedure), np.asarray(traced.rejected).sum(1))


@each_procedure
def test_pvalues_missing_values_and_extremes(text):
    procedure, z = parse(text), draws(1)[1][0]
    pvalues = procedure.sides * stats.norm.sf(abs(z) if procedure.sides == 2 else z)
    clean = jf.apply(procedure, pvalues)
    if not isinstance(procedure, jf.LocalFDR):  # which uses the signs
        np.testing.assert_array_equal(clean.rejected, jf.apply(procedure, z=z).rejected)
    for extreme in (0, 1e-300, 1):
        edge = jf.apply(procedure, np.append(pvalues[:-1], extreme))
        is_reached = not isinstance(procedure, jf.FixedSequence) or edge.rejected[-2]
        assert edge.rejected[-1] == (extreme < 1 and is_reached)
        assert edge.adjusted is None or np.isfinite(edge.adjusted).all()
    if isinstance(procedure, jf.WeightedBH):
        procedure = jf.WeightedBH(procedure.q, np.insert(procedure.weights, 3, 99))
    elif isinstance(procedure, jf.Graphical):  # the new test lies on the way from the third to the fourth
        procedure = jf.Graphical(procedure.alpha, np.insert(procedure.weights, 3, 0), np.eye(N + 1, k=1))
    else:  # Barber and Candès' rule needs 1/q rejections to make any
        assert jf.apply(procedure, [1e-20]).rejected.tolist() == [not isinstance(procedure, jf.BarberCandes)]
    gapped = jf.apply(procedure, np.insert(pvalues, 3, np.nan))
    assert not gapped.rejected[3]
    assert gapped.to_frame().iloc[3].isna().all()
    np.testing.assert_array_equal(np.delete(gapped.rejected, 3), clean.rejected)
    for name in ("adjusted", "levels"):
        if getattr(clean, name) is not None:
            np.testing.assert_allclose(np.delete(getattr(gapped, name), 3), getattr(clean, name))

import itertools

import jax
import numpy as np
import pytest
from scipy import stats

import jaxfdr as jf
from jaxfdr.analytic.stream_means import risks_after_change, stream_risk
from jaxfdr.analytic.wealth_grid import make_grid, reachable
from jaxfdr.text import parse
from tests.helpers import REFERENCE, UNIVERSAL, assert_near, hard_threshold_risk, universal_level

MEANS = np.array([0, 2.5, 0, -1, 3.5, 0.3])


def grid_for(procedure, n, size=256):
    return make_grid(procedure, reachable(procedure, n), size)


def test_risk_matches_enumeration(x64):
    total = 0
    for outcomes in itertools.product([0, 1], repeat=len(MEANS)):
        wealth, chance, risk = 0.5, 1, 0
        for mean, rejected in zip(MEANS, outcomes, strict=True):
            level = universal_level(wealth)
            power, here = hard_threshold_risk(mean, stats.norm.isf(level / 2))
            wealth, chance, risk = (
                wealth - level + rejected / 2,
                chance * (power if rejected else 1 - power),
                risk + here,
            )
        total += chance * risk
    assert stream_risk(grid_for(UNIVERSAL, 6), MEANS) == pytest.approx(total, rel=1e-7)


def test_gradient_and_single_changes_match_direct_evaluation(x64):
    grid, step = grid_for(UNIVERSAL, 6), 1e-5 * np.eye(6)
    differences = [(stream_risk(grid, MEANS + h) - stream_risk(grid, MEANS - h)) / 2e-5 for h in step]
    np.testing.assert_allclose(jax.grad(stream_risk, 1)(grid, MEANS), differences, atol=1e-7)
    heights = np.array([0.0, 2.0])
    direct = [[stream_risk(grid, np.where(np.arange(6) == at, h, MEANS)) for h in heights] for at in range(6)]
    np.testing.assert_allclose(risks_after_change(grid, MEANS, heights), direct, rtol=1e-10)


@pytest.mark.accuracy
@pytest.mark.parametrize("record", REFERENCE["best_known"][:2], ids=lambda record: str(record["n"]))
def test_search_meets_the_record_and_simulation_confirms_it(record):
    procedure = parse(record["procedure"])
    result = jf.worst_case(procedure, n=record["n"])
    row = result.get("inflation")
    assert row.low >= record["inflation"]
    assert row.high - row.low < 1e-3
    assert_near(jf.simulate(result.model, procedure, 200_000).get("inflation"), row.estimate)
    assert "lower bound" in repr(result)
    assert result.plot().axes[0].get_ylabel() == "mean"


def test_the_search_lowers_for_cuda(x64):
    traced = jax.jit(jax.grad(stream_risk, 1)).trace(grid_for(UNIVERSAL, 6), MEANS)
    assert "stablehlo.while" in traced.lower(lowering_platforms=("cuda",)).as_text()

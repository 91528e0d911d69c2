"""`replicate`: one replicate of a simulation, to look at or to debug with."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError
from jaxfdr.core.host_calls import generator
from jaxfdr.core.metrics import Scoring
from jaxfdr.models.evidence import BaseModel
from jaxfdr.models.vetting import require_model
from jaxfdr.montecarlo.faults import raise_for
from jaxfdr.montecarlo.staged import Stages
from jaxfdr.planner import plan_simulation
from jaxfdr.procedures.function import Function


class Replicate(NamedTuple):
    """The tests of one replicate, and the `rng` or `key` that a randomised procedure got with them."""

    pvalues: np.ndarray
    z: np.ndarray
    is_null: np.ndarray
    rng: np.random.Generator
    key: Any


def replicate(model: BaseModel, index: int, seed: int = 0, *, sides: int = 2) -> Replicate:
    """Replicate number `index`, counted from 0, as `simulate` shows it to a function or a `Battery`."""
    index, seed = checks.whole("index", index, "[0, 1e13]"), checks.seed(seed)
    if require_model(model).is_interactive:
        raise InputError(
            f"The tests of a {type(model).__name__} depend on the procedure, so it has no replicate alone."
        )
    with jax.enable_x64(True):
        plan = plan_simulation(model, [Function(np.isnan, sides=sides)], Scoring(), 2)
        assert plan.host_work is not None
        batteries, faults = Stages(plan.host_work, model.n, seed, 1).batteries(
            plan.job, range(index, index + 1)
        )
        raise_for(np.ravel(faults)[0])
        tests = batteries.tests(sides)
        pvalues, z, is_null = (np.array(each[0]) for each in (tests.pvalues, tests.z, batteries.nulls(sides)))
        return Replicate(pvalues, z, is_null, generator(seed, index), tests.key[0])

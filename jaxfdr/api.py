"""The public names. The command line reads text against these and no others."""

from jaxfdr.draws import Draws
from jaxfdr.errors import InputError
from jaxfdr.models.base import Model
from jaxfdr.models.fixed import Means, Spikes
from jaxfdr.models.noise import Independent, Noise
from jaxfdr.models.priors import Prior, TwoPoint
from jaxfdr.montecarlo.simulation import Simulation, simulate
from jaxfdr.procedures.base import Procedure, Stream
from jaxfdr.procedures.batteries import BH, Bonferroni, HardThreshold
from jaxfdr.procedures.investing import AlphaInvesting, Geometric, SpendingRule, Universal
from jaxfdr.procedures.selectors import SingleStepRule, StepUpRule
from jaxfdr.results import Result, Row
from jaxfdr.search.worst import WorstCase, worst_case

__all__ = [
    "BH",
    "AlphaInvesting",
    "Bonferroni",
    "Draws",
    "Geometric",
    "HardThreshold",
    "Independent",
    "InputError",
    "Means",
    "Model",
    "Noise",
    "Prior",
    "Procedure",
    "Result",
    "Row",
    "Simulation",
    "SingleStepRule",
    "SpendingRule",
    "Spikes",
    "StepUpRule",
    "Stream",
    "TwoPoint",
    "Universal",
    "WorstCase",
    "simulate",
    "worst_case",
]

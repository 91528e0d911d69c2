"""The public names. The command line reads text against these and no others."""

from jaxfdr.analytic.adaptive_means import AdaptiveMeans
from jaxfdr.analytic.evaluation import exact
from jaxfdr.analytic.feasible import FeasibleSet, feasible_set, support
from jaxfdr.data.decisions import Decisions, apply, pi0, qvalues
from jaxfdr.data.live import LiveStream
from jaxfdr.draws import Draws
from jaxfdr.errors import InputError
from jaxfdr.models.base import Model
from jaxfdr.models.fixed import Means, Spikes
from jaxfdr.models.markov import MarkovMeans
from jaxfdr.models.noise import AR1, Covariance, Equicorrelated, Factor, Independent, Noise, StudentT
from jaxfdr.models.priors import IIDModel, NormalSlab, Prior, TwoPoint
from jaxfdr.models.regression import Regression
from jaxfdr.models.sets import Box, L0Ball, LpBall, WeakLpBall
from jaxfdr.montecarlo.simulation import Simulation, simulate
from jaxfdr.montecarlo.time_curves import Curves, curves
from jaxfdr.procedures.adaptive import Storey, WeightedBH
from jaxfdr.procedures.base import Battery, Procedure, Stream, Tests
from jaxfdr.procedures.batteries import (
    AIC,
    BH,
    BIC,
    BY,
    RIC,
    Bonferroni,
    HardThreshold,
    Hochberg,
    Holm,
    SoftThreshold,
    StepDown,
    Uncorrected,
)
from jaxfdr.procedures.investing import (
    AlphaInvesting,
    AlphaInvesting2008,
    FreeForm,
    Geometric,
    SpendingRule,
    Universal,
)
from jaxfdr.procedures.local_fdr import LocalFDR
from jaxfdr.procedures.online import ADDIS, LOND, LORD, SAFFRON
from jaxfdr.procedures.penalized import (
    BirgeMassart,
    FosterStine,
    PenalizedFDR,
    PenalizedRule,
    TibshiraniKnight,
)
from jaxfdr.procedures.selectors import SingleStepRule, StepDownRule, StepUpRule
from jaxfdr.results import Result, Row
from jaxfdr.search.favorable import LeastFavorable, least_favorable
from jaxfdr.search.tuning import Tuning, tune
from jaxfdr.search.worst import WorstCase, worst_case
from jaxfdr.selection.candidates import interactions, select
from jaxfdr.selection.selector import Selector
from jaxfdr.study.cluster import Cluster
from jaxfdr.study.results import StudyResults, load
from jaxfdr.study.running import dry_run, run

__all__ = [
    "ADDIS",
    "AIC",
    "AR1",
    "BH",
    "BIC",
    "BY",
    "LOND",
    "LORD",
    "RIC",
    "SAFFRON",
    "AdaptiveMeans",
    "AlphaInvesting",
    "AlphaInvesting2008",
    "Battery",
    "BirgeMassart",
    "Bonferroni",
    "Box",
    "Cluster",
    "Covariance",
    "Curves",
    "Decisions",
    "Draws",
    "Equicorrelated",
    "Factor",
    "FeasibleSet",
    "FosterStine",
    "FreeForm",
    "Geometric",
    "HardThreshold",
    "Hochberg",
    "Holm",
    "IIDModel",
    "Independent",
    "InputError",
    "L0Ball",
    "LeastFavorable",
    "LiveStream",
    "LocalFDR",
    "LpBall",
    "MarkovMeans",
    "Means",
    "Model",
    "Noise",
    "NormalSlab",
    "PenalizedFDR",
    "PenalizedRule",
    "Prior",
    "Procedure",
    "Regression",
    "Result",
    "Row",
    "Selector",
    "Simulation",
    "SingleStepRule",
    "SoftThreshold",
    "SpendingRule",
    "Spikes",
    "StepDown",
    "StepDownRule",
    "StepUpRule",
    "Storey",
    "Stream",
    "StudentT",
    "StudyResults",
    "Tests",
    "TibshiraniKnight",
    "Tuning",
    "TwoPoint",
    "Uncorrected",
    "Universal",
    "WeakLpBall",
    "WeightedBH",
    "WorstCase",
    "apply",
    "curves",
    "dry_run",
    "exact",
    "feasible_set",
    "interactions",
    "least_favorable",
    "load",
    "pi0",
    "qvalues",
    "run",
    "select",
    "simulate",
    "support",
    "tune",
    "worst_case",
]

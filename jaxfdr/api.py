"""The public names."""

# ruff: noqa: F401

from jaxfdr import plots
from jaxfdr.analytic.adaptive_means import AdaptiveMeans
from jaxfdr.core.errors import InputError
from jaxfdr.core.metrics import Metric, Outcome
from jaxfdr.core.results import Result, Row
from jaxfdr.data.decisions import apply, pi0, qvalues
from jaxfdr.data.live import LiveStream
from jaxfdr.data.results import Decisions
from jaxfdr.evaluation.curves import Curves, curves
from jaxfdr.evaluation.exact import exact
from jaxfdr.evaluation.pilot import fit_pilot
from jaxfdr.evaluation.replay import Replicate, replicate
from jaxfdr.evaluation.simulation import Simulation, simulate
from jaxfdr.evaluation.sweep import Sweep
from jaxfdr.models.base import Model
from jaxfdr.models.evidence import Evidence, EvidenceModel, NullLaw
from jaxfdr.models.fixed import Means, Spikes
from jaxfdr.models.generated import Generated
from jaxfdr.models.grouped import Groups
from jaxfdr.models.markov import MarkovMeans
from jaxfdr.models.noise import AR1, Blocks, Covariance, Equicorrelated, Factor, Independent, Noise, StudentT
from jaxfdr.models.pilot import FittedPrior
from jaxfdr.models.priors import IIDModel, NormalSlab, Prior, TwoPoint
from jaxfdr.models.regression import Regression
from jaxfdr.models.sets import Box, L0Ball, LpBall, WeakLpBall
from jaxfdr.models.t_tests import OneSample, StudentLaw, TwoSample
from jaxfdr.numerics.draws import Draws
from jaxfdr.procedures.adaptive import Storey, TwoStageBH, WeightedBH
from jaxfdr.procedures.base import Battery, Procedure, Stream, Tests
from jaxfdr.procedures.batched import BatchBH, BatchStoreyBH
from jaxfdr.procedures.batteries import (
    AIC,
    BH,
    BIC,
    BY,
    GBS,
    RIC,
    Bonferroni,
    HardThreshold,
    Hochberg,
    Holm,
    HolmSidak,
    Sidak,
    SoftThreshold,
    StepDown,
    Uncorrected,
)
from jaxfdr.procedures.evalues import EBH, ELOND
from jaxfdr.procedures.function import Function
from jaxfdr.procedures.hommel import Hommel
from jaxfdr.procedures.investing import (
    AlphaInvesting,
    AlphaInvesting2008,
    FreeForm,
    Geometric,
    SpendingRule,
    Universal,
)
from jaxfdr.procedures.local_fdr import LocalFDR
from jaxfdr.procedures.online import ADDIS, LORD, SAFFRON
from jaxfdr.procedures.ordered import FixedSequence, Graphical
from jaxfdr.procedures.penalized import (
    BirgeMassart,
    FosterStine,
    PenalizedFDR,
    PenalizedRule,
    TibshiraniKnight,
)
from jaxfdr.procedures.selectors import SingleStepRule, StepDownRule, StepUpRule
from jaxfdr.procedures.shapes import BarberCandes, SupportLine
from jaxfdr.procedures.spending import LOND, ADDISSpending, OnlineFallback
from jaxfdr.search.audit import Audit, audit
from jaxfdr.search.favorable import LeastFavorable, least_favorable
from jaxfdr.search.feasible import FeasibleSet, feasible_set, support
from jaxfdr.search.outcome import WorstCase
from jaxfdr.search.solving.solution import Solution
from jaxfdr.search.solving.solve import solve
from jaxfdr.search.space import Space
from jaxfdr.search.tuning import Tuning, tune
from jaxfdr.search.worst import maximize, worst_case
from jaxfdr.selection.candidates import interactions, select
from jaxfdr.selection.selector import Selector
from jaxfdr.study.cluster import Cluster
from jaxfdr.study.results import StudyResults, load
from jaxfdr.study.running import dry_run, run

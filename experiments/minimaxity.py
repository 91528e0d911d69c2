"""How near the FDR rules come to the minimax risk, over balls in the theorem's range of sparsity."""

import itertools
import math

import jaxfdr as jf
from experiments.common import Gallery, Point, point

RULES = {"step-up": jf.BH, "step-down": jf.StepDown, "penalised": jf.PenalizedFDR}
#: n eta^p, at the sparse end of the theorem's range and with delta = 1/4.
BUDGETS = {"log⁵ n": lambda n: math.log(n) ** 5, "n^0.75": lambda n: n**0.75}
VANISHING = "1/log(n)"


def ratios(gallery: Gallery, p: int, sparsity: str, n: float, targets: list) -> list[Point]:
    """Each rule's worst risk in the ball, over the computed minimax risk and over its asymptotic formula."""
    budget = BUDGETS[sparsity](n)
    ball = jf.LpBall(p, (budget / n) ** (1 / p)) if p else jf.L0Ball(round(budget))
    minimax = jf.least_favorable(ball, n=n)
    scales = {"computed": minimax.get("risk"), "asymptotic": minimax.get("asymptotic_risk")}
    points = []
    for rule, q in itertools.product(list(RULES)[: gallery.pick(1, 3, 3)], targets):
        options = {"objective": "risk", "engine": "simulation", "starts": gallery.pick(1, 1, 4)}
        worst = jf.worst_case(RULES[rule](q), n, within=ball, **options)
        setting = {"rule": rule, "q": q, "model": repr(worst.model)}
        points += [
            point(rule, f"{sparsity}: risk / {name} minimax", worst.get("risk"), scale.estimate, n=n)
            | setting
            for name, scale in scales.items()
        ]
    return points


def run(gallery: Gallery) -> None:
    sizes = gallery.pick([1e12], [1e9, 1e12, 1e15], [10.0**k for k in range(9, 16)])
    for p in gallery.pick([0], [0, 1], [0, 1]):
        settings = itertools.product(list(BUDGETS)[: gallery.pick(1, 2, 2)], sizes)
        points = [each for setting in settings for each in ratios(gallery, p, *setting, [VANISHING])]
        title = f"The worst risk found in l{p} balls, with q = 1/log n"
        gallery.lines(f"minimaxity_l{p}", points, "n", title, log="x")
    targets = gallery.pick([0.7], [0.1, 0.3, 0.5, 0.6, 0.7], [k / 20 for k in range(1, 17)])
    points = ratios(gallery, 0, "log⁵ n", 1e15, targets)
    gallery.lines("minimaxity_q", points, "q", "The worst risk found in an l0 ball, at n = 10¹⁵")

"""How near the FDR rules come to the minimax risk, over balls in the theorem's range of sparsity."""

import math
from itertools import product

import jaxfdr as jf
from experiments.cases import Cases
from experiments.common import Gallery, Point, joined, point

RULES = {"step-up": jf.BH, "step-down": jf.StepDown, "penalised": jf.PenalizedFDR}
#: n eta^p, at the sparse end of the theorem's range and with delta = 1/4.
BUDGETS = {"log⁵ n": lambda n: math.log(n) ** 5, "n^0.75": lambda n: n**0.75}
VANISHING = "1/log(n)"


def ratios(p: int, sparsity: str, n: float, rule: str, q: float | str, starts: int) -> list[Point]:
    """A rule's worst risk in the ball, over the computed minimax risk and over its asymptotic formula."""
    budget = BUDGETS[sparsity](n)
    ball = jf.LpBall(p, (budget / n) ** (1 / p)) if p else jf.L0Ball(round(budget))
    minimax = jf.least_favorable(ball, n=n)
    scales = {"computed": minimax.get("risk"), "asymptotic": minimax.get("asymptotic_risk")}
    worst = jf.worst_case(
        RULES[rule](q), n, within=ball, objective="risk", engine="simulation", starts=starts
    )
    setting = {"p": p, "rule": rule, "q": q, "model": repr(worst.model)}
    return [
        point(rule, f"{sparsity}: risk / {name} minimax", worst.get("risk"), scale.estimate, n=n) | setting
        for name, scale in scales.items()
    ]


def cases(gallery: Gallery) -> list[Cases]:
    powers = gallery.pick([0], [0, 1], [0, 1])
    sparsities = list(BUDGETS)[: gallery.pick(1, 2, 2)]
    sizes = gallery.pick([1e12], [1e9, 1e12, 1e15], [10.0**k for k in range(9, 16)])
    targets = gallery.pick([0.7], [0.1, 0.3, 0.5, 0.6, 0.7], [k / 20 for k in range(1, 17)])
    starts = [gallery.pick(1, 1, 4)]
    return [
        Cases(
            ratios,
            [
                *product(powers, sparsities, sizes, [rule], [VANISHING], starts),
                *product([0], ["log⁵ n"], [1e15], [rule], targets, starts),
            ],
        )
        for rule in list(RULES)[: gallery.pick(1, 3, 3)]
    ]


def draw(gallery: Gallery, *rules: list[list[Point]]) -> None:
    points = joined(map(joined, rules))
    vanishing = [each for each in points if each["q"] == VANISHING]
    for p in {each["p"] for each in vanishing}:
        title = f"The worst risk found in l{p} balls, with q = 1/log n"
        gallery.lines(f"minimaxity_l{p}", [each for each in vanishing if each["p"] == p], "n", title, log="x")
    fixed = [each for each in points if each["q"] != VANISHING]
    gallery.lines("minimaxity_q", fixed, "q", "The worst risk found in an l0 ball, at n = 10¹⁵")

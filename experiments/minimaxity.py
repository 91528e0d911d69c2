"""How near the FDR rules come to the minimax risk over sparse balls, as n grows."""

import itertools

import jaxfdr as jf
from experiments.common import Gallery, Point, point

RULES = {"step-up": jf.BH, "step-down": jf.StepDown, "penalised": jf.PenalizedFDR}
TARGETS = ("1/log(n)", 0.25, 0.6)


def spikes_of(worst: jf.WorstCase) -> list[float]:
    if isinstance(worst.model, jf.Spikes):  # n may be too large to list the means
        return [worst.model.height] * worst.model.count
    return list(worst.means[worst.means > 0])


def ratios(gallery: Gallery, ball: jf.L0Ball | jf.LpBall, n: float) -> list[Point]:
    """Each rule's worst case in the ball, over what the minimax theory gives."""
    minimax = jf.least_favorable(ball, n=n)
    computed = minimax.get("risk")
    asymptotic = minimax.get("asymptotic_risk").estimate
    prior = minimax.asymptotic_prior
    every = list(itertools.product(RULES, TARGETS))
    some = [(rule, q) for rule, q in every if rule == "step-up" or q == TARGETS[0]]
    starts = gallery.pick(1, 1, 4)
    points = []
    for rule, q in gallery.pick(every[:1], some, every):
        worst = jf.worst_case(
            RULES[rule](q), n, within=ball, objective="risk", engine="simulation", starts=starts
        )
        label = f"{rule}, q = {q}"
        spikes = spikes_of(worst)
        points += [
            point(label, "risk / asymptotic minimax", worst.get("risk"), asymptotic, n=n),
            point(label, "risk / computed minimax", worst.get("risk"), computed.estimate, n=n),
            point(label, "worst height / two-point prior's", sum(spikes) / len(spikes), prior.height, n=n),
            point(label, "worst count / two-point prior's", len(spikes), n * prior.prob, n=n),
        ]
    return [*points, point("computed minimax", "risk / asymptotic minimax", computed, asymptotic, n=n)]


def run(gallery: Gallery) -> None:
    sizes = gallery.pick([1e6], [1e3, 1e6, 1e9, 1e12], [10.0**k for k in range(3, 13)])
    l0 = [each for n in sizes for each in ratios(gallery, jf.L0Ball(20), n)]
    gallery.lines("minimaxity_l0", l0, "n", "The worst risk found with at most 20 non-zero means", log="x")
    l1 = [each for n in sizes for each in ratios(gallery, jf.LpBall(p=1, eta=100 / n), n)]
    gallery.lines("minimaxity_l1", l1, "n", "The worst risk found with Σ |mean| ≤ 100", log="x")

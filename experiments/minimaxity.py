"""How near the FDR rules come to the minimax risk over sparse balls, as n grows."""

import itertools

import jaxfdr as jf
from experiments.common import point

RULES = {"step-up": jf.BH, "step-down": jf.StepDown, "penalised": jf.PenalizedFDR}
TARGETS = ("1/log(n)", 0.25, 0.6)


def run(gallery):
    every = list(itertools.product(RULES, TARGETS))
    settings = gallery.pick(
        every[:1], [(rule, q) for rule, q in every if rule == "step-up" or q == TARGETS[0]], every
    )
    points = {"l0": [], "l1": []}
    for n, name in itertools.product(
        gallery.pick([1e6], [1e3, 1e6, 1e9, 1e12], [10.0**k for k in range(3, 13)]), points
    ):
        ball = jf.L0Ball(20) if name == "l0" else jf.LpBall(p=1, eta=100 / n)
        minimax = jf.least_favorable(ball, n=n)
        computed, asymptotic, prior = (
            minimax.get("risk"),
            minimax.get("asymptotic_risk").estimate,
            minimax.asymptotic_prior,
        )
        for rule, q in settings:
            worst = jf.worst_case(
                RULES[rule](q),
                n,
                within=ball,
                objective="risk",
                engine="simulation",
                starts=gallery.pick(1, 1, 4),
            )
            label, risk, model = f"{rule}, q = {q}", worst.get("risk"), worst.model
            spikes = (
                [model.height] * model.count if isinstance(model, jf.Spikes) else worst.means[worst.means > 0]
            )
            points[name] += [
                point(label, "risk / asymptotic minimax", risk, asymptotic, n=n),
                point(label, "risk / computed minimax", risk, computed.estimate, n=n),
                point(
                    label, "worst height / two-point prior's", sum(spikes) / len(spikes), prior.height, n=n
                ),
                point(label, "worst count / two-point prior's", len(spikes), n * prior.prob, n=n),
            ]
        points[name].append(point("computed minimax", "risk / asymptotic minimax", computed, asymptotic, n=n))
    gallery.lines(
        "minimaxity_l0", points["l0"], "n", "The worst risk found with at most 20 non-zero means", log="x"
    )
    gallery.lines("minimaxity_l1", points["l1"], "n", "The worst risk found with Σ |mean| ≤ 100", log="x")

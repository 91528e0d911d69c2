"""How often does a pilot's interval cover the true sample size?

    python -m scripts.check_pilot PILOTS [solve | limit] [CASE ...]

"solve" runs `jf.solve` on every pilot. "limit" is ten times as fast: it takes the same priors from each
pilot, and finds their sample sizes from BH's large-n fixed point. The truth is always that fixed point's.
"""

import math
import sys
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

import jaxfdr as jf

Q, POWER = 0.05, 0.8


class Case(NamedTuple):
    n: int
    samples: int
    effects: list[float]
    shares: list[float]
    rho: float = 0.0  # within blocks of 25


CASES = {
    "one size": Case(5000, 6, [1.5], [0.1]),
    "three sizes": Case(10_000, 8, [-1.2, 0.7, 2.0], [0.06, 0.08, 0.03]),
    "near the limit": Case(10_000, 5, [-0.75, 0.75, 1.5], [0.08, 0.08, 0.04]),
    "small": Case(1000, 10, [-1.5, 1.0], [0.1, 0.1]),
    "blocks": Case(10_000, 8, [-1.2, 0.7, 2.0], [0.06, 0.08, 0.03], rho=0.5),
}


def pilot_scores(case, rng):
    """t-scores from every observation of two arms."""
    effects = rng.choice([0, *case.effects], case.n, p=[1 - sum(case.shares), *case.shares])
    shared = rng.normal(size=(2, case.samples, case.n // 25)).repeat(25, axis=2)
    data = math.sqrt(case.rho) * shared + math.sqrt(1 - case.rho) * rng.normal(size=shared.shape)
    difference = effects + data[0].mean(0) - data[1].mean(0)
    return difference / np.sqrt(data.var(1, ddof=1).sum(0) / case.samples)


def limiting_samples(atoms, weights):
    """The real number of samples at which BH has the power, as n grows."""
    real = (np.asarray(atoms) != 0) & (np.asarray(weights) > 0)
    sizes, weights = np.abs(atoms)[real], np.asarray(weights)[real]
    share = weights.sum()
    level = Q * share * POWER / (1 - Q * (1 - share))  # solves level = Q × (share of tests rejected)

    def surplus(samples):
        df, shifts = 2 * samples - 2, sizes * math.sqrt(samples / 2)
        cutoff = -special.stdtrit(df, level / 2)
        missed = np.nan_to_num(special.nctdtr(df, shifts, cutoff))
        missed -= np.nan_to_num(special.nctdtr(df, shifts, -cutoff))
        return 1 - weights @ missed / share - POWER

    return optimize.brentq(surplus, 2, 2000, xtol=1e-3)


def interval(pilot, by_solve):
    if by_solve:
        found = jf.solve(pilot, jf.BH(Q), "samples", power=POWER, progress=False)
        return found.low, found.value, found.high
    fit, *others = (limiting_samples(p.atoms, p.weights) for p in (pilot.effects, *pilot.effects.plausible()))
    return min(others), fit, max(others)


def coverage(case, pilots, by_solve):
    """The true size, the median interval and estimate, and how many intervals lay above and below."""
    truth = limiting_samples(case.effects, case.shares)
    truth = math.ceil(truth) if by_solve else truth
    noise = jf.Blocks(25, case.rho) if case.rho else jf.Independent()
    scores = (pilot_scores(case, np.random.default_rng([case.n, seed])) for seed in range(pilots))
    found = np.array(
        [interval(jf.fit_pilot(t=t, samples=case.samples, noise=noise), by_solve) for t in scores]
    )
    return truth, np.median(found, 0), int((found[:, 0] > truth).sum()), int((found[:, 2] < truth).sum())


if __name__ == "__main__":
    pilots, by_solve = int(sys.argv[1]), sys.argv[2:3] != ["limit"]
    for name in sys.argv[3:] or CASES:
        truth, (low, value, high), above, below = coverage(CASES[name], pilots, by_solve)
        print(
            f"{name}: covered {1 - (above + below) / pilots:.1%} of {pilots} "
            f"({above} too high, {below} too low); truth {truth:.3g}, "
            f"median answer {value:.3g} ({low:.3g} to {high:.3g})",
            flush=True,
        )

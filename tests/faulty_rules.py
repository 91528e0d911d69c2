"""Rules with planted faults, each with the claim that it breaks among 100 independent tests."""

import jax.numpy as jnp
import numpy as np

import jaxfdr as jf


def bh_count(pvalues, q=0.05):
    passes = np.flatnonzero(np.sort(pvalues) <= q * np.arange(1, len(pvalues) + 1) / len(pvalues))
    return passes[-1] + 1 if len(passes) else 0


def smallest(pvalues, count):
    return pvalues <= np.sort(pvalues)[count - 1] if count else pvalues < 0


def plain_bh(pvalues):
    return smallest(pvalues, bh_count(pvalues))


def lenient(pvalues):
    """A tenth too liberal, which shows only when nearly every test is null."""
    return smallest(pvalues, bh_count(pvalues, 0.055))


def fills_a_plate(pvalues):
    """Tops 44 to 47 discoveries up to 48, and is BH otherwise."""
    count = bh_count(pvalues)
    return smallest(pvalues, 48 if 44 <= count < 48 else count)


def trusts_a_trend(pvalues):
    """Takes the best five when there are many smallish p-values and no discovery: only under weak signals."""
    count = bh_count(pvalues)
    return smallest(pvalues, 5 if not count and np.mean(pvalues < 0.3) > 0.42 else count)


def finishes_the_list(pvalues):
    """Bonferroni, but a lone survivor is rejected too."""
    rejected = pvalues <= 0.05 / len(pvalues)
    return rejected | (rejected.sum() == len(pvalues) - 1)


def grows_clusters(pvalues):
    """Bonferroni, and then the test after any run of twelve: only where nulls follow the signals."""
    rejected = pvalues <= 0.05 / len(pvalues)
    runs = jnp.convolve(rejected, jnp.ones(12))[: len(pvalues) - 1] == 12
    return rejected | jnp.append(False, runs)


class SignBlind(jf.Battery):
    """Bonferroni, but ten times as lenient once a z-score is very negative."""

    def reject(self, tests):
        return tests.pvalues <= jnp.where(tests.z.min() < -5, 0.5, 0.05) / len(tests.z)


class Spendthrift(jf.Stream):
    """Every test at a small level, plus a hundredth for each discovery so far."""

    def init(self):
        return jnp.zeros(())

    def level(self, state):
        return jnp.minimum(0.0004 + 0.01 * state, 0.5)

    def update(self, state, level, pvalue):
        return state + (pvalue <= level)


FAULTS = {
    "lenient": (lenient, {"fdr": 0.05}),
    "fills_a_plate": (fills_a_plate, {"fdr": 0.05}),
    "trusts_a_trend": (trusts_a_trend, {"fdr": 0.05}),
    "finishes_the_list": (finishes_the_list, {"fwer": 0.05}),
    "grows_clusters": (grows_clusters, {"fwer": 0.05}),
    "SignBlind": (SignBlind(), {"fwer": 0.05}),
    "Spendthrift": (Spendthrift(), {"mfdr": 0.05}),
}

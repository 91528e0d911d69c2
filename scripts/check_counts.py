"""Long checks of the counts path. Run it as `python -m scripts.check_counts [agreement | coverage]`."""

import sys

import numpy as np

import jaxfdr as jf
from tests.test_counts import Rooted, assert_paths_agree, random_model

ONE_FACTOR = jf.Groups([8150, 50, 150], [0, 37 / 20, 59 / 12], [3 / 10, 2 / 11, 20 / 21])
SEEDS = 400


def agreement():
    """Every form of rule against the dense path, on five random models of each kind."""
    for kind, sides in enumerate([2, 2, 1, 2, 1, 2]):
        kinds = jf.BH, jf.StepDown, jf.PenalizedFDR, jf.Storey, jf.TwoStageBH, jf.Bonferroni
        procedures = [each(0.3, sides=sides) for each in kinds]
        procedures += [each(sides=sides) for each in (Rooted, jf.FosterStine, jf.BirgeMassart)][
            : 3 * (kind < 2)
        ]
        for seed in range(5):
            model = random_model(np.random.default_rng([kind, seed]), kind)
            assert_paths_agree(model, procedures, 8000)
            print("They agree under", model, flush=True)


def coverage():
    """How often a 95% interval holds the figure of a far longer run."""
    for model in (ONE_FACTOR, jf.Spikes(1e6, 1e5, 3, noise=jf.Equicorrelated(0.3))):
        truth = jf.simulate(model, jf.BH(0.05), 1e7, seed=SEEDS, progress=False)
        for replicates in (200, 2000, 20_000):
            runs = [
                jf.simulate(model, jf.BH(0.05), replicates, seed, progress=False) for seed in range(SEEDS)
            ]
            shares = {
                name: np.mean(
                    [run.get(name).low <= truth.get(name).estimate <= run.get(name).high for run in runs]
                )
                for name in ("fdr", "fwer", "power", "risk")
            }
            print(model, replicates, *(f"{name} {share:.1%}" for name, share in shares.items()), flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("agreement", "coverage"):
        {"agreement": agreement, "coverage": coverage}[name]()

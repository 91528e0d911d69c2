"""The feasible sets of Foster and Stine's slides."""

from collections.abc import Sequence

import pandas as pd

import jaxfdr as jf
from experiments.common import Gallery


def investing(omega: float, psi: float | None = None) -> jf.AlphaInvesting:
    return jf.AlphaInvesting(jf.Universal() if psi is None else jf.Geometric(psi), w0=omega, omega=omega)


def run(gallery: Gallery) -> None:
    n = gallery.pick(10, 1000, 1000)
    tolerance = gallery.pick(0.1, 1e-3, 1e-4)

    def save(name: str, sets: list[jf.FeasibleSet], heights: Sequence[float] = ()) -> None:
        figure = sets[0].plot(*sets[1:], heights=heights)
        gallery.save(name, figure, pd.concat(each.to_frame() for each in sets))

    universal = [jf.feasible_set(investing(omega), n, tolerance=tolerance) for omega in (0.5, 0.25, 0.05)]
    save("feasible_paths", universal[:1], heights=[1, 1.5, 3])
    save("feasible_payouts", universal)

    geometric = [investing(0.5, psi) for psi in (0.001, 0.01, 0.05)]
    save("feasible_geometric", [jf.feasible_set(rule, n // 2, tolerance=tolerance) for rule in geometric])

    rivals = [investing(0.25, psi) for psi in (0.001, 0.002, 0.005)]
    coarser = gallery.pick(0.1, 0.05, 1e-3)  # two wealths square the states
    contests = [jf.feasible_set(investing(0.25), n, versus=rival, tolerance=coarser) for rival in rivals]
    save("feasible_rivals", contests)

"""The feasible sets of Foster and Stine's slides."""

from collections.abc import Callable, Sequence

import pandas as pd

import jaxfdr as jf
from experiments.cases import Cases, Setting
from experiments.common import Gallery


def investing(omega: float, psi: float | None = None) -> jf.AlphaInvesting:
    return jf.AlphaInvesting(jf.Universal() if psi is None else jf.Geometric(psi), w0=omega, omega=omega)


def against_oracle(rule: jf.AlphaInvesting, n: int, tolerance: float) -> jf.FeasibleSet:
    return jf.feasible_set(rule, n, tolerance=tolerance)


def against_universal(rival: jf.AlphaInvesting, n: int, tolerance: float) -> jf.FeasibleSet:
    return jf.feasible_set(investing(0.25), n, versus=rival, tolerance=tolerance)


def with_trials(function: Callable[..., jf.FeasibleSet], settings: list[Setting]) -> Cases:
    """The first set is timed on shorter streams."""
    rule, _, tolerance = settings[0]
    return Cases(function, settings, lambda _, n, __: n, [(rule, n, tolerance) for n in (100, 300)])


def cases(gallery: Gallery) -> list[Cases]:
    n = gallery.pick(10, 1000, 1000)
    tolerance = gallery.pick(0.1, 1e-3, 1e-4)
    coarser = gallery.pick(0.1, 0.05, 5e-3)  # two wealths square the states
    universal = [(investing(omega), n, tolerance) for omega in (0.5, 0.25, 0.05)]
    geometric = [(investing(0.5, psi), n // 2, tolerance) for psi in (0.001, 0.01, 0.05)]
    rivals = [(investing(0.25, psi), n, coarser) for psi in (0.001, 0.002, 0.005)]
    return [with_trials(against_oracle, universal + geometric), with_trials(against_universal, rivals)]


def draw(gallery: Gallery, alone: list[jf.FeasibleSet], contests: list[jf.FeasibleSet]) -> None:
    def save(name: str, sets: list[jf.FeasibleSet], heights: Sequence[float] = ()) -> None:
        figure = sets[0].plot(*sets[1:], heights=heights)
        gallery.save(name, figure, pd.concat(each.to_frame() for each in sets))

    save("feasible_paths", alone[:1], heights=[1, 1.5, 3])
    save("feasible_payouts", alone[:3])
    save("feasible_geometric", alone[3:])
    save("feasible_rivals", contests)

"""The feasible sets of Foster and Stine's slides."""

import pandas as pd

import jaxfdr as jf


def investing(omega, psi=None):
    return jf.AlphaInvesting(jf.Universal() if psi is None else jf.Geometric(psi), w0=omega, omega=omega)


def run(gallery):
    n, tolerance = gallery.pick(10, 1000, 1000), gallery.pick(0.1, 1e-3, 1e-4)

    def save(name, sets, **options):
        gallery.save(name, sets[0].plot(*sets[1:], **options), pd.concat(each.to_frame() for each in sets))

    universal = [jf.feasible_set(investing(omega), n, tolerance=tolerance) for omega in (0.5, 0.25, 0.05)]
    save("feasible_paths", universal[:1], heights=[1, 1.5, 3])
    save("feasible_payouts", universal)
    save(
        "feasible_geometric",
        [jf.feasible_set(investing(0.5, psi), n // 2, tolerance=tolerance) for psi in (0.001, 0.01, 0.05)],
    )
    rivals = [investing(0.25, psi) for psi in (0.001, 0.002, 0.005)]
    coarser = gallery.pick(0.1, 0.05, 1e-3)
    save(
        "feasible_rivals",
        [jf.feasible_set(investing(0.25), n, versus=rival, tolerance=coarser) for rival in rivals],
    )

"""Prints the table of docs/gallery.md. Run `python -m scripts.audit_built_ins [NAME ...]`."""

import sys

import numpy as np

import jaxfdr as jf
from jaxfdr.core.results import table_cell

N, LEVEL = 100, 0.05
DEPENDENCES = ("none", "equicorrelated", "factor")
CLAIMS = {
    "fdr": [
        *(jf.BH, jf.StepDown, jf.BY, jf.Storey, jf.TwoStageBH, jf.GBS, jf.BarberCandes, jf.EBH),
        *(jf.PenalizedFDR, jf.SupportLine, jf.LocalFDR, jf.LOND, jf.LORD, jf.SAFFRON, jf.ADDIS, jf.ELOND),
    ],
    "fwer": [
        *(jf.Uncorrected, jf.Bonferroni, jf.Sidak, jf.Holm, jf.HolmSidak, jf.Hochberg, jf.Hommel),
        *(jf.FixedSequence, jf.ADDISSpending, jf.OnlineFallback),
    ],
}


def cases():
    for rate, kinds in CLAIMS.items():
        yield from ((kind.__name__, kind(LEVEL), rate) for kind in kinds)
    yield "BH, one-sided", jf.BH(LEVEL, sides=1), "fdr"
    yield "WeightedBH", jf.WeightedBH(LEVEL, np.repeat([1.5, 0.5], N // 2)), "fdr"
    yield from ((kind.__name__, kind(LEVEL, size=10), "fdr") for kind in (jf.BatchBH, jf.BatchStoreyBH))
    yield "Graphical", jf.Graphical(LEVEL, np.full(10, 0.1), np.roll(np.eye(10), 1, 1)), "fwer"
    yield "AlphaInvesting", jf.AlphaInvesting(w0=LEVEL, omega=LEVEL), "mfdr"
    yield "AlphaInvesting2008", jf.AlphaInvesting2008(w0=LEVEL, omega=LEVEL), "mfdr"


if __name__ == "__main__":
    for name, procedure, rate in cases():
        if name in sys.argv[1:] or len(sys.argv) == 1:
            n = 10 if name == "Graphical" else N
            audits = [jf.audit(procedure, n, **{rate: LEVEL}, dependence=each) for each in DEPENDENCES]
            cells = [
                ("**{}**" if each.violated else "{}").format(table_cell(each.rows[0]).text) for each in audits
            ]
            print(f"| {name} | {rate} | {' | '.join(cells)} |", flush=True)

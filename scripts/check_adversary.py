"""Long checks of searches over dependence and audits. Run `python -m scripts.check_adversary [NAME ...]`."""

import sys
import time

import jaxfdr as jf
from jaxfdr.core.text import parse
from tests.faulty_rules import FAULTS, plain_bh
from tests.helpers import REFERENCE

Q = 0.05


def records():
    """From how many of ten seeds each record is met to 98% of its excess over q."""
    for record in REFERENCE["worst_dependence"]:
        procedure, values, started = parse(record["procedure"]), [], time.process_time()
        for seed in range(10):
            worst = jf.worst_case(procedure, record["n"], objective="fdr", dependence="factor", seed=seed)
            values.append((worst.value - Q) / (record["fdr"][0] - Q))
        met, seconds = sum(each >= 0.98 for each in values), (time.process_time() - started) / 10
        print(f"{procedure}, n = {record['n']}: {met} of 10, {min(values):.1%} to {max(values):.1%}", end=" ")
        print(f"of the excess, {seconds:.0f} CPU seconds each\n  {worst.model} {worst.rows[0][3:5]}")
        if record["n"] <= 8350:
            dense = jf.simulate(worst.model, procedure, 6e9 // record["n"], method="dense").get("fdr")
            print(f"  On the dense path: {dense.estimate:.6f} ± {dense.stderr:.6f}", flush=True)


def false_alarms():
    """Procedures that keep their claims, over twenty seeds."""
    cases = [(jf.BH(Q), "fdr", "none"), (plain_bh, "fdr", "none")]
    for dependence in ("none", "equicorrelated", "factor"):
        cases += [(jf.BY(Q), "fdr", dependence), (jf.Holm(Q), "fwer", dependence)]
    for procedure, rate, dependence in cases:
        audits = [
            jf.audit(procedure, 100, **{rate: Q}, dependence=dependence, seed=seed) for seed in range(20)
        ]
        accused = sum(each.violated for each in audits)
        print(f"{audits[0].procedure}, {dependence}: accused {accused} times of 20", flush=True)


def faults():
    """Rules that break their claims, over five seeds."""
    for name, (rule, claim) in FAULTS.items():
        found = sum(jf.audit(rule, 100, **claim, seed=seed).violated for seed in range(5))
        print(f"{name}: found {found} times of 5", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("records", "false_alarms", "faults"):
        {"records": records, "false_alarms": false_alarms, "faults": faults}[name]()

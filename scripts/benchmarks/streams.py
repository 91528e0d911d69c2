"""Stream rules beside a Numba loop for each."""

from functools import partial

import jaxfdr as jf
from scripts.benchmarks.simulation import STREAM_SETTING, TWO_POINT, UNIVERSAL, ours, theirs
from scripts.benchmarks.timing import print_table, seconds


def streams():
    from scripts.benchmarks import stream_baselines as loops
    from scripts.benchmarks.cpu_baselines import numba_stream

    def rules():
        for rule, peer in (
            (jf.LORD(lag=5), partial(loops.lord, TWO_POINT, (0.05, 5))),
            (jf.SAFFRON(lag=5), partial(loops.saffron, TWO_POINT, (0.05, 5))),
            (jf.BatchBH(0.05, 25), partial(loops.batch_bh, TWO_POINT, (0.05, 25))),
            (jf.ADDISSpending(), partial(loops.addis_spending, TWO_POINT, (0.05,))),
            (jf.OnlineFallback(), partial(loops.fallback, TWO_POINT, (0.05,))),
            (UNIVERSAL, partial(numba_stream, *STREAM_SETTING)),
        ):
            own, numba = ours(TWO_POINT, rule, fewest=1024), theirs(peer, TWO_POINT.n, 1024)
            yield repr(rule), own, numba, numba / own

    def long_streams():
        model = jf.TwoPoint(10**6, *STREAM_SETTING[1:3])
        for count in (2, 4, 8, 16, 64):
            own = seconds(partial(jf.simulate, model, UNIVERSAL, count, progress=False))
            numba = seconds(partial(numba_stream, model.n, *STREAM_SETTING[1:], count))
            yield count, own, numba, numba / own

    header = ["jaxfdr", "Numba", "Numba / jaxfdr"]
    print_table("Streams of 1,000 tests, in ns per test", ["Procedure", *header], rules())
    print_table("A few universal streams of 10⁶ tests, in seconds", ["Replicates", *header], long_streams())

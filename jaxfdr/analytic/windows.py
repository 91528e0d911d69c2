"""Which states a step rule's chain must hold: the ranks where it can stop, and the likely counts there."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from jaxfdr.core.errors import InputError

#: Each tail that is cut off has a chance below exp(-46) = 1e-20.
LOG_ODDS = 46.0
#: About a minute on two cores.
MOST_WORK = 4e11
_QUICK_WORK = 6.5e7
_SINGLE_RANKS, _STRETCHES = 1024, 3072
_MOST_RANKS = 1 << 18
_STEP_WORK = 1e5  # what a step costs beside its products

#: From ranks to each group's number of tests, and its chance of passing each cutoff.
Chances = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Sizes(NamedTuple):
    """The ranks of a walk. For each group, the counts that it holds, and the most that one step moves."""

    ranks: int
    widths: tuple[int, ...]
    bands: tuple[int, ...]

    @staticmethod
    def at_least(ranks: float, widths: np.ndarray, bands: np.ndarray) -> "Sizes":
        """Rounded up, so that nearby settings share compiled code. A width is a whole number of bands."""
        pairs = zip(widths, bands, strict=True)
        whole = tuple(int(band * math.ceil(_round_up(width) / band)) for width, band in pairs)
        return Sizes(_round_up(ranks), whole, tuple(map(int, bands)))

    @property
    def step_work(self) -> float:
        """The multiplications at one rank. Those of a lone group are slower."""
        lone = sum(width > 1 for width in self.widths) < 2
        return math.prod(self.widths) * (2 * sum(self.bands) + 256 * lone) + _STEP_WORK


class Window(NamedTuple):
    """A walk's first rank and shape. `outside` bounds the chance of stopping at a rank that it leaves out."""

    start: float
    sizes: Sizes
    outside: float


def _round_up(size: float) -> int:
    """To 1, 32, 64, 96, 128, 192, 256, 384 and so on."""
    step = max(32, 1 << max(int(size).bit_length() - 2, 0))
    return 1 if size <= 1 else step * math.ceil(size / step)


def require_within_reach(work: float, most: float) -> None:
    if work > most:
        raise InputError("The number of rejections varies too widely for the exact chain; use simulate.")


def find_window(chances: Chances, n: float, steps_up: bool, log_odds: float, for_search: bool) -> Window:
    """A window for a search must be quick, and covers every rank from 1 so as to serve nearby models too."""
    most_work = _QUICK_WORK if for_search else MOST_WORK

    def margin(variance: np.ndarray) -> np.ndarray:
        """By Bernstein's inequality, how far a count all but never strays from its mean."""
        return log_odds / 3 + np.sqrt(log_odds**2 / 9 + 2 * log_odds * np.abs(variance))

    def stopping_range(ends: np.ndarray, counts: np.ndarray, power: np.ndarray) -> tuple[float, float]:
        """The first and last rank at which the rule can stop, from stretches of ranks with these ends."""
        beginnings = np.minimum(np.append(ends[0], ends[:-1] + 1), ends)
        mean, spread = power @ counts, margin((power * (1 - power)) @ counts)
        least, most = np.ceil(mean - spread), np.floor(mean + spread)
        if steps_up:  # it stops at the last rank that the count reaches
            return ends[least >= ends].max(initial=ends[0]), ends[most >= beginnings].max(initial=ends[0])
        # It stops at the first rank that the count falls short of.
        can_fail = np.where(beginnings == ends, least, np.append(0, least[:-1])) < ends
        return beginnings[can_fail].min(initial=ends[-1]), ends[most < ends].min(initial=n + 1)

    # A fixed number of stretches covers every rank: single ranks at first, then ever longer.
    longer = np.geomspace(_SINGLE_RANKS + 1, max(n, _SINGLE_RANKS + 1), _STRETCHES - _SINGLE_RANKS).round()
    ends = np.minimum(np.append(np.arange(1.0, _SINGLE_RANKS + 1), longer), n)
    counts, power = chances(ends)
    low, high = stopping_range(ends, counts, power)
    if high > _SINGLE_RANKS and not for_search:
        ends = np.linspace(low, min(high, n), _STRETCHES).round()
        low, high = stopping_range(ends, *chances(ends))
    is_coarse = for_search and len(counts) == 1  # compiling a shape costs far more than walking it
    if for_search:
        low, high = 1, max(64, 2 ** math.ceil(math.log2(high))) if is_coarse else _round_up(high)
    require_within_reach(high - low, min(_MOST_RANKS, most_work / _STEP_WORK))

    if high <= _SINGLE_RANKS:
        power = power[int(low) - 1 : int(high)]
    else:
        firsts = np.arange(low, high + 1, _STRETCHES)
        power = np.vstack([chances(first + np.arange(_STRETCHES))[1] for first in firsts])
        power = power[: int(high - low) + 1]
    means = counts * power
    spreads = margin(means * (1 - power))
    widths = np.minimum(spreads + np.minimum(spreads, np.minimum(means, counts - means)) + 2, counts + 1)
    widths = widths.max(0).clip(min=high * is_coarse)
    # A binomial's upper tail is lighter than the Poisson's.
    bands, moved = 2 ** np.arange(5, 51)[:, None], np.diff(means, axis=0).max(0, initial=0)
    enough = (special.pdtrc(bands, moved) < math.exp(-log_odds)) | (bands >= counts)
    sizes = Sizes.at_least(high - low + 1, widths, np.where(counts > 0, bands[enough.argmax(0), 0], 1))
    require_within_reach((high - low + 1) * sizes.step_work, most_work)
    return Window(float(high if steps_up else low), sizes, 2 * min(n, _STRETCHES) * math.exp(-log_odds))

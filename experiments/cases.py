"""Runs an experiment's cases, forecasts their time from those already run, and saves each as it ends."""

import datetime
import hashlib
import inspect
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from time import perf_counter
from typing import Any

import cloudpickle
import jax

import jaxfdr as jf
from jaxfdr.core.files import replace_file

_TIMING_SECONDS = 20  # for each kind of case, before the first forecast
_SECONDS_BETWEEN_FORECASTS = 30

#: The arguments of one case.
Setting = tuple[Any, ...]


def duration(seconds: float) -> str:
    return f"{datetime.timedelta(seconds=round(seconds))} (h:mm:ss)"


class Cases:
    """Calls of one function, one for each setting.

    `cost` takes a setting's arguments, and is roughly proportional to its time. Where even the cheapest
    setting is slow, `trials` are smaller ones that are run only to be timed.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        settings: Iterable[Setting],
        cost: Callable[..., float] = lambda *_: 1,
        trials: Iterable[Setting] = (),
    ) -> None:
        self.function, self.settings, self.cost = function, list(settings), cost
        least = min((cost(*each) for each in self.settings), default=0)
        self.trials = [each for each in trials if cost(*each) < least]
        self.timings: list[tuple[float, float]] = []
        self._code = hashlib.sha256(Path(inspect.getfile(function)).read_bytes()).digest(), jf.__version__

    def file_name(self, setting: Setting) -> str:
        """It changes with the script and the library, so that a result from other code is not taken up."""
        identity = self._code, self.function.__name__, setting
        return hashlib.sha256(repr(identity).encode()).hexdigest()

    def cheapest_first(self, settings: Iterable[Setting]) -> list[Setting]:
        return sorted(settings, key=lambda each: self.cost(*each))

    def timed(self, setting: Setting) -> Any:
        started = perf_counter()
        result = self.function(*setting)
        self.timings.append((perf_counter() - started, self.cost(*setting)))
        return result

    def seconds_for(self, setting: Setting) -> float:
        seconds, costs = zip(*self.timings[1:] or self.timings, strict=True)  # the first call compiles
        return self.cost(*setting) * sum(seconds) / sum(costs)

    def has_time_for(self, setting: Setting) -> bool:
        """Whether to time this setting too before the first forecast."""
        spent = sum(seconds for seconds, _ in self.timings)
        return len(self.timings) < 2 or spent + self.seconds_for(setting) <= _TIMING_SECONDS


class Run:
    """The cases of one experiment. `folder` holds those that have ended, until `discard`."""

    def __init__(self, name: str, kinds: Iterable[Cases], folder: Path) -> None:
        self.name, self.kinds, self.folder = name, list(kinds), folder
        self.started = perf_counter()
        names = [kind.file_name(each) for kind in self.kinds for each in kind.settings]
        self.pickles = {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}
        self.count = len(set(names))
        if self.pickles:
            print(f"{name}: resuming, with {len(self.pickles)} of {self.count} cases from {folder}")

    def forecast(self, save: bool) -> float:
        """Times the cheapest cases of each kind, and gives the seconds for the whole run."""
        for kind in self.kinds:
            waiting = self._waiting(kind)
            for setting in kind.cheapest_first(kind.trials + waiting if waiting else []):
                if not kind.has_time_for(setting):
                    break
                if setting in waiting:
                    self._compute(kind, setting, save)
                else:
                    kind.timed(setting)
        return perf_counter() - self.started + self._seconds_left()

    def finish(self) -> list[list[Any]]:
        """The results of each kind, in the order of its settings."""
        told = perf_counter()
        # The cheapest first, as each case improves the forecast for the dearer ones.
        while waiting := [(kind, each) for kind in self.kinds for each in self._waiting(kind)]:
            if perf_counter() - told >= _SECONDS_BETWEEN_FORECASTS:
                done = f"{len(self.pickles)} of {self.count} cases done"
                print(f"{self.name}: {done}, about {duration(self._seconds_left())} to go", flush=True)
                told = perf_counter()
            self._compute(*min(waiting, key=lambda case: case[0].seconds_for(case[1])), save=True)
        with jax.enable_x64(True):  # or JAX's arrays would come back as float32
            results = {name: cloudpickle.loads(each) for name, each in self.pickles.items()}
        return [[results[kind.file_name(each)] for each in kind.settings] for kind in self.kinds]

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _waiting(self, kind: Cases) -> list[Setting]:
        return [each for each in kind.settings if kind.file_name(each) not in self.pickles]

    def _seconds_left(self) -> float:
        return sum(kind.seconds_for(each) for kind in self.kinds for each in self._waiting(kind))

    def _compute(self, kind: Cases, setting: Setting, save: bool) -> None:
        name = kind.file_name(setting)
        self.pickles[name] = cloudpickle.dumps(kind.timed(setting))
        if save:
            self.folder.mkdir(parents=True, exist_ok=True)
            replace_file(self.folder / name, self.pickles[name])

"""Several models in one call of `simulate` or `exact`, and their result."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from numbers import Real
from typing import Any, TypeVar

from jaxfdr.core import checks
from jaxfdr.core.errors import InputError, brief, shorten, unknown
from jaxfdr.core.results import Result, Row, bracketed, table_cell
from jaxfdr.core.tables import Table, label_text
from jaxfdr.evaluation.varying import varying
from jaxfdr.models.evidence import BaseModel
from jaxfdr.procedures.vetting import MOST_PROCEDURES

MOST_MODELS = 1000
_MOST_PRINTED_MODELS = 20

T = TypeVar("T")
Models = Iterable[BaseModel] | Mapping[Any, BaseModel]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Sweep(Result):
    """Figures for several models. `results[i]` is what `models[i]` gives in a call of its own.

    `settings[i]` holds that model's label or text under "model", and its value of each field that varies.
    `keys` are the settings that tables and plots tell the models apart by.
    """

    models: tuple[BaseModel, ...]
    results: tuple[Result, ...]
    settings: tuple[dict[str, Any], ...]
    keys: tuple[str, ...]

    def get(self, metric: str, procedure: Any = None, model: Any = None, **settings: Any) -> Row:
        """One row. Name the model by what varies, as in rho=0.5, or by itself, its label or its index."""
        index = self._model_index(model, settings)
        return self.results[index].get(metric, procedure)._replace(model=self.settings[index]["model"])

    def _model_index(self, model: Any, settings: dict[str, Any]) -> int:
        for name in settings.keys() - self.settings[0].keys():
            raise unknown("setting", name, self.settings[0])
        places = range(len(self.models))
        found = [
            k
            for k in places
            if model is None or model is self.models[k] or str(model) == self.settings[k]["model"]
        ]
        if not found and isinstance(model, int) and -len(places) <= model < len(places):
            found = [places[model]]
        found = found or [k for k in places if repr(model) == repr(self.models[k])]
        found = [k for k in found if all(_same(self.settings[k][name], settings[name]) for name in settings)]
        if len(found) != 1:
            example = ", ".join(f"{key}={brief(self.settings[0][key])}" for key in self.keys)
            raise InputError(f"{len(found)} models of the sweep match; name one, as in {example}.")
        return found[0]

    def differences(self, baseline: Any = 0) -> "Sweep":
        """Under each model, each other procedure minus `baseline`. Simulated ones are paired by replicate."""
        results = tuple(_differences(each, baseline) for each in self.results)
        rows = _joined(results, self.settings)
        return dataclasses.replace(self, rows=rows, results=results, note=f"Differences. {self.note}")

    def _row_settings(self) -> list[dict[str, Any]]:
        return [each for each, result in zip(self.settings, self.results, strict=True) for _ in result.rows]

    def _row_keys(self) -> list[dict[str, Any]]:
        pairs = zip(self._row_settings(), self.rows, strict=True)
        return [{key: each[key] for key in self.keys} | {"procedure": row.procedure} for each, row in pairs]

    def to_frame(self) -> Any:
        settings = self._row_settings()
        columns = {name: [each[name] for each in settings] for name in self.settings[0] if name != "model"}
        return super().to_frame().assign(**columns)[[*columns, *Row._fields]]

    def to_dict(self) -> dict[str, Any]:
        """`details[i]` is the rest of `results[i].to_dict()`, such as its seed and differences."""
        whole = super().to_dict()
        settings = [{name: _for_json(value) for name, value in each.items()} for each in self._row_settings()]
        rows = [each | row for each, row in zip(settings, whole["rows"], strict=True)]
        details = [
            {name: part for name, part in each.to_dict().items() if name != "rows"} for each in self.results
        ]
        return whole | {"rows": rows, "details": details}

    @property
    def heading(self) -> str:
        first = shorten(repr(self.models[0]), 200)
        if len(self.models) == 1:
            return first
        if self.keys == ("model",):
            return f"{len(self.models)} models"
        return f"{len(self.models)} models that differ in {', '.join(self.keys)}; the first is {first}"

    def __repr__(self) -> str:
        """Metric by metric, with a row for each model and a column for each procedure."""
        metrics = list(dict.fromkeys(row.metric for row in self.rows))
        count = sum(len(each.rows) for each in self.results[:_MOST_PRINTED_MODELS])
        pairs = zip(self._row_settings()[:count], self.rows, strict=False)
        entries = [
            ([row.metric, *(each[key] for key in self.keys)], row.procedure, table_cell(row))
            for each, row in sorted(pairs, key=lambda pair: metrics.index(pair[1].metric))
        ]
        table = Table.of(["metric", *self.keys], list(dict.fromkeys(each[1] for each in entries)), entries)
        cut = f" These are the first {_MOST_PRINTED_MODELS} models; to_frame() has all." * (
            count < len(self.rows)
        )
        return f"{self.heading}\n{self.note}{cut}\n\n{table.text()}"


def _same(value: Any, asked: Any) -> bool:
    if isinstance(value, float) and isinstance(asked, Real):
        return math.isclose(value, asked, rel_tol=1e-12)
    return value == (str(asked) if isinstance(value, str) else asked)


def _for_json(value: Any) -> Any:
    return label_text(value) if isinstance(value, float) and not math.isfinite(value) else value


def _joined(results: Iterable[Result], settings: Iterable[dict[str, Any]]) -> tuple[Row, ...]:
    pairs = zip(results, settings, strict=True)
    return tuple(row._replace(model=each["model"]) for result, each in pairs for row in result.rows)


def _differences(result: Result, baseline: Any) -> Result:
    """A simulation pairs its replicates. The errors of computed figures add."""
    if hasattr(result, "differences"):
        return result.differences(baseline)
    rows = []
    for row in result.rows:
        base = result.get(row.metric, baseline)
        if row is not base:
            names = row.model, f"{row.procedure} - {base.procedure}", row.metric
            error = row.high - row.estimate + base.high - base.estimate
            met = row.figure_kind == base.figure_kind == "computed"
            rows.append(bracketed(*names, row.estimate - base.estimate, error, met))
    return Result(tuple(rows), result.note)


def is_sweep(model: Any) -> bool:
    return isinstance(model, Iterable) and not isinstance(model, str | BaseModel)


@dataclasses.dataclass(frozen=True)
class ModelList:
    """The models of a sweep, and their labels if the user gave any."""

    models: tuple[Any, ...]
    labels: list[str]

    @staticmethod
    def of(models: Any) -> "ModelList":
        listed = tuple(islice(models, MOST_MODELS + 1))
        if not 1 <= len(listed) <= MOST_MODELS:
            raise InputError(f"Give from 1 to {MOST_MODELS:,} models in one call; a study can hold more.")
        if isinstance(models, Mapping):
            return ModelList(tuple(models.values()), list(map(str, listed)))
        return ModelList(listed, [])

    def checked(self, check: Callable[[Any, Any], T], procedures: Any) -> list[T]:
        """`check(model, procedures)` for every model. An error says which one it is about."""
        if isinstance(procedures, Iterator):  # the first model would use it up
            procedures = list(islice(procedures, MOST_PROCEDURES + 1))
        results = []
        for index, model in enumerate(self.models):
            try:
                results.append(check(model, procedures))
            except InputError as error:
                which = brief(self.labels[index]) if self.labels else f"{index + 1} of {len(self.models)}"
                raise InputError(f"With model {which}: {error}") from error.__cause__
        return results

    def sweep(self, results: Sequence[Result], note: str) -> Sweep:
        fields = {} if checks.is_traced(self.models) else varying(self.models)
        texts = self.labels or list(map(repr, self.models))
        settings = tuple(
            {name: values[k] for name, values in fields.items()}
            | {"model": f"{text} #{k + 1}" if texts.count(text) > 1 else text}  # as for two lambdas
            for k, text in enumerate(texts)
        )
        fields_suffice = not self.labels and len(set(zip(*fields.values(), strict=True))) == len(texts)
        keys = tuple(fields) if fields_suffice else ("model",)
        why = " ".join(dict.fromkeys(each.why for each in results))
        return Sweep(_joined(results, settings), note, self.models, tuple(results), settings, keys, why=why)

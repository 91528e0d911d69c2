"""Reads a procedure from text, and points from other libraries' names to ours."""

import re
from collections.abc import Mapping
from typing import Any

from jaxfdr.core.errors import InputError, brief, unknown
from jaxfdr.core.text import is_function, parse, public_names
from jaxfdr.procedures.base import Procedure

# The methods of statsmodels' multipletests, R's p.adjust and SciPy's false_discovery_control.
_METHODS = {
    "BH(q=0.05)": "bh fdr fdr_bh fdr_i fdr_p fdri fdrp benjamini_hochberg",
    "BY(q=0.05)": "by fdr_by fdr_n fdr_c fdrn fdrcorr benjamini_yekutieli",
    "Bonferroni(alpha=0.05)": "b bonf bonferroni",
    "Sidak(alpha=0.05)": "s sidak",
    "Holm(alpha=0.05)": "h holm",
    "HolmSidak(alpha=0.05)": "hs holm_sidak",
    "Hochberg(alpha=0.05)": "sh hochberg simes_hochberg",
    "Hommel(alpha=0.05)": "ho hommel",
    "TwoStageBH(q=0.05)": "fdr_tsbky fdr_2sbky fdr_twostage",
    "TwoStageBH(q=0.05, safe=False)": "fdr_tsbh fdr_2sbh",
    "GBS(q=0.05)": "fdr_gbs",
    "SupportLine(q=0.05)": "lfdr",
    "Uncorrected(alpha=0.05)": "none",
}
_CALLS = {method: call for call, methods in _METHODS.items() for method in methods.split()}
_HEAD = re.compile(r"\s*([^\W\d][\w-]*)\s*(?:\(|$)")


def refuse_method_name(name: str) -> None:
    """Says which of our procedures does what statsmodels or R calls `name`, if any does."""
    if call := _CALLS.get(name.casefold().replace("-", "_")):
        raise InputError(f"For the method {brief(name)} of statsmodels or R, use the procedure {call}.")


def parse_procedure(text: str, names: Mapping[str, Any]) -> Any:
    """`parse`, whose error for an unknown name suggests only procedures."""
    head, known = _HEAD.match(text), public_names() | dict(names)
    if head and head[1] not in known:
        refuse_method_name(head[1])
        procedures = [
            name
            for name, value in known.items()
            if is_function(value)
            or isinstance(value, Procedure)
            or (isinstance(value, type) and issubclass(value, Procedure))
        ]
        advice = "use a procedure such as BH, BY, Storey, Bonferroni, Holm or Hochberg."
        raise unknown("name", head[1], procedures, advice)
    return parse(text, names)

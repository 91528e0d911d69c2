"""Tells from the names of a table's columns which one to test, and on what scale it is."""

import enum
import re
from collections.abc import Callable, Sequence
from typing import Any

from jaxfdr.core.errors import InputError, brief, unknown


class Scale(enum.Enum):
    """What the numbers of a column are, in the words of a message."""

    P = "p-values"
    Z = "z-scores"
    #: Only a pilot has these.
    T = "t-scores"
    E = "e-values"
    NEG_LOG10 = "-log10 p"
    #: REGENIE and PLINK drop the minus sign from the name, and METAL means what it says. The signs tell.
    LOG10 = "log10 p"


_RAW = "(?:raw|nom|nominal|unc|uncorr|uncorrected|unadj|unadjusted)"
_P = f"{_RAW}?p(?:val|value)?s?{_RAW}?"
_SIDES = "(?:[12]|one|two)(?:tail(?:ed|s)?|sided?)"
_METHOD = "(?:asymp|asymptotic|exact|approx|approximate|montecarlo)"
_SIG = "sig(?:nificance)?"
_SPSS = f"{_METHOD}{_SIG}(?:{_SIDES})?|{_SIG}{_SIDES}|{_SIDES}{_SIG}"
_USUAL = {
    Scale.P: re.compile(f"(?:{_SIDES})?{_P}(?:{_SIDES})?|unadj|pr(?:ob)?(?:t|z|f|chi|chisq)|{_SPSS}"),
    Scale.NEG_LOG10: re.compile(f"(?:neg|negative|minus|m|n)log10{_P}"),
    Scale.LOG10: re.compile(f"log10{_P}"),
    Scale.Z: re.compile("z(?:val|value|score|stat|statistic)?s?|equivz"),
    Scale.E: re.compile("e(?:values?|vals?|variable)?"),
}
_T = re.compile("t(?:val|value|score|stat|statistic|ratio)?s?")
# Such a column holds p-values in some tables, and stars or flags in others.
_VAGUE = re.compile("sig(?:nif[a-z]*)?(?:level)?|pr(?:ob|obability)?")
_ADJUSTED = re.compile(
    r"(?<!un)(?<!non)(?:adj|corrected|corr?p|p(?:val|value)?cor)"
    r"|fdr|fwe|bonf|holm|hochberg|hommel|sidak|benjamini|tukey|qval|^q$|^b[hy]|b[hy]$"
)
# These test something other than the effect: heterogeneity among studies, or Hardy-Weinberg equilibrium.
_OTHER_TEST = re.compile("het|hwe")
_MENTIONS_P = re.compile(r"(?<![^\W_])p(?![^\W_])", re.IGNORECASE)
_BLAST = {"bitscore", "pident", "qseqid", "sseqid", "gapopen", "querycover", "maxscore", "targetname"}


def plain_name(name: object) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def usual_scale(name: object) -> Scale | None:
    """The scale of a column with one of the names that analysis tools write."""
    if str(name).strip().casefold() == "sig.":  # SPSS's, which the dot tells from a flag
        return Scale.P
    plain = plain_name(str(name).replace("P>", "Pr>"))  # statsmodels' P>|t| is R's Pr(>|t|)
    return next((scale for scale, pattern in _USUAL.items() if pattern.fullmatch(plain)), None)


def _is_adjusted(name: object) -> bool:
    return usual_scale(name) is None and bool(_ADJUSTED.search(plain_name(name)))


def _mentions_p(name: object) -> bool:
    return bool(re.search("pval|log(?:10)?p$", plain_name(name)) or _MENTIONS_P.search(str(name)))


def _hints_at_p(name: object) -> bool:
    """Whether a name such as prob or "Significance F" may stand for p-values."""
    return any(_VAGUE.fullmatch(word) for word in re.split(r"[\W_]+", str(name).casefold()))


def may_be_tested(name: object) -> bool:
    """Whether a row with this cell may be the header."""
    return usual_scale(name) is not None or _mentions_p(name)


def columns_called(names: Sequence[Any], wanted: Any) -> list[int]:
    """The columns with exactly that name, or else with that name in another case or punctuation."""
    exact = [place for place, name in enumerate(names) if name == wanted]
    plain = plain_name(wanted)
    return exact or [place for place, name in enumerate(names) if plain and plain_name(name) == plain]


def named_column(names: Sequence[Any], wanted: Any, numbered: bool) -> int:
    """The one column called `wanted`. If there is none and `numbered`, a number counts columns from 1."""
    found = columns_called(names, wanted)
    if len(found) > 1:
        advice = "give the number of one" if numbered else "rename all but one"
        raise InputError(
            f"Columns {_listed([each + 1 for each in found])} are all {brief(wanted)}; {advice}."
        )
    if found:
        return found[0]
    if numbered and str(wanted).isdecimal():
        if not 1 <= int(wanted) <= len(names):
            raise InputError(f"There is no column {wanted}; the columns count from 1 to {len(names)}.")
        return int(wanted) - 1
    raise unknown("column", wanted, map(str, names))


def usual_column(
    names: Sequence[Any], scale: Scale | None, takes_evalues: bool, has_fractions: Callable[[int], bool]
) -> int:
    """The column to test when none is named. `scale` is the one that the user stated, if any."""
    # Stars or flags under a name such as Sig. are no rival to the column to test.
    candidates = [
        "" if _VAGUE.fullmatch(plain_name(name)) and not has_fractions(place) else name
        for place, name in enumerate(names)
    ]
    found = _usual_places(candidates, scale, takes_evalues)
    if len(found) == 1:
        return found[0]
    advice = "name it with the column option"
    if found:
        listed = _listed([names[place] for place in found])
        raise InputError(f"Cannot tell which column to test, as {listed} could each be meant; {advice}.")
    # Row names stand in a column with no name.
    named = [place for place, name in enumerate(names) if str(name).strip()] or list(range(len(names)))
    doubts = [doubt for place in named if (doubt := _doubt(names, place, scale))]
    if len(named) == 1 and not doubts:
        return named[0]
    cause = f", as {doubts[0]}" if doubts else ""
    raise InputError(f"Cannot tell which column to test among {brief(list(names), 120)}{cause}; {advice}.")


def _usual_places(names: Sequence[Any], scale: Scale | None, takes_evalues: bool) -> list[int]:
    """The best candidates: e-values for a rule on those, else p-values, their logarithms or z-scores."""
    if scale is Scale.T:
        return [place for place, name in enumerate(names) if _T.fullmatch(plain_name(name))]
    places = [place for place, name in enumerate(names) if may_be_tested(name) or _hints_at_p(name)]
    places = [place for place in places if not _doubt(names, place, scale)]

    def on(*scales: Scale) -> list[int]:
        return [place for place in places if scale_of(names, place) in scales]

    if scale in (Scale.Z, Scale.E) or (scale is None and takes_evalues and on(Scale.E)):
        return on(scale or Scale.E)
    logarithms = on(Scale.NEG_LOG10, Scale.LOG10)
    if scale is Scale.NEG_LOG10:
        return logarithms or [place for place in places if is_other_logarithm(names[place])]
    unusual = [
        place
        for place in places
        if usual_scale(names[place]) is None and not _OTHER_TEST.search(plain_name(names[place]))
    ]
    others = [place for place in unusual if "pval" in plain_name(names[place])]
    usual = [place for place in logarithms if place not in others]
    # A name such as wald_pvalue will do alone. But whatever may hold p-values may come from another test
    # than the z beside it, or have another number of sides.
    return on(Scale.P) or usual or (sorted(unusual + on(Scale.Z)) if on(Scale.Z) else others)


def _doubt(names: Sequence[Any], place: int, stated: Scale | None) -> str | None:
    """Why a column that looks right is not taken without being named."""
    name, plain = str(names[place]), {plain_name(each) for each in names}
    scale = usual_scale(name)
    # FSL's table of clusters calls its corrected p-values P.
    is_fsl = {"clusterindex", "zmax"} <= plain and scale in (Scale.P, Scale.LOG10)
    if _is_adjusted(name) or is_fsl:
        return f"{brief(name)} looks adjusted already"
    if plain_name(name).startswith("1p"):
        return f"{brief(name)} is not p itself"
    if plain_name(name) == "z" and {"x", "y"} <= plain:
        # FSL lists peaks under Z, x, y and z.
        is_statistic = name == "Z" and {"x", "y", "z"} <= set(map(str, names))
        return None if is_statistic else f"{brief(name)} beside x and y is a coordinate"
    if scale is Scale.E and (plain & _BLAST or (stated is None and name.casefold() == "evalue")):
        return f"{brief(name)} may be BLAST's expected count, which is not an e-value for testing"
    return None


def scale_of(names: Sequence[Any], place: int) -> Scale | None:
    """The scale that a column's name gives away."""
    name = plain_name(names[place])
    if scale := usual_scale(names[place]):
        return scale
    if name == "logp" and "markername" in map(plain_name, names):  # METAL's log(P) is to base 10
        return Scale.LOG10
    return Scale.LOG10 if re.search("log10p(?:val|value|adj)?s?$", name) else None


def is_other_logarithm(name: object) -> bool:
    """Whether a name such as logP speaks of a logarithm of p."""
    return bool(re.search(f"(?:log|ln)(?:2|10)?(?:adj)?{_P}(?:adj)?$", plain_name(name)))


def _listed(items: list[Any]) -> str:
    *first, last = map(brief, items[:8])
    return f"{', '.join(first)} and {last}" + (" and others" if len(items) > 8 else "")

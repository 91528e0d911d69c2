"""Wide tables as text, Markdown, LaTeX and HTML. Whatever a label holds, it comes out as text."""

import dataclasses
import html
import re
import string
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from jaxfdr.core.errors import shorten

_WIDEST_LABEL = 200
_MOST_HTML_ROWS = 200
_LEGENDS = {"(": "Standard errors are in parentheses.", "±": "± gives the numerical error."}
# An underscore inside a word is no markup.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&$~^]|(?<![^\W_])_|_(?![^\W_])")
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)


def _greek_letter(name: str) -> str:
    case = "SMALL" if name.islower() else "CAPITAL"
    return unicodedata.lookup(f"GREEK {case} LETTER {name.upper().replace('LAMBDA', 'LAMDA')}")


_SYMBOLS = {_greek_letter(name): name for name in _GREEK.split()} | {"≤": "leq", "≥": "geq", "∞": "infty"}
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*`"}  # at the start of a row, these belong to the \\ before them
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {mark: rf"\ensuremath{{\{name}}}" for mark, name in _SYMBOLS.items()}
)


class Cell(NamedTuple):
    """A figure with its error, such as "0.051 (0.002)", and what a reader must know to quote it."""

    text: str = ""
    caveats: tuple[str, ...] = ()


def label_text(value: Any) -> str:
    """A label or a setting on one line. A number loses the dust that 3 * 0.2 has."""
    text = f"{value:.12g}" if isinstance(value, float) else " ".join(str(value).split())
    return shorten(text, _WIDEST_LABEL)


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text)


def _latex(text: str) -> str:
    """Two hyphens stay two, and one that starts a number is a minus sign."""
    return re.sub(r"^-(?=\d)", "$-$", re.sub("-(?=-)", "-{}", text.translate(_LATEX)))


def _latex_figure(text: str) -> str:
    text = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", text)
    return re.sub(r"-?\d[^ )]*", r"$\g<0>$", text).replace("$ ± $", r" \pm ")


@dataclasses.dataclass(frozen=True)
class Table:
    """Each row has a label under each of `keys`, and then a figure under each of `columns`."""

    keys: list[str]
    columns: list[str]
    rows: list[tuple[list[str], dict[str, Cell]]]

    @staticmethod
    def of(keys: list[str], columns: list[str], entries: Iterable[tuple[list[Any], str, Cell]]) -> "Table":
        """Entries are (labels, column, figure). Neighbours with the same labels share a row."""
        rows: list[tuple[list[str], dict[str, Cell]]] = []
        for values, column, cell in entries:
            labels = list(map(label_text, values))
            if not rows or rows[-1][0] != labels or column in rows[-1][1]:
                rows.append((labels, {}))
            rows[-1][1][column] = cell
        return Table(keys, columns, rows)

    def _spelt(
        self, escape: Callable[[str], str], mark: str, figure: Callable[[str], str] = str
    ) -> tuple[list[list[str]], list[str]]:
        """The header and the rows, and the notes below them. `mark` formats the letters of caveats."""
        cells = [cell for _, row in self.rows for cell in row.values()]
        caveats = dict.fromkeys(caveat for cell in cells for caveat in cell.caveats)
        letters = {each: string.ascii_lowercase[k % 26] * (1 + k // 26) for k, each in enumerate(caveats)}

        def spell(cell: Cell) -> str:
            marks = ",".join(letters[each] for each in cell.caveats)
            return figure(cell.text) + (marks and mark.format(marks))

        grid = [[escape(label_text(name)) for name in self.keys + self.columns]] + [
            [*map(escape, labels), *(spell(row.get(name, Cell())) for name in self.columns)]
            for labels, row in self.rows
        ]
        notes = [note for sign, note in _LEGENDS.items() if any(sign in cell.text for cell in cells)]
        notes += [f"{mark.format(letter).strip()} {escape(each)}" for each, letter in letters.items()]
        return grid, notes

    def _padded(self, grid: list[list[str]]) -> list[list[str]]:
        widths = [max(3, *map(len, column)) for column in zip(*grid, strict=True)]
        sides = [str.ljust] * len(self.keys) + [str.rjust] * len(self.columns)
        return [
            [side(text, width) for side, text, width in zip(sides, row, widths, strict=True)] for row in grid
        ]

    def text(self) -> str:
        grid, notes = self._spelt(str, " [{}]")
        return "\n".join(["  ".join(row).rstrip() for row in self._padded(grid)] + ["", *notes]).rstrip()

    def markdown(self) -> str:
        grid, notes = self._spelt(_markdown, " [{}]")
        header, *body = self._padded(grid)
        dashes = ["-" * (len(name) - 1) for name in header]
        rule = [f":{each}" if k < len(self.keys) else f"{each}:" for k, each in enumerate(dashes)]
        return "\n\n".join(["\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *body]), *notes])

    def latex(self) -> str:
        grid, notes = self._spelt(_latex, r"\textsuperscript{{{}}}", _latex_figure)
        header, *body = (" & ".join(row) + r" \\" for row in self._padded(grid))
        sides = "l" * len(self.keys) + "r" * len(self.columns)
        # Inside the tabular, so that the caveats go wherever the figures go.
        below = [rf"\multicolumn{{{len(sides)}}}{{l}}{{\footnotesize {note}}} \\" for note in notes]
        lines = [r"\toprule", header, r"\midrule", *body, r"\bottomrule", *below]
        return "\n".join([rf"\begin{{tabular}}{{{sides}}}", *lines, r"\end{tabular}"]).replace("±", r"$\pm$")

    def html(self, caption: str) -> str:
        (header, *body), notes = self._spelt(html.escape, "<sup>{}</sup>")
        if len(body) > _MOST_HTML_ROWS:
            notes.insert(0, f"These are the first {_MOST_HTML_ROWS} of {len(body):,} rows.")

        def line(tag: str, row: list[str]) -> str:
            sides = ["left"] * len(self.keys) + ["right; white-space: nowrap"] * len(self.columns)
            pairs = zip(sides, row, strict=True)
            cells = (f'<{tag} style="text-align: {side}">{text}</{tag}>' for side, text in pairs)
            return f"<tr>{''.join(cells)}</tr>"

        rows = "\n".join(line("td", row) for row in body[:_MOST_HTML_ROWS])
        # The classes keep a notebook from reading $...$ as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><table><caption>{html.escape(caption)}</caption>\n'
            f"<thead>{line('th', header)}</thead>\n<tbody>{rows}</tbody></table>\n"
            f"<p>{'<br>'.join(notes)}</p></div>"
        )

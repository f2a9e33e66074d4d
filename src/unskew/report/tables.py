"""Tables of text, for the terminal, a page, Markdown and LaTeX."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from unskew.core.markdown import markdown_text
from unskew.outcomes.base import MISSING

LATEX = str.maketrans(
    {
        **{special: f"\\{special}" for special in "&%$#_{}"},
        **{sign: f"${code}$" for sign, code in zip("<>|−", "<>|-", strict=True)},
        **{special: f"{{{special}}}" for special in "[]*"},  # after \\ they would be its arguments
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "²": "$^2$",
        "±": r"$\pm$",
        "χ": r"$\chi$",
        "τ": r"$\tau$",
        "×": r"$\times$",
        "∞": r"$\infty$",
        "≤": r"$\le$",
        "≥": r"$\ge$",
        MISSING: "--",
    }
)


@dataclass(frozen=True)
class TextTable:
    """The first `words` columns hold text, and the others figures. `best` cells are set in bold."""

    title: str
    headers: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    words: int = 1
    best: frozenset[tuple[int, int]] = frozenset()
    caption: str = ""  # in LaTeX, in place of the title and the notes
    footer: str = ""  # only in Markdown and LaTeX, from which a table may be copied alone
    indented: frozenset[int] = frozenset()  # the rows that belong under the one before them

    def __str__(self) -> str:
        lines = [list(map(_one_line, self.headers)), *self._cells(_one_line, "{}", "  ")]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        laid_out = [
            "  ".join(
                cell.ljust(width) if column < self.words else cell.rjust(width)
                for column, (cell, width) in enumerate(zip(line, widths, strict=True))
            ).rstrip()
            for line in lines
        ]
        return "\n".join([self.title, *laid_out, *self.notes])

    def markdown(self) -> str:
        rule = [":--" if column < self.words else "--:" for column in range(len(self.headers))]
        lines = [
            list(map(markdown_text, self.headers)),
            rule,
            *self._cells(markdown_text, "**{}**", "&emsp;"),
        ]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        notes = map(markdown_text, filter(None, [*self.notes, self.footer]))
        return "\n\n".join([f"**{markdown_text(self.title)}**", grid, *notes]) + "\n"

    def latex(self) -> str:
        """A float that needs booktabs and graphicx. It shrinks if the page is too narrow."""
        header, *body = (
            " & ".join(line) + r" \\"
            for line in (
                map(_latex_header, self.headers),
                *self._cells(_latex, r"\textbf{{{}}}", r"\quad "),
            )
        )
        bold = ["The best federated method is in bold."] * bool(self.best)
        caption = [self.caption] if self.caption else [f"{self.title}.", *self.notes]
        columns = "l" * self.words + "r" * (len(self.headers) - self.words)
        footer = (
            [rf"\par\smallskip{{\footnotesize {_latex(self.footer)}\par}}"] if self.footer else []
        )
        lines = [
            r"\begin{table}[htbp]",
            r"\centering\small",
            rf"\caption{{{_latex(' '.join([*caption, *bold]))}}}",
            rf"\label{{tab:{re.sub(r'[^a-z0-9]+', '-', self.title.lower()).strip('-')}}}\smallskip",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            *footer,
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def _cells(self, escape: Callable[[str], str], bold: str, indent: str) -> list[list[str]]:
        cells = [
            [(bold if (i, j) in self.best else "{}").format(escape(c)) for j, c in enumerate(row)]
            for i, row in enumerate(self.rows)
        ]
        for place in self.indented:
            cells[place][0] = indent + cells[place][0]
        return cells


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{value:.1%}"


def points(value: float | None) -> str:
    """A difference of two fractions, in hundredths."""
    return MISSING if value is None else f"{100 * value:+z.1f}".replace("-", "−")


def interval(low: float | None, high: float | None) -> str:
    return MISSING if low is None else f"{points(low)} to {points(high)}"


def _one_line(text: str) -> str:
    return re.sub(r"[\x00-\x1f\x7f]+", " ", text)


def _latex(text: str) -> str:
    return _one_line(text).translate(LATEX)


def _latex_header(text: str) -> str:
    first, *rest = map(_latex, text.split("\n"))
    return "\\shortstack[r]{" + r"\\".join([first, *rest]) + "}" if rest else first

"""A table, and its forms as CSV, Markdown and LaTeX. Whatever a cell holds stays text."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "–": "--",
    "\n": " ",
}
_FIGURE = re.compile(r"-?\d+(\.\d+)?( ± \d+\.\d+)?( \([\w ,]*\))?")


@dataclass
class Table:
    name: str
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    bold: set[tuple[int, int]] = field(default_factory=set)
    """Rows and columns."""

    def csv(self) -> str:
        """A cell that a spreadsheet would take for a formula starts with an apostrophe."""
        text = io.StringIO()
        csv.writer(text).writerows(
            [f"'{cell}" if cell.lstrip()[:1] in tuple("=+-@") and not _FIGURE.fullmatch(cell) else cell for cell in row]
            for row in [self.header, *self.rows]
        )
        return text.getvalue()

    def markdown(self) -> str:
        def escape(cell: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(cell.split()))

        rows = [list(map(escape, self.header)), ["---"] * len(self.header), *self._cells(escape, "**{}**")]
        return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{escape(self.note)}\n"

    def latex(self) -> str:
        """Needs booktabs."""

        def escape(cell: str) -> str:
            return cell.translate(str.maketrans(_LATEX))

        rows = [list(map(escape, self.header)), *self._cells(escape, r"\textbf{{{}}}")]
        head, *body = (" & ".join(row) + r" \\" for row in rows)
        begin = r"\begin{tabular}{" + "l" * len(self.header) + "}"
        return "\n".join([begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])

    def _cells(self, escape: Callable[[str], str], strong: str) -> list[list[str]]:
        return [
            [strong.format(escape(cell)) if (i, j) in self.bold else escape(cell) for j, cell in enumerate(row)]
            for i, row in enumerate(self.rows)
        ]

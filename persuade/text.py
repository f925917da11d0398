"""How results print, and the phrases and numbers that their sentences share."""

from __future__ import annotations

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from typing import Any

_MAX_ROWS = 30
_MAX_LISTED = 40
_MAX_SHOWN = 60
#: A number below this share of its scale is rounding error.
_NOISE = 1e-8
#: Summing millions of rows leaves an error of up to about this share of the sum.
_RESIDUE = 1e-12


@dataclass(frozen=True)
class Summary:
    """Sentences, then an optional table, then more sentences. Every cell is plain text."""

    lines: Sequence[str]
    header: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    footer: Sequence[str] = ()
    #: The headings of the columns that hold words. A page aligns the others as numbers.
    text_columns: Sequence[str] = ()
    #: What is printed after it, for a result with several tables.
    more: Sequence[Summary] = ()

    def text(self) -> str:
        """Return the summary with its table in aligned columns."""
        table = [self.header, *self.shown_rows()] if self.header else []
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        aligned = ["  ".join(map(str.rjust, row, widths)) for row in table]
        parts = (self.lines, aligned, self.footer)
        blocks = [*map("\n".join, parts), *(each.text() for each in self.more)]
        return "\n\n".join(filter(None, blocks))

    def html(self) -> str:
        """Return the summary as escaped HTML."""

        def paragraph(lines: Sequence[str]) -> str:
            return f"<p>{'<br>'.join(map(html.escape, lines))}</p>" if lines else ""

        def row(tag: str, cells: Sequence[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        body = "".join(row("td", cells) for cells in self.shown_rows())
        table = f"<table>{row('th', self.header)}{body}</table>" if self.header else ""
        # The classes stop a notebook from reading "$5 to $10" as mathematics.
        content = paragraph(self.lines) + table + paragraph(self.footer)
        following = "".join(each.html() for each in self.more)
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>{following}'

    def shown_rows(self, most: int = _MAX_ROWS) -> Sequence[Sequence[str]]:
        """Return the rows, or only the two ends of a long table."""
        if len(self.rows) <= most:
            return self.rows
        gap = [f"{len(self.rows) - most:,} more rows", *["..."] * (len(self.header) - 1)]
        return [*self.rows[: most // 2], gap, *self.rows[-most // 2 :]]


class Printable:
    """A result that prints as its summary. Declare dataclasses with ``repr=False``."""

    def summary(self) -> Summary:
        """Return what it prints as."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary().html()


def counted(count: int, noun: str = "row") -> str:
    """Return "1 row", "2,000 rows" and so on."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def joined(parts: Sequence[str]) -> str:
    """Return "a, b and c"."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def first_few(items: Sequence[Any], limit: int, show: Callable[[Any], str] = str) -> str:
    """Return "a, b, c", or past the `limit`, "a, b and 7 more"."""
    text = ", ".join(map(show, items[:limit]))
    return text if len(items) <= limit else f"{text} and {len(items) - limit:,} more"


def shown(value: object) -> str:
    """Return a value from a file as a message shows it: short, with control codes escaped."""
    text = repr(value)
    return text if len(text) <= _MAX_SHOWN else f"{text[: _MAX_SHOWN - 3]}..."


def listed(names: Sequence[str]) -> str:
    """Return the names of columns or sheets as a message shows them."""
    return first_few(names, _MAX_LISTED, shown)


def without_residue(number: float, scale: float) -> float:
    """Return 0 for what is only the rounding error of sums of size `scale`."""
    return number if abs(number) > _RESIDUE * scale else 0.0


def number_text(number: float, scale: float) -> str:
    """Show six digits, and 0 for what is only rounding error beside `scale`."""
    return f"{without_residue(number, scale):.6g}"


def contrasted(first: float, second: float, digits: int = 3) -> tuple[str, str]:
    """Show two numbers with `digits` digits, or with as many more as tell them apart."""
    while (
        without_residue(abs(first - second), abs(first))
        and f"{first:.{digits}g}" == f"{second:.{digits}g}"
    ):
        digits += 1
    return f"{first:.{digits}g}", f"{second:.{digits}g}"


def plainly(number: float, scale: float = 0.0) -> str:
    """Show four digits, and 0 for what is only rounding error beside `scale`."""
    if abs(number) <= _NOISE * scale:
        return "0"
    if 1e-6 <= abs(number) < 1e-4:  # which would otherwise get an exponent
        return f"{float(f'{number:.4g}'):.9f}".rstrip("0")
    return f"{number:,.0f}" if 1e4 <= abs(number) < 1e15 else f"{number:.4g}"


def rounded_up(gap: float) -> str:
    """Show a gap with two digits, and never as less than it is beyond rounding."""
    shown = Context(prec=2, rounding=ROUND_CEILING).create_decimal(f"{gap:.9g}")
    return f"{float(shown):g}"


def level_text(level: float) -> str:
    """Show a confidence level or a risk as a percentage, with every digit that was given."""
    return f"{100 * level:.12g}%"


def percent(share: float) -> str:
    """Show a share with three digits, or more if it would look like all."""
    # Rounding error must not decide the last digit, or two counts of one share would differ in it.
    share = round(share, 9)
    text = f"{100 * share:.3g}"
    return f"{100 * share:.7g}%" if text == "100" or "e+" in text else f"{text}%"

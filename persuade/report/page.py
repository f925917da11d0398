"""One HTML page that needs no network. Every string given here is shown as text."""

from __future__ import annotations

import base64
import inspect
import io
import pkgutil
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from persuade import __version__
from persuade.errors import PersuadeError
from persuade.io.atomic import PathLike, atomic_output
from persuade.text import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: What words the page of each class. They go by name, so that a page loads only its own code.
_PAGES = {
    "Solution": "report.solutions:solution_page",
    "Evaluation": "report.solutions:evaluation_page",
    "WorstCase": "report.solutions:worst_case_page",
    "Frontier": "report.solutions:frontier_page",
    "Audit": "report.audits:audit_page",
    "MulticlassAudit": "report.audits:audit_page",
    "Contract": "report.audits:contract_page",
    "Comparison": "report.audits:comparison_page",
    "Monitor": "report.audits:monitor_page",
    "Recalibrator": "report.audits:recalibration_page",
    "Scorecard": "report.regression:scores_page",
    "Ranking": "report.regression:ranking_page",
    "AuctionSolution": "report.solutions:auction_page",
}

RESOLUTION = "Resolution is the share of the prior's variance that the predictions keep."

#: A longer table shows only its two ends.
_MAX_ROWS = 200
#: A table that can fold starts folded if it has more rows than this.
_MAX_OPEN_ROWS = 12
#: About this many letters of a table fit across a phone.
_PHONE_LETTERS = 44
_SETTINGS: dict[Any, Any] = {
    # The reader's own fonts draw the text, so that names in any script can be read.
    "svg.fonttype": "none",
    "svg.hashsalt": "persuade",
    "font.size": 13,
    # Mathematics is slow to set, and its letters are placed for a font that the reader may lack.
    "text.parse_math": False,
}


@dataclass(frozen=True)
class Figure:
    """A drawing on one Axes, with a title and a caption that says how to read it."""

    title: str
    caption: str
    draw: Callable[[Axes], object]

    def source(self) -> str:
        """Return the drawing as the address of an image, in which no script could run."""
        from matplotlib import figure, rc_context, rcParamsDefault
        from matplotlib.backends.backend_svg import FigureCanvasSVG

        from persuade.plot import style

        defaults = {name: rcParamsDefault[name] for name in rcParamsDefault if name != "backend"}
        image = io.StringIO()
        with rc_context(defaults | _SETTINGS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            drawing = figure.Figure(dpi=150, layout="constrained")
            self.draw(style.unsized_axes(drawing))
            # savefig would draw everything twice: once for the layout, and once for the file.
            blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
            FigureCanvasSVG(drawing).print_svg(image, metadata=blank)  # type: ignore[no-untyped-call]
        return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue().encode()).decode()


@dataclass(frozen=True)
class Section:
    """A heading over sentences and a table."""

    title: str
    content: Summary
    #: Whether few readers need its table, which then starts folded if it is long.
    foldable: bool = False

    @property
    def folded(self) -> bool:
        """Whether its table starts folded."""
        return self.foldable and len(self.content.rows) > _MAX_OPEN_ROWS

    @property
    def rows(self) -> Sequence[Sequence[str]]:
        """The rows to show. A long table keeps its two ends."""
        return self.content.shown_rows(_MAX_ROWS)

    @property
    def wide(self) -> bool:
        """Whether its columns are too wide for a phone, even with one word on each line."""
        columns = zip(self.content.header, *self.rows, strict=True)
        words = (re.split(r"\s|(?<=[a-z]{2})-", " ".join(column)) for column in columns)
        longest = (max(map(len, each)) for each in words)
        return sum(letters + 1 for letters in longest) > _PHONE_LETTERS

    @property
    def numeric(self) -> list[bool]:
        """Whether each column holds numbers, which align to the right."""
        return [name not in self.content.text_columns for name in self.content.header]


@dataclass
class Page:
    """A report: the conclusion, then figures, tables, and what it was made from.

    Examples
    --------
    >>> b"a &lt;b&gt; c" in Page("Audit", "a <b> c").html(inputs={}, notes=[])
    True
    """

    title: str
    #: The answer in one sentence, and the sentences that support it.
    lead: str
    conclusion: list[str] = field(default_factory=list)
    #: A few numbers to show large, by their labels.
    highlights: dict[str, str] = field(default_factory=dict)
    #: The tables that answer the question come before the figures, and the others after them.
    leading: list[Section] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    #: The inputs that the result itself records, and tables of them.
    settings: dict[str, str] = field(default_factory=dict)
    appendices: list[Section] = field(default_factory=list)
    #: The result's own cautions, which follow the caller's.
    notes: Sequence[str] = ()

    def draw(self, title: str, caption: str, plot: Any, subject: Any, **options: Any) -> None:
        """Add the figure that a function draws of a `subject`. A caption is given only once."""
        if any(caption == each.caption for each in self.figures):
            caption = ""
        self.figures.append(Figure(title, caption, partial(plot, subject, **options)))

    def say(self, title: str, *paragraphs: str) -> None:
        """Add a section of text."""
        self.sections.append(Section(title, Summary(paragraphs)))

    def show(self, title: str, table: Summary, *lines: str, fold: bool = False, **new: Any) -> None:
        """Add a table, with `lines` on how to read it in place of its own, and any `new` parts."""
        self.sections.append(Section(title, replace(table, lines=lines, **new), fold))

    def html(self, inputs: Mapping[str, str], notes: Sequence[str]) -> bytes:
        """Return the page, with the files that were read and sentences that qualify it."""
        notes, inputs = list(dict.fromkeys([*notes, *self.notes])), {**inputs, **self.settings}
        text: str = _template().render(page=self, inputs=inputs, notes=notes, version=__version__)
        return text.encode(errors="backslashreplace")  # a file's name may be no valid text


@cache
def _template() -> Any:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("persuade.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    ).get_template("page.html")


def write_report(
    result: Any,
    path: PathLike,
    *,
    inputs: Mapping[str, str] | None = None,
    notes: Sequence[str] = (),
    **details: Any,
) -> None:
    """Write a result as one HTML page, which has no script and needs no network.

    It is the page that the commands write. A solution is verified first, and if it fails, the page
    says only that. The file appears whole or not at all.

    Parameters
    ----------
    result
        A solution, evaluation, worst case, frontier, audit, contract, comparison, monitor, fitted
        `Recalibrator`, scorecard, ranking or auction.
    path : str or path-like
        A file that is there already is replaced.
    inputs : dict, optional
        What the result was made from, such as ``{"Table": "loans.csv"}``, to list at the end.
    notes : sequence of str, optional
        Cautions to show under the conclusion.
    **details
        What else a kind of page can show.

        - ``name``: what an audit, a monitor or a recalibrator calls the forecaster.
        - ``parties``: what a solution calls the principal and the agent, as for its `evaluate`.
        - ``verification``: that of a solution, a worst case or an auction, if you have it.
        - ``compliance``: beside an audit, what `Contract.check` found in the same rows.
        - ``utilities``: beside a contract, the agent's.
        - ``answers``: sentences to put before a frontier's conclusion.
        - ``curve`` and ``held_out``: an auction's solutions at other budgets, and its evaluation.

    Raises
    ------
    PersuadeError
        If the result has no report, a detail does not suit it, or the file cannot be written.

    Examples
    --------
    >>> import persuade
    >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> path = getfixture("tmp_path") / "judge.html"
    >>> write_report(persuade.solve({0: 0.7, 1: 0.3}, judge, eps=0.05), path)
    >>> "the principal can get 0.7." in path.read_text(encoding="utf-8")
    True
    """
    if isinstance(notes, str) or not isinstance(inputs or {}, Mapping):
        raise PersuadeError("notes must be a list of sentences, and inputs a dict")
    with atomic_output(path) as draft:
        draft.write_bytes(page_of(result, **details).html(inputs or {}, notes))


def page_of(result: Any, **details: Any) -> Page:
    """Return the page of a result, with the `details` that `write_report` describes."""
    ours = (kind for kind in type(result).__mro__ if kind.__module__.startswith("persuade."))
    name = next((kind.__name__ for kind in ours if kind.__name__ in _PAGES), None)
    if name is None:
        raise PersuadeError(
            f"a {type(result).__name__} has no report. These have one: {', '.join(_PAGES)}"
        )
    function = pkgutil.resolve_name(f"persuade.{_PAGES[name]}")
    taken = list(inspect.signature(function).parameters)[1:]
    if unknown := [detail for detail in details if detail not in taken]:
        others = f"only {', '.join(taken)}" if taken else "no details"
        raise PersuadeError(f"the report of a {name} cannot show {unknown[0]}. It takes {others}")
    page: Page = function(result, **details)
    return page

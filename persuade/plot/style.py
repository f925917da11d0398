"""The look that every figure shares.

Style is set on the artists, never in rcParams.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any

import numpy as np
from matplotlib import rc_context, rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import Formatter, MaxNLocator
from matplotlib.transforms import offset_copy

from persuade.checks import Floats
from persuade.errors import PersuadeError

# Okabe and Ito's palette. Colour never works alone: a shape, a dash or a position says the same.
BLUE, VERMILION, GREEN = "#0072B2", "#D55E00", "#009E73"
ORANGE, PURPLE, SKY = "#E69F00", "#CC79A7", "#56B4E9"
INK, GREY, PALE = "#222222", "#707070", "#C8C8C8"
SERIES = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY)
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.2, 1, 1.2)), (0, (2, 2)), (0, (8, 1.5)))
#: More series than there are markers could not be told apart, so the rarest become one.
MARKERS = "os^Dv<>PXh"
COLOURS = (*SERIES, INK, "#8C510A", "#5E3C99", GREY)

#: Name, colour and marker for each sign of prediction minus true probability.
BIASES = {
    -1: ("Under-predicts", BLUE, "^"),
    0: ("Calibrated", GREY, "o"),
    1: ("Over-predicts", VERMILION, "v"),
}

#: For a line that is there to compare with, such as the diagonal.
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.7, "linestyle": ":", "zorder": 1}

#: A line or marker that stands only in a legend.
key: Any = partial(Line2D, [], [])
marker = partial(key, markersize=5, linestyle="")

#: In inches. Two figures fit side by side on a page, and one stays legible on a phone.
_WIDTH = 4.8
#: The inches of height that labels and a legend need for each point of font size above 10.
_HEIGHT_PER_POINT = 0.12
#: Marks a figure that is ours to size.
_OURS = "persuade"
_MATH_ASKED = ContextVar("math_labels", default=False)
#: A name with more letters than this would leave no room for the figure, and is cut in the middle.
_LONGEST_WHOLE = 150
_MAX_THRESHOLDS = 12

#: A tick keeps this many digits beyond the first of its axis's length.
_TICK_DIGITS = 6
#: An axis that reaches this far writes 0.00005 and not 5e-05, to match the 0.0001 beside it.
_LEAST_IN_FULL = 5e-5


def require(name: str, value: Any, *kinds: type) -> None:
    """Raise unless `value` is of one of these `kinds`."""
    if not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise PersuadeError(
            f"{name} must be of type {wanted}, but is of type {type(value).__name__}"
        )


def look(series: int) -> dict[str, Any]:
    """Return the colour and the marker of a series."""
    return {"color": COLOURS[series % len(COLOURS)], "marker": MARKERS[series % len(MARKERS)]}


def stroke(series: int) -> dict[str, Any]:
    """Return the colour and the dash of a curve. The first 36 differ in one or the other."""
    lap, place = divmod(series, len(SERIES))
    return {"color": SERIES[place], "linestyle": _DASHES[(place + lap) % len(_DASHES)]}


def axes(ax: Axes | None, *, height: float = 3.9) -> Axes:
    """Return the caller's axes, or those of a new pyplot figure, in the shared style."""
    if ax is None:
        from matplotlib import pyplot

        ax = unsized_axes(pyplot.figure(layout="constrained"))
    require("ax", ax, Axes)
    root: Any = ax.figure.figure
    if root.get_gid() == _OURS and root.axes == [ax] and not ax.has_data():
        root.set_size_inches(_WIDTH, height + _HEIGHT_PER_POINT * max(font_size(1) - 10, 0))
    if "savefig" not in vars(root):
        root.savefig = partial(_save_with_truetype, root)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[:].set_in_layout(False)  # they lie within the labels, and are slow to measure
    lettered(ax.xaxis)
    lettered(ax.yaxis)
    return ax


def lettered(axis: Axis) -> None:
    """Give an axis few ticks, each complete in itself, and text of the shared size."""
    axis.set_tick_params(labelsize=font_size(0.8), length=3, pad=2)
    axis.label.set_fontsize(font_size(0.9))
    axis.set_major_locator(_FewTicks())
    axis.set_major_formatter(partial(_tick_text, axis))


def unsized_axes(figure: Figure) -> Axes:
    """Return the axes of a new figure, which will take the size that its drawing needs."""
    figure.set_gid(_OURS)
    return figure.add_subplot()


class _FewTicks(MaxNLocator):
    """Five steps at most, or four on a range so short that its numbers are long."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        return _ticks(vmin, vmax).copy()


@lru_cache
def _ticks(low: float, high: float) -> Any:
    """Place the ticks of a range once, though a layout asks for them dozens of times."""
    locator = MaxNLocator(4 if abs(high - low) < 0.01 else 5, steps=[1, 2, 2.5, 5, 10])
    return locator.tick_values(low, high)


def _tick_text(axis: Axis, tick: float, _: int | None) -> str:
    """Write a tick in full, with no rounding error, and with an exponent only if it is tiny."""
    low, high = map(float, axis.get_view_interval())
    tick = round(float(tick), _TICK_DIGITS - math.floor(math.log10(abs(high - low)))) + 0.0
    small = _LEAST_IN_FULL <= max(abs(low), abs(high)) < 1
    text = np.format_float_positional(tick, trim="-") if small else f"{tick:.12g}"
    return str(Formatter.fix_minus(text))


def _save_with_truetype(figure: Figure, fname: Any, **options: Any) -> None:
    """Save as `Figure.savefig` does, but with no Type 3 fonts, which many journals refuse.

    Matplotlib takes the type of font only from rcParams, at the time of saving.
    """
    # A PdfPages embeds its fonts when it closes, so its text must follow the user's own setting.
    many_pages = hasattr(fname, "get_pagecount")
    with rc_context({} if many_pages else {"pdf.fonttype": 42, "ps.fonttype": 42}):
        type(figure).savefig(figure, fname, **options)


def panels(ax: Axes, *heights: float) -> list[Axes]:
    """Divide the room of `ax`, from the top down, among it and new axes with the same x axis."""
    if len(heights) == 1:
        return [ax]
    if ax.get_axes_locator() is not None:
        raise PersuadeError("ax must have room for two panels, but is an inset")
    figure, current = ax.figure, ax.figure.gca()
    left, bottom, right, top = ax.get_position().extents
    place = ax.get_subplotspec() or GridSpec(1, 1, None, left, bottom, right, top)[0]
    gap = None if figure.get_constrained_layout() else 0.12
    rows = place.subgridspec(len(heights), 1, height_ratios=heights, hspace=gap)
    ax.set_subplotspec(rows[0])
    added = [axes(figure.add_subplot(rows[row], sharex=ax)) for row in range(1, len(heights))]
    figure.sca(current)
    for upper in [ax, *added[:-1]]:
        upper.tick_params(labelbottom=False)
    return [ax, *added]


def titled_panels(ax: Axes | None, titles: Collection[str], height: float) -> list[Axes]:
    """Return a panel for each title. In a new figure, each has a `height` in inches."""
    found = panels(axes(ax, height=max(3.9, 1.3 + height * len(titles))), *[1] * len(titles))
    for panel, title in zip(found, titles, strict=True):
        panel.set_title(title, loc="left", pad=3, fontweight="bold", **plain())
    return found


def font_size(share: float = 0.72) -> float:
    """Return a share of the user's font size, but no less than print can show."""
    return max(share * float(rcParams["font.size"]), 7.0)


@contextmanager
def math_labels() -> Iterator[None]:
    r"""Set the ``$...$`` in your own names as mathematics, in figures drawn within this block.

    Such names are never wrapped. Elsewhere, and always in a report, a name is plain text.

    Examples
    --------
    >>> import persuade
    >>> from matplotlib.figure import Figure
    >>> curve = persuade.frontier([0, 1], persuade.Utilities.from_thresholds([0.7], [0, 1]))
    >>> with math_labels():
    ...     ax = persuade.plot.frontier({r"$\ell_1$": curve}, Figure().add_subplot())
    >>> ax.figure.axes[-1].get_legend().get_texts()[0].get_parse_math()
    True
    """
    token = _MATH_ASKED.set(True)
    try:
        yield
    finally:
        _MATH_ASKED.reset(token)


def _names_are_math() -> bool:
    return _MATH_ASKED.get() and bool(rcParams["text.parse_math"])


def plain() -> dict[str, Any]:
    """Return the properties of small text, which outside `math_labels` is never mathematics."""
    if _names_are_math():
        return {"fontsize": font_size()}
    return {"fontsize": font_size(), "parse_math": False, "usetex": False}


def symbol(latex: str, unicode: str | None = None) -> str:
    """Return a symbol as mathematics, or as plain `unicode` where ``text.parse_math`` is off."""
    return f"${latex}$" if rcParams["text.parse_math"] else unicode or latex


def labels(names: Iterable[Any], noun: str = "", width: int = 40) -> list[str]:
    """Return users' names, distinct and wrapped to a `width`. A bare number is given its `noun`."""

    def label(name: str) -> str:
        line = "".join(character if character.isprintable() else " " for character in name)
        if "$" in line and _names_are_math():
            return line
        if len(line) > _LONGEST_WHOLE:
            line = f"{line[: _LONGEST_WHOLE // 2]}…{line[1 - _LONGEST_WHOLE // 2 :]}"
        return textwrap.fill(f"{noun} {line}" if noun and line.isdigit() else line, width) or '""'

    texts = [label(str(name)) for name in names]
    return [f"{text} ({i + 1})" if texts.count(text) > 1 else text for i, text in enumerate(texts)]


def merged(names: Sequence[str], masses: Floats, room: int = len(MARKERS)) -> tuple[list[str], Any]:
    """Merge the lightest names into one, if they lack `room`. Also return which is in which."""
    if len(names) <= room:
        return list(names), np.eye(len(names), dtype=bool)
    kept = np.sort(np.argsort(-masses, kind="stable")[: room - 1])
    members = np.equal.outer(range(len(names)), kept)
    others = f"{len(names) - len(kept)} others"
    return [*(names[at] for at in kept), others], np.column_stack([members, ~members.any(axis=1)])


def axes_of_rows(ax: Axes | None, names: Iterable[Any], noun: str = "") -> Axes:
    """Return axes with a row for each name, from 0 at the top."""
    texts = labels(names, noun, 26)
    ax = axes(ax, height=1.4 + max(len(texts), 3) * (0.08 + 0.17 * max(map(_lines, texts))))
    ax.set_yticks(range(len(texts)), texts, **plain())
    ax.set_ylim(len(texts) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    return ax


def _lines(text: str) -> int:
    return text.count("\n") + 1


def share_text(share: float) -> str:
    """Return a share in whole percent, but never 0% or 100% for what is only near them."""
    if share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 - 1e-9 else f"{100 * share:.0f}%"


def norm_name(norm: float) -> str:
    """Return what a label calls a norm."""
    return "max norm" if norm == float("inf") else f"norm {norm:g}"


def legend(ax: Axes, entries: Mapping[str, Any], *notes: str, **options: Any) -> None:
    """Add a legend from each label to its artist, once the x axis has its label.

    It goes under the axes if a layout engine will make room there, and otherwise inside them.
    Any `notes` head it.
    """
    if not entries:
        return
    settings: dict[str, Any] = {
        "title": "\n".join(filter(None, notes)) or None,
        "fontsize": font_size(),
        "alignment": "left",
        "edgecolor": "none",
        "framealpha": 0.75,
        "borderpad": 0.3,
        "labelspacing": 0.3,
        "handlelength": 1.8,
        "handletextpad": 0.5,
        "columnspacing": 1.0,
    }
    root: Any = ax.figure.figure
    if root.get_layout_engine() is not None and "loc" not in options:
        columns = _columns(list(entries), 1.15 * size(ax)[0])
        # The layout moves the axes, but keeps their labels at this distance from their corner.
        outline: Any = ax.get_tightbbox(for_layout_only=True)
        corner = (outline.min - ax.bbox.min) / root.dpi
        settings |= {"loc": "upper left", "borderaxespad": 0.3, "bbox_to_anchor": (0, 0)}
        settings.update(ncols=len(columns), bbox_transform=offset_copy(ax.transAxes, root, *corner))
        if root.get_gid() == _OURS:  # its height allows for three lines
            lines = max(sum(map(_lines, column)) for column in columns)
            lines += sum(map(_lines, filter(None, notes)))
            root.set_figheight(root.get_figheight() + max(lines - 3, 0) * font_size() / 50)
    # Labels are set afterwards, because some versions drop one that starts with an underscore.
    box = ax.legend(list(entries.values()), ["x"] * len(entries), **settings | options)
    for text, label in zip(box.get_texts(), entries, strict=True):
        text.set(text=label, **plain())
    box.get_title().set(**plain())


def _columns(labels: list[str], room: float) -> list[Any]:
    """Divide labels among columns, with the fewest rows that fit some points of width."""
    for rows in range(1, len(labels) + 1):
        columns = np.array_split(labels, count := math.ceil(len(labels) / rows))
        letters = sum(max(map(len, "\n".join(column).split("\n"))) for column in columns)
        if font_size() * (3 * count + 0.53 * letters) <= room:
            break
    return columns


def note(ax: Axes, text: str, point: Any, shift: tuple[float, float], **options: Any) -> Text:
    """Write small plain text, a `shift` in points away from a `point`."""
    settings: dict[str, Any] = {"color": INK, "ha": "center", **plain(), **options}
    return ax.annotate(text, point, shift, textcoords="offset points", **settings)


def thin_out(notes: Iterable[Text]) -> None:
    """Remove each note that would run into an earlier one."""
    taken: list[Any] = []
    for each in notes:
        box = each.get_window_extent().expanded(1.25, 1)  # the layout will narrow the axes
        if box.count_overlaps(taken):
            each.remove()
        else:
            taken.append(box)


def margin_notes(ax: Axes, notes: Iterable[tuple[float, str]], **options: Any) -> None:
    """Write each note in the right margin, as near its height on the y axis as the others allow."""
    notes = sorted(notes)
    line = 1.4 * font_size() / size(ax)[1] * np.ptp(ax.get_ylim())
    sizes = np.array([line * _lines(text) for _, text in notes])
    stacked = sizes.cumsum() - sizes / 2
    # Notes are clear of each other if these shifts never fall. Crowded ones spread both ways.
    shifts = np.array([height for height, _ in notes]) - stacked
    shifts = (np.maximum.accumulate(shifts) + np.minimum.accumulate(shifts[::-1])[::-1]) / 2
    place: Any = {"xycoords": ax.get_yaxis_transform(), "ha": "left", "va": "center"}
    for (_, text), height in zip(notes, stacked + shifts, strict=True):
        note(ax, text, (1, height), (3, 0), **place, **options)


def size(ax: Axes) -> tuple[float, float]:
    """Return the width and the height of the axes, in points."""
    return 72 * ax.bbox.width / ax.figure.dpi, 72 * ax.bbox.height / ax.figure.dpi


def segments(ax: Axes, x: Floats, y: Floats, **properties: Any) -> Any:
    """Draw each row as a separate piece of one line, which a legend knows to keep clear of."""
    broken = [np.pad(z, ((0, 0), (0, 1)), constant_values=np.nan).ravel() for z in (x, y)]
    return ax.plot(*broken, solid_capstyle="butt", **properties)[0]


def padded(low: float, high: float, share: float = 0.05) -> tuple[float, float]:
    """Return limits that leave room for a marker at either end."""
    room = share * ((high - low) or abs(high) or 1.0)
    return low - room, high + room


def few_within(thresholds: Iterable[float], low: float, high: float) -> list[float]:
    """Return the thresholds from `low` to `high`, or none if they would hatch the figure."""
    within = [x for x in thresholds if low <= x <= high]
    return within if len(within) <= _MAX_THRESHOLDS else []

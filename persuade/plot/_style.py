"""The look that every figure shares.

Style is set on the artists, never in rcParams. Matplotlib is imported inside functions, here and
in the figures, so that ``from persuade import *`` does not load it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from persuade._errors import PersuadeError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette. Colour never works alone: a shape, a dash or a position says the same.
BLUE, VERMILION, GREEN = "#0072B2", "#D55E00", "#009E73"
ORANGE, PURPLE, SKY = "#E69F00", "#CC79A7", "#56B4E9"
INK, GREY, PALE = "#222222", "#707070", "#C8C8C8"
SERIES = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY)

#: Name, colour and marker for each sign of prediction minus true probability.
BIASES = {
    -1: ("Under-predicts", BLUE, "^"),
    0: ("Calibrated", GREY, "o"),
    1: ("Over-predicts", VERMILION, "v"),
}

#: For a line that is there to compare with, such as the diagonal.
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.7, "linestyle": ":", "zorder": 1}

_LONGEST_NAME = 20


def axes(ax: Axes | None, *, height: float = 3.6) -> Axes:
    """Return the caller's axes, or those of a new pyplot figure, in the shared style."""
    from matplotlib.axes import Axes

    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(4.8, height), layout="constrained").add_subplot()
    if not isinstance(ax, Axes):
        raise PersuadeError(f"ax must be one matplotlib Axes, but is of type {type(ax).__name__}")
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=font_size(0.8), length=3, pad=2)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_fontsize(font_size(0.9))
        axis.get_offset_text().set_fontsize(font_size(0.8))
    return ax


def panel_below(ax: Axes, share: float) -> Axes:
    """Give the lowest `share` of the room of `ax` to new axes with the same x axis."""
    place = ax.get_subplotspec()
    if place is None:
        x, y, width, height = ax.get_position().bounds
        ax.set_position((x, y + share * height, width, (1 - share) * height))
        panel = ax.figure.add_axes((x, y, width, 0.9 * share * height), sharex=ax)
    else:
        gap = None if ax.figure.get_constrained_layout() else 0.12
        rows = place.subgridspec(2, 1, height_ratios=[1 - share, share], hspace=gap)
        ax.set_subplotspec(rows[0])
        panel = ax.figure.add_subplot(rows[1], sharex=ax)
    ax.tick_params(labelbottom=False)
    ax.xaxis.get_offset_text().set_visible(False)
    return axes(panel)


def font_size(share: float = 0.72) -> float:
    """Return a share of the user's font size, but no less than print can show."""
    from matplotlib import rcParams

    return max(share * float(rcParams["font.size"]), 7.0)


def plain() -> dict[str, Any]:
    """Return the properties of small text in which ``$`` and ``_`` mean themselves."""
    return {"fontsize": font_size(), "parse_math": False, "usetex": False}


def shortened(name: str) -> str:
    """Return a user's name on one line, short enough to leave room for the figure."""
    line = "".join(character if character.isprintable() else " " for character in name)
    half = _LONGEST_NAME // 2
    return line if len(line) <= _LONGEST_NAME else f"{line[:half]}…{line[1 - half :]}"


def legend(ax: Axes, entries: Mapping[str, Any], **options: Any) -> None:
    """Add a legend from each label, as plain text, to its artist."""
    settings: dict[str, Any] = {
        "fontsize": font_size(),
        "title_fontsize": font_size(),
        "alignment": "left",
        "edgecolor": "none",
        "framealpha": 0.75,
        "borderpad": 0.3,
        "labelspacing": 0.3,
        "handlelength": 1.8,
        "handletextpad": 0.5,
        "columnspacing": 1.0,
    }
    # Labels are set afterwards, because some versions drop one that starts with an underscore.
    box = ax.legend(list(entries.values()), ["x"] * len(entries), **settings | options)
    for text, label in zip(box.get_texts(), entries, strict=True):
        text.set(text=label, **plain())


def key(**properties: Any) -> Any:
    """Return a line or marker that stands only in a legend."""
    from matplotlib.lines import Line2D

    return Line2D([], [], **properties)


def few_ticks(ax: Axes, which: str = "both") -> None:
    """Keep ticks few and short, with one power of ten for an axis of very small numbers."""
    from matplotlib.ticker import MaxNLocator, ScalarFormatter

    for axis in {"x": [ax.xaxis], "y": [ax.yaxis], "both": [ax.xaxis, ax.yaxis]}[which]:
        formatter = ScalarFormatter(useMathText=True)
        formatter.set_powerlimits((-3, 5))
        axis.set_major_formatter(formatter)
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))


def padded(low: float, high: float, share: float = 0.05) -> tuple[float, float]:
    """Return limits that leave room for a marker at either end."""
    room = share * ((high - low) or abs(high) or 1.0)
    return low - room, high + room


def spaced(positions: Sequence[float], priorities: Sequence[float], gap: float) -> list[int]:
    """Choose which labels to show: by priority, each at least `gap` from those already chosen."""
    chosen: list[int] = []
    for index in sorted(range(len(positions)), key=lambda i: -priorities[i]):
        if all(abs(positions[index] - positions[other]) >= gap for other in chosen):
            chosen.append(index)
    return sorted(chosen)

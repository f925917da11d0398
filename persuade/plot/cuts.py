"""Where a rule changes, and the figure of a monotone rule that takes scores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from persuade.checks import Floats
from persuade.data.counts import ScoreCounts
from persuade.model.predictor import Predictor
from persuade.model.solution import Solution
from persuade.plot import style
from persuade.plot.signals import View, biases, name_actions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The labels of cuts that change the agent's action are stacked this high, if they are crowded.
_MAX_ROWS = 4
#: The width of a digit with some space, in units of the font's size.
_DIGIT_WIDTH = 0.75


def label_cuts(ax: Axes, predictor: Predictor, places: Floats) -> None:
    """Give the input at each edge of the rule on a top axis, above its place on the x axis.

    A cut that changes the agent's action gets a higher row if need be. Others are left out then.
    """
    rule, (left, right) = predictor.rule, ax.get_xlim()
    taken = [
        {predictor.actions[s] for s in own} for own in np.split(rule.signals, rule.starts[1:-1])
    ]
    matters = [taken[i] != taken[i + 1] for i in range(len(places))]
    digits = next(n for n in range(3, 18) if _distinct(rule.edges, n))
    labels = [f"{edge:.{digits}g}" for edge in rule.edges]
    width = _DIGIT_WIDTH * style.font_size() * max(map(len, labels), default=0)
    room = width / style.size(ax)[0] * (right - left)

    rows: dict[int, int] = {}
    waiting = [i for i, place in enumerate(places) if left <= place <= right]
    for row in range(_MAX_ROWS):
        fitting = style.spaced(places[waiting].tolist(), [matters[i] for i in waiting], room)
        rows |= {waiting[i]: row for i in fitting}
        waiting = [i for i in waiting if matters[i] and i not in rows]
    if not rows:
        return
    shown, top = sorted(rows), ax.secondary_xaxis("top")
    top.set_ticks(places[shown], [labels[i] + "\n" * rows[i] for i in shown])
    top.tick_params(labelsize=style.font_size(), length=3, pad=1)
    name = "Score" if predictor.takes_scores else "Probability"
    top.set_xlabel(f"{name} at which the rule changes", fontsize=style.font_size(0.8))


def _distinct(values: Floats, digits: int) -> bool:
    return len({f"{value:.{digits}g}" for value in values}) == len(set(values.tolist()))


def steps_by_score(ax: Axes, solution: Solution, counts: ScoreCounts) -> None:
    """Draw a monotone rule over the cases in order of score, beside their isotonic fit.

    Its cuts may lie inside a state of the prior, so an axis of true probabilities cannot show it.
    """
    predictor, prior = solution.predictor, solution.problem.prior
    assert prior.score_edges is not None
    below = 100 * counts.weights.cumsum()
    cuts, fit = (
        np.concatenate([[0], below[counts.edges.searchsorted(edges)], [100]])
        for edges in (predictor.rule.edges, prior.score_edges)
    )
    view = View.around(predictor, prior)
    ax.set(xlim=style.padded(0, 100), xlabel="Percentile of the score")
    ax.set(ylim=style.padded(view.low, view.high, 0.1), ylabel="Prediction")
    style.few_ticks(ax)
    look: dict[str, Any] = {"color": style.GREY, "linewidth": 0.8}
    ax.stairs(prior.states, fit, baseline=None, label="Prior", **look)
    keys = {"True probability (isotonic fit)": style.key(**look)}

    signals = predictor.rule.signals
    heights, signs = predictor.predictions[signals], biases(predictor)[signals]
    ax.vlines(cuts[1:-1], heights[:-1], heights[1:], style.PALE, linewidth=0.7)
    spans, levels = np.column_stack([cuts[:-1], cuts[1:]]), np.column_stack([heights, heights])
    for sign, (name, colour, marker) in style.BIASES.items():
        if (mine := signs == sign).any():
            style.segments(ax, spans[mine], levels[mine], color=colour, lw=2.2, label=name)
            area = 30 if len(signs) <= 20 else 9
            middles = spans[mine].mean(axis=1)
            ax.scatter(middles, heights[mine], area, colour, marker=marker, zorder=3, label=name)
            keys[name] = style.key(color=colour, marker=marker, markersize=5)
    name_actions(ax, predictor, predictor.predictions, solution.problem.utilities)
    label_cuts(ax, predictor, cuts[1:-1])
    style.legend(ax, keys)

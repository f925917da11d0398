"""The two-step view: the prior is pooled into F, and F is moved to the predictions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from persuade.checks import Bools, Floats, Ints
from persuade.errors import PersuadeError
from persuade.model.predictor import Predictor
from persuade.model.prior import Prior
from persuade.model.solution import Solution
from persuade.model.utilities import Utilities
from persuade.plot import signals, style
from persuade.plot.signals import BINS, Subject, View, biases, scalar

#: The y coordinate of each distribution's baseline, and the height of its tallest stem.
_PRIOR, _CALIBRATED, _PUBLISHED, _TALLEST = 2.0, 1.0, 0.0, 0.45
#: With more predictions than this, neighbours share a stem, and only heavy ones have a label.
_FEW_STEMS = 20
#: The least mass of a heavy prediction.
_HEAVY = 0.05
#: Stems nearer than this share of the axis would hide each other, so they are stacked.
_SAME_PLACE = 2e-3


def two_step(solution: Solution, ax: Axes | None = None, *, group: Any = None) -> Axes:
    r"""Draw a predictor as two steps: from the prior to F, and from F to the predictions.

    The first step pools cases, and keeps each pool's mean. That gives F, the calibrated predictor
    ``solution.calibrated``. The second step, chi, moves each pool from its true probability to
    what is published, and spends the budget. A stem is as tall as its share of the cases. The
    prior has stems up to 60 states, and is otherwise a histogram on a scale of its own. Among more
    than 20 predictions, light neighbours share a stem.

    Parameters
    ----------
    solution : Solution
        With two outcomes.
    ax : matplotlib.axes.Axes, optional
    group : optional
        The label of the one group of `Cases` to draw. By default, all cases together.

    Raises
    ------
    PersuadeError
        If there are more than two outcomes, whose probabilities do not lie on a line.

    Examples
    --------
    >>> import persuade
    >>> from matplotlib.figure import Figure
    >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1], actions=["no", "yes"])
    >>> ax = two_step(persuade.solve({0: 0.7, 1: 0.3}, judge, eps=0.05), Figure().add_subplot())
    >>> [text.get_text() for text in ax.texts]
    ['70%\nyes', '30%\nno', 'move', 'pool']
    """
    style.require("solution", solution, Solution)
    subject, states = Subject(solution, group), None
    if subject.prior is None:
        predictor, view, joint = _from_cases(subject)
    else:
        predictor, view = solution.predictor, View.around([solution.predictor], [subject.prior])
        states = subject.prior.states if signals.few(subject.prior.support) else None
        joint = _from_prior(predictor, subject.prior, view)
    notable = (predictor.masses >= _HEAVY) | (len(predictor.masses) <= _FEW_STEMS)
    predictor, joint, notable = _binned(predictor, joint, notable, view.width / BINS)
    truths, predictions = predictor.true_probabilities, predictor.predictions
    masses, signs = predictor.masses, biases(predictor)

    ax, levels = style.axes(ax, height=4.1), np.array([_PRIOR, _CALIBRATED, _PUBLISHED])
    view.apply(ax, "Probability")
    ax.set_yticks(levels + 0.15, ["Prior", f"Calibrated\n{style.symbol('F')}", "Predictions"])
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.hlines(levels, *ax.get_xlim(), style.PALE, linewidth=0.7, zorder=1)

    pooled, published = (_stacks(x, _SAME_PLACE * view.width) for x in (truths, predictions))
    scale = _TALLEST / max((pooled @ masses).max(), (published @ masses).max())
    if states is not None:
        scale = min(scale, _TALLEST / joint.sum(axis=1).max())
    colours: Any = np.array(signals.bias_colours(signs))
    for name, x, level, stacks in (
        ("F", truths, _CALIBRATED, pooled),
        ("Predictions", predictions, _PUBLISHED, published),
    ):
        tops = level + scale * np.tril(stacks) @ masses
        ax.vlines(x, tops - scale * masses, tops, colours, linewidth=3, zorder=3, label=name)
    places = _draw_prior(ax, joint, signs, states, view, scale)
    place, to = np.nonzero(joint > 1e-6 * joint.max())
    tips = np.column_stack([truths, _CALIBRATED + scale * pooled @ masses])
    widths = (1.6 if len(places) <= 20 else 0.9) * np.sqrt(joint[place, to] / joint.max())
    _join(ax, places[place], _PRIOR, tips[to], colors=colours[to], lw=widths, label="Pooling")
    tips = np.column_stack([predictions, _PUBLISHED + scale * published @ masses])
    _join(ax, truths, _CALIBRATED, tips, colors=colours, lw=np.where(notable, 1.1, 0.3))
    # A population's mix of actions is too long to stand under a stem.
    _label_stacks(ax, predictor, published[notable], isinstance(subject.utilities, Utilities))
    steps = (_PRIOR - 0.3, "pool"), (_CALIBRATED - 0.3, "move")
    style.margin_notes(ax, steps, color=style.GREY, style="italic")
    style.legend(
        ax, signals.mark_biases(ax, predictions, tips[:, 1], np.where(notable, 42, 0), signs)
    )
    return ax


def _from_prior(predictor: Predictor, prior: Prior, view: View) -> Floats:
    """Return the mass that goes from each state, or each bin of the view, to each prediction."""
    ranks = signals.cumulative_masses(prior.support, view.edges)
    if signals.few(prior.support):
        ranks = np.append(0, prior.weights.cumsum())
    # These places and the rule's intervals both divide the cases in order, so the mass that two
    # share is the overlap of their ranks. That holds even where the rule cuts a state in two.
    cuts = np.append(0, predictor.rule.interval_masses(prior).cumsum())
    overlaps = np.diff(ranks.clip(cuts[:-1, None], cuts[1:, None]))
    return predictor.lottery.shared_out(overlaps, len(predictor.masses)).T


def _from_cases(subject: Subject) -> tuple[Predictor, View, Floats]:
    """Return the chosen cases' signals, their range, and the mass from each bin to each signal."""
    cases, own = subject.cases, subject.within(subject.group)
    if cases.outcome_count > 2:
        raise PersuadeError(
            f"the two-step view needs two outcomes, but there are {cases.outcome_count}."
            " plot.rule and plot.reliability draw this solution"
        )
    q, truths, used = scalar(own.predictions), scalar(own.true_probabilities), own.masses > 0
    ends = cases.fold(lambda block: np.quantile(block.rows[:, 1], [0, 1]), np.append)
    view = View.holding([*ends, *q[used], *truths[used]])
    cuts = view.edges[1:-1]
    joint = subject.sent_from(lambda block: cuts.searchsorted(block.rows[:, 1], "right"), BINS)
    return replace(own, predictions=q, true_probabilities=truths), view, joint


def _binned(
    predictor: Predictor, joint: Floats, notable: Bools, width: float
) -> tuple[Predictor, Floats, Bools]:
    """Merge the signals that are not `notable` and share their bins, and drop any with no mass."""
    both, masses = np.array([predictor.predictions, predictor.true_probabilities]), predictor.masses
    kinds = np.column_stack([*(both // width), biases(predictor), notable * notable.cumsum()])
    first = np.flatnonzero(masses)[np.unique(kinds[masses > 0], axis=0, return_index=True)[1]]
    members = (kinds[:, None] == kinds[first]).all(axis=2)
    q, truths = (masses * both) @ members / (masses @ members)
    actions = tuple(predictor.actions[signal] for signal in first)
    merged = Predictor(q, masses @ members, truths, actions, predictor.form, predictor.rule)
    return merged, joint @ members, notable[first]


def _stacks(places: Floats, step: float) -> Bools:
    """Return whether each pair of stems is so near that one must stand on the other."""
    ordered = np.sort(places)
    stack = ordered[1:][np.diff(ordered) > step].searchsorted(places, "right")
    return np.asarray(np.equal.outer(stack, stack))


def _draw_prior(
    ax: Axes, joint: Floats, signs: Ints, states: Floats | None, view: View, scale: float
) -> Floats:
    """Draw the prior in the colours of the predictions that it gets. Return its parts' places."""
    if states is None:
        scale = _TALLEST / joint.sum(axis=1).max()
    for sign, (_, colour, _) in style.BIASES.items():
        low, high = (_PRIOR + scale * joint @ own for own in (signs < sign, signs <= sign))
        if states is None:
            look: Any = {"fill": True, "color": colour, "alpha": 0.55, "linewidth": 0}
            ax.stairs(high, view.edges, baseline=low, label="Prior", **look)
        else:
            ax.vlines(states, low, high, colour, linewidth=3, label="Prior")
    return (view.edges[:-1] + view.edges[1:]) / 2 if states is None else states


def _join(ax: Axes, x: Floats, level: float, tips: Floats, **look: Any) -> None:
    """Draw a line from each `x` on a `level` to the tip of a stem."""
    ends = np.stack([np.column_stack([x, np.full(len(x), level)]), tips], axis=1)
    ax.add_collection(LineCollection(list(ends), alpha=0.6, **look), autolim=False)


def _label_stacks(ax: Axes, predictor: Predictor, stacks: Bools, named: bool) -> None:
    """Write each stack's share of the cases and its actions below it, the heaviest first."""
    (left, right), notes = ax.get_xlim(), []
    for stack in sorted(stacks, key=lambda stack: -predictor.masses @ stack):
        actions = dict.fromkeys(np.array(predictor.actions, object)[stack])
        names = style.labels(actions, "action", 18) if named and len(actions) <= 2 else []
        text = "\n".join([style.share_text(predictor.masses @ stack), *names])
        if left < (x := predictor.predictions[stack][0]) < right:
            notes.append(style.note(ax, text, (x, _PUBLISHED), (0, -3), va="top"))
    lines = max([2, *(len(note.get_text().splitlines()) for note in notes)])
    ax.set_ylim(_PUBLISHED - 0.21 * lines, _PRIOR + _TALLEST + 0.05)
    style.thin_out(notes)

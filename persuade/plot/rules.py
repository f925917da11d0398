"""A predictor's rule: over one number, on a plane, on a triangle, or by the actions it changes."""

from __future__ import annotations

import operator
from dataclasses import replace
from itertools import pairwise
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array
from matplotlib.ticker import LogLocator

from persuade.checks import Floats, Ints, distances
from persuade.errors import PersuadeError
from persuade.model.cases import CaseBlock
from persuade.model.form import CaseForm
from persuade.model.joint import truthful_cells
from persuade.model.predictor import Predictor
from persuade.model.prior import Prior
from persuade.model.solution import Solution
from persuade.model.utilities import Utilities
from persuade.plot import signals, style
from persuade.plot.signals import Subject, View, few_states, scalar

_MAX_PANELS = 4
#: With more lines than this, only heavy ones have a marker, and steps that reveal join up.
_MANY_LINES = 100
#: A line has a marker if it has this mass. A lottery over a sliver of a dense prior needs more.
_MARKED_IF_SURE, _MARKED_IF_RANDOM = 1e-4, 5e-3
#: More chances than these would hide the lotteries that they are written beside.
_MAX_CHANCES = 12
#: The share of the height that the prior takes.
_STRIP = 0.2
#: The labels of cuts that change the agent's action are stacked this high, if they are crowded.
_MAX_ROWS = 4
#: More markers than this hide each other, and add nothing but size to a file.
MAX_SHOWN = 1500
#: That of the sample. One that users choose, such as 0, would repeat their simulated cases.
_SEED = 0x5A3917C4
#: Up to this many markers stay vectors in a PDF or an SVG file.
_MAX_VECTORS = 300
#: Stakes that span more than this ratio get a logarithmic axis.
_WIDE = 30
#: The rule is painted on a grid of this many points each way, at this opacity.
_GRID, _TINT = 200, 0.13
#: Where each of three outcomes is certain.
CORNERS = np.array([[0, 0], [0.5, np.sqrt(3) / 2], [1, 0]])
#: A prediction nearer than this to its true probabilities would hide their marker.
_VISIBLE = 2e-3
#: Ten classes and an action that abstains fit. With more, the numbers crowd their squares.
_MAX_ACTIONS = 11
#: A smaller share of the cases than this is rounding error.
_NEGLIGIBLE = 1e-9


def rule(solution: Solution | Predictor, ax: Axes | None = None, *, group: Any = None) -> Axes:
    """Draw the prediction that each true probability gets, above the prior.

    Where the prediction is random, its options are hollow or thin and show their chances. For a
    prior from scores, the top axis gives the score at which the rule changes. A monotone or blind
    rule that takes scores is drawn over their percentiles, and a bare predictor over its input.
    The prior has stems up to 60 states, and is otherwise a histogram.

    It takes room from `ax` for a panel for each of the four largest groups. A rule that reads
    stakes is drawn by probability and stake, and one of three outcomes on a triangle. With more,
    it counts the cases by the agent's action under the truth and under the rule.

    Parameters
    ----------
    solution : Solution or Predictor
        A bare predictor must have two outcomes, and read no stakes.
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.
    group : optional
        The label of the one group of `Cases` to draw.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import persuade
    >>> from matplotlib.figure import Figure
    >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1], actions=["no", "yes"])
    >>> ax = rule(persuade.solve({0: 0.7, 1: 0.3}, judge, eps=0.05), Figure().add_subplot())
    >>> [text.get_text() for text in ax.texts]
    ['prior', 'no', 'yes', '43%', '57%']
    """
    subject = Subject(solution, group)
    form = subject.predictor.form
    if form.outcome_count == 2 and not form.stake_columns:
        return _as_steps(subject, ax)
    if subject.solution is None:
        raise PersuadeError(
            "a rule that reads stakes or more than two outcomes is drawn by its cases, so give"
            " the solution. plot.reliability and plot.miscalibration draw a bare predictor"
        )
    return {2: _on_plane, 3: _on_triangle}.get(form.outcome_count, _as_switches)(subject, ax)


def _as_steps(subject: Subject, ax: Axes | None) -> Axes:
    """Draw a rule of one number, in a panel for each group, on axes that suit them all."""
    titles: dict[Any, str]
    titles, left_out = subject.shown(_MAX_PANELS)
    if subject.group is None and not subject.predictor.form.group_names:
        titles, left_out = {None: ""}, ""  # a blind rule is the same in every group
    rules = [_intervals(subject.within(code), code) for code in titles]
    priors = [_prior(subject, code) for code in titles]
    view, problem = View.around(rules, priors), subject.problem
    free_cuts = problem is not None and (problem.monotone or problem.blind)
    panels, keys = style.titled_panels(ax, titles.values(), 1.7), dict[str, Any]()
    for panel, own, prior in zip(panels, rules, priors, strict=True):
        panel.set(ylim=style.padded(view.low, view.high, 0.1), ylabel="Prediction")
        states = None
        if prior is None:
            spans = _over_inputs(panel, own, np.concatenate([x.rule.edges for x in rules]), view)
        elif free_cuts and prior.score_counts is not None:
            spans = _over_ranks(panel, own, prior)
            keys["True probability (isotonic fit)"] = style.key(color=style.GREY, linewidth=0.8)
        else:
            # The predictions may fill only a corner of the prior's range, as for rare events.
            spans = _over_prior(panel, own, prior, view, View.near(rules, priors))
            states = few_states(prior)
        subject.name_actions(panel, own, own.predictions)
        keys |= _draw_steps(panel, own, prior, spans, states)
        if prior is not None and (own.takes_scores or free_cuts):
            _label_cuts(panel, own, (spans[:-1, 1] + spans[1:, 0]) / 2, named=panel is panels[0])
    for panel in panels[:-1]:
        panel.set_xlabel("")
    style.legend(panels[-1], keys, left_out, *subject.footnotes())
    return panels[0]


def _intervals(predictor: Predictor, code: int | None) -> Predictor:
    """Return the rule of one group, or of all, as intervals of one number."""
    names = predictor.form.group_names
    if not predictor.form.scalar:  # two columns, which its tree reads as true probabilities
        q, truths = scalar(predictor.predictions), scalar(predictor.true_probabilities)
        form = CaseForm(group_names=names)
        predictor = replace(predictor, predictions=q, true_probabilities=truths, form=form)
    return predictor.of_group(code if code and names else 0)


def _prior(subject: Subject, code: int | None) -> Prior | None:
    """Return the prior of one group, or of all the cases, if it is at hand."""
    if (cases := subject.cases) is None:
        return subject.prior
    if cases.lazy or not cases.scalar:
        return None
    if code is not None:
        return cast("Prior", cases.by_group()[code])
    if cases.scores is None:
        return Prior(cases.probabilities, cases.weights)
    return Prior.from_scores(cases.scores, cases.outcomes, cases.weights)


def _over_inputs(ax: Axes, predictor: Predictor, edges: Floats, view: View) -> Floats:
    """Set axes of the rule's own input, which hold all `edges`. Return each interval's two ends."""
    ends = style.padded(edges.min(), edges.max(), 0.25) if len(edges) else (view.low, view.high)
    inputs = View(*ends)
    if not predictor.takes_scores:
        inputs = View.holding(np.clip([*ends, view.low, view.high], 0, 1))
    inputs.apply(ax, "Score" if predictor.takes_scores else "True probability")
    return np.array(list(pairwise([inputs.low, *predictor.rule.edges, inputs.high])))


def _over_ranks(ax: Axes, predictor: Predictor, prior: Prior) -> Floats:
    """Set axes of the cases in order of score, which can show a cut inside a state of the prior."""
    masses = predictor.rule.interval_masses(prior), prior.weights
    cuts, fit = (100 * np.append(0, each.cumsum()) for each in masses)
    View(0, 100).apply(ax, "Percentile of the score")
    ax.stairs(prior.states, fit, baseline=None, label="Prior", color=style.GREY, linewidth=0.8)
    return np.array(list(pairwise(cuts)))


def _over_prior(ax: Axes, predictor: Predictor, prior: Prior, across: View, up: View) -> Floats:
    """Set axes of the true probability, with the prior in a strip below the last tick."""
    across.apply(ax, "True probability")
    low, high = ax.set_ylim(style.padded(up.low, up.high, 0.1))
    ax.set_yticks([tick for tick in ax.get_yticks() if max(low, 0) <= tick <= min(high, 1)])
    bottom, _ = ax.set_ylim(low - (high - low) * _STRIP / (1 - _STRIP), high)
    ax.spines["left"].set_bounds(low, high)
    ax.plot([up.low, up.high], [up.low, up.high], **style.GUIDE)
    style.margin_notes(ax, [(bottom + 0.35 * (low - bottom), "prior")], color=style.GREY)
    look: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "label": "Prior"}
    if few_states(prior) is not None:
        heights = 0.85 * _STRIP * prior.weights / prior.weights.max()
        ax.vlines(prior.states, 0, heights, style.GREY, linewidth=2.5, **look)
    else:
        masses = np.diff(signals.cumulative_masses(prior.support, across.edges))
        heights = 0.85 * _STRIP * masses / masses.max()
        ax.stairs(heights, across.edges, fill=True, color=style.PALE, **look)
    edges = predictor.rule.edges
    if not prior.support.exact:
        return np.array(list(pairwise(np.insert(prior.support.hull, 1, edges))))
    # Each interval reaches from its first state to its last. One that has none ends too soon.
    inputs = prior.states if prior.score_edges is None else np.append(-np.inf, prior.score_edges)
    cuts = inputs.searchsorted(edges)
    starts = np.append(prior.states, np.inf)[np.append(0, cuts)]
    return np.column_stack([starts, prior.states[np.append(cuts, 0) - 1]])


def _draw_steps(
    ax: Axes, predictor: Predictor, prior: Prior | None, spans: Floats, states: Floats | None
) -> dict[str, Any]:
    """Draw a line for each prediction over each interval, marked at any `states` or its middle."""
    lottery, (left, right) = predictor.lottery, ax.get_xlim()
    masses = np.ptp(spans, axis=1) / (right - left)
    if prior is not None:
        masses = predictor.rule.interval_masses(prior)
    spans = spans[lottery.regions].clip([left, -np.inf], [np.inf, right])
    seen, sure = spans[:, 0] <= spans[:, 1], lottery.shares == 1
    heights = predictor.predictions[lottery.signals]
    least = np.where(sure, _MARKED_IF_SURE, _MARKED_IF_RANDOM)
    if len(sure) > _MANY_LINES:
        least[:] = 1 / _MANY_LINES
    notable = seen & ((masses[lottery.regions] > least) | (states is not None))
    marked, places = np.flatnonzero(notable), spans[notable].mean(axis=1)
    if states is not None:
        marked, state = ((spans[:, :1] <= states) & (states <= spans[:, 1:])).nonzero()
        places = states[state]
    signs, keys = signals.biases(predictor)[lottery.signals], {}
    for sign in np.unique(signs[seen]).tolist():
        (name, colour, marker), mine = style.BIASES[sign], seen & (signs == sign)
        for part, weight, face in ((mine & sure, 2.2, colour), (mine & ~sure, 0.9, "white")):
            levels = np.column_stack([heights, heights])[part]
            style.segments(ax, spans[part], levels, color=colour, lw=weight, label=name)
            x, y = places[part[marked]], heights[marked[part[marked]]]
            area = 30 if len(marked) <= 20 else 9
            ax.scatter(x, y, area, face, marker=marker, edgecolors=colour, zorder=3, label=name)
        keys[name] = style.key(color=colour, marker=marker, markersize=5)
    options = notable & ~sure
    points = spans[options].mean(axis=1), heights[options]
    _draw_lotteries(ax, lottery.regions[options], *points, lottery.shares[options])
    return keys


def _draw_lotteries(ax: Axes, intervals: Ints, x: Floats, y: Floats, chances: Floats) -> None:
    """Join the options of each interval, and give their chances if there are few."""
    joined = np.flatnonzero(np.diff(intervals) == 0)
    ax.vlines(x[joined], y[joined], y[joined + 1], style.PALE, linewidth=0.7)
    if len(x) > _MAX_CHANCES:
        return
    notes = []
    for at in range(len(x)):
        own = intervals == intervals[at]
        # Options on either side of a tie stand on one spot, and share a label.
        spot = own & np.isclose(y, y[at], atol=0)
        text = style.share_text(chances[spot].sum())
        # The lowest option's chance goes below it, clear of the line that joins them.
        shift, side = (-4.5, "top") if y[spot].min() == y[own].min() else (4, "bottom")
        notes.append(style.note(ax, text, (x[at], y[at]), (1, shift), va=side))
    style.thin_out(notes)


def _label_cuts(ax: Axes, predictor: Predictor, places: Floats, named: bool) -> None:
    """Give the input at each edge of the rule on a top axis, above its place on the x axis.

    A cut that changes the agent's action gets a higher row if need be. Others are left out then.
    """
    lottery, (left, right) = predictor.lottery, ax.get_xlim()
    options = np.split(lottery.signals, lottery.starts[1:-1])
    taken = [{predictor.actions[signal] for signal in own} for own in options]
    matters = [before != after for before, after in pairwise(taken)]
    choices = ([f"{edge:.{digits}g}" for edge in predictor.rule.edges] for digits in range(3, 18))
    labels = next(each for each in choices if len(set(each)) == len(each))
    width = 0.75 * style.font_size() * max(map(len, labels), default=0)
    room = width / style.size(ax)[0] * (right - left)
    rows: dict[int, int] = {}
    for cut in sorted(range(len(places)), key=lambda cut: not matters[cut]):
        near = {row for other, row in rows.items() if abs(places[cut] - places[other]) < room}
        free = set(range(_MAX_ROWS if matters[cut] else 1)) - near
        if free and left <= places[cut] <= right:
            rows[cut] = min(free)
    if rows:
        shown, top = sorted(rows), ax.secondary_xaxis("top")
        top.set_ticks(places[shown], [labels[cut] + "\n" * rows[cut] for cut in shown])
        top.tick_params(labelsize=style.font_size(), length=3, pad=1)
        name = f"{'Score' if predictor.takes_scores else 'Probability'} at which the rule changes"
        top.set_xlabel(name if named else "", fontsize=style.font_size(0.8))


def sample(subject: Subject, groups: list[int] | None) -> tuple[CaseBlock, Ints, str]:
    """Return some cases as the rule sees them, their regions, and what a legend must say of them.

    They are drawn by weight, about equally many from each of `groups` or else from all together.
    """
    cases, room = subject.cases, MAX_SHOWN / len(groups or [0])
    # In a crowded group one marker stands for this much weight, so a lighter case is drawn by lot.
    units = cases.total_weight / room * (cases.group_masses if groups else np.ones(1))

    def work(block: CaseBlock) -> list[Any]:
        weights = np.ones(len(block)) if block.weights is None else block.weights
        codes = block.codes if groups and block.codes is not None else np.zeros(len(block), np.intp)
        unit = units[codes] * (np.bincount(codes)[codes] * len(cases) > room * len(block))
        lots = np.random.default_rng(_SEED).random(len(block))
        at = np.flatnonzero(np.isin(codes, groups or 0) & (weights > unit * lots))
        rows = block.rows if cases.blind_rows is None else cases.blind_rows
        drawn = replace(block, rows=rows, weights=np.maximum(weights, unit))[at]
        return [(*vars(drawn).values(), subject.regions(block)[at])]

    parts = zip(*cases.fold(work, operator.add), strict=True)
    columns: list[Any] = [None if each[0] is None else np.concatenate(each) for each in parts]
    partial = np.isin(units, columns[1]).any()  # a light case that was drawn weighs one unit
    return CaseBlock(*columns[:-1]), columns[-1], "A random sample of the cases" if partial else ""


def _draw_cases(ax: Axes, subject: Subject, places: Floats, weights: Any, regions: Ints) -> Any:
    """Mark each case in each series that has a share of it. Return the legend's entries."""
    series, shares = subject.series, subject.chances(regions)
    places, spot = np.unique(places, axis=0, return_inverse=True)
    masses = np.zeros((len(places), shares.shape[1]))
    np.add.at(masses, spot.ravel(), weights[:, None] * shares)
    random = np.bincount(spot.ravel(), shares.max(axis=1) < 1 - _NEGLIGIBLE, len(places)) > 0
    largest = float(np.clip(250 / np.sqrt(len(places)), 6, 90))
    # A few heavy cases must not shrink the rest.
    areas = largest * np.clip(masses / np.quantile(masses.sum(axis=1), 0.9), 0.3, 2)
    (x, y), shown = places.T, np.flatnonzero(masses.any(axis=0))
    on_top: Any = {"rasterized": len(places) > _MAX_VECTORS, "zorder": 3, "clip_on": False}
    for index in shown.tolist():
        colour, marker = style.COLOURS[index], style.MARKERS[index]
        paint = on_top | {"marker": marker, "ec": colour, "label": series.names[index]}
        sure, hollow = (masses[:, index] > 0) & [~random, random]
        ax.scatter(x[sure], y[sure], areas[sure, index], fc=colour, lw=0, **paint)
        ax.scatter(x[hollow], y[hollow], 2 * areas[hollow, index], fc="none", lw=0.9, **paint)
    keys = series.keys(shown)
    if random.any():
        keys["Hollow: randomised"] = style.marker(color=style.GREY, marker="o", mfc="none")
    return keys


def _on_plane(subject: Subject, ax: Axes | None) -> Axes:
    """Draw the cases by probability and stake, and what the rule does. Return the top panel."""
    series, utilities = subject.series, subject.utilities
    groups, left_out = subject.shown(_MAX_PANELS)
    block, regions, note = sample(subject, list(groups))
    assert block.stakes is not None
    name = "Band's mean stake" if subject.predictor.takes_scores else "Stake"
    ones, heights, thresholds = block.rows[:, 1], block.stakes[:, 0], []
    if isinstance(utilities, Utilities):
        # A threshold that is far above all the cases would crush them against the axis.
        thresholds = style.few_within(np.unique(utilities.cells.lo[1:]), 0, 3 * ones.max() or 1)
        if block.stakes.shape[1] > 1:
            payoffs = block.stakes * (block.rows @ utilities.principal.T)
            heights, name = np.ptp(payoffs, axis=1), "Payoff range"
    panels, keys = style.titled_panels(ax, groups.values(), 1.35), dict[str, Any]()
    reach = np.append(ones, thresholds)
    # A rule that reads just what the plane shows can be painted there.
    form, blind = subject.predictor.form, subject.problem is not None and subject.problem.blind
    painted = form.stake_columns == 1 and not form.takes_scores and not blind
    for code, panel in zip(groups, panels, strict=True):
        panel.set(xlim=style.padded(reach.min(), reach.max()), ylabel=name)
        _scale(panel, float(heights.min()), float(heights.max()))
        mine = np.arange(len(block)) if block.codes is None else np.flatnonzero(block.codes == code)
        places = np.column_stack([ones, heights])[mine]
        keys |= _draw_cases(panel, subject, places, block[mine].weights, regions[mine])
        for x in thresholds:
            keys["Agent's threshold"] = panel.axvline(x, color=style.INK, lw=0.7, ls=":")
        if painted:
            _paint(panel, subject, code)
    pooled = subject.cases.blind_rows is not None
    panel.set_xlabel("Probability, fitted to all groups" if pooled else "True probability")
    keys = {name: keys[name] for name in [*series.names, *keys] if name in keys}
    style.legend(panel, keys, left_out, note)
    return panels[0]


def _scale(ax: Axes, low: float, high: float) -> None:
    ax.set_ylim(style.padded(low, high, 0.1))
    if 0 < _WIDE * low < high:
        ax.set(ylim=np.exp(style.padded(np.log(low), np.log(high), 0.08)), yscale="log")
        ax.yaxis.set_major_locator(LogLocator(subs=[1] if high > _WIDE**2 * low else [1, 3]))
        ax.yaxis.set_major_formatter(lambda tick, _: f"{tick:,.12g}")
        ax.yaxis.set_minor_formatter("")


def _paint(ax: Axes, subject: Subject, code: int) -> None:
    """Tint each point by what the rule would most likely do with a new case there."""
    spacing = np.geomspace if ax.get_yscale() == "log" else np.linspace
    ones = np.linspace(max(ax.get_xlim()[0], 0), min(ax.get_xlim()[1], 1), _GRID)
    x, y = np.meshgrid(ones, spacing(*ax.get_ylim(), _GRID))
    regions = subject.predictor.partition.locate(x.ravel(), y.reshape(-1, 1), np.full(x.size, code))
    likeliest = subject.chances(regions).argmax(axis=1).reshape(x.shape)
    tints = 1 - _TINT * (1 - to_rgba_array(style.COLOURS)[likeliest, :3])
    ax.pcolormesh(x, y, tints, zorder=0, label="Rule", rasterized=True)


def _on_triangle(subject: Subject, ax: Axes | None) -> Axes:
    """Draw where each action is best, the cases by the action they get, and the predictions."""
    utilities, series, group = subject.utilities, subject.series, subject.group
    assert isinstance(utilities, Utilities)
    ax = style.axes(ax, height=4.6)
    ax.set(xlim=(-0.04, 1.04), ylim=(-0.03, 0.97), xticks=[], yticks=[], aspect="equal")
    ax.spines[:].set_visible(False)
    tinted = []
    for action, payoffs in enumerate(utilities.agent):
        if len(vertices := _clipped(payoffs - utilities.agent)):
            tinted.append(at := series.of_action[action])
            tint: Any = {"facecolor": (style.COLOURS[at], _TINT), "edgecolor": style.GREY}
            ax.fill(*(vertices @ CORNERS).T, linewidth=0.6, label=utilities.actions[action], **tint)
    ax.fill(*CORNERS.T, facecolor="none", edgecolor=style.INK, linewidth=0.8)
    places = (("left", "top", -9), ("center", "bottom", 9), ("right", "top", -9))
    names = style.labels(utilities.outcomes, "outcome", 20)
    for name, corner, (across, up, shift) in zip(names, CORNERS, places, strict=True):
        style.note(ax, name, corner, (0, shift), ha=across, va=up, fontsize=style.font_size(0.85))

    block, regions, note = sample(subject, None if group is None else [group])
    keys = series.keys(tinted)  # an action that no case gets still has a cell, which needs its name
    keys |= _draw_cases(ax, subject, block.rows @ CORNERS, block.weights, regions)
    keys |= _draw_stars(ax, subject.within(group))
    scope = "All groups" if subject.group_names else ""
    style.legend(ax, keys, scope if group is None else subject.shown(1)[0][group], note)
    return ax


def _clipped(faces: Floats) -> Floats:
    """Return the vertices of the part of the triangle where ``faces @ q >= 0``, in order."""
    vertices = np.eye(3)
    for face in faces:
        kept = []
        for here, after in zip(vertices, np.roll(vertices, -1, axis=0), strict=True):
            start, stop = here @ face, after @ face
            if start >= 0:
                kept.append(here)
            if np.sign(start) * np.sign(stop) < 0:
                kept.append(here + start / (start - stop) * (after - here))
        vertices = np.reshape(kept, (-1, 3))
    return vertices


def _draw_stars(ax: Axes, own: Predictor) -> dict[str, Any]:
    """Mark each prediction, and join it to its true probabilities. Return the legend's entries."""
    rows = own.predictions[own.masses > 0], own.true_probabilities[own.masses > 0]
    published, true = (each @ CORNERS for each in rows)
    star: Any = {"color": style.INK, "markersize": 11, "mec": "white", "mew": 0.6, "zorder": 6}
    keys = {"Prediction": ax.plot(*published.T, "*", label="Prediction", **star)[0]}
    if (moved := distances(*rows) > _VISIBLE).any():
        x, y = np.stack([true[moved], published[moved]]).T
        ring: Any = {"color": style.INK, "marker": "o", "mfc": "white", "ms": 5, "markevery": 3}
        keys["Its true probabilities"] = style.segments(ax, x, y, lw=1.1, zorder=4, **ring)
    return keys


def _as_switches(subject: Subject, ax: Axes | None) -> Axes:
    """Draw the share of the cases for each action under the truth and each under the rule."""
    utilities = subject.utilities
    assert isinstance(utilities, Utilities)
    actions = np.array(utilities.actions, object)
    sent = subject.sent_from(lambda block: truthful_cells(block, utilities), len(actions))
    table = sent @ np.equal.outer(np.array(subject.predictor.actions, object), actions)
    masses = table.sum(axis=0) + table.sum(axis=1)
    # The figure is about the changes, so an action that has any comes before all that have none.
    changed, used = masses - 2 * table.diagonal(), masses > 0
    ranks = np.where(changed > _NEGLIGIBLE, 2 + changed, masses)[used]
    names, members = style.merged(style.labels(actions[used], "action", 20), ranks, _MAX_ACTIONS)
    table = members.T @ table[used][:, used] @ members
    ax, count = style.axes(ax, height=4.4), len(names)
    shades = LinearSegmentedColormap.from_list("shares", ["white", style.BLUE])
    ax.pcolormesh(*[np.arange(count + 1) - 0.5] * 2, table, cmap=shades, vmin=0, label="Shares")
    for row, column in np.argwhere(table > 0).tolist():
        share = 100 * table[row, column]
        colour = "white" if table[row, column] > 0.65 * table.max() else style.INK
        text = "<1" if share < 0.5 else f"{share:.0f}"
        ax.text(column, row, text, ha="center", va="center", color=colour, **style.plain())
    ax.bar(range(count), 1, 1, np.arange(count) - 0.5, fill=False, ec=style.GREY, linewidth=0.7)
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(range(count), names, **slant, **style.plain())
    ax.set_yticks(range(count), names, **style.plain())
    ax.set(xlim=(-0.52, count - 0.48), ylim=(count - 0.48, -0.52))
    ax.set(xlabel="Action under the rule", ylabel="Action under the truth")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    scope = "" if subject.group is None else f" in {subject.shown(1)[0][subject.group]}"
    ax.set_title(f"Percent of cases{scope}", loc="left", **style.plain())
    return ax

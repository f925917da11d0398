"""Where a predictor errs, its two steps, and the price that proves it the best."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from persuade.checks import Bools, Floats, Ints, distances
from persuade.errors import PersuadeError
from persuade.model.cases import as_rows
from persuade.model.cells import expected
from persuade.model.certificates import Certificate
from persuade.model.predictor import Predictor
from persuade.model.prior import as_prior
from persuade.model.solution import Solution
from persuade.model.utilities import IndirectUtility, Utilities
from persuade.plot import signals, style
from persuade.plot.signals import BINS, Subject, View, areas, biases, scalar
from persuade.text import without_residue
from persuade.tolerances import FLOAT32_MOVE
from persuade.verification import Structure, Verification, verify
from persuade.verification.recount import Recount

_MAX_BARS = 20
_HATCHES = ("", "//", "..", "xx", "\\\\")
#: More allowed predictions than these are drawn small, and then as a line.
_MANY_DOTS, _MAX_DOTS = 60, 1000
#: The y coordinate of each baseline of the two steps, and the height of its tallest stem.
_PRIOR, _CALIBRATED, _PUBLISHED, _TALLEST = 2.0, 1.0, 0.0, 0.45
#: With more predictions than this, neighbours share a stem, and only heavy ones have a label.
_FEW_STEMS = 20
#: The least mass of a heavy prediction.
_HEAVY = 0.05
#: Stems nearer than this share of the axis would hide each other, so they are stacked.
_SAME_PLACE = 2e-3


def reliability(
    solution: Solution | Predictor,
    ax: Axes | None = None,
    *,
    group: Any = None,
    verification: Verification | None = None,
) -> Axes:
    """Draw the true probability against the prediction, with the three intervals.

    A marker's area shows its mass. The shaded tails end at the ``q_low`` and ``q_high`` of
    `persuade.verify`, and are left out where no prediction errs that way, where the theorem does
    not apply, and for a bare predictor. A tail may also hold calibrated predictions.

    With groups, each of the six largest groups has its own markers and its ECE. With more than two
    outcomes, a prediction has a marker for each.

    Parameters
    ----------
    solution : Solution or Predictor
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.
    group : optional
        The label of the one group of `Cases` to draw.
    verification : Verification, optional
        The solution's, if you have it. By default it is made again.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import persuade
    >>> from matplotlib.figure import Figure
    >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> solution = persuade.solve({0: 0.7, 1: 0.3}, judge, eps=0.05)
    >>> ax = reliability(solution, Figure().add_subplot())
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['Calibrated', 'Over-predicts']
    """
    if group is not None:  # a bare predictor has figures only for all the cases together
        style.require("solution", solution, Solution)
    subject = Subject(solution, group)
    predictor, norm = subject.predictor, subject.norm
    ax = style.axes(ax, height=4.3 if subject.has_parts else 3.9)
    if subject.has_parts:
        view, keys, notes = _mark_parts(ax, subject, norm)
    else:
        x, y, signs = predictor.predictions, predictor.true_probabilities, biases(predictor)
        ax.vlines(x, x, y, signals.bias_colours(signs), linewidth=_line_width(x))
        keys = signals.mark_biases(ax, x, y, areas(predictor.masses), signs)
        view = View.near([predictor], [subject.prior])
        notes = [_ece_text(predictor.ece(norm) if signs.any() else 0, norm)]
    view.apply(ax, f"Prediction {style.symbol('q')}")
    truth = style.symbol(r"\mathrm{E}[Y \mid q]", "E[Y | q]")
    ax.set(ylim=ax.get_xlim(), ylabel=f"True probability {truth}")
    ax.axline((view.low, view.low), slope=1, **style.GUIDE)
    if subject.solution is not None and subject.prior is not None:
        structure = _structure(subject.solution, verification)
        for name, tail in _shade_tails(ax, structure, signs).items():
            keys[name] = tail, keys[name]
        if not structure.holds:
            fault = "hold" if structure.applies else "apply"
            notes.append(f"The three-interval theorem does not {fault}")
    style.legend(ax, keys, *notes)
    return ax


def _mark_parts(ax: Axes, subject: Subject, norm: float) -> tuple[View, dict[str, Any], list[str]]:
    """Mark a series for each group or, for one group and many outcomes, for each outcome.

    Return the range that holds them, and the legend's entries and notes.
    """
    count = subject.predictor.form.outcome_count
    groups, note = subject.shown(len(style.SERIES)) if subject.solution else ({0: ""}, "")
    series: list[tuple[str, Predictor, Any]] = []
    marked = [1] if count == 2 else slice(None)  # of two outcomes, one mirrors the other
    for code, name in groups.items():
        part = subject.within(code)
        error = _ece_text(size if (size := part.ece(norm)) > FLOAT32_MOVE else 0, norm)
        series.append((f"{name}: {error}" if name else error, part, marked))
    notes = [note, "A marker for each outcome of each prediction" if count > 2 else ""]
    if count > 2 and len(groups) == 1:
        outcomes = style.labels((subject.utilities or part.form).outcomes, "outcome")
        misses = part.masses @ np.abs(part.predictions - part.true_probabilities)
        names, members = style.merged(outcomes, misses, len(style.SERIES))
        notes, series = [series[0][0]], [(x, part, members[:, at]) for at, x in enumerate(names)]
    keys, seen = {}, []
    for index, (name, part, columns) in enumerate(series):
        used, both = part.masses > 0, (part.predictions, part.true_probabilities)
        x, y = (as_rows("rows", each[used])[:, columns].ravel() for each in both)
        sizes = areas(part.masses[used].repeat(len(x) // used.sum()))
        colour, marker = style.COLOURS[index], style.MARKERS[index]
        ax.vlines(x, x, y, colour, linewidth=_line_width(x))
        # Groups often share a prediction and its truth, and hollow markers show through each other.
        faces = (colour, 0.25 if len(series) > 1 else 1)
        ax.scatter(x, y, sizes, marker=marker, facecolors=[faces], edgecolors=colour, label=name)
        keys[name] = style.marker(color=colour, marker=marker)
        seen += [x, y]
    return View.holding(np.concatenate(seen)), keys, notes


def _ece_text(ece: float, norm: float) -> str:
    return f"ECE {ece:.3g}" if norm == 1 else f"ECE {ece:.3g} ({style.norm_name(norm)})"


def _line_width(lines: Floats) -> float:
    """Return the width of a line, which is thin among many."""
    return 0.9 if len(lines) <= 30 else 0.3


def _structure(solution: Solution, verification: Verification | None) -> Structure:
    verification = verify(solution) if verification is None else verification
    style.require("verification", verification, Verification)
    return verification.structure


def _shade_tails(ax: Axes, structure: Structure, signs: Ints) -> dict[str, Any]:
    """Shade each tail in which some prediction errs, and name its inner end. Return the tails."""
    if not structure.holds or structure.q_low is None or structure.q_high is None:
        return {}
    (left, right), tails = ax.get_xlim(), {}
    # Far past the view, for a user who zooms out, but not so far that renderers overflow.
    reach = 1000 * (right - left)
    crowded = {-1, 1} <= set(signs) and structure.q_high - structure.q_low < 0.15 * (right - left)
    for sign, word, end, outer, side in (
        (-1, "low", structure.q_low, max(left, 0), "right"),
        (1, "high", structure.q_high, min(right, 1), "left"),
    ):
        name, colour, _ = style.BIASES[sign]
        if sign not in signs or sign * (outer - end) <= 0:
            continue
        start, stop = np.clip(sorted((end, float(sign > 0))), left - reach, right + reach)
        tails[name] = ax.axvspan(start, stop, color=colour, alpha=0.11, lw=0, zorder=0, label=name)
        if left < end < right:
            ax.axvline(end, color=colour, linewidth=0.6, zorder=1)
            symbol = style.symbol(rf"q_\mathrm{{{word}}}", f"q_{word}")
            look: Any = {"ha": side if crowded else "center", "fontsize": style.font_size(0.9)}
            ax.annotate(symbol, (end, 1), (0, 3), ax.get_xaxis_transform(), "offset points", **look)
    return tails


def miscalibration(solution: Solution | Predictor, ax: Axes | None = None) -> Axes:
    """Draw chi, as mass that moves from its true probability to its prediction.

    Each prediction is a slab as tall as its mass and as wide as its error, so the shaded area
    is the ECE in norm 1. With groups or more outcomes, it sets each ECE beside its budget.

    Parameters
    ----------
    solution : Solution or Predictor
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import persuade
    >>> from matplotlib.figure import Figure
    >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> solution = persuade.solve({0: 0.7, 1: 0.3}, judge, eps=0.05)
    >>> ax = miscalibration(solution, Figure().add_subplot())
    >>> round(float(sum(slab.get_width() * slab.get_height() for slab in ax.containers[0])), 6)
    0.05
    """
    subject = Subject(solution)
    if subject.has_parts:
        return _budgets_spent(subject, ax)
    ax, predictor = style.axes(ax), subject.predictor
    view, signs = View.near([predictor], [subject.prior]), biases(predictor)
    truths, predictions = predictor.true_probabilities, predictor.predictions
    masses, errors = predictor.masses, predictions - truths
    spans = np.column_stack([masses.cumsum() - masses, masses.cumsum()])
    middles, entries = spans.mean(axis=1), {}
    ends = ("True probability", truths, (0, (2, 1.2)), 1.0), ("Prediction", predictions, "-", 1.6)
    for label, x, dash, width in ends:
        line = {"color": style.INK, "linestyle": dash, "linewidth": width, "zorder": 3}
        entries[label] = style.segments(ax, np.column_stack([x, x]), spans, label=label, **line)
    for sign in sorted(set(signs.tolist()) - {0}):
        name, colour, _ = style.BIASES[sign]
        slabs = (each[signs == sign] for each in (middles, errors, masses, truths))
        entries[name] = ax.barh(*slabs, color=colour, alpha=0.35, linewidth=0, label=name)
    # An arrow needs room for its head.
    roomy = (masses > 0.03) & (np.abs(errors) > 0.025 * view.width)
    arrow = {"arrowstyle": "-|>", "color": style.INK, "shrinkA": 0, "shrinkB": 0, "linewidth": 0.8}
    for truth, prediction, middle in np.column_stack([truths, predictions, middles])[roomy]:
        ax.annotate("", (prediction, middle), (truth, middle), arrowprops=arrow, size=8)
    view.apply(ax, "Probability")
    ax.set(ylim=(0, 1), ylabel="Cumulative share")
    subject.name_actions(ax, predictor, middles)
    area = predictor.ece() if signs.any() else 0
    style.legend(ax, entries, f"Shaded area {area:.3g}", *subject.footnotes())
    return ax


def _budgets_spent(subject: Subject, ax: Axes | None) -> Axes:
    """Draw each group's ECE beside its budget, divided by the action that the error leads to."""
    problem, series, norm = subject.problem, subject.series, subject.norm
    groups, left_out = subject.shown(_MAX_BARS) if problem else ({0: ""}, "")
    names = [subject.group_names[code] if label else "All cases" for code, label in groups.items()]
    ax, widths = style.axes_of_rows(ax, names, "group"), []
    for part in map(subject.within, groups):
        # A prediction's share of the ECE is its share of the sum of powers that the norm takes.
        # A finite power lets errors that are the largest but for rounding share the maximum norm.
        errors = distances(part.predictions, part.true_probabilities) * (part.masses > 0)
        powers = part.masses * (errors / (errors.max() or 1)) ** min(norm, 1000)
        widths.append(part.ece(norm) * powers @ series.members / (powers.sum() or 1))
    keys = _stack(ax, np.array(widths), series.names)
    if problem is not None:
        # No error can exceed 1, so a larger budget is drawn there.
        budgets = np.minimum(problem.budgets, 1)[list(groups)]
        rows, reach = np.arange(len(groups)), 0.7 * _thickness(ax)
        ax.vlines(budgets, rows - reach, rows + reach, style.INK, linewidth=1.6, label="Budget")
        keys["Budget"] = style.key(color=style.INK, marker="|", markersize=9, linestyle="")
    ax.set_xlim(style.padded(0, ax.dataLim.x1 if ax.dataLim.x1 > FLOAT32_MOVE else 1, 0.03))
    ax.set_xlabel("ECE" if norm == 1 else f"ECE ({style.norm_name(norm)})")
    style.legend(ax, keys, left_out)
    return ax


def action_shares(rows: Mapping[str, Mapping[str, float]], ax: Axes) -> None:
    """Draw a bar for each way of publishing, divided by how often each action is then taken."""
    ax, actions = style.axes_of_rows(ax, rows), list(next(iter(rows.values())))
    shares = 100 * np.array([[rates[action] for action in actions] for rates in rows.values()])
    names, members = style.merged(style.labels(actions, "action"), shares.sum(axis=0))
    ax.set(xlim=(0, 100), xlabel="Percent of cases")
    style.legend(ax, _stack(ax, shares @ members, names))


def _stack(ax: Axes, widths: Floats, names: list[str]) -> dict[str, Any]:
    """Draw each row of `widths` as one bar, in named parts. Return the legend's entries."""
    starts, keys = widths.cumsum(axis=1) - widths, {}
    for at in np.flatnonzero(widths.max(axis=0) > FLOAT32_MOVE).tolist():
        paint: Any = {"color": style.COLOURS[at], "hatch": _HATCHES[at % len(_HATCHES)]}
        bars = np.arange(len(widths)), widths[:, at], _thickness(ax), starts[:, at]
        keys[names[at]] = ax.barh(*bars, edgecolor="white", label=names[at], **paint)
    return keys


def _thickness(ax: Axes) -> float:
    """Return that of a bar: at most 24 points, or a few bars in tall axes would be slabs."""
    return min(0.6, 24 * len(ax.get_yticks()) / style.size(ax)[1])


def price(
    solution: Solution, ax: Axes | None = None, *, verification: Verification | None = None
) -> Axes:
    """Draw the principal's payoff U, the convex price above it, and the predictions on it.

    Where the three-interval theorem applies, the price is Gamma*, which passes through every
    prediction. A line leads to each from its true probability. Elsewhere it is the
    certificate's Gamma, which passes through the foot of each line: the rise along the line
    pays for the error. U then includes each constraint at its price.

    Where only some predictions are allowed, U has a dot at each, and those of an `IndirectUtility`
    are joined by a line. If the payoff depends on the outcome, U is that of a calibrated
    prediction, and a marker is at the payoff really earned. A payoff far from all those in use,
    such as a ruinous action's, is off the chart. Monotone rules and `Cases` have no one price, and
    are refused.

    Parameters
    ----------
    solution : Solution
    ax : matplotlib.axes.Axes, optional
        By default, those of a new figure.
    verification : Verification, optional
        The solution's, if you have it. By default it is made again.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import persuade
    >>> from matplotlib.figure import Figure
    >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> ax = price(persuade.solve({0: 0.7, 1: 0.3}, judge, eps=0.05), Figure().add_subplot())
    >>> (gamma,) = (line for line in ax.lines if line.get_label() == "Price")
    >>> float(np.interp(0.5, *gamma.get_data()).round(6))
    1.0
    """
    style.require("solution", solution, Solution)
    if solution.problem.cases is not None:
        raise PersuadeError(
            "there is no one price curve to draw for Cases that have stakes, groups or rows of"
            " probabilities, because each group and action has its own prices. persuade.verify"
            " checks them, and plot.rule draws the solution"
        )
    if not isinstance(certificate := solution.certificate, Certificate):
        raise PersuadeError("a monotone solution has no price to draw: its proof is a search")
    structure = _structure(solution, verification)
    predictor, recount = solution.predictor, Recount(solution)
    ax, view = style.axes(ax), View.around([predictor], [as_prior(solution.problem.prior)])
    view.apply(ax, f"Prediction {style.symbol('q')}")
    signs, sizes = biases(predictor), areas(predictor.masses)
    _shade_tails(ax, structure, signs)

    knots, prices, name = certificate.knots, certificate.prices, style.symbol(r"\Gamma", "Γ")
    if structure.applies:
        knots, prices, name = structure.knots, structure.values, style.symbol(r"\Gamma^*", "Γ*")
    payoffs, handle = _draw_payoff(ax, recount)
    priced = certificate.rail_prices.any()
    look: dict[str, Any] = {"color": style.GREEN, "linewidth": 1.3, "linestyle": (0, (4, 1.5))}
    # The price of a one-state prior is a single point.
    ax.plot(knots, prices, marker="s" if knots[0] == knots[-1] else "", label="Price", **look)
    entries = {
        "Payoff, constraints priced in" if priced else f"Payoff {style.symbol('U')}": handle,
        f"Price {name}": style.key(**look),
    }

    predictions, truths = predictor.predictions, predictor.true_probabilities
    heights = _payoff(recount, recount.cell, truths, predictions)
    feet = np.interp(truths, knots, prices)
    entries |= signals.mark_biases(ax, predictions, heights, sizes, signs)
    x, y = np.column_stack([truths, predictions]), np.column_stack([feet, heights])
    for sign in set(signs.tolist()) - {0}:
        own = signs == sign
        style.segments(ax, x[own], y[own], color=style.BIASES[sign][1], linewidth=_line_width(x))
    if (moved := signs != 0).any():
        label, rings = "True probability", (truths[moved], feet[moved], min(14, sizes.max() / 3))
        entries[label] = ax.scatter(*rings, "w", ec=style.INK, lw=0.7, zorder=3, label=label)

    seen = (predictions >= view.low) & (predictions <= view.high)
    ends = np.interp([view.low, view.high], knots, prices)
    ax.set_ylim(_limits(np.append(heights[seen], feet[seen]), payoffs, ends, recount.payoff_scale))
    ax.set_ylabel("Principal's payoff")
    with style.math_labels():
        style.legend(ax, entries)
    return ax


def _payoff(recount: Recount, cell: Ints, truths: Floats, predictions: Floats) -> Floats:
    """Return what each cell pays at a true probability, with the constraints at their prices."""
    solution: Any = recount.solution  # `price` has refused a certificate that has no prices
    mean, prices = solution.problem.prior.mean, solution.certificate.rail_prices
    total = expected(recount.cells.paid(cell, predictions), truths)
    for constraint, weight in zip(recount.constraints, prices, strict=True):
        spread = constraint.curvature * (truths - mean) ** 2
        total = total + weight * (expected(constraint.payoffs[0, cell], truths) + spread)
    return total


def _draw_payoff(ax: Axes, recount: Recount) -> tuple[Floats, Any]:
    """Draw U as lines over cells, and dots for single predictions. Return its heights and key."""
    cells, (low, high) = recount.cells, ax.get_xlim()
    cell = np.flatnonzero(cells.open & (cells.ends[1] >= low) & (cells.ends[0] <= high))
    lo, hi = cells.ends[:, cell].clip(low, high)
    dots = cells.listed
    if dots is None and cells.decimals is not None:
        steps = 10.0**cells.decimals
        if (high - low) * steps <= _MAX_DOTS:
            dots = np.arange(np.ceil(low * steps), np.floor(high * steps) + 1) / steps
    if dots is not None:
        holder = lo.searchsorted(dots, side="right") - 1
        held = (holder >= 0) & (dots <= hi[holder])
        cell, lo, hi = cell[holder[held]], dots[held], dots[held]

    wide = lo < hi
    curved = any(constraint.curvature for constraint in recount.constraints)
    x = np.linspace(lo[wide], hi[wide], 33 if curved else 2, axis=1)
    y = _payoff(recount, cell[wide, None], x, x)
    line: dict[str, Any] = {"color": style.INK, "linewidth": 1.6}
    if cells.heights is None:
        style.segments(ax, x, y, label="Payoff", **line)
    else:  # the pieces join up, and drawn one by one they would show their seams
        ax.plot(x.ravel(), y.ravel(), label="Payoff", **line)
    single = _payoff(recount, cell[~wide], lo[~wide], lo[~wide])
    many = len(single) > _MANY_DOTS
    dot: Any = line | {"marker": "o", "markersize": 1.2 if many else 2.5, "linestyle": ""}
    if isinstance(recount.solution.problem.utilities, IndirectUtility) and not wide.any():
        # These are points of one function, so a line joins them. Many dots would only blur it.
        dot |= {"linestyle": "-", "linewidth": 1.6 if many else 0.7, "marker": "" if many else "o"}
    ax.plot(lo[~wide], single, label="Payoff at a point", **dot)
    return np.append(y, single), style.key(**line if wide.any() else dot)


def _limits(support: Floats, payoffs: Floats, ends: Floats, scale: float) -> tuple[float, float]:
    """Show the support and U, but not a ruinous action, nor all of a steep tail of the price."""
    reach = 5 * max(np.ptp(support), scale)
    near = payoffs[(payoffs >= support.min() - reach) & (payoffs <= support.max() + reach)]
    shown = np.append(support, near)
    low, high = float(shown.min()), float(shown.max())
    if not without_residue(high - low, max(abs(high), scale)):  # rounding is not magnified
        return style.padded(high - scale / 2, high + scale / 2)
    return style.padded(low, float(np.clip(ends.max(), high, high + 0.3 * (high - low))), 0.08)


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
        By default, those of a new figure.
    group : optional
        The label of the one group of `Cases` to draw. By default, all cases together.

    Returns
    -------
    matplotlib.axes.Axes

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
    subject = Subject(solution, group)
    predictor, view, joint = _from_cases(subject) if subject.cases else _from_prior(subject)
    states = signals.few_states(subject.prior)
    notable = (predictor.masses >= _HEAVY) | (len(predictor.masses) <= _FEW_STEMS)
    predictor, joint, notable = _binned(predictor, joint, notable, view.width / BINS)
    truths, predictions = predictor.true_probabilities, predictor.predictions
    masses, signs = predictor.masses, biases(predictor)

    ax, levels = style.axes(ax, height=4.1), np.array([_PRIOR, _CALIBRATED, _PUBLISHED])
    view.apply(ax, "Probability")
    ax.set_ylim(_PUBLISHED - 0.5, _PRIOR + _TALLEST + 0.05)
    ax.set_yticks(levels + 0.15, ["Prior", f"Calibrated\n{style.symbol('F')}", "Predictions"])
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.hlines(levels, *ax.get_xlim(), style.PALE, linewidth=0.7, zorder=1)

    pooled, published = (_stacks(x, _SAME_PLACE * view.width) for x in (truths, predictions))
    heaviest = 0 if states is None else joint.sum(axis=1).max()  # a histogram has its own scale
    scale = _TALLEST / max(heaviest, *pooled @ masses, *published @ masses)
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
    _label_stacks(ax, subject, predictor, published[notable])
    steps = (_PRIOR - 0.3, "pool"), (_CALIBRATED - 0.3, "move")
    style.margin_notes(ax, steps, color=style.GREY, style="italic")
    keys = signals.mark_biases(ax, predictions, tips[:, 1], np.where(notable, 42, 0), signs)
    style.legend(ax, keys, *subject.footnotes())
    return ax


def _from_prior(subject: Subject) -> tuple[Predictor, View, Floats]:
    """Return the signals, their range, and the mass from each state or bin to each signal."""
    predictor, prior = subject.predictor, as_prior(subject.prior)
    view, ranks = View.around([predictor], [prior]), np.append(0, prior.weights.cumsum())
    if signals.few_states(prior) is None:
        ranks = signals.cumulative_masses(prior.support, view.edges)
    # These places and the rule's intervals both divide the cases in order, so the mass that two
    # share is the overlap of their ranks. That holds even where the rule cuts a state in two.
    cuts = np.append(0, predictor.rule.interval_masses(prior).cumsum())
    overlaps = np.diff(ranks.clip(cuts[:-1, None], cuts[1:, None]))
    return predictor, view, predictor.lottery.shared_out(overlaps, len(predictor.masses)).T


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
    apart = np.where(notable, notable.cumsum(), 0)  # a number of its own keeps a signal alone
    kinds = np.column_stack([*(both // width), biases(predictor), apart])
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


def _label_stacks(ax: Axes, subject: Subject, predictor: Predictor, stacks: Bools) -> None:
    """Write each stack's share of the cases and its actions below it, the heaviest first."""
    (left, right), notes = ax.get_xlim(), []
    for stack in sorted(stacks, key=lambda stack: -predictor.masses @ stack):
        actions = dict.fromkeys(np.array(predictor.actions, object)[stack])
        # A population's mix of actions is too long to stand under a stem.
        named = isinstance(subject.utilities, Utilities) and len(actions) <= 2
        names = subject.short(actions) if named else []
        text = "\n".join([style.share_text(predictor.masses @ stack), *names])
        if left < (x := predictor.predictions[stack][0]) < right:
            notes.append(style.note(ax, text, (x, _PUBLISHED), (0, -3), va="top"))
    style.thin_out(notes)

"""What the figures of a predictor share: its groups, its signals, and the range to show."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from persuade.checks import Floats, Ints, sums
from persuade.data.labels import positions_of
from persuade.data.states import States
from persuade.errors import PersuadeError
from persuade.model.cases import CaseBlock
from persuade.model.form import CaseInputs
from persuade.model.joint import JointTable
from persuade.model.predictor import Predictor
from persuade.model.prior import Prior
from persuade.model.solution import Solution
from persuade.model.utilities import Utilities, comparable_labels
from persuade.plot import style
from persuade.rounding import SLACK
from persuade.tolerances import FLOAT32_MOVE, MIN_GROUP_ROWS

#: A prior with more states than this is drawn as a histogram, with this many bins.
BINS = 60
#: The mass at either end that may be left out, if it would dwarf the rest.
_TAILS = 5e-4, 1 - 5e-4
#: Such tails are left out if they would widen the view by this factor, and a prior by the second.
_TAILS_DWARF, _PRIOR_DWARFS = 3, 2.5
#: The least area of a marker, as a share of the largest.
_FLOOR = 1 / 11
#: The margin has room for the names of this many actions. Among more, each needs this mass.
_MAX_NAMED, _LEAST_NAMED = 8, 0.02


class Subject:
    """What a figure is of: a predictor, its problem if that is known, and any one chosen group."""

    def __init__(self, given: Any, group: Any = None) -> None:
        style.require("solution", given, Solution, Predictor)
        self.solution = given if isinstance(given, Solution) else None
        self.predictor: Predictor = given.predictor if self.solution else given
        self.problem = self.solution.problem if self.solution else None
        self.utilities = self.problem.utilities if self.problem else None
        self.norm = self.problem.norm if self.problem else 1.0
        #: A solution has `Cases` or else a `Prior`. A bare predictor has neither.
        self.cases: Any = self.problem.cases if self.problem else None
        self.prior: Prior | None = given.problem.prior if self.problem and not self.cases else None
        #: Whether its error divides among groups or outcomes, and so lies on no one line.
        self.has_parts = bool(self.solution and given.groups) or not self.predictor.form.scalar
        #: The groups that have budgets, or those that a bare predictor sees.
        self.group_names = tuple(given.groups if self.solution else given.form.group_names)
        #: The number that stands for each name of an action that was too long to write in place.
        self._marks: dict[str, str] = {}
        self.group = None
        if group is not None:
            if not self.group_names:
                raise PersuadeError("group needs a solution for Cases that have groups")
            if isinstance(group, list | set | dict | np.ndarray):
                raise PersuadeError(f"group must be one label, but is a {type(group).__name__}")
            self.group = int(positions_of((group,), self.group_names)[0])
            if self.group_names[self.group] in self.withheld:
                raise PersuadeError(f"group {group!r} has too few cases to show. Draw another")

    @cached_property
    def withheld(self) -> list[Any]:
        """The groups that could be one person. If all are so small, a case is a kind of person."""
        if not (self.cases and self.group_names):
            return []
        sizes = (self.cases.group_masses * len(self.cases)).round()
        if not self.cases.lazy:
            sizes = np.maximum(sizes, np.bincount(self.cases.block.codes))
        tiny = (sizes < MIN_GROUP_ROWS) & (sizes.max() >= MIN_GROUP_ROWS)
        return list(compress(self.group_names, tiny))

    def shown(self, room: int) -> tuple[dict[int, str], str]:
        """Label the chosen group, or the largest that there is `room` for. Note the rest."""
        names = style.labels(self.group_names, "group") or [""]
        if self.group is not None:
            return {self.group: names[self.group]}, ""
        masses, which = np.ones(len(names)), "first"
        if self.problem is not None:
            masses, which = self.problem.prior.group_masses, "largest"
        hidden = set(map(self.group_names.index, self.withheld))
        codes = [at for at in np.argsort(-masses, kind="stable").tolist() if at not in hidden]
        shown = {code: names[code] for code in sorted(codes[:room])}
        note = f"The {len(shown)} {which} of {len(names)} groups"
        return shown, note if len(shown) < len(names) else ""

    def within(self, code: int | None) -> Predictor:
        """Return the predictor with a group's masses and true probabilities, if they are known."""
        if code is None or not (self.solution and self.solution.groups):
            return self.predictor
        table = self._table.of_group(code)
        truths = table.true_probabilities
        truths = np.where(np.isnan(truths), self.predictor.predictions, truths)
        return replace(self.predictor, masses=table.shares.sum(axis=1), true_probabilities=truths)

    @cached_property
    def _table(self) -> JointTable:
        return JointTable.on_prior(self.predictor, self.cases)

    def regions(self, block: CaseBlock) -> Ints:
        """Return the region of the rule that each case is in, for a block of its own cases."""
        form, rule = self.predictor.form, self.predictor.rule
        if not self.cases.lazy:  # the rule may read scores, which a block does not hold
            return form.locate(rule, form.read(self.cases))
        x = block.rows[:, 1] if form.scalar else block.rows
        return form.locate(rule, CaseInputs(x, block.stakes, block.codes))

    def sent_from(self, bins: Callable[[CaseBlock], Ints], count: int) -> Floats:
        """Return the share of the chosen cases that is in each of `count` bins, by signal."""
        q, lottery = self.predictor.predictions, self.predictor.lottery

        def work(block: CaseBlock) -> Floats:
            chosen = np.ones(len(block)) * (self.group is None or block.codes == self.group)
            binned = CaseBlock(chosen[:, None], block.weights, None, bins(block))
            return JointTable.count(q, lottery, self.regions(block), binned, count).mass[..., 0]

        table = self.cases.fold(work, operator.add)
        return np.asarray(table / table.sum())

    def chances(self, regions: Ints) -> Floats:
        """Return the chance of each of the `series`, for cases in these regions of the rule."""
        used, case = np.unique(regions, return_inverse=True)
        kernel = self.predictor.lottery.kernel(used, len(self.predictor.masses))
        return np.asarray((kernel @ self.series.members)[case])

    def short(self, actions: Collection[str]) -> list[str]:
        """Return labels of two lines at most. A longer name gets a number among the `footnotes`."""
        labels = dict(zip(actions, style.labels(actions, "action", 20), strict=True))
        for action in (action for action, label in labels.items() if label.count("\n") > 1):
            labels[action] = self._marks.setdefault(action, f"[{len(self._marks) + 1}]")
        return list(labels.values())

    def footnotes(self) -> list[str]:
        """Return the lines of a legend that spell out the names that were too long."""
        return style.labels(f"{mark} {action}" for action, mark in self._marks.items())

    def name_actions(self, ax: Axes, predictor: Predictor, heights: Floats) -> None:
        """Name the commonest actions in the right margin, each at its likeliest prediction."""
        (low, high), masses = ax.get_ylim(), predictor.masses
        notable = masses >= (_LEAST_NAMED if len(masses) > _MAX_NAMED else np.finfo(float).tiny)
        visible = notable & (heights >= low) & (heights <= high)
        names = comparable_labels(predictor.actions, predictor.predictions, self.utilities)
        likeliest = {names[i]: heights[i] for i in masses.argsort() if visible[i] and names[i]}
        named = sorted(list(likeliest)[-_MAX_NAMED:], key=lambda name: -likeliest[name])
        places = (likeliest[name] for name in named)
        style.margin_notes(ax, zip(places, self.short(named), strict=True))

    @cached_property
    def series(self) -> Series:
        """The predictions by the agent's action, alike in every solution, or else by size."""
        predictor, ones = self.predictor, scalar(self.predictor.predictions)
        if not any(predictor.actions):
            runs = np.array_split(np.unique(ones), min(len(style.SERIES), len(np.unique(ones))))
            names = [" to ".join(dict.fromkeys(f"{q:.3g}" for q in run[[0, -1]])) for run in runs]
            own = np.searchsorted([run[-1] for run in runs], ones)
            return Series(style.labels(f"q = {x}" for x in names), np.eye(len(runs))[own], own[:0])
        listed = self.utilities.actions if isinstance(self.utilities, Utilities) else ()
        actions = list(dict.fromkeys([*listed, *predictor.actions]))
        taken = np.array([actions.index(action) for action in predictor.actions])
        names = style.labels(comparable_labels(actions, ones, self.utilities), "action")
        names, members = style.merged(names, sums(taken, predictor.masses, len(actions)))
        return Series(names, members[taken], members.argmax(axis=1))


@dataclass(frozen=True)
class Series:
    """The entries of a legend, whether each prediction is in each, and each action's entry."""

    names: list[str]
    members: Any
    of_action: Ints

    def keys(self, shown: Any) -> dict[str, Any]:
        """Return the legend's markers for the series that are `shown`."""
        return {self.names[at]: style.marker(**style.look(at)) for at in np.unique(shown).tolist()}


def scalar(probabilities: Floats) -> Floats:
    """Return each as one number: the chance of outcome 1, or of the last of many."""
    return probabilities.reshape(len(probabilities), -1)[:, -1]


def biases(predictor: Predictor) -> Ints:
    """Return the sign of each prediction's error. The step off a tie does not count."""
    predictions, truths = scalar(predictor.predictions), scalar(predictor.true_probabilities)
    errors = predictions - truths
    # A tie at 0 has no size of its own, so the step off it is measured against the prior's mean.
    size, mean = predictions + truths, predictor.masses @ truths
    real = np.abs(errors) > np.maximum(FLOAT32_MOVE * size, SLACK * mean)
    return np.where(real, np.sign(errors), 0).astype(np.intp)


def mark_biases(ax: Axes, x: Floats, y: Floats, sizes: Floats, signs: Ints) -> dict[str, Any]:
    """Mark points by the signs of their errors. Return the legend's entries."""
    keys = {}
    for sign, (name, colour, marker) in style.BIASES.items():
        if (mine := signs == sign).any():
            own = x[mine], y[mine], sizes[mine]
            ax.scatter(*own, colour, marker=marker, linewidths=0, zorder=4, label=name)
            keys[name] = style.marker(color=colour, marker=marker)
    return keys


def bias_colours(signs: Ints) -> list[str]:
    """Return the colour of each sign of error."""
    return [style.BIASES[sign][1] for sign in signs.tolist()]


def areas(masses: Floats) -> Floats:
    """Return marker areas in proportion to the masses, with a floor that keeps each one visible."""
    shares = masses / float(masses.max())
    # Markers at the floor take little room, so one pool among many light signals stays large.
    counts = np.array([(shares > _FLOOR**2).sum(), len(shares)])
    largest, crowded = np.maximum(110 / np.maximum(counts / 8, 1) ** 0.7, 12)
    return np.asarray(np.maximum(largest * shares, crowded * _FLOOR))


@dataclass(frozen=True)
class View:
    """The range of probabilities that a figure shows."""

    low: float
    high: float
    #: The mass of the predictions that are not wholly inside it.
    hidden: float = 0.0

    @classmethod
    def holding(cls, probabilities: Any) -> View:
        """Return a range that holds all these, and 0 and 1 too where that costs little."""
        low, high = float(np.min(probabilities)), float(np.max(probabilities))
        if high - low <= 1e-7 * high:  # a single point needs some room
            reach = min(high, 1 - high) or 1.0
            low, high = max(low - reach, 0), min(high + reach, 1)
        half = (high - low) / 2
        return cls(0.0 if low <= half else low, 1.0 if 1 - high <= half else high)

    @classmethod
    def around(cls, predictors: Sequence[Predictor], priors: Iterable[Prior | None] = ()) -> View:
        """Return a range that holds signals and priors, but for any light tail that is far off."""
        pairs = [np.array([each.predictions, each.true_probabilities]) for each in predictors]
        spreads, ends = [], list(np.hstack(pairs).flat)
        for pair, each in zip(pairs, predictors, strict=True):
            spreads += [(values, each.masses) for values in pair]
        for prior in filter(None, priors):
            spreads.append((prior.states, prior.weights))
            ends += prior.support.hull
        tails = [np.quantile(x, _TAILS, weights=w, method="inverted_cdf") for x, w in spreads]
        whole, bulk = cls.holding(ends), cls.holding(tails)
        view = bulk if whole.width > _TAILS_DWARF * bulk.width else whole
        outside = (((pair < view.low) | (pair > view.high)).any(axis=0) for pair in pairs)
        hidden = max(each.masses @ out for each, out in zip(predictors, outside, strict=True))
        return replace(view, hidden=float(hidden))

    @classmethod
    def near(cls, predictors: Sequence[Predictor], priors: Iterable[Prior | None]) -> View:
        """Return the range of the signals, and of the priors too unless they would dwarf it."""
        close, wide = cls.around(predictors), cls.around(predictors, priors)
        return wide if wide.width <= _PRIOR_DWARFS * close.width else close

    @property
    def width(self) -> float:
        """How far apart its ends are."""
        return self.high - self.low

    @property
    def edges(self) -> Floats:
        """Those of a histogram's bins."""
        return np.linspace(self.low, self.high, BINS + 1)

    def apply(self, ax: Axes, label: str) -> None:
        """Set the x axis, and say if any predictions are beyond it."""
        if self.hidden:
            label += f"\n({100 * self.hidden:.1g}% of cases are out of view)"
        ax.set(xlim=style.padded(self.low, self.high), xlabel=label)


def few_states(prior: Prior | None) -> Floats | None:
    """Return the states of a prior, if each can be drawn."""
    return prior.states if prior and prior.support.exact and len(prior.support) <= BINS else None


def cumulative_masses(states: States, edges: Floats) -> Floats:
    """Return the mass up to each edge of a histogram, whose last bin holds its upper edge."""
    totals = np.append(0, states.weights.cumsum())
    inner = np.append(np.nextafter(edges[:-1], -1), np.nextafter(edges[-1], 2))
    # The mass of a range is spread evenly over it.
    ends = np.column_stack([states.lows, states.highs]).ravel()
    return np.asarray(np.interp(inner, ends, totals.repeat(2)[1:-1]))

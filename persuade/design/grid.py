"""The rows and the columns of a `Program`'s kernel, and the predictor that a kernel makes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Bools, Floats, Ints
from persuade.data.labels import require_same_order
from persuade.data.states import halfway
from persuade.errors import PersuadeError
from persuade.model.cases import Cases
from persuade.model.cells import Cells, expected
from persuade.model.form import CaseForm
from persuade.model.predictor import Predictor
from persuade.model.prior import Prior, as_prior
from persuade.model.rule import Lottery, Rule, Tree
from persuade.model.utilities import Preferences, Utilities
from persuade.rounding import SLACK

#: A density is pooled into this many cases.
_RANGES = 240
#: The default grid has each probability, and each knot of a smooth utility, if they are this few.
_FEW = 100
#: Rows cannot show that an outcome is certain, so a rule from them stays this far off 0 and 1.
_OFF_CERTAIN = 1e-7
#: A tree's tests are sums, whose rounding could mix up numbers that differ by less than this share.
_SAME = 1e-12


class Grid:
    """Cases of one probability each, in the order given, and the predictions that they may get."""

    def __init__(self, given: Any, utilities: Preferences, predictions: Any) -> None:
        #: For the states of a prior, the input at which each after the first begins.
        self._edges, of_scores = None, False
        if isinstance(given, Prior) or check.is_distribution(given):
            of_scores = (prior := as_prior(given)).score_edges is not None
            given, self._edges = _pooled(prior)
        elif isinstance(given, Mapping):
            given = Cases(list(given), list(given.values()))
        cases = given if isinstance(given, Cases) else Cases(given)
        if not cases.scalar:
            raise PersuadeError("a Program takes one probability for each case: that of outcome 1")
        block, self.probabilities, self.weights = cases.block, cases.probabilities, cases.weights
        self.codes = np.zeros(len(cases), np.intp) if block.codes is None else block.codes
        self.stakes = np.empty((len(cases), 0)) if block.stakes is None else block.stakes
        self.form = CaseForm(of_scores or bool(cases.maps), maps=cases.maps).seeing(cases)
        self._is_tree = bool(self.form.stake_columns or self.form.maps)
        room, columns = _SAME if self._is_tree else 0.0, (self.probabilities, *self.stakes.T)
        #: The rank of each case's probability, and of each of its stakes.
        self._ranks = np.column_stack([_ranks(column, room) for column in columns])
        seen = np.column_stack([self.codes, self._ranks])
        _, first, kind = np.unique(seen, axis=0, return_index=True, return_inverse=True)
        #: One case of each kind that a predictor can tell apart, in order, and each case's kind.
        self._first, self._kind = first, kind.ravel()
        own, off_certain = utilities.cells, 0.0
        if predictions is None:
            points, cells = self._default_points(own)
            if self.form.takes_scores and (own.lo < own.hi).any():
                off_certain = _OFF_CERTAIN
                usable = ((own.hi >= off_certain) & (own.lo <= 1 - off_certain))[cells]
                points, cells = points[usable], cells[usable]
        else:
            points = check.probabilities("predictions", predictions)
            cells = cells_holding(own, points)
        low, high = own.safe_lo[cells], own.safe_hi[cells]
        moved = np.where(low <= high, points.clip(low, high), points)
        moved = moved.clip(off_certain, 1 - off_certain)
        # Actions that the agent cannot tell apart have a column each, at the same prediction.
        # A complex number sorts as the pair of a prediction and its cell.
        keys = moved if own.agent is None else moved + 1j * cells
        kept = np.unique(keys, return_index=True)[1]
        #: The points, with each that is on a threshold moved just inside its cell.
        self.published = moved[kept]
        self.points, self.cells = check.frozen(np.maximum.accumulate(points[kept])), cells[kept]

    def _default_points(self, own: Cells) -> tuple[Floats, Ints]:
        if (own.lo == own.hi).all():  # the utility has a grid of its own
            return own.lo, np.arange(len(own))
        states = np.unique(self.probabilities)
        if len(states) > _FEW:
            states = np.quantile(self.probabilities, np.arange(21) / 20)
        mean = np.clip(self.weights @ self.probabilities, states[0], states[-1])
        points = np.r_[np.arange(101) / 100, states, mean].round(14)  # or 0.51 may be there twice
        ends = np.arange(len(own) if own.agent is not None or len(own) <= _FEW else 0)
        at, cells = _inside(own, points).nonzero()
        return np.r_[own.lo[ends], own.hi[ends], points[at]], np.r_[ends, ends, cells]

    def staked(self, utilities: Preferences, cells: Ints) -> Any:
        """Return what multiplies the principal's payoff, by case and prediction."""
        count = self.form.stake_columns
        if count <= 1:
            return self.stakes if count else 1.0
        if not isinstance(utilities, Utilities) or len(utilities.actions) != count:
            raise PersuadeError(f"{count} columns of stakes need Utilities with as many actions")
        require_same_order("stakes", self.form.stake_names, utilities.actions)
        return self.stakes[:, utilities.cell_actions[cells]]

    def shared(self, kernel: Floats) -> Floats:
        """Return the kernel in which cases of one kind all have their mean row."""
        totals = np.zeros((len(self._first), kernel.shape[1]))
        np.add.at(totals, self._kind, self.weights[:, None] * kernel)
        masses = totals.sum(axis=1, keepdims=True)
        means: Floats = np.divide(totals, masses, out=kernel[self._first], where=masses > 0)
        return means[self._kind]

    def predictor(self, agents: list[Preferences], kernel: Floats) -> Predictor:
        """Return the predictor that follows a `shared` kernel on every case that has weight.

        Its predictions are clear of every agent's thresholds. The first agent names the actions.
        """
        used = np.flatnonzero(self.weights @ kernel)
        published = self.published[used]
        for agent in (each for each in reversed(agents) if each.cells.agent is not None):
            cells = self.cells if agent is agents[0] else cells_holding(agent.cells, self.published)
            published = agent.cells.clear_of_ties(cells[used], published)
        keys = published + 1j * self.cells[used]
        distinct, first = np.unique(keys, return_index=True)
        values, kernel = published[first], kernel[:, used] @ (keys[:, None] == distinct)
        masses = self.weights @ kernel
        truths = np.minimum((self.weights * self.probabilities) @ kernel / masses, 1)
        actions = tuple(map(agents[0].action_in, self.cells[used[first]].tolist()))
        rule, figures = self._rule(kernel), (values, masses, truths, actions, self.form)
        if self.form.is_one_number and not self.form.maps:
            inputs = self.probabilities if self._edges is None else np.append(-np.inf, self._edges)
            by_interval = check.sums(rule.partition.locate(inputs), self.weights)
            return Predictor(*figures, rule, interval_masses=by_interval)
        randomised = self.weights @ (np.count_nonzero(kernel, axis=1) > 1)
        return Predictor(*figures, rule, min(float(randomised), 1.0))

    def _rule(self, kernel: Floats) -> Rule:
        if self._is_tree:
            return self._tree(kernel)
        rules = []
        for own in self._by_group(self._first[check.sums(self._kind, self.weights) > 0]):
            inputs, (rows, signals) = self.probabilities[own], kernel[own].nonzero()
            edges = halfway(inputs[:-1], inputs[1:]) if self._edges is None else self._edges
            rules.append(Rule.from_entries(edges, rows, signals, kernel[own][rows, signals]))
        return Rule.joined(rules)

    def _by_group(self, cases: Ints) -> list[Ints]:
        return [cases[self.codes[cases] == code] for code in range(self.codes.max() + 1)]

    def _tree(self, kernel: Floats) -> Rule:
        """Halve each group's cases by probability or by a stake, until a node's are alike."""
        inputs = np.column_stack([self.probabilities, self.stakes])
        units, members = np.abs(inputs).max(axis=0), self._by_group(np.flatnonzero(self.weights))
        # A tree reads each outcome's probability, and then those times each stake. So the sum of
        # a stake's two features is the stake, and that of the first two is a constant.
        readings = np.eye(len(units)).repeat(2, axis=1)
        constant, readings[0, 0] = readings[0].copy(), 0
        tree, leaves = Tree.of_roots(len(members), len(constant)), []
        for node, own in enumerate(members):  # the list grows, as a halved node adds its children
            alike = (kernel[own] == kernel[own[0]]).all()
            leaves.append(kernel[own[0]] if alike else np.zeros(kernel.shape[1]))
            if not alike:
                spreads = np.ptp(inputs[own], axis=0) / np.where(units, units, 1)
                column = np.where(np.ptp(self._ranks[own], axis=0), spreads, -1).argmax()
                ranks = np.unique(self._ranks[own, column])
                high = self._ranks[own, column] >= ranks[len(ranks) // 2]
                cut = (inputs[own[high], column].min() + inputs[own[~high], column].max()) / 2
                tests = np.array([readings[column] - cut * constant, np.zeros(len(constant))])
                tree = tree.split(np.full(2, node), tests, len(members) + np.arange(2))
                members += [own[high], own[~high]]
        return Rule(tree, Lottery.from_kernel(np.array(leaves)))


def _ranks(column: Floats, room: float) -> Ints:
    """Rank some numbers. Neighbours that differ by at most the share `room` have one rank."""
    values, places = np.unique(column, return_inverse=True)
    apart = np.diff(values) > room * np.abs(values[1:])
    return np.append(0, apart.cumsum())[places]


def _pooled(prior: Prior) -> tuple[Cases, Floats]:
    """Return a prior's states, or ranges of about equal mass, and the inputs that divide them."""
    states, cuts = prior.support, np.arange(len(prior.support) + 1)
    weights, means = states.weights, states.means
    if not states.exact:
        levels = np.arange(1, _RANGES) / _RANGES
        cuts = np.union1d([0, len(states)], weights.cumsum().searchsorted(levels) + 1)
        weights, means = states.pool(cuts[:-1], cuts[1:])
    return Cases(means, weights), prior.input_edges(cuts[1:-1])


def _inside(cells: Cells, points: Floats) -> Bools:
    """Return whether each point leads to each cell beyond doubt."""
    return (cells.safe_lo <= points[:, None]) & (points[:, None] <= cells.safe_hi)


def cells_holding(cells: Cells, points: Floats) -> Ints:
    """Return the cell of each point. On a threshold it is the one that pays the principal most."""
    column, inside = points[:, None], _inside(cells, points)
    rounding = np.maximum(cells.end_errors(np.inf), SLACK * cells.hi)
    near = (cells.lo - rounding[0] <= column) & (column <= cells.hi + rounding[1])
    candidates = np.where(inside.any(axis=1, keepdims=True), inside, near)
    check.require("predictions", points, candidates.sum(axis=1) > 0, "among those of the utility")
    payoffs = expected(cells.payoffs(np.arange(len(cells))[None], column), column)
    return np.asarray(np.where(candidates, payoffs, -np.inf).argmax(axis=1))

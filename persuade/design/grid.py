"""The rows and the columns of a `Program`'s kernel, and the result that a kernel makes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Bools, Floats, Ints
from persuade.data.labels import require_same_order
from persuade.data.states import halfway
from persuade.errors import PersuadeError
from persuade.model import description
from persuade.model.cases import Cases
from persuade.model.cells import Cells, expected
from persuade.model.form import CaseForm, Kinds
from persuade.model.joint import interval_shares
from persuade.model.predictor import Predictor
from persuade.model.prior import Prior, as_prior
from persuade.model.rule import Lottery, Rule
from persuade.model.utilities import Preferences, Utilities, checked_utilities
from persuade.results import AsDict
from persuade.rounding import SLACK
from persuade.text import Printable, Summary, counted, number_text

#: The most cases times predictions. The time grows faster than this product does.
_MAX_ENTRIES = 300_000
#: The solvers' tolerances are absolute, so they would hide the errors of rarer events.
_LEAST_MEAN = 1e-6
#: A density is pooled into this many cases.
_RANGES = 240
#: The default grid has each probability, and each knot of a smooth utility, if they are this few.
_FEW = 100
#: Rows cannot show that an outcome is certain, so a rule from them stays this far off 0 and 1.
_OFF_CERTAIN = 1e-7


@dataclass(frozen=True, eq=False, repr=False)
class ProgramResult(Printable, AsDict):
    """The optimum of a `Program`, among the predictors that use its grid.

    Attributes
    ----------
    value : float
        That of the objective.
    kernel : ndarray, shape (cases, predictions)
        The chance of each prediction for each case.
    predictions : ndarray
        The program's grid.
    duals : tuple
        For each constraint, in order, CVXPY's dual value: for an inequality, how fast the optimum
        improves as it is loosened. It is None in a program with integer variables.
    solver : str
        "HIGHS" for a linear program, and otherwise "CLARABEL".
    predictor : Predictor
        It treats a new case as a near one, and leaves out the cases that have no weight. If the
        optimum tells apart cases that are alike in all that a predictor reads, this is an error.
    """

    value: float
    kernel: Floats
    predictions: Floats
    duals: tuple[Any, ...]
    solver: str
    _predictor: Predictor | None
    _in_sample: bool

    @property
    def predictor(self) -> Predictor:
        """The kernel as a rule."""
        if self._predictor is None:
            raise PersuadeError(
                "this optimum treats cases differently that have the same probability, stake and"
                " group, so no predictor can follow it. Give the program Cases(..., groups=), with"
                " a label for each kind of case that its weights tell apart, or read the kernel"
            )
        return self._predictor

    def summary(self) -> Summary:
        """Return what it prints as."""
        grid = counted(len(self.predictions), "prediction")
        lines = [f"Value {number_text(self.value, 0)}, optimal on its grid of {grid}."]
        if self._in_sample:
            lines.append("These figures are in sample, on the rows that gave the prior.")
        table = Summary([]) if self._predictor is None else description.table(self._predictor)
        return replace(table, lines=lines)


class Grid:
    """Cases of one probability each, in the order given, and the predictions that they may get."""

    def __init__(self, given: Any, utilities: Preferences, predictions: Any) -> None:
        self.utilities, self.row_index = utilities, check.index_of(given)
        if isinstance(given, Mapping):
            given = Cases(list(given), list(given.values()))
        elif not isinstance(given, Prior | Cases):
            given = as_prior(given) if check.is_distribution(given) else Cases(given)
        #: For the states of a prior, the input at which each after the first begins.
        self._edges: Floats | None
        cases, self._edges = _pooled(given) if isinstance(given, Prior) else (given, None)
        if not cases.scalar:
            raise PersuadeError("a Program takes one probability for each case: that of outcome 1")
        self._source, self.cases, codes = given, cases, cases.block.codes
        self.codes = np.zeros(len(cases), np.intp) if codes is None else codes
        self.form = CaseForm(given.recalibration is not None, maps=cases.maps).seeing(cases)
        #: `_published` has each of the points that is on a threshold moved just inside its cell.
        self.points, self._published, cells = self._columns(predictions)
        #: The cell of each point, for these utilities and then for any others that are asked about.
        self._cells = {utilities: cells}
        self.shape = len(cases), len(cells)
        if len(cases) * len(cells) > _MAX_ENTRIES:
            raise PersuadeError(
                f"a Program takes at most {_MAX_ENTRIES:,} cases times predictions, but has"
                f" {len(cases):,} times {len(cells):,}. Round the probabilities and pass them as a"
                " Prior, which merges equal ones, or give fewer predictions"
            )
        if 0 < (rarer := float(cases.moments.sum(axis=0).min())) < _LEAST_MEAN:
            raise PersuadeError(
                f"a Program needs each outcome to have a chance of at least {_LEAST_MEAN:g}, but"
                f" one has {rarer:.3g}. persuade.solve takes rarer events"
            )
        #: A constraint whose sides are smaller than this is judged as if they were this large.
        self.floor = min(0.01, 100 * (rarer or 1))
        #: With payoffs of 1, the features that tell cases apart are their stakes, for any agent.
        self._ones = np.ones((cases.stake_columns, 2))
        self._kinds = Kinds.of(cases, self._ones)

    def _columns(self, predictions: Any) -> tuple[Floats, Floats, Ints]:
        """Return the points in order, what is published for each, and its cell."""
        own, off_certain = self.utilities.cells, 0.0
        if predictions is None:
            points, cells = self._default_points(own)
            if self.form.takes_scores and (own.lo < own.hi).any():
                off_certain = _OFF_CERTAIN
                usable = ((own.hi >= off_certain) & (own.lo <= 1 - off_certain))[cells]
                points, cells = points[usable], cells[usable]
        else:
            points = check.probabilities("predictions", predictions)
            cells = _cells_holding(own, points)
        low, high = own.safe_lo[cells], own.safe_hi[cells]
        moved = np.where(low <= high, points.clip(low, high), points)
        moved = moved.clip(off_certain, 1 - off_certain)
        # Actions that the agent cannot tell apart have a column each, at the same prediction.
        # A complex number sorts as the pair of a prediction and its cell.
        kept = np.unique(moved if own.agent is None else moved + 1j * cells, return_index=True)[1]
        return check.frozen(np.maximum.accumulate(points[kept])), moved[kept], cells[kept]

    def _default_points(self, own: Cells) -> tuple[Floats, Ints]:
        if (own.lo == own.hi).all():  # the utility has a grid of its own
            return own.lo, np.arange(len(own))
        if len(states := np.unique(self.cases.probabilities)) > _FEW:
            states = np.quantile(self.cases.probabilities, np.arange(21) / 20)
        mean = np.clip(self.cases.weights @ self.cases.probabilities, states[0], states[-1])
        points = np.r_[np.arange(101) / 100, states, mean].round(14)  # or 0.51 may be there twice
        ends = np.arange(len(own) if own.agent is not None or len(own) <= _FEW else 0)
        at, cells = _inside(own, points).nonzero()
        return np.r_[own.lo[ends], own.hi[ends], points[at]], np.r_[ends, ends, cells]

    def shares(self, weights: Any) -> Floats:
        """Return the mass of each case under a caller's `weights`, which may be a mask."""
        if weights is None:
            return self.cases.weights
        check.same_order(prior=self, weights=weights)
        shares = check.weights(weights, len(self.cases))
        if not all(isinstance(each, bool | np.bool_) for each in np.asarray(weights).ravel()):
            return shares
        return check.weights(shares * self.cases.weights, len(shares), "the weights in the group")

    def responses(self, utilities: Preferences | None) -> tuple[Preferences, Ints]:
        """Return the utilities in force, and which of their cells each prediction is in."""
        utilities = self.utilities if utilities is None else checked_utilities(utilities)
        if utilities not in self._cells:
            self._cells[utilities] = _cells_holding(utilities.cells, self._published)
        return utilities, self._cells[utilities]

    def staked(self, utilities: Preferences, cells: Ints) -> Any:
        """Return what multiplies the principal's payoff, by case and prediction."""
        count, stakes = self.form.stake_columns, self.cases.block.stakes
        if stakes is None or count == 1:
            return 1.0 if stakes is None else stakes
        if not isinstance(utilities, Utilities) or len(utilities.actions) != count:
            raise PersuadeError(f"{count} columns of stakes need Utilities with as many actions")
        require_same_order("stakes", self.form.stake_names, utilities.actions)
        return stakes[:, utilities.cell_actions[cells]]

    def shared(self, kernel: Floats) -> Floats:
        """Return the kernel in which a group's cases of one kind all have their mean row."""
        totals = self.cases.block.totals(kernel, self._kinds.pairs, 0)[self._kinds.pairs]
        masses = totals.sum(axis=1, keepdims=True)
        return np.asarray(np.divide(totals, masses, out=kernel.copy(), where=masses > 0))

    def predictor(self, kernel: Floats) -> Predictor:
        """Return the predictor that follows a `shared` kernel on every case that has weight.

        Its predictions are clear of every agent's thresholds. The first agent names the actions.
        """
        weights, used = self.cases.weights, np.flatnonzero(self.cases.weights @ kernel)
        published, own = self._published[used], self._cells[self.utilities][used]
        for utilities, cells in reversed(self._cells.items()):
            if utilities.cells.agent is not None:
                published = utilities.cells.clear_of_ties(cells[used], published)
        distinct, first = np.unique(keys := published + 1j * own, return_index=True)
        kernel = kernel[:, used] @ (keys[:, None] == distinct)
        masses, rule = weights @ kernel, self._rule(kernel)
        truths = np.minimum((weights * self.cases.probabilities) @ kernel / masses, 1)
        actions = tuple(map(self.utilities.action_in, own[first].tolist()))
        figures = published[first], masses, truths, actions, self.form, rule
        if self.form.is_one_number and not self.form.maps:
            return Predictor(*figures, None, interval_shares(self._source, rule.edges).sum(axis=1))
        return Predictor(*figures, float(np.average((kernel > 0).sum(axis=1) > 1, weights=weights)))

    def _rule(self, kernel: Floats) -> Rule:
        """Return a tree if the rule reads stakes or recalibrated scores, and else intervals."""
        # Each group has a row, with a case of each kind that has weight there, or else -1.
        examples = np.full((len(self.cases.group_masses), len(self._kinds)), -1)
        used, rules = np.flatnonzero(self.cases.weights), []
        examples[self.codes[used], self._kinds.of_case[used]] = used
        if self.form.stake_columns or self.form.maps:
            distinct, merged = np.unique(kernel, axis=0, return_inverse=True)
            tree, labels = self._kinds.tree(np.append(merged, -1)[examples], 2)
            tree = tree.absorbing(self._ones) if self.form.stake_columns > 1 else tree
            return Rule(tree, Lottery.from_kernel(distinct[labels] * (labels[:, None] >= 0)))
        for own in (row[row >= 0] for row in examples):
            p, (rows, signals) = self.cases.probabilities[own], kernel[own].nonzero()
            edges = halfway(p[:-1], p[1:]) if self._edges is None else self._edges[own[:-1]]
            rules.append(Rule.from_entries(edges, rows, signals, kernel[own][rows, signals]))
        return Rule.joined(rules)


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


def _cells_holding(cells: Cells, points: Floats) -> Ints:
    """Return the cell of each point. On a threshold it is the one that pays the principal most."""
    column, inside = points[:, None], _inside(cells, points)
    rounding = np.maximum(cells.end_errors(np.inf), SLACK * cells.hi)
    near = (cells.lo - rounding[0] <= column) & (column <= cells.hi + rounding[1])
    candidates = np.where(inside.any(axis=1, keepdims=True), inside, near)
    check.require("predictions", points, candidates.sum(axis=1) > 0, "among those of the utility")
    payoffs = expected(cells.payoffs(np.arange(len(cells))[None], column), column)
    return np.asarray(np.where(candidates, payoffs, -np.inf).argmax(axis=1))

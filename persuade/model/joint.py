"""The joint table of group, prediction and outcome, from which a predictor's figures follow.

It is counted on a prior, or on rows whose outcomes are known. So are the baselines: what happens
with the truth, with no information, or with raw scores.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints, distances, weighted_norm
from persuade.data.labels import Labels
from persuade.data.states import States
from persuade.errors import PersuadeError
from persuade.model.cases import CaseBlock, Cases, as_rows
from persuade.model.constraints import Row
from persuade.model.form import PredictorLike, ScoredRows
from persuade.model.prior import Prior
from persuade.model.rule import Lottery
from persuade.model.utilities import Population, Preferences, Utilities
from persuade.results import AsDict, FrozenDict
from persuade.rounding import SLACK
from persuade.stats.betting import MAX_OUTCOMES_BOUNDED, ConditionalMean, OutcomeCounts
from persuade.text import Printable, Summary, percent, plainly

#: What the principal and the agent are called, unless the caller names them.
PARTIES = ("the principal", "the agent")
#: How many cases are given their best responses at once, which takes a number for each action.
_AT_ONCE = 2**15
#: A range with less mass than this may straddle a threshold.
_SLIVER = 1e-11


@dataclass(frozen=True, eq=False, repr=False)
class Consequences(Printable, AsDict):
    """What some predictions lead to. `Predictor.score` and an `Evaluation` give them.

    Attributes
    ----------
    value, agent_value : float or None
        Each party's mean utility, if its payoffs are known.
    ece : float or None
        None for scores that are published without a rule, which `persuade.audit` can judge.
    regret : float or None
        What the agent would gain if it knew the true probability behind each prediction, and took
        its best response to that.
    action_rates : dict
        The share of the cases in which each action is taken.
    outcome_rates : dict
        For each action, that share among the cases of each outcome. It is None for an outcome
        that never occurs.
    false_positive_rate, false_negative_rate : float or None
        With two outcomes, the action for the lowest predictions counts as negative, and any other
        as positive. These are the shares of positives under outcome 0, and of negatives under 1.
    groups : dict of Consequences
        From `Predictor.score`, the same within each group of the cases.
    """

    value: float | None
    agent_value: float | None
    ece: float | None
    regret: float | None
    action_rates: Mapping[str, float]
    outcome_rates: Mapping[str, tuple[float | None, ...]]
    false_positive_rate: float | None
    false_negative_rate: float | None
    groups: Mapping[Any, Consequences] = field(default_factory=FrozenDict)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain data, with the groups' labels as text."""
        groups = {str(name): group.to_dict() for name, group in self.groups.items()}
        return super().to_dict() | {"groups": groups}

    def summary(self) -> Summary:
        """Return what it prints as."""
        return side_by_side({"all cases": self} | {str(k): x for k, x in self.groups.items()})

    def cells(self, parties: Sequence[str], calibration: bool) -> dict[str, str]:
        """Return the figures as text, by their names. One that has no cases is empty."""
        rates: dict[str, float | None] = {f"“{k}”": x for k, x in self.action_rates.items()}
        if (self.false_positive_rate, self.false_negative_rate) != (None, None):
            rates["false-positive rate"] = self.false_positive_rate
            rates["false-negative rate"] = self.false_negative_rate
        cells = {name: "" if x is None else percent(x) for name, x in rates.items()}
        values = {f"value to {parties[0]}": self.value, f"value to {parties[1]}": self.agent_value}
        if calibration:
            values |= {"ECE": self.ece, f"regret of {parties[1]}": self.regret}
        scale = min(1.0, sum(abs(x or 0) for x in values.values()))
        return cells | {name: plainly(x, scale) for name, x in values.items() if x is not None}


def side_by_side(
    columns: Mapping[str, Consequences], parties: Sequence[str] = PARTIES, calibration: bool = True
) -> Summary:
    """Return a table with a row for each figure."""
    cells = [each.cells(parties, calibration) for each in columns.values()]
    rows = [[name, *(each.get(name, "") for each in cells)] for name in cells[-1]]
    return Summary([], ["", *columns], rows, text_columns=[""])


@dataclass(frozen=True, eq=False)
class Responses:
    """What the agent does at each of some predictions, and what that pays, by outcome."""

    #: Their names. An empty one stands for an action that is not described.
    actions: Sequence[str]
    #: For each prediction, the share of agents that take each of the actions.
    taken: Lottery
    #: With two outcomes, the action that is taken at the lowest predictions.
    negative: str | None = None
    principal: Floats | None = None
    agent: Floats | None = None
    #: The agent's payoffs from everything that it could do.
    options: Floats | None = None

    @classmethod
    def named(cls, predictor: PredictorLike) -> Responses:
        """Return what a predictor itself knows, which is only the actions that it leads to."""
        positions = {name: at for at, name in enumerate(dict.fromkeys(predictor.actions))}
        taken = Lottery.certain(np.array([positions[name] for name in predictor.actions]))
        return cls(list(positions), taken)

    @classmethod
    def in_cells(cls, utilities: Preferences, cells: Ints, predictions: Floats) -> Responses:
        """Return the responses to predictions that lie in these cells of the `utilities`."""
        if isinstance(utilities, Population):
            actions, usages = tuple(utilities.usages), np.array([*utilities.usages.values()]).T
            taken, negative = Lottery.from_kernel(usages[cells]), actions[usages[0].argmax()]
        elif isinstance(utilities, Utilities):
            actions, taken = utilities.actions, Lottery.certain(utilities.cell_actions[cells])
            if len(utilities.outcomes) > 2:
                payoffs = utilities.principal[cells], utilities.agent[cells]
                return cls(actions, taken, None, *payoffs, utilities.agent)
            negative = utilities.action_in(0)
        else:
            actions, taken, negative = ("",), Lottery.certain(np.zeros_like(cells)), None
        ones = predictions if predictions.ndim == 1 else predictions[:, 1]
        options = utilities.cells.agent
        agent = None if options is None else options[cells]
        return cls(actions, taken, negative, utilities.cells.payoffs(cells, ones), agent, options)

    def stake_columns(self, count: int) -> Ints:
        """Return which of a case's `count` stakes multiplies the payoff at each prediction."""
        return self.taken.signals if count > 1 else np.zeros_like(self.taken.sizes)

    def paid(self, staked: Floats) -> Floats:
        """Return the principal's payoff at each prediction, from mass by outcome and stake."""
        assert self.principal is not None
        own = staked[np.arange(len(staked)), :, self.stake_columns(staked.shape[2])]
        return np.asarray((own * self.principal).sum(axis=1))

    def means(self, row: Row, sign: int, shape: tuple[int, ...]) -> Iterator[ConditionalMean]:
        """Yield `sign` times each of a row's terms, for mass by group, prediction and outcome."""
        for term in row.terms:
            payoffs, taken, given = self.agent, self.taken, np.zeros(shape, bool)
            if term.actions is not None:
                counted = np.isin(self.actions, term.actions)[taken.signals]
                payoffs = check.sums(taken.regions, taken.shares * counted)[:, None]
            assert payoffs is not None
            group, outcome = (slice(None) if x is None else x for x in (term.group, term.outcome))
            given[group, :, outcome] = True
            yield ConditionalMean(np.broadcast_to(sign * term.factor * payoffs, shape), given)


@dataclass(frozen=True, eq=False)
class JointTable:
    """How much of the cases, on any scale, has each group, prediction and outcome."""

    predictions: Floats
    #: By group, prediction and outcome. Without groups the first axis has length 1.
    mass: Floats
    #: With stakes, the same times each column of them, on a last axis.
    staked: Floats | None = None

    @classmethod
    def count(
        cls, predictions: Floats, lottery: Lottery, regions: Ints, cases: CaseBlock, groups: int
    ) -> JointTable:
        """Count cases that are in these `regions`. Each is shared out by its region's lottery."""
        size = len(lottery.sizes)
        places = regions if cases.codes is None else cases.codes.astype(np.intp) * size + regions

        def shared_out(values: Floats) -> Floats:
            totals = cases.totals(values, places, groups * size).reshape(groups, size, -1)
            return lottery.shared_out(totals.swapaxes(0, 1), len(predictions)).swapaxes(0, 1)

        stakes = () if cases.stakes is None else cases.stakes.T
        staked = [shared_out(cases.rows * stake[:, None]) for stake in stakes]
        return cls(predictions, shared_out(cases.rows), np.stack(staked, -1) if staked else None)

    @classmethod
    def on_prior(cls, predictor: PredictorLike, prior: Prior | Cases) -> JointTable:
        """Count a predictor on any prior or cases that it can read. The masses sum to 1."""
        form, rule, q = predictor.form, predictor.rule, predictor.predictions
        if isinstance(prior, Prior):
            if not form.is_one_number:
                raise PersuadeError("this rule reads stakes, groups or rows, so give it Cases")
            rule = form.intervals(rule, 0)
            shares = interval_shares(prior, rule.edges, form.takes_scores)
            return cls(q, rule.lottery.shared_out(shares, len(q))[None])
        names = np.fromiter(prior.group_names, object)

        def work(block: CaseBlock) -> JointTable:
            x = block.rows[:, 1] if form.scalar and prior.outcome_count == 2 else block.rows
            if form.takes_scores and prior.scores is not None:
                # The rule may cut these cases' bins, so the rows' own columns are counted.
                happened = np.eye(prior.outcome_count)[prior.outcomes]
                x, block = prior.scores, replace(block, rows=happened, stakes=prior.given_stakes)
            groups = None if block.codes is None else Labels(block.codes, names)
            regions = form.locate(rule, form.read(x, block.stakes, groups))
            return cls.count(q, rule.lottery, regions, block, len(names) or 1)

        table: JointTable = prior.fold(work, operator.add)
        return table.each(lambda mass: mass / prior.total_weight)

    @classmethod
    def on_rows(cls, predictor: PredictorLike, rows: ScoredRows) -> JointTable:
        """Count a predictor on rows, each of which has its `masses`."""
        q, lottery, form = predictor.predictions, predictor.rule.lottery, rows.form
        shape = len(lottery.sizes), len(form.group_names) or 1, form.outcome_count
        places = predictor.form.locate(predictor.rule, rows) * (shape[1] * shape[2])
        places += rows.outcomes if rows.codes is None else rows.codes * shape[2] + rows.outcomes

        def shared_out(masses: Floats) -> Floats:
            totals = check.sums(places, masses, math.prod(shape)).reshape(shape)
            return lottery.shared_out(totals, len(q)).swapaxes(0, 1)

        staked = [] if rows.stakes is None else [shared_out(rows.masses * x) for x in rows.stakes.T]
        return cls(q, shared_out(rows.masses), np.stack(staked, axis=-1) if staked else None)

    def each(self, function: Callable[[Floats], Floats]) -> JointTable:
        """Return the table with a linear `function` applied to its mass, with stakes or without."""
        staked = None if self.staked is None else function(self.staked)
        return JointTable(self.predictions, function(self.mass), staked)

    def __add__(self, other: JointTable) -> JointTable:
        staked = None if self.staked is None or other.staked is None else self.staked + other.staked
        return JointTable(self.predictions, self.mass + other.mass, staked)

    def of_group(self, code: int) -> JointTable:
        """Return the table of one group."""
        return self.each(lambda mass: mass[code : code + 1])

    @property
    def shares(self) -> Floats:
        """The joint probability of each prediction and outcome, over all the groups."""
        return np.asarray(self.mass.sum(axis=0) / self.mass.sum())

    @property
    def staked_shares(self) -> Floats:
        """The `shares` times each column of stakes, or times 1, on a last axis."""
        staked = self.mass[..., None] if self.staked is None else self.staked
        return np.asarray(staked.sum(axis=0) / self.mass.sum())

    @property
    def true_probabilities(self) -> Floats:
        """The outcomes' chances given each prediction, in its form. NaN if it has no mass."""
        rows = conditional(self.shares)
        return rows[:, 1] if self.predictions.ndim == 1 else rows

    def ece(self, norm: float) -> float:
        """Return the calibration error over all the groups."""
        masses = self.shares.sum(axis=1)
        errors = distances(self.predictions, self.true_probabilities)
        return weighted_norm(errors[masses > 0], masses[masses > 0], norm)

    def responses(self, utilities: Preferences, actions: Sequence[str] = ()) -> Responses:
        """Return an agent's best responses. A tie goes to `actions`, or else to the principal."""
        said = as_rows("predictions", self.predictions)
        cells = _chosen_cells(utilities, said, lambda at: self.staked_shares[at], actions)
        return Responses.in_cells(utilities, cells, self.predictions)

    def consequences(self, responses: Responses, norm: float | None) -> Consequences:
        """Return the figures. The ECE and the regret need a `norm`."""
        shares = self.shares
        value = agent_value = regret = None
        if responses.principal is not None:
            value = float(responses.paid(self.staked_shares).sum())
        if responses.agent is not None and responses.options is not None:
            got = (shares * responses.agent).sum(axis=1)
            agent_value = float(got.sum())
            if norm is not None:
                best = (shares @ responses.options.T).max(axis=1)
                regret = float(np.maximum(best - got, 0).sum())
        by_action = responses.taken.shared_out(shares, len(responses.actions))
        given_outcome = np.minimum(conditional(by_action.T).T, 1).tolist()
        rates, outcome_rates = {}, {}
        for action, rate, row in zip(responses.actions, by_action, given_outcome, strict=True):
            if action:
                rates[action] = min(float(rate.sum()), 1.0)
                outcome_rates[action] = tuple(None if np.isnan(x) else x for x in row)
        passed, missed = outcome_rates.get(responses.negative or "", (None, None))
        errors = None if passed is None else 1 - passed, missed
        ece = None if norm is None else self.ece(norm)
        tables = FrozenDict(rates), FrozenDict(outcome_rates)
        return Consequences(value, agent_value, ece, regret, *tables, *errors)


def baselines(prior: Prior | Cases, utilities: Preferences) -> tuple[Consequences, Consequences]:
    """Return what follows from the truth, overall and by group, and from only the overall mean.

    A tie goes to the principal. A probability between cells is published as the nearest
    prediction that exists.
    """

    def work(block: CaseBlock) -> JointTable:
        # A group's own rate in a bin of scores is mostly noise, and a blind forecaster lacks it.
        seen = prior.blind_rows if isinstance(prior, Cases) else None
        cells = truthful_cells(block if seen is None else replace(block, rows=seen), utilities)
        return _by_cell(utilities, cells, block, len(prior.group_masses))

    if isinstance(prior, Cases):
        table = prior.fold(work, operator.add)
    else:
        ends = _cell_ends(utilities)[0]
        states = prior.support.cut_at(ends)
        if utilities.cells.slope is None:  # only a jump in the payoff needs finer ranges
            states = divided_at(states, ends)
        table = work(CaseBlock(as_rows("states", states.means), states.weights))
    own = map(table.of_group, range(len(prior.group_names)))
    groups = zip(prior.group_names, (_believed(x, x, utilities) for x in own), strict=True)
    mean = table.shares.sum(axis=0, keepdims=True)
    pooled = replace(table, predictions=mean).each(lambda mass: mass.sum(axis=1, keepdims=True))
    truthful = replace(_believed(table, table, utilities), groups=FrozenDict(groups))
    return truthful, pooled.consequences(pooled.responses(utilities), None)


def as_published(said: Floats, cases: CaseBlock, utilities: Preferences) -> Consequences:
    """Return what follows if the agent is told the rows of probabilities `said` about `cases`."""
    believed = replace(cases, rows=said)
    cells = truthful_cells(believed, utilities)
    happened, told = (_by_cell(utilities, cells, each, 1) for each in (cases, believed))
    return _believed(happened, told, utilities)


def truthful_cells(block: CaseBlock, utilities: Preferences) -> Ints:
    """Return the cell of each case when its probabilities are published."""
    parts = (block[start : start + _AT_ONCE] for start in range(0, len(block), _AT_ONCE))
    return np.concatenate([_chosen_cells(utilities, part.rows, part.staked) for part in parts])


def _by_cell(utilities: Preferences, cells: Ints, cases: CaseBlock, groups: int) -> JointTable:
    """Count cases by their `cells`, which stand in the place of predictions."""
    count = len(utilities.cell_actions if isinstance(utilities, Utilities) else utilities.cells)
    each = Lottery.certain(np.arange(count))
    return JointTable.count(np.zeros((count, cases.rows.shape[1])), each, cells, cases, groups)


def _believed(happened: JointTable, said: JointTable, utilities: Preferences) -> Consequences:
    """Return the figures of a table by cell. A payoff is linear there, so the mean `said` does."""
    means = np.nan_to_num(said.true_probabilities)
    return happened.consequences(Responses.in_cells(utilities, np.arange(len(means)), means), None)


def reachable(predictor: PredictorLike, group: int | None) -> Ints:
    """Return the predictions that a case of a group can get, or that any case can."""
    if group is None or not predictor.form.group_names:
        return np.arange(len(predictor.actions))
    rule = predictor.rule
    return np.unique(rule.lottery.select(rule.partition.regions_of(group)).signals)


def outcome_counts(predictor: PredictorLike, counts: Floats, used: Ints) -> OutcomeCounts:
    """Prepare the counts of the `used` predictions, by outcome, for bounds."""
    check.at_most("outcomes for a bound on the ECE", counts.shape[1], MAX_OUTCOMES_BOUNDED)
    expected = predictor.joint[used] / (predictor.masses[used].sum() or 1)
    return OutcomeCounts(predictor.predictions[used], expected, counts, float(counts.sum()))


def conditional(shares: Floats) -> Floats:
    """Return each row over its sum, or NaN if that is 0."""
    totals = shares.sum(axis=1, keepdims=True)
    return np.asarray(shares / np.where(totals > 0, totals, np.nan))


def _chosen_cells(
    utilities: Preferences, said: Floats, staked: Callable[..., Floats], actions: Sequence[str] = ()
) -> Ints:
    """Return the cell of the agent's best response to each row of probabilities that is `said`.

    A tie goes to the row's entry in `actions`, or else to the principal. Its payoff needs the mass
    of the rows at some positions, by outcome and stake, which `staked` gives.
    """
    rows, cells = _best_responses(utilities, said)
    if len(cells) == len(said):
        return cells
    paid = Responses.in_cells(utilities, cells, said[rows]).paid(staked(rows))
    if any(actions):
        pairs = zip(rows.tolist(), cells.tolist(), strict=True)
        paid[[utilities.action_in(cell) == actions[at] for at, cell in pairs]] = np.inf
    return cells[np.lexsort((-paid, rows))[np.diff(rows, prepend=-1) > 0]]


def _best_responses(utilities: Preferences, rows: Floats) -> tuple[Ints, ...]:
    """Pair each row of probabilities with each cell that it is in, or else is nearest to."""
    if rows.shape[1] > 2:
        assert isinstance(utilities, Utilities)
        values, noise = rows @ utilities.agent.T, SLACK * rows @ np.abs(utilities.agent).T
        return np.nonzero(values + noise >= (values - noise).max(axis=1, keepdims=True))
    lo, hi = _cell_ends(utilities)
    first = hi.searchsorted(rows[:, 1] * (1 - SLACK))
    return check.ranges(first, lo.searchsorted(rows[:, 1] * (1 + SLACK), side="right") - first)


def _cell_ends(utilities: Preferences) -> tuple[Floats, Floats]:
    """Return the ends of the cells, moved out to meet halfway across any gap between them."""
    lo, hi = utilities.cells.lo, utilities.cells.hi
    middle = (hi[:-1] + lo[1:]) / 2
    return np.append(0, np.minimum(lo[1:], middle)), np.append(np.maximum(hi[:-1], middle), 1)


def interval_shares(prior: Prior | Cases, edges: Floats, of_scores: bool = True) -> Floats:
    """Return a prior's share of each interval and outcome. Edges are `of_scores`, if it has any."""
    if isinstance(prior, Cases):
        inputs, weights = prior.inputs(of_scores), prior.weights
        truths = prior.probabilities if prior.outcomes is None else 1.0 * prior.outcomes
    elif not of_scores or prior.score_edges is None:
        states = divided_at(prior.support.cut_at(edges), edges)
        inputs, truths, weights = states.means, states.means, states.weights
    else:
        starts, truths, weights = prior.score_edges, prior.states, prior.weights
        if not np.isin(edges, starts).all() and (counts := prior.score_counts) is not None:
            starts, truths, weights = counts.edges, counts.frequencies, counts.weights
        if not np.isin(edges, starts).all():
            raise PersuadeError(
                "the rule changes at scores that this prior has pooled. Give the rows as"
                " Cases.from_scores(scores, outcomes), which keeps each score"
            )
        inputs = np.append(-np.inf, starts)
    block = CaseBlock(as_rows("states", truths), weights)
    mass = block.totals(block.rows, edges.searchsorted(inputs, side="right"), len(edges) + 1)
    return np.asarray(mass / mass.sum())


def divided_at(states: States, thresholds: Floats) -> States:
    """Refine the ranges that straddle a threshold, until they hold next to no mass."""
    while not states.exact:
        at = np.minimum(states.highs.searchsorted(thresholds), len(states) - 1)
        at = at[(states.lows[at] < thresholds) & (states.weights[at] > _SLIVER)]
        finer = states.refined(at)
        if np.array_equal(finer.highs - finer.lows, states.highs - states.lows):
            break
        states = finer
    return states

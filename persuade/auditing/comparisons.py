"""The comparison of several forecasters on the same outcomes."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, compress, permutations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from persuade import checks as check
from persuade.auditing import comparison_findings as findings
from persuade.auditing.agent import ThresholdAgent, opposed
from persuade.auditing.comparison_findings import AgentComparison, Comparison, Lead, Pair
from persuade.auditing.findings import listed
from persuade.checks import Floats, Ints, Seed, frozen, sums
from persuade.errors import PersuadeError, Setting
from persuade.metrics.gap import TASK_WEIGHT, GainDifference
from persuade.metrics.measures import Decomposition
from persuade.results import FrozenDict
from persuade.rounding import equal
from persuade.stats import significance
from persuade.stats.dependence import find_dependence
from persuade.stats.estimates import Estimate, Units
from persuade.stats.sample import Edges, FrequencyTable, Sample, of_outcome_1, yes_or_no
from persuade.text import counted, without_residue

#: The bootstrap's draws leave only five beyond each end of an interval at this confidence.
_MAX_CONFIDENCE = 0.99

#: Fewer independent units than this may all have one outcome, and so show too little variance.
_FEW_UNITS = 10

#: Fifty forecasters make 1,225 pairs, each of which takes a pass over the rows.
MAX_FORECASTERS = 50

#: The grid has every hundredth, and this many quantiles of the forecasts for where they crowd.
_QUANTILES = 50

#: Units are dealt at random into at most this many groups, which are independent too. That bounds
#: the bootstrap's work, and moves a standard error by about 2%.
_MAX_GROUPS = 1000

#: Enough for about 50 draws beyond a 95% limit.
_DRAWS = 999

#: The draws are float32. A difference of two with less than this share of their variance is mostly
#: rounding error, and standardising it would swamp the real extremes.
_RESOLUTION = 1e-9

_OTHER_RULE = {"act": "pass", "pass": "act"}


def compare(
    outcomes: ArrayLike,
    forecasts: Any,
    agent: Any = None,
    *,
    weights: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    ties: str = "act",
    confidence: float = 0.95,
    rng: Seed = 0,
) -> Comparison:
    """Find which of several forecasters to believe, for every threshold and for a given agent.

    Parameters
    ----------
    outcomes : array_like
        What happened: 0 or 1 for each row.
    forecasts : dict or data frame
        From 2 to 50 named columns of probabilities of outcome 1. A missing forecast is NaN or
        None. Only the rows that every forecaster has are used.
    agent, weights, clusters, rng : optional
        As for `audit`.
    ties : {"act", "pass"}, default "act"
        What the agent does on a forecast that equals its threshold.
    confidence : float, default 0.95
        That of the intervals, from 0.5 to 0.99. They are large-sample approximations.

    Returns
    -------
    Comparison

    Notes
    -----
    The intervals use Student's t, on the rows or the clusters.

    Leads are tested at every hundredth, and at 50 quantiles of the forecasts. One band, from a
    multiplier bootstrap, covers all those thresholds and all pairs at once. An informativeness
    gap's interval runs from the top of that pair's simultaneous lower band to the top of a
    pointwise upper band.

    A paired difference in value can rest on a few disputed rows that all have one outcome. So its
    variance, and the band's, is at least what it would be if those rows' true probability were the
    threshold, plus that of one more case. On few clusters this makes the interval wider than it
    need be.

    Examples
    --------
    One forecaster knows some safe cases, and the other some certain ones:

    >>> outcomes = [0, 0, 0, 1, 1, 1] * 200
    >>> careful = [0, 0, 0.75, 0.75, 0.75, 0.75] * 200
    >>> bold = [0.25, 0.25, 0.25, 0.25, 1, 1] * 200
    >>> result = compare(outcomes, {"careful": careful, "bold": bold})
    >>> [(lead.low, lead.high, lead.best) for lead in result.leads if lead.best]
    [(0.02, 0.43, 'careful'), (0.57, 0.98, 'bold')]
    >>> round(result.pairs["careful", "bold"].gap.value, 4)
    0.1667
    """
    confidence = check.number("confidence", confidence, 0.5, _MAX_CONFIDENCE)
    generator, ties = check.generator(rng), check.choice("ties", ties, ("act", "pass"))
    if agent is None and ties != "act":
        raise PersuadeError(Setting("ties"), " says what an agent does, so it needs an agent")
    steps = None if agent is None else ThresholdAgent.of(opposed(agent))
    if steps is not None and not len(steps.thresholds):
        raise PersuadeError(
            "the agent takes the same action whatever the forecast, so every forecaster is worth"
            " the same to it. It needs a threshold above 0 and below 1"
        )
    rows = CommonRows(outcomes, forecasts, weights, clusters, confidence)
    curves, pairs = GainCurves(rows, generator), {}
    actions = {} if steps is None else rows.actions(steps, ties)
    for a, b in combinations(rows.samples, 2):
        (there, back), brier = curves.gaps(a, b), rows.brier_difference(a, b)
        value = None if steps is None else rows.advantage(steps, actions[a], actions[b])
        pairs[a, b] = Pair(a, b, *there, brier, value)
        pairs[b, a] = Pair(b, a, *back, -brier, value and -value)
    return Comparison(
        forecasters=FrozenDict(rows.standings),
        pairs=FrozenDict({key: pairs[key] for key in permutations(rows.samples, 2)}),
        leads=curves.leads(),
        agent=None if steps is None else _for_agent(agent, steps, rows, ties),
        curves=curves.drawn(),
        rows=len(rows.outcomes),
        rows_given=rows.given,
        clusters=None if rows.units.clusters is None else len(rows.units),
        base_rate=rows.base_rate,
        confidence=confidence,
        notes=tuple(rows.notes),
    )


def _baselines(given: Any, agent: ThresholdAgent, base_rate: float) -> dict[str, int]:
    """Return actions that need no forecast, by name: the first, the last and the best."""
    if isinstance(given, numbers.Real):
        return {"never act": 0, "always act": 1}
    utilities, ends = opposed(given), np.r_[0, agent.thresholds, 1]
    best, named = int((agent.payoffs @ [1 - base_rate, base_rate]).argmax()), {}
    for action in sorted({0, best, len(agent.payoffs) - 1}):
        cell = utilities.cells.hi.searchsorted(ends[action : action + 2].mean())
        name = utilities.action_in(int(cell))
        named[f"always take action {name}" if name.isdigit() else f"always {name}"] = action
    return named


def _for_agent(given: Any, agent: ThresholdAgent, rows: CommonRows, ties: str) -> AgentComparison:
    """Return each forecaster's value beside the baselines, and note what the rule for ties does."""
    taken, other = rows.actions(agent, ties), rows.actions(agent, _OTHER_RULE[ties])
    fixed = _baselines(given, agent, rows.base_rate)
    tied = {name: int((taken[name] != other[name]).sum()) for name in taken}
    otherwise = {name: rows.mean_payoff(agent, each).value for name, each in other.items()}
    if counts := [f"{count:,} from {name!r}" for name, count in tied.items() if count]:
        first, second, *_ = sorted(otherwise, key=otherwise.__getitem__, reverse=True)
        lead = without_residue(otherwise[first] - otherwise[second], abs(otherwise[first]))
        effect = f"{first!r} would lead by {lead:.3g} a case" if lead else "the first two would tie"
        if lead and rows.advantage(agent, other[first], other[second]).low <= 0:
            effect += ", which could be chance"
        rows.notes.append(
            f"Some forecasts equal the agent's threshold: {listed(counts)}. It was taken to {ties}"
            f" on them. Under the other rule, {effect}."
        )
    return AgentComparison(
        values=FrozenDict({name: rows.mean_payoff(agent, taken[name]) for name in taken}),
        baselines=FrozenDict({name: rows.mean_payoff(agent, fixed[name]) for name in fixed}),
        over_baselines=FrozenDict(
            (name, FrozenDict({x: rows.advantage(agent, taken[name], fixed[x]) for x in fixed}))
            for name in taken
        ),
        thresholds=frozen(agent.thresholds),
        has_payoffs=not isinstance(given, numbers.Real),
        ties=ties,
        tied_rows=FrozenDict(tied),
        values_with_other_ties=FrozenDict(otherwise),
    )


class CommonRows:
    """The rows that have weight and every forecast, `notes` on the rest, and intervals on them."""

    def __init__(self, outcomes: Any, forecasts: Any, weights: Any, clusters: Any, level: float):
        y, self.notes, self.confidence = yes_or_no(outcomes), list[str](), level
        columns = _named_columns(forecasts, outcomes=outcomes, weights=weights, clusters=clusters)
        check.same_length(outcomes=y, **{f"forecasts[{x!r}]": columns[x] for x in columns})
        whole, gaps = Sample.of(y, y, weights, clusters=clusters), np.isnan([*columns.values()])
        missing = Counter(dict(zip(columns, gaps.sum(axis=1).tolist(), strict=True)))
        complete = ~gaps.any(axis=0)
        kept = complete & (whole.masses > 0)
        if lacking := [f"{name!r} misses {n:,}" for name, n in missing.most_common() if n]:
            if kept.sum() < 2:
                raise PersuadeError(
                    f"fewer than two of the {len(y):,} rows have a forecast from every forecaster."
                    f" {lacking[0]}, the most: leave it out"
                )
            self.notes.append(
                f"Only the {complete.sum():,} of {len(y):,} rows that every forecaster has were"
                f" used: {listed(lacking)}. The findings may not hold for the rest."
            )
        if weightless := int(complete.sum() - kept.sum()):
            self.notes.append(f"{counted(weightless)} had a weight of 0, and played no part.")
        common, self.given, self.standings = whole.select(kept), len(y), {}
        self.samples = {name: replace(common, forecasts=q[kept]) for name, q in columns.items()}
        if found := find_dependence([*self.samples.values()], repeats_in=all):
            self.notes.append(found.note())
        self.units = Units.of(len(common), common.weights, (found or common).clusters)
        if not np.ptp(common.outcomes):
            self.notes.append(f"Every outcome is {y[kept][0]:g}, so no skill can be tested.")
        costs = gaps[:, gaps.sum(axis=0) == 1].sum(axis=1).tolist()
        for (name, sample), cost in zip(self.samples.items(), costs, strict=True):
            scores = Decomposition.of(sample.table), sample.table.recalibrated.brier()
            self.standings[name] = findings.Standing(*scores, missing[name], cost)
        self.outcomes, self.base_rate = common.outcomes, sample.table.base_rate

    def actions(self, agent: ThresholdAgent, ties: str) -> dict[str, Ints]:
        """Return the action that each forecaster leads to on each row."""
        return {name: agent.actions(each.forecasts, ties) for name, each in self.samples.items()}

    @cached_property
    def correlation(self) -> float:
        """The correlation of two outcomes in one cluster, from 0 to 1."""
        units, errors = self.units, self.outcomes - self.base_rate
        if units.clusters is None:
            return 0.0
        products = (units.totals(errors) ** 2).sum() - ((units.shares * errors) ** 2).sum()
        pairs = units.masses @ units.masses - units.shares @ units.shares
        if_identical = pairs * self.base_rate * (1 - self.base_rate)
        return float(np.clip(products / if_identical, 0, 1)) if if_identical > 0 else 1.0

    def by_correlation(self, if_independent: Any, if_identical: Any) -> Any:
        """Return a variance, from what it is if a cluster's outcomes are independent or alike."""
        return (1 - self.correlation) * if_independent + self.correlation * if_identical

    def mean_payoff(self, agent: ThresholdAgent, actions: Ints | int) -> Estimate:
        """Return the mean payoff of an action for each row, or of one action for all."""
        payoffs = agent.payoffs[actions, self.outcomes.astype(np.intp)]
        mean, variance = self.units.mean_and_variance(payoffs)
        possible = agent.payoffs[actions] if isinstance(actions, int) else agent.payoffs
        one_case = np.ptp(possible) ** 2 * self.one_case_variance
        return self.units.around(mean, variance + one_case, self.confidence)

    def advantage(self, agent: ThresholdAgent, one: Ints, other: Ints | int) -> Estimate:
        """Return the mean payoff of `one` action for each row, less that of the `other`."""
        if_0, if_1 = (column[one] - column[other] for column in agent.payoffs.T)
        return self._difference(if_0, if_1, np.ptp(agent.payoffs, axis=0).max())

    def brier_difference(self, a: str, b: str) -> Estimate:
        """Return the Brier score of `a` less that of `b`."""
        one, other = self.samples[a].forecasts, self.samples[b].forecasts
        if_0, if_1 = one**2 - other**2, (1 - one) ** 2 - (1 - other) ** 2
        if self.units.effective_size < _FEW_UNITS:
            return self._difference(if_0, if_1, np.abs(one - other).max())
        return self.units.interval(np.where(self.outcomes, if_1, if_0), self.confidence)

    def _difference(self, if_0: Floats, if_1: Floats, size: float) -> Estimate:
        """Return the mean of a figure given by outcome, in which one case can differ by `size`."""
        units = self.units
        mean, variance = units.mean_and_variance(np.where(self.outcomes, if_1, if_0))
        # A row's difference has this variance if its chance of outcome 1 leaves the agent
        # indifferent. It is a floor, as the few rows in dispute may all have had one outcome.
        if_independent = units.shares**2 @ np.abs(if_0 * if_1)
        if_identical = np.abs(units.totals(if_0) * units.totals(if_1)).sum()
        floor = self.by_correlation(if_independent, if_identical)
        one_case = size**2 * self.one_case_variance
        return units.around(mean, max(variance, floor) + one_case, self.confidence)

    @cached_property
    def one_case_variance(self) -> float:
        """What one more case, whose figure is 1, would add to the variance of a mean.

        Adding it keeps an interval open when no row, or hardly any, tells two forecasters apart.
        """
        shares, masses = self.units.shares, self.units.masses
        return float(self.by_correlation((shares @ shares) ** 2, (masses @ masses) ** 2))


def _named_columns(forecasts: Any, **others: Any) -> dict[str, Floats]:
    """Check the probabilities of a dict or a table, beside some `others`. A missing one is NaN."""
    if (keys := check.column_keys(forecasts)) is None:
        raise PersuadeError(
            "forecasts must be a dict or a data frame, with a named column for each forecaster,"
            f" but is of type {type(forecasts).__name__}"
        )
    check.at_most("forecasters", len(keys), MAX_FORECASTERS)
    if len(keys) < 2:
        raise PersuadeError(f"a comparison needs two forecasters or more, but has only {keys!r}")
    if repeated := [name for name, times in Counter(map(str, keys)).items() if times > 1]:
        raise PersuadeError(f"each forecaster needs its own name, but {repeated[0]!r} is repeated")
    named, columns = {f"forecasts[{str(key)!r}]": forecasts[key] for key in keys}, []
    check.same_order(**others, **named)
    for name, values in named.items():
        if isinstance(values, np.ma.MaskedArray):
            values = np.where(np.ma.getmaskarray(values), np.nan, check.floats(name, values.data))
        columns.append(q := check.column(name, of_outcome_1(name, values)))
        check.require(name, q, ~((q < 0) | (q > 1)), "in [0, 1] or missing")
    return dict(zip(map(str, keys), columns, strict=True))


def threshold_grid(tables: Sequence[FrequencyTable]) -> Edges:
    """Return round thresholds that span the forecasts. An agent acts from each one's `low` up.

    A threshold that some forecast equals comes twice: acting on that forecast, then passing.
    """
    levels = (np.arange(4 * _QUANTILES) + 0.5) / (4 * _QUANTILES)
    each = [t.forecasts[t.masses.cumsum().searchsorted(levels * t.total)] for t in tables]
    pooled = np.quantile(each, np.linspace(0, 1, _QUANTILES + 1), method="inverted_cdf")
    quantiles, repeats = np.unique(pooled, return_counts=True)
    spacings = np.diff(np.r_[0, quantiles, 1]).clip(min=np.finfo(float).tiny)
    places = np.ceil(-np.log10(np.minimum(spacings[:-1], spacings[1:]))).clip(min=2).astype(int)
    # A quantile is rounded no further than its neighbours allow. A common forecast stays exact.
    rounded = np.where(repeats > 1, quantiles, [*map(round, quantiles.tolist(), places.tolist())])
    values = np.union1d(np.arange(1, 100) / 100, rounded[(rounded > 0) & (rounded < 1)])
    values = values[np.append(True, ~equal(values[1:], values[:-1]))]
    # One threshold beyond the forecasts, on each side, shows where they all lead to one action.
    first = values.searchsorted(min(table.forecasts[0] for table in tables), "right")
    last = values.searchsorted(max(table.forecasts[-1] for table in tables))
    edges = Edges.of(values[max(first - 1, 0) : last + 1])
    tied = np.any([edges.below(t.forecasts) < edges.at_or_below(t.forecasts) for t in tables], 0)
    doubled = edges.values.repeat(1 + tied)
    return Edges.of(doubled).just_above(np.append(False, doubled[1:] == doubled[:-1]))


class GainCurve:
    """One forecaster's E[(Y - t) 1(act)] at each threshold t, with what its error is made of."""

    def __init__(self, name: str, rows: CommonRows, grid: Edges, groups: Ints, normals: Any):
        forecasts, shares = rows.samples[name].forecasts, rows.units.shares
        #: For each row, the number of thresholds at which the agent acts.
        self.reach = np.maximum.accumulate(grid.low).searchsorted(forecasts, "right").astype("i2")
        shape = normals.shape[1], len(grid.values) + 1
        cells, masses = groups * shape[1] + self.reach, sums(groups, shares)[:, None]
        acting, events = (
            sums(cells, values, shape[0] * shape[1]).reshape(shape)[:, :0:-1].cumsum(1)[:, ::-1]
            for values in (shares, shares * rows.outcomes)
        )
        gains = events - grid.values * acting
        #: At each threshold, the mean gain and the share of the rows that are acted on.
        self.gains, self.acting = gains.sum(axis=0), acting.sum(axis=0)
        #: Each group's part of those, less what its weight would predict.
        self.gain_residuals, self.acting_residuals = (
            ((parts - masses * parts.sum(axis=0)) / np.sqrt(1 - masses)).astype(np.float32)
            for parts in (gains, acting)
        )
        #: The bootstrap's errors of `gains`, and their variances.
        self.draws, self.variances = normals @ self.gain_residuals, (self.gain_residuals**2).sum(0)


class GainCurves:
    """The curves of all the forecasters, on one grid and with one set of draws.

    The draws are a multiplier bootstrap: each independent unit's part of every curve is multiplied
    by one normal number. The largest standardised difference of two curves gives their band.
    """

    def __init__(self, rows: CommonRows, rng: np.random.Generator) -> None:
        self.rows, self.grid = rows, threshold_grid([each.table for each in rows.samples.values()])
        count = min(len(rows.units), _MAX_GROUPS)
        draws = rows.units.dealt(count, rng), rng.standard_normal((_DRAWS, count), np.float32)
        self.curves = {name: GainCurve(name, rows, self.grid, *draws) for name in rows.samples}
        # Of the pairs so far: each one's differences in standard errors, and each draw's largest.
        self._scores, self._largest = dict[tuple[str, str], Floats](), np.zeros(_DRAWS)

    def gaps(self, a: str, b: str) -> list[tuple[Estimate, float | None, str | None]]:
        """Return the gap of `a` over `b` and then the reverse, each with who gains it."""
        one, other, t = self.curves[a], self.curves[b], self.grid.values
        variances = ((one.gain_residuals - other.gain_residuals) ** 2).sum(axis=0)
        resolved = variances > _RESOLUTION * (one.variances + other.variances)
        draws = (one.draws - other.draws) / np.sqrt(np.where(resolved, variances, np.inf))
        highest, lowest = draws.max(axis=1), draws.min(axis=1)
        variances = np.maximum(variances, t * (1 - t) * self._disagreement(one, other))
        errors = np.sqrt(variances + np.maximum(t, 1 - t) ** 2 * self.rows.one_case_variance)
        self._scores[a, b] = (one.gains - other.gains) / errors
        self._largest = np.max([self._largest, highest, -lowest], axis=0)
        exact = GainDifference.of_tables(self.rows.samples[a].table, self.rows.samples[b].table)
        there = self._gap(a, b, exact, errors, highest)
        return [there, self._gap(b, a, exact.reversed(), errors, -lowest)]

    def _disagreement(self, a: GainCurve, b: GainCurve) -> Any:
        """Return the variance of the difference if disputed rows had outcomes of variance 1.

        Where two forecasters dispute only a few rows, or outcome 1 is rare, those rows often all
        have one outcome, and their own variance is far too small. The variance that they would
        have if their chance were the threshold, as it is when neither is better, is a floor.
        """
        units, size = self.rows.units, len(self.grid.values) + 1
        starts = sums(np.minimum(a.reach, b.reach), units.shares**2, size)
        stops = sums(np.maximum(a.reach, b.reach), units.shares**2, size)
        if_identical = ((a.acting_residuals - b.acting_residuals) ** 2).sum(axis=0)
        if_identical = if_identical + (a.acting - b.acting) ** 2 / units.effective_size
        return self.rows.by_correlation((starts - stops).cumsum()[:-1].clip(min=0), if_identical)

    def _gap(
        self, a: str, b: str, exact: GainDifference, errors: Floats, highest: Floats
    ) -> tuple[Estimate, float | None, str | None]:
        """Return the `exact` gap with its interval, from standard `errors` and the `highest` draws.

        The population's gap is at least its difference at every threshold of the grid, so the lower
        end is the top of a simultaneous lower band. It is also the difference at one fixed
        threshold, so the top of a pointwise upper band, over all thresholds, is an upper end.
        """
        gap, rows, on_grid = exact.gap(), self.rows, self.curves[a].gains - self.curves[b].gains
        critical = self._critical_value(highest, (1 + rows.confidence) / 2)
        low = TASK_WEIGHT * float((on_grid - critical * errors).max())
        # Between two thresholds of the grid, the standard error is taken as the larger of theirs.
        errors = np.maximum(np.r_[errors[0], errors], np.r_[errors, errors[-1]])
        margins = TASK_WEIGHT * rows.units.quantile(rows.confidence) * errors
        starts = np.r_[0, self.grid.below(exact.forecasts)].clip(max=len(exact.peaks))
        peaks = np.maximum.reduceat(np.append(exact.peaks, 0.0), starts)
        high = float((np.maximum(peaks, TASK_WEIGHT * np.r_[on_grid, 0]) + margins).max())
        if gap.threshold is not None and gap.ties is not None:
            # Two forecasters can differ sharply between thresholds of the grid, and nowhere on it.
            agent = ThresholdAgent.at(gap.threshold)
            one, other = (agent.actions(rows.samples[name].forecasts, gap.ties) for name in (a, b))
            high = max(high, TASK_WEIGHT * rows.advantage(agent, one, other).high)
        interval = Estimate(gap.value, min(max(low, 0.0), gap.value), min(high, TASK_WEIGHT))
        return interval, gap.threshold, gap.ties

    def leads(self) -> tuple[Lead, ...]:
        """Return who is best where, from one band over all thresholds and the pairs of `gaps`."""
        critical, names = self._critical_value(self._largest, self.rows.confidence), [*self.curves]
        thresholds, starts = np.unique(self.grid.values, return_index=True)
        beats = np.zeros((len(thresholds), len(names), len(names)), bool)  # by winner and loser
        for pair, scores in self._scores.items():
            i, j = map(names.index, pair)
            beats[:, i, j] = np.logical_and.reduceat(scores > critical, starts)
            beats[:, j, i] = np.logical_and.reduceat(scores < -critical, starts)
        leads: list[Lead] = []
        for threshold, wins in zip(thresholds.tolist(), beats, strict=True):
            best = next(compress(names, wins.sum(axis=1) == len(names) - 1), None)
            contenders, low = tuple(compress(names, wins.sum(axis=0) == 0)), threshold
            if leads and (leads[-1].best, leads[-1].contenders) == (best, contenders):
                low = leads.pop().low
            leads.append(Lead(low, threshold, best, contenders))
        return tuple(leads)

    def drawn(self) -> findings.ComparisonCurves:
        """Return the curves as the figures show them."""
        t, curves = self.grid.values, self.curves.items()
        perfect = (1 - t) * self.rows.base_rate
        losses = {name: TASK_WEIGHT * (perfect - each.gains).clip(min=0) for name, each in curves}
        return findings.ComparisonCurves(
            thresholds=frozen(t),
            murphy=FrozenDict({name: frozen(loss) for name, loss in losses.items()}),
            net_benefit=FrozenDict({name: frozen(each.gains / (1 - t)) for name, each in curves}),
            acting=FrozenDict({name: frozen(each.acting) for name, each in curves}),
        )

    def _critical_value(self, extremes: Floats, level: float) -> float:
        """Return the standard errors that the draws' `extremes` stay within with chance `level`."""
        # The draws are normal, but the standard errors were estimated, perhaps from few units.
        one_sided = max(float(ndtr(significance.limit(extremes.astype(float), level))), level)
        return self.rows.units.quantile(2 * one_sided - 1)

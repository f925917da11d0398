"""The audit of probability forecasts against their outcomes: of all the rows, then of groups."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.auditing.agent import AgentAudit, Rates, ThresholdAgent, opposed
from persuade.auditing.classes import AgentExamination, class_audit
from persuade.auditing.findings import Audit, AuditCurves, Measure
from persuade.auditing.promises import check_promise, with_missing
from persuade.auditing.rows import AuditRows, ClassRows, Progress, Settings, has_rows
from persuade.checks import Floats, Ints, Seed, frozen
from persuade.errors import PersuadeError, Setting
from persuade.metrics.measures import Cutoff, Decomposition, RegretCurve
from persuade.results import FrozenDict
from persuade.stats import null, significance
from persuade.stats.estimates import Units, certain_and_wrong, performance
from persuade.stats.sample import BINNINGS, TIE_RULES, Edges, Sample

_MAX_BINS = 10_000
_MAX_SIMULATIONS = 20_000

#: The strictest of Holm's levels is this many times the least p-value that the draws can give.
#: At 1, a single unlucky draw would clear a test.
_DRAWS_BEYOND = 4

#: A test is simulated again if fewer than this many of its first draws were as bad as the rows.
_DOUBTFUL_RANK = 5

#: More draws than this for a test would take minutes.
_MAX_DRAWS = 200_000

#: A promise's bounds from flipped signs take more draws for each group the more groups there are.
_MAX_FLIPPED_PROMISES = 100

#: An agent with more thresholds than this, as a population may have, gets no rates.
_MAX_THRESHOLDS = 20

# The curves are computed at evenly spaced points, and at quantiles where the forecasts are dense.
_EVEN_POINTS = 201
_QUANTILE_POINTS = 101

#: Most miscalibration is a wrong slope or a wrong level, so the joint test adds this many standard
#: deviations to those two scores. That gives them most of its significance level, and of its power.
_OFFSETS = {"slope_score": 1.5, "intercept_score": 0.9}

#: Below any of these, even an error of 25 points, or a doubled rate of events, is often missed.
_LEAST_CASES = 30
_LEAST_CLUSTERS = 10
_LEAST_EXPECTED = 5

_LABELS = {
    "brier": "Brier score",
    "miscalibration": "miscalibration",
    "ece": "ECE by distinct forecast",
    "binned_ece": "ECE in {bins} bins",
    "cutoff_error": "cutoff error",
    "worst_regret": "regret at the worst threshold",
    "agent_ece": "ECE by the agent's action",
    "agent_regret": "the agent's regret",
    "slope_score": "slope, in standard errors",
    "intercept_score": "intercept, in standard errors",
    "range_score": "clearest range, in standard errors",
}


def audit(
    outcomes: ArrayLike,
    forecasts: ArrayLike,
    agent: Any = None,
    *,
    bins: int = 10,
    confidence: float = 0.95,
    simulations: int = 499,
    rng: Seed = 0,
    ties: str = "worse",
    weights: ArrayLike | None = None,
    trials: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    by: Any = None,
    ranks: bool = False,
    eps: float | Mapping[Any, float] | None = None,
    norm: float = 1,
    binning: str = "width",
    progress: Callable[[float], object] | None = None,
    names: Iterable[Any] | None = None,
    binned: bool = False,
    drop_missing: bool = False,
    cross: bool = False,
) -> Audit | Any:  # a union with MulticlassAudit would fail type checks of yes-or-no callers
    """Measure the errors of probability forecasts, beside those of a calibrated forecaster.

    On a finite sample every forecaster shows some error. So each figure is also computed for
    outcomes drawn as if the forecasts were calibrated.

    Parameters
    ----------
    outcomes : array_like
        What happened: 0 or 1 for each row, or with `trials` the number of events. For rows of
        forecasts, the outcome's name or position, or a row with a single 1.
    forecasts : array_like
        The stated probabilities of outcome 1, or a row for each case with those of every outcome.
        A row that sums to 1 only after rounding is divided by its sum.
    agent : float, array_like, Utilities or Population, optional
        Who acts on the forecasts: a threshold, or payoffs by action and outcome. With `ranks`, a
        threshold is a score, unless it is a probability that lies outside the scores' range.
    bins : int, default 10
        How many bins the binned ECE uses.
    confidence : float, default 0.95
        A calibrated forecaster is called miscalibrated with at most 1 minus this probability.
    simulations : int, default 499
        The least p-value is ``1 / (simulations + 1)``.
    rng : int or numpy.random.Generator, default 0
        The default makes a report reproducible. None draws afresh.
    ties : {"worse", "act", "pass"}, default "worse"
        What an agent does on a forecast that equals its threshold: whichever turned out worse,
        the action for higher forecasts, or the action for lower ones. With three or more outcomes,
        "act" is the last listed of the tied actions, and "pass" the first.
    weights : array_like, optional
        Survey weights, on any scale. They say how much a row matters, and add no evidence.
    trials : array_like, optional
        How many cases each row stands for. The answer is that of the cases written out as rows.
    clusters : array_like, optional
        A label for each row, shared by those of one event, patient or day. Several named columns
        are crossed. Without it the rows are taken as independent, unless they plainly are not.
    by : array_like, dict or DataFrame, optional
        A label for each row, to audit each group too. The chance of flagging any calibrated group
        is at most 1 - `confidence`. Several named columns each give groups, as "sex=Female".
    ranks : bool, default False
        Take `forecasts` as scores on any scale, and recalibrate them once on all the rows. Each
        group of `by` is then tested for whether a score means the same in it as in the others.
    eps : float or dict, optional
        A promised ECE by distinct forecast, for `Audit.promise` to judge. With `by` it must hold in
        each group, and a dict gives each its own, by its name.
    norm : float, default 1
        The norm of that promise.
    binning : {"width", "mass"}, default "width"
        What the bins have equal.
    progress : callable, optional
        Called now and then with the share of the work that is done.
    names : sequence of str, optional
        The outcome of each column of `forecasts`. By default, a data frame's headings, or else the
        agent's outcomes.
    binned : bool, default False
        Take `eps` as a promise about the ECE in the bins of `bins` and `binning`.
    drop_missing : bool, default False
        Leave out the rows that have a forecast but lack another value, such as the outcome, and do
        not refuse them. A promise is still about all the rows, whatever those outcomes are.
    cross : bool, default False
        Make a group of each combination of the columns of `by`, as "sex=Female & age=young".

    Returns
    -------
    Audit or MulticlassAudit
        The latter for three or more columns, which take neither `trials` nor `ranks`. Two columns
        give the `Audit` of the one headed 1, true or yes, or else of the second.

    Notes
    -----
    **The verdict** tests all the figures at once, by ranking the largest standardised figure among
    the draws. The slope and the intercept get most of the risk. The p-value of each figure, and
    each band in the plot, holds only on its own. After a verdict of miscalibration, `Audit.ranges`
    names up to eight disjoint intervals, allowing for the search among them.

    **Many rows.** Past 16,384 distinct forecasts, the draws pool neighbouring forecasts. The
    observed errors stay exact, and the p-values compare pooled figures with pooled ones, so they
    are close to exact.

    **Clusters and weights.** A draw then flips the sign of each cluster's or case's residuals, and
    the verdict tests only the slope, the intercept and the ranges. Its level is approximate, and a
    handful of clusters or of events leaves it undecided.

    **Groups.** There may be 500, or 100 if `eps` is given with weights or clusters. Their p-values
    are adjusted by Holm's method, and their promises share the risk. With `ranks`, the
    recalibration is isotonic, and the draws shuffle outcomes among the rows that share a fitted
    value. Scores may rise or fall with the risk.

    **A promise** can be shown broken by the error in 1, 2, 8 or 32 bins, but shown kept only by the
    distinct forecasts. So a small `eps` is never shown kept if the forecasts do not repeat, or take
    over 4,096 values, unless it is `binned`.

    **Several outcomes.** There may be 100. For `eps`, a forecast's error is half its L1 distance
    from the true probabilities.

    Examples
    --------
    Forecasts of 0.44 and 0.49, the wrong way round a threshold, cancel in one bin:

    >>> forecasts = [0.44] * 100 + [0.49] * 100
    >>> outcomes = [1] * 90 + [0] * 107 + [1] * 3
    >>> result = audit(outcomes, forecasts, agent=0.45)
    >>> round(result.binned_ece, 9), round(result.agent.ece, 9), result.miscalibrated
    (0.0, 0.46, True)

    Ten rows on each event are no more evidence than one:

    >>> outcomes = np.repeat([1] * 24 + [0] * 16, 10)
    >>> events = np.arange(400) // 10
    >>> audit(outcomes, [0.5] * 400, clusters=events).miscalibrated
    False

    Three outcomes, of which the last came too seldom:

    >>> audit([0] * 110 + [1] * 80 + [2] * 10, [[0.5, 0.35, 0.15]] * 200).flagged_classes
    ('2',)
    """
    settings = Settings(
        ties=check.choice("ties", ties, TIE_RULES),
        bins=check.integer("bins", bins, 1, _MAX_BINS),
        binning=check.choice("binning", binning, BINNINGS),
        confidence=check.number("confidence", confidence, 0.5, 1, strict=True),
        simulations=check.integer("simulations", simulations, 1, _MAX_SIMULATIONS),
        norm=check.norm(norm),
        binned=bool(binned),
        ranks=bool(ranks),
        rng=check.generator(rng),
    )
    if isinstance(eps, Mapping):
        eps = {name: check.number(f"eps[{name!r}]", eps[name], 0, 1) for name in eps}
    elif eps is not None:
        eps = check.number("eps", eps, 0, 1)
    _check_combination(settings, has_rows(forecasts), trials, by, eps)
    design: Any = {"weights": weights, "trials": trials, "clusters": clusters}
    reading = {"ranks": ranks, "cross": cross, "drop_missing": drop_missing}
    rows = AuditRows(outcomes, forecasts, by, names, agent, **reading, **design)
    if agent is not None:
        settings = replace(settings, agent=_checked_agent(agent, rows, ranks))
    if eps is not None and not rows.used.is_plain:
        what = "groups for a promise with weights or clusters"
        check.at_most(what, len(rows.groups), _MAX_FLIPPED_PROMISES)
    promised = dict.fromkeys([None, *rows.groups], eps)
    if isinstance(eps, Mapping):
        promised = {None: None} | rows.eps_of_groups(eps)
    # The groups share a risk of their own. Too much work is refused here, before any of it.
    alone, together = (_among(settings, rows, sets) for sets in (1, len(rows.groups)))
    tell = progress or (lambda share: None)
    half = 0.5 if rows.groups else 1.0  # the share of the work that is for all the rows
    everyone = {None: np.arange(len(rows.used))}
    whole = _audits(rows, everyone, promised, alone, lambda share: tell(half * share))[None]
    found = _audits(rows, rows.groups, promised, together, lambda share: tell((1 + share) / 2))
    return replace(
        whole,
        groups=FrozenDict(sorted(found.items(), key=lambda pair: _rank(pair[1]))),
        _names=tuple(found),
        withheld=rows.withheld,
        missing=int(rows.lacking.sum()),
        looks_dependent=rows.looks_dependent,
        notes=(*rows.notes, *whole.notes),
        label_notes=tuple(rows.label_notes),
    )


def _audits(
    rows: AuditRows, sets: dict[Any, Any], promised: Any, settings: Settings, progress: Progress
) -> dict[Any, Any]:
    """Audit the rows of each group, or of None for all, allowing for every test of every set."""
    # Only a test with one of the least p-values needs the resolution of more draws. Its new one
    # is capped at `doubtful`, so that it stays a valid p-value on either side of that.
    doubtful, needed = _DOUBTFUL_RANK / (settings.simulations + 1), settings.finer_draws
    tests: dict[Any, list[Any]] = {}
    p_values = []
    for name, members in sets.items():
        own = _tests(rows, members, settings, lambda x: progress((len(tests) + x) / len(sets)))
        tests[name] = own
        for test in own:
            again = test.p_value <= doubtful and needed > settings.simulations
            p_values.append(min(test.finer_p_value(needed), doubtful) if again else test.p_value)
    adjusted, found = iter(significance.holm(np.array(p_values)).tolist()), {}
    for name, members in sets.items():
        used, parts = rows.part(members), [test.audit(next(adjusted)) for test in tests[name]]
        if isinstance(used, Sample):
            whole = replace(parts[0], rates=_rates(used, rows.stated[members], settings))
        else:
            whole = class_audit(used, rows.places[members], parts)
        if (eps := promised[name]) is not None:
            promise = check_promise(used, eps, (1 - settings.confidence) / len(sets), settings)
            whole = replace(whole, promised=with_missing(promise, rows, name))
        found[name] = replace(whole, group_count=0 if name is None else len(sets))
    return found


def _tests(rows: AuditRows, members: Ints, settings: Settings, progress: Progress) -> list[Any]:
    """Test some rows. Of several outcomes, test each, then the likeliest, and then any agent."""
    used, tests = rows.part(members), list[Any]()
    if isinstance(used, Sample):
        model = null.fitted_model_of(used.table, rows.used, members) if settings.ranks else None
        return [Examination(used, settings, progress, model)]
    for sample in *used.of_each(), used.of_likeliest():
        tests.append(Examination(sample, settings))
        progress(len(tests) / (len(used.names) + 1))
    return tests if settings.agent is None else [*tests, AgentExamination(used, settings)]


def _rates(sample: Sample, scores: Floats, settings: Settings) -> Mapping[float, Rates]:
    """Count whom each of the agent's thresholds selects."""
    agent, ties, rates = settings.agent, settings.ties, {}
    what, stated = "a risk" if settings.ranks else "a forecast", sample.forecasts
    if isinstance(agent, float):
        what, stated, agent = "a score", scores, ThresholdAgent.at(agent)
    if agent is not None and len(agent.thresholds) <= _MAX_THRESHOLDS:
        actions = agent.actions(stated, ties)
        for below, at in enumerate(agent.thresholds.tolist()):
            rule = f"{what} {'over' if ties == 'pass' else 'of at least'} {at:.10g}"
            rates[at] = Rates.of(sample, actions > below, at, rule, settings.confidence)
    return FrozenDict(rates)


def _among(settings: Settings, rows: AuditRows, sets: int) -> Settings:
    """Return the settings of so many sets of rows that share a risk, unless that is too much."""
    tests = sets
    if isinstance(rows.used, ClassRows):
        tests *= len(rows.used.names) + 1 + (settings.agent is not None)
    needed = math.ceil(_DRAWS_BEYOND * tests / (1 - settings.confidence)) if tests > 1 else 0
    if needed > _MAX_DRAWS:
        raise PersuadeError(
            f"{tests:,} tests{f' in {sets:,} groups' if sets > 1 else ''} at a confidence of"
            f" {settings.confidence!r} would need {needed:,} simulations each, and the limit is"
            f" {_MAX_DRAWS:,}"
        )
    return replace(settings, tests=tests, finer_draws=needed)


def _rank(group: Any) -> tuple[bool, bool, float]:
    """Put flagged groups first and small ones last, and within those the largest errors first."""
    parts = [group] if isinstance(group, Audit) else group.classes.values()
    return not group.miscalibrated, group.too_small, -max(each.cutoff.error for each in parts)


def _checked_agent(agent: Any, rows: AuditRows, ranks: bool) -> Any:
    """Return the agent's steps, or its payoffs under more outcomes, or a threshold on scores."""
    if ranks and isinstance(agent, numbers.Real):
        threshold = check.number("agent's threshold", agent)
        if rows.stated.min() <= threshold <= rows.stated.max() or not 0 < threshold < 1:
            return threshold
    if not isinstance(rows.used, ClassRows):
        return ThresholdAgent.of(opposed(agent))
    utilities = opposed(agent, count := len(rows.used.names))
    if (own := len(utilities.outcomes)) != count:
        raise PersuadeError(f"the forecasts have {count} outcomes, and the agent payoffs for {own}")
    return utilities


def _check_combination(settings: Settings, is_table: bool, trials: Any, by: Any, eps: Any) -> None:
    ranks, least = Setting("ranks", True), significance.least_draws(settings.confidence)
    if settings.simulations < least:
        raise PersuadeError(
            f"simulations must be at least {least:,} for confidence {settings.confidence!r}, but is"
            f" {settings.simulations}"
        )
    if is_table and (settings.ranks or trials is not None):
        reason = " is for one yes-or-no outcome, not a column for each. Audit one outcome at a time"
        raise PersuadeError(ranks if settings.ranks else Setting("trials"), reason)
    if isinstance(eps, Mapping) and by is None:
        raise PersuadeError("a promise for each group needs ", Setting("by"), ", the rows' groups")
    if eps is None and (settings.norm != 1 or settings.binned):
        given = Setting("binned", True) if settings.binned else Setting("norm")
        raise PersuadeError(given, " describes a promised ECE, so it needs ", Setting("eps"))
    if settings.ranks and by is None:
        reason = ": scores that are recalibrated on these rows cannot be wrong on them as a whole"
        raise PersuadeError(ranks, " needs ", Setting("by"), reason)
    if settings.ranks and eps is not None:
        reason = " is a promise about probabilities, so it cannot be checked with "
        raise PersuadeError(Setting("eps"), reason, ranks)


class Examination:
    """One sample's simulations, from which its audit is written once the p-value is settled.

    If there are very many forecasts the draws pool them into runs. The real figures are then
    measured on those runs too, for the p-values alone.
    """

    def __init__(
        self,
        sample: Sample,
        settings: Settings,
        progress: Progress | None = None,
        model: null.NullModel | None = None,
    ) -> None:
        agent = settings.agent if isinstance(settings.agent, ThresholdAgent) else None
        self._sample, self._settings, self._agent = sample, settings, agent
        self._model, table = model or null.model_of(sample), sample.table
        self._bin_edges = Edges.of_bins(settings.bins, settings.binning, table)
        thresholds = Edges.of(np.empty(0)) if agent is None else agent.edges
        scanned = significance.scan_edges(table, thresholds.values)
        kept = self._bin_edges, scanned, thresholds, thresholds.just_above()
        cuts = np.concatenate([edges.below(table.forecasts) for edges in kept])
        self._starts = null.run_starts(table, cuts)
        self._runs = table.pooled(self._starts)
        floor = sample.squares(1, 1).sum() / table.rows
        self._contrasts = significance.Contrasts.of(self._runs, scanned, floor)
        self._variances = self._model.variances(self._contrasts, self._starts)  # real, and drawn

        real = null.DrawnTables(self._runs)
        self._exact = real if len(self._runs) == len(table) else null.DrawnTables(table)
        self._sums = self._contrasts.sums(real.residuals)
        self._real = self._errors(real, np.array([table.ece()]))
        self._real |= self._contrasts.scores(self._sums, self._variances[0])
        self._regret = RegretCurve(settings.ties, table)
        q = table.forecasts
        quantiles = q[np.linspace(0, len(q) - 1, _QUANTILE_POINTS).round().astype(np.intp)]
        even = np.linspace(q[0], q[-1], _EVEN_POINTS)
        grid = np.unique(np.concatenate([even, quantiles, [self._regret.worst_threshold]]))
        drawn = self._draw(settings.simulations, Edges.of(grid), progress)
        self.p_value, self._curves = self._p_value(drawn), self._curves_on(grid, drawn)
        self._measures = self._compared(drawn)

    def finer_p_value(self, simulations: int) -> float:
        """Return the p-value from a fresh and larger set of draws."""
        return self._p_value(self._draw(simulations))

    def audit(self, p_value: float) -> Audit:
        """Return the audit, given the p-value of its verdict."""
        sample, table, settings = self._sample, self._sample.table, self._settings
        miscalibrated = significance.is_significant(p_value, settings.confidence)
        size = table.rows if sample.is_plain else Units.of_cases(sample).effective_size
        agent, notes = None, []
        if wrong := certain_and_wrong(sample):
            notes.append(
                f"A forecast of exactly 0 or 1 was wrong in {wrong:,} of the rows, which a"
                " calibrated one never is. That makes the log loss infinite. The test gives these"
                " rows no extra weight, since rounding can cause them, and the intercept and the"
                " slope leave out every such forecast."
            )
        if self._agent is not None:
            errors = (self._measures[name].observed for name in ("agent_regret", "agent_ece"))
            agent = AgentAudit.of(self._agent, table, settings.ties, *errors)
            notes += [agent.ties_note()] if agent.tied_rows else []
        return Audit(
            rows=table.rows,
            clusters=None if sample.clusters is None else len(sample.clusters),
            weighted=sample.weights is not None,
            effective_size=float(size),
            brier=table.brier(),
            ece=self._measures["ece"].observed,
            binned_ece=self._measures["binned_ece"].observed,
            performance=performance(sample, settings.confidence),
            decomposition=Decomposition.of(table),
            cutoff=Cutoff.worst(table),
            regret=self._regret,
            ranges=self._ranges() if miscalibrated else (),
            agent=agent,
            comparisons=FrozenDict(self._measures),
            p_value=p_value,
            confidence=settings.confidence,
            curves=self._curves,
            notes=tuple(notes),
            too_small=not miscalibrated and self._is_small(size),
            ranks=settings.ranks,
        )

    def _errors(self, drawn: null.DrawnTables, eces: Floats) -> dict[str, Floats]:
        """Return the measures of error of each draw. Runs cannot give the `eces` themselves."""
        agent, ties = self._agent, self._settings.ties
        figures = {
            "brier": drawn.brier,
            "miscalibration": drawn.miscalibration(),
            "ece": eces,
            "binned_ece": drawn.binned_ece(self._bin_edges),
            "cutoff_error": drawn.cutoff_error(),
            "worst_regret": drawn.worst_regret(),
        }
        if agent is not None:
            figures["agent_ece"] = drawn.binned_ece(agent.edges.just_above(ties == "pass"))
            figures["agent_regret"] = drawn.regret(agent.edges, ties) @ agent.slopes
        return figures

    def _draw(
        self, count: int, grid: Edges | None = None, progress: Progress | None = None
    ) -> dict[str, Floats]:
        """Return each real figure and then its draws. With a `grid`, add the draws' two curves."""
        batches, done = [], 0
        for positives, eces in self._model.draws(self._starts, count, self._settings.rng):
            drawn = null.DrawnTables(self._runs, positives)
            batch = self._errors(drawn, eces) | {"sums": self._contrasts.sums(drawn.residuals)}
            if grid is not None:
                batch["fits"] = drawn.fitted(grid.values)
                batch["regrets"] = drawn.regret(grid, self._settings.ties)
            batches.append(batch)
            done += len(positives)
            if progress is not None:
                progress(done / count)
        figures = {name: np.concatenate([each[name] for each in batches]) for name in batches[0]}
        figures |= self._contrasts.scores(figures["sums"], self._variances[1])
        return figures | {name: np.append(real, figures[name]) for name, real in self._real.items()}

    def _p_value(self, drawn: dict[str, Floats]) -> float:
        """Flipped signs are trusted only for the scores, which carry their own variances."""
        names = significance.SCORES if isinstance(self._model, null.SignFlips) else [*self._real]
        offsets = np.array([_OFFSETS.get(name, 0.0) for name in names])
        return significance.joint_p_value(np.column_stack([drawn[x] for x in names]), offsets)

    def _compared(self, drawn: dict[str, Floats]) -> dict[str, Measure]:
        """Set each figure beside its draws. An error is then given for the rows, not the runs."""
        table, settings = self._sample.table, self._settings
        bins = settings.bins if settings.binning == "width" else f"{settings.bins} equal-mass"
        exact = self._real | self._errors(self._exact, self._real["ece"])
        exact["binned_ece"] = np.array(table.binned(self._bin_edges).ece())  # to the last digit
        labels, level = {x: _LABELS[x].format(bins=bins) for x in exact}, settings.confidence
        return {x: Measure.of(labels[x], exact[x].item(), drawn[x], level) for x in exact}

    def _curves_on(self, grid: Floats, drawn: dict[str, Floats]) -> AuditCurves:
        table, confidence = self._sample.table, self._settings.confidence
        fits, each_side = drawn["fits"].clip(0, 1), (1 + confidence) / 2
        at_or_below = table.masses.cumsum()[table.forecasts.searchsorted(grid, "right") - 1]
        return AuditCurves(
            grid=frozen(grid),
            frequency=frozen(self._exact.fitted(grid)[0]),
            frequency_low=frozen(-significance.limit(-fits, each_side)),
            frequency_high=frozen(significance.limit(fits, each_side)),
            regret=frozen(self._regret(grid)),
            regret_limit=frozen(significance.limit(drawn["regrets"], confidence)),
            share=frozen(at_or_below / table.total),
        )

    def _ranges(self) -> tuple[Cutoff, ...]:
        """Return the intervals of forecasts whose scores pass the limit for the largest of any."""
        table, limit = self._sample.table, self._measures["range_score"].limit
        cuts, q = np.append(self._starts, len(table))[self._contrasts.cuts], table.forecasts
        widths = q[cuts - 1] - q[np.minimum(cuts, len(q) - 1), None]
        found = self._contrasts.ranges(self._sums[0], self._variances[0], limit, widths)
        return tuple(Cutoff.of(table, cuts[start], cuts[stop]) for start, stop in found)

    def _is_small(self, effective_size: float) -> bool:
        sample, settings = self._sample, self._settings
        # Two of the 2 ** n ways to flip n clusters are as bad as the rows, however wrong those are.
        flips = 8 * settings.tests / (1 - settings.confidence)
        least = _LEAST_CASES if sample.clusters is None else max(_LEAST_CLUSTERS, np.log2(flips))
        events = float(sample.counts @ sample.forecasts)
        fewest = min(events, float(sample.counts.sum()) - events)
        return bool(round(effective_size) < least or fewest < _LEAST_EXPECTED)

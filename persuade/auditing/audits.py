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
from persuade.auditing.agent import Rates, ThresholdAgent, opposed
from persuade.auditing.classes import AgentExamination, class_audit
from persuade.auditing.examination import Examination
from persuade.auditing.findings import Audit
from persuade.auditing.promises import check_promise
from persuade.auditing.rows import AuditRows, ClassRows, Progress, Settings, has_rows
from persuade.checks import Floats, Ints, Seed
from persuade.errors import PersuadeError, Setting
from persuade.results import FrozenDict
from persuade.stats import null, significance
from persuade.stats.sample import BINNINGS, TIE_RULES, Sample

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
    tell, half = progress or (lambda share: None), 0.5 if rows.groups else 1.0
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
        eps, risk = promised[name], (1 - settings.confidence) / len(sets)
        promise = None if eps is None else check_promise(rows, name, eps, risk, settings)
        found[name] = replace(whole, promised=promise, group_count=0 if name is None else len(sets))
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

"""Every score of a forecast at once, by group, and before and after recalibration."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade import rounding
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError
from persuade.regression import metrics
from persuade.regression.families import Ensemble, Quantiles, stated_levels
from persuade.regression.forecast import Forecast
from persuade.regression.metrics import GAP_ALPHAS, Costs, TCESurface
from persuade.regression.pit import PITHistogram
from persuade.regression.ranking import row_scores, score_name
from persuade.regression.rows import (
    CONFIDENCE,
    Clusters,
    Labelled,
    combined,
    described,
    shown_groups,
)
from persuade.results import AsDict, FrozenDict
from persuade.stats.estimates import Estimate, Units, t_critical
from persuade.text import Printable, Summary, percent, plainly

#: Groups of rows that the jackknife leaves out in turn. More would hardly narrow its interval.
_JACKKNIFE_GROUPS = 40
_GROUP_SEED = 0x2545F4914F6CDD1D

#: Each score's attribute, and its label.
_LABELS = {
    "ece": "ECE",
    "tce": "TCE",
    "reliability_gap": "reliability gap",
    "decision_loss": "decision loss",
}
#: The scores whose change gets an interval, and what plain data calls that change.
_CHANGES = {"reliability_gap": "gap_change", "decision_loss": "loss_change", "crps": "crps_change"}


@dataclass(frozen=True, eq=False, repr=False)
class Scorecard(AsDict, Printable):
    r"""Every score of a table's forecasts, from `ForecastTable.score`. It prints its conclusions.

    Attributes
    ----------
    rows : int
    crps, ece, reliability_gap, decision_loss : float
    tce : float or None
        None if no split of the rows is large enough.
    crps_levels : ndarray or None
        Those of the quantiles, if `crps` is the weighted interval score.
    pit : PITHistogram
    coverage_90 : float
        The share of outcomes in the central 90% interval, ends included.
    stated_levels : tuple of dict
        For each ``level`` that was given, the shares ``below`` and ``at_or_below`` its quantiles.
    recalibrated : Scorecard or None
        The scores of the same rows after recalibration.
    changes : dict of str to Estimate
        What that adds to ``crps``, ``reliability_gap`` and ``decision_loss``, with 95% intervals.
    groups : tuple of Scorecard
        One for each group of `by` with 10 rows or more, whose labels are in its `group`.
    notes : tuple of str
        What was left out of the table, and what the scores cannot show.

    Examples
    --------
    >>> import persuade
    >>> path = getfixture("tmp_path") / "demand.csv"
    >>> _ = path.write_text("mean,std,sold\n0,1,0\n5,1,5\n")
    >>> round(persuade.read_forecasts(path, outcome="sold").score().crps, 4)
    0.2337
    """

    rows: int
    crps: float
    crps_levels: Floats | None
    ece: float
    tce: float | None
    reliability_gap: float
    decision_loss: float
    pit: PITHistogram
    coverage_90: float
    stated_levels: tuple[FrozenDict[str, float], ...]
    #: The next two are for the report's figures, and are not among the plain data.
    agents: Agents
    surface: TCESurface | None
    #: The share of outcomes on an end of the central 90% interval.
    _on_ends: float
    #: What was interpolated to make a distribution, such as "7 quantiles", if anything was.
    _points: str
    recalibrated: Scorecard | None = None
    changes: FrozenDict[str, Estimate] = field(default_factory=FrozenDict)
    group: FrozenDict[str, str] = field(default_factory=FrozenDict)
    groups: tuple[Scorecard, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def stages(self) -> dict[str, Scorecard]:
        """These scores and any after recalibration, by their heading."""
        if self.recalibrated is None:
            return {"value": self}
        return {"before": self, "after": self.recalibrated}

    @property
    def labels(self) -> dict[str, str]:
        """The label of each score, by its attribute."""
        return {"crps": score_name(self.crps_levels), **_LABELS}

    def text(self, name: str) -> str:
        """Return one score as it is printed, which is empty if there is none."""
        value = getattr(self, name)
        return "" if value is None else plainly(value)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain data."""
        data = super().to_dict()
        del data["agents"], data["surface"]
        for name, change in data.pop("changes").items():
            data[_CHANGES[name]] = {"estimate": change.pop("value")} | change
        return data | {"worst_tce": self.surface and self.surface.worst.to_dict()}

    def summary(self) -> Summary:
        """Return what it prints as."""
        stages = self.stages.values()
        rows = [(label, *(s.text(name) for s in stages)) for name, label in self.labels.items()]
        lines, basis = _conclusion(self), self.pit.basis()
        if self.changes:
            lines = _comparison(*stages)
            basis += " A change is called one only if its interval leaves out 0."
        noise = f"On {self.rows:,} rows, chance alone gives a calibrated forecast some ECE, TCE and"
        noise += f" gap. So does interpolating between {self._points}." if self._points else " gap."
        footer = [self.agents.described(), noise, basis, *self.notes]
        more = [_groups_table(self.groups)] if self.groups else []
        return Summary(lines, ("score", *self.stages), rows, footer, ("score",), more)


class Agents(NamedTuple):
    """Whom the scores are about. They are the caller's `own`, or have thresholds `by_rank`."""

    thresholds: Floats
    costs: Costs
    own: bool
    by_rank: bool

    def described(self) -> str:
        """Return the sentences that say who they are."""
        least, most, count = self.thresholds.min(), self.thresholds.max(), len(self.thresholds)
        where = f"the threshold {plainly(least)}"
        if count > 1:
            where = f"{count} thresholds from {plainly(least)} to {plainly(most)}"
            where += ", spaced by rank" if self.by_rank else ""
        acting, waiting = self.costs.false_positive, self.costs.false_negative
        who = f"{len(acting)} pairs of costs"
        if len(acting) == 1:
            who = f"costs of {plainly(acting[0])} for acting and {plainly(waiting[0])} for waiting"
            who += " when wrong"
        rules = f"The gap is a mean over {len(GAP_ALPHAS)} rules for when to act."
        return f"The loss and the gap are for {where}, and {who}. {rules}"


def scorecard(
    y: Floats,
    stages: Sequence[Forecast],
    by: Any,
    clusters: Any,
    thresholds: ArrayLike | None,
    costs: Costs | None,
) -> Scorecard:
    """Score the `stages`: a forecast, and then its recalibration if there is one.

    Each group has the thresholds and the costs of the whole, so that they compare.
    """
    samples = [Labelled.of(y, forecast) for forecast in stages]
    groups, kept, notes = shown_groups(by, stages[0])
    by_row = np.array([row_scores(sample) for sample in samples])
    clusters, whole = Clusters.of(clusters, samples, by_row, groups), samples[0].select(kept)
    grid, given = check.frozen(whole.thresholds(thresholds)), not isinstance(thresholds, str | None)
    own = given or costs is not None
    agents = Agents(grid, metrics.costs_or_paper(costs), own, whole.by_rank(thresholds))

    def scored(rows: Ints, confidence: float) -> Scorecard:
        first, *after = (
            _scores(sample.select(rows), crps[rows], clusters.select(rows), confidence, agents)
            for sample, crps in zip(samples, by_row, strict=True)
        )
        return replace(first, recalibrated=after[0] if after else None)

    found, each_group = scored(kept, CONFIDENCE), 1 - (1 - CONFIDENCE) / max(len(groups), 1)
    by_group = tuple(replace(scored(rows, each_group), group=group) for group, rows in groups)
    if any(each.tce is None for each in found.stages.values()):
        notes.append("A TCE is missing: every split of the rows leaves too few rows on one side.")
    outside = [f"{value:g}" for value in grid if not whole.y.min() < value <= whole.y.max()]
    if given and outside:
        notes.append(f"Every outcome is on one side of {' and of '.join(outside)}.")
    if found.recalibrated is not None:
        pair, excess = [sample.select(kept) for sample in samples], (by_row[1] - by_row[0])[kept]
        found = replace(found, changes=_changes(found, pair, excess, clusters.select(kept)))
    return replace(found, groups=by_group, notes=tuple(notes))


def _scores(
    sample: Labelled, crps: Floats, clusters: Clusters, confidence: float, agents: Agents
) -> Scorecard:
    y, forecast, surface = sample.y, sample.forecast, None
    decisions = metrics.decision_surface(
        y, forecast, thresholds=agents.thresholds, costs=agents.costs
    )
    with suppress(PersuadeError):  # the other scores need no least number of rows
        surface = metrics.tce_surface(y, forecast, thresholds=agents.thresholds)
    low, high = forecast.quantile([[0.05], [0.95]])
    on_ends = rounding.equal(y, low) | rounding.equal(y, high)
    points, stated = "", []
    if isinstance(forecast, Ensemble):
        points = f"{len(forecast.levels)} members"
    elif isinstance(forecast, Quantiles):
        points = f"{len(forecast.levels)} quantiles"
        for level, values in zip(forecast.levels.tolist(), forecast.values.T, strict=True):
            under, on = y < values, rounding.equal(y, values)
            below, at_or_below = float(np.mean(under & ~on)), float(np.mean(under | on))
            stated.append(FrozenDict(level=level, below=below, at_or_below=at_or_below))
    return Scorecard(
        rows=len(y),
        crps=float(crps.mean()),
        crps_levels=stated_levels(forecast),
        ece=metrics.distance_from_uniform(sample.pit),
        tce=surface.mean if surface else None,
        reliability_gap=float(decisions.gap.mean()),
        decision_loss=float(decisions.loss.mean()),
        pit=PITHistogram.of(sample, clusters, confidence),
        coverage_90=float(np.mean(on_ends | (low < y) & (y < high))),
        stated_levels=tuple(stated),
        agents=agents,
        surface=surface,
        _on_ends=float(on_ends.mean()),
        _points=points,
    )


def _changes(
    old: Scorecard, pair: Sequence[Labelled], excess: Floats, clusters: Clusters
) -> FrozenDict[str, Estimate]:
    """Return what recalibration adds to three scores. From one cluster, the ends are infinite."""
    agents, intervals = old.agents, [Estimate(0, -np.inf, np.inf)] * 3
    if crps := clusters.mean(excess, CONFIDENCE):
        found = [decision_changes(pair, agents.thresholds, agents.costs, x) for x in clusters.units]
        intervals = [*map(combined, zip(*found, strict=True)), crps]
    return FrozenDict(
        (name, replace(interval, value=getattr(old.recalibrated, name) - getattr(old, name)))
        for name, interval in zip(_CHANGES, intervals, strict=True)
    )


def decision_changes(
    pair: Sequence[Labelled], thresholds: Floats, costs: Costs, units: Units
) -> tuple[Estimate, Estimate]:
    """Return the changes in the gap and in the loss, with a paired jackknife's intervals."""
    groups = min(_JACKKNIFE_GROUPS, len(units))
    parts = units.dealt(groups, np.random.default_rng(_GROUP_SEED))
    was, now = (_without_each_group(each, thresholds, costs, parts) for each in pair)
    (gap, loss), left_out = (now - was)[0].tolist(), (now - was)[1:]
    reach = t_critical(CONFIDENCE, min(groups - 1, units.degrees_of_freedom))
    gap_margin, loss_margin = (reach * np.sqrt((groups - 1) * left_out.var(axis=0))).tolist()
    # Noise adds to a gap, and more to a small one. The interval also covers the corrected change.
    low, high = sorted([gap, gap - (groups - 1) * (float(left_out[:, 0].mean()) - gap)])
    return (
        Estimate(gap, low - gap_margin, high + gap_margin),
        Estimate(loss, loss - loss_margin, loss + loss_margin),
    )


def _without_each_group(sample: Labelled, thresholds: Floats, costs: Costs, parts: Ints) -> Floats:
    """Return the gap and the loss: a line for all rows, then one for each group left out."""
    order, cuts = np.argsort(parts, kind="stable"), np.bincount(parts).cumsum()[:-1].tolist()
    sample = Labelled(sample.y[order], sample.forecast[order])
    groups = metrics.sides(sample, thresholds, np.r_[GAP_ALPHAS, costs.bayes_alpha], cuts)
    whole, lines = groups.sum(axis=0), []
    for shares in (whole, *(whole - groups)):
        rules, bayes = np.split(shares / shares[:, 0].sum(axis=0), [len(GAP_ALPHAS)], axis=-1)
        lines.append((metrics.gaps(rules, costs).mean(), metrics.losses(bayes, costs).mean()))
    return np.array(lines)


def _conclusion(scores: Scorecard) -> list[str]:
    subject = "Over all groups, the forecast" if scores.groups else "The forecast"
    (verdict, figures), name = scores.pit.sentences(subject), scores.labels["crps"]
    lines = [f"{verdict} Its {name} is {plainly(scores.crps)}.", figures]
    if len({each.crps for each in scores.groups}) > 1:
        best, *_, worst = sorted(scores.groups, key=lambda each: each.crps)
        low, high = (f"{described(each.group)}, at {plainly(each.crps)}" for each in (best, worst))
        lines.insert(0, f"The {name} is lowest for {low}, and highest for {high}.")
    lines.insert(
        0 if scores.agents.own else len(lines),
        f"Those who act on the forecast lose {plainly(scores.decision_loss)} a case on these rows."
        f" The loss that it predicts is off by {plainly(scores.reliability_gap)} on average.",
    )
    lines.append(_coverage(scores))
    if scores.surface is not None:
        threshold, alpha, value = scores.surface.worst
        lines.append(
            f"Its TCE is largest, at {plainly(value)}, for one who acts when the chance of"
            f" reaching {plainly(threshold)} is at least {percent(1 - alpha)}."
        )
    return lines


def _comparison(before: Scorecard, after: Scorecard) -> list[str]:
    def sentence(name: str, what: str) -> str:
        change, values = before.changes[name], f"from {before.text(name)} to {after.text(name)}"
        if change.low == change.high == 0:
            return f"Recalibration leaves {what} at {before.text(name)}."
        if not np.isfinite(change.low):
            return f"Recalibration moves {what} {values}. One cluster cannot tell that from chance."
        low, high = (plainly(float(f"{end:.2g}")) for end in (change.low, change.high))
        values += f" (the change is between {low} and {high})"
        if change.low <= 0 <= change.high:
            return f"Recalibration makes no clear difference to {what}: {values}."
        return f"Recalibration {'lowers' if change.high < 0 else 'raises'} {what}, {values}."

    lines = [
        sentence("reliability_gap", "the error in the loss that the forecast predicts"),
        sentence("decision_loss", "the loss a case"),
    ]
    overall = sentence("crps", f"the {before.labels['crps']}")
    lines.insert(len(lines) if before.agents.own else 0, overall)
    verdicts = before.pit.sentences("Before, the forecast")[0], after.pit.sentences("After, it")[0]
    return [*lines, " ".join(verdicts), _coverage(before, after)]


def _coverage(*stages: Scorecard) -> str:
    text = f"The 90% intervals hold {percent(stages[0].coverage_90)} of {stages[0].rows:,} outcomes"
    text += f" before, and {percent(stages[1].coverage_90)} after." if stages[1:] else "."
    if max(ties := [each._on_ends for each in stages]) < 0.01:  # too few to move the coverage
        return text
    return (
        f"{text} That counts the {' and then '.join(map(percent, ties))} that lie on an end. With"
        " such ties, true intervals can hold more than 90%."
    )


def _groups_table(groups: Sequence[Scorecard]) -> Summary:
    """Return a line for each group: all its scores, or the main ones before and after."""
    names, rows = tuple(groups[0].group), []
    header = ["CRPS" if groups[0].crps_levels is None else "WIS", "runs", "90% hold"]
    compared = groups[0].recalibrated is not None
    header += [f"{name} after" for name in header] if compared else ["ECE", "TCE", "gap", "loss"]
    for each in groups:
        cells = [*each.group.values(), f"{each.rows:,}"]
        for stage in each.stages.values():
            cells += [stage.text("crps"), stage.pit.verdict, percent(stage.coverage_90)]
        rows.append(cells if compared else [*cells, *map(each.text, _LABELS)])
    footer = [
        "Groups can hold different outcomes, so a lower score need not mean a better forecaster."
        " A ranking compares models on the same ones.",
        f"How each group runs is judged for all groups at once, at {percent(CONFIDENCE)}.",
    ]
    return Summary([], (*names, "rows", *header), rows, footer, (*names, "runs", "runs after"))

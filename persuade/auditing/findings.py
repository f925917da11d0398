"""What an audit finds, as figures and in words."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Self

from persuade.auditing.agent import AgentAudit, Rates
from persuade.auditing.promises import Promise
from persuade.checks import Floats
from persuade.metrics.measures import Cutoff, Decomposition, RegretCurve
from persuade.results import AsDict, FrozenDict, StaysFrozen, plain
from persuade.stats import significance
from persuade.stats.betting import joint_verdict
from persuade.stats.estimates import Estimate as Estimate
from persuade.stats.estimates import Performance as Performance
from persuade.text import (
    Printable,
    Summary,
    contrasted,
    counted,
    joined,
    level_text,
    without_residue,
)

#: The sentences name at most this many groups or outcomes. The table has them all.
MAX_NAMED = 5

#: The fields of `Performance` that its table shows, and what it calls them.
_ESTIMATES = {
    "base_rate": "base rate",
    "observed_over_expected": "observed / expected",
    "intercept": "calibration intercept",
    "slope": "calibration slope",
    "auc": "AUC",
    "brier": "Brier score",
    "log_loss": "log loss",
}


@dataclass(frozen=True)
class Measure(AsDict):
    """One figure, beside what a calibrated forecaster would score with the same forecasts.

    Attributes
    ----------
    label : str
    observed : float
    typical, limit : float
        The calibrated forecaster's mean, and what it stays under with the audit's confidence.
    p_value : float
        The chance that it would score at least `observed`.
    """

    label: str
    observed: float
    typical: float
    limit: float
    p_value: float

    @classmethod
    def of(cls, label: str, observed: float, figures: Floats, confidence: float) -> Measure:
        """Test the first of some `figures`, which is real, against the draws after it."""
        limit = float(significance.limit(figures[1:], confidence))
        return cls(label, observed, float(figures[1:].mean()), limit, significance.p_value(figures))


@dataclass(frozen=True, eq=False)
class AuditCurves(AsDict):
    """An audit's curves on one `grid` of probabilities. Limits hold at each point separately.

    Attributes
    ----------
    grid : ndarray
    frequency, frequency_low, frequency_high : ndarray
        The isotonic fit of outcomes to forecasts, and where a calibrated forecaster's would lie.
    regret, regret_limit : ndarray
        Regret at each threshold, and what a calibrated forecaster's would stay under.
    share : ndarray
        The share of rows with a forecast at or below each point.
    """

    grid: Floats
    frequency: Floats
    frequency_low: Floats
    frequency_high: Floats
    regret: Floats
    regret_limit: Floats
    share: Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Findings(Printable, StaysFrozen):
    """What the two kinds of audit share: the verdict, the promise and the groups."""

    rows: int
    clusters: int | None
    weighted: bool
    brier: float
    p_value: float
    confidence: float
    too_small: bool
    notes: tuple[str, ...]
    promised: Promise | None = None
    groups: Mapping[Any, Self] = field(default_factory=FrozenDict)
    withheld: tuple[Any, ...] = ()
    missing: int = 0
    group_count: int = 0
    looks_dependent: bool = False
    label_notes: tuple[str, ...] = ()
    ranks: bool = False
    #: The groups in the order of their labels.
    _names: tuple[Any, ...] = ()

    if TYPE_CHECKING:  # what each kind of audit supplies

        def how(self, subject: str) -> str: ...  # noqa: D102
        def _derived(self) -> dict[str, Any]: ...
        def _cells(self) -> dict[str, str]: ...
        def _tables(self) -> list[Summary]: ...
        def _verdict(self) -> list[str]: ...
        def _usefulness(self) -> list[str]: ...

    @property
    def miscalibrated(self) -> bool:
        """Whether the errors are too large for chance. False is no proof of calibration."""
        return significance.is_significant(self.p_value, self.confidence)

    @property
    def flagged(self) -> tuple[Any, ...]:
        """The groups that are miscalibrated, worst first."""
        return tuple(name for name, group in self.groups.items() if group.miscalibrated)

    @property
    def promise(self) -> str | None:
        """Whether the promised ECE is "kept", "broken" or "undecided". None without `eps`.

        It is broken if it is in any group, and kept only if it is in all.
        """
        promises = [self.promised, *(group.promised for group in self.groups.values())]
        verdicts = [each.verdict for each in promises if each]
        return joint_verdict(verdicts + ["undecided"] * len(self.withheld)) if verdicts else None

    @property
    def status(self) -> str:
        """The verdict on calibration, in a word or two."""
        if self.miscalibrated:
            return "flagged"
        return "too small" if self.too_small else "not flagged"

    def conclusion(self) -> list[str]:
        """Return the findings in words. The first sentence is the one that matters most."""
        findings = [*self._verdict(), *self._group_lines()]
        if self.flagged and not self.miscalibrated and not self._is_fitted:
            findings = [*self._group_lines(), *self._verdict()]
        basis = f"The test takes the {'clusters' if self.clusters else 'rows'} as independent"
        if self.clusters is not None or self.weighted:
            basis += ", and its level is approximate"
        return [*self._promise_lines(), *findings, *self._usefulness(), f"{basis}."]

    def summary(self) -> Summary:
        """Return what it prints as."""
        notes = Summary([*self.label_notes, *self.notes])
        return Summary(self.conclusion(), more=[*self._tables(), notes])

    def groups_table(self) -> Summary:
        """Return a line for each group."""
        lines = []
        for name, group in self.groups.items():
            line = {"group": str(name), "finding": group.status, "rows": f"{group.rows:,}"}
            line |= group._cells() | {"p": f"{group.p_value:.2g}"}
            lines.append(line if group.promise is None else line | {"promise": group.promise})
        words = "group", "finding", "flagged on", "promise"
        return Summary([], list(lines[0]), [list(x.values()) for x in lines], text_columns=words)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures and the conclusion as values that `json.dumps` accepts.

        Curves are long, and have their own ``curves.to_dict()``.

        Returns
        -------
        dict

        Examples
        --------
        >>> import persuade
        >>> persuade.audit([0, 1], [0.25, 0.75]).to_dict()["brier"]
        0.0625
        >>> persuade.audit([0, 2], [[0.5, 0.25, 0.25], [0.5, 0.5, 0]]).to_dict()["impossible_rows"]
        [1]
        """
        apart = "curves", "groups", "label_notes", "_names"
        names = "miscalibrated", "promise", *(x.name for x in fields(self) if x.name not in apart)
        return {name: plain(getattr(self, name)) for name in names} | {
            **self._derived(),
            "flagged": list(map(str, self.flagged)),
            "groups": {str(name): plain(group) for name, group in self.groups.items()},
            "withheld": list(map(str, self.withheld)),
            "conclusion": self.conclusion(),
        }

    def _skill(self, of_base_rate: float) -> list[str]:
        """Set the Brier score beside that of the base rate, unless only one outcome occurred."""
        rival = f"{of_base_rate:.4g} from always forecasting these rows' base rate"
        line = f"The Brier score is {self.brier:.4g}, against {rival}. Lower is better."
        return [line] if of_base_rate else []

    @property
    def _is_fitted(self) -> bool:
        """Whether the forecasts were fitted to just these rows, which leaves nothing to test."""
        return self.ranks and not self.group_count

    def _size(self) -> str:
        rows = counted(self.rows, "weighted row" if self.weighted else "row")
        return rows if self.clusters is None else f"{rows} in {counted(self.clusters, 'cluster')}"

    def _lead(self, subject: str, allowing_for: str) -> str:
        """Return the test's verdict on the `subject`, with its evidence."""
        among = f", allowing for {allowing_for}" if allowing_for else ""
        evidence = f"on {self._size()} (p = {self.p_value:.2g}{among})."
        if self.miscalibrated:
            return f"The {subject} are miscalibrated, by more than chance explains {evidence}"
        if self.too_small:
            doubt = f"too few {'clusters' if self.clusters else 'rows'} to tell"
            return f"Undecided: there are {doubt} whether the {subject} are calibrated, {evidence}"
        whole = " as a whole" if self.groups else ""
        return f"No miscalibration of the {subject}{whole} was found {evidence}"

    def _group_lines(self) -> list[str]:
        lines, flagged, groups = [], self.flagged, counted(len(self.groups), "group")
        if flagged:
            lines.append(f"The forecasts are miscalibrated in {len(flagged):,} of {groups}.")
            lines += [self.groups[name].how(str(name)) for name in flagged[:MAX_NAMED]]
            risk = f"{100 * (1 - self.confidence):.3g}%"
            lines.append(f"The chance of flagging any calibrated group is held to {risk}.")
        elif self.groups:
            lines.append(f"Of {groups}, none is flagged as miscalibrated.")
        if small := [name for name, group in self.groups.items() if group.too_small]:
            lines.append(f"Too small to judge: {listed(small)}.")
        if self.withheld:
            lines.append(
                "Not judged or shown, since so few cases, or a single cluster, could be one person:"
                f" {listed(self.withheld)}."
            )
        return lines

    def _promise_lines(self) -> list[str]:
        if self.promise is None:
            return []
        groups = [(name, each.promised) for name, each in self.groups.items() if each.promised]
        groups.sort(key=lambda pair: ["broken", "undecided", "kept"].index(pair[1].verdict))
        every = [*(each for _, each in groups), *filter(None, [self.promised])]
        terms = {each.terms() for each in every}
        what = f"On these rows the promise of {terms.pop() if len(terms) == 1 else 'its own ECE'}"
        about = "" if all(each.exact for each in every) else "about "
        level = f"with {about}{100 * self.confidence:.4g}% confidence"
        if not (groups or self.withheld):
            lines = [f"{what} is {self.promise}: {every[0].bounds()}, {level}."]
        else:
            lines = [f"{what} in each group is {self.promise}."]
            for name, each in groups[:MAX_NAMED]:
                lines.append(f"For {name}, {each.eps:g} is {each.verdict}: {each.bounds()}.")
            if self.withheld:
                lines.append(f"For {listed(self.withheld)} it is undecided: the rows are too few.")
            if groups:
                lines.append(f"The bounds of all the groups hold together, {level}.")
            if self.promised is not None:
                lines.append(f"For all the rows together, {self.promised.bounds()}, {level}.")
        if self.promise == "undecided":
            lines += [each.advice() for each in every if each.verdict == "undecided"][:1]
        if self.promise != "broken" and (self.miscalibrated or self.flagged):
            lines.append("A promise allows some error, so what follows need not break it.")
        return lines


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit(Findings):
    """The outcome of `audit`. It prints in plain words, and `persuade.plot.audit` draws it.

    Attributes
    ----------
    rows : int
        The cases that count: every trial, but no row with a weight of 0.
    clusters : int or None
        How many there are. None if the rows are taken as independent.
    weighted : bool
    effective_size : float
        How many clusters, or else cases, of equal weight the rows are worth.
    performance : Performance
        Events, observed over expected, intercept, slope, AUC and losses, with intervals.
    decomposition : Decomposition
        The Brier score and its CORP parts.
    cutoff : Cutoff
        The interval of forecasts with the largest error.
    regret : RegretCurve
        Regret at every threshold.
    ranges : tuple of Cutoff
        Intervals that over-predict or under-predict by more than chance, from low to high.
    agent : AgentAudit or None
    rates : dict of float to Rates
        The selection, false-positive and false-negative rates at each of the agent's thresholds.
    comparisons : dict of str to Measure
        Each error figure with its baseline, by the keys in the notes below.
    p_value : float
        The chance that a calibrated forecaster would look as bad, over all the figures at once.
        A group's is adjusted for the number of groups.
    confidence : float
    curves : AuditCurves
    notes : tuple of str
        How the rows were counted, and how to read the figures.
    label_notes : tuple of str
        How the outcomes' labels were matched to columns of forecasts. They are not in `to_dict`.
    promised : Promise or None
        The bounds for all the rows together. None if each group has its own `eps`.
    groups : dict of Audit
        An audit for each group, worst first. Empty without `by`.
    withheld : tuple
        The groups that get no figures, since they could be one person: those of under 10 cases, or
        of one cluster.
    missing : int
        How many of all the rows were left out, by `drop_missing` or because the totals would give
        away their withheld group. It is 0 in a group's audit.
    group_count : int
        In a group's audit, how many groups its p-value and its promise allow for. Otherwise 0.
    too_small : bool
        Whether nothing was found in rows too few to show even a large error: an effective size
        under 30 cases or 10 clusters (more among many groups), or under 5 expected of an outcome.
    ranks : bool
        Whether the forecasts are a recalibration of scores, fitted to the rows of all the groups.
    looks_dependent : bool
        Whether the `clusters` were found in the rows, and not given. A note says how.
    miscalibrated : bool
    brier, ece, binned_ece : float
        Those of `comparisons`.
    flagged : tuple
    promise : str or None

    Notes
    -----
    With q a forecast and Y its outcome, the keys of `comparisons` mean:

    - "brier": the mean of ``(q - Y) ** 2``.
    - "miscalibration": what isotonic recalibration would take off the Brier score.
    - "ece": the ECE by distinct forecast. It is mostly noise if forecasts rarely repeat.
    - "binned_ece": the ECE in bins. Errors can cancel inside a bin.
    - "cutoff_error": the largest size of ``E[(Y - q) 1(q in I)]`` over intervals I.
    - "worst_regret": the most that a better cutoff would gain, over all thresholds.
    - "slope_score" and "intercept_score": the score tests of a slope of 1 and an intercept of 0.
    - "range_score": the largest error of an interval, over the root of 1 plus its variance in rows.
    - "agent_ece" and "agent_regret": with an agent, the `ece` and the `regret` of `agent`.
    """

    ece: float
    binned_ece: float
    effective_size: float
    performance: Performance
    decomposition: Decomposition
    cutoff: Cutoff
    regret: RegretCurve
    ranges: tuple[Cutoff, ...]
    agent: AgentAudit | None
    comparisons: Mapping[str, Measure]
    curves: AuditCurves
    rates: Mapping[float, Rates] = field(default_factory=FrozenDict)

    def _derived(self) -> dict[str, Any]:
        return {"rates": [each.to_dict() for each in self.rates.values()]}

    def _tables(self) -> list[Summary]:
        """Put the tests last. Ranks have none overall."""
        tables = [self.groups_table()] if self.groups else []
        tables += [*self.rates_tables(), self.performance_table()]
        return tables if self._is_fitted else [*tables, self.measures_table()]

    def _faults(self) -> str:
        """Return a phrase for how the forecasts are wrong as a whole, or an empty one."""
        figures, slope, faults = self.performance, self.performance.slope, []
        if self._shows("intercept_score"):
            forecast, rate = contrasted(figures.mean_forecast, figures.base_rate.value)
            way = "high" if figures.bias.value > 0 else "low"
            faults.append(f"too {way} on average ({forecast}, against outcomes of {rate})")
        if self._shows("slope_score") and (slope.low > 1 or slope.high < 1):
            fault = "under-confident" if slope.value > 1 else "over-confident"
            fault = "the wrong way round" if slope.high < 0 else fault
            faults.append(f"{fault} (a calibration slope of {slope.value:.3g}, where 1 is right)")
        return ", and ".join(faults)

    def performance_table(self) -> Summary:
        """Return the figures that a reviewer expects."""
        figures = self.performance
        rows = [("events", f"{figures.events:,}", "")]
        rows.append(("mean forecast", figure_text(figures.mean_forecast), ""))
        for name, title in _ESTIMATES.items():
            estimate = getattr(figures, name)
            ends = contrasted(without_residue(estimate.low, 1), without_residue(estimate.high, 1))
            interval = "" if math.isnan(estimate.low) else " to ".join(ends)
            rows.append((title, figure_text(estimate.value), interval))
        header = "figure", "value", f"{level_text(self.confidence)} interval"
        return Summary([], header, rows, text_columns=header[:1])

    def rates_tables(self) -> list[Summary]:
        """Return a table for each threshold, with a line for all the rows and for each group."""
        header = "group", "selected", "false-positive rate", "false-negative rate"
        tables, level = [], level_text(self.confidence)
        for threshold, whole in self.rates.items():
            named = [(str(name), self.groups[name].rates[threshold]) for name in self._names]
            rows = [(name, *x.texts(intervals=True)) for name, x in [("(all)", whole), *named]]
            lines = [f"Rates with {whole.rule}, each with its own {level} interval."]
            tables.append(Summary(lines, header, rows, text_columns=header[:1]))
        return tables

    def measures_table(self) -> Summary:
        """Return each error beside a calibrated forecaster's."""
        limit = f"{level_text(self.confidence)} limit"
        header, rows = ("measure", "observed", "if calibrated", limit, "p"), []
        for measure in self.comparisons.values():
            figures = measure.observed, measure.typical, measure.limit
            cells = (f"{without_residue(figure, max(*figures, 1e-3)):.3g}" for figure in figures)
            rows.append((measure.label, *cells, f"{measure.p_value:.2g}"))
        footer = [f"{self.decomposition}.", f"{self.regret}."]
        return Summary([], header, rows, footer, text_columns=header[:1])

    def _cells(self) -> dict[str, str]:
        found, headings = self.performance, ("forecast", "outcome", "slope", "cutoff error")
        figures = found.mean_forecast, found.base_rate.value, found.slope.value, self.cutoff.error
        return dict(zip(headings, map(figure_text, figures), strict=True))

    def _shows(self, name: str) -> bool:
        return significance.is_significant(self.comparisons[name].p_value, self.confidence)

    def _verdict(self) -> list[str]:
        if self._is_fitted:
            lead = "No group shows that a score means a different risk in it."
            if all(each.too_small or each.rows == self.rows for each in self.groups.values()):
                lead = "Undecided: no group has enough rows or clusters to set beside the others."
            return [
                "A score does not mean the same risk in every group." if self.flagged else lead,
                f"The risks were fitted to these same {self._size()}, so the overall figures are in"
                " sample, and only the groups are tested.",
            ]
        groups = f"{self.group_count:,} groups" if self.group_count > 1 else ""
        lines = [self._lead("forecasts", groups)]
        if not self.miscalibrated:
            if not self.too_small and (unseen := self.comparisons["cutoff_error"].limit):
                lines.append(f"A cutoff error under about {unseen:.2g} could go unseen.")
        elif (faults := self._faults()) or self.ranges:
            lines += [f"They are {faults}."] if faults else []
            lines += map(_range_text, self.ranges)
            if not self._shows("binned_ece"):
                lines.append(f"The {self.comparisons['binned_ece'].label} does not show this.")
        else:
            shown = "; ".join(x.label for name, x in self.comparisons.items() if self._shows(name))
            lines.append(f"No one range stands out. It shows in: {shown or 'all together'}.")
        return lines

    def how(self, subject: str) -> str:
        """Say how the forecasts for a `subject` are wrong: as a whole, or in their worst range."""
        if (faults := self._faults()) or not self.ranges:
            return f"For {subject}, the forecasts are {faults or 'wrong, in no one range'}."
        return _range_text(max(self.ranges, key=lambda x: x.error), f"For {subject}, forecasts")

    def _rates_lines(self, threshold: float) -> list[str]:
        """Give the rates of all the rows, and of the two largest groups of each column.

        Groups that were chosen for their rates would exaggerate the difference.
        """
        errors = "the false-positive rate is {}, and the false-negative rate {}."
        selected, *rates = self.rates[threshold].texts()
        rule, columns = self.rates[threshold].rule, defaultdict(list)
        lines = [f"With {rule}, {selected} of cases are selected: {errors.format(*rates)}"]
        for name in sorted(self._names, key=lambda name: -self.groups[name].rows):
            columns[str(name).split("=")[0] if "=" in str(name) else None].append(name)
        for one, other, *_ in (names for names in columns.values() if len(names) > 1):
            texts = (self.groups[name].rates[threshold].texts()[1:] for name in (one, other))
            both = map(" against ".join, zip(*texts, strict=True))
            lines.append(f"For {one} against {other}, {errors.format(*both)}")
        return lines

    def _usefulness(self) -> list[str]:
        lines = [line for threshold in self.rates for line in self._rates_lines(threshold)]
        lines += self._skill(self.decomposition.uncertainty)
        return lines if self.agent is None else [*lines, *self.agent.conclusion()]


def _range_text(found: Cutoff, subject: str = "Forecasts") -> str:
    """Return a sentence on one range of forecasts that is wrong."""
    low, high = contrasted(found.low, found.high)
    forecast, frequency = contrasted(found.forecast, found.frequency)
    where = f"of {low}" if low == high else f"from {low} to {high}"
    way = "over" if found.forecast > found.frequency else "under"
    means = f"they average {forecast}, and their outcomes {frequency}"
    if found.low == found.high:
        means = f"their outcomes average {frequency}"
    return f"{subject} {where} ({100 * found.mass:.3g}% of rows) {way}-predict: {means}."


def figure_text(number: float) -> str:
    """Show three digits, and words for what is not a finite number."""
    if not math.isfinite(number):
        return "undefined" if math.isnan(number) else "infinite"
    return f"{without_residue(number, 1):.3g}"


def listed(names: Sequence[Any]) -> str:
    """Return the first few names, and how many more there are."""
    more = [f"{len(names) - MAX_NAMED:,} more"] if len(names) > MAX_NAMED else []
    return joined([*map(str, names[:MAX_NAMED]), *more]) if names else ""

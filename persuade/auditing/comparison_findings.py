"""What a comparison of forecasters finds, as figures and in words."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations, groupby
from typing import Any

from persuade.auditing.findings import listed
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.metrics.measures import Decomposition
from persuade.results import AsDict, FrozenDict, data_frame
from persuade.stats.estimates import Estimate
from persuade.text import Printable, Summary, counted, joined, level_text, without_residue

#: A sentence names at most this many runs of thresholds.
_MAX_RUNS = 3


@dataclass(frozen=True)
class Standing(AsDict):
    """One forecaster's own figures, on the rows that all the forecasters have.

    Attributes
    ----------
    decomposition : Decomposition
        Its Brier score, and the parts of that.
    recalibrated : float
        Its Brier score after isotonic recalibration, in sample. New rows would score worse.
    missing : int
        How many of the given rows it has no forecast for.
    cost : int
        How many of those only it lacks, so that leaving it out would bring them back.
    """

    decomposition: Decomposition
    recalibrated: float
    missing: int
    cost: int


@dataclass(frozen=True)
class Pair(AsDict):
    """Forecaster `a` against forecaster `b`. Each interval holds by itself.

    Attributes
    ----------
    a, b : str
    gap : Estimate
        The informativeness gap: the most that anyone gains by believing `a` instead of `b`. Its
        value is too high on average, and its interval allows for the search over thresholds.
    threshold : float or None
    ties : str or None
        Who gains that on these rows, as in `persuade.metrics.Gap`.
    brier : Estimate
        The Brier score of `a` less that of `b`. Below 0, `a` is the better.
    value : Estimate or None
        The agent's value from `a` less that from `b`, if there is an agent.
    """

    a: str
    b: str
    gap: Estimate
    threshold: float | None
    ties: str | None
    brier: Estimate
    value: Estimate | None


@dataclass(frozen=True)
class Lead(AsDict):
    """A run of the thresholds that were tried, and who is best on it.

    These findings hold together, over all the thresholds and all the forecasters, and whatever is
    done on a forecast that equals the threshold.

    Attributes
    ----------
    low, high : float
        The first and the last threshold of the run.
    best : str or None
        Who beats every other at each of them by more than chance. None if the rows cannot tell.
    contenders : tuple of str
        Who may be best. Each of the rest is beaten by more than chance, at each threshold.
    """

    low: float
    high: float
    best: str | None
    contenders: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class AgentComparison(AsDict):
    """The forecasters' worth to one agent, for each case and in the agent's own units.

    Attributes
    ----------
    values : dict of Estimate
        The agent's mean payoff from believing each forecaster. To tell two apart, use the paired
        interval in `Pair.value`, which is narrower.
    baselines : dict of Estimate
        The same from always taking one action: the first, the last, and the best on these rows.
    over_baselines : dict of dict of Estimate
        By forecaster and then baseline, the paired difference of the two.
    thresholds : ndarray
        Where the agent changes its action.
    has_payoffs : bool
        False for an agent given as a threshold t, who gets 1 - t or -t by acting and 0 otherwise.
    ties : {"act", "pass"}
        What it does on a forecast that equals a threshold.
    tied_rows : dict of int
        How many of each forecaster's forecasts do.
    values_with_other_ties : dict of float
        Each forecaster's value under the other rule.
    ranking : tuple of str
    """

    values: FrozenDict[str, Estimate]
    baselines: FrozenDict[str, Estimate]
    over_baselines: FrozenDict[str, FrozenDict[str, Estimate]]
    thresholds: Floats
    has_payoffs: bool
    ties: str
    tied_rows: FrozenDict[str, int]
    values_with_other_ties: FrozenDict[str, float]

    @property
    def ranking(self) -> tuple[str, ...]:
        """The forecasters, from the most valuable on these rows to the least."""
        return tuple(sorted(self.values, key=lambda name: -self.values[name].value))


@dataclass(frozen=True, eq=False)
class ComparisonCurves(AsDict):
    """Each forecaster's worth to an agent with each threshold t.

    Attributes
    ----------
    thresholds : ndarray
        Rising. One that some forecast equals comes twice: acting on that forecast, then passing.
    murphy : dict of ndarray
        The mean loss, at 2 t for acting on outcome 0 and 2 (1 - t) for passing on outcome 1. The
        area under a curve is the Brier score, and a gap is the most that one falls below another.
    net_benefit : dict of ndarray
        True positives less t / (1 - t) times false positives, as shares of all the cases.
    acting : dict of ndarray
        The share of the cases that are acted on.
    """

    thresholds: Floats
    murphy: FrozenDict[str, Floats]
    net_benefit: FrozenDict[str, Floats]
    acting: FrozenDict[str, Floats]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Printable, AsDict):
    """Several forecasters on the same outcomes. Get one from `persuade.compare`.

    Attributes
    ----------
    forecasters : dict of Standing
        By name, in the order given.
    pairs : dict of Pair
        By two names, in either order: ``pairs["model", "physician"]``.
    leads : tuple of Lead
        Who is best at which thresholds, and where the rows cannot tell.
    agent : AgentComparison or None
    curves : ComparisonCurves
    rows, rows_given : int
        How many rows were used, and how many there were.
    clusters : int or None
        How many clusters those rows are in.
    base_rate, confidence : float
    notes : tuple of str
        Sentences that qualify the findings.
    ranking : tuple of str
    best : str or None

    Examples
    --------
    >>> import persuade
    >>> outcomes = [0, 1] * 50
    >>> result = persuade.compare(outcomes, {"sharp": [0.1, 0.9] * 50, "flat": [0.5] * 100}, 0.3)
    >>> result.best, round(result.pairs["sharp", "flat"].value.value, 9)
    ('sharp', 0.15)
    """

    forecasters: FrozenDict[str, Standing]
    pairs: FrozenDict[tuple[str, str], Pair]
    leads: tuple[Lead, ...]
    agent: AgentComparison | None
    curves: ComparisonCurves
    rows: int
    rows_given: int
    clusters: int | None
    base_rate: float
    confidence: float
    notes: tuple[str, ...]

    @property
    def ranking(self) -> tuple[str, ...]:
        """The forecasters from best to worst on these rows: for the agent, or by Brier score."""
        if self.agent is not None:
            return self.agent.ranking
        scores = {name: each.decomposition.score for name, each in self.forecasters.items()}
        return tuple(sorted(scores, key=scores.__getitem__))

    @property
    def best(self) -> str | None:
        """The first of `ranking`, if it beats each of the others by more than chance."""
        first, *others = self.ranking
        return first if all(self.advantage(first, other).low > 0 for other in others) else None

    def advantage(self, a: str, b: str) -> Estimate:
        """Return how much better `a` is than `b`, by the measure of `ranking`.

        Parameters
        ----------
        a, b : str
            The names of two forecasters.

        Returns
        -------
        Estimate
        """
        if (a, b) not in self.pairs:
            names = list(self.forecasters)
            raise PersuadeError(f"a and b must be two of {names}, but are {a!r} and {b!r}")
        return self.pairs[a, b].value or -self.pairs[a, b].brier

    def to_dict(self) -> dict[str, Any]:
        """Return the findings as plain data. The pairs become a list."""
        data = super().to_dict()
        data["pairs"] = list(data["pairs"].values())
        return {"best": self.best, "ranking": list(self.ranking)} | data

    def to_frame(self) -> Any:
        """Return a pandas table with a row for each forecaster, in the order of `ranking`.

        Returns
        -------
        pandas.DataFrame
        """
        rows = {}
        for name in self.ranking:
            figures = self.forecasters[name].to_dict()
            parts = figures.pop("decomposition")
            value = {} if self.agent is None else self.agent.values[name].to_dict()
            rows[name] = {**value, "brier": parts.pop("score"), **parts, **figures}
        columns = {key: [row[key] for row in rows.values()] for key in rows[name]}
        return data_frame({"forecaster": self.ranking, **columns}).set_index("forecaster")

    def summary(self) -> Summary:
        """Return what it prints as."""
        tables = [*([value_table(self)] if self.agent else []), brier_table(self)]
        note = "The recalibrated Brier score is in sample, and keeps the forecasts in their order."
        return Summary(_conclusion(self), more=[*tables, Summary([note, *self.notes])])


def _conclusion(result: Comparison) -> list[str]:
    """Return the one sentence to act on, and then those that support it."""
    (first, second, *others), places, agent = result.ranking, _places(result), result.agent
    unknown, level = places.pop(None, None), f"{level_text(result.confidence)} interval"
    leaders = "; ".join(f"{name!r} is the best {where}" for name, where in places.items())
    if agent is None:
        varies = f"The choice depends on your threshold: {leaders}."
        lines = [varies if len(places) > 1 else _without_agent(result, places)]
    else:
        lead = result.advantage(first, second)
        margin = f"{lead.value:.3g} a case"
        if not agent.has_payoffs:
            scale = 1000 / (1 - float(agent.thresholds[0]))
            lead = Estimate(scale * lead.value, scale * lead.low, scale * lead.high)
            margin = f"the worth of {lead.value:.3g} true positives in every 1,000 cases"
        found = leaders or "the rows show no best forecaster at any"
        rival = f"{second!r}, the next best," if others else repr(second)
        lines = [_for_agent(result, agent)]
        lines.append(f"{first!r} leads {rival} by {margin} ({level} {_ends(lead)}).")
        lines.append(f"Allowing for a search over all thresholds, {found}.")
    if leaders and unknown:
        # Or this would seem to deny the headline, which tests the agent's own threshold alone.
        lines.append(f"{'That search' if agent else 'The rows'} cannot tell who is best {unknown}.")
    there, back = result.pairs[first, second].gap, result.pairs[second, first].gap
    lines.append(
        f"With payoffs scaled to 1, the most that anyone gains by believing {first!r} instead of"
        f" {second!r} is {there.value:.3g} a case on these rows ({level} {_ends(there)}), and the"
        f" other way {back.value:.3g} ({_ends(back)})."
    )
    units = counted(result.rows) + (f" in {result.clusters:,} clusters" if result.clusters else "")
    return [*lines, f"Intervals are approximate, from {units}, taken to be independent."]


def _without_agent(result: Comparison, places: dict[Any, str]) -> str:
    """Return the headline, if at most one forecaster is the best at any threshold."""
    if (name := next(iter(places), result.best)) is None:
        return (
            f"These rows do not show which forecaster to use: {result.ranking[0]!r} has the lowest"
            f" Brier score, but not by more than chance against {_close_rivals(result)}."
        )
    is_beaten = any(pair.gap.low for pair in result.pairs.values() if pair.b == name)
    is_beaten |= any(name not in lead.contenders for lead in result.leads)
    if where := places.get(name):
        if is_beaten:
            return f"Use {name!r} {where}, where it is the best; at some others it is beaten."
        return f"Use {name!r}: it is the best {where}, and is not shown to be beaten at any other."
    doubt = "the rows show no best forecaster at any one threshold"
    return (
        f"If your threshold is not known, use {name!r}: its Brier score is the lowest by more than"
        f" chance, though {'at some thresholds it is beaten' if is_beaten else doubt}."
    )


def _for_agent(result: Comparison, agent: AgentComparison) -> str:
    first, *others = result.ranking
    who = "For this agent" if agent.has_payoffs else f"At a threshold of {agent.thresholds[0]:g}"
    baseline = max(agent.baselines, key=lambda name: agent.baselines[name].value)
    if all(over[baseline].high < 0 for over in agent.over_baselines.values()):
        return f"{who}, use none of these forecasters: it is better to {baseline}."
    if unbeaten := [name for name, over in agent.over_baselines[first].items() if over.low <= 0]:
        return (
            f"{who}, even the leading forecaster, {first!r}, is not shown to be worth using: it may"
            f" be as good to {baseline if baseline in unbeaten else unbeaten[0]}."
        )
    if result.best is None:
        return f"{who}, use {first!r}, though the rows cannot tell it from {_close_rivals(result)}."
    rivals = repr(others[0]) if len(others) == 1 else "each of the others"
    proviso, otherwise = "", agent.values_with_other_ties
    lead = otherwise[first] - max(otherwise[name] for name in others)
    if lead < result.advantage(first, others[0]).value / 2:  # most of it rests on the ties
        proviso = f", provided that you {agent.ties} on forecasts equal to the threshold"
    return f"{who}, use {first!r}: it beats {rivals} by more than chance{proviso}."


def _close_rivals(result: Comparison) -> str:
    first, *others = result.ranking
    return listed([repr(other) for other in others if result.advantage(first, other).low <= 0])


def _places(result: Comparison) -> dict[str | None, str]:
    """Name the runs of thresholds at which each is the best, or the widest if they are many."""
    runs, places = defaultdict(list), {}
    for best, neighbours in groupby(result.leads, lambda lead: lead.best):
        leads = list(neighbours)
        runs[best].append((leads[0].low, leads[-1].high))
    for best, every in runs.items():
        widest = sorted(every, key=lambda run: run[0] - run[1])[:_MAX_RUNS]
        texts = [_run(*run) for run in every if run in widest]
        texts += ["some others"] if len(widest) < len(every) else []
        noun = "thresholds" if every[0][0] < every[-1][1] else "threshold"
        places[best] = f"at {noun} {joined(texts)}"
    return places


def _run(low: float, high: float) -> str:
    return f"{low:.6g} to {high:.6g}" if low < high else f"{low:.6g}"


def _ends(estimate: Estimate) -> str:
    return f"{estimate.low:.3g} to {estimate.high:.3g}"


def _cell(estimate: Estimate) -> str:
    value = without_residue(estimate.value, estimate.high - estimate.low)
    return f"{value:.3g} ({_ends(estimate)})"


def brier_table(result: Comparison) -> Summary:
    """Return each forecaster's Brier score and its parts."""
    header = ("forecaster", "Brier", "miscalibration", "discrimination", "recalibrated")
    rows = []
    for name in result.ranking:
        standing = result.forecasters[name]
        parts = standing.decomposition
        figures = parts.score, parts.miscalibration, parts.discrimination, standing.recalibrated
        rows.append((name, *(f"{without_residue(x, parts.score):.4g}" for x in figures)))
    footer = [f"Always forecasting the base rate scores {parts.uncertainty:.4g}. Lower is better."]
    return Summary([], header, rows, footer, header[:1])


def value_table(result: Comparison) -> Summary:
    """Return the agent's value from each forecaster and baseline, and what the leader adds."""
    agent, first = result.agent, result.ranking[0]
    assert agent is not None
    behind = {name: _cell(result.advantage(first, name)) for name in result.ranking[1:]}
    rows = [(name, _cell(agent.values[name]), behind.get(name, "")) for name in result.ranking]
    rows += [
        (f"({name})", _cell(value), _cell(agent.over_baselines[first][name]))
        for name, value in agent.baselines.items()
    ]
    units = "Values are the agent's mean payoff for each case."
    if not agent.has_payoffs:
        t = float(agent.thresholds[0])
        units = f"Values are means: acting gains {1 - t:g} on outcome 1, and loses {t:g} on 0."
    header = ("forecaster", "value", "behind the leader")
    return Summary([], header, rows, [units], header)


def lead_table(result: Comparison) -> Summary:
    """Return who is best on each run of thresholds."""
    rows = []
    for lead in result.leads:
        rivals = [name for name in result.ranking if name in lead.contenders]
        doubt = f"cannot tell: {listed(rivals)}" if len(rivals) > 1 else f"probably {rivals[0]}"
        rows.append((_run(lead.low, lead.high), f"({doubt})" if lead.best is None else lead.best))
    header = ("thresholds", "best")
    return Summary([], header, rows, text_columns=header)


def gap_table(result: Comparison) -> Summary:
    """Return the informativeness gap of each pair, both ways, with the leader's pairs first."""
    rows = []
    for first, second in combinations(result.ranking, 2):
        for pair in result.pairs[first, second], result.pairs[second, first]:
            threshold = "" if pair.threshold is None else f"{pair.threshold:.6g}"
            rows.append((pair.a, pair.b, _cell(pair.gap), threshold))
    header = ("believing", "instead of", "gains at most", "at threshold")
    return Summary([], header, rows, text_columns=header[:3])

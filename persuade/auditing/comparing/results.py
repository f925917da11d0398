"""What a comparison of forecasters finds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from persuade.auditing.comparing import sentences
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.results import AsDict, FrozenDict, StaysFrozen, data_frame
from persuade.stats.paired import Estimate
from persuade.stats.results import Decomposition
from persuade.text import Printable, Summary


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
class Comparison(Printable, StaysFrozen):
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
        return {
            "best": self.best,
            "ranking": list(self.ranking),
            "forecasters": {name: each.to_dict() for name, each in self.forecasters.items()},
            "pairs": [pair.to_dict() for pair in self.pairs.values()],
            "leads": [lead.to_dict() for lead in self.leads],
            "agent": self.agent and self.agent.to_dict(),
            "curves": self.curves.to_dict(),
            **{name: getattr(self, name) for name in _PLAIN_FIELDS},
            "notes": list(self.notes),
        }

    def to_frame(self) -> Any:
        """Return a pandas table with a row for each forecaster, in the order of `ranking`.

        Returns
        -------
        pandas.DataFrame
        """

        def row(name: str) -> dict[str, float]:
            figures = self.forecasters[name].to_dict()
            parts = figures.pop("decomposition")
            value = {} if self.agent is None else self.agent.values[name].to_dict()
            return {**value, "brier": parts.pop("score"), **parts, **figures}

        rows = [row(name) for name in self.ranking]
        columns = {key: [each[key] for each in rows] for key in rows[0]}
        return data_frame({"forecaster": self.ranking, **columns}).set_index("forecaster")

    def summary(self) -> Summary:
        """Return what it prints as."""
        return sentences.summary(self)


_PLAIN_FIELDS = ("rows", "rows_given", "clusters", "base_rate", "confidence")

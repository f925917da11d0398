"""The maps from a score to a probability, and the cross-validation that chooses one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from persuade import checks as check
from persuade.checks import Bools, Floats, Seed, sums
from persuade.data.counts import isotonic
from persuade.data.labels import Labels
from persuade.errors import PersuadeError, Setting
from persuade.results import AsDict, plain
from persuade.stats.dependence import find_dependence
from persuade.stats.estimates import LEAST_PROBABILITY, Units, log_odds, logistic_regression
from persuade.stats.sample import Edges, FrequencyTable, Sample
from persuade.text import Printable, Summary, level_text
from persuade.tolerances import MIN_GROUP_ROWS

#: The methods, simplest first.
METHODS = ("none", "logistic", "isotonic")

#: Each end of an isotonic fit gets this many rows of the unlikely outcome. Otherwise the lowest
#: scores would usually be given a probability of exactly 0, and the highest exactly 1.
_ROWS_AT_ENDS = 0.5

#: With fewer clusters, or fewer rows of the rarer outcome, a mean is too far from normal.
_FEW = 30

#: With five folds a nested choice costs 16 fits, and each held-out fit sees 80% of the rows.
FOLDS = 5

#: The reliability table shows the rows by tenths.
_BINS = 10

#: Each fold needs two independent units, or its share of the standard error means nothing.
_FEWEST_UNITS = 2 * FOLDS

#: Sums and differences of larger scores could overflow.
_LARGEST_SCORE = 1e290

#: If more than this share of the scores are in [0, 1], the others are probably mistakes.
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class IdentityMap:
    """Leaves probabilities as they are."""

    method: ClassVar[str] = "none"

    def __call__(self, scores: Floats) -> Floats:
        """Return a copy of `scores`."""
        return scores.copy()


@dataclass(frozen=True)
class LogisticMap:
    """Log odds of ``intercept + slope * x``, where x is a score or a probability's log odds."""

    method: ClassVar[str] = "logistic"
    intercept: float
    slope: float
    of_log_odds: bool

    @classmethod
    def fitted(cls, table: FrequencyTable, of_log_odds: bool) -> LogisticMap:
        """Fit the map by Platt's method, which is finite even if scores separate the outcomes."""
        # As in Laplace's rule of succession, each outcome counts as slightly uncertain.
        ones = table.rows * table.base_rate
        low, high = 1 / (table.rows - ones + 2), (ones + 1) / (ones + 2)
        positives = low * table.masses + (high - low) * table.positives
        x = log_odds(table.forecasts) if of_log_odds else table.forecasts
        centre, width = float(x[len(x) // 2]), float(x[-1] - x[0]) or 1.0
        columns = np.column_stack([np.ones(len(x)), (x - centre) / width])
        fit = logistic_regression(columns, positives, table.masses)
        if fit is None:  # the scores are all alike, so there is no slope to learn
            return cls(float(logit(positives.sum() / table.total)), 0.0, of_log_odds)
        at_centre, slope = (fit[0] / [1, width]).tolist()  # from the coefficients
        return cls(at_centre - slope * centre, slope, of_log_odds)

    def __call__(self, scores: Floats) -> Floats:
        """Return the probability of each score."""
        x = log_odds(scores) if self.of_log_odds else scores
        with np.errstate(over="ignore"):  # infinite log odds give the right limit
            return np.asarray(expit(self.intercept + self.slope * x))


@dataclass(frozen=True, eq=False)
class IsotonicMap:
    """A non-decreasing curve. It is linear between its points, and flat beyond them."""

    method: ClassVar[str] = "isotonic"
    scores: Floats
    probabilities: Floats

    @classmethod
    def fitted(cls, table: FrequencyTable) -> IsotonicMap:
        """Fit isotonic steps, and join them by ramps so that fewer scores are tied."""
        extra = _ROWS_AT_ENDS * table.total / table.rows
        masses, positives = table.masses.copy(), table.positives.copy()
        positives[0] += extra
        masses[0] += extra
        masses[-1] += extra
        starts = isotonic(masses, positives)
        levels = np.add.reduceat(positives, starts) / np.add.reduceat(masses, starts)
        levels = np.maximum.accumulate(levels)  # sums can fall by a rounding error
        # A jump of d is located to within about 1 / d**2 rows, so its ramp reaches that far into
        # each block, but never past the middle. A sharp jump thus stays sharp.
        with np.errstate(divide="ignore", over="ignore"):
            reach = np.diff(levels, prepend=levels[0], append=levels[-1]) ** -2.0
        sizes, ranks = np.add.reduceat(table.counts, starts), table.counts.cumsum()
        low = sizes.cumsum() - sizes + np.minimum(reach[:-1], sizes / 2)
        high = sizes.cumsum() - np.minimum(reach[1:], sizes / 2)
        entries = np.unique(ranks.searchsorted(np.append(low, high)))
        blocks = starts.searchsorted(entries, side="right") - 1
        return cls(check.frozen(table.forecasts[entries]), check.frozen(levels[blocks]))

    def __call__(self, scores: Floats) -> Floats:
        """Return the probability of each score."""
        return np.asarray(np.interp(scores, self.scores, self.probabilities))


ProbabilityMap: TypeAlias = IdentityMap | LogisticMap | IsotonicMap


@dataclass(frozen=True)
class Candidate(AsDict):
    """How one method of recalibration did on held-out rows.

    Attributes
    ----------
    method : str
        ``"none"``, ``"logistic"`` or ``"isotonic"``; or ``"base rate"``, which stands in for
        ``"none"`` when the scores are not probabilities.
    brier, log_loss : float
        For the log loss, probabilities are kept 1e-6 from 0 and 1.
    gain : float
        How much lower its Brier score is than the first candidate's.
    interval : tuple of float
        A confidence interval for that gain.

    Examples
    --------
    >>> import persuade
    >>> fitted = persuade.Recalibrator().fit([0.9] * 100, [0, 1] * 50)
    >>> round(fitted.validation_.candidates[0].brier, 2)
    0.41
    """

    method: str
    brier: float
    log_loss: float
    gain: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class ScoreBin:
    """Rows with neighbouring scores, and the means of their score, held-out result and outcome."""

    rows: int
    score: float
    recalibrated: float
    outcome: float


@dataclass(frozen=True, repr=False)
class CrossValidation(AsDict, Printable):
    """The method that a `Recalibrator` chose, and what it gained on held-out rows.

    Attributes
    ----------
    method : str
    gain : float
        The fall in Brier score. Each row was held out of both the choice and the fit, so this can
        be less than the best candidate's gain. It is 0 if the forecasts were left alone.
    interval : tuple of float
        For the gain on new rows like these, by Student's t.
    confidence : float
    candidates : tuple of Candidate
        The first is what gains are measured from.
    bins : tuple
        About a tenth of the rows each: `rows`, and the mean `score`, `recalibrated` and `outcome`.
    rows, events : int
        The rows that had weight, and those of them with outcome 1.
    clusters : int or None
    folds : int

    Examples
    --------
    >>> import persuade
    >>> found = persuade.Recalibrator().fit([0.9] * 1000, [0, 1] * 500).validation_
    >>> found.method, round(found.gain, 2)
    ('logistic', 0.16)
    """

    method: str
    gain: float
    interval: tuple[float, float]
    confidence: float
    candidates: tuple[Candidate, ...]
    bins: tuple[ScoreBin, ...]
    rows: int
    events: int
    clusters: int | None
    folds: int

    @property
    def of_probabilities(self) -> bool:
        """Whether the scores were read as probabilities."""
        return self.candidates[0].method == "none"

    def summary(self, name: str | None = None) -> Summary:
        """Return what it prints as, for the forecaster of this `name`."""
        header = ("method", "Brier", "log loss", "gain", f"{level_text(self.confidence)} interval")
        rows = [[x.method, f"{x.brier:.4g}", f"{x.log_loss:.4g}", "", ""] for x in self.candidates]
        for row, each in zip(rows[1:], self.candidates[1:], strict=True):
            row[3:] = f"{each.gain:.2g}", interval_text(each.interval)
        units = f"{self.rows:,} rows" if self.clusters is None else f"{self.clusters:,} clusters"
        basis = [
            f"This takes the {units} as independent, and new rows to be like them. They were held"
            f" out at random, in {self.folds} folds."
        ]
        if min(self.events, self.rows - self.events, self.clusters or _FEW) < _FEW:
            basis.append(f"With under {_FEW} clusters, or rows of an outcome, intervals are rough.")
        subject = "the forecasts" if self.of_probabilities else "the scores"
        lines = self._finding(subject if name is None else f"{subject} in {name!r}")
        return Summary(lines, header, rows, basis, header[:1])

    def _finding(self, subject: str) -> list[str]:
        if self.method == "none":
            lead = f"No recalibration was applied to {subject}."
            if any(each.interval[0] > 0 for each in self.candidates):
                return [lead, "Another method did better on held-out rows."]
            doubt = "That does not show that the forecasts are calibrated."
            return [lead, f"No method did clearly better on held-out rows. {doubt}"]
        (low, high), start = self.interval, self.candidates[0].brier
        than = "" if self.of_probabilities else " than the base rate"
        effect = f"{'better' if self.gain > 0 else 'worse'}{than} on held-out rows"
        if low <= 0 <= high:
            effect = f"no better{than} on held-out rows, beyond what chance could give"
        return [
            f"{self.method.capitalize()} recalibration of {subject} did {effect}.",
            f"The Brier score went from {start:.4g} to {start - self.gain:.4g}: a gain of"
            f" {self.gain:.2g}, with a {level_text(self.confidence)} interval from"
            f" {interval_text(self.interval)}.",
        ]


def interval_text(interval: tuple[float, float]) -> str:
    """Return an interval with the two digits that its width justifies."""
    return f"{interval[0]:.2g} to {interval[1]:.2g}"


class Folds:
    """Rows dealt at random into folds, with each cluster whole.

    The sample's forecasts are the scores, and every row has some weight.
    """

    def __init__(self, sample: Sample, of_probabilities: bool, rng: np.random.Generator) -> None:
        self.sample, self.of_probabilities, clusters = sample, of_probabilities, sample.clusters
        if clusters is not None:
            # Clusters are numbered by their first rows, so that renaming them changes nothing.
            order = np.unique(clusters.codes, return_index=True)[1].argsort()
            clusters = Labels(order.argsort()[clusters.codes], clusters.names[order])
        self.units = Units.of(len(sample), sample.weights, clusters)
        self.folds = self.units.dealt(FOLDS, rng)

    def fitted(self, without: Sequence[int] = ()) -> list[ProbabilityMap]:
        """Fit each of `METHODS` to all but some folds. Scores are left alone as the base rate."""
        sample, kept = self.sample, ~np.isin(self.folds, without)
        columns = sample.counts, sample.masses, sample.positives
        # The scores were sorted once, for `entries`, and no fit sorts them again.
        totals = np.array([sums(sample.entries, kept * column) for column in columns])
        counts, masses, positives = totals[:, seen := totals[0] > 0]
        table = FrequencyTable(sample.table.forecasts[seen], counts, masses, positives)
        flat = IsotonicMap(np.zeros(1), np.array([table.base_rate]))
        alone = IdentityMap() if self.of_probabilities else flat
        return [alone, LogisticMap.fitted(table, self.of_probabilities), IsotonicMap.fitted(table)]

    def validate(self, methods: Sequence[str], confidence: float, progress: Any) -> CrossValidation:
        """Choose among `methods`, which are in the order of `METHODS`, and score them all."""
        sample, singles = self.sample, list(combinations(range(FOLDS), 1))
        pairs = list(combinations(range(FOLDS), 2)) if len(methods) > 1 else []
        maps = {}
        for done, without in enumerate([*singles, *pairs], 1):
            maps[without] = self.fitted(without)
            if progress is not None:
                progress(len(sample) * done // len(singles + pairs), len(sample))

        def held_out(*also: int) -> Floats:
            """Return each method's probabilities, from fits without the row's fold or `also`."""
            found = np.zeros((len(METHODS), len(sample)))
            for fold in set(range(FOLDS)) - set(also):
                rows = np.flatnonzero(self.folds == fold)
                scores = sample.forecasts[rows]
                found[:, rows] = [each(scores) for each in maps[tuple(sorted({fold, *also}))]]
            return found

        probabilities, allowed = held_out(), [METHODS.index(method) for method in methods]
        chosen = self._choice(probabilities, allowed, self.folds >= 0)
        # The best of three looks better than it is. So each fold is scored on a choice that was
        # made without it.
        nested = probabilities[chosen].copy()
        if pairs and METHODS[chosen] != "none":
            for fold in range(FOLDS):
                rows = self.folds == fold
                nested[rows] = probabilities[self._choice(held_out(fold), allowed, ~rows), rows]
        names = ("none" if self.of_probabilities else "base rate", *METHODS[1:])
        overall = self._scored(METHODS[chosen], nested, probabilities[0], confidence)
        candidates = tuple(
            self._scored(name, each, probabilities[0], confidence)
            for name, each in zip(names, probabilities, strict=True)
        )
        # When the choice is close, some folds leave their rows alone. The nested interval is then
        # too low and too narrow for the map that was chosen, so it is widened to hold that map's.
        ends = *overall.interval, *candidates[chosen].interval
        return CrossValidation(
            method=overall.method,
            gain=overall.gain,
            interval=(min(ends), max(ends)),
            confidence=confidence,
            candidates=candidates,
            bins=self._bins(nested),
            rows=len(sample),
            events=int(sample.outcomes.sum()),
            clusters=None if sample.clusters is None else len(sample.clusters),
            folds=FOLDS,
        )

    def _choice(self, probabilities: Floats, allowed: Sequence[int], rows: Bools) -> int:
        """Return the simplest method whose Brier score is within a standard error of the best."""
        # The other rows get no weight, which is quicker than leaving them out.
        units = Units.of(len(rows), self.units.shares * rows, self.units.clusters)
        losses = {method: (probabilities[method] - self.sample.outcomes) ** 2 for method in allowed}
        best = min(losses.values(), key=lambda each: float(units.shares @ each))

        def is_close(method: int) -> bool:
            excess, variance = units.mean_and_variance(losses[method] - best)
            return excess <= math.sqrt(variance)

        return next(filter(is_close, allowed))

    def _scored(self, method: str, found: Floats, baseline: Floats, confidence: float) -> Candidate:
        y, shares = self.sample.outcomes, self.units.shares
        gain = self.units.interval((baseline - y) ** 2 - (found - y) ** 2, confidence)
        chances = np.where(y == 1, found, 1 - found).clip(LEAST_PROBABILITY)
        brier, log_loss = float(shares @ (found - y) ** 2), float(shares @ -np.log(chances))
        return Candidate(method, brier, log_loss, gain.value, (gain.low, gain.high))

    def _bins(self, recalibrated: Floats) -> tuple[ScoreBin, ...]:
        """Return the rows by tenths. A bin so small that it shows outcomes joins a neighbour."""
        sample, starts = self.sample, [0]
        bins = Edges.of_bins(_BINS, "mass", sample.table).bins(sample.forecasts)
        before = np.append(0, np.bincount(bins).cumsum())
        for start, rows in enumerate(before):
            if min(rows - before[starts[-1]], len(sample) - rows) >= MIN_GROUP_ROWS:
                starts.append(start)
        bins = np.digitize(bins, starts[1:])
        means = (
            (sums(bins, sample.masses * column) / sums(bins, sample.masses)).tolist()
            for column in (sample.forecasts, recalibrated, sample.outcomes)
        )
        return tuple(map(ScoreBin, np.bincount(bins).tolist(), *means))


@dataclass(eq=False, repr=False)
class Recalibrator(Printable):
    """Turn forecasts of a yes-or-no outcome, or any scores, into calibrated probabilities.

    Parameters
    ----------
    method : {"auto", "none", "logistic", "isotonic"}, default "auto"
        ``"auto"`` cross-validates the other three, and takes the simplest whose Brier score is
        within one standard error of the best.
    confidence : float, default 0.95
        For the interval of the gain.
    scores : {"auto", "probabilities", "any"}, default "auto"
        What the scores are. ``"auto"`` takes them as probabilities if all are in [0, 1]. Logistic
        recalibration is linear in the log odds of a probability, and in any other score itself.
    rng : int or numpy.random.Generator, default 0
        Deals the rows into folds.

    Attributes
    ----------
    method_ : str
    validation_ : CrossValidation
        Its held-out `gain` and `interval`, and the scores of every method.

    Notes
    -----
    Logistic recalibration is Platt's method. Isotonic steps are joined by ramps, and never reach 0
    or 1. The gain comes from nested cross-validation with five random folds. For scores that are
    not probabilities, it is measured against forecasting the base rate.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> chances = rng.random(5000)
    >>> fitted = Recalibrator().fit(chances**2, rng.random(5000) < chances)
    >>> fitted.transform([0.04, 0.25]).round(1), fitted.validation_.interval[0] > 0
    (array([0.2, 0.5]), True)
    """

    method: str = "auto"
    confidence: float = field(default=0.95, kw_only=True)
    scores: str = field(default="auto", kw_only=True)
    rng: Seed = field(default=0, kw_only=True)
    state_: tuple[ProbabilityMap, CrossValidation] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        check.choice("method", self.method, ("auto", *METHODS))
        check.choice("scores", self.scores, ("auto", "probabilities", "any"))
        self.confidence = check.number("confidence", self.confidence, 0, 1, strict=True)

    def fit(
        self,
        scores: ArrayLike,
        outcomes: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> Self:
        """Choose a method, learn it from all the rows, and return this recalibrator.

        Parameters
        ----------
        scores : array_like
            From rows on which the forecaster was not trained.
        outcomes : array_like
            0 or 1.
        weights, clusters : array_like, optional
            As for `persuade.audit`. The rows of a cluster are held out together.
        progress : callable, optional
            Called now and then with the work done and the work in all, both counted in rows.

        Returns
        -------
        self

        Examples
        --------
        >>> Recalibrator().fit([0.25] * 100, [0, 0, 0, 1] * 25).method_
        'none'
        """
        sample = _checked(scores, outcomes, weights, clusters, self.scores)
        outside = sample.forecasts[(sample.forecasts < 0) | (sample.forecasts > 1)]
        if self.scores != "any" and 0 < len(outside) < (1 - _NEARLY_ALL) * len(sample):
            raise PersuadeError(
                f"the scores look like probabilities, but {len(outside):,} of them, such as"
                f" {outside[0].item()!r}, lie outside [0, 1]. Correct those, or pass scores='any'"
            )
        of_probabilities = self.scores != "any" and not len(outside)
        possible = METHODS if of_probabilities else METHODS[1:]
        if self.method == "none" and not of_probabilities:
            raise PersuadeError(Setting("method", "none"), " needs scores that are probabilities")
        folds = Folds(sample, of_probabilities, check.generator(self.rng))
        methods = possible if self.method == "auto" else [self.method]
        validation = folds.validate(methods, self.confidence, progress)
        self.state_ = folds.fitted()[METHODS.index(validation.method)], validation
        return self

    def transform(self, scores: ArrayLike) -> Floats:
        """Return the probability of outcome 1 for new scores from the same forecaster.

        Parameters
        ----------
        scores : array_like
            In [0, 1], if those given to `fit` were read as probabilities.

        Returns
        -------
        ndarray

        Examples
        --------
        >>> Recalibrator().fit([0.9] * 100, [0, 1] * 50).transform([0.9]).round(2)
        array([0.5])
        """
        checked = check.probabilities if self.validation_.of_probabilities else check.vector
        return self.map_(checked("scores", scores))

    @property
    def map_(self) -> ProbabilityMap:
        """The fitted map."""
        return self._fitted()[0]

    @property
    def validation_(self) -> CrossValidation:
        """What cross-validation found."""
        return self._fitted()[1]

    @property
    def method_(self) -> str:
        """The method that `fit` chose."""
        return self.map_.method

    def to_dict(self) -> dict[str, Any]:
        """Return the cross-validation's figures and the fitted map, as plain data."""
        return self.validation_.to_dict() | {"map": plain(self.map_)}

    def formula(self) -> str:
        """Return the fitted map in a sentence."""
        fitted = self.map_
        if isinstance(fitted, LogisticMap):
            term = "the forecast's log odds" if fitted.of_log_odds else "the score"
            sign = "-" if fitted.slope < 0 else "+"
            line = f"{fitted.intercept:.4g} {sign} {abs(fitted.slope):.4g} times {term}"
            return f"The new log odds are {line}, as fitted to all the rows."
        if fitted.method == "none":
            return "It returns each forecast unchanged."
        return "The new probability follows a non-decreasing curve, fitted to all the rows."

    def summary(self, name: str | None = None) -> Summary:
        """Return what it prints as."""
        if self.state_ is None:
            return Summary([f"Recalibrator({self.method!r}), not fitted"])
        found = self.validation_.summary(name)
        return replace(found, lines=[*found.lines, self.formula()])

    def _fitted(self) -> tuple[ProbabilityMap, CrossValidation]:
        if self.state_ is None:
            raise PersuadeError("this Recalibrator is not fitted: call fit first")
        return self.state_


def _checked(scores: Any, outcomes: Any, weights: Any, clusters: Any, takes: str) -> Sample:
    """Return the rows that have weight, with the scores in the place of forecasts."""
    x = (check.probabilities if takes == "probabilities" else check.vector)("scores", scores)
    check.require("scores", x, np.abs(x) <= _LARGEST_SCORE, f"at most {_LARGEST_SCORE:g} in size")
    check.same_order(scores=scores, outcomes=outcomes, weights=weights, clusters=clusters)
    sample = replace(Sample.of(outcomes, np.zeros(len(x)), weights, clusters=clusters), forecasts=x)
    sample = sample.select(sample.masses > 0)
    if dependence := find_dependence([sample]):
        if len(dependence.clusters) < _FEWEST_UNITS:
            raise PersuadeError(
                f"the rows do not look independent: {dependence.sign}. Name their clusters, so that"
                " each is held out whole. If they are independent after all, make each its own"
            )
        check.warn(dependence.note().removesuffix("."))
        sample = replace(sample, clusters=dependence.clusters)
    count, unit = len(sample.clusters or sample), "clusters" if sample.clusters else "rows"
    if count < _FEWEST_UNITS:
        raise PersuadeError(f"validation needs at least {_FEWEST_UNITS} {unit}, but has {count}")
    if np.ptp(y := sample.outcomes) == 0:
        raise PersuadeError(f"every outcome is {y[0]:g}, and recalibration needs both 0 and 1")
    return sample

"""Figures with confidence intervals: any mean, and those that a reviewer of a risk model expects.

For plain rows the latter have the textbook intervals: Wilson's for the base rate, Wald's for the
intercept and the slope, and DeLong's for the AUC. With weights or clusters the variances are
sandwich estimates, and the quantile is Student's, or for very uneven clusters Hartigan's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit, stdtrit

from persuade.checks import Floats, Ints, sums
from persuade.data.labels import Labels
from persuade.errors import PersuadeError
from persuade.results import AsDict
from persuade.stats.sample import Observations, Sample

#: A forecast of 0 or 1 has no log odds, so forecasts are first moved this far inside.
LEAST_PROBABILITY = 1e-6

#: Hartigan's interval draws so many halves, of at most so many clusters or pools of them.
_HALVES = 4000
_MAX_HALVED = 64
#: It is for clusters so uneven that they leave fewer degrees of freedom than this.
_FEW_DEGREES = 10
#: It takes only this share of the risk, since errors in a rate are seldom quite symmetric.
_RISK_TAKEN = 0.7


@dataclass(frozen=True)
class Estimate(AsDict):
    """A figure of the rows, with a confidence interval for that of their population.

    Attributes
    ----------
    value, low, high : float
    """

    value: float
    low: float
    high: float

    def __neg__(self) -> Estimate:
        return Estimate(0.0 - self.value, 0.0 - self.high, 0.0 - self.low)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as values that `json.dumps` accepts, with None for any not finite."""
        return {name: x if math.isfinite(x) else None for name, x in super().to_dict().items()}


UNDEFINED = Estimate(math.nan, math.nan, math.nan)


def t_critical(confidence: float, degrees_of_freedom: float = math.inf) -> float:
    """Return the two-sided critical value of Student's t, which by default is the normal's."""
    return float(stdtrit(degrees_of_freedom, (1 + confidence) / 2))


@dataclass(frozen=True, eq=False)
class Units:
    """The independent units of a sample: its clusters, or else its cases.

    `shares` are the rows' weights, which sum to 1. If a row is `counts` units, each has that share.
    """

    shares: Floats
    clusters: Labels | None
    counts: Floats | float = 1.0

    @classmethod
    def of(cls, rows: int, weights: Floats | None = None, clusters: Labels | None = None) -> Units:
        """Return the units of checked rows."""
        shares = np.full(rows, 1 / rows) if weights is None else weights / weights.sum()
        units = cls(shares, clusters)
        if len(units) < 2 or units.masses.max() >= 1:
            unit = "row" if clusters is None else "cluster"
            raise PersuadeError(
                f"chance cannot be judged from one {unit}, and no other has any weight beside it"
            )
        return units

    @classmethod
    def of_cases(cls, rows: Observations) -> Units:
        """Return those of rows that are not empty, but may have trials."""
        shares = rows.masses / rows.masses.sum()
        if rows.clusters is None:
            return cls(shares / rows.counts, None, rows.counts)
        return cls(shares, rows.clusters)

    def __len__(self) -> int:
        return len(self.masses)

    @cached_property
    def masses(self) -> Floats:
        """Each unit's share of the weight."""
        return self.totals(1.0)

    @cached_property
    def effective_size(self) -> float:
        """How many equal units these are worth: Kish's figure."""
        return float(1 / (self.counts * self.masses**2).sum())

    @cached_property
    def degrees_of_freedom(self) -> float:
        """Satterthwaite's count for a variance: one less than the units, if they weigh the same."""
        return max(float(self.effective_size**-2 / (self.counts * self.masses**4).sum()) - 1, 1.0)

    def totals(self, values: Floats | float) -> Floats:
        """Return each unit's part of the weighted mean of the rows' `values`."""
        parts = self.shares * values
        return parts if self.clusters is None else self.clusters.totals(parts)

    def dealt(self, count: int, rng: np.random.Generator) -> Ints:
        """Deal the units at random into `count` parts, and return each row's part."""
        parts = rng.permutation(len(self)) % count
        return parts if self.clusters is None else parts[self.clusters.codes]

    def mean_and_variance(self, values: Floats) -> tuple[float, float]:
        """Return the weighted mean of the rows' `values`, and its cluster-robust variance."""
        totals = self.totals(values)
        mean = float(totals.sum())
        return mean, self.variance((totals - self.masses * mean) ** 2)

    def variance(self, squares: Floats) -> float:
        """Return the variance of a mean, from the squares of the units' parts less their share.

        A heavy unit pulls the mean towards itself. Dividing by the others' share undoes that.
        """
        return float((squares / (1 - self.masses)).sum()) if self.masses.max() < 1 else np.nan

    def quantile(self, confidence: float) -> float:
        """Return how many standard errors a two-sided Student's t interval reaches."""
        return t_critical(confidence, self.degrees_of_freedom)

    def around(self, mean: float, variance: float, confidence: float) -> Estimate:
        """Return the interval of a mean with this variance."""
        margin = self.quantile(confidence) * math.sqrt(variance)
        return Estimate(mean, mean - margin, mean + margin)

    def interval(self, values: Floats, confidence: float) -> Estimate:
        """Return the weighted mean of the rows' `values`, with its interval."""
        return self.around(*self.mean_and_variance(values), confidence)

    def by_halves(self, totals: Floats, confidence: float) -> Floats | None:
        """Return Hartigan's interval for a mean, from the clusters' parts, if they are very uneven.

        Student's t must then allow for a variance that rests on the largest few, and is far too
        wide. The means of random halves of the clusters give an exact interval if their errors are
        symmetric, whatever the size and the spread of each.
        """
        tail, count = _RISK_TAKEN * (1 - confidence) / 2, min(len(self), _MAX_HALVED)
        is_uneven = self.degrees_of_freedom < min(_FEW_DEGREES, (len(self) - 1) / 2)
        if not is_uneven or tail * min(2**count, _HALVES) < 4:  # too few halves beyond each end
            return None
        means = self._halves @ sums(np.arange(len(self)) % count, totals)
        return np.asarray(np.quantile(np.sort(means), [tail, 1 - tail]))

    @cached_property
    def _halves(self) -> Floats:
        """For each random half, the weights that turn the pools' parts into its mean."""
        masses = sums(np.arange(len(self)) % _MAX_HALVED, self.masses)
        halves = np.random.default_rng(0).integers(2, size=(_HALVES, len(masses)), dtype=bool)
        halves = halves[halves.any(axis=1)].astype(float)
        return np.asarray(halves / (halves @ masses)[:, None])


def log_odds(probabilities: Floats) -> Floats:
    """Return the log odds of probabilities, which are finite even for 0 and 1."""
    return np.asarray(logit(probabilities.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)))


#: Newton's method needs about six steps. Under separation each adds about 1 to the log odds.
_MAX_STEPS = 30
#: The fit has converged when a step moves no log odds by more than this.
_CONVERGED = 1e-8
#: Where the curvature is slight a full step overshoots far. So no log odds move by more than this,
#: or than the largest so far, since an outlier's may have to go into the thousands.
_LARGEST_MOVE = 10
#: A share this small is the rounding error of a sum over the rows.
_NOISE = 1e-12


def logistic_regression(
    columns: Floats, positives: Floats, masses: Floats, offset: Floats | float = 0.0
) -> tuple[Floats, Floats] | None:
    """Fit the log odds ``offset + columns @ coefficients``. An intercept is a column of ones.

    Each row has a mass, of which `positives` had outcome 1, as in a `FrequencyTable`. The result
    is the coefficients and the inverse of their information, which is their covariance if the
    masses count independent rows. It is None if there is no single finite maximum: when only one
    outcome occurs, the columns separate the outcomes, or they are collinear.

    Examples
    --------
    >>> coefficients, _ = logistic_regression(np.ones((1, 1)), np.array([1.0]), np.array([4.0]))
    >>> expit(coefficients).round(6)
    array([0.25])
    """

    def loss(z: Floats) -> float:
        # This is logaddexp(0, z), which takes three times as long.
        return float(masses @ (z.clip(0) + np.log1p(np.exp(-np.abs(z)))) - positives @ z)

    columns, coefficients = np.asfortranarray(columns), np.zeros(columns.shape[1])
    z = np.zeros(len(masses)) + offset
    least_loss, rounding = loss(z), _NOISE * masses.sum()
    for _ in range(_MAX_STEPS):
        fitted = expit(z)
        information = (columns.T * (masses * fitted * (1 - fitted))) @ columns
        # On this scale, whether the matrix is singular does not depend on the columns' units.
        scale = np.outer(np.sqrt(np.diag(information)), np.sqrt(np.diag(information)))
        if not scale.all() or np.linalg.eigvalsh(information / scale)[0] < _NOISE:
            return None
        inverse = np.linalg.inv(information / scale) / scale
        step = inverse @ ((positives - masses * fitted) @ columns)
        move = columns @ step
        largest = float(np.abs(move).max())
        if largest <= _CONVERGED:
            return coefficients + step, inverse
        share = min(1.0, max(_LARGEST_MOVE, np.abs(z).max()) / largest)
        while (new_loss := loss(z + share * move)) > least_loss + rounding:
            share /= 2
        coefficients, z, least_loss = coefficients + share * step, z + share * move, new_loss
    return None


@dataclass(frozen=True)
class Performance(AsDict):
    """The usual figures of a risk model. All but `events` use the weights.

    NaN stands for what the rows do not define, such as the slope of a constant forecast.

    Attributes
    ----------
    events : int
        The number of cases with outcome 1.
    mean_forecast : float
    base_rate : Estimate
        The mean outcome.
    bias : Estimate
        The mean forecast less the base rate.
    observed_over_expected : Estimate
        The base rate over the mean forecast.
    intercept : Estimate
        What to add to every forecast's log odds to make the mean right. 0 if calibrated.
    slope : Estimate
        The coefficient of the log odds in a logistic regression of the outcomes. 1 if calibrated,
        and less if the forecasts are too extreme. Both leave out forecasts of 0 and 1.
    auc : Estimate
        The chance that a case with outcome 1 has a higher forecast than one with outcome 0.
    brier, log_loss : Estimate
        The log loss is in nats, and is infinite if a forecast of 0 or 1 was wrong.
    """

    events: int
    mean_forecast: float
    base_rate: Estimate
    bias: Estimate
    observed_over_expected: Estimate
    intercept: Estimate
    slope: Estimate
    auc: Estimate
    brier: Estimate
    log_loss: Estimate


def performance(sample: Sample, confidence: float) -> Performance:
    """Return the figures of a sample with no empty rows."""
    table = sample.table
    if sample.is_plain:  # the rows of one forecast are then as good as its trials
        sample = Sample(table.positives, table.forecasts, trials=table.counts)
    estimator = Estimator(sample, confidence)
    q, rate = table.forecasts, estimator.proportion()
    mean = float(table.masses @ q) / table.total
    bias, ratio = mean - rate.value, rate.value / (mean or math.nan)
    if 0 < rate.value < 1:
        biases = bias + estimator.reach(q - bias, q - 1 - bias)
        relative = q / (mean or 1)  # the interval of the ratio is even in its logarithm
        with np.errstate(over="ignore"):  # if one row has nearly all the weight, there is no end
            ratios = ratio * np.exp(estimator.reach(-relative, 1 / rate.value - relative))
    else:  # with one outcome the residuals say nothing of the spread
        biases = mean - np.array([rate.high, rate.low])
        ratios = np.array([rate.low, rate.high]) / (mean or math.nan)
    log_loss = estimator.loss(-np.log1p(-np.where(q < 1, q, 0)), -np.log(np.where(q > 0, q, 1)))
    return Performance(
        events=round(sample.outcomes.sum()),
        mean_forecast=mean,
        base_rate=rate,
        bias=Estimate(bias, *biases.tolist()),
        observed_over_expected=Estimate(ratio, *ratios.tolist()),
        intercept=estimator.coefficient(of_slope=False),
        slope=estimator.coefficient(of_slope=True),
        auc=estimator.auc(),
        brier=estimator.loss(q**2, (1 - q) ** 2),
        log_loss=replace(UNDEFINED, value=math.inf) if certain_and_wrong(sample) else log_loss,
    )


class Estimator:
    """Makes the estimates of one sample. Each is about the mean of some centred terms."""

    def __init__(self, sample: Sample, confidence: float) -> None:
        self.sample, self.confidence, self.units = sample, confidence, Units.of_cases(sample)
        # For plain rows the textbooks take the degrees of freedom as infinite.
        quantile = t_critical(confidence) if sample.is_plain else self.units.quantile(confidence)
        self.quantiles = np.array([-quantile, quantile])

    def error(self, if_zero: Any, if_one: Any) -> tuple[float, Floats]:
        """Return the standard error for terms by row, and the interval's ends in such errors."""
        sample, units, total = self.sample, self.units, self.sample.masses.sum()
        if sample.clusters is None:
            squares = sample.squares(if_zero, if_one) / total**2
            variance = squares.sum() if sample.is_plain else units.variance(squares)
            return math.sqrt(variance), self.quantiles
        parts = units.totals(if_zero + (if_one - if_zero) * sample.outcomes / sample.counts)
        error, ends = math.sqrt(units.variance(parts**2)), units.by_halves(parts, self.confidence)
        return error, self.quantiles if ends is None or not error else ends / error

    def reach(self, if_zero: Floats, if_one: Floats) -> Floats:
        """Return how far the interval reaches each way, for terms by entry."""
        error, ends = self.error(if_zero[self.sample.entries], if_one[self.sample.entries])
        return error * ends

    def proportion(self) -> Estimate:
        """Return the mean outcome, with Wilson's interval for plain rows of the same variance."""
        sample = self.sample
        rate = float(sample.positives.sum() / sample.masses.sum())
        (error, z), rows = self.error(-rate, 1 - rate), self.units.effective_size
        # If every cluster has the same mean, the variance is 0 and says nothing of the next one.
        if error > 0:
            rows = min(rate * (1 - rate) / error**2, sample.counts.sum())
        prior = z**2 / rows
        ends = rate + prior / 2 + np.sign(z) * np.sqrt(prior * (rate * (1 - rate) + prior / 4))
        return Estimate(rate, *(ends / (1 + prior)).clip(0, 1).tolist())

    def coefficient(self, *, of_slope: bool) -> Estimate:
        """Return the calibration slope, or the intercept with the slope held at 1."""
        table = self.sample.table
        inside = (table.forecasts > 0) & (table.forecasts < 1)
        x = logit(table.forecasts[inside])
        ones = np.ones((len(x), 1))
        columns, offset = (np.column_stack([ones, x]), 0.0) if of_slope else (ones, x)
        fit = logistic_regression(columns, table.positives[inside], table.masses[inside], offset)
        if fit is None:
            return UNDEFINED
        coefficients, inverse_information = fit
        if self.sample.is_plain:
            reach = self.quantiles * math.sqrt(inverse_information[-1, -1])
        else:
            leverage, fitted = np.zeros((2, len(table)))
            leverage[inside] = table.total * columns @ inverse_information[-1]
            fitted[inside] = expit(offset + columns @ coefficients)
            reach = self.reach(-fitted * leverage, (1 - fitted) * leverage)
        value = float(coefficients[-1])
        return Estimate(value, *(value + reach).tolist())

    def auc(self) -> Estimate:
        """Return the area under the ROC curve, with an interval even in its log odds."""
        table = self.sample.table
        rate, negatives = table.base_rate, table.masses - table.positives
        if not 0 < rate < 1:
            return UNDEFINED
        ones, zeros = table.positives / table.positives.sum(), negatives / negatives.sum()
        zeros_below, ones_above = zeros.cumsum() - zeros / 2, 1 - ones.cumsum() + ones / 2
        area = min(float(ones @ zeros_below), 1.0)
        if min(area, ones @ (1 - zeros_below)) <= _NOISE:  # it is 0 or 1, but for rounding
            return replace(UNDEFINED, value=area)
        reach = self.reach((ones_above - area) / (1 - rate), (zeros_below - area) / rate)
        return Estimate(area, *expit(logit(area) + reach / (area * (1 - area))).tolist())

    def loss(self, if_zero: Floats, if_one: Floats) -> Estimate:
        """Return the mean of a loss that is never negative."""
        mean = self.sample.table.mean(if_zero, if_one)
        return Estimate(mean, *(mean + self.reach(if_zero - mean, if_one - mean)).clip(0).tolist())


def certain_and_wrong(sample: Sample) -> int:
    """Return the number of cases in which a forecast of 0 or 1 was wrong."""
    q, events = sample.forecasts, sample.outcomes
    return int(events[q == 0].sum() + (sample.counts - events)[q == 1].sum())

"""Where the outcomes fall in their forecasts, and whether those run high, low, narrow or wide."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from persuade import checks as check
from persuade import rounding
from persuade.checks import Bools, Floats
from persuade.regression.families import Quantiles, quantiles_at
from persuade.regression.forecast import original
from persuade.regression.rows import CONFIDENCE, Clusters, Labelled
from persuade.results import AsDict
from persuade.stats.estimates import Estimate
from persuade.text import Printable, Summary, counted, level_text, percent, without_residue

#: Tenths, whose edges are among the levels that forecast hubs ask for.
BINS = 10
_MAX_BINS = 1_000  # a figure could not show narrower bars
#: The central 80% interval. A wider one would leave few outcomes outside it to count.
_ENDS = 0.1, 0.9
#: A share that is off by this much is plain in the histogram, so the verdict must mention it.
_LARGE = 0.15


@dataclass(frozen=True, eq=False, repr=False)
class PITHistogram(AsDict, Printable):
    """Where outcomes fall in their forecasts, from `pit_histogram`. It prints as plain sentences.

    Attributes
    ----------
    shares : ndarray
        The share of the levels ``F(y)`` in each of equal bins from 0 to 1.
    bias : {"high", "low", None}
        Which way the forecast runs, if the rows show it clearly.
    spread : {"narrow", "wide", None}
        Likewise for its intervals. It is narrow only if its bias cannot account for their misses.
    middle, ends : tuple of float
        The levels of the quantiles that were judged: the median twice, and 0.1 and 0.9. For
        quantiles and ensembles they are the nearest that the forecast states.
    below, above : Estimate
        The shares of outcomes strictly below and strictly above the `middle` quantiles.
    covered, inside : Estimate
        The share of outcomes between the `ends`, with and without those on an end.
    rows : int
    clusters : int or None
    confidence : float
    verdict : str

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> y = np.linspace(-2, 2, 100)
    >>> pit_histogram(y, Gaussian(np.zeros(100), std=0.5), bins=2).shares
    array([0.5, 0.5])
    """

    shares: Floats
    bias: Literal["high", "low"] | None
    spread: Literal["narrow", "wide"] | None
    middle: tuple[float, float]
    ends: tuple[float, float]
    below: Estimate
    above: Estimate
    covered: Estimate
    inside: Estimate
    rows: int
    clusters: int | None
    confidence: float
    _errors: Clusters

    @classmethod
    def of(cls, sample: Labelled, clusters: Clusters, confidence: float, bins: int = BINS) -> Self:
        """Return the histogram of checked rows."""
        middle, ends = _judged_levels(sample)
        under, over = {}, {}
        for level in {*middle, *ends}:
            (values,) = quantiles_at(sample.forecast, np.array([level]))
            # An outcome on a quantile is on neither side of it, so a tie is never a fault.
            off = ~rounding.equal(sample.y, values) | np.isinf(values)
            under[level], over[level] = (sample.y < values) & off, (sample.y > values) & off

        def share(*hits: Bools) -> Estimate:
            return clusters.share(np.mean(hits, axis=0), confidence)

        below, above = (share(side[middle[0]], side[middle[1]]) for side in (under, over))
        covered = share(~under[ends[0]] & ~over[ends[1]])
        inside = share(over[ends[0]] & under[ends[1]])

        centre = float(np.mean(middle))
        bias: Literal["high", "low"] | None = None
        expected = ends[1] - ends[0]
        if below.low > centre:
            bias, expected = "high", _covered_after_shift(ends, centre, below.high)
        elif above.low > 1 - centre:
            bias, expected = "low", _covered_after_shift(ends, centre, 1 - above.high)
        spread: Literal["narrow", "wide"] | None = None
        if covered.high < expected:
            spread = "narrow"
        elif inside.low > ends[1] - ends[0]:
            spread = "wide"

        shares = check.frozen(np.histogram(sample.pit, bins, (0, 1))[0] / len(sample))
        basis = len(sample), clusters.count, confidence, clusters
        return cls(shares, bias, spread, middle, ends, below, above, covered, inside, *basis)

    @property
    def verdict(self) -> str:
        """A few words for a table, such as ``"low, narrow"``."""
        doubtful = f"perhaps {self._leaning}" if self._leaning else "unclear"
        return ", ".join(filter(None, [self.bias, self.spread])) or doubtful

    @property
    def _leaning(self) -> str | None:
        """The first fault that is large on these rows, whether or not it could be chance."""
        centre, due = sum(self.middle) / 2, self.ends[1] - self.ends[0]
        excesses = {
            "high": self.below.value - centre,
            "low": self.above.value - (1 - centre),
            "narrow": due - self.covered.value,
            "wide": self.inside.value - due,
        }
        return next((fault for fault, excess in excesses.items() if excess > _LARGE), None)

    def sentences(self, subject: str = "The forecast") -> list[str]:
        """Return the verdict in one plain sentence, and then the figures behind it."""
        found = [f"runs {self.bias}"] if self.bias else []
        if self.spread:
            found.append(f"is too {self.spread}")
        evidence = counted(self.clusters, "cluster") if self.clusters else counted(self.rows)
        if found:
            verdict = f"{subject} {' and '.join(found)}."
        elif self._leaning:
            verdict = f"{subject} looks {self._leaning}, but with {evidence} that could be chance."
        else:
            verdict = f"{subject} cannot be called high, low, narrow or wide from {evidence}."
        return [verdict, f"{self._about_bias()} {self._about_spread()}"]

    def basis(self, scope: str = "") -> str:
        """Return the sentence that says what the intervals assume, with their `scope`."""
        return self._errors.basis(level_text(self.confidence) + scope)

    def summary(self) -> Summary:
        """Return what it prints as."""
        return Summary([*self.sentences(), self.basis()])

    def _about_bias(self) -> str:
        low, high = self.middle
        centre = (low + high) / 2
        where = "median" if low == high == 0.5 else f"{percent(low)} quantile"
        if low < high:
            where = f"{percent(low)} and {percent(high)} quantiles, on average"
        side, found, due = "below", self.below, centre
        if self.above.value - (1 - centre) > self.below.value - centre:
            side, found, due = "above", self.above, 1 - centre
        fact = f"{_shown(found)} of outcomes are {side} its {where}"
        # Both sides fall short only if outcomes equal the quantile, as counts often do.
        bound = "at most " if without_residue(due - found.value, 1) > 0 else ""
        return f"{fact}, where {bound}{percent(due)} should be."

    def _about_spread(self) -> str:
        due = self.ends[1] - self.ends[0]
        if self.spread == "wide" and self.inside.value < self.covered.value:
            return f"Its {percent(due)} intervals hold {_shown(self.inside)}, without their ends."
        excused = self.spread is None and self.covered.high < due
        excuse = f", which running {self.bias} could account for" if excused else ""
        return f"Its {percent(due)} intervals hold {_shown(self.covered)}{excuse}."


def pit_histogram(
    y: ArrayLike,
    forecast: Any,
    *,
    bins: int = BINS,
    clusters: ArrayLike | None = None,
    confidence: float = CONFIDENCE,
) -> PITHistogram:
    """Return the histogram of the levels ``F(y)``, and whether the forecast runs high or narrow.

    The levels are the probability integral transform (PIT). For a calibrated forecast their
    histogram is flat. `persuade.plot.pit_histogram` draws it.

    Parameters
    ----------
    y, forecast
        As for `ece`.
    bins : int, default 10
    clusters : array_like, optional
        As for `rank`.
    confidence : float, default 0.95
        Of the intervals that decide the verdict, one for the bias and one for the spread.

    Returns
    -------
    PITHistogram

    Notes
    -----
    Each verdict needs a confidence interval to show it:

    - high or low, that over half of the outcomes are below or above the median;
    - narrow, that the 80% intervals hold less than 80%, and less than the bias alone would leave a
      normal forecast;
    - wide, that they hold more than 80% without their ends.

    An outcome on a quantile never counts against the forecast, and quantiles and ensembles are
    judged at their nearest own levels. So neither ties nor interpolation can cause a verdict. A
    share that is 15 points off, but could be chance, is reported as such.

    The intervals are Clopper and Pearson's at the effective number of rows, and are widened when
    clusters are few.

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> y = np.random.default_rng(0).normal(1, 2, size=500)
    >>> pit_histogram(y, Gaussian(np.zeros(500), std=1)).sentences()[0]
    'The forecast runs low and is too narrow.'
    """
    sample = Labelled.to_score(y, forecast)
    bins = check.integer("bins", bins, 2, _MAX_BINS)
    confidence = check.number("confidence", confidence, 0, 1, strict=True)
    return PITHistogram.of(sample, Clusters.of(clusters, [sample]), confidence, bins)


def _judged_levels(sample: Labelled) -> tuple[tuple[float, float], tuple[float, float]]:
    """Return the levels around the median, and those of an interval's ends.

    Quantiles are judged only at their own levels, so that no verdict rests on interpolation.
    """
    if not isinstance(source := original(sample.forecast), Quantiles):
        return (0.5, 0.5), _ENDS
    levels, last = source.levels, len(source.levels) - 1
    lower = levels[max(int(levels.searchsorted(0.5, "right")) - 1, 0)]
    upper = levels[min(int(levels.searchsorted(0.5)), last)]
    first = int(np.abs(levels[:last] - _ENDS[0]).argmin())
    second = first + 1 + int(np.abs(levels[first + 1 :] - _ENDS[1]).argmin())
    return (float(lower), float(upper)), (float(levels[first]), float(levels[second]))


def _covered_after_shift(ends: tuple[float, float], level: float, below: float) -> float:
    """Return what a normal forecast of the right width covers, if `below` fall under `level`."""
    with np.errstate(invalid="ignore"):  # an infinite shift covers nothing
        low, high = ndtr(ndtri(ends) + ndtri(below) - ndtri(level))
    return min(float(np.nan_to_num(high - low)), ends[1] - ends[0])


def _shown(estimate: Estimate) -> str:
    return f"{estimate.value:.1%} ({estimate.low:.1%} to {estimate.high:.1%})"

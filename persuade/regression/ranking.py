"""The continuous ranked probability score, and forecasters in the order of that score."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erf, erfc, erfcx

from persuade import checks as check
from persuade import rounding
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError
from persuade.regression import families
from persuade.regression.families import Ensemble, GaussianLaplace, quantiles_at, stated_levels
from persuade.regression.forecast import Forecast, original
from persuade.regression.pit import PITHistogram
from persuade.regression.rows import CONFIDENCE, Clusters, Labelled, blocks, shown_groups
from persuade.results import AsDict, FrozenDict
from persuade.stats.estimates import Estimate
from persuade.text import Printable, Summary, level_text, plainly

#: The integral is cut at the quantiles of these levels. They crowd into the tails, where a CDF
#: bends most. Beyond the outermost, the squared CDF is too small to count.
_TAIL = np.array([1e-9, 1e-6, 1e-4, 0.002, 0.02, 0.1, 0.3])
_CUT_LEVELS = np.r_[_TAIL, 0.5, 1 - _TAIL[::-1]]
_NODES = 6  # on each piece, which gives five digits for the common smooth families
#: The CRPS is finite only if the quantiles grow more slowly than 1 / level ** 2. Tails are refused
#: from this share of that growth, so that rounding does not decide for one that is on the limit.
_HEAVIEST_TAIL = 0.999
MAX_FORECASTERS = 50
#: The scores are said to rest on few rows if this share of the rows makes up over half of them.
_FEW_ROWS = 0.05


def crps(y: ArrayLike, forecast: Any, *, levels: ArrayLike | None = None) -> float:
    """Return the mean continuous ranked probability score, in the outcomes' units.

    It is the integral of ``(F(x) - [x >= y]) ** 2`` over x. The score is proper: the true
    distribution has the lowest. `Quantiles` get the weighted interval score, which is twice the
    mean pinball loss at their levels, and an `Ensemble` gets the CRPS of its members. A
    recalibrated forecast is scored in the same way as its original.

    Parameters
    ----------
    y, forecast
        As for `ece`.
    levels : array_like, optional
        Score the quantiles at these levels, whatever the kind of forecast. Weighted interval
        scores can be compared only at the same levels.

    Returns
    -------
    float

    Notes
    -----
    Gaussian and Gaussian-Laplace forecasts are scored in closed form. Other distributions are
    summed over their support, or integrated to about five digits. That falls to three after
    recalibration, and to two under very heavy tails. An ensemble's members count as equally likely
    values, which favours larger ensembles.

    Examples
    --------
    >>> from persuade.regression import Gaussian, Quantiles
    >>> round(crps([0], Gaussian(0, std=1)), 4)
    0.2337
    >>> crps([5], Quantiles([[0, 1, 2]], levels=[0.25, 0.5, 0.75]))
    3.6666666666666665
    """
    sample = Labelled.of(y, forecast)
    if levels is not None:
        levels = check.vector("levels", levels)
        check.require("levels", levels, (levels > 0) & (levels < 1), "above 0 and below 1")
    return float(row_scores(sample, levels).mean())


def score_name(levels: Floats | tuple[float, ...] | None) -> str:
    """Return what users call the score, given the levels at which it was taken, if any."""
    return "CRPS" if levels is None else "weighted interval score"


def row_scores(sample: Labelled, levels: Floats | None = None) -> Floats:
    """Return the score of each row. See `crps`."""
    levels = stated_levels(sample.forecast) if levels is None else levels
    return np.concatenate([_scores(sample.select(rows), levels) for rows in blocks(len(sample))])


def _scores(sample: Labelled, levels: Floats | None) -> Floats:
    y, forecast = sample.y, sample.forecast
    if levels is not None:
        return np.asarray(_pinball(y, quantiles_at(forecast, levels), levels[:, None]).mean(axis=0))
    if isinstance(source := original(forecast), Ensemble):
        return _of_members(y, forecast, source)
    if isinstance(forecast, families.Gaussian):
        return _normal_distance(y - forecast.mean, forecast.std) - forecast.std / math.sqrt(math.pi)
    if isinstance(forecast, GaussianLaplace):
        return _of_mixture(y, forecast)
    cuts = forecast.quantile(_CUT_LEVELS[:, None])
    if isinstance(forecast, families.SciPy) and (steps := forecast._steps(cuts)) is not None:
        return _integral(y, forecast, steps, count=1)
    outer, inner = cuts[-1] - cuts[0], cuts[-2] - cuts[1]
    too_heavy = outer * _TAIL[0] ** 2 > _HEAVIEST_TAIL * inner * _TAIL[1] ** 2
    if isinstance(source, families.SciPy) and (too_heavy & (inner > 0)).any():
        raise PersuadeError("a forecast's tails are so heavy that its CRPS is infinite")
    return _integral(y, forecast, cuts, count=_NODES)


def _pinball(y: Floats, quantiles: Floats, levels: Floats) -> Floats:
    """Return twice the pinball loss. An infinite quantile at level 0 or 1 costs nothing."""
    slopes = 2 * ((quantiles > y) - levels)
    return slopes * np.where(slopes == 0, 0, quantiles - y)


def _of_members(y: Floats, forecast: Forecast, source: Ensemble) -> Floats:
    """Return the CRPS of the members, each moved to the quantile that `forecast` has for it."""
    ranks, sizes = np.arange(1, source.values.shape[1] + 1)[:, None], source._sizes
    members = source.values.T
    if forecast is not source:
        members = forecast.quantile(np.minimum(ranks, sizes) / (sizes + 1))
    # The CRPS of m equally likely values is the mean of these losses at the levels (k - 1/2) / m.
    losses = _pinball(y, members, (ranks - 0.5) / sizes)
    return np.asarray(np.where(ranks <= sizes, losses, 0).sum(axis=0) / sizes)


def _of_mixture(y: Floats, forecast: GaussianLaplace) -> Floats:
    """Return ``E|X - y| - E|X - X'| / 2``, taking the mixture's components in pairs."""
    normal, std, scale = forecast.weight, forecast.std, forecast.scale
    laplace, apart = 1 - normal, forecast.mean - forecast.loc
    to_label = normal * _normal_distance(y - forecast.mean, std)
    to_label += laplace * _mixed_distance(y - forecast.loc, np.zeros_like(std), scale)
    within = normal**2 * std / math.sqrt(math.pi) + laplace**2 * 0.75 * scale
    return np.asarray(to_label - within - normal * laplace * _mixed_distance(apart, std, scale))


def _normal_distance(mean: Floats, std: Floats) -> Floats:
    """Return ``E|X|`` for a normal X, whose `std` may be 0."""
    with np.errstate(all="ignore"):
        z = mean / (std * np.sqrt(2))
        distance = mean * erf(z) + std * np.sqrt(2 / np.pi) * np.exp(-(z**2))
    return np.where(std > 0, distance, np.abs(mean))


def _mixed_distance(mean: Floats, std: Floats, scale: Floats) -> Floats:
    """Return ``E|X + L|`` for a normal X and a Laplace L about 0. Either spread may be 0.

    Given X, it is ``|X| + scale * exp(-|X| / scale)``.
    """

    def one_side(centre: Floats) -> Floats:
        ratio = std / scale
        z = (ratio - centre / std) / np.sqrt(2)
        # The two forms are equal. Each is used where the other would overflow.
        scaled = np.exp(-((centre / std) ** 2) / 2) * erfcx(z)
        direct = np.exp(ratio**2 / 2 - centre / scale) * erfc(z)
        return np.asarray(np.where(z > 0, scaled, direct) / 2)

    with np.errstate(all="ignore"):
        decay = np.where(std > 0, one_side(mean) + one_side(-mean), np.exp(-np.abs(mean) / scale))
    return np.asarray(_normal_distance(mean, std) + np.where(scale > 0, scale * decay, 0))


def _integral(y: Floats, forecast: Forecast, cuts: Floats, count: int) -> Floats:
    """Integrate with `count` nodes on each piece between a row's `cuts` and its outcome."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    total = np.zeros(len(y))
    for low, high in pairwise(np.sort(np.vstack([cuts, y]), axis=0)):
        half = (high - low) / 2
        errors = forecast.cdf(low + half * (1 + nodes[:, None])) - (low >= y)
        total += half * (weights @ errors**2)
    return total


@dataclass(frozen=True, eq=False)
class Placing(AsDict):
    """One forecaster's place in a `Ranking`.

    Attributes
    ----------
    name : str
    crps : float
        Its mean score. For quantiles, that is the weighted interval score.
    behind : Estimate or None
        Its score minus the first's. None for the first, and if there is only one row or cluster.
    wins : float
        The share of the rows on which it scores better than the first.
    pit : PITHistogram

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> rank([0, 1], {"a": Gaussian([0, 1], 1), "b": Gaussian([0, 3], 1)}).placings[1].name
    'b'
    """

    name: str
    crps: float
    behind: Estimate | None
    wins: float
    pit: PITHistogram

    @property
    def clearly_behind(self) -> bool:
        """Whether the interval of `behind` lies above 0."""
        return self.behind is not None and self.behind.low > 0


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(AsDict, Printable):
    """Forecasters from the best score to the worst, from `rank`.

    Attributes
    ----------
    placings : tuple of Placing
    levels : tuple of float or None
        Those of the weighted interval score. None if the score is the CRPS.
    largest_share : float
        How much of the scores comes from the 5% of the rows that score worst.
    rows : int
    clusters : int or None
    confidence : float
        With which the intervals of all pairs of forecasters hold together.
    groups : tuple of Ranking
        One for each group of `by`, whose labels are in its `group`.
    group : dict of str to str
    not_shared : dict of str to int
        From `ForecastTable.rank`: how many of the events each model did not forecast.
    notes : tuple of str
        What was left out.
    best : str
    clear : bool

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> rank([0, 1], {"a": Gaussian([0, 1], 1), "b": Gaussian([0, 3], 1)}).best
    'a'
    """

    placings: tuple[Placing, ...]
    levels: tuple[float, ...] | None
    largest_share: float
    rows: int
    clusters: int | None
    confidence: float
    group: FrozenDict[str, str]
    groups: tuple[Ranking, ...] = ()
    not_shared: FrozenDict[str, int] = field(default_factory=FrozenDict)
    notes: tuple[str, ...] = ()

    @property
    def best(self) -> str:
        """The name of the forecaster with the lowest score on these rows."""
        return self.placings[0].name

    @property
    def clear(self) -> bool:
        """Whether every other forecaster is behind the best by more than chance."""
        return all(placing.clearly_behind for placing in self.placings[1:])

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain data."""
        return {"best": self.best, "clear": self.clear} | super().to_dict()

    def summary(self) -> Summary:
        """Return what it prints as."""
        first = self.placings[0]
        header = ("forecaster", self.short_name, "behind by", "interval", "wins", "runs")
        rows = [(first.name, plainly(first.crps), "", "", "", first.pit.verdict)]
        for each in self.placings[1:]:
            ends = each.behind and f"{plainly(each.behind.low)} to {plainly(each.behind.high)}"
            figures = plainly(each.crps), plainly(each.crps - first.crps), ends or ""
            rows.append((each.name, *figures, f"{each.wins:.0%}", each.pit.verdict))
        lines = [self._conclusion(), " ".join(first.pit.sentences(first.name))]
        more = [self._by_group()] if self.groups else []
        footer = [*self._basis(), *self.notes]
        return Summary(lines, header, rows, footer, ("forecaster", "runs"), more)

    @property
    def short_name(self) -> str:
        """The score's name as a table's heading."""
        return "CRPS" if self.levels is None else "WIS"

    def _by_group(self) -> Summary:
        names, rows = tuple(self.groups[0].group), []
        for each in self.groups:
            two = [cell for p in each.placings[:2] for cell in (p.name, plainly(p.crps))]
            clear = "yes" if each.clear else "no"
            rows.append([*each.group.values(), f"{each.rows:,}", *two, clear])
        led = sum(each.best == self.best for each in self.groups)
        by = " and ".join(names)
        lines = [f"{self.best} scores best in {led:,} of {len(rows):,} groups by {by}."]
        header = (*names, "rows", "best", self.short_name, "next", self.short_name, "clear")
        footer = [f"The verdicts hold for all groups at once, at {level_text(self.confidence)}."]
        return Summary(lines, header, rows, footer, (*names, "best", "next", "clear"))

    def _conclusion(self) -> str:
        first, second, *_ = self.placings
        measure = score_name(self.levels)
        if first.crps == second.crps:
            return f"{first.name} and {second.name} tie, with a {measure} of {plainly(first.crps)}."
        lead = (
            f"{measure} is {plainly(first.crps)}, {100 * (1 - first.crps / second.crps):.3g}% lower"
            f" than {second.name}'s {plainly(second.crps)}"
        )
        if self.clear:
            return f"{first.name} is best, by more than chance: its {lead}."
        close = [each.name for each in self.placings[1:] if not each.clearly_behind]
        others = close[0] if len(close) == 1 else f"{len(close)} others"
        return f"{first.name} scores best, but these rows cannot tell it from {others}: its {lead}."

    def _basis(self) -> list[str]:
        first = self.placings[0]
        measure = "The CRPS"
        if self.levels is not None:
            measure = f"The weighted interval score (WIS), at the {len(self.levels)} shared levels,"
        lines = [
            f"{measure} is a mean over {self.rows:,} rows, in the outcome's units. Lower is better."
            f" Wins is the share of rows on which a forecaster beats {first.name}."
        ]
        lines.append(first.pit.basis(" for all pairs at once" if len(self.placings) > 2 else ""))
        if self.largest_share > 0.5:
            lines.append(
                f"The worst {_FEW_ROWS:.0%} of the rows make up {self.largest_share:.0%} of the"
                " scores, so the ranking is mostly about those."
            )
        return lines


def rank(
    y: ArrayLike,
    forecasts: Mapping[str, Any],
    *,
    by: Any = None,
    clusters: Any = None,
    confidence: float = CONFIDENCE,
) -> Ranking:
    """Rank forecasters of the same outcomes by `crps`, and say whether the best is clearly so.

    If any gives quantiles, all get the weighted interval score, at the levels that those share.

    Parameters
    ----------
    y : array_like
        The observed outcomes.
    forecasts : dict of str to Forecast or frozen SciPy distribution
        Two to fifty forecasters by name, each with a forecast for every outcome.
    by : array_like, dict of array_like or data frame, optional
        Labels such as the horizon. Each group of 10 rows or more is also ranked alone.
    clusters : array_like, optional
        A label for each row. Rows with the same one may err together, as those of one week do.
    confidence : float, default 0.95

    Returns
    -------
    Ranking

    Notes
    -----
    A difference in score has a paired Student's t interval, lengthened on the skewed side by Hall's
    transformation, with Bonferroni's correction over all pairs, and within groups over those too.

    Without `clusters`, rows that repeat an event are taken together. So are neighbours, or rows a
    regular step apart, if the forecasters plainly err alike on them. Shuffled rows hide that.

    Large outcomes dominate the score. The result says so when 5% of the rows make up half of it.

    Examples
    --------
    >>> from persuade.regression import Gaussian
    >>> rng = np.random.default_rng(0)
    >>> mean = rng.normal(size=400)
    >>> y = rng.normal(mean)
    >>> ranking = rank(y, {"vague": Gaussian(0 * mean, 1.4), "sharp": Gaussian(mean, 1)})
    >>> ranking.best, ranking.clear
    ('sharp', True)
    """
    samples = _checked(y, forecasts)
    given = {name: each.forecast for name, each in samples.items()}
    check.same_order(forecasts=given, by=by, clusters=clusters)
    confidence = check.number("confidence", confidence, 0, 1, strict=True)
    names, levels = list(samples), _shared_levels(given.values())
    groups, kept, notes = shown_groups(by, given[names[0]])
    scores = np.array([row_scores(sample, levels) for sample in samples.values()])
    errors = Clusters.of(clusters, list(samples.values()), scores, groups)

    def ranked(group: FrozenDict[str, str], rows: Ints, level: float) -> Ranking:
        own, units = scores[:, rows], errors.select(rows)
        order, totals = np.argsort(own.mean(axis=1), kind="stable"), np.sort(own.sum(axis=0))[::-1]
        # The rows choose which forecaster is first, so the intervals must hold for every pair.
        each_pair, placings = 1 - (1 - level) / math.comb(len(names), 2), []
        for i in order:
            excess = own[i] - own[order[0]]
            behind = None if i == order[0] else units.mean(excess, each_pair)
            pit = PITHistogram.of(samples[names[i]].select(rows), units, level)
            wins = float(np.mean(excess < 0))
            placings.append(Placing(names[i], float(own[i].mean()), behind, wins, pit))
        largest = float(totals[: int(_FEW_ROWS * len(rows))].sum() / (totals.sum() or 1))
        stated = None if levels is None else tuple(levels.tolist())
        return Ranking(tuple(placings), stated, largest, len(rows), units.count, level, group)

    each_group = 1 - (1 - confidence) / max(len(groups), 1)
    by_group = tuple(ranked(*each, each_group) for each in groups)
    return replace(ranked(FrozenDict(), kept, confidence), groups=by_group, notes=tuple(notes))


def _checked(y: ArrayLike, forecasts: Mapping[str, Any]) -> dict[str, Labelled]:
    if not isinstance(forecasts, Mapping) or not 2 <= len(forecasts) <= MAX_FORECASTERS:
        rule = f"forecasts must be a dict of 2 to {MAX_FORECASTERS} forecasters, by name"
        raise PersuadeError(f"{rule}, but is {forecasts!r:.80}")
    samples = {}
    for name, forecast in forecasts.items():
        if str(name) in samples:
            raise PersuadeError(f"two forecasters are named {str(name)!r}")
        try:
            samples[str(name)] = Labelled.of(y, forecast)
        except PersuadeError as error:
            raise PersuadeError(f"forecaster {name!r}: ", *error.args) from None
    return samples


def _shared_levels(forecasts: Iterable[Forecast]) -> Floats | None:
    """Return the levels that every forecaster of quantiles states, or None if there is none."""
    stated = [levels for each in forecasts if (levels := stated_levels(each)) is not None]
    if not stated:
        return None
    shared = reduce(lambda a, b: a[rounding.equal(a[:, None], b).any(axis=1)], stated)
    if not len(shared):
        raise PersuadeError("the forecasters' quantiles have no level in common")
    return shared

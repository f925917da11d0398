"""How a model's scores become true probabilities, in each group.

A map puts rows in bins, and a bin's probabilities are its own rows' frequencies. A rule that reads
only the bin then has, on those rows, exactly the figures that it states.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.data.states import halfway
from persuade.model.prior import Prior
from persuade.tolerances import MIN_GROUP_ROWS

#: A bin is cut if that removes the variance of this many rows. Even stakes then get about half the
#: cube root of the rows in bins. More would follow the outcomes' noise.
_LEAST_GAIN = 6
#: A score below this counts as this, so that an outcome that was given no chance can still occur.
LEAST_SCORE = 1e-4
#: The weight, in rows, of a pull towards leaving the scores alone. Without it a sample in which
#: some outcome never occurs would have no finite temperature.
_PULL = 0.1

#: A bin, a column and a value. That bin's rows that are at or above it become the next new bin.
Cut = tuple[int, int, float]


@dataclass(frozen=True, eq=False)
class IsotonicSteps:
    """For two outcomes: a score from ``edges[i - 1]`` up to ``edges[i]`` means ``levels[i]``."""

    method: ClassVar[str] = "isotonic regression"
    edges: Floats
    levels: Floats
    #: What a case's stakes count as in each step: their mean there. A rule that read them more
    #: finely could pick out rows whose outcomes differ from their step's.
    stakes: Floats | None = None

    @property
    def rows(self) -> Floats:
        """The probability of each outcome in each step."""
        return np.column_stack([1 - self.levels, self.levels])

    def locate(self, scores: Floats) -> Ints:
        """Return the step of each score."""
        return self.edges.searchsorted(scores, side="right")


@dataclass(frozen=True, eq=False)
class ScoreBins:
    """For rows of scores: the `cuts` make bins in turn, and each has its `rows` and `stakes`."""

    method: ClassVar[str] = "histogram binning"
    cuts: tuple[Cut, ...]
    rows: Floats
    stakes: Floats | None = None

    @classmethod
    def fitted(cls, scores: Floats, outcomes: Ints, masses: Floats) -> ScoreBins:
        """Cut where the scores vary most beside their outcome's noise, so a rare one counts too."""
        units = np.sqrt(np.average(scores, 0, masses).clip(LEAST_SCORE))
        scaled = (scores / units).round(8)  # no cut is to part scores that differ only by rounding
        happened = np.eye(len(units))[outcomes]
        every = bool(np.ptp(masses)) and is_count_table(scaled, outcomes)  # which has no noise
        errors = masses * ((happened - scores) ** 2 @ units**-2)
        cuts, members = _cuts(scaled, masses, errors, every)
        totals = (masses[at] @ happened[at] for at in members)
        rows = check.frozen([x / x.sum() for x in totals])
        return cls(tuple((part, at, float(x * units[at])) for part, at, x in cuts), rows)

    def locate(self, scores: Floats) -> Ints:
        """Return the bin of each row of scores."""
        bins, members = np.zeros(len(scores), np.intp), [np.arange(len(scores))]
        for cut in self.cuts:
            _divide(members, scores, cut)
        for number, at in enumerate(members):
            bins[at] = number
        return bins


@dataclass(frozen=True, eq=False)
class TemperatureMap:
    """For rows of scores s: the probabilities are ``softmax(slope * log(s) + biases)``.

    Audits fit one, and so did the rules of earlier releases.
    """

    method: ClassVar[str] = "temperature scaling with a bias for each outcome"
    slope: float
    biases: Floats

    @classmethod
    def fitted(cls, scores: Floats, outcomes: Ints, weights: Floats | None) -> TemperatureMap:
        """Minimise the log loss, which is convex in the slope and the biases."""
        from scipy.optimize import minimize

        shares, happened = check.weights(weights, len(scores)), np.eye(len(scores.T))[outcomes]
        logs, pull = np.log(np.maximum(scores, LEAST_SCORE)), _PULL * shares @ shares
        unchanged = np.append(1.0, np.zeros(len(scores.T)))

        def loss(x: Floats) -> tuple[float, Floats]:
            fit, moved = _log_softmax(x[0] * logs + x[1:]), x - unchanged
            excess = shares[:, None] * (np.exp(fit) - happened)
            gradient = np.append(np.vdot(excess, logs), excess.sum(axis=0)) + pull * moved
            return pull * moved @ moved / 2 - (shares @ (fit * happened)).sum(), gradient

        best = minimize(loss, unchanged, jac=True).x
        return cls(float(best[0]), check.frozen(best[1:]))

    def __call__(self, scores: Floats) -> Floats:
        """Return a row of probabilities for each row of scores."""
        logs = np.log(np.maximum(scores, LEAST_SCORE))
        return np.exp(_log_softmax(self.slope * logs + self.biases))


@dataclass(frozen=True, eq=False)
class StakeBands:
    """A map for the stakes below a cut, and one for the rest. Either may be cut again.

    A stake may foretell what the score does not, and a rule that reads it would use that.
    """

    column: int
    cut: float
    below: ScoreMap
    above: ScoreMap

    @property
    def method(self) -> str:
        """The name of the method."""
        return self.below.method.removesuffix(" by stake") + " by stake"


ScoreMap = IsotonicSteps | ScoreBins | TemperatureMap | StakeBands


def is_count_table(scores: Floats, outcomes: Ints) -> bool:
    """Return whether weighted rows list each score once for each of its several outcomes."""
    pairs = np.unique(np.column_stack([scores, outcomes]), axis=0)
    # At least half of the scores must come with a second outcome.
    return len(pairs) == len(scores) >= 1.5 * len(np.unique(scores, axis=0))


def fitted_map(scores: Floats, outcomes: Ints, masses: Floats, stakes: Floats | None) -> ScoreMap:
    """Return the map for one group's rows, each of which has some mass."""
    masses = np.ldexp(masses, -np.frexp(masses.max())[1])  # exactly, so that no sum overflows

    def band(at: Ints | slice) -> ScoreMap:
        x, y, weights = scores[at], outcomes[at], masses[at]
        if x.ndim == 2:
            steps: ScoreBins | IsotonicSteps = ScoreBins.fitted(x, y, weights)
        else:
            prior = Prior.from_scores(x, y, weights if np.ptp(weights) else None)
            steps = IsotonicSteps(np.asarray(prior.score_edges), prior.states)
        if stakes is None:
            return steps
        bins, own = steps.locate(x), stakes[at]
        totals = np.column_stack([check.sums(bins, weights * column) for column in own.T])
        means = totals / check.sums(bins, weights)[:, None]
        # Rounding must not make equal stakes differ.
        return replace(steps, stakes=check.frozen(means.clip(own.min(0), own.max(0))))

    if stakes is None:
        return band(slice(None))
    cuts, members = _cuts(stakes, masses)
    maps = list(map(band, members))
    for part, column, value in reversed(cuts):
        maps[part] = StakeBands(column, value, maps[part], maps.pop())
    return maps[0]


def recalibrated(
    maps: tuple[ScoreMap, ...], scores: Floats, stakes: Floats | None, codes: Ints | None
) -> tuple[Floats, Floats | None]:
    """Return the probabilities and stakes that a rule reads, by each group's map or the only."""
    rows = np.empty((len(scores), 2 if scores.ndim == 1 else scores.shape[1]))
    counted = None if stakes is None else stakes.copy()

    def read(each: ScoreMap, at: Ints) -> None:
        if isinstance(each, StakeBands):
            assert stakes is not None
            below = stakes[at, each.column] < each.cut
            read(each.below, at[below])
            read(each.above, at[~below])
        elif isinstance(each, TemperatureMap):
            rows[at] = each(scores[at])
        else:
            rows[at] = each.rows.take(bins := each.locate(scores[at]), axis=0)
            if each.stakes is not None and counted is not None:
                counted[at] = each.stakes[bins]

    for code, each in enumerate(maps):
        read(each, np.arange(len(scores)) if len(maps) == 1 else np.flatnonzero(codes == code))
    return rows, counted


def _cuts(
    values: Floats, masses: Floats, errors: Floats | None = None, every: bool = False
) -> tuple[list[Cut], list[Ints]]:
    """Cut rows into bins of like `values`, or at `every` difference. Return each bin's rows too.

    A new bin adds the noise of one row. So with the rows' squared `errors`, a cut that removes more
    than their mean is made too, which gives scores that are nearly certain finer bins.
    """
    least_rows = max(MIN_GROUP_ROWS, round(math.sqrt(len(values)) / 2))
    squares = masses @ (values - np.average(values, 0, masses)) ** 2
    least_gain = min(_LEAST_GAIN / len(values), 0.1) * squares.sum()
    if every:
        least_rows, least_gain = 1, 0
    cuts, members = [], [np.arange(len(values))]
    for part, _ in enumerate(members):  # it grows
        while len(at := members[part]) >= 2 * least_rows:
            gain, column, value = _best_cut(values[at], masses[at], least_rows)
            if not gain > min(least_gain, math.inf if errors is None else errors[at].mean()):
                break
            cuts.append((part, column, value))
            _divide(members, values, cuts[-1])
    return cuts, members


def _best_cut(values: Floats, masses: Floats, least_rows: int) -> tuple[float, int, float]:
    """Return the most squares that a cut of the widest column removes, that column and where."""
    deviations = values - masses @ values / masses.sum()
    column = int((masses @ deviations**2).argmax())
    order = values[:, column].argsort()
    x, shares = values[order, column], masses[order]
    last = np.flatnonzero(np.diff(x))
    if not len(last := last[(last + 1 >= least_rows) & (len(x) - last > least_rows)]):
        return 0.0, column, 0.0
    below, above = shares.cumsum()[last], shares[::-1].cumsum()[::-1][last + 1]
    gains = (shares * deviations[order, column]).cumsum()[last] ** 2 * (1 / below + 1 / above)
    best = last[gains.argmax()]
    return float(gains.max()), column, float(halfway(x[best], x[best + 1]))


def _divide(members: list[Ints], values: Floats, cut: Cut) -> None:
    part, column, value = cut
    above = values[members[part], column] >= value
    members.append(members[part][above])
    members[part] = members[part][~above]


def _log_softmax(logits: Floats) -> Floats:
    logits = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))

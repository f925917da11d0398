"""Whether new cases are mixed like those that a rule was made for, which needs no outcomes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import count

import numpy as np

from persuade import checks as check
from persuade.checks import Floats
from persuade.data.states import halfway
from persuade.model.form import CaseInputs, PredictorLike
from persuade.results import AsDict
from persuade.text import Printable, Summary, percent

#: The quantiles of the scores that a fitted rule keeps.
_LEVELS = np.arange(1, 20) / 20
#: The chance that sampling error alone is called a shift.
_FALSE_ALARM = 0.001
#: A smaller difference in share is not reported, however many rows make it certain.
_LEAST_SHIFT = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Shift(Printable, AsDict):
    """Where new cases differ most from those that a rule was made for.

    Attributes
    ----------
    cases : str
        Which cases are counted, such as "score below 0.4".
    fitted, found : float
        Their share then and now.
    """

    cases: str
    fitted: float
    found: float

    def summary(self) -> Summary:
        """Return what it prints as."""
        now, then = percent(self.found), percent(self.fitted)
        return Summary(
            [
                f"The mix of scores has left the one that was fitted: {now} of these cases"
                f" {self.cases}, against {then} then.",
                "The rule was made for that mix, so check it on new outcomes, or fit it again.",
            ]
        )


@dataclass(frozen=True, eq=False)
class Mix:
    """The share of some cases that is `below` each of some `edges`, for each column of inputs."""

    edges: Floats
    below: Floats
    #: How many independent rows the shares were counted on.
    rows: float

    @classmethod
    def of(cls, scores: Floats, weights: Floats, rows: float) -> Mix:
        """Summarise checked rows. An edge lies between two scores, so it gives away neither."""
        shares, edges = weights / weights.sum(), []
        for column in scores.reshape(len(scores), -1).T:
            distinct, places = np.unique(column, return_inverse=True)
            at = check.sums(places, shares).cumsum().searchsorted(_LEVELS)
            at = np.minimum(at, len(distinct) - 2).clip(0)
            edges.append(halfway(distinct[at], distinct[np.minimum(at + 1, len(distinct) - 1)]))
        below = _weight_below(np.array(edges), scores, shares).clip(max=1)
        return cls(check.frozen(edges), check.frozen(below), rows)


class MixCount:
    """New cases, added a batch at a time, beside the mix that a rule was fitted to.

    A rule without one knows only how often it should publish each of its predictions.
    """

    def __init__(self, predictor: PredictorLike) -> None:
        self.predictor = predictor
        self.mix: Mix = predictor.mix or Mix.of(predictor.predictions, predictor.masses, math.inf)
        self.below, self.total = np.zeros_like(self.mix.below), 0.0

    def add(self, cases: CaseInputs, weights: Floats) -> MixCount:
        """Count some checked cases, and return this."""
        predictor, rule, values = self.predictor, self.predictor.rule, cases.x
        self.total += float(weights.sum())
        if predictor.mix is None:
            found = check.sums(predictor.form.locate(rule, cases), weights, len(rule.partition))
            values = predictor.predictions
            weights = rule.lottery.shared_out(found, len(values))
        self.below += _weight_below(self.mix.edges, values, weights)
        return self

    def shift(self, rows: float) -> Shift | None:
        """Return how the mix has changed, if cases that are worth so many `rows` show it.

        This is the test of Kolmogorov and Smirnov, with the risk divided among the columns.
        """
        if not self.total:
            return None
        mix, found, form = self.mix, self.below / self.total, self.predictor.form
        noise = math.log(2 * len(found) / _FALSE_ALARM) / 2 * (1 / rows + 1 / mix.rows)
        at = divmod(int(np.abs(found - mix.below).argmax()), found.shape[1])
        if abs(found[at] - mix.below[at]) <= max(math.sqrt(noise), _LEAST_SHIFT):
            return None
        verb = "score" if self.predictor.mix else "get a prediction"
        outcome = "" if form.scalar else f" for outcome {form.outcomes[at[0]]}"
        cases = f"{verb} below {_edge_text(mix.edges[at], mix.edges[at[0]])}{outcome}"
        return Shift(cases, float(mix.below[at]), float(found[at]))


def _edge_text(edge: float, edges: Floats) -> str:
    """Show four digits, or more if rounding would move it over 1% of the way to another edge."""
    room = np.abs(edges[edges != edge] - edge).min(initial=math.inf) / 100
    texts = (f"{edge:.{digits}g}" for digits in count(4))
    return next(text for text in texts if abs(float(text) - edge) <= room)


def _weight_below(edges: Floats, scores: Floats, weights: Floats) -> Floats:
    """Return the weight below each edge, for each column of scores and its row of `edges`."""
    columns = zip(edges, scores.reshape(len(scores), len(edges)).T, strict=True)
    bins = [check.sums(at.searchsorted(x, "right"), weights, len(at) + 1) for at, x in columns]
    return np.cumsum(bins, axis=1)[:, :-1]

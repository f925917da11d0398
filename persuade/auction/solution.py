"""The results of an auction's rule, on the log that it was solved for and on any other."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from persuade.auction.problem import AuctionLog, AuctionProblem
from persuade.auction.rule import AuctionRule
from persuade.checks import Floats, Seed, frozen, same_order, sums
from persuade.results import AsDict, StaysFrozen, plain, set_fields
from persuade.text import Printable, Summary, counted, level_text, rounded_up
from persuade.tolerances import CONSTRAINT_MISS

#: A gain is called negative once it is this many standard errors below 0. In a long log, the
#: chance of a false alarm is under 5% for all of ten bidders together.
_CRITICAL_Z = 2.6
#: A gain under this share of the revenue is below its last printed digit, and is shown as 0.
UNSEEN = 5e-5
#: A smaller change in revenue would print as 0.0%.
_LEAST_CHANGE = 5e-4
_FIGURES = (
    *("revenue", "upper_bound", "gap", "tol", "truth", "no_information", "welfare"),
    *("participation", "bidders", "values", "eps", "ece", "win_rates", "gains"),
    *("confidence", "truth_share"),
)


class Replay:
    """A log run through a rule and a plain second-price auction, averaged over the lotteries."""

    def __init__(self, rule: AuctionRule, log: AuctionLog) -> None:
        """Let the highest bid win and pay the second. A tie goes to the first bidder."""
        self.log, rates, bidders = log, log.rates, len(log.bidders)
        #: For each auction its price, and for each bidder in it the gain and the absolute error.
        self.prices, (self.gained, self.errors) = np.zeros(len(rates)), np.zeros((2, *rates.shape))
        wins, biases = np.zeros(bidders), [list[Floats]() for _ in range(bidders)]
        for rows, chances, predictions in rule.branches(rates):
            bids, masses = predictions * rule.values, log.weights[rows] * chances
            winners, prices = bids.argmax(axis=1), np.sort(bids, axis=1)[:, -2]
            worth = rule.values[winners] * rates[rows, winners]
            self.prices[rows] += chances * prices
            self.gained[rows, winners] += chances * (worth - prices)
            self.errors[rows] += chances[:, None] * np.abs(rates[rows] - predictions)
            wins += sums(winners, masses, bidders)
            for told, true, found in zip(predictions.T, rates[rows].T, biases, strict=True):
                terms = masses * (true - told)
                found.append(_summed_by(told, terms, terms**2))
        merged = [_summed_by(*np.hstack(found)) for found in biases]
        self.win_rates, self.ece = frozen(wins), frozen([abs(bias).sum() for _, bias, _ in merged])
        #: For each bidder, the sum of the standard errors of its predictions' biases.
        self.noise = np.array([np.sqrt(squares).sum() for *_, squares in merged])
        self.revenue = float(log.weights @ self.prices)
        self.gains = frozen(log.weights @ self.gained)
        self.gain_errors = frozen(self.standard_error(self.gained - self.gains))

    def standard_error(self, deviations: Floats) -> Floats:
        """Return that of a mean, from each auction's deviation. Auctions are independent draws."""
        weights = self.log.weights
        if self.log.from_priors:  # they are no sample
            return np.zeros(deviations.shape[1:])
        # For equal weights this divisor is the usual (n - 1) / n. One row has no standard error.
        divisor = 1 - float(weights @ weights)
        return np.asarray(np.sqrt(weights**2 @ deviations**2 / (divisor or math.nan)))


def _summed_by(keys: Floats, *columns: Floats) -> Floats:
    """Return a line of the distinct keys, and a line of each column's totals for them."""
    distinct, group = np.unique(keys, return_inverse=True)
    return np.array([distinct, *(sums(group, column) for column in columns)])


@dataclass(frozen=True, eq=False, repr=False)
class AuctionEvaluation(Printable, AsDict):
    """A rule's results on another log, averaged exactly over its lotteries.

    Attributes
    ----------
    auctions : int
    bidders : tuple of str
    revenue, revenue_error : float
        The mean price, and its standard error if each row is one independent draw, whatever its
        weight. Standard errors are 0 for priors, and NaN for a single row.
    truth, no_information, welfare : float
        As in `AuctionSolution`, for this log.
    ece, win_rates, gains : ndarray
        For each bidder. Sampling noise makes an ECE look larger than it is.
    gain_errors : ndarray
        The standard error of each gain.
    losers : tuple of str
        The bidders whose gain is below 0 by more than 2.6 of those standard errors.
    """

    auctions: int
    bidders: tuple[str, ...]
    revenue: float
    revenue_error: float
    truth: float
    no_information: float
    welfare: float
    ece: Floats
    win_rates: Floats
    gains: Floats
    gain_errors: Floats
    losers: tuple[str, ...]

    def summary(self) -> Summary:
        """Return what it prints as."""
        noise = rounding_of(self.revenue, self.welfare)
        sampled = self.revenue_error > 0 or bool((self.gain_errors > 0).any())
        error = f", with standard error {self.revenue_error:.2g}" if sampled else ""
        lines = [
            f"Revenue {self.revenue:.4g} an auction{error}, on {self.auctions:,} replayed.",
            _beside(self),
        ]
        columns = {"true gain": _figures(self.gains, UNSEEN * self.revenue)}
        footer = [self._losses(noise, sampled)]
        if sampled:
            columns["standard error"] = [f"{error:.2g}" for error in self.gain_errors]
            footer.append("Standard errors take each row for one independent draw.")
        columns["win rate"] = [f"{rate:.1%}" for rate in self.win_rates]
        columns["ECE"] = _figures(self.ece, noise=CONSTRAINT_MISS * self.ece.max())
        return _bidder_table(lines, self.bidders, columns, footer)

    def _losses(self, noise: float, sampled: bool) -> str:
        loss = -self.gains.min()
        if loss <= noise:
            return "No bidder's gain is below 0."
        size = f"The largest loss is {rounded_up(100 * loss / self.revenue)}% of the revenue."
        if not sampled:
            return size
        losers = ", ".join(map(repr, self.losers)) or "no bidder"
        return f"{size} Losing by over {_CRITICAL_Z} standard errors: {losers}."


def rounding_of(revenue: float, welfare: float) -> float:
    """Return the gain or loss that is only the solver's rounding."""
    return CONSTRAINT_MISS * max(revenue, welfare)


def _beside(result: AuctionSolution | AuctionEvaluation) -> str:
    """Say what the revenue should be compared with."""
    revenue, truth, change = result.revenue, result.truth, ""
    if truth and abs(revenue / truth - 1) >= _LEAST_CHANGE:
        way = "more" if revenue >= truth else "less"
        change = f", so this rule earns {abs(revenue / truth - 1):.1%} {way}"
    return (
        f"Telling the truth earns {truth:.4g}{change}. Saying nothing earns"
        f" {result.no_information:.4g}, and total welfare is {result.welfare:.4g}."
    )


def _figures(numbers: Floats, noise: Floats | float = 0.0) -> list[str]:
    """Show four digits of each number, and 0 for one within `noise` of it."""
    return [f"{number:.4g}" for number in np.where(np.abs(numbers) > noise, numbers, 0)]


def _bidder_table(
    lines: list[str], bidders: Sequence[str], columns: dict[str, list[str]], footer: list[str]
) -> Summary:
    """Return sentences round a table with a row for each bidder."""
    rows = list(zip(bidders, *columns.values(), strict=True))
    return Summary(lines, ("bidder", *columns), rows, footer, text_columns=("bidder",))


@dataclass(frozen=True, eq=False)
class AuctionCertificate:
    """Multipliers that bound every predictor. docs/auctions.md has the formula.

    Bidder i's error has the multiplier ``slopes[i, c]`` where its bid lies between ``edges[c]`` and
    ``edges[c + 1]``, and its participation constraint has ``gain_prices[i]``.
    """

    edges: Floats
    slopes: Floats
    gain_prices: Floats


@dataclass(frozen=True, eq=False, repr=False)
class AuctionSolution(Printable, StaysFrozen):
    """The result of `persuade.auction.solve`. Its figures are means for one auction.

    Attributes
    ----------
    revenue, upper_bound : float
        What the rule earns on the log, and the most that any predictor within the constraints can.
        A predictor may be randomised, and may make any predictions from 0 to 1.
    gap : float
        Their difference as a share of `upper_bound`, which `tol` was to limit. With a `confidence`
        it also holds the cost of the promise.
    truth, no_information, welfare : float
        The revenue from telling each bidder its rate, or only its mean, and the mean of the
        highest true value.
    bidders : tuple of str
    values, eps, ece, win_rates, gains : ndarray
        For each bidder. Its gain is the true value of what it wins, less what it pays.
    participation : bool
    confidence : float or None
        With which the budgets and participation are promised on new auctions.
    truth_share : float
        The share of auctions in which, to keep that promise, every bidder is told its true rate.

    Examples
    --------
    >>> import persuade
    >>> result = persuade.auction.solve([{0: 0.5, 1: 0.5}] * 2, eps=0.05)
    >>> round(result.revenue, 2), result.truth, result.no_information, result.welfare
    (0.55, 0.25, 0.5, 0.75)
    """

    problem: AuctionProblem
    rule: AuctionRule
    certificate: AuctionCertificate
    revenue: float
    upper_bound: float
    ece: Floats
    win_rates: Floats
    gains: Floats
    tol: float
    confidence: float | None = None
    #: Whether the figures are as a file states them, and so are only claims.
    from_file: bool = False
    truth: float = field(init=False)
    no_information: float = field(init=False)
    welfare: float = field(init=False)
    bidders: tuple[str, ...] = field(init=False)
    values: Floats = field(init=False)
    eps: Floats = field(init=False)
    participation: bool = field(init=False)
    truth_share: float = field(init=False)

    def __post_init__(self) -> None:
        problem, (truth, silence, welfare) = self.problem, self.problem.baselines
        set_fields(self, truth=truth, no_information=silence, welfare=welfare)
        set_fields(self, bidders=problem.log.bidders, values=problem.values, eps=problem.eps)
        set_fields(self, participation=problem.participation, truth_share=self.rule.truth_share)

    @property
    def gap(self) -> float:
        """How far the revenue may be from the optimum, as a share of `upper_bound`."""
        return max(1 - self.revenue / self.upper_bound, 0.0) if self.upper_bound > 0 else 0.0

    def predict(self, rates: Any, rng: Seed = None, *, keys: Any = None) -> Floats:
        """Return what to tell each bidder in each of these auctions.

        Positive bids that would tie differ in their seventh digit, in favour of the earlier bidder.
        Storing the predictions as float32 keeps that order.

        Parameters
        ----------
        rates : array_like, data frame or dict
            True rates: a row for each auction, or one row. Named columns are matched to `bidders`.
        rng : int or Generator, optional
        keys : array_like, optional
            An id for each auction. With an integer `rng`, an id always gets the same draw.

        Returns
        -------
        ndarray
            A row for each auction and a column for each of `bidders`.

        Examples
        --------
        >>> import persuade
        >>> result = persuade.auction.solve([{0.1: 1, 0.3: 1}] * 3)
        >>> result.predict([[0.1, 0.3, 0.3], [0.3, 0.1, 0.1]], rng=0).shape
        (2, 3)
        """
        same_order(rates=rates, keys=keys)
        table = AuctionLog.of(rates, bidders=self.bidders).rates
        return self.rule.predict(table, self.rule.lottery.draws(rng, keys, table))

    def evaluate(self, rates: Any, weights: Any = None) -> AuctionEvaluation:
        """Replay a log through the rule and a plain second-price auction.

        Parameters
        ----------
        rates, weights
            As for `persuade.auction.solve`, with the same bidders.

        Returns
        -------
        AuctionEvaluation

        Examples
        --------
        >>> import persuade
        >>> result = persuade.auction.solve([{0: 0.5, 1: 0.5}] * 2, eps=0.05)
        >>> replayed = result.evaluate([[0, 0], [0, 1], [1, 0], [1, 1]])
        >>> round(replayed.revenue, 2), replayed.losers
        (0.55, ())
        """
        log = AuctionLog.of(rates, weights, self.bidders)
        found, baselines = Replay(self.rule, log), replace(self.problem, log=log).baselines
        revenue = found.revenue, float(found.standard_error(found.prices - found.revenue))
        noise = _CRITICAL_Z * found.gain_errors + rounding_of(found.revenue, baselines[2])
        each = found.ece, found.win_rates, found.gains, found.gain_errors
        losers = tuple(compress(log.bidders, found.gains < -noise))
        return AuctionEvaluation(len(log.rates), log.bidders, *revenue, *baselines, *each, losers)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as dicts, lists, strings and numbers, which `json.dumps` accepts."""
        return {name: plain(getattr(self, name)) for name in _FIGURES}

    def summary(self) -> Summary:
        """Return what it prints as."""
        log, noise = self.problem.log, rounding_of(self.revenue, self.welfare)
        kept = "these budgets and participation" if self.participation else "these budgets"
        rivals = f"that keeps {kept} on these auctions" if self.confidence else f"that keeps {kept}"
        lines = [
            f"Revenue {self.revenue:.4g} an auction. No predictor {rivals} earns over"
            f" {rounded_up(100 * max(self.upper_bound / self.revenue - 1, CONSTRAINT_MISS))}% more."
            if self.revenue > 0
            else f"Revenue 0. No predictor {rivals} earns over {rounded_up(self.upper_bound)}.",
            _beside(self),
        ]
        if self.from_file:
            lines.insert(0, "These are a file's claims, which persuade.verify checks.")
        means, no_error = log.weights @ log.rates, self.problem.tie_errors
        columns = {
            "true gain": _figures(self.gains, UNSEEN * self.revenue),
            "win rate": [f"{rate:.1%}" for rate in self.win_rates],
            "ECE": _figures(self.ece, no_error),
            "eps": _figures(self.eps),
            "mean rate": _figures(means),
            "value": _figures(self.values),
        }
        footer = ["Bidders are taken to bid on what they are told, and to pay per impression."]
        if not log.from_priors:
            footer.append(f"These figures are in sample, on {counted(len(log.rates), 'auction')}.")
        if self.confidence is not None:
            footer.append(
                f"With {level_text(self.confidence)} confidence, {kept} hold on new auctions, if"
                " the auctions are independent and alike. That rests on a normal approximation. For"
                f" it, every bidder is told the truth in {self.truth_share:.1%} of the auctions."
            )
        elif not log.from_priors:
            footer.append(f"To promise {kept} on new auctions, solve with a confidence.")
        if not self.participation and (self.gains < -noise).any():
            footer.append("Participation is off, and a bidder with a negative gain loses money.")
        return _bidder_table(lines, self.bidders, columns, footer)

"""A log of auctions, run through a rule and then a plain second-price auction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from persuade.checks import Floats, frozen, sums
from persuade.model.auction.problem import AuctionLog, AuctionProblem
from persuade.model.auction.rule import AuctionRule
from persuade.model.stake import rounded_up
from persuade.results import AsDict
from persuade.text import Printable, Summary
from persuade.tolerances import RAIL

#: A gain is called negative once it is this many standard errors below 0. In a long log, the
#: chance of that by luck is under 5% for all of ten bidders together.
_CRITICAL_Z = 2.6
_ONLY_ON_THE_LOG = (
    "The constraints were met on the auctions that were solved. On others, an ECE can pass its"
    " budget and a gain can fall below 0."
)


@dataclass(frozen=True, eq=False)
class AuctionTotals:
    """Means over a log and over the rule's lotteries. Arrays have a number for each bidder."""

    revenue: float
    ece: Floats
    win_rates: Floats
    gains: Floats
    #: Standard errors, with the auctions taken to be independent draws.
    revenue_error: float
    gain_errors: Floats


def replay(rule: AuctionRule, log: AuctionLog) -> AuctionTotals:
    """Let the highest bid win and pay the second. A tie goes to the first bidder."""
    rates, weights, bidders = log.rates, log.weights, len(log.bidders)
    paid, gained, wins = np.zeros(len(rates)), np.zeros(rates.shape), np.zeros(bidders)
    residuals: list[dict[float, float]] = [{} for _ in range(bidders)]
    for rows, chances, predictions in rule.branches(rates):
        bids, masses = predictions * rule.values, weights[rows] * chances
        winners, prices = bids.argmax(axis=1), np.sort(bids, axis=1)[:, -2]
        paid[rows] += chances * prices
        gained[rows, winners] += chances * (rule.values[winners] * rates[rows, winners] - prices)
        wins += sums(winners, masses, bidders)
        for told, true, totals in zip(predictions.T, rates[rows].T, residuals, strict=True):
            distinct, group = np.unique(told, return_inverse=True)
            for value, total in zip(distinct, sums(group, masses * (true - told)), strict=True):
                totals[value] = totals.get(value, 0.0) + total
    revenue, gains = float(weights @ paid), weights @ gained
    spread = _variance_weights(log)
    return AuctionTotals(
        revenue,
        frozen([sum(map(abs, totals.values())) for totals in residuals]),
        frozen(wins),
        frozen(gains),
        float(np.sqrt(spread @ (paid - revenue) ** 2)),
        frozen(np.sqrt(spread @ (gained - gains) ** 2)),
    )


def _variance_weights(log: AuctionLog) -> Floats:
    """Return what each row's squared deviation adds to the variance of a weighted mean."""
    if log.from_priors:  # they are no sample
        return np.zeros(len(log.weights))
    # For equal weights this divisor is the usual (n - 1) / n. One row has no standard error.
    divisor = 1 - float(log.weights @ log.weights)
    return log.weights**2 / (divisor if divisor > 0 else math.nan)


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
        For each bidder. The constraints were met on the log that was solved, and on another they
        hold only up to the sampling noise of both.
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

    @classmethod
    def of(cls, rule: AuctionRule, solved: AuctionProblem, log: AuctionLog) -> AuctionEvaluation:
        """Replay `log` through the rule that was found for `solved`."""
        found = replay(rule, log)
        truth, no_information, welfare = replace(solved, log=log).baselines
        allowance = _CRITICAL_Z * found.gain_errors + rounding_of(found.revenue, welfare)
        losing = found.gains < -allowance
        return cls(
            auctions=len(log.rates),
            bidders=log.bidders,
            truth=truth,
            no_information=no_information,
            welfare=welfare,
            losers=tuple(name for name, lost in zip(log.bidders, losing, strict=True) if lost),
            **vars(found),
        )

    def summary(self) -> Summary:
        """Return what it prints as."""
        noise = rounding_of(self.revenue, self.welfare)
        sampled = self.revenue_error > 0 or bool((self.gain_errors > 0).any())
        error = f", with standard error {self.revenue_error:.2g}" if sampled else ""
        lines = [
            f"Revenue {self.revenue:.4g} an auction{error}, on {self.auctions:,} replayed.",
            beside(self.revenue, self.truth, self.no_information, self.welfare),
        ]
        columns = {"true gain": figures(self.gains, noise)}
        footer = [self._losses(noise, sampled), _ONLY_ON_THE_LOG]
        if sampled:
            columns["standard error"] = [f"{error:.2g}" for error in self.gain_errors]
            footer.append("Standard errors take each row for one independent draw.")
        columns["win rate"] = [f"{rate:.1%}" for rate in self.win_rates]
        columns["ECE"] = figures(self.ece, noise=RAIL * self.ece.max())
        return bidder_table(lines, self.bidders, columns, footer)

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
    return RAIL * max(revenue, welfare)


def beside(revenue: float, truth: float, no_information: float, welfare: float) -> str:
    """Say what the revenue should be compared with."""
    change = ""
    if truth:
        way = "more" if revenue >= truth else "less"
        change = f", so this rule earns {abs(revenue / truth - 1):.1%} {way}"
    return (
        f"Telling the truth earns {truth:.4g}{change}. Saying nothing earns {no_information:.4g},"
        f" and total welfare is {welfare:.4g}."
    )


def figures(numbers: Floats, noise: Sequence[float] | float = 0.0) -> list[str]:
    """Show four digits of each number, and 0 for one within `noise` of it."""
    return [f"{number:.4g}" for number in np.where(np.abs(numbers) > noise, numbers, 0)]


def bidder_table(
    lines: list[str], bidders: Sequence[str], columns: dict[str, list[str]], footer: list[str]
) -> Summary:
    """Return sentences round a table with a row for each bidder."""
    rows = list(zip(bidders, *columns.values(), strict=True))
    return Summary(lines, ("bidder", *columns), rows, footer, text_columns=("bidder",))

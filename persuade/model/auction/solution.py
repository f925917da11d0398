"""The best private predictions for an auction's bidders, and the proof of their bound."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from persuade.checks import Floats, Seed
from persuade.model.auction.problem import AuctionLog, AuctionProblem
from persuade.model.auction.replay import (
    AuctionEvaluation,
    beside,
    bidder_table,
    figures,
    rounding_of,
)
from persuade.model.auction.rule import AuctionRule
from persuade.model.draws import draws_for
from persuade.model.stake import rounded_up
from persuade.results import StaysFrozen, plain
from persuade.text import Printable, Summary, counted
from persuade.tolerances import ece_allowance

_FIGURES = (
    *("revenue", "upper_bound", "gap", "tol", "truth", "no_information", "welfare"),
    *("participation", "bidders", "values", "eps", "ece", "win_rates", "gains"),
)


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
        A predictor may draw lots, and may make any predictions from 0 to 1.
    gap : float
        Their difference as a share of `upper_bound`, which `tol` was to limit.
    truth, no_information, welfare : float
        The revenue from telling each bidder its rate, or only its mean, and the mean of the
        highest true value.
    bidders : tuple of str
    values, eps, ece, win_rates, gains : ndarray
        For each bidder. Its gain is the true value of what it wins, less what it pays.
    participation : bool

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
    #: Whether the figures are as a file states them, and so are only claims.
    from_file: bool = False

    @property
    def gap(self) -> float:
        """How far the revenue may be from the optimum, as a share of `upper_bound`."""
        return max(1 - self.revenue / self.upper_bound, 0.0) if self.upper_bound > 0 else 0.0

    @property
    def truth(self) -> float:
        """The revenue if each bidder is told its true rate."""
        return self.problem.baselines[0]

    @property
    def no_information(self) -> float:
        """The revenue if each bidder is told only its mean rate."""
        return self.problem.baselines[1]

    @property
    def welfare(self) -> float:
        """The mean of the highest true value, which revenue and gains together cannot pass."""
        return self.problem.baselines[2]

    @property
    def bidders(self) -> tuple[str, ...]:
        """The bidders' names, or their positions as text."""
        return self.problem.log.bidders

    @property
    def values(self) -> Floats:
        """Each bidder's value of a click."""
        return self.problem.values

    @property
    def eps(self) -> Floats:
        """Each bidder's budget."""
        return self.problem.eps

    @property
    def participation(self) -> bool:
        """Whether each bidder's true gain had to be at least 0."""
        return self.problem.participation

    def predict(self, rates: Any, rng: Seed = None, *, keys: Any = None) -> Floats:
        """Return what to tell each bidder in each of these auctions.

        Positive bids that would tie differ in about their twelfth digit, in favour of the earlier
        bidder. If you round them, give ties to the earlier bidder.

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
        table = AuctionLog.of(rates, bidders=self.bidders).rates
        return self.rule.predict(table, draws_for(rng, keys, len(table)))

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
        return AuctionEvaluation.of(self.rule, self.problem, log)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as dicts, lists, strings and numbers, which `json.dumps` accepts."""
        return {name: plain(getattr(self, name)) for name in _FIGURES}

    def summary(self) -> Summary:
        """Return what it prints as."""
        log, noise = self.problem.log, rounding_of(self.revenue, self.welfare)
        rivals = "that keeps these budgets" + " and participation" * self.participation
        lines = [
            f"Revenue {self.revenue:.4g} an auction. No predictor {rivals} earns over"
            f" {rounded_up(100 * max(self.upper_bound / self.revenue - 1, 1e-8))}% more."
            if self.revenue > 0
            else f"Revenue 0. No predictor {rivals} earns over {rounded_up(self.upper_bound)}.",
            beside(self.revenue, self.truth, self.no_information, self.welfare),
        ]
        if self.from_file:
            lines.insert(0, "These are a file's claims, which persuade.verify checks.")
        means = log.weights @ log.rates
        no_error = [ece_allowance(mean, 0) for mean in means]
        columns = {
            "true gain": figures(self.gains, noise),
            "win rate": [f"{rate:.1%}" for rate in self.win_rates],
            "ECE": figures(self.ece, no_error),
            "eps": figures(self.eps),
            "mean rate": figures(means),
            "value": figures(self.values),
        }
        footer = ["Bidders are taken to bid on what they are told, and to pay per impression."]
        if not log.from_priors:
            count = len(log.rates)
            footer.append(f"These figures are in sample, on {counted(count, 'auction')}.")
        if not self.participation and (self.gains < -noise).any():
            footer.append("Participation is off, and a bidder with a negative gain loses money.")
        return bidder_table(lines, self.bidders, columns, footer)

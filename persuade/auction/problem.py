"""What a platform asks: the log of auctions, the bidders' values, and their constraints."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Bools, Floats
from persuade.errors import PersuadeError
from persuade.model.prior import Prior

#: Past these a solve takes many minutes. See docs/auctions.md.
MAX_BIDDERS = 10
MAX_AUCTIONS = 500_000
#: A finished rule takes this many auctions in one call, which needs a few gigabytes.
_MAX_REPLAYED = 20_000_000
#: Values, and the ratio of two of them, stay where the solver's sums keep enough digits.
_MAX_VALUE = 1e100
_MAX_VALUE_RATIO = 1e6
#: Each bidder's predictions are lowered by this share more than the last one's, so that a tie goes
#: to the first, also in float32. The share must not depend on who should win: that would tell the
#: bidder something, and the prediction would no longer be calibrated.
TIE_BREAK = 2.0**-22
#: Auctions are solved in about this many blocks. More need fewer rounds, but larger programs.
#: A log with no more distinct auctions than this has a block for each.
BLOCKS = 80


@dataclass(frozen=True, eq=False)
class AuctionLog:
    """Every bidder's true click rate in each auction. The `weights` sum to 1."""

    bidders: tuple[str, ...]
    rates: Floats
    weights: Floats
    #: Whether the rows list every combination of independent priors, and so are no sample.
    from_priors: bool = False

    @classmethod
    def of(cls, rates: Any, weights: Any = None, bidders: Sequence[str] = ()) -> AuctionLog:
        """Check a caller's log or priors. Given `bidders`, it must have just those."""
        check.same_order(rates=rates, weights=weights)
        limit, names = _MAX_REPLAYED if bidders else MAX_AUCTIONS, tuple(bidders)
        rates = _by_label(rates, bidders) if bidders else rates
        if named := check.column_keys(rates) is not None:
            names, rates = _by_bidder("rates", rates, bidders)
        from_priors = isinstance(rates, list | tuple) and any(map(_is_prior, rates[:MAX_BIDDERS]))
        if from_priors:
            if weights is not None:
                raise PersuadeError("weights are for the rows of a log; each prior has its own")
            table, weights = _product(rates)
        elif named:
            table = _joined(rates, names, limit)
        else:
            check.not_too_long(limit, auctions=rates)
            table = check.floats("rates", rates)
            if bidders and table.ndim == 1:
                table = table[None]
        _check_table(table, names)
        names = names or check.position_names(table.shape[1])
        shares = check.frozen(check.weights(weights, len(table)))
        return cls(names, check.frozen(np.ascontiguousarray(table) + 0.0), shares, from_priors)


@dataclass(frozen=True, eq=False)
class AuctionProblem:
    """A log, and for each bidder its value of a click and its budget of ECE."""

    log: AuctionLog
    values: Floats
    eps: Floats
    participation: bool

    @classmethod
    def of(cls, log: AuctionLog, values: Any, eps: Any, participation: Any) -> AuctionProblem:
        """Check a caller's settings."""
        values = _for_each("values", 1.0 if values is None else values, log.bidders)
        check.require("values", values, values > 0, "positive")
        in_range = (values >= 1 / _MAX_VALUE) & (values <= _MAX_VALUE)
        check.require("values", values, in_range, f"from {1 / _MAX_VALUE:g} to {_MAX_VALUE:g}")
        near = values * _MAX_VALUE_RATIO >= values.max()
        check.require("values", values, near, f"within a factor of {_MAX_VALUE_RATIO:,.0f}")
        eps = _for_each("eps", eps, log.bidders)
        check.require("eps", eps, (eps >= 0) & (eps <= 1), "in [0, 1]")
        if not isinstance(participation, bool | np.bool_):
            raise PersuadeError(
                f"participation must be True or False, but is {participation!r:.80}"
            )
        return cls(log, values, eps, bool(participation))

    @cached_property
    def baselines(self) -> tuple[float, float, float]:
        """The revenue from telling the truth and from saying nothing, and the total welfare."""
        worth, weights = self.log.rates * self.values, self.log.weights
        ranked = np.sort(worth, axis=1)
        silence = np.sort(weights @ worth)[-2]
        return float(weights @ ranked[:, -2]), float(silence), float(weights @ ranked[:, -1])

    @property
    def same_bid(self) -> float:
        """Bids closer than this share count as tied, since parting ties could reorder them."""
        return len(self.values) * TIE_BREAK

    @cached_property
    def tie_errors(self) -> Floats:
        """The most that making near bids equal, and then parting them, adds to each ECE."""
        return np.asarray(2 * self.same_bid * (self.log.weights @ self.log.rates + self.eps))

    @property
    def payoff_scale(self) -> float:
        """The amount beside which a revenue is large or small, even if nobody ever clicks."""
        return max(self.baselines[2], float(self.values @ self.eps))


class CompiledAuction:
    """An auction as the solver sees it: distinct rows of true values, and budgets for bids.

    A bidder's `worth` is its value of a click times its true rate, in the units of a bid.
    """

    def __init__(self, request: AuctionProblem) -> None:
        self.request, log, used = request, request.log, request.log.weights > 0
        worth, row = np.unique(log.rates[used] * request.values, axis=0, return_inverse=True)
        self.worth = np.ascontiguousarray(worth)
        self.weights = check.sums(row.ravel(), log.weights[used])
        #: Whether auctions must share blocks, so that a policy is more than a profile of bids.
        self.pooled = len(worth) > BLOCKS
        #: Each bidder's least and greatest worth, its mean worth, and its budget.
        self.hull = np.array([worth.min(axis=0), worth.max(axis=0)])
        self.means = np.clip(self.weights @ worth, *self.hull)
        self.allowances = request.values * request.eps
        truth, silence, welfare = request.baselines
        inflated = np.sort(self.means + self.allowances)[-2]
        #: A bid of about the size of the revenue.
        self.unit = float(max(truth, silence, inflated) or welfare or request.values.min())
        #: Each one's least and greatest bid. With no budget, a bid is a mean of worths.
        self.ranges = np.where(self.allowances > 0, np.outer([0, 1], request.values), self.hull)
        #: Which bidders are to be told only their mean rate.
        self.silent = np.zeros(len(self.means), bool)

    def silenced(self, silent: Bools) -> CompiledAuction:
        """Return the same auction, in which these bidders are told only their mean rate."""
        changed = copy(self)
        changed.silent, changed.ranges = silent, np.where(silent, self.means, self.ranges)
        return changed

    @property
    def limits(self) -> Floats:
        """The `ranges`, widened to hold a level that an end was merged with, up to the values."""
        share = 1.01 * self.request.same_bid  # a little more, so that rounding cannot bar it
        widened = self.ranges * np.array([[1 - share], [1 + share]])
        return np.asarray(np.minimum(widened, self.request.values))


def _is_prior(part: Any) -> bool:
    return isinstance(part, Prior | Mapping) or check.is_distribution(part)


def _by_label(given: Any, bidders: Sequence[str]) -> Any:
    """Return a pandas Series as a table of one row, unless its index only counts the bidders."""
    index = check.index_of(given)
    if index is None or given.ndim != 1:
        return given
    counts = list(index) == list(range(len(index))) and set(map(str, index)) != set(bidders)
    return given if counts else given.to_frame().T


def _by_bidder(name: str, given: Any, bidders: Sequence[str]) -> tuple[tuple[str, ...], list[Any]]:
    """Return the names in a dict or a table, in the order of any `bidders`, and what each has."""
    labels = check.column_keys(given) or []
    found = {str(label): label for label in labels}
    if len(found) < len(labels):
        raise PersuadeError(f"each bidder must be named once, but {name} has {labels!r:.200}")
    if bidders and set(found) != set(bidders):
        raise PersuadeError(
            f"{name} must name the bidders {list(bidders)}, but names {list(found)!r:.200}"
        )
    return tuple(bidders or found), [given[found[bidder]] for bidder in bidders or found]


def _joined(columns: list[Any], names: Sequence[str], limit: int) -> Floats:
    _check_count(len(columns))
    named = {f"rates[{name!r}]": column for name, column in zip(names, columns, strict=True)}
    check.not_too_long(limit, auctions=columns[0])
    check.same_order(**named)
    arrays = {name: check.column(name, column) for name, column in named.items()}
    check.same_length(**arrays)
    return np.column_stack(list(arrays.values()))


def _product(parts: Sequence[Any]) -> tuple[Floats, Floats]:
    """Return every combination of the states of independent priors, and its chance."""
    if not all(map(_is_prior, parts)):
        raise PersuadeError("rates mixes priors with columns. Give a Prior or a dict for each")
    if any(isinstance(key, str) for part in parts if isinstance(part, Mapping) for key in part):
        raise PersuadeError(
            "a dict within rates is one bidder's prior, from rate to chance, but its keys are text."
            " Give a log as a data frame, or as a dict from each bidder to its column"
        )
    _check_count(len(parts))
    priors = [Prior(part) for part in parts]
    for position, prior in enumerate(priors):
        if not prior.support.exact:
            raise PersuadeError(
                f"the prior of bidder {position} is continuous, and the bound needs a finite one."
                " Give a dict from rate to chance, or draw a log of auctions from it"
            )
    count = math.prod(len(prior.states) for prior in priors)
    check.at_most("combinations of the bidders' rates", count, MAX_AUCTIONS)
    rates = np.stack(np.meshgrid(*(prior.states for prior in priors), indexing="ij"), axis=-1)
    chances = np.prod(np.meshgrid(*(prior.weights for prior in priors), indexing="ij"), axis=0)
    return rates.reshape(count, -1), chances.ravel()


def _check_count(bidders: int) -> None:
    if bidders < 2:
        raise PersuadeError(
            f"an auction needs at least two bidders, but rates has {bidders}. A lone bidder pays"
            " nothing, whatever it is told"
        )
    check.at_most("bidders", bidders, MAX_BIDDERS)


def _check_table(table: Floats, names: Sequence[str]) -> None:
    if table.ndim != 2 or not len(table):
        raise PersuadeError(
            "rates must have a row for each auction and a column for each of at least two bidders,"
            f" but has shape {table.shape}"
        )
    if names and table.shape[1] != len(names):
        raise PersuadeError(f"rates must have {len(names)} bidders, but has {table.shape[1]}")
    _check_count(table.shape[1])
    if (missing := np.isnan(table)).any():
        row, column = np.argwhere(missing)[0].tolist()
        raise PersuadeError(
            f"bidder {names[column] if names else column!r} has no rate in"
            f" {missing[:, column].sum():,} of the auctions, first in row {row}. Every bidder must"
            " be in every auction: solve each set of bidders apart, or give a rate of 0 to one"
            " who bids but is never clicked"
        )
    check.require("rates", table, (table >= 0) & (table <= 1), "in [0, 1]")


def _for_each(name: str, given: Any, bidders: Sequence[str]) -> Floats:
    """Return a number for each bidder, from one number, a list or a mapping by name."""
    given = _by_label(given, bidders)
    if check.column_keys(given) is not None:
        given = np.ravel(check.floats(name, _by_bidder(name, given, bidders)[1]))
    array = check.finite(name, given)
    if array.shape not in ((), (len(bidders),)):
        raise PersuadeError(
            f"{name} must be one number, or one for each of the {len(bidders)} bidders, but has"
            f" shape {array.shape}"
        )
    return check.frozen(np.broadcast_to(array, len(bidders)))

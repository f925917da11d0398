"""Bets that cannot win, on average, while the forecaster's ECE is within eps.

A bet has a stake and a sign s(q) from -1 to 1, both fixed before its row is seen. The row
multiplies its wealth by ``1 + stake * (s(q) * (y - q) - eps)``, whose mean is then at most 1. One
unit of wealth is shared among many bets and many starting rows. By Ville's inequality, the total
ever reaches 1 / risk with probability at most risk.

Saved monitors hold the wealth of exactly these bets, so changing them changes the file format.
"""

from __future__ import annotations

import hashlib
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persuade import checks as check
from persuade.checks import Bools, Floats, Ints, sums
from persuade.data.labels import Labels, label_text, missing_rows
from persuade.errors import PersuadeError
from persuade.stats.estimates import log_odds
from persuade.stats.sample import Edges, Observations, of_outcome_1, yes_or_no

#: What can put rows in order, and how an error puts that.
CLOCKS = {"none": "no times", "numbers": "numbers as times", "dates": "dates as times"}

#: The dates that Python and matplotlib can show, in microseconds since 1970.
DATE_RANGE = -719_162 * 86_400e6, 2_932_896 * 86_400e6

#: The edges of the bins in which errors are learned. They are closer where outcomes are rare.
BIN_EDGES = np.array([0, 1, 2, *range(5, 100, 5), 98, 99, 100]) / 100
BINS = len(BIN_EDGES) - 1
INNER_EDGES = Edges.of(BIN_EDGES[1:-1])

#: What each sign bets on, and its share of the wealth. The commonest errors get the most.
SIGNS = {
    "too low": 0.2,
    "too high": 0.2,
    "not extreme enough": 0.1,
    "too extreme": 0.1,
    "too low below 0.35": 0.025,
    "too high below 0.35": 0.025,
    "too low from 0.35 to 0.65": 0.025,
    "too high from 0.35 to 0.65": 0.025,
    "too low from 0.65 up": 0.025,
    "too high from 0.65 up": 0.025,
    "wrong in the ranges where they were wrong before": 0.15,
    "wrong in the ranges where they were wrong lately": 0.1,
}
_THIRDS = np.searchsorted([0.35, 0.65], BIN_EDGES[:-1], side="right") == np.arange(3)[:, None]
#: The signs that are not learned, by bin. The two on extremeness are scaled for each forecast.
_FIXED_SIGNS = np.kron(np.vstack([np.ones((2, BINS)), _THIRDS]), [[1], [-1]])

#: The best stake is about four times the error, so these suit errors from 0.002 up.
STAKES = 0.8 / 2.0 ** np.arange(8)
_LOG_SHARES = np.log(np.repeat(list(SIGNS.values()), len(STAKES)) / len(STAKES))

#: The bets on extremeness reach their full stake at these log odds, a forecast of about 0.88.
_FULL_LOG_ODDS = 2.0

#: More of the reserve is staked, and the learned signs are revised, after about this many units.
_PERIOD = 100

#: Half of the wealth is staked at the start. Half of the rest is staked by three times this many
#: units, and so on ever more slowly, so that a fault which begins late is still found soon.
_RESERVE = 0.5
_RESERVE_UNITS = 3000

#: The second learned sign forgets half of what it has seen in this many units.
_HALF_LIFE = 1000

#: At most this many factors are multiplied at once. Each is from 0.2 to 1.8, so none underflows.
_BLOCK = 200

#: A cluster's rows are bet on up to this multiple of the mean size of earlier clusters.
_CLUSTER_ALLOWANCE = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class OrderedRows(Observations):
    """Rows in the order in which they are bet on. An outcome that is not yet known is NaN.

    A *unit* is a cluster, or a row if there are none. Its rows are consecutive, and all have the
    time of its earliest. Dates are microseconds since 1970. With no clock, a time is a position.
    """

    clock: str
    times: Floats
    #: Whether each row came after one with a later time.
    late: Bools

    @classmethod
    def of(cls, outcomes: Any, forecasts: Any, times: Any, clusters: Any) -> OrderedRows:
        """Check a caller's columns, and sort them. Rows with one time keep their order."""
        q = of_outcome_1("forecasts", forecasts)
        known = np.atleast_1d(outcomes) if np.isscalar(outcomes) else outcomes
        if (pending := missing_rows("outcomes", known)).any():
            if times is None:
                raise PersuadeError(
                    f"{pending.sum():,} of the outcomes are missing. The monitor can wait for them,"
                    " but needs the rows' times to do so"
                )
            known = np.where(pending, 0, np.ravel(np.asarray(known, object)))
        y, q = yes_or_no(known), check.probabilities("forecasts", q)
        check.same_length(outcomes=y, forecasts=q)
        check.same_order(outcomes=outcomes, forecasts=forecasts, times=times, clusters=clusters)
        labels = None if clusters is None else Labels.of("clusters", clusters, len(y))
        clock, moments = ("none", np.arange(float(len(y)))) if times is None else _times(times)
        check.same_length(outcomes=y, times=moments)
        late, order = moments < np.maximum.accumulate(moments), moments.argsort(kind="stable")
        if labels is not None:
            # Clusters go by their first rows, because when one ends can depend on its outcome.
            first = np.unique(labels.codes[order], return_index=True)[1][labels.codes]
            moments, order = moments[order][first], order[first[order].argsort(kind="stable")]
        y = np.where(pending, np.nan, y)
        rows = cls(y, q, clusters=labels, clock=clock, times=moments, late=late)
        return rows.select(order) if labels or late.any() else rows

    @cached_property
    def unit_starts(self) -> Ints:
        """The first row of each unit, and then the number of rows."""
        return _run_starts(self.clusters.codes) if self.clusters else np.arange(len(self) + 1)

    @cached_property
    def step_starts(self) -> Ints:
        """The first unit of each distinct time, and then the number of units."""
        return _run_starts(self.times[self.unit_starts[:-1]])

    def cluster_digests(self, last: int = 0) -> dict[str, Any]:
        """Return the clusters' labels, or the `last` few, by a digest that 7, 7.0 and "7" share."""
        if not self.clusters:
            return {}
        labels = self.clusters.names[self.clusters.codes[self.unit_starts[:-1][-last:]]].tolist()
        return {_digest(label_text(x).encode(errors="backslashreplace")): x for x in labels}

    def digest(self, rows: int, dtype: str = "<f4") -> str:
        """Return a fingerprint of the first `rows` rows, which storage as float32 keeps."""
        values = np.column_stack([self.outcomes[:rows], self.forecasts[:rows]])
        return _digest(values.astype(dtype).tobytes())


def as_dates(moments: ArrayLike) -> NDArray[np.datetime64]:
    """Return microseconds since 1970 as dates."""
    return np.asarray(moments).astype(np.int64).astype("datetime64[us]")


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def _run_starts(values: NDArray[Any]) -> Ints:
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))


def _times(times: Any) -> tuple[str, Floats]:
    """Return the clock of a caller's times, and the times as numbers."""
    first = np.asarray(times[:1] if isinstance(times, np.ndarray) else times).ravel()[:1]
    is_text = first.dtype.kind in "UST" or any(isinstance(each, str) for each in first)
    if first.dtype.kind != "M" and not is_text and not any(hasattr(each, "year") for each in first):
        return "numbers", check.vector("times", times)
    if np.ma.is_masked(times):
        raise PersuadeError("times has masked values")
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy converts to UTC, as is wanted
            dates = np.asarray(times, dtype="datetime64[us]")
            # Text such as "20240131" is read as a year, which overflows microseconds unnoticed.
            years = np.asarray(times, dtype="datetime64[Y]") if is_text else dates
    except (TypeError, ValueError) as error:
        raise PersuadeError(
            f"times must be numbers, dates, or text such as '2024-01-31': {error}"
        ) from None
    years = years.astype("datetime64[Y]").ravel()
    for at in np.flatnonzero(~((years >= np.datetime64("0001")) & (years < np.datetime64("9999")))):
        fault = "missing" if np.isnat(years[at]) else f"in the year {years[at]}"
        raise PersuadeError(f"times must be dates such as '2024-01-31', but times[{at}] is {fault}")
    return "dates", check.column("times", dates.astype(np.int64))


@dataclass(frozen=True, eq=False)
class Wealth:
    """The state of all the bets. By default it is that before any row."""

    #: How many have been seen. A unit is a cluster, or a row if there are none.
    rows: int = 0
    units: int = 0
    #: The rows that were not bet on, because their cluster was much larger than earlier ones.
    unused: int = 0
    #: The number of units seen when part of the reserve was last staked.
    staked_at: int = 0
    #: The log wealth of each sign and stake, flattened.
    logs: Floats = field(default_factory=lambda: _LOG_SHARES + math.log(1 - _RESERVE))
    #: The sum of outcome less forecast in each bin: over all rows, and over recent ones.
    errors: Floats = field(default_factory=lambda: np.zeros((2, BINS)))
    #: The signs that `errors` had at `staked_at`.
    learned: Floats = field(default_factory=lambda: np.zeros((2, BINS)))

    @property
    def log_total(self) -> float:
        """The log of all the wealth, staked or not: the evidence."""
        return float(np.logaddexp.reduce([*self.logs, math.log(_reserve(self.staked_at))]))


def bet(
    wealth: Wealth, batch: OrderedRows, eps: float, progress: Callable[[int, int], object] | None
) -> tuple[Wealth, Floats, Ints]:
    """Return the wealth after a batch, and after each step the log total and the best sign.

    Wealth is staked and counted only between steps, which are the distinct times. So the order of
    rows that share a time cannot raise an alarm, and it does not matter where batches end.
    """
    starts, steps = batch.unit_starts, batch.step_starts
    units = len(starts) - 1
    shares = _row_shares(wealth, starts) if batch.clusters else np.ones(units)
    bins, residuals = INNER_EDGES.bins(batch.forecasts), shares * (batch.outcomes - batch.forecasts)
    extremeness = (log_odds(batch.forecasts) / _FULL_LOG_ODDS).clip(-1, 1)
    # A revision is due at the first step that starts in a new period.
    periods = np.append(wealth.staked_at, wealth.units + steps[:-1]) // _PERIOD
    due = set(steps[:-1][periods[1:] > periods[:-1]].tolist())
    stakes = STAKES / (1 + eps)  # so that no row can lose more than the whole wealth
    logs, errors, learned, staked_at = wealth.logs, wealth.errors, wealth.learned, wealth.staked_at
    log_totals, leaders = np.empty(len(steps) - 1), np.empty(len(steps) - 1, np.intp)
    for first, last in pairwise(sorted({*due, *range(0, units, _BLOCK), units})):
        if first in due:
            now = wealth.units + first
            logs = np.logaddexp(logs, _LOG_SHARES + math.log(_reserve(staked_at) - _reserve(now)))
            errors = errors * [[1], [0.5 ** ((now - staked_at) / _HALF_LIFE)]]
            learned, staked_at = np.sign(errors.round(9)), now  # rounding error has no sign
        rows = slice(starts[first], starts[last])
        signs = np.concatenate([_FIXED_SIGNS, learned]).take(bins[rows], axis=1)
        signs[2:4] *= extremeness[rows]
        gains = signs * residuals[rows] - eps * shares[rows]
        if batch.clusters is not None:
            gains = np.add.reduceat(gains, starts[first:last] - rows.start, axis=1)
        growth = (1 + gains[:, None, :] * stakes[:, None]).cumprod(axis=2)
        ended = slice(*steps[1:].searchsorted([first, last], side="right"))
        ends, richest = steps[1:][ended] - first - 1, logs.max()
        money = np.exp(logs - richest).reshape(len(SIGNS), 1, len(STAKES))
        at_ends = (money @ growth)[:, 0, ends]  # by sign and step
        staked = richest + np.log(at_ends.sum(axis=0))
        log_totals[ended] = np.logaddexp(staked, math.log(_reserve(staked_at)))
        leaders[ended] = at_ends.argmax(axis=0)
        logs = logs + np.log(growth[:, :, -1].ravel())
        errors = errors + sums(bins[rows], residuals[rows], BINS)
        if progress is not None:
            progress(int(rows.stop), len(batch))
    counts = wealth.rows + len(batch), wealth.units + units
    unused = wealth.unused + int(np.count_nonzero(shares == 0))
    return Wealth(*counts, unused, staked_at, logs, errors, learned), log_totals, leaders


def _row_shares(wealth: Wealth, starts: Ints) -> Floats:
    """Return the share of its unit's stake that each row gets.

    The rows of a cluster may all lose together, so they share one stake. They cannot share it by
    the cluster's own size, which may depend on its outcome. So the shares are set beforehand from
    earlier clusters, and any rows beyond them get none.
    """
    sizes = np.diff(starts)
    earlier_units = np.maximum(wealth.units + np.arange(len(sizes)), 1)
    mean_sizes = (wealth.rows + starts[:-1]) / earlier_units
    allowed = np.repeat(np.maximum(np.ceil(_CLUSTER_ALLOWANCE * mean_sizes) - 1, 1), sizes)
    positions = np.arange(starts[-1]) - np.repeat(starts[:-1], sizes)
    return np.asarray((positions < allowed) / allowed)


def _reserve(units: int) -> float:
    """Return the wealth that is not yet staked."""
    return _RESERVE / math.sqrt(1 + units / _RESERVE_UNITS)

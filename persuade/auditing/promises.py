"""Whether rows show that a promised ECE is kept.

A promise is about the ECE by distinct forecast. Errors can only cancel when forecasts are pooled,
so a large error in any bins shows it broken. Only the distinct forecasts can show it kept.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from persuade.auditing.rows import AuditRows, ClassRows, Settings
from persuade.checks import Floats, Ints, sums, weighted_norm
from persuade.results import AsDict
from persuade.stats import significance
from persuade.stats.betting import OutcomeCounts, by_outcome, promise_verdict
from persuade.stats.estimates import t_critical
from persuade.stats.null import SignFlips
from persuade.stats.sample import Edges, FrequencyTable, Sample, combinations_of
from persuade.text import counted

#: The lower bound tries this many bins of equal mass, as well as the distinct forecasts.
_BIN_COUNTS = (1, 2, 8, 32)

#: More distinct forecasts than this get no bound of their own, whose memory grows with them.
_MAX_DISTINCT = 4096

#: The draws behind a bound from flipped signs leave at least this many beyond it.
_DRAWS_BEYOND = 5

#: An effective size below this is a single case or cluster, but for rounding.
_ONE_CASE = 1 + 1e-9


@dataclass(frozen=True)
class Promise(AsDict):
    """A promised ECE, held against the rows.

    Attributes
    ----------
    eps, norm : float
        The promise.
    ece : float
        The ECE of the rows, by distinct forecast or in `bins`, which noise raises on average.
    low, high : float
        Bounds on the true ECE of these rows' forecasts, which hold together with `confidence`.
    confidence : float
    exact : bool
        Whether they hold at every sample size. With weights or clusters they are approximate.
    repeats : bool
        Whether most rows share their forecast with others, from other clusters if there are any.
        If not, no number of such rows can show a small `eps` kept.
    bins : int or None
        The number of bins in which the ECE was promised. None if it is by distinct forecast.
    missing : float
        The share of the rows that lack an outcome. The bounds allow for any that they could have.
    verdict : str
    """

    eps: float
    norm: float
    ece: float
    low: float
    high: float
    confidence: float
    exact: bool
    repeats: bool
    bins: int | None = None
    missing: float = 0.0

    @property
    def verdict(self) -> str:
        """One of "kept", "broken" and "undecided"."""
        return promise_verdict(self.low, self.high, self.eps)

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and the figures, as values that `json.dumps` accepts."""
        norm = "inf" if np.isinf(self.norm) else self.norm
        return {"verdict": self.verdict} | super().to_dict() | {"norm": norm}

    def terms(self) -> str:
        """Return what was promised."""
        norm = "" if self.norm == 1 else f" in norm {self.norm:g}"
        bins = "" if self.bins is None else f" over {counted(self.bins, 'bin')}"
        return f"an ECE within {self.eps:g}{norm}{bins}"

    def bounds(self) -> str:
        """Return where the true ECE lies, as a clause."""
        return f"the true ECE is from {self.low:.3g} to {self.high:.3g}"

    def advice(self) -> str:
        """Return what, if anything, would decide a promise that is undecided."""
        if not self.eps:
            return "No number of rows can show that an ECE is exactly 0."
        if not self.repeats and self.bins is None:
            return (
                "Most of these forecasts do not repeat, so errors could hide between neighbours."
                " More such rows could show the promise broken, but never kept. If it is a promise"
                " about forecasts in bins, audit it as binned."
            )
        if self.missing:
            return "More outcomes would narrow those bounds, which allow for any that are missing."
        return "More rows, or fewer distinct forecasts, would narrow those bounds."


def check_promise(used: Sample | ClassRows, eps: float, risk: float, settings: Settings) -> Promise:
    """Bound the ECE of some rows, by distinct forecast or by bin."""
    samples = used.of_each()
    if settings.binned:
        bins = combinations_of(
            Edges.of_bins(settings.bins, settings.binning, each.table).bins(each.forecasts)
            for each in samples
        )
        for at, each in enumerate(samples):
            means = sums(bins, each.masses * each.forecasts)[bins] / sums(bins, each.masses)[bins]
            samples[at] = replace(each, forecasts=means.clip(0, 1))
    if len(samples) == 1:
        return _of_one_outcome(samples[0], eps, risk, settings)
    # A forecast's error is half the sum of its outcomes' errors, each given the whole row. So the
    # yes-or-no bounds on those terms, at a share of the risk each, bound it. The promise of a part
    # only tunes its bounds, which hold whatever it is.
    count, distinct = len(samples), combinations_of(each.entries for each in samples)
    masses, share = sums(distinct, used.masses), (2 * eps / count, risk / count)
    parts = [_of_one_outcome(each.split_by(distinct), *share, settings) for each in samples]
    lows = np.array([part.low for part in parts])
    # Errors sum to 0 over the outcomes, so half the sum of their sizes is at least the largest.
    low = max(float(lows.max()), weighted_norm(lows, np.ones(count), settings.norm) / 2)
    high = min(sum(part.high for part in parts) / 2, 1.0)  # Minkowski's inequality
    errors = sum(np.abs(sums(distinct, each.residuals)) for each in samples) / masses / 2
    ece = weighted_norm(errors, masses / masses.sum(), settings.norm)
    return replace(parts[0], eps=eps, ece=ece, low=low, high=max(low, high), confidence=1 - risk)


def with_missing(promise: Promise, rows: AuditRows, group: Any) -> Promise:
    """Return the bounds for all of a group's rows, given those for the ones that lack nothing.

    The missing outcomes may be those that make the error largest, or least, so the triangle
    inequality is all there is.
    """
    members, norm = rows.members[group], promise.norm
    lacking, masses = rows.lacking[members], rows.given.masses[members]
    if not lacking.any():
        return promise
    q = rows.given.forecasts[members]
    q = np.column_stack([1 - q, q]) if q.ndim == 1 else q
    entries = np.unique(q, axis=0, return_inverse=True)[1].ravel()
    shares = sums(entries, masses) / masses.sum()
    unknown, largest = (
        sums(entries, masses * lacking * each) / masses.sum() / shares
        for each in (1.0, 1 - q.min(axis=1))
    )
    missing, worst = float(shares @ unknown), weighted_norm(largest, shares, norm)
    known, least_known = (1 - missing) ** (1 / norm), 1 - float(unknown[unknown < 1].max())
    low = max(known * least_known ** (1 - 1 / norm) * promise.low - worst, 0.0)
    return replace(promise, low=low, high=min(known * promise.high + worst, 1.0), missing=missing)


def _of_one_outcome(sample: Sample, eps: float, risk: float, settings: Settings) -> Promise:
    table, norm = sample.table, settings.norm
    binnings = [
        table.starts(Edges.of_bins(count, "mass", table).below(table.forecasts))
        for count in _BIN_COUNTS
        if count < len(table)
    ]
    if len(table) <= _MAX_DISTINCT:
        binnings.append(np.arange(len(table)))
    # Half of the risk is for the upper bound, and the binnings share the other half.
    risks = risk / 2 / len(binnings), risk / 2
    if sample.is_plain:
        low, high = _betting_bounds(table, binnings, eps, norm, risks)
    else:
        low, high = _flip_bounds(sample, binnings, settings, risks)
    if len(table) > _MAX_DISTINCT:
        high = 1.0
    largest = np.maximum(table.forecasts, 1 - table.forecasts)
    high = max(low, min(high, weighted_norm(largest, table.masses / table.total, norm)))
    shared = _effective_sizes(sample, np.arange(len(table))) > _ONE_CASE
    repeats = bool(table.masses[shared].sum() > table.total / 2)
    ece, bins = table.ece(norm), settings.bins if settings.binned else None
    return Promise(eps, norm, ece, low, high, 1 - risk, sample.is_plain, repeats, bins)


def _effective_sizes(sample: Sample, starts: Ints) -> Floats:
    """Return how many equal, independent cases each bin is worth if its clusters act as one."""
    table = sample.table.pooled(starts)
    bins = starts.searchsorted(sample.entries, side="right") - 1
    if sample.clusters is None:
        return table.masses**2 / sums(bins, sample.squares(1, 1))
    pairs, pair = np.unique(sample.clusters.codes * len(table) + bins, return_inverse=True)
    return table.masses**2 / sums(pairs % len(table), sums(pair, sample.masses) ** 2)


def _betting_bounds(
    table: FrequencyTable, binnings: list[Ints], eps: float, norm: float, risks: tuple[float, float]
) -> tuple[float, float]:
    """Return the best lower bound of any binning, and the upper bound of the last.

    The stakes depend on the forecasts alone, so the bounds hold given those.
    """
    lows, near = [], max(eps, table.total**-0.5)
    for starts in binnings:
        bins = table.pooled(starts)
        expected = by_outcome(bins.masses / bins.total, bins.forecasts)
        counts = OutcomeCounts(bins.forecasts, expected, bins.by_outcome, bins.total)
        lows.append(counts.ece_lower_bound(norm, risks[0], near))
    return max(lows), counts.ece_upper_bound(norm, risks[1], near)


def _flip_bounds(
    sample: Sample, binnings: list[Ints], settings: Settings, risks: tuple[float, float]
) -> tuple[float, float]:
    """Return the same bounds by the triangle inequality: the ECE is off by at most the noise's."""
    table, norm = sample.table, settings.norm
    masses = [np.add.reduceat(table.masses, starts) for starts in binnings]
    draws = max(settings.simulations, int(_DRAWS_BEYOND / risks[0]))
    noise: list[list[float]] = [[] for _ in binnings]
    for batch in SignFlips(table, sample).noise(draws, settings.rng):
        for at, starts in enumerate(binnings):
            errors = np.abs(np.add.reduceat(batch, starts, axis=1)) / masses[at]
            largest = errors.max(axis=1)
            # Dividing by the largest keeps a high power from underflowing, and gives norm inf too.
            powers = (errors / np.where(largest > 0, largest, 1)[:, None]) ** norm
            noise[at] += list(largest * (powers @ masses[at] / table.total) ** (1 / norm))

    def margin(at: int, risk: float) -> float:
        # As in Wilson's interval, z ** 2 allows for errors too rare to have appeared.
        z = t_critical(1 - 2 * risk)
        unseen = z**2 / (z**2 + _effective_sizes(sample, binnings[at]))
        allowance = weighted_norm(unseen, masses[at] / table.total, norm)
        return float(np.hypot(significance.limit(np.array(noise[at]), 1 - risk), allowance))

    eces = [table.pooled(starts).ece(norm) for starts in binnings]
    low = max(ece - margin(at, risks[0]) for at, ece in enumerate(eces))
    return max(low, 0.0), eces[-1] + margin(len(eces) - 1, risks[1])

"""Clusters that the order of the rows gives away: runs of neighbours, and cycles.

A table that is sorted by date has runs of rows that share a date. One that is sorted by place has
each date once in every cycle. Both show in the correlation between errors some rows apart.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtr

from persuade.checks import Floats, Ints, sums
from persuade.data.labels import Labels

#: Each test looks at many scales, and independent rows pass it at one with about this chance.
_BY_CHANCE = 2e-4
#: The numbers of neighbouring lags, or frequencies, that are taken together.
_WIDTHS = (1, 2, 4, 8, 16, 32, 64)
_LONGEST_CYCLE = 1_000
#: A cluster is this many times as long as the correlation reaches, so little crosses its ends.
_REACHES_IN_CLUSTER = 4


def clusters_in_order(errors: Sequence[Floats], groups: Iterable[Ints] = ()) -> list[Labels]:
    """Return the clusters of any runs, and those of any cycle, in several series of `errors`.

    The `groups` of rows may differ in their errors. If rows are missing from a cycle, it cannot be
    followed, and all the rows are one cluster.

    Examples
    --------
    >>> noise = np.random.default_rng(0).normal(size=400)
    >>> [len(each) for each in clusters_in_order([noise + np.tile([0, 3, 1, 2], 100)])]
    [4]
    """
    series = np.array([_ranks(each) for each in errors])  # so that outliers decide nothing
    for rows in (*groups, slice(None)):
        series[:, rows] -= series[:, rows].mean(axis=1, keepdims=True)
    # Uncorrelated series of equal size are independent evidence, which the tests below add up.
    sizes, axes = np.linalg.eigh(series @ series.T)
    if not (varied := sizes > 1e-9 * max(sizes[-1], 1)).any():
        return []
    series, found = (axes[:, varied] / np.sqrt(sizes[varied])).T @ series, []
    if period := _period(series):
        places = np.arange(series.shape[1]) % period
        means = np.array([sums(places, each) for each in series]) / np.bincount(places)
        series -= means[:, places]
        dates = _runs(means)  # a date may have several rows in each cycle
        found.append(places if dates is None else dates[places])
    if _has_uneven_cycle(series, period):
        found = [np.zeros(series.shape[1], np.intp)]
    elif (runs := _runs(series)) is not None:
        found.append(runs)
    return [Labels(codes, np.arange(codes.max() + 1)) for codes in found]


def _ranks(values: Floats) -> Floats:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[places])


def _power(series: Floats, size: int) -> Floats:
    return np.asarray((np.abs(np.fft.rfft(series, size)) ** 2).sum(axis=0))


def _correlations(series: Floats) -> Floats:
    """Return the series' joint correlation at each lag from 0."""
    rows = series.shape[1]
    products = np.fft.irfft(_power(series, 2 << rows.bit_length()))[:rows]
    return np.asarray(products / (products[0] or 1))


def _period(series: Floats) -> int:
    """Return the length of a cycle whose places differ in their means, or 0."""
    (count, rows), by_lag = series.shape, _correlations(series)
    periods = np.arange(2, min(rows // 2, _LONGEST_CYCLE) + 1)
    squares = periods * np.array([1 + 2 * by_lag[step::step].sum() for step in periods])
    is_plain = chdtrc(count * (periods - 1), count * squares) < _BY_CHANCE / periods
    # A multiple of the true period fits as well, and Akaike's criterion prefers the shorter.
    return (
        int(periods[is_plain][(squares - 2 * periods)[is_plain].argmax()]) if is_plain.any() else 0
    )


def _runs(series: Floats) -> Ints | None:
    """Return the long stretch that each row is in, if neighbours are correlated."""
    rows, by_lag = series.shape[1], _correlations(series)
    excess = max(by_lag[1 : width + 1].sum() * math.sqrt(series.size / width) for width in _WIDTHS)
    if ndtr(-excess) > _BY_CHANCE:
        return None
    reach = max(int(np.argmax(by_lag <= 0)), 1)
    return np.arange(rows) * max(rows // (_REACHES_IN_CLUSTER * reach), 2) // rows


def _has_uneven_cycle(series: Floats, period: int) -> bool:
    """Return whether a band of frequencies has more power than those below it, as no runs give.

    Taking out an even cycle of this `period` has left no power at that many frequencies.
    """
    count, rows = series.shape
    running = _power(series, rows)[1:].cumsum()
    for width in _WIDTHS:
        lower = np.arange(1, len(running) - width + 1)
        band, below = (running[width:] - running[:-width]) / width, running[:-width] / lower
        ratios = band * (1 - period / rows) / np.maximum(below, np.finfo(float).eps)
        high = ratios > 1 + 3 / math.sqrt(count * width)  # no other is worth the test's time
        chances = fdtrc(2 * count * width, 2 * count * lower[high], ratios[high])
        if (chances * len(running) < _BY_CHANCE * width).any():
            return True
    return False

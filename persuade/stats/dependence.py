"""Clusters that rows plainly have, though the caller named none.

Rows that are wrongly taken as independent make chance look like a finding. Four patterns give
them away, and each says which rows belong together. Finding none is no proof of independence:
shuffled rows of one event, with different forecasts, leave no trace.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from persuade.checks import Floats, Ints, effective_count, sums
from persuade.data.labels import Labels
from persuade.stats.sample import FrequencyTable, Sample, combinations_of
from persuade.tolerances import MIN_GROUP_ROWS

#: What gives each pattern away.
SIGNS = {
    "repeats": "equal forecasts have equal outcomes too often, as when events are repeated",
    "pairs": "they come in pairs with opposite forecasts and outcomes, as two sides of a game do",
    "runs": "neighbours err in the same direction, as when they share an event or a day",
    "cycle": "rows a fixed distance apart err together, as when each place lists the same dates",
}

#: A pattern in the order of the rows shows in this many of them.
FIRST_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Dependence:
    """The clusters that were found, what gave them away, and what each of them is."""

    clusters: Labels
    sign: str
    unit: str

    def note(self) -> str:
        """Return what was seen, and what was done about it."""
        return (
            f"The rows do not look independent: {self.sign}. So each of {len(self.clusters):,}"
            f" {self.unit} counts as one cluster. Naming the true clusters gives a sharper answer."
            " If the rows are independent after all, make each its own cluster."
        )


def find_dependence(
    samples: Sequence[Sample],
    groups: Collection[Ints] = (),
    repeats_in: Callable[[Iterable[bool]], bool] = any,
) -> Dependence | None:
    """Look for clusters in rows that have none. Each sample has the same rows, none of them empty.

    `groups` are the rows of each group, which may come one after another and differ in their
    errors. Rival forecasters need `repeats_in=all`, since one may foresee what surprises another.
    """
    if samples[0].clusters is not None:
        return None
    codes = combinations_of(each.entries for each in samples)
    repeats = Dependence(_numbered(codes), SIGNS["repeats"], "distinct forecasts")
    if repeats_in(has_repeats(_counts(each, codes)) for each in samples):
        return repeats
    if any(each.trials is None and is_mirrored(each) for each in samples):
        return Dependence(_numbered(np.arange(len(codes)) // 2), SIGNS["pairs"], "pairs")
    if not any(_is_sorted(each, max(len(groups), 1)) for each in samples):
        errors = [_errors(each, groups) for each in samples]
        if clusters := min(filter(None, map(_stretches, errors)), key=len, default=None):
            return Dependence(clusters, SIGNS["runs"], "stretches of neighbouring rows")
        if clusters := next(filter(None, map(_cycle, samples, errors)), None):
            return Dependence(clusters, SIGNS["cycle"], "places in the cycle")
    # This comes last because its clusters are the coarsest. Trials are declared independent.
    is_rounded = (each.trials is None and has_rounded_repeats(_counts(each)) for each in samples)
    return repeats if repeats_in(is_rounded) else None


def repeated_events(scores: Floats, outcomes: Floats | Ints) -> Labels | None:
    """Return a cluster for each distinct score, if equal scores too often have equal outcomes.

    `scores` are any finite numbers, with `outcomes` of 0 or 1. Or they have a column for each
    outcome, and `outcomes` are positions. The order of the rows does not matter.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.random(100)
    >>> outcomes = rng.random(100) < scores
    >>> repeated_events(scores, outcomes) is None
    True
    >>> len(repeated_events(scores.repeat(3), outcomes.repeat(3)))
    100
    """
    if len(np.unique(scores if scores.ndim == 1 else scores[:, 0])) == len(scores):
        return None
    samples = samples_of(scores, outcomes)
    codes = combinations_of(each.entries for each in samples)
    signs = (has_repeats(_counts(x, codes)) or has_rounded_repeats(x.table) for x in samples)
    return _numbered(codes) if any(signs) else None


def samples_of(scores: Floats, outcomes: Floats | Ints) -> list[Sample]:
    """Return a sample for each column of scores, of whether its outcome occurred."""
    columns = [(1, scores)] if scores.ndim == 1 else enumerate(scores.T)
    return [Sample(1.0 * (outcomes == at), each) for at, each in columns]


def _counts(sample: Sample, codes: Ints | None = None) -> FrequencyTable:
    """Return the table of the cases without their weights, by forecast or else by finer `codes`."""
    if codes is not None and codes.max() >= len(sample.table):
        sample = sample.split_by(codes)
    return (sample if sample.weights is None else replace(sample, weights=None)).table


#: The shares of the repeated forecasts that are tried as being one event each.
_SHARES_REPEATED = (0.1, 0.5, 0.9)
#: Events are taken to repeat at this likelihood ratio. One forecast can give only a factor of 20,
#: so that a few forecasts that are badly wrong are not excused as repeats.
LEAST_RATIO = 100_000
_MOST_FROM_ONE = 20


def has_repeats(table: FrequencyTable) -> bool:
    """Return whether more entries of a table of counts have only one outcome than chance allows."""
    if (table.counts > 1).sum() < math.log(LEAST_RATIO, _MOST_FROM_ONE):
        return False
    return bool(repeat_evidence(table).sum(axis=1).max() >= math.log(LEAST_RATIO))


def repeat_evidence(table: FrequencyTable) -> Floats:
    """Return the log likelihood ratios of repeats, by share and by entry that has several rows.

    They are given each entry's first outcome. Independent rows are allowed any chance that rises,
    falls or varies smoothly, so that miscalibration is no evidence.
    """
    opposite, repeated = replace(table, positives=table.masses - table.positives), table.counts > 1
    nearby = _moving_mean(table.frequencies, width=21)
    fits = np.array([table.fitted, 1 - opposite.fitted, nearby])[:, repeated]
    counts, positives = table.counts[repeated], table.positives[repeated]
    chances = np.where(positives > 0, fits, 1 - fits).max(axis=0)
    if_independent = np.maximum(chances ** (counts - 1), 1 / _MOST_FROM_ONE)
    ratios = ((positives == 0) | (positives == counts)) / if_independent
    return np.log1p(np.outer(_SHARES_REPEATED, ratios - 1))


#: A common factor of the counts is no accident if chance gives it once in 2 to this power. With
#: fewer different totals than this, it is a design.
_BITS_OF_A_FACTOR = 20
_LEAST_TOTALS = 6
#: Rounded forecasts are at least so many, and most steps between them are within this many times
#: the least.
_LEAST_ROUNDED = 7
_EVEN_STEPS = 1.5
#: No jump counts for more standard errors than this, so that one step in the curve is not enough.
_LARGEST_JUMP = 3
#: Errors are not noise if this share of them is left in their sum, or if each jump has this
#: correlation with the next.
_ONE_SIDED = 0.8
_SMOOTH = 0.2
#: A placeholder's count is over this many times the median, and exceeds the median by this many
#: times as much as the second largest does.
_PLACEHOLDER_COUNT = 1.25
_PLACEHOLDER_EXCESS = 4
#: Repeats raise the variances of errors and of counts alike. Estimates of the two may differ by
#: this factor, plus the second number over the entries, since few entries make them rough.
_LEEWAY = 2.5
_LEEWAY_OF_FEW = 25
#: Independent rows make the errors, and the counts, jump so much with at most these chances.
_ERRORS_BY_CHANCE = 0.002
_COUNTS_BY_CHANCE = 0.05


def has_rounded_repeats(table: FrequencyTable) -> bool:
    """Return whether a table of counts shows repeats, though its forecasts were rounded."""
    if table.rows < 2 * len(table):  # too few forecasts repeat
        return False
    # Events that all repeat equally leave a common factor.
    cells = table.by_outcome[table.by_outcome > 0].astype(np.int64)
    if len(cells) * math.log2(np.gcd.reduce(cells) or 1) >= _BITS_OF_A_FACTOR:
        return len(np.unique(table.counts)) >= _LEAST_TOTALS
    steps = np.diff(table.forecasts)
    if len(table) < _LEAST_ROUNDED or np.median(steps) > _EVEN_STEPS * steps.min():
        return False
    return _errors_and_counts_jump(table)


def _errors_and_counts_jump(table: FrequencyTable) -> bool:
    """Return whether both vary from entry to entry by more than independent rows would.

    Each entry holds several events. Repeating them multiplies the variance of its error and of its
    count by the same factor. Miscalibration moves only the errors, and a forecaster's favourite
    values move only the counts.
    """
    from scipy.special import chdtrc

    # A placeholder has both a count and an error that stand out, so it is left out.
    usual, second = np.median(table.counts), np.sort(table.counts)[-2]
    most = max(_PLACEHOLDER_COUNT * usual, usual + _PLACEHOLDER_EXCESS * (second - usual))
    kept = table.counts <= most
    counts, errors = table.counts[kept], (table.frequencies - table.forecasts)[kept]
    chances = _moving_mean((table.positives[kept] + 1) / (counts + 2), width=3)
    variances = chances * (1 - chances) / counts
    of_errors = _jumps(errors, variances, order=2)
    # The root of a Poisson count has a variance of 1/4. The first and last entries are cut short.
    of_counts = _jumps(np.sqrt(counts[1:-1]), np.full(len(counts) - 2, 0.25), order=3)
    if np.mean(of_counts**2) > (_LEEWAY + _LEEWAY_OF_FEW / len(table)) * np.mean(of_errors**2):
        return False
    each = errors / np.sqrt(variances), of_errors, of_counts
    scores, of_errors, of_counts = (x.clip(-_LARGEST_JUMP, _LARGEST_JUMP) for x in each)
    is_one_sided = abs(scores.sum()) > _ONE_SIDED * np.abs(scores).sum()
    if is_one_sided or of_errors[1:] @ of_errors[:-1] > _SMOOTH * of_errors @ of_errors:
        return False
    # Neighbouring jumps overlap, so each counts for half.
    p_errors, p_counts = (chdtrc(len(x) / 2, x @ x / 2) for x in (of_errors, of_counts))
    return bool(p_errors < _ERRORS_BY_CHANCE and p_counts < _COUNTS_BY_CHANCE)


def _moving_mean(values: Floats, width: int) -> Floats:
    totals, counts = (np.convolve(x, np.ones(width)) for x in (values, np.ones(len(values))))
    return np.array((totals / counts)[width // 2 :][: len(values)], float)


def _jumps(values: Floats, variances: Floats, order: int) -> Floats:
    """Return the differences of this order in standard errors. A smooth curve has small ones."""
    weights = [math.comb(order, k) ** 2 for k in range(order + 1)]
    return np.asarray(np.diff(values, order) / np.sqrt(np.convolve(variances, weights, "valid")))


#: Two forecasts that were rounded for print still add up to 1 within this.
_PRINTED_ROUNDING = 0.011
#: Rows follow a pattern if this share of them do. Pairs must also beat chance by so many.
_NEARLY_ALL = 0.95
_PAIRS_BEYOND_CHANCE = 20


def is_mirrored(sample: Sample) -> bool:
    """Return whether the rows come in pairs with opposite forecasts and outcomes."""
    pairs, q, y = len(sample) // 2, sample.forecasts, sample.outcomes
    first, second = (q[side : 2 * pairs : 2].clip(0, 1) for side in (0, 1))  # they may be scores
    opposite = y[: 2 * pairs : 2] + y[1::2] == 1
    mirrored = np.count_nonzero(opposite & (np.abs(first + second - 1) <= _PRINTED_ROUNDING))
    # Near-certain forecasts are mostly right, so such pairs are mirrored even if independent.
    by_chance = first @ (1 - second) + second @ (1 - first)
    is_common = mirrored >= max(_NEARLY_ALL * pairs, by_chance + _PAIRS_BEYOND_CHANCE)
    # Outcomes that merely alternate, after forecasts that hardly vary, are no list of events.
    return bool(is_common and np.ptp(first) > _PRINTED_ROUNDING)


#: A forecast with this many cases is held against its own frequency, and not against a fit.
_OWN_FREQUENCY = 30
#: Runs or a cycle mislead a test if they raise the variance of a sum by this factor.
_LEAST_INFLATION = 1.5
#: With no more distinct forecasts than this, the rows may be a table of counts written out.
_FEW_FORECASTS = 10
#: Errors are tested in bands of so many lags or frequencies. Independent rows show a pattern at one
#: width with about this chance.
_WIDTHS = (1, 2, 4, 8, 16, 32, 64)
_ORDER_BY_CHANCE = 2e-4
#: Fewer kinds of row in turn, such as weekdays, are no sample of events: their errors are faults.
_SHORTEST_CYCLE = 10
#: A period's penalty is at most this many times its root. To be preferred, twice that period must
#: then fit about three standard errors better.
_MOST_PENALTY = 10
#: If no more errors than this make up the variance, they fit some cycle by chance.
_FEW_ERRORS = 50


def _errors(sample: Sample, groups: Collection[Ints]) -> Floats:
    """Return errors from a fit to the rows, so that miscalibration is not taken for dependence."""
    table, masses = sample.table, sample.masses
    fitted = np.where(table.counts >= _OWN_FREQUENCY, table.frequencies, table.fitted)
    errors = sample.positives - masses * fitted[sample.entries]
    # Forecasts may drift, which is no dependence. So each of a few equal parts is centred.
    size = len(errors)
    for rows in (*groups, *np.array_split(np.arange(size), min(_parts(size), size))):
        errors[rows] -= masses[rows] * errors[rows].sum() / masses[rows].sum()
    return errors


def _parts(rows: int) -> int:
    return min(max(rows // 1000, 4), 32)


def _cycle(sample: Sample, errors: Floats) -> Labels | None:
    """Return each row's place in a cycle, if rows in one place err together enough to mislead."""
    first = errors[:FIRST_ROWS]
    if effective_count(first**2) <= _FEW_ERRORS:
        return None
    if (period := _period(_correlations(first[None]), 1)) < _SHORTEST_CYCLE:
        return None
    cells = 2 * sample.entries + sample.outcomes
    if np.mean(cells[period:] == cells[:-period]) > _NEARLY_ALL:  # counts, written out in turns
        return None
    places = _numbered(np.arange(len(errors)) % period)
    totals = places.totals(errors)
    return places if totals @ totals >= _LEAST_INFLATION * errors @ errors else None


def _stretches(errors: Floats) -> Labels | None:
    """Return the long stretch that each row is in, if neighbours err together enough to mislead."""
    size = len(errors)

    def totals(length: int) -> Floats:
        return np.add.reduceat(errors, np.arange(0, size, length))

    def inflation(length: int) -> float:
        return float((totals(length) ** 2).sum() / (errors @ errors or 1))

    # Most rows have no runs, and a look at a few lengths spares them the search.
    if max(map(inflation, (8, 64, 512))) < math.sqrt(_LEAST_INFLATION):
        return None
    for block in (1, 16):  # long, weak runs show only in sums of rows
        if (runs := _runs(_correlations(totals(block)[None]), 1)) is None:
            continue
        # Errors that move together for a few rows and then cancel do no harm.
        if inflation(size // max(runs[-1] + 1, 4 * _parts(size)) + 1) >= _LEAST_INFLATION:
            return _numbered(runs.repeat(block)[:size])
    return None


def _is_sorted(sample: Sample, groups: int) -> bool:
    """Return whether the rows were put in order of forecast or outcome, perhaps within groups.

    Their neighbours are then alike whether or not they are independent.
    """
    steps, distinct = np.diff(sample.forecasts), len(sample.table)
    if distinct > _FEW_FORECASTS and min((steps < 0).sum(), (steps > 0).sum()) < groups:
        return True
    # A table of counts that was written out as rows is sorted by outcome within each forecast.
    written_out = distinct <= _FEW_FORECASTS and np.count_nonzero(steps) < groups * distinct
    parts = groups * distinct if written_out else groups
    return bool(np.count_nonzero(np.diff(sample.outcomes)) <= 2 * parts)


def clusters_in_order(errors: Sequence[Floats], groups: Iterable[Ints] = ()) -> list[Labels]:
    """Return the clusters of any runs, and those of any cycle, in `errors` that are real numbers.

    A table sorted by date has runs of rows that share one, and a table sorted by place has each
    date once in every cycle. If rows are missing from a cycle it cannot be followed, and all the
    rows are one cluster. The `groups` of rows may differ in their errors.

    Examples
    --------
    >>> noise = np.random.default_rng(0).normal(size=400)
    >>> [len(each) for each in clusters_in_order([noise + np.tile([0, 3, 1, 2], 100)])]
    [4]
    """
    series = _centred_ranks(errors, groups)
    # Uncorrelated series of equal size are independent evidence, which the tests below add up.
    sizes, axes = np.linalg.eigh(series @ series.T)
    if not (varied := sizes > 1e-9 * max(sizes[-1], 1)).any():
        return []
    series, found = (axes[:, varied] / np.sqrt(sizes[varied])).T @ series, []
    count, by_lag = len(series), _correlations(series)
    if period := _period(by_lag, count):
        places = np.arange(series.shape[1]) % period
        means = np.array([sums(places, each) for each in series]) / np.bincount(places)
        series -= means[:, places]
        by_lag = _correlations(series)
        dates = _runs(_correlations(means), count)  # a date may have several rows in each cycle
        found.append(places if dates is None else dates[places])
    if _has_uneven_cycle(series, period):
        found = [np.zeros(series.shape[1], np.intp)]
    elif (runs := _runs(by_lag, count)) is not None:
        found.append(runs)
    return list(map(_numbered, found))


#: A smooth function of the outcome has this many powers of its rank.
_SMOOTH_TERMS = 6


def is_only_sorted(y: Floats, medians: Floats, groups: Collection[Ints]) -> bool:
    """Return whether rows were put in order of their real outcomes, perhaps within `groups`.

    Neighbours then err alike even if they are independent. A running total is in order too, but its
    forecasts' `medians` stray together from any smooth function of the outcome.
    """
    steps, parts = np.diff(y), sum(len(rows) >= MIN_GROUP_ROWS for rows in groups)
    is_sorted = min((steps < 0).sum(), (steps > 0).sum()) < max(parts, 1)
    if not is_sorted or len(np.unique(y)) < 2 * _SMOOTH_TERMS:
        return False
    if not np.ptp(medians):
        return True
    terms = np.column_stack([np.vander(_ranks(y) / len(y), _SMOOTH_TERMS), y / np.abs(y).max()])
    strays = medians - terms @ np.linalg.lstsq(terms, medians)[0]
    return _runs(_correlations(_centred_ranks([strays], groups)), 1) is None


def _centred_ranks(errors: Sequence[Floats], groups: Iterable[Ints]) -> Floats:
    """Return ranks, so that outliers decide nothing, with a mean of 0 in each group."""
    series = np.array([_ranks(each) for each in errors])
    for each, rows in product(series, (*groups, slice(None))):
        each[rows] -= each[rows].mean()
    return series


def _ranks(values: Floats) -> Floats:
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[places])


def _power(series: Floats, size: int) -> Floats:
    return np.asarray((np.abs(np.fft.rfft(series, size)) ** 2).sum(axis=0))


def _correlations(series: Floats) -> Floats:
    """Return the series' joint correlation at each lag from 0."""
    from scipy.fft import dct, next_fast_len

    rows = series.shape[1]
    # The power is real, so its inverse transform is a cosine transform, which is quicker.
    products = dct(_power(series, 2 * next_fast_len(rows, real=True)), type=1)[:rows]
    return np.asarray(products / (products[0] or 1))


def _period(by_lag: Floats, count: int) -> int:
    """Return the length of a cycle in the means of `count` series, or 0."""
    from scipy.special import chdtrc

    periods = np.arange(2, len(by_lag) // 2 + 1)
    inflations = 1 + 2 * _at_multiples(by_lag)[periods]
    high = inflations > 1 + 3 / np.sqrt(count * periods)  # no other is worth the test's time
    periods, squares = periods[high], (periods * inflations)[high]
    is_plain = chdtrc(count * (periods - 1), count * squares) < _ORDER_BY_CHANCE / periods
    # A multiple of the true period fits as well, and Akaike's criterion prefers the shorter. Its
    # penalty is capped, or else a long cycle that comes only twice would lose to its divisors.
    penalties = np.minimum(periods, _MOST_PENALTY * np.sqrt(periods))
    merits = np.where(is_plain, squares - periods - penalties, -np.inf)
    return int(periods[merits.argmax()]) if is_plain.any() else 0


def _at_multiples(by_lag: Floats) -> Floats:
    """Return, for each lag from 1, the sum over its multiples. Long lags are summed together."""
    totals, long = np.zeros(len(by_lag)), math.isqrt(len(by_lag)) + 1
    for step in range(1, long):
        totals[step] = by_lag[step::step].sum()
        multiples = by_lag[step * long :: step]
        totals[long : long + len(multiples)] += multiples
    return totals


def _runs(by_lag: Floats, count: int) -> Ints | None:
    """Return the long stretch that each row is in, if neighbours in `count` series correlate."""
    rows = len(by_lag)
    excess = max(by_lag[1 : width + 1].sum() * math.sqrt(count * rows / width) for width in _WIDTHS)
    if math.erfc(excess / math.sqrt(2)) / 2 > _ORDER_BY_CHANCE:
        return None
    reach = max(int(np.argmax(by_lag <= 0)), 1)
    stretches = max(rows // (4 * reach), 2)  # each far longer than the correlation reaches
    return np.asarray(np.arange(rows) * stretches // rows)


def _has_uneven_cycle(series: Floats, period: int) -> bool:
    """Return whether a band of frequencies has more power than those below it, as no runs give.

    Taking out an even cycle of this `period` has left no power at that many frequencies.
    """
    from scipy.fft import prev_fast_len
    from scipy.special import chdtri, fdtrc

    # Leaving out the last few rows can make the transform ten times as quick.
    count, rows = len(series), prev_fast_len(series.shape[1], real=True)
    running = _power(series, rows)[1:].cumsum()
    lower = np.arange(1, len(running) + 1)
    below = np.maximum(running / lower, np.finfo(float).eps) / (1 - period / rows)
    for width in (width for width in _WIDTHS if width < len(running)):
        ratios = (running[width:] - running[:-width]) / below[:-width] / width
        degrees, level = 2 * count * width, _ORDER_BY_CHANCE * width / len(running)
        # F has a longer tail than chi-squared, so no other is worth the test's time.
        high = np.flatnonzero(ratios > chdtri(degrees, level) / degrees)
        if (fdtrc(degrees, 2 * count * lower[high], ratios[high]) < level).any():
            return True
    return False


def _numbered(codes: Ints) -> Labels:
    return Labels(codes, np.arange(codes.max() + 1))

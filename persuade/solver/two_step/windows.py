"""Who gets each signal: windows of quantiles, cut from the pooled prior."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from persuade.checks import Bools, Floats, Ints, sums
from persuade.model.cells import Cells, Decimals, Listed
from persuade.model.prior import Prior
from persuade.model.rule import Rule
from persuade.solver.two_step.pricing import Columns
from persuade.solver.two_step.program import Bins
from persuade.tolerances import TINY


@dataclass(frozen=True, eq=False)
class SignallingScheme:
    """Which cases get which signal, and for each signal what follows from that.

    `prior` is the problem's own, in as much detail as the rule needs. `predictions` may still lie
    on the agent's thresholds.
    """

    prior: Prior
    rule: Rule
    cell: Ints
    predictions: Floats
    masses: Floats
    true_probabilities: Floats


@dataclass(frozen=True, eq=False)
class Shares:
    """Entries sorted by bin: bin ``atom[e]`` sends ``shares[e]`` of itself to ``signal[e]``."""

    bins: Bins
    atom: Ints
    signal: Ints
    shares: Floats

    def means(self, signals: int) -> Floats:
        """Return the true probability of each signal, or 0 for one that has no cases."""
        masses = self.bins.masses[self.atom] * self.shares
        moments = sums(self.signal, masses * self.bins.means[self.atom], signals)
        return moments / np.maximum(sums(self.signal, masses, signals), TINY**3)

    def scheme(self, prior: Prior, targets: Columns, *, divided: bool = False) -> SignallingScheme:
        """Return the rule, and count each signal's mass and mean. `targets` has their cells."""
        bins, states = self.bins, self.bins.states.detached()  # or a large input would stay alive
        if states is not prior.support:
            prior = Prior.of_support(states, prior.score_edges)
        masses = bins.masses[self.atom] * self.shares
        totals = sums(self.signal, masses, len(targets))
        moments = sums(self.signal, masses * bins.means[self.atom], len(targets))
        used, (low, high) = (totals > 0).nonzero()[0], states.hull
        means = np.minimum(np.maximum(moments[used] / totals[used], low), high)
        filled = bins.cuts[1:] > bins.cuts[:-1]  # the first and the last bin may have no states
        edges = prior.input_edges(bins.cuts[:-1][filled][1:])
        # Windows are randomised only at their ends, but a divided pool is across many bins.
        new = ~self._repeated_lotteries() if divided else slice(None)
        intervals, signals = self.atom[new] - (not filled[0]), used.searchsorted(self.signal[new])
        rule = Rule.from_entries(edges, intervals, signals, self.shares[new])
        cell, predictions = targets.cell[used], targets.predictions[used]
        return SignallingScheme(prior, rule, cell, predictions, totals[used], means)

    def _repeated_lotteries(self) -> Bools:
        """Mark the entries of each bin that has the same two-way lottery as the bin before it."""
        repeated = np.zeros(len(self.atom), dtype=bool)
        in_pairs = np.bincount(self.atom)[self.atom] == 2
        same = (self.signal[2:] == self.signal[:-2]) & (self.shares[2:] == self.shares[:-2])
        repeated[2:] = same & in_pairs[2:] & in_pairs[:-2] & (self.atom[2:] == self.atom[:-2] + 1)
        return np.asarray(sums(self.atom, 1.0 * repeated)[self.atom] == 2)


#: A share of a signal or a bin this small is the solver's rounding error.
_NOISE = 1e-12
#: A bin heavier than this is split, if it can be, rather than randomised between signals.
_MAX_SHARED_MASS = 1e-5
#: Splitting a density until its shared ranges are slivers is slow if more are shared than this.
_FEW_SHARED = 32
#: Cuts are made at these distances from a likely edge, as shares of its bin.
_LADDER = np.outer([-1, 1], [2e-1, 1e-2, 5e-4, 2e-5]).ravel()
#: A share of a bin can be left out only if it is under this, so that the bin keeps a signal.
_SPECK = 1e-5
#: By then a shared bin is as light as rounding, which could move an edge from bin to bin for ever.
_MAX_SPLITS = 30


def nested_windows(bins: Bins, masses: Floats, means: Floats, sliver: float = 0.0) -> Shares:
    """Give each signal its mass and its mean. One signal's cases may lie around another's.

    A range of a density with no more than the mass `sliver` goes whole to a neighbour's signal.
    """
    return _on_fine_bins(partial(_cut_nested, masses=masses, means=means), bins, sliver)


def consecutive_windows(
    bins: Bins, masses: Floats, sliver: float | None, leeway: float = 0.0
) -> Shares:
    """Give each signal its mass, from the lowest cases up, so that the rule is non-decreasing.

    `sliver` is as for `nested_windows`. If it is None, the bins are not refined at all. A signal
    may gain or lose a mass of `leeway` at each end, if it then ends with a bin.
    """
    cut = partial(_cut_consecutive, masses=masses, leeway=leeway)
    return cut(bins) if sliver is None else _on_fine_bins(cut, bins, sliver)


def _on_fine_bins(cut: Callable[[Bins], Shares], bins: Bins, sliver: float) -> Shares:
    """Cut the windows, and split the bins that they share, until those are states or slivers."""
    for _ in range(_MAX_SPLITS):
        windows = cut(bins)
        if sliver and bins.states.has_density:
            # An edge that misses the end of a bin by next to nothing is on it.
            shares = windows.shares
            kept = (shares * bins.masses[windows.atom] > sliver) | (shares > _SPECK)
            atom, shares = windows.atom[kept], shares[kept]
            windows = Shares(bins, atom, windows.signal[kept], shares / sums(atom, shares)[atom])
        if (bins := _shared_bins_split(windows, sliver)) is windows.bins:
            break
    return _without_slivers(windows, sliver)


def _cut_consecutive(bins: Bins, masses: Floats, leeway: float) -> Shares:
    filled = bins.masses.nonzero()[0]
    bin_ends, signal_ends = bins.masses[filled].cumsum(), masses.cumsum()[:-1]
    # An end within rounding of a bin's end is on it, or there would be a needless lottery.
    nearest = bin_ends[((bin_ends[1:] + bin_ends[:-1]) / 2).searchsorted(signal_ends)]
    noise = _NOISE * np.minimum(masses[1:], masses[:-1]) + leeway
    signal_ends = np.where(np.abs(nearest - signal_ends) <= noise, nearest, signal_ends)
    # Each piece between two ends has one bin and one signal. A bin that is too light to move the
    # running sum still gets a piece.
    ends = np.concatenate([bin_ends, signal_ends[signal_ends < bin_ends[-1]]])
    order = ends.argsort(kind="stable")
    ends_bin = order < len(filled)
    atom, signal = ends_bin.cumsum() - ends_bin, (~ends_bin).cumsum() - ~ends_bin
    amounts = ends[order]
    amounts[1:] -= ends[order[:-1]]
    amounts[ends_bin & (sums(atom, amounts)[atom] == 0)] = 1
    atom, signal, amounts = atom[amounts > 0], signal[amounts > 0], amounts[amounts > 0]
    return Shares(bins, filled[atom], signal, amounts / sums(atom, amounts)[atom])


def _shared_bins_split(windows: Shares, sliver: float) -> Bins:
    """Split the bins that signals share, unless they are single states or slivers."""
    bins, edges = windows.bins, (windows.atom[1:] == windows.atom[:-1]).nonzero()[0]
    shared, sliver = windows.atom[edges], sliver if len(edges) <= _FEW_SHARED else 0.0
    states, starts, stops = bins.states, bins.cuts[shared], bins.cuts[shared + 1]
    wide, heaviest = stops - starts > 1, _MAX_SHARED_MASS
    if states.has_density:  # a summary could be divided too, but only by reading its data again
        wide |= states.lows[starts] < states.highs[starts]
        heaviest = sliver or heaviest
    heavy = wide & (bins.masses[shared] > heaviest)
    if not heavy.any():
        return bins
    # Either of a bin's two signals may be the one that has its lower cases.
    part = (bins.masses[shared] * windows.shares[edges])[heavy]
    ends = bins.masses.cumsum()[shared[heavy]]
    aims = np.array([ends - part, ends - bins.masses[shared[heavy]] + part])
    if not (sliver and states.has_density):
        return bins.refined(shared[heavy], np.empty(0), states.holding(aims.ravel()))
    # An edge is out by about the square of its bin's width, so cuts close in on it from both sides.
    lows, highs = states.lows[starts[heavy]], states.highs[stops[heavy] - 1]
    at = np.interp(aims, states.cumulative()[0], np.append(states.lows, states.hull[1]))
    points = (at + _LADDER[:, None, None] * (highs - lows)).clip(lows, highs).ravel()
    if len(finer := states.cut_at(points)) == len(states):
        return bins.refined(shared[heavy], np.empty(0), edges[:0])
    return Bins.at(finer, np.append(bins.cuts_in(finer), finer.means.searchsorted(points)))


def _without_slivers(windows: Shares, sliver: float) -> Shares:
    """Give each very light range of a density, or run of them, to the signal just below it."""
    bins, atom, signal = windows.bins, windows.atom, windows.signal
    if not (sliver and bins.states.has_density):
        return windows
    run = (np.diff(signal, prepend=-1) != 0).cumsum()
    in_light_run = sums(run, bins.masses[atom] * windows.shares)[run] <= sliver
    light = in_light_run | ((bins.masses[atom] <= sliver) & (windows.shares < 1))
    light &= bins.states.lows[bins.cuts[atom]] < bins.states.highs[bins.cuts[atom + 1] - 1]
    below = np.maximum.accumulate(np.where(light, light.argmin(), np.arange(len(atom))))
    signal = signal[below]
    first = np.append(True, (atom[1:] != atom[:-1]) | (signal[1:] != signal[:-1]))
    shares = sums(first.cumsum() - 1, windows.shares)
    return Shares(bins, atom[first], signal[first], shares / sums(atom[first], shares)[atom[first]])


def _cut_nested(bins: Bins, masses: Floats, means: Floats) -> Shares:
    """Cut one window for each signal from what earlier windows have left.

    Light signals go first. The heaviest takes the rest, and with it the solver's rounding.
    """
    filled, waiting = bins.masses.nonzero()[0], masses.argsort(kind="stable")
    entry_atoms: list[int] = []
    entry_signals: list[int] = []
    if len(masses) > _FEW_SHARED:
        # Many signals are just a run of whole bins, which is quick to see for all of them at once.
        sizes = bins.masses[filled]
        owner = masses.cumsum()[:-1].searchsorted(sizes.cumsum() - sizes / 2)
        got = [sums(owner, each, len(masses)) for each in (sizes, sizes * bins.atoms[filled])]
        whole = np.logical_and(*np.isclose(got, [masses, masses * means], rtol=_NOISE, atol=0))
        whole[waiting[-1]] = False
        entry_atoms, entry_signals = filled[whole[owner]].tolist(), owner[whole[owner]].tolist()
        filled, waiting = filled[~whole[owner]], waiting[~whole[waiting]]
    entry_masses = bins.masses[entry_atoms].tolist()
    atoms, points, left = filled.tolist(), bins.atoms[filled].tolist(), bins.masses[filled].tolist()
    *lighter, heaviest = waiting.tolist()
    for signal in lighter:
        mass, mean = masses.item(signal), means.item(signal)
        ends = _window(points, left, mass, mean)
        window = slice(min(ends), max(ends) + 1)
        taken, stay = left[window], []
        for end, amount in ends.items():
            # To take or leave only a rounding error of an atom would make a needless lottery.
            negligible = _NOISE * mass * min(1, mean / (abs(points[end] - mean) or 1))
            if left[end] - amount > negligible:
                amount = taken[end - window.start] = amount if amount > negligible else 0.0
                stay.append((atoms[end], points[end], left[end] - amount))
        entry_atoms += atoms[window]
        entry_signals += [signal] * len(taken)
        entry_masses += taken
        atoms[window], points[window], left[window] = zip(*stay, strict=True) if stay else ((),) * 3
    atom, amounts = np.array(entry_atoms + atoms), np.array(entry_masses + left)
    signals = np.array(entry_signals + [heaviest] * len(atoms))
    order = np.lexsort((signals, atom))
    order = order[amounts[order] > 0]
    atom, amounts, signals = atom[order], amounts[order], signals[order]
    return Shares(bins, atom, signals, amounts / sums(atom, amounts)[atom])


def _window(points: list[float], masses: list[float], mass: float, mean: float) -> dict[int, float]:
    """Grow a window outward from `mean`, in balance, until it holds `mass`.

    That is the least spread way to serve a signal, so the others can still be served. Return
    how much it takes of its first and last atoms. It takes all of those in between.
    """
    last = bisect_left(points, mean)
    first, size = last - 1, len(points)
    need, below, above = mass, 0.0, 0.0
    while need > 0 and (first >= 0 or last < size):
        if first < 0 or last == size:  # rounding has used up one side early
            nearest = points[max(first, 0) if last == size else last]
            if need < 10 * _NOISE * mass and nearest != mean:
                break  # what is missing is noise, and taking it from afar would spoil the mean
            down, up = float(first >= 0), float(last < size)
        else:
            width = points[last] - points[first]
            down, up = (points[last] - mean) / width, (mean - points[first]) / width
        room_below = (masses[first] - below) / down if down else math.inf
        room_above = (masses[last] - above) / up if up else math.inf
        amount = min(need, room_below, room_above)
        need, below, above = need - amount, below + amount * down, above + amount * up
        if amount == room_below:
            first, below = first - 1, 0.0
        elif amount == room_above:
            last, above = last + 1, 0.0
    ends = {first: below} if first >= 0 else {0: masses[0]}
    ends.update({last: above} if last < size else {})
    ends.setdefault(min(last, size - 1), masses[-1])
    return ends


#: How many lower predictions are tried.
_CANDIDATES = 64
#: Halvings that find a number to the precision of float64.
_HALVINGS = 55


def onto_allowed(
    cells: Cells, shares: Shares, signals: Columns, pools: Bools, leeway: float
) -> tuple[Shares, Columns] | None:
    """Give each signal in `pools` allowed predictions, or return None if one has too little spread.

    A pool whose mean is not within `leeway` of an allowed prediction is divided between two, each
    calibrated. Its lower cases get the lower one. A sharp cut rarely gives both means exactly, so
    the cases nearest the cut are randomised. The pair that randomises the fewest is chosen.
    """
    assert cells.allowed is not None
    means = shares.means(len(signals))
    nearest = cells.nearest(signals.cell, means)
    # Signal i becomes signals 2 i and 2 i + 1, and `to_lower` is the share that the first gets.
    predictions = np.where(pools, nearest, signals.predictions).repeat(2)
    to_lower = np.ones(len(shares.atom))
    lo, hi = cells.lo[signals.cell], cells.hi[signals.cell]
    for pool in np.flatnonzero(
        pools & (np.abs(nearest - means) > leeway) & (lo < means) & (means < hi)
    ):
        entries = shares.signal == pool
        atoms = shares.atom[entries]
        masses = shares.bins.masses[atoms] * shares.shares[entries]
        points = shares.bins.atoms[atoms]
        if (division := _divide(masses, points, cells.allowed, lo[pool], hi[pool])) is None:
            return None
        predictions[2 * pool : 2 * pool + 2], to_lower[entries] = division
    both = (shares.shares[:, None] * np.column_stack([to_lower, 1 - to_lower])).ravel()
    signal = (2 * shares.signal[:, None] + np.arange(2)).ravel()
    divided = Shares(shares.bins, shares.atom.repeat(2)[both > 0], signal[both > 0], both[both > 0])
    return divided, Columns(predictions, signals.cell.repeat(2), predictions)


def _divide(
    masses: Floats, points: Floats, allowed: Decimals | Listed, lo: float, hi: float
) -> tuple[Floats, Floats] | None:
    """Return two predictions from `lo` to `hi`, and the share of each point that gets the lower."""
    ends, moments = np.append(0, masses.cumsum()), np.append(0, (masses * points).cumsum())
    total, mean = ends[-1], moments[-1] / ends[-1]

    def moment(mass: Floats) -> Floats:
        """Return the sum of the probabilities of the lowest cases, up to `mass`."""
        return np.asarray(np.interp(mass, ends, moments))

    def bisect(too_small: Callable[[Floats], Bools]) -> Floats:
        """Return, for each candidate, the mass at which `too_small` stops being true."""
        low, step = np.zeros(len(lower)), total
        for _ in range(_HALVINGS):
            step /= 2
            low += step * too_small(low + step)
        return np.asarray(low + step)

    lower = np.unique(allowed.around(np.linspace(max(lo, points[0]), mean, _CANDIDATES))[0])
    lower = lower[(lower >= max(lo, points[0])) & (lower < mean)]
    # With a sharp cut at which the lower part has that mean, the upper part has the highest mean
    # that it can. The upper prediction is the allowed one below that.
    sharp = np.minimum(bisect(lambda mass: moment(mass) <= lower * mass), total * (1 - _NOISE))
    upper = allowed.around(np.minimum((moments[-1] - moment(sharp)) / (total - sharp), hi))[0]
    lower, upper = lower[upper > mean], upper[upper > mean]
    if not len(lower):
        return None
    cut = total * (upper - mean) / (upper - lower)

    def lottery(reach: Floats) -> tuple[Floats, Floats, Floats]:
        """Return where a lottery around the cut starts and stops, and its chance of `lower`."""
        start, stop = np.maximum(cut - reach, 0), np.minimum(cut + reach, total)
        return start, stop, (cut - start) / np.maximum(stop - start, _NOISE * total)

    def lower_part_too_low(reach: Floats) -> Bools:
        start, stop, chance = lottery(reach)
        received = moment(start) + chance * (moment(stop) - moment(start))
        return np.asarray(received < lower * cut * (1 - _NOISE))

    start, stop, chance = (x[:, None] for x in lottery(bisect(lower_part_too_low)))
    before, through = (((x - ends[:-1]) / masses).clip(0, 1) for x in (start, stop))
    to_lower = before + chance * (through - before)
    certain = np.minimum(to_lower, 1 - to_lower) < _NOISE
    best = (~certain @ masses).argmin()
    return np.array([lower[best], upper[best]]), np.where(certain, to_lower.round(), to_lower)[best]

"""Who gets each signal: windows of quantiles, cut from the pooled prior."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from persuade.checks import Floats, sums
from persuade.solver.binary.base import Shares
from persuade.solver.binary.bins import Bins

#: A share of a signal this small is the solver's rounding error.
_NOISE = 1e-12
#: A bin heavier than this is split, if it can be, rather than shared between signals by lot.
_MAX_SHARED_MASS = 1e-5


def nested_windows(bins: Bins, masses: Floats, means: Floats, sliver: float = 0.0) -> Shares:
    """Give each signal its mass and its mean. One signal's cases may lie around another's.

    A range of a density with no more than the mass `sliver` goes whole to a neighbour's signal.
    """
    return _refining(bins, sliver, lambda each: _cut(each, masses.tolist(), means.tolist()))


def consecutive_windows(
    bins: Bins, masses: Floats, sliver: float | None, leeway: float = 0.0
) -> Shares:
    """Give each signal its mass, from the lowest cases up, so that the rule never falls.

    `sliver` is as for `nested_windows`. If it is None, the bins are not refined at all. A signal
    may gain or lose a mass of `leeway` at each end, if it then ends with a bin.
    """

    def cut(bins: Bins) -> Shares:
        filled = bins.masses.nonzero()[0]
        bin_ends, signal_ends = bins.masses[filled].cumsum(), masses.cumsum()[:-1]
        # An end within rounding of a bin's end is on it, or there would be a needless lottery.
        nearest = bin_ends[np.searchsorted((bin_ends[1:] + bin_ends[:-1]) / 2, signal_ends)]
        noise = _NOISE * np.minimum(masses[1:], masses[:-1]) + leeway
        signal_ends = np.where(np.abs(nearest - signal_ends) <= noise, nearest, signal_ends)
        # Each piece between two ends has one bin and one signal. A bin that is too light to move
        # the running sum still gets a piece.
        ends = np.concatenate([bin_ends, signal_ends[signal_ends < bin_ends[-1]]])
        order = ends.argsort(kind="stable")
        ends_bin = order < len(filled)
        atom, signal = ends_bin.cumsum() - ends_bin, (~ends_bin).cumsum() - ~ends_bin
        amounts = np.diff(ends[order], prepend=0)
        amounts[ends_bin & (sums(atom, amounts)[atom] == 0)] = 1
        atom, signal, amounts = atom[amounts > 0], signal[amounts > 0], amounts[amounts > 0]
        return Shares(bins, filled[atom], signal, amounts / sums(atom, amounts)[atom])

    return cut(bins) if sliver is None else _refining(bins, sliver, cut)


def _refining(bins: Bins, sliver: float, cut: Callable[[Bins], Shares]) -> Shares:
    """Cut, and split the bins that signals share, until only single states and slivers are."""
    source = bins.states.source
    divisible = source is not None and not getattr(source, "holds_data", False)
    sliver *= divisible
    while True:
        windows = cut(bins)
        shared = windows.atom[1:][windows.atom[1:] == windows.atom[:-1]]
        states, starts, stops = bins.states, bins.cuts[shared], bins.cuts[shared + 1]
        wide = stops - starts > 1
        if divisible:  # a summary could be divided too, but only by reading its data again
            wide |= states.lows[starts] < states.highs[starts]
        heavy = shared[wide & (bins.masses[shared] > (sliver or _MAX_SHARED_MASS))]
        if not len(heavy) or (finer := bins.refined(heavy, np.empty(0))) is bins:
            return _without_slivers(windows, sliver) if sliver else windows
        bins = finer


def _without_slivers(windows: Shares, sliver: float) -> Shares:
    """Give each very light range, or run of them, to the signal just below it."""
    bins, atom, signal = windows.bins, windows.atom, windows.signal
    run = (np.diff(signal, prepend=-1) != 0).cumsum()
    in_light_run = sums(run, bins.masses[atom] * windows.shares)[run] <= sliver
    light = in_light_run | ((bins.masses[atom] <= sliver) & (windows.shares < 1))
    light &= bins.states.lows[bins.cuts[atom]] < bins.states.highs[bins.cuts[atom + 1] - 1]
    below = np.maximum.accumulate(np.where(light, light.argmin(), np.arange(len(atom))))
    signal = signal[below]
    first = np.append(True, (atom[1:] != atom[:-1]) | (signal[1:] != signal[:-1]))
    shares = sums(first.cumsum() - 1, windows.shares)
    return Shares(bins, atom[first], signal[first], shares / sums(atom[first], shares)[atom[first]])


def _cut(bins: Bins, masses: list[float], means: list[float]) -> Shares:
    """Cut one window for each signal from what earlier windows have left.

    Light signals go first. The heaviest takes the rest, and with it the solver's rounding.
    """
    filled = bins.masses.nonzero()[0]
    atoms, points, left = filled.tolist(), bins.atoms[filled].tolist(), bins.masses[filled].tolist()
    entry_atoms: list[int] = []
    entry_signals: list[int] = []
    entry_masses: list[float] = []
    *lighter, heaviest = sorted(range(len(masses)), key=masses.__getitem__)
    for signal in lighter:
        mass, mean = masses[signal], means[signal]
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
    ends = {0: masses[0]} if first < 0 else {}
    ends |= {size - 1: masses[-1]} if last == size else {}
    ends |= {end: got for end, got in ((first, below), (last, above)) if 0 <= end < size}
    return dict(sorted(ends.items()))

"""Who gets each signal: windows of consecutive quantiles, cut from the pooled prior."""

from __future__ import annotations

import math
from bisect import bisect_left

import numpy as np

from persuade.checks import Floats, sums
from persuade.solver.binary.base import Shares
from persuade.solver.binary.bins import Bins

#: A share of a signal this small is the solver's rounding error.
_NOISE = 1e-12
#: A bin heavier than this is split, if it can be, rather than shared between signals by lot.
_MAX_SHARED_MASS = 1e-5


def cut_windows(bins: Bins, masses: Floats, means: Floats) -> Shares:
    """Give each signal its mass and mean, randomising only single states and very light bins."""
    while True:
        windows = _cut(bins, masses.tolist(), means.tolist())
        shared = windows.atom[1:][windows.atom[1:] == windows.atom[:-1]]
        states, starts, stops = bins.states, bins.cuts[shared], bins.cuts[shared + 1]
        wide = stops - starts > 1
        if not getattr(states.source, "holds_data", False):  # it is not worth reading data again
            wide |= states.lows[starts] < states.highs[starts]
        heavy = shared[wide & (bins.masses[shared] > _MAX_SHARED_MASS)]
        if not len(heavy) or (finer := bins.refined(heavy, np.empty(0))) is bins:
            return windows
        bins = finer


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
    order = atom.argsort(kind="stable")
    order = order[amounts[order] > 0]
    atom, amounts = atom[order], amounts[order]
    signals = np.array(entry_signals + [heaviest] * len(atoms))[order]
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

"""Who gets each signal: windows of consecutive quantiles, cut from the pooled prior."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from persuade._checks import Floats, Ints, sums
from persuade.solver.bins import Bins

_NOISE = 1e-11  # a share of an atom, or of a signal, this small is the solver's rounding
_SHARED = 1e-5  # a bin heavier than this is split, if it can be, rather than shared by lot


@dataclass(frozen=True, eq=False)
class Windows:
    """Entries sorted by bin: bin ``atom[e]`` sends ``shares[e]`` of itself to ``signal[e]``."""

    bins: Bins
    atom: Ints
    signal: Ints
    shares: Floats

    def totals(self, size: int) -> tuple[Floats, Floats]:
        """Return the mass and the moment of each of `size` signals."""
        masses = self.bins.masses[self.atom] * self.shares
        moments = masses * self.bins.atoms[self.atom]
        return sums(self.signal, masses, size), sums(self.signal, moments, size)


def cut_windows(bins: Bins, masses: Floats, means: Floats) -> Windows:
    """Give each signal its mass and mean, randomising only single states and very light bins."""
    while True:
        windows = _cut(bins, masses.tolist(), means.tolist())
        shared = windows.atom[1:][windows.atom[1:] == windows.atom[:-1]]
        wide = (bins.cuts[shared + 1] - bins.cuts[shared] > 1) & (bins.masses[shared] > _SHARED)
        if not wide.any():
            return windows
        bins = bins.split(shared[wide], means[:0])


def _cut(bins: Bins, masses: list[float], means: list[float]) -> Windows:
    """Grow each window outward from its mean, through what earlier windows have left.

    That is the least spread way to serve a signal, so the rest can always be served. Light
    signals go first, which leaves the solver's rounding to the heavy ones.
    """
    whole, atoms = bins.masses.tolist(), bins.atoms.tolist()
    left = list(whole)
    open_atoms = [k for k, mass in enumerate(whole) if mass > 0]
    open_points = [atoms[k] for k in open_atoms]
    taken: list[dict[int, float]] = [{} for _ in whole]
    order = sorted(range(len(masses)), key=masses.__getitem__)
    for signal in order:
        need, mean = masses[signal], means[signal]
        enough = 0.1 * _NOISE * need
        upper = bisect_left(open_points, mean)
        while need > enough and open_atoms:
            if upper in (0, len(open_atoms)) or open_points[upper] == mean:
                position = min(upper, len(open_atoms) - 1)
                parts = [(position, 1.0)]
                amount = min(need, left[open_atoms[position]])
            else:
                below, above = open_points[upper - 1], open_points[upper]
                down, up = (above - mean) / (above - below), (mean - below) / (above - below)
                parts = [(upper, up), (upper - 1, down)]
                amount = min(need, left[open_atoms[upper - 1]] / down, left[open_atoms[upper]] / up)
            need -= amount
            for position, part in parts:
                k = open_atoms[position]
                taken[k][signal] = taken[k].get(signal, 0.0) + amount * part
                left[k] -= amount * part
                if left[k] <= 0.01 * _NOISE * whole[k]:
                    del open_atoms[position], open_points[position]
                    upper -= position < upper

    entries = []
    heaviest = last = order[-1]
    for k, shares in enumerate(taken):
        if not whole[k]:
            continue
        if len(shares) > 1:
            shares = {s: x for s, x in shares.items() if x > _NOISE * min(whole[k], masses[s])}
        rest = whole[k] - sum(shares.values())
        last = max(shares, key=masses.__getitem__) if shares else last
        if rest > _NOISE * masses[last] and rest > _NOISE * whole[k]:
            last = heaviest
        if rest > _NOISE * whole[k] or not shares:
            shares[last] = shares.get(last, 0.0) + rest
        total = sum(shares.values())
        entries += [(k, signal, mass / total) for signal, mass in shares.items()]
    atom, signal_of, share_of = zip(*entries, strict=True)
    return Windows(bins, np.array(atom), np.array(signal_of), np.array(share_of))

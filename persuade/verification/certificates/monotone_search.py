"""A search of every monotone rule on some cuts, for one that is worth more than a given amount.

It builds rules from the highest cell down. A partial rule is discarded only if another at its cut
is as good in every respect, or if no way to finish it could meet the constraints and beat the
amount. That test uses prices, and is valid for any that are not negative. So a false certificate
can make the search slow, but cannot hide a better rule.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from persuade import progress
from persuade.checks import Floats, Ints
from persuade.tolerances import ROUNDING
from persuade.verification.certificates.monotone_runs import RunTable

#: A cell, and its runs as starts, stops and the table of `RunTable.within_budget`.
Choices: TypeAlias = tuple[int, Ints, Ints, Floats]

#: The runs of the lowest cells are held between the two passes over them, up to this many.
_MAX_HELD_RUNS = 10_000_000
#: In one cell, at most so many pairs of a partial rule and a run are tried, and so many are kept.
MAX_TRIED, _MAX_KEPT = 200_000_000, 6_000_000
#: Pairs are tried this many at a time, to bound the memory.
_CHUNK = 1_000_000
#: The search is sharper if each price is also tried at these multiples.
_MULTIPLES = (0.0, 0.7, 0.95, 1.05, 1.5, 4.0)
#: Totals that differ by less than this share of their scale count as equal. Over all the cells
#: that could be, it adds up to far less than the gap that the checker allows.
_GRAIN = 2.0**-47
#: A priced total is wrong by at most this share of the prices, which bound its terms.
_PRICED_ROUNDING = 64 * ROUNDING


@dataclass(frozen=True, eq=False)
class RivalSearch:
    """Maximise the total of ``tables[0]`` while the total of no other table is negative.

    A table has, for each cell, what a run earns for each unit of its three measures.
    """

    runs: RunTable
    tables: Floats
    #: The weight of each table. The first is 1.
    prices: Floats
    stake: float

    def best_above(self, floor: float) -> tuple[float, float]:
        """Return the best value if it is above `floor`, and a bound on the rules left unsearched.

        Either is minus infinity if there is no such rule.
        """
        if floor == math.inf:
            return -math.inf, -math.inf
        least = floor - _PRICED_ROUNDING * _MULTIPLES[-1] * self.prices[1:].sum()
        promising = self._promising(least)
        # Each weighting of the totals has a minimum, which a partial rule must be able to reach.
        units = np.eye(len(self.prices))
        varied = [self.prices * (1 + (k - 1) * unit) for unit in units[1:] for k in _MULTIPLES]
        weightings = np.array([self.prices, *units[1:], *varied])
        minima = np.where(weightings[:, 0] > 0, least, 0)
        reachable = np.array([self._reachable(promising, weights) for weights in weightings])

        cuts, totals = np.array([len(self.runs.masses) - 1]), np.zeros((len(self.prices), 1))
        left_out = -math.inf
        for position, choices in reversed(list(enumerate(promising))):
            progress.report(f"checking {len(cuts):,} partial rules in cell {position + 1:,}")
            needed = minima[:, None] - reachable[:, position]
            cuts, totals, skipped = self._extended(cuts, totals, choices, weightings, needed)
            left_out = max(left_out, least + skipped)
            cuts, totals = self._without_dominated(cuts, totals)
        return float(totals[0, totals[0] > floor].max(initial=-np.inf)), left_out

    def _promising(self, least: float) -> list[Choices]:
        """Return the runs that are part of some rule whose priced total is at least `least`."""
        cells, size = np.flatnonzero(self.runs.cells.open).tolist(), len(self.runs.masses)
        rates = np.tensordot(self.prices, self.tables, 1)
        below, held, room = [_only_at(0, size)], {}, _MAX_HELD_RUNS
        for cell in cells:
            progress.report(f"counting the runs of cell {cell + 1:,}")
            starts, stops, measures = found = self.runs.within_budget(cell)
            below.append(_best_at(stops, below[-1][starts] + rates[cell] @ measures, size))
            if (room := room - len(starts)) > 0:
                held[cell] = found
        above, promising = _only_at(size - 1, size), []
        for cell, lower in zip(cells[::-1], below[-2::-1], strict=True):
            starts, stops, measures = (
                held.pop(cell) if cell in held else self.runs.within_budget(cell)
            )
            upper = rates[cell] @ measures + above[stops]
            above, kept = _best_at(starts, upper, size), lower[starts] + upper >= least
            promising.append((cell, starts[kept], stops[kept], measures[:, kept]))
        return promising[::-1]

    def _reachable(self, promising: list[Choices], weights: Floats) -> Floats:
        """Return the most that the cells below each one can earn, if they end at each cut."""
        rates, size = np.tensordot(weights, self.tables, 1), len(self.runs.masses)
        lines = [_only_at(0, size)]
        for cell, starts, stops, measures in promising[:-1]:
            lines.append(_best_at(stops, lines[-1][starts] + rates[cell] @ measures, size))
        return np.array(lines)

    def _extended(
        self, cuts: Ints, totals: Floats, choices: Choices, weightings: Floats, needed: Floats
    ) -> tuple[Ints, Floats, float]:
        """Put each run before each partial rule that begins where it stops. `cuts` must increase.

        Keep those whose weighted totals are what is `needed` at their new cut. Also return the
        largest surplus, in the first weighting, among the pairs that there was no room to try.
        """
        cell, starts, stops, measures = choices
        found = [(cuts[:0], totals[:, :0])]
        tried, kept, skipped = 0, 0, -math.inf
        by_stop = stops.argsort(kind="stable")
        ends = stops[by_stop].searchsorted(np.arange(needed.shape[1] + 1))
        for cut in np.unique(cuts).tolist():
            own = by_stop[ends[cut] : ends[cut + 1]]
            gains = self.tables[:, cell] @ measures[:, own]
            surplus = weightings @ gains - needed[:, starts[own]]
            first, last = cuts.searchsorted([cut, cut + 1])
            step = max(_CHUNK // max(len(own), 1), 1)
            for chunk in range(first, last if len(own) else first, step):
                some = totals[:, chunk : min(chunk + step, last)]
                weighted = weightings @ some
                if tried > MAX_TRIED or kept > _MAX_KEPT:
                    skipped = max(skipped, float(weighted[0].max() + surplus[0].max()))
                    continue
                rule, run = (weighted[0][:, None] >= -surplus[0]).nonzero()
                for line in range(1, len(weightings)):
                    passed = weighted[line, rule] >= -surplus[line, run]
                    rule, run = rule[passed], run[passed]
                found.append((starts[own[run]], some[:, rule] + gains[:, run]))
                tried, kept = tried + some.shape[1] * len(own), kept + len(rule)
        new_cuts, new_totals = zip(*found, strict=True)
        return np.concatenate(new_cuts), np.hstack(new_totals), skipped if skipped >= 0 else -np.inf

    def _without_dominated(self, cuts: Ints, totals: Floats) -> tuple[Ints, Floats]:
        """Sort by cut, and drop partial rules that another at their cut matches in every total."""
        grains = _GRAIN * np.append(self.stake, np.ones(len(totals) - 1))
        coarse = np.round(totals / grains[:, None])
        order = np.lexsort((*-coarse[::-1], cuts))
        kept = []
        for group in np.split(order, np.flatnonzero(np.diff(cuts[order])) + 1):
            # Values fall along the group, so only an earlier rule can dominate a later one.
            ranks, mine = np.arange(len(group)), coarse[:, group]
            beaten = np.zeros(len(group), dtype=bool)
            for line in mine[1:] if len(mine) > 1 else mine:
                record = np.maximum.accumulate(line)
                holder = record.searchsorted(record)
                beaten |= (holder < ranks) & (mine[:, holder] >= mine).all(axis=0)
            kept.append(group[~beaten])
        chosen = np.concatenate(kept)
        return cuts[chosen], totals[:, chosen]


def _only_at(cut: int, size: int) -> Floats:
    return np.where(np.arange(size) == cut, 0, -np.inf)


def _best_at(cuts: Ints, values: Floats, size: int) -> Floats:
    best = np.full(size, -np.inf)
    np.maximum.at(best, cuts, values)
    return best

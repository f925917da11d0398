"""The kinds of case that a rule can tell apart without seeing the group.

A rule that read every digit could tell the group all the same: by a rounding error that only one
group has, or by learning each row of a sample by heart. So it reads its inputs in bins.
"""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass, replace

import numpy as np

from persuade.checks import Floats, Ints, frozen
from persuade.model.cases import Cases

#: Numbers that differ by less than this share of themselves are one number, rounded differently.
_SAME = 1e-12
#: Numbers are alike if their square roots differ by less than this share of the largest root. So
#: 0.2 and 0.201 are alike, as are 0 and 1e-9, but no two probabilities with two decimals are.
_ALIKE = 0.003
#: A sample has about this many rows in each kind, so that the mix of groups in one is no accident.
_ROWS_PER_KIND = 100
_LEAST_KINDS = 16
_MOST_KINDS = 200


@dataclass(frozen=True, eq=False)
class Kinds:
    """What a blind rule can tell apart: cases are of one kind if no cut parts their features.

    A rule that read every digit could tell the group all the same: by a rounding error that only
    one group has, or by learning each row of a sample by heart.
    """

    #: The features of each case, as the rule sees them.
    features: Floats
    #: The kind of each case.
    of_case: Ints
    #: Its kind times the number of groups, plus its group.
    pairs: Ints
    #: For each kind, the rank of each of its features but the first, which the others imply.
    ranks: Ints
    #: For each of those features, a number between each rank and the next.
    cuts: tuple[Floats, ...]

    @classmethod
    def of(cls, cases: Cases, principal: Floats, cuts: tuple[Floats, ...] = ()) -> Kinds:
        """Sort cases into kinds by these `cuts`, or else by every difference between them."""
        block = cases.block
        seen = block if cases.blind_rows is None else replace(block, rows=cases.blind_rows)
        features = seen.features(principal)
        cuts = cuts or tuple(map(_every_cut, features.T[1:]))
        ranks = [own.searchsorted(x) for own, x in zip(cuts, features.T[1:], strict=True)]
        kinds = np.zeros(len(features), np.intp)
        for rank in ranks:
            pairs = kinds * (rank.max() + 1) + rank
            _, examples, kinds = np.unique(pairs, return_index=True, return_inverse=True)
        pairs = kinds * len(cases.group_names) + np.asarray(block.codes)
        return cls(features, kinds, pairs, np.column_stack(ranks)[examples], cuts)

    def __len__(self) -> int:
        return len(self.ranks)


def blind_cuts(cases: Cases, principal: Floats) -> tuple[Floats, ...]:
    """Return where each feature is cut into bins, or nothing if each value may be its own bin."""
    exact = Kinds.of(cases, principal)
    cuts = tuple(map(_clear_cuts, columns := exact.features.T[1:]))
    kinds = Kinds.of(cases, principal, cuts)
    most = int(np.clip(len(cases) // _ROWS_PER_KIND, _LEAST_KINDS, _MOST_KINDS))
    # A table of counts states the mix of groups in each kind, as a sample's rows do not.
    once = cases.block.weights is not None and len(np.unique(kinds.pairs)) == len(cases)
    shared = np.bincount(kinds.of_case)[kinds.of_case] > 1
    if len(kinds) <= most or (once and cases.weights @ shared > 0.5):
        return cuts if len(kinds) < len(exact) else ()
    places = map(np.searchsorted, cuts, columns)
    shares = [np.bincount(each, cases.weights).cumsum()[:-1] for each in places]

    def thinned(bins: int) -> tuple[Floats, ...]:
        """Return the cuts that are nearest to each feature's quantiles."""
        levels = np.arange(1, bins)[:, None] / bins
        return tuple(
            own if len(own) < bins else own[np.unique(np.abs(below - levels).argmin(axis=1))]
            for own, below in zip(cuts, shares, strict=True)
        )

    counts = range(2, most + 1)
    within = bisect_right(counts, most, key=lambda x: len(Kinds.of(cases, principal, thinned(x))))
    return thinned(counts[max(within - 1, 0)])


def _clear_cuts(values: Floats) -> Floats:
    """Return cuts between the values that never part two that are alike, if that can be helped.

    Among dense values, every cut parts two that are alike. The widest gap nearby is then taken.
    """
    distinct = np.unique(values)
    roots = np.sign(distinct) * np.sqrt(np.abs(distinct))
    roots /= _ALIKE * np.abs(roots).max() or 1
    # Each value lies in a stretch of length 1, and the stretches at the two ends face no value.
    stretch = (roots - roots[0]).astype(np.intp) + 1
    gaps, widest = np.diff(roots), np.zeros(stretch[-1] + 2)
    np.maximum.at(widest, stretch, np.maximum(np.append(np.inf, gaps), np.append(gaps, np.inf)))
    nearby = np.max([widest[stretch[1:] + step] for step in (-1, 0, 1)], axis=0)
    return frozen((distinct[:-1] + distinct[1:])[gaps >= np.minimum(nearby, 1)] / 2)


def _every_cut(column: Floats) -> Floats:
    values = np.unique(column)
    apart = np.diff(values) > _SAME * np.abs(values[1:])
    return np.asarray((values[:-1] + values[1:])[apart] / 2)

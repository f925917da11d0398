"""A rule that may not see the group: a bin for each kind of case, and a tree that finds it."""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats, Ints
from persuade.model.cases.kinds import Kinds
from persuade.model.cases.tree import Tree
from persuade.solver.cases.scaling import CaseLayout


def kinds_as_bins(layout: CaseLayout) -> tuple[Ints, Floats]:
    """Return the groups of each kind of case, which are all of them, and their features' sums."""
    block, kinds, count = layout.cases.block, layout.kinds, len(layout.group_masses)
    sums = block.totals(block.features(layout.principal), kinds.pairs, len(kinds) * count)
    sums = sums.reshape(len(kinds), count, -1) / layout.cases.total_weight
    return np.tile(np.arange(count), (len(kinds), 1)), sums


def tree_of_kinds(kinds: Kinds, labels: Ints) -> tuple[Tree, Ints]:
    """Return a tree of cuts on one feature at a time that gives each kind its label.

    Each node's label comes with it. A kind whose label is -1 has no weight, and may go anywhere.
    """
    width = kinds.features.shape[1]
    members, found, parents, tests = [np.flatnonzero(labels >= 0)], [], [], []
    for node, own in enumerate(members):  # it grows
        found.append(-1 if np.ptp(labels[own]) else labels[own[0]])
        if found[-1] >= 0:
            continue
        distinct = [np.unique(ranks) for ranks in kinds.ranks[own].T]
        column = int(np.argmax([len(ranks) for ranks in distinct]))
        below, above = distinct[column][len(distinct[column]) // 2 - 1 :][:2]
        low = kinds.ranks[own, column] <= below
        members += [own[low], own[~low]]
        parents += [node, node]
        # The two probabilities sum to 1, so the first test is the constant at which to cut.
        cut = kinds.cuts[column][(below + above - 1) // 2]
        tests += [cut * (np.arange(width) < 2), np.eye(width)[column + 1]]
    children = np.arange(1, len(members))
    counts = np.bincount(np.array(parents, np.intp), minlength=len(members))
    ends = counts.cumsum()
    return Tree(ends - counts, ends, np.array(tests).reshape(-1, width), children), np.array(found)

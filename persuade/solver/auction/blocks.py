"""The blocks of auctions that share a lottery: by highest bidder, runner-up, and their worth."""

from __future__ import annotations

import math

import numpy as np

from persuade.checks import Floats, Ints
from persuade.model.auction.rule import features
from persuade.model.cases.tree import Tree

#: About this many blocks. More need fewer rounds, but make each round's linear program larger.
#: A log with no more distinct auctions than this has a block for each.
_BLOCKS = 80


def is_pooled(worth: Floats) -> bool:
    """Return whether there are so many distinct auctions that they must share blocks."""
    return len(worth) > _BLOCKS


def block_tree(worth: Floats) -> Tree:
    """Return a tree whose leaves hold similar auctions."""
    table, bidders = features(worth), worth.shape[1]
    tree, axes = Tree.of_roots(1, bidders + 1), np.eye(bidders, bidders + 1)
    size = math.ceil(len(worth) / _BLOCKS)
    waiting: list[tuple[int, Ints, tuple[int, ...]]] = [(0, np.arange(len(worth)), ())]
    while waiting:
        node, rows, leaders = waiting.pop()
        ranking = len(leaders) < 2 and len(rows) > size * (bidders - 1) / 2
        if len(rows) <= size or (size > 1 and len(rows) < 1.5 * size):
            continue
        if ranking:
            others = np.setdiff1d(np.arange(bidders), leaders)
            found = others[np.unique(worth[rows][:, others].argmax(axis=1))]
            tests = axes[found]
        else:
            tests = _halving(table[rows], [axes[list(leaders)].sum(axis=0), *axes])
        children = len(tree) + np.arange(len(tests))
        divided = tree.split(np.full(len(tests), node), tests, children)
        reached = divided.route(table[rows], np.full(len(rows), node))
        if ranking or reached.min() < reached.max():  # rounding can leave one half empty
            tree = divided
            for branch, child in enumerate(children.tolist()):
                known = (*leaders, int(found[branch])) if ranking else leaders
                waiting.append((child, rows[reached == child], known))
    return tree


def _halving(table: Floats, directions: list[Floats]) -> Floats:
    """Return two tests that cut the rows in two, along the first direction in which they differ."""
    for direction in directions:
        heights = np.unique(table @ direction)
        if heights[-1] > heights[0] * (1 + 1e-9):
            break
    middle = len(heights) // 2
    test = np.append(direction[:-1], -(heights[middle - 1] + heights[middle]) / 2)
    return np.array([np.zeros_like(test), test])

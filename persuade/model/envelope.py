"""Where each of an agent's actions is best: the upper envelope of its expected payoffs."""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats, Ints
from persuade.rounding import SLACK
from persuade.tolerances import ROUNDING, TINY

#: Payoffs that differ by less than this share of their size are the same payoff.
_SAME_PAYOFF = 32 * ROUNDING


def envelope(agent: Floats) -> tuple[Ints, Floats, Floats]:
    """Return the actions that are ever best, from low probability to high, and their ranges.

    Duplicated actions share a range. An action that only ties has a range of width zero.
    """
    payoffs = agent.tolist()
    leaders, starts = _leaders(payoffs)
    ends = [*starts[1:], 1.0]
    ranges = {tuple(payoffs[a]): pair for a, *pair in zip(leaders, starts, ends, strict=True)}
    found = [(*ranges[tuple(row)], a) for a, row in enumerate(payoffs) if tuple(row) in ranges]

    others = np.array([a for a, row in enumerate(payoffs) if tuple(row) not in ranges], np.intp)
    if len(others):
        # Any other action comes closest to the envelope at the corner that spans its slope.
        slopes = agent[:, 1] - agent[:, 0]
        corner = slopes[leaders].searchsorted(slopes[others])
        points = np.array([*starts, 1.0])[corner]
        leader = agent[np.array(leaders)[np.minimum(corner, len(leaders) - 1)]]
        odds = np.column_stack([1 - points, points])
        behind = ((leader - agent[others]) * odds).sum(axis=1)
        ties = behind <= SLACK * ((np.abs(leader) + np.abs(agent[others])) * odds).sum(axis=1)
        found += zip(points[ties], points[ties], others[ties], strict=True)
    lo, hi, actions = np.array(sorted(found)).T
    return actions.astype(np.intp), lo, hi


def snapped(agent: Floats) -> Floats:
    """Make duplicates of actions whose payoffs differ by rounding, as 0.1 + 0.2 does from 0.3.

    No prediction can part such actions, so left as they are neither would have a safe one.
    """
    sizes = np.abs(agent)
    noise = _SAME_PAYOFF * np.minimum(sizes.max(axis=0), sizes.max(axis=1, keepdims=True))
    group = np.zeros(len(agent), np.intp)
    for payoffs, room in zip(agent.T, noise.T, strict=True):
        order = np.lexsort((payoffs, group))
        apart = np.diff(payoffs[order]) > np.minimum(room[order[1:]], room[order[:-1]])
        group[order] = np.append(0, apart | (np.diff(group[order]) > 0)).cumsum()
    return agent[np.unique(group, return_index=True)[1][group]]


def _leaders(payoffs: list[list[float]]) -> tuple[list[int], list[float]]:
    """Return one action for each stretch of the envelope, and where each stretch starts."""
    leaders: list[int] = []
    starts: list[float] = []
    for action in sorted(range(len(payoffs)), key=payoffs.__getitem__, reverse=True):
        if leaders and payoffs[action][1] <= payoffs[leaders[-1]][1]:
            continue
        start = 0.0
        while leaders:
            loss = payoffs[leaders[-1]][0] - payoffs[action][0]
            start = loss / (loss + (payoffs[action][1] - payoffs[leaders[-1]][1]))
            if start > starts[-1] or len(leaders) == 1:
                break
            del leaders[-1], starts[-1]
        leaders.append(action)
        starts.append(start)
    return leaders, starts


def safe_ends(agent: Floats, lo: Floats, hi: Floats) -> tuple[Floats, Floats]:
    """Move each end in until its action leads its neighbour by more than rounding error.

    `agent` has one row for each range, in order.
    """
    slopes = agent[:, 1] - agent[:, 0]
    sizes = np.abs(agent)
    order = np.lexsort((slopes, hi, lo))
    steps = slopes[order[1:]] - slopes[order[:-1]]
    # Duplicates cannot be told apart, so they face their neighbours as one.
    new = (steps != 0) | (lo[order[1:]] != lo[order[:-1]]) | (hi[order[1:]] != hi[order[:-1]])
    below, above = order[:-1][new], order[1:][new]
    size, corner = sizes[below] + sizes[above], hi[below]
    error = SLACK * (size[:, 0] + corner * size[:, 1])
    insets = np.zeros(len(corner) + 2)
    insets[1:-1] = np.maximum(error / np.maximum(np.abs(steps[new]), error + TINY**3), TINY)
    group = np.zeros(len(lo), np.intp)
    group[order[1:]] = new.cumsum()
    return lo + insets[group], hi - insets[group + 1]

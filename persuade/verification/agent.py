"""Where each action of one agent is best, derived from its payoffs in exact arithmetic.

This repeats work that `model` does for the solver, on purpose and by another method: a cell that
the solver loses to rounding must not be lost here too.
"""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

import numpy as np

from persuade.checks import Bools, Floats, Ints
from persuade.model.utilities import Utilities
from persuade.rounding import SLACK

#: Two actions whose payoffs agree to this share are one action, typed in two ways.
_ALIKE = 8 * SLACK
#: A tie between payoffs of 0 has no rounding, but a prediction must still step off it.
_LEAST_ZONE = 1e-100
#: A payoff pair as whole numbers: under outcome 0, and what outcome 1 adds.
Line = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Responses:
    """The actions that are ever best, from low probability to high.

    Action ``actions[i]`` is best from ``ends[0, i]`` to ``ends[1, i]``. The arrays `zones` and
    `rounding` have the shape of `ends`.
    """

    actions: Ints
    ends: Floats
    #: How near each end float64 may break the tie either way. It is 0 where no action competes.
    zones: Floats
    #: How far each end may be from the number that the user meant.
    rounding: Floats
    #: The payoffs of all the actions, with those that differ only by rounding made equal.
    payoffs: Floats

    @property
    def separable(self) -> Bools:
        """Whether some prediction makes each action best beyond doubt."""
        return np.asarray(self.ends[0] + self.zones[0] <= self.ends[1] - self.zones[1])


def responses(utilities: Utilities) -> Responses:
    """Return the agent's best responses. Actions that are alike to it share a range."""
    thresholds = utilities.given_thresholds
    if thresholds is not None:
        ends = np.array([np.append(0, thresholds), np.append(thresholds, 1)])
        zones = _tie_zones(utilities.agent, thresholds)
        return Responses(np.arange(ends.shape[1]), ends, zones, SLACK * ends, utilities.agent)

    payoffs = merged_payoffs(utilities.agent)
    # Of actions that are alike to both parties, an argmax takes the first.
    alike: dict[tuple[float, ...], dict[tuple[float, ...], int]] = {}
    for action, (own, other) in enumerate(
        zip(payoffs.tolist(), utilities.principal.tolist(), strict=True)
    ):
        alike.setdefault(tuple(own), {}).setdefault(tuple(other), action)
    distinct, groups = np.array(list(alike)), [list(group.values()) for group in alike.values()]
    best, cuts = _upper_envelope(distinct)
    ends = np.array([np.append(0, cuts), np.append(cuts, 1)])
    zones = _tie_zones(distinct[best], cuts)
    stretch = np.arange(len(best)).repeat([len(groups[row]) for row in best])
    actions = np.array([action for row in best for action in groups[row]])
    rounding = np.maximum(zones, SLACK * ends)
    return Responses(actions, ends[:, stretch], zones[:, stretch], rounding[:, stretch], payoffs)


def merged_payoffs(payoffs: Floats) -> Floats:
    """Give each action the payoffs of the first one that differs from it only by rounding."""
    sizes = np.abs(payoffs)
    room = (_ALIKE * np.minimum(sizes.max(axis=0), sizes.max(axis=1)[:, None])).tolist()
    rows, groups = payoffs.tolist(), [list(range(len(payoffs)))]
    for outcome in range(payoffs.shape[1]):
        parts = []
        for group in groups:
            ranked = sorted((rows[a][outcome], a) for a in group)
            parts.append([ranked[0][1]])
            for (lower, a), (upper, b) in pairwise(ranked):
                if upper - lower > min(room[a][outcome], room[b][outcome]):
                    parts.append([])
                parts[-1].append(b)
        groups = parts
    first = np.arange(len(payoffs))
    for group in groups:
        if len(group) > 1:
            first[group] = min(group)
    return payoffs[first]


def _upper_envelope(payoffs: Floats) -> tuple[list[int], Floats]:
    """Return the distinct rows that are best somewhere in [0, 1], and the cuts between them."""
    # Every float is a whole number over a power of two, so the largest denominator suits all.
    ratios = [payoff.as_integer_ratio() for payoff in payoffs.ravel().tolist()]
    unit = max(denominator for _, denominator in ratios)
    whole = [numerator * (unit // denominator) for numerator, denominator in ratios]
    lines = [(a, b - a) for a, b in zip(whole[::2], whole[1::2], strict=True)]
    by_slope = sorted(range(len(lines)), key=lambda row: (lines[row][1], -lines[row][0]))

    leaders, starts = [by_slope[0]], [Fraction(0)]
    for row in by_slope[1:]:
        if lines[row][1] == lines[leaders[-1]][1]:
            continue
        while leaders and (start := _crossing(lines[leaders[-1]], lines[row])) <= starts[-1]:
            del leaders[-1], starts[-1]
        if not leaders or start < 1:
            starts.append(start if leaders else Fraction(0))
            leaders.append(row)

    # Any other row is nearest to the envelope at the corner between the leaders whose slopes
    # surround its own. If only rounding keeps it below, it is best at that one point.
    best, cuts, passed = [], [], 0
    corners, sizes = [*starts, Fraction(1)], np.abs(payoffs).tolist()
    for row in by_slope:
        corner, leader = corners[passed], leaders[min(passed, len(leaders) - 1)]
        at = float(corner)
        if row == leader:
            passed += 1
        else:
            base, slope = (a - b for a, b in zip(lines[leader], lines[row], strict=True))
            behind = base * corner.denominator + slope * corner.numerator
            size0, size1 = (a + b for a, b in zip(sizes[leader], sizes[row], strict=True))
            if behind / (unit * corner.denominator) > SLACK * ((1 - at) * size0 + at * size1):
                continue
        best.append(row)
        cuts.append(at)
    return best, np.array(cuts[1:])


def _crossing(flatter: Line, steeper: Line) -> Fraction:
    return Fraction(flatter[0] - steeper[0], steeper[1] - flatter[1])


def _tie_zones(payoffs: Floats, cuts: Floats) -> Floats:
    """Return the rounding of two neighbours' payoffs at each cut, over the gap in their slopes."""
    sizes = np.abs(payoffs[:-1]) + np.abs(payoffs[1:])
    error = SLACK * (sizes[:, 0] + cuts * sizes[:, 1])
    steps = np.abs(np.diff(payoffs[:, 1] - payoffs[:, 0]))
    widths = np.maximum(error / np.maximum(steps, error + np.finfo(float).tiny), _LEAST_ZONE)
    return np.array([np.append(0, widths), np.append(widths, 0)])

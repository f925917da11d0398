"""Cells: the sets of predictions over which the agent's behaviour is fixed.

Every kind of utility and every limit on predictions becomes a list of cells, and the solver
knows nothing else. With two outcomes a cell is a range, and with more a polytope.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from persuade.checks import Bools, Floats, Ints, at_most, frozen
from persuade.errors import PersuadeError
from persuade.rounding import SLACK
from persuade.tolerances import FLOAT32_GUARD, MAX_SIGNAL_SIZE, MAX_SMOOTH_DECIMALS, ROUNDING, TINY

#: A prediction that has to be above 0 is at least this, which a float32 still tells from 0.
_LEAST_FLOAT32 = 2.0**-126
#: The relative error of a signal's true probability, which a safe end must leave room for.
SUMMED = 1e-13
#: Payoffs that differ by less than this share of their size are the same payoff.
_SAME_PAYOFF = 32 * ROUNDING


@dataclass(frozen=True)
class Decimals:
    """The predictions that have at most `places` decimal places."""

    places: int

    def around(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the nearest allowed prediction at or below each `x`, and at or above it."""
        scale = 10.0**self.places
        steps = np.rint(x * scale)
        nearest = steps / scale
        return (steps - (nearest > x)) / scale, (steps + (nearest < x)) / scale


@dataclass(frozen=True, eq=False)
class Listed:
    """The predictions in an increasing list."""

    values: Floats

    def around(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the nearest allowed prediction at or below each `x`, and at or above it."""
        padded = np.concatenate([[-np.inf], self.values, [np.inf]])
        return padded[padded.searchsorted(x, side="right") - 1], padded[padded.searchsorted(x)]


@dataclass(frozen=True, eq=False)
class Cells:
    """Closed ranges of predictions, in order, with what each pays."""

    #: The ends. A tie at an end goes to the principal.
    lo: Floats
    hi: Floats
    #: The ends moved in until float64 arithmetic breaks no tie the wrong way. They cross in a cell
    #: that has no such prediction.
    safe_lo: Floats
    safe_hi: Floats
    #: Payoffs by cell and outcome. `agent` is None if only the principal is known.
    principal: Floats
    agent: Floats | None
    #: Which of the utilities' own cells each one comes from.
    origin: Ints
    #: If given, only these predictions exist, and `lo` and `hi` are among them.
    allowed: Decimals | Listed | None = None
    #: For a smooth utility, the slope of the principal's payoff in the prediction. `principal` is
    #: then what the better end of each cell pays. Such cells have no agent, and cover [0, 1].
    slope: Floats | None = None

    def __len__(self) -> int:
        return len(self.lo)

    @cached_property
    def better_end(self) -> Floats:
        """A prediction in each cell that pays all of `principal`."""
        return self.lo if self.slope is None else np.where(self.slope > 0, self.hi, self.lo)

    def payoffs(self, cell: Ints, predictions: Floats) -> Floats:
        """Return the principal's payoffs, by outcome, for each prediction in its `cell`."""
        if self.slope is None:
            return self.principal[cell]
        change = self.slope[cell] * (predictions - self.better_end[cell])
        return np.asarray(self.principal[cell] + change[..., None])

    @property
    def end_payoffs(self) -> Floats:
        """What a smooth utility pays at each `lo` and at each `hi`, as two rows."""
        return self.payoffs(np.arange(len(self)), np.array([self.lo, self.hi]))[..., 0]

    def holding(self, points: Floats) -> Ints:
        """Return the last cell that starts at or below each point, or else the first cell."""
        return self.lo[1:].searchsorted(points, side="right")

    def nearest(self, cell: Ints | slice, points: Floats) -> Floats:
        """Return the prediction in each `cell` that is nearest to each of `points`."""
        inside = np.minimum(np.maximum(points, self.lo[cell]), self.hi[cell])
        if self.allowed is None:
            return inside
        below, above = self.allowed.around(inside)
        return np.where(inside - below <= above - inside, below, above)

    def clear_of_ties(self, cell: Ints, points: Floats) -> Floats:
        """Return the prediction in each `cell` that is nearest to each point, and on no threshold.

        It stays clear of them when it is stored as a float32, unless the cell holds no float32.
        """
        inside, lo, hi = self.nearest(cell, points), self.safe_lo[cell], self.safe_hi[cell]
        least = np.where(lo > self.lo[cell], lo * (1 + FLOAT32_GUARD) + _LEAST_FLOAT32, lo)
        most = np.where(hi < self.hi[cell], hi * (1 - FLOAT32_GUARD), hi)
        if (least <= most).all():
            return np.minimum(np.maximum(inside, least), most)
        middle = ((lo + hi) / 2).astype(np.float32).astype(float)
        return np.select(
            [least <= most, (lo <= middle) & (middle <= hi), lo <= hi],
            [inside.clip(least, most), middle, inside.clip(lo, hi)],
            inside,
        )

    def select(self, kept: Bools | Ints) -> Cells:
        """Return the cells that are `kept`."""
        ends = (self.lo[kept], self.hi[kept], self.safe_lo[kept], self.safe_hi[kept])
        agent = None if self.agent is None else self.agent[kept]
        slope = None if self.slope is None else self.slope[kept]
        return Cells(*ends, self.principal[kept], agent, self.origin[kept], self.allowed, slope)

    def end_errors(self, allowance: float) -> Floats:
        """Return how far rounding may have moved each `lo` and each `hi` from what was meant.

        An end that comes from payoffs carries their rounding, which is also the distance to its
        safe end. Past `allowance` a prediction could not make use of that, so it does not count.
        """
        insets = np.array([self.safe_lo - self.lo, self.hi - self.safe_hi])
        return np.maximum(insets * (insets <= allowance), SLACK * np.array([self.lo, self.hi]))

    def restricted(
        self, margin: float, allowed: Decimals | Listed | None, allowance: float
    ) -> Cells:
        """Return the `allowed` predictions that are clear of every tie, and by `margin`."""
        if self.slope is not None:
            if isinstance(allowed, Decimals) and allowed.places > MAX_SMOOTH_DECIMALS:
                raise PersuadeError(
                    f"decimals must be at most {MAX_SMOOTH_DECIMALS} for a utility with no grid,"
                    f" but is {allowed.places}; leave it out to allow any prediction"
                )
            return replace(self, allowed=allowed).one_by_one()
        below, above = self.end_errors(allowance)
        # An end of [0, 1] that is no threshold, or a prediction with no agent, needs no margin.
        lo_margin, hi_margin = margin * (self.safe_lo > self.lo), margin * (self.safe_hi < self.hi)
        clear_lo = self.safe_lo * (1 + FLOAT32_GUARD * (self.safe_lo > self.lo))
        clear_hi = self.safe_hi * (1 - FLOAT32_GUARD * (self.safe_hi < self.hi))
        lo, hi = self.lo + lo_margin, self.hi - hi_margin
        # 0.1 + 0.2 exceeds 0.3, which is nonetheless 0.2 from 0.1, so rounding widens each cell.
        least = np.maximum(lo - below - SLACK * lo_margin, clear_lo * (1 - SLACK))
        most = np.minimum(hi + above + SLACK * hi_margin, clear_hi * (1 + SLACK))
        if allowed is None:
            lo, hi = np.maximum(lo, clear_lo), np.minimum(hi, clear_hi)
            point, single = (lo + hi) / 2, (lo > hi) & (least <= most)
            point = np.minimum(np.maximum(point, least), most)
            lo, hi = np.where(single, point, lo), np.where(single, point, hi)
        else:
            lo, hi = allowed.around(least)[1], allowed.around(most)[0]
        return replace(self, lo=lo, hi=hi, safe_lo=lo, safe_hi=hi, allowed=allowed).select(lo <= hi)

    def clipped(self, clip: float) -> Cells:
        """Return the predictions that are at least `clip` from 0 and from 1."""
        if not clip:
            return self
        below = above = np.array([clip, 1 - clip])
        if self.allowed is not None:
            below, above = self.allowed.around(below)
        lo, safe_lo = np.maximum([self.lo, self.safe_lo], above[0])
        hi, safe_hi = np.minimum([self.hi, self.safe_hi], below[1])
        cells = replace(self, lo=lo, hi=hi, safe_lo=safe_lo, safe_hi=safe_hi)
        principal = self.payoffs(np.arange(len(self)), cells.better_end)
        return replace(cells, principal=principal).select(lo <= hi)

    def one_by_one(self, user: str = "", most: int | None = None) -> Cells:
        """Return a cell of width zero at each allowed prediction, if only some are allowed.

        The `user` of the cells may have a limit on their number.
        """
        if (allowed := self.allowed) is None:
            return self
        count = 10**allowed.places + 1 if isinstance(allowed, Decimals) else len(allowed.values)
        at_most(f"allowed predictions for {user}", count, most or count)
        points = np.arange(count) / (count - 1) if isinstance(allowed, Decimals) else allowed.values
        cell = self.holding(points)
        kept = (self.lo[cell] <= points) & (points <= self.hi[cell])
        points, cell = points[kept], cell[kept]
        payoffs = self.payoffs(cell, points), None if self.agent is None else self.agent[cell]
        return Cells(points, points, points, points, *payoffs, self.origin[cell])

    def stretched_to(self, low: float, high: float, below: Floats, above: Floats) -> Cells:
        """Stretch each cell that misses `low` or `high` only by the errors of its ends.

        Whether a cell reaches the prior at all can change the optimum by a jump, so rounding must
        not decide it. Its safe ends stay, so the predictions that it publishes do not move.
        """
        too_high = (self.lo > high) & (self.lo - below <= high * (1 + SLACK))
        too_low = (self.hi < low) & (self.hi + above >= low * (1 - SLACK))
        lo, hi = np.where(too_high, high, self.lo), np.where(too_low, low, self.hi)
        return replace(self, lo=lo, hi=hi)

    def within_reach(self, allowance: float) -> Cells:
        """Shrink any cell whose safe predictions are more than `allowance` from its ends.

        Leaving a tie is nearly free, unless the agent's payoffs are large beside their
        differences. Then it has to be charged to the budget.
        """
        insets = (self.safe_lo - self.lo).tolist() + (self.hi - self.safe_hi).tolist()
        if max(insets) + 2 * SUMMED <= allowance:
            return self
        lo, hi = self.safe_lo * (1 - SUMMED) - allowance, self.safe_hi * (1 + SUMMED) + allowance
        separable = self.safe_lo <= self.safe_hi
        lo = np.where(separable, np.maximum(lo, self.lo), self.lo)
        return replace(self, lo=lo, hi=np.where(separable, np.minimum(hi, self.hi), self.hi))


class Polytopes:
    """Cell c holds the mixtures q of ``corners[c]`` with ``faces[c] @ q >= 0``. It may be empty.

    Attributes
    ----------
    corners : shape (cells, corners, outcomes)
        Those of the simplex, moved in by any clip, or the cell's one allowed prediction.
    faces : shape (cells, faces, outcomes)
        How far the cell's action leads each other one, less the margin. It is 0 for an action
        that can never be its rival.
    principal, agent
        Payoffs by cell and outcome.
    origin
        The action of each cell.
    """

    #: As for ranges: no payoff varies within a cell.
    slope = None

    def __init__(
        self, agent: Floats, principal: Floats, margin: float, allowed: Floats | None, clip: float
    ) -> None:
        """Keep the predictions, or the `allowed` ones, that are `margin` from every tie."""
        if agent.size > MAX_SIGNAL_SIZE:
            raise PersuadeError(
                f"too many actions times outcomes: {len(agent)} times {agent.shape[1]}, and the "
                f"limit is {MAX_SIGNAL_SIZE}. Merge outcomes that the agent treats alike, or leave "
                "out actions"
            )
        actions, meant = distinct_actions(agent, principal)
        leads = meant[:, None] - meant
        # An error of d moves d of probability between outcomes, and so a lead by d times its range.
        faces = leads - margin * np.ptp(leads, axis=2, keepdims=True)
        faces[leads.min(axis=2) > 0] = 0
        simplex = clip + (1 - agent.shape[1] * clip) * np.eye(agent.shape[1])
        corners = simplex[None].repeat(len(actions), axis=0)
        if allowed is not None:
            row, cell = _publishable(allowed, meant, faces)
            corners, faces, actions = allowed[row, None], faces[cell, :0], actions[cell]
        self.corners, self.faces = frozen(corners), frozen(faces)
        self.origin, self.agent = frozen(actions, np.intp), frozen(agent[actions])
        self.principal = frozen(principal[actions])

    def __len__(self) -> int:
        return len(self.origin)


def _publishable(rows: Floats, agent: Floats, faces: Floats) -> tuple[Ints, Ints]:
    """Return which rows may be published, and the agent's action at each.

    A row must keep the margin, and must still be on no tie once it is stored as float32.
    """
    best = (rows @ agent.T).argmax(axis=1)
    leads, sizes = agent[best, None] - agent, np.abs(agent[best, None]) + np.abs(agent)
    rounding = agent.shape[1] * SLACK * sizes
    certain = np.einsum("rak,rk->ra", leads - FLOAT32_GUARD * np.abs(leads) - rounding, rows) > 0
    certain[np.arange(len(rows)), best] = True
    far_enough = np.einsum("rak,rk->ra", faces[best] + rounding, rows) >= 0
    kept = np.flatnonzero((certain & far_enough).all(axis=1))
    return kept, best[kept]


def expected(payoffs: Floats, probabilities: Floats | float) -> Floats:
    """Return the expectation of payoffs whose last axis is the outcome."""
    return payoffs[..., 0] + probabilities * (payoffs[..., 1] - payoffs[..., 0])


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


def distinct_actions(agent: Floats, principal: Floats) -> tuple[Ints, Floats]:
    """Return the first of each set of actions alike to both parties, and the agent's payoffs.

    Payoffs that differ by rounding, as 0.1 + 0.2 does from 0.3, become the same. No prediction can
    part such actions, so left as they are neither would have a safe one.
    """
    sizes = np.abs(agent)
    noise = _SAME_PAYOFF * np.minimum(sizes.max(axis=0), sizes.max(axis=1, keepdims=True))
    group = np.zeros(len(agent), np.intp)
    for payoffs, room in zip(agent.T, noise.T, strict=True):
        order = np.lexsort((payoffs, group))
        apart = np.diff(payoffs[order]) > np.minimum(room[order[1:]], room[order[:-1]])
        group[order] = np.append(0, apart | (np.diff(group[order]) > 0)).cumsum()
    both = np.column_stack([group, principal + 0.0])
    actions = np.sort(np.unique(both, axis=0, return_index=True)[1])
    return actions, agent[np.unique(group, return_index=True)[1][group[actions]]]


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
    payoffs = agent.tolist()
    keys = list(zip(lo.tolist(), hi.tolist(), [one - zero for zero, one in payoffs], strict=True))
    # Duplicates cannot be told apart, so they share a key, and face their neighbours as one.
    starts, ends = {}, {}
    for below, above in pairwise(sorted(range(len(keys)), key=keys.__getitem__)):
        if keys[below] != keys[above]:
            (_, corner, slope), left, right = keys[below], payoffs[below], payoffs[above]
            error = SLACK * (abs(left[0]) + abs(right[0]) + corner * (abs(left[1]) + abs(right[1])))
            inset = max(error / max(abs(keys[above][2] - slope), error + TINY**3), TINY)
            ends[keys[below]], starts[keys[above]] = corner - inset, keys[above][0] + inset
    safe_lo = np.array([starts.get(key, key[0]) for key in keys])
    return safe_lo, np.array([ends.get(key, key[1]) for key in keys])

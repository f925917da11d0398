"""The verifier's own cells: the sets of predictions over which both parties' payoffs are fixed.

They are ranges for two outcomes, and polytopes for more. They come from the raw utilities and
limits alone. This repeats work that `model` does for the solver, on purpose and by another method:
a cell that the solver loses to rounding must not be lost here too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise

import numpy as np

from persuade.checks import Bools, Floats, Ints
from persuade.model.problem import Problem, ece_allowance
from persuade.model.utilities import IndirectUtility, Population, Preferences, Utilities
from persuade.rounding import SLACK
from persuade.tolerances import FLOAT32_GUARD, FLOAT32_MOVE, MAX_SMOOTH_DECIMALS

#: Two actions whose payoffs agree to this share are one action, typed in two ways.
_ALIKE = 8 * SLACK
#: A tie between payoffs of 0 has no rounding, but a prediction must still step off it.
_LEAST_ZONE = 1e-100
#: The share of a prediction by which it may move to leave a tie, beside the ECE's allowance.
_FREE_MOVE = 1e-13
#: A population's label names this many of its actions.
_NAMED_ACTIONS = 3
#: The direction from each of a cell's two ends to its inside.
_INWARD = np.array([[1.0], [-1.0]])
#: How far outside a face a prediction may be, as a share of the face's payoffs.
_ON_FACE = 1e-12
#: In a cell that is thinner than this, leaving a tie can take more error than rounding allows.
_THIN = 1e-5
#: How many expected payoffs, of an action at a prediction, are held at once.
_PRODUCTS = 2**18

#: The cells from a start up to a stop, and the share of agents that take an action there.
Stretch = tuple[int, int, float]
#: The cells that a certificate for `Cases` prices: which of the verifier's each is in, its corners,
#: and its faces. Its predictions are the mixtures of the corners that make no face negative.
PricedCells = tuple[Ints, Floats, Floats]


@dataclass(frozen=True, eq=False)
class DerivedCells:
    """Closed ranges of predictions, in order. `ends`, `safe` and `rounding` have a row an end."""

    ends: Floats
    #: The ends, moved in until float64 cannot break a tie the wrong way. They may cross.
    safe: Floats
    #: How far each end may be from the number that the user meant.
    rounding: Floats
    principal: Floats
    agent: Floats | None
    #: Where each action is taken, by its name.
    runs: Mapping[str, Sequence[Stretch]]
    #: Whether the limits leave each cell a prediction. A closed cell keeps its position.
    open: Bools
    decimals: int | None = None
    listed: Floats | None = None
    #: For one agent: each cell's action, and the payoffs by which it chooses among all actions.
    actions: Ints | None = None
    options: Floats | None = None
    #: For a smooth utility: what each end pays. `principal` is then the greater of the two.
    heights: Floats | None = None

    def paid(self, cell: Ints, predictions: Floats) -> Floats:
        """Return the principal's payoffs, by outcome, for each prediction in its `cell`."""
        if self.heights is None:
            return self.principal[cell]
        (lo, hi), (left, right) = self.ends[:, cell], self.heights[:, cell]
        payoff = left + (right - left) * ((predictions - lo) / (hi - lo))
        return np.stack([payoff, payoff], axis=-1)

    def only_at(self, points: Floats) -> DerivedCells:
        """Return a smooth utility's cells, if only these increasing `points` may be published."""
        return _of_points(points, self.paid(self.locate(points), points))

    def priced(self) -> PricedCells:
        """Return the open cells, or with limited predictions a cell for each of those."""
        origin = np.flatnonzero(self.open)
        ends = self.ends[:, origin].T
        if self.discrete:
            inside = (ends[:, 0] <= self.points[:, None]) & (self.points[:, None] <= ends[:, 1])
            point, cell = inside.nonzero()
            origin, ends = origin[cell], self.points[point, None]
        return origin, np.stack([1 - ends, ends], axis=2), np.empty((len(origin), 0, 2))

    @property
    def points(self) -> Floats:
        """All the allowed predictions, if they are `discrete`."""
        per_unit = 10 ** (self.decimals or 0)
        return np.arange(per_unit + 1) / per_unit if self.listed is None else self.listed

    @property
    def separable(self) -> Bools:
        """Whether some prediction leads to each cell beyond doubt."""
        return np.asarray(self.safe[0] <= self.safe[1])

    @property
    def discrete(self) -> bool:
        """Whether only some predictions in each cell are allowed."""
        return self.decimals is not None or self.listed is not None

    def around(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the nearest allowed prediction at or below each `x`, and at or above it."""
        if self.listed is not None:
            below = np.append(-np.inf, self.listed)[self.listed.searchsorted(x, "right")]
            return below, np.append(self.listed, np.inf)[self.listed.searchsorted(x)]
        if self.decimals is None:
            return x, x
        per_unit = 10**self.decimals
        steps = np.round(x * per_unit)
        steps -= steps / per_unit > x
        return steps / per_unit, (steps + (steps / per_unit < x)) / per_unit

    def usage(self, action: str) -> Floats:
        """Return the share of agents that take `action` in each cell."""
        shares = np.zeros(len(self.open))
        for start, stop, share in self.runs.get(action, ()):
            shares[start:stop] += share
        return shares

    def locate(self, predictions: Floats, labels: Sequence[str] = ()) -> Ints:
        """Return the open cell that is nearest to each prediction.

        One agent may have several best actions at a prediction, so there the label decides.
        """
        candidates = np.flatnonzero(self.open)
        lo, hi = self.ends[:, candidates]
        right = hi.searchsorted(predictions).clip(max=len(hi) - 1)
        left = (right - 1).clip(min=0)
        found = candidates[np.where(predictions - hi[left] < lo[right] - predictions, left, right)]
        if self.actions is not None:
            for i, label in enumerate(labels):
                for cell, _, _ in self.runs.get(label, ()):
                    found[i] = cell if self.open[cell] else found[i]
        return np.asarray(found)

    def outside(self, cell: Ints, predictions: Floats) -> Floats:
        """Return how far each prediction is from being allowed in its cell, beyond rounding."""
        beyond = _INWARD * (self.ends[:, cell] - predictions) - self.rounding[:, cell]
        below, above = self.around(predictions)
        unlisted = np.minimum(predictions - below, above - predictions)
        return np.asarray(np.maximum(beyond.max(axis=0), unlisted))

    def unmoved(self, cell: Ints, predictions: Floats, truths: Floats) -> Floats:
        """Undo the small move off a threshold that lets a prediction survive storage as float32.

        That move is not charged to the budget. It is undone only where that lessens the error.
        """
        if self.discrete or self.heights is not None:
            return predictions
        nearest = truths.clip(*self.ends[:, cell])
        near_an_end = np.isclose(nearest, self.ends[:, cell], rtol=FLOAT32_MOVE, atol=0).any(axis=0)
        moved = near_an_end & (np.abs(predictions - nearest) <= FLOAT32_MOVE * nearest)
        nearer = np.abs(nearest - truths) < np.abs(predictions - truths)
        return np.where(moved & nearer, nearest, predictions)

    def misnamed(self, cell: Ints, q: Floats, labels: Sequence[str]) -> tuple[Bools, Bools]:
        """Return where the agent does not do as labelled, and where only a tie is to blame."""
        wrong = np.array(self._labels(cell), object) != np.array(labels, object)
        if self.actions is None or self.options is None:
            # Exact and float64 thresholds may differ in their last digit, and so may the safe ends.
            (lo, hi), digit = self.safe[:, cell], self.rounding[:, cell]
            room = np.where(self.safe[:, cell] == self.ends[:, cell], digit, digit / 2)
            return wrong | (q < lo - room[0]) | (q > hi + room[1]), np.zeros(len(q), bool)
        agent, stated = self.options, self.actions[cell]
        odds = np.column_stack([1 - q, q])
        parts = np.array_split(odds, 1 + odds.size * len(agent) // _PRODUCTS)
        taken = np.concatenate([(part @ agent.T).argmax(axis=1) for part in parts])
        lead = (odds * (agent[taken] - agent[stated])).sum(axis=1)
        noise = 2 * SLACK * (odds * (np.abs(agent[taken]) + np.abs(agent[stated]))).sum(axis=1)
        differs = (agent[taken] != agent[stated]).any(axis=1)
        disobeyed = np.where(self.separable[cell], differs, lead > noise)
        return wrong | disobeyed, (taken != stated) & ~disobeyed

    def _labels(self, cell: Ints) -> list[str]:
        """Return what a predictor should say is done in each of some cells."""
        used = np.unique(cell)
        taken: dict[int, dict[str, float]] = {each: defaultdict(float) for each in used.tolist()}
        for action, runs in self.runs.items():
            for start, stop, share in runs:
                for each in used[slice(*used.searchsorted([start, stop]))].tolist():
                    taken[each][action] += share
        names = {}
        for each, shares in taken.items():
            ranked = sorted(shares, key=lambda action: -shares[action])
            parts = [f"{100 * shares[action]:.4g}% {action}" for action in ranked[:_NAMED_ACTIONS]]
            if len(ranked) > _NAMED_ACTIONS:
                parts.append("...")
            names[each] = ", ".join(parts if len(parts) > 1 else ranked)
        return [names[each] for each in cell.tolist()]


def problem_cells(problem: Problem) -> DerivedCells | PolytopeCells:
    """Return the cells of a problem, within its limits on predictions."""
    if len(problem.utilities.outcomes) > 2:
        return PolytopeCells(problem)
    cells = _allowed_cells(problem)
    if not problem.clip:
        return cells
    below, above = cells.around(np.array([problem.clip, 1 - problem.clip]))
    inner = _inner(cells.ends, np.array([above[0], below[1]]))
    kept = cells.open & (inner[0] <= inner[1])
    ends = np.where(kept, inner, cells.ends)
    if cells.heights is not None:
        heights = np.array([cells.paid(np.arange(len(kept)), end)[:, 0] for end in ends])
        cells = replace(cells, heights=heights, principal=heights.max(axis=0)[:, None].repeat(2, 1))
    return replace(cells, ends=ends, safe=_inner(cells.safe, ends), open=kept)


def _allowed_cells(problem: Problem) -> DerivedCells:
    cells = utility_cells(problem.utilities)
    limited = replace(cells, decimals=problem.decimals, listed=problem.predictions)
    if cells.heights is not None:
        if problem.predictions is None and (problem.decimals or 0) > MAX_SMOOTH_DECIMALS:
            return replace(cells, open=~cells.open)
        return cells.only_at(limited.points) if limited.discrete else cells
    if problem.margin or limited.discrete:
        return _limited(limited, problem.margin)
    # An end moves in if its tie zone is too wide for a prediction to leave free of charge. That
    # happens when the agent's payoffs are large beside their differences.
    allowance = ece_allowance(problem.prior.error_scale, min(problem.budgets)) / 2
    free = cells.safe * (1 - _INWARD * _FREE_MOVE) - _INWARD * allowance
    ends = np.where(cells.separable, _inner(cells.ends, free), cells.ends)
    rounding = np.where(ends == cells.ends, cells.rounding, SLACK * ends)
    return replace(cells, ends=ends, rounding=rounding)


def utility_cells(utilities: Preferences) -> DerivedCells:
    """Return the cells when any prediction may be published."""
    if isinstance(utilities, Utilities):
        return _of_agent(utilities)
    if isinstance(utilities, Population):
        return _of_population(utilities)
    assert isinstance(utilities, IndirectUtility)
    if utilities.predictions is not None:
        return _of_points(utilities.predictions, utilities.principal)
    assert utilities.knots is not None
    ends, heights = (np.array([x[:-1], x[1:]]) for x in (utilities.knots, utilities.principal))
    cells = _of_points(ends[0], heights.max(axis=0))
    return replace(cells, ends=ends, safe=ends, heights=heights[..., 0])


def _of_points(points: Floats, payoffs: Floats) -> DerivedCells:
    ends = np.array([points, points])
    return DerivedCells(ends, ends, SLACK * ends, payoffs, None, {}, np.ones(len(points), bool))


def _of_agent(utilities: Utilities) -> DerivedCells:
    """Return a cell for each action that is ever best. Those alike to the agent share a range."""
    cuts, options = utilities.given_thresholds, utilities.agent
    ranges = [[action] for action in range(len(options))]
    if cuts is None:
        (options, distinct), alike = _distinct_actions(utilities), defaultdict(list)
        for action in distinct:
            alike[tuple(options[action].tolist())].append(action)
        (best, cuts), ranges = _upper_envelope(np.array(list(alike))), list(alike.values())
        ranges = [ranges[row] for row in best]
    # Float64 may break a tie either way within the rounding of two neighbours' payoffs at the cut,
    # over the gap in their slopes.
    leaders = options[[own[0] for own in ranges]]
    sizes = np.abs(leaders[:-1]) + np.abs(leaders[1:])
    error = SLACK * (sizes[:, 0] + cuts * sizes[:, 1])
    steps = np.abs(np.diff(leaders[:, 1] - leaders[:, 0]))
    widths = np.maximum(error / np.maximum(steps, error + np.finfo(float).tiny), _LEAST_ZONE)
    # A certificate lists the cells that have the same ends in the order of their actions.
    edges = np.concatenate([[0], cuts, [1]])
    found = sorted((*edges[at : at + 2], x, at) for at, own in enumerate(ranges) for x in own)
    actions, place = np.array([cell[2:] for cell in found]).T
    ends, zones = edges[[place, place + 1]], np.pad(widths, 1)[[place, place + 1]]
    return DerivedCells(
        ends=ends,
        safe=ends + _INWARD * zones,
        rounding=np.maximum(SLACK * ends, zones if utilities.given_thresholds is None else 0),
        principal=utilities.principal[actions],
        agent=utilities.agent[actions],
        runs={utilities.actions[a]: [(i, i + 1, 1.0)] for i, a in enumerate(actions)},
        open=np.ones(len(actions), bool),
        actions=actions,
        options=options,
    )


def _distinct_actions(utilities: Utilities) -> tuple[Floats, list[int]]:
    """Return the agent's merged payoffs, and the actions that repeat no earlier one for both."""
    payoffs, seen = _merged_payoffs(utilities.agent), dict[tuple[float, ...], int]()
    for action, row in enumerate(np.hstack([payoffs, utilities.principal]).tolist()):
        seen.setdefault(tuple(row), action)
    return payoffs, list(seen.values())


def _merged_payoffs(payoffs: Floats) -> Floats:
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
    first = {action: group[0] for group in map(sorted, groups) for action in group}
    return payoffs[[first[action] for action in range(len(payoffs))]]


def _upper_envelope(payoffs: Floats) -> tuple[list[int], Floats]:
    """Return the distinct rows that are best somewhere in [0, 1], and the cuts between them."""
    # Every float is a whole number over a power of two, so the largest denominator suits all.
    ratios = [payoff.as_integer_ratio() for payoff in payoffs.ravel().tolist()]
    unit = max(denominator for _, denominator in ratios)
    whole = [numerator * (unit // denominator) for numerator, denominator in ratios]
    # A line is the payoff under outcome 0, and what outcome 1 adds.
    lines = [(a, b - a) for a, b in zip(whole[::2], whole[1::2], strict=True)]
    by_slope = sorted(range(len(lines)), key=lambda row: (lines[row][1], -lines[row][0]))

    def crossing(flatter: tuple[int, int], steeper: tuple[int, int]) -> Fraction:
        return Fraction(flatter[0] - steeper[0], steeper[1] - flatter[1])

    leaders, starts = [by_slope[0]], [Fraction(0)]
    for row in by_slope[1:]:
        if lines[row][1] == lines[leaders[-1]][1]:
            continue
        while leaders and (start := crossing(lines[leaders[-1]], lines[row])) <= starts[-1]:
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


def _of_population(population: Population) -> DerivedCells:
    """Cut [0, 1] at every member's thresholds. No member takes an action that only ties."""
    pairs = zip(population.shares.tolist(), population.members, strict=True)
    members = [(share, member, _of_agent(member)) for share, member in pairs if share > 0]
    lo = np.unique(np.concatenate([[0.0], *(best.ends[0, best.separable] for *_, best in members)]))
    safe, rounding = np.array([np.zeros(len(lo)), np.ones(len(lo))]), np.zeros(len(lo))
    principal, agent = np.zeros((2, len(lo), 2))
    runs: dict[str, list[Stretch]] = {name: [] for m in population.members for name in m.actions}
    for share, member, best in members:
        assert best.actions is not None
        own = np.flatnonzero(best.separable)
        bounds = [0, *lo.searchsorted(best.ends[0, own[1:]]).tolist(), len(lo)]
        for i, start, stop in zip(own.tolist(), bounds, bounds[1:], strict=False):
            action = best.actions[i]
            principal[start:stop] += share * member.principal[action]
            agent[start:stop] += share * member.agent[action]
            safe[0, start] = max(safe[0, start], best.safe[0, i])
            safe[1, stop - 1] = min(safe[1, stop - 1], best.safe[1, i])
            rounding[start] = max(rounding[start], best.rounding[0, i])
            runs[member.actions[action]].append((start, stop, share))
    # One member's tie zone can cover several of the others' thresholds.
    safe = np.array([np.maximum.accumulate(safe[0]), np.minimum.accumulate(safe[1, ::-1])[::-1]])
    # Thresholds that differ only by rounding leave a sliver that no prediction can hit.
    kept = safe[0] <= safe[1]
    position, starts = np.append(0, kept.cumsum()).tolist(), np.flatnonzero(kept)
    cuts = lo[kept][1:]
    error = np.maximum.reduceat(rounding, np.append(0, starts[:-1] + 1))[1:]
    return DerivedCells(
        ends=np.array([np.append(0, cuts), np.append(cuts, 1)])[:, : len(starts)],
        safe=safe[:, kept],
        rounding=np.array([np.append(0, error), np.append(error, SLACK)])[:, : len(starts)],
        principal=principal[kept],
        agent=agent[kept],
        runs={name: [(position[a], position[b], s) for a, b, s in at] for name, at in runs.items()},
        open=kept[kept],
    )


def _limited(cells: DerivedCells, margin: float) -> DerivedCells:
    """Keep the allowed predictions that are clear of every threshold, and `margin` from it."""
    threshold = cells.safe != cells.ends  # an end such as 0 or 1 needs no margin
    wanted = cells.ends + _INWARD * margin * threshold
    rounding = np.maximum(cells.rounding, SLACK * np.abs(wanted))
    # The margin is met to within rounding, but the guard against ties is met exactly.
    guard = np.where(threshold, cells.safe * (1 + _INWARD * FLOAT32_GUARD), -_INWARD * np.inf)
    lo, hi = _inner(wanted, guard)
    least, most = _inner(wanted - _INWARD * rounding, guard)
    if cells.discrete:
        lo, hi = cells.around(least.clip(0, 2))[1], cells.around(most.clip(-1, 1))[0]
        kept = lo <= hi
    else:
        kept = least <= most
        point = ((lo + hi) / 2).clip(least, most)
        lo, hi = np.where(lo <= hi, [lo, hi], point)
    ends = np.where(kept, [lo, hi], cells.ends)
    # An end that an allowed prediction or the guard sets does not depend on a threshold's digits.
    exact = cells.discrete | (_INWARD * (guard - wanted) > 0)
    rounding = np.where(exact, SLACK * np.abs(ends), rounding)
    return replace(cells, ends=ends, safe=ends, rounding=rounding, open=kept)


def _inner(ends: Floats, others: Floats) -> Floats:
    """Return the intersection of two lists of ranges."""
    return np.array([np.maximum(ends[0], others[0]), np.minimum(ends[1], others[1])])


class PolytopeCells:
    """A cell for each action, but for one that repeats an earlier action for both parties."""

    def __init__(self, problem: Problem) -> None:
        utilities, margin, listed = problem.utilities, problem.margin, problem.predictions
        assert isinstance(utilities, Utilities)
        (payoffs, actions), self._clip = _distinct_actions(utilities), problem.clip
        self.actions = np.array(actions)
        self.principal, self.agent = utilities.principal[actions], utilities.agent[actions]
        self._names = [utilities.actions[action] for action in actions]
        self._leads = leads = payoffs[actions][:, None] - payoffs[actions][None]
        lowest, highest = leads.min(axis=2, keepdims=True), leads.max(axis=2, keepdims=True)
        # An action that is worse under every outcome has no tie to keep a margin from.
        self._faces = np.where(lowest > 0, 0, leads - margin * (highest - lowest))
        self.open = np.ones(len(actions), bool)
        #: The listed predictions that may be published, and the cell of each.
        self._listed: tuple[Floats, Ints] | None = None
        if listed is not None:
            cell = (listed @ payoffs[actions].T).argmax(axis=1)
            sizes = np.abs(payoffs[actions])
            noise = listed.shape[1] * SLACK * (sizes[cell, None] + sizes)
            doubt = FLOAT32_GUARD * np.abs(leads[cell]) + noise
            beaten = ((leads[cell] - doubt) @ listed[..., None] > 0).sum(axis=(1, 2))
            kept = (beaten == len(actions) - 1) & (self.outside(cell, listed) <= 0)
            self._listed = listed[kept], cell[kept]
            self.open = np.isin(np.arange(len(actions)), cell[kept])

    def priced(self) -> PricedCells:
        """Return each action's part of the simplex, or else each listed prediction."""
        count, _, outcomes = self._faces.shape
        if self._listed is not None:
            rows, cell = self._listed
            return cell, rows[:, None], np.empty((len(cell), 0, outcomes))
        corners = np.where(np.eye(outcomes), 1 - (outcomes - 1) * self._clip, self._clip)
        return np.arange(count), np.array([corners] * count), self._faces

    def paid(self, cell: Ints, rows: Floats) -> Floats:
        """Return the principal's payoffs, by outcome, for each prediction in its `cell`."""
        return np.asarray(self.principal[cell])

    def usage(self, action: str) -> Floats:
        """Return 1 for the cell of `action`, and 0 for the others."""
        return np.array([float(name == action) for name in self._names])

    def locate(self, rows: Floats, labels: Sequence[str]) -> Ints:
        """Return the cell of each label, or the first for a label that is no action."""
        return np.array([self.usage(label).argmax() for label in labels])

    def outside(self, cell: Ints, rows: Floats) -> Floats:
        """Return by how much the action trails another, as a share of their difference."""
        faces = self._faces[cell]
        sizes = np.abs(faces).max(axis=2)
        trails = -np.einsum("sfk,sk->sf", faces, rows) / np.where(sizes > 0, sizes, 1)
        unsummed = np.abs(rows.sum(axis=1) - 1) - rows.shape[1] * SLACK
        unclipped = self._clip * (1 - _ON_FACE) - rows.min(axis=1)
        misses = [trails.max(axis=1) - _ON_FACE, unsummed, unclipped]
        if self._listed is not None:
            misses.append(np.abs(rows[:, None] - self._listed[0]).max(axis=2).min(axis=1))
        return np.asarray(np.max(misses, axis=0))

    def misnamed(self, cell: Ints, rows: Floats, labels: Sequence[str]) -> tuple[Bools, Bools]:
        """Return where the agent does not do as labelled, and where only a tie is to blame."""
        taken = (rows @ self.agent.T).argmax(axis=1)
        differs = np.array(self._names, object)[taken] != np.array(labels, object)
        tied = differs & (taken != cell) & (self.outside(cell, rows) <= 0)
        tied[tied] = [self._only_ties(each) for each in cell[tied]]
        return differs & ~tied, tied

    def _only_ties(self, cell: int) -> bool:
        """Return whether no prediction makes an argmax take this cell's action beyond doubt."""
        from scipy.optimize import linprog

        sizes = np.abs(self._leads[cell]).max(axis=1)
        if not sizes[:cell].all():
            return True
        leads = self._leads[cell, sizes > 0] / sizes[sizes > 0, None]
        # The variables are a prediction and its least lead.
        count = leads.shape[1]
        lags, total = np.column_stack([-leads, np.ones(len(leads))]), [[1] * count + [0]]
        bounds = [(0, 1)] * count + [(-1, 1)]
        best = linprog(-np.eye(count + 1)[-1], lags, np.zeros(len(lags)), total, [1], bounds)
        return bool(best.success and -best.fun < _THIN)

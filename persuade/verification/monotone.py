"""The checker of a monotone solution: its cuts, and a search for a better rule on them.

The search builds rules from the highest cell down. A partial rule is discarded only if another at
its cut is as good in every respect, or if no way to finish it could meet the constraints and beat
the stated bound. That test uses prices, and is valid for any that are not negative. So a false
certificate can make the search slow, but cannot hide a better rule.

A stage chooses the run of one cell. Where groups have step functions of their own, their stages
follow one another, and each function's last run leads back to cut 0. A rule's totals are its value
and then the slack of each constraint.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from persuade import progress
from persuade.checks import Floats, Ints, sums
from persuade.model.certificates import MonotoneCertificate, distinct_inputs
from persuade.model.payoff_scale import VALUE_ROUNDING, allowed_gap
from persuade.model.prior import Prior
from persuade.model.problem import Problem, ece_allowance
from persuade.tolerances import GAP, LEAST_CUTS, MAX_FIXED_PREDICTIONS, ROUNDING
from persuade.verification.cells import DerivedCells
from persuade.verification.recount import SUMMED, FilledBlock, Recount, input_ranges, relative
from persuade.verification.results import Check, Structure, Verification, unmet, unproved

#: The starts and the stops of some runs, and a line for what they add to each total.
Choices: TypeAlias = tuple[Ints, Ints, Floats]
#: Lists the runs that a stage chooses among. They may be too many to hold.
Stage: TypeAlias = Callable[[], Choices]

#: A rival that meets a constraint exactly may seem to miss it by rounding. So it may use this share
#: of the ECE's allowance, and miss another constraint by this share of its range.
_SHARE_OF_ALLOWANCE = 0.05
_ROW_ROUNDING = 1e-12
#: Groups that are searched together may have only this many cuts.
_LEAST_SHARED_CUTS = 100
#: The tables grow as the square of the cuts. No solution has nearly this many.
_MAX_CUTS = 4000
#: A table up to this wide is not worth loading numba for.
_SMALL_TABLE = 40
#: These bound the memory: the numbers that are held for runs, the totals of one stage's partial
#: rules, and the pairs of a partial rule and a run that are tried at a time.
_MAX_HELD = 12_000_000
_MAX_TOTALS = 6_000_000
_CHUNK = 1_000_000
#: This bounds the time. It counts the pairs that are tried, and each that is kept as a hundred.
MAX_WORK = 2_000_000_000
#: The search is sharper if each price is also tried at these multiples.
_MULTIPLES = (0.0, 0.7, 0.95, 1.05, 1.5, 4.0)
#: Totals that differ by less than this share of their scale count as equal. Over all the cells
#: that could be, it adds up to far less than the gap that the checker allows.
_GRAIN = 2.0**-47
#: A priced total is wrong by at most this share of the prices, which bound its terms.
_PRICED_ROUNDING = 256 * ROUNDING

_NO_THEOREM = Structure(False, "the rule must be monotone")
_UNFINISHED = "The search for a better rule was too large to finish. The gap is what it proved."


def check_monotone(recount: Recount, certificate: MonotoneCertificate) -> Verification:
    """Search the monotone rules on the certificate's cuts for one that beats the stated bound."""
    solution, problem, cells = recount.solution, recount.problem, recount.cells
    prices = np.hstack([1, certificate.budget_price, certificate.rail_prices])
    cuts, few = certificate.cuts, (cells.ends[0] == cells.ends[1])[cells.open].all()
    if cells.discrete:
        listed = 10 ** (cells.decimals or 0) + 1 if cells.listed is None else len(cells.listed)
        few = listed <= MAX_FIXED_PREDICTIONS
    conditions = {
        "its problem asks for a monotone rule": problem.monotone
        and not (problem.prior.lazy or problem.min_resolution),
        "groups that share a rule have few predictions to choose from": few or not problem.blind,
        "its cuts increase": np.isfinite(cuts).all() and (np.diff(cuts) > 0).all(),
        "it has no more cuts than can be searched": len(cuts) <= _MAX_CUTS,
        "it prices each budget": np.size(certificate.budget_price) == len(problem.budgets),
        "it prices each constraint": len(certificate.rail_prices) == len(recount.constraints),
    }
    if condition := unmet(conditions, prices, certificate.value_step):
        return unproved(condition)
    stated, scale = max(solution.upper_bound - solution.value, 0.0), recount.payoff_scale
    noticed = allowed_gap(solution.value, scale, GAP / 4) / 2
    stages, amounts = _stages(recount, certificate)
    floor = _next_value(amounts[:, :, 0], stated + noticed, certificate.value_step)
    found, left_out = RivalSearch(stages, amounts, prices, scale).best_above(floor)
    claim = "no monotone rule on these cuts was found that beats upper_bound"
    checks = (*_cut_checks(problem, cuts), Check("bound", claim, found - stated, noticed))
    unchecked, among = ("free_value", "certificate.scale"), certificate.rivals(problem)
    gap = max(stated + noticed, left_out)
    proved = Verification(checks, _NO_THEOREM, (), gap, scale, unchecked=unchecked, among=among)
    if left_out == -math.inf:
        return proved
    return replace(proved, unchecked=(*unchecked, "upper_bound"), notes=(_UNFINISHED,))


def _cut_checks(problem: Problem, cuts: Floats) -> Iterator[Check]:
    """Check that the search covers as many rules as promised, and the rows behind the prior."""
    if problem.cases is None:
        lows, highs, masses, frequencies = input_ranges(problem)
    else:
        lows, highs = distinct_inputs(problem.cases, problem.blind)
    block = cuts.searchsorted(lows, "right")
    least = LEAST_CUTS if len(problem.budgets) == 1 else _LEAST_SHARED_CUTS
    faults = [
        (block != cuts.searchsorted(highs, "right")).sum(),  # a cut inside a state
        len(cuts) + 1 - len(np.unique(block)),  # a cut that parts nothing
        min(len(block) - 1, least) - len(cuts),
    ]
    claim = f"the cuts part all of the states, or are at least {least:,}"
    yield Check("cuts", claim, max(faults), 0)
    prior = problem.prior
    if isinstance(prior, Prior) and prior.score_counts and prior.score_edges is not None:
        state = prior.score_edges.searchsorted(lows, "right")
        weights, ones = (sums(state, masses * x, len(prior.states)) for x in (1, frequencies))
        miss = np.max([relative(weights, prior.weights), relative(ones / weights, prior.states)])
        yield Check("counts", "the counts by score add up to the prior", miss, SUMMED)


def _stages(recount: Recount, certificate: MonotoneCertificate) -> tuple[list[Stage], Floats]:
    """Return the stages of each step function in turn, and what a block would add in each.

    Those amounts leave errors aside. They are by step function, stage, total and block.
    """
    problem, cells, cuts = recount.problem, recount.cells, certificate.cuts
    groups, size = len(problem.budgets), len(cuts) + 1

    def measure(block: FilledBlock) -> Floats:
        places = block.groups * size + cuts.searchsorted(block.seen, "right")
        weights = [mass * factor for factor in (1, *block.stakes.T) for mass in block.mass.T]
        return np.array([sums(places, each, groups * size) for each in weights])

    joint, *staked = recount.expectation(measure).reshape(-1, 2, groups, size)
    masses, slacks = joint.sum(axis=0), []
    shares = np.eye(groups)[..., None] * masses / masses.sum(axis=1, keepdims=True)
    for each in recount.constraints:
        used = each.payoffs[:, cells.open]
        span = np.ptp(recount.at_hull(used) if problem.cases is None else used) or 1.0
        slacks.append(each.payoffs - each.floor + _ROW_ROUNDING * span)

    def added(cell: int, own: Ints) -> Floats:
        paid = np.tensordot(cells.principal[cell], staked[recount.stake_columns[cell]], 1)
        rows = (np.einsum("go,ogb->gb", slack[:, cell], joint) for slack in slacks)
        by_group = np.array([paid - recount.solution.value * masses, *shares, *rows])
        return np.asarray(by_group[:, own].sum(axis=1))

    allowances = [ece_allowance(problem.prior.error_scale, eps) for eps in problem.budgets]
    budgets = problem.budgets + _SHARE_OF_ALLOWANCE * np.array(allowances)
    offered, ends = np.flatnonzero(cells.open), cells.ends[:, cells.open].T
    if problem.blind and groups > 1 and not certificate.one_step:
        offered, corners, _ = cells.priced()  # each allowed prediction has a stage of its own
        ends = corners[:, [0, 0], 1]
    sharing, stages = np.split(np.arange(groups), 1 if problem.blind else groups), list[Stage]()
    amounts = np.array([[added(cell, own) for cell in offered.tolist()] for own in sharing])
    for own, by_stage in zip(sharing, amounts, strict=True):
        runs = RunTable(own, joint[:, own], budgets[own], problem.norm, cells, certificate.one_step)
        for at, (lo, hi) in enumerate(ends):
            stages.append(partial(runs.choices, lo, hi, at == 0, at == len(ends) - 1, by_stage[at]))
    return stages, amounts


def _next_value(values: Floats, gain: float, step: float) -> float:
    """Return a floor on every gain above `gain`. It is higher where values come in steps.

    A rule's value is the sum of what each block adds for each cell that it moves up. The stated
    `step` is trusted only as far as those amounts are really multiples of it.
    """
    if not step or gain == math.inf:
        return gain
    amounts, lowest = np.diff(values, axis=1), float(values[:, 0].sum())
    off = np.abs(amounts - step * np.round(amounts / step)).sum()
    off += VALUE_ROUNDING * (np.abs(amounts).sum() + abs(lowest))
    following = lowest + step * (np.floor((gain - off - lowest) / step) + 1) - off
    return float(np.fmax(gain, following if following < math.inf else gain))


def _run_sums(terms: Floats, starts: Ints, stops: Ints) -> Floats:
    """Sum runs of the last axis. What running totals round off is kept, for the light runs."""
    padded = np.insert(terms, 0, 0, axis=-1)
    running = padded.cumsum(axis=-1)
    lost = (padded - np.diff(running, prepend=0)).cumsum(axis=-1)
    coarse, fine = (x.take(stops, axis=-1) - x.take(starts, axis=-1) for x in (running, lost))
    return np.asarray(coarse + fine)


@dataclass(frozen=True, eq=False)
class RunTable:
    """The runs of the `groups` that share a step function."""

    groups: Ints
    #: The mass by outcome, group and block.
    joint: Floats
    budgets: Floats
    norm: float
    cells: DerivedCells
    one_step: bool

    def choices(self, lo: float, hi: float, first: bool, last: bool, amounts: Floats) -> Choices:
        """Return the runs within the budgets, once for each way to publish them from `lo` to `hi`.

        Those of the `first` stage start at the first cut, and those of the `last` stop at the last.
        """
        starts, stops, masses, truths = self._between(first, last) if first or last else self._every
        ways: Iterable[Floats]
        if len(self.groups) > 1:
            inside = [lo] if lo == hi else [q for q in self.cells.points if lo <= q <= hi]
            ways = (self._errors(masses, q - truths) for q in inside)
        elif self.cells.discrete and lo < hi and not self.one_step:
            ways = [self._divided(lo, hi)[None, starts, stops]]
        else:  # the distance to a range is convex, so dividing a run cannot help
            ways = [self._errors(masses, self._nearest(truths.clip(lo, hi)) - truths)]
        found = []
        for errors in ways:
            kept = np.flatnonzero((errors <= 1).all(axis=0))
            gains = _run_sums(amounts, starts[kept], stops[kept])
            if self.norm < math.inf:
                gains[1 + self.groups] -= errors[:, kept]
            found.append((starts[kept], stops[kept] * (not last), gains))
        starts, stops, gains = map(np.hstack, zip(*found, strict=True))
        return starts, stops, gains

    def _between(self, first: bool, last: bool) -> tuple[Ints, Ints, Floats, Floats]:
        """Return the starts, the stops, and each group's mass and truth. The ends may be fixed."""
        cuts = np.arange(self.joint.shape[-1] + 1)
        allowed = (cuts[:, None] <= cuts) & (cuts[:, None] <= (0 if first else cuts[-1]))
        starts, stops = np.nonzero(allowed & (cuts >= (cuts[-1] if last else 0)))
        zeros, ones = _run_sums(self.joint, starts, stops).clip(0)
        return starts, stops, zeros + ones, ones / np.where(zeros + ones > 0, zeros + ones, 1)

    @cached_property
    def _every(self) -> tuple[Ints, Ints, Floats, Floats]:
        return self._between(first=False, last=False)

    def _errors(self, masses: Floats, misses: Floats) -> Floats:
        """Return the share of each group's budget that runs use, if they miss by so much."""
        distances = np.abs(misses) * (masses > 0) / self.budgets[:, None]
        if self.norm == math.inf:
            return np.asarray(distances)
        shares = masses / self.joint.sum(axis=(0, 2))[:, None]
        return np.asarray((distances * shares ** (1 / self.norm)) ** self.norm)

    def _nearest(self, points: Floats) -> Floats:
        below, above = self.cells.around(points)
        return np.where(above - points < points - below, above, below)

    def _divided(self, lo: float, hi: float) -> Floats:
        """Return the least error of each run, by start and stop, in any number of steps.

        In a best division each step has the allowed prediction that is nearest to its truth.
        Putting steps in front from the highest prediction down keeps the rule non-decreasing.
        """
        starts, stops, masses, (truths,) = self._every
        predictions = self._nearest(truths.clip(lo, hi))
        (errors,) = self._errors(masses, predictions - truths)
        kept = np.flatnonzero((errors <= 1) & (starts < stops))
        kept = kept[np.argsort(-predictions[kept])]
        least = np.where(np.eye(stops[-1] + 1, dtype=bool), 0, np.inf)
        prepend: Callable[..., None] = _prepend_steps
        if len(least) > _SMALL_TABLE:
            from persuade.jit import compiled

            prepend = compiled(prepend)
        prepend(least, starts[kept], stops[kept], errors[kept], self.norm < math.inf)
        return least


def _prepend_steps(least: Floats, starts: Ints, stops: Ints, errors: Floats, summed: bool) -> None:
    """Try each step in turn before the best division so far of whatever follows it."""
    for k, error in enumerate(errors):
        whole, rest = least[starts[k], stops[k] :], least[stops[k], stops[k] :]
        for end in range(len(rest)):
            whole[end] = min(whole[end], error + rest[end] if summed else max(error, rest[end]))


class RivalSearch:
    """Maximise the first total while no other is negative. `prices` has a weight for each.

    A test is a weighting of the totals, and a minimum that a rule must be able to reach by it.
    """

    def __init__(self, stages: list[Stage], amounts: Floats, prices: Floats, scale: float) -> None:
        self._stages, self.prices, self._work = stages, prices, 0
        self._at_start = np.append(0, np.full(amounts.shape[-1], -np.inf))
        sizes = np.abs(amounts).sum(axis=-1).max(axis=(0, 1))
        self._grains = _GRAIN * np.append(scale, sizes[1:].clip(np.finfo(float).tiny))
        self._rounding = _PRICED_ROUNDING * prices[1:] @ sizes[1:]

    def best_above(self, floor: float) -> tuple[float, float]:
        """Return the best value if it is above `floor`, and a bound on the rules left unsearched.

        Either is minus infinity if there is no such rule.
        """
        prices, least, units = self.prices, floor - self._rounding, np.eye(len(self.prices))[1:]
        varied = [prices * (1 + (k - 1) * x) for x in units if x @ prices for k in _MULTIPLES]
        weightings = np.array([prices, *units, *varied])
        minima = np.where(weightings[:, 0] > 0, least, 0)[:, None]
        # The second round's bound is lower, since the first drops runs that break a constraint.
        for _ in range(2):
            bound, held = self._narrow(weightings[: len(prices)], minima[: len(prices)])
            if bound < least:
                return -math.inf, -math.inf
        if not held:
            return -math.inf, bound + self._rounding
        needed, enough = minima - self._reachable(weightings), self._reachable(-units)

        cuts, totals, left_out = np.zeros(1, np.intp), np.zeros((len(prices), 1)), -math.inf
        for stage, listing in reversed(list(enumerate(self._stages))):
            progress.report(f"checking {len(cuts):,} partial rules in cell {stage + 1:,}")
            cuts, totals, skipped = self._extend(cuts, totals, listing(), weightings, needed[stage])
            left_out = max(left_out, least + skipped)
            # Slack beyond what the lower stages could use up does not make a rule better.
            useful = np.vstack([totals[:1], np.minimum(totals[1:], enough[stage][:, cuts])])
            kept = _undominated(cuts, np.round(useful / self._grains[:, None]))
            cuts, totals = cuts[kept], totals[:, kept]
        return float(totals[0, totals[0] > floor].max(initial=-np.inf)), left_out

    def _narrow(self, weightings: Floats, minima: Floats) -> tuple[float, bool]:
        """Drop the runs that fail a test. Return the top priced total, and if the rest are held."""
        below, room = self._reachable(weightings), _MAX_HELD
        above = below[0]
        if below[-1, 0, 0] < minima[0, 0]:
            return -math.inf, True
        for stage, listing in reversed(list(enumerate(self._stages))):
            passing = partial(_passing, listing, weightings, minima - below[stage], above)
            starts, stops, gains = found = passing()
            above = self._best_at(starts, weightings @ gains + above[:, stops])
            room -= gains.size + 2 * len(starts)
            self._stages[stage] = passing if room < 0 else partial(copy, found)
        return float(above[0, 0]), room >= 0

    def _reachable(self, weightings: Floats) -> Floats:
        """Return the most that the stages below each one can earn, by weighting and last cut."""
        tables = [np.tile(self._at_start, (len(weightings), 1))]
        for stage, listing in enumerate(self._stages):
            progress.report(f"counting the runs of cell {stage + 1:,}")
            starts, stops, gains = listing()
            tables.append(self._best_at(stops, tables[-1][:, starts] + weightings @ gains))
        return np.array(tables)

    def _best_at(self, cuts: Ints, values: Floats) -> Floats:
        best = np.full((len(values), len(self._at_start)), -np.inf)
        for line, own in zip(best, values, strict=True):
            np.maximum.at(line, cuts, own)
        return best

    def _extend(
        self, cuts: Ints, totals: Floats, choices: Choices, weightings: Floats, needed: Floats
    ) -> tuple[Ints, Floats, float]:
        """Put each run before each partial rule that begins where it stops. `cuts` must increase.

        Keep those whose weighted totals are what is `needed` at their new cut. Also return the
        largest surplus, in the first weighting, among the pairs that there was no room to try.
        """
        starts, stops, gains = choices
        found, room, skipped = [(cuts[:0], totals[:, :0])], _MAX_TOTALS // len(totals), -math.inf
        for cut in np.intersect1d(cuts, stops).tolist():
            own = np.flatnonzero(stops == cut)
            surplus = weightings @ gains[:, own] - needed[:, starts[own]]
            rules = totals[:, slice(*cuts.searchsorted([cut, cut + 1]))]
            step = max(_CHUNK // (len(own) + len(weightings)), 1)
            for some in np.split(rules, range(step, rules.shape[1], step), axis=1):
                weighted = weightings @ some
                if self._work > MAX_WORK or room < 0:
                    skipped = max(skipped, float(weighted[0].max() + surplus[0].max()))
                    continue
                rule, run = (weighted[0][:, None] >= -surplus[0]).nonzero()
                for line in range(1, len(weightings)):
                    passed = weighted[line, rule] >= -surplus[line, run]
                    rule, run = rule[passed], run[passed]
                found.append((starts[own[run]], some[:, rule] + gains[:, own[run]]))
                self._work += some.shape[1] * len(own) + 100 * len(rule)
                room -= len(rule)
        new_cuts, new_totals = zip(*found, strict=True)
        return np.concatenate(new_cuts), np.hstack(new_totals), skipped if skipped >= 0 else -np.inf


def _passing(listing: Stage, weightings: Floats, needed: Floats, above: Floats) -> Choices:
    """Return the runs that earn what is `needed` at their start, with the best that is `above`."""
    starts, stops, gains = listing()
    kept = (weightings @ gains + above[:, stops] >= needed[:, starts]).all(axis=0)
    return starts[kept], stops[kept], gains[:, kept]


def _undominated(cuts: Ints, totals: Floats) -> Ints:
    """Return the partial rules that no other at their cut matches, in order of cut."""
    order, kept = np.lexsort((*-totals[::-1], cuts)), []
    for group in np.split(order, np.flatnonzero(np.diff(cuts[order])) + 1):
        # Values fall along the group, so only an earlier rule can dominate a later one.
        own, beaten = totals[:, group], np.zeros(len(group), dtype=bool)
        for line in own[1:]:
            record = np.maximum.accumulate(line)
            holder = record.searchsorted(record)
            beaten |= (holder < np.arange(len(group))) & (own[:, holder] >= own).all(axis=0)
        kept.append(group[~beaten])
    return np.concatenate(kept)

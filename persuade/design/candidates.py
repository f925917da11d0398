"""The rules among which `fit` chooses, and how each does on some rows.

They are optima of one problem, with room left under its *limits*: each group's budget, and then
the bound of each constraint's row. The *figures* are what those limit.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Bools, Floats, Ints
from persuade.data.labels import Labels
from persuade.design.solve import solve_problem
from persuade.errors import InfeasibleError, PersuadeError, SolverError
from persuade.model.cases import Cases, as_rows
from persuade.model.cells import Cells
from persuade.model.constraints import Row
from persuade.model.form import ScoredRows
from persuade.model.joint import Responses, outcome_counts, reachable
from persuade.model.prior import Prior
from persuade.model.problem import Problem, checked_problem
from persuade.model.solution import Solution
from persuade.model.utilities import Preferences
from persuade.stats.betting import ConditionalMean, sum_upper_bound

#: A cap on a difference keeps this share of its size, since few rules have no difference at all.
_LEAST_TOLERANCE = 0.1

#: A second prediction for an action can cancel the first one's error in sample, but adds noise of
#: its own. It pays on new rows if that error is over this many standard errors.
_WORTH_DIVIDING = 1.5
#: An action that is divided may then use this many evenly spaced predictions, besides the first.
_DIVISIONS = 8

#: How many other samples are imagined, to find how far a figure could be from the population's.
_DRAWS = 4000
#: An outcome that is rare in the rows may be less rare in the population. So the variance counts
#: this many more rows of each outcome at each prediction, as the Agresti-Coull interval does.
_ADDED_ROWS = 2


@dataclass(frozen=True, eq=False)
class Request:
    """The arguments of `fit` that it passes on to `solve`."""

    utilities: Preferences
    eps: Any
    norm: Any
    limits: Mapping[str, Any]
    tol: float
    among_optima: str

    def problem(self, rows: ScoredRows) -> Problem:
        """Return the checked problem for some rows."""
        problem = checked_problem(_prior(rows), self.utilities, self.eps, self.norm, **self.limits)
        # No rows can show a chance to be less than this, by Laplace's rule of succession.
        least = min(1 / (len(rows) + 2), min(problem.budgets) / 10)
        return replace(problem, clip=max(problem.clip, least)) if problem.clip else problem

    def solve(self, problem: Problem, diagnose: bool = False) -> Solution:
        """Solve one of its problems. Only with `diagnose` is time spent on why that fails."""
        options: Any = {"tol": self.tol, "among_optima": self.among_optima, "diagnose": diagnose}
        return solve_problem(problem, **options)


def _prior(rows: ScoredRows) -> Prior | Cases:
    """Return what the rows say of the true probabilities."""
    form, outcomes, groups = rows.form, rows.outcomes, None
    if form.is_one_number:
        return Prior.from_scores(rows.x, outcomes, rows.weights)
    if rows.codes is not None:
        groups = Labels(rows.codes, np.fromiter(form.group_names, object))
    cases = Cases.from_scores(rows.x, outcomes, rows.weights, rows.stakes, groups)
    names = {"outcome_names": form.outcome_names, "stake_names": form.stake_names}
    return cases.changed(cases.block, **names)


class Candidates:
    """The optima for some rows, at limits that are tightened."""

    def __init__(self, request: Request, rows: ScoredRows) -> None:
        self.problem = problem = request.problem(rows)
        for each in problem.constraints:
            if each.sense == "==" or (len(each.sides) > 1 and each.bound == 0):
                raise PersuadeError(
                    f"no sample can promise that {each} holds exactly on new cases. Give it a"
                    " tolerance, as in abs(rate(...) - rate(...)) <= 0.02"
                )
        self.limits = np.array([*problem.budgets, *(row.bound for row in problem.rows)])
        self._size, self._solve = len(rows), request.solve
        self._solved: dict[Any, Solution | None] = {}

    @cached_property
    def loosest(self) -> Solution:
        """The optimum with no room left. It raises if there is none, and says what would do."""
        with suppress(InfeasibleError, SolverError):
            return self._with_few_predictions(self.problem)
        return self._solve(self.problem, diagnose=True)

    def leaving(self, room: Floats) -> Solution | None:
        """Return the optimum that leaves so much `room` under each limit, if there is one."""
        if not room.any():
            return self.loosest
        problem, count = self.problem, len(self.problem.budgets)
        owners = (problem.constraints[row.constraint] for row in problem.rows)
        most = [(1 - _LEAST_TOLERANCE) * x.bound if len(x.sides) > 1 else math.inf for x in owners]
        margins = tuple(np.minimum(room[count:], most).tolist())
        # Budgets are printed, so they are rounded to a few digits.
        rounded = [float(f"{x:.4g}") for x in (self.limits - room)[:count].round(12).clip(0)]
        budgets = tuple(np.minimum(rounded, problem.budgets).tolist())
        if (budgets, margins) not in self._solved:
            each = budgets if problem.prior.group_names else ()
            tight = replace(problem, eps=max(budgets), group_eps=each, constraint_margins=margins)
            # If only every allowed prediction could meet the limits as asked, so it is here.
            solve = self._solve if self.loosest.problem is problem else self._with_few_predictions
            self._solved[budgets, margins] = None
            with suppress(InfeasibleError, SolverError):
                self._solved[budgets, margins] = solve(tight)
        return self._solved[budgets, margins]

    def nearest(self, room: Floats, feasible: Floats) -> tuple[Solution, Floats]:
        """Return the optimum with `room`, or else with a room nearer to one that is `feasible`."""
        for share in (1, 0.95, 0.85, 0.7, 0.4, 0):
            if solution := self.leaving(between := feasible + share * (room - feasible)):
                break
        assert solution is not None
        return solution, between

    def like(self, solution: Solution, rows: ScoredRows) -> Solution:
        """Return what the limits of one of these solutions would give on other rows, or raise."""
        prior: Any = _prior(rows)
        if self.problem.blind and not self.problem.monotone:  # which would cut the rows itself
            prior = prior.blinded()
        same = replace(solution.problem, prior=prior, predictions=self.problem.predictions)
        return self._with_few_predictions(same)

    def _with_few_predictions(self, problem: Problem) -> Solution:
        """Solve with one prediction for each action, unless more would pay on new rows.

        Which ones to allow is learnt from the optimum that may publish any number. Groups that
        share their predictions have no such optimum, and learn from the best monotone rule.
        """
        listed = problem.decimals is not None or problem.predictions is not None
        given = problem.utilities.cells if listed and problem.prior.scalar else None
        if given is None or given.agent is None:
            return self._solve(problem)
        if problem.monotone or problem.blind:
            steps = self._solve(replace(problem, monotone=True, one_step=True))
            if problem.monotone:
                return steps
            return self._solve(replace(problem, predictions=steps.predictor.predictions))
        cells = replace(problem, prior=Prior([0.5]), group_eps=()).cells
        gaps = np.append(cells.lo - given.lo[cells.origin], given.hi[cells.origin] - cells.hi)
        at_threshold = np.append(given.lo[cells.origin] > 0, given.hi[cells.origin] < 1)
        margin = float(gaps[at_threshold].min()) if at_threshold.any() else 0.0
        guide = self._solve(replace(problem, decimals=None, predictions=None, margin=margin))
        return self._solve(replace(problem, predictions=self._shortlist(guide, cells)))

    def _shortlist(self, guide: Solution, cells: Cells) -> Floats:
        """Return the few predictions of `cells` that can do the work of those of `guide`."""
        origins, listed = guide.problem.cells.origin[guide.cell_indices], []
        for cell, origin in enumerate(cells.origin):
            own, at = origins == origin, np.array([cell])
            masses, q = guide.predictor.masses[own], guide.predictor.predictions[own]
            listed.append(rounded := cells.nearest(at, q))
            noise = np.sqrt(masses * rounded * (1 - rounded) / self._size).sum()
            if masses @ np.abs(rounded - q) > _WORTH_DIVIDING * noise:
                spread = np.linspace(cells.lo[cell], cells.hi[cell], _DIVISIONS)
                listed.append(cells.nearest(at, spread))
        return check.frozen(np.unique(np.concatenate(listed)))


class Tally:
    """Rows counted by what a solution publishes for them, with each lottery averaged over.

    A *line* is a group and a prediction that it can get. `counts` has the weight of each line and
    outcome.
    """

    def __init__(self, solution: Solution, rows: ScoredRows) -> None:
        self.solution, self.rows = solution, rows
        predictor, problem = solution.predictor, solution.problem
        used = [reachable(predictor, code) for code in range(len(problem.budgets))]
        self.groups = np.arange(len(used)).repeat([len(each) for each in used])
        self.signals = np.concatenate(used)
        self.predictions = as_rows("predictions", predictor.predictions)[self.signals]
        self._lines_of_groups = [self.groups == code for code in range(len(used))]
        self._origins: Ints = problem.cells.origin[solution.cell_indices]

        # Each row is listed once for each prediction that it may get, with the chance of that.
        lottery, shape = predictor.lottery, self.predictions.shape
        self._cases, entries = lottery.entries(predictor.form.locate(predictor.rule, rows))
        self._chances = lottery.shares[entries]
        lines = np.zeros((len(used), len(predictor.actions)), np.intp)
        lines[self.groups, self.signals] = np.arange(len(self.signals))
        codes = 0 if rows.codes is None else rows.codes[self._cases]
        self._lines = lines[codes, lottery.signals[entries]]
        self._cells = self._lines * shape[1] + rows.outcomes[self._cases]
        masses = rows.masses[self._cases] * self._chances
        self.counts = check.sums(self._cells, masses, math.prod(shape)).reshape(shape)

    def upper_bounds(self, risk: float, near: Floats) -> Floats:
        """Bound each figure of the population, from rows that the solution does not depend on.

        Each bound fails with a chance of at most `risk`. An ECE's is sharpest if it is `near`.
        """
        predictor, problem, bounds = self.solution.predictor, self.solution.problem, []
        for own, limit in zip(self._lines_of_groups, near, strict=False):
            counts = outcome_counts(predictor, self.counts[own], self.signals[own])
            bounds.append(counts.ece_upper_bound(problem.norm, risk, limit))
        expected = predictor.joint[self.signals]
        for row in problem.rows:
            bounds.append(sum_upper_bound(self._means(row), self.counts, expected, risk))
        return np.array(bounds)

    @cached_property
    def figures(self) -> Floats:
        """The figures of these rows."""
        return np.asarray(self.figures_after(np.zeros((1, *self.counts.shape)))[0])

    def figures_after(self, changes: Floats) -> Floats:
        """Return a row of figures for each of some small `changes` of counts, to first order."""
        figures = [self._ece(own, changes[:, own]) for own in self._lines_of_groups]
        for row in self.solution.problem.rows:
            figure = np.zeros(len(changes))
            for payoffs, given in self._means(row):
                total = self.counts[given].sum()
                mean = self.counts[given] @ payoffs[given] / total
                figure += mean + changes[:, given] @ (payoffs[given] - mean) / total
            figures.append(figure)
        return np.column_stack(figures)

    @cached_property
    def noise(self) -> Floats:
        """Draws of how far the population's shares could be from `counts`, by line and outcome.

        They are normal, with the covariance of the clusters' own counts. If a few clusters make up
        most of that, it is itself uncertain, and the draws are widened into Student's t.
        """
        from scipy.sparse import csr_array

        rows, size = self.rows, self.counts.size
        shares = check.sums(rows.units, rows.masses) / rows.masses.sum()
        units = rows.units[self._cases]
        # A large cluster pulls the mean towards itself, which hides some of its own error.
        masses = rows.masses[self._cases] * self._chances / np.maximum(1 - shares[units], 0.5)
        by_unit = csr_array((masses, (units, self._cells)), (len(shares), size))
        likeliest = np.zeros(len(self.signals))
        np.maximum.at(likeliest, self._lines, self._chances)
        added = _ADDED_ROWS * np.mean(rows.masses**2) * likeliest.repeat(len(self.counts.T)) ** 2
        variances, axes = np.linalg.eigh((by_unit.T @ by_unit).toarray() + np.diag(added))
        root = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T

        rng = np.random.default_rng(0)
        freedom = max(check.effective_count(shares**2) - 1, 2)  # Satterthwaite's
        widths = np.sqrt(freedom / rng.chisquare(freedom, (_DRAWS // 2, 1)))
        draws = widths * rng.standard_normal((_DRAWS // 2, size)) @ root
        return np.vstack([draws, -draws]).reshape(_DRAWS, *self.counts.shape)

    def gathered(self, other: Tally, amounts: Floats) -> Floats:
        """Add up `amounts`, given for the lines of another rule, at the nearest lines of this."""
        ours, theirs = self._origins[self.signals], other._origins[other.signals]
        distances = np.abs(other.predictions[:, None] - self.predictions).sum(axis=2)
        # Two predictions are at most 2 apart, so the group counts first and then the action.
        distances += 4 * (theirs[:, None] != ours) + 8 * (other.groups[:, None] != self.groups)
        totals = np.zeros_like(self.counts)
        np.add.at(totals, distances.argmin(axis=1), amounts)
        return totals

    def _ece(self, own: Bools, changes: Floats) -> Floats:
        """Return one group's ECE after each of the `changes` to the counts of its `own` lines."""
        counts, norm = self.counts[own], self.solution.problem.norm
        total, masses = counts.sum(), counts.sum(axis=1)
        changed = counts + changes - counts * changes.sum(axis=(1, 2), keepdims=True) / total
        misses = changed - changed.sum(axis=2, keepdims=True) * self.predictions[own]
        errors = np.abs(misses).sum(axis=2)[:, masses > 0] / 2 / masses[masses > 0]
        unit = errors.max(axis=1, keepdims=True).clip(1e-300)  # so that no power underflows
        terms = errors / unit * (masses[masses > 0] / total) ** (1 / norm)
        return np.asarray(np.minimum(unit[:, 0] * np.linalg.norm(terms, norm, axis=1), 1))

    def _means(self, row: Row) -> list[ConditionalMean]:
        """Return the terms of a constraint's row, by line and outcome."""
        problem, q = self.solution.problem, self.solution.predictor.predictions
        shape = len(problem.budgets), len(q), len(self.counts.T)
        lines = self.groups, self.signals
        means = Responses.in_cells(problem.utilities, self._origins, q).means(row, 1, shape)
        return [ConditionalMean(payoffs[lines], given[lines]) for payoffs, given in means]

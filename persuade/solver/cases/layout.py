"""A problem of cases as features and signals, and where in its cell each signal is published."""

from __future__ import annotations

import math

import numpy as np

from persuade.checks import Bools, Floats, Ints, distances
from persuade.errors import SolverError
from persuade.model.cells import Polytopes
from persuade.model.payoff_scale import scale_of_cases
from persuade.model.problem import CompiledProblem, Payoff, ece_allowance
from persuade.model.utilities import Utilities
from persuade.rounding import SLACK
from persuade.solver.highs import LinearProgram
from persuade.solver.method import PayoffScale
from persuade.tolerances import FLOAT32_GUARD, FLOAT32_MOVE

#: The unit of payoff is this share of the payoff scale, so that a smaller scale still suits it.
UNIT_SHARE = 1 / 8
#: Units that are off by this factor are chosen again, since HiGHS's tolerances are absolute.
UNSUITABLE = 1e3
#: An outcome's unit is at least this share of the unit of error, which keeps the entries of its
#: row within what HiGHS can tell apart.
_LEAST_OUTCOME_UNIT = 1e-4
#: Each cell's value is raised by its own share of about this size, some hundreds of roundings.
_TIE_STEP = 2.0**-43
#: Its multiples fall far apart modulo 1, so no two cells get nearly the same step.
_GOLDEN_RATIO = (5**0.5 - 1) / 2
#: HiGHS's tolerance is absolute, so probabilities are multiplied by this power of two.
_MAGNIFY = 1024.0
#: A truth that is no further than this outside its cell is on its boundary.
_ON_BOUNDARY = 1e-14
#: An action must lead by this even where the payoffs that count are all 0.
_LEAST_LEAD = 1e-30
#: A lead that HiGHS is asked for is this much more than is needed, to allow for its errors.
_SPARE = 1.01


class CaseLayout:
    """The features, signals and budgets of a problem. Every payoff is linear in the features.

    A budget's *scope* is the groups that share it, and so share their signals. It is one group, or
    all of them. Each scope has a signal for each cell.
    """

    def __init__(self, problem: CompiledProblem) -> None:
        cases, utilities, cells = problem.request.cases, problem.request.utilities, problem.cells
        assert cases is not None
        self.problem, self.cases, self.cells = problem, cases, cells
        self._clip = problem.request.clip
        self.maximum_norm, self.outcomes = problem.norm == math.inf, cases.outcome_count
        #: What `CaseBlock.features` needs.
        self.principal = utilities.principal if isinstance(utilities, Utilities) else np.empty(0)
        stakes = self.outcomes if cases.stake_columns == 1 else cases.stake_columns
        self.features, self.groups = self.outcomes + stakes, len(cases.moments)
        #: A cell's predictions are the mixtures of its `corners` that make no `faces` negative.
        if isinstance(cells, Polytopes):
            self.corners, self.faces = cells.corners, cells.faces
        else:
            ends = np.column_stack([cells.lo, cells.hi])
            self.corners = np.stack([1 - ends, ends], axis=2)
            self.faces = np.empty((len(cells), 0, 2))
        #: Whether each cell is one prediction.
        self.discrete = bool((self.corners == self.corners[:, :1]).all())

        groups = [budget.group for budget in problem.budgets]
        self.scope_of_group = np.arange(self.groups) * (None not in groups)
        self.scope_masses = np.bincount(self.scope_of_group, cases.group_masses)
        #: The name of each scope's budget. A scope that has none may err as it likes.
        self.budget_names = {g or 0: c.name for g, c in zip(groups, problem.budgets, strict=True)}
        self.eps = np.ones(len(self.scope_masses))
        self.eps[list(self.budget_names)] = [min(c.bound, 1.0) for c in problem.budgets]

        self.error_unit = min(1.0, cases.error_scale + problem.eps) or 1.0
        means = cases.moments.sum(axis=0)
        self.outcome_units = np.clip(means + problem.eps, _LEAST_OUTCOME_UNIT * self.error_unit, 1)

    def linear(self, payoff: Payoff) -> Floats:
        """Return a payoff's coefficient for each group, cell and feature."""
        table = np.zeros((self.groups, len(self.cells), self.features))
        if not (payoff.staked and self.cases.stake_columns):
            table[..., : self.outcomes] = payoff.table
        elif self.cases.stake_columns == 1:
            table[..., self.outcomes :] = payoff.table
        else:
            utilities = self.problem.request.utilities
            assert isinstance(utilities, Utilities)
            actions = utilities.cell_actions[self.cells.origin]
            table[:, np.arange(len(actions)), self.outcomes + actions] = 1
        return table

    def scale_for(self, sums: Floats) -> PayoffScale:
        """Return the value and the unit of payoff, given the features' sums by group and cell."""
        table = self.linear(self.problem.objective)
        for_all = np.einsum("gcf,gf->gc", table, sums.sum(axis=1))
        sizes = np.einsum("gcf,gf->c", np.abs(table), np.abs(sums).sum(axis=1))
        masses = sums[..., : self.outcomes].sum(axis=(0, 2))
        payoffs = (table * sums).sum(axis=(0, 2))
        scale = scale_of_cases(for_all.sum(axis=0), sizes, np.arange(len(masses)), masses, payoffs)
        if self.problem.objective.table.ndim == 3:
            # A constraint that is maximised can pay one group what it costs another.
            scale = max(scale, float(np.ptp(for_all, axis=1).sum()))
        return PayoffScale(float(payoffs.sum()), UNIT_SHARE * scale)

    def untied(self, coefficients: Floats, sizes: Floats) -> Floats:
        """Raise each cell's value slightly, given the typical `sizes` of the features.

        Duals make some cases exactly indifferent. Rounding must not decide where those go, because
        the predictor and the verifier repeat the test with arithmetic of their own.
        """
        steps = _TIE_STEP * (1 + np.arange(1, coefficients.shape[1] + 1) * _GOLDEN_RATIO % 1)
        raised = coefficients.copy()
        raised[..., : self.outcomes] += (steps * (np.abs(coefficients) @ sizes))[..., None]
        return raised

    def honest(self) -> Floats:
        """Return coefficients under which each case's best cell is the one nearest to its truth."""
        table = self.cells.agent
        if table is None or self.discrete:
            points = self.corners[:, 0]
            table = points - (points**2).sum(axis=1, keepdims=True) / 2  # the quadratic score
        sizes = np.append(self.outcome_units, np.zeros(self.features - self.outcomes))
        return self.untied(self.linear(Payoff(table - table.max(axis=0))), sizes)

    def nearest(self, cell: Ints, truths: Floats) -> Floats:
        """Return the row of probabilities in each `cell` that is nearest to each of `truths`."""
        if self.discrete:
            return np.asarray(self.corners[cell, 0])
        if self.outcomes == 2:
            ones = self.cells.nearest(cell, truths[:, 1])
            return np.column_stack([1 - ones, ones])
        faces, predictions = self._normals(cell), truths.copy()
        outside = _leads(faces, truths).min(axis=1) < -_ON_BOUNDARY
        if (outside := outside | (truths.min(axis=1) < self._clip)).any():
            no_leads = np.zeros(faces[outside].shape[:2])
            predictions[outside] = self._projected(faces[outside], truths[outside], no_leads, 1.0)
        return predictions

    def moments(self, sums: Floats) -> Floats:
        """Return the mass by scope, cell and outcome, from the features' sums by group and cell."""
        moments = sums[..., : self.outcomes]
        return moments.sum(axis=0, keepdims=True) if len(self.eps) == 1 else moments

    def errors(self, moments: Floats) -> Floats:
        """Return the least error of each signal, by scope and cell."""
        masses = moments.sum(axis=2)
        scope, cell = masses.nonzero()
        truths, errors = moments[scope, cell] / masses[scope, cell, None], np.zeros(masses.shape)
        errors[scope, cell] = distances(self.nearest(cell, truths), truths)
        return errors

    def clear_of_ties(self, cell: Ints, truths: Floats) -> tuple[Floats, Bools]:
        """Return each signal's prediction, and whether it is on a tie that it could not leave.

        With two outcomes, a prediction is one number.
        """
        cells, predictions = self.cells, self.nearest(cell, truths)
        if self.outcomes == 2:
            # Cells that have the same ends belong to actions that the agent cannot tell apart.
            twin = np.append(False, (np.diff(cells.lo) == 0) & (np.diff(cells.hi) == 0))
            tied = (cells.safe_lo > cells.safe_hi) | twin
            return cells.clear_of_ties(cell, predictions[:, 1]), tied[cell]
        if self.discrete:  # a prediction on a tie has no cell
            return predictions, np.zeros(len(cell), bool)
        assert cells.agent is not None
        faces, normals, sizes = self.faces[cell], self._normals(cell), np.abs(cells.agent)
        # Twice what a sum of products can be off by, on both sides of a comparison.
        noise = self.outcomes * SLACK * (sizes[cell, None] + sizes) + _LEAST_LEAD
        in_float64 = faces - noise * faces.any(axis=2, keepdims=True)
        in_float32 = in_float64 - FLOAT32_GUARD / 2 * np.abs(faces)
        if (short := _leads(in_float32, predictions).min(axis=1) < 0).any():
            own, points = normals[short], predictions[short]
            leads = _SPARE * FLOAT32_GUARD / 2 * _leads(np.abs(own), points)
            predictions[short] = self._projected(own, points, leads, FLOAT32_MOVE / 2)
        # HiGHS cannot see the tiny leads that rare outcomes need. A cell that is too thin for
        # float32 may still have room for float64.
        allowance = ece_allowance(self.cases.error_scale, self.eps.min())
        for safe, limit in ((in_float32, FLOAT32_MOVE / 2), (in_float64, allowance / 2)):
            if (short := _leads(safe, predictions).min(axis=1) < 0).any():
                centres = _centres(normals[short]) @ self.corners[0]
                predictions[short] = _moved_in(safe[short], predictions[short], centres, limit)
        stored = np.array([predictions, predictions.astype(np.float32)])
        return predictions, ((stored @ cells.agent.T).argmax(axis=2) != cell).any(axis=0)

    def _normals(self, cell: Ints) -> Floats:
        sizes = np.abs(self.faces[cell]).max(axis=2, keepdims=True)
        return np.asarray(self.faces[cell] / np.where(sizes > 0, sizes, 1))

    def _projected(self, faces: Floats, points: Floats, leads: Floats, limit: float) -> Floats:
        """Return the points inside the faces that are nearest in L1, by moves up and down.

        Each point also clears its faces by its `leads`, if that moves it at most `limit` further.
        """
        signals, count = points.shape
        each, total = np.tile(np.eye(count), (signals, 1, 1)), np.ones((signals, 1, count))
        up = np.concatenate([each, faces, total], axis=1)
        # The last variable gives up the leads, at the cost of a move of `limit`.
        waived = np.column_stack([np.zeros_like(points), leads, np.zeros(signals)])
        slack = np.column_stack([points - self._clip, _leads(faces, points), np.zeros(signals)])
        matrices = np.concatenate([up, -up, waived[..., None] / (2 * limit)], axis=2)
        moves = _solve_each(matrices, waived - slack, -np.ones(2 * count + 1))
        moved = np.maximum(points + moves[:, :count] - moves[:, count:-1], self._clip)
        return np.asarray(moved / moved.sum(axis=1, keepdims=True))


def _moved_in(faces: Floats, points: Floats, centres: Floats, limit: float) -> Floats:
    """Move points towards the centres until they are inside every face, unless that is far."""
    here, there = _leads(faces, points), _leads(faces, centres)
    with np.errstate(divide="ignore", invalid="ignore"):
        needed = np.where(there > 0, here / (here - there), np.inf)
        steps = np.where(here < 0, needed, 0).max(axis=1)
        near = steps * np.abs(centres - points).sum(axis=1) / 2 <= limit
    return points + np.where(near, steps, 0)[:, None] * (centres - points)


def _leads(faces: Floats, points: Floats) -> Floats:
    return np.asarray((faces @ points[..., None])[..., 0])


def _centres(faces: Floats) -> Floats:
    """Return the point in each cell whose least lead is the greatest."""
    signals, _, count = faces.shape
    # The last variable is that lead plus 1, which is never negative.
    rivals = np.asarray(faces.any(axis=2, keepdims=True), np.float64)
    matrix = np.concatenate([faces, -rivals], axis=2)
    total = np.broadcast_to(np.append(np.ones(count), 0), (signals, 1, count + 1))
    lower = np.column_stack([-rivals[..., 0], np.ones(signals)])
    points = _solve_each(np.concatenate([matrix, total], axis=1), lower, np.eye(count + 1)[-1])
    return np.asarray(np.maximum(points[:, :count], 0))


def _solve_each(matrices: Floats, lower: Floats, costs: Floats) -> Floats:
    """Maximise ``costs @ x`` with ``matrix @ x >= lower`` and the last row equal, for each."""
    signals, height, width = matrices.shape
    upper = np.full(lower.shape, np.inf)
    upper[:, -1] = lower[:, -1]
    program = LinearProgram()
    rows = program.add_rows(_MAGNIFY * lower.ravel(), _MAGNIFY * upper.ravel())
    rows = rows.reshape(signals, 1, height).repeat(width, axis=1).ravel()
    lengths = np.full(signals * width, height)
    program.add_columns(np.tile(costs, signals), lengths, rows, matrices.transpose(0, 2, 1).ravel())
    if (result := program.solve()) is None:
        raise SolverError("HiGHS used an action that is never best; the scales are too far apart")
    return np.asarray(result[0].reshape(signals, width) / _MAGNIFY)

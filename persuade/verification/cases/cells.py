"""The verifier's own cells for `Cases`: ranges for two outcomes, and polytopes for more."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from persuade.checks import Bools, Floats, Ints
from persuade.model.cases.table import Cases
from persuade.model.prior import Prior
from persuade.model.problem import Problem
from persuade.model.utilities import Utilities
from persuade.verification.agent import merged_payoffs
from persuade.verification.cells import problem_cells

#: How far outside a face a prediction may be, as a share of the face's payoffs.
_ON_FACE = 1e-12
#: In a cell that is thinner than this, leaving a tie can take more error than rounding allows.
_THIN = 1e-5


class CaseCells(ABC):
    """The sets of predictions over which payoffs are fixed, in the order of a certificate."""

    principal: Floats
    agent: Floats | None
    #: The action of each cell, if there is a single agent.
    action: Ints | None
    #: How many faces of each cell a certificate prices.
    face_count: int

    @abstractmethod
    def usage(self, action: str) -> Floats:
        """Return the share of agents that take `action` in each cell."""

    @abstractmethod
    def locate(self, rows: Floats, labels: tuple[str, ...]) -> Ints:
        """Return the cell that each prediction is meant to be in."""

    @abstractmethod
    def outside(self, cell: Ints, rows: Floats) -> Floats:
        """Return how far each prediction is from being allowed in its cell, beyond rounding."""

    @abstractmethod
    def misnamed(self, cell: Ints, rows: Floats, labels: tuple[str, ...]) -> tuple[Bools, Bools]:
        """Return where the agent does not do as labelled, and where only a tie is to blame."""

    @abstractmethod
    def least(self, prices: Floats, face_prices: Floats) -> Floats:
        """Return a floor on ``prices[group, cell] @ q`` over the predictions q in each cell."""


def case_cells(problem: Problem, cases: Cases) -> CaseCells:
    """Return the cells of a problem, within its limits on predictions."""
    if cases.outcome_count == 2:
        return RangeCells(problem, cases)
    assert isinstance(problem.utilities, Utilities)
    return PolytopeCells(problem.utilities, problem.margin)


class RangeCells(CaseCells):
    """The open cells of the binary verifier, or one for each allowed prediction in them."""

    face_count = 0

    def __init__(self, problem: Problem, cases: Cases) -> None:
        binary = replace(problem, prior=Prior([cases.error_scale]), eps=min(problem.budgets))
        self._cells = cells = problem_cells(binary)
        self._origin = np.flatnonzero(cells.open)
        self._ends = cells.ends[:, self._origin]
        if cells.discrete:
            points = cells.listed
            if points is None:
                points = np.arange(10 ** (cells.decimals or 0) + 1) / 10 ** (cells.decimals or 0)
            point, cell = np.nonzero(
                (self._ends[0] <= points[:, None]) & (points[:, None] <= self._ends[1])
            )
            self._origin, self._ends = self._origin[cell], np.array([points[point]] * 2)
        self.principal = cells.principal[self._origin]
        self.agent = None if cells.agent is None else cells.agent[self._origin]
        self.action = None if cells.choices is None else cells.choices[0][self._origin]

    def usage(self, action: str) -> Floats:
        """Return the share of agents that take `action` in each cell."""
        return self._cells.usage(action)[self._origin]

    def locate(self, rows: Floats, labels: tuple[str, ...]) -> Ints:
        """Return the nearest cell among those where the labelled action is taken."""
        q, origin = rows[:, 1:], self._cells.locate(rows[:, 1], labels)
        distance = np.maximum(self._ends[0] - q, q - self._ends[1])
        return np.asarray(
            np.where(self._origin == origin[:, None], distance, np.inf).argmin(axis=1)
        )

    def outside(self, cell: Ints, rows: Floats) -> Floats:
        """Return how far each prediction is from being allowed in its cell, beyond rounding."""
        return self._cells.outside(self._origin[cell], rows[:, 1])

    def misnamed(self, cell: Ints, rows: Floats, labels: tuple[str, ...]) -> tuple[Bools, Bools]:
        """Return where the agent does not do as labelled, and where only a tie is to blame."""
        cells, origin = self._cells, self._origin[cell]
        wrong = np.array([a != b for a, b in zip(cells.labels(origin), labels, strict=True)])
        if cells.choices is None:
            (lo, hi), digit = cells.safe[:, origin], cells.rounding[:, origin] / 2
            exact = cells.safe[:, origin] == cells.ends[:, origin]
            room = np.where(exact, 2 * digit, digit)
            return wrong | (rows[:, 1] < lo - room[0]) | (rows[:, 1] > hi + room[1]), wrong & False
        actions, payoffs = cells.choices
        taken = (rows @ payoffs.T).argmax(axis=1)
        differs = taken != actions[origin]
        tied = differs & (
            ~cells.separable[origin] | (payoffs[taken] == payoffs[actions[origin]]).all(axis=1)
        )
        return wrong | (differs & ~tied), tied

    def least(self, prices: Floats, face_prices: Floats) -> Floats:
        """Return the price at the cheaper end of each cell."""
        at_ends = [prices[..., 0] * (1 - q) + prices[..., 1] * q for q in self._ends]
        return np.asarray(np.minimum(*at_ends))


class PolytopeCells(CaseCells):
    """A cell for each action, but for one that repeats an earlier action for both parties."""

    def __init__(self, utilities: Utilities, margin: float) -> None:
        payoffs, seen = merged_payoffs(utilities.agent), dict[tuple[float, ...], int]()
        for action, row in enumerate(np.hstack([payoffs, utilities.principal]).tolist()):
            seen.setdefault(tuple(row), action)
        self.action = actions = np.array(list(seen.values()))
        self.principal, self.agent = utilities.principal[actions], utilities.agent[actions]
        self._names = [utilities.actions[action] for action in actions]
        self.face_count = len(actions)
        self._leads = leads = payoffs[actions][:, None] - payoffs[actions][None]
        lowest, highest = leads.min(axis=2, keepdims=True), leads.max(axis=2, keepdims=True)
        # An action that is worse under every outcome has no tie to keep a margin from.
        self._faces = np.where(lowest > 0, 0, leads - margin * (highest - lowest))

    def usage(self, action: str) -> Floats:
        """Return 1 for the cell of `action`, and 0 for the others."""
        return np.array([float(name == action) for name in self._names])

    def locate(self, rows: Floats, labels: tuple[str, ...]) -> Ints:
        """Return the cell of each label, or the first for a label that is no action."""
        return np.array([self.usage(label).argmax() for label in labels])

    def outside(self, cell: Ints, rows: Floats) -> Floats:
        """Return by how much the action trails another, as a share of their difference."""
        faces = self._faces[cell]
        sizes = np.abs(faces).max(axis=2)
        trails = -np.einsum("sfk,sk->sf", faces, rows) / np.where(sizes > 0, sizes, 1)
        return np.asarray(trails.max(axis=1) - _ON_FACE)

    def misnamed(self, cell: Ints, rows: Floats, labels: tuple[str, ...]) -> tuple[Bools, Bools]:
        """Return where the agent does not do as labelled, and where only a tie is to blame."""
        assert self.agent is not None
        taken = (rows @ self.agent.T).argmax(axis=1)
        differs = np.array(
            [self._names[t] != label for t, label in zip(taken, labels, strict=True)]
        )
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

    def least(self, prices: Floats, face_prices: Floats) -> Floats:
        """Return the floor that weak duality gives, with these multipliers on the faces."""
        relaxed = prices - np.einsum("gcf,cfk->gck", np.maximum(face_prices, 0), self._faces)
        return np.asarray(relaxed.min(axis=2))

"""A solution in fractions, proved optimal in rational arithmetic.

The program's variables are a table with a column for each cell. A row for each state has the mass
that it sends there, and a last row has the cell's mass times its error, which norm 1 adds up. The
float solution only says where the simplex method starts, and which of several optima to prefer.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError
from persuade.model.constraints import Row
from persuade.model.predictor import Predictor
from persuade.model.prior import as_prior
from persuade.model.problem import Problem
from persuade.model.utilities import Population, Utilities
from persuade.rounding import SLACK
from persuade.text import Printable, Summary
from persuade.tolerances import FLOAT32_MOVE

#: The time grows with the square of the states, because the denominators grow too.
MAX_EXACT_STATES = 200
MAX_EXACT_VARIABLES = 2000
#: Under the maximum norm, how many optima are tried for one that settles the shadow price.
_SLOPE_ROUNDS = 5
_ZERO = Fraction(0)
_ONE = Fraction(1)

Fractions = tuple[Fraction, ...]
#: A fraction, or an array of them, which NumPy's type hints cannot describe.
Rationals: TypeAlias = Any


@dataclass(frozen=True, repr=False)
class ExactSolution(Printable):
    """An optimum in fractions, from `Solution.exact`.

    Attributes
    ----------
    value, ece : Fraction
    agent_value : Fraction or None
    shadow_price : Fraction or None
        The slope of `value` as eps rises. Under the maximum norm it is None if it was not proved.
    predictions, true_probabilities, masses : tuple of Fraction
        A prediction on a threshold stands for one just on the side of its action.
    actions : tuple of str
    kernel : tuple of tuple of Fraction
        For each state, the chance of each prediction.
    states, weights : tuple of Fraction
        The prior, as it was read.
    eps : Fraction
    """

    value: Fraction
    agent_value: Fraction | None
    ece: Fraction
    shadow_price: Fraction | None
    predictions: Fractions
    true_probabilities: Fractions
    masses: Fractions
    actions: tuple[str, ...]
    kernel: tuple[Fractions, ...]
    states: Fractions
    weights: Fractions
    eps: Fraction

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain data, with each fraction as text such as "3/7"."""
        fields = vars(self).items()
        return {name: None if x is None else np.array(x, str).tolist() for name, x in fields}

    def summary(self) -> Summary:
        """Return what it prints as."""
        values = f"Principal's value {self.value}"
        if self.agent_value is not None:
            values += f", agent's value {self.agent_value}"
        budget = f"ECE {self.ece} of a budget of {self.eps}"
        if self.shadow_price is not None:
            budget += f", shadow price {self.shadow_price}"
        proof = "Proved optimal in rational arithmetic, for the inputs read as simple fractions."
        header = ("prediction", "true probability", "mass", "action")[: 3 + any(self.actions)]
        columns = self.predictions, self.true_probabilities, self.masses, self.actions
        rows = np.array(columns[: len(header)], str).T.tolist()
        return Summary([f"{values}.", f"{budget}.", proof], header, rows)


def as_fraction(number: float) -> Fraction:
    """Return the simplest fraction within rounding of a float, or its decimal if that is shorter.

    So 0.1 + 0.2 is 3/10 and 1 / 3 is 1/3, but 0.123456789 keeps its power of ten.
    """
    size, room = Fraction(abs(number)), Fraction(SLACK)
    simplest, decimal = _simplest_between(size * (1 - room), size * (1 + room)), repr(abs(number))
    shorter = Fraction(decimal) if len(decimal) < len(str(simplest)) else simplest
    return shorter if number > 0 else -shorter


def _simplest_between(low: Fraction, high: Fraction) -> Fraction:
    """Follow the continued fractions of two positive numbers for as long as they agree."""
    if math.ceil(low) <= high:
        return Fraction(round((low + high) / 2))
    whole = math.floor(low)
    return whole + 1 / _simplest_between(1 / (high - whole), 1 / (low - whole))


_fractions: Any = np.frompyfunc(as_fraction, 1, 1)


@dataclass(frozen=True)
class RationalProgram:
    """Maximise ``objective @ x`` over ``x >= 0``, with ``rows @ x <= bounds``.

    As a table, x has a row that must sum to each of `totals`, and one more that is free.
    """

    objective: Rationals
    rows: Rationals
    bounds: Rationals
    totals: Rationals

    def proves(self, x: Rationals, duals: Rationals) -> bool:
        """Return whether `x` is feasible, and worth as much as the `duals` allow any point to be.

        This is weak duality. It uses nothing of the method that found the two.
        """
        (row, column), shape = self.rows.nonzero(), (len(self.totals) + 1, -1)
        slacks, gains = self.bounds.copy(), self.objective.copy()
        np.subtract.at(slacks, row, self.rows[row, column] * x[column])
        np.subtract.at(gains, column, self.rows[row, column] * duals[row])
        if min(*x, *duals, *slacks) < 0 or any(x.reshape(shape).sum(axis=1)[:-1] != self.totals):
            return False
        *best, free = gains.reshape(shape).max(axis=1)
        return bool(free <= 0 and self.objective @ x == duals @ self.bounds + self.totals @ best)


class Tableau:
    """The simplex method, started with the whole of each total in its column of `start`.

    The bounds are taken to have moved an infinitesimal step along `direction`. Where several
    duals are optimal, that picks those that give the optimum's slope in that direction.
    """

    def __init__(self, program: RationalProgram, start: Ints, direction: Rationals) -> None:
        (count, size), states = program.rows.shape, len(start)
        cells = size // (states + 1)
        # The columns are x, the slacks, phase one's shortfall, the bounds and their direction.
        # The last row has what a unit of each column would gain.
        self._table = table = np.zeros((count + states + 1, size + count + 3), object)
        self._slacks = np.arange(size, size + count)
        table[:count, :size], table[np.arange(count), self._slacks] = program.rows, 1
        table[count:-1, : size - cells] = np.eye(states, dtype=int).repeat(cells, axis=1)
        table[:-1, -2], table[:count, -1] = [*program.bounds, *program.totals], direction
        self._basis = np.append(self._slacks, start)
        for state, cell in enumerate(start):
            self._pivot(count + state, state * cells + cell)
        #: Whether a column may enter. It may not if it would lower an earlier objective.
        self._open = np.ones(size + count + 1, dtype=bool)
        self._make_feasible()

    def _make_feasible(self) -> None:
        """Run phase one."""
        table, shortfall = self._table, len(self._open) - 1
        if broken := [at for at in range(len(self._basis)) if tuple(table[at, -2:]) < (0, 0)]:
            table[broken, shortfall] = -1
            self._pivot(min(broken, key=lambda at: tuple(table[at, -2:])), shortfall)
            self.maximise([0] * shortfall + [-1])
        for at in np.flatnonzero(self._basis == shortfall).tolist():
            if any(table[at, -2:]):
                raise PersuadeError("read as fractions, with no rounding, nothing is feasible")
            self._pivot(at, int(np.flatnonzero(table[at])[0]))
        self._open = np.arange(shortfall + 1) < shortfall

    def maximise(self, objective: Any) -> Rationals:
        """Maximise among the optima of all earlier objectives, and return the rows' duals."""
        table, gains, stalled = self._table, self._table[-1, :-2], False
        gains[:] = [*objective, *[0] * (len(gains) - len(objective))]
        for at in np.flatnonzero(gains[self._basis]):
            self._pivot(at, self._basis[at])
        while len(better := np.flatnonzero(self._open & (gains > 0))):
            # After a step that gained nothing, Bland's rule takes over, since it cannot cycle.
            column = better[0 if stalled else gains[better].argmax()]
            *ratio, _, leaving = min(
                (*(table[at, -2:] / Fraction(table[at, column])), self._basis[at], at)
                for at in np.flatnonzero(table[:-1, column] > 0)
            )
            stalled = not any(ratio)
            self._pivot(leaving, column)
        self._open &= gains >= 0
        return -gains[self._slacks]

    def point(self) -> Rationals:
        """Return x at the present vertex."""
        x = np.full(len(self._open), _ZERO)
        x[self._basis] += self._table[:-1, -2]
        return x[: self._slacks[0]]

    def _pivot(self, at: Any, column: Any) -> None:
        table, self._basis[at] = self._table, column
        rows, columns = np.flatnonzero(table[:, column]), np.flatnonzero(table[at])
        table[at, columns] /= Fraction(table[at, column])
        rows = rows[rows != at]
        block = np.ix_(rows, columns)
        entries = np.outer(table[at, columns], -table[rows, column]).T + table[block]
        table[block] = np.where(entries, entries, 0)  # a plain 0 is far quicker to pass over


def _proportions(numbers: Any) -> Rationals:
    parts = _fractions(numbers)
    return parts / parts.sum()


def _agent_payoffs(utilities: Utilities) -> Rationals:
    if utilities.given_thresholds is None:
        return _fractions(utilities.agent)
    steps = [(-cut, 1 - cut) for cut in _fractions(utilities.given_thresholds)]
    return np.array([(_ZERO, _ZERO), *steps]).cumsum(axis=0)


def _best_range(agent: Rationals, action: int) -> tuple[Fraction, Fraction]:
    """Return the ends of the range in which no action pays more. They cross if it is empty."""
    leads = agent[action] - agent
    if (leads < 0).all(axis=1).any():
        return _ONE, _ZERO
    lo = max((at_0 / (at_0 - at_1) for at_0, at_1 in leads if at_0 < 0), default=_ZERO)
    return lo, min((at_0 / (at_0 - at_1) for at_0, at_1 in leads if at_1 < 0), default=_ONE)


class RationalProblem:
    """A problem in fractions, on its own cells.

    Their ends and payoffs are worked out again from the inputs, since floats have rounded them.
    """

    def __init__(self, problem: Problem, eps: Fraction) -> None:
        _require_rational(problem)
        self.problem, self.eps = problem, eps
        self.cells = problem.cells.one_by_one("exact", MAX_EXACT_VARIABLES)
        states, self.weights = _fractions(problem.states.means), _proportions(problem.prior.weights)
        self.chances = np.column_stack([1 - states, states])
        count = len(self.cells)
        check.at_most("states times actions for exact", len(states) * count, MAX_EXACT_VARIABLES)
        #: The row for the ECE under norm 1. The maximum norm has no use for those variables.
        self.error = np.repeat([0] * len(states) + [int(problem.norm == 1)], count).astype(object)
        self.lo = self.hi = _fractions(self.cells.lo)  # unless an agent makes the cells wide
        self.principal, self.agent = np.full((2, count, 2), _ZERO)
        #: For each action, the share of the agents that takes it in each cell.
        self.shares: dict[str, Rationals] = {}
        if self.cells.agent is None:
            self.principal = _fractions(self.cells.principal)
        else:
            self._add_agents()

    def _add_agents(self) -> None:
        """Average the agents' payoffs in each cell, which ends where any one changes its action."""
        problem, origin = self.problem, self.cells.origin
        whole, lo, hi = problem.utilities.cells.select(origin), _fractions(0.0), _fractions(1.0)
        for share, member, actions in _members(problem.utilities, origin):
            agent = _agent_payoffs(member)
            ends = np.array([_best_range(agent, action) for action in range(len(agent))])[actions]
            lo, hi = np.maximum(lo, ends[:, 0]), np.minimum(hi, ends[:, 1])
            self.principal += share * _fractions(member.principal)[actions]
            self.agent += share * agent[actions]
            for action, name in enumerate(member.actions):
                self.shares[name] = self.shares.get(name, _ZERO) + share * (actions == action)
        margin, clip = _fractions([problem.margin, problem.clip])
        lo = np.maximum(lo + margin * (whole.safe_lo > whole.lo), clip)
        hi = np.minimum(hi - margin * (whole.safe_hi < whole.hi), 1 - clip)
        if problem.cells.allowed is not None:
            lo, hi = np.maximum(lo, self.lo), np.minimum(hi, self.hi)
        self.lo, self.hi = lo, hi

    def expectation(self, payoffs: Rationals) -> Rationals:
        """Return the row for the mean of some payoffs, which are given by cell and outcome."""
        return np.append(self.chances @ payoffs.T, [0] * len(payoffs))

    @cached_property
    def program(self) -> RationalProgram:
        """The program. Its rows are two for each cell, then the budget and constraints."""
        count, p, constraints = len(self.cells), self.chances[:, 1], self.problem.rows
        reach = _ZERO if self.problem.norm == 1 else self.eps
        ends = np.zeros((count, 2, len(p) + 1, count), object)
        for cell, (lo, hi) in enumerate(zip(self.lo, self.hi, strict=True)):
            # The mean of the pool may be below the cell, or above it, only by its error.
            ends[cell, :, :-1, cell] = lo - reach - p, p - hi - reach
            ends[cell, :, -1, cell] = -self.error[-1]
            if lo > hi:  # only rounding made this cell, so it can take no mass
                ends[cell, ..., cell] = 1
        rows = [*ends.reshape(2 * count, -1), self.error, *map(self._constraint, constraints)]
        bounds = [*[_ZERO] * 2 * count, self.eps, *(as_fraction(x.bound) for x in constraints)]
        value = self.expectation(self.principal)
        return RationalProgram(value, np.array(rows), np.array(bounds), self.weights)

    def _constraint(self, row: Row) -> Rationals:
        """Return a constraint's row, with each rate's denominator counted from the exact prior."""
        table = np.full((len(self.cells), 2), _ZERO)
        for term in row.terms:
            given = np.array([int(term.outcome in (None, outcome)) for outcome in (0, 1)], object)
            factors = as_fraction(term.factor) * given / (self.weights @ self.chances @ given)
            if term.actions is None:
                table += factors * self.agent
            for action in self.shares.keys() & (term.actions or ()):
                table += np.outer(self.shares[action], factors)
        return self.expectation(table)

    def solved(self, start: Ints, masses: Rationals) -> tuple[Tableau, Rationals]:
        """Return the optimum, and duals that suit a rise in eps while cells have these `masses`."""
        loosening = [*np.repeat(masses, 2), self.error[-1], *[0] * len(self.problem.rows)]
        tableau = Tableau(self.program, start, loosening)
        return tableau, tableau.maximise(self.program.objective)

    def kernel(self, predictor: Predictor, cell: Ints) -> Floats:
        """Return the chance that a predictor sends each state to each cell."""
        states, edges = self.problem.states.means, as_prior(self.problem.prior).score_edges
        inputs = states if edges is None else np.append(np.finfo(float).min, edges)
        if self.problem.cells.allowed is not None:
            cell = self.cells.holding(predictor.predictions)
        return np.asarray(predictor.kernel(inputs) @ (cell[:, None] == np.arange(len(self.cells))))

    def optimum(self, kernel: Floats, among_optima: str) -> tuple[Rationals, Rationals]:
        """Return an optimum and its duals. The float solution's `kernel` helps to choose it."""
        tableau, duals = self.solved(kernel.argmax(axis=1), [_ZERO] * len(self.cells))
        unused = np.where(kernel.ravel() == 0, -1, 0).astype(object)
        agent = self.expectation(-self.agent if among_optima == "worst_for_agent" else self.agent)
        tie_breaks = [unused, -self.error, agent]
        if among_optima.endswith("for_agent"):
            tie_breaks = [agent, unused, -self.error]
        for objective in tie_breaks:
            tableau.maximise(objective)
        return tableau.point(), duals

    def answer(self, x: Rationals, shadow_price: Fraction | None) -> ExactSolution:
        """Return the predictor that publishes, in each cell, the point nearest to its truth."""
        sent = x.reshape(-1, len(self.cells))[:-1]
        used = np.flatnonzero(sent.any(axis=0))
        masses = sent[:, used].sum(axis=0)
        truths = self.chances[:, 1] @ sent[:, used] / masses
        predictions = np.minimum(np.maximum(truths, self.lo[used]), self.hi[used])
        errors = abs(predictions - truths)
        return ExactSolution(
            value=self.expectation(self.principal) @ x,
            agent_value=self.expectation(self.agent) @ x if self.shares else None,
            ece=masses @ errors if self.problem.norm == 1 else max(errors),
            shadow_price=shadow_price,
            predictions=tuple(predictions),
            true_probabilities=tuple(truths),
            masses=tuple(masses),
            actions=tuple(map(self._label, used.tolist())),
            kernel=tuple(map(tuple, sent[:, used] / self.weights[:, None])),
            states=tuple(self.chances[:, 1]),
            weights=tuple(self.weights),
            eps=self.eps,
        )

    def _label(self, cell: int) -> str:
        taken = ((share[cell], action) for action, share in self.shares.items() if share[cell])
        return ", ".join(action if share == 1 else f"{share} {action}" for share, action in taken)


def _members(utilities: Any, cells: Ints) -> list[tuple[Rationals, Utilities, Ints]]:
    """Return each agent with its share, and the action that it takes in each of some `cells`."""
    if not isinstance(utilities, Population):
        return [(_ONE, utilities, utilities.cell_actions[cells])]
    inside = (utilities.cells.safe_lo + utilities.cells.safe_hi)[cells] / 2
    pairs = zip(_proportions(utilities.shares), utilities.members, strict=True)
    return [(share, x, x.cell_actions[x.cells.holding(inside)]) for share, x in pairs if share]


def _require_rational(problem: Problem) -> None:
    """Refuse a problem that is not one linear program over finitely many states and cells."""
    if problem.cases is not None or not problem.states.exact:
        raise PersuadeError("exact needs a Prior with finitely many states, and not Cases")
    if problem.norm not in (1, math.inf):
        raise PersuadeError("exact needs norm 1 or infinity; other optima are seldom rational")
    if problem.monotone or problem.min_resolution:
        raise PersuadeError("exact needs a linear program, so no monotone or min_resolution")
    if problem.utilities.cells.slope is not None:
        raise PersuadeError("exact needs an IndirectUtility that was given its predictions")
    check.at_most("states for exact", len(problem.states.means), MAX_EXACT_STATES)


def exact_optimum(given: Problem, near: Predictor, cell: Ints, among_optima: str) -> ExactSolution:
    """Solve a problem exactly, starting from a predictor that is `near` the optimum."""
    problem = RationalProblem(given, as_fraction(given.eps))
    kernel = problem.kernel(near, cell)
    x, duals = problem.optimum(kernel, among_optima)
    if not problem.program.proves(x, duals):
        raise PersuadeError("the optimum in fractions failed its proof")
    if given.norm == 1:
        return problem.answer(x, Fraction(duals[2 * len(problem.cells)]))
    slope = _maximum_norm_slope(problem, kernel.argmax(axis=1), x)
    # The largest error is not linear, so only a smaller budget keeps x from spending needlessly.
    if (spent := _largest_error(near)) < problem.eps and not slope:
        with suppress(PersuadeError):
            tighter, _ = RationalProblem(given, spent).optimum(kernel, among_optima)
            x = tighter if problem.program.proves(tighter, duals) else x
    return problem.answer(x, slope)


def _largest_error(predictor: Predictor) -> Fraction:
    """Return the simplest fraction that it could be, but for the moves off thresholds."""
    error = predictor.ece(math.inf)
    room = 2 * FLOAT32_MOVE * max(float(predictor.predictions.max()), error)
    return _simplest_between(Fraction(max(error - room, 0)), Fraction(error + room))


def _maximum_norm_slope(problem: RationalProblem, start: Ints, x: Rationals) -> Fraction | None:
    """Return the slope of the value as eps rises, if a lower and an upper bound on it meet.

    A rise loosens each cell's rows by that cell's mass. So an optimum's masses, at the least duals
    that are optimal, bound the slope from below. At those duals, the best masses of any optimum
    bound it from above.
    """
    for _ in range(_SLOPE_ROUNDS):
        tableau, duals = problem.solved(start, x.reshape(-1, len(problem.cells))[:-1].sum(axis=0))
        prices = duals[: 2 * len(problem.cells)].reshape(-1, 2).sum(axis=1)
        gain = problem.expectation(np.column_stack([prices, prices]))
        lower: Fraction = gain @ x
        tableau.maximise(gain)
        if gain @ (x := tableau.point()) == lower:
            return lower
    return None

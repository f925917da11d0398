"""A solution in fractions, proved optimal in rational arithmetic.

The program has a variable for the mass that each state sends to each cell. Under norm 1 it also
has one for each cell's error. The float solution only says where the simplex method starts, and
which of several optima to prefer.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from persuade import checks as check
from persuade.checks import Ints
from persuade.errors import PersuadeError
from persuade.model.constraints import Row
from persuade.model.predictor import Predictor
from persuade.model.problem import Problem
from persuade.model.rational import RationalProgram, SparseRow, Tableau, as_fraction, dot
from persuade.model.utilities import Population, Utilities
from persuade.text import Printable, Summary

#: The time grows with the square of the states, because the denominators grow too.
MAX_EXACT_STATES = 200
MAX_EXACT_VARIABLES = 2000
#: Under the maximum norm, how many optima are tried for one that settles the shadow price.
_SLOPE_ROUNDS = 5
_ZERO = Fraction(0)
_ONE = Fraction(1)

Fractions = tuple[Fraction, ...]
#: An array whose entries are fractions.
Rationals: TypeAlias = NDArray[Any]
_fractions: Any = np.frompyfunc(as_fraction, 1, 1)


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
        return {
            name: x if x is None else np.array(x, str).tolist() for name, x in vars(self).items()
        }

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


def _proportions(numbers: Any) -> Rationals:
    parts: Rationals = _fractions(numbers)
    return parts / parts.sum()


def _agent_payoffs(utilities: Utilities) -> Rationals:
    if utilities.given_thresholds is None:
        return np.asarray(_fractions(utilities.agent))
    cuts = _fractions(utilities.given_thresholds)
    return np.vstack([[_ZERO, _ZERO], np.column_stack([-cuts, 1 - cuts])]).cumsum(axis=0)


def _best_range(agent: Rationals, action: int) -> tuple[Fraction, Fraction]:
    """Return the ends of the range in which no action pays more. They cross if it is empty."""
    lo, hi = _ZERO, _ONE
    for lead_at_0, lead_at_1 in agent[action] - agent:
        if lead_at_0 < 0 and lead_at_1 < 0:
            return _ONE, _ZERO
        if lead_at_0 < 0:
            lo = max(lo, lead_at_0 / (lead_at_0 - lead_at_1))
        elif lead_at_1 < 0:
            hi = min(hi, lead_at_0 / (lead_at_0 - lead_at_1))
    return lo, hi


class RationalProblem:
    """A problem in fractions. Column ``state * len(cells) + cell`` is the mass sent there.

    It has the problem's own cells. Their ends and payoffs are worked out again from the inputs,
    since those in floats carry rounding errors.
    """

    def __init__(self, problem: Problem) -> None:
        _require_rational(problem)
        self.problem, self.eps = problem, as_fraction(problem.eps)
        self.cells = problem.cells.one_by_one("exact", MAX_EXACT_VARIABLES)
        states, self.weights = _fractions(problem.prior.states), _proportions(problem.prior.weights)
        self.chances = np.column_stack([1 - states, states])
        count = len(self.cells)
        self.size = len(states) * count
        check.at_most("states times actions for exact", self.size, MAX_EXACT_VARIABLES)
        #: Under norm 1, the column of each cell's mass times its error.
        self.errors = range(self.size, self.size + (count if problem.norm == 1 else 0))
        self.lo, self.hi = _fractions(self.cells.lo), _fractions(self.cells.hi)
        self.principal, self.agent = _fractions(self.cells.principal), np.full((count, 2), _ZERO)
        #: For each action, the share of the agents that takes it in each cell.
        self.shares: dict[str, Rationals] = {}
        if self.cells.agent is not None:
            self._add_agents()

    def _add_agents(self) -> None:
        """Average the agents' payoffs in each cell, which ends where any one changes its action."""
        problem, utilities, origin = self.problem, self.problem.utilities, self.cells.origin
        whole, count = utilities.cells.select(origin), len(origin)
        lo, hi, self.principal = np.full(count, _ZERO), np.full(count, _ONE), self.agent.copy()
        for share, member, actions in _members(utilities, origin):
            agent = _agent_payoffs(member)
            ends = np.array([_best_range(agent, action) for action in actions])
            lo, hi = np.maximum(lo, ends[:, 0]), np.minimum(hi, ends[:, 1])
            self.principal += share * _fractions(member.principal[actions])
            self.agent += share * agent[actions]
            for action, name in enumerate(member.actions):
                self.shares[name] = self.shares.get(name, _ZERO) + share * (actions == action)
        margin, clip = as_fraction(problem.margin), as_fraction(problem.clip)
        lo = np.maximum(lo + margin * (whole.safe_lo > whole.lo), clip)
        hi = np.minimum(hi - margin * (whole.safe_hi < whole.hi), 1 - clip)
        if problem.cells.allowed is not None:
            lo, hi = np.maximum(lo, self.lo), np.minimum(hi, self.hi)
        self.lo, self.hi = lo, hi

    def expectation(self, payoffs: Rationals) -> SparseRow:
        """Return the row for the mean of some payoffs, which are given by cell and outcome."""
        row: SparseRow = {}
        for cell in np.flatnonzero(payoffs.any(axis=1)).tolist():
            columns = range(cell, self.size, len(self.cells))
            row.update(zip(columns, self.chances @ payoffs[cell], strict=True))
        return row

    def sent(self, x: SparseRow) -> Rationals:
        """Return the mass that each state sends to each cell at the point `x`."""
        return np.reshape([x.get(at, _ZERO) for at in range(self.size)], (-1, len(self.cells)))

    def program(self) -> RationalProgram:
        """Return the program. Its rows are two for each cell, then the budget and constraints."""
        rows, count = [], len(self.cells)
        reach = _ZERO if self.errors else self.eps
        for cell, (lo, hi) in enumerate(zip(self.lo, self.hi, strict=True)):
            # The mean of the pool may be below the cell, or above it, only by its error.
            for excess in (lo - reach - self.chances[:, 1], self.chances[:, 1] - hi - reach):
                if lo > hi:  # only rounding made this cell, so it can take no mass
                    excess[:] = _ONE
                rows.append(dict(zip(range(cell, self.size, count), excess, strict=True)))
                if self.errors and lo <= hi:
                    rows[-1][self.errors[cell]] = -_ONE
        bounds = [
            *[_ZERO] * len(rows),
            self.eps,
            *(as_fraction(x.bound) for x in self.problem.rows),
        ]
        rows += [dict.fromkeys(self.errors, _ONE), *map(self._constraint, self.problem.rows)]
        choices = [range(start, start + count) for start in range(0, self.size, count)]
        value = self.expectation(self.principal)
        return RationalProgram(self.errors.stop, value, rows, bounds, choices, list(self.weights))

    def _constraint(self, row: Row) -> SparseRow:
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

    def loosening(self, x: SparseRow) -> list[Fraction]:
        """Return how fast a rising eps loosens each of the program's rows, at the point `x`."""
        masses = self.sent({} if self.errors else x).sum(axis=0)
        return [
            *masses.repeat(2),
            _ONE if self.errors else _ZERO,
            *[_ZERO] * len(self.problem.rows),
        ]

    def kernel(self, predictor: Predictor, cell: Ints) -> NDArray[Any]:
        """Return the chance that a predictor sends each state to each cell."""
        prior = self.problem.prior
        inputs = prior.states
        if prior.score_edges is not None:
            inputs = np.append(np.finfo(float).min, prior.score_edges)
        if self.problem.cells.allowed is not None:
            cell = self.cells.holding(predictor.predictions)
        return predictor.kernel(inputs) @ (cell[:, None] == np.arange(len(self.cells)))

    def tie_breaks(self, kernel: NDArray[Any], among_optima: str) -> list[SparseRow]:
        """Return the objectives that choose among optima, starting from the float solution's."""
        unused = dict.fromkeys(np.flatnonzero(kernel == 0).tolist(), -_ONE)
        least_error = dict.fromkeys(self.errors, -_ONE)
        agent = self.expectation(-self.agent if among_optima == "worst_for_agent" else self.agent)
        if among_optima.endswith("for_agent"):
            return [agent, unused, least_error]
        return [unused, least_error, agent]

    def answer(self, x: SparseRow, shadow_price: Fraction | None) -> ExactSolution:
        """Return the predictor that publishes, in each cell, the point nearest to its truth."""
        sent = self.sent(x)
        used = np.flatnonzero(sent.any(axis=0))
        masses = sent[:, used].sum(axis=0)
        truths = self.chances[:, 1] @ sent[:, used] / masses
        predictions = np.minimum(np.maximum(truths, self.lo[used]), self.hi[used])
        errors = abs(predictions - truths)
        return ExactSolution(
            value=dot(self.expectation(self.principal), x),
            agent_value=dot(self.expectation(self.agent), x) if self.shares else None,
            ece=masses @ errors if self.errors else max(errors),
            shadow_price=shadow_price,
            predictions=tuple(predictions),
            true_probabilities=tuple(truths),
            masses=tuple(masses),
            actions=tuple(map(self._label, used)),
            kernel=tuple(map(tuple, sent[:, used] / self.weights[:, None])),
            states=tuple(self.chances[:, 1]),
            weights=tuple(self.weights),
            eps=self.eps,
        )

    def _label(self, cell: int) -> str:
        taken = ((share[cell], action) for action, share in self.shares.items() if share[cell])
        return ", ".join(action if share == 1 else f"{share} {action}" for share, action in taken)


def _members(utilities: Any, cells: Ints) -> list[tuple[Fraction, Utilities, Ints]]:
    """Return each agent with its share, and the action that it takes in each of some `cells`."""
    if not isinstance(utilities, Population):
        return [(_ONE, utilities, utilities.cell_actions[cells])]
    inside = (utilities.cells.safe_lo + utilities.cells.safe_hi)[cells] / 2
    pairs = zip(_proportions(utilities.shares), utilities.members, strict=True)
    return [(share, x, x.cell_actions[x.cells.holding(inside)]) for share, x in pairs if share]


def _require_rational(problem: Problem) -> None:
    """Refuse a problem that is not one linear program over finitely many states and cells."""
    if problem.cases is not None:
        raise PersuadeError("exact needs a Prior: no stakes, groups or rows of probabilities")
    if not problem.prior.support.exact:
        raise PersuadeError("exact needs a prior with finitely many states")
    if problem.norm not in (1, math.inf):
        raise PersuadeError("exact needs norm 1 or infinity; other optima are seldom rational")
    if problem.monotone or problem.min_resolution:
        raise PersuadeError("exact needs a linear program, so no monotone or min_resolution")
    if problem.utilities.cells.slope is not None:
        raise PersuadeError("exact needs an IndirectUtility that was given its predictions")
    check.at_most("states for exact", len(problem.prior.states), MAX_EXACT_STATES)


def exact_optimum(given: Problem, near: Predictor, cell: Ints, among_optima: str) -> ExactSolution:
    """Solve a problem exactly, starting from a predictor that is `near` the optimum."""
    problem = RationalProblem(given)
    program, kernel = problem.program(), problem.kernel(near, cell)
    best = kernel.argmax(axis=1).tolist()
    start = [choice[at] for choice, at in zip(program.choices, best, strict=True)]
    tableau = Tableau(program, start, problem.loosening({}))
    if not tableau.make_feasible():
        raise PersuadeError(
            "read as fractions, the inputs allow no predictor, so this one rests on their rounding"
        )
    duals = tableau.maximise(program.objective)
    for objective in problem.tie_breaks(kernel, among_optima):
        tableau.maximise(objective)
    x = tableau.point()
    if not program.proves(x, duals):
        raise PersuadeError("the optimum in fractions failed its proof")
    if problem.errors:
        return problem.answer(x, duals[2 * len(problem.cells)])
    return problem.answer(x, _slope_under_maximum_norm(problem, program, start, x))


def _slope_under_maximum_norm(
    problem: RationalProblem, program: RationalProgram, start: Sequence[int], x: SparseRow
) -> Fraction | None:
    """Return the slope of the value as eps rises, if a lower and an upper bound on it meet.

    A rise loosens each cell's rows by that cell's mass. So an optimum's masses, at the least duals
    that are optimal, bound the slope from below. At those duals, the best masses of any optimum
    bound it from above.
    """
    for _ in range(_SLOPE_ROUNDS):
        tableau = Tableau(program, start, problem.loosening(x))
        tableau.make_feasible()
        duals = tableau.maximise(program.objective)
        prices = np.reshape(duals[: 2 * len(problem.cells)], (-1, 2)).sum(axis=1)
        gain = problem.expectation(np.column_stack([prices, prices]))
        lower = dot(gain, x)
        tableau.maximise(gain)
        x = tableau.point()
        if dot(gain, x) == lower:
            return lower
    return None

"""Constraints on how often actions are taken, and the linear rows that they come to.

A rate is a conditional probability whose denominator the prior fixes. So it is linear in the joint
mass of group, cell and outcome, and every method can take it as one more row.
"""

from __future__ import annotations

import ast
import numbers
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from persuade import checks as check
from persuade.checks import Floats
from persuade.data.labels import find_labels, label_text, positions_of
from persuade.errors import PersuadeError, Setting
from persuade.model.cases import Cases
from persuade.model.cells import Cells
from persuade.model.options import A_CONSTRAINT
from persuade.model.prior import Prior
from persuade.model.utilities import Preferences
from persuade.results import AsDict, plain
from persuade.text import percent
from persuade.tolerances import MAX_GROUPS_COMPARED

Sense = Literal["<=", ">=", "=="]

_MAX_TEXT = 10_000


@dataclass(frozen=True)
class Term:
    """`factor` times the chance of some actions, given an outcome and a group.

    None stands for any outcome, or any group. In place of the actions it stands for the agent's
    payoff, whose mean is then taken. In a `Row`, the outcome and the group are positions.
    """

    actions: tuple[str, ...] | None
    outcome: Any = None
    group: Any = None
    factor: float = 1.0

    def __str__(self) -> str:
        if self.actions is None:
            return "agent_value"
        actions = self.actions[0] if len(self.actions) == 1 else list(self.actions)
        outcome = "" if self.outcome is None else f", outcome={self.outcome!r}"
        group = "" if self.group is None else f", group={self.group!r}"
        return f"rate({actions!r}{outcome}{group})"


@dataclass(frozen=True, eq=False, repr=False)
class Rate:
    """A weighted sum of rates, plus a constant. Get one from `rate`."""

    terms: tuple[Term, ...]
    constant: float = 0.0

    #: This makes a NumPy number on the left defer to the methods here.
    __array_ufunc__ = None

    def __add__(self, other: Rate | float) -> Rate:
        other = other if isinstance(other, Rate) else Rate((), _number(other))
        return Rate(self.terms + other.terms, self.constant + other.constant)

    def __mul__(self, factor: float) -> Rate:
        factor = _number(factor)
        terms = tuple(replace(term, factor=_number(factor * term.factor)) for term in self.terms)
        return Rate(terms, factor * self.constant)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Rate:
        return self * -1

    def __sub__(self, other: Rate | float) -> Rate:
        return self + -(other if isinstance(other, Rate) else _number(other))

    def __rsub__(self, other: float) -> Rate:
        return -self + other

    def __truediv__(self, divisor: float) -> Rate:
        if _number(divisor) == 0:
            raise PersuadeError("a rate cannot be divided by 0")
        return self * (1 / divisor)

    def __rtruediv__(self, dividend: float) -> float:
        return dividend / _number(self)  # which refuses

    def __abs__(self) -> Distance:
        return Distance(self)

    def __le__(self, other: Rate | float) -> Constraint:
        return self._compared("<=", other)

    def __ge__(self, other: Rate | float) -> Constraint:
        return self._compared(">=", other)

    def __eq__(self, other: Any) -> Constraint:  # type: ignore[override]
        return self._compared("==", other)

    def __lt__(self, other: object) -> NoReturn:
        raise PersuadeError("compare rates by <=, >= or ==. With < or >, no rule may be the best")

    __gt__ = __ne__ = __lt__

    def _compared(self, sense: Sense, other: Rate | float) -> Constraint:
        excess = self - other
        return Constraint((Rate(excess.terms),), sense, _number(0 - excess.constant))

    def __repr__(self) -> str:
        parts = [(x.factor, f"{_exactly(abs(x.factor))} * {x}") for x in self.terms]
        parts += [(self.constant, _exactly(abs(self.constant)))] if self.constant else []
        text = " ".join(f"{'-' if x < 0 else '+'} {part.removeprefix('1 * ')}" for x, part in parts)
        return text[2:] if text.startswith("+") else f"-{text[2:]}"


@dataclass(frozen=True, eq=False)
class Distance:
    """The absolute value of a `Rate`. Only a cap on it is linear."""

    of: Rate

    __array_ufunc__ = None

    def __le__(self, bound: float) -> Constraint:
        return Constraint((self.of, -self.of), "<=", _number(bound))

    def _refuse(self, *other: object) -> NoReturn:
        raise PersuadeError("the only linear use of abs(...) is abs(...) <= a number")

    __ge__ = __gt__ = __lt__ = __eq__ = __ne__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse


class Wording(NamedTuple):
    """A constraint in words: what a rule keeps, and what it must do."""

    promise: str
    demand: str


@dataclass(frozen=True, eq=False, repr=False)
class Constraint:
    """A bound on a rate, or a cap on the largest of several. Get one by comparing a `rate`.

    Attributes
    ----------
    sides : tuple of Rate
        What is bounded. An absolute value has two: a rate and its negative.
    sense : {"<=", ">=", "=="}
    bound : float
    keyword : str or None
        The argument of `solve` that it stands for, if it was given in that short form.
    """

    sides: tuple[Rate, ...]
    sense: Sense
    bound: float
    keyword: str | None = None

    @classmethod
    def parse(cls, text: str) -> Constraint:
        """Return the constraint that is written as in Python. Nothing in the text is run."""
        check.at_most("characters in a constraint", len(text), _MAX_TEXT)
        try:
            found = _value_of(ast.parse(text.strip(), mode="eval").body)
        except PersuadeError:
            raise
        except Exception:  # such as bad syntax, an unknown operator, or nesting that is too deep
            found = None
        if not isinstance(found, cls):
            raise PersuadeError(
                f"{text!r:.200} is not a constraint. Write one comparison, with names in quotes, as"
                f" in {A_CONSTRAINT}"
            )
        return found

    @property
    def name(self) -> str:
        """Its keyword, or else its text."""
        return self.keyword or str(self)

    @property
    def signs(self) -> tuple[int, ...]:
        """What a side and the bound are multiplied by, in each row that is "at most"."""
        return {"<=": (1,), ">=": (-1,), "==": (1, -1)}[self.sense]

    def __bool__(self) -> NoReturn:
        raise PersuadeError(
            f"{self} is a constraint, which is neither true nor false. List constraints one by one,"
            " and not as a <= rate(...) <= b, or joined by 'and'"
        )

    def __repr__(self) -> str:
        """Return it as it is written, which for a comparison is text that `parse` reads."""
        if self.keyword is not None:
            return f"{self.keyword} = {self.bound:g}"
        side = self.sides[0] if len(self.sides) == 1 else f"abs({self.sides[0]})"
        return f"{side} {self.sense} {_exactly(self.bound)}"


def in_words(constraint: Constraint, outcomes: Sequence[str]) -> Wording:
    """Put a constraint in words, if it has a common form."""
    bound, side = constraint.bound, constraint.sides[0]
    first, last = side.terms[0], side.terms[-1]
    if first.actions is None:
        least = f"at least {bound:g}"
        return Wording(f"a value to the agent of {least}", f"the agent must get {least}")
    chosen = " or ".join(f"“{action}”" for action in first.actions)
    given = ""
    if first.outcome is not None:
        outcome = outcomes[_position(first.outcome, outcomes)]
        given = f" with outcome {outcome}" if outcome.isdigit() else f" with outcome “{outcome}”"
    shape = len(constraint.sides) > 1, side.constant, [term.factor for term in side.terms]
    if shape == (False, 0, [1]):
        cases = f"of cases{given}" if first.group is None else f"of cases{given} in “{first.group}”"
        limit = {"<=": "at most ", ">=": "at least ", "==": ""}[constraint.sense] + percent(bound)
        verb = "may" if constraint.sense == "<=" else "must"
        return Wording(
            f"{chosen} for {limit} {cases}",
            f"{chosen} {verb} be chosen in {limit} {cases}",
        )
    alike = replace(last, group=first.group, factor=1) == first
    if shape == (True, 0, [1, -1]) and alike and None not in (first.group, last.group):
        chosen += f" in cases{given}" if given else ""
        groups = "groups" if constraint.keyword else f"“{first.group}” and “{last.group}”"
        return Wording(
            f"a gap of at most {_points(bound)} between {groups} in the rate of {chosen}",
            f"the rate of {chosen} may differ between {groups} by at most {_points(bound)}",
        )
    return Wording(str(constraint), f"{constraint} must hold")


def _points(share: float) -> str:
    number = percent(share).removesuffix("%")
    return "1 percentage point" if number == "1" else f"{number} percentage points"


def rate(actions: Any, outcome: Any = None, group: Any = None) -> Rate:
    """Return the chance that the agent takes an action, for use in ``constraints=[...]``.

    Rates add, subtract and scale. Compare one by ``<=``, ``>=`` or ``==``, or cap its ``abs``.

    Parameters
    ----------
    actions : str or list of str
        The name of an action, or of several that count alike.
    outcome : int or str, optional
        Count only the cases with this outcome, given by its name or else its position.
    group : optional
        Count only the cases with this label.

    Returns
    -------
    Rate

    Examples
    --------
    >>> import persuade
    >>> judge = persuade.Utilities.from_thresholds([0.5], [0, 1], ["acquit", "convict"])
    >>> few_innocent = rate("convict", outcome=0) <= 0.25
    >>> round(persuade.solve({0: 0.7, 1: 0.3}, judge, 0.05, constraints=[few_innocent]).value, 9)
    0.475
    >>> abs(rate("lend", outcome=1, group="a") - rate("lend", outcome=1, group="b")) <= 0.02
    abs(rate('lend', outcome=1, group='a') - rate('lend', outcome=1, group='b')) <= 0.02
    """
    names = tuple(dict.fromkeys(map(str, _listed(actions))))
    if not names:
        raise PersuadeError("actions must name at least one action")
    if isinstance(outcome := plain(outcome), bool | float) and outcome % 1 == 0:
        outcome = int(outcome)
    if not isinstance(outcome, int | str | None):
        raise PersuadeError(f"outcome must be one name or position, but is {outcome!r:.80}")
    if _listed(group) is group:
        raise PersuadeError(f"group must be one label, but is {group!r:.80}")
    if group is not None and type(group) not in (str, int, bool):
        group = label_text(group)  # such as a date, which must survive being written in a file
    return Rate((Term(names, outcome, group),))


def checked_constraints(given: Any) -> tuple[Constraint, ...]:
    """Return the constraints in a user's list, in which each may also be text."""
    found = [Constraint.parse(each) if isinstance(each, str) else each for each in _listed(given)]
    if odd := [each for each in found if not isinstance(each, Constraint)]:
        raise PersuadeError(f"a constraint must be like {A_CONSTRAINT}, but is {odd[0]!r:.80}")
    return tuple({str(each): each for each in found}.values())


def short_forms(
    groups: Sequence[Any],
    min_agent_value: float | None,
    max_action_rates: Iterable[tuple[str, float]],
    max_rate_gaps: Iterable[tuple[str, float]],
) -> Iterator[Constraint]:
    """Yield the constraints that these keywords of `solve` stand for."""
    if min_agent_value is not None:
        yield Constraint((Rate((Term(None),)),), ">=", min_agent_value, "min_agent_value")
    for action, cap in max_action_rates:
        yield Constraint((rate(action),), "<=", cap, f"max_action_rates[{action!r}]")
    for action, gap in max_rate_gaps:
        if not groups:
            raise PersuadeError(Setting("max_rate_gaps"), " needs Cases that have groups")
        check.at_most("groups for max_rate_gaps", len(groups), MAX_GROUPS_COMPARED)
        within = [Rate((Term((action,), group=group),)) for group in groups]
        if gaps := tuple(high - low for high in within for low in within if high is not low):
            yield Constraint(gaps, "<=", gap, f"max_rate_gaps[{action!r}]")


@dataclass(frozen=True, eq=False)
class Row:
    """The inequality ``vdot(coefficients, mass) <= bound``, for mass by group, cell and outcome."""

    #: The name and the position of the constraint that it comes from.
    name: str
    constraint: int
    #: -1 if that constraint's floor was negated to make this row, and otherwise 1.
    sign: int
    #: The same row in words, for whoever counts it with other masses: ``sum(terms) <= bound``.
    terms: tuple[Term, ...]
    coefficients: Floats
    bound: float


def rows_of(
    constraints: Sequence[Constraint], utilities: Preferences, cells: Cells, prior: Prior | Cases
) -> Iterator[Row]:
    """Yield the rows of constraints, whose rates take their denominators from the `prior`."""
    moments = prior.moments
    for position, constraint in enumerate(constraints):
        for sign, side in product(constraint.signs, constraint.sides):
            try:
                terms = tuple(located(x, utilities, prior.group_names) for x in (sign * side).terms)
                table = np.sum([_coefficients(x, utilities, cells, moments) for x in terms], axis=0)
            except PersuadeError as error:
                raise PersuadeError(f"in {constraint}, {error}") from None
            bound = sign * (constraint.bound - side.constant)
            yield Row(constraint.name, position, sign, terms, check.frozen(table), bound)


def located(term: Term, utilities: Preferences, groups: tuple[Any, ...]) -> Term:
    """Return the term with the positions of its outcome and its group."""
    outcome, group = term.outcome, term.group
    outcome = None if outcome is None else _position(outcome, utilities.outcomes)
    if group is not None and not groups:
        raise PersuadeError("a rate within a group needs Cases that have groups")
    group = None if group is None else int(positions_of((group,), groups)[0])
    return replace(term, outcome=outcome, group=group)


def _position(outcome: int | str, names: Sequence[str]) -> int:
    """Return the position of an outcome that is given by its name, or else by that position."""
    (position,) = find_labels([str(outcome)], names)
    if position is None and outcome not in range(len(names)):
        raise PersuadeError(f"outcome must be one of {list(names)!r:.200}, but is {outcome!r}")
    return int(outcome) if position is None else position


def _coefficients(term: Term, utilities: Preferences, cells: Cells, moments: Floats) -> Floats:
    """Return what a unit of mass adds to a term, by group, cell and outcome."""
    if (payoffs := cells.agent) is None:
        raise PersuadeError("there must be an agent, and an IndirectUtility has none")
    if term.actions is not None:
        payoffs = np.sum(list(map(utilities.action_shares, term.actions)), 0)[cells.origin, None]
    counted = np.zeros_like(moments)
    counted[tuple(slice(None) if at is None else at for at in (term.group, term.outcome))] = 1
    mass = 1.0 if counted.all() else float(np.vdot(counted, moments))
    if mass == 0:
        raise PersuadeError("a rate is taken over no cases, since its outcome never occurs there")
    return np.asarray(term.factor / mass * counted[:, None] * payoffs)


@dataclass(frozen=True)
class ConstraintFigures(AsDict):
    """How a solution stands against one constraint, on its prior.

    Attributes
    ----------
    name : str
        The constraint as it was written.
    value, bound : float
        What is bounded, as the predictor has it, and the bound. For ``abs`` and `max_rate_gaps`,
        the value is the largest difference.
    slack : float
        How far the bound could be tightened before the predictor broke it.
    shadow_price : float or None
        What the principal gains for each unit that the bound is loosened, or for an equality,
        raised. It is None with `monotone`, whose value rises only by jumps.
    """

    name: str
    value: float
    bound: float
    slack: float
    shadow_price: float | None

    @classmethod
    def of_rows(
        cls, constraints: Sequence[Constraint], totals: Floats, prices: Floats | None = None
    ) -> tuple[ConstraintFigures, ...]:
        """Gather the left side and the multiplier of each row into each constraint's figures."""
        found, own = [], slice(0)
        for each in constraints:
            own, price = slice(own.stop, own.stop + len(each.signs) * len(each.sides)), None
            sides = zip(each.sides, totals[own].tolist(), strict=False)  # an equality has two rows
            value = max(side.constant + each.signs[0] * total for side, total in sides)
            slack = min(sign * (each.bound - value) for sign in each.signs)
            if prices is not None:
                price = float(prices[own] @ (1, -1) if each.sense == "==" else prices[own].sum())
            found.append(cls(str(each), value, each.bound, slack + 0.0, price))
        return tuple(found)


def _listed(value: Any) -> Iterable[Any]:
    return value if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _number(value: Any) -> float:
    if isinstance(value, Rate | Distance):
        raise PersuadeError(
            "a constraint must be linear in the rates. For a ratio, write rate(a) >= 0.8 * rate(b)"
        )
    return check.number("a number in a constraint", value)


def _exactly(number: float) -> str:
    """Return the shortest text that gives this number back."""
    return repr(number + 0.0).removesuffix(".0")


_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.LtE: operator.le,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.Lt: operator.lt,
    ast.Gt: operator.gt,
}


def _value_of(node: ast.expr) -> Any:
    """Evaluate numbers, `rate`, `abs`, arithmetic and one comparison, and nothing else."""
    match node:
        case ast.Constant(numbers.Real() as number):
            return float(number)
        case ast.Call(ast.Name("rate"), arguments, keywords):
            named: dict[Any, Any] = {each.arg: ast.literal_eval(each.value) for each in keywords}
            return rate(*map(ast.literal_eval, arguments), **named)
        case ast.Call(ast.Name("abs"), [inner], []):
            return abs(_value_of(inner))
        case ast.UnaryOp(op, inner):
            return _OPERATORS[type(op)](_value_of(inner))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _OPERATORS[type(op)](_value_of(left), _value_of(right))
    raise KeyError(node)

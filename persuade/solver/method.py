"""The interface between the driver and a method: a problem goes down, an assignment comes up.

A method works in scaled units, in which the payoff scale and each budget are about 1. It can
maximise any weighted sum of named quantities. The names are `OBJECTIVE`, `AGENT`, and the name of
each constraint, which stands for its slack. So a weight on a budget's name favours less error.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from persuade.checks import Floats
from persuade.errors import SolverError
from persuade.model.problem import CompiledProblem
from persuade.model.solution import Solution
from persuade.solver.highs import Master, Weights

OBJECTIVE = "objective"
AGENT = "agent"
PRINCIPAL: Weights = {OBJECTIVE: 1.0}
#: The principal's value, with a weight on the agent that is too small to move a unique optimum.
PRINCIPAL_THEN_AGENT: Weights = {OBJECTIVE: 1.0, AGENT: 1e-6}
#: A budget that is spent to less than this share does not bind.
BINDING_SHARE = 0.999


class Unattainable(SolverError):
    """A method found nothing feasible. The driver replaces this by the cause, if it proves one."""

    def __init__(self, *_: object) -> None:
        super().__init__("the request is too close to impossible to solve; loosen it")


@dataclass(frozen=True)
class PayoffScale:
    """The objective is measured from `origin`, in units of `size`, the payoff scale."""

    origin: float
    size: float

    def unscaled(self, value: float) -> float:
        """Return a scaled value of the objective in the user's units."""
        return self.origin + self.size * value


class Assignment(ABC):
    """A feasible way to send cases to signals, and a bound on every other way."""

    #: Its value for the weighted sum that was maximised.
    value: float
    #: Whether it is known that no other optimum is better for the agent.
    best_for_agent: bool = False

    @property
    @abstractmethod
    def upper_bound(self) -> float:
        """The most that any feasible assignment is worth for that sum."""

    @property
    def gap(self) -> float:
        """How far the value may be from the optimum."""
        return self.upper_bound - self.value

    @property
    @abstractmethod
    def ece(self) -> float:
        """Its calibration error, in the user's units."""

    @property
    def agent_value(self) -> float | None:
        """What the agent gets, in the user's units. Only a frontier asks for it."""
        raise NotImplementedError

    @abstractmethod
    def total(self, weights: Weights) -> float:
        """Return its value for another weighted sum."""

    @abstractmethod
    def shadow_prices(self, eps: float) -> Floats:
        """Return its slope in each budget, in the user's units, at a largest budget of `eps`."""

    @abstractmethod
    def may_spend_less(self, tol: float) -> bool:
        """Return whether the same value, within `tol`, might be had with less error."""

    @abstractmethod
    def require_feasible(self) -> None:
        """Raise `SolverError` unless it is feasible. This is for a value used without its rule."""

    @abstractmethod
    def better_scale(self, tol: float) -> PayoffScale | None:
        """Return a scale to solve again in, if the method's turned out not to suit this optimum."""

    @abstractmethod
    def solution(self, best: Self, shadow_prices: Floats, **stated: Any) -> Solution:
        """Carry it out. The bound comes from `best`, the optimum before ties were broken.

        Every figure is counted from the predictor. Raise `SolverError` if that breaks a constraint.
        """


class Method(ABC):
    """One way to solve one problem. It keeps what it has learnt from call to call."""

    name: ClassVar[str]
    #: The method that finds out whether a request is impossible, if this one cannot.
    reference: ClassVar[type[Method] | None] = None

    problem: CompiledProblem
    scale: PayoffScale
    #: The error that counts as 1. Errors far smaller, raised to a high power, are lost.
    error_unit: float
    #: Its restricted master problem. A method that has none overrides `relax`.
    master: Master

    @abstractmethod
    def __init__(
        self,
        problem: CompiledProblem,
        scale: PayoffScale | None = None,
        start: Assignment | None = None,
    ) -> None:
        """Choose a scale unless one is given. `start` is an earlier assignment to build on."""

    @abstractmethod
    def maximise(self, objective: Weights, tol: float) -> Assignment | None:
        """Return an assignment within `tol` of its bound, or as near as float64 allows.

        Return None if the variables generated so far cannot meet the constraints.
        """

    def optimum_for_both(self, tol: float) -> Assignment | None:
        """Return the optimum that is best for the agent, if a single search can find it."""
        return None

    def phase_one(self) -> float:
        """Generate variables until the constraints are met. Return the violation that is left."""
        return float("inf")  # a method that has them all from the start can add none

    def relax(self, amounts: Weights) -> None:
        """Let the named constraints be missed by these amounts, until told otherwise."""
        self.master.relax(amounts)

    def polished(self, chosen: Assignment, best: Assignment) -> tuple[Assignment, Assignment]:
        """Return the same two optima with more digits, where the search leaves them with few."""
        return chosen, best

    def move_budget(self, eps: float) -> bool:
        """Change the budget in place. Return False if a new method would do better."""
        return False

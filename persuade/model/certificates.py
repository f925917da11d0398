"""The prices that prove each method's bound, and the words for what a monotone one covers."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from persuade.checks import Floats
from persuade.model.cases import Cases
from persuade.model.prior import Prior
from persuade.model.problem import Problem
from persuade.text import counted, number_text

#: Two optima this near, as a share of their scale, differ only by their gaps and rounding.
_SAME_VALUE = 1e-8
#: A blind rule reads this many binary digits of its input, which are about six decimal ones.
_BLIND_BITS = 20


@dataclass(frozen=True, eq=False)
class Certificate:
    """Prices that bound the value of every predictor within the budget.

    Attributes
    ----------
    knots, prices : ndarray
        The convex price Gamma over the prior's hull, linear between its knots.
    budget_price : float
        What one more ``unit ** norm`` of ``ece ** norm`` is worth. It is infinite where the
        budget binds each prediction separately: under the maximum norm, or at eps 0 under a
        norm above 1.
    unit : float
        A typical error. Measuring in it keeps high powers from underflowing.
    norm : float
    rail_prices : ndarray
        The multiplier of each row of the constraints, and then that of a floor on resolution.
    scale : float
        The payoff scale, of which ``tol`` is a share.
    """

    knots: Floats
    prices: Floats
    budget_price: float
    unit: float
    norm: float
    rail_prices: Floats
    scale: float

    @property
    def alpha(self) -> float:
        """The multiplier of the constraint ``ece ** norm <= eps ** norm``."""
        if self.budget_price in (0, math.inf):
            return self.budget_price
        power = self.unit**self.norm
        return self.budget_price / power if power else math.inf

    def gamma(self, probabilities: Floats | float) -> Floats:
        """Return the price Gamma of true probabilities in the prior's hull."""
        return np.asarray(np.interp(probabilities, self.knots, self.prices))


@dataclass(frozen=True, eq=False)
class CaseCertificate:
    """Prices that bound the value of every predictor within the budgets.

    Attributes
    ----------
    prices : ndarray, shape (groups, cells, outcomes)
        Lambda: a case with probabilities p is paid ``prices[group, cell] @ p`` for being sent to
        a cell. That is never less than minus what its error would cost.
    face_prices : ndarray, shape (groups, cells, cells)
        The multiplier of "this cell's action is no worse than that one's", which proves it. With
        two outcomes a cell's ends do, and the last axis is empty.
    budget_prices : ndarray, shape (groups,)
        Alpha: what error costs in each group. They are 0 under the maximum norm.
    rail_prices, scale
        As in `Certificate`.
    """

    prices: Floats
    face_prices: Floats
    budget_prices: Floats
    rail_prices: Floats
    scale: float


@dataclass(frozen=True, eq=False)
class MonotoneCertificate:
    """Where a monotone rule could change, and prices that make a search of all such rules short.

    Prices alone bound only the best mixture of rules. So `persuade.verify` repeats the search, and
    uses them to discard each partial rule that cannot lead to a better one.

    Attributes
    ----------
    cuts : ndarray
        The inputs, scores or probabilities, at which a rule was allowed to change.
    budget_price : float or ndarray
        The price of the whole budget on ``ece ** norm``, or of each group's. It is 0 under the
        maximum norm.
    rail_prices : ndarray
        The multiplier of each row of the constraints.
    value_step : float
        The values of any two rules differ by a multiple of this. It is 0 if no such step is known.
    scale : float
        The payoff scale, of which ``tol`` is a share.
    one_step : bool
        Whether each action was held to one of the allowed predictions.
    """

    cuts: Floats
    budget_price: float | Floats
    rail_prices: Floats
    value_step: float
    scale: float
    one_step: bool = False

    def rivals(self, problem: Problem) -> str:
        """Name the predictors that the bound covers."""
        prior, words = problem.prior, "monotone rules"
        if isinstance(prior, Prior):
            scores, count = prior.score_edges, len(prior.support) if prior.support.exact else 0
        else:
            scores, count = prior.scores, len(distinct_inputs(prior)[0])
        if scores is not None or len(self.cuts) != count - 1:
            inputs = "chosen point" if scores is None else "chosen score"
            words += f" that change only at {counted(len(self.cuts), inputs)}"
        return f"{words}, with one prediction for each action" if self.one_step else words


def distinct_inputs(cases: Cases, blind: bool = False) -> tuple[Floats, Floats]:
    """Return the least and the greatest of each set of inputs that a monotone rule cannot part.

    A `blind` rule reads only their leading digits, since the last ones could give a group away.
    """
    inputs = np.unique(cases.inputs(takes_scores=True)[cases.weights > 0])
    if not blind:
        return inputs, inputs
    fractions, exponents = np.frexp(inputs)
    rounded = np.ldexp(np.rint(np.ldexp(fractions, _BLIND_BITS)), exponents - _BLIND_BITS)
    differ = rounded[1:] > rounded[:-1]
    return inputs[np.append(True, differ)], inputs[np.append(differ, True)]


def cost_text(problem: Problem, value: float, free_value: float, scale: float) -> str:
    """Say what the principal gave up for a monotone rule."""
    cost, free = free_value - value, number_text(free_value, scale)
    if cost > (same := _SAME_VALUE * max(scale, abs(value))):
        return f"Monotonicity costs {cost:.6g}: the unconstrained optimum gets {free}."
    if cost < -same and (problem.prior.recalibration or problem.blind):
        seen = "the isotonic fit" if problem.prior.recalibration else "bins of the inputs"
        return f"The unconstrained optimum gets only {free}, since it sees just {seen}."
    return "Monotonicity costs nothing: the unconstrained optimum is worth the same."

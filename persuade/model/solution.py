"""The answer to a problem, with the evidence that it is optimal."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from persuade.checks import Floats, Ints
from persuade.model.evaluation import Evaluation, evaluate, measure_solution
from persuade.model.indirect import interpolation_figures, interpolation_text
from persuade.model.monotone import MonotoneCertificate, cost_text
from persuade.model.pickles import Unpickles
from persuade.model.predictor import Predictor
from persuade.model.problem import Problem
from persuade.model.stake import allowed_gap, gap_text, optimal_text, payoff_at_stake, smooth_stake
from persuade.results import AsDict
from persuade.text import Printable, Summary, level_text, number_text


@dataclass(frozen=True, eq=False)
class Calibrated:
    """F, the calibrated predictor: a mean-preserving contraction of the prior.

    Attributes
    ----------
    probabilities : ndarray
        Distinct true probabilities, in increasing order.
    masses : ndarray
    """

    probabilities: Floats
    masses: Floats


@dataclass(frozen=True, eq=False)
class Miscalibration:
    """chi: ``masses[i]`` has ``true_probabilities[i]`` and is published as ``predictions[i]``.

    Attributes
    ----------
    true_probabilities, predictions : ndarray
    masses : ndarray
        Joint masses, which sum to 1.
    """

    true_probabilities: Floats
    predictions: Floats
    masses: Floats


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
        The multipliers of the agent's floor, the caps on actions and the floor on resolution,
        in that order, for those that were asked for.
    scale : float
        The payoff at stake, of which ``tol`` is a share.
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


@dataclass(frozen=True)
class Guarantee(AsDict):
    """What `persuade.fit` promises of the population that its rows came from.

    Attributes
    ----------
    eps, confidence : float
        The chance that `fit` returns a predictor whose ECE in the population is over `eps` is
        at most ``1 - confidence``.
    fit_rows : int
        How many rows gave the prior, on which the solution's own figures are counted.
    test_rows : int
        How many other rows tested the predictor.
    """

    eps: float
    confidence: float
    fit_rows: int
    test_rows: int

    def text(self, budget: str) -> str:
        """Return the promise in words, given those for its budget."""
        return (
            f"Fitted on {self.fit_rows:,} rows and tested on {self.test_rows:,} others: "
            f"the population's ECE is within {budget}, "
            f"with {level_text(self.confidence)} confidence."
        )


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Printable, Unpickles):
    """An optimal predictor, what it is worth, and the proof.

    Attributes
    ----------
    predictor : Predictor
    value : float
        The principal's expected utility.
    agent_value : float or None
        The agent's expected utility. None for an `IndirectUtility`.
    ece : float
        The predictor's calibration error, in the problem's norm.
    upper_bound : float
        No predictor that meets the request is worth more to the principal. With `monotone`, that
        covers the rules that change only at ``certificate.cuts``.
    shadow_price : float
        The derivative of `value` with respect to eps. With `monotone` it is 0, because the value
        rises only by jumps.
    calibrated : Calibrated
        F, the first step: the distribution of the true probability given the prediction.
    miscalibration : Miscalibration
        chi, the second step: how true probabilities are published.
    certificate : Certificate
        Gamma and alpha, from which `upper_bound` follows.
    problem : Problem
        The arguments of `solve`, once checked: ``problem.prior``, ``problem.eps`` and so on.
    method : str
        "two-step", "grid", "direct" or "monotone".
    tol : float
        The gap that was asked for, as a share of ``certificate.scale``.
    among_optima : str
        How the choice among optimal predictors was made.
    guarantee : Guarantee or None
        The promise about the population, for a solution from `fit` with a confidence.
        ``problem.eps`` is then the part of ``guarantee.eps`` that it was safe to spend.
    from_file : bool
        Whether it was loaded, so that its figures are claims until `persuade.verify` checks them.
    free_value : float or None
        With `monotone`, the optimum without it, for the same prior, budget and other limits.
    gap : float

    Examples
    --------
    >>> import persuade
    >>> utilities = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
    >>> solution = persuade.solve({0: 0.7, 1: 0.3}, utilities, eps=0.05)
    >>> round(solution.value, 9), round(solution.shadow_price, 9), solution.gap < 1e-9
    (0.7, 2.0, True)
    """

    predictor: Predictor
    value: float
    agent_value: float | None
    ece: float
    upper_bound: float
    shadow_price: float
    calibrated: Calibrated
    miscalibration: Miscalibration
    certificate: Certificate | MonotoneCertificate
    problem: Problem
    method: str
    tol: float
    among_optima: str
    #: Which of the problem's cells each prediction is in.
    cell_indices: Ints
    guarantee: Guarantee | None = None
    from_file: bool = False
    free_value: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "predictor", self.predictor.on(self.problem.prior))

    @property
    def gap(self) -> float:
        """The most that any other predictor could add to `value`."""
        return max(self.upper_bound - self.value, 0.0)

    @property
    def among(self) -> str | None:
        """With `monotone`, the rules that `upper_bound` covers, in words. Otherwise None."""
        if isinstance(self.certificate, MonotoneCertificate):
            return self.certificate.rivals(self.problem.prior)
        return None

    def evaluate(
        self,
        scores: Any,
        outcomes: Any,
        *,
        confidence: float = 0.95,
        weights: Any = None,
        by: Any = None,
    ) -> Evaluation:
        """Measure the ECE and both parties' values on held-out rows, with intervals.

        The rows must be independent, and must have played no part in making the predictor or
        the model that scores them. A random prediction is averaged over, not drawn.

        Parameters
        ----------
        scores : array_like
            Scores if the predictor takes scores, else probabilities.
        outcomes : array_like
            0 or 1 for each score.
        confidence : float, default 0.95
            Each interval holds the population's figure with at least this probability,
            whatever the number of rows.
        weights : array_like, optional
            How much of the population each row stands for, on any scale, as for
            `Prior.from_scores`. The intervals take the largest as the largest that there is.
        by : array_like, dict or DataFrame, optional
            Labels, as for `persuade.audit`, to evaluate each group too.

        Returns
        -------
        Evaluation

        Examples
        --------
        >>> import persuade
        >>> utilities = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
        >>> solution = persuade.solve({0: 0.7, 1: 0.3}, utilities, eps=0.05)
        >>> guilty = [0] * 800 + [1] * 200  # fewer than the prior expects
        >>> held_out = solution.evaluate(guilty, guilty)
        >>> round(held_out.ece, 4), round(held_out.value, 4), held_out.ece_interval[0] > 0.05
        (0.1286, 0.6571, True)
        """
        measure = partial(measure_solution, self)
        return evaluate(self.predictor, measure, (scores, outcomes, weights), by, confidence)

    def to_dict(self) -> dict[str, Any]:
        """Return the figures and the predictions, as plain data.

        For a solution from `fit`, "eps" is the promised budget, and the guarantee's
        "design_eps" is the part of it that was spent.

        Examples
        --------
        >>> import persuade
        >>> utilities = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
        >>> round(persuade.solve({0: 0.7, 1: 0.3}, utilities, eps=0.05).to_dict()["value"], 9)
        0.7
        """
        problem, promise = self.problem, self.guarantee
        figures = ("value", "agent_value", "ece", "upper_bound", "gap", "shadow_price", "method")
        return {
            "eps": (promise or problem).eps,
            "norm": problem.norm,
            **{name: getattr(self, name) for name in figures},
            "free_value": self.free_value,
            "among": self.among,
            **self.predictor.to_dict(),
            **interpolation_figures(problem.utilities),
            "guarantee": promise and promise.to_dict() | {"design_eps": problem.eps},
        }

    def summary(self) -> Summary:
        """Return what it prints as."""
        problem, stake = self.problem, self._stake()
        values = f"Principal's value {number_text(self.value, stake)}"
        if self.agent_value is not None:
            values += f", agent's value {self.agent_value:.6g}"
        budget = (
            f"ECE {number_text(self.ece, 1e3 * problem.prior.mean)} of a budget of {problem.eps:g}"
        )
        budget += f" (norm {problem.norm:g})"
        if not problem.monotone:
            budget += f", shadow price {number_text(self.shadow_price, stake)}"
        lines = [f"{values}.", f"{budget}."]
        if limits := [name for name in problem.limits if name != "monotone"]:
            lines.append(f"The predictor is also limited by {', '.join(limits)}.")
        if problem.monotone:
            lines.append("The rule never falls and never draws lots.")
        if self.free_value is not None:
            lines.append(cost_text(self.value, self.free_value, stake))
        whole = self.qualified(lines, self._promise_text())
        return replace(whole, footer=self.predictor.cautions())

    def _promise_text(self) -> list[str]:
        """Say what `fit` promised, if anything."""
        return [] if self.guarantee is None else [self.guarantee.text(f"{self.guarantee.eps:g}")]

    def qualified(self, figures: list[str], after: list[str]) -> Summary:
        """Return a summary that says how far its `figures` can be trusted. Any doubt leads."""
        optimal = self.gap <= allowed_gap(self.value, self._stake())
        lines = [] if optimal else [self.doubt(self.gap)]
        if self.from_file:
            lines.append("These are the claims of a file. Check them with persuade.verify.")
        lines += figures
        if self.predictor.takes_scores:
            lines.append("These figures are in sample, on the rows that gave the prior.")
        if optimal and not self.from_file:
            lines.append(f"Certified {optimal_text(self.among)}.")
        table = self.predictor.table(self.problem.prior)
        lines += [*interpolation_text(self.problem.utilities), *after, *table.lines]
        return replace(table, lines=lines)

    def doubt(self, gap: float) -> str:
        """Say what a wide `gap` leaves open."""
        return gap_text(gap, self.among)

    def _stake(self) -> float:
        cells, predictor = self.problem.cells, self.predictor
        if cells.tilt is not None:
            return smooth_stake(cells.end_payoffs)
        used = cells.principal[self.cell_indices], predictor.masses, predictor.true_probabilities
        return payoff_at_stake(self.problem, cells.lo, cells.hi, cells.principal, *used)

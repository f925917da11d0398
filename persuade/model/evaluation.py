"""How a solution does on rows that it has not seen."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from persuade import checks as check
from persuade.checks import Floats
from persuade.model.confidence import Tally
from persuade.text import Printable, Summary, number_text

if TYPE_CHECKING:
    from persuade.model.solution import Solution


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Printable):
    """A solution's figures on held-out rows. Get one from `Solution.evaluate`.

    Attributes
    ----------
    ece : float
        The ECE of the rows, in the problem's norm. Noise makes it too high on average.
    value : float
        The principal's mean utility.
    agent_value : float or None
        The agent's mean utility. None for an `IndirectUtility`.
    ece_interval, value_interval, agent_value_interval : tuple of float
        Each holds the population's figure with probability at least `confidence`.
    masses, true_probabilities : ndarray
        For each of the predictor's predictions, its share of the rows and their frequency of
        outcome 1, which is NaN if it got none.
    rows : int
    confidence : float
    """

    ece: float
    value: float
    agent_value: float | None
    ece_interval: tuple[float, float]
    value_interval: tuple[float, float]
    agent_value_interval: tuple[float, float] | None
    masses: Floats
    true_probabilities: Floats
    rows: int
    confidence: float
    _solution: Solution

    def summary(self) -> Summary:
        """Return what it prints as."""
        solution = self._solution
        problem = solution.problem
        figures: dict[str, tuple[float, ...]] = {
            f"ECE (norm {problem.norm:g})": (solution.ece, self.ece, *self.ece_interval),
            "principal's value": (solution.value, self.value, *self.value_interval),
        }
        if solution.agent_value is not None and self.agent_value is not None:
            interval = self.agent_value_interval or ()
            figures["agent's value"] = (solution.agent_value, self.agent_value, *interval)
        rows = [
            (name, *(number_text(number, 1e3 * max(map(abs, numbers))) for number in numbers))
            for name, numbers in figures.items()
        ]
        eps = (solution.guarantee or problem).eps
        verdict = f"These rows cannot tell whether the population's ECE is within {eps:g}."
        if self.ece_interval[1] <= eps:
            verdict = f"These rows show that the population's ECE is within {eps:g}."
        if self.ece_interval[0] > eps:
            verdict = f"These rows show that the population's ECE is over {eps:g}."
        title = f"On {self.rows:,} held-out row{'s' * (self.rows > 1)}"
        title += f", with {100 * self.confidence:.12g}% confidence intervals."
        return Summary([title], ("", "promised", "held out", "from", "to"), rows, [verdict])


def evaluate(solution: Solution, scores: Any, outcomes: Any, confidence: Any) -> Evaluation:
    """Do the work of `Solution.evaluate`."""
    predictor, problem = solution.predictor, solution.problem
    confidence = check.number("confidence", confidence, 0, 1, strict=True)
    tally, risk = Tally.of(predictor, scores, outcomes), 1 - confidence

    # An ECE below the noise of the rows cannot be seen, so the bounds do not aim at one.
    size = max(solution.ece, math.sqrt(len(predictor.predictions) / tally.rows))
    principal = problem.cells.principal[solution.cell_indices]
    agent = None if problem.cells.agent is None else problem.cells.agent[solution.cell_indices]
    seen = tally.counts.sum(axis=1)
    return Evaluation(
        ece=tally.ece(problem.norm),
        value=tally.mean(principal),
        agent_value=None if agent is None else tally.mean(agent),
        ece_interval=(
            tally.least_ece(problem.norm, risk / 2, size),
            tally.most_ece(problem.norm, risk / 2, size),
        ),
        value_interval=tally.interval(principal, risk),
        agent_value_interval=None if agent is None else tally.interval(agent, risk),
        masses=check.frozen(seen / tally.rows),
        true_probabilities=check.frozen(tally.counts[:, 1] / np.where(seen > 0, seen, np.nan)),
        rows=tally.rows,
        confidence=confidence,
        _solution=solution,
    )

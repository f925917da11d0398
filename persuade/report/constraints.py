"""A problem's constraints in words, and whether the true probabilities would meet them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from persuade.model.baselines import truthful_values
from persuade.model.indirect import IndirectUtility
from persuade.model.problem import Problem
from persuade.report.page import percent, plainly
from persuade.rounding import equal
from persuade.verification.cells import problem_cells

#: More allowed predictions than this are counted and not listed.
_MAX_LISTED = 6
_WORDED = {
    "min_agent_value",
    "max_action_rates",
    "min_resolution",
    "margin",
    "decimals",
    "predictions",
    "monotone",
}


@dataclass(frozen=True)
class Condition:
    """One constraint beside the budget."""

    demand: str
    #: What the truth does instead, if it breaks the constraint.
    breach: str = ""


def conditions(problem: Problem) -> list[Condition]:
    """Return every constraint of a problem but its budget."""
    # A limit that has no sentence here yet must still be named.
    others = [Condition(f"{name} is set") for name in problem.limits if name not in _WORDED]
    return [*_on_values(problem), *_on_predictions(problem), *others]


def constraints_text(problem: Problem) -> list[str]:
    """Return a paragraph that names every constraint and each that the truth breaks, or none."""
    found = conditions(problem)
    if not found:
        return []
    text = f"Beside the budget, {joined([each.demand for each in found])}."
    if breaches := [each.breach for each in found if each.breach]:
        text += f" The truth breaks the constraints: {joined(breaches)}."
    return [text]


def truth_text(problem: Problem, value: str) -> str:
    """Say what the truth gets the principal, and whether it would be allowed."""
    if isinstance(problem.utilities, IndirectUtility) and _excludes_truth(_unlimited(problem)):
        # The utility is known only on its grid, and moving to that may take more than the budget.
        return f"The grid's nearest prediction to each true probability gets {value}, at any error."
    if any(each.breach for each in conditions(problem)):
        return f"Publishing the true probabilities would get {value}, but breaks the constraints."
    return f"Publishing the true probabilities gets {value}."


def joined(parts: Sequence[str]) -> str:
    """Return "a, b and c"."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _on_values(problem: Problem) -> Iterator[Condition]:
    states, cells = problem.prior.support, problem.utilities.cells
    if (floor := problem.min_agent_value) is not None:
        value = truthful_values(states, cells)[1]
        assert value is not None
        # No forecast serves the agent better than the truth, but ties may be settled otherwise.
        breach = f"it gives the agent {plainly(value)}" * _exceeds(floor, value)
        yield Condition(f"the agent must get at least {floor:g}", breach)
    for action, rate in problem.max_action_rates:
        # The share of an action is the value of an agent who is paid 1 for taking it.
        paid = problem.utilities.action_shares(action)[:, None].repeat(2, axis=1)
        share = truthful_values(states, replace(cells, agent=paid))[1]
        assert share is not None
        breach = f"it leads to “{action}” in {percent(share)} of cases" * _exceeds(share, rate)
        yield Condition(f"“{action}” may be chosen in at most {percent(rate)} of cases", breach)
    if problem.min_resolution:
        yield Condition(f"the resolution must be at least {problem.min_resolution:g}")


def _on_predictions(problem: Problem) -> Iterator[Condition]:
    free = _unlimited(problem)
    # An indirect utility has no thresholds, so a margin asks nothing of it.
    if (margin := problem.margin) and not isinstance(problem.utilities, IndirectUtility):
        breach = "it comes nearer to a threshold" * _excludes_truth(replace(free, margin=margin))
        yield Condition(f"predictions must stay {margin:g} from every threshold", breach)
    if (places := problem.decimals) is not None:
        demand = f"predictions must have at most {places} decimal{'s' * (places != 1)}"
        breach = "it has more decimals or lies on a threshold"
        yield Condition(demand, breach * _excludes_truth(replace(free, decimals=places)))
    if (listed := problem.predictions) is not None:
        demand = f"predictions must be among {len(listed):,} listed values"
        if len(listed) <= _MAX_LISTED:
            demand = f"predictions must be among ({', '.join(f'{q:g}' for q in listed)})"
        breach = "it has values that are not listed or lie on a threshold"
        yield Condition(demand, breach * _excludes_truth(replace(free, predictions=listed)))
    if problem.monotone:
        rises = "score" if problem.prior.score_edges is not None else "true probability"
        yield Condition(f"the prediction must not be random, or fall as the {rises} rises")


def _unlimited(problem: Problem) -> Problem:
    return replace(problem, margin=0.0, decimals=None, predictions=None)


def _exceeds(a: float, b: float) -> bool:
    return bool(a > b and not equal(a, b))


def _excludes_truth(problem: Problem) -> bool:
    """Return whether the limits on predictions rule out some true probability."""
    cells, states = problem_cells(problem), problem.prior.support
    if not cells.open.any():
        return True
    for points in [states.means] if states.exact else [states.lows, states.means, states.highs]:
        if not equal(
            points + np.maximum(cells.outside(cells.locate(points), points), 0), points
        ).all():
            return True
    return False

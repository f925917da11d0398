"""A monotone rule for each group: the groups' own problems, and their steps as one tree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from persuade.checks import Floats, Ints
from persuade.model.cases.tree import CaseRule, Tree
from persuade.model.problem import Problem
from persuade.model.solution import Solution
from persuade.text import counted


@dataclass(frozen=True, eq=False)
class GroupCertificates:
    """The proof for a rule that is monotone in each group. Nothing joins the groups' problems.

    Attributes
    ----------
    parts : tuple of Solution
        Each group's own monotone solution, in the order of the groups, with its certificate.
    scale : float
        The payoff at stake, of which ``tol`` is a share: the mean of the groups' own.
    """

    parts: tuple[Solution, ...]
    scale: float

    def rivals(self) -> str:
        """Name the predictors that the bound covers."""
        words = "rules that are monotone in each group"
        if all(part.among == "monotone rules" for part in self.parts):
            return words
        cuts = sum(len(getattr(part.certificate, "cuts", ())) for part in self.parts)
        inputs = "chosen score" if self.parts[0].predictor.takes_scores else "chosen point"
        return f"{words} and change only at {counted(cuts, inputs)} in all"


def group_problems(problem: Problem) -> list[Problem]:
    """Return each group's problem on its own."""
    assert problem.cases is not None
    pairs = zip(problem.cases.group_priors, problem.budgets, strict=True)
    return [replace(problem, prior=prior, eps=eps, group_eps=()) for prior, eps in pairs]


def search_tree(steps: Sequence[tuple[Floats, Ints]]) -> CaseRule:
    """Return the rule that finds a case's step by bisection, given each group's edges and signals.

    The features are (1, x). A node's tests are x - edge and then 0, and the first wins a tie. The
    sign of a difference of floats is exact, so x goes up exactly when it is at least the edge.
    """
    nodes = list(steps)
    tests: list[tuple[float, float]] = []
    children: list[int] = []
    for edges, signals in nodes:  # this also reaches the nodes that it adds
        if len(edges):
            middle = len(edges) // 2
            tests += [(-edges[middle], 1.0), (0.0, 0.0)]
            children += [len(nodes), len(nodes) + 1]
            nodes.append((edges[middle + 1 :], signals[middle + 1 :]))
            nodes.append((edges[:middle], signals[: middle + 1]))
    inner = np.array([len(edges) > 0 for edges, _ in nodes])
    last, starts = 2 * inner.cumsum(), np.append(0, (~inner).cumsum())
    tree = Tree(last - 2 * inner, last, np.reshape(tests, (-1, 2)), np.array(children, np.intp))
    chosen = np.array([signals[0] for _, signals in nodes], np.intp)[~inner]
    return CaseRule(tree, starts, chosen, np.ones(len(chosen)), np.empty((0, 2)))

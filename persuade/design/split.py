"""The one reduction: groups that nothing joins are separate problems."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from persuade.errors import InfeasibleError
from persuade.model.prior import Prior
from persuade.model.problem import Problem
from persuade.model.rule import Rule
from persuade.model.solution import GroupCertificates, Solution, cells_of
from persuade.solver.published import Published

Found = TypeVar("Found")


@dataclass(frozen=True)
class SplitByGroup:
    """Takes a `Problem.separable` apart, and joins the answers of its groups."""

    problem: Problem

    def map(self, work: Callable[..., Found], *arguments: Any) -> list[Found]:
        """Call `work` with each group's own problem. A refusal names the group."""
        found = []
        for name, part in zip(
            self.problem.source.group_names, self.problem.by_group(), strict=True
        ):
            try:
                found.append(work(part, *arguments))
            except InfeasibleError as error:
                raise InfeasibleError(f"in group {name!r}, {error}") from None
        return found

    def mean(self, figures: Sequence[Any]) -> float:
        """Return the mean over all the cases of a figure for each group."""
        return float(self.problem.source.group_masses @ np.array(figures))

    def pooled(self) -> Problem:
        """Return the problem with no groups, and the one budget that theirs imply."""
        problem, priors = self.problem, self.problem.source.by_group()
        states = np.concatenate([prior.states for prior in priors])
        pairs = zip(priors, problem.source.group_masses, strict=True)
        weights = np.concatenate([mass * prior.weights for prior, mass in pairs])
        return replace(
            problem, prior=Prior(states, weights), eps=problem.overall_budget, group_eps=()
        )

    def join(self, parts: Sequence[Solution]) -> Solution:
        """Return the solution of the whole problem, from that of each group."""
        own, shares = [part.predictor for part in parts], self.problem.source.group_masses
        groups = np.arange(len(own)).repeat([len(each.masses) for each in own])
        figures = [(each.predictions, each.masses, each.true_probabilities) for each in own]
        predictions, masses, truths = np.hstack(figures)
        mass = (shares[groups] * masses * [1 - truths, truths]).T
        cell = np.concatenate([cells_of(each, self.problem) for each in own])
        published = Published.of(self.problem, groups, cell, predictions, mass)
        rules = [x.rule.renumbered(published.places[groups == at]) for at, x in enumerate(own)]
        choices = {part.among_optima for part in parts}
        scale = self.mean([part.certificate.scale for part in parts])
        return published.solution(
            Rule.joined(rules),
            self.mean([each.random_share for each in own]),
            [part.value for part in parts],
            shares * [part.shadow_price for part in parts],
            self.mean([part.upper_bound for part in parts]),
            certificate=GroupCertificates(tuple(parts), scale),
            method=parts[0].method,
            tol=parts[0].tol,
            among_optima=choices.pop() if len(choices) == 1 else "any",
        )

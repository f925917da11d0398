"""The record of a predictor for `Cases`. Building one refuses a tree that could not be followed."""

from __future__ import annotations

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt

from persuade import checks as check
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.io.saved.cases import (
    GroupName,
    SavedMaps,
    built_headings,
    built_maps,
    built_names,
    saved_headings,
    saved_maps,
    saved_names,
)
from persuade.io.saved.records import (
    Numbers,
    NumbersOrRows,
    Positions,
    Record,
    Rows,
    Since,
    require_masses,
    require_table,
    require_within,
)
from persuade.model.cases.predictor import CaseForm, CasePredictor
from persuade.model.cases.tree import CaseRule, Tree


class SavedNode(Record):
    """A node of the tree. It has tests and children, or else it is a leaf and has a lottery."""

    tests: Rows
    children: Positions
    choices: Positions
    shares: Numbers

    def require_sound(self, at: int, nodes: int, features: int, predictions: int) -> None:
        name, children = f"nodes[{at}]", self.children
        if bool(len(children)) == bool(len(self.choices)):
            raise PersuadeError(f"{name} must have children or choices, and not both")
        if self.tests.shape != ((len(children), features) if len(children) else (0, 0)):
            raise PersuadeError(f"{name}.tests must have {features} numbers for each child")
        # Children that come after their parents make every path end.
        if not ((at < children) & (children < nodes)).all():
            raise PersuadeError(f"{name}.children must be later nodes")
        check.same_length(**{f"{name}.choices": self.choices, f"{name}.shares": self.shares})
        require_within(f"{name}.choices", self.choices, predictions)
        if len(set(self.choices.tolist())) < len(self.choices):
            raise PersuadeError(f"{name}.choices names a prediction twice")
        if len(self.choices):
            require_masses(f"{name}.shares", self.shares)


def saved_nodes(rule: CaseRule) -> list[SavedNode]:
    """Return the record of each node of a rule's tree."""
    tree, nodes = rule.tree, []
    for at, (first, last) in enumerate(zip(tree.first, tree.last, strict=True)):
        entries = slice(rule.starts[at], rule.starts[at + 1]) if first == last else slice(0)
        nodes.append(
            SavedNode(
                tests=tree.tests[first:last].tolist(),
                children=tree.children[first:last],
                choices=rule.signals[entries],
                shares=rule.shares[entries],
            )
        )
    return nodes


def built_rule(nodes: list[SavedNode], features: int, choices: int, principal: Floats) -> CaseRule:
    """Check one or more nodes, and return their rule."""
    for at, node in enumerate(nodes):
        node.require_sound(at, len(nodes), features, choices)
    branches = np.cumsum([0, *(len(node.children) for node in nodes)], dtype=np.intp)
    tests = np.concatenate([node.tests.reshape(-1, features) for node in nodes])
    children = np.concatenate([node.children for node in nodes])
    return CaseRule(
        Tree(branches[:-1], branches[1:], tests, children),
        np.cumsum([0, *(len(node.choices) for node in nodes)], dtype=np.intp),
        np.concatenate([node.choices for node in nodes]),
        np.concatenate([node.shares for node in nodes]),
        principal,
    )


class SavedCasePredictor(Record):
    since = 2

    predictions: NumbersOrRows
    true_probabilities: NumbersOrRows
    masses: Numbers
    actions: list[str]
    random_share: NonNegativeFloat
    outcome_names: list[str] | None
    group_names: list[GroupName]
    stake_columns: NonNegativeInt
    stake_names: list[str] | None
    principal: Rows | None
    maps: SavedMaps
    steps_of: Annotated[Literal["scores", "probabilities"] | None, Since(2)] = None
    nodes: list[SavedNode]

    @classmethod
    def of(cls, predictor: CasePredictor) -> Self:
        form, by_action = predictor.form, predictor.form.stake_columns > 1
        return cls.copied(
            predictor,
            actions=list(predictor.actions),
            outcome_names=saved_headings(form.outcome_names),
            group_names=saved_names(form.group_names),
            stake_columns=form.stake_columns,
            # The payoffs are private, so they are written only if the tests need them.
            stake_names=saved_headings(form.stake_names) if by_action else None,
            principal=predictor.rule.principal if by_action else None,
            maps=saved_maps(form.maps),
            steps_of=form.steps_of,
            nodes=saved_nodes(predictor.rule),
        )

    def build(self) -> CasePredictor:
        predictions, truths = self.predictions, self.true_probabilities
        require_table("predictor", self.masses, predictions=predictions, true_probabilities=truths)
        check.same_length(predictions=predictions, actions=self.actions)
        outcomes, groups = 2 if predictions.ndim == 1 else predictions.shape[1], self.group_names
        form = CaseForm(
            scalar=predictions.ndim == 1,
            outcome_count=outcomes,
            outcome_names=built_headings("outcome_names", self.outcome_names, outcomes),
            stake_columns=self.stake_columns,
            stake_names=built_headings("stake_names", self.stake_names, self.stake_columns),
            group_names=built_names(groups),
            maps=built_maps(self.maps, predictions, len(groups)),
            steps_of=self.steps_of,
        )
        actions, rule = tuple(self.actions), self._rule(outcomes)
        if self.steps_of and (form.maps or not form.scalar or rule.tree.edges is None):
            raise PersuadeError(
                "with steps_of there must be one probability a case, no maps and no stakes, and "
                "each node's tests must be [[-edge, 1], [0, 0]]"
            )
        return CasePredictor(
            predictions, self.masses, truths, actions, self.random_share, form, rule
        )

    def _rule(self, outcomes: int) -> CaseRule:
        stakes, nodes = self.stake_columns, self.nodes
        principal = np.empty((0, outcomes)) if self.principal is None else self.principal
        if principal.shape != (stakes * (stakes > 1), outcomes):
            raise PersuadeError("principal must have a row for each of several stakes, or be null")
        if len(nodes) < max(len(self.group_names), 1):
            raise PersuadeError("nodes must have a root for each group, or one for all")
        features = outcomes + (outcomes if stakes == 1 else stakes)
        return built_rule(nodes, features, len(self.predictions), principal)

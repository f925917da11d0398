"""A predictor's record, with its maps of scores. Building one refuses a rule that is unsound."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.data.labels import label_text, probability_rows
from persuade.errors import PersuadeError
from persuade.io.saved.records import (
    Numbers,
    NumbersOrRows,
    Positions,
    Probabilities,
    Record,
    Rising,
    Rows,
    Since,
    require_masses,
    require_rising,
    require_table,
    require_within,
)
from persuade.model.form import CaseForm
from persuade.model.mix import Mix
from persuade.model.predictor import Predictor
from persuade.model.rule import Intervals, Lottery, Rule, Tree
from persuade.model.scores import IsotonicSteps, ScoreBins, ScoreMap, StakeBands, TemperatureMap

Takes = Literal["scores", "probabilities"]
GroupName = str | bool | int | float

#: Beside its figures, a predictor of one number has `takes` and `rule`. Any other has these.
_OF_FORM = ("outcome_names", "group_names", "stake_columns", "stake_names", "maps")
_OF_TREES = (*_OF_FORM, "random_share", "principal", "nodes")


class SavedSteps(Record):
    form: Literal["isotonic"]
    edges: Rising
    levels: Probabilities
    stakes: Annotated[NumbersOrRows | None, Since(3)] = None

    def build(self, outcomes: int | None, stakes: int) -> IsotonicSteps:
        if outcomes is not None or len(self.levels) != len(self.edges) + 1:
            raise PersuadeError("an isotonic map takes one score, and has a level more than edges")
        if self.stakes is not None and self.stakes.shape != (len(self.levels), stakes):
            raise PersuadeError("a map's stakes must be a case's stakes for each level")
        return IsotonicSteps(self.edges, self.levels, self.stakes)


class SavedBins(Record):
    since = 3

    form: Literal["bins"]
    parts: Positions
    columns: Positions
    cuts: Numbers
    rows: Rows
    stakes: NumbersOrRows | None

    def build(self, outcomes: int | None, stakes: int) -> ScoreBins:
        check.same_length(parts=self.parts, columns=self.columns, cuts=self.cuts)
        count = len(self.cuts) + 1
        earlier = (self.parts >= 0) & (self.parts < np.arange(1, count))
        if self.rows.shape != (count, outcomes) or not earlier.all():
            raise PersuadeError("a map of bins must cut earlier bins, and have a row for each")
        require_within("a map's columns", self.columns, outcomes or 0)
        if getattr(self.stakes, "shape", (count, 0)) != (count, stakes):
            raise PersuadeError("a map's stakes must be a case's stakes for each bin")
        probability_rows("a map's rows", self.rows)
        cuts = zip(self.parts.tolist(), self.columns.tolist(), self.cuts.tolist(), strict=True)
        return ScoreBins(tuple(cuts), self.rows, self.stakes)


class SavedTemperature(Record):
    form: Literal["temperature"]
    slope: float
    biases: Numbers

    def build(self, outcomes: int | None, stakes: int) -> TemperatureMap:
        if len(self.biases) != outcomes:
            raise PersuadeError("a temperature map takes rows, and has a bias for each outcome")
        return TemperatureMap(self.slope, self.biases)


class SavedBands(Record):
    since = 3

    form: Literal["bands"]
    column: int
    cut: float
    #: The maps below the cut and from it.
    parts: SavedMaps

    def build(self, outcomes: int | None, stakes: int) -> StakeBands:
        if not 0 <= self.column < stakes or len(self.parts) != 2:
            raise PersuadeError("a map of bands must cut one of the stakes into two parts")
        return StakeBands(self.column, self.cut, *(x.build(outcomes, stakes) for x in self.parts))


SavedMap = SavedSteps | SavedBins | SavedTemperature | SavedBands
SavedMaps = list[Annotated[SavedMap, Field(discriminator="form")]]


def saved_map(each: ScoreMap) -> SavedMap:
    """Return the record of a map from scores to probabilities."""
    if isinstance(each, StakeBands):
        halves = [saved_map(each.below), saved_map(each.above)]
        return SavedBands.of(each, form="bands", parts=halves)
    if isinstance(each, ScoreBins):
        parts, columns, cuts = ([cut[at] for cut in each.cuts] for at in range(3))
        return SavedBins.of(each, form="bins", parts=parts, columns=columns, cuts=cuts)
    if isinstance(each, IsotonicSteps):
        return SavedSteps.of(each, form="isotonic")
    return SavedTemperature.of(each, form="temperature")


def built_maps(maps: SavedMaps, like: Floats, groups: int, stakes: int) -> tuple[ScoreMap, ...]:
    """Return maps to probabilities of the form of `like`: none, or one for each of the `groups`."""
    if len(maps) not in (0, max(groups, 1)):
        raise PersuadeError("maps must have one map for each group that the rule sees, or none")
    return tuple(each.build(like.shape[1] if like.ndim == 2 else None, stakes) for each in maps)


def saved_names(names: Sequence[Any]) -> list[GroupName]:
    """Return the labels of groups, if JSON can give them back as they are."""
    names = [label_text(name) if isinstance(name, date) else name for name in names]
    if odd := [name for name in names if type(name) not in (str, bool, int, float)]:
        raise PersuadeError(
            f"the label of a group must be text or a number, but one is {odd[0]!r:.80}. "
            "Make the labels text, and solve again"
        )
    return list(names)


def built_names(names: list[GroupName]) -> tuple[GroupName, ...]:
    """Return the labels of groups, which must differ."""
    if len(set(names)) < len(names):
        raise PersuadeError("group_names has a label twice")
    return tuple(names)


class SavedIntervals(Record):
    edges: Rising
    choices: list[Positions]
    shares: list[Numbers]

    @classmethod
    def fields_of(cls, rule: Rule) -> dict[str, Any]:
        own, cuts = rule.lottery, rule.lottery.starts[1:-1]
        return {"choices": np.split(own.signals, cuts), "shares": np.split(own.shares, cuts)}

    def build(self, size: int) -> Rule:
        if not len(self.choices) == len(self.shares) == len(self.edges) + 1:
            raise PersuadeError("rule.choices and rule.shares must be one longer than rule.edges")
        for at, (choices, shares) in enumerate(zip(self.choices, self.shares, strict=True)):
            _require_lottery(f"rule.{{}}[{at}]", choices, shares, size)
        return Rule(Intervals((self.edges,)), _lottery(self.choices, self.shares))


class SavedNode(Record):
    """A node of a tree. It has tests and children, or else it is a leaf and has a lottery."""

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
        if len(self.choices) or len(self.shares):
            _require_lottery(name + ".{}", self.choices, self.shares, predictions)


class SavedMix(Record):
    edges: Rows
    below: Rows
    rows: PositiveFloat

    def build(self, form: CaseForm) -> Mix:
        count = len(form.headings(""))
        if self.edges.shape != self.below.shape or len(self.edges) != count or not self.edges.size:
            raise PersuadeError(f"mix.edges and mix.below must be {count} lists of one length")
        for edges, below in zip(self.edges, self.below, strict=True):
            require_rising("mix.edges", edges, strictly=False)
            require_rising("mix.below", check.probabilities("mix.below", below), strictly=False)
        return Mix(self.edges, self.below, self.rows)


class SavedPredictor(Record):
    takes: Takes = "probabilities"
    predictions: NumbersOrRows
    true_probabilities: NumbersOrRows
    masses: Numbers
    actions: list[str]
    rule: SavedIntervals | None = None
    random_share: NonNegativeFloat = 0.0
    outcome_names: list[str] | None = None
    group_names: list[GroupName] = []  # noqa: RUF012  # pydantic copies a default
    stake_columns: NonNegativeInt = 0
    stake_names: list[str] | None = None
    #: In version 2, the payoffs that the tests need if there is a stake for each action.
    principal: Rows | None = None
    maps: SavedMaps = []  # noqa: RUF012
    steps_of: Takes | None = None
    nodes: list[SavedNode] = []  # noqa: RUF012
    mix: Annotated[SavedMix | None, Since(3)] = None

    @model_validator(mode="after")
    def _has_one_layout(self) -> Self:
        given = self.model_fields_set
        is_tree = "rule" not in given and len(given.intersection(_OF_TREES)) > 1
        if not is_tree and self.rule is None:
            raise PersuadeError("rule: it is missing")
        self.require_fields(not is_tree, "takes")
        self.require_fields(is_tree, *_OF_TREES)
        if not is_tree:
            self.require_fields(False, "steps_of")
        return self

    @property
    def of_cases(self) -> bool:
        """Whether the kind in its file's header begins with "case-"."""
        return self.rule is None

    def least_version(self) -> int:
        if self.stake_columns > 1 and self.principal is None:
            return 3
        return max(2 if self.of_cases else 1, super().least_version())

    @classmethod
    def fields_of(cls, predictor: Predictor) -> dict[str, Any]:
        form, tree, lottery = predictor.form, predictor.partition, predictor.lottery
        takes = "scores" if form.takes_scores else "probabilities"
        fields: dict[str, Any] = {}
        if isinstance(tree, Intervals):
            if form.is_one_number:
                return {"takes": takes, "rule": predictor.rule}
            tree, lottery = _as_search_tree(tree, lottery)
            fields["steps_of"] = takes
        return fields | {
            "random_share": predictor.random_share or 0.0,
            "outcome_names": form.outcome_names,
            "group_names": saved_names(form.group_names),
            "stake_columns": form.stake_columns,
            "stake_names": form.stake_names if form.stake_columns > 1 else None,
            "principal": None,
            "maps": map(saved_map, form.maps),
            "nodes": saved_nodes(tree, lottery),
        }

    def build(self) -> Predictor:
        predictions, truths = self.predictions, self.true_probabilities
        require_table("predictor", self.masses, predictions=predictions, true_probabilities=truths)
        check.same_length(predictions=predictions, actions=self.actions)
        figures = predictions, self.masses, truths, tuple(self.actions)
        form = self._form()
        mix = None if self.mix is None else self.mix.build(form)
        if self.rule is None:
            return Predictor(*figures, form, self._rule_of_nodes(form), self.random_share, mix=mix)
        if predictions.ndim > 1:
            raise PersuadeError("with a rule of intervals, each prediction must be one number")
        require_rising("predictor.predictions", predictions, strictly=False)
        rule = self.rule.build(len(predictions))
        if self.takes == "probabilities" and len(rule.edges):
            check.probabilities("rule.edges", rule.edges)
        return Predictor(*figures, form, rule, mix=mix)

    def _form(self) -> CaseForm:
        scalar = self.predictions.ndim == 1
        outcomes = 2 if scalar else self.predictions.shape[1]
        return CaseForm(
            takes_scores=bool(self.maps) or "scores" in (self.takes, self.steps_of),
            scalar=scalar,
            outcome_count=outcomes,
            outcome_names=self.headings("outcome_names", outcomes),
            stake_columns=self.stake_columns,
            stake_names=self.headings("stake_names", self.stake_columns),
            group_names=built_names(self.group_names),
            maps=built_maps(self.maps, self.predictions, len(self.group_names), self.stake_columns),
        )

    def _rule_of_nodes(self, form: CaseForm) -> Rule:
        stakes, outcomes, roots = form.stake_columns, form.outcome_count, len(form.group_names) or 1
        if len(self.nodes) < roots:
            raise PersuadeError("nodes must have a root for each group, or one for all")
        if self.principal is None:
            tree, lottery = built_tree(self.nodes, outcomes * (1 + stakes), len(self.actions))
        elif stakes > 1 and self.principal.shape == (stakes, outcomes):
            tree, lottery = built_tree(self.nodes, outcomes + stakes, len(self.actions))
            tree = tree.absorbing(self.principal)
        else:
            raise PersuadeError("principal must have a row for each of several stakes, or be null")
        if self.steps_of is None:
            return Rule(tree, lottery)
        if form.maps or stakes or not form.scalar:
            raise PersuadeError("with steps_of there must be one number a case, and no maps")
        return Rule.of_search_tree(tree, lottery, roots)


def saved_nodes(tree: Tree, lottery: Lottery) -> list[SavedNode]:
    """Return the record of each node of a tree."""
    nodes = []
    for at, (first, last) in enumerate(zip(tree.first, tree.last, strict=True)):
        entries = slice(lottery.starts[at], lottery.starts[at + 1]) if first == last else slice(0)
        tests, children = tree.tests[first:last].tolist(), tree.children[first:last]
        choices, shares = lottery.signals[entries], lottery.shares[entries]
        nodes.append(SavedNode(tests=tests, children=children, choices=choices, shares=shares))
    return nodes


def built_tree(nodes: list[SavedNode], features: int, choices: int) -> tuple[Tree, Lottery]:
    """Check one or more nodes, and return their tree and the lotteries at its leaves."""
    for at, node in enumerate(nodes):
        node.require_sound(at, len(nodes), features, choices)
    branches = np.cumsum([0, *(len(node.children) for node in nodes)], dtype=np.intp)
    tests = np.concatenate([node.tests.reshape(-1, features) for node in nodes])
    children = np.concatenate([node.children for node in nodes])
    lottery = _lottery([node.choices for node in nodes], [node.shares for node in nodes])
    return Tree(branches[:-1], branches[1:], tests, children), lottery


def _lottery(choices: list[Ints], shares: list[Floats]) -> Lottery:
    starts = np.cumsum([0, *map(len, choices)], dtype=np.intp)
    return Lottery(starts, np.concatenate(choices), np.concatenate(shares))


def _require_lottery(place: str, choices: Ints, shares: Floats, size: int) -> None:
    name, other = place.format("choices"), place.format("shares")
    check.same_length(**{name: choices, other: shares})
    require_masses(other, shares)
    require_within(name, choices, size)
    if len(set(choices.tolist())) < len(choices):
        raise PersuadeError(f"{name} names a prediction twice")


def _as_search_tree(intervals: Intervals, lottery: Lottery) -> tuple[Tree, Lottery]:
    """Return the tree that finds a case's interval by bisection. See `Rule.of_search_tree`."""
    nodes = [(edges, intervals.regions_of(code)) for code, edges in enumerate(intervals.edges)]
    tests: list[tuple[float, float]] = []
    children: list[int] = []
    for edges, regions in nodes:  # this also reaches the nodes that it adds
        if len(edges):
            middle = len(edges) // 2
            tests += [(-edges[middle], 1.0), (0.0, 0.0)]
            children += [len(nodes), len(nodes) + 1]
            nodes.append((edges[middle + 1 :], regions[middle + 1 :]))
            nodes.append((edges[:middle], regions[: middle + 1]))
    inner = np.array([len(edges) > 0 for edges, _ in nodes])
    last = 2 * inner.cumsum()
    tree = Tree(last - 2 * inner, last, np.reshape(tests, (-1, 2)), np.array(children, np.intp))
    return tree, lottery.select(np.array([regions[0] for _, regions in nodes]))

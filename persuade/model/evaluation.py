"""How a rule does on rows that it has not seen, beside the scores that it would replace."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.data.labels import Labels, groups_of, without_exposed
from persuade.errors import PersuadeError
from persuade.model.cases import CaseBlock, as_rows
from persuade.model.constraints import Row, in_words
from persuade.model.form import CaseForm, PredictorLike, ScoredRows
from persuade.model.joint import (
    PARTIES,
    Consequences,
    JointTable,
    Responses,
    as_published,
    outcome_counts,
    reachable,
    side_by_side,
)
from persuade.model.mix import MixCount, Shift
from persuade.model.prior import as_prior
from persuade.model.problem import Problem
from persuade.model.scores import recalibrated
from persuade.results import AsDict, FrozenDict, plain
from persuade.stats.betting import OutcomeCounts, joint_verdict, promise_verdict, sum_upper_bound
from persuade.stats.dependence import FIRST_ROWS, find_dependence, repeated_events, samples_of
from persuade.text import Summary, counted, joined, level_text, percent, plainly
from persuade.tolerances import MIN_GROUP_ROWS

#: A sentence names at most this many actions.
_NAMED = 3
#: It only counts the promises, if naming them would take more characters than this.
_LONGEST = 80
#: Two counts of one share differ by less than this.
_SAME_SHARE = 1e-9


@dataclass(frozen=True)
class Finding(AsDict):
    """How held-out rows stand against one promise.

    Attributes
    ----------
    promise : str
        A budget or a constraint, in words.
    value : float or None
        What it bounds, on these rows. None if they have no case of a kind that it is about.
    interval : tuple of float
    verdict : {"kept", "broken", "undecided"}
    """

    promise: str
    value: float | None
    interval: tuple[float, float]
    verdict: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Evaluation(Consequences):
    """A rule's `Consequences` on held-out rows. Get one from `Solution.evaluate`.

    A bare predictor knows no payoffs, so from `Predictor.evaluate` what needs them is None. So
    are the error rates, since it cannot tell whether it ever leads to the agent's lowest action.

    Attributes
    ----------
    ece : float
        The ECE of the rows, in the problem's norm. Noise makes it too high on average.
    ece_interval, value_interval, agent_value_interval : tuple of float
        Each holds the population's figure with probability at least `confidence`.
    raw, recalibrated : Consequences or None
        What happens on these rows if the scores are published as they are, or recalibrated as
        they were for the prior. Scores outside [0, 1] have no `raw`.
    findings : tuple of Finding
        For each budget and constraint, its `promise`, `value`, `interval` and `verdict`.
    promise : str or None
        None if there are no findings.
    shift : Shift or None
        How the mix of scores has left the one that was fitted, if it has.
    in_sample : bool
        Whether these are plainly the rows that the rule was fitted to, which decide no promise.
    masses, true_probabilities : ndarray
        For each prediction, its share of the rows, and the frequency of outcome 1 or of each
        outcome among them, which is NaN if it got none.
    rows : int
    effective_rows : float
        How many rows of equal weight the intervals count them as: the sum of the weights over the
        largest, or over that of the heaviest cluster.
    confidence : float
    eps, norm : float
        The budget: the guarantee's if there is one, else the problem's or the caller's.
    group_eps : dict
        The budget of each of the cases' own groups.
    guarantee : Guarantee or None
    prior_ece, prior_value, prior_agent_value : float
        The solution's own figures, which are counted on its prior and promise nothing beyond it.
    stake_range : tuple of float or None
        The least and the largest stake in the rows, which `value_interval` takes as the limits.
    groups : dict of Evaluation
        The cases' own groups, then those of `by`, each in the order of their labels. They share
        the risk, so a figure's intervals hold for all the groups together. A group of under 10
        rows is left out, and also out of the totals if subtraction would reveal it.
    """

    ece: float
    ece_interval: tuple[float, float]
    value_interval: tuple[float, float] | None = None
    agent_value_interval: tuple[float, float] | None = None
    findings: tuple[Finding, ...]
    in_sample: bool = False
    masses: Floats
    true_probabilities: Floats
    rows: int
    effective_rows: float
    confidence: float
    eps: float | None
    norm: float
    group_eps: Mapping[Any, float] = field(default_factory=FrozenDict)
    guarantee: Any = None
    prior_ece: float
    prior_value: float | None = None
    prior_agent_value: float | None = None
    stake_range: tuple[float, float] | None = None
    groups: Mapping[Any, Evaluation] = field(default_factory=FrozenDict)
    _parties: tuple[str, str] = PARTIES
    _clustered: bool = False
    #: How many groups are too small to show, and how many of their rows the totals leave out.
    _withheld: tuple[int, int] = (0, 0)
    #: Finds the next three properties on first use, since they take far longer than the rest.
    _later: Callable[[], dict[str, Any]] = dict

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_later": partial(dict, self._later())}  # a pickle holds no rows

    @property
    def raw(self) -> Consequences | None:
        """The figures of the raw scores."""
        return self._later().get("raw")

    @property
    def recalibrated(self) -> Consequences | None:
        """The figures of the recalibrated scores."""
        return self._later().get("recalibrated")

    @property
    def shift(self) -> Shift | None:
        """Any change in the mix of scores."""
        return self._later().get("shift")

    @property
    def promise(self) -> str | None:
        """The findings' verdict: "broken" if any is, "kept" if all are, and else "undecided"."""
        return joint_verdict(each.verdict for each in self.findings) if self.findings else None

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as values that `json.dumps` accepts, with None for NaN."""
        rates = self.true_probabilities
        return super().to_dict() | {
            "true_probabilities": np.where(np.isnan(rates), np.array(None), rates).tolist(),
            **{name: plain(getattr(self, name)) for name in ("raw", "recalibrated", "shift")},
            "promise": self.promise,
            "group_eps": {str(name): eps for name, eps in self.group_eps.items()},
        }

    def summary(self) -> Summary:
        """Return what it prints as."""
        return Summary(self.headline(), more=[*self.tables().values(), Summary(self.cautions())])

    def headline(self) -> list[str]:
        """Say what the rule changes, and then whether it keeps its promises."""
        rows = f"On {counted(self.rows, 'held-out row')}"
        if self.in_sample:
            rows = f"In sample, on the {counted(self.rows)} that the rule was fitted to"
        name, before = next(iter(self._columns().items()))
        if before is not self:
            first, *lines = changes(before, self, self._parties)
            lines.insert(0, f"{rows}, with the rule in place of the {name}, {first}")
        elif rates := list(self.action_rates.items())[:_NAMED]:
            taken = [f"“{action}” in {percent(share)}" for action, share in rates]
            lines = [f"{rows}, the action is {joined(taken)} of the cases."]
        else:
            lines = [f"{rows}, the ECE is {plainly(self.ece, 1)}."]
        for verdict, claim in (
            ("broken", "These rows show that the rule breaks"),
            ("undecided", "These rows cannot tell whether the rule keeps"),
            ("kept", "These rows show that the rule keeps"),
        ):
            names = [each.promise for each in self.findings if each.verdict == verdict]
            if len(names) > 1 and len(joined(names)) > _LONGEST:
                some = f"{len(names)} of " if len(names) < len(self.findings) else ""
                lines.append(f"{claim} {some}its {len(self.findings)} promises.")
            elif names:
                lines.append(f"{claim} {joined(names)}.")
        return lines if self.shift is None else [*lines, *self.shift.summary().lines]

    def tables(self) -> dict[str, Summary]:
        """Return its tables, by their titles."""
        findings = [[x.promise, *_texts(x.value, *x.interval), x.verdict] for x in self.findings]
        header = "promise", self._heading, "from", "to", "verdict"
        tables = {
            "What changes": side_by_side(self._columns(), self._parties, calibration=False),
            "Promises": Summary([], header, findings, text_columns=["promise", "verdict"]),
            "Beside the prior": self._interval_table(),
            "Rates by group": self._rate_table(),
        }
        return {title: table for title, table in tables.items() if table.rows}

    def cautions(self) -> list[str]:
        """Say what the intervals assume, and what the tables leave out."""
        units = "clusters" if self._clustered else "rows"
        lines = [
            f"The intervals have {level_text(self.confidence)} confidence. They take the {units} as"
            " independent, and as new to the rule."
        ]
        if self.effective_rows < self.rows:
            lines.append(
                f"They count as {counted(round(self.effective_rows))}, if none in the population"
                f" weighs more than the heaviest of these {units}."
            )
        if self.stake_range is not None:
            low, high = self.stake_range
            lines.append(f"They take every stake to be from {low:g} to {high:g}, as it is here.")
        if self.value is None and self.action_rates:
            lines.append("Values and error rates need the whole solution, which knows the agent.")
        hidden, rows = self._withheld
        if hidden:
            totals = f" The totals leave out {counted(rows)} of theirs too." if rows else ""
            lines.append(
                f"The tables leave out {counted(hidden, 'group')} of under {MIN_GROUP_ROWS} rows or"
                f" of one cluster, whose figures could give away a person's outcome.{totals}"
            )
        return lines

    @property
    def _heading(self) -> str:
        return "in sample" if self.in_sample else "held out"

    def _columns(self) -> dict[str, Consequences]:
        columns = {"raw scores": self.raw, "recalibrated scores": self.recalibrated, "rule": self}
        return {name: each for name, each in columns.items() if each is not None}

    def undecided(self) -> Evaluation:
        """Return it with no verdict, for rows that are not a fair sample of new cases."""
        findings = tuple(replace(each, verdict="undecided") for each in self.findings)
        groups = FrozenDict({name: group.undecided() for name, group in self.groups.items()})
        return replace(self, findings=findings, groups=groups)

    def _interval_table(self) -> Summary:
        ece = _texts(self.prior_ece, self.ece, *self.ece_interval)
        rows = [[f"ECE (norm {self.norm:g})", *ece]]
        figures = (
            (self.prior_value, self.value, self.value_interval),
            (self.prior_agent_value, self.agent_value, self.agent_value_interval),
        )
        for party, (stated, found, interval) in zip(self._parties, figures, strict=True):
            if interval is not None:
                rows.append([f"value to {party}", *_texts(stated, found, *interval)])
        # A bare predictor does not know the prior's ECE within a group.
        own = {} if self.prior_value is None else self.group_eps
        for name, group in self.groups.items():
            stated = group.prior_ece if name in own else None
            figure = f"ECE in group {name} ({counted(group.rows)})"
            rows.append([figure, *_texts(stated, group.ece, *group.ece_interval)])
        header = "", "on the prior", self._heading, "from", "to"
        return Summary([], header, rows, text_columns=[""])

    def _rate_table(self) -> Summary:
        figures, rows = list(self.cells(self._parties, calibration=False)), []
        for name, group in self.groups.items():
            for published, each in group._columns().items():
                cells = each.cells(self._parties, calibration=False)
                rows.append([str(name), published, *(cells.get(figure, "") for figure in figures)])
        words = ["group", "published"]
        return Summary([], words + figures, rows if figures else [], text_columns=words)


def checked_parties(parties: Any) -> tuple[str, str]:
    """Return a caller's names for the principal and the agent."""
    if not isinstance(parties, tuple | list) or len(parties) != 2 or not all(parties):
        raise PersuadeError(f"parties must be two names, such as {PARTIES}, but is {parties!r}")
    return str(parties[0]), str(parties[1])


def changes(
    before: Consequences, after: Consequences, parties: Sequence[str] = PARTIES
) -> list[str]:
    """Say how the actions and each party's value change. The first sentence has no capital."""
    old, new = before.action_rates, after.action_rates
    moved = [x for x in new if percent(round(old[x], 6)) != percent(round(new[x], 6))]
    moved.sort(key=lambda action: -abs(new[action] - old[action]))
    if len(new) == 2:  # the one that falls is only the rest
        moved = [action for action in moved if new[action] > old[action]]
    clauses = []
    for action in moved[:_NAMED]:
        verb = "rises" if new[action] > old[action] else "falls"
        clauses.append(f"“{action}” {verb} from {percent(old[action])} to {percent(new[action])}")
    lines = [f"{joined(clauses)} of the cases."] if clauses else []
    if new and not clauses:
        lines.append("each action is taken as often as before.")
    values = (before.value, after.value), (before.agent_value, after.agent_value)
    for party, (was, now) in zip(parties, values, strict=True):
        if was is None or now is None:
            continue
        first, second = _texts(was, now)
        if first == second:
            line = f"the value to {party} stays at {first} a case."
        elif was * now < 0 and "0" not in (first, second):
            words = ("gain", "loss") if was > 0 else ("loss", "gain")
            first, second = first.lstrip("-"), second.lstrip("-")
            line = f"{party} goes from a {words[0]} of {first} a case to a {words[1]} of {second}."
        else:
            verb = "rises" if now > was else "falls"
            line = f"the value to {party} {verb} from {first} to {second} a case."
        lines.append(line[0].upper() + line[1:] if lines else line)
    return lines


def _texts(*numbers: float | None) -> list[str]:
    scale = max(abs(number or 0) for number in numbers)
    return ["" if number is None else plainly(number, scale) for number in numbers]


@dataclass(frozen=True, eq=False)
class Evaluator:
    """A predictor, with what it is judged by."""

    predictor: PredictorLike
    responses: Responses
    norm: float
    #: The budget of each group, or the only one, or none.
    budgets: tuple[float, ...]
    #: The `Solution` that it belongs to, if it is not bare. That module imports this one.
    solution: Any = None

    @classmethod
    def of(cls, solution: Any) -> Evaluator:
        """Judge a solution's predictor by its problem, or by what `fit` promised."""
        predictor, problem, promise = solution.predictor, solution.problem, solution.guarantee
        cells = problem.cells.origin[solution.cell_indices]
        responses = Responses.in_cells(problem.utilities, cells, predictor.predictions)
        budgets = problem.budgets
        if promise is not None:
            budgets = tuple(promise.group_eps.values()) or (promise.eps,)
        return cls(predictor, responses, problem.norm, budgets, solution)

    def evaluate(
        self,
        scores: Any,
        outcomes: Any,
        confidence: Any,
        by: Any,
        parties: Any = PARTIES,
        **beside: Any,
    ) -> Evaluation:
        """Evaluate a caller's rows, then each group. `beside` are columns for `ScoredRows.of`."""
        confidence = check.number("confidence", confidence, 0, 1, strict=True)
        parties, form = checked_parties(parties), form_to_evaluate(self.predictor, self.solution)
        check.same_order(scores=scores, outcomes=outcomes, by=by, **beside)
        if beside["groups"] is not None and not form.group_names:
            raise PersuadeError("no groups have budgets here. To evaluate some, give them as by")
        if beside["stakes"] is not None and not form.stake_columns:
            raise PersuadeError("no stakes count here, so leave them out")
        given = ScoredRows.of(form, scores, outcomes, **beside)
        if (named := given.clusters) is None:
            given = replace(given, clusters=_plain_clusters(given, by))

        rows, parts, hidden = _parts(given, by, named)
        whole = self._measure(rows, confidence, None)
        mixed = cache(lambda: MixCount(self.predictor).add(given, given.masses))
        terms: Any = {"_parties": parties, "_clustered": rows.clusters is not None}
        terms["in_sample"] = self._is_in_sample(given, whole, mixed)
        each = 1 - (1 - confidence) / (len(parts) or 1)
        groups = {
            name: replace(self._measure(given[at], each, code), **terms) for name, at, code in parts
        }
        budgets = FrozenDict(zip(form.group_names, self.budgets, strict=False))
        findings = [_in_group(name, eps, groups.get(name)) for name, eps in budgets.items()]
        constraints = self._constraints(rows, 1 - confidence, [code for _, _, code in parts])
        found = replace(
            whole,
            **terms,
            findings=(*(findings or whole.findings), *constraints),
            groups=FrozenDict(groups),
            group_eps=budgets,
            _withheld=(hidden, len(given) - len(rows)),
            _later=cache(lambda: whole._later() | {"shift": mixed().shift(given.independent)}),
        )
        return found.undecided() if found.in_sample else found

    def _is_in_sample(
        self, rows: ScoredRows, figures: Evaluation, mixed: Callable[[], MixCount]
    ) -> bool:
        """Return whether these are plainly the rows that the rule was fitted to."""
        if (mix := self.predictor.mix) is None:
            return False
        equal = partial(np.allclose, rtol=0, atol=_SAME_SHARE)
        # The same rows count as more or fewer if they are put in other clusters.
        is_alike = equal(figures.true_probabilities, self.predictor.true_probabilities)
        is_alike = is_alike or math.isclose(rows.independent, mix.rows)
        return is_alike and equal(mixed().below / mixed().total, mix.below)

    def _measure(self, rows: ScoredRows, confidence: float, group: int | None) -> Evaluation:
        """Return the figures of some rows, which are all of one `group` if that is given."""
        predictor, norm, risk = self.predictor, self.norm, 1 - confidence
        table, used = JointTable.on_rows(predictor, rows), reachable(predictor, group)
        counts = outcome_counts(predictor, table.mass.sum(axis=0)[used], used)
        figures, prior_ece = table.consequences(self.responses, norm), predictor.ece(norm)
        # The bounds are tightest for an ECE `near` this. One below the sampling noise could not be
        # seen, so they are never tuned for less.
        near = max(prior_ece, math.sqrt(len(used) / counts.rows))
        low = counts.ece_lower_bound(norm, risk / 2, near)
        high = counts.ece_upper_bound(norm, risk / 2, near)
        findings, budgets = [], self.budgets if group is None else self.budgets[group : group + 1]
        if (eps := max(budgets, default=None)) is not None:
            verdict = promise_verdict(low, high, eps)
            findings.append(Finding(f"an ECE within {eps:g}", figures.ece, (low, high), verdict))
        found = Evaluation(
            **vars(figures),
            ece_interval=(low, high),
            findings=tuple(findings),
            masses=check.frozen(table.shares.sum(axis=1)),
            true_probabilities=check.frozen(table.true_probabilities),
            rows=len(rows),
            effective_rows=counts.rows,
            confidence=confidence,
            eps=eps,
            norm=norm,
            prior_ece=prior_ece,
        )
        if (solution := self.solution) is None:
            return found
        stated = solution if group is None else list(solution.groups.values())[group]
        principal, agent, stakes = self.responses.principal, self.responses.agent, rows.stakes
        assert principal is not None
        paid, payoffs = counts, principal[used]
        if stakes is not None:
            paid, payoffs = self._each_payoff(rows, principal, stakes, stated.value)
        return replace(
            found,
            value_interval=paid.interval(payoffs, risk),
            agent_value_interval=None if agent is None else counts.interval(agent[used], risk),
            guarantee=solution.guarantee,
            prior_ece=stated.ece,
            prior_value=stated.value,
            prior_agent_value=stated.agent_value,
            stake_range=None if stakes is None else (float(stakes.min()), float(stakes.max())),
            _later=cache(partial(_without_the_rule, solution.problem, rows)),
        )

    def _each_payoff(
        self, rows: ScoredRows, principal: Floats, stakes: Floats, expected_value: float
    ) -> tuple[OutcomeCounts, Floats]:
        """List every payoff that a row gave, after the least and the most that one could have."""
        rule, lottery = self.predictor.rule, self.predictor.rule.lottery
        row, entry = lottery.entries(self.predictor.form.locate(rule, rows))
        signal, weight = lottery.signals[entry], rows.masses[row] * lottery.shares[entry]
        column = self.responses.stake_columns(stakes.shape[1])[signal]
        paid = stakes[row, column] * principal[signal, rows.outcomes[row]]
        possible = np.multiply.outer([stakes.min(), stakes.max()], principal)
        least, most = possible.min(), possible.max()
        # The bet is planned for the largest variance that the expected value allows.
        share = np.clip((expected_value - least) / (most - least or 1), 0, 1)
        expected, counts = np.append([1 - share, share], 0 * weight), np.append([0, 0], weight)
        total = float(rows.masses.sum())
        return OutcomeCounts(np.empty(0), expected, counts, total), np.append([least, most], paid)

    def _constraints(self, rows: ScoredRows, risk: float, shown: list[Any]) -> Iterator[Finding]:
        """Judge each constraint, from the totals and the groups whose positions are `shown`.

        They share the risk, so their intervals hold together.
        """
        if self.solution is None or not (problem := self.solution.problem).constraints:
            return
        mass = JointTable.on_rows(self.predictor, rows).mass
        expected = problem.prior.group_masses[:, None, None] * self.predictor.joint
        risk /= 2 * sum(len(constraint.sides) for constraint in problem.constraints)

        def measured(row: Row) -> Floats:
            """Return the value of what a row bounds, and the ends of its interval."""
            # A rate within a group that is too small to show would give away its outcomes.
            ends, seen = [], mass * all(term.group in (None, *shown) for term in row.terms)
            for sign in (-1, 1):
                means = list(self.responses.means(row, sign * row.sign, mass.shape))
                ends.append(sign * sum_upper_bound(means, seen, expected, risk))
            value = sum(seen[at] @ x[at] / (seen[at].sum() or np.nan) for x, at in means)
            return np.array([value, *ends])

        for position, each in enumerate(problem.constraints):
            own = [row for row in problem.rows if row.constraint == position]
            sides = zip(each.sides, own, strict=False)  # an equality has them once more
            value, low, high = np.max([x.constant + measured(row) for x, row in sides], 0).tolist()
            if len(each.sides) > 1:  # each gap has its negative among them
                low = max(low, 0.0)
            ends = {1: (low, high), -1: (-high, -low)}
            verdict = joint_verdict(promise_verdict(*ends[x], x * each.bound) for x in each.signs)
            promise = in_words(each, problem.utilities.outcomes).promise
            yield Finding(promise, None if math.isnan(value) else value, (low, high), verdict)


def form_to_evaluate(predictor: PredictorLike, solution: Any) -> CaseForm:
    """Return what held-out rows must have: a problem's stakes and groups, even for a blind rule."""
    cases = solution and solution.problem.cases
    return predictor.form if cases is None else predictor.form.seeing(cases)


def _plain_clusters(rows: ScoredRows, by: Any) -> Labels | None:
    """Return the clusters that rows plainly have, as repeats or in their order."""
    x, y = rows.x, rows.outcomes
    if repeats := repeated_events(x, y):
        return repeats
    if not find_dependence(samples_of(x[:FIRST_ROWS], y[:FIRST_ROWS])):  # a quick look first
        return None
    named = {} if by is None else groups_of("by", by, np.ones(len(rows), bool))
    found = find_dependence(samples_of(x, y), [*filter(len, rows.members()), *named.values()])
    return found.clusters if found else None


def _parts(
    rows: ScoredRows, by: Any, clusters: Labels | None
) -> tuple[ScoredRows, list[tuple[Any, Ints, Any]], int]:
    """Return the rows for the totals, the groups large enough to show, and how many are not.

    A group is its name, its rows, and its position if it has a budget. The rows of one of the
    caller's `clusters` may be one person's.
    """

    def can_show(at: Ints) -> bool:
        return len(at) >= MIN_GROUP_ROWS and (clusters is None or len(clusters.select(at)) > 1)

    used, names = rows.masses > 0, rows.form.group_names
    parts: list[tuple[Any, Ints, Any]] = [
        (name, np.flatnonzero(used & (rows.codes == code)), code) for code, name in enumerate(names)
    ]
    if by is not None:
        others, positions = groups_of("by", by, used), np.flatnonzero(used)
        if shared := set(map(str, others)) & set(map(str, names)):
            raise PersuadeError(
                f"by has the label {min(shared)!r}, as the cases' own groups do. Those are"
                " always evaluated; give any other column a name, as in by={'region': labels}"
            )
        parts += [(name, positions[at], None) for name, at in others.items()]
    parts = [part for part in parts if len(part[1])]
    members = [at for _, at, _ in parts]
    kept = without_exposed(used, members, int(used.sum()), can_show)
    shown = [(name, at[kept[at]], x) for name, at, x in parts if can_show(at[kept[at]])]
    totals = rows if np.array_equal(kept, used) else rows[np.flatnonzero(kept | ~used)]
    return totals, shown, len(parts) - len(shown)


def _in_group(name: Any, eps: float, group: Evaluation | None) -> Finding:
    promise = f"an ECE within {eps:g} in group {name}"
    if group is None:
        return Finding(promise, None, (0.0, 1.0), "undecided")
    return replace(group.findings[0], promise=promise)


def _without_the_rule(problem: Problem, rows: ScoredRows) -> dict[str, Any]:
    """Return the `Consequences` of the raw and of the recalibrated scores, where they exist."""
    x, cases = rows.x, problem.cases
    published = {"raw": x} if x.min() >= 0 and x.max() <= 1 else {}
    if cases is not None and cases.maps:
        published["recalibrated"] = recalibrated(cases.maps, x, rows.stakes, rows.codes)[0]
    elif problem.prior.recalibration is not None:
        published["recalibrated"] = as_prior(problem.prior).probabilities(x)
    happened = np.eye(rows.form.outcome_count).take(rows.outcomes, axis=0)
    block, utilities = CaseBlock(happened, rows.masses, rows.stakes), problem.utilities
    return {name: as_published(as_rows(name, p), block, utilities) for name, p in published.items()}

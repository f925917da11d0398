"""The audit of forecasts of three or more outcomes: of each, of the likeliest, and of the agent.

Each outcome's forecasts can be calibrated while the rows on which the agent takes one action are
not. So those rows get a test of their own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from scipy.special import xlogy

from persuade import rounding
from persuade.auditing.agent import payoff_texts
from persuade.auditing.findings import MAX_NAMED, Audit, Findings, Measure, figure_text, listed
from persuade.auditing.rows import ClassRows, Settings
from persuade.checks import Bools, Floats, Ints, frozen, sums
from persuade.data.labels import Labels
from persuade.model.scores import TemperatureMap
from persuade.results import AsDict, FrozenDict
from persuade.stats import null, significance
from persuade.stats.estimates import Estimate, Units
from persuade.stats.sample import Sample
from persuade.text import Summary, counted, level_text

#: Recalibration is judged on each of this many parts of the rows, after a fit to the others.
_FOLDS = 5

#: On fewer independent rows or clusters than this, the interval of that gain would mean little.
_LEAST_UNITS = 50

#: A fit has one parameter more than there are outcomes, so more rows than this add only time.
_MAX_FITTED_ROWS = 50_000

_TIE_WORDS = {"worse": "that turned out worse", "act": "listed last", "pass": "listed first"}


@dataclass(frozen=True)
class ActionAudit(AsDict):
    """The rows on which the agent took one action. Payoffs are means over those rows.

    Attributes
    ----------
    share : float
        Their share of all the rows.
    expected_value, value : float
        What the forecasts led the agent to expect, and what it got.
    best_action : str
        The one action that would have done best on them, in hindsight.
    best_value : float
    """

    share: float
    expected_value: float
    value: float
    best_action: str
    best_value: float


@dataclass(frozen=True, eq=False)
class MulticlassAgentAudit(AsDict):
    """What forecasts of several outcomes did for one agent, per row and in its own payoffs.

    Attributes
    ----------
    value, expected_value : float
        What it got by taking the forecasts at face value, and what they led it to expect.
    uninformed_value : float
        What the best single action gave.
    ece : float
        The ECE with one bin for each action. An error is half an L1 distance.
    regret : float
        The swap regret: the gain from replacing each action by the best one in hindsight.
    comparisons : dict of str to Measure
        "agent_ece" and "agent_regret", each with its baseline.
    p_value : float
        That of the test of both, adjusted for the audit's other tests.
    recalibration_gain : Estimate or None
        What temperature scaling with a bias for each outcome adds to `value`, by five-fold
        cross-validation. The interval is approximate. None if the rows are worth under 50.
    actions : dict of str to ActionAudit
        Each action that it took.
    ties : str
        Which of tied actions it is taken to choose: the one that did "worse", or the first listed
        ("pass"), or the last ("act").
    tied_rows : int
    """

    value: float
    expected_value: float
    uninformed_value: float
    ece: float
    regret: float
    comparisons: Mapping[str, Measure]
    p_value: float
    recalibration_gain: Estimate | None
    actions: Mapping[str, ActionAudit]
    ties: str
    tied_rows: int

    def conclusion(self, confidence: float) -> list[str]:
        """Return what it got, in words."""
        got, expected, alone = payoff_texts(self.value, self.expected_value, self.uninformed_value)
        limit, level = self.comparisons["agent_regret"].limit, level_text(confidence)
        lines = [
            f"On these rows the agent gets {got} a row. The forecasts led it to expect"
            f" {expected}, and the best single action gives {alone}.",
            "Its regret, from swapping each action for the best in hindsight, is"
            f" {self.regret:.3g}. With calibrated forecasts it would be at most {limit:.3g},"
            f" {level} of the time.",
        ]
        if (gain := self.recalibration_gain) is not None:
            finding = "a gain" if gain.low > 0 else "a loss" if gain.high < 0 else "within chance"
            lines.append(
                f"On held-out rows, recalibration by temperature scaling changes its payoff by"
                f" {gain.value:+.3g}, which is {finding} (approximate {level} interval"
                f" {gain.low:.3g} to {gain.high:.3g})."
            )
        return lines

    def actions_table(self) -> Summary:
        """Return a line for each action that it took."""
        header = "action", "share of rows", "expected", "got", "best in hindsight", "would have got"
        rows = []
        for name, each in self.actions.items():
            expected, got, best = payoff_texts(each.expected_value, each.value, each.best_value)
            rows.append((name, f"{100 * each.share:.3g}%", expected, got, each.best_action, best))
        return Summary([], header, rows, text_columns=(header[0], header[4]))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MulticlassAudit(Findings):
    """The outcome of `audit` for three or more outcomes. `persuade.plot.audit` draws it.

    Attributes
    ----------
    p_value : float
        The least of its tests' p-values, which are adjusted by Holm's method. So a calibrated
        forecaster is called miscalibrated with a chance of at most 1 - `confidence`.
    classes : dict of str to Audit
        The yes-or-no audit of each outcome against the rest, in the order of the columns.
        Each p-value allows for all the tests.
    top_label : Audit
        That of each row's highest probability, as a forecast that its outcome occurs.
    agent : MulticlassAgentAudit or None
    accuracy : float
        How often the likeliest outcome occurred. Of equally likely ones, the first counts.
    brier : float
        The Brier score, summed over the outcomes.
    log_loss : float
        In nats. If there are `impossible_rows` it is infinite, and None in `to_dict`.
    impossible_rows : ndarray
        The positions of the rows whose outcome was given a probability of 0.
    groups : dict of MulticlassAudit
    promised, withheld, missing, group_count, looks_dependent, notes, label_notes
        As in `Audit`.
    miscalibrated : bool
    too_small : bool
    rows : int
    flagged : tuple
    flagged_classes : tuple
    promise : str or None

    Examples
    --------
    >>> import persuade
    >>> results = ["home"] * 100 + ["draw"] * 90 + ["away"] * 10
    >>> found = persuade.audit(results, [[0.5, 0.3, 0.2]] * 200, names=["home", "draw", "away"])
    >>> found.miscalibrated, found.flagged_classes
    (True, ('draw', 'away'))
    """

    classes: Mapping[str, Audit]
    top_label: Audit
    agent: MulticlassAgentAudit | None
    accuracy: float
    log_loss: float
    impossible_rows: Ints

    @property
    def flagged_classes(self) -> tuple[str, ...]:
        """The outcomes whose forecasts are miscalibrated."""
        return tuple(name for name, each in self.classes.items() if each.miscalibrated)

    def _derived(self) -> dict[str, Any]:
        log_loss = self.log_loss if math.isfinite(self.log_loss) else None
        return {"flagged_classes": list(self.flagged_classes), "log_loss": log_loss}

    def _tables(self) -> list[Summary]:
        tables = [self.classes_table(), *([self.agent.actions_table()] if self.agent else [])]
        return [*tables, self.groups_table()] if self.groups else tables

    def worst_first(self) -> list[str]:
        """Return the outcomes with the flagged ones first, and then by their cutoff error."""
        parts = self.classes
        return sorted(parts, key=lambda k: (not parts[k].miscalibrated, -parts[k].cutoff.error))

    def classes_table(self) -> Summary:
        """Return a line for each outcome, and one for the likeliest."""
        header = "outcome", "finding", "p", "events", "forecast", "observed", "slope", "binned ECE"
        rows = []
        for name, part in [*self.classes.items(), ("the likeliest outcome", self.top_label)]:
            found, ece = part.performance, part.comparisons["binned_ece"]
            figures = found.mean_forecast, found.base_rate.value, found.slope.value
            cells = name, part.status, f"{part.p_value:.2g}", f"{found.events:,}"
            rows.append((*cells, *map(figure_text, (*figures, ece.observed, ece.typical))))
        return Summary([], (*header, "if calibrated"), rows, text_columns=header[:2])

    def _cells(self) -> dict[str, str]:
        return {"Brier score": figure_text(self.brier), "flagged on": self._flagged_tests()}

    @property
    def _agent_is_flagged(self) -> bool:
        agent = self.agent
        return agent is not None and significance.is_significant(agent.p_value, self.confidence)

    def _flagged_tests(self) -> str:
        tests = [repr(name) for name in self.flagged_classes]
        tests += ["the likeliest outcome"] if self.top_label.miscalibrated else []
        return listed([*tests, "the agent's actions"] if self._agent_is_flagged else tests)

    def how(self, subject: str) -> str:
        """Say which tests flag the forecasts for a `subject`, such as a group."""
        return f"For {subject}, the forecasts are flagged on {self._flagged_tests()}."

    def _verdict(self) -> list[str]:
        tests = f"{len(self.classes) + 1 + (self.agent is not None)} tests"
        if self.group_count > 1:
            tests += f" in each of {self.group_count:,} groups"
        lines = [self._lead(f"forecasts of {len(self.classes)} outcomes", tests)]
        if len(self.impossible_rows) and not self.miscalibrated:
            lines.append(
                "Unless their zeros come from rounding, they are not calibrated all the same: an"
                " outcome that was given no chance occurred."
            )
        for name in self.worst_first()[: min(len(self.flagged_classes), MAX_NAMED)]:
            lines.append(self.classes[name].how(repr(name)))
        if self.top_label.miscalibrated:
            lines.append(self.top_label.how("each row's likeliest outcome"))
        if self._agent_is_flagged:
            lines.append("Pooled by the agent's action, the outcomes are not as forecast.")
        # Many rows can flag a small error, so say how large the errors are.
        name = max(self.classes, key=lambda name: self.classes[name].binned_ece)
        ece = self.classes[name].comparisons["binned_ece"]
        lines.append(
            f"The largest {ece.label} of any outcome is {figure_text(ece.observed)}, for {name!r},"
            f" where chance alone gives about {figure_text(ece.typical)}."
        )
        small = [repr(name) for name, each in self.classes.items() if each.too_small]
        if small and not self.too_small:
            lines.append(f"Outcomes too rare to judge: {listed(small)}.")
        return lines

    def _usefulness(self) -> list[str]:
        lines = [f"The likeliest outcome occurred in {self.accuracy:.1%} of the rows."]
        lines += self._skill(sum(each.decomposition.uncertainty for each in self.classes.values()))
        return lines if self.agent is None else [*lines, *self.agent.conclusion(self.confidence)]


def _cells(forecasts: Floats, payoffs: Floats, ties: str) -> tuple[Ints, Bools, int]:
    """Divide the rows by what the agent does. Return their cells, each one's actions and the ties.

    A cell has several actions only if they tie, and the worse is to be counted.
    """
    values, sizes = forecasts @ payoffs.T, forecasts @ np.abs(payoffs).T
    top = np.arange(len(values))[:, None], values.argmax(axis=1)[:, None]
    best = rounding.equal(values, values[top], np.maximum(sizes, sizes[top]))
    # A copy of an earlier action is no choice, so it makes no tie.
    best &= np.isin(range(len(payoffs)), np.unique(payoffs + 0.0, axis=0, return_index=True)[1])
    tied, last = best.sum(axis=1) > 1, len(payoffs) - 1
    cells = last - best[:, ::-1].argmax(axis=1) if ties == "act" else best.argmax(axis=1)
    open_rows = tied & (ties == "worse")
    patterns, pattern = np.unique(best[open_rows], axis=0, return_inverse=True)
    cells[open_rows] = len(payoffs) + pattern.ravel()
    used, cells = np.unique(cells, return_inverse=True)
    return cells, np.vstack([np.eye(len(payoffs), dtype=bool), patterns])[used], int(tied.sum())


class AgentExamination:
    """The agent's errors beside their draws. It plays the part of an `Examination`."""

    def __init__(self, rows: ClassRows, settings: Settings) -> None:
        payoffs = settings.agent.agent
        self._rows, self._settings, self._payoffs = rows, settings, payoffs
        self._cells, self._options, self._tied = _cells(rows.forecasts, payoffs, settings.ties)
        self._occurred = np.eye(len(rows.names))[rows.outcomes]
        # These are shares of the weight, by cell and outcome.
        shares = rows.masses / rows.masses.sum()
        self._expected, self._seen = (
            np.column_stack([sums(self._cells, shares * column) for column in table.T])
            for table in (rows.forecasts, self._occurred)
        )
        self._figures = self._draw(settings.simulations)
        self.p_value = significance.joint_p_value(self._figures)

    def finer_p_value(self, simulations: int) -> float:
        """Return the p-value from a fresh and larger set of draws."""
        return significance.joint_p_value(self._draw(simulations))

    def audit(self, p_value: float) -> MulticlassAgentAudit:
        """Return what the agent got, given the adjusted p-value of its test."""
        payoffs, names, actions = self._payoffs, self._settings.agent.actions, {}
        earned = self._seen @ payoffs.T
        taken = np.where(self._options, earned, np.inf).argmin(axis=1)
        for action in np.unique(taken):
            seen, expected = (x[taken == action].sum(axis=0) for x in (self._seen, self._expected))
            share, means = float(seen.sum()), (payoffs @ seen / seen.sum()).tolist()
            best = action if rounding.equal(means[action], max(means)) else np.argmax(means)
            figures = float(payoffs[action] @ expected) / share, means[action]
            actions[names[action]] = ActionAudit(share, *figures, names[best], means[best])
        (eces, regrets), level = self._figures.T, self._settings.confidence
        ece = Measure.of("ECE by the agent's action", float(eces[0]), eces, level)
        regret = Measure.of("the agent's swap regret", float(regrets[0]), regrets, level)
        return MulticlassAgentAudit(
            value=float(earned[np.arange(len(taken)), taken].sum()),
            expected_value=float((self._expected * payoffs[taken]).sum()),
            uninformed_value=float(earned.sum(axis=0).max()),
            ece=ece.observed,
            regret=regret.observed,
            comparisons=FrozenDict(agent_ece=ece, agent_regret=regret),
            p_value=p_value,
            recalibration_gain=self._recalibration_gain(taken[self._cells]),
            actions=FrozenDict(actions),
            ties=self._settings.ties,
            tied_rows=self._tied,
        )

    def _draw(self, count: int) -> Floats:
        """Return the ECE and the regret of the rows, and then those of `count` draws."""
        draws, figures = self._redrawn(count) if self._rows.is_plain else self._flipped(count), []
        for seen in chain([self._seen[None]], draws):
            earned = seen @ self._payoffs.T
            best, taken = earned.max(axis=2), np.where(self._options, earned, np.inf).min(axis=2)
            regrets = np.where(rounding.equal(best, taken), 0, best - taken).sum(axis=1)
            figures.append([np.abs(seen - self._expected).sum(axis=(1, 2)) / 2, regrets])
        return np.hstack(figures).T

    def _redrawn(self, count: int) -> Iterator[Floats]:
        """Yield batches of outcomes drawn from the forecasts, by draw, cell and outcome."""
        rows, order = self._rows, self._cells.argsort(kind="stable")
        starts = self._cells[order].searchsorted(np.arange(len(self._seen)))
        ends = rows.forecasts[order].cumsum(axis=1).T.copy()
        ends[-1] = 1  # the sum may round to a little less
        for size in null.batch_sizes(count, max(len(rows), self._options.size)):
            uniform = self._settings.rng.random((size, len(rows)))
            up_to = [np.add.reduceat(uniform < end, starts, axis=1, dtype=np.intp) for end in ends]
            yield np.diff(np.stack(up_to, axis=2), axis=2, prepend=0) / len(rows)

    def _flipped(self, count: int) -> Iterator[Floats]:
        """Do the same by flipping signs. A row is K yes-or-no cases, which flip together."""
        rows, outcomes = self._rows, len(self._rows.names)
        units = np.arange(len(rows)) if rows.clusters is None else rows.clusters.codes
        together = Labels(units.repeat(outcomes), np.arange(units.max() + 1))
        columns = self._occurred.ravel(), rows.forecasts.ravel(), rows.masses.repeat(outcomes)
        keys = (outcomes * self._cells[:, None] + np.arange(outcomes)).ravel()
        cases = Sample(*columns, together, keys=keys)
        for noise in null.SignFlips(cases.table, cases).noise(count, self._settings.rng):
            yield self._expected + noise.reshape(-1, *self._seen.shape) / rows.masses.sum()

    def _recalibration_gain(self, taken: Ints) -> Estimate | None:
        """Return what acting on recalibrated forecasts adds, on rows that their fit never saw."""
        rows, payoffs, rng = self._rows, self._payoffs, self._settings.rng
        units = Units.of_cases(rows)
        if round(units.effective_size) < _LEAST_UNITS:
            return None
        folds, better = units.dealt(_FOLDS, rng), taken.copy()
        for held_out in (folds == fold for fold in range(_FOLDS)):
            rest = rows.select(rng.permutation(np.flatnonzero(~held_out))[:_MAX_FITTED_ROWS])
            fit = TemperatureMap.fitted(rest.forecasts, rest.outcomes, rest.masses)
            better[held_out] = (fit(rows.forecasts[held_out]) @ payoffs.T).argmax(axis=1)
        gains = payoffs[better, rows.outcomes] - payoffs[taken, rows.outcomes]
        return units.interval(gains, self._settings.confidence)


def class_audit(rows: ClassRows, places: Ints, parts: list[Any]) -> MulticlassAudit:
    """Join the audits of each outcome, of the likeliest and of any agent.

    `places` are where the `rows` stand among those that the caller gave.
    """
    *classes, likeliest = parts[: len(rows.names) + 1]
    agent = None if parts[-1] is likeliest else parts[-1]
    p_value = min(part.p_value for part in parts)
    is_flagged = significance.is_significant(p_value, likeliest.confidence)
    chances = rows.forecasts[np.arange(len(rows)), rows.outcomes]
    notes = [] if chances.all() else [_impossible_note(rows, chances == 0)]
    if agent is not None and agent.tied_rows:
        rule = f"where the one {_TIE_WORDS[agent.ties]} is counted"
        notes.append(f"The agent's best actions tie in {counted(agent.tied_rows)}, {rule}.")
    return MulticlassAudit(
        rows=likeliest.rows,
        clusters=likeliest.clusters,
        weighted=likeliest.weighted,
        p_value=p_value,
        confidence=likeliest.confidence,
        too_small=not is_flagged and all(each.too_small for each in classes),
        classes=FrozenDict(zip(rows.names, classes, strict=True)),
        top_label=likeliest,
        agent=agent,
        brier=sum(each.brier for each in classes),
        accuracy=likeliest.performance.base_rate.value,
        log_loss=0.0 - float(xlogy(rows.masses, chances).sum() / rows.masses.sum()),
        impossible_rows=frozen(places[chances == 0], int),
        notes=tuple(notes),
    )


def _impossible_note(rows: ClassRows, impossible: Bools) -> str:
    """Return a note on the outcomes that were given 0 and still occurred."""
    ruled_out = np.count_nonzero(rows.forecasts == 0, axis=0)
    counts = [
        f"{rows.names[at]!r} in {wrong:,} of the {counted(ruled_out[at])} that gave it 0"
        for at, wrong in zip(*np.unique(rows.outcomes[impossible], return_counts=True), strict=True)
    ]
    return (
        f"An outcome that was given no chance occurred: {listed(counts)}. That never happens to a"
        " calibrated forecaster, and makes the log loss infinite. The tests give these rows no"
        " extra weight, since rounding can cause them."
    )

"""What the commands that take a problem file share."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from persuade.cli.flags import Positive, Reading, Weight, argument, number, option
from persuade.cli.runner import Run
from persuade.errors import PersuadeError

if TYPE_CHECKING:
    from persuade.io.problems.file import ProblemFile
    from persuade.model.prior import Prior
    from persuade.model.solution import Solution

Eps = Annotated[float | None, option("X", "The budget: the most calibration error (ECE) allowed.")]
Norm = Annotated[float | None, option("T", "The ECE's exponent: 1 or more, or inf.")]
Tol = Annotated[float | None, option("X", "The gap to certify, as a share of the payoff at stake.")]
Save = Annotated[str | None, option("FILE", "Save the solution, for `persuade verify`.")]
SavePredictor = Annotated[
    str | None, option("FILE", "Save only the predictor, which is small, for `persuade apply`.")
]

#: The options that narrow what may be published.
LIMITS = ("decimals", "margin", "predictions", "min_agent_value", "max_action_rates")


@dataclass(frozen=True)
class Files:
    """The problem, and the tables that replace its own."""

    problem: Annotated[str, argument("PROBLEM", "A TOML file, as `persuade init` writes.")]
    tables: Annotated[
        list[str] | None, argument("TABLE", "Files to take the prior from, if not its own.")
    ] = None


@dataclass(frozen=True)
class Limits:
    """Flags for the options in `LIMITS`."""

    decimals: Annotated[
        int | None, option("N", "Publish predictions with N decimals, none on a threshold.")
    ] = None
    margin: Annotated[float | None, option("X", "Stay this far from every threshold.")] = None
    predictions: Annotated[
        list[str] | None, option("Q", "Publish only this value. Repeat it for each.")
    ] = None
    min_agent_value: Annotated[float | None, option("X", "A floor on the agent's value.")] = None
    max_action_rates: Annotated[
        list[str] | None, option("ACTION=X", "The largest share of cases for an action.")
    ] = None

    def flags(self) -> dict[str, Any]:
        """Return the values as a problem file would hold them."""
        rates = {}
        for pair in self.max_action_rates or ():
            action, equals, rate = pair.rpartition("=")
            if not equals:
                raise PersuadeError(f"--max-action-rates takes ACTION=RATE, but was given {pair!r}")
            rates[action] = number("--max-action-rates", rate)
        listed = [number("--predictions", text) for text in self.predictions or ()]
        return {**asdict(self), "predictions": listed or None, "max_action_rates": rates or None}


@dataclass(frozen=True)
class _Columns:
    probability: Annotated[str | None, option("COLUMN", "The prior's true probabilities.")] = None
    score: Annotated[str | None, option("COLUMN", "Scores to learn the prior from.")] = None
    outcome: Annotated[str | None, option("COLUMN", "The outcomes that go with scores.")] = None
    weight: Weight = None
    positive: Positive = None


@dataclass(frozen=True)
class PriorFlags(Reading, _Columns):
    """Flags for a prior that is columns of a table."""


def load(
    run: Run,
    files: Files,
    prior: PriorFlags,
    flags: dict[str, Any],
    *,
    needs: Collection[str],
) -> ProblemFile:
    """Read the problem with its flags."""
    from persuade.io.problems.file import read_problem

    flags = {**flags, **asdict(prior), "drop_missing": prior.drop_missing or None}
    problem = read_problem(files.problem, needs=needs, flags=flags, tables=files.tables or ())
    run.sources |= {"Problem file": files.problem, "Prior from": problem.origin}
    if problem.eps is not None and problem.eps >= 1:
        run.notes.append(f"eps = {problem.eps:g} allows any predictor. For 1%, write 0.01.")
    return problem


def options(run: Run, problem: ProblemFile, *keys: str) -> dict[str, Any]:
    """Return the options among `keys` that are set, and say which others go unused."""
    if unused := [key for key in problem.options.given() if key not in keys]:
        run.notes.append(
            f"These options do not apply here, and were not used: {', '.join(unused)}."
        )
    return problem.options.given(*keys)


def prior_of(run: Run, problem: ProblemFile) -> Prior:
    """Return the prior, after streaming its table if it has one."""
    from persuade.io.problems.table_prior import TablePrior

    if not isinstance(problem.prior, TablePrior):
        assert problem.prior is not None
        return problem.prior
    prior, rows, dropped = problem.prior.stream(lambda: run.display.step("Reading"))
    run.count(rows, dropped)
    return prior


def solution_data(solution: Solution) -> dict[str, Any]:
    """Return the members of a solution's JSON."""
    predictor = solution.predictor
    columns = {
        "prediction": predictor.predictions,
        "true_probability": predictor.true_probabilities,
        "mass": predictor.masses,
        "action": [action or None for action in predictor.actions],
    }
    figures = ("value", "agent_value", "ece", "upper_bound", "gap", "shadow_price", "method")
    return {
        "eps": solution.problem.eps,
        "norm": solution.problem.norm,
        **{name: getattr(solution, name) for name in figures},
        "predictions": records(columns),
    }


def records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a table's columns as its rows."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

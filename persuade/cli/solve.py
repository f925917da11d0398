"""`persuade solve`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import persuade
from persuade.cli import problems
from persuade.cli.flags import read
from persuade.cli.problems import Eps, Files, Norm, OptionFlags, PriorFlags, Save, SavePredictor
from persuade.cli.runner import Reporting, Result
from persuade.errors import PersuadeError

if TYPE_CHECKING:
    from persuade.io.problems.file import ProblemFile
    from persuade.report.page import Page


class SolveFlags(OptionFlags, functions=["solve", "fit"]):
    """The options of `solve`, and of `fit`, which ``--confidence`` selects."""


def solve(
    *,
    files: Files,
    eps: Eps = None,
    norm: Norm = None,
    save: Save = None,
    save_predictor: SavePredictor = None,
    run: Reporting,
    options: SolveFlags,
    prior: PriorFlags,
) -> Result:
    """Find the best predictor within a calibration budget.

    Each flag replaces the problem's key of the same name.

    \b
    Example:
      persuade init judge.toml
      persuade solve judge.toml --eps 0.1 --decimals 2 --report judge.html
      persuade solve judge.toml forecasts.csv --score forecast --outcome outcome
      persuade solve judge.toml forecasts.csv --score forecast --outcome outcome \\
          --confidence 0.9
    """
    needs = ("eps", "prior", "principal")
    problem = problems.load(run, files, prior, options, needs=needs, eps=eps, norm=norm)
    run.claim(problem.inputs, {"--save": save, "--save-predictor": save_predictor})
    assert problem.eps is not None
    route = _fitted if "confidence" in problem.options else _solved
    solution = route(run, problem, problem.eps)

    def page() -> Page:
        from persuade.report.solutions import solution_page

        return solution_page(solution)

    saves = {"--save-predictor": solution.predictor, "--save": solution}
    return Result(repr(solution), solution.to_dict(), page, saves)


def _solved(run: Reporting, problem: ProblemFile, eps: float) -> persuade.Solution:
    options = problems.options(run, problem, "solve")
    prior = problems.prior_of(run, problem)
    run.display.step("Solving")
    return persuade.solve(prior, problem.utilities, eps, problem.norm, **options)


def _fitted(run: Reporting, problem: ProblemFile, eps: float) -> persuade.Solution:
    from persuade.io.problems.table_prior import TablePrior

    prior = problem.prior
    if not isinstance(prior, TablePrior) or list(prior.columns) != ["scores", "outcomes"]:
        raise PersuadeError(
            "confidence needs a prior that is a table's score and outcome, with no weight"
        )
    options = problems.options(run, problem, "fit")
    seed = options.pop("seed", 0)
    scores, outcomes = read(run, prior.table, list(prior.columns.values()))
    run.sources["Seed"] = str(seed)
    run.display.step("Fitting and testing")
    return persuade.fit(
        scores, outcomes, problem.utilities, eps, norm=problem.norm, rng=seed, **options
    )

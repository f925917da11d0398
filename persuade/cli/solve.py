"""`persuade solve`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import persuade
from persuade.cli import problems
from persuade.cli.flags import option, read
from persuade.cli.problems import (
    LIMITS,
    Eps,
    Files,
    Limits,
    Norm,
    PriorFlags,
    Save,
    SavePredictor,
    Tol,
)
from persuade.cli.runner import Reporting, Result
from persuade.errors import InfeasibleError, PersuadeError

if TYPE_CHECKING:
    from persuade.io.problems.file import ProblemFile
    from persuade.report.page import Page

_OPTIONS = (*LIMITS, "among_optima", "tol")


def solve(
    *,
    files: Files,
    eps: Eps = None,
    norm: Norm = None,
    save: Save = None,
    save_predictor: SavePredictor = None,
    run: Reporting,
    confidence: Annotated[
        float | None, option("P", "Keep the budget on new cases too, with this probability.")
    ] = None,
    seed: Annotated[int | None, option("N", "Splits the rows for --confidence. Default 0.")] = None,
    limits: Limits,
    among_optima: Annotated[
        str | None, option("RULE", "least_ece (the default), best_for_agent or worst_for_agent.")
    ] = None,
    method: Annotated[
        str | None, option("NAME", "two-step (the default), or direct for a cross-check.")
    ] = None,
    tol: Tol = None,
    grid: Annotated[int | None, option("N", "Solve once on N points, without refining.")] = None,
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
    flags = {"eps": eps, "norm": norm, "among_optima": among_optima, "method": method}
    flags |= {"tol": tol, "grid": grid, "confidence": confidence, "seed": seed, **limits.flags()}
    problem = problems.load(run, files, prior, flags, needs=("eps", "prior", "principal"))
    run.claim(problem.inputs, {"--save": save, "--save-predictor": save_predictor})
    assert problem.eps is not None
    route = _solved if problem.options.confidence is None else _fitted
    solution = route(run, problem, problem.eps)

    def page() -> Page:
        from persuade.report.solutions import solution_page

        return solution_page(solution)

    saves = {"--save-predictor": solution.predictor, "--save": solution}
    data = problems.solution_data(solution)
    data |= {"eps": problem.eps, "guarantee": None}
    if solution.guarantee is not None:
        data["guarantee"] = asdict(solution.guarantee) | {"design_eps": solution.problem.eps}
    return Result(repr(solution), data, page, saves)


def _solved(run: Reporting, problem: ProblemFile, eps: float) -> persuade.Solution:
    options = problems.options(run, problem, *_OPTIONS, "method", "grid")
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
    options = problems.options(run, problem, *_OPTIONS, "confidence", "seed")
    seed = options.pop("seed", 0)
    scores, outcomes = read(run, prior.table, list(prior.columns.values()))
    run.sources["Seed"] = str(seed)
    run.display.step("Fitting and testing")
    try:
        return persuade.fit(
            scores, outcomes, problem.utilities, eps, norm=problem.norm, rng=seed, **options
        )
    except InfeasibleError as error:
        advice = str(error).replace("pass confidence=None", "leave out confidence")
        raise InfeasibleError(advice) from None

"""`persuade worst-case`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from persuade.cli import problems
from persuade.cli.flags import option
from persuade.cli.problems import Eps, Files, Norm, PriorFlags, Save, SavePredictor, Tol
from persuade.cli.runner import Reporting, Result

if TYPE_CHECKING:
    from persuade.report.page import Page


def worst_case(
    *,
    files: Files,
    eps: Eps = None,
    norm: Norm = None,
    min_resolution: Annotated[
        float | None, option("X", "The share of the prior's variance that predictions must keep.")
    ] = None,
    save: Save = None,
    save_predictor: SavePredictor = None,
    run: Reporting,
    tol: Tol = None,
    prior: PriorFlags,
) -> Result:
    """Find the least that the agent can get within a budget.

    A constant forecast is perfectly calibrated, so a budget alone promises little: also ask for
    --min-resolution. The principal's payoffs are not needed. Each flag replaces the problem's
    key of the same name.

    \b
    Example:
      persuade init judge.toml
      persuade worst-case judge.toml --eps 0.02 --min-resolution 0.9 --report worst.html
    """
    from persuade import auditing

    flags = {"eps": eps, "norm": norm, "min_resolution": min_resolution, "tol": tol}
    problem = problems.load(run, files, prior, flags, needs=("eps", "prior", "agent"))
    run.claim(problem.inputs, {"--save": save, "--save-predictor": save_predictor})
    options = problems.options(run, problem, "min_resolution", "tol")
    states = problems.prior_of(run, problem)
    run.display.step("Solving")
    assert problem.eps is not None
    worst = auditing.worst_case(states, problem.utilities, problem.eps, problem.norm, **options)

    def page() -> Page:
        from persuade.report.worst_cases import worst_case_page

        return worst_case_page(worst)

    saves = {"--save-predictor": worst.predictor, "--save": worst}
    return Result(worst.summary().text(), worst.to_dict(), page, saves)

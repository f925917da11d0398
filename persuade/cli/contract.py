"""`persuade contract`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from persuade.cli import problems
from persuade.cli.flags import option
from persuade.cli.problems import Files, PriorFlags
from persuade.cli.runner import Reporting, Result

if TYPE_CHECKING:
    from persuade.auditing import Contract
    from persuade.io.problems.file import ProblemFile
    from persuade.report.page import Page


def contract(
    *,
    files: Files,
    max_loss: Annotated[
        float | None, option("X", "The most the agent may lose, as a share of the truth's worth.")
    ] = None,
    confidence: Annotated[
        float | None, option("P", "How sure the audit must be. By default, 0.95.")
    ] = None,
    ties: Annotated[
        str, option("RULE", "What the agent does on a forecast equal to a threshold: act or pass.")
    ] = "act",
    run: Reporting,
    prior: PriorFlags,
) -> Result:
    """Find what to demand of a forecaster, and how to check it.

    It gives a budget and a resolution that cap the agent's loss, and the rows that an audit
    needs. `persuade audit --problem FILE --max-loss X` then holds a sample against them.

    \b
    Example:
      persuade init judge.toml
      persuade contract judge.toml --max-loss 0.5 --report contract.html
    """
    flags = {"max_loss": max_loss, "confidence": confidence}
    problem = problems.load(run, files, prior, flags, needs=("prior", "agent", "max_loss"))
    run.claim(problem.inputs, {})
    terms = terms_of(run, problem, ties=ties, **problems.options(run, problem, *flags))

    def page() -> Page:
        from persuade.report.audits import contract_page

        return contract_page(terms, problem.utilities)

    data = terms.to_dict()
    data["audit_rows"] = data.pop("rows")  # "rows" counts those of a table that was read
    return Result(terms.summary().text(), data, page)


def terms_of(run: Reporting, problem: ProblemFile, **options: Any) -> Contract:
    """Return the contract for a problem's prior and agent."""
    from persuade import auditing

    if problem.norm != 1:
        run.notes.append(f"A contract's ECE has norm 1, so norm = {problem.norm:g} was not used.")
    prior = problems.prior_of(run, problem)
    run.display.step("Trying terms")
    return auditing.contract(prior, problem.utilities, **options)

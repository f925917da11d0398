"""`persuade contract`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from persuade.cli import problems
from persuade.cli.flags import option
from persuade.cli.problems import Files, PriorFlags
from persuade.cli.runner import Reporting, Result

if TYPE_CHECKING:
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
    from persuade import auditing

    flags = {"max_loss": max_loss, "confidence": confidence}
    problem = problems.load(run, files, prior, flags, needs=("prior", "agent", "max_loss"))
    run.claim(problem.inputs, {})
    options = problems.options(run, problem, *flags)
    if problem.norm != 1:
        run.notes.append(f"A contract's ECE has norm 1, so norm = {problem.norm:g} was not used.")
    states = problems.prior_of(run, problem)
    run.display.step("Trying terms")
    terms = auditing.contract(states, problem.utilities, **options)

    def page() -> Page:
        from persuade.report.audits import contract_page

        return contract_page(terms, problem.utilities)

    data = {name: value for name, value in asdict(terms).items() if not name.startswith("_")}
    data["audit_rows"] = data.pop("rows")  # "rows" counts those of a table that was read
    return Result(repr(terms), data, page)

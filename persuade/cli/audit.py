"""`persuade audit`."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

from persuade.cli import problems
from persuade.cli.flags import Positive, Reading, Tables, option, read
from persuade.cli.runner import NOT_VERIFIED, Reporting, Result
from persuade.errors import PersuadeError

if TYPE_CHECKING:
    from persuade.report.page import Page


def audit(
    *,
    tables: Tables,
    forecast: Annotated[str, option("COLUMN", "The stated probabilities, as 0.35 or 35%.")],
    outcome: Annotated[str, option("COLUMN", "What happened: 1 or 0, true or false, yes or no.")],
    threshold: Annotated[
        float | None, option("P", "Also audit for an agent who acts on forecasts above P.")
    ] = None,
    problem: Annotated[
        str | None, option("FILE", "Also audit for the agent of this problem file.")
    ] = None,
    max_loss: Annotated[
        float | None, option("X", "Check the rows against that problem's contract for this loss.")
    ] = None,
    run: Reporting,
    bins: Annotated[int, option("N", "The bins of the binned ECE.")] = 10,
    confidence: Annotated[float, option("P", "How sure a finding must be.")] = 0.95,
    simulations: Annotated[int, option("N", "Calibrated forecasters to compare with.")] = 499,
    seed: Annotated[int, option("N", "Fixes those simulations.", min=0)] = 0,
    positive: Positive = None,
    reading: Reading,
) -> Result:
    """Audit probability forecasts of a yes-or-no outcome.

    Each error stands beside what a calibrated forecaster would score on as many rows. With
    --max-loss, the exit status is 1 if the rows do not pass the contract.

    \b
    Example:
      persuade audit forecasts.csv --forecast forecast --outcome outcome
      persuade audit forecasts.csv --forecast forecast --outcome outcome \\
          --threshold 0.3 --report audit.html
    """
    from persuade import auditing, checks
    from persuade.io.problems.file import read_problem
    from persuade.io.tables.table import Column

    if threshold is not None and problem is not None:
        raise PersuadeError("--threshold and --problem both describe the agent. Give one of them")
    if max_loss is not None and problem is None:
        raise PersuadeError("--max-loss needs --problem, whose prior and agent make the contract")
    table, given, terms = reading.table(tables, positive), None, None
    if threshold is not None:
        run.sources["Agent"] = f"acts above {checks.number('--threshold', threshold, 0, 1):g}"
    if problem is not None:
        needs = ("agent",) if max_loss is None else ("agent", "prior")
        given = read_problem(problem, needs=needs, flags={"max_loss": max_loss})
        run.sources["Agent"] = f"as in {problem}"
    run.claim([*tables, *(given.inputs if given else ())], {})
    if given is not None and max_loss is not None:
        prior = problems.prior_of(run, given)
        run.display.step("Trying terms")
        terms = auditing.contract(prior, given.utilities, max_loss, confidence=confidence)
    columns = [Column(forecast, "probability"), Column(outcome, "outcome")]
    forecasts, outcomes = read(run, table, columns)
    run.sources |= {"Forecast": forecast, "Outcome": outcome}
    run.sources["Simulations"] = f"{simulations:,}, with seed {seed}"
    if positive is not None:
        run.sources["Outcome 1 is"] = positive
    run.display.step("Simulating calibrated forecasters")
    found = auditing.audit(
        outcomes,
        forecasts,
        threshold if given is None else given.utilities,
        bins=bins,
        confidence=confidence,
        simulations=simulations,
        rng=seed,
    )
    run.notes += found.notes
    found, data, verdict, status = replace(found, notes=()), found.to_dict(), [], 0
    data["contract"] = None
    if terms is not None:
        check = terms.check(outcomes, forecasts)
        demand = {"eps": terms.eps, "min_resolution": terms.min_resolution}
        data["contract"] = {"ok": check.ok, **demand, **asdict(check)}
        verdict = [
            f"The contract demands an ECE of at most {terms.eps:g} and a resolution of at least"
            f" {terms.min_resolution:g}.",
            *repr(check).split("\n"),
        ]
        status = 0 if check else NOT_VERIFIED

    def page() -> Page:
        from persuade.report.audits import audit_page

        return audit_page(found, " ".join(verdict))

    text = "\n\n".join(filter(None, [repr(found), "\n".join(verdict)]))
    return Result(text, data, page, status=status)

"""`persuade audit`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from persuade.cli.contract import terms_of
from persuade.cli.flags import Positive, Reading, Tables, option, read
from persuade.cli.runner import NOT_VERIFIED, Reporting, Result
from persuade.errors import PersuadeError, Setting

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
    ties: Annotated[
        str, option("RULE", "On a forecast equal to a threshold: act, pass, or whichever is worse.")
    ] = "worse",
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
    --max-loss, the exit status is 1 unless the rows pass the contract.

    \b
    Example:
      persuade audit forecasts.csv --forecast forecast --outcome outcome
      persuade audit forecasts.csv --forecast forecast --outcome outcome \\
          --threshold 0.3 --report audit.html
    """
    from persuade import auditing, checks
    from persuade.io.problems.file import read_problem
    from persuade.io.tables.table import Column
    from persuade.stats.table import TIE_RULES

    if threshold is not None and problem is not None:
        raise PersuadeError("--threshold and --problem both describe the agent. Give one of them")
    if max_loss is not None and problem is None:
        raise PersuadeError("--max-loss needs --problem, whose prior and agent make the contract")
    checks.choice("--ties", ties, TIE_RULES)
    table, given, terms = reading.table(tables, positive), None, None
    if threshold is not None:
        where = "at or above" if ties == "act" else "above"
        run.sources["Agent"] = f"acts {where} {checks.number('--threshold', threshold, 0, 1):g}"
    if problem is not None:
        needs = ("agent",) if max_loss is None else ("agent", "prior")
        given = read_problem(problem, needs=needs, overrides={"max_loss": max_loss})
        run.sources["Agent"] = f"as in {problem}"
    run.claim([*table.paths, *(given.inputs if given else ())], {})
    if given is not None and max_loss is not None:
        # A contract is fixed before the outcomes are seen, so it has no rule "worse".
        rule = "pass" if ties == "pass" else "act"
        used: dict[str, Any] = {"max_loss": max_loss, "confidence": confidence, "ties": rule}
        run.notes += [
            f"The contract has {Setting(name, used[name]).as_flag()}. The problem's"
            f" {Setting(name, value).as_key()} was not used."
            for name, value in given.options.items()
            if name in used and value != used[name]
        ]
        terms = terms_of(run, given, **used)
        run.sources["Loss allowed"] = f"{100 * max_loss:g}% of the truthful forecast's worth"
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
        ties=ties,
    )
    compliance = None if terms is None else terms.check(outcomes, forecasts)
    data = found.to_dict() | {"contract": None if compliance is None else compliance.to_dict()}
    run.notes += found.notes
    shown = replace(found, notes=())  # the run prints them, with its own

    def page() -> Page:
        from persuade.report.audits import audit_page

        return audit_page(shown, compliance)

    text = shown.summary().text()
    if compliance is None:
        return Result(text, data, page)
    text = f"{compliance.summary().text()}\n\nCalibration, apart from the contract:\n{text}"
    return Result(text, data, page, status=0 if compliance.ok else NOT_VERIFIED)

"""`persuade verify`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import persuade
from persuade.cli.flags import argument
from persuade.cli.runner import NOT_VERIFIED, Reporting, Result
from persuade.errors import PersuadeError

if TYPE_CHECKING:
    from persuade.report.page import Page


def verify(
    *,
    path: Annotated[str, argument("SOLUTION", "A file from `persuade solve --save`.")],
    run: Reporting,
) -> Result:
    """Check a saved solution again, without the solver.

    The exit status is 0 if every check passes, 1 if one fails, and 2 if the file cannot be read.

    \b
    Example:
      persuade init judge.toml
      persuade solve judge.toml --save solution.json
      persuade verify solution.json
    """
    run.claim([path], {})
    run.sources["Solution file"] = path
    run.display.step("Verifying")
    solution = persuade.load(path)
    if not isinstance(solution, persuade.Solution):
        raise PersuadeError(
            f"{path} holds a {type(solution).__name__}, which has no certificate to check."
            " Save the whole solution, with `persuade solve --save`"
        )
    check = persuade.verify(solution)

    def page() -> Page:
        from persuade.auditing import WorstCase
        from persuade.report.audits import worst_case_page
        from persuade.report.solutions import failed_page, solution_page, verified_page

        if not check:
            return failed_page(solution, check)
        if isinstance(solution, WorstCase):
            return verified_page(worst_case_page(solution, check), check)
        return verified_page(solution_page(solution, check, checked_only=True), check)

    problem, shape = solution.problem, ("applies", "holds", "reason", "q_low", "q_high", "alpha")
    run.notes += check.notes
    if (promise := solution.guarantee) is not None:
        run.notes.append(
            f"The file also promises an ECE within {promise.eps:g} on new cases. That was not"
            " checked, because it rests on rows that the file does not hold."
        )
    data = {
        "ok": check.ok,
        "eps": problem.eps,
        "norm": problem.norm,
        **{name: getattr(solution, name) for name in ("value", "agent_value", "ece", "gap")},
        "checks": [{"ok": each.ok, **asdict(each)} for each in check.checks],
        "structure": {name: getattr(check.structure, name) for name in shape},
    }
    claim = (
        f"{path} claims a value of {solution.value:.6g}, within {solution.gap:.1e} of the best"
        f" for eps = {problem.eps:g} (norm {problem.norm:g})."
    )
    verdict = [line for line in repr(check).split("\n") if line not in check.notes]
    return Result("\n".join([claim, *verdict]), data, page, status=0 if check else NOT_VERIFIED)

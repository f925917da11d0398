"""The report of a solution, and of its verification."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from persuade import plot
from persuade.model.baselines import truthful_values
from persuade.model.predictor import Predictor
from persuade.model.solution import Solution
from persuade.report import problems
from persuade.report.page import Figure, Page, Section, percent, plainly
from persuade.text import Summary
from persuade.verification import Verification, verify


def solution_page(
    solution: Solution, check: Verification | None = None, *, checked_only: bool = False
) -> Page:
    """Return the report of the best predictor for the principal.

    `checked_only` leaves out what `verify` does not check: the guarantee and the shadow price.
    """
    check = verify(solution) if check is None else check
    problem, scale = solution.problem, solution.certificate.scale
    promise = None if checked_only else solution.guarantee
    truth, agent_truth = truthful_values(problem.prior.support, problem.utilities.cells)
    value, error = plainly(solution.value, scale), problems.error_name(problem.norm)
    budget = problem.eps if promise is None else promise.eps
    lead = (
        f"With its {error} held to {budget:g}, the principal can get {value}."
        f" Publishing the true probabilities gets {plainly(truth, scale)}."
    )
    conclusion = [f"The principal publishes the forecast. {behaviour(solution.predictor)}"]
    highlights = {"Principal's value": value}
    if solution.agent_value is not None and agent_truth is not None:
        highlights["Agent's value"] = agent = plainly(solution.agent_value, abs(agent_truth))
        conclusion[0] += f" It gets {agent}, and would get {plainly(agent_truth)} from the truth."
    highlights["Calibration error (ECE)"] = plainly(solution.ece, problem.prior.mean)
    highlights["Checks passed"] = _tally(check)
    if promise is not None:
        conclusion.append(
            f"With {percent(promise.confidence)} confidence the error is within {promise.eps:g} on"
            f" new cases too. For that it was designed on {promise.fit_rows:,} rows with the"
            f" smaller budget of {problem.eps:g}, and tested on {promise.test_rows:,} others."
        )
    conclusion.append(_optimality(solution, check))
    if not checked_only:
        conclusion[-1] += f" {_worth_of_budget(solution)}"
    if solution.guarantee is None and solution.predictor.takes_scores:
        conclusion.append(
            "These figures hold on the rows that the prior was learnt from. On new cases the"
            " error is usually larger: solve with a confidence to bound it there."
        )
    return page_of(solution, check, "The best predictor", lead, conclusion, highlights)


def verified_page(page: Page, check: Verification) -> Page:
    """Return the `page` of a saved solution that has passed its `check`."""
    lead = f"Verified: all {len(check.checks)} checks of this solution passed."
    return replace(page, title="Verification", lead=lead, conclusion=[page.lead, *page.conclusion])


def failed_page(solution: Solution, check: Verification) -> Page:
    """Return the report of a saved solution that fails, which repeats none of its claims."""
    lead = f"Not verified: {len(check.failures)} of {len(check.checks)} checks failed."
    conclusion = ["Do not rely on this solution's figures.", *map(str, check.failures)]
    sections = [Section("Checks", _checks(check, [], []))]
    return Page("Verification", lead, conclusion, sections=sections, settings=_settings(solution))


def page_of(
    solution: Solution,
    check: Verification,
    title: str,
    lead: str,
    conclusion: Sequence[str],
    highlights: dict[str, str],
) -> Page:
    """Return a conclusion followed by the solution's figures, tables, certificate and inputs."""
    figures = [
        Figure(
            "Predictions against the truth",
            "Each marker is a prediction, with an area that shows how often it is made. One on"
            " the diagonal is calibrated. One below it overstates the chance of outcome 1.",
            partial(plot.reliability, solution),
        ),
        Figure(
            "Which cases get which prediction",
            "The prediction for each true probability, above the prior. Where two are shown,"
            " the choice is random.",
            partial(plot.rule, solution),
        ),
        Figure(
            "Where the budget goes",
            "Each band is as tall as its share of cases, and as wide as its error.",
            partial(plot.miscalibration, solution),
        ),
        Figure(
            "Why no predictor does better",
            "The principal's payoff at each prediction, and the convex price of the certificate.",
            partial(plot.price, solution),
        ),
    ]
    predictor = solution.predictor
    sections = [_predictions(predictor), _rule(predictor), _certificate(solution, check)]
    appendices = [problems.payoffs(solution.problem.utilities)]
    return Page(
        title, lead, conclusion, highlights, figures, sections, _settings(solution), appendices
    )


def behaviour(predictor: Predictor) -> str:
    """Say how often the agent takes each action."""
    count = len(predictor.predictions)
    made = f"It has {count:,} distinct value{'s' * (count > 1)}."
    if not any(predictor.actions):
        return made
    shares: dict[str, float] = defaultdict(float)
    for action, mass in zip(predictor.actions, predictor.masses.tolist(), strict=True):
        shares[action] += mass
    ranked = sorted(shares.items(), key=lambda pair: -pair[1])
    parts = [f"“{action}” in {percent(share)}" for action, share in ranked[:4]]
    parts[0] += " of cases"
    parts += [f"{len(ranked) - 4:,} more in the rest"] * (len(ranked) > 4)
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"The agent takes each prediction at face value, and chooses {listed}."


def _optimality(solution: Solution, check: Verification) -> str:
    if not check.ok:
        return "The solution failed an independent check, so do not rely on it."
    rival = "predictor that meets the request"
    if solution.guarantee is not None:  # it is optimal only for the budget of its design
        rival = f"predictor with an error within {solution.problem.eps:g} on the design's rows"
    if solution.gap <= solution.tol * solution.certificate.scale:
        return f"No {rival} does better, as the certificate proves."
    return f"Another {rival} could get at most {solution.gap:.2g} more."


def _worth_of_budget(solution: Solution) -> str:
    price = solution.shadow_price
    if price == math.inf:
        return "The value rises steeply with the first bit of budget."
    if price <= 1e-8 * solution.certificate.scale:
        return "A slightly larger budget would add nothing."
    return f"At the margin, the value rises {plainly(price)} times as fast as the budget."


def _tally(check: Verification) -> str:
    return f"{len(check.checks) - len(check.failures)} of {len(check.checks)}"


def _names(predictor: Predictor) -> list[str]:
    """Show each prediction briefly, with words for two that lie on either side of a threshold."""
    texts = [row[0] for row in predictor.summary().rows]
    worded = []
    for text, q in zip(texts, predictor.predictions.tolist(), strict=True):
        short = f"{q:.6g}"
        side = "below" if q < float(short) else "above"
        near = text != short and 0 < abs(q - float(short)) < 1e-9 * q
        worded.append(f"just {side} {short}" if near else text)
    uses = Counter(worded)
    return [name if uses[name] == 1 else text for name, text in zip(worded, texts, strict=True)]


def _predictions(predictor: Predictor) -> Section:
    header = ["prediction", "true probability", "share of cases", "action"]
    full = predictor.summary().rows
    rows = [
        (name, plainly(truth), percent(mass), *row[3:])
        for name, row, truth, mass in zip(
            _names(predictor), full, predictor.true_probabilities, predictor.masses, strict=True
        )
    ]
    footer = [
        "Predictions are rounded here. One that looks equal to a threshold lies just on the side"
        " of its action."
    ]
    exact = all(float(row[0]) == q for row, q in zip(full, predictor.predictions, strict=True))
    return Section("Predictions", Summary([], header[: len(rows[0])], rows, footer * (not exact)))


def _rule(predictor: Predictor) -> Section:
    rule, names = predictor.rule, _names(predictor)
    ends = [None, *(f"{edge:.6g}" for edge in rule.edges), None]
    rows = []
    for (low, high), (start, stop) in zip(pairwise(ends), pairwise(rule.starts), strict=True):
        span = f"from {low} to below {high}" if high else f"from {low}"
        if low is None:
            span = f"below {high}" if high else "any"
        options = [
            names[rule.signals[entry]] + f" ({percent(rule.shares[entry])})" * int(stop > start + 1)
            for entry in range(start, stop)
        ]
        rows.append((span, " or ".join(options)))
    header = ("score" if predictor.takes_scores else "true probability", "prediction (chance)")
    folded = f"Show the {len(rows):,} ranges" * (len(rows) > 12)
    return Section("Rule", Summary([], header, rows), folded)


def _certificate(solution: Solution, check: Verification) -> Section:
    verdict, *others = check.summary().lines
    lines = [
        f"A convex price on true probabilities, and a price on error, bound the value of every"
        f" predictor that meets the request by {solution.upper_bound:.10g}. This one has"
        f" {solution.value:.10g}, so the gap is {solution.gap:.2g}.",
        f"Code that shares nothing with the solver counted each figure again. {verdict}",
    ]
    folded = f"Show the {len(check.checks)} checks" * check.ok
    return Section("Certificate", _checks(check, lines, others), folded)


def _checks(check: Verification, lines: Sequence[str], footer: Sequence[str]) -> Summary:
    rows = [
        (each.claim, "holds" if each else "FAILS", f"{each.excess:.2g}", f"{each.allowed:.2g}")
        for each in sorted(check.checks, key=bool)
    ]
    return Summary(lines, ("claim", "result", "missed by", "allowed"), rows, footer)


def _settings(solution: Solution) -> dict[str, str]:
    method = f"{solution.method}, to a gap of {solution.tol:g} of the payoff at stake"
    return {
        "Budget (eps)": f"{solution.problem.eps:g}",
        **problems.settings(solution.problem),
        "Method": method,
        "Among optima": solution.among_optima.replace("_", " ").replace("ece", "ECE"),
    }

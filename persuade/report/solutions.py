"""The reports of a solution, its evaluation, a worst case, a frontier and an auction.

A page shows what its result prints. It adds a headline, and what the truth would do instead.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import persuade
from persuade import plot
from persuade.checks import Floats
from persuade.errors import PersuadeError
from persuade.model import description
from persuade.model.constraints import in_words
from persuade.model.evaluation import Evaluation, changes, checked_parties
from persuade.model.joint import PARTIES, Consequences, baselines, side_by_side
from persuade.model.predictor import Predictor
from persuade.model.prior import Prior
from persuade.model.problem import Problem
from persuade.model.solution import Solution
from persuade.model.utilities import IndirectUtility, Preferences
from persuade.report.page import RESOLUTION, Page, Section
from persuade.text import Summary, counted, first_few, joined, percent, plainly, rounded_up
from persuade.tolerances import FLOAT32_MOVE
from persuade.verification import Verification, verify

if TYPE_CHECKING:
    from persuade.auction.solution import AuctionEvaluation, AuctionSolution
    from persuade.auditing import WorstCase
    from persuade.design.frontier import Frontier

#: A headline names the budgets of this many groups, and gives the range of more.
_NAMED_BUDGETS = 3
#: A sentence lists this many of the allowed predictions.
_MAX_LISTED = 6
#: A gap below this share of the payoff scale is only rounding error.
_ROUNDING = 1e-12
_Columns = Mapping[str, Consequences]
_ECE = "Calibration error (ECE)"
_AUCTION = (
    "Each bidder is told a private prediction of its click rate, and bids that times its value of"
    " a click. The highest bid wins, and pays the second. A bidder's ECE is over all auctions:"
    " on those that it wins, its predictions can be much further off."
)


def solution_page(
    solution: Solution, verification: Verification | None = None, parties: Any = PARTIES
) -> Page:
    """Return the report of a predictor for the principal. One from rows leads with its effects."""
    problem, check = solution.problem, _verified(solution, verification)
    if not check:
        return _failed_page(check, problem)
    truth, rule = _effects(solution)
    principal, agent = parties = checked_parties(parties)
    value, limits = plainly(solution.value, check.stake), _limits(problem)
    terms = f"{_error_name(problem.norm)} held to {_budget_text(problem)}"
    if limits:
        terms += ", and within the constraints below"
    truthful = _truth_text(problem, plainly(truth.value or 0.0, check.stake))
    lead, second = f"With its {terms}, {principal} can get {value}. {truthful}", ""
    (first, *others), baseline = changes(truth, rule, parties), "true probabilities"
    if solution.predictor.takes_scores:
        baseline, second = "recalibrated scores", lead
        lead = " ".join([f"In sample, with the rule in place of the {baseline},", first, *others])
    elif rule.action_rates:
        second = " ".join([f"With the rule in place of the {baseline},", first, *others[1:]])
    if rule.action_rates:
        second = f"The predictions are published by {principal}, and believed by {agent}. {second}"
    highlights = {f"Value to {principal}": value}
    if solution.agent_value is not None:
        highlights[f"Value to {agent}"] = plainly(solution.agent_value, abs(truth.agent_value or 0))
    highlights["Largest ECE of a group" if solution.groups else _ECE] = plainly(_spent(solution))
    highlights["Checks passed"] = f"{len(check.checks)} of {len(check.checks)}"
    kind = "monotone predictor" if problem.monotone else "predictor"
    title = f"The best {kind}" if check.optimal else f"A {kind} within the budget"
    page = Page(
        "A fitted rule" if solution.guarantee else title, lead, [second, limits], highlights
    )
    return _with_evidence(page, solution, check, {baseline: truth, "rule": rule}, parties)


def worst_case_page(worst: WorstCase, verification: Verification | None = None) -> Page:
    """Return the report of the least that the agent can get."""
    problem, check = worst.problem, _verified(worst, verification)
    if not check:
        return _failed_page(check, problem)
    truth, rule = _effects(worst)
    effect = (
        "This page shows the predictor that does it. With that in place of the true probabilities,"
        f" {changes(truth, rule)[0]} The principal's payoff here is the agent's loss."
    )
    advice = "A constant forecast can be calibrated, so a budget alone promises little."
    if problem.min_resolution:
        advice = RESOLUTION
    elif problem.cases is None or problem.separable:  # no others take a floor on resolution
        advice += f" Also demand some resolution. {RESOLUTION}"
    least = "Agent's value at worst" if check.optimal else "Agent's value, the worst found"
    highlights = {least: plainly(-worst.value, check.stake)}
    highlights["With the truth"] = plainly(worst.truthful_value, check.stake)
    highlights["With no forecast"] = plainly(worst.uninformed_value, check.stake)
    if worst.worth:
        highlights["Share of the worth lost"] = percent(worst.loss_share)
    conclusion = [effect, _limits(problem), advice]
    page = Page("The agent's worst case", worst.headline(), conclusion, highlights)
    return _with_evidence(page, worst, check, {"true probabilities": truth, "rule": rule}, PARTIES)


def evaluation_page(evaluation: Evaluation) -> Page:
    """Return the report for whoever decides on a rule: what it changes, and what it keeps."""
    from persuade.plot.calibration import action_shares

    columns = {"raw scores": evaluation.raw, "recalibrated scores": evaluation.recalibrated}
    before = {name: each for name, each in columns.items() if each is not None}
    count = len(changes(next(iter(before.values())), evaluation)) if before else 1
    title, rows, lines = "The rule on new cases", "Held-out rows", evaluation.headline()
    if evaluation.in_sample:
        title, rows = "The rule on its own rows", "Rows, in sample"
    page = Page(title, " ".join(lines[:count]), lines[count:])
    page.highlights = {rows: f"{evaluation.rows:,}", _ECE: plainly(evaluation.ece, 1)}
    verdicts = Counter(finding.verdict for finding in evaluation.findings)
    for verdict in filter(verdicts.get, ("broken", "undecided", "kept")):
        page.highlights[f"Promises {verdict}"] = f"{verdicts[verdict]} of {verdicts.total()}"
    for name, table in evaluation.tables().items():
        place = page.leading if name in ("What changes", "Promises") else page.sections
        place.append(Section(name, table))
    page.say("Assumptions", *evaluation.cautions())
    if evaluation.action_rates:
        rates = {name: each.action_rates for name, each in (before | {"rule": evaluation}).items()}
        caption = "Each bar divides the cases by the action taken, if that is what is published."
        page.draw("How often each action is taken", caption, action_shares, rates)
    page.settings["Norm"] = f"{evaluation.norm:g}, the {_error_name(evaluation.norm)}"
    return page


def frontier_page(curve: Frontier, answers: Sequence[str] = ()) -> Page:
    """Return the report of what each budget is worth, led by any `answers` to questions."""
    problem, summary, shown = curve.problem, curve.summary(), partial(plainly, scale=curve.scale)
    first, last, enough = shown(curve.values[0]), shown(curve.values[-1]), plainly(curve.saturation)
    error = _error_name(curve.norm) + (" in each group" if len(problem.budgets) > 1 else "")
    start = "calibrated predictions" if curve.eps[0] == 0 else f"an error of {curve.eps[0]:.4g}"
    course = f"The principal's value rises from {first} with {start} to {last},"
    course += f" once the {error} may reach {enough}."
    if len(curve.eps) == 1:
        course = f"The principal gets {first} with {start}, and no larger budget adds to it."
    if limits := _limits(problem):
        course += " That is within the constraints below."
    lines = filter(None, [" ".join(answers), course, " ".join(summary.lines), limits])
    page = Page("What each budget is worth", next(lines), list(lines))
    page.highlights["Value of the truth"] = shown(curve.truthful_value)
    if limits or curve.eps[0]:
        # The truth is not held to the constraints, so the difference from it is not pooling's.
        page.highlights["Value at the least budget"] = first
    else:
        page.highlights["Gain from pooling cases"] = shown(curve.pooling_gain)
    page.highlights["Most that more error adds"] = shown(np.ptp(curve.values))
    page.highlights["Budget that is enough"] = enough
    caption = "The best value for each budget. Its slope is the shadow price."
    page.draw("What the principal gets", caption, plot.frontier, curve, party="principal")
    if curve.agent_values is not None:
        caption = "The agent's value under one optimum. Others may give it more or less."
        page.draw("What the agent gets", caption, plot.frontier, curve, party="agent")
    page.show("Values", summary, fold=True)
    proof = (
        f"Each point is a solved problem, bounded from above by its prices, to {curve.tol:g} of the"
        " payoff scale. That is the solver's own bound. For an independent check, solve at one"
        " budget and verify the solution."
    )
    page.say("Certificate", proof)
    return _with_inputs(page, problem, budget=False)


def auction_page(
    result: AuctionSolution,
    verification: Verification | None = None,
    curve: Sequence[AuctionSolution] = (),
    held_out: AuctionEvaluation | None = None,
) -> Page:
    """Return the report. If a check fails, it repeats none of the solution's claims."""
    check = _verified(result, verification)
    if not check:
        return _failed_page(check)
    summary = replace(result, from_file=False).summary()
    page = Page("Calibrated auction", summary.lines[0], [*summary.lines[1:], *summary.footer])
    page.highlights["Revenue"] = plainly(result.revenue)
    page.highlights["Telling the truth"] = plainly(result.truth)
    page.highlights["Saying nothing"] = plainly(result.no_information)
    page.highlights["Total welfare"] = plainly(result.welfare)
    reading = "A true gain is the value of what a bidder wins, less what it pays, for each auction."
    page.show("The bidders", summary, _AUCTION, reading, footer=())
    if held_out is not None:
        page.sections.append(Section("On the held-out auctions", held_out.summary()))
    if len(curve) > 1:
        caption = (
            "The best rule that was found at each budget, with a band up to its bound. Rules that"
            " earn nearly the same can share the gains differently. In the lower panel, “Truth” is"
            " what all the bidders gain together if each is told its rate."
        )
        page.draw("Revenue and gains against the budget", caption, plot.auction, curve)
    proof = f"Prices on each bidder's errors bound the revenue {_bound_text(check, result.revenue)}"
    page.show("Certificate", _checks_table(check), proof, footer=check.caveats()[-1:], fold=True)
    if result.from_file:
        _lead_with_verdict(page, check)
    if result.from_file and result.confidence is not None:
        page.notes = ["The promise on new auctions is the file's own, and was not checked."]
    page.settings["Participation"] = "required" if result.participation else "not required"
    return page


def _verified(result: Any, given: Verification | None) -> Verification:
    if not isinstance(given, Verification | None):
        raise PersuadeError(f"verification must come from persuade.verify, but is {given!r:.80}")
    return verify(result) if given is None else given


def _lead_with_verdict(page: Page, check: Verification) -> None:
    """Put the verifier's verdict before what a file says of itself."""
    page.conclusion.insert(0, page.lead)
    page.title, page.lead = "Verification", " ".join(check.verdict())


def _failed_page(check: Verification, problem: Problem | None = None) -> Page:
    """Return the report of a solution that fails, which repeats none of its claims."""
    lead, *conclusion = check.verdict()
    if check.gap < math.inf:  # it is sound, but its gap is more than the verifier's tol
        lead = f"{lead} {conclusion.pop(0)}"
    else:
        conclusion.insert(0, "Do not rely on this solution's figures.")
    page = Page("Verification", lead, conclusion)
    page.show("Checks", _checks_table(check))
    if problem is not None:  # with nothing above to name its constraints
        page.settings["Constraints"] = "; ".join(conditions(problem)) or "none"
    return page if problem is None else _with_inputs(page, problem)


def _effects(solution: Solution) -> tuple[Consequences, Consequences]:
    """Return what follows from the truth and from the rule, on the solution's own cases."""
    given = solution.problem.prior, solution.problem.utilities
    values: Any = {"value": solution.value, "agent_value": solution.agent_value}
    return baselines(*given)[0], replace(solution.predictor.score(*given), **values)


def _spent(solution: Solution) -> float:
    """Return the largest ECE of any group. The step away from a threshold is no error."""
    error = max(solution.group_ece.values(), default=solution.ece)
    return error if error > FLOAT32_MOVE * solution.predictor.predictions.max() else 0.0


def _with_evidence(
    page: Page, solution: Solution, check: Verification, columns: _Columns, parties: Sequence[str]
) -> Page:
    """Follow a conclusion with what the solution prints, its figures, its rule and its proof."""
    predictor, table = solution.predictor, description.table(solution.predictor)
    figures = " ".join(solution.sentences())
    promise = " ".join(solution.guarantee.sentences() if solution.guarantee else [])
    # It is for the verifier, and not for the solution, to say that it is optimal.
    caveats = solution.caveats(certified=check.optimal and not solution.from_file)
    page.conclusion += [" ".join([*caveats, *table.lines]), " ".join(predictor.cautions())]
    page.leading = [Section("What changes", side_by_side(columns, parties, False), foldable=True)]
    if solution.constraints:
        page.leading.append(Section("Constraints", solution.constraint_table()))
    if solution.from_file:
        _lead_with_verdict(page, check)
        page.say("What the file states", f"{figures} {promise}".strip(), check.caveats()[-1])
    else:
        page.conclusion.insert(0, promise)
        page.lead = page.lead if check.optimal else f"{solution.doubt(check.gap)} {page.lead}"
        page.say("In full", figures)
    _draw(page, solution, check)
    withheld = _show_groups(page, solution, columns, parties)
    page.show("Predictions", table, text_columns=["action"])
    page.sections.append(Section("Rule", _rule_table(predictor, withheld), foldable=True))
    proof = "Prices on the true probabilities and on error bound"
    if solution.problem.monotone:
        proof = "A search that discards only rules that cannot win bounds"
    if check.among is not None:
        proof = f"Among {check.among}, {proof[0].lower()}{proof[1:]}"
    proof += f" the value {_bound_text(check, solution.value)}"
    passed = f"All {len(check.checks)} checks passed, in code that shares nothing with the solver."
    page.show("Certificate", _checks_table(check), proof, passed, footer=check.caveats(), fold=True)
    mark, among = " (not checked)" if solution.from_file else "", solution.among_optima
    page.settings[f"Method{mark}"] = f"{solution.method}, with tol {solution.tol:g}"
    page.settings[f"Among optima{mark}"] = among.replace("_", " ").replace("ece", "ECE")
    return _with_inputs(page, solution.problem)


def _draw(page: Page, solution: Solution, check: Verification) -> None:
    """Add the figures of a solution, each with a caption for the form that it takes."""
    problem, form = solution.problem, solution.predictor.form
    title = "Which cases get which prediction"
    caption = "Each marker is a case, coloured by what it gets."
    if form.outcome_count > 3:
        title = "How the rule changes the agent's action"
        caption = (
            "Each row holds the cases in which the truth would lead to one action. Those off the"
            " diagonal are led to another."
        )
    elif form.outcome_count == 3:
        caption += (
            " The nearer a corner, the likelier that outcome. A tint shows where the agent prefers"
            " each action, so a case on another colour has been persuaded."
        )
    elif form.stake_columns > 1:
        caption += " Its payoff range is what the principal's best action pays over its worst."
    elif form.stake_columns:
        caption += " Any tint shows what a new case would most likely get."
    else:
        caption = "Each line covers the cases that get one prediction."
        if solution.predictor.lottery.is_random:
            caption += " Where several are shown, one is drawn at random."
    page.draw(title, caption, plot.rule, solution)
    caption = (
        "Each marker is a chance that is published, with an area that shows how often. One on the"
        " diagonal is calibrated. One below it overstates the chance."
    )
    if check.structure.holds and problem.eps:
        caption += " Predictions err only in any shaded tails."
    title = "Predictions against the truth"
    page.draw(title, caption, plot.reliability, solution, verification=check)
    caption = "Each band is as tall as its share of cases, and as wide as its error."
    if solution.groups or not form.scalar:
        caption = "The error beside its budget, by the action that it leads to."
    if _spent(solution):
        page.draw("Where the budget goes", caption, plot.miscalibration, solution)
    if problem.cases is None and not problem.monotone:
        title = "Why no predictor does better" if check.optimal else "The bound on other predictors"
        caption = "The principal's payoff at each prediction, and the certificate's convex price."
        page.draw(title, caption, plot.price, solution, verification=check)


def _show_groups(
    page: Page, solution: Solution, columns: _Columns, parties: Sequence[str]
) -> list[Any]:
    """Add the tables of any groups. Return those left out, each of which could be one person."""
    from persuade.plot.signals import Subject

    if withheld := Subject(solution).withheld:
        page.conclusion.append(
            f"Groups with too few cases to show: {', '.join(map(str, withheld))}."
        )
    names, rows = [name for name in solution.groups if name not in withheld], []
    for name in names:
        own = {published: each.groups[name] for published, each in columns.items()}
        rows += [[str(name), *row] for row in side_by_side(own, parties, calibration=False).rows]
    if names:
        table = Summary([], ("group", "figure", *columns), rows, text_columns=("group", "figure"))
        page.show("What changes in each group", table, fold=True)
        page.show("Groups", solution.group_table(names))
    return withheld


def _rule_table(predictor: Predictor, withheld: list[Any]) -> Summary:
    """List each range of the input with the predictions that it may get, or describe a tree."""
    if predictor.form.stake_columns or not predictor.form.scalar:
        text = "It is a tree of linear tests, which applies to new cases."
        return Summary([f"{predictor.summary().lines[0]} {text}"])
    rule, options = predictor.rule_columns(), defaultdict[tuple[Any, ...], list[str]](list)
    groups = [rule["group"]] if "group" in rule else []
    for at, place in enumerate(zip(*groups, rule["low"], rule["high"], strict=True)):
        action, chance = rule["action"][at], rule["chance"][at]
        text = f"{rule['prediction'][at]:.6g}" + ("" if action is None else f", “{action}”")
        options[place].append(text if chance == 1 else f"{text} ({percent(chance)})")
    rows = []
    for (*group, low, high), texts in options.items():
        ends = [f"{w} {x:.6g}" for w, x in (("from", low), ("below", high)) if math.isfinite(x)]
        if not (group and group[0] in withheld):
            rows.append([*map(str, group), " to ".join(ends) or "any", " or ".join(texts)])
    header = ["group", "score" if predictor.takes_scores else "true probability", "prediction"]
    footer = ["Numbers are rounded here. A prediction lies on the side of its action's threshold."]
    return Summary([], header if groups else header[1:], rows, footer, header)


def _bound_text(check: Verification, value: float) -> str:
    gap = "the two agree to within rounding"
    if check.gap > _ROUNDING * check.stake:
        gap = f"the optimality gap is at most {rounded_up(check.gap)}"
    return (
        f"of every predictor that meets the request by {value + check.gap:.10g}. This one has"
        f" {value:.10g}, so {gap}."
    )


def _checks_table(check: Verification) -> Summary:
    """Return a row for each check, failures first."""
    rows = [
        (each.claim, "holds" if each else "FAILS", f"{each.excess:.2g}", f"{each.allowed:.2g}")
        for each in sorted(check.checks, key=bool)
    ]
    header = ("claim", "result", "missed by", "allowed")
    return Summary([], header, rows, text_columns=header[:2])


def _error_name(norm: float) -> str:
    """Return what the ECE is under a norm, in words."""
    names = {1: "average", 2: "root-mean-square", math.inf: "largest"}
    return f"{names.get(norm, f'norm-{norm:g}')} calibration error"


def _with_inputs(page: Page, problem: Problem, budget: bool = True) -> Page:
    """List the prior, the norm and the utilities at the end of a page, and the `budget`."""
    prior = problem.prior
    means, groups = list(map(plainly, prior.moments.sum(axis=0))), len(prior.group_names)
    found = {"Budget (eps)": _budget_text(problem)} if budget else {}
    if isinstance(prior, Prior):
        low, high = map(plainly, prior.support.hull)
        found["Prior"] = f"true probabilities from {low} to {high}, with mean {means[1]}"
    else:
        text = f"{len(prior):,} in {counted(groups, 'group')}" if groups else f"{len(prior):,}"
        found["Cases"] = f"{text}, with mean true probability {means[1]}"
    if len(means) > 2:
        found["Cases"] = f"{text}, with mean true probabilities {', '.join(means)}"
        found["Error"] = "half the L1 distance from a prediction to its true probabilities"
    if prior.stake_columns:
        each = "case" if prior.stake_columns == 1 else "case and action"
        found["Stakes"] = f"one for each {each}, which multiplies the principal's payoff"
    if prior.recalibration:
        found["True probabilities"] = f"estimated by {prior.recalibration}"
    if problem.predictions is not None:
        found["Allowed predictions"] = ", ".join(map(_prediction, problem.predictions))
    if problem.clip:
        found["Least distance from 0 and 1"] = f"{problem.clip:.2g}"
    found["Norm"] = f"{problem.norm:g}, the {_error_name(problem.norm)}"
    page.settings, page.appendices = found | page.settings, [payoffs(problem.utilities)]
    return page


def _budget_text(problem: Problem) -> str:
    """Say what the budgets are, and where they hold."""
    names, budgets = problem.prior.group_names, problem.budgets
    if len(set(budgets)) == 1:
        return f"{budgets[0]:g} in each group" if len(names) > 1 else f"{budgets[0]:g}"
    if len(names) > _NAMED_BUDGETS:
        return f"between {min(budgets):g} and {max(budgets):g}, according to the group"
    return joined([f"{eps:g} in “{name}”" for name, eps in zip(names, budgets, strict=True)])


def _prediction(q: Floats) -> str:
    return f"({', '.join(map(_prediction, q))})" if q.ndim else f"{q:.15g}"


def payoffs(utilities: Preferences) -> Section:
    """Return the table of both parties' utilities."""
    summary = replace(utilities.summary(), text_columns=("action", "actions", "best for"))
    # A population's table has no payoffs.
    tables = (getattr(utilities, party, [[0]]) for party in ("agent", "principal"))
    if any(np.ptp(table, axis=1).any() for table in tables):
        outcomes = joined([f"“{name}”" for name in utilities.outcomes])
        order = f"Several payoffs are for the outcomes {outcomes}. A single one holds under all."
        summary = replace(summary, footer=[order])
    return Section("Utilities", summary)


def conditions(problem: Problem) -> list[str]:
    """Return every constraint of a problem but its budget, in words."""
    found = [in_words(each, problem.utilities.outcomes).demand for each in problem.constraints]
    # A fitted rule is optimal only among those that leave as much room as it had to.
    rooms = zip(problem.rows, problem.constraint_margins, strict=False)
    for at, room in {row.constraint: room for row, room in rooms if room}.items():
        found[at] += f" (with {room:.3g} to spare)"
    for name, value in problem.limits.items():
        match name:
            case "min_resolution":
                found.append(f"the resolution must be at least {value:g}")
            case "margin":
                found.append(f"predictions must stay {value:g} from every tie between actions")
            case "decimals":
                found.append(f"predictions must have at most {counted(value, 'decimal')}")
            case "predictions":
                listed = first_few(value, _MAX_LISTED, _prediction)
                found.append(f"predictions must be among ({listed})")
            case "monotone":
                found.append("the rule must be non-decreasing and not randomised")
            case "blind":
                found.append("cases that differ only in group must be treated alike")
    return found


def claims(solution: Solution, check: Verification) -> tuple[str, dict[str, Any]]:
    """Return what a solution says that it gets, and on what terms, in words and as data."""
    problem, stated = solution.problem, solution.to_dict()
    data = {name: stated[name] for name in ("norm", "value", "agent_value", "ece", "gap")}
    # A file's promise is not checked, so the budget is the one that its predictor was solved for.
    data["eps"] = problem.eps
    outcome = f"a value of {solution.value:.6g}"
    if isinstance(solution, persuade.auditing.WorstCase):
        outcome = f"a worst case for the agent of {-solution.value:.6g}"
        if check and not check.optimal:
            outcome += ", less up to that gap,"
    if names := problem.prior.group_names:
        data["group_eps"] = dict(zip(map(str, names), problem.budgets, strict=True))
    text = f"{outcome} for eps = {_budget_text(problem)} (norm {problem.norm:g})."
    found = conditions(problem)
    if problem.clip:
        found.append(f"predictions must stay {problem.clip:.2g} from 0 and 1")
    if found:  # each one makes optimality easier to claim
        text += f"\nIn its problem, {joined(found)}."
    return text, data


def _limits(problem: Problem) -> str:
    """Name the constraints in a sentence, if there are any."""
    found = conditions(problem)
    return f"Beside the budget, {joined(found)}." if found else ""


def _truth_text(problem: Problem, value: str) -> str:
    """Say that the truth gets the principal this `value`, and what it was not held to."""
    if isinstance(problem.utilities, IndirectUtility) and problem.utilities.predictions is not None:
        # The utility is known only on its grid, and moving to that may take more than the budget.
        return f"The grid's nearest prediction to each true probability gets {value}, at any error."
    aside = ", the constraints aside" if problem.limits else ""
    return f"Publishing the true probabilities gets {value}{aside}."

"""The reports of a solution, its evaluation, a worst case, a frontier and an auction.

A page shows what its result prints. It adds a headline, and what the truth would do instead.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, starmap
from typing import TYPE_CHECKING, Any

import numpy as np

from persuade import plot
from persuade.model.evaluation import Evaluation, changes, checked_parties
from persuade.model.joint import PARTIES, Consequences, baselines, side_by_side
from persuade.model.payoff_scale import rounded_up
from persuade.model.predictor import Predictor
from persuade.model.solution import Solution
from persuade.plot.calibration import action_shares
from persuade.plot.rules import is_tinted
from persuade.plot.signals import Subject, biases
from persuade.report import problems
from persuade.report.page import RESOLUTION, Figure, Page, Section, sections_of
from persuade.text import Summary, percent, plainly
from persuade.verification import Verification, verify

if TYPE_CHECKING:
    from persuade.auction.solution import AuctionEvaluation, AuctionSolution
    from persuade.auditing import WorstCase
    from persuade.design.frontier import Frontier

#: An optimality gap below this share of the payoff scale is only rounding.
_ROUNDING = 1e-12
#: Scaling by this makes `plainly` show the step off a tie, 2e-7 of a prediction, as no error.
_TIE_SCALE = 20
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
    check = verify(solution) if verification is None else verification
    if not check:
        return _failed_page(check, problems.settings(solution.problem, budgets=True))
    problem, promise = solution.problem, None if solution.from_file else solution.guarantee
    truth, rule = _beside_the_truth(solution)
    principal, agent = parties = checked_parties(parties)
    value, budgets = plainly(solution.value, check.stake), problem.budgets
    if promise is not None:
        budgets = tuple(promise.group_eps.values()) or (promise.eps,)
    terms = f"{problems.error_name(problem.norm)} held to {problems.budget_text(problem, budgets)}"
    if constraints := problems.constraints_text(problem, truth):
        terms += ", and within the constraints below"
    worth = f"With its {terms}, {principal} can get {value}."
    worth += f" {problems.truth_text(problem, truth, check.stake)}"
    first, *others = changes(truth, rule, parties)
    lead, baseline = worth, "true probabilities"
    effect = " ".join([f"With the rule in place of the {baseline}, {first}", *others[1:]])
    if solution.predictor.takes_scores:
        baseline = "recalibrated scores"
        opening = f"In sample, with the rule in place of the {baseline},"
        lead, effect = " ".join([opening, first, *others]), worth
    highlights = {f"Value to {principal}": value}
    if solution.agent_value is not None:
        highlights[f"Value to {agent}"] = plainly(solution.agent_value, abs(truth.agent_value or 0))
    error = max(solution.group_ece.values(), default=solution.ece)
    label = "Largest ECE of a group" if solution.groups else _ECE
    highlights[label] = plainly(error, _TIE_SCALE * solution.predictor.predictions.max())
    highlights["Checks passed"] = f"{len(check.checks)} of {len(check.checks)}"
    kind = "monotone predictor" if problem.monotone else "predictor"
    title = f"The best {kind}" if check.optimal else f"A {kind} within the budget"
    if rule.action_rates:
        roles = f"The predictions are published by {principal}, and believed by {agent}."
        constraints.insert(0, f"{roles} {effect}")
    elif lead != worth:
        constraints.insert(0, worth)
    page = Page(title if promise is None else "A fitted rule", lead, constraints, highlights)
    return _with_evidence(page, solution, check, {baseline: truth, "rule": rule}, parties)


def evaluation_page(evaluation: Evaluation) -> Page:
    """Return the report for whoever decides on a rule: what it changes, and what it keeps."""
    lines, tables = evaluation.headline(), evaluation.tables()
    columns = {"raw scores": evaluation.raw, "recalibrated scores": evaluation.recalibrated}
    before = {name: each for name, each in columns.items() if each is not None}
    count = len(changes(next(iter(before.values())), evaluation)) if before else 1
    verdicts = Counter(finding.verdict for finding in evaluation.findings)
    title, rows = "The rule on new cases", "Held-out rows"
    if evaluation.in_sample:
        title, rows = "The rule on its own rows", "Rows, in sample"
    highlights = {rows: f"{evaluation.rows:,}", _ECE: plainly(evaluation.ece, 1)}
    for verdict in filter(verdicts.get, ("broken", "undecided", "kept")):
        highlights[f"Promises {verdict}"] = f"{verdicts[verdict]} of {verdicts.total()}"
    leading = [Section(x, tables.pop(x)) for x in ("What changes", "Promises") if x in tables]
    tables["Assumptions"] = Summary(evaluation.cautions())
    rates = {name: each.action_rates for name, each in (before | {"rule": evaluation}).items()}
    caption = "Each bar divides the cases by the action taken, if that is what is published."
    figure = Figure("How often each action is taken", caption, partial(action_shares, rates))
    figures, sections = [figure] if rates["rule"] else [], list(starmap(Section, tables.items()))
    settings = {"Norm": f"{evaluation.norm:g}, the {problems.error_name(evaluation.norm)}"}
    opening = title, " ".join(lines[:count]), lines[count:], highlights
    return Page(*opening, figures, sections, settings, leading=leading)


def worst_case_page(worst: WorstCase, verification: Verification | None = None) -> Page:
    """Return the report of the least that the agent can get."""
    problem, check = worst.problem, verify(worst) if verification is None else verification
    if not check:
        return _failed_page(check, problems.settings(worst.problem, budgets=True))
    value, truth = plainly(-worst.value, check.stake), plainly(worst.truthful_value, check.stake)
    budget = problems.budget_text(problem, problem.budgets)
    terms = f"{problems.error_name(problem.norm)} is within {budget}"
    truthful, rule = _beside_the_truth(worst)
    limited = problem.limits.keys() - {"min_resolution"}
    limits = problems.constraints_text(problem, truthful) if limited else []
    if limits:
        terms += ", and that meets the constraints below,"
    elif problem.min_resolution:
        terms += f", and whose resolution is at least {problem.min_resolution:g},"
    lead = f"A forecast whose {terms} can leave the agent with {value}"
    lead += ", and no less." if check.optimal else "."
    lead += f" The truth gives it {truth}."
    highlights = {
        "Agent's value at worst" if check.optimal else "Agent's value, the worst found": value,
        "With the truth": truth,
        "With no forecast": plainly(worst.uninformed_value, check.stake),
    }
    if worst.worth:
        highlights["Share of the worth lost"] = percent(worst.loss_share)
    advice = "A constant forecast can be calibrated, so a budget alone promises little."
    if problem.min_resolution:
        advice = RESOLUTION
    elif problem.cases is None or problem.separable:  # no others take a floor on resolution
        advice += f" Also demand some resolution. {RESOLUTION}"
    effect = (
        "This page shows the predictor that does it. With that in place of the true probabilities,"
        f" {changes(truthful, rule)[0]} The principal's payoff here is the agent's loss."
    )
    opening = Page("The agent's worst case", lead, [effect, *limits, advice], highlights)
    return _with_evidence(opening, worst, check, {"true probabilities": truthful, "rule": rule})


def frontier_page(curve: Frontier, answers: Sequence[str] = (), asides: Sequence[str] = ()) -> Page:
    """Return the report of what each budget is worth, led by any `answers` to questions.

    The `asides` are figures that nobody asked for, so they follow the conclusion.
    """
    problem, summary, shown = curve.problem, curve.summary(), partial(plainly, scale=curve.scale)
    first, last, error = curve.values[0], curve.values[-1], problems.error_name(curve.norm)
    sections = [Section("Values", replace(summary, lines=[]), foldable=True)]
    if len(problem.budgets) > 1:
        error += " in each group"
        sections += _groups_at_one_budget(curve)
    start = "calibrated predictions" if curve.eps[0] == 0 else f"an error of {curve.eps[0]:.4g}"
    course = (
        f"The principal's value rises from {shown(first)} with {start} to {shown(last)}, once the"
        f" {error} may reach {plainly(curve.saturation)}."
    )
    if len(curve.eps) == 1:
        course = f"The principal gets {shown(first)} with {start}, and no larger budget adds to it."
    truth = baselines(problem.prior, problem.utilities)[0]
    if constraints := problems.constraints_text(problem, truth):
        course += " That is within the constraints below."
    lead, *conclusion = [" ".join(answers), course] if answers else [course]
    conclusion += [" ".join(summary.lines), *constraints, *asides]
    highlights = {"Value of the truth": shown(curve.truthful_value)}
    if constraints or curve.eps[0]:
        # The truth is not held to the constraints, so the difference from it is not pooling's.
        highlights["Value at the least budget"] = shown(first)
    else:
        highlights["Gain from pooling cases"] = shown(curve.pooling_gain)
    highlights["Most that more error adds"] = shown(last - first)
    highlights["Budget that is enough"] = plainly(curve.saturation)
    captions = {"principal": "The best value for each budget. Its slope is the shadow price."}
    if curve.agent_values is not None:
        captions["agent"] = "The agent's value under one optimum. Others may give it more or less."
    figures = [
        Figure(f"What the {party} gets", caption, partial(plot.frontier, curve, party=party))
        for party, caption in captions.items()
    ]
    proof = (
        f"Each point is a solved problem, bounded from above by its prices, to {curve.tol:g} of the"
        " payoff scale. That is the solver's own bound. For an independent check, solve at one"
        " budget and verify the solution."
    )
    sections.append(Section("Certificate", Summary([proof])))
    inputs = problems.settings(problem), [problems.payoffs(problem.utilities)]
    title = "What each budget is worth"
    return Page(title, lead, conclusion, highlights, figures, sections, *inputs)


def auction_page(
    result: AuctionSolution,
    verification: Verification | None = None,
    curve: Sequence[AuctionSolution] = (),
    held_out: AuctionEvaluation | None = None,
) -> Page:
    """Return the report. If a check fails, it repeats none of the solution's claims."""
    from persuade.auction.solution import UNSEEN

    check = verify(result) if verification is None else verification
    if not check:
        return _failed_page(check, {})
    summary = replace(result, from_file=False).summary()
    lead, *conclusion = summary.lines
    highlights = {
        "Revenue": plainly(result.revenue),
        "Telling the truth": plainly(result.truth),
        "Saying nothing": plainly(result.no_information),
        "Total welfare": plainly(result.welfare),
    }
    reading = "A true gain is the value of what a bidder wins, less what it pays, for each auction."
    sections = [Section("The bidders", replace(summary, lines=[_AUCTION, reading], footer=()))]
    if held_out is not None:
        sections.append(Section("On the held-out auctions", held_out.summary()))
    figures = []
    if len(curve) > 1:
        caption = (
            "The best rule that was found at each budget, with a band up to its bound. Rules that"
            " earn nearly the same can share the gains differently. In the lower panel, “Truth” is"
            " what all the bidders gain together if each is told its rate."
        )
        draw = partial(plot.auction, curve)
        figures.append(Figure("Revenue and gains against the budget", caption, draw))
        rows = []
        for each in curve:
            gains = each.gains.sum() if abs(each.gains.sum()) > UNSEEN * each.revenue else 0
            rows.append([*map(plainly, (each.eps.max(), each.revenue, each.upper_bound, gains))])
        header = "largest eps", "revenue", "upper bound", "bidders' gains"
        sections.append(Section("At other budgets", Summary([], header, rows)))
    proof = (
        "Prices on each bidder's errors bound the revenue of every predictor that meets the"
        f" request by {check.stake:.10g}. This one earns {result.revenue:.10g}, so the optimality"
        f" gap is at most {rounded_up(check.gap)}."
    )
    unchecked = [f"Not checked: {', '.join(check.unchecked)}."]
    sections.append(Section("Certificate", _checks_table(check, [proof], unchecked), foldable=True))
    settings = {"Participation": "required" if result.participation else "not required"}
    conclusion += summary.footer
    return Page("Calibrated auction", lead, conclusion, highlights, figures, sections, settings)


def _groups_at_one_budget(curve: Frontier) -> list[Section]:
    """Describe the groups at the round budget that is nearest to where half the gain is won."""
    half = float(np.interp((curve.values[0] + curve.values[-1]) / 2, curve.values, curve.eps))
    eps = max(float(f"{half:.1g}"), float(curve.eps[0]))
    solution = curve.solution(eps)
    own = Section(f"Groups, at eps = {eps:.4g} in each", replace(solution.summary(), more=()))
    truth, rule = _beside_the_truth(solution)
    return [own, *_by_group({"true probabilities": truth, "rule": rule}, PARTIES)]


def _failed_page(check: Verification, settings: Mapping[str, str]) -> Page:
    """Return the report of a solution that fails, which repeats none of its claims."""
    lead, *conclusion = check.verdict()
    if check.gap < math.inf:  # it is sound, but its gap is more than the verifier's tol
        lead = f"{lead} {conclusion.pop(0)}"
    else:
        conclusion.insert(0, "Do not rely on this solution's figures.")
    sections = [Section("Checks", _checks_table(check, [], []))]
    return Page("Verification", lead, conclusion, sections=sections, settings=settings)


def _with_evidence(
    opening: Page,
    solution: Solution,
    check: Verification,
    columns: Mapping[str, Consequences],
    parties: Sequence[str] = PARTIES,
) -> Page:
    """Follow a conclusion with what the solution prints, its figures, its rule and its proof."""
    # What it prints must not call it optimal, or a file unchecked, against the verifier.
    bound = solution.upper_bound if check.optimal else solution.value + check.gap
    stated = replace(solution, from_file=False, upper_bound=bound)
    checked = replace(stated, guarantee=None) if solution.from_file else stated
    summary, qualifications = stated.summary(), checked.qualified([]).lines
    details = [line for line in summary.lines if line not in qualifications]
    title, lead, conclusion = opening.title, opening.lead, opening.conclusion
    if not check.optimal:
        doubt, *qualifications = qualifications
        lead = lead if solution.from_file else f"{doubt} {lead}"
    own = Section("In full", Summary([" ".join(details)]))
    if solution.from_file:
        title, lead, conclusion = "Verification", " ".join(check.verdict()), [lead, *conclusion]
        qualifications = [line for line in qualifications if not line.startswith("Certified")]
        own = Section("What the file states", replace(own.content, footer=check.caveats()[-1:]))
    promise = [] if checked.guarantee is None else checked.guarantee.sentences()
    qualifications = [line for line in qualifications if line not in promise]
    cautions = solution.predictor.cautions()
    tables = [*_by_group(columns, parties), own, *sections_of(summary, without=cautions)]
    tables += [_rule_section(solution.predictor), _certificate(solution, check)]
    mark = " (not checked)" if solution.from_file else ""
    settings = problems.settings(solution.problem, budgets=True) | {
        f"Method{mark}": f"{solution.method}, with tol {solution.tol:g}",
        f"Among optima{mark}": solution.among_optima.replace("_", " ").replace("ece", "ECE"),
    }
    effects = Section("What changes", side_by_side(columns, parties, calibration=False), True)
    leading = [effects, *(each for each in tables if each.title == "Constraints")]
    return Page(
        title,
        lead,
        [" ".join(promise), *conclusion, " ".join(qualifications), " ".join(cautions)],
        opening.highlights,
        _figures(solution, check),
        [each for each in tables if each not in leading],
        settings,
        [problems.payoffs(solution.problem.utilities)],
        leading,
    )


def _figures(solution: Solution, check: Verification) -> list[Figure]:
    problem = solution.problem
    reliability = (
        "Each marker is a chance that is published, with an area that shows how often. One on the"
        " diagonal is calibrated. One below it overstates the chance."
    )
    if check.structure.holds and biases(solution.predictor).any():
        reliability += " Predictions err only in the shaded tails."
    spent = "Each band is as tall as its share of cases, and as wide as its error."
    if Subject(solution).has_parts:
        spent = "The error beside its budget, by the action that it leads to."
    draw_reliability = partial(plot.reliability, solution, verification=check)
    figures = [
        _rule_figure(solution),
        Figure("Predictions against the truth", reliability, draw_reliability),
        Figure("Where the budget goes", spent, partial(plot.miscalibration, solution)),
    ]
    if problem.cases is None and not problem.monotone:
        title = "Why no predictor does better" if check.optimal else "The bound on other predictors"
        caption = "The principal's payoff at each prediction, and the certificate's convex price."
        figures.append(Figure(title, caption, partial(plot.price, solution, verification=check)))
    elif problem.cases is not None and problem.cases.outcome_count == 2:
        caption = (
            "All the cases are pooled, and then each pool is moved from its true probability to its"
            " prediction. A stem is as tall as its share of the cases."
        )
        figures.append(Figure("The two steps", caption, partial(plot.two_step, solution)))
    return figures


def _rule_figure(solution: Solution) -> Figure:
    """Return the figure of the rule, with a caption for the form that it takes."""
    form, title = solution.predictor.form, "Which cases get which prediction"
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
    elif is_tinted(Subject(solution)):
        caption += " The tint shows what a new case would most likely get."
    elif not form.stake_columns:
        caption = "Each line covers the cases that get one prediction."
        if solution.predictor.lottery.is_random:
            caption += " Where several are shown, one is drawn at random."
    return Figure(title, caption, partial(plot.rule, solution))


def _beside_the_truth(solution: Solution) -> tuple[Consequences, Consequences]:
    """Return what follows from the truth and from the rule, on the solution's own cases."""
    given = solution.problem.prior, solution.problem.utilities
    values: Any = {"value": solution.value, "agent_value": solution.agent_value}
    return baselines(*given)[0], replace(solution.predictor.score(*given), **values)


def _by_group(columns: Mapping[str, Consequences], parties: Sequence[str]) -> list[Section]:
    """Return the table of what changes in each group, if there are groups."""
    rows = []
    for name in columns["rule"].groups:
        own = {published: each.groups[name] for published, each in columns.items()}
        rows += [[str(name), *row] for row in side_by_side(own, parties, calibration=False).rows]
    table = Summary([], ("group", "figure", *columns), rows, text_columns=("group", "figure"))
    return [Section("What changes in each group", table, foldable=True)] if rows else []


def _rule_section(predictor: Predictor) -> Section:
    """List each range of the input with the predictions that it may get, or describe a tree."""
    if predictor.form.stake_columns or not predictor.form.scalar:
        text = "It is a tree of linear tests, which applies to new cases."
        return Section("Rule", Summary([f"{predictor.summary().lines[0]} {text}"]))
    columns, rows = predictor.rule_columns(), []
    groups = columns.get("group", [None] * len(columns["low"]))
    options = list(map(_option_text, columns["prediction"], columns["action"], columns["chance"]))
    places = list(zip(groups, columns["low"], columns["high"], strict=True))
    for (group, low, high), entries in groupby(range(len(places)), places.__getitem__):
        span = f"from {low:.6g} to below {high:.6g}" if high < math.inf else f"from {low:.6g}"
        if low == -math.inf:
            span = f"below {high:.6g}" if high < math.inf else "any"
        rows.append([str(group), span, " or ".join(options[entry] for entry in entries)])
    header = ["group", "score" if predictor.takes_scores else "true probability", "prediction"]
    if "group" not in columns:
        header, rows = header[1:], [row[1:] for row in rows]
    footer = ["Numbers are rounded here. A prediction lies on the side of its action's threshold."]
    return Section("Rule", Summary([], header, rows, footer, header), foldable=True)


def _option_text(prediction: float, action: str | None, chance: float) -> str:
    text = f"{prediction:.6g}" if action is None else f"{prediction:.6g}, “{action}”"
    return text if chance == 1 else f"{text} ({percent(chance)})"


def _certificate(solution: Solution, check: Verification) -> Section:
    proof = "Prices on the true probabilities and on error bound"
    if check.among is not None:
        proof = f"Among {check.among}, a search that discards only rules that cannot win bounds"
    gap = "the two agree to within rounding"
    if check.gap > _ROUNDING * check.stake:
        gap = f"the optimality gap is at most {rounded_up(check.gap)}"
    lines = [
        f"{proof} the value of every predictor that meets the request by"
        f" {solution.value + check.gap:.10g}. This one has {solution.value:.10g}, so {gap}.",
        f"All {len(check.checks)} checks passed, in code that shares nothing with the solver.",
    ]
    return Section("Certificate", _checks_table(check, lines, check.caveats()), foldable=True)


def _checks_table(check: Verification, lines: Sequence[str], footer: Sequence[str]) -> Summary:
    """Return a row for each check, failures first."""
    rows = [
        (each.claim, "holds" if each else "FAILS", f"{each.excess:.2g}", f"{each.allowed:.2g}")
        for each in sorted(check.checks, key=bool)
    ]
    header = ("claim", "result", "missed by", "allowed")
    return Summary(lines, header, rows, footer, header[:2])

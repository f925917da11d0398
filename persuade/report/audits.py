"""The reports of an audit, a contract, a comparison, a monitor and a recalibrator."""

from __future__ import annotations

from persuade import plot
from persuade.auditing import Audit, Comparison, Compliance, Contract, MulticlassAudit
from persuade.auditing.comparison_findings import brier_table, gap_table, lead_table, value_table
from persuade.auditing.findings import figure_text
from persuade.model.utilities import Preferences
from persuade.monitoring.monitors import Monitor, evidence_text
from persuade.recalibration.recalibrator import Recalibrator, interval_text
from persuade.report.page import RESOLUTION, Page, Section
from persuade.report.solutions import payoffs
from persuade.text import Summary, level_text, percent, plainly

_ECE = (
    "The ECE, or expected calibration error, is the mean gap between a forecast and how often the"
    " outcome follows it."
)
_RATES = (
    "False-positive rate: the share of the cases with outcome 0 that are selected. False-negative"
    " rate: the share of those with outcome 1 that are not."
)
_RATES_DIFFER = (
    "Where groups differ in their base rates, these rates usually differ too, even if the forecasts"
    " are calibrated in each group."
)
_GROUPS = (
    "Flagged groups come first. Each p allows for the number of groups, by Holm's method. A group"
    " that is not flagged has not been shown to be calibrated."
)
_RELIABILITY = (
    "Above: how often the outcome followed each forecast. Below: what an agent with each threshold"
    " loses by believing the forecasts. A calibrated forecaster would stay mostly within the grey."
)

#: What each line of the table of performance means.
_MEANINGS = {
    "events": "cases with outcome 1",
    "mean forecast": "how often the forecasts expected that outcome",
    "base rate": "how often it came",
    "observed / expected": "1 if calibrated, and less if the forecasts are too high",
    "calibration intercept": "0 if calibrated; what to add to the log odds to get the mean right",
    "calibration slope": "1 if calibrated, less if over-confident, and more if under-confident",
    "AUC": "the chance that a case with outcome 1 had a higher forecast than one without",
    "Brier score": "the mean squared error, so lower is better",
    "log loss": "like the Brier score, but harsher on confident mistakes",
}

#: The same for the tests, by their keys in `Audit.comparisons`.
_TEST_MEANINGS = {
    "brier": "the mean squared error",
    "miscalibration": "what the best order-keeping recalibration would take off the Brier score",
    "ece": "the mean gap between a forecast and the frequency of the outcome after it",
    "binned_ece": "the same gap with similar forecasts pooled, where opposite errors can cancel",
    "cutoff_error": "the largest net error of any range of forecasts, as a share of the cases",
    "worst_regret": "the most that anyone who acts above a threshold loses by believing them",
    "agent_ece": "the gap with the forecasts pooled by the action that they lead to",
    "agent_regret": "what the best cutoffs in hindsight would have gained the agent",
    "slope_score": "how clearly the calibration slope differs from 1",
    "intercept_score": "how clearly the calibration intercept differs from 0",
    "range_score": "how clearly the worst range of forecasts is wrong",
}


def audit_page(
    audit: Audit | MulticlassAudit, compliance: Compliance | None = None, name: str = ""
) -> Page:
    """Return the report of an audit of the forecaster with that `name`.

    If a contract was checked, its verdict leads.
    """
    lines = audit.conclusion() if audit.promise is None else [*audit.conclusion(), _ECE]
    page = Page("Audit of forecasts", lines[0], lines[1:])
    if compliance is not None:
        lead, *conclusion = compliance.summary().lines
        page = Page("Audit against a contract", lead, conclusion)
        page.leading = [Section("The contract", _marks(compliance))]
        page.say("Calibration, apart from the contract", *lines)
    if name:
        page.lead = f"{name}: {page.lead[0].lower()}{page.lead[1:]}"
    page.notes = [*audit.label_notes, *audit.notes]
    cases = "Cases" if audit.clusters is None else f"Cases, in {audit.clusters:,} clusters"
    page.highlights[cases] = f"{audit.rows:,}"
    if audit.groups:
        page.highlights["Groups flagged"] = f"{len(audit.flagged):,} of {len(audit.groups):,}"
        meaning = _explained("cutoff error", _TEST_MEANINGS["cutoff_error"])
        footer = [meaning] if isinstance(audit, Audit) else []
        page.show("Groups", audit.groups_table(), _GROUPS, footer=footer)
    return _with_measures(page, audit) if isinstance(audit, Audit) else _with_classes(page, audit)


def _with_measures(page: Page, audit: Audit) -> Page:
    found = audit.performance
    page.highlights["AUC"] = figure_text(found.auc.value)
    footer = [_RATES, _RATES_DIFFER] if audit.groups else [_RATES]
    for rates in audit.rates_tables():
        page.show("Selection and error rates", rates, *rates.lines, footer=footer)
    if audit.groups:
        caption = (
            "How far each group's mean forecast is from its outcomes, worst first. Each bar is a"
            f" {percent(audit.confidence)} interval on its own, so among many groups some miss 0 by"
            " chance. A flag allows for that, and also sees errors that cancel in the mean."
        )
        if audit.ranks:
            caption += " A score's forecast is the rate that followed it in all the groups."
        page.draw("Each group", caption, plot.groups, audit)
    if audit.ranks:  # they are calibrated as a whole by construction
        return page
    table = audit.performance_table()
    rows = [(_explained(name, _MEANINGS[name]), *cells) for name, *cells in table.rows]
    footer = ["The intervals are approximate. Every figure but the events uses any weights."]
    page.show("Performance", table, rows=rows, footer=footer)
    ratio, table = found.observed_over_expected.value, audit.measures_table()
    page.highlights["Observed / expected (1 is right)"] = figure_text(ratio)
    page.highlights["Calibration slope (1 is right)"] = figure_text(found.slope.value)
    page.draw("Forecasts against outcomes", _RELIABILITY, plot.audit, audit)
    meanings = [_explained(x.label, _TEST_MEANINGS[key]) for key, x in audit.comparisons.items()]
    reading = (
        f"{_method(audit)} Each measure stands beside their mean, the limit that they stay under"
        f" {percent(audit.confidence)} of the time, and the share p that reach it."
    )
    page.show("Statistical tests", table, reading, footer=[*meanings, *table.footer])
    return page


def _explained(name: str, meaning: str) -> str:
    return f"{name[0].upper()}{name[1:]}: {meaning}."


def _method(audit: Audit | MulticlassAudit) -> str:
    drawn, tested = "draw the outcomes from the forecasts", "all the measures at once"
    if audit.clusters is not None or audit.weighted:
        drawn = f"flip the sign of each {'cluster' if audit.clusters else 'case'}'s errors"
        tested = "the slope, the intercept and the ranges"
    return (
        f"On a finite sample every forecaster shows some error. So the verdict tests {tested}"
        f" against simulations that {drawn}."
    )


def _with_classes(page: Page, audit: MulticlassAudit) -> Page:
    page.highlights["Outcomes flagged"] = f"{len(audit.flagged_classes)} of {len(audit.classes)}"
    page.highlights["Likeliest outcome occurred"] = percent(audit.accuracy)
    caption = (
        "How often each outcome followed its forecast, by a non-decreasing fit. A calibrated"
        " forecaster's curves would stay mostly within their shading."
    )
    page.draw("Every outcome", caption, plot.audit, audit)
    lines = [
        "Each outcome is audited against the rest. The last line takes each row's highest"
        " probability as a forecast that its outcome occurs.",
        f"{_method(audit)} Each p allows for all the tests, by Holm's method.",
    ]
    footer = [
        "Events: the cases with that outcome. Forecast and observed: how often it was expected, and"
        " how often it came, with any weights.",
        _explained("slope", _MEANINGS["calibration slope"]),
        "Binned ECE: the mean gap between forecast and frequency, beside what chance alone gives.",
    ]
    page.show("Each outcome", audit.classes_table(), *lines, footer=footer)
    if (agent := audit.agent) is not None:
        page.highlights["Agent's regret, per case"] = f"{agent.regret:.3g}"
        reading = (
            "The agent takes the action with the highest expected payoff under each forecast."
            " Payoffs are means over the rows on which it took that action."
        )
        page.show("The agent", agent.actions_table(), reading)
    return page


def _marks(found: Compliance) -> Summary:
    """Return the terms and the marks, beside what the rows measure in the contract's bands."""
    ece = found.eps, found.pass_ece, found.ece
    resolution = found.min_resolution, found.pass_resolution, found.resolution
    rows = [
        ("ECE, at most", *(plainly(figure, found.eps) for figure in ece)),
        ("resolution, at least", *(plainly(figure, 1) for figure in resolution)),
        ("rows, at least", "", f"{found.rows_needed:,}", f"{found.rows:,}"),
    ]
    lines = [f"The marks are stricter than the terms, to allow for chance. {RESOLUTION}"]
    if found.contradiction is not None:
        lines.append("They were set for a prior that these rows contradict, so they do not apply.")
    elif found.rows < found.rows_needed:
        lines.append("They were set for more rows than these, so they do not apply.")
    header = ("figure", "term", "mark", "measured")
    return Summary(lines, header, rows, text_columns=header[:1])


def contract_page(contract: Contract, utilities: Preferences | None = None) -> Page:
    """Return the report of the terms to demand."""
    summary = contract.summary()
    page = Page("A contract", summary.lines[0], [*summary.lines[1:], RESOLUTION])
    page.highlights = {
        "Largest ECE": f"{contract.eps:g}",
        "Least resolution": f"{contract.min_resolution:g}",
        "Largest share of the worth lost": percent(contract.max_loss),
        "Rows to audit": f"{contract.rows:,}",
    }
    page.show("Terms", summary, "Each pair of terms caps the loss, and needs so many rows.")
    edges = ", ".join(f"{edge:.10g}" for edge in contract.edges)
    ties = f"It takes the agent to {contract.ties} on a forecast that equals its threshold."
    page.say("Bands", f"The audit groups forecasts between {edges}.", ties)
    page.appendices = [] if utilities is None else [payoffs(utilities)]
    return page


_LEADS = (
    "A threshold is the chance at which acting becomes worthwhile: 0.2 if a miss costs four times"
    " as much as a false alarm. Every hundredth among the forecasts was tried, and more where they"
    " crowd. These findings hold together."
)
_GAPS = (
    "The most that any agent gains for each case, if no action's payoff moves by more than 1 with"
    " the outcome. Even equally good forecasters show some gap on a sample, so only an interval"
    " that starts above 0 shows that someone gains."
)
_PARTS = (
    "Miscalibration is what isotonic recalibration would take off the Brier score, and"
    " discrimination is how far the forecasts would then beat the base rate. Both are in sample."
)
_WORTH = (
    "What the agent gets from believing each forecaster, and from using none. Judge a difference by"
    " the last column, which compares the two on the same rows."
)
_MURPHY = (
    "What an agent with each threshold loses by believing each forecaster, or the base rate. The"
    " area under a curve is its Brier score. A line is thick, on a tint, where its forecaster is"
    " the best by more than chance. Six at most are named."
)
_NET_BENEFIT = (
    "The share of cases that are true positives, less the false ones at the price that the"
    " threshold implies. A forecaster is of use where it is above both always and never acting."
)


def comparison_page(result: Comparison) -> Page:
    """Return the report: what to do, the curves, and then the tables behind them."""
    lead, *conclusion = result.summary().lines
    page = Page("Comparison of forecasters", lead, conclusion, notes=result.notes)
    page.draw("Murphy curves", _MURPHY, plot.murphy, result)
    page.draw("Net benefit", _NET_BENEFIT, plot.net_benefit, result)
    if result.agent is not None:
        page.show("Worth to the agent", value_table(result), _WORTH)
    page.show("Who is best at which thresholds", lead_table(result), _LEADS, fold=True)
    page.show("The informativeness gap", gap_table(result), _GAPS, fold=True)
    page.show("Before and after recalibration", brier_table(result), _PARTS)
    if any(standing.missing for standing in result.forecasters.values()):
        header = ("forecaster", "rows missing", "rows that only it misses")
        rows = [(name, f"{s.missing:,}", f"{s.cost:,}") for name, s in result.forecasters.items()]
        reading = "Leaving a forecaster out would bring back the rows that only it misses."
        page.show("Missing forecasts", Summary([], header, rows, (), header[:1]), reading)
    return page


_EVIDENCE = (
    "Above: the evidence against the forecasts, on a logarithmic scale. The alarm rings when it"
    " first reaches the dashed line. Below: how far the mean forecast was above the mean outcome in"
    " each stretch of rows. Those bars also vary by chance."
)


def monitor_page(monitor: Monitor, name: str | None = None) -> Page:
    """Return the report on the forecaster of this `name`."""
    state, data = monitor.state, monitor.to_dict()
    lead, *conclusion = monitor.summary(name).lines
    page = Page("Monitor of forecasts", lead, conclusion, notes=monitor.notes)
    if monitor.verdict == "undecided" or not monitor.rows:  # there is no evidence to show
        return page
    when = f"Row {monitor.alarm:,}" if monitor.alarm else "None"
    evidence = evidence_text(state.wealth.log_total)
    page.highlights = {
        "Alarm": str(monitor.alarm_time) if monitor.alarm and state.clock == "dates" else when,
        f"Evidence now (alarm at {monitor.threshold:.6g})": evidence,
        "Rows": f"{monitor.rows:,}",
        f"Events ({data['expected_events']:,.0f} were forecast)": f"{data['events']:,}",
    }
    page.draw("Evidence over time", _EVIDENCE, plot.monitor, monitor)
    page.say(
        "What this means",
        "A forecast is calibrated if events happen as often as it says: 70% of the time when it"
        " says 0.7. Its expected calibration error (ECE) is the mean size of the gap.",
        "The evidence is how many times over one would have multiplied one's money by betting"
        " against the forecasts. It starts at 1, and against sound forecasts it tends to fall.",
        monitor.assumption(),
        "An alarm stays raised. It says that something was wrong by then, not that it still is.",
        f"The most evidence so far is {evidence_text(state.log_peak)}. By Ville's inequality, one"
        " over that is a p-value, which is valid at any time.",
    )
    page.settings["Allowed ECE"] = f"{monitor.eps:g}"
    page.settings["Confidence"] = level_text(monitor.confidence)
    return page


_BRIER = "The Brier score is the mean squared error of the probabilities, so lower is better."
_MEASURES = (
    "Each row was scored by a fit that had not seen it. The gain is the fall in Brier score. The"
    " log loss is another error, which punishes confident mistakes more.",
    "Logistic recalibration shifts and stretches the odds. Isotonic recalibration follows the"
    " outcomes with a non-decreasing curve, and needs more rows.",
)
_INTERVALS = (
    "Intervals are Student's t on the paired differences in squared error, summed by cluster if"
    " there are clusters. They leave out the variation between the folds' fits, so they are"
    " approximate, most of all when the gain is near 0."
)


def recalibration_page(recalibrator: Recalibrator, name: str | None = None) -> Page:
    """Return the report on the forecaster of this `name`."""
    found, summary = recalibrator.validation_, recalibrator.summary(name)
    lead, conclusion = summary.lines[0], [summary.lines[1], _BRIER, *summary.footer]
    highlights = {"Method": found.method.capitalize(), "Rows": f"{found.rows:,}"}
    if found.method != "none":
        highlights["Held-out gain in Brier score"] = f"{found.gain:.2g}"
        highlights[f"Its {level_text(found.confidence)} interval"] = interval_text(found.interval)
    page = Page("Recalibration of forecasts", lead, conclusion, highlights)
    term = "forecast" if found.of_probabilities else "score"
    caption = (
        f"Each dot is how often outcome 1 followed a group of rows with neighbouring {term}s. Any"
        " blue curve was fitted to those same rows."
    )
    page.draw("The recalibration", caption, plot.recalibration, recalibrator)
    page.show("The methods compared", summary, *_MEASURES, footer=())
    page.say("For the statistician", recalibrator.formula(), _INTERVALS)
    return page

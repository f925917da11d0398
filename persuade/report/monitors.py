"""The report of a monitor."""

from __future__ import annotations

from functools import partial

from persuade import plot
from persuade.monitoring import wording
from persuade.monitoring.monitors import Monitor
from persuade.report.page import Figure, Page, Section
from persuade.text import Summary, level_text

_CAPTION = (
    "Above: the evidence against the forecasts, on a logarithmic scale. The alarm rings when it"
    " first reaches the dashed line. Below: how far the mean forecast was above the mean outcome in"
    " each stretch of rows. Those bars also vary by chance."
)
_METHOD = (
    "Bets are placed on the forecasts being too high, too low, too extreme or not extreme enough,"
    " and on errors in ranges of the forecast. Each is fixed before its row's outcome is seen. New"
    " bets start as rows arrive, so that a fault which begins late is found too. A row multiplies"
    " a bet's wealth by 1 + stake x (sign x (outcome - forecast) - allowed ECE).",
    "The total wealth is a test supermartingale, and the guarantee is Ville's inequality. Rows"
    " with one time are counted together, and the rows of one cluster share one stake.",
)


def monitor_page(monitor: Monitor, name: str) -> Page:
    """Return the report on the forecaster of this `name`."""
    state, data = monitor.state, monitor.to_dict()
    lead, *conclusion = monitor.summary(name).lines
    when = f"Row {monitor.alarm:,}" if monitor.alarm else "None"
    evidence = wording.evidence_text(state.wealth.log_total)
    highlights = {
        "Alarm": str(monitor.alarm_time) if monitor.alarm and state.clock == "dates" else when,
        f"Evidence now (alarm at {monitor.threshold:.6g})": evidence,
        "Rows": f"{monitor.rows:,}",
        f"Events ({data['expected_events']:,.0f} were forecast)": f"{data['events']:,}",
    }
    meaning = [
        "A forecast is calibrated if events happen as often as it says: 70% of the time when it"
        " says 0.7. Its expected calibration error (ECE) is the mean size of the gap.",
        "The evidence is how many times over one would have multiplied one's money by betting"
        " against the forecasts. It starts at 1, and against sound forecasts it tends to fall.",
        wording.assumption(state, monitor.eps, monitor.confidence),
        "An alarm stays raised. It says that something was wrong by then, not that it still is.",
    ]
    rows = [
        (
            f"{each['low']:g} to {each['high']:g}",
            f"{each['rows']:,}",
            f"{each['forecast']:.3f}",
            f"{each['outcome']:.3f}",
        )
        for each in data["bins"]
    ]
    header = ("forecast", "rows", "mean forecast", "mean outcome")
    reading = "All rows so far. Where there are few, the two means can differ widely by chance."
    peak = wording.evidence_text(state.log_peak)
    p_value = f"The most evidence so far is {peak}. One over that is a p-value, valid at any time."
    sections = [
        Section("What this means", Summary(meaning)),
        Section("Forecasts against outcomes", Summary([reading], header, rows, (), header[:1])),
        Section("For the statistician", Summary([*_METHOD, p_value])),
    ]
    figure = Figure("Evidence over time", _CAPTION, partial(plot.monitor, monitor), 5.0)
    settings = {"Allowed ECE": f"{monitor.eps:g}", "Confidence": level_text(monitor.confidence)}
    return Page("Monitor of forecasts", lead, conclusion, highlights, [figure], sections, settings)

"""The commands that follow forecasters: `persuade compare` and `monitor`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import persuade
from persuade.cli import flags
from persuade.cli.flags import Number, Reading, Text, Texts, named, option, refuse, required, switch
from persuade.cli.runner import NOT_VERIFIED, Reporting, Result, Run, report_of
from persuade.cli.score import CLUSTER, ForecastFlags, HubFlags, forecast_reader
from persuade.errors import PersuadeError

if TYPE_CHECKING:
    from persuade.io.forecasts import ForecastReader


def compare(
    *,
    tables: list[str] = flags.TABLES,
    forecast: Texts = option("COLUMN", "A forecaster's probabilities. Give it once for each."),
    outcome: str = required("COLUMN", "What happened: 1 or 0, yes or no, or the number."),
    model: Text = option("COLUMN", "In a long table, whose forecast each row holds."),
    key: Texts = option("COLUMN", "In a long table, which event it is of. Repeatable."),
    threshold: Number = option("P", "Compare for an agent who acts on forecasts from P up."),
    problem: Text = option("FILE", "Compare for the agent of this problem file."),
    ties: str = option("RULE", "On a forecast equal to a threshold: act or pass.", default="act"),
    weight: Text = flags.WEIGHT,
    cluster: Texts = CLUSTER,
    numbers: ForecastFlags,
    hub: HubFlags,
    run: Reporting,
    confidence: float = option("P", "How sure a finding must be.", default=0.95),
    seed: int = option("N", "Fixes the bootstrap.", default=0, min=0),
    positive: Text = flags.POSITIVE,
    reading: Reading,
) -> Result:
    """Find which of several forecasters to believe.

    Give a column for each forecaster, or a long table with a row for each forecaster and event.
    Only the events that all of them forecast are used, and the others are counted. An empty cell
    is a missing forecast. An event's rows must agree on its outcome, weight and cluster. A repeated
    row counts once, and two different forecasts of one event by one forecaster are refused.

    Without --forecast, the forecasts are of a number, as in `persuade score`. The models are then
    ranked by CRPS, which for quantiles is the weighted interval score. That takes no weights.
    Leave out models that lack many events with --where.

    \b
    Example:
      persuade compare rivals.csv --forecast ours --forecast theirs --outcome outcome
      persuade compare long.csv --model model --key id --forecast forecast \\
          --outcome outcome --threshold 0.3 --report compare.html
      persuade compare hub.csv --outcomes cases.csv --outcome cases --by horizon
    """
    from persuade import checks
    from persuade.auditing.comparisons import MAX_FORECASTERS
    from persuade.io.tables.long import RowKeys, pivot

    if not forecast:
        binary: dict[str, object] = {"threshold": threshold, "problem": problem, "weight": weight}
        binary |= {"positive": positive, "ties": ties != "act", "seed": seed != 0}
        refuse(binary, "is for a yes-or-no outcome, so it needs --forecast")
        checks.number("--confidence", confidence, 0, 1, strict=True)
        try:
            reader = forecast_reader(run, reading.table(tables), numbers, hub, outcome, key, model)
        except PersuadeError as error:
            if numbers.names_columns or any(vars(hub).values()):
                raise
            advice = ". For probabilities of a yes-or-no outcome, give --forecast"
            raise PersuadeError(*error.args, advice) from None
        return _ranked(run, reader, hub.by or [], cluster or [], confidence)
    refuse(vars(numbers) | vars(hub), "is for forecasts of a number, which need no --forecast")
    flags.check_layout("--forecast", forecast, "--model", model, key)
    checks.choice("--ties", ties, ("act", "pass"))
    if threshold is not None:
        checks.number("--threshold", threshold, 0, 1, strict=True)
    table = reading.table(tables, positive)
    given = flags.described_agent(run, threshold, problem, ties, needs=("agent",))
    if given is not None:
        given.require_outcome_1(positive)
    run.claim([*table.paths, *(given.inputs if given else ())], {})

    read = flags.read(
        run,
        table,
        forecasts=named(forecast, "probability", optional=True),
        outcomes=named(outcome, "outcome"),
        weights=named(weight, "weight"),
        clusters=named(cluster, "label"),
        forecaster=named(model, "label"),
        event=named(key, "label"),
    )
    models, events = read.pop("forecaster"), read.pop("event")
    if model is not None:  # a long table gets one row for each event
        [(name, values)] = read["forecasts"].items()
        wide = pivot(RowKeys(str(table), events), model, models, name, values)
        checks.at_most(f"forecasters in the column {model!r}", len(wide.labels), MAX_FORECASTERS)
        run.notes += wide.notes()
        read["forecasts"] = dict(zip(wide.labels, wide.values.T, strict=True))
        read["outcomes"] = wide.constant(outcome, read["outcomes"])
        read["weights"] = weight and wide.constant(weight, read["weights"])
        read["clusters"] = {x: wide.constant(x, read["clusters"][x]) for x in cluster or ()} or None
    run.sources["Seed"] = str(seed)
    run.display.step("Comparing")
    agent = threshold if given is None else given.utilities
    found = persuade.compare(**read, agent=agent, ties=ties, confidence=confidence, rng=seed)
    run.counts["rows"], run.sources["Rows used"] = found.rows, f"{found.rows:,}"
    shown = run.noting(found)
    return Result(str(shown), found.to_dict(), report_of(shown))


def _ranked(
    run: Run, reader: ForecastReader, by: list[str], cluster: list[str], confidence: float
) -> Result:
    """Rank the models of a table of forecasts of a number."""
    by, cluster = reader.spelt(by), reader.spelt(cluster)
    run.claim(reader.paths, {})
    table = reader.read([*by, *cluster], keyed=True)
    run.display.step("Comparing")
    ranking = run.noting(table.rank(by=by, cluster=cluster, confidence=confidence))
    run.counts["rows"], run.sources["Events used"] = ranking.rows, f"{ranking.rows:,}"
    return Result(ranking.summary().text(), ranking.to_dict(), report_of(ranking))


def monitor(
    *,
    tables: list[str] = flags.TABLES,
    forecast: str = required("COLUMN", "The stated probabilities, as 0.35 or 35%."),
    outcome: str = required("COLUMN", "What happened: 1 or 0, true or false, yes or no."),
    time: Text = option("COLUMN", "Dates or numbers that put the rows in order."),
    cluster: Texts = flags.CLUSTERS,
    eps: Number = option("X", "The ECE that was promised. By default 0: calibration."),
    confidence: Number = option("P", "The chance of never raising a false alarm. By default 0.95."),
    save: Text = option("FILE", "Save the monitor, to resume it later."),
    resume: Text = option("FILE", "Add the rows to this saved monitor, on its terms."),
    skip_seen: bool = switch("--skip-seen", "Leave out the rows that were counted before."),
    run: Reporting,
    positive: Text = flags.POSITIVE,
    reading: Reading,
) -> Result:
    """Watch forecasts, with an alarm to check at any time.

    The exit status is 1 if the alarm has rung, in these rows or in earlier ones, or if the rows
    prove not to be independent: if several share an event, give --cluster. With --time, an empty
    outcome is pending, and the monitor waits for it. --save and --resume may name one file.

    \b
    Example:
      persuade monitor forecasts.csv --forecast forecast --outcome outcome --time id \\
          --save watch.json --report watch.html
      persuade monitor forecasts.csv --forecast forecast --outcome outcome --time id \\
          --resume watch.json --save watch.json --skip-seen
    """
    table = reading.table(tables, positive)
    run.claim(table.paths, {"--save": save})
    refuse({"skip_seen": skip_seen and time is None}, "needs --time, to tell which rows are new")
    if save is not None:
        _take_file(run, save, resume)
    given = {"eps": eps, "confidence": confidence}
    watch = _started(resume, {name: value for name, value in given.items() if value is not None})
    values = flags.read(
        run,
        table,
        forecasts=named(forecast, "probability"),
        # Leaving out the outcomes that are late would bias the rest, so --drop-missing does not.
        outcomes=named(outcome, "outcome", optional=True),
        clusters=named(cluster, "label"),
        times=named(time, "time"),
    )
    before = watch.rows
    watch.update(**values, skip_seen=skip_seen, progress=run.display.step("Monitoring"))
    # The rows of the JSON are those of the whole monitor, and not only of this table.
    run.counts |= {"rows": watch.rows, "new_rows": watch.rows - before}
    run.sources["Rows used"] = f"{watch.rows - before:,}"
    if resume is not None:
        run.notes.append(f"Resumed from {resume}. New rows: {watch.rows - before:,}.")
    if time is None:
        run.notes.append("There is no --time, so the rows were taken as new, and in order.")
    run.notes += watch.notes
    summary = watch.summary(forecast)
    footer = [line for line in summary.footer if line not in watch.notes]  # the run prints those
    text = replace(summary, footer=footer).text()
    status = 0 if watch.verdict == "no alarm" else NOT_VERIFIED
    return Result(text, watch.to_dict(), report_of(watch, name=forecast), {"--save": watch}, status)


def _take_file(run: Reporting, save: str, resume: str | None) -> None:
    """Keep other runs off a monitor's file until it is written, and refuse to erase it."""
    import filelock

    target = Path(save).resolve()
    try:
        run.held.enter_context(filelock.FileLock(f"{target}.lock", timeout=0))
    except filelock.Timeout:
        raise PersuadeError(f"another run is updating {save}. Try again when it ends") from None
    is_resumed = resume is not None and Path(resume).resolve() == target
    if target.is_file() and target.stat().st_size and not is_resumed:
        raise PersuadeError(
            f"--save would erase the monitor in {save}, with its rows and any alarm. To add to it,"
            f" give --resume {save}. Otherwise name another file, or delete that one"
        )


def _started(path: str | None, terms: dict[str, Any]) -> persuade.Monitor:
    """Return a new monitor with these terms, or the saved one if it has them."""
    if path is None:
        return persuade.monitor(**terms)
    saved = flags.loaded(path, persuade.Monitor, "and not a monitor to resume")
    for name, value in terms.items():
        if value != getattr(saved, name):
            raise PersuadeError(
                f"{path} was started with --{name} {getattr(saved, name):g}, and a monitor's terms"
                f" cannot change. Leave out --{name}, or start a new one"
            )
    return saved

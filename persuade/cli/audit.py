"""The commands that judge forecasters: `persuade audit`, `compare` and `monitor`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import persuade
from persuade.cli import flags
from persuade.cli.flags import Number, Reading, Text, Texts, named, option, refuse, required, switch
from persuade.cli.runner import NOT_VERIFIED, Reporting, Result, Run, report_of
from persuade.cli.score import CLUSTER, ForecastFlags
from persuade.cli.solve import terms_of
from persuade.errors import PersuadeError, Setting

if TYPE_CHECKING:
    from persuade.io.problems.file import ProblemFile
    from persuade.io.tables.table import Table


@dataclass(frozen=True, kw_only=True)
class RowFlags:
    """What the table's rows are."""

    forecast: Text = option("COLUMN", "The stated probabilities, as 0.35 or 35%.")
    classes: Texts = option("[LABEL=]COLUMN", "Or those of each outcome, in turn.", "--class")
    outcome: list[str] = required("COLUMN", "1 or 0, or a class. Or a 0/1 column for each --class.")
    cluster: Texts = flags.CLUSTERS
    weight: Text = flags.WEIGHT
    trials: Text = option("COLUMN", "The cases in each row. --outcome then counts the events.")
    by: Texts = option("COLUMN", "Also audit each group in this column. Repeatable.")
    cross: bool = switch("--cross", "Make a group of each combination of the --by columns.")
    ranks: bool = switch("--ranks", "The forecasts are only scores: recalibrate, then use --by.")
    where: Texts = flags.WHERE

    def check(self, positive: str | None, max_loss: float | None, threshold: float | None) -> None:
        """Refuse the flags that cannot go together, before any long work."""
        count = len(self.classes or ())
        if (self.forecast is None) == (not count) or count == 1:
            raise PersuadeError(
                "give either --forecast COLUMN for a single column of probabilities, or --class"
                " COLUMN once for each outcome, so twice or more"
            )
        if count:
            one = {"positive": positive, "trials": self.trials}
            refuse(one, "is for one yes-or-no outcome, so it needs --forecast and not --class")
        if count > 2:
            reason = "is for two outcomes. With more, describe the agent with --problem alone"
            refuse({"threshold": threshold, "max_loss": max_loss}, reason)
        if len(self.outcome) not in (1, count):
            raise PersuadeError(
                f"--outcome was given {len(self.outcome)} times. Give it once, or once for each"
                " --class if each outcome has a column of zeros and ones"
            )
        if self.trials is not None:
            refuse({"positive": positive}, "is a label, but with --trials the outcomes are counts")
        if max_loss is not None:
            given = {"cluster": self.cluster or None, "weight": self.weight, "ranks": self.ranks}
            refuse(given, "cannot go with --max-loss, which is for plain, independent forecasts")

    def read(self, run: Reporting, table: Table) -> dict[str, Any]:
        """Return the columns, as arguments of `persuade.audit`."""
        import pyarrow as pa

        classes = _class_columns(self.classes or ())
        names, kind = list(classes.values()) or [str(self.forecast)], "outcome"
        if self.trials is not None:
            kind = "non-negative"
        elif classes and len(self.outcome) == 1:
            kind = "label"
        remedy = Setting("ranks", True) if self.by and not (classes or self.ranks) else None
        stated = named(names, "number" if self.ranks else "probability", remedy=remedy)
        # A promise is about every row with a forecast, so the audit itself leaves out the others.
        optional = partial(named, optional=table.drop_missing)
        values = flags.read(
            run,
            table,
            forecasts=stated,
            outcomes=optional(self.outcome[0] if len(self.outcome) == 1 else self.outcome, kind),
            clusters=optional(self.cluster, "label"),
            weights=optional(self.weight, "weight"),
            trials=optional(self.trials, "non-negative"),
            groups=optional(self.by, "label"),
        )
        forecasts = list(values["forecasts"].values())
        values["forecasts"] = pa.table(forecasts, names=list(classes)) if classes else forecasts[0]
        values["by"] = values.pop("groups")
        if classes:
            pairs = (key if key == name else f"{key} = {name}" for key, name in classes.items())
            run.sources["Forecasts"] = ", ".join(pairs)
        if kind == "label":
            _check_labels(classes, values["outcomes"])
        return dict(values, cross=self.cross, ranks=self.ranks, drop_missing=table.drop_missing)


def _class_columns(values: Sequence[str]) -> dict[str, str]:
    """Return each outcome's column by its label, from values written COLUMN or LABEL=COLUMN."""
    columns: dict[str, str] = {}
    for value in values:
        label, _, column = value.rpartition("=")
        label = label.strip() or column
        if label in columns or column in columns.values():
            raise PersuadeError(f"--class {value} repeats a label or a column. Give each once")
        columns[label] = column
    return columns


def _check_labels(classes: dict[str, str], outcomes: Any) -> None:
    """Refuse an outcome that no --class forecasts, and name the flags that would mend that."""
    from persuade.data.labels import find_labels, outcome_codes

    names, labels = list(classes), sorted(set(outcomes) - {None})
    places = find_labels(labels, names)
    if None not in places:
        return
    # Outcomes are matched loosely, or read as positions, only if no --class gave a label.
    if names == list(classes.values()):
        with suppress(PersuadeError):
            outcome_codes("outcomes", labels, len(names), names)
            return
    label = labels[places.index(None)]
    raise PersuadeError(
        f"the outcome is {label!r} in {(outcomes == label).sum():,} of the rows, which is none of"
        f" {', '.join(map(repr, names))}. Name its forecasts with --class LABEL=COLUMN, or leave"
        " such rows out with --missing LABEL --drop-missing"
    )


def audit(
    *,
    tables: list[str] = flags.TABLES,
    rows: RowFlags,
    eps: Number = option("X", "Check a promise that the ECE is within X, in every group."),
    group_eps: Texts = option("GROUP=X", "In place of --eps, once for each group of --by."),
    norm: float = option("T", "The norm of that ECE: 1 or more, or inf.", default=1),
    binned: bool = switch("--binned", "That ECE is the one in --bins, as for raw scores."),
    threshold: Number = option("P", "Give error rates and payoffs for acting from P up."),
    problem: Text = option("FILE", "Also audit for the agent of this problem file."),
    max_loss: Number = option("X", "Check the rows against that problem's contract for this loss."),
    ties: str = option("RULE", "On a threshold: act, pass, or the worse of them.", default="worse"),
    run: Reporting,
    name: Text = option("TEXT", "What the report calls the forecaster. By default, its column."),
    bins: int = option("N", "The bins of the binned ECE.", default=10),
    binning: str = option("RULE", "What the bins have equal: width or mass.", default="width"),
    confidence: float = option("P", "How sure a finding must be.", default=0.95),
    simulations: int = option("N", "Calibrated forecasters to compare with.", default=499),
    seed: int = option("N", "Fixes those simulations.", default=0, min=0),
    positive: Text = flags.POSITIVE,
    reading: Reading,
) -> Result:
    """Audit probability forecasts of two or more outcomes.

    Each error stands beside what a calibrated forecaster would score on as many rows. The
    exit status is 1 unless the rows pass the contract of --max-loss, and show the promise of --eps
    or --group-eps kept.

    \b
    Example:
      persuade audit forecasts.csv --forecast forecast --outcome outcome
      persuade audit forecasts.csv --forecast forecast --outcome outcome \\
          --threshold 0.3 --report audit.html
      persuade audit results.csv --class home --class draw --class away \\
          --outcome result
    """
    from persuade import checks
    from persuade.auditing.rows import AuditRows

    if max_loss is not None and problem is None:
        raise PersuadeError("--max-loss needs --problem, whose prior and agent make the contract")
    promise = flags.budget(eps, group_eps)
    checks.choice("--ties", ties, ("worse", "act", "pass"))
    rows.check(positive, max_loss, threshold)
    if threshold is not None and not rows.ranks:
        checks.number("--threshold", threshold, 0, 1)
    table, terms = reading.table(tables, positive, rows.where), None
    # A contract is fixed before the outcomes are seen, and so is whom a threshold selects.
    fixed_ties = "pass" if ties == "pass" else "act"
    given = _agent_file(run, table, threshold, problem, fixed_ties, max_loss)
    if given is not None and not rows.classes:
        table.require_outcome_1(given.path, given.utilities.outcomes)
    if given is not None and max_loss is not None:
        used: dict[str, Any] = {"max_loss": max_loss, "confidence": confidence, "ties": fixed_ties}
        run.notes += [
            f"The contract has {Setting(name, used[name]).as_flag()}. The problem's"
            f" {Setting(name, value).as_key()} was not used."
            for name, value in given.options.items()
            if name in used and value != used[name]
        ]
        terms = terms_of(run, given, **used)
        run.sources["Loss allowed"] = f"{100 * max_loss:g}% of the truthful forecast's worth"
    columns = rows.read(run, table)
    run.sources["Simulations"] = f"{simulations:,}, with seed {seed}"
    advance, length = run.display.step("Simulating calibrated forecasters"), run.counts["rows"]
    found = persuade.audit(
        **columns,
        agent=threshold if given is None else given.utilities,
        eps=promise,
        norm=norm,
        binned=binned,
        binning=binning,
        progress=lambda share: advance(round(share * length), length),
        bins=bins,
        confidence=confidence,
        simulations=simulations,
        rng=seed,
        ties=ties,
    )
    # These are the audit's own rows. The difference from any others could reveal a tiny group.
    compliance = None if terms is None else terms.judge(AuditRows(**columns))
    data = found.to_dict() | {"contract": None if compliance is None else compliance.to_dict()}
    run.count(length - found.missing, run.counts["dropped"] + found.missing)
    data["cases"] = found.rows  # "rows" counts those of the table
    shown = run.noting(replace(found, label_notes=(), notes=found.label_notes + found.notes))
    source = Path(str(table)).name  # the folder is among the page's inputs
    subject = source if rows.classes else f"Column {rows.forecast!r} of {source}"
    page, text = report_of(shown, name=name or subject, compliance=compliance), str(shown)
    if compliance is not None:
        text = f"{compliance}\n\nCalibration, apart from the contract:\n{text}"
    passed = (compliance is None or compliance.ok) and found.promise in (None, "kept")
    return Result(text, data, page, status=0 if passed else NOT_VERIFIED)


def _agent_file(
    run: Run, table: Table, threshold: Number, problem: Text, ties: str, max_loss: Number = None
) -> ProblemFile | None:
    """Record the agent of --threshold or --problem, and keep the outputs off the input files."""
    if threshold is not None and problem is not None:
        raise PersuadeError("--threshold and --problem both describe the agent. Give one of them")
    if threshold is not None:
        run.sources["Agent"] = f"acts {'at or above' if ties == 'act' else 'above'} {threshold:g}"
    given = None
    if problem is not None:
        from persuade.io.problems.file import read_problem

        run.sources["Agent"] = f"as in {problem}"
        needs = ("agent",) if max_loss is None else ("agent", "prior")
        given = read_problem(problem, needs=needs, overrides={"max_loss": max_loss})
    run.claim([*table.paths, *(given.inputs if given else ())], {})
    return given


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
    from persuade.io.tables.long import Pivot, RowKeys

    if not forecast:
        binary: dict[str, object] = {"threshold": threshold, "problem": problem, "weight": weight}
        binary |= {"positive": positive, "ties": ties != "act", "seed": seed != 0}
        refuse(binary, "is for a yes-or-no outcome, so it needs --forecast")
        checks.number("--confidence", confidence, 0, 1, strict=True)
        try:
            reader = numbers.reader(run, reading.table(tables), outcome, key, model)
        except PersuadeError as error:
            if any(vars(numbers).values()):
                raise
            advice = ". For probabilities of a yes-or-no outcome, give --forecast"
            raise PersuadeError(*error.args, advice) from None
        by, cluster = reader.spelt(numbers.by or ()), reader.spelt(cluster or ())
        run.claim(reader.paths, {})
        forecasts = reader.read([*by, *cluster], keyed=True)
        run.display.step("Comparing")
        ranking = run.noting(forecasts.rank(by=by, cluster=cluster, confidence=confidence))
        run.counts["rows"], run.sources["Events used"] = ranking.rows, f"{ranking.rows:,}"
        return Result(ranking.summary().text(), ranking.to_dict(), report_of(ranking))
    refuse(vars(numbers), "is for forecasts of a number, which need no --forecast")
    flags.check_layout("--forecast", forecast, "--model", model, key)
    checks.choice("--ties", ties, ("act", "pass"))
    if threshold is not None:
        checks.number("--threshold", threshold, 0, 1, strict=True)
    table = reading.table(tables, positive)
    if given := _agent_file(run, table, threshold, problem, ties):
        table.require_outcome_1(given.path, given.utilities.outcomes)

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
        wide = Pivot(RowKeys(str(table), events), model, models, name, values)
        checks.at_most(f"forecasters in the column {model!r}", len(wide.labels), MAX_FORECASTERS)
        run.notes += wide.notes
        read["forecasts"] = dict(zip(wide.labels, wide.values.T, strict=True))
        read["outcomes"] = wide.constant(outcome, read["outcomes"])
        read["weights"] = weight and wide.constant(weight, read["weights"])
        read["clusters"] = {x: wide.constant(x, read["clusters"][x]) for x in cluster or ()} or None
    run.sources["Seed"] = str(seed)
    run.display.step("Comparing")
    agent = threshold if given is None else given.utilities
    found = persuade.compare(**read, agent=agent, ties=ties, confidence=confidence, rng=seed)
    run.count(found.rows, run.counts["dropped"])
    shown = run.noting(found)
    return Result(str(shown), found.to_dict(), report_of(shown))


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

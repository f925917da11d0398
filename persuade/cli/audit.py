"""`persuade audit`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from persuade.cli import flags
from persuade.cli.flags import Number, Reading, Text, Texts, named, option, refuse, required, switch
from persuade.cli.runner import NOT_VERIFIED, Reporting, Result, report_of
from persuade.cli.solve import terms_of
from persuade.errors import PersuadeError, Setting

if TYPE_CHECKING:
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
    from persuade import auditing, checks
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
    needs = ("agent",) if max_loss is None else ("agent", "prior")
    settings: dict[str, Any] = {"needs": needs, "overrides": {"max_loss": max_loss}}
    given = flags.described_agent(run, threshold, problem, fixed_ties, **settings)
    if given is not None and not rows.classes:
        given.require_outcome_1(positive)
    run.claim([*table.paths, *(given.inputs if given else ())], {})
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
    found = auditing.audit(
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
    run.counts = {"rows": length - found.missing, "dropped": run.counts["dropped"] + found.missing}
    run.sources["Rows used"] = f"{run.counts['rows']:,}"
    data["cases"] = found.rows  # "rows" counts those of the table
    shown = run.noting(replace(found, label_notes=(), notes=found.label_notes + found.notes))
    source = PurePath(str(table)).name  # the folder is among the page's inputs
    subject = source if rows.classes else f"Column {rows.forecast!r} of {source}"
    page, text = report_of(shown, name=name or subject, compliance=compliance), str(shown)
    if compliance is not None:
        text = f"{compliance}\n\nCalibration, apart from the contract:\n{text}"
    passed = (compliance is None or compliance.ok) and found.promise in (None, "kept")
    return Result(text, data, page, status=0 if passed else NOT_VERIFIED)

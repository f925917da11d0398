"""`persuade score` and `recalibrate`, and the flags for forecasts of a number."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import persuade
from persuade.cli import flags
from persuade.cli.flags import Number, Reading, Text, Texts, named, option, refuse, required, switch
from persuade.cli.runner import Reporting, Result, Run, report_of
from persuade.errors import PersuadeError

if TYPE_CHECKING:
    from persuade.io.forecasts import ForecastReader
    from persuade.io.tables.table import Column, Table

_NAME = "recalibrated"
_IN_SAMPLE = "What was added is in sample, so it may fit these outcomes better than new ones."

KEY = option("COLUMN", "What tells forecasts apart. Repeatable. In a long table, all by default.")
CLUSTER = option("COLUMN", "What dependent rows share, such as a game or a week. Repeatable.")


@dataclass(frozen=True)
class ForecastFlags:
    """Which columns hold forecasts of a number, and how their rows are laid out and grouped."""

    mean: Text = option("COLUMN", "A Gaussian's mean. By default, mean.")
    std: Text = option("COLUMN", "Its standard deviation. By default, std.")
    quantile: Texts = option("LEVEL=COLUMN", "A quantile, as in 0.9=p90. Repeat it for each.")
    member: Texts = option("COLUMN", "A member of an ensemble. Repeat it for each.")
    laplace: tuple[str, str, str] | None = option(
        "WEIGHT LOC SCALE", "Columns for a mixture: the Gaussian's share, and a Laplace."
    )
    counts: bool = switch("--counts", "The quantiles are of counts: 0, 1, 2 and so on.")
    repair: bool = switch(
        "--repair",
        "Sort crossing quantiles, read a spread of 0 as certainty, and use the members"
        " that a row has.",
    )
    drop_invalid: bool = switch(
        "--drop-invalid",
        "Leave out and count such rows. With --repair, only those with under two members.",
    )
    long: tuple[str, str] | None = option(
        "LEVEL VALUE", "Columns of a table with a row for each quantile, if not a hub's."
    )
    outcomes: Text = option("FILE", "A second table, which has the --outcome column.")
    on: Texts = option(
        "COLUMN", "Join it on this, or on OURS=ITS. Repeatable. By default, shared keys."
    )
    where: Texts = option(
        "COLUMN=VALUE",
        "Use only such rows, or with != the others. Repeatable: values for one column are"
        " alternatives. It applies to the first table that has the column.",
    )
    by: Texts = option(
        "COLUMN",
        "Also take each model, horizon or place alone. Repeatable. By default, except in"
        " compare, model_id if it varies.",
    )

    def reader(
        self, run: Run, table: Table, outcome: Text, key: Texts, model: Text = None
    ) -> ForecastReader:
        """Open the tables that the flags name. The run records what reading them does."""
        from persuade.io.forecasts import ForecastReader

        options: dict[str, Any] = asdict(self) | {"quantile": self._levels()}
        del options["by"]
        options["step"] = run.display.step
        options |= {"notes": run.notes, "tally": run.counts, "sources": run.sources}
        if self.where:
            run.sources["Where"] = ", ".join(self.where)
        return ForecastReader(table, outcome, key=key, model=model, **options)

    def _levels(self) -> dict[float, str]:
        """Return the column of each --quantile, by its level."""
        names: dict[float, str] = {}
        for pair in self.quantile or ():
            text, equals, name = pair.partition("=")
            level = flags.number("--quantile", text) if equals else -1
            if not 0 <= level <= 1 or level in names:
                raise PersuadeError(
                    f"--quantile takes a new level from 0 to 1 and a column, as in 0.9=p90,"
                    f" but was given {pair!r}"
                )
            names[level] = name
        return names


@dataclass(frozen=True)
class DecisionFlags:
    """Whose decisions the scores are about."""

    threshold: list[float] | None = option(
        "Y", "People act if the outcome will reach Y. Repeatable. By default, 50 values."
    )
    costs: tuple[float, float] | None = option(
        "FP FN", "What acting and not acting cost when wrong. By default, 50 pairs."
    )
    rank_thresholds: bool = switch("--rank-thresholds", "Place the 50 thresholds by rank.")

    def arguments(self) -> dict[str, Any]:
        """Check the flags, and return them for the library."""
        if self.threshold and self.rank_thresholds:
            raise PersuadeError("give --threshold or --rank-thresholds, and not both")
        costs = None
        if self.costs:
            if not all(0 < cost < float("inf") for cost in self.costs):
                raise PersuadeError(f"--costs takes two numbers above 0, but has {self.costs}")
            acting, waiting = self.costs
            costs = persuade.regression.Costs(false_positive=acting, false_negative=waiting)
        thresholds = "rank" if self.rank_thresholds else self.threshold or None
        return {"thresholds": thresholds, "costs": costs}


def _saved_recalibrator(run: Run, path: str, flag: Text = None) -> Any:
    """Load a recalibrator of the column that this `flag` names, or with none, of a number."""
    from persuade.regression.recalibrators import ForecastRecalibrator, GroupRecalibrator

    kinds: Any = persuade.Recalibrator | ForecastRecalibrator | GroupRecalibrator
    saved = flags.loaded(path, kinds, "and not a recalibrator. Make one with `recalibrate --save`")
    if isinstance(saved, persuade.Recalibrator):
        needed = "--forecast" if saved.validation_.of_probabilities else "--score"
        if flag != needed:
            raise PersuadeError(f"{path} is for yes-or-no forecasts: recalibrate with {needed}")
    elif flag is not None:
        raise PersuadeError(f"{path} is for forecasts of a number, which need no {flag}")
    run.sources["Recalibrator"] = path
    return saved


def score(
    *,
    tables: list[str] = flags.TABLES,
    outcome: str = required("COLUMN", "The number that was observed."),
    forecasts: ForecastFlags,
    key: Texts = KEY,
    cluster: Texts = CLUSTER,
    decisions: DecisionFlags,
    recalibrator: Text = option("FILE", "Also score the forecasts after this saved recalibrator."),
    run: Reporting,
    reading: Reading,
) -> Result:
    """Score forecasts of a number, for those who act on them.

    It says whether they run high, low, narrow or wide. It gives the CRPS, which for quantiles is
    the weighted interval score, the regression ECE, the threshold calibration error (TCE), the
    reliability gap and the decision loss. Lower is better for each. A forecast hub's table, with
    a row for each quantile, needs no flag for its columns. With --recalibrator, a score is said to
    change only if the change's 95% interval leaves out 0.

    \b
    Example:
      persuade score demand.csv --outcome sold --mean mean --std std --report score.html
      persuade score demand.csv --outcome sold --quantile 0.1=p10 --quantile 0.9=p90
      persuade score demand.csv --outcome sold --threshold 120 --costs 1 4
    """
    from persuade.regression.table import group_columns

    reader = forecasts.reader(run, reading.table(tables), outcome, key)
    run.claim([*reader.paths, recalibrator] if recalibrator else reader.paths, {})
    saved = None if recalibrator is None else _saved_recalibrator(run, recalibrator)
    agents = decisions.arguments()
    by, clusters = reader.spelt(forecasts.by or ()), reader.spelt(cluster or ())
    table = reader.read([*by, *clusters, *(group_columns(saved) if saved else ())])
    run.display.step("Scoring")
    found = run.noting(table.score(by=by, cluster=clusters, recalibrator=saved, **agents))
    run.counts["rows"] = found.rows  # which lacks any that would give a tiny group away
    return Result(found.summary().text(), found.to_dict(), report_of(found))


@dataclass(frozen=True)
class JobFlags:
    """What to learn or to use, and what to write, for a forecast of either kind."""

    outcome: Text = option("COLUMN", "What was observed, to learn from.")
    cluster: Texts = option("COLUMN", "Rows with one label here are held out together. Repeatable.")
    method: Text = option(
        "NAME",
        "For a number: threshold (the default), paper, average or distribution."
        " For yes or no: auto (the default), none, logistic or isotonic.",
    )
    seed: int = option("N", "Chooses the rows that are held out.", default=0, min=0)
    save: Text = option("FILE", "Save the recalibrator that is learnt.")
    recalibrator: Text = option("FILE", "Use this saved recalibrator, and learn nothing.")
    output: Text = option("FILE", "Write the table with recalibrated forecasts added.")
    name: str = option("NAME", "What the new columns' names start with.", default=_NAME)

    def check(self, run: Reporting, others: dict[str, Any], reason: str) -> None:
        """Refuse, for this `reason`, the flags for learning and `others` beside --recalibrator."""
        if self.recalibrator is not None:
            learning = {key: vars(self)[key] for key in ("outcome", "method", "cluster", "save")}
            refuse(learning | {"report": run.report} | others, reason)
            if self.output is None:
                raise PersuadeError("--recalibrator needs --output, the table to write")
        elif self.outcome is None:
            raise PersuadeError(
                "give --outcome to learn a recalibrator, or --recalibrator to use one"
            )

    def claim(self, run: Reporting, tables: Sequence[str]) -> None:
        """Check the files to write."""
        inputs = [*tables, self.recalibrator] if self.recalibrator else tables
        run.claim(inputs, {"--save": self.save, "--output": self.output})
        if self.output is None and self.name != _NAME:
            run.notes.append("--name was not used, because there is no --output.")


@dataclass(frozen=True)
class BinaryFlags:
    """Which column holds a yes-or-no forecast, and the flags that only such a forecast takes."""

    forecast: Text = option("COLUMN", "Probabilities of a yes-or-no outcome, as 0.35 or 35%.")
    score: Text = option("COLUMN", "Scores for such an outcome that are not probabilities.")
    positive: Text = flags.POSITIVE
    weight: Text = flags.WEIGHT
    confidence: Number = option("P", "For the interval of their gain. By default 0.95.")

    def column(self) -> Any:
        """Return the column to recalibrate, or None if the forecasts are of a number."""
        if self.forecast is not None and self.score is not None:
            raise PersuadeError("--forecast and --score both name the column. Give one of them")
        if self.forecast is not None:
            return named(self.forecast, "probability")
        if self.score is not None:
            return named(self.score, "number")
        refuse(vars(self), "is for a yes-or-no outcome, so it needs --forecast or --score")
        return None


def recalibrate(
    *,
    tables: list[str] = flags.TABLES,
    job: JobFlags,
    binary: BinaryFlags,
    forecasts: ForecastFlags,
    key: Texts = KEY,
    minimum: Number = option("Y", "The least possible outcome, such as 0. No quantile goes below."),
    level: list[float] | None = option("P", "A quantile to write. Repeat it for each."),
    decisions: DecisionFlags,
    run: Reporting,
    reading: Reading,
) -> Result:
    """Make forecasts reliable for decisions.

    With --outcome it learns a recalibrator from past forecasts. It shows what that gains on a
    third of the rows, held out, and then learns again from all of them. With --recalibrator it
    uses a saved one on new forecasts. With under 60 rows or 6 clusters the gain is not measured.

    --output adds a column such as recalibrated_q0.9 for each --level. By default those are the
    input's own levels, or 0.05, 0.25, 0.5, 0.75 and 0.95. A long table is held in memory, and gets
    one column, recalibrated, at each row's own level. Each --threshold adds a column such as
    recalibrated_reaches_120: the chance that the outcome is at least that.

    For a yes-or-no outcome give --forecast or --score. Cross-validation then chooses the method
    and measures its gain, and --output adds the column recalibrated.

    \b
    Example:
      persuade recalibrate demand.csv --outcome sold --save mend.json --report mend.html
      persuade recalibrate demand.csv --recalibrator mend.json --output mended.csv --threshold 120
      persuade recalibrate forecasts.csv --forecast forecast --outcome outcome --save odds.json
      persuade recalibrate forecasts.csv --forecast forecast --recalibrator odds.json \\
          --output recalibrated.csv
    """
    if (column := binary.column()) is not None:
        for_numbers = vars(forecasts) | vars(decisions)
        for_numbers |= {"level": level, "key": key, "minimum": minimum}
        refuse(for_numbers, "is for forecasts of a number, and not of a yes-or-no outcome")
        return _yes_or_no(run, reading.table(tables, binary.positive), column, job, binary)

    from persuade import checks as check
    from persuade.io.forecasts import ForecastWriter
    from persuade.regression.threshold import recalibrator_of

    others = {"outcomes": forecasts.outcomes, "minimum": minimum, "threshold": None}
    reason = "cannot go with --recalibrator. To judge one, use `persuade score --recalibrator`"
    job.check(run, vars(decisions) | others, reason)
    levels = [check.number("--level", each, 0, 1, strict=True) for each in level or ()]
    # It is loaded first, since a wrong kind of file is a clearer error than a missing column.
    saved = None if job.recalibrator is None else _saved_recalibrator(run, job.recalibrator)
    reader = forecasts.reader(run, reading.table(tables), job.outcome, key)
    job.claim(run, reader.paths)
    thresholds, writer = decisions.threshold or (), None
    if job.output is not None:
        writer = ForecastWriter(reader, job.output, job.name, levels, thresholds)
    elif levels:
        run.notes.append("--level was not used, because there is no --output.")
    data: dict[str, Any] = {"output": job.output, "columns": writer.names if writer else []}
    if saved and writer:
        if job.seed:
            run.notes.append("--seed was not used, because --recalibrator holds out no rows.")
        if key and not reader.long:
            run.notes.append("--key was not used, because each row is recalibrated alone.")
        return Result(writer.write(saved, forecasts.by or ()), data)

    method, agents = job.method or "threshold", decisions.arguments()
    learner = recalibrator_of(method, thresholds, minimum)
    by, clusters = reader.spelt(forecasts.by or ()), reader.spelt(job.cluster or ())
    table = reader.read([*by, *clusters])
    run.sources |= {"Method": method, "Seed": str(job.seed)}
    if minimum is not None:
        run.sources["Minimum"] = f"{minimum:g}"
    run.display.step("Learning")
    learnt, found = table.recalibrate(learner, by=by, cluster=clusters, rng=job.seed, **agents)
    found = run.noting(found)
    if writer:
        run.notes += [writer.write(learnt), _IN_SAMPLE]
    data |= {"method": method, "seed": job.seed, "minimum": minimum}
    scores = found.to_dict()
    data |= {name: scores.pop(name, None) for name in ("gap_change", "loss_change", "crps_change")}
    data |= {"groups": scores.pop("groups"), "after": scores.pop("recalibrated"), "before": scores}
    data |= {"held_out": found.rows if found.changes else 0}
    return Result(found.summary().text(), data, report_of(found), {"--save": learnt})


def _yes_or_no(
    run: Reporting, table: Table, column: Column, job: JobFlags, binary: BinaryFlags
) -> Result:
    """Use the saved recalibrator or else learn one, and add its column to any output."""
    from persuade.io.tables.extend import add_columns, extended_schema
    from persuade.io.tables.table import Scan

    others = vars(binary) | {"forecast": None, "score": None, "seed": job.seed or None}
    job.check(run, others, "is for learning, so it cannot go with --recalibrator")
    job.claim(run, table.paths)
    added: dict[str, type] = {} if job.output is None else {job.name: float}
    if job.recalibrator is not None:
        flag = "--forecast" if binary.score is None else "--score"
        fitted = _saved_recalibrator(run, job.recalibrator, flag)
    else:
        fitted = persuade.Recalibrator(
            job.method or "auto",
            confidence=0.95 if binary.confidence is None else binary.confidence,
            scores="probabilities" if binary.score is None else "any",
            rng=job.seed,
        )
        if job.output is not None:
            extended_schema(Scan(table, [column]), added, job.output)
        scores, outcomes, weights, clusters = flags.read(
            run,
            table,
            forecast=column,
            outcome=named(job.outcome, "outcome"),
            weight=named(binary.weight, "weight"),
            cluster=named(job.cluster, "label"),
        ).values()
        run.sources |= {"Method": fitted.method, "Seed": str(job.seed)}
        step = run.display.step("Cross-validating")
        fitted.fit(scores, outcomes, weights=weights, clusters=clusters, progress=step)
    data: dict[str, Any] = {"method": fitted.method_, "output": job.output, "columns": list(added)}
    if job.output is not None:
        scan = Scan(table, [column], run.display.step("Writing"))
        add_columns(scan, lambda x: [fitted.transform(x)], added, job.output)
        if job.recalibrator is not None:
            return Result(f"{flags.added_to(run, scan, added)}.", data)
        run.notes.append(_IN_SAMPLE)
    text, page = fitted.summary(column.name).text(), report_of(fitted, name=column.name)
    return Result(text, fitted.to_dict() | {"seed": job.seed} | data, page, {"--save": fitted})

"""The commands that use a saved rule: `persuade evaluate`, `apply`, `export` and `verify`."""

from __future__ import annotations

import secrets
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import persuade
from persuade.cli import flags
from persuade.cli.flags import Number, Reading, Text, Texts, argument, named, option, required
from persuade.cli.runner import NOT_VERIFIED, Reporting, Result, Run, report_of
from persuade.errors import PersuadeError
from persuade.io.atomic import PARQUET_SUFFIXES, atomic_output
from persuade.text import Summary
from persuade.tolerances import MAX_DECIMALS

if TYPE_CHECKING:
    from persuade.io.tables.table import Column
    from persuade.model.form import CaseForm

RULE = argument("PREDICTOR", "A saved predictor or solution.")

_FRAGILE = (
    "Predictions are written with every digit, because rounding one that is next to a threshold can"
    " change the agent's action. If a spreadsheet will round them, solve again with --decimals."
)


@dataclass(frozen=True)
class RuleColumns:
    """The flags that name what a rule reads."""

    column: Text = option(
        "COLUMN", "The scores or probabilities that it takes.", "--column", "--score"
    )
    columns: Texts = option(
        "COLUMN", "As --column, repeated for each outcome.", "--columns", "--scores"
    )
    stake: Texts = option("COLUMN", "Stakes, as the predictor was solved with.")
    group: Texts = option("COLUMN", "Groups, as the predictor was solved with.")

    def of(self, run: Run, form: CaseForm) -> dict[str, list[Column]]:
        """Return the columns by the arguments that they fill. Note any that the rule ignores."""
        inputs, stakes = self.columns or [], self.stake or []
        if form.scalar and (self.column is None or inputs):
            taken = "score" if form.takes_scores else "probability"
            raise PersuadeError(f"this predictor takes one {taken} a row. Name it with --column")
        if not form.scalar and (self.column is not None or len(inputs) != form.outcome_count):
            raise PersuadeError(
                f"this predictor takes {form.outcome_count} probabilities a row. In place of "
                f"--column, give --columns for each outcome: {', '.join(form.outcomes)}"
            )
        if form.stake_columns not in (0, len(stakes)):
            count = form.stake_columns
            each = f" for each of the {count} actions" if count > 1 else ""
            raise PersuadeError(f"this predictor needs --stake, once{each}")
        if form.group_names and not self.group:
            raise PersuadeError(
                f"this predictor needs --group, a column of {list(form.group_names)!r:.200}"
            )
        kind = "number" if form.takes_scores and form.scalar else "probability"
        roles = {"x": named(inputs or [str(self.column)], kind)}
        if form.stake_columns:
            roles["stakes"] = named(stakes, "number")
        elif stakes:
            run.notes.append("The predictor does not see stakes, so --stake was not used.")
        if form.group_names:
            roles["groups"] = named(list(dict.fromkeys(self.group or ())), "label")
        elif self.group:
            run.notes.append("The predictor does not see groups, so --group was not used.")
        return roles


def evaluate(
    *,
    path: str = RULE,
    tables: list[str] = flags.TABLES,
    inputs: RuleColumns,
    outcome: str = required("COLUMN", "What happened: 0 or 1. With more outcomes, its name."),
    positive: Text = flags.POSITIVE,
    weight: Text = flags.WEIGHT,
    cluster: Texts = flags.CLUSTERS,
    by: Texts = option("COLUMN", "Also evaluate each of these groups. Repeatable."),
    where: Texts = flags.WHERE,
    eps: Number = option("X", "A budget to judge a predictor by. A solution has its own."),
    confidence: float = option("P", "The confidence of the intervals.", default=0.95),
    principal: Text = option("NAME", "What to call the principal."),
    agent: Text = option("NAME", "What to call the agent."),
    run: Reporting,
    reading: Reading,
) -> Result:
    """Judge a saved rule on held-out rows, beside the scores.

    The rows must have played no part in making the rule or the scores. A saved solution gives both
    parties' values, the raw and the recalibrated scores, and every promise. A saved predictor holds
    no payoffs, so it gives only the actions and the ECE.

    The exit status is 1 if the rows show a promise to be broken. If they cannot tell, it is 0.

    \b
    Example:
      persuade init judge.toml
      persuade solve judge.toml forecasts.csv --score forecast --outcome outcome --save rule.json
      persuade evaluate rule.json forecasts.csv --score forecast --outcome outcome
    """
    from persuade.io.tables.table import as_arguments
    from persuade.model.evaluation import form_to_evaluate
    from persuade.model.joint import PARTIES

    table, (predictor, solution) = reading.table(tables, positive, where), _loaded(path)
    run.claim([path, *table.paths], {})
    run.sources["Rule"] = path
    form = form_to_evaluate(predictor, solution)
    if solution is not None and form.scalar:
        table.require_outcome_1(path, solution.problem.utilities.outcomes)
    roles = inputs.of(run, form)
    roles = {"scores": roles.pop("x"), **roles}
    given = flags.read(
        run,
        table,
        **roles,
        outcomes=named(outcome, "outcome" if form.scalar else "label"),
        weights=named(weight, "weight"),
        clusters=named(cluster, "label"),
        by=named(by, "label"),
    )
    given |= as_arguments(roles, [given[role][x.name] for role in roles for x in roles[role]])
    given["confidence"] = confidence
    if solution is None:
        flags.refuse({"principal": principal, "agent": agent}, "needs a solution, for its payoffs")
        found = predictor.evaluate(**given, eps=eps)
    else:
        flags.refuse({"eps": eps}, "is for a saved predictor. A solution has its own budget")
        found = solution.evaluate(**given, parties=(principal or PARTIES[0], agent or PARTIES[1]))
    if run.counts["dropped"] and found.findings:
        found = found.undecided()
        run.notes.append("No promise is decided, since the rows that miss a value may differ.")
    status = NOT_VERIFIED if found.promise == "broken" else 0
    return Result(str(found), found.to_dict(), report_of(found), status=status)


def apply(
    *,
    path: str = RULE,
    tables: list[str] = flags.TABLES,
    inputs: RuleColumns,
    where: Texts = flags.WHERE,
    output: str = required("FILE", "The table to write: .csv, .tsv, .gz or .parquet."),
    seed: int | None = option("N", "Fixes the random draws. By default a new one is shown.", min=0),
    key: Text = option(
        "COLUMN", "Ids, as integers or text. A draw then depends on --seed and the id alone."
    ),
    name: str = option("NAME", "The name of the new column.", default="prediction"),
    action_name: Text = option("NAME", "Also add the agent's action, in a column of this name."),
    run: Run,
    reading: Reading,
) -> Result:
    """Add a saved predictor's predictions to a table.

    Every other column and the order of the rows are kept. The table is streamed, so it may be
    larger than memory. With --drop-missing, a row without a value stays, with no prediction. So
    does one that --where leaves out. A row of probabilities adds a column for each outcome. A note
    says if the mix of scores has left the one that was fitted.

    If the rule is randomised, one --seed gives the same draws for the same rows, whatever their
    format and however they are split into files. So on under 1,000 rows it needs --key. A key such
    as 7.0 is refused as a float, but whole floats in Parquet or Excel count as integers.

    Predictions are written with every digit. If a spreadsheet will round them, solve with
    --decimals, or the agent's action can change.

    \b
    Example:
      persuade init judge.toml
      persuade solve judge.toml --decimals 2 --save-predictor judge.json
      persuade apply judge.json forecasts.csv --column forecast --output published.csv --seed 1
    """
    from persuade.io.tables.extend import add_predictions, require_large
    from persuade.io.tables.table import Scan

    if key is not None and seed is None:
        raise PersuadeError("--key needs a --seed, and the same one in every run")
    table, (predictor, _) = reading.table(tables, where=where), _loaded(path)
    run.claim([path, *table.paths], {"--output": output})
    roles = inputs.of(run, predictor.form)
    added: dict[str, type] = dict.fromkeys(predictor.form.headings(name), float)
    if action_name is not None:
        if not any(predictor.actions):
            raise PersuadeError(f"{path} describes no agent, so --action-name has nothing to add")
        if action_name in added:
            raise PersuadeError(f"--name and --action-name are both {action_name!r}")
        added[action_name] = str
    if key is not None:
        roles["keys"] = named([key], "label")
    scan = Scan(table, chain(*roles.values()), run.display.step("Predicting"))
    if seed is None:
        seed = secrets.randbelow(10**9)
    elif key is None and predictor.lottery.is_random:
        require_large(scan)
    shift = add_predictions(predictor, scan, roles, added, output, seed)
    text = flags.added_to(run, scan, added)
    if predictor.lottery.is_random:
        keyed = "" if key is None else f" and the keys in {key!r}"
        text += f", with seed {seed}{keyed}."
    else:
        text += ". The rule is not randomised."
    if shift:
        run.notes.append(" ".join(shift.summary().lines))
    in_text = not output.lower().endswith(PARQUET_SUFFIXES)
    if in_text and any(round(q, MAX_DECIMALS) != q for q in predictor.predictions.ravel().tolist()):
        run.notes.append(_FRAGILE)
    data = {"output": output, "columns": list(added), "seed": seed, "key": key}
    return Result(text, data | {"shift": shift and shift.to_dict()})


def export(
    *,
    path: str = RULE,
    table: Text = option("FILE", "Write the rule's regions as .csv."),
    sql: Text = option("FILE", "Write the rule as SQL."),
    column: Texts = option("NAME", "The database's column of inputs, or one for each outcome."),
    stake_column: Texts = option("NAME", "Its column of stakes, or one for each action."),
    group_column: Texts = option("NAME", "Its column of groups, or each that was crossed."),
    group: Text = option("LABEL", "In place of that, the one group whose rule the SQL is."),
    draw: Text = option("NAME", "For a randomised rule, a column that is uniform from 0 to 1."),
    key: Text = option("NAME", "In place of that, a column of ids, to draw as `apply` does."),
    seed: int | None = option("N", "The seed that goes with --key.", min=0),
    dialect: Text = option("NAME", "The database: postgres, mysql, sqlite, bigquery and so on."),
    run: Run,
) -> Result:
    """Write a saved predictor's rule as a table, and as SQL.

    An input from a row's low to below its high gets the row's prediction, with its chance. With
    no file named, the SQL is printed if there is a --column, and otherwise the table. Without
    --dialect it is standard SQL, which a database that would misread it rejects.

    \b
    Example:
      persuade init judge.toml
      persuade solve judge.toml --decimals 2 --save-predictor judge.json
      persuade export judge.json --table rule.csv --sql rule.sql --column forecast --draw u
    """
    from persuade.io.tables.extend import as_csv

    settings: dict[str, Any] = {"stake_column": stake_column, "group_column": group_column}
    settings |= {"group": group, "draw": draw, "key": key, "seed": seed, "dialect": dialect}
    if not column:
        flags.refuse({"sql": sql, **settings}, "needs --column, the database's column of inputs")
    if table is not None and not table.lower().endswith(".csv"):
        raise PersuadeError(f"cannot write {table}: its name must end in .csv")
    predictor, _ = _loaded(path)
    run.claim([path], {"--table": table, "--sql": sql})
    columns = predictor.rule_columns()
    expression = predictor.to_sql(column, **settings) if column else None
    with ExitStack() as outputs:  # neither file appears unless both can be written
        if table is not None:
            outputs.enter_context(atomic_output(table)).write_bytes(as_csv(columns))
        if sql is not None:
            outputs.enter_context(atomic_output(sql)).write_bytes(f"{expression}\n".encode())

    rows = list(zip(*columns.values(), strict=True))
    if expression is not None and sql is None:
        text = expression  # alone, so that it can be piped
    else:
        cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
        text = Summary([], tuple(columns), cells, predictor.cautions()).text()
    rule = [dict(zip(columns, row, strict=True)) for row in rows]
    return Result(text, {"rule": rule, "sql": expression})


def _loaded(path: str) -> tuple[persuade.Predictor, persuade.Solution | None]:
    """Return the predictor in a file, and the solution if the file holds a whole one."""
    others = "An auction predicts in Python, and a recalibrator by `persuade recalibrate`"
    kinds: Any = persuade.Predictor | persuade.Solution
    saved = flags.loaded(path, kinds, f"and a predictor or a solution is needed. {others}")
    return (saved.predictor, saved) if isinstance(saved, persuade.Solution) else (saved, None)


def verify(
    *,
    path: str = argument("SOLUTION", "A file from `persuade solve --save`."),
    tol: Number = option("X", "Fail if the gap is over this share of the payoff scale."),
    run: Reporting,
) -> Result:
    """Check a saved solution again, without the solver.

    The exit status is 0 if every check passes, 1 if one fails, and 2 if the file cannot be read.
    A sound solution with a wide gap passes unless --tol is given, but is not called optimal. The
    report shows the file's problem, so that a reader can see whether it is the agreed one.

    \b
    Example:
      persuade init judge.toml
      persuade solve judge.toml --save solution.json
      persuade verify solution.json
    """
    from persuade.report import solutions

    run.claim([path], {})
    run.sources["Solution file"] = path
    run.display.step("Verifying")
    remedy = "Save the whole solution, with `persuade solve --save`"
    kinds: Any = persuade.Solution | persuade.auction.AuctionSolution
    solution = flags.loaded(path, kinds, f"which has no certificate to check. {remedy}")
    check = persuade.verify(solution, tol=tol)
    if isinstance(solution, persuade.Solution):
        run.notes += check.notes
        claims, data = solutions.claims(solution, check)
    else:
        budgets = ", ".join(f"{eps:g}" for eps in solution.eps)
        terms = f"eps = {budgets}, {'with' if solution.participation else 'without'} participation"
        claims = f"a revenue of {solution.revenue:.6g} for {terms}."
        # As for any other file, the gap is an amount here, though a solution's own is a share.
        data = solution.to_dict() | {"gap": solution.gap * solution.upper_bound}
    lines = [*check.verdict(), f"{path} {'has' if check else 'claims'} {claims}", *check.caveats()]
    data = check.to_dict() | data | {"proved_gap": check.gap}
    page = report_of(solution, verification=check)
    return Result("\n".join(lines), data, page, status=0 if check else NOT_VERIFIED)

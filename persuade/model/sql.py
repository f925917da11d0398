"""A rule for use outside Python: as SQL that gives the numbers of `predict`, and as a table.

Both are written from one description of the rule, as decisions on the columns of a row.
"""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from itertools import chain, pairwise
from typing import Any, TypeAlias

import numpy as np

from persuade import checks as check
from persuade.checks import Floats
from persuade.data.columns import PROBABILITY, Allowed
from persuade.data.labels import NO_BREAK_SPACES, find_labels, label_key, label_text, sum_tolerance
from persuade.errors import PersuadeError, Setting
from persuade.model.cases import LARGEST
from persuade.model.draws import checked_seed
from persuade.model.form import PredictorLike
from persuade.model.rule import Lottery, Rule, Tree
from persuade.model.scores import IsotonicSteps, ScoreMap, StakeBands, TemperatureMap
from persuade.rounding import narrow_edges

#: The most branches in one CASE. Longer lists nest, so that a row meets few comparisons. Wide
#: branching keeps the nesting shallow, since SQLite's parser gives up at about 15 levels.
_BRANCHES = 32

#: SQLite reads a decimal with a small error, so it can misread one that lies nearly halfway
#: between two floats. A decimal is written within this share of the gap from its own float.
_SAFE_SHARE = Fraction(48, 100)

#: SQLite's error is larger for numbers below this, so they are written as a product with it.
_TINY = 2.0**-500

#: DuckDB reads a number as an inexact decimal unless it has an exponent. Up to this many
#: characters, that makes no difference.
_SHORT = 16

#: A tree is written by comparing each pair of a node's branches. No database would take more.
_MAX_COMPARISONS = 100_000

#: The code points of the white space that `predict` drops round a key or a label.
_SPACES = "0009-000d 001c-0020 0085 00a0 1680 2000-200a 2028 2029 202f 205f 3000"

#: The lines between CASE and END. A value that needs no CASE is one ELSE.
_Clauses = list[str]


@dataclass(frozen=True, eq=False)
class _ByInterval:
    """A decision by the interval of one column. The inputs are numbered first, then the stakes.

    One of several inputs has a single edge, and counts as its share of their sum.
    """

    column: int
    edges: Floats
    parts: Sequence[_Decision]


@dataclass(frozen=True, eq=False)
class _Choice:
    """A decision for the first part whose row of `tests` has the largest product with features."""

    tests: Floats
    parts: Sequence[_Decision]


#: A decision ends in the lottery of one region.
_Decision: TypeAlias = _ByInterval | _Choice | Lottery


class SqlDialect:
    """How one database spells names, text and types. With no `name`, it is standard SQL."""

    def __init__(self, name: Any = None) -> None:
        import sqlglot

        if name is not None:
            name = str(name).lower()
            name = {"mariadb": "mysql", "postgresql": "postgres"}.get(name, name)
            known = sorted(each.value for each in sqlglot.Dialects if each.value)
            check.choice("dialect", name, tuple(known))
        self.name: str | None = name
        self._written, self._syntax = name or "postgres", sqlglot.exp
        self._double, self._text = (
            str(sqlglot.exp.cast("operand", kind).sql(self._written)) for kind in ("double", "text")
        )

    def double(self, sql: str) -> str:
        """Return a cast to float64."""
        return self._double.replace("operand", sql)

    def text(self, sql: str) -> str:
        """Return a cast to text."""
        if self.name == "mysql":  # whose text otherwise ignores letter case and accents
            return f"CONVERT({sql} USING utf8mb4) COLLATE utf8mb4_bin"
        return self._text.replace("operand", sql)

    def string(self, text: str) -> str:
        """Return SQL that reads back as this text."""
        return str(self._syntax.Literal.string(text).sql(self._written))

    def number(self, number: float) -> str:
        """Return SQL that reads back as exactly this float64."""
        if 0 < abs(number) < _TINY:
            return f"{self.double(self.number(number / _TINY))} * {self.number(_TINY)}"
        text = repr(number)
        gap = math.ulp(math.nextafter(number, 0))  # the smaller of the gaps on its two sides
        if abs(Fraction(text) - Fraction(number)) > _SAFE_SHARE * Fraction(gap):
            text = f"{number:.17g}"  # always within 46% of the gap
        return text if len(text) <= _SHORT or "e" in text else f"{text}e0"

    def identifier(self, name: str) -> str:
        """Return one name. It is quoted only if need be, since databases differ in their quotes."""
        if re.fullmatch("[a-z][a-z0-9_]*", name) and name not in _keywords():
            return name
        # SQLite takes an unknown name in double quotes for text, but not one in MySQL's quotes.
        style = "mysql" if self.name == "sqlite" else self._written
        return str(self._syntax.to_identifier(name, quoted=True).sql(style))

    def columns(self, argument: str, given: Any, count: int | None = None) -> list[str]:
        """Return the columns that an argument names: none, one, or a list of them."""
        if not isinstance(given, list | tuple):
            given = [] if given is None else [given]
        if count is not None and len(given) != count:
            wanted = {0: "no column", 1: "one column"}.get(count, f"{count} columns, in order")
            found = f" must name {wanted}, but names {len(given)}"
            raise PersuadeError("for this rule, ", Setting(argument), found)
        return [self._column(argument, name) for name in given]

    def _column(self, argument: str, name: Any) -> str:
        """Return a column. A dot parts it from its table, unless the dot is in double quotes."""
        parts = re.findall(r'"[^"]+"(?=\.|$)|[^.]+', name) if isinstance(name, str) else []
        if not parts or ".".join(parts) != name or "\0" in name:
            rule = " must be the name of a column, such as score or loans.score, with no NUL"
            raise PersuadeError(Setting(argument), f"{rule}, but is {name!r:.80}")
        if "." in name:
            parts = [re.sub(r'^"([^"]+)"$', r"\1", part) for part in parts]
        return ".".join(map(self.identifier, parts))

    def is_outside(self, column: str, allowed: Allowed) -> str:
        """Return the test for what `predict` refuses.

        PostgreSQL puts NaN above every number, and SQLite does the same with text. So the column
        itself is not cast here, which in SQLite would make 0 of text.
        """
        low, high = (self.double(self.number(end)) for end in (allowed.low, allowed.high))
        test = f"{column} IS NULL OR {column} NOT BETWEEN {low} AND {high}"
        if self.name == "mysql":  # which makes 0 of text in any comparison
            return f"{test} OR {column} NOT REGEXP '^ *[-+]?[.]?[0-9]'"
        return test

    def is_below(self, column: str, edges: Floats) -> list[str]:
        """Return the test for each edge. A float of four bytes stands for its shortest decimal."""
        if self.name == "mysql":
            narrow = f"{self.double(f'CAST({column} AS CHAR)')} <> {self.double(column)}"
        else:  # COALESCE gives 0.1 the column's type, and in four bytes it is another number
            narrow = f"COALESCE(NULLIF({column}, {column}), 0.1) <> {self.double('0.1')}"
        moved, texts = narrow_edges(edges), list(map(self.number, edges.tolist()))
        with np.errstate(over="ignore"):
            nearest = edges.astype(np.float32)
        for at in np.flatnonzero((nearest >= edges) != (nearest >= moved)):
            other = f"/* a 4-byte float */ THEN {self.number(float(moved[at]))}"
            texts[at] = f"CASE WHEN {narrow} {other} ELSE {texts[at]} END"
        return [f"{self.double(column)} < {text}" for text in texts]

    def is_text(self, column: str) -> str:
        """Return a test that is an error wherever a name in double quotes is taken for text.

        MySQL, BigQuery and Spark always do that, and they refuse this cast. SQLite does it if there
        is no such column, and then this integer overflows.
        """
        name = self.string(column[1:-1].replace('""', '"'))
        one = f"CASE WHEN {self.text(column)} = {name} THEN 1 ELSE 0 END"
        return f"ABS(-9223372036854775807 - {one}) < 0 /* an error if no column has this name */"

    def is_group(self, columns: Sequence[str], label: Any) -> str:
        """Return the test for a group. One that crosses several columns lists their labels."""
        parts = label_text(label).split(", ") if len(columns) > 1 else [label]
        if len(parts) != len(columns):
            raise PersuadeError(f"the group {label!r:.80} does not cross {len(columns)} columns")
        return " AND ".join(f"({test})" for test in map(self._is_label, columns, parts))

    def _is_label(self, column: str, label: Any) -> str:
        """Return the test for a label, whichever type the database holds it in."""
        text, key = label_text(label), label_key(label)
        if "\0" in text:
            raise PersuadeError(f"in SQL a group's label can have no NUL, but one is {label!r:.80}")
        spellings = [text, unicodedata.normalize("NFD", text), str(label).strip(" ")]
        if key in ("0", "1"):
            word = str(key == "1")
            spellings += [key, word, word.lower(), word.upper()]
        if re.fullmatch(r"0|-?[1-9]\d*", key):
            spellings.append(f"{key}.0")
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            spellings.append(f"{text} 00:00:00")
        listed = ", ".join(map(self.string, dict.fromkeys(spellings)))
        cell = self._trimmed(column)
        if " " in text:
            for space in NO_BREAK_SPACES:
                cell = f"REPLACE({cell}, {self.string(space)}, ' ')"
        test = f"{cell} IN ({listed})"
        is_number = re.fullmatch(r"-?(0|[1-9]\d*)(\.\d*[1-9])?", key)
        if is_number and self.name in (None, "mysql", "postgres", "sqlite"):
            # These read a quoted number in the column's own type, so that 2.5 matches 2.50.
            return f"{test} OR {column} = '{key}'"
        return test

    def _trimmed(self, column: str) -> str:
        """Return a column as text with no white space round it. Standard SQL drops only spaces."""
        text = self.text(column)
        if self.name == "sqlite":
            return f"TRIM({text}, CHAR(9, 10, 13, 32, 160))"
        if self.name not in ("mysql", "postgres"):
            return f"TRIM({text})"
        escape, flags = (r"\\u\1", ", 'g'") if self.name == "postgres" else (r"\\x{\1}", "")
        spaces = re.sub(r"(\w{4}) ?", escape, _SPACES)
        return f"REGEXP_REPLACE({text}, {self.string(f'^[{spaces}]+|[{spaces}]+$')}, ''{flags})"

    def keyed_draw(self, column: str, seed: int) -> str:
        """Return the uniform number that `predict` draws for a key, or NULL if it refuses."""
        if self.name not in ("mysql", "postgres"):
            only = "a key can be hashed only in postgres and mysql. Name one with "
            other = ", or store a uniform number for each row and name that column with "
            raise PersuadeError(only, Setting("dialect"), other, Setting("draw"))
        key = f"NULLIF({self._trimmed(column)}, '')"
        if self.name == "postgres":
            bits = f"('x' || LEFT(MD5('{seed}:' || {key}), 13))::BIT(52)::BIGINT"
        else:
            bits = f"CONV(LEFT(MD5(CONCAT('{seed}:', {key})), 13), 16, 10)"
        return f"({self.double(bits)} / {2**52})"


@dataclass(frozen=True, eq=False)
class _Writer:
    """Writes decisions, given the SQL for each column of a row."""

    dialect: SqlDialect
    inputs: Sequence[str]
    stakes: Sequence[str]
    draw: str = ""

    def clauses(self, decision: _Decision, published: Floats) -> _Clauses:
        """Return SQL for what a row gets, if each signal stands for one of `published`."""
        sql = self.dialect
        if isinstance(decision, Lottery):
            totals = map(sql.number, decision.cumulative[:-1].tolist())
            answers = [[f"ELSE {sql.number(q)}"] for q in published[decision.signals].tolist()]
            return _bisected([f"{sql.double(self.draw)} < {total}" for total in totals], answers)
        answers = [self.clauses(part, published) for part in decision.parts]
        # The longest part continues a CASE and does not nest, which SQLite's parser limits.
        if isinstance(decision, _ByInterval):
            column = [*self.inputs, *self.stakes][decision.column]
            if len(self.inputs) == 1 or decision.column >= len(self.inputs):
                return _bisected(sql.is_below(column, decision.edges), answers)
            share = f"{sql.double(column)} / ({' + '.join(map(sql.double, self.inputs))})"
            test = f"{share} < {sql.number(decision.edges.item())}"
            if len(answers[0]) > len(answers[1]):
                return _first_of([f"NOT ({test})"], answers[::-1])
            return _first_of([test], answers)
        order = sorted(range(len(answers)), key=lambda at: len(answers[at]))
        rivals = {at: order[place + 1 :] for place, at in enumerate(order[:-1])}
        return _first_of(self.wins(decision, rivals), [answers[at] for at in order])

    def wins(self, choice: _Choice, rivals: dict[int, list[int]]) -> Iterator[str]:
        """Yield the test that each of some parts beats its `rivals`. A tie goes to the earlier."""
        sql, sums = self.dialect, []
        rows = list(map(sql.double, self.inputs))  # tests need no row to be divided by its sum
        rows = rows if len(rows) > 1 else [f"(1 - {rows[0]})", rows[0]]
        features = [*rows, *(f"({sql.double(stake)} * {p})" for stake in self.stakes for p in rows)]
        for test in choice.tests.tolist():
            terms = (f"{sql.number(a)} * {x}" for a, x in zip(test, features, strict=True) if a)
            sums.append(" + ".join(terms) or "0")
        for at, others in rivals.items():
            yield " AND ".join(f"{sums[at]} {'>' if x < at else '>='} {sums[x]}" for x in others)


def expression(
    predictor: PredictorLike, sql: SqlDialect, given: dict[str, Any], seed: Any, group: Any
) -> str:
    """Return the SQL of `Predictor.to_sql`. The columns are `given` by their arguments' names."""
    form = predictor.form
    counts = {"column": len(form.headings("")), "stake_column": form.stake_columns}
    named = {name: sql.columns(name, columns, counts.get(name)) for name, columns in given.items()}
    inputs, stakes, labels = named["column"], named["stake_column"], named["group_column"]
    keys, draws = named["key"], named["draw"] + named["key"]
    if len({*inputs, *labels, *draws}) < len(inputs + labels + draws):
        raise PersuadeError("the inputs, the draw and the groups need a column each")
    ways = "Name it with ", Setting("draw"), ", or give ", Setting("key"), " and ", Setting("seed")
    if len(draws) > 1 or bool(keys) != (seed is not None):
        raise PersuadeError("a rule takes one source of draws. ", *ways, " together")
    if not predictor.rule.lottery.is_random:
        draws = []
    elif not draws:
        need = "this rule is randomised, so its SQL needs a column that is uniform from 0 to 1. "
        raise PersuadeError(need, *ways, ", or solve with ", Setting("monotone", True))
    uniform = [sql.keyed_draw(x, checked_seed(seed, "seed")) if keys else x for x in draws]

    # These find a row that `predict` would refuse.
    read = dict.fromkeys(inputs + stakes + labels + draws)
    guards = [sql.is_text(x) for x in read if sql.name is None and re.fullmatch(r'("[^"]*")+', x)]
    guards += [sql.is_outside(x, form.allowed) for x in inputs]
    if not form.scalar:
        room = sum_tolerance(form.outcome_count)
        guards.append(f"ABS({' + '.join(map(sql.double, inputs))} - 1) > {sql.number(room)}")
    guards += [sql.is_outside(x, Allowed(-LARGEST, LARGEST, "")) for x in stakes]
    guards += [sql.is_outside(x, PROBABILITY) for x in uniform]
    writer, null = _Writer(sql, inputs, stakes, *uniform), ["ELSE NULL"]
    codes = _groups_to_write(form.group_names, labels, group)
    decisions = [_decisions(predictor, code) for code in codes]

    def publishing(published: Floats) -> str:
        each = [writer.clauses(decision, published) for decision in decisions]
        if labels:
            each = [_first_of((sql.is_group(labels, x) for x in form.group_names), [*each, null])]
        clauses = _first_of(guards, [*[null] * len(guards), *each])
        return sql.double("\n".join(_nested("", clauses)).lstrip())

    if form.scalar:
        return publishing(predictor.predictions)
    pairs = zip(predictor.predictions.T, form.headings("prediction"), strict=True)
    return ",\n".join(f"{publishing(q)} AS {sql.identifier(name)}" for q, name in pairs)


def rule_table(predictor: PredictorLike) -> dict[str, list[Any]]:
    """Return the columns of `Predictor.to_frame`."""
    form = predictor.form
    inputs, stakes = form.headings("x"), ["stake"] if form.stake_columns else []
    if form.stake_columns > 1:
        stakes = [f"stake_{name}" for name in form.stake_names or range(form.stake_columns)]
    ends = [(f"{name}_low", f"{name}_high") for name in (*inputs, *stakes)]
    if form.scalar:
        ends[0] = "low", "high"
    answer = [*form.headings("prediction"), "chance", "action"]

    def paths(decision: _Decision, row: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if isinstance(decision, Lottery):
            for at, share in zip(decision.signals, decision.shares.tolist(), strict=True):
                q, action = np.ravel(predictor.predictions[at]).tolist(), predictor.actions[at]
                yield row | dict(zip(answer, [*q, share, action or None], strict=True))
        elif isinstance(decision, _ByInterval):
            low, high = ends[decision.column]
            cuts = [row.get(low, -math.inf), *decision.edges.tolist(), row.get(high, math.inf)]
            for (start, stop), part in zip(pairwise(cuts), decision.parts, strict=True):
                yield from paths(part, row | {low: start, high: stop})
        else:
            sql, parts = SqlDialect(), range(len(decision.parts))
            writer = _Writer(sql, [*map(sql.identifier, inputs)], [*map(sql.identifier, stakes)])
            tests = writer.wins(decision, {at: [x for x in parts if x != at] for at in parts})
            for test, part in zip(tests, decision.parts, strict=True):
                condition = " AND ".join(filter(None, [row.get("condition"), test]))
                yield from paths(part, row | {"condition": condition})

    rows: list[dict[str, Any]] = []
    for code, name in enumerate(form.group_names or [None]):
        rows += paths(_decisions(predictor, code), {} if name is None else {"group": name})
    # A row that was not told apart by some column holds for all of it.
    empty: dict[str, Any] = {"group": None}
    for low, high in ends:
        empty |= {low: -math.inf, high: math.inf}
    empty |= {"condition": "1 = 1"} | dict.fromkeys(answer)
    used = {name for row in rows for name in row}
    return {name: [row.get(name, x) for row in rows] for name, x in empty.items() if name in used}


def _decisions(predictor: PredictorLike, code: int, band: ScoreMap | None = None) -> _Decision:
    """Describe the rule of the group at a position, or the only rule, within a band of stakes."""
    form, rule = predictor.form, predictor.rule
    if form.scalar and not form.stake_columns:
        return _by_input(form.intervals(rule, code))
    if not form.maps:
        return _choices(rule, code)
    if isinstance(bins := band or form.maps[code], StakeBands):
        halves = [_decisions(predictor, code, each) for each in (bins.below, bins.above)]
        return _ByInterval(len(form.headings("x")) + bins.column, np.array([bins.cut]), halves)
    if isinstance(bins, TemperatureMap) or (form.stake_columns and bins.stakes is None):
        raise PersuadeError("this rule is from release 0.2.0. To export it, solve again")
    leaves = rule.partition.locate(bins.rows, bins.stakes, np.full(len(bins.rows), code))
    if isinstance(bins, IsotonicSteps):
        return _by_input(rule.between(bins.edges, leaves))
    parts: list[_Decision] = list(map(rule.lottery.select, leaves[:, None]))
    for part, column, value in reversed(bins.cuts):
        parts[part] = _ByInterval(column, np.array([value]), [parts[part], parts.pop()])
    return parts[0]


def _by_input(rule: Rule) -> _ByInterval:
    regions = np.arange(len(rule.partition))[:, None]
    return _ByInterval(0, rule.edges, list(map(rule.lottery.select, regions)))


def _choices(rule: Rule, root: int) -> _Decision:
    tree = rule.partition
    assert isinstance(tree, Tree)

    @cache
    def described(node: int) -> tuple[_Decision, int]:
        """Return a node's decision, and how many pairs of tests it compares in all."""
        if not (children := tree.children[tree.first[node] : tree.last[node]].tolist()):
            return rule.lottery.select(np.array([node])), 0
        parts, pairs = zip(*map(described, children), strict=True)
        tests = tree.tests[tree.first[node] : tree.last[node]]
        return _Choice(tests, parts), math.comb(len(parts), 2) + sum(pairs)

    if described(root)[1] > _MAX_COMPARISONS:
        raise PersuadeError(
            f"written out, this rule has over {_MAX_COMPARISONS:,} comparisons, which is the limit."
            " Solve with fewer allowed predictions, or use predict"
        )
    return described(root)[0]


def _groups_to_write(names: Sequence[Any], columns: list[str], group: Any) -> Sequence[int]:
    """Return the position of the one `group`, or else of each that the `columns` may hold."""
    alone, each, listed = Setting("group"), Setting("group_column"), f"{list(names)!r:.200}"
    if (group is not None) + bool(columns) != bool(names):
        reason = "this rule does not see groups, so it takes no "
        if names:
            reason = f"each of the groups {listed} has its own rule, so give either "
        raise PersuadeError(reason, each, " or ", alone)
    if group is None:
        if len(set(map(label_key, names))) < len(names):
            raise PersuadeError(f"SQL cannot tell the groups {listed} apart. Name one with ", alone)
        return range(len(names) or 1)
    if (code := find_labels([group], names)[0]) is None:
        found = f" must be one of the labels {listed}, but is {group!r:.80}"
        raise PersuadeError(alone, found, ". To name the column that holds them, use ", each)
    return [code]


def _bisected(tests: Sequence[str], answers: Sequence[_Clauses]) -> _Clauses:
    """Do as `_first_of`, where each test implies the next. Long lists nest."""
    step = 1
    while step * _BRANCHES < len(answers):
        step *= _BRANCHES
    if step == 1:
        return _first_of(tests, answers)
    starts = range(0, len(answers), step)
    *runs, last = (_bisected(tests[at : at + step - 1], answers[at : at + step]) for at in starts)
    return _first_of(tests[step - 1 :: step], [*runs, _nested("ELSE", last)])


def _first_of(tests: Iterable[str], answers: Sequence[_Clauses]) -> _Clauses:
    """Give the answer of the first test that holds, or else go on with the last answer."""
    leads = (f"WHEN {test} THEN" for test in tests)
    return [*chain.from_iterable(map(_nested, leads, answers)), *answers[-1]]


def _nested(lead: str, answer: _Clauses) -> _Clauses:
    """Return a WHEN or an ELSE, whose `answer` is nested in it."""
    if len(answer) == 1:
        return [f"{lead} {answer[0].removeprefix('ELSE ')}"]
    return [f"{lead} CASE", *(f"  {line}" for line in answer), "END"]


@cache
def _keywords() -> frozenset[str]:
    """Return the words that some common database would not read as a column's name."""
    import sqlglot

    words = {"current_catalog", "current_role", "current_schema", "system_user"}
    for name in ("bigquery", "duckdb", "mysql", "redshift"):
        words |= sqlglot.Dialect.get_or_raise(name).generator_class.RESERVED_KEYWORDS
    return frozenset(words | {"autoincrement", "commit", "escape", "nothing", "transaction"})

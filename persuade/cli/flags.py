"""Flags that several commands share, and how a table is read by them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

import typer

import persuade
from persuade.cli.runner import Run
from persuade.errors import PersuadeError, Setting
from persuade.text import counted

if TYPE_CHECKING:
    from persuade.io.tables.table import Column, Scan, Table


#: The types of flags that may be left out. `Texts` may be repeated.
Text = str | None
Texts = list[str] | None
Number = float | None
Saved = TypeVar("Saved")


def option(metavar: str, text: str, *names: str, default: Any = None, **settings: Any) -> Any:
    """Return a flag that takes a value."""
    return typer.Option(default, *names, metavar=metavar, help=text, **settings)


def required(metavar: str, text: str) -> Any:
    """Return a flag that must be given."""
    return option(metavar, text, default=...)


def switch(name: str, text: str) -> Any:
    """Return a flag that takes no value."""
    return typer.Option(False, name, help=text)


def argument(metavar: str, text: str, default: Any = ...) -> Any:
    """Return a positional argument."""
    return typer.Argument(default, metavar=metavar, help=text, show_default=False)


TABLES = argument("TABLE", "CSV, Excel or Parquet files, or - for a pipe.")
POSITIVE = option("LABEL", "The label of outcome 1, if it is not 1, true or yes.")
WHERE = option("COLUMN=VALUE", "Use only these rows, or with != only the others. Repeatable.")
CLUSTERS = option("COLUMN", "Rows with one label here share an event, a case or a day. Repeatable.")
WEIGHT = option("COLUMN", "How much each row counts.")


@dataclass(frozen=True)
class Reading:
    """How to read a table."""

    skip: int | None = option("N", "The number of rows above the table's header.")
    encoding: Text = option("NAME", "The table's encoding if not UTF-8, such as cp1252 or utf-16.")
    delimiter: Text = option("C", "The character between cells, or tab.")
    sheet: Text = option("NAME", "A workbook's sheet. By default, the one with the columns.")
    missing: Texts = option(
        "VALUE", "A value that marks a missing one, or COLUMN=VALUE. Repeatable."
    )
    drop_missing: bool = switch("--drop-missing", "Leave out and count rows that miss a value.")

    def table(self, paths: Sequence[str], positive: Text = None, where: Texts = None) -> Table:
        """Return the files as one table."""
        from persuade.io.tables.table import Table

        return Table(paths, positive=positive, where=where, **asdict(self))


def named(names: str | Sequence[str] | None, kind: Any, **settings: Any) -> Any:
    """Return the `Column` that a flag names, or a list of them if it is repeatable or absent."""
    from persuade.io.tables.table import Column

    if isinstance(names, str):
        return Column(names, kind, **settings)
    return [Column(name, kind, **settings) for name in names or ()]


def read(run: Run, table: Table, **columns: Column | list[Column]) -> dict[str, Any]:
    """Read columns whole, count their rows, and list each among the run's sources under its key.

    A list of columns gives a dict of them by name, and an empty list gives None.
    """
    from persuade.io.tables.table import Scan

    lists = {key: each if isinstance(each, list) else [each] for key, each in columns.items()}
    scan = Scan(table, chain(*lists.values()), run.display.step("Reading"))
    values, found = iter(scan.read()), dict[str, Any]()
    run.sources["Table"] = str(table)
    if table.positive is not None:
        run.sources["Outcome 1 is"] = table.positive
    run.count(scan.used, scan.dropped)
    run.notes += scan.notes()
    if table.where:
        run.sources["Where"] = ", ".join(map(str, table.where))
        run.notes.append(f"--where left out {counted(scan.unchosen)}.")
    for key, each in lists.items():
        own = {column.name: next(values) for column in each}
        found[key] = (own or None) if each is columns[key] else own[each[0].name]
        if own:
            run.sources[key.capitalize()] = ", ".join(own)
    return found


def loaded(path: str, kind: type[Saved], otherwise: str) -> Saved:
    """Load a saved file. If it holds another `kind`, the error ends with `otherwise`."""
    if not isinstance(saved := persuade.load(path), kind):
        name = type(saved).__name__
        raise PersuadeError(f"{path} holds {'an' if name[0] == 'A' else 'a'} {name}, {otherwise}")
    return saved


def added_to(run: Run, scan: Scan, names: Iterable[str]) -> str:
    """Count the rows of a table that was streamed to an output, and say what they gained."""
    if scan.unchosen:
        run.notes.append(f"--where left {scan.unchosen:,} rows with empty cells.")
    run.count(scan.used, scan.dropped)
    if scan.dropped:
        run.notes.append(
            f"{scan.dropped:,} of {scan.rows:,} rows miss a value."
            " They stay, and their new cells are empty."
        )
    return f"Added {', '.join(map(repr, names))} to {counted(scan.used)}"


def number(flag: str, text: str) -> float:
    """Return a number that is part of a flag's value."""
    try:
        return float(text)
    except ValueError:
        raise PersuadeError(f"{flag} takes numbers such as 0.25, but was given {text!r}") from None


def by_name(flag: str, pairs: Sequence[str], key: str, what: str) -> dict[str, float]:
    """Return the numbers of a repeated flag whose values are written NAME=X."""
    numbers = {}
    for pair in pairs:
        name, equals, text = pair.rpartition("=")
        if not equals:
            raise PersuadeError(f"{flag} takes {key}={what.upper()}, but was given {pair!r}")
        if name in numbers:
            raise PersuadeError(f"{flag} names {name!r} twice. Give one {what} for it")
        numbers[name] = number(flag, text)
    return numbers


def check_layout(flag: str, names: list[str], across: str, given: Text, key: Texts) -> None:
    """Refuse flags that describe neither a wide table nor a long one.

    A wide table has several `names` for `flag`. A long one has one, a `key`, and a column `given`
    by the flag `across`, which says whose value each row holds.
    """
    if (given is None) != (not key):
        raise PersuadeError(f"a long table needs both {across} and --key, and a wide one neither")
    if given is not None and len(names) > 1:
        raise PersuadeError(f"with {across}, give {flag} once: the column that has them all")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise PersuadeError(f"{flag} names {repeated[0]!r} twice. Name each column once")
    if given is None and len(names) < 2:
        raise PersuadeError(
            f"this needs at least two {across[2:]}s. Give {flag} once for each, or {across} and"
            f" --key for a table with a row for each {across[2:]} and key"
        )


def budget(eps: Number, group_eps: Texts) -> float | dict[str, float] | None:
    """Return the budget of --eps, or those of --group-eps."""
    if group_eps and eps is not None:
        raise PersuadeError("give --eps or --group-eps, and not both")
    return by_name("--group-eps", group_eps or (), "GROUP", "eps") or eps


def refuse(flags: Mapping[str, object], reason: str) -> None:
    """Raise if any of these flags was given. The keys are their parameters' names."""
    for name, value in flags.items():
        if value is not None and value is not False:
            raise PersuadeError(Setting(name), f" {reason}")

"""`persuade auction`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import typer

import persuade
from persuade.cli import flags
from persuade.cli.flags import Number, Reading, Text, Texts, named, option, required
from persuade.cli.runner import Reporting, Result, Run, report_of
from persuade.errors import PersuadeError

if TYPE_CHECKING:
    from persuade.io.tables.table import Table


@dataclass(frozen=True)
class AuctionColumns:
    """Where a table has its auctions."""

    rate: list[str] = required("COLUMN", "A bidder's true click rates. Give it once for each.")
    bidder: Text = option("COLUMN", "In a long table, whose rate each row holds.")
    key: Texts = option("COLUMN", "In a long table, which auction it is of. Repeatable.")
    weight: Text = flags.WEIGHT

    def read(self, run: Run, table: Table) -> tuple[dict[str, Any], Any]:
        """Return each bidder's rates by name, and the auctions' weights."""
        from persuade.io.tables.long import Pivot, RowKeys

        columns = {"rates": named(self.rate, "probability"), "weight": named(self.weight, "weight")}
        columns |= {"bidder": named(self.bidder, "label"), "auction": named(self.key, "label")}
        cells = flags.read(run, table, **columns)
        if self.bidder is None:
            return cells["rates"], cells["weight"]
        keys, [(name, rates)] = RowKeys(str(table), cells["auction"]), cells["rates"].items()
        wide = Pivot(keys, self.bidder, cells["bidder"], name, rates)
        whole = wide.complete("auctions", table.drop_missing)
        run.notes += wide.notes
        run.count(int(whole.sum()), int((~whole).sum()))
        weights = wide.constant(self.weight, cells["weight"])[whole] if self.weight else None
        return dict(zip(wide.labels, wide.values[whole].T, strict=True)), weights


def auction(
    *,
    tables: list[str] = flags.TABLES,
    columns: AuctionColumns,
    value: Texts = option(
        "[BIDDER=]X", "The value of a click to all, by default 1, or to one. Repeatable."
    ),
    eps: Texts = option(
        "[BIDDER=]X", "The most ECE for all, by default 0, or for one. Repeatable."
    ),
    participation: bool = typer.Option(
        True, help="Whether each bidder's true gain must be at least 0."
    ),
    tol: float = option("X", "The gap to reach, as a share of the bound.", default=0.01),
    confidence: Number = option("X", "Promise the budgets and participation on new auctions."),
    held_out: Text = option("TABLE", "Replay these other auctions, in the same layout."),
    save: Text = option("FILE", "Save the solution, with its log."),
    run: Reporting,
    reading: Reading,
) -> Result:
    """Find the click predictions that earn an auction the most.

    The auction is second-price. Give a column for each bidder, or a long table with a row for each
    bidder and auction. The report's figure solves four more budgets.

    \b
    Example:
      persuade auction clicks.csv --rate shoes --rate books --rate games --eps 0.0001 \\
          --value shoes=1.5 --report auction.html
    """
    from persuade.auction.problem import AuctionLog
    from persuade.auction.search import at_other_budgets

    flags.check_layout("--rate", columns.rate, "--bidder", columns.bidder, columns.key)
    table = reading.table(tables)
    other = None if held_out is None else reading.table([held_out])
    run.claim([*table.paths, *(other.paths if other else ())], {"--save": save})
    later = None if other is None else columns.read(run, other)
    run.notes[:] = [f"{other}: {note}" for note in run.notes]
    rates, weights = columns.read(run, table)
    if later is not None:
        AuctionLog.of(*later, tuple(rates))  # a mistake in it should not wait for the solve
        run.sources["Held-out table"] = str(other)
    values = _by_bidder("--value", value, list(rates), 1.0)
    budgets = _by_bidder("--eps", eps, list(rates), 0.0)
    run.display.step("Solving")
    request = rates, weights, values, budgets, participation, tol
    result = persuade.auction.solve(*request, confidence=confidence)
    replayed = None if later is None else result.evaluate(*later)
    curve = [] if run.report is None else at_other_budgets(result)
    text = repr(result) + ("" if replayed is None else f"\n\nHeld out:\n{replayed!r}")
    data = result.to_dict() | {"held_out": None if replayed is None else replayed.to_dict()}
    return Result(text, data, report_of(result, curve=curve, held_out=replayed), {"--save": result})


def _by_bidder(
    flag: str, given: list[str] | None, bidders: list[str], default: float
) -> list[float]:
    """Return a number for each bidder. One that is not named gets the bare number or `default`."""
    found: dict[str, float] = {}
    for item in given or ():
        name, _, text = item.rpartition("=")
        if name and name not in bidders:
            raise PersuadeError(f"{flag} names {name!r}, but the bidders are {bidders}")
        if name in found:
            raise PersuadeError(f"{flag} is given twice for {name or 'all bidders'}")
        found[name] = flags.number(flag, text)
    return [found.get(name, found.get("", default)) for name in bidders]

"""A prior that is columns of a table."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from persuade.checks import Floats
from persuade.io.tables.column import Kind
from persuade.io.tables.table import Column, Progress, Table
from persuade.model.prior import Prior


@dataclass(frozen=True, eq=False)
class TablePrior:
    r"""A table, and the names of its `probability` column or its `score` and `outcome` columns.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "cases.csv"
    >>> _ = path.write_text("p,n\n10%,3\n50%,1\n")
    >>> prior, rows, dropped = TablePrior(Table(path), probability="p", weight="n").stream()
    >>> prior.weights, rows, dropped
    (array([0.75, 0.25]), 2, 0)
    """

    table: Table
    probability: str | None = None
    score: str | None = None
    outcome: str | None = None
    weight: str | None = None

    @property
    def columns(self) -> dict[str, Column]:
        """The columns to read, by their names in `Prior.from_chunks`."""
        roles: dict[str, tuple[str | None, Kind]] = {
            "probabilities": (self.probability, "probability"),
            "scores": (self.score, "number"),
            "outcomes": (self.outcome, "outcome"),
            "weights": (self.weight, "weight"),
        }
        return {
            role: Column(name, kind) for role, (name, kind) in roles.items() if name is not None
        }

    def stream(self, start: Callable[[], Progress] | None = None) -> tuple[Prior, int, int]:
        """Return the prior, the rows used and the rows dropped, in bounded memory.

        The prior may scan the table again later, for more detail. `start` is called before each
        scan, and returns the function that hears of its progress.
        """
        columns, rows, dropped = self.columns, 0, 0

        def chunks() -> Iterator[dict[str, Floats]]:
            nonlocal rows, dropped
            progress = None if start is None else start()
            for chunk in self.table.chunks(list(columns.values()), progress=progress):
                rows, dropped = rows + len(chunk.values[0]), dropped + chunk.dropped
                yield dict(zip(columns, chunk.values, strict=True))

        prior = Prior.from_chunks(chunks)
        return prior, rows, dropped

    def __str__(self) -> str:
        named = (f"{role} in {column.name!r}" for role, column in self.columns.items())
        return f"{self.table}: {', '.join(named)}"

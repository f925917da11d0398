"""A prior that is columns of a table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from persuade.checks import Floats
from persuade.io.tables.table import Column, Progress, Table
from persuade.io.tables.values import Kind
from persuade.model.cases import Cases, outcome_names
from persuade.model.prior import Prior
from persuade.model.utilities import Preferences

#: For each key of a problem file, the argument of `Cases` or `fit` that it fills, and its values.
_ROLES: dict[str, tuple[str, Kind]] = {
    "probability": ("probabilities", "probability"),
    "probabilities": ("probabilities", "probability"),
    "score": ("scores", "number"),
    "scores": ("scores", "probability"),
    "outcome": ("outcomes", "outcome"),
    "weight": ("weights", "weight"),
    "stake": ("stakes", "number"),
    "group": ("groups", "label"),
    "cluster": ("clusters", "label"),
}


@dataclass(frozen=True, eq=False)
class TablePrior:
    r"""A table, and the `names` of its columns under each key of a problem file.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "cases.csv"
    >>> _ = path.write_text("p,n\n10%,3\n50%,1\n")
    >>> TablePrior(Table(path), {"probability": ["p"], "weight": ["n"]}).stream()
    (<Prior: 2 states from 0.1 to 0.5, mean 0.2>, 2, 0)
    """

    table: Table
    names: Mapping[str, Sequence[str]]

    @property
    def columns(self) -> dict[str, list[Column]]:
        """The columns to read, by the arguments that they fill."""
        roles = _ROLES | {"outcome": ("outcomes", "label")} if "scores" in self.names else _ROLES
        found = {}
        for key, (role, kind) in roles.items():
            if names := self.names.get(key):  # labels are crossed, so a repeat adds nothing
                distinct = dict.fromkeys(names) if kind == "label" else names
                found[role] = [Column(name, kind) for name in distinct]
        return found

    def stream(self, start: Callable[[], Any] = lambda: None) -> tuple[Prior, int, int]:
        """Return the prior, the rows used and the rows dropped, in bounded memory.

        The prior may scan the table again later, for more detail. `start` is called before each
        scan, and returns the function that hears of its progress.
        """
        columns, rows, dropped = self.columns, 0, 0

        def chunks() -> Iterator[dict[str, Floats]]:
            nonlocal rows, dropped
            for chunk in self.table.chunks([one for (one,) in columns.values()], progress=start()):
                rows, dropped = rows + len(chunk.values[0]), dropped + chunk.dropped
                yield dict(zip(columns, chunk.values, strict=True))

        return Prior.from_chunks(chunks), rows, dropped

    def read(self, progress: Progress) -> tuple[dict[str, Any], int, int]:
        """Return the `columns` whole, then the rows used and the rows dropped."""
        wanted = [column for columns in self.columns.values() for column in columns]
        chunk = self.table.read(wanted, progress=progress)
        remaining, found = iter(chunk.values), {}
        for role, columns in self.columns.items():
            taken = [next(remaining) for _ in columns]
            # Several columns make a table, which keeps their headings.
            found[role] = pa.table(taken, [c.name for c in columns]) if len(taken) > 1 else taken[0]
        return found, len(chunk.values[0]), chunk.dropped

    def source(
        self, utilities: Preferences, start: Callable[[], Progress]
    ) -> tuple[Prior | Cases, int, int]:
        """Return what `solve` takes, then both counts of rows. Only a plain prior is streamed."""
        if not any(map(self.names.get, ("probabilities", "scores", "stake", "group"))):
            return self.stream(start)
        columns, rows, dropped = self.read(start())
        if "scores" not in columns:
            return Cases(**columns), rows, dropped
        names = outcome_names(columns["scores"], utilities)
        return Cases.from_scores(**columns, names=names), rows, dropped

    def __str__(self) -> str:
        named = [
            f"{role} in {', '.join(repr(column.name) for column in columns)}"
            for role, columns in self.columns.items()
        ]
        for column, value, negated in self.table.where:
            named.append(f"where {column!r} {'is not' if negated else 'is'} {value!r}")
        return f"{self.table}: {', '.join(named)}"

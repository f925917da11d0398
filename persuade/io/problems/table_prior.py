"""A prior that is columns of a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from persuade.io.tables.table import Column, Progress, Scan, Table, as_arguments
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
    >>> prior = TablePrior(Table(path), {"probability": ["p"], "weight": ["n"]})
    >>> prior.source(prior.scan(), Preferences())
    <Prior: 2 states from 0.1 to 0.5, mean 0.2>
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

    def scan(self, progress: Progress | None = None) -> Scan:
        """Open the table to read the `columns`."""
        return Scan(self.table, chain(*self.columns.values()), progress)

    def source(self, scan: Scan, utilities: Preferences) -> Prior | Cases:
        """Return what `solve` takes. The `utilities` may name the outcomes of rows of scores.

        Only a plain prior is streamed. It may scan the table again later, for more detail.
        """
        roles = self.columns
        if not any(map(self.names.get, ("probabilities", "scores", "stake", "group"))):
            return Prior.from_chunks(lambda: (as_arguments(roles, x) for x, *_ in scan.batches()))
        given = as_arguments(roles, scan.read())
        if "scores" not in given:
            return Cases(**given)
        return Cases.from_scores(**given, names=outcome_names(given["scores"], utilities))

    def __str__(self) -> str:
        named = [
            f"{role} in {', '.join(repr(column.name) for column in columns)}"
            for role, columns in self.columns.items()
        ]
        for column, value, negated in self.table.where:
            named.append(f"where {column!r} {'is not' if negated else 'is'} {value!r}")
        return f"{self.table}: {', '.join(named)}"

"""A predictor applied to a table's rows, and its rule as a table."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from persuade.errors import PersuadeError, Setting
from persuade.io.tables.extend import TextStyle, Written, add_columns
from persuade.io.tables.table import Column, Table
from persuade.model.draws import LEAST_SEEDED_BATCH
from persuade.model.evaluation import MixCount
from persuade.model.predictor import Predictor

#: Columns by the argument of `Predictor.signals` that they fill.
Roles = Mapping[str, Sequence[Column]]
#: A float as programs write it: 7.0 from pandas, 7,5 in Europe, 1.23457E+11 from a spreadsheet.
_FLOAT = r"^[+-]?\d+([.,]\d+([eE][+-]?\d+)?|[eE][+-]\d+)$"


def add_predictions(
    predictor: Predictor,
    table: Table,
    roles: Roles,
    added: dict[str, type],
    output: str,
    seed: int,
    progress: Any,
) -> tuple[Written, Any]:
    """Stream a table to `output`, with its predictions and then any actions as the `added` columns.

    Return the counts of rows, and any shift from the mix of scores that was fitted.
    """
    # Without keys, each lottery takes the next random number: where chunks end cannot matter.
    rng = seed if "keys" in roles else np.random.default_rng(seed)
    actions, mix = np.array(predictor.actions, dtype=object), MixCount(predictor)
    published = [*predictor.predictions.reshape(len(actions), -1).T, actions][: len(added)]

    def compute(*values: Any) -> list[Any]:
        rest = iter(values)
        given = {role: as_argument({x.name: next(rest) for x in roles[role]}) for role in roles}
        keys = _no_floats(given.pop("keys"), roles["keys"][0].name) if "keys" in roles else None
        signals = predictor.signals(rng=rng, keys=keys, **given)
        mix.add(predictor.form.read(**given), np.ones(len(signals)))
        return [column[signals] for column in published]

    sources = list(chain(*roles.values()))
    written = add_columns(table, sources, compute, added, output, progress=progress)
    return written, mix.shift(mix.total)


def as_argument(columns: dict[str, Any]) -> Any:
    """Return the only column, or a table of several with their headings."""
    return next(iter(columns.values())) if len(columns) == 1 else pa.table(columns)


def require_large(table: Table, roles: Roles) -> None:
    """Raise if a table is so small that one seed, used for each like it, would break the budget."""
    sizes = (len(chunk.values[0]) for chunk in table.chunks(list(chain(*roles.values()))))
    if not any(rows >= LEAST_SEEDED_BATCH for rows in accumulate(sizes)):
        seed, key = Setting("seed"), Setting("key")
        harm = f"on under {LEAST_SEEDED_BATCH:,} rows would break this randomised rule's budget"
        cause = seed, f" gives the same draws in every run, which {harm}"
        raise PersuadeError(*cause, ". Add ", key, ", a column of ids, or leave out ", seed)


def _no_floats(keys: Any, column: str) -> Any:
    """Return a column's keys, unless one is a float. As text, 7.0 would not be the key 7."""
    text = pa.array(keys, pa.large_string())
    if len(floats := text.filter(pc.match_substring_regex(text, _FLOAT))):
        raise PersuadeError(
            f"the key {floats[0].as_py()!r:.80} in {column!r} is a float, which may have lost"
            " digits or changed its spelling. Save the keys as integers, or as other text"
        )
    return text


def as_csv(columns: dict[str, list[Any]]) -> bytes:
    """Return a rule's columns as a file, in which no name can be a spreadsheet's formula."""
    batch = pa.record_batch(columns)
    style = TextStyle(",", decimal_comma=False, bom=False, from_text=False)
    return b"".join(style.text(batch.schema, [batch], added=len(columns)))

"""`persuade apply`."""

from __future__ import annotations

import secrets
from typing import TYPE_CHECKING, Annotated, Any

import persuade
from persuade.cli.flags import Reading, Tables, added_to, argument, option
from persuade.cli.runner import Result, Run
from persuade.errors import PersuadeError
from persuade.tolerances import MAX_DECIMALS

if TYPE_CHECKING:
    from persuade.checks import Floats

_FRAGILE = (
    "Predictions are written in full, because one may lie a hair inside a threshold. A spreadsheet"
    " rounds them, which can change the agent's action. If one will, solve again with --decimals."
)


def apply(
    *,
    path: Annotated[str, argument("PREDICTOR", "A saved predictor or solution.")],
    tables: Tables,
    column: Annotated[
        str, option("COLUMN", "Scores, if the prior was learnt from scores. Else probabilities.")
    ],
    output: Annotated[str, option("FILE", "The table to write: .csv, .tsv, .gz or .parquet.")],
    seed: Annotated[
        int | None, option("N", "Fixes the random draws. By default a new one is shown.", min=0)
    ] = None,
    name: Annotated[str, option("NAME", "The name of the new column.")] = "prediction",
    action_name: Annotated[
        str | None, option("NAME", "Also add the agent's action, in a column of this name.")
    ] = None,
    run: Run,
    reading: Reading,
) -> Result:
    """Add a saved predictor's predictions to a table.

    Every other column and the order of the rows are kept. The table is streamed, so it may be
    larger than memory. With --drop-missing, a row without a value stays, with no prediction.

    \b
    Example:
      persuade init judge.toml
      persuade solve judge.toml --decimals 2 --save-predictor judge.json
      persuade apply judge.json forecasts.csv --column forecast --output published.csv --seed 1
    """
    import numpy as np

    from persuade.io.tables.extend import add_columns
    from persuade.io.tables.table import PARQUET_SUFFIXES, Column

    table, predictor = reading.table(tables), _predictor(path)
    run.claim([path, *table.paths], {"--output": output})
    added: dict[str, type] = {name: float}
    if action_name is not None:
        if not any(predictor.actions):
            raise PersuadeError(f"{path} describes no agent, so --action-name has nothing to add")
        if action_name == name:
            raise PersuadeError(f"--name and --action-name are both {name!r}")
        added[action_name] = str
    # A fixed default would give the first row of every small batch the same luck.
    seed = secrets.randbelow(10**9) if seed is None else seed
    rng, actions = np.random.default_rng(seed), np.array(predictor.actions, dtype=object)

    def compute(x: Floats) -> list[Any]:
        # One random number for each lottery, in row order: where chunks end cannot matter.
        signals = predictor.rule.draw(x, rng)
        return [values[signals] for values in (predictor.predictions, actions)[: len(added)]]

    source = Column(column, "number" if predictor.takes_scores else "probability")
    progress = run.display.step("Predicting")
    written = add_columns(table, [source], compute, added, output, progress=progress)
    text = f"{added_to(run, written, added)}, with seed {seed}."
    in_text = not output.lower().endswith(PARQUET_SUFFIXES)
    if in_text and any(round(q, MAX_DECIMALS) != q for q in predictor.predictions.tolist()):
        run.notes.append(_FRAGILE)
    return Result(text, {"output": output, "columns": list(added), "seed": seed})


def _predictor(path: str) -> persuade.Predictor:
    saved = persuade.load(path)
    predictor = saved.predictor if isinstance(saved, persuade.Solution) else saved
    if not isinstance(predictor, persuade.Predictor):
        raise PersuadeError(
            f"{path} holds a recalibrator. Use it with `persuade recalibrate --recalibrator`"
        )
    return predictor

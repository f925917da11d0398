"""Solutions, predictors, recalibrators and monitors as versioned JSON."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

import persuade
from persuade.errors import PersuadeError
from persuade.io.atomic import PathLike, atomic_output
from persuade.io.saved.predictors import SavedPredictor
from persuade.io.saved.solutions import SavedSolution
from persuade.model.predictor import Predictor
from persuade.model.problem import Problem
from persuade.model.solution import Solution

FORMAT = "persuasive-calibration"
#: The newest version that is read. A file is written in the earliest version that can hold it.
VERSION = 3
MAX_BYTES = 250_000_000
MAX_SAVED_STATES = 4_000_000
_OF_CASES = "case-"


def save(obj: Any, path: PathLike) -> None:
    """Write a solution, a predictor, a fitted recalibrator or a monitor to a JSON file.

    The file appears whole or not at all, and `load` gives back every number exactly. A solution
    holds its whole prior. To ship only the predictor, save ``solution.predictor``.

    Parameters
    ----------
    obj : Solution, AuctionSolution, Predictor, recalibrator or Monitor
    path : str or path-like
        A file that is there already is replaced.

    Raises
    ------
    PersuadeError
        If `obj` cannot be saved or the file cannot be written. An earlier file stays whole.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "predictor.json"
    >>> save(Predictor.from_kernel([0, 1], [0.1, 0.8], [[1, 0], [0, 1]]), path)
    >>> load(path).predict([1, 0])
    array([0.8, 0.1])
    """
    kind, _, record_type = next((x for x in _kinds() if type(obj) is x[1]), ("", None, None))
    if record_type is None:
        raise PersuadeError(
            "save takes a Solution, a Predictor, a recalibrator or a Monitor, then a path, "
            f"but was given a {type(obj).__name__} first"
        )
    name = _name(path)
    try:
        if isinstance(obj, Solution):
            _require_few_states(obj.problem)
        record = record_type.of(obj)
        record.build()  # never write what load would refuse
        version = max(record.least_version(), 2 if _uses_a_rounded_cell(obj) else 1)
        header = {"format": FORMAT, "version": version, "kind": _laid_out(kind, record)}
        text = _text(header | record.model_dump(exclude_unset=True))
        _require_size(len(text) + 1)
    except (ValidationError, PersuadeError) as error:
        raise PersuadeError(f"cannot save {name}: {_cause(error)}") from None
    with atomic_output(name) as draft:
        draft.write_bytes(f"{text}\n".encode())


def load(path: PathLike) -> Any:
    """Read a file that `save` wrote. Nothing in it is run.

    A solution's figures come back as the file states them. Check them with `persuade.verify`.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    Solution, AuctionSolution, Predictor, recalibrator or Monitor

    Raises
    ------
    PersuadeError
        If the file is unreadable, damaged, of another kind or from a newer release.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "next.json"
    >>> _ = path.write_text('{"format": "persuasive-calibration", "version": 99}')
    >>> load(path)
    Traceback (most recent call last):
    persuade.errors.PersuadeError: cannot load ...: it has version 99 of the format, ...
    """
    name = _name(path)
    try:
        version, kind, cls, record_type = _header(document := _read(name))
    except PersuadeError as error:
        raise PersuadeError(f"cannot load {name}: {error}") from None
    try:
        record = record_type.model_validate(document)
        if (found := _laid_out(kind.removeprefix(_OF_CASES), record)) != kind:
            raise PersuadeError(f"its kind is {kind!r}, but it has the fields of a {found}")
        if (needed := record.least_version()) > version:
            raise PersuadeError(f"it says version {version}, but has fields of version {needed}")
        obj = record.build()
        # A worst case has a solution's fields, and its class checks that they suit one.
        return obj if type(obj) is cls else cls(**vars(obj))
    except (ValidationError, PersuadeError) as error:
        raise PersuadeError(f"cannot load {name}: it is damaged: {_cause(error)}") from None


def _kinds() -> Iterator[tuple[str, type, Any]]:
    """Yield each kind's name, class and record. A predictor does not wait for the last ones."""
    yield "predictor", Predictor, SavedPredictor
    yield "solution", Solution, SavedSolution
    from persuade.io.saved import recalibrators

    yield from recalibrators.KINDS
    yield "worst-case", persuade.auditing.WorstCase, SavedSolution
    from persuade.io.saved import monitors

    yield "monitor", persuade.Monitor, monitors.SavedMonitor
    from persuade.io.saved import auctions

    yield "auction", persuade.auction.AuctionSolution, auctions.SavedAuction


def _laid_out(kind: str, record: Any) -> str:
    """Return the kind as a header has it, which marks the layout for cases."""
    return _OF_CASES + kind if getattr(record, "of_cases", False) else kind


def _name(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise PersuadeError(f"path must be the name of a file, but is {path!r:.80}")
    return os.fsdecode(path)


def _uses_a_rounded_cell(obj: Any) -> bool:
    """Return whether a solution predicts in a cell of which its margin leaves just one point.

    0.55 is 0.05 from both 0.5 and 0.6, but not in floats. A reader of version 1 may take such a
    cell to be empty, and would call the file damaged.
    """
    if not isinstance(obj, Solution) or not obj.problem.margin or obj.problem.cases is not None:
        return False
    used = obj.problem.cells.select(obj.cell_indices)
    return used.agent is not None and used.allowed is None and bool((used.lo == used.hi).any())


def _require_few_states(problem: Problem) -> None:
    """Refuse at once a solution that is too large to write."""
    count = (problem.states.means if problem.cases is None else problem.cases.probabilities).size
    if count > MAX_SAVED_STATES:
        limit = f"the limit is {MAX_SAVED_STATES:,}. Save solution.predictor, which is small"
        raise PersuadeError(f"its prior has {count:,} states, and {limit}")


def _require_size(size: int) -> None:
    if size > MAX_BYTES:
        raise PersuadeError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB")


def _read(name: str) -> Any:
    try:
        with open(name, "rb") as file:
            _require_size(len(content := file.read(MAX_BYTES + 1)))
    except OSError as error:
        raise PersuadeError(error.strerror or str(error)) from None
    if not content.strip():
        raise PersuadeError("it is empty")
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise PersuadeError(f"it is damaged, or is not JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key {key!r:.40} twice")
    return members


def _header(document: Any) -> tuple[int, str, type, Any]:
    """Take the header out of a document, and return its version, kind, class and record."""
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise PersuadeError(f'persuade.save did not write it: it lacks "format": "{FORMAT}"')
    version, kind = document.pop("version", None), document.pop("kind", None)
    if type(version) is not int or version < 1:
        raise PersuadeError(f"it is damaged: its version must be 1, 2, ..., not {version!r:.40}")
    if version > VERSION:
        newest = f"this release reads up to {VERSION}. Upgrade {FORMAT}"
        raise PersuadeError(f"it has version {version} of the format, and {newest}")
    for known, cls, record_type in _kinds():
        if kind in (known, _OF_CASES + known):
            return version, kind, cls, record_type
    raise PersuadeError(f"it is damaged, or from a newer release: its kind is {kind!r:.40}")


def _cause(error: ValidationError | PersuadeError) -> str:
    """Say what is wrong, and where."""
    if isinstance(error, PersuadeError):
        return str(error)
    first = error.errors()[0]
    place = "".join(f"[{key}]" if isinstance(key, int) else f".{key:.40}" for key in first["loc"])
    fault = {
        "missing": "it is missing",
        "extra_forbidden": "there is no such field",
        "model_type": "it must be an object",
    }.get(first["type"], first["msg"].removeprefix("Value error, "))
    return f"{place[1:]}: {fault[0].lower()}{fault[1:]:.200}"


def _text(value: Any, indent: str = "") -> str:
    """Return JSON with a line for each member, and each list of numbers on one line."""
    inner = indent + "  "
    if isinstance(value, dict):
        lines = [f"{inner}{json.dumps(key)}: {_text(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _text(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, allow_nan=False)

"""A file is written in the earliest version that can hold it."""

import json
from types import SimpleNamespace
from typing import Annotated, ClassVar

import pytest

from persuade import PersuadeError, Predictor, load, save
from persuade.io.saved import files
from persuade.io.saved.predictors import SavedPredictor
from persuade.io.saved.records import Record, Since


class Part(Record):
    old: int
    new: Annotated[bool, Since(2)] = False


class NewPart(Record):
    since: ClassVar[int] = 2


class Whole(Record):
    parts: list[Part | NewPart]


def test_a_new_field_is_written_only_when_it_is_set():
    things = [SimpleNamespace(old=1, new=new) for new in (False, True)]
    plain, marked = Whole(parts=[Part.of(things[0])]), Whole(parts=list(map(Part.of, things)))
    assert (plain.least_version(), marked.least_version()) == (1, 2)
    assert marked.model_dump(exclude_unset=True) == {"parts": [{"old": 1}, {"old": 1, "new": True}]}
    assert Whole(parts=[NewPart()]).least_version() == 2


def test_the_header_has_the_version_that_the_record_needs(tmp_path, monkeypatch):
    class Later(SavedPredictor):
        note: Annotated[str, Since(2)] = ""

    monkeypatch.setattr(Predictor, "note", "", raising=False)
    monkeypatch.setattr(files, "SavedPredictor", Later)
    monkeypatch.setattr(files, "VERSION", 2)
    save(Predictor.from_kernel([0, 1], [0.5], [[1], [1]]), path := tmp_path / "file.json")
    document = json.loads(path.read_text())
    assert (document["version"], "note" in document) == (1, False)
    path.write_text(json.dumps(document | {"note": "x", "version": 2}))
    assert load(path).predictions.tolist() == [0.5]
    path.write_text(json.dumps(document | {"note": "x"}))
    with pytest.raises(PersuadeError, match="says version 1, but has fields of version 2"):
        load(path)

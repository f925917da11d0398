"""The files in version2/ and version3/ are kept for good: every release must read them alike.

The outputs beside each folder are what its objects gave for the inputs below, before being saved.
"""

import json
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import persuade
from persuade.auction import AuctionSolution
from persuade.io.saved import files, solutions
from persuade.io.saved.records import Record
from persuade.regression import Gaussian, GroupRecalibrator

HERE = Path(__file__).parent
FILES = sorted((HERE / "version2").glob("*.json"))
LATER_FILES = sorted((HERE / "version3").glob("*.json"))
OUTPUTS = {each: json.loads((HERE / f"version{each}_outputs.json").read_text()) for each in (2, 3)}
RECORDS = {kind: record for kind, _, record in files._kinds()}
CERTIFICATES = (
    solutions.SavedCertificate,
    solutions.SavedCaseCertificate,
    solutions.SavedMonotone,
    solutions.SavedGroupCertificates,
)

X = np.arange(1, 24, 2) / 24
#: Keyed draws are fixed by a documented hash, whereas NumPy may change its random streams.
DRAWS = {"rng": 7, "keys": np.arange(len(X))}


def outputs(thing):
    """Return what a saved object gives for new inputs, and the main figures that it states."""
    if isinstance(thing, persuade.Solution):
        return outputs(thing.predictor) | {"value": thing.value, "ece": thing.ece}
    if isinstance(thing, persuade.Predictor):
        cases = new_cases(thing.form)
        return {"predictions": thing.predict(**cases, **DRAWS), "chances": thing.kernel(**cases)}
    if isinstance(thing, AuctionSolution):
        rates = np.column_stack([np.roll(X, 5 * at) for at in range(len(thing.bidders))])
        return {"predictions": thing.predict(rates, **DRAWS), "revenue": thing.revenue}
    if isinstance(thing, persuade.Monitor):
        before = [thing.rows, thing.evidence, thing.alarm or 0]
        dates = np.datetime64("2030-01-01") + np.arange(len(X))
        given = {"times": dates, "clusters": dates} if thing.state.clustered else {}
        thing.update(X < 0.4, X, **given)
        return {"before": before, "after": [thing.rows, thing.evidence, thing.alarm or 0]}
    if isinstance(thing, persuade.Recalibrator):
        return {"probabilities": thing.transform(X)}
    by = {"by": np.resize(["a", "b"], len(X))} if isinstance(thing, GroupRecalibrator) else {}
    forecast = thing.transform(Gaussian(4 * X, std=1), **by)
    return {"levels": forecast.cdf(1.5), "quantiles": forecast.quantile(0.05)}


def new_cases(form):
    rows = np.column_stack([np.roll(X, 5 * at) ** 2 for at in range(form.outcome_count)])
    cases = {"x": X if form.scalar else rows / rows.sum(axis=1, keepdims=True)}
    if form.stake_columns:
        cases["stakes"] = np.resize([1, 8, 2, 5, 3], (len(X), form.stake_columns))
    if form.group_names:
        cases["groups"] = np.resize(np.array(form.group_names, object), len(X))
    return cases


def record_of(path):
    document = json.loads(path.read_text())
    del document["format"], document["version"]
    return RECORDS[document.pop("kind").removeprefix("case-")].model_validate(document)


def field_name(record, name):
    """Name a field by the class that declares it, so that subclasses share it."""
    owners = (each for each in reversed(record.__mro__) if issubclass(each, Record))
    return next(f"{each.__name__}.{name}" for each in owners if name in each.model_fields)


def fields_of(annotation):
    """Yield the name of each field that a value of this type can hold in version 2."""
    if isinstance(annotation, type) and issubclass(annotation, Record) and annotation.since <= 2:
        for name, field in annotation.model_fields.items():
            if annotation._added().get(name, 1) > 2:
                continue
            yield field_name(annotation, name)
            yield from fields_of(field.annotation)
    for argument in get_args(annotation):
        yield from fields_of(argument)


def fields_used(value):
    """Yield the name of each field within a value that is not null or empty."""
    if isinstance(value, Record):
        for name, part in value:
            if name not in value.model_fields_set:
                continue
            if part is not None and not (isinstance(part, list | np.ndarray) and not len(part)):
                yield field_name(type(value), name)
                yield from fields_used(part)
    elif isinstance(value, list):
        for part in value:
            yield from fields_used(part)


@pytest.mark.parametrize("path", FILES + LATER_FILES, ids=lambda path: path.stem)
def test_a_file_loads_whole_predicts_the_same_and_verifies(path, tmp_path):
    document, thing = json.loads(path.read_text()), persuade.load(path)
    assert path.parent.name == f"version{document['version']}"
    persuade.save(thing, tmp_path / "again.json")
    # The first's predictor now leaves the payoffs out, and a monitor its last rows.
    if path.stem in ("case-solution-stakes-by-action", "monitor", "monitor-alarm"):
        thing = persuade.load(tmp_path / "again.json")
    else:
        assert json.loads((tmp_path / "again.json").read_text()) == document

    found, expected = outputs(thing), OUTPUTS[document["version"]][path.stem]
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-12, err_msg=name)

    if isinstance(thing, persuade.Solution | AuctionSolution):
        check = persuade.verify(thing, tol=thing.tol)
        assert check.ok, check


def test_a_worst_case_keeps_the_temperature_of_an_earlier_release():
    problem = persuade.load(HERE / "version2" / "case-solution-outcomes-from-scores.json").problem
    worst = persuade.worst_case(problem.prior, problem.utilities, 0.05)
    assert np.array_equal(worst.problem.prior.probabilities, problem.prior.probabilities)


def test_no_kind_lacks_a_file():
    kinds = {json.loads(path.read_text())["kind"] for path in FILES}
    # Version 2 added nothing to a bare predictor, so one is still written in version 1.
    assert kinds == {*RECORDS, "case-predictor", "case-solution", "case-worst-case"} - {"predictor"}
    assert {path.stem for path in FILES} == OUTPUTS[2].keys()


def test_every_field_is_used_in_some_kept_file():
    kept = [*FILES, *(HERE / "version1").glob("*.json")]
    used = {field for path in kept for field in fields_used(record_of(path))}
    records = *RECORDS.values(), *CERTIFICATES
    assert used == {field for record in records for field in fields_of(record)}


@pytest.mark.parametrize(("thresholds", "version"), [([0.5, 0.6], 2), ([0.5, 0.7], 1)])
def test_a_cell_that_version_1_lost_to_rounding_needs_version_2(thresholds, version, tmp_path):
    agent = persuade.Utilities.from_thresholds(thresholds, [0, 1, 0])
    persuade.save(persuade.solve([0.55], agent, 0.1, margin=0.05), path := tmp_path / "s.json")
    assert json.loads(path.read_text())["version"] == version
    assert persuade.verify(persuade.load(path)).optimal

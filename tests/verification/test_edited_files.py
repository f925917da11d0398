"""Edit each field of each kind of saved file: whatever is still claimed must be true."""

import json
import math
import re
from functools import reduce
from operator import getitem
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import persuade
from persuade import IndirectUtility, PersuadeError, Population, Prior, Utilities, solve, verify
from persuade.cli.runner import Reporting
from persuade.cli.serving import verify as verify_command
from persuade.model.options import options_of
from persuade.report.page import page_of

TESTS = Path(__file__).parents[1]
JUDGE, COURT = Utilities.from_thresholds([0.5], [0, 1], ["acquit", "convict"]), {0: 0.7, 1: 0.3}
THREE = Utilities([[1, 0], [0.7, 0.7], [0, 1]], [0, 0.4, 1])
STATES = {0.1: 3, 0.35: 2, 0.9: 1}
LIMITS = {"margin": 0.02, "decimals": 2, "min_agent_value": 0.7, "max_action_rates": {"2": 0.3}}
SOLUTIONS = {
    "thresholds": lambda: solve(COURT, JUDGE, 0.05),
    "limits": lambda: solve(STATES, THREE, 0.05, among_optima="worst_for_agent", **LIMITS),
    "population": lambda: solve(
        STATES, Population([THREE, JUDGE]), 0.1, math.inf, predictions=[0.1, 0.35, 0.55, 0.8]
    ),
    "indirect": lambda: solve(STATES, IndirectUtility([0, 1, 0.5], [0.1, 0.5, 0.9]), 0.05, 2),
    "ranges": lambda: persuade.load(TESTS / "io/version1/solution-population.json"),
    "guarantee": lambda: persuade.load(TESTS / "io/version1/solution.json"),
    "worst case": lambda: persuade.worst_case(STATES, THREE, 0.02, min_resolution=0.8),
}
WORDS = {
    "kind": ["solution", "worst-case", "predictor"],
    "method": ["grid", "direct"],
    "among_optima": ["best_for_agent", "any", "least_ece"],
    "takes": ["scores", "probabilities"],
    "form": ["payoffs", "indirect"],
}


def document_of(thing, folder):
    persuade.save(thing, folder / "file.json")
    return json.loads((folder / "file.json").read_text())


def leaves(node, place=()):
    """Yield the place of each value, taking the first and the last entry of each list."""
    if isinstance(node, dict):
        for key, child in node.items():
            yield from leaves(child, (*place, key))
    elif isinstance(node, list) and node:
        for index in sorted({0, len(node) - 1}):
            yield from leaves(node[index], (*place, index))
    else:
        yield place


def edits(document):
    """Yield each place with a document in which only that has changed."""
    text = json.dumps(document)
    for place in leaves(document):
        old = reduce(getitem, place, document)
        if isinstance(old, str):
            others = WORDS.get(place[-1], [1.0 if old == "inf" else "other"])
        elif isinstance(old, float):
            others = [old - 0.03 * abs(old), old + 0.1]
        else:
            others = [old + 1, old - 1] if isinstance(old, int) else [1, [0.5]]
        for new in others:
            if new != old:
                edited = json.loads(text)
                reduce(getitem, place[:-1], edited)[place[-1]] = new
                yield place, edited


def verified(document, folder, tol=None):
    """Return the command's result on a document, or None if it is refused."""
    (path := folder / "file.json").unlink(missing_ok=True)  # to overwrite it waits for the disk
    path.write_text(json.dumps(document))
    try:
        return verify_command(path=str(path), tol=tol, run=Reporting())
    except PersuadeError:
        return None


def page_in(result):
    """Return a command's page before it is drawn, since drawing each would take minutes."""
    with mock.patch("persuade.write_report", lambda found, _, **given: page_of(found, **given)):
        return result.report(None)


def words_of(result, page=None):
    page = page or page_in(result)
    titles = [figure.title for figure in page.figures]
    return " ".join([result.text, page.lead, *page.conclusion, *titles, str(page.highlights)])


def recount(document):
    """Return both parties' values and the ECE, by plain arithmetic on the file's own numbers."""
    problem, predictor = document["problem"], document["predictor"]
    prior, rule, q = problem["prior"], predictor["rule"], np.array(predictor["predictions"])
    inputs = prior["states"] if prior["score_edges"] is None else [-math.inf, *prior["score_edges"]]
    joint = np.zeros((len(q), 2))
    for x, p, weight in zip(inputs, prior["states"], prior["weights"], strict=True):
        i = sum(edge <= x for edge in rule["edges"])
        joint[rule["choices"][i]] += weight * np.outer(rule["shares"][i], [1 - p, p])
    utilities, value, agent_value = problem["utilities"], 0, 0
    members = utilities.get("members", [utilities])
    for member, share in zip(members, utilities.get("shares", [1]), strict=True):
        if member["form"] == "indirect":
            agent, taken = np.nan, np.abs(q[:, None] - member["predictions"]).argmin(axis=1)
        else:
            steps = [[0, 0], *([-c, 1 - c] for c in member.get("thresholds", []))]
            table = np.array(member.get("agent", np.cumsum(steps, axis=0)))
            taken = (np.column_stack([1 - q, q]) @ table.T).argmax(axis=1)
            agent = table[taken]
        value += share * (joint * np.array(member["principal"])[taken]).sum()
        agent_value += share * (joint * agent).sum()
    masses, norm = joint.sum(axis=1), float(problem["norm"])
    errors = np.abs(q - joint[:, 1] / masses)
    ece = errors.max() if norm == math.inf else (masses @ errors**norm) ** (1 / norm)
    return value, agent_value, ece


def optimum_of(kind, problem):
    """Solve a problem afresh, as a user would who had been told only its terms."""
    request = problem.prior, problem.utilities, problem.eps, problem.norm
    if kind == "worst-case":
        return persuade.worst_case(*request, problem.min_resolution)
    if problem.min_resolution:
        return persuade.design.solve.solve_problem(problem)
    names = "margin", "decimals", "predictions", "min_agent_value"
    limits = {name: getattr(problem, name) for name in names}
    return solve(*request, max_action_rates=dict(problem.max_action_rates), **limits)


def assert_true(document, result, folder, optima):
    """Compare what the command claims with a recount, and with the optimum of the problem."""
    data, page = result.data, page_in(result)
    value, agent_value, ece = recount(document)
    assert (data["value"], data["ece"]) == pytest.approx((value, ece), abs=1e-9)
    assert data["agent_value"] is None or data["agent_value"] == pytest.approx(agent_value)
    assert ece <= data["eps"] + 2e-7  # the step off a threshold, for float32
    if (key := json.dumps([document["kind"], document["problem"]])) not in optima:
        optima[key] = optimum_of(document["kind"], persuade.load(folder / "file.json").problem)
    best = optima[key]
    if document["kind"] == "worst-case":
        assert data["agent_value"] - data["proved_gap"] <= best.agent_value + 1e-7
    assert value - 1e-7 <= best.value <= value + data["proved_gap"] + 1e-7
    if re.search(r"is optimal|does better|and no less", words_of(result, page)):
        assert best.value <= value + 1e-7
    else:
        assert result.text.startswith("Not shown to be optimal")
        assert page.lead.startswith("Not shown to be optimal")


def documented_fields():
    """Return the documented fields of a saved solution, each with how it is treated."""
    page = (TESTS.parent / "docs/verification.md").read_text(encoding="utf-8")
    table = page.split("## Every field of a saved file")[1].split("\n## ")[0]
    rows = [line.split("|")[1:3] for line in table.splitlines() if line.startswith("| `")]
    return {name: how.strip() for names, how in rows for name in re.findall("`(.*?)`", names)}


@pytest.mark.filterwarnings("ignore::persuade.PersuadeWarning")
@pytest.mark.parametrize("name", SOLUTIONS)
def test_every_claim_that_survives_an_edit_is_true(name, tmp_path):
    document, fields = document_of(SOLUTIONS[name](), tmp_path), documented_fields()
    original, optima = verified(document, tmp_path), {}
    assert original.data["optimal"]
    assert_true(document, original, tmp_path, optima)
    unchecked = {field for field, how in fields.items() if how.startswith("not checked")}
    assert unchecked == {*original.data["unchecked"], "guarantee"}
    caught, said = set(), page_in(original)
    for place, edited in edits(document):
        field = place[0] if place[0] in fields else ".".join(place[:2])
        assert field in fields
        result = verified(edited, tmp_path)
        if result is None or result.status:
            caught.add(field)
            assert result is None or not re.search("is optimal|does better", words_of(result))
        elif field in {*unchecked, "cells"}:
            page = page_in(result)
            assert (page.conclusion, page.highlights) == (said.conclusion, said.highlights)
            changed = page.settings.items() - said.settings.items()
            assert all(label.endswith("(not checked)") for label, _ in changed)
        else:
            assert_true(edited, result, tmp_path, optima)
    assert caught >= {"value", "ece", "upper_bound", "calibrated", "miscalibration"}


@pytest.mark.parametrize(
    "name", ["predictor", *(f"{k}-recalibrator" for k in ("average", "distribution", "threshold"))]
)
def test_nothing_is_vouched_for_in_a_file_with_no_certificate(name, tmp_path):
    document = json.loads((TESTS / f"io/version1/{name}.json").read_text())
    for _, edited in [((), document), *edits(document)]:
        assert verified(edited, tmp_path) is None


def test_false_cells_do_not_change_what_is_measured(tmp_path):
    document = document_of(solve(COURT, JUDGE, 0.05), tmp_path)
    (tmp_path / "file.json").write_text(json.dumps(document | {"cells": [1, 1]}))
    guilty = [0] * 70 + [1] * 30
    held_out = persuade.load(tmp_path / "file.json").evaluate(guilty, guilty)
    assert held_out.value == pytest.approx(0.7)


def test_a_solution_is_not_a_worst_case(tmp_path):
    opposed = Utilities(THREE.agent, -THREE.agent)
    others = {key: x for key, x in LIMITS.items() if key not in options_of("worst_case")}
    milder = [solve(STATES, opposed, 0.1, **{key: value}) for key, value in others.items()]
    for solution in [solve(COURT, JUDGE, 0.05), *milder]:
        document = document_of(solution, tmp_path) | {"kind": "worst-case"}
        (tmp_path / "file.json").write_text(json.dumps(document))
        with pytest.raises(PersuadeError, match=r"damaged: .*a worst case"):
            persuade.load(tmp_path / "file.json")


@pytest.mark.parametrize(
    ("changes", "scale"), [({"tol": 0.5}, 1.0), ({"method": "grid"}, 1e9), ({"tol": 1e300}, 1.0)]
)
def test_a_file_cannot_talk_its_gap_away(changes, scale, tmp_path):
    document = document_of(solve(COURT, JUDGE, 0), tmp_path) | {"upper_bound": 1} | changes
    document["problem"]["eps"], document["certificate"]["scale"] = 0.15, scale
    result = verified(document, tmp_path)
    assert not re.search("is optimal|does better|structure holds", words_of(result))
    printout = str(persuade.load(tmp_path / "file.json"))
    assert printout.startswith("Not shown to be optimal: another predictor could get up to 0.4")
    assert "value 0.6," in printout
    assert result.status == (scale > 1)
    assert verified(document, tmp_path, tol=0.1).status == 1


@pytest.mark.parametrize("offset", [1e9, 1e15, 1e18, -1e18])
def test_huge_prices_cannot_round_the_gap_away(offset, tmp_path):
    document = document_of(solve(COURT, JUDGE, 0), tmp_path)
    document["problem"]["eps"] = 1e-7
    document["certificate"]["prices"] = [p + offset for p in document["certificate"]["prices"]]
    data = verified(document, tmp_path).data
    assert not data["optimal"]
    assert data["proved_gap"] >= 2e-7


def test_a_ruinous_action_does_not_make_a_gap_look_small():
    utilities = Utilities.from_thresholds([0.5, 0.99], [0, 1, -1e18])
    assert verify(solve(Prior(COURT), utilities, 0.05)).stake == pytest.approx(1)

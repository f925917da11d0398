"""A file's labels are text and Python's may be numbers, yet both give the same answers."""

import numpy as np
import pandas as pd
import pytest

import persuade

AGENT = persuade.Utilities.from_thresholds([0.5], [0, 1])


def test_numbered_clusters_give_the_librarys_figures(run):
    rng = np.random.default_rng(0)
    a, b = rng.integers(1, 10, (2, 400)) / 10
    y, day = (rng.random(400) < a).astype(int), rng.integers(0, 40, 400)
    pd.DataFrame({"a": a, "b": b, "y": y, "day": day}).to_csv("rows.csv", index=False)
    flags = "rows.csv --outcome y --cluster day --forecast a"
    audited = persuade.audit(y, a, clusters=day, simulations=99).to_dict()
    assert run.json(f"audit {flags} --simulations 99")["comparisons"] == audited["comparisons"]
    compared = persuade.compare(y, {"a": a, "b": b}, clusters=day).to_dict()
    assert run.json(f"compare {flags} --forecast b")["pairs"] == compared["pairs"]


@pytest.mark.parametrize("known", [[9, 10], [9.0, 10.0], [False, True]])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_rule_from_python_knows_its_groups_in_a_file(run, known, kind):
    cases = persuade.Cases([0.45, 0.45], groups=known)
    persuade.save(persuade.solve(cases, AGENT, {known[0]: 0, known[1]: 0.1}), "rule.json")
    getattr(pd.DataFrame({"x": 0.45, "g": known}), f"to_{kind}")(f"rows.{kind}", index=False)
    run(f"apply rule.json rows.{kind} --column x --group g --output out.csv")
    assert pd.read_csv("out.csv")["prediction"].tolist() == pytest.approx([0.45, 0.5])


def test_a_rule_from_a_file_knows_its_groups_in_python():
    cases = persuade.Cases([0.45, 0.45], groups=["9", "010"])
    predictor = persuade.solve(cases, AGENT, {"9": 0.1, "010": 0}).predictor
    assert predictor.predict([0.45], groups=[9]) == pytest.approx([0.5])
    with pytest.raises(persuade.PersuadeError, match="group 10 was not among"):
        predictor.predict([0.45], groups=[10])


def test_a_tie_rule_with_no_agent_is_refused():
    with pytest.raises(persuade.PersuadeError, match=r"ties .* needs an agent"):
        persuade.compare([0, 1], {"a": [0.2, 0.2], "b": [0.4, 0.4]}, ties="pass")

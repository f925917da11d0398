import numpy as np
import pandas as pd
import pytest

import persuade

NAMES = ["home", "draw", "away"]
TABLE = "audit matches.csv --simulations 19"
START = f"{TABLE} --outcome result"
AUDIT = f"{START} --class home --class draw --class away"


@pytest.fixture
def matches(tmp_path):
    rng = np.random.default_rng(0)
    p = rng.dirichlet([3, 2, 2], 8).round(2)[rng.integers(8, size=300)]
    p[0], y = [0.5, 0, 0.5], (rng.random((300, 1)) > p.cumsum(axis=1)[:, :2]).sum(axis=1)
    y[0] = 1
    table = pd.DataFrame(p, columns=NAMES).assign(result=np.array(NAMES)[y], position=y)
    table = table.assign(league=["<b>$a$", "b"] * 150, day=np.arange(300) // 3, w=1 + y % 2)
    table.assign(other=(1 - table.home).round(2), won=np.where(y, "other", "home")).to_csv(
        tmp_path / "matches.csv", index=False
    )
    return table


def test_json_is_the_librarys(run, matches):
    found = run.json(f"{AUDIT} --by league --weight w --bins 4 --eps 0", status=1)
    options = {"weights": matches.w, "by": matches[["league"]], "bins": 4, "eps": 0}
    expected = persuade.audit(matches.result, matches[NAMES], simulations=19, **options).to_dict()
    assert found == expected | {"contract": None, "cases": 300, "dropped": 0}


def test_labels_and_positions(run, matches):
    brier = run.json(AUDIT)["brier"]
    found = run.json(AUDIT.replace("result", "position"))
    assert found["brier"] == brier
    assert "The outcomes were read as 0 = home, 1 = draw, 2 = away." in found["notes"]
    found = run.json(f"{TABLE} --outcome position --class 2=away --class 0=home --class 1=draw")
    assert found["brier"] == pytest.approx(brier)


@pytest.mark.parametrize("order", [NAMES, NAMES[::-1]])
def test_a_column_of_zeros_and_ones_for_each_outcome(run, matches, order):
    matches.join(pd.get_dummies(matches.result, "is", dtype=int)).to_csv("matches.csv")
    outcomes = " ".join(f"--outcome is_{name}" for name in order)
    found = run.json(AUDIT.replace("--outcome result", outcomes))
    assert found["brier"] == run.json(AUDIT)["brier"]


def test_two_classes_are_the_binary_audit(run, matches):
    start = f"{TABLE} --outcome won --threshold 0.4"
    both = run.json(f"{start} --class other --class home")
    one = run.json(f"{start} --forecast home --positive home")
    assert "'home' as outcome 1" in " ".join(both.pop("notes"))
    assert both == {key: one[key] for key in both}


def test_two_classes_take_a_contract(run, matches, judge):
    start = f"{TABLE} --outcome won --problem judge.toml --max-loss 0.5"
    both = run.json(f"{start} --class other --class home", status=1)
    one = run.json(f"{start} --forecast home --positive home", status=1)
    assert both["contract"] == one["contract"] is not None


def test_the_page(run, matches, tmp_path):
    run(f"{AUDIT} --by league --cluster day --name Ours --report page.html")
    page = (tmp_path / "page.html").read_text()
    assert "Ours: no miscalibration of the forecasts of 3 outcomes as a whole was found" in page
    assert "they are not calibrated all the same" in page
    assert page.count("<img") == 1
    assert "league=&lt;b&gt;$a$" in page


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (START, "either --forecast"),
        (f"{AUDIT} --forecast home", "either --forecast"),
        (f"{START} --class home", "twice or more"),
        (f"{AUDIT} --class home", "repeats"),
        (f"{START} --class H=home --class draw --class away", "the outcome is 'home' in"),
        (f"{START} --class home --class draw --class away=other", "must sum to 1"),
        (f"{AUDIT} --threshold 0.3", "--problem"),
        (f"{AUDIT} --trials w", "--trials is for"),
        (f"{AUDIT} --positive home", "--positive is for"),
        (f"{AUDIT} --problem judge.toml --max-loss 0.5", "--max-loss is for"),
        (f"{AUDIT} --problem judge.toml", "payoffs for 2"),
    ],
)
def test_refusals(run, matches, judge, line, message):
    assert message in run.error(line)


def test_the_agent_of_a_problem_file(run, matches, tmp_path):
    agent = [[0, 0, 0], [0.9, -1, -1], [-1, 2.4, -1]]
    keys = f"outcomes = {NAMES}\nactions = ['wait', 'back home', 'back a draw']\nagent = {agent}"
    (tmp_path / "bettor.toml").write_text(f"[utilities]\n{keys}\n")
    found = run.json(f"{AUDIT} --problem bettor.toml")["agent"]
    assert found["value"] == persuade.audit(matches.result, matches[NAMES], agent).agent.value
    assert list(found["actions"]) == ["wait", "back home", "back a draw"]
    swapped = f"{START} --class away --class draw --class home --problem bettor.toml"
    assert "must be in the order" in run.error(swapped)
    assert "3 outcomes" in run.error(
        f"{TABLE} --forecast home --outcome won --positive home --problem bettor.toml"
    )

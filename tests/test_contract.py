"""Every kind of problem, through everything that takes a solution, by public names alone.

A new kind of problem is one more row of `KINDS`. Its figures are counted again here from the raw
cases, the predictor's `kernel` and an agent that takes the argmax.
"""

import json
import math
import pickle
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pytest
from scipy.stats import beta
from typer.testing import CliRunner

import persuade
from persuade import Cases, IndirectUtility, Population, Prior, Utilities, rate
from persuade.cli import app

RNG, SIZE = np.random.default_rng(0), 240
CHANCES = RNG.integers(1, 20, SIZE) / 20
HAPPENED = (RNG.random(SIZE) < CHANCES).astype(int)
ROWS = (RNG.multinomial(7, [0.5, 0.2, 0.3], SIZE) + 1) / 10
WINNERS = (RNG.random((SIZE, 1)) > ROWS.cumsum(axis=1)[:, :2]).sum(axis=1)
STAKES = {"stakes": RNG.choice([1.0, 2.0, 5.0], SIZE)}
STAKES_BY_ACTION = {"stakes": RNG.choice([1.0, 3.0], (SIZE, 3))}
GROUPS = {"groups": np.where(RNG.random(SIZE) < 0.2 + CHANCES / 2, "north", "south")}

LENDER = Utilities.from_thresholds([0.62, 0.82], [0, 1, 3], ["refuse", "small", "large"])
CAUTIOUS = Utilities.from_thresholds([0.73], [[0, 0], [1, 2]], ["refuse", "small"])
BETTOR = Utilities(
    [[0, 0, 0], [0.9, -1, -1], [-1, 2.4, -1], [-1, -1, 2]],
    [0, 1, 3, 2],
    ["no bet", "back home", "back draw", "back away"],
    outcomes=["home", "draw", "away"],
)
ON_A_GRID = IndirectUtility([0, 0.1, 0.8, 1], [0.2, 0.4, 0.6, 0.8])
SMOOTH = IndirectUtility([0, 0.1, 0.9, 1], knots=[0, 0.3, 0.7, 1])
FEW_DEFAULTS = rate(["small", "large"], outcome=0) <= 0.3
OPPORTUNITY = abs(rate("large", 1, "north") - rate("large", 1, "south")) <= 0.05
TENTHS = {"decimals": 1}
SOME_ROWS = [[0.7, 0.1, 0.2], [0.3, 0.4, 0.3], [0.3, 0.2, 0.5], [0.45, 0.25, 0.3]]


@dataclass(frozen=True)
class Kind:
    utilities: object = LENDER
    columns: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    eps: object = 0.03
    #: What is known of the cases: their "probabilities", their "scores", or only a "density".
    known: str = "probabilities"
    job: str = "solve"

    @property
    def rows(self):
        """The inputs, and what happened."""
        return (ROWS, WINNERS) if self.utilities is BETTOR else (CHANCES, HAPPENED)


KINDS = {
    "finite": Kind(),
    "density": Kind(known="density"),
    "scores": Kind(known="scores"),
    "norm 2": Kind(options={"norm": 2}),
    "maximum norm": Kind(options={"norm": math.inf}),
    "direct": Kind(options={"method": "direct"}),
    "decimals": Kind(options=TENTHS),
    "short forms": Kind(options={"min_agent_value": 0.05, "max_action_rates": {"large": 0.2}}),
    "constraints": Kind(options={"constraints": [FEW_DEFAULTS, rate("small") >= 0.1]}),
    "population": Kind(Population([LENDER, CAUTIOUS], [3, 1])),
    "U on a grid": Kind(ON_A_GRID),
    "smooth U": Kind(SMOOTH),
    "monotone": Kind(options={"monotone": True}, known="scores"),
    "monotone with stakes": Kind(columns=STAKES, options={"monotone": True}),
    "monotone with groups": Kind(columns=GROUPS, options={"monotone": True}, known="scores"),
    "shipped": Kind(
        columns=GROUPS | STAKES,
        options={"monotone": True, "blind": True, "constraints": [FEW_DEFAULTS], "decimals": 2},
        eps=0.08,
        known="scores",
    ),
    "stakes": Kind(columns=STAKES),
    "stakes from scores": Kind(columns=STAKES, known="scores"),
    "stakes by action": Kind(columns=STAKES_BY_ACTION),
    "groups": Kind(columns=GROUPS, eps={"north": 0.01, "south": 0.04}),
    "groups from scores": Kind(columns=GROUPS, known="scores"),
    "groups and stakes": Kind(columns=GROUPS | STAKES, options={"norm": math.inf}),
    "groups that are joined": Kind(columns=GROUPS, options={"constraints": [OPPORTUNITY]}),
    "groups under norm 2": Kind(columns=GROUPS, options={"norm": 2}),
    "groups with a smooth U": Kind(SMOOTH, GROUPS),
    "blind": Kind(columns=GROUPS, options={"blind": True} | TENTHS),
    "blind with a smooth U": Kind(SMOOTH, GROUPS, {"blind": True} | TENTHS),
    "three outcomes": Kind(BETTOR),
    "three outcomes from scores": Kind(BETTOR, known="scores"),
    "three outcomes, listed": Kind(BETTOR, options={"predictions": SOME_ROWS}),
    "three outcomes, blind": Kind(BETTOR, GROUPS, {"blind": True, "predictions": SOME_ROWS}, 0.08),
    "three outcomes from scores, blind": Kind(
        BETTOR, GROUPS | STAKES, {"blind": True, "predictions": SOME_ROWS}, 0.15, "scores"
    ),
    "worst case": Kind(job="worst_case"),
    "worst case, monotone": Kind(options={"monotone": True}, job="worst_case"),
    "worst case, blind": Kind(columns=GROUPS, options={"blind": True} | TENTHS, job="worst_case"),
    "worst case with resolution": Kind(
        columns=GROUPS, options={"min_resolution": 0.5}, job="worst_case"
    ),
    "frontier": Kind(columns=STAKES, job="frontier"),
    "fit": Kind(eps=0.3, known="scores", job="fit"),
    "fit with groups": Kind(columns=GROUPS, eps=0.45, known="scores", job="fit"),
}


@cache
def solved(name):
    kind = KINDS[name]
    x, outcomes = kind.rows
    if kind.job == "fit":
        return persuade.fit(x, outcomes, kind.utilities, kind.eps, **kind.columns, **kind.options)
    if kind.known == "density":
        prior = Prior(beta(2, 2))
    elif kind.known == "scores":
        prior = Cases.from_scores(x, outcomes, **kind.columns)
    else:
        prior = Cases(x, **kind.columns)
    if kind.job == "frontier":
        return persuade.frontier(prior, kind.utilities, tol=0.01).solution(kind.eps)
    return getattr(persuade, kind.job)(prior, kind.utilities, kind.eps, **kind.options)


@pytest.fixture(params=KINDS)
def name(request):
    return request.param


def columns_for(name):
    """Return the columns that the rule reads, which leave out the group if it is blind."""
    kind = KINDS[name]
    columns = dict(kind.columns)
    if kind.options.get("blind"):
        del columns["groups"]
    if kind.options.get("monotone"):
        columns.pop("stakes", None)
    return columns


def as_rows(probabilities):
    if probabilities.ndim == 2:
        return probabilities
    return np.column_stack([1 - probabilities, probabilities])


def counted(kind, kernel, predictions, truths, members):
    """Return the principal's value and the ECE among some cases, given their true probabilities."""
    published, sent = as_rows(predictions), kernel[members] / members.sum()
    joint = sent.T @ truths[members]
    masses = joint.sum(axis=1)
    used = masses > 0
    errors = np.abs(published[used] - joint[used] / masses[used, None]).sum(axis=1) / 2
    norm = kind.options.get("norm", 1)
    ece = errors.max() if norm == math.inf else (masses[used] @ errors**norm) ** (1 / norm)
    if isinstance(kind.utilities, IndirectUtility):
        points = kind.utilities.knots if kind.utilities is SMOOTH else kind.utilities.predictions
        return masses @ np.interp(predictions, points, kind.utilities.principal[:, 0]), ece
    value, stakes = 0.0, kind.columns.get("stakes", np.ones(SIZE)).reshape(SIZE, -1)[members]
    agents = getattr(kind.utilities, "members", [kind.utilities])
    for agent, share in zip(agents, getattr(kind.utilities, "shares", [1]), strict=True):
        taken = (published @ agent.agent.T).argmax(axis=1)
        paid = stakes * (truths[members] @ agent.principal.T)
        value += share * (sent * paid[:, taken]).sum()
    return value, ece


def test_it_is_a_solution_that_verifies(name):
    solution = solved(name)
    assert isinstance(solution, persuade.Solution)
    assert type(solution.predictor) is persuade.Predictor
    assert persuade.verify(solution).optimal
    assert list(solution.groups) == sorted(set(KINDS[name].columns.get("groups", ())))
    assert json.loads(json.dumps(solution.to_dict()))["value"] == solution.value
    assert "ECE" in repr(solution)


@pytest.mark.parametrize(
    "name", [name for name, kind in KINDS.items() if kind.known != "density" and kind.job != "fit"]
)
def test_its_figures_are_those_of_its_rule_on_its_cases(name):
    kind, solution = KINDS[name], solved(name)
    (x, outcomes), predictor = kind.rows, solution.predictor
    truths = np.eye(as_rows(x).shape[1])[outcomes] if kind.known == "scores" else as_rows(x)
    replay = kind, predictor.kernel(x, **columns_for(name)), predictor.predictions, truths
    parts = [(solution, np.ones(SIZE, bool))]
    parts += [(own, GROUPS["groups"] == group) for group, own in solution.groups.items()]
    for stated, members in parts:
        value, ece = counted(*replay, members)
        assert ece == pytest.approx(stated.ece, abs=1e-9)
        if kind.job != "worst_case":  # whose principal is the agent's opponent
            assert value == pytest.approx(stated.value, abs=1e-9)
    for group, own in solution.groups.items():
        assert own.ece <= (kind.eps[group] if isinstance(kind.eps, dict) else kind.eps) + 1e-7


def test_it_draws_what_its_kernel_allows(name):
    predictor, x, columns = solved(name).predictor, KINDS[name].rows[0], columns_for(name)
    kernel = predictor.kernel(x, **columns)
    assert kernel.sum(axis=1) == pytest.approx(1)
    drawn = predictor.predict(x, rng=7, keys=np.arange(SIZE), **columns)
    matches = (as_rows(drawn)[:, None] == as_rows(predictor.predictions)).all(axis=2)
    assert ((kernel * matches).sum(axis=1) > 0).all()
    last = {key: column[-1:] for key, column in columns.items()}
    assert (predictor.predict(x[-1:], rng=7, keys=[SIZE - 1], **last) == drawn[-1:]).all()


def test_its_sql_gives_the_rule_of_its_kernel(name):
    predictor, x, columns = solved(name).predictor, KINDS[name].rows[0], columns_for(name)
    table, named = {"u": np.linspace(0.001, 0.999, SIZE)}, {}
    for key, values in {"column": x, "stake_column": columns.get("stakes")}.items():
        if values is not None:
            own = {f"{key}{at}": each for at, each in enumerate(values.reshape(SIZE, -1).T)}
            table, named[key] = table | own, list(own) if values.ndim == 2 else f"{key}0"
    if "groups" in columns:
        table["g"], named["group_column"] = columns["groups"], "g"
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE t ({', '.join(table)})")
        rows = zip(*(each.tolist() for each in table.values()), strict=True)
        database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * len(table))})", rows)
        found = database.execute(f"SELECT {predictor.to_sql(**named, draw='u')} FROM t").fetchall()
    # A draw picks the first prediction at which its case's chances add up to more than it.
    drawn = (predictor.kernel(x, **columns).cumsum(axis=1) > table["u"][:, None]).argmax(axis=1)
    assert np.array(found) == pytest.approx(predictor.predictions[drawn].reshape(SIZE, -1), 1e-15)
    assert len(predictor.to_frame()) >= len(predictor.masses)


def test_it_is_evaluated_on_rows(name):
    kind, solution = KINDS[name], solved(name)
    (x, outcomes), predictor = kind.rows, solution.predictor
    columns = {} if kind.job == "worst_case" else dict(kind.columns)
    held_out = solution.evaluate(x, outcomes, **columns_for(name) | columns | _groups(kind))
    kernel, truths = predictor.kernel(x, **columns_for(name)), np.eye(as_rows(x).shape[1])[outcomes]
    value, ece = counted(kind, kernel, predictor.predictions, truths, np.ones(SIZE, bool))
    assert (held_out.rows, held_out.ece) == (SIZE, pytest.approx(ece))
    assert kind.job == "worst_case" or held_out.value == pytest.approx(value)
    assert json.dumps(held_out.to_dict())


def _groups(kind):
    return {key: column for key, column in kind.columns.items() if key == "groups"}


def test_it_survives_a_file_and_a_pickle(name, tmp_path):
    solution, x = solved(name), KINDS[name].rows[0]
    persuade.save(solution, tmp_path / "solution.json")
    persuade.save(solution.predictor, tmp_path / "predictor.json")
    copies = persuade.load(tmp_path / "solution.json"), pickle.loads(pickle.dumps(solution))
    for copy in copies:
        assert type(copy) is type(solution)
        assert copy.to_dict() == solution.to_dict()
        assert persuade.verify(copy).optimal
    given = {"rng": 7, "keys": np.arange(SIZE), **columns_for(name)}
    drawn = solution.predictor.predict(x, **given)
    for predictor in (*(c.predictor for c in copies), persuade.load(tmp_path / "predictor.json")):
        assert (predictor.predict(x, **given) == drawn).all()
    result = CliRunner().invoke(app, ["verify", str(tmp_path / "solution.json"), "--json"])
    assert (result.exit_code, json.loads(result.stdout)["optimal"]) == (0, True)


def test_it_has_a_report_that_draws_it(name, tmp_path, monkeypatch):
    drawn = {}

    def watched(draw):
        return lambda *given, **options: drawn.setdefault(draw.__name__, draw(*given, **options))

    for figure in "reliability", "rule":
        monkeypatch.setattr(persuade.plot, figure, watched(getattr(persuade.plot, figure)))
    persuade.write_report(solved(name), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "checks passed" in page
    assert "<script" not in page
    assert drawn["reliability"].has_data()
    assert drawn["rule"].has_data()

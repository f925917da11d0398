import sys
from datetime import date
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import sqlglot

import persuade
from persuade import Cases, PersuadeError, Predictor, Utilities
from persuade.model.draws import KeyedDraws
from persuade.model.form import CaseForm
from persuade.model.rule import Rule

DOUBLE = "DOUBLE PRECISION"
RANDOM = Predictor.from_kernel(
    [0.1, 0.5, 0.9], [0.2, 0.4, 0.8, 1], [[0.1, 0.2, 0.3, 0.4], [0, 1, 0, 0], [0.6, 0, 0.4, 0]]
)
SERVERS = pytest.mark.parametrize("server", ["postgres", "mariadb"])


def steps(edges, predictions=None, takes_scores=True):
    """A rule with a prediction of its own for each interval."""
    size = len(edges) + 1
    q, each = np.linspace(0, 1, size) if predictions is None else predictions, np.arange(size)
    rule = Rule.from_entries(np.array(edges, float), each, each, np.ones(size))
    return Predictor(q, np.full(size, 1 / size), q, ("",) * size, CaseForm(takes_scores), rule)


def around(edges):
    up = edges.dtype.type(np.inf)
    return np.concatenate([edges, np.nextafter(edges, -up), np.nextafter(edges, up)])


def agrees(select, predictor, x, kind=DOUBLE):
    found = select(predictor.to_sql("x", dialect=select.dialect), {"x": kind}, x.tolist())
    return found == predictor.predict(x).tolist()


def drawn(select, predictor, x, u):
    sql = predictor.to_sql("x", draw="u", dialect=select.dialect)
    return select(sql, {"x": DOUBLE, "u": DOUBLE}, list(x), list(u))


@pytest.mark.parametrize("size", [0, 1, 31, 32, 33, 1025])
def test_every_edge_and_prediction_is_exact(select, size):
    rng = np.random.default_rng(size)
    edges, predictions = np.sort(rng.normal(size=size)), np.sort(rng.random(size + 1))
    assert agrees(select, steps(edges, predictions), np.append(around(edges), 0))


def test_short_decimals_and_numbers_of_any_size_are_exact(select):
    rng = np.random.default_rng(0)
    sizes = np.append(10.0 ** rng.uniform(-323, 308, 200), [5e-324, 2.0**-1022, 2.0**-500, 1e22])
    edges = np.unique(np.concatenate([sizes, -sizes[:49], np.arange(500) / 10**6]))
    x = np.append(around(edges), [sys.float_info.max, -sys.float_info.max, -0.0])
    predictions = np.sort(10.0 ** rng.uniform(-323, 0, len(edges) + 1))
    assert agrees(select, steps(edges, predictions), x)


@pytest.mark.integration
@pytest.mark.parametrize(("server", "kind"), [("postgres", "REAL"), ("mariadb", "FLOAT")])
def test_a_float32_column_stands_for_its_decimals(server, kind, request):
    select, edges = request.getfixturevalue(server), np.arange(1, 100) / 100
    predictor, x = steps([-1e300, *edges, 1e300]), around(edges.astype(np.float32))
    assert (predictor.predict(x) != predictor.predict(x.astype(float))).sum() > 40
    assert agrees(select, predictor, x, kind)
    assert agrees(select, predictor, x.astype(float))


def test_integer_and_decimal_columns(select):
    assert agrees(select, steps([-1, 2.5, 7]), np.arange(-3, 10), "INTEGER")
    edges = np.arange(1, 300) / 10**6
    assert agrees(select, steps(edges), edges, "NUMERIC(7, 6)")


@pytest.mark.parametrize("takes_scores", [False, True])
def test_what_predict_refuses_is_null(select, takes_scores):
    sql = steps([0.5], takes_scores=takes_scores).to_sql("x", dialect=select.dialect)
    x = [None, np.nan, np.inf, -np.inf, -5e-324, 1 + 2**-52, 0, 1]
    beyond = [0, 1] if takes_scores else [None, None]
    assert select(sql, {"x": DOUBLE}, x) == [*[None] * 4, *beyond, 0, 1]
    assert drawn(select, RANDOM, [0.1] * 5, [None, np.nan, -0.1, 42, 1]) == [*[None] * 4, 1]


def test_text_is_no_score(select):
    if select.dialect != "postgres":  # which refuses the whole query
        sql = steps([0.5, 9.5]).to_sql("x", dialect=select.dialect)
        found = select(sql, {"x": "TEXT"}, ["0.7", "10", "5e-05", "", "NA"])
        assert found == [0.5, 1, 0, None, None]


def test_draws_fall_as_in_predict_at_every_boundary(select, monkeypatch):
    ends = np.append(around(np.array([0.1, 0.3, 0.1 + 0.2, 0.6, 0.1 + 0.2 + 0.3])), [0, 1 - 2**-53])
    x, u = (grid.ravel() for grid in np.meshgrid(around(RANDOM.rule.edges), ends))
    monkeypatch.setattr(KeyedDraws, "uniforms", lambda _, rows: u[rows])
    found = drawn(select, RANDOM, x.tolist(), u.tolist())
    assert found == RANDOM.predict(x, 0, keys=np.arange(len(x))).tolist()
    assert set(found) == {0.2, 0.4, 0.8, 1}


def test_a_long_lottery(select):
    size = 1100
    predictor = Predictor.from_kernel([0.5], np.arange(size) / size, np.full((1, size), 1 / size))
    u = ((np.arange(size) + 0.5) / size).tolist()
    assert drawn(select, predictor, [0.5] * size, u) == predictor.predictions.tolist()


SPACES = [chr(code) for code in range(1, 0x3100) if chr(code).isspace()]


@pytest.mark.integration
@SERVERS
@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("BIGINT", range(-150, 150)),
        ("VARCHAR(20)", [f"{x}Zoë{x}{i}\u200b{x}{x}" for i, x in enumerate(["", *SPACES] * 8)]),
        ("VARCHAR(20)", [f"Zoe\u0308 {i}" for i in range(50)]),
        ("CHAR(9)", [f"ann {i}" for i in range(50)]),
    ],
    ids=["integers", "text", "decomposed", "padded"],
)
def test_a_key_gets_the_draw_of_predict(server, kind, keys, request):
    select, x = request.getfixturevalue(server), [0.1] * len(keys)
    sql = RANDOM.to_sql("x", key="id", seed=7, dialect=select.dialect)
    found = select(sql, {"x": DOUBLE, "id": kind}, [*x, 0.1], [*keys, None])
    assert found == [*RANDOM.predict(x, 7, keys=keys).tolist(), None]
    assert select(sql, {"x": DOUBLE, "id": "VARCHAR(9)"}, [0.1, 0.1], ["", " "]) == [None, None]


NAMES = ["select", "user", "Risk Score", 'a"b`', '"; DROP TABLE cases; --', "*/ 1 /*", "é'%s?:a\\"]


@pytest.mark.parametrize("name", [*NAMES, "Sepal.Length"])
def test_names_stay_names(select, name):
    types = {name: DOUBLE, f"{name}2": DOUBLE}
    column, draw = (f'"{each}"' if "." in each else each for each in types)
    for dialect in {select.dialect, select.dialect if select.dialect == "mysql" else None}:
        sql = RANDOM.to_sql(column, draw=draw, dialect=dialect)
        assert select(sql, types, [0.1, 0.5, 0.9], [0.05, 0.05, 0.7]) == [0.2, 0.4, 0.8]


def test_a_name_may_have_its_table(select):
    sql = steps([0.5]).to_sql("cases.Risk Score", dialect=select.dialect)
    assert select(sql, {"Risk Score": DOUBLE}, [0.2, 0.7]) == [0, 1]


@pytest.mark.integration
def test_no_keyword_is_taken_for_a_column(select):
    words = sqlglot.Dialect.get_or_raise(select.dialect).tokenizer_class.KEYWORDS
    names = sorted({word.lower() for word in words if word.isidentifier()} - {"position"})
    rule = steps([0.5])
    sql = ", ".join(rule.to_sql(name, dialect=select.dialect) for name in names)
    found = select(sql, dict.fromkeys(names, DOUBLE), *[[0.7]] * len(names))
    assert found == [[1] * len(names)]


@pytest.mark.parametrize("name", ["score", "Risk Score", "cases.Risk Score"])
def test_the_default_is_right_or_is_rejected(select, name):
    sql, own = steps([0.5]).to_sql(name), name.removeprefix("cases.")
    rejected = pytest.raises(Exception, match=r"no such column|overflow|does not exist|syntax")
    if select.dialect != "mysql":
        assert select(sql, {own: DOUBLE}, [0.2, 0.7, None]) == [0, 1, None]
        own = "misspelt"
    with rejected:
        select(sql, {own: DOUBLE}, [0.7])


@pytest.mark.parametrize("dialect", ["bigquery", "duckdb", "snowflake", "spark", "trino", "tsql"])
def test_other_dialects_parse_with_every_name_as_a_column(dialect):
    sql = by_groups(("it's", "\\")).to_sql("Risk Score", group_column="t.group", dialect=dialect)
    parsed = sqlglot.parse_one(sql, read=dialect)
    assert {each.name for each in parsed.find_all(sqlglot.exp.Column)} == {"Risk Score", "group"}
    texts = {each.name for each in parsed.find_all(sqlglot.exp.Literal) if each.is_string}
    assert texts == {"it's", "\\"}


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("x", {}, "randomised.*Name it with draw, or give key and seed, or solve with monotone"),
        ("x", {"draw": "x"}, "a column each"),
        ("", {"draw": "u"}, "column must be the name"),
        ("t..x", {"draw": "u"}, "column must be the name"),
        (0, {"draw": "u"}, "column must be the name"),
        (["a", "b"], {"draw": "u"}, "column must name one column, but names 2"),
        ("x", {"draw": "a\0"}, "draw must be the name"),
        ("x", {"key": "id"}, "give key and seed together"),
        ("x", {"key": "id", "seed": 7}, "only in postgres and mysql"),
        ("x", {"key": "id", "seed": "7", "dialect": "mysql"}, "seed must be a non-negative int"),
        ("x", {"draw": "u", "dialect": "excel"}, "dialect must be one of"),
        ("x", {"draw": "u", "stake_column": "s"}, "stake_column must name no column"),
        ("x", {"draw": "u", "group": "a"}, "does not see groups"),
    ],
)
def test_refusals(column, options, message):
    with pytest.raises(PersuadeError, match=message):
        RANDOM.to_sql(column, **options)


def test_a_rule_that_is_not_randomised_reads_no_draw():
    assert steps([0.5]).to_sql("x", draw="u") == steps([0.5]).to_sql("x")


@cache
def by_groups(labels):
    """A rule for each of two groups, which differ."""
    cases = Cases([0.1, 0.4, 0.6, 0.9] * 2, groups=[each for each in labels for _ in range(4)])
    eps = dict(zip(labels, [0, 0.1], strict=True))
    return persuade.solve(
        cases, Utilities.from_thresholds([0.7], [0, 1]), eps, monotone=True
    ).predictor


@pytest.mark.filterwarnings("ignore:the groups .* are spelt nearly alike")
@pytest.mark.parametrize(
    ("kind", "labels", "stored", "unseen"),
    [
        ("TEXT", ("female", "male"), ["female ", " male"], "Male"),
        ("TEXT", ("x \n", "y"), ["x \n", "\ty\xa0"], "z"),
        ("TEXT", ("a b c", "d\xa0e"), ["a\xa0b\u202fc", "d e"], "de"),
        ("TEXT", ("a", "A"), None, "á"),
        ("VARCHAR(20)", ("it's\\", "Zoë'); --"), ["it's\\", "Zoe\u0308'); --"], "it"),
        ("CHAR(6)", ("female", "male"), None, "m"),
        ("INTEGER", (3, -1), None, 2),
        ("INTEGER", ("1.0", "2.0"), [1, 2], 3),
        ("TEXT", (0, 2), ["0", "2.0"], "north"),
        ("TEXT", ("01", "1"), None, "001"),
        (DOUBLE, ("0.1", "2.0"), [0.1, 2.0], 0.2),
        (DOUBLE, (1e-5, 1e22), None, 0.2),
        ("NUMERIC(4, 3)", (0.1, 2), None, 0.2),
        ("BOOLEAN", ("true", "False"), [True, False], None),
        ("TEXT", (True, False), ["TRUE", "false"], "maybe"),
        ("DATE", (date(2024, 1, 31), date(2024, 2, 1)), ["2024-01-31", "2024-02-01"], "2024-02-02"),
    ],
)
def test_each_group_gets_its_own_rule_and_any_other_null(select, kind, labels, stored, unseen):
    predictor, x = by_groups(labels), np.linspace(0, 1, 11).tolist()
    first, second = (predictor.predict(x, groups=[label] * 11).tolist() for label in labels)
    assert first != second
    groups = [label for label in [*(stored or labels), unseen, None] for _ in x]
    sql = predictor.to_sql("x", group_column="g", dialect=select.dialect)
    assert select(sql, {"x": DOUBLE, "g": kind}, x * 4, groups) == first + second + [None] * 22
    alone = predictor.to_sql("x", group=labels[1], dialect=select.dialect)
    assert select(alone, {"x": DOUBLE}, x) == second


def test_crossed_groups_are_matched_column_by_column(select):
    groups = {"sex": np.repeat(["f", "m"], 8), "owner": np.tile(np.repeat([True, False], 4), 2)}
    x = np.append(np.tile([0.1, 0.4, 0.6, 0.9], 3), [0.2, 0.3, 0.8, 0.9])
    predictor = persuade.solve(Cases(x, groups=groups), LENDER, 0.05, monotone=True).predictor
    sql = predictor.to_sql("x", group_column=list(groups), dialect=select.dialect)
    types = {"x": DOUBLE, "sex": "TEXT", "owner": "BOOLEAN"}
    found = select(sql, types, x.tolist(), *(each.tolist() for each in groups.values()))
    assert found == predictor.predict(x, groups=groups).tolist()


def sample(size, seed, outcomes=2, stakes=0, groups=False):
    rng = np.random.default_rng(seed)
    rows = rng.dirichlet(np.ones(outcomes), size)
    cases = {"x": rows[:, 1] if outcomes == 2 else rows}
    if stakes:
        cases["stakes"] = rng.lognormal(size=(size, stakes)) - 0.2
    if groups:
        cases["groups"] = rng.choice(["a", "b"], size)
    return cases, (rng.random((size, 1)) > rows.cumsum(axis=1)).sum(axis=1)


LENDER = Utilities.from_thresholds([0.4, 0.7], [[0, 0], [1, 2], [2, 5]], ["no", "small", "large"])
PUNTER = Utilities(np.eye(3), [1, 0, 2], outcomes=["home", "draw", "Away win"])
TREES = {
    "joined groups": (False, {"groups": True}, {"max_rate_gaps": {"large": 0.01}}),
    "a stake": (False, {"stakes": 1, "groups": True}, {}),
    "a stake, rounded": (False, {"stakes": 1}, {"decimals": 1}),
    "stakes": (False, {"stakes": 3}, {}),
    "outcomes": (False, {"outcomes": 3, "stakes": 1, "groups": True}, {}),
    "scores, blind": (True, {"groups": True}, {"blind": True, "decimals": 1}),
    "scores and a stake": (True, {"stakes": 1, "groups": True}, {}),
    "scores and stakes": (True, {"stakes": 3}, {}),
    "scores of outcomes": (True, {"outcomes": 3}, {}),
    "those and a stake": (True, {"outcomes": 3, "stakes": 1, "groups": True}, {}),
}
FILES = ["case-solution-stakes-by-action", "case-predictor"]
VERSION_2 = Path(__file__).parents[1] / "io" / "version2"


@cache
def tree(name):
    if name in FILES:
        loaded = persuade.load(VERSION_2 / f"{name}.json")
        return getattr(loaded, "predictor", loaded)
    from_scores, shape, options = TREES[name]
    given, outcomes = sample(400, 0, **shape)
    x = given.pop("x")
    cases = Cases.from_scores(x, outcomes, **given) if from_scores else Cases(x, **given)
    return persuade.solve(cases, LENDER if x.ndim == 1 else PUNTER, 0.08, **options).predictor


def test_a_map_of_scores_that_only_an_earlier_release_makes_is_refused():
    loaded = persuade.load(VERSION_2 / "case-solution-outcomes-from-scores.json")
    with pytest.raises(PersuadeError, match="To export it, solve again"):
        loaded.predictor.to_frame()


def test_bins_of_many_outcomes_are_ranges_in_the_frame_and_nest_little_in_sql(sqlite):
    rng, names = np.random.default_rng(0), [f"x_{at}" for at in range(24)]
    x = rng.dirichlet([0.02] * 24, 2000)
    cases = Cases.from_scores(x, (x.cumsum(axis=1) > rng.random((2000, 1))).argmax(axis=1))
    agent = persuade.Utilities(np.eye(24)[:2], principal=[1, 0])
    predictor = persuade.solve(cases, agent, 0).predictor
    assert {"x_0_low", "x_0_high"} < set(frame := predictor.to_frame())
    assert "condition" not in frame
    sql, keys = predictor.to_sql(names, draw="u", dialect="sqlite"), np.arange(50)
    assert "\n" + "  " * 8 not in sql
    values = [*x[:50].T.tolist(), KeyedDraws.of(7, keys, 50).uniforms(keys).tolist()]
    found = sqlite(sql, dict.fromkeys([*names, "u"], DOUBLE), *values)
    assert found == predictor.predict(x[:50], 7, keys=keys).tolist()


def new_rows(predictor, size=300):
    """Return cases for `predict`, and the same as columns with the names that a frame uses."""
    form = predictor.form
    cases, _ = sample(size, 1, form.outcome_count, form.stake_columns)
    cases["x"][: size // 3] = cases["x"][: size // 3].round(2)
    stakes = [f"stake_{each}" for each in form.stake_names or range(form.stake_columns)]
    stakes = stakes if form.stake_columns > 1 else ["stake"] * form.stake_columns
    columns = dict(zip(form.headings("x"), cases["x"].reshape(size, -1).T, strict=True))
    columns |= zip(stakes, cases.get("stakes", np.empty((size, 0))).T, strict=True)
    if form.group_names:
        cases["groups"] = np.resize(np.array(form.group_names, object), size)
    return cases, columns, stakes


@pytest.mark.parametrize("name", [*TREES, *FILES])
def test_a_tree_gives_the_numbers_of_predict(select, name):
    predictor, keys = tree(name), np.arange(300)
    cases, columns, stakes = new_rows(predictor)
    columns["u"] = KeyedDraws.of(7, keys, 300).uniforms(keys)
    types, options = dict.fromkeys(columns, DOUBLE), {"dialect": select.dialect}
    if "groups" in cases:
        columns["g"], types["g"], options["group_column"] = cases["groups"].astype(str), "TEXT", "g"
    sql = predictor.to_sql(predictor.form.headings("x"), draw="u", stake_column=stakes, **options)
    values = [column.tolist() for column in columns.values()]
    assert select(sql, types, *values) == predictor.predict(**cases, rng=7, keys=keys).tolist()
    for at in range(len(predictor.form.headings("x")) + len(stakes)):
        spoilt = [[1e200 if at == place else each[0]] for place, each in enumerate(values)]
        if not (predictor.takes_scores and predictor.form.scalar and at == 0):
            assert set(np.ravel(select(sql, types, *spoilt))) == {None}


@pytest.mark.parametrize("name", [*TREES, *FILES])
def test_the_frame_of_a_tree_gives_its_kernel(sqlite, name):
    predictor = tree(name)
    (cases, columns, _), frame = new_rows(predictor), predictor.to_frame()
    published = predictor.predictions.reshape(len(predictor.actions), -1)
    kernel, values = np.zeros((300, len(published))), [each.tolist() for each in columns.values()]
    for row in frame.to_dict("records"):
        inside = cases["groups"] == row["group"] if "group" in row else np.ones(300, bool)
        for column, x in columns.items():
            prefix = "" if column == "x" else f"{column}_"
            x = x / cases["x"].sum(axis=1) if column.startswith("x_") else x
            inside &= (row.get(f"{prefix}low", -np.inf) <= x) & (
                x < row.get(f"{prefix}high", np.inf)
            )
        if "condition" in row:
            inside &= np.array(
                sqlite(row["condition"], dict.fromkeys(columns, DOUBLE), *values), bool
            )
        q = [row[heading] for heading in predictor.form.headings("prediction")]
        kernel[inside, (published == q).all(axis=1).argmax()] += row["chance"]
    assert np.array_equal(kernel, predictor.kernel(**cases))

import math
import os
import re
from pathlib import Path

import numpy as np
import pytest

import persuade
from persuade import PersuadeError
from persuade.errors import Setting
from persuade.io.problems import file
from persuade.io.problems.file import read_problem

PRIOR = "[prior]\nstates = [0, 1]\nweights = [7, 3]\n"
AGENT = '[utilities]\nactions = ["a", "b"]\nthresholds = [0.5]\nprincipal = [0, 1]\n'


@pytest.fixture
def read(tmp_path):
    def read(prior=PRIOR, agent=AGENT, top="eps = 0.05\n", **options):
        (tmp_path / "p.toml").write_text(f"{top}\n{prior}\n{agent}\n")
        return read_problem(str(tmp_path / "p.toml"), **options)

    return read


def streamed(problem):
    scan = problem.prior.scan()
    return problem.prior.source(scan, problem.utilities), scan.used, scan.dropped


def mistakes(read, **parts):
    with pytest.raises(PersuadeError) as caught:
        read(**parts)
    first, *lines = caught.value.worded(Setting.as_flag).split("\n  ")
    return dict(line.split(": ", 1) for line in lines or [first.partition("p.toml: ")[2] or first])


@pytest.mark.parametrize(
    ("prior", "mean"),
    [
        (PRIOR, 0.3),
        ("[prior]\nstates = [0.2, 0.4]", 0.3),
        ('[prior]\ndistribution = "Beta"\nparameters = {a = 2, b = 6}', 0.25),
        ('[prior]\ndistribution = "uniform"\nparameters = {loc = 0.2, scale = 0.2}', 0.3),
        ('[prior]\ndistribution = "bernoulli"\nparameters = {p = 0.1}', 0.1),
        (
            '[[prior.mixture]]\nshare = 3\ndistribution = "uniform"\n'
            "[[prior.mixture]]\nshare = 1\nstates = [0]",
            0.375,
        ),
    ],
)
def test_each_form_of_prior(read, prior, mean):
    assert read(prior).prior.mean == pytest.approx(mean)


def test_each_form_of_utilities(read):
    one = read(agent="[utilities]\nagent = [[1, 0], [0, 1]]\nprincipal = [0, [1, 2]]").utilities
    assert one.principal.tolist() == [[0, 0], [1, 2]]
    member = "[[population]]\nshare = {}\nthresholds = [{}]\nprincipal = [0, 1]\n"
    many = read(agent=member.format(3, 0.4) + member.format(1, 0.8)).utilities
    assert persuade.solve([0, 1], many, 0).value == pytest.approx(0.8125)
    grid = read(agent="[utilities]\npredictions = [1, 0]\nprincipal = [5, 2]").utilities
    assert (grid.predictions.tolist(), grid.principal[:, 0].tolist()) == ([0, 1], [2, 5])


@pytest.mark.parametrize("spelling", ["inf", '"inf"'])
def test_the_maximum_norm(read, spelling):
    assert read(top=f"eps = 0\nnorm = {spelling}").norm == math.inf


def test_tables_are_relative_to_the_problem_and_may_be_patterns(tmp_path, monkeypatch):
    folder = tmp_path / "odd [1]"
    (folder / "data").mkdir(parents=True)
    for name, p in (("b", 0.5), ("a", 0.1)):
        (folder / "data" / f"{name}.csv").write_text(f"p\n{p}\n")
    (tmp_path / "mine.csv").write_text("s;y\n1;won\n0;lost\n")
    prior = '[prior]\ntable = "data/*.csv"\nprobability = "p"\n'
    (folder / "p.toml").write_text(f"eps = 0\n{prior}{AGENT}")
    monkeypatch.chdir(tmp_path)
    path = os.path.join("odd [1]", "p.toml")
    assert streamed(read_problem(path))[0].states.tolist() == [0.1, 0.5]
    flags = {"score": "s", "outcome": "y", "positive": "won"}
    replaced = read_problem(path, tables=["mine.csv"], overrides=flags)
    assert streamed(replaced)[0].states.tolist() == [0, 1]
    assert [Path(name).name for name in replaced.inputs] == ["p.toml", "a.csv", "b.csv", "mine.csv"]


def test_flags_replace_keys_and_are_blamed_by_name(read):
    agent = AGENT + "[options]\ndecimals = 2\nmax_action_rates = {a = 0.9}"
    flags = {"eps": 0.0, "decimals": None, "max_action_rates": {"b": 0.5}}
    problem = read(agent=agent, overrides=flags)
    assert problem.eps == 0
    assert problem.options == {"decimals": 2, "max_action_rates": {"a": 0.9, "b": 0.5}}
    found = mistakes(read, overrides={"eps": math.nan, "min_agent_value": math.inf, "score": "s"})
    assert set(found) == {"--eps", "--min-agent-value", "--score"}


def test_every_mistake_is_listed_with_its_key(read):
    found = mistakes(
        read,
        top='epsilon = 0.1\nnorm = 0.5\n"odd key" = 1',
        prior="[prior]\nstates = [0, 35, true]\nwieghts = [1]\nscore = 's'",
        agent="[utilities]\nagent = [[1, 0], [0, 1]]\nprincipal = [0, 1, 2]\nactions = 'a'\n"
        "[options]\ndecimals = 1.5\nmethod = 'best'\neps = 0.1",
    )
    expected = {
        "epsilon": "Did you mean eps?",
        "eps": "missing",
        "norm": "at least 1",
        '"odd key"': "no such key",
        "prior.states[2]": "at most 1, but is 35",
        "prior.states[3]": "must be a number",
        "prior.wieghts": "Did you mean weights?",
        "prior.score": "goes with table",
        "utilities.principal": "each of the 2 actions",
        "utilities.actions": "a list",
        "options.decimals": "whole number",
        "options.method": "one of",
        "options.eps": "belongs at the top",
    }
    assert set(found) == set(expected)
    assert all(words in found[key] for key, words in expected.items())


@pytest.mark.parametrize(
    ("parts", "key", "words"),
    [
        ({"prior": ""}, "prior", "missing"),
        ({"prior": "[prior]"}, "prior", "give one of"),
        ({"prior": PRIOR + "distribution = 'uniform'"}, "prior", "not states and distribution"),
        ({"prior": "[prior]\nstates = [1]\nweights = [0]"}, "prior", "must not all be 0"),
        ({"prior": "[prior]\ndistribution = 'betta'"}, "prior.distribution", "mean beta?"),
        ({"prior": "[prior]\ndistribution = 'describe'"}, "prior.distribution", "no distribution"),
        ({"prior": "[prior]\ndistribution = 'beta'"}, "prior.parameters", "needs a and b"),
        ({"prior": "[prior]\ndistribution = 'norm'"}, "prior", "must lie in [0, 1]"),
        ({"prior": "[prior]\ntable = 'no.csv'\nprobability = 'p'"}, "prior.table", "no file"),
        ({"prior": "[prior]\ntable = 'p.toml'\nscore = 's'"}, "prior.outcome", "missing"),
        ({"agent": AGENT.replace('"b"', '"a"')}, "utilities", "'a' is repeated"),
        ({"agent": "[utilities]\nthresholds = [0.5]"}, "utilities.principal", "missing"),
        (
            {"agent": AGENT + "[options]\nmax_action_rates = {c = 0.5}"},
            "options.max_action_rates.c",
            "one of ['a', 'b']",
        ),
        (
            {"prior": "[prior]\nmixture = [{states = [0], share = 2}, {states = [1]}]"},
            "prior.mixture[2].share",
            "missing",
        ),
    ],
)
def test_one_mistake_is_reported_once(read, parts, key, words):
    found = mistakes(read, **parts)
    assert list(found) == [key]
    assert words in found[key]


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_file_from_another_system_reads_the_same(tmp_path, line_end):
    text = f"eps = 0.05\n{PRIOR}{AGENT}".replace("\n", line_end)
    (path := tmp_path / "p.toml").write_bytes(text.encode("utf-8-sig"))
    assert read_problem(str(path)).eps == 0.05
    path.write_bytes(text.encode("utf-16"))
    with pytest.raises(PersuadeError, match="Save it as UTF-8"):
        read_problem(str(path))


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("eps = 0,05", "as in 0.05"),
        ("eps\u00a0= 0.05", "special space"),
        ("eps = 5%", "as in 0.05"),
        ("eps = .05", "as in 0.05"),
        ('table = "C:\\Users\\me.csv"', "Windows path"),
        ("table = \u201cme.csv\u201d", "straight quotes"),
        ("eps = " + "[" * 5000, "not valid TOML"),
    ],
    ids=range(7),
)
def test_bad_toml_gets_advice(read, line, advice):
    with pytest.raises(PersuadeError, match=advice):
        read(top=line)


def test_a_huge_file_is_refused(read, monkeypatch):
    monkeypatch.setattr(file, "MAX_BYTES", 20)
    with pytest.raises(PersuadeError, match="limit"):
        read()


@pytest.mark.parametrize("part", ["a", ' "a.b" ', "'a'"])
@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "x = {{ {} = 1 }}"])
def test_a_key_of_very_many_parts_never_reaches_the_parser(read, monkeypatch, part, line):
    monkeypatch.setattr(file.tomli, "loads", None)
    with pytest.raises(PersuadeError, match="line 2 has more than 32 words joined by dots"):
        read(top="eps = 0\n" + line.format(".".join([part] * 20_000)))


@pytest.mark.parametrize("missing", ["-1", "'-1'", "['MKT', -1]"])
def test_a_table_is_read_as_its_keys_say(read, tmp_path, missing):
    (tmp_path / "t.csv").write_text("p\n0.2\n-1\n0.4\n")
    prior = f"[prior]\ntable = 't.csv'\nprobability = 'p'\ndrop_missing = true\nmissing = {missing}"
    assert streamed(read(prior))[1:] == (2, 1)
    assert "--" not in mistakes(read, prior=prior + "\nencoding = 'none'")["prior.table"]


def test_a_syntax_error_shows_its_own_line(read):
    with pytest.raises(PersuadeError, match=r"line 2.*\n  norm = 1,5\n"):
        read(top="eps = 0.1\nnorm = 1,5")


def test_mistakes_in_nested_sections_are_listed_together(read):
    found = mistakes(
        read,
        prior="[prior]\nmixture = [{sates = [0]}, {distribution = 'beta', share = -1}, 3]",
        agent=AGENT + "[options]\nmargin = 2\nmax_action_rates = {c = 0.5, a = 7}",
    )
    assert "Did you mean states?" in found["prior.mixture[1].sates"]
    in_mixture = ["[1]", "[1].sates", "[1].share", "[2].share", "[2].parameters", "[3]"]
    in_options = ["margin", "max_action_rates.c", "max_action_rates.a"]
    assert set(found) == {
        *(f"prior.mixture{key}" for key in in_mixture),
        *(f"options.{key}" for key in in_options),
    }


def test_only_the_first_mistakes_are_listed(read):
    with pytest.raises(PersuadeError, match=r"(?s)has 60 mistakes.*\[50\][^[]*and 10 more$"):
        read(f"[prior]\nstates = {[2] * 60}")


def test_any_value_under_any_key_is_read_or_refused(read):
    values = ["0", "-1", "0.5", "nan", "9" * 400, "true", "''", "'x'", '"\\u0000"', "2020-01-01"]
    values += ["[]", "[[]]", "[0.5]", "[1, 'x']", "[[1, 0]]", "{}", "{a = 1}", "[{}]", "[{a = 1}]"]
    sections = {
        "prior": ["states", "weights", "distribution", "parameters", "mixture", "table", "score"],
        "utilities": ["actions", "agent", "thresholds", "principal", "predictions"],
        "options": ["grid", "predictions", "max_action_rates", "decimals", "method"],
    }
    keys = ["eps", "norm", "population", *sections]
    keys += [f"{name}.{key}" for name, own in sections.items() for key in own]
    base = {"eps": "0", "prior.states": "[0]", "utilities.thresholds": "[]"}
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(400):
        changes = {str(key): rng.choice(values) for key in rng.choice(keys, rng.integers(1, 4))}
        kept = {
            k: v for k, v in base.items() if k.split(".")[0] not in changes and rng.random() < 0.8
        }
        top = "\n".join(f"{key} = {value}" for key, value in (kept | changes).items())
        try:
            outcomes.add(read("", "", top, needs=("eps", "prior")).prior is not None)
        except PersuadeError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_the_documented_problems_are_valid(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "formats.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    (tmp_path / "patients.csv").write_text("risk,diagnosis\n0.2,benign\n0.7,malignant\n")
    assert blocks
    for block in blocks:
        (tmp_path / "p.toml").write_text(block)
        assert read_problem(str(tmp_path / "p.toml")).eps > 0

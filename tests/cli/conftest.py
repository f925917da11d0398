import copy
import json
import shlex
import shutil
from dataclasses import dataclass

import numpy as np
import pytest
from typer.testing import CliRunner

from persuade.cli import app
from persuade.report.page import Figure

JUDGE = """\
eps = 0.05

[prior]
states = [0, 1]
weights = [0.7, 0.3]

[utilities]
actions = ["acquit", "convict"]
agent = [[1, 0], [0, 1]]
principal = [0, 1]
"""


def refuse(token):
    raise AssertionError(f"{token} is not JSON")


@dataclass
class Command:
    """Runs a command line in this process."""

    def __call__(self, line, *more, status=0):
        result = CliRunner().invoke(app, [*shlex.split(line), *more], catch_exceptions=False)
        assert result.exit_code == status, result.stdout + result.stderr
        return result

    def json(self, line, *more, status=0):
        result = self(line, *more, "--json", status=status)
        assert not result.stderr
        return json.loads(result.stdout, parse_constant=refuse)

    def error(self, line, *more, status=2):
        result = self(line, *more, status=status)
        assert not result.stdout
        assert "Traceback" not in result.stderr
        return result.stderr


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command()


@pytest.fixture
def judge(tmp_path):
    """The problem whose value is min(0.6 + 2 eps, 1), in judge.toml."""
    (path := tmp_path / "judge.toml").write_text(JUDGE)
    return path


@pytest.fixture
def no_drawing(monkeypatch):
    """For tests that read only a page's words. Drawing is slow, and others do it for each kind."""
    monkeypatch.setattr(Figure, "source", lambda figure: "")
    monkeypatch.setattr("persuade.auction.search.at_other_budgets", lambda result: [])


def write_csv(path, **columns):
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    path.write_text("\n".join(",".join(map(str, row)) for row in [columns, *rows]) + "\n")


def written_once(write):
    """Return a fixture that gives each test its own copy of the files that `write` makes."""
    made = []

    @pytest.fixture(name=write.__name__)
    def copied(tmp_path, tmp_path_factory):
        if not made:
            made.extend([folder := tmp_path_factory.mktemp(write.__name__), write(folder)])
        shutil.copytree(made[0], tmp_path, dirs_exist_ok=True)
        return copy.deepcopy(made[1])

    return copied


@written_once
def forecasts(folder):
    """Calibrated forecasts in forecasts.csv, and beside a rival's in rivals.csv and long.csv.

    new.csv has more of them, and results.csv has forecasts of three outcomes.
    """
    rng = np.random.default_rng(0)
    p = rng.beta(2, 5, 5000).round(2)
    y = (rng.random(len(p)) < p).astype(int)
    write_csv(folder / "forecasts.csv", id=np.arange(len(p)), forecast=p, outcome=y)
    happened = np.random.default_rng(1).random(len(p)) < p
    write_csv(folder / "new.csv", forecast=p[::2], outcome=happened[::2].astype(int))
    write_csv(folder / "rivals.csv", ours=p, theirs=p[::-1], outcome=y)
    ids, models = np.tile(np.arange(len(p)), 2), np.repeat(["ours", "theirs"], len(p))
    both = np.r_[p, p[::-1]]
    write_csv(folder / "long.csv", id=ids, model=models, forecast=both, outcome=y[ids])
    result = np.where(y, "home", rng.choice(["draw", "away"], len(p)))
    others = dict.fromkeys(["draw", "away"], (1 - p[:200]) / 2)
    write_csv(folder / "results.csv", home=p[:200], **others, result=result[:200])
    return p, y


@pytest.fixture
def clicks(tmp_path):
    """Three bidders' click rates in eight auctions, in clicks.csv."""
    rates = np.array([0.001, 0.003])[np.indices((2, 2, 2)).reshape(3, -1).T]
    write_csv(tmp_path / "clicks.csv", shoes=rates[:, 0], books=rates[:, 1], games=rates[:, 2])
    return rates


@written_once
def demand(folder):
    """Forecasts that move twice as far as their outcomes, in demand.csv."""
    rng = np.random.default_rng(0)
    mean, std = rng.normal(100, 20, 600), rng.uniform(8, 12, 600)
    sold = rng.normal(50 + mean / 2, std)
    low, high = mean - 1.28 * std, mean + 1.28 * std
    write_csv(folder / "demand.csv", mean=mean, std=std, p10=low, p90=high, sold=sold)
    return mean, std, sold


@written_once
def hub(folder):
    """Two models' quantiles as a hub stores them, in hub.csv, and their outcomes in cases.csv."""
    rng = np.random.default_rng(0)
    dates = np.repeat(np.datetime64("2024-11-23") + 7 * np.arange(12), 10).astype(str)
    places, mean = np.tile([f"{place:02}" for place in range(10)], 12), rng.uniform(20, 80, 120)
    cases = rng.normal(mean, 5).round()
    write_csv(folder / "cases.csv", target_end_date=dates, location=places, cases=cases)
    model, horizon, event, level = np.indices((2, 2, 120, 5)).reshape(4, -1)
    z = np.array([-1.645, -0.674, 0, 0.674, 1.645])[level]
    write_csv(
        folder / "hub.csv",
        model_id=np.array(["sharp", "low"])[model],
        horizon=horizon,
        target_end_date=dates[event],
        location=places[event],
        output_type=["quantile"] * len(z),
        output_type_id=np.array([0.05, 0.25, 0.5, 0.75, 0.95])[level],
        value=(mean[event] - 8 * model + (5 + horizon) * z).round(3),
    )

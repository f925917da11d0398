"""Public signatures are written out, and held here to the table of options."""

import inspect
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import typer.main

import persuade
from persuade import PersuadeError
from persuade.cli import app
from persuade.estimator import PersuasiveClassifier
from persuade.model.options import LIMITS, OPTIONS, TAKEN_BY, options_of
from persuade.report.solutions import conditions

FUNCTIONS = sorted(TAKEN_BY)
#: What the problem is about, which every function takes in its own way.
SUBJECTS = {"prior", "scores", "outcomes", "weights", "utilities", "agent", "eps", "norm"}
SUBJECTS |= {"stakes", "groups", "clusters"}
NEED_GROUPS = ("blind", "max_rate_gaps")
JUDGE = persuade.Utilities([[1, 0], [0, 1]], [0, 1], ["acquit", "convict"])
DEFAULTS = dict.fromkeys(LIMITS) | {"margin": 0, "min_resolution": 0, "blind": False}
DEFAULTS |= {"monotone": False}


def parameters(function):
    found = inspect.signature(function).parameters
    return {"seed" if name == "rng" else name: each.default for name, each in found.items()}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_takes_exactly_its_options(name):
    function = getattr(persuade, name)
    defaults = parameters(function)
    assert defaults.keys() - SUBJECTS == options_of(name).keys()
    for limit in LIMITS.keys() & defaults:
        assert defaults[limit] == DEFAULTS[limit]
        assert limit in function.__doc__


def test_the_estimator_has_every_limit():
    of_fit = {name: DEFAULTS[name] for name in LIMITS.keys() & options_of("fit")}
    assert of_fit.items() <= parameters(PersuasiveClassifier).items()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_command_has_a_flag_for_each_option(name):
    command = typer.main.get_command(app).commands[name.replace("fit", "solve").replace("_", "-")]
    assert options_of(name).keys() <= {flag.name for flag in command.params}


def test_the_manual_lists_every_option():
    page = (Path(__file__).parents[2] / "docs" / "formats.md").read_text(encoding="utf-8")
    assert OPTIONS.keys() <= set(re.findall(r"`(\w+)`", page.split("### Options")[1]))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        (name, each)
        for each in FUNCTIONS
        for name in sorted(TAKEN_BY[each] & LIMITS.keys() - {*NEED_GROUPS})
    ],
)
def test_a_limit_reaches_the_problem_its_file_and_its_report(name, function, tmp_path):
    limit = tomllib.loads(f"{name} = {LIMITS[name].example}")
    outcomes = np.arange(10) < 3
    subjects = {
        "fit": (outcomes, outcomes, JUDGE, 0.05, None),
        "frontier": (outcomes, JUDGE),
    }.get(function, (outcomes, JUDGE, 0.05))
    if (name, function) == ("monotone", "frontier"):
        with pytest.raises(PersuadeError, match="monotone cannot be used with frontier"):
            persuade.frontier(*subjects, **limit)
        return
    result = getattr(persuade, function)(*subjects, **limit)
    solution = result.solution(0.05) if function == "frontier" else result
    persuade.save(solution, tmp_path / "s.json")
    problem = persuade.load(tmp_path / "s.json").problem
    assert list(problem.limits) == [name]
    assert str(problem.limits[name]) == str(solution.problem.limits[name])
    assert len(conditions(problem)) == 1  # the conclusion has words for it


@pytest.mark.parametrize("value", ["false", 1, None])
def test_a_switch_takes_only_true_or_false(value):
    assert not persuade.solve([0.2], JUDGE, 0, monotone=np.False_).problem.limits
    with pytest.raises(PersuadeError, match="monotone must be true or false"):
        persuade.solve([0.2], JUDGE, 0, monotone=value)

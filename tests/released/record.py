"""Describe the public surface of whichever `persuade` is importable.

`surface.json` holds that of release 0bb42a0. It was made in a checkout of that commit, by

    PYTHONPATH=. python path/to/tests/released/record.py > surface.json

Each part is a flat mapping, so that a later version keeps its promises if it has every entry.
"""

import contextlib
import functools
import inspect
import json
import operator
import shlex
import sys
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import typer.main
from typer.testing import CliRunner

import persuade
from persuade.cli import app

#: The names in the release's docs/api.md.
NAMES = {
    "": "Prior Utilities Population IndirectUtility solve Solution Predictor frontier Frontier"
    " verify verify_structure fit audit worst_case contract save load PersuadeError"
    " InfeasibleError PersuadeWarning",
    "metrics.": "brier corp Decomposition ece cutoff_error Cutoff regret RegretCurve",
    "regression.": "Forecast Gaussian GaussianLaplace Quantiles Ensemble as_forecast ece tce"
    " reliability_gap decision_loss tce_surface TCESurface Costs AverageRecalibrator"
    " DistributionRecalibrator ThresholdRecalibrator",
    "bridge.": "score Score solve Persuasion exceedance lift",
    "plot.": "reliability price miscalibration rule frontier tce_surface audit",
    "estimator.": "PersuasiveClassifier",
}
#: Results come from functions, and docs/api.md calls their constructors private.
RESULTS = {"Solution", "Predictor", "Frontier", "Decomposition", "Cutoff", "RegretCurve"}
RESULTS |= {"Forecast", "TCESurface", "Score", "Persuasion"}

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
_COLUMNS = "--forecast forecast --outcome outcome --simulations 19"
#: In order, because some read what others write.
COMMAND_LINES = [
    "init new.toml --json",
    "init new.toml",
    "solve new.toml --json",
    "solve judge.toml --save solution.json --save-predictor predictor.json --json",
    "solve judge.toml --eps 0.1 --norm inf --decimals 2 --margin 0.01 --tol 1e-6 --json",
    "solve judge.toml --predictions 0 --predictions 0.55 --among-optima best_for_agent --json",
    "solve judge.toml --min-agent-value 0.65 --max-action-rates convict=0.5 --grid 11 --json",
    "solve judge.toml forecasts.csv --probability forecast --weight weight --json",
    "solve judge.toml forecasts.csv --score forecast --outcome outcome --eps 0.2"
    " --confidence 0.8 --seed 1 --json",
    "solve judge.toml --eps -1",
    "solve judge.toml --min-agent-value 2",
    "solve judge.toml --no-such-flag",
    "solve absent.toml",
    "frontier judge.toml --target 0.9 --json",
    "frontier judge.toml --target 2",
    "apply predictor.json forecasts.csv --column forecast --output out.csv --seed 1"
    " --name q --action-name action --json",
    "apply predictor.json forecasts.csv --column absent --output out.csv",
    "verify solution.json --json",
    "verify false.json --json",
    "verify predictor.json",
    f"audit forecasts.csv {_COLUMNS} --json",
    f"audit forecasts.csv {_COLUMNS} --threshold 0.3 --bins 5 --confidence 0.9 --seed 1 --json",
    f"audit certain.csv {_COLUMNS} --problem judge.toml --max-loss 0.5 --json",
    f"audit inverted.csv {_COLUMNS} --problem judge.toml --max-loss 0.5 --json",
    "worst-case judge.toml --eps 0.02 --min-resolution 0.9 --json",
    "contract judge.toml --max-loss 0.5 --json",
    "score demand.csv --outcome sold --json",
    "score demand.csv --outcome sold --quantile 0.1=p10 --quantile 0.9=p90 --threshold 120"
    " --costs 1 4 --json",
    "recalibrate demand.csv --outcome sold --method average --save mend.json --json",
    "recalibrate demand.csv --recalibrator mend.json --output mended.csv --level 0.9 --json",
    "score demand.csv --outcome sold --recalibrator mend.json --json",
]


def signatures():
    """Return the parameters of every public function, constructor and method."""
    found = {}
    for name in (module + name for module, names in NAMES.items() for name in names.split()):
        thing = operator.attrgetter(name)(persuade)
        if inspect.isclass(thing):
            found |= _methods(name, thing)
            if issubclass(thing, Exception) or thing.__name__ in RESULTS:
                continue
        found[name] = _parameters(thing)
    for name, result in walk():
        found |= _methods(name, type(result))
    return found


def attributes():
    """Return the type of every attribute of every result, and of the results inside them."""
    return {
        f"{name}.{attribute}": _kind(value)
        for name, result in walk()
        for attribute, value in members(result)
    }


def flags():
    """Return how each flag and positional argument of each command is given."""
    program = typer.main.get_command(app)
    found = {}
    for command_name, command in {"persuade": program, **program.commands}.items():
        position = 0
        for parameter in command.params:
            spellings = parameter.opts
            if parameter.param_type_name == "argument":
                spellings = [f"argument {(position := position + 1)}"]
            for spelling in spellings:
                found[f"{command_name} {spelling}"] = {
                    "switch": getattr(parameter, "is_flag", False),
                    "values": parameter.nargs,
                    "repeats": parameter.multiple,
                    "required": parameter.required,
                    "default": parameter.default,
                }
    return found


def commands():
    """Return each command line's exit status, and the type of each member of its JSON."""
    found = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _write_inputs()
        for line in COMMAND_LINES:
            if "false.json" in line:
                _falsify("solution.json", "false.json")
            result = CliRunner().invoke(app, shlex.split(line))
            data = json.loads(result.stdout) if "--json" in line and result.stdout else {}
            found[line] = {"status": result.exit_code, "members": dict(_json_members(data))}
    return found


def _parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def is_ours(thing):
    return str(getattr(thing, "__module__", "")).startswith("persuade.")


def _methods(name, kind):
    special = ("__call__", "__len__", "__getitem__", "__bool__", "__iter__")
    return {
        f"{name}.{attribute}": [] if attribute in special[1:] else _parameters(method)
        for attribute, method in inspect.getmembers(kind, inspect.isroutine)
        if is_ours(method) and (attribute in special or not attribute.startswith("_"))
    }


def members(result):
    for attribute in dir(result):
        if not attribute.startswith("_") and hasattr(result, attribute):
            value = getattr(result, attribute)
            if not inspect.isroutine(value):
                yield attribute, value


def _kind(value):
    kinds = {
        "null": type(None),
        "boolean": bool | np.bool_,
        "number": int | float | np.number,
        "text": str,
        "array": np.ndarray,
        "list": list | tuple,
        "mapping": Mapping,
    }
    return next((name for name, kind in kinds.items() if isinstance(value, kind)), "object")


def walk():
    """Yield each result, and each of the package's objects that it holds, by its path."""
    examples = public_objects()
    named = {type(example) for example in examples.values()}

    def inside(name, result):
        yield name, result
        for attribute, value in members(result):
            if attribute == "state_":  # what a recalibrator learnt has no documented form
                continue
            if isinstance(value, Mapping):
                value = list(value.values())
            if isinstance(value, list | tuple) and value and not is_ours(type(value)):
                attribute, value = f"{attribute}[]", value[0]
            if is_ours(type(value)) and type(value) not in named and name.count(".") < 3:
                yield from inside(f"{name}.{attribute}", value)

    for name, example in examples.items():
        yield from inside(name, example)


def _rows(size=2000):
    rng = np.random.default_rng(0)
    forecasts = rng.beta(2, 3, size).round(1)
    return forecasts, (rng.random(size) < forecasts).astype(int)


def _demand(size=90):
    rng = np.random.default_rng(0)
    mean, std = rng.normal(100, 20, size), rng.uniform(8, 12, size)
    return mean, std, rng.normal(50 + mean / 2, std)


@functools.cache
def public_objects():
    """Return one of each public object, by the call that gives it."""
    from sklearn.linear_model import LogisticRegression

    regression, metrics, bridge = persuade.regression, persuade.metrics, persuade.bridge
    (p, y), (mean, std, sold) = _rows(), _demand()
    prior = persuade.Prior([0, 1], [0.7, 0.3])
    judge = persuade.Utilities([[1, 0], [0, 1]], [0, 1], ["acquit", "convict"])
    solution = persuade.solve(prior, judge, 0.05)
    limits = {"predictions": [0, 0.55], "decimals": 2, "max_action_rates": {"convict": 0.9}}
    fitted = persuade.fit(p, y, judge, 0.2, 0.8, rng=0)
    terms = persuade.contract(prior, judge, 0.5)
    forecast = regression.Gaussian(mean, std)
    costs = regression.Costs(false_positive=1, false_negative=4)
    ends = np.column_stack([mean - std, mean + std])
    model = persuade.estimator.PersuasiveClassifier(LogisticRegression(), judge, eps=0.2)
    return {
        "Prior()": prior,
        "Utilities()": judge,
        "Population()": persuade.Population([judge, judge]),
        "IndirectUtility()": persuade.IndirectUtility([0, 1], [0.2, 0.8]),
        "solve()": solution,
        "solve(limits)": persuade.solve(prior, judge, 0.05, min_agent_value=0.1, **limits),
        "Predictor()": solution.predictor,
        "frontier()": persuade.frontier(prior, judge),
        "verify()": persuade.verify(solution),
        "verify_structure()": persuade.verify_structure(solution.predictor, judge),
        "fit()": fitted,
        "evaluate()": fitted.evaluate(p, y),
        "audit()": persuade.audit(y, p, judge, simulations=19, rng=0),
        "audit(miscalibrated)": persuade.audit(1 - y, p, simulations=19, rng=0),
        "worst_case()": persuade.worst_case(prior, judge, 0.02, min_resolution=0.9),
        "contract()": terms,
        "check()": terms.check(y, p),
        "corp()": metrics.corp(y, p),
        "cutoff_error()": metrics.cutoff_error(y, p),
        "regret()": metrics.regret(y, p),
        "Gaussian()": forecast,
        "GaussianLaplace()": regression.GaussianLaplace(0.5, mean, std, mean, std),
        "Quantiles()": regression.Quantiles(ends, [0.2, 0.8]),
        "Ensemble()": regression.Ensemble(ends),
        "tce_surface()": regression.tce_surface(sold, forecast),
        "Costs()": costs,
        "AverageRecalibrator()": regression.AverageRecalibrator().fit(forecast, sold),
        "DistributionRecalibrator()": regression.DistributionRecalibrator().fit(forecast, sold),
        "ThresholdRecalibrator()": regression.ThresholdRecalibrator().fit(forecast, sold),
        "score()": bridge.score(solution),
        "bridge_solve()": bridge.solve(forecast, sold, threshold=100, costs=costs, eps=0.05),
        "PersuasiveClassifier()": model.fit(p[:, None], y),
    }


def _write_inputs():
    def write(name, **columns):
        table = np.column_stack(list(columns.values()))
        np.savetxt(name, table, "%.6g", ",", header=",".join(columns), comments="")

    (p, y), (mean, std, sold) = _rows(), _demand()
    guilty = np.arange(20_000) % 10 < 3
    Path("judge.toml").write_text(JUDGE)
    write("forecasts.csv", forecast=p, outcome=y, weight=1 + p)
    write("certain.csv", forecast=guilty, outcome=guilty)
    write("inverted.csv", forecast=~guilty, outcome=guilty)
    write("demand.csv", mean=mean, std=std, p10=mean - 1.28 * std, p90=mean + 1.28 * std, sold=sold)


def _falsify(source, target):
    """Copy a saved solution, with a budget that its predictor exceeds."""

    def edited(entries):
        return entries | {"eps": 0.01} if "eps" in entries else entries

    Path(target).write_text(json.dumps(json.loads(Path(source).read_text(), object_hook=edited)))


def _json_members(value, path=""):
    if path and value is not None:
        yield path, "number" if value == "inf" else _kind(value)
    if isinstance(value, dict):
        for key, member in value.items():
            if member is None:
                yield f"{path}.{key}", "null"
            yield from _json_members(member, f"{path}.{key}")
    elif isinstance(value, list):
        for entry in value:
            yield from _json_members(entry, f"{path}[]")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part() for part in (signatures, attributes, flags, commands)}
    blocks = (
        f"{json.dumps(name)}: {{\n"
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(entry)}" for key, entry in part.items())
        + "\n}"
        for name, part in parts.items()
    )
    sys.stdout.write("{\n" + ",\n".join(blocks) + "\n}\n")

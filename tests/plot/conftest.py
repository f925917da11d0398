import math
from functools import cache

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from persuade import IndirectUtility, Population, Prior, Utilities, solve

steps = Utilities.from_thresholds
JUDGE = steps([0.5], [0, 1], ["acquit", "convict"])
NAMES = ["sell", "trim", "hold", "add", "buy"]
THREE = steps([0.08, 0.4, 0.6, 0.92], [1.0, 0, 0.3, 0, 1.1], NAMES)
SPREAD = np.linspace(0.1, 0.9, 9)
AWKWARD = ["_$5 to $10", "", r"<b>$\oops{$", "?", "50%\n& a very long name " * 9]


def _scored():
    rng = np.random.default_rng(0)
    scores = rng.normal(600, 50, 3000)
    return Prior.from_scores(scores, rng.random(3000) < 1 / (1 + np.exp((600 - scores) / 40)))


def _bidders():
    members = [steps([c], [0, 1], ["pass", "bid"]) for c in (8e-4, 1.5e-3, 3e-3)]
    return Population(members, [2, 3, 5])


def _convex(count):
    cuts = np.linspace(0, 1, count + 1)[1:-1]
    return steps(cuts, (np.append(0, cuts) - 0.4) ** 2)


CASES = {
    "three intervals": lambda: solve(SPREAD, THREE, 0.03),
    "judge": lambda: solve({0: 0.7, 1: 0.3}, JUDGE, 0.05),
    "only under": lambda: solve([0.3, 0.6, 0.9], steps([0.5], [1, 0]), 0.02),
    "eps 0": lambda: solve(SPREAD, THREE, 0),
    "slack": lambda: solve(SPREAD, THREE, 1),
    "norm 2": lambda: solve(SPREAD, THREE, 0.05, 2),
    "max norm": lambda: solve(SPREAD, THREE, 0.05, math.inf),
    "outcomes": lambda: solve([0, 1], steps([0.5], [[0, 1], [1, 0]]), 0.5),
    "one state": lambda: solve([0.3], JUDGE, 0.05),
    "one state, eps 0": lambda: solve([0.3], JUDGE, 0),
    "one state, norm 2": lambda: solve([0.3], JUDGE, 0.1, 2),
    "certain": lambda: solve([0.0], steps([], [3]), 0.1),
    "continuous": lambda: solve(stats.beta(2, 2), THREE, 0.03),
    "mixture": lambda: solve(Prior.mixture([stats.beta(0.5, 3), {0.8: 1}], [4, 1]), THREE, 0.02),
    "rare": lambda: solve(stats.beta(2, 1998), _bidders(), 1e-4),
    "tiny": lambda: solve({1e-9: 3, 3e-9: 1}, steps([2e-9], [0, 1]), 1e-10),
    "scores": lambda: solve(_scored(), THREE, 0.03),
    "many states": lambda: solve(np.random.default_rng(0).beta(2, 3, 5000), THREE, 0.03),
    "indirect": lambda: solve(
        SPREAD, IndirectUtility(lambda q: np.cos(7 * q), np.linspace(0, 1, 41)), 0.03
    ),
    "hundreds": lambda: solve(np.linspace(0, 1, 400), _convex(300), 0.01),
    "ruin": lambda: solve([0.1, 0.5, 0.95], steps([0.6, 0.9], [0, 1, -1e18]), 0.02),
    "rails": lambda: solve(SPREAD, THREE, 0.03, max_action_rates={"buy": 0.1}),
    "decimals": lambda: solve(SPREAD, THREE, 0.03, decimals=1),
    "names": lambda: solve(SPREAD, steps([0.08, 0.4, 0.6, 0.92], THREE.principal, AWKWARD), 0.03),
}


@cache
def solved(name):
    return CASES[name]()


@pytest.fixture
def case():
    """Solve one of the named problems, once."""
    return solved


@pytest.fixture(params=CASES)
def solution(request):
    return solved(request.param)


@pytest.fixture
def ax():
    """Axes one column of a paper wide, unknown to pyplot."""
    return Figure(figsize=(3.3, 2.7)).add_subplot()


@pytest.fixture
def drawn(ax):
    """Read back the points of the lines and markers that have a label, without the breaks."""

    def points(label, kinds=("lines", "collections"), ax=ax):
        artists = [a for kind in kinds for a in getattr(ax, kind) if a.get_label() == label]
        parts = [a.get_xydata() if a in ax.lines else a.get_offsets() for a in artists]
        xy = np.concatenate([np.empty((0, 2)), *map(np.asarray, parts)])
        return xy[~np.isnan(xy).any(axis=1)]

    return points

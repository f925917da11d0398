"""Solved problems of `Cases` under each option, for the tests of figures and pages."""

import math
from functools import cache

import numpy as np

from persuade import Cases, IndirectUtility, Population, Utilities, solve

LENDER = Utilities.from_thresholds([0.6, 0.8], [0, 1, 3], ["decline", "small", "large"])
JUDGE = Utilities.from_thresholds([0.5], [0, 1], ["no", "yes"])
BETTOR = Utilities(
    [[0, 0, 0], [0.9, -1, -1], [-1, 2.4, -1], [-1, -1, 2]],
    [0, 1, 3, 2],
    ["no bet", "back home", "back draw", "back away"],
    outcomes=["home", "draw", "away"],
)
AWKWARD = ["_$5 to $10", "<script>alert(1)</script>", r"$\oops{$ & a very long name" * 3]


def loans(count=600, names=("north", "south"), stakes=True, digits=12):
    rng = np.random.default_rng(0)
    codes = rng.integers(len(names) or 1, size=count)
    chances = rng.beta(3 + codes % 3, 3).round(digits)
    sizes = (np.exp(rng.normal(2, 0.9, count)).round(digits - 2) + 1) if stakes else None
    return Cases(chances, stakes=sizes, groups=np.array(names)[codes] if names else None)


def scored(count=1000):
    rng = np.random.default_rng(0)
    scores, south = rng.normal(size=count), rng.random(count) < 0.4
    repaid = rng.logistic(size=count) < 1.5 * scores + 0.5 - 0.6 * south
    return Cases.from_scores(scores, repaid, groups=np.where(south, "south", "north"))


def rows(outcomes, count=400, names=()):
    rng = np.random.default_rng(0)
    chances = rng.dirichlet([4, 2, 2] if outcomes == 3 else [0.5] * outcomes, count)
    return Cases(chances, groups=rng.choice(names, count) if names else None)


def naming(outcomes):
    return Utilities(np.eye(outcomes) * np.linspace(2, 0.5, outcomes), np.arange(outcomes))


def _stakes_by_action():
    rng = np.random.default_rng(0)
    return solve(Cases(rng.random(200), stakes=rng.random((200, 3))), LENDER, 0.02)


def _awkward():
    bettor = Utilities(np.eye(3), [1, 0, 2], AWKWARD, outcomes=AWKWARD)
    budgets = dict(zip(AWKWARD, [0.01, 0.02, 0.03], strict=True))
    return solve(rows(3, 60, AWKWARD), bettor, budgets, max_rate_gaps={AWKWARD[1]: 0.1})


TWO_GROUPS = Cases([0, 1, 0, 1], weights=[9, 1, 3, 7], groups=list("aabb"))
EXAMPLES = {
    "stakes": lambda: solve(loans(names=()), LENDER, 0.02),
    "stakes and groups": lambda: solve(loans(), LENDER, {"north": 0.01, "south": 0.04}),
    "groups": lambda: solve(TWO_GROUPS, JUDGE, 0.05),
    "many groups": lambda: solve(loans(300, tuple(range(9)), False), JUDGE, 0.02),
    "max norm": lambda: solve(loans(200), LENDER, 0.03, math.inf),
    "blind": lambda: solve(scored(), LENDER, 0.08, blind=True, decimals=1),
    "monotone": lambda: solve(scored(300), LENDER, 0.03, monotone=True),
    "gap": lambda: solve(loans(200), LENDER, 0.02, max_rate_gaps={"large": 0.01}, decimals=1),
    "stakes by action": _stakes_by_action,
    "population": lambda: solve(loans(100), Population([JUDGE, LENDER]), 0.02),
    "indirect": lambda: solve(loans(100), IndirectUtility(np.sqrt, np.linspace(0, 1, 11)), 0.03),
    "two columns": lambda: solve(Cases([[0.9, 0.1], [0.2, 0.8]]), JUDGE, 0),
    "one case": lambda: solve(Cases([0], stakes=[0]), JUDGE, 0),
    "three": lambda: solve(rows(3), BETTOR, 0.03, margin=0.01),
    "three, certain": lambda: solve(
        Cases(np.eye(3), [1, 4, 5]), Utilities(np.eye(3), [1, 0, 0]), 0.05
    ),
    "names": _awkward,
    "five": lambda: solve(rows(5, 100, ("x", "y")), naming(5), 0.02),
    "twelve": lambda: solve(rows(12, 40), naming(12), 0.01),
}


@cache
def example(name):
    return EXAMPLES[name]()

"""Time `monotone=True` beside a free solve of the same problem.

Run ``python benchmarks/monotone.py``. Each problem has 1,001 states, so 1,000 cuts, and 10 actions.
A monotone solve includes the free one, which it needs to say what monotonicity costs.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from solver import EPS, Arrays, report
from timing import best_time

import persuade

STATES, ACTIONS = 1001, 10


def against_free(shape: str, seed: int, **options: object) -> tuple[float, float]:
    problem = Arrays.random(STATES, ACTIONS, seed, shape)
    if shape == "even":  # a vast number of rules tie in price, which is hardest for the search
        steps = np.arange(ACTIONS)
        problem = replace(problem, thresholds=steps[1:] / ACTIONS, payoffs=steps)
    solve = partial(persuade.solve, problem.states, problem.utilities, EPS, **options)
    return best_time(partial(solve, monotone=True), 1), best_time(solve)


def main() -> None:
    cases = [(f"{shape} payoffs", shape, {}) for shape in ("rising", "unordered", "convex", "even")]
    cases += [(f"norm {norm}", "rising", {"norm": norm}) for norm in (2, np.inf)]
    cases += [("two caps", "rising", {"max_action_rates": {"8": 0.1, "9": 0.05}})]
    cases += [("2 decimals", "rising", {"decimals": 2})]
    for label, shape, options in cases:
        pairs = [against_free(shape, seed, **options) for seed in range(5)]
        report(f"monotone / free, {label}", pairs, "<= 200")


if __name__ == "__main__":
    main()

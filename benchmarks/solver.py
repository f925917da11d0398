"""Time the solver beside the direct linear program in HiGHS.

Run ``python benchmarks/solver.py``. Every time runs from raw arrays to a certified solution,
unless the line says otherwise, and is the least of several runs, but for the slow direct program on
10^4 states. Each ratio is the median over several seeded problems.
"""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import highspy
import numpy as np
from scipy import stats
from timing import best_time

import persuade

EPS = 0.02


@dataclass(frozen=True)
class Arrays:
    states: np.ndarray
    thresholds: np.ndarray
    payoffs: np.ndarray

    @classmethod
    def random(cls, states: int, actions: int, seed: int, shape: str = "rising") -> "Arrays":
        """Draw a problem whose principal prefers higher actions, so that the budget binds."""
        rng = np.random.default_rng(seed)
        thresholds, payoffs = np.sort(rng.random(actions - 1)), rng.random(actions)
        if shape == "rising":
            payoffs.sort()
        if shape == "convex":  # every cell is used, which is the hardest case
            payoffs = np.append(0, thresholds) ** 2
        return cls(rng.beta(2, 3, states), thresholds, payoffs)

    @property
    def utilities(self) -> persuade.Utilities:
        return persuade.Utilities.from_thresholds(self.thresholds, self.payoffs)

    def solve(self, eps: float = EPS) -> float:
        return persuade.solve(self.states, self.utilities, eps).value

    def direct(self, algorithm: str, seconds: float) -> float | None:
        """Solve the direct program, with HiGHS's default tolerances and no modelling layer.

        Return None if that takes longer than `seconds`.
        """
        p, n, m = self.states[:, None], len(self.states), len(self.payoffs)
        lo, hi = np.append(0, self.thresholds), np.append(self.thresholds, 1)
        state, cell = np.divmod(np.arange(n * m), m)
        each = np.arange(m)
        # Rows: each state's mass, each cell's shortfall and excess, then the budget.
        rows = np.concatenate([
            np.column_stack([state, n + cell, n + m + cell]),
            np.column_stack([n + each, n + m + each, np.full(m, n + 2 * m)]),
        ])  # fmt: skip
        entries = np.concatenate([
            np.column_stack([np.ones(n * m), (lo - p).ravel(), (p - hi).ravel()]),
            np.tile([-1.0, -1.0, 1.0], (m, 1)),
        ])  # fmt: skip
        lower = np.append(np.ones(n), np.full(2 * m + 1, -np.inf))
        upper = np.concatenate([np.ones(n), np.zeros(2 * m), [n * EPS]])
        costs = np.append(-np.tile(self.payoffs, n), np.zeros(m))
        size, none = len(costs), np.empty(0, np.int32)
        highs = highspy.Highs()
        highs.setOptionValue("output_flag", False)
        highs.setOptionValue("solver", algorithm)
        highs.setOptionValue("time_limit", seconds)
        highs.addRows(len(lower), lower, upper, 0, np.zeros(len(lower), np.int32), none, none)
        matrix = np.arange(size, dtype=np.int32) * 3, rows.astype(np.int32).ravel(), entries.ravel()
        highs.addCols(size, costs, np.zeros(size), np.full(size, np.inf), 3 * size, *matrix)
        highs.run()
        if highs.getModelStatus() == highspy.HighsModelStatus.kTimeLimit:
            return None
        return -float(costs @ highs.getSolution().col_value) / n


def report(label: str, pairs: list[tuple[float, float]], target: str) -> None:
    first, second = (statistics.median(times) for times in zip(*pairs, strict=True))
    ratios = sorted(a / b for a, b in pairs)
    print(
        f"{label}: {1e3 * first:.3g} ms and {1e3 * second:.3g} ms, ratio "
        f"{statistics.median(ratios):.3g} ({ratios[0]:.3g} to {ratios[-1]:.3g}); target {target}",
        flush=True,
    )


def against_direct(states: int, actions: int, seed: int) -> tuple[float, float]:
    problem = Arrays.random(states, actions, seed)
    values = []

    def direct(algorithm: str, seconds: float) -> None:
        if (value := problem.direct(algorithm, seconds)) is not None:
            values.append(value)

    repeats = 30 if states < 1000 else 1
    peer = best_time(partial(direct, "ipm", np.inf), repeats)
    # Only the faster algorithm counts, so simplex is stopped once it has lost.
    peer = min(peer, best_time(partial(direct, "simplex", peer), repeats))
    assert np.allclose(values, problem.solve(), rtol=0, atol=1e-6)
    return peer, best_time(problem.solve, 30)


def with_prior_built(states: int, seed: int) -> float:
    problem = Arrays.random(states, 10, seed)
    prior = persuade.Prior(problem.states)
    return best_time(lambda: persuade.solve(prior, problem.utilities, EPS), 20)


def by_actions(shape: str, seed: int) -> tuple[float, float]:
    many, few = (Arrays.random(10**4, actions, seed, shape) for actions in (1000, 100))
    return best_time(many.solve, 3), best_time(few.solve, 10)


def by_pieces(form: str, extra: int) -> tuple[float, float]:
    """Time U = q^2 on a uniform prior at eps 0, with `extra` more than 1,000 and 100 pieces."""

    def solve(pieces: int) -> None:
        points = {form: np.linspace(0, 1, pieces + 1)}
        solution = persuade.solve(stats.uniform(), persuade.IndirectUtility(np.square, **points), 0)
        assert solution.gap < 1e-9
        assert abs(solution.value - 1 / 3) < 1 / pieces**2

    return best_time(partial(solve, 1000 + extra), 3), best_time(partial(solve, 100 + extra), 5)


def sweep_and_frontier(seed: int) -> tuple[float, float]:
    problem = Arrays.random(20, 5, seed)

    def frontier() -> persuade.Frontier:
        return persuade.frontier(problem.states, problem.utilities)

    budgets = np.linspace(0, frontier().saturation, 200)
    assert np.allclose(frontier()(budgets), [problem.solve(eps) for eps in budgets], atol=1e-7)
    return best_time(lambda: [problem.solve(eps) for eps in budgets], 3), best_time(frontier, 10)


def main() -> None:
    def seeds(measure: Callable[[int], tuple[float, float]]) -> list[tuple[float, float]]:
        return [measure(seed) for seed in range(7)]

    report("direct / solve, 100 states, 5 actions", seeds(partial(against_direct, 100, 5)), ">= 3")
    report("sweep of 200 / frontier, 20 states, 5 actions", seeds(sweep_and_frontier), ">= 10")
    for shape in ("unordered", "rising", "convex"):
        report(f"1,000 / 100 actions, {shape} payoffs", seeds(partial(by_actions, shape)), "<= 15")
    for form, label in (("predictions", "on a grid"), ("knots", "with no grid")):
        pairs = [by_pieces(form, extra) for extra in (-1, 0, 1, 2)]
        report(f"1,000 / 100 pieces of q^2, {label}", pairs, "<= 15")
    pairs = seeds(lambda seed: (with_prior_built(10**7, seed), with_prior_built(10**4, seed)))
    report("10^7 / 10^4 states, prior already built", pairs, "<= 2")
    pairs = seeds(partial(against_direct, 10**4, 10))
    report("direct / solve, 10^4 states, 10 actions", pairs, ">= 500")


if __name__ == "__main__":
    main()

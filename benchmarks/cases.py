"""How fast `solve` is on `Cases`, beside the direct linear program in HiGHS and beside NumPy.

    python benchmarks/cases.py [small] [large] [wide] [--tol 1e-7]

Each ratio is to a peer in the same run. The direct program is timed by both of HiGHS's algorithms,
without the time to build it, and the faster counts. Ours includes making the `Cases`. Both sides'
times vary severalfold with the payoffs, so a figure is the median of five problems, with the range.
"""

from __future__ import annotations

import argparse
import time
import tracemalloc
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from timing import best_time

import persuade
from persuade.checks import Floats

EPS = 0.02
SEEDS = range(5)


@dataclass(frozen=True)
class Example:
    """Seeded cases, and an agent whose every action is best somewhere."""

    probabilities: Floats
    stakes: Floats | None
    utilities: persuade.Utilities

    @classmethod
    def of(cls, cases: int, outcomes: int, actions: int, *, seed: int = 0) -> Example:
        """With two outcomes the cases have stakes, or the binary solver would take them."""
        rng = np.random.default_rng(seed)
        peaks = rng.dirichlet(np.ones(outcomes), actions)
        agent = 2 * peaks - (peaks**2).sum(axis=1, keepdims=True)
        # The principal wants what the agent seldom does, so that the budget always binds.
        taken = (rng.dirichlet(np.ones(outcomes), 10_000) @ agent.T).argmax(axis=1)
        rarity = np.argsort(np.argsort(-np.bincount(taken, minlength=actions)))
        utilities = persuade.Utilities(agent, np.sort(rng.random(actions))[rarity])
        rows = rng.dirichlet(np.ones(outcomes), cases)
        return cls(rows, rng.lognormal(size=cases) if outcomes == 2 else None, utilities)

    def solve(self, tol: float) -> persuade.Solution:
        """Solve it from its arrays."""
        cases = persuade.Cases(self.probabilities, stakes=self.stakes)
        return persuade.solve(cases, self.utilities, EPS, tol=tol)

    def argmax(self) -> object:
        """Find the agent's best action in each case, which is the least that any pass must do."""
        return (self.probabilities @ self.utilities.agent.T).argmax(1)

    def direct(self) -> tuple[float, float]:
        """Return the direct program's value, and its time by the faster algorithm."""
        p, agent = self.probabilities, self.utilities.agent
        (n, k), a = p.shape, len(agent)
        payoffs = p @ self.utilities.principal.T
        if self.stakes is not None:
            payoffs *= self.stakes[:, None]
        # The variables are x, z, up and down, in units of one case.
        eye, ones = sparse.eye(a * k), sparse.kron(sparse.eye(a), np.ones((1, k)))
        moments = sparse.vstack([sparse.kron(p.T, np.eye(a)[[i]]) for i in range(a)])
        shares = sparse.kron(sparse.eye(n), np.ones((1, a)))
        equal = sparse.bmat(
            [[shares, None, None, None], [moments, -eye, eye, -eye], [None, None, ones, -ones]]
        )
        obedience = sparse.block_diag([agent - row for row in agent])
        rest = sparse.bmat([[obedience, None], [None, np.repeat([[1.0, 0]], a * k, axis=1)]])
        at_most = sparse.hstack([sparse.csr_array((rest.shape[0], n * a)), rest])
        program = (
            np.append(-payoffs, np.zeros(3 * a * k)),
            at_most,
            np.append(np.zeros(a * a), EPS * n),
            equal,
            np.append(np.ones(n), np.zeros(a * k + a)),
        )
        value, least = np.nan, np.inf
        for method in ("highs-ipm", "highs-ds"):
            start = time.perf_counter()
            result = linprog(*program, method=method, options={"time_limit": min(least, 1e6)})
            if result.success:
                value, least = -result.fun / n, min(least, time.perf_counter() - start)
        return value, least


def spread(ratios: list[float], digits: int) -> str:
    """Return the median of the seeds' ratios, and their range."""
    low, middle, high = np.percentile(ratios, [0, 50, 100])
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def small(tol: float) -> None:
    """Compare 10,000 cases with the direct program."""
    for outcomes, actions in ((3, 4), (2, 5)):
        times, ratios, misses = [], [], []
        for seed in SEEDS:
            example = Example.of(10_000, outcomes, actions, seed=seed)
            value, theirs = example.direct()
            times.append(best_time(partial(example.solve, tol)))
            ratios.append(theirs / times[-1])
            misses.append(abs(example.solve(tol).value - value))
        print(
            f"10^4 cases, {outcomes} outcomes, {actions} actions: {np.median(times):.3f} s,"
            f" {spread(ratios, 0)} times faster than direct; values differ by {max(misses):.0e}"
        )


def large(tol: float) -> None:
    """Compare a million cases with one argmax, and their solve's memory with their own."""
    times, ratios, memory = [], [], 0.0
    for seed in SEEDS:
        example = Example.of(1_000_000, 3, 4, seed=seed)
        times.append(best_time(partial(example.solve, tol), repeats=3))
        ratios.append(times[-1] / best_time(example.argmax))
        tracemalloc.start()
        example.solve(tol)
        memory = max(memory, tracemalloc.get_traced_memory()[1] / example.probabilities.nbytes)
        tracemalloc.stop()
    print(
        f"10^6 cases, 3 outcomes, 4 actions: {np.median(times):.3f} s, {spread(ratios, 1)} times"
        f" one argmax; at most {memory:.2f} times the input's memory is allocated"
    )


def wide(tol: float) -> None:
    """Compare 100,000 cases of 10 outcomes with the direct program on 2,000."""
    times, ratios = [], []
    for seed in SEEDS:
        example = Example.of(100_000, 10, 10, seed=seed)
        times.append(best_time(partial(example.solve, tol), repeats=2))
        ratios.append(times[-1] / Example.of(2_000, 10, 10, seed=seed).direct()[1])
    print(
        f"10^5 cases, 10 outcomes, 10 actions: {np.median(times):.2f} s, {spread(ratios, 2)} times"
        " the direct program on 2,000 of them"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, large, wide)}
    parser = argparse.ArgumentParser(description="Time solve on Cases.")
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--tol", type=float, default=1e-7)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.tol)

"""How fast `solve` is on `Cases`, beside the direct linear program in HiGHS and beside NumPy.

    python benchmarks/cases.py [small] [large] [wide] [--tol 1e-7]

Each ratio is to a peer in the same run. The direct program is timed by both of HiGHS's algorithms,
without the time to build it, and the faster counts. Ours includes making the `Cases`.
"""

from __future__ import annotations

import argparse
import time
import tracemalloc
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from timing import best_time

import persuade
from persuade.checks import Floats

EPS = 0.02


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


def small(tol: float) -> None:
    """Compare 10,000 cases with the direct program. The target is 50 times faster."""
    for outcomes, actions in ((3, 4), (2, 5)):
        example = Example.of(10_000, outcomes, actions)
        value, theirs = example.direct()
        ours = best_time(lambda: example.solve(tol))  # noqa: B023
        print(
            f"10^4 cases, {outcomes} outcomes, {actions} actions: {ours:.3f} s, direct {theirs:.2f}"
            f" s, {theirs / ours:.0f} times faster; values differ by"
            f" {abs(example.solve(tol).value - value):.0e}"
        )


def large(tol: float) -> None:
    """Compare a million cases with one argmax. The targets are 15 times, and 3 times the memory."""
    example = Example.of(1_000_000, 3, 4)
    p, agent = example.probabilities, example.utilities.agent
    theirs = best_time(lambda: (p @ agent.T).argmax(1))
    ours = best_time(lambda: example.solve(tol))
    tracemalloc.start()
    example.solve(tol)
    memory = tracemalloc.get_traced_memory()[1] / p.nbytes
    tracemalloc.stop()
    print(
        f"10^6 cases, 3 outcomes, 4 actions: {ours:.3f} s, {ours / theirs:.1f} times one argmax"
        f" ({theirs:.4f} s); at most {memory:.2f} times the input's memory is allocated"
    )


def wide(tol: float) -> None:
    """Compare 100,000 cases of 10 outcomes with the direct program on 2,000. The target is 1."""
    example = Example.of(100_000, 10, 10)
    theirs = Example.of(2_000, 10, 10).direct()[1]
    ours = best_time(lambda: example.solve(tol), repeats=2)
    print(
        f"10^5 cases, 10 outcomes, 10 actions: {ours:.2f} s, {ours / theirs:.2f} times the direct"
        f" program on 2,000 of them ({theirs:.2f} s)"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, large, wide)}
    parser = argparse.ArgumentParser(description="Time solve on Cases.")
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--tol", type=float, default=1e-7)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.tol)

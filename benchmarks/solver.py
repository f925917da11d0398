"""Time `solve` and `fit` beside their peers, and print a Markdown table.

    python benchmarks/solver.py [ROW ...] [--more] [--seeds 7] [--cpu] [--credit FILE]

With no name it runs the headline rows, and with `--more` the others. Each time runs from raw arrays
to the answer, and is the least of a few calls. Each ratio is the median over seeded problems, with
the range, to a peer that is timed in the same run. `--cpu` counts the processor's time instead of
the clock's, which is steadier on a busy machine but adds up the threads of a large input.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from peers import EPS, Binary, DirectProgram, Rows
from pyarrow import csv
from scipy import stats
from timing import best_time

import persuade

CREDIT = Path(__file__).resolve().parents[2] / "shared" / "data" / "binary" / "credit.csv.gz"
LENDER = persuade.Utilities.from_thresholds([0.88], [0, 1], ["refuse", "lend"])
#: A call is repeated for about this many seconds, but at most so many times.
PATIENCE, MAX_REPEATS = 0.5, 30
SETTINGS = argparse.Namespace(cpu=False, credit=CREDIT)

#: Our time and the peer's, in seconds.
Times = tuple[float, float]


def seconds(function: Callable[[], object]) -> float:
    clock = time.process_time if SETTINGS.cpu else time.perf_counter
    first = best_time(function, 1, clock)
    if first > 4 * PATIENCE:
        return first
    return min(first, best_time(function, int(np.clip(PATIENCE / first, 1, MAX_REPEATS)), clock))


def direct_time(problem: Binary | Rows, route: Callable = DirectProgram.in_highs) -> float:
    """Time the direct program by its faster algorithm, and check that it finds our value."""
    value = problem.solve().value

    def run(algorithm: str, limit: float) -> None:
        total = route(problem.direct(), algorithm, limit)
        assert total is None or abs(total / len(problem) - value) < 1e-6

    ipm = seconds(partial(run, "ipm", 1e6))
    # Simplex is stopped once it has lost. Its limit is on the clock, so `--cpu` leaves more room.
    return min(ipm, seconds(partial(run, "simplex", ipm * (10 if SETTINGS.cpu else 1))))


def states(count: int, actions: int, route: Callable, seed: int) -> Times:
    problem = Binary.drawn(count, actions, seed)
    problem.solve()
    return seconds(problem.solve), direct_time(problem, route)


def cases(outcomes: int, actions: int, seed: int) -> Times:
    problem = Rows.drawn(10**4, outcomes, actions, seed)
    problem.solve()
    return seconds(problem.solve), direct_time(problem)


def groups(seed: int) -> Times:
    problem = Binary.drawn(10**4, 5, seed)
    p, group = problem.states, np.random.default_rng(seed).integers(4, size=10**4)

    def together() -> float:
        return persuade.solve(persuade.Cases(p, groups=group), problem.utilities, EPS).value

    def apart() -> list[float]:
        utilities = problem.utilities
        return [persuade.solve(p[group == each], utilities, EPS).value for each in range(4)]

    assert abs(together() - np.average(apart(), weights=np.bincount(group))) < 1e-8
    return seconds(together), seconds(apart)


def large(seed: int) -> Times:
    problem = Binary.drawn(10**8, 10, seed)
    assert problem.solve().gap < 1e-8
    return seconds(problem.solve), seconds(problem.states.sum)


@cache
def credit() -> dict[str, np.ndarray]:
    table = csv.read_csv(SETTINGS.credit)
    return {name: table[name].to_numpy() for name in ("score", "outcome", "sex")}


def fits(eps: float, ours: dict, peer: dict, seed: int, *, by_sex: bool = False) -> Times:
    rows = np.random.default_rng(seed).permutation(len(credit()["score"]))[:15_000]
    scores, outcomes, sex = (column[rows] for column in credit().values())
    sex = sex.astype(str) if by_sex else None
    fit = partial(persuade.fit, scores, outcomes, LENDER, eps, rng=seed, groups=sex)
    return seconds(partial(fit, **ours)), seconds(partial(fit, **peer))


def even_actions(seed: int) -> tuple[float, float, float]:
    """Return the seconds, the peak megabytes and the gap. It needs a process of its own."""
    rng, problem = np.random.default_rng(seed), Binary.drawn(100, 50, seed, "even")
    warnings.simplefilter("ignore", persuade.PersuadeWarning)  # the row states the gap
    start = time.perf_counter()
    prior = persuade.Prior(rng.random(100), rng.random(100))
    solution = persuade.solve(prior, problem.utilities, EPS, monotone=True)
    spent = time.perf_counter() - start
    # The peak that getrusage gives would include that of the parent process.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return spent, peak / 1e3, solution.gap / np.ptp(problem.payoffs)


def frontier(seed: int) -> Times:
    problem = Binary.drawn(20, 5, seed)
    trace = partial(persuade.frontier, problem.states, problem.utilities)
    budgets = np.linspace(0, trace().saturation, 200)

    def sweep() -> list[float]:
        return [problem.solve(eps).value for eps in budgets]

    assert np.allclose(trace()(budgets), sweep(), atol=1e-7)
    return seconds(trace), seconds(sweep)


def built_prior(seed: int) -> Times:
    many, few = (Binary.drawn(count, 10, seed) for count in (10**7, 10**4))
    many, few = (replace(each, states=persuade.Prior(each.states)) for each in (many, few))
    return seconds(many.solve), seconds(few.solve)


def actions(shape: str, seed: int) -> Times:
    many, few = (Binary.drawn(10**4, count, seed, shape) for count in (1000, 100))
    return seconds(many.solve), seconds(few.solve)


def pieces(form: str, seed: int) -> Times:
    def solve(count: int) -> None:
        points = {form: np.linspace(0, 1, count + seed)}
        solution = persuade.solve(stats.uniform(), persuade.IndirectUtility(np.square, **points), 0)
        assert solution.gap < 1e-9
        assert abs(solution.value - 1 / 3) < 1 / count**2

    return seconds(partial(solve, 1000)), seconds(partial(solve, 100))


def density(seed: int) -> Times:
    problem = Binary.drawn(10**4, 5, seed)
    return seconds(replace(problem, states=stats.beta(2, 3)).solve), seconds(problem.solve)


def million_cases(seed: int) -> Times:
    rows = Rows.drawn(10**6, 3, 4, seed)
    return seconds(rows.solve), seconds(lambda: (rows.probabilities @ rows.agent.T).argmax(1))


def wide_cases(seed: int) -> Times:
    ours = seconds(Rows.drawn(10**5, 10, 10, seed).solve)
    return ours, direct_time(Rows.drawn(2000, 10, 10, seed))


def monotone(shape: str, options: dict, seed: int) -> Times:
    solve = partial(Binary.drawn(1001, 10, seed, shape).solve, **options)
    return seconds(partial(solve, monotone=True)), seconds(solve)


@dataclass(frozen=True)
class Row:
    work: str
    peer: str
    measure: Callable[[int], tuple[float, ...]]
    #: Whether the ratio is how many times faster we are, or how many times as long we take.
    faster: bool = False

    def line(self, seeds: range) -> str:
        ours, theirs = np.transpose([self.measure(seed) for seed in seeds])
        low, middle, high = np.percentile(
            theirs / ours if self.faster else ours / theirs, [0, 50, 100]
        )
        ratio = f"{middle:.3g} times {'faster' if self.faster else 'as long'}"
        ratio += f" ({low:.3g} to {high:.3g})"
        return f"| {self.work} | {shown(ours)} | {self.peer} | {shown(theirs)} | {ratio} |"


class RowWithMemory(Row):
    def line(self, seeds: range) -> str:
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            times, memory, gaps = np.transpose(list(pool.map(self.measure, seeds)))
        worst = f"at most {times.max():.2g} s, {memory.max():.0f} MB and a gap of {gaps.max():.1g}"
        return f"| {self.work} | {shown(times)}, {np.median(memory):.0f} MB | | | {worst} |"


def shown(times: np.ndarray) -> str:
    median = np.median(times)
    return f"{median:.3g} s" if median >= 1 else f"{1e3 * median:.3g} ms"


HEADLINE = {
    "states": Row(
        "10,000 states, 10 actions",
        "direct program",
        partial(states, 10**4, 10, DirectProgram.in_highs),
        faster=True,
    ),
    "small": Row(
        "100 states, 5 actions",
        "direct program through `linprog`",
        partial(states, 100, 5, DirectProgram.in_scipy),
        faster=True,
    ),
    "outcomes": Row(
        "10,000 cases, 3 outcomes, 4 actions", "direct program", partial(cases, 3, 4), faster=True
    ),
    "groups": Row("10,000 cases in four groups", "four plain solves", groups),
    "large": Row("$10^8$ probabilities", "`numpy.sum`", large),
    "monotone-fit": Row(
        "monotone `fit` with `decimals=2`, 15,000 rows",
        "the same with `margin=0.01`",
        partial(fits, 0.03, {"monotone": True, "decimals": 2}, {"monotone": True, "margin": 0.01}),
    ),
    "blind-fit": Row(
        "`blind` fit by sex with `decimals=2`, 15,000 rows",
        "the same with groups seen",
        partial(fits, 0.05, {"blind": True, "decimals": 2}, {"decimals": 2}, by_sex=True),
    ),
    "monotone-even": RowWithMemory(
        "monotone, 100 states, 50 evenly paid actions", "", even_actions
    ),
}
MONOTONE = {
    "rising": ("rising payoffs", "rising", {}),
    "ties": ("even payoffs", "even", {}),
    "norm": ("norm 2", "rising", {"norm": 2}),
    "caps": ("two caps", "rising", {"max_action_rates": {"8": 0.1, "9": 0.05}}),
    "decimals": ("`decimals=2`", "rising", {"decimals": 2}),
}
MORE = {
    "frontier": Row("`frontier`, 20 states", "200 solves", frontier, faster=True),
    "built": Row("$10^7$ states, prior already built", "10,000 states", built_prior),
    "density": Row("a beta density, 5 actions", "10,000 states", density),
    **{
        shape: Row(f"1,000 actions, {shape} payoffs", "100 actions", partial(actions, shape))
        for shape in ("unordered", "rising", "convex")
    },
    **{
        form: Row(f"$U=q^2$ on 1,000 `{form}`", "100", partial(pieces, form))
        for form in ("predictions", "knots")
    },
    "stakes": Row(
        "10,000 cases with stakes, 5 actions", "direct program", partial(cases, 2, 5), faster=True
    ),
    "million": Row("$10^6$ cases, 3 outcomes, 4 actions", "one `argmax`", million_cases),
    "wide": Row("100,000 cases, 10 outcomes, 10 actions", "direct program on 2,000", wide_cases),
    **{
        f"monotone-{name}": Row(
            f"monotone, 1,000 cuts, {label}", "any rule", partial(monotone, shape, options)
        )
        for name, (label, shape, options) in MONOTONE.items()
    },
}


def main() -> None:
    rows = HEADLINE | MORE
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(rows))
    parser.add_argument("--more", action="store_true")
    parser.add_argument("--seeds", type=int, default=7)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--credit", type=Path, default=CREDIT, help="columns score, outcome, sex")
    parser.parse_args(namespace=SETTINGS)
    if unknown := set(SETTINGS.rows) - set(rows):
        parser.error(f"no row is called {unknown.pop()}; choose from {', '.join(rows)}")
    print("| work | time | peer | its time | ratio |\n| --- | --- | --- | --- | --- |")
    for name in SETTINGS.rows or (MORE if SETTINGS.more else HEADLINE):
        if name.endswith("-fit") and not SETTINGS.credit.exists():
            print(f"| {rows[name].work} | | | | not run: give the data with --credit |")
        else:
            print(rows[name].line(range(SETTINGS.seeds)), flush=True)


if __name__ == "__main__":
    main()

"""Mix every option on round decimal numbers, and judge each answer by a separate oracle.

Round numbers coincide often: a state lies on a threshold, or a margin leaves one prediction. The
oracle works out the agent's cells in exact fractions, and shares no code with the package. It is a
linear program over kernels, or for a monotone rule a list of all of them.

Run ``python examples/validate_options.py 100000``. A second number is the first seed.
"""

import math
import random
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import combinations, combinations_with_replacement, pairwise, product
from pathlib import Path

import numpy as np
from scipy.optimize import linprog

import persuade

CLOSE = 1e-6  # well above the error of SciPy's linear program, and well below any real mistake
HAIR = 1e-8  # well above the rounding of a sum
MOVE = 2e-7  # how far a prediction may move to leave a tie, even as a float32


@dataclass(frozen=True)
class Cell:
    """Predictions from `lo` to `hi`, with payoffs by outcome and the shares of two actions."""

    lo: Fraction
    hi: Fraction
    principal: np.ndarray
    agent: np.ndarray
    taken: np.ndarray


@dataclass(frozen=True)
class Agent:
    thresholds: list[Fraction]
    payoffs: list[tuple[Fraction, Fraction]]
    principal: list[tuple[int, int]]

    def action_above(self, q: Fraction) -> int:
        return sum(threshold <= q for threshold in self.thresholds)


@dataclass(frozen=True)
class Bound:
    """A sum of terms (factor, actions, outcome, group), under a `sense`: <=, >=, == or abs."""

    terms: list[tuple]
    sense: str
    level: float

    def __str__(self) -> str:
        side = " + ".join(f"{x} * rate({a}, outcome={y}, group={g})" for x, a, y, g in self.terms)
        if self.sense == "abs":
            return f"abs({side}) <= {self.level}"
        return f"{side} {self.sense} {self.level}"


@dataclass(frozen=True)
class Trial:
    states: list[Fraction]
    weights: np.ndarray
    #: Each is all 0, or all 1, if the problem has none.
    groups: np.ndarray
    stakes: np.ndarray
    utilities: object
    cells: list[Cell]
    #: One for each group.
    eps: list[Fraction]
    norm: float
    options: dict
    bounds: list[Bound]
    worst: bool
    #: In a worst case, the cells for each way that the agent can act on the allowed thresholds.
    ways: list[list[Cell]]

    @property
    def columns(self) -> dict:
        found = {"groups": self.groups} if self.groups.any() else {}
        return found | ({"stakes": self.stakes} if (self.stakes != 1).any() else {})

    def solve(self) -> persuade.Solution:
        prior = persuade.Cases(floats(self.states), self.weights, **self.columns)
        eps = dict(enumerate(map(float, self.eps))) if self.groups.any() else float(self.eps[0])
        job = persuade.worst_case if self.worst else persuade.solve
        constraints = [str(bound) for bound in self.bounds]
        return job(prior, self.utilities, eps, self.norm, constraints=constraints, **self.options)

    def payoffs(self, party: str) -> np.ndarray:
        """Return what a party gets, by case and cell."""
        if self.worst and party == "principal":
            return -self.payoffs("agent")
        p, table = floats(self.states)[:, None], floats([getattr(c, party) for c in self.cells])
        stakes = self.stakes[:, None] if party == "principal" else 1
        return stakes * ((1 - p) * table[:, 0] + p * table[:, 1])

    def rates(self, terms: list[tuple]) -> np.ndarray:
        """Return what a unit of mass adds to a sum of rates, by case and cell."""
        p, total = floats(self.states), 0
        for factor, actions, outcome, group in terms:
            counted = {None: 1, 0: 1 - p, 1: p}[outcome] * np.ones(len(p))
            counted *= True if group is None else self.groups == group
            taken = floats([cell.taken[actions].sum() for cell in self.cells])
            total += factor * np.outer(counted / (self.weights @ counted), taken)
        return total

    def floors(self) -> list[tuple[np.ndarray, float]]:
        """Return the constraints, as payoffs by case and cell with a floor on their mean."""
        floors, bounds = [], list(self.bounds)
        if "min_agent_value" in self.options:
            floors.append((self.payoffs("agent"), self.options["min_agent_value"]))
        for cap in self.options.get("max_action_rates", {}).values():
            bounds.append(Bound([(1, [1], None, None)], "<=", cap))
        for gap in self.options.get("max_rate_gaps", {}).values():
            pairs = combinations(range(len(self.eps)), 2)
            bounds += [Bound([(1, [1], None, a), (-1, [1], None, b)], "abs", gap) for a, b in pairs]
        for bound in bounds:
            rates = self.rates(bound.terms)
            if bound.sense != ">=":
                floors.append((-rates, -bound.level))
            if bound.sense != "<=":
                floors.append((rates, -bound.level if bound.sense == "abs" else bound.level))
        return floors


def floats(values: object) -> np.ndarray:
    return np.array(values, dtype=float)


def twentieths(rng: random.Random, count: int, low: int = 0, high: int = 20) -> list[Fraction]:
    return [Fraction(k, 20) for k in sorted(rng.sample(range(low, high + 1), count))]


def draw_agent(rng: random.Random) -> tuple[Agent, persuade.Utilities]:
    thresholds = twentieths(rng, rng.randint(1, 3), 1, 19)
    principal = [(rng.randint(0, 3), rng.randint(0, 3)) for _ in range(len(thresholds) + 1)]
    if rng.random() < 0.6:
        principal = [(payoff, payoff) for payoff, _ in principal]
    by_payoffs = rng.random() < 0.5
    start = Fraction(rng.choice([0, 3, 10]) * by_payoffs)
    payoffs = [(start, start)]
    for threshold in thresholds:
        step = rng.randint(1, 3) if by_payoffs else 1
        payoffs.append((payoffs[-1][0] - step * threshold, payoffs[-1][1] + step * (1 - threshold)))
    agent = Agent(thresholds, payoffs, principal)
    if by_payoffs:
        return agent, persuade.Utilities(floats(payoffs), principal)
    return agent, persuade.Utilities.from_thresholds(floats(thresholds), principal)


def cells_of(
    agents: list[Agent], margin: Fraction, allowed: list[Fraction] | None, above: dict
) -> list[Cell]:
    """Return the cells of equally common agents, from the definitions in the manual.

    An allowed threshold is published only if `above` says whether it gets the action above it.
    """
    thresholds = sorted({threshold for agent in agents for threshold in agent.thresholds})
    cells = []
    for lo, hi in pairwise([Fraction(0), *thresholds, Fraction(1)]):
        taken = [(agent, agent.action_above(lo)) for agent in agents]
        payoffs = (
            floats([agent.principal[action] for agent, action in taken]).mean(axis=0),
            floats([agent.payoffs[action] for agent, action in taken]).mean(axis=0),
            floats([(action == 0, action == 1) for _, action in taken]).mean(axis=0),
        )
        lo, hi = lo + margin * (lo > 0), hi - margin * (hi < 1)
        if allowed is not None:
            inside = [q for q in allowed if lo <= q <= hi]
            inside = [q for q in inside if q not in thresholds or above.get(q) == (q == lo)]
            cells += [Cell(q, q, *payoffs) for q in inside]
        elif lo <= hi:
            cells.append(Cell(lo, hi, *payoffs))
    return cells


def draw_bound(rng: random.Random, states: list[Fraction], groups: np.ndarray) -> Bound:
    """Return a cap, a floor or an equality, on one rate or on the difference of two."""

    def term(factor: float, actions: list[int], outcome: int | None, group: int | None) -> tuple:
        own = [p for p, g in zip(states, groups, strict=True) if group in (None, g)]
        occurs = outcome is None or any(p != 1 - outcome for p in own)
        return factor, actions, outcome if occurs else None, group

    actions, outcome = rng.choice([[0], [1], [1], [0, 1]]), rng.choice([None, 0, 1])
    if groups.any() and rng.random() < 0.6:
        terms = [
            term(1, actions, outcome, 0),
            term(rng.choice([-1, -1, -0.8]), actions, outcome, 1),
        ]
        return Bound(terms, rng.choice(["abs", "abs", "==", ">="]), rng.choice([0, 0, 0.05, 0.2]))
    group = rng.choice([None, 0, 1]) if groups.any() else None
    sense, level = rng.choice(["<=", "<=", ">=", "=="]), rng.choice([0, 0.1, 0.25, 0.5, 0.8])
    return Bound([term(1, actions, outcome, group)], sense, level)


def draw_allowed(rng: random.Random, options: dict, chance: float) -> list[Fraction] | None:
    if rng.random() >= chance:
        return None
    if rng.random() < 0.5:
        options["decimals"] = 1
        return [Fraction(k, 10) for k in range(11)]
    allowed = twentieths(rng, rng.randint(2, 8))
    options["predictions"] = floats(allowed)
    return allowed


def draw_indirect(
    rng: random.Random, allowed: list[Fraction] | None, smooth: bool
) -> tuple[persuade.IndirectUtility, list[Cell]]:
    nothing = np.zeros(2), np.zeros(2)
    if smooth:
        knots = floats([0, *twentieths(rng, rng.randint(0, 3), 1, 19), 1])
        values = floats([rng.randint(0, 3) for _ in knots])
        points = allowed or [Fraction(k, 20) for k in range(21)]
        cells = [Cell(q, q, np.interp([float(q)] * 2, knots, values), *nothing) for q in points]
        return persuade.IndirectUtility(values, knots=knots), cells
    grid = twentieths(rng, rng.randint(2, 8))
    payoffs = floats([(rng.randint(0, 3), rng.randint(0, 3)) for _ in grid])
    pairs = zip(grid, payoffs, strict=True)
    cells = [Cell(q, q, x, *nothing) for q, x in pairs if allowed is None or q in allowed]
    return persuade.IndirectUtility(payoffs, floats(grid)), cells


def draw(seed: int) -> Trial:
    """Return a problem whose options go together, by the table in the manual."""
    rng = random.Random(seed)
    count, monotone, worst = rng.choice([1, 1, 2, 2, 3]), rng.random() < 0.2, rng.random() < 0.15
    count = min(count, 2) if monotone else count  # or there would be too many rules to list
    sizes = [1, 2, 2, 3] if count > 1 else [1, 1, 2, 2, 3, 5]
    parts = [twentieths(rng, rng.choice(sizes)) for _ in range(count)]
    blind, staked = count > 1 and rng.random() < 0.25, not worst and rng.random() < 0.25
    if blind:
        parts[1] = sorted({*parts[0][:2], parts[1][0]})
    states = [state for part in parts for state in part]
    groups = np.arange(count).repeat([len(part) for part in parts])
    weights = floats([rng.randint(1, 4) for _ in states])
    stakes = floats([rng.choice([1, 1, 2, 5]) if staked else 1 for _ in states])
    eps = [Fraction(rng.choice([0, 0, 1, 5, 5, 10, 15, 25]), 100) for _ in parts]
    eps = eps if rng.random() < 0.3 else eps[:1] * count

    options, margin, bounds = {"monotone": monotone, "blind": blind}, Fraction(0), []
    if not worst and rng.random() < 0.3:
        margin = Fraction(rng.choice([1, 2, 2, 4]), 40)
        options["margin"] = float(margin)
    allowed = draw_allowed(rng, options, 1 if blind else 0.35)
    smooth, ways = False, []
    if not worst and rng.random() < 0.15:
        smooth = rng.random() < 0.5 and bool(allowed or not (staked or monotone))
        utilities, cells = draw_indirect(rng, allowed, smooth)
    else:
        agents, members = zip(
            *(draw_agent(rng) for _ in range(rng.choice([1, 1, 1, 2]))), strict=True
        )
        utilities = persuade.Population(members) if len(members) > 1 else members[0]
        cells = cells_of(list(agents), margin, allowed, {})
        if worst and (tied := [q for q in allowed or () if any(q in x.thresholds for x in agents)]):
            for sides in product([False, True], repeat=len(tied)):
                ways.append(cells_of(agents, margin, allowed, dict(zip(tied, sides, strict=True))))
        bounds = [draw_bound(rng, states, groups) for _ in range(rng.choice([0, 0, 0, 1, 1, 2]))]
        bounds = list({str(bound): bound for bound in bounds}.values())
        if not worst and rng.random() < 0.15:
            base = np.mean([float(agent.payoffs[0][0]) for agent in agents])
            options["min_agent_value"] = base + rng.choice([0, 0, 0.05, 0.1, 0.2])
        if not worst and rng.random() < 0.15:
            options["max_action_rates"] = {"1": rng.choice([0, 0.1, 0.25, 0.5])}
        if not worst and count > 1 and rng.random() < 0.15:
            options["max_rate_gaps"] = {"1": rng.choice([0, 0.1, 0.25])}
        if not worst and rng.random() < 0.3:
            options["among_optima"] = rng.choice(["best_for_agent", "worst_for_agent"])

    constrained = bounds or any(name.startswith(("min_", "max_")) for name in options)
    one_number = not (staked or blind or (count > 1 and constrained))
    if one_number and not (monotone or worst or smooth) and (route := rng.random()) < 0.2:
        options |= {"method": "direct"} if route < 0.15 else {"grid": 21}
    norm = rng.choice([1, 1, 2 if one_number or monotone else 1, math.inf, math.inf])
    shares = weights / weights.sum()
    return Trial(
        states, shares, groups, stakes, utilities, cells, eps, norm, options, bounds, worst, ways
    )


def gaps_to_cells(trial: Trial, radii: list[Fraction]) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each case is below and above each cell, widened by its group's radius."""
    cases = [(state, radii[group]) for state, group in zip(trial.states, trial.groups, strict=True)]
    under = floats([[cell.lo - radius - s for cell in trial.cells] for s, radius in cases])
    return under, floats([[s - cell.hi - radius for cell in trial.cells] for s, radius in cases])


def optimum(trial: Trial, payoffs: np.ndarray, floors: list, enough: float) -> float | None:
    """Return the best mean of `payoffs`, or None if no predictor meets the request.

    The variables are the mass that each case sends to each cell, then the total bias of each group
    in each cell, then its share of the budget. Under norm 2 that share is bias ** 2 / mass, which
    is convex, so tangents to it give an upper bound. They are added until the bound is exact or
    below `enough`.
    """
    if trial.options["monotone"]:
        return best_monotone(trial, payoffs, floors)
    n, m, count = len(trial.states), len(trial.cells), len(trial.eps)
    members, size = trial.groups == np.arange(count)[:, None], count * m
    pointwise = np.array([trial.norm == math.inf or eps == 0 for eps in trial.eps])
    under, over = gaps_to_cells(trial, [eps * (trial.norm == math.inf) for eps in trial.eps])
    by_cell, one, none = np.kron(members, np.eye(m)), np.eye(size), np.zeros((size, size))

    def mean_of(table: np.ndarray) -> np.ndarray:
        return np.append(table, np.zeros(2 * size))

    rows = [np.hstack([by_cell * gaps.ravel(), -one, none]) for gaps in (under, over)]
    rows.append(np.hstack([np.zeros((count, n * m + size)), np.eye(count).repeat(m, axis=1)]))
    rows += [[-mean_of(table)] for table, _ in floors]
    budgets = members @ trial.weights * ~pointwise
    limits = [*np.zeros(2 * size), *budgets, *(-floor for _, floor in floors)]
    equal = [np.hstack([np.eye(n).repeat(m, axis=1), np.zeros((n, 2 * size))])]
    for a, b in combinations(range(n), 2) if trial.options["blind"] else ():
        if (trial.states[a], trial.stakes[a]) == (trial.states[b], trial.stakes[b]):
            difference = (np.eye(n)[a] - np.eye(n)[b]) / trial.weights
            equal.append([mean_of(np.outer(difference, cell)) for cell in np.eye(m)])
    equal = np.vstack(equal)
    totals = np.append(trial.weights, np.zeros(len(equal) - n))
    unit = floats([eps or 1 for eps in trial.eps]).repeat(m)
    squared = (trial.norm == 2) & ~pointwise.repeat(m)
    rows.append(np.hstack([0 * by_cell, one / unit, -one])[~squared])
    errors = [np.full(size, error) for error in np.geomspace(0.25, 100, 16)]
    for _ in range(60):
        for r in errors:
            rows.append(np.hstack([-by_cell * r[:, None] ** 2, 2 * one * r / unit, -one])[squared])
        matrix = np.vstack(rows)
        bounds = np.append(limits, np.zeros(len(matrix) - len(limits)))
        tight = {"primal_feasibility_tolerance": 1e-9}
        result = linprog(-mean_of(payoffs), matrix, bounds, equal, totals, options=tight)
        if result.status == 2:
            return None
        assert result.success, result.message
        sent = result.x[: n * m]
        mass = by_cell @ sent
        bias = np.maximum(by_cell @ (sent * under.ravel()), by_cell @ (sent * over.ravel()))
        errors = [bias.clip(0) / unit / np.maximum(mass, 1e-12)]
        spent = (squared * mass * errors[0] ** 2).reshape(count, m).sum(axis=1)
        if -result.fun <= enough or (spent <= budgets * (1 + 1e-8)).all():
            break
    return -result.fun


def best_monotone(trial: Trial, payoffs: np.ndarray, floors: list) -> float | None:
    """List every rule that sends higher states to no lower cells, and return the best value."""
    seen = 0 * trial.groups if trial.options["blind"] else trial.groups
    cases, cells = list(zip(seen.tolist(), trial.states, strict=True)), range(len(trial.cells))
    inputs = sorted(set(cases))
    sizes = Counter(group for group, _ in inputs).values()
    steps = product(*(combinations_with_replacement(cells, size) for size in sizes))
    rules = np.array([sum(each, ()) for each in steps])[:, [inputs.index(case) for case in cases]]
    sent = np.eye(len(cells))[rules] * trial.weights[:, None]
    under, over = gaps_to_cells(trial, [0] * len(trial.eps))
    feasible = np.ones(len(rules), bool)
    for group, eps in enumerate(trial.eps):
        own = sent * (trial.groups == group)[:, None]
        mass, bias = own.sum(axis=1), np.maximum((own * under).sum(1), (own * over).sum(1))
        feasible &= ece_of(bias.clip(0) / mass.clip(1e-12), mass, trial.norm) <= float(eps) + 1e-12
    for table, floor in floors:
        feasible &= (sent * table).sum(axis=(1, 2)) >= floor - 1e-12
    return (sent * payoffs).sum(axis=(1, 2))[feasible].max() if feasible.any() else None


def ece_of(errors: np.ndarray, masses: np.ndarray, norm: float) -> np.ndarray:
    if norm == math.inf:
        return errors.max(axis=-1)
    return ((masses * errors**norm).sum(axis=-1) / masses.sum(axis=-1)) ** (1 / norm)


def as_published(trial: Trial, predictions: np.ndarray) -> Trial | None:
    """Return the trial with the cell of each prediction for its cells, if all are allowed."""
    utilities, limited = trial.utilities, {"decimals", "predictions"} & trial.options.keys()
    if getattr(utilities, "knots", None) is not None and not limited:
        values = np.interp(predictions, utilities.knots, utilities.principal[:, 0])
        return replace(trial, cells=[replace(trial.cells[0], principal=(x, x)) for x in values])
    ends = floats([(cell.lo, cell.hi) for cell in trial.cells]).reshape(-1, 2)
    outside = np.maximum(ends[:, 0] - predictions[:, None], predictions[:, None] - ends[:, 1])
    if not len(ends) or outside.min(axis=1).max() > 1e-14:
        return None
    return replace(trial, cells=[trial.cells[at] for at in outside.argmin(axis=1)])


def claims_of(trial: Trial, solution: persuade.Solution) -> Iterator[tuple[str, bool]]:
    """Replay a solution on the oracle's cells. Yield each claim of it, and whether it holds."""
    predictor, p, options = solution.predictor, floats(trial.states), trial.options
    q, columns = predictor.predictions, trial.columns
    unread = {"groups": options["blind"], "stakes": options["monotone"]}
    kernel = predictor.kernel(p, **{name: x for name, x in columns.items() if not unread[name]})
    joint, replay = trial.weights[:, None] * kernel, as_published(trial, q)
    yield "the set of predictions", replay is not None

    def mean_of(table: np.ndarray) -> float:
        return float((table * joint).sum())

    agent_value = mean_of(replay.payoffs("agent"))
    yield "the value", abs(mean_of(replay.payoffs("principal")) - solution.value) <= HAIR
    # A worst case settles a tie by moving the agent's threshold, and so its payoffs.
    room = 10 * MOVE if trial.ways else HAIR
    yield "the agent's value", abs(agent_value - (solution.agent_value or 0)) <= room
    for group, eps in enumerate(trial.eps):
        own = joint * (trial.groups == group)[:, None]
        mass = own.sum(axis=0)
        ece = ece_of(np.abs(q * mass - p @ own) / mass.clip(1e-300), mass, trial.norm)
        stated = solution.groups.get(group, solution).ece
        yield "the ECE", abs(ece - stated) <= HAIR and ece <= eps + MOVE
    if options["monotone"]:
        seen = 0 * trial.groups if options["blind"] else trial.groups
        order, published = np.lexsort([p, seen]), kernel @ q
        falls = (np.diff(published[order]) < 0) & (np.diff(seen[order]) == 0)
        yield "the order", (kernel.max(axis=1) == 1).all() and not falls.any()
    yield "a constraint", all(mean_of(x) >= floor - CLOSE for x, floor in replay.floors())
    for bound, stated in zip(trial.bounds[::-1], solution.constraints[::-1], strict=False):
        side = mean_of(replay.rates(bound.terms))
        side = abs(side) if bound.sense == "abs" else side
        slack = side - bound.level if bound.sense == ">=" else bound.level - side
        yield "a slack", max(abs(stated.value - side), abs(stated.slack - slack)) <= CLOSE

    principal, floors = trial.payoffs("principal"), trial.floors()
    best = optimum(trial, principal, floors, solution.upper_bound + CLOSE)
    # On the oracle's grid, a smooth utility may have no predictor within the budget.
    yield "the bound", best is None or best <= solution.upper_bound + CLOSE
    for other in (replace(trial, cells=cells) for cells in trial.ways):
        enough = solution.upper_bound + CLOSE
        found = optimum(other, other.payoffs("principal"), other.floors(), enough)
        yield "the bound over all ties", found is None or found <= enough
    if "grid" in options:
        return
    yield "the gap", solution.gap <= CLOSE
    if trial.bounds and not options["monotone"]:
        # The optimum is concave in a bound, so it lies under the line that has the price for slope.
        *others, last = trial.bounds
        price = solution.constraints[-1].shadow_price * (-1 if last.sense == ">=" else 1)
        for step in (-0.02, 0.02):
            moved = replace(trial, bounds=[*others, replace(last, level=last.level + step)])
            line = solution.value + price * step + 10 * CLOSE
            found = optimum(trial, principal, moved.floors(), line)
            yield "a shadow price", found is None or found <= line
    if "among_optima" in options and trial.norm != 2:
        sign = 1 if options["among_optima"] == "best_for_agent" else -1
        optimal = [*floors, (principal, best - 1e-10)]
        extreme = optimum(trial, sign * trial.payoffs("agent"), optimal, -math.inf)
        yield "the choice among optima", extreme <= sign * agent_value + 10 * CLOSE


def wrong_refusal(trial: Trial, message: str) -> bool:
    """Return whether a refused request can be met, or what is said to be attainable is not."""
    if not trial.cells:
        return False
    floors, nothing = trial.floors(), 0 * trial.payoffs("agent")
    if optimum(trial, nothing, floors, -math.inf) is not None:
        return True
    stated = re.search(r"(most|least) that is attainable is (\S+)$", message)
    if not stated or len(floors) > 1 or trial.norm == 2:
        return False
    extreme = optimum(trial, floors[0][0], [], -math.inf) * (1 if stated[1] == "most" else -1)
    return abs(extreme - float(stated[2])) > 1e-4


def judge(seed: int) -> tuple[str, str]:
    """Return "right", "loud" or "quietly wrong", and the reason for the last two."""
    trial = draw(seed)
    readings = [replace(trial, cells=cells) for cells in trial.ways] or [trial]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            solution = trial.solve()
    except persuade.InfeasibleError as error:
        if not any(wrong_refusal(each, str(error)) for each in readings):
            return "right", ""
        # A grid may be too coarse for a request. Any other refusal claims that none can meet it.
        return "loud" if "grid" in trial.options else "quietly wrong", f"refused: {error}"
    except (persuade.PersuadeError, Warning) as error:
        return "loud", str(error)
    wrong = [next((x for x, holds in claims_of(t, solution) if not holds), None) for t in readings]
    if all(wrong):
        return "quietly wrong", f"{wrong[0]} is wrong"
    if seed % 10 == 0:
        with tempfile.TemporaryDirectory() as folder:
            persuade.save(solution, Path(folder, "solution.json"))
            solution = persuade.load(Path(folder, "solution.json"))
    check = persuade.verify(solution)
    if not check.ok:
        return "loud", f"not verified: {check.failures[0]}"
    return ("right", "") if check.optimal or "grid" in trial.options else ("loud", "not optimal")


def main(count: int = 1000, first: int = 0) -> int:
    verdicts = Counter()
    for seed in range(first, first + count):
        verdict, reason = judge(seed)
        verdicts[verdict] += 1
        if reason:
            print(f"seed {seed}: {verdict}: {reason}", flush=True)
    print(", ".join(f"{verdicts[name]:,} {name}" for name in ("right", "loud", "quietly wrong")))
    return int(verdicts["quietly wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

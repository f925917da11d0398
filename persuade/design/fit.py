"""From scores and outcomes to a rule whose promises hold in the population.

Both methods choose among optima that leave room under each limit. The proved one tests them on rows
that they were not designed on. The approximate one designs on every row, and estimates the room.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from persuade import checks as check
from persuade import progress
from persuade.checks import Floats, Ints, Seed
from persuade.data.labels import Labels, require_same_order, stake_headings
from persuade.design.candidates import Candidates, Request, Tally
from persuade.errors import InfeasibleError, PersuadeError, Setting
from persuade.model.cases import Cases, outcome_names, width_of
from persuade.model.constraints import Constraint
from persuade.model.form import CaseForm, ScoredRows
from persuade.model.mix import Mix
from persuade.model.options import OPTIONS
from persuade.model.problem import Problem
from persuade.model.solution import Guarantee, Solution
from persuade.model.utilities import Preferences
from persuade.results import FrozenDict
from persuade.stats.dependence import SIGNS, Dependence, find_dependence, samples_of
from persuade.text import counted, level_text, rounded_up
from persuade.tolerances import GAP, MAX_STATES, MIN_GROUP_ROWS

#: The share of the rows that the proved method designs on. The test gets more, because its margin
#: costs more of the budget than the noise in the design does.
_DESIGN_SHARE = 0.3

#: It tries rules that leave from this much room down to this little, in standard errors, each with
#: this share of the room of the one before. A budget starts from all the room that it has.
_MOST_ROOM = 5.0
_LEAST_ROOM = 0.3
_STEP = 0.92

#: The approximate method takes only this share of the risk that is allowed, since it may be
#: a little off. It measures its optimism on both halves of this many splits of the rows.
_RISK_TAKEN = 0.7
_SPLITS = 6

#: It solves at most this many times to find the room. Each time it asks for a little more than the
#: last rule needed, and it stops when a rule passes and needs nearly all that it was given.
_ROUNDS = 8
_EXTRA_ROOM = 0.02
_SETTLED = 0.06

#: It trusts the normal law with this many independent rows or clusters in each group, of which
#: this many have another outcome than the commonest.
_LEAST_UNITS = 30
_LEAST_EVENTS = 10
#: Past this many counts, their covariance takes too long to find.
_MOST_COUNTS = 2500

#: Rows that were drawn with replacement from a table are independent, and yet some repeat. Repeats
#: are taken for clusters if they multiply the variance by more than this, or if every row has one.
_RESAMPLED = 2.5
#: Rounded scores get more, since the true rates of neighbouring scores differ too.
_RESAMPLED_AND_ROUNDED = 4

#: A refusal asks for this many times the rows that these suggest, since the next may be less lucky.
_SPARE_ROWS = 2

_OTHER = Setting("approximate", True)


class TooFewRowsError(InfeasibleError):
    """The rows cannot support the promise. `safest` is the rule that comes nearest, if any."""

    safest: Solution | None = None


def fit(
    scores: Any,
    outcomes: Any,
    utilities: Preferences,
    eps: float | Mapping[Any, float],
    confidence: float | None = 0.95,
    *,
    norm: float = 1,
    rng: Seed = None,
    approximate: bool = False,
    clusters: Any = None,
    weights: Any = None,
    stakes: Any = None,
    groups: Any = None,
    tol: float = GAP,
    decimals: int | None = None,
    margin: float = 0.0,
    predictions: Any = None,
    constraints: Sequence[Constraint | str] | None = None,
    min_agent_value: float | None = None,
    max_action_rates: Mapping[Any, float] | None = None,
    monotone: bool = False,
    max_rate_gaps: Mapping[Any, float] | None = None,
    blind: bool = False,
    among_optima: str = "least_ece",
) -> Solution:
    """Learn a rule that keeps its budget and its constraints in the population, on new cases.

    By default it designs on 30% of the rows and tests on the rest, and the promise is proved for
    every sample size. With `approximate` it designs on all of them, and needs about a third as
    many.

    Parameters
    ----------
    scores : array_like
        Any finite numbers, higher where outcome 1 is likelier. The model that gave them must not
        have been trained on these rows. For more outcomes, a row of probabilities. `Cases` give
        their scores, weights, stakes and groups.
    outcomes : array_like
        0 or 1 for each score; for rows, the outcome's name or position.
    utilities : Utilities, Population or IndirectUtility
    eps : float or dict
        The budget for the population's ECE, in each group if there are any.
    confidence : float or None, default 0.95
        The chance of returning a rule that breaks any budget or constraint is at most
        ``1 - confidence``. None gives the bare optimum for all the rows, which on new rows is
        usually over budget.
    norm : float, default 1
        At least 1, or ``math.inf``. Norm 1 needs the fewest rows.
    rng : int or numpy.random.Generator, optional
        Splits the rows. The default is the same in every run. Trying seeds until one suits voids
        the guarantee.
    approximate : bool, default False
        Rest the promise on a normal approximation, and not on a proof.
    clusters : array_like, optional
        A label for each row. Rows that share one may depend on each other. It needs `approximate`.
    weights : array_like, optional
        How much of the population each row stands for, on any scale. A row is still one
        observation, whatever its weight. It needs `approximate`.
    stakes, groups : array_like, optional
        As for `Cases`.
    constraints, min_agent_value, max_action_rates, max_rate_gaps
        As for `solve`. An equality cannot be promised, so give it a tolerance.
    tol, decimals, margin, predictions, monotone, blind, among_optima
        As for `solve`. An action gets several predictions only if that pays on new rows.

    Returns
    -------
    Solution
        The optimum for the rows at the limits that were safe, with a `guarantee`.

    Raises
    ------
    InfeasibleError
        If the rows are too few. The message says what they could promise.

    Examples
    --------
    >>> from persuade import Utilities, rate
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.random(20_000)
    >>> outcomes = rng.random(20_000) < scores
    >>> buyer = Utilities.from_thresholds([0.75], principal=[0, 1], actions=["pass", "buy"])
    >>> fit(scores, outcomes, buyer, eps=0.04).guarantee
    Guarantee(eps=0.04, confidence=0.95, fit_rows=6000, test_rows=14000...)
    >>> cap = [rate("buy") <= 0.5]
    >>> fit(scores[:3000], outcomes[:3000], buyer, 0.04, approximate=True, constraints=cap).value
    0.48...
    """
    rows = checked_rows(scores, outcomes, utilities, weights, stakes, groups, clusters)
    limits = {
        "decimals": decimals,
        "margin": margin,
        "predictions": predictions,
        "constraints": constraints,
        "min_agent_value": min_agent_value,
        "max_action_rates": max_action_rates,
        "monotone": monotone,
        "max_rate_gaps": max_rate_gaps,
        "blind": blind,
    }
    request = Request(utilities, eps, norm, limits, tol, among_optima)
    generator = check.generator(0 if rng is None else rng)
    if (confidence := checked_confidence(confidence, approximate)) is None:
        return optimum(request, rows)
    if approximate:
        return approximated(request, rows, confidence, generator)
    require_independent(rows)
    designed, tested = split(rows, _DESIGN_SHARE, generator)
    solution = proved(request, rows[designed], rows[tested], confidence)
    # With the mix of all the rows, an evaluation can tell that they are not new to the rule.
    return _finished(solution, rows, solution.guarantee)


def checked_rows(
    scores: Any,
    outcomes: Any,
    utilities: Preferences,
    weights: Any = None,
    stakes: Any = None,
    groups: Any = None,
    clusters: Any = None,
) -> ScoredRows:
    """Check the columns of `fit`, and leave out the rows that have no weight."""
    check.not_too_long(MAX_STATES, scores=scores, outcomes=outcomes)
    given, names = scores, None
    if isinstance(scores, Cases):
        given, names = scores.inputs(takes_scores=True), scores.outcome_names
        require_same_order("scores", names, getattr(utilities, "outcomes", None))
    count, names = width_of(check.floats("scores", given)), names or outcome_names(given, utilities)
    form = CaseForm(True, count == 1, max(count, 2), names, stake_names=stake_headings(stakes))
    if isinstance(scores, Cases):
        form = form.seeing(scores)
    if stakes is not None:
        form = replace(form, stake_columns=width_of(check.floats("stakes", stakes)) or 1)
    if groups is not None:
        labels = Labels.of("groups", groups, np.size(given) // count)
        form = replace(form, group_names=tuple(labels.names.tolist()))
    rows = ScoredRows.of(form, scores, outcomes, weights, stakes, groups, clusters)
    return rows if rows.weights is None else rows[np.flatnonzero(rows.weights)]


def checked_confidence(confidence: Any, approximate: Any) -> float | None:
    """Check these two arguments of `fit`, and return the first."""
    if OPTIONS["approximate"].checked(approximate) and confidence is None:
        raise PersuadeError(Setting("approximate"), " needs a ", Setting("confidence"))
    return None if confidence is None else float(OPTIONS["confidence"].checked(confidence))


def require_independent(rows: ScoredRows) -> None:
    """Raise unless the rows are of the kind that the proof is about."""
    if rows.weights is not None and np.ptp(rows.weights):
        raise PersuadeError("the proof needs rows that count equally. With weights, set ", _OTHER)
    if rows.clusters is not None and len(rows.clusters) < len(rows):
        raise PersuadeError("the proof needs independent rows. With clusters, set ", _OTHER)
    if (found := _dependence(rows)) is not None:
        raise PersuadeError(
            f"the proof needs independent rows, but {found.sign}. Keep one row of each event, or ",
            "set ",
            _OTHER,
            ". If the rows are independent after all, give each its own label in ",
            Setting("clusters"),
        )


def _dependence(rows: ScoredRows) -> Dependence | None:
    """Return the clusters that the rows plainly have, if they were given none."""
    if rows.clusters is not None:
        return None
    samples = samples_of(rows.x, rows.outcomes)
    found = find_dependence(samples, () if rows.codes is None else rows.members())
    if found is None or found.sign != SIGNS["repeats"]:
        return found
    sizes, hits = np.bincount(found.clusters.codes), found.clusters.totals(samples[0].outcomes)
    if (single := sizes[(hits == 0) | (hits == sizes)]).sum() > len(rows) / 2:
        # Most scores have one outcome, as one event does, so their counts are the events' sizes.
        return None if 1 in single and single @ single <= _RESAMPLED * single.sum() else found
    # A rounded score holds several events. Repeats then widen the gaps between neighbours' rates.
    gaps = np.diff(hits / sizes) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1])
    rates = (hits[1:] + hits[:-1]) / (sizes[1:] + sizes[:-1])
    is_wide = gaps.sum() > _RESAMPLED_AND_ROUNDED * rates @ (1 - rates)
    return found if is_wide or np.gcd.reduce(sizes) > 1 else None


def split(rows: ScoredRows, share: float, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return a random `share` of the rows, and the rest. A cluster is never divided.

    Without clusters each group is split on its own, so that both parts have some of it.
    """
    if rows.clusters is not None and (count := len(rows.clusters)) < len(rows):
        first = (rng.permutation(count) < round(share * count))[rows.clusters.codes]
        return np.flatnonzero(first), np.flatnonzero(~first)
    shuffled = map(rng.permutation, rows.members())
    parts = [np.split(each, [max(round(share * len(each)), 1)]) for each in shuffled]
    return np.concatenate([x for x, _ in parts]), np.concatenate([x for _, x in parts])


def optimum(request: Request, rows: ScoredRows) -> Solution:
    """Return the optimum for the rows, with no promise."""
    if rows.clusters is not None:
        raise PersuadeError(Setting("clusters"), " needs a ", Setting("confidence"))
    return _finished(request.solve(request.problem(rows), diagnose=True), rows, None)


@progress.shown()
def proved(
    request: Request, designed: ScoredRows, tested: ScoredRows, confidence: float
) -> Solution:
    """Design on some rows, and test rules with less and less room on others until one fails.

    This is fixed-sequence testing. The result can break a limit only if the first rule that breaks
    one passes the test of that limit, so the risk is not divided among the rules or the limits.
    """
    sizes = np.array([list(map(len, part.members())) for part in (designed, tested)])
    for name, (designing, testing) in zip(designed.form.group_names, sizes.T, strict=False):
        if designing < MIN_GROUP_ROWS or not testing:
            raise TooFewRowsError(f"group {name!r} has too few rows to promise anything about it")
    candidates, passed = Candidates(request, designed), None
    promise = _guarantee(candidates.problem, confidence, len(designed), len(tested))
    for candidate in _with_less_and_less_room(candidates, designed):
        bounds = Tally(candidate, tested).upper_bounds(1 - confidence, candidates.limits)
        if not (bounds <= candidates.limits).all():
            break
        passed = candidate
    if passed is None:
        raise _refusal(candidates, promise, Tally(candidate, designed), bounds, sizes.sum(axis=0))
    return _finished(passed, tested or designed, promise)


def _with_less_and_less_room(candidates: Candidates, designed: ScoredRows) -> Iterator[Solution]:
    """Yield optima that leave the same number of standard errors under every limit."""
    try:
        tally = Tally(candidates.loosest, designed)
    except InfeasibleError as error:
        rows = f"on the {len(designed):,} rows that design the rule, "
        raise InfeasibleError(rows, *error.args, ". ", _OTHER, " designs on every row") from None
    limits, spent, count = candidates.limits, tally.figures, len(candidates.problem.budgets)
    errors = np.sqrt(np.mean((tally.figures_after(tally.noise) - spent) ** 2, axis=0))
    whole = np.minimum(limits[:count], 1) / np.where(errors > 0, errors, math.inf)[:count]
    multiple, last = max(whole.max(), _MOST_ROOM), None
    while multiple > _LEAST_ROOM:
        room = np.append(multiple * errors[:count], min(multiple, _MOST_ROOM) * errors[count:])
        if (candidate := candidates.leaving(room)) not in (None, last):
            yield (last := candidate)
        if (limits - room >= spent).all():
            break
        multiple *= _STEP
    yield candidates.loosest


@progress.shown()
def approximated(
    request: Request, rows: ScoredRows, confidence: float, rng: np.random.Generator
) -> Solution:
    """Design on all the rows, with the least room that makes the estimated risk small enough."""
    if (found := _dependence(rows)) is not None:
        rows = replace(rows, clusters=found.clusters)
    candidates = Candidates(request, rows)
    risk, limits, count = _RISK_TAKEN * (1 - confidence), candidates.limits, len(rows.members())
    tally, none = Tally(candidates.loosest, rows), np.zeros(len(limits))
    if (doubt := _doubt(tally)) is not None:
        sign = "" if found is None else f"{found.sign}, so the rows form clusters, and "
        error = TooFewRowsError(f"the approximation cannot be trusted: {sign}{doubt}")
        whole = np.append(limits[:count], none[count:])
        error.safest = _finished(candidates.nearest(whole, none)[0], rows, None)
        raise error

    def risks(tally: Tally, optimism: list[tuple[Tally, Floats]]) -> tuple[Floats, Floats]:
        """Return draws of the population's figures, and the room that keeps them within limits."""
        drawn = tally.figures_after(tally.noise + sum(tally.gathered(*each) for each in optimism))
        # A limit that is hardly ever reached needs no share of the risk.
        at_risk = np.mean(drawn > limits, axis=0) > risk / (4 * len(limits))
        return drawn, np.maximum(_joint_quantiles(drawn, at_risk, risk) - tally.figures, 0)

    optimism = _optimism(candidates, candidates.nearest(risks(tally, [])[1], none)[0], rows, rng)
    room, given = risks(tally, optimism)[1], none
    passed: list[Solution] = []
    for attempt in range(1, _ROUNDS + 1):
        if attempt == _ROUNDS and not passed:
            room[:count] = limits[:count]
        candidate, given = candidates.nearest((1 + attempt * _EXTRA_ROOM) * room, given)
        drawn, room = risks(tally := Tally(candidate, rows), optimism)
        if np.mean((drawn > limits).any(axis=1)) <= risk:
            passed.append(candidate)
            if (room >= (1 - _SETTLED) * given).all():
                break
    promise = _guarantee(candidates.problem, confidence, len(rows), 0)
    promise = replace(promise, approximate=True, clusters=len(rows.clusters or ()) or None)
    if passed:
        return _finished(max(passed, key=lambda each: each.value), rows, promise)

    bounds = _joint_quantiles(drawn, (drawn > limits).any(axis=0), risk)
    error = _refusal(candidates, promise, tally, bounds, list(map(len, rows.members())))
    alone = _joint_quantiles(drawn[:, :count], np.ones(count, bool), risk)
    budgets = np.maximum(limits[:count], [float(rounded_up(x)) for x in alone]).tolist()
    by_group = FrozenDict(zip(promise.group_eps, budgets, strict=False))
    weaker = replace(promise, eps=max(budgets), group_eps=by_group, constraints=())
    error.safest = _finished(candidate, rows, weaker)
    raise error


def _doubt(tally: Tally) -> str | None:
    """Say why the rows' errors may be far from normal, if they may be."""
    if tally.counts.size > _MOST_COUNTS:
        return f"the rule has over {_MOST_COUNTS:,} pairs of a prediction and an outcome"
    unit = "rows" if tally.rows.clusters is None else "clusters"
    for name, members in zip_longest(tally.rows.form.group_names, tally.rows.members()):
        rows, place = tally.rows[members], "" if name is None else f" in group {name!r}"
        if (effective := round(rows.independent)) < _LEAST_UNITS:
            return f"the {unit}{place} count as {effective} of equal size. It needs {_LEAST_UNITS}"
        rare = rows.outcomes != check.sums(rows.outcomes, rows.masses).argmax()
        if (events := len(np.unique(rows.units[rare]))) < _LEAST_EVENTS:
            return f"only {events} {unit}{place} have a rarer outcome. It needs {_LEAST_EVENTS}"
    return None


def _optimism(
    candidates: Candidates, typical: Solution, rows: ScoredRows, rng: np.random.Generator
) -> list[tuple[Tally, Floats]]:
    """Measure how much better a rule looks on its own rows, by designing on halves of them.

    Each rule comes with its part of the mean change in counts, from its own half to the other.
    """
    found = []
    for _ in range(_SPLITS):
        halves = [rows[half] for half in split(rows, 0.5, rng)]
        if not all(len(members) for half in halves for members in half.members()):
            continue
        try:
            solutions = [candidates.like(typical, half) for half in halves]
        except PersuadeError:  # a half has too little of some group, or cannot meet the limits
            continue
        # Both halves are used, so that chance differences between them cancel.
        for solution, own, other in zip(solutions, halves, halves[::-1], strict=True):
            seen, unseen = Tally(solution, own), Tally(solution, other)
            shares = (each.counts / each.counts.sum() for each in (unseen, seen))
            found.append((seen, np.subtract(*shares)))
    # Twice the rows divide the optimism by the root of 2, or a little more.
    scale = rows.masses.sum() / math.sqrt(2) / max(len(found), 1)
    return [(tally, scale * change) for tally, change in found]


def _joint_quantiles(figures: Floats, counted: Any, risk: float) -> Floats:
    """Return each figure's quantile, at a level that any `counted` one passes with this `risk`."""
    ranks = figures[:, counted].argsort(axis=0).argsort(axis=0).max(axis=1, initial=0)
    level = 1 - risk
    rank = max(np.quantile(ranks, level, method="higher"), math.ceil(level * (len(figures) - 1)))
    return np.asarray(np.sort(figures, axis=0)[rank])


def _guarantee(problem: Problem, confidence: float, designed: int, tested: int) -> Guarantee:
    budgets = FrozenDict(zip(problem.prior.group_names, problem.budgets, strict=False))
    names = tuple(map(str, problem.constraints))
    return Guarantee(problem.eps, confidence, designed, tested, budgets, constraints=names)


def _finished(solution: Solution, rows: ScoredRows, promise: Guarantee | None) -> Solution:
    """Give a solution its guarantee, and its rule the mix of these rows' scores."""
    predictor = replace(solution.predictor, mix=Mix.of(rows.x, rows.masses, rows.independent))
    return replace(solution, predictor=predictor, guarantee=promise)


def _refusal(
    candidates: Candidates, promise: Guarantee, safest: Tally, bounds: Floats, sizes: Any
) -> TooFewRowsError:
    """Say which promise fails by most, what the rows could promise, and how many would do."""
    problem, limits, spent = candidates.problem, candidates.limits, safest.figures
    count, names = len(problem.budgets), problem.prior.group_names
    with np.errstate(divide="ignore", invalid="ignore"):
        shortfalls = np.where(bounds > limits, (bounds - spent) / np.maximum(limits - spent, 0), 0)
    worst = int(shortfalls[:count].argmax() if shortfalls[:count].any() else shortfalls.argmax())
    if worst < count:
        place = f" in group {names[worst]!r}" if names else ""
        size, request = int(sizes[worst]), f"an ECE within {limits[worst]:g}{place}"
        offer = f"The least eps that they could promise is about {rounded_up(bounds[:count].max())}"
    else:
        row = problem.rows[worst - count]
        constraint = problem.constraints[row.constraint]
        size, request = int(sum(sizes)), str(constraint)
        excess = float(rounded_up(bounds[worst] - limits[worst]))
        offer = f"They could promise a bound of about {constraint.bound + row.sign * excess:.3g}"
    # Both the noise in the design and the margin of the test shrink as the root of the rows.
    if (enough := _SPARE_ROWS * size * shortfalls[worst] ** 2) < 1e12:
        offer += f", and roughly {float(rounded_up(enough)):,.0f} rows would do for yours"
    other = [] if promise.approximate else [". ", _OTHER, " needs fewer, since it uses every row"]
    return TooFewRowsError(
        f"{counted(size, 'row')} {'are' if size > 1 else 'is'} too few to promise {request} with"
        f" {level_text(promise.confidence)} confidence. {offer}",
        *other,
    )

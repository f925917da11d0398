"""The checker of a monotone solution: its shape, its cuts, and a search for a better rule."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from persuade.checks import Floats, sums
from persuade.model.monotone import MonotoneCertificate
from persuade.model.stake import VALUE_ROUNDING, allowed_gap
from persuade.tolerances import GAP, LEAST_CUTS, ece_allowance
from persuade.verification.certificates.monotone_runs import RunTable
from persuade.verification.certificates.monotone_search import RivalSearch
from persuade.verification.recount import Recount
from persuade.verification.results import SUMMED, Check, Proved, Structure, relative

#: A rival that meets a constraint exactly may seem to miss it by rounding. So it may use this share
#: of the ECE's allowance, and miss a guard rail by this share of its range.
_SHARE_OF_ALLOWANCE, _RAIL_ROUNDING = 0.05, 1e-12
#: A rival counts if it beats the stated bound by this share of the stake, which the gap includes.
_NOTICED = GAP / 4
_NO_THEOREM = Structure(False, "the rule must be monotone")
_UNFINISHED = (
    "The search for a better monotone rule was too large to finish, so the gap is only what it"
    " proved before it stopped."
)


def check_monotone(recount: Recount) -> Proved:
    """Search the monotone rules on the certificate's cuts for one that beats the stated bound."""
    solution, certificate = recount.solution, recount.solution.certificate
    assert isinstance(certificate, MonotoneCertificate)
    if condition := _unmet_condition(recount, certificate):
        return Proved.nothing(condition)
    stated = max(solution.upper_bound - solution.value, 0.0)
    noticed = allowed_gap(solution.value, recount.stake, _NOTICED) / 2
    floor = _next_value(recount, certificate, stated + noticed)
    found, left_out = _rival_search(recount, certificate).best_above(floor)
    claim = "no monotone rule on these cuts was found that beats upper_bound"
    checks = (*_cut_checks(recount, certificate), Check("bound", claim, found - stated, noticed))
    finished = left_out == -math.inf
    return Proved(
        checks,
        max(stated + noticed, left_out),
        _NO_THEOREM,
        among=certificate.rivals(solution.problem.prior),
        unchecked=("free_value", "certificate.scale") + ("upper_bound",) * (not finished),
        notes=(_UNFINISHED,) * (not finished),
    )


def _unmet_condition(recount: Recount, certificate: MonotoneCertificate) -> str:
    """Name a condition that the certificate must meet to prove anything, and does not."""
    problem, cuts = recount.solution.problem, certificate.cuts
    prices = np.append(certificate.rail_prices, [certificate.budget_price, certificate.value_step])
    conditions = {
        "its problem asks for a monotone rule": problem.monotone and not problem.min_resolution,
        "its cuts increase": np.isfinite(cuts).all() and (np.diff(cuts) > 0).all(),
        "it has no more cuts than can be searched": len(cuts) <= RunTable.MAX_CUTS,
        "it prices each constraint": len(certificate.rail_prices) == len(recount.constraints),
        "its multipliers are not negative": (np.isfinite(prices) & (prices >= 0)).all(),
    }
    return next((condition for condition, met in conditions.items() if not met), "")


def _cut_checks(recount: Recount, certificate: MonotoneCertificate) -> Iterator[Check]:
    """Check that the search covers as many rules as promised, and the rows behind the prior."""
    inputs, prior, cuts = recount.inputs, recount.solution.problem.prior, certificate.cuts
    block = cuts.searchsorted(inputs.lows, "right")
    faults = [
        (block != cuts.searchsorted(inputs.highs, "right")).sum(),  # a cut inside a state
        len(cuts) + 1 - len(np.unique(block)),  # a cut that parts nothing
        min(len(block) - 1, LEAST_CUTS) - len(cuts),
    ]
    claim = f"the cuts part all of the states, or are at least {LEAST_CUTS:,}"
    yield Check("cuts", claim, max(faults), 0)
    if prior.score_counts is not None and prior.score_edges is not None:
        state = prior.score_edges.searchsorted(inputs.lows, "right")
        weights = sums(state, inputs.weights, len(prior.states))
        truths = sums(state, inputs.weights * inputs.truths, len(prior.states)) / weights
        miss = np.max([relative(weights, prior.weights), relative(truths, prior.states)])
        yield Check("counts", "the counts by score add up to the prior", miss, SUMMED)


def _next_value(recount: Recount, certificate: MonotoneCertificate, gain: float) -> float:
    """Return a floor on every gain above `gain`. It is higher where values come in whole steps.

    A rule's value is the sum of what each block adds for each cell that it moves up. The stated
    step is trusted only as far as those amounts are really multiples of it.
    """
    inputs, cells, step = recount.inputs, recount.cells, certificate.value_step
    if not step or gain == math.inf:
        return gain
    block = certificate.cuts.searchsorted(inputs.lows, "right")
    outcomes = [sums(block, inputs.weights * share) for share in (1 - inputs.truths, inputs.truths)]
    payoffs = cells.principal[cells.open] - recount.solution.value
    amounts = np.diff(payoffs, axis=0) @ outcomes
    lowest = float((payoffs[0] @ outcomes).sum())  # every case in the first cell
    off = np.abs(amounts - step * np.round(amounts / step)).sum()
    off += VALUE_ROUNDING * (np.abs(amounts).sum() + abs(lowest))
    following = lowest + step * (np.floor((gain - off - lowest) / step) + 1) - off
    return float(np.fmax(gain, following if following < math.inf else gain))


def _rival_search(recount: Recount, certificate: MonotoneCertificate) -> RivalSearch:
    """Set up the search, with each rule's value measured from the solution's."""
    problem, cells = recount.solution.problem, recount.cells
    budget = problem.eps + _SHARE_OF_ALLOWANCE * ece_allowance(problem.prior.mean, problem.eps)
    tables = [_with_error(cells.principal - recount.solution.value, 0.0)]
    prices = [1.0]
    if problem.norm < math.inf:
        tables.append(_with_error(np.ones_like(cells.principal), -1.0))
        prices.append(certificate.budget_price)
    max_masses = np.full(len(cells.open), np.inf)
    for constraint, price in zip(recount.constraints, certificate.rail_prices, strict=True):
        payoffs = constraint.payoffs
        span = np.ptp(recount.at_hull(payoffs[cells.open])) or 1.0
        floor = constraint.floor - _RAIL_ROUNDING * span
        # Where no cell earns anything towards the floor, no single run may fall below it.
        only_loses = (payoffs <= 0).all() and (payoffs[:, 0] == payoffs[:, 1]).all()
        losing = np.flatnonzero(payoffs[:, 0] < 0)
        if only_loses and floor <= 0:
            max_masses[losing] = np.minimum(max_masses[losing], floor / payoffs[losing, 0])
            if len(losing) <= 1:
                continue
        tables.append(_with_error((payoffs - floor) / span, 0.0))
        prices.append(price * span)
    runs = RunTable.of(recount.inputs, certificate.cuts, cells, budget, problem.norm, max_masses)
    return RivalSearch(runs, np.array(tables), np.array(prices), recount.stake)


def _with_error(payoffs: Floats, per_error: float) -> Floats:
    return np.pad(payoffs, ((0, 0), (0, 1)), constant_values=per_error)

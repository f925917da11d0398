"""The errors for a request that cannot be met. Each says what is attainable."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from persuade.errors import InfeasibleError
from persuade.model.compiled import Constraint


def budget_too_small(budgets: Sequence[Constraint], least: float) -> InfeasibleError:
    """Return the error for allowed predictions that are too far from the truth."""
    return InfeasibleError(
        f"no predictor with these predictions has an ECE within {_listed(budgets)}; "
        f"the least eps that would do is {_rounded(least, ROUND_CEILING)}"
    )


def budgets_in_conflict(budgets: Sequence[Constraint], least: float) -> InfeasibleError:
    """Return the error for groups whose budgets can each be met, but not all by one rule."""
    return InfeasibleError(
        f"no predictor with these predictions meets {_listed(budgets)} together; "
        f"the least eps that would do for every group is {_rounded(least, ROUND_CEILING)}"
    )


def guard_rail_too_tight(
    rail: Constraint, met: Sequence[Constraint], attainable: float
) -> InfeasibleError:
    """Return the error for a guard rail that cannot join the constraints that are `met`."""
    extreme, rounding = ("most", ROUND_FLOOR) if rail.sense == ">=" else ("least", ROUND_CEILING)
    return InfeasibleError(
        f"no predictor meets {rail} with {_listed(met)}; "
        f"the {extreme} that is attainable is {_rounded(attainable, rounding)}"
    )


def _listed(constraints: Sequence[Constraint]) -> str:
    return " and ".join(map(str, constraints))


def _rounded(number: float, direction: str) -> str:
    """Show six digits, rounded the way that keeps the figure attainable."""
    without_noise = Context(prec=12).create_decimal_from_float(number)
    return f"{float(Context(prec=6, rounding=direction).plus(without_noise)) + 0:g}"

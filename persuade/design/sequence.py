"""The plan that every `fit` follows: split the rows, and test predictors at growing budgets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from persuade.errors import InfeasibleError

Candidate = TypeVar("Candidate")

#: The share of the rows that gives the prior. The test gets more, because its margin costs more of
#: the budget than the prior's noise does.
_FIT_SHARE = 0.3

#: Each budget that is tried spends this share of what the one before left of eps.
_STEP = 0.05

#: The steps end when what is left is this share of the test's margin, about 1 / sqrt(rows).
_LEAST_SHARE_OF_MARGIN = 0.1

# A refusal advises a round number of rows that is clearly more than was given.
_ROUND_NUMBERS = [step * 10**power for power in range(11) for step in (10, 15, 20, 30, 50, 70)]
_LEAST_INCREASE = 1.3


def rows_to_fit(rows: int) -> int:
    """Return how many of the rows give the prior."""
    return max(round(_FIT_SHARE * rows), 1)


def unspent_shares(eps_in_margins: float) -> Iterator[float]:
    """Yield the shares of eps to leave unspent, from all of it down, in steps that shrink."""
    unspent, least = 1.0, min(_STEP, _LEAST_SHARE_OF_MARGIN / max(eps_in_margins, 1))
    while unspent > least:
        yield unspent
        unspent *= 1 - _STEP


def readable(budget: float) -> float:
    """Round a budget that will be printed."""
    return float(f"{budget:.4g}")


def last_to_pass(
    candidates: Iterable[Candidate],
    passes: Callable[[Candidate], bool],
    refusal: Callable[[Candidate], str],
) -> Candidate:
    """Return the last candidate before the first failure, or explain why the first one fails.

    This is fixed-sequence testing. The result can be over its budget only if the first candidate
    that is over it passes, so the risk need not be divided among the candidates.
    """
    passed = None
    for candidate in candidates:
        if passes(candidate):
            passed = candidate
        elif passed is None:
            raise InfeasibleError(refusal(candidate))
        else:
            break
    assert passed is not None
    return passed


def larger_sizes(rows: float) -> list[int]:
    """Return the numbers of rows that a refusal may advise in place of `rows`."""
    return [size for size in _ROUND_NUMBERS if size >= _LEAST_INCREASE * rows]

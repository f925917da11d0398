"""Several tests at once, with the chance of any false finding held to the level."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Protocol, TypeVar

import numpy as np

from persuade.auditing.examination import Settings
from persuade.checks import at_most
from persuade.errors import PersuadeError
from persuade.stats import significance

#: The strictest of Holm's levels is this many times the least p-value that the draws can give.
#: At 1, a single unlucky draw would clear a test.
_DRAWS_BEYOND = 4

#: A test is simulated again if fewer than this many of its first draws were as bad as the rows.
_DOUBTFUL_RANK = 5

#: More draws than this for a test would take minutes.
_MAX_DRAWS = 200_000

#: A promise's bounds from flipped signs take more draws for each group the more groups there are.
_MAX_FLIPPED_PROMISES = 100


class SimulatedTest(Protocol):
    """A test whose p-value is a rank among draws."""

    p_value: float

    def finer_p_value(self, simulations: int) -> float:
        """Return the p-value from a fresh and larger set of draws."""


Test = TypeVar("Test", bound=SimulatedTest)


def draws_needed(count: int, what: str, settings: Settings) -> int:
    """Return how many draws let one of `count` tests stand out. An error calls them `what`."""
    needed = math.ceil(_DRAWS_BEYOND * count / (1 - settings.confidence))
    if needed > _MAX_DRAWS:
        raise PersuadeError(
            f"{what} at a confidence of {settings.confidence!r} would need {needed:,} simulations"
            f" each, and the limit is {_MAX_DRAWS:,}"
        )
    return needed


def check_promise_count(groups: int, plain: bool, settings: Settings) -> None:
    """Refuse more groups than a promise can be checked in, if the rows are not `plain`."""
    if settings.has_promise and not plain:
        at_most("groups for a promise with weights or clusters", groups, _MAX_FLIPPED_PROMISES)


def adjusted(tests: Iterable[Test], needed: int, settings: Settings) -> list[tuple[Test, float]]:
    """Return each test with its p-value by Holm's method, which allows any dependence."""
    # Only a test with one of the least p-values needs the resolution of more draws. Its new one
    # is capped at `doubtful`, so that it stays a valid p-value on either side of that.
    doubtful = _DOUBTFUL_RANK / (settings.simulations + 1)
    done, p_values = [], []
    for test in tests:
        again = test.p_value <= doubtful and needed > settings.simulations
        p_values.append(min(test.finer_p_value(needed), doubtful) if again else test.p_value)
        done.append(test)
    return list(zip(done, significance.holm(np.array(p_values)).tolist(), strict=True))

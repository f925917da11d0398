"""The table of options. Problem files, flags and reports all follow from it.

To add an option, give it a row in `OPTIONS`, and a parameter in each public function that its row
names. A limit also needs a field in `Problem` and in its saved record.
"""

from __future__ import annotations

import math
import numbers
from dataclasses import KW_ONLY, dataclass
from typing import Any

from persuade.errors import PersuadeError
from persuade.tolerances import MAX_DECIMALS, MAX_GRID_POINTS


@dataclass(frozen=True)
class Option:
    """One option. Its name is its argument in Python, its key in a file and its flag."""

    name: str
    #: The type of its value.
    kind: Any
    #: The public functions that take it. A command takes the options of those that it calls.
    functions: tuple[str, ...]
    help: str
    _: KW_ONLY
    #: The ends of a number's range, or the words that text may be.
    allowed: tuple[Any, ...] = ()
    #: Whether those ends are left out.
    strict: bool = False
    #: What a report calls it. Only a limit has one: an option that narrows which predictors are
    #: allowed. Limits are part of the problem, so they are saved with it and verified.
    label: str | None = None
    #: A value in TOML that suits the starter problem. Without one, the starter leaves it out.
    example: str | None = None

    def checked(self, value: Any, name: str | None = None) -> Any:
        """Return a number, word or switch as it is kept, or raise an error that names it."""
        import numpy as np  # the command's help reads this table, and must not wait for NumPy

        from persuade import checks

        name = name or self.name
        if self.name == "grid" and not isinstance(value, numbers.Real):
            points = checks.probabilities(name, value)
            checks.at_most("grid points", len(points), MAX_GRID_POINTS)
            return points
        if self.kind is float:
            return checks.number(name, value, *self.allowed, strict=self.strict)
        if self.kind is int:
            return checks.integer(name, value, *self.allowed)
        if self.kind is str:
            return checks.choice(name, value, self.allowed)
        if not isinstance(value, bool | np.bool_):  # Python would count the text "false" as true
            raise PersuadeError(f"{name} must be true or false, but is {value!r:.80}")
        return bool(value)


_DESIGN = ("solve", "fit", "frontier")
_ANY_JOB = (*_DESIGN, "worst_case")
_ROWS = (
    Option(
        "margin",
        float,
        _DESIGN,
        "Stay this far from every threshold.",
        allowed=(0, 1),
        label="Margin",
        example="0.01",
    ),
    Option(
        "decimals",
        int,
        _ANY_JOB,
        "Publish this many decimals, never on a threshold.",
        allowed=(0, MAX_DECIMALS),
        label="Decimals",
        example="2",
    ),
    Option(
        "predictions",
        list[float],
        _ANY_JOB,
        "Publish only these values, or for more outcomes, rows such as 0.7,0.1,0.2.",
        label="Allowed predictions",
        example="[0.0, 0.25, 0.55, 0.9]",
    ),
    Option(
        "constraints",
        list[str],
        _ANY_JOB,
        "One more bound on a rate, such as \"rate('convict', outcome=0) <= 0.25\".",
        label="Constraints",
        example="[\"rate('convict', outcome=0) <= 0.25\"]",
    ),
    Option(
        "min_agent_value",
        float,
        _DESIGN,
        "A floor on the agent's expected payoff.",
        label="Least value for the agent",
        example="0.65",
    ),
    Option(
        "max_action_rates",
        dict[str, float],
        _DESIGN,
        "The largest share of cases for an action.",
        label="Largest shares",
        example="{ convict = 0.5 }",
    ),
    Option(
        "max_rate_gaps",
        dict[str, float],
        _DESIGN,
        "The largest difference between groups in an action's share of cases.",
        label="Largest differences between groups",
    ),
    Option(
        "blind",
        bool,
        _ANY_JOB,
        "The rule may not see the group. It needs decimals or predictions.",
        label="Blind to the group",
    ),
    Option(
        "monotone",
        bool,
        _ANY_JOB,
        "Publish a step function that is non-decreasing and not randomised. It has no frontier.",
        label="Monotone",
        example="true",
    ),
    Option(
        "min_resolution",
        float,
        ("worst_case",),
        "The share of the prior's variance that predictions must keep.",
        allowed=(0, 1),
        label="Least resolution",
        example="0.9",
    ),
    Option(
        "among_optima",
        str,
        ("solve", "fit"),
        "least_ece (the default), best_for_agent or worst_for_agent.",
        allowed=("least_ece", "best_for_agent", "worst_for_agent"),
        example='"best_for_agent"',
    ),
    Option(
        "method",
        str,
        ("solve",),
        "two-step (the default), or direct for a cross-check.",
        allowed=("two-step", "direct"),
    ),
    Option(
        "tol",
        float,
        _ANY_JOB,
        "The gap to certify, or a frontier's accuracy, as a share of the payoff scale.",
        allowed=(0, math.inf),
        strict=True,
    ),
    Option(
        "grid",
        int,
        ("solve",),
        "Solve once on this many points, without refining.",
        allowed=(2, MAX_GRID_POINTS),
    ),
    Option(
        "max_loss",
        float,
        ("contract",),
        "The most the agent may lose, as a share of the truth's worth.",
        allowed=(0, math.inf),
    ),
    Option(
        "confidence",
        float,
        ("fit", "contract"),
        "How sure a fit's promises on new cases, or a contract's audit, must be.",
        allowed=(0, 1),
        strict=True,
        example="0.95",
    ),
    Option(
        "approximate",
        bool,
        ("fit",),
        "Design on every row, and rest the confidence on a normal approximation.",
    ),
    Option(
        "ties",
        str,
        ("contract",),
        "What the agent does on a forecast equal to a threshold: act (the default) or pass.",
        allowed=("act", "pass"),
    ),
    # In Python this one is `rng`, which takes a generator too.
    Option("seed", int, ("fit",), "Splits the rows for confidence. By default, 0.", allowed=(0,)),
)

OPTIONS = {option.name: option for option in _ROWS}
LIMITS = {name: option for name, option in OPTIONS.items() if option.label is not None}


def options_of(*functions: str) -> dict[str, Option]:
    """Return the options that any of these public functions takes."""
    return {name: each for name, each in OPTIONS.items() if set(functions) & set(each.functions)}

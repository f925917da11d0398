"""The table of options. Problem files and flags follow from it.

To add one, give it a row in `OPTIONS`, a place in `TAKEN_BY` and a parameter in those functions.
A limit also needs a field in `Problem` and in its saved record.
"""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

from persuade.errors import PersuadeError
from persuade.tolerances import MAX_DECIMALS, MAX_GRID_POINTS

A_CONSTRAINT = "rate('convict', outcome=0) <= 0.25"


@dataclass(frozen=True)
class Option:
    """One option. Its name is its argument in Python, its key in a file and its flag."""

    name: str
    #: The type of its value.
    kind: Any
    help: str
    #: The ends of a number's range, or the words that text may be.
    allowed: tuple[Any, ...] = ()
    #: A value in TOML that suits the starter problem. Without one, the starter leaves it out.
    example: str | None = None
    #: Whether the ends of a range are left out.
    strict: bool = False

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


_SHARE, _RATES = (0, 1), dict[str, float]
_AMONG = ("least_ece", "best_for_agent", "worst_for_agent")
#: Limits narrow which predictors are allowed. They are part of a problem, so saved and verified.
_LIMITS = (
    Option("margin", float, "Stay this far from every threshold.", _SHARE, example="0.01"),
    Option("decimals", int, "Publish predictions with this many decimals.", (0, MAX_DECIMALS), "2"),
    Option(
        "predictions",
        list[float],
        "Publish only these values, or for more outcomes, rows such as 0.7,0.1,0.2.",
        example="[0.0, 0.25, 0.55, 0.9]",
    ),
    Option(
        "constraints",
        list[str],
        f'One more bound on a rate, such as "{A_CONSTRAINT}".',
        example=f'["{A_CONSTRAINT}"]',
    ),
    Option("min_agent_value", float, "A floor on the agent's expected payoff.", example="0.65"),
    Option("max_action_rates", _RATES, "A cap on an action's share.", example="{ convict = 0.5 }"),
    Option("max_rate_gaps", _RATES, "A cap on the gap between groups in an action's share."),
    Option("blind", bool, "The rule may not see the group. It needs decimals or predictions."),
    Option("monotone", bool, "Publish a non-decreasing rule, not randomised.", example="true"),
    Option("min_resolution", float, "A worst case keeps this share of variance.", _SHARE, "0.9"),
)
_OTHERS = (
    Option(
        "among_optima",
        str,
        "least_ece (the default), best_for_agent or worst_for_agent.",
        _AMONG,
        example='"best_for_agent"',
    ),
    Option(
        "method",
        str,
        "two-step (the default), or direct for a cross-check.",
        ("two-step", "direct"),
    ),
    Option("tol", float, "The gap to certify, as a share of the payoff scale.", (0,), strict=True),
    Option("grid", int, "Solve once on this many points, without refining.", (2, MAX_GRID_POINTS)),
    Option(
        "max_loss", float, "The most the agent may lose, as a share of the truth's worth.", (0,)
    ),
    Option(
        "confidence",
        float,
        "How sure a fit's promises on new cases, or a contract's audit, must be.",
        _SHARE,
        example="0.95",
        strict=True,
    ),
    Option("approximate", bool, "Design on every row, with an approximate confidence."),
    Option(
        "ties",
        str,
        "What the agent does on a threshold: act (the default) or pass.",
        ("act", "pass"),
    ),
    # In Python this one is `rng`, which takes a generator too.
    Option("seed", int, "Splits the rows for confidence. By default, 0.", (0,)),
)
LIMITS = {option.name: option for option in _LIMITS}
OPTIONS = LIMITS | {option.name: option for option in _OTHERS}

_ANY_JOB = {"decimals", "predictions", "constraints", "blind", "monotone", "tol"}
_DESIGN = _ANY_JOB | {"margin", "min_agent_value", "max_action_rates", "max_rate_gaps"}
#: The options of each public function. A command takes those of the functions that it calls.
TAKEN_BY = {
    "solve": _DESIGN | {"among_optima", "method", "grid"},
    "fit": _DESIGN | {"among_optima", "confidence", "approximate", "seed"},
    "frontier": _DESIGN,
    "worst_case": _ANY_JOB | {"min_resolution"},
    "contract": {"max_loss", "confidence", "ties"},
}


def options_of(*functions: str) -> dict[str, Option]:
    """Return the options that any of these public functions takes."""
    return {name: x for name, x in OPTIONS.items() if any(name in TAKEN_BY[f] for f in functions)}

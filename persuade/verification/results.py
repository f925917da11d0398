"""What the verifier reports."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from persuade.checks import Floats, frozen
from persuade.model.payoff_scale import gap_text, optimal_text
from persuade.results import AsDict
from persuade.text import Printable, Summary
from persuade.tolerances import GAP


@dataclass(frozen=True)
class Check(AsDict):
    """One claim, and how far it is from true.

    Attributes
    ----------
    name, claim : str
    excess : float
        By how much the claim is missed: 0 if it holds exactly, NaN if it cannot be measured.
    allowed : float
        The excess that rounding, or the verifier's ``tol``, accounts for.
    ok : bool
    """

    name: str
    claim: str
    excess: float
    allowed: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "excess", float(np.maximum(self.excess, 0)) + 0.0)
        object.__setattr__(self, "allowed", float(self.allowed))

    @property
    def ok(self) -> bool:
        """Whether the claim holds."""
        return self.excess <= self.allowed < np.inf

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes and `ok`, as plain data."""
        return {"ok": self.ok, **super().to_dict()}

    def __str__(self) -> str:
        if self.ok:
            return f"{self.name} holds: {self.claim}."
        size = ""
        if self.excess < np.inf:
            size = f" by {self.excess:.3g} ({self.allowed:.2g} is allowed)"
        return f"{self.name} fails{size}. The claim was that {self.claim}."


@dataclass(frozen=True, eq=False, repr=False)
class Structure(Printable, AsDict):
    """Whether a predictor has the shape that the three-interval theorem gives an optimum.

    Attributes
    ----------
    applies : bool
    reason : str
        Why the theorem does not apply. Empty if it does.
    checks : tuple of Check
        The theorem's two halves, "three intervals" and "convex payoff".
    q_low, q_high : float or None
        Predictions up to `q_low` are at most their true probability, those from `q_high` are at
        least it, and those between are calibrated.
    alpha : float or None
        The size of the slope of Gamma* in both tails.
    knots, values : ndarray
        Gamma* on [0, 1], linear between its knots. Empty if the theorem does not apply.
    holds : bool or None
    """

    applies: bool
    reason: str = ""
    checks: tuple[Check, ...] = ()
    q_low: float | None = None
    q_high: float | None = None
    alpha: float | None = None
    knots: Floats = field(default_factory=lambda: frozen([]))
    values: Floats = field(default_factory=lambda: frozen([]))

    @property
    def holds(self) -> bool | None:
        """Whether both halves hold. None if the theorem does not apply."""
        return all(self.checks) if self.applies else None

    def __bool__(self) -> bool:
        return bool(self.holds)

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes and `holds`, as plain data."""
        return {"holds": self.holds, **super().to_dict()}

    def verdict(self) -> str:
        """Say in one sentence whether the structure holds."""
        if not self.applies:
            return f"The three-interval theorem does not apply: {self.reason}."
        if not self.holds:
            return "The three-interval structure does not hold."
        figures = f"q_low {self.q_low:.6g}, q_high {self.q_high:.6g}, alpha {self.alpha:.6g}"
        return f"The three-interval structure holds: {figures}."

    def summary(self) -> Summary:
        """Return what it prints as."""
        return Summary([self.verdict(), *(str(check) for check in self.checks if not check)])


@dataclass(frozen=True, eq=False, repr=False)
class Verification(Printable, AsDict):
    """The outcome of `verify`. It is true if every check passed, and ``result[name]`` is one.

    Attributes
    ----------
    checks : tuple of Check
        They include the two halves of the theorem, where it applies.
    structure : Structure
    notes : tuple of str
        Limits on what was verified.
    gap : float
        The most that another predictor could add to the value. Infinite if the solution is unsound.
    stake : float
        The payoff scale, as the verifier derives it. A ``tol`` is a share of this.
    optimal : bool
        Whether every check passed and `gap` is within 1e-9 of `stake`.
    unchecked : tuple of str
        The attributes of the solution that no check covers.
    among : str or None
        The rules that `gap` and `optimal` compare it with, if they are monotone or read bins.
    ok : bool
    failures : tuple of Check
    """

    checks: tuple[Check, ...]
    structure: Structure
    notes: tuple[str, ...] = ()
    gap: float = math.inf
    stake: float = math.nan
    optimal: bool = False
    unchecked: tuple[str, ...] = ()
    among: str | None = None

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return all(self.checks)

    @property
    def failures(self) -> tuple[Check, ...]:
        """The checks that failed."""
        return tuple(check for check in self.checks if not check)

    def __bool__(self) -> bool:
        return self.ok

    def __getitem__(self, name: str) -> Check:
        return {check.name: check for check in self.checks}[name]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes and `ok`, as plain data."""
        return {"ok": self.ok, **super().to_dict()}

    def verdict(self) -> list[str]:
        """Return the sentences that give the outcome. A wide gap comes first."""
        count = len(self.checks)
        title = f"Verified: all {count} checks passed."
        if not self.ok:
            title = f"Not verified: {len(self.failures)} of {count} checks failed."
        lines = [title, *map(str, self.failures)]
        if self.optimal:
            return [*lines, f"The solution is {optimal_text(self.among)}."]
        if self.ok or GAP * self.stake < self.gap < math.inf:
            return [gap_text(self.gap, self.among), *lines]
        return lines

    def caveats(self) -> list[str]:
        """Return the sentences on the structure and on what was not checked."""
        if not self.ok:
            # Once a check has failed, a structure that holds is no more than one check passed.
            return []
        return [self.structure.verdict(), f"Not checked: {', '.join(self.unchecked)}."]

    def summary(self) -> Summary:
        """Return what it prints as."""
        return Summary([*self.verdict(), *self.caveats(), *self.notes])


def unproved(condition: str, excess: float = math.inf, allowed: float = 0) -> Verification:
    """Return what is proved by a certificate that does not meet this `condition`."""
    structure = Structure(False, "the certificate is malformed")
    return Verification((Check("certificate", condition, excess, allowed),), structure)


def unmet(conditions: dict[str, Any], *multipliers: Floats | float) -> str | None:
    """Name a condition that a certificate must meet to prove anything, and does not."""
    signs = all(np.all(np.isfinite(each) & (each >= 0)) for each in multipliers)
    conditions = conditions | {"its multipliers are not negative": signs}
    return next((condition for condition, met in conditions.items() if not met), None)


def worst(checks: Iterable[Check]) -> Check:
    """Return a check that fails if any does, and of those the one that misses by most."""
    return max(checks, key=lambda check: (not check.ok, check.excess))

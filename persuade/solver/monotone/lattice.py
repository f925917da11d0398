"""Values that come in whole steps, as they do when masses are counts and payoffs are round.

With payoffs that rise evenly in the prediction, a vast number of paths have the same priced value.
No search could rule them all out, but none has to if the bound is less than a step above the best.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from persuade.checks import Floats
from persuade.solver.monotone.blocks import Blocks

#: A smaller step between scaled values would not tighten any bound.
_LEAST_STEP = 1e-8
#: In looking for a common step, the last guess is divided by at most this.
_MAX_DIVISOR = 10**5
#: A change in value that is this near to a whole number of steps is one, but for rounding.
_WHOLE = 1e-6


@dataclass(frozen=True)
class Lattice:
    """Unless `step` is 0, each path's value is within `error` of `origin` plus whole steps."""

    origin: float = 0.0
    step: float = 0.0
    error: float = 0.0

    @classmethod
    def of(cls, blocks: Blocks, rates: Floats) -> Lattice:
        """Find a common divisor of what each block adds by moving up one cell."""
        outcomes = np.array([blocks.masses - blocks.positives, blocks.positives])
        changes = np.abs(np.diff(rates[:, :2], axis=0) @ outcomes).ravel()
        step = float(changes[changes > _LEAST_STEP].min(initial=math.inf))
        while _LEAST_STEP < step < math.inf and not rates[:, 2].any():
            multiples = np.rint(changes / step)
            uneven = changes[np.abs(changes / step - multiples) > _WHOLE]
            if not len(uneven):
                step = float(changes.sum() / multiples.sum())  # this has more digits right
                error = float(np.abs(changes - step * multiples).sum())
                return cls(float(rates[0, :2] @ outcomes.sum(axis=1)), step, error)
            step /= max(
                Fraction(uneven.min() / step).limit_denominator(_MAX_DIVISOR).denominator, 2
            )
        return cls()

    def rounded_down(self, bound: float, rounding: float) -> float:
        """Return the most that a value can be if it is at most `bound`, give or take `rounding`."""
        if not self.step or not math.isfinite(bound):
            return bound
        steps = math.floor((bound + rounding + self.error - self.origin) / self.step)
        return min(bound, self.origin + steps * self.step + self.error)

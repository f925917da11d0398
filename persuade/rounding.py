"""When two numbers count as equal, at a threshold, a margin or a bin edge."""

from __future__ import annotations

from typing import Any

import numpy as np

from persuade.tolerances import ROUNDING

#: Typing a decimal, and each sum or product of it, moves a float64 by up to half of `ROUNDING`
#: times its size. This allows for a few such steps, as in 0.1 + 0.2 or ``np.linspace``.
SLACK = 4 * ROUNDING


def equal(a: Any, b: Any, size: Any = 0.0) -> Any:
    """Return whether `a` and `b` differ only by rounding.

    A difference keeps the rounding of its terms, so give their `size` if it is larger than both.
    """
    return np.abs(a - b) <= SLACK * np.maximum(np.maximum(np.abs(a), np.abs(b)), size)

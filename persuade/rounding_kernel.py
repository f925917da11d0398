"""The compiled version of the arithmetic in `rounding.widen`, which explains it."""

from typing import Any

import numpy as np

from persuade.jit import kernel


@kernel
def fill(values: Any, scales: Any, out: Any) -> int:
    """Write each float32's shortest decimal to `out`, and return for how many that failed."""
    bits = values.view(np.uint32)
    for row in range(len(values)):  # the look-up is kept apart, so that the next loop is vectorised
        out[row] = scales[bits[row] >> 23]
    missed = 0
    for row in range(len(values)):
        value, scale = values[row], out[row]
        scaled = value * scale
        # np.divide does not test for a divisor of 0, which would stop the vectorising.
        short = np.divide(np.rint(scaled), scale)
        longer = np.divide(np.rint(scaled * 10), scale * 10)
        decimal = short if np.float32(short) == value else longer
        missed += np.float32(decimal) != value
        out[row] = decimal
    return missed

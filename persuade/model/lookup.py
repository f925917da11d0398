"""Apply a rule to many cases, in threads."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from persuade.checks import Floats
from persuade.data.columns import FINITE, PROBABILITY, refuse, window
from persuade.data.large import kernels
from persuade.jit import in_threads
from persuade.model.rule import Rule

_BLOCK = 1 << 19


def predict(
    rule: Rule, predictions: Floats, x: NDArray[Any], takes_scores: bool, rng: np.random.Generator
) -> Floats:
    """Return ``predictions[rule.draw(x, rng)]``, and check `x` in the same pass.

    Float32 is compared as it is stored, so its rule must have `rounding.narrow_edges`.
    """
    allowed = FINITE if takes_scores else PROBABILITY
    prizes, size = predictions[rule.signals], len(rule.edges)
    # No prediction is negative, so a negative answer can name an interval with a lottery.
    answers = np.where(
        np.diff(rule.starts) > 1, -1.0 - np.arange(size + 1), prizes[rule.starts[:-1]]
    )
    padding = 2 ** size.bit_length() - 1 - size
    edges = np.append(rule.edges, np.full(padding, np.nan))  # no input is at or above NaN
    out = np.empty(len(x))
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(x), _BLOCK)]

    def look_up(rows: slice) -> int:
        part = window(x, rows, as_stored=x.dtype == np.float32)
        return kernels.look_up(part, *allowed[:2], edges, answers, out[rows])

    counts = in_threads(look_up, blocks)
    if min(counts) < 0:
        refuse("x", x, allowed)
    # This thread draws in order, while the others use what it has drawn.
    lots = ((out[rows], rng.random(n)) for rows, n in zip(blocks, counts, strict=True) if n)
    in_threads(lambda lot: kernels.draw_lots(*lot, rule.starts, rule.shares, prizes), lots)
    return out

"""Apply a rule to many cases, in threads."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from persuade.checks import Floats
from persuade.data.columns import Allowed, refuse, window
from persuade.data.large import kernels
from persuade.jit import in_threads
from persuade.model.draws import Draws, KeyedDraws
from persuade.model.rule import Rule

_BLOCK = 1 << 19


def predict(
    rule: Rule, predictions: Floats, x: NDArray[Any], allowed: Allowed, draws: Draws
) -> Floats:
    """Return ``predictions[rule.draw(x, draws)]``, and check `x` in the same pass.

    Float32 is compared as it is stored, so its rule must have `rounding.narrow_edges`.
    """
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
    waiting = [(rows, count) for rows, count in zip(blocks, counts, strict=True) if count]
    lotteries = rule.starts, rule.cumulative, prizes
    if isinstance(draws, KeyedDraws):

        def draw(rows: slice) -> None:
            luck = draws.uniforms(rows.start + np.flatnonzero(out[rows] < 0))
            kernels.draw_lots(out[rows], luck, *lotteries)

        in_threads(draw, [rows for rows, _ in waiting])
    else:
        # This thread draws in order, while the others use what it has drawn.
        lots = ((out[rows], draws.random(count)) for rows, count in waiting)
        in_threads(lambda lot: kernels.draw_lots(lot[0], lot[1], *lotteries), lots)
    return out

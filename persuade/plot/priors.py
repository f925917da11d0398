"""How a figure shows a prior: by its states if they are few, and otherwise as a histogram."""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats
from persuade.data.states import States

BINS = 60


def few(states: States) -> bool:
    """Return whether each state can be drawn."""
    return states.exact and len(states) <= BINS


def cumulative_masses(states: States, edges: Floats) -> Floats:
    """Return the mass up to each edge of a histogram, whose last bin holds its upper edge."""
    return np.append(mass_below(states, edges[:-1]), mass_below(states, edges[-1:], closed=True))


def mass_below(states: States, points: Floats, *, closed: bool = False) -> Floats:
    """Return the mass below each point, with a range's mass spread evenly over it."""
    whole = states.highs.searchsorted(points, side="right" if closed else "left")
    cut = np.minimum(whole, len(states) - 1)
    width = states.highs[cut] - states.lows[cut]
    inside = (whole < len(states)) & (states.lows[cut] < points)
    share = np.divide(points - states.lows[cut], width, out=np.zeros(len(points)), where=inside)
    return np.asarray(np.append(0, states.weights.cumsum())[whole] + share * states.weights[cut])

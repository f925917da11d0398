"""Every tolerance and limit on size that a user can meet."""

import sys

ROUNDING = sys.float_info.epsilon

#: Default certified gap, as a share of the payoff at stake.
GAP = 1e-9

#: A cell that few cases can reach still puts this share of its payoff at stake.
LEAST_REACH = 1e-4

#: The least gap that the direct method's cones can certify.
CONIC_GAP = 1e-6

#: Share of its scale by which a guard rail may be missed.
RAIL = 1e-8

#: More rows than this are summarised, or predicted, by compiled loops.
MAX_SORTED = 2_000_000

MAX_ACTIONS = 20_000
MAX_STATES = 200_000_000
MAX_DECIMALS = 12
MAX_GRID_POINTS = 20_001
MAX_GRID_COLUMNS = 2_000_000
MAX_DIRECT_VARIABLES = 2_000_000


def ece_allowance(mean: float, eps: float) -> float:
    """Return how far an ECE may pass `eps`: the room that predictions have to leave a tie."""
    return 1e-9 * (mean + eps) or 1e-12

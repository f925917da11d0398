"""Every tolerance and limit on size that a user can meet."""

import sys

ROUNDING = sys.float_info.epsilon

#: Default certified gap, as a share of the payoff scale.
GAP = 1e-9

#: How near straight pieces must come to a smooth utility, as a share of its range.
INTERPOLATION = 5e-7

#: A cell that few cases can reach still adds this share of its gain to the payoff scale.
LEAST_REACH = 1e-4

#: The gap of saved solutions from release 0.1.0's direct method, under a finite norm above 1.
CONIC_GAP = 1e-6

#: The least reduced cost, in scaled units, that HiGHS can tell from 0, and so the least gap.
LEAST_REDUCED_COST = 1e-12
LEAST_GAP = 5 * LEAST_REDUCED_COST

#: Scaled constraints that are missed by no more than this count as met.
FEASIBLE = 1e-9

#: Nothing is divided by a probability or a payoff under this, so that nothing overflows.
TINY = 1e-100

#: Share of its scale by which a constraint other than a budget may be missed.
CONSTRAINT_MISS = 1e-8

#: The share of itself by which a prediction may move off a threshold, so that the agent's action
#: survives storage as float32. The move is not charged to the budget.
FLOAT32_MOVE = 2e-7
#: Twice the share by which storing a probability as float32 can change it.
FLOAT32_GUARD = 2.0**-23

#: More rows than this are summarised, or predicted, by compiled loops.
MAX_SORTED = 2_000_000

MAX_ACTIONS = 20_000
MAX_STATES = 200_000_000
MAX_DECIMALS = 12
#: Under a smooth utility each allowed prediction is a cell, so they must fit in `MAX_ACTIONS`.
MAX_SMOOTH_DECIMALS = 4
MAX_GRID_POINTS = 20_001
MAX_GRID_COLUMNS = 2_000_000
MAX_DIRECT_VARIABLES = 2_000_000
#: A monotone rule may change between any two states, or else at no fewer places than this.
LEAST_CUTS = 1000
#: The runs of inputs that a monotone solve looks at, over all cells.
MAX_MONOTONE_RUNS = 1_000_000_000

#: Limits on `Cases`, past which a solve's time grows steeply. See docs/cases.md.
MAX_OUTCOMES = 100
MAX_GROUPS = 200
MAX_GROUPS_COMPARED = 20
MAX_SIGNAL_SIZE = 400
MAX_FIXED_PREDICTIONS = 101
MAX_SIGNAL_ROWS = 5_000
MAX_SQUARED_PRICES = 500_000
MAX_BLIND_KINDS = 5_000

#: The figures of a group with fewer rows than this would give away its members' outcomes.
MIN_GROUP_ROWS = 10

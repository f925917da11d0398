"""An auction as one linear program, with a column for each state and each whole profile of bids."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog


def brute_force(rates, weights, values, eps, participation, levels):
    """Return the most revenue from bids on `levels`. A tie goes to the first bidder."""
    (states, bidders), size = rates.shape, len(levels)
    worth, values = rates * values, np.broadcast_to(values, bidders)
    profiles = np.indices([size] * bidders).reshape(bidders, -1).T
    profiles = profiles[(levels[profiles] <= values).all(axis=1)]
    state, chosen = np.arange(states).repeat(len(profiles)), np.tile(profiles, (states, 1))
    bids, count, signals = levels[chosen], len(state), bidders * size
    price, winner = np.sort(bids, axis=1)[:, -2], bids.argmax(axis=1)

    def rows(entries, where, height):
        columns = np.arange(count).repeat(entries.size // count)
        return sparse.coo_array((entries.ravel(), (where.ravel(), columns)), (height, count))

    # The last columns are the positive and the negative part of each signal's error.
    errors = rows(worth[state] - bids, chosen + size * np.arange(bidders), signals)
    parts = sparse.hstack([-sparse.eye_array(signals), sparse.eye_array(signals)])
    spent = sparse.coo_array(np.tile(np.eye(bidders).repeat(size, axis=1), 2))
    losses = rows((price - worth[state, winner]) * participation, winner, bidders)
    result = linprog(
        np.append(-price, np.zeros(2 * signals)),
        A_ub=sparse.block_array([[None, spent], [losses, None]]),
        b_ub=np.append(eps * values, np.zeros(bidders)),
        A_eq=sparse.block_array([[rows(np.ones(count), state, states), None], [errors, parts]]),
        b_eq=np.append(weights, np.zeros(signals)),
    )
    assert result.status == 0, result.message
    return -result.fun

"""Second opinions that share no code with the package: an agent, and a linear program."""

import math

import numpy as np
from scipy.optimize import linprog


def random_problem(seed, states=(1, 2, 5, 12, 200), by_outcome=None):
    """Return states, weights, the agent's payoffs and the principal's, by action and outcome."""
    rng = np.random.default_rng(seed)
    size, actions = rng.choice(states), rng.integers(2, 7)
    # Tangents of a parabola, shuffled and disturbed, so that most actions are sometimes best.
    peaks = rng.random(actions)
    agent = -np.column_stack([peaks**2, (1 - peaks) ** 2]) + 0.01 * rng.random((actions, 2))
    principal = rng.random((actions, 2))
    if not (seed % 2 if by_outcome is None else by_outcome):
        principal[:, 1] = principal[:, 0]
    weights = rng.random(size)
    return rng.beta(2, 3, size), weights / weights.sum(), agent, principal


def replay(predictor, states, weights, agent, principal, norm=1, publish=np.asarray):
    """Return both values and the ECE when a plain argmax agent faces the predictor."""
    agent, principal = np.asarray(agent, float), np.asarray(principal, float)
    joint = np.asarray(weights)[:, None] * predictor.kernel(states)
    published = np.asarray(publish(predictor.predictions), float)
    value = agent_value = 0.0
    errors, masses = [], []
    for q in np.unique(published):
        cases = joint[:, published == q].sum(axis=1)
        outcomes = np.array([cases @ (1 - np.asarray(states)), cases @ states])
        action = np.argmax(agent @ [1 - q, q])
        value += principal[action] @ outcomes
        agent_value += agent[action] @ outcomes
        masses.append(cases.sum())
        errors.append(abs(q - outcomes[1] / cases.sum()))
    ece = max(errors) if norm == math.inf else np.dot(masses, np.power(errors, norm)) ** (1 / norm)
    return value, agent_value, ece


def best_on_grid(states, weights, predictions, payoffs, eps, norm=1, floors=()):
    """Return the optimum over kernels onto `predictions`, or None if there is none.

    `payoffs` is by prediction and outcome. Each of `floors` is such a table and its floor.
    """
    p, q = np.asarray(states)[:, None], np.asarray(predictions)
    n, m = len(p), len(q)

    def row(table):
        table = np.asarray(table, float)
        return np.append(((1 - p) * table[:, 0] + p * table[:, 1]).ravel(), np.zeros(m))

    by_prediction = np.tile(np.eye(m), n)
    bias = by_prediction * (q - p).ravel()
    rows = [np.hstack([sign * bias, -np.eye(m)]) for sign in (1, -1)]
    if norm == 1:
        rows.append([np.append(np.zeros(n * m), np.ones(m))])
        limits = np.append(np.zeros(2 * m), eps)
    else:
        rows.append(np.hstack([-eps * by_prediction, np.eye(m)]))
        limits = np.zeros(3 * m)
    rows += [[-row(table)] for table, _ in floors]
    limits = np.append(limits, [-floor for _, floor in floors])
    masses = np.hstack([np.eye(n).repeat(m, axis=1), np.zeros((n, m))])
    result = linprog(-row(payoffs), np.vstack(rows), limits, masses, weights)
    return -result.fun if result.success else None

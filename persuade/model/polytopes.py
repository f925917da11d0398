"""Cells for more than two outcomes: the polytope of predictions in which each action is best."""

from __future__ import annotations

import numpy as np

from persuade.checks import Floats, Ints, frozen
from persuade.errors import InfeasibleError, PersuadeError
from persuade.model.cells import distinct_actions
from persuade.model.utilities import Utilities
from persuade.rounding import SLACK
from persuade.tolerances import FLOAT32_GUARD, MAX_SIGNAL_SIZE


class Polytopes:
    """Cell c holds the mixtures q of ``corners[c]`` with ``faces[c] @ q >= 0``. It may be empty.

    Attributes
    ----------
    corners : shape (cells, corners, outcomes)
        Those of the simplex, moved in by any clip, or the cell's one allowed prediction.
    faces : shape (cells, faces, outcomes)
        How far the cell's action leads each other one, less the margin. It is 0 for an action
        that can never be its rival.
    principal, agent
        Payoffs by cell and outcome.
    origin
        The action of each cell.
    """

    #: As for ranges: no payoff varies within a cell.
    slope = None

    def __init__(self, utilities: Utilities, margin: float, allowed: Floats | None, clip: float):
        """Keep the predictions, or the `allowed` ones, that are `margin` from every tie."""
        if utilities.agent.size > MAX_SIGNAL_SIZE:
            raise PersuadeError(
                f"too many actions times outcomes: {len(utilities.actions)} times "
                f"{len(utilities.outcomes)}, and the limit is {MAX_SIGNAL_SIZE}. Merge outcomes "
                "that the agent treats alike, or leave out actions"
            )
        actions, agent = distinct_actions(utilities.agent, utilities.principal)
        leads = agent[:, None] - agent
        twins = np.argwhere(np.triu(~leads.any(axis=2), 1))
        if (margin > 0 or allowed is not None) and len(twins):
            first, second = (utilities.actions[action] for action in actions[twins[0]])
            raise PersuadeError(
                f"the agent is indifferent between actions {first!r} and {second!r} at every "
                "prediction, and the principal is not; leave out the one that the agent would "
                "not take"
            )
        # An error of d moves d of probability between outcomes, and so a lead by d times its range.
        faces = leads - margin * np.ptp(leads, axis=2, keepdims=True)
        faces[leads.min(axis=2) > 0] = 0
        simplex = clip + (1 - agent.shape[1] * clip) * np.eye(agent.shape[1])
        corners = simplex[None].repeat(len(actions), axis=0)
        if allowed is not None:
            row, cell = _publishable(allowed, agent, faces)
            corners, faces, actions = allowed[row, None], faces[cell, :0], actions[cell]
        self.corners, self.faces = frozen(corners), frozen(faces)
        self.origin, self.agent = frozen(actions, np.intp), frozen(utilities.agent[actions])
        self.principal = frozen(utilities.principal[actions])

    def __len__(self) -> int:
        return len(self.origin)


def _publishable(rows: Floats, agent: Floats, faces: Floats) -> tuple[Ints, Ints]:
    """Return which rows may be published, and the agent's action at each.

    A row must keep the margin, and must still be on no tie once it is stored as float32.
    """
    best = (rows @ agent.T).argmax(axis=1)
    leads, sizes = agent[best, None] - agent, np.abs(agent[best, None]) + np.abs(agent)
    rounding = agent.shape[1] * SLACK * sizes
    certain = np.einsum("rak,rk->ra", leads - FLOAT32_GUARD * np.abs(leads) - rounding, rows) > 0
    certain[np.arange(len(rows)), best] = True
    far_enough = np.einsum("rak,rk->ra", faces[best] + rounding, rows) >= 0
    if not len(kept := np.flatnonzero((certain & far_enough).all(axis=1))):
        raise InfeasibleError(
            "no eps would do: every allowed prediction is on, or within the margin of, a tie "
            "between actions"
        )
    return kept, best[kept]

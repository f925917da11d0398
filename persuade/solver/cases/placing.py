"""Which prediction each signal publishes: the nearest to its truth that has the intended effect."""

from __future__ import annotations

import numpy as np

from persuade.checks import Bools, Floats, Ints
from persuade.errors import SolverError
from persuade.rounding import SLACK
from persuade.solver.cases.scaling import CaseLayout
from persuade.solver.highs import LinearProgram
from persuade.tolerances import ece_allowance

#: HiGHS's tolerance is absolute, so probabilities are multiplied by this power of two.
_MAGNIFY = 1024.0
#: A truth that is no further than this outside its cell is on its boundary.
_ON_BOUNDARY = 1e-14
#: An action must lead by this even where the payoffs that count are all 0.
_LEAST_LEAD = 1e-30


def nearest(layout: CaseLayout, cell: Ints, truths: Floats) -> Floats:
    """Return the row of probabilities in each `cell` that is nearest to each of `truths`."""
    if layout.outcomes == 2:
        ones = layout.cells.nearest(cell, truths[:, 1])
        return np.column_stack([1 - ones, ones])
    faces, predictions = _normals(layout, cell), truths.copy()
    outside = _leads(faces, truths).min(axis=1) < -_ON_BOUNDARY
    if outside.any():
        predictions[outside] = _projected(faces[outside], truths[outside])
    return predictions


def clear_of_ties(layout: CaseLayout, cell: Ints, truths: Floats) -> tuple[Floats, Bools]:
    """Return each signal's prediction, and whether it is on a tie that it could not leave."""
    cells, predictions = layout.cells, nearest(layout, cell, truths)
    if layout.outcomes == 2:
        lo, hi = cells.safe_lo[cell], cells.safe_hi[cell]
        ones = np.where(lo <= hi, np.minimum(np.maximum(truths[:, 1], lo), hi), predictions[:, 1])
        # Cells that have the same ends belong to actions that the agent cannot tell apart.
        twin = np.append(False, (cells.lo[1:] == cells.lo[:-1]) & (cells.hi[1:] == cells.hi[:-1]))
        return np.column_stack([1 - ones, ones]), (lo > hi) | twin[cell]
    assert cells.agent is not None
    faces, sizes = layout.faces[cell], np.abs(cells.agent)
    # Twice what a sum of products can be off by, on both sides of a comparison.
    noise = layout.outcomes * SLACK * (sizes[cell, None] + sizes) + _LEAST_LEAD
    faces = faces - noise * faces.any(axis=2, keepdims=True)
    short = _leads(faces, predictions).min(axis=1) < 0
    if short.any():
        limit = ece_allowance(layout.cases.error_scale, layout.eps.min()) / 2
        centres = _centres(_normals(layout, cell[short]))
        predictions[short] = _moved_in(faces[short], predictions[short], centres, limit)
    values = predictions @ cells.agent.T
    return predictions, values.argmax(axis=1) != cell


def _moved_in(faces: Floats, points: Floats, centres: Floats, limit: float) -> Floats:
    """Move points towards the centres until they are inside every face, unless that is far."""
    here, there = _leads(faces, points), _leads(faces, centres)
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = np.where(here < 0, np.where(there > 0, here / (here - there), np.inf), 0).max(
            axis=1
        )
        near = steps * np.abs(centres - points).sum(axis=1) / 2 <= limit
    return points + np.where(near, steps, 0)[:, None] * (centres - points)


def _normals(layout: CaseLayout, cell: Ints) -> Floats:
    faces = layout.faces[cell]
    sizes = np.abs(faces).max(axis=2, keepdims=True)
    return np.asarray(faces / np.where(sizes > 0, sizes, 1))


def _leads(faces: Floats, points: Floats) -> Floats:
    return np.asarray((faces @ points[..., None])[..., 0])


def _projected(faces: Floats, truths: Floats) -> Floats:
    """Return the points inside the faces that are nearest in L1, by moves up and down."""
    signals, count = truths.shape
    up = np.concatenate([np.broadcast_to(np.eye(count), (signals, count, count)), faces], axis=1)
    up = np.concatenate([up, np.ones((signals, 1, count))], axis=1)
    lower = np.column_stack([-truths, -_leads(faces, truths), np.zeros(signals)])
    moves = _solve_each(np.concatenate([up, -up], axis=2), lower, -np.ones(2 * count))
    points = np.maximum(truths + moves[:, :count] - moves[:, count:], 0)
    return np.asarray(points / points.sum(axis=1, keepdims=True))


def _centres(faces: Floats) -> Floats:
    """Return the point in each cell whose least lead is the greatest."""
    signals, _, count = faces.shape
    # The last variable is that lead plus 1, which is never negative.
    rivals = np.asarray(faces.any(axis=2, keepdims=True), np.float64)
    matrix = np.concatenate([faces, -rivals], axis=2)
    total = np.broadcast_to(np.append(np.ones(count), 0), (signals, 1, count + 1))
    lower = np.column_stack([-rivals[..., 0], np.ones(signals)])
    points = _solve_each(np.concatenate([matrix, total], axis=1), lower, np.eye(count + 1)[-1])
    return np.asarray(np.maximum(points[:, :count], 0))


def _solve_each(matrices: Floats, lower: Floats, costs: Floats) -> Floats:
    """Maximise ``costs @ x`` with ``matrix @ x >= lower`` and the last row equal, for each."""
    signals, height, width = matrices.shape
    upper = np.full(lower.shape, np.inf)
    upper[:, -1] = lower[:, -1]
    program = LinearProgram()
    rows = program.add_rows(_MAGNIFY * lower.ravel(), _MAGNIFY * upper.ravel())
    rows = rows.reshape(signals, 1, height).repeat(width, axis=1).ravel()
    lengths = np.full(signals * width, height)
    program.add_columns(np.tile(costs, signals), lengths, rows, matrices.transpose(0, 2, 1).ravel())
    if (result := program.solve()) is None:
        raise SolverError("HiGHS used an action that is never best; the scales are too far apart")
    return np.asarray(result[0].reshape(signals, width) / _MAGNIFY)

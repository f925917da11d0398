"""From an optimal chi to a predictor, whose figures are then counted afresh from the prior."""

from __future__ import annotations

import math

import numpy as np

from persuade.checks import Floats, Ints, sums
from persuade.model.cells import Cells
from persuade.model.predictor import Predictor
from persuade.model.problem import Problem
from persuade.model.rule import Rule
from persuade.solver.bins import Bins
from persuade.solver.price import Columns
from persuade.solver.windows import cut_windows
from persuade.tolerances import ece_allowance


def build_predictor(
    problem: Problem, bins: Bins, columns: Columns, masses: Floats
) -> tuple[Predictor, Ints]:
    """Return the predictor that carries out chi, and the cell of each of its predictions."""
    cells = problem.cells
    if problem.min_resolution:
        keys = columns.points  # merging signals would lower the resolution
    elif cells.allowed is not None:
        columns, masses = _fewest_predictions(cells, columns, masses)
        keys = columns.predictions
    else:
        keys = None
    first, signal = _groups(columns.cell, keys)
    totals = sums(signal, masses)
    windows = cut_windows(bins, totals, sums(signal, masses * columns.points) / totals)

    totals, moments = windows.totals(len(first))
    used = (totals > 0).nonzero()[0]
    totals, first = totals[used], first[used]
    low, high = bins.states.hull
    truths = np.minimum(np.maximum(moments[used] / totals, low), high)
    cell = columns.cell[first]
    predictions = columns.predictions[first]
    if cells.allowed is None:
        cell = _mended(problem, cell, truths, totals)
        predictions = _clear_of_ties(cells, cell, truths)

    order = predictions.argsort(kind="stable")
    rank = np.zeros(used[-1] + 1, np.intp)
    rank[used[order]] = np.arange(len(order))
    cuts = windows.bins.cuts
    filled = cuts[1:] > cuts[:-1]
    edges = problem.prior.input_edges(cuts[:-1][filled][1:])
    intervals = windows.atom - (not filled[0])
    rule = Rule.from_entries(edges, intervals, rank[windows.signal], windows.shares)
    cell = cell[order]
    actions = tuple(map(problem.utilities.action_in, cells.origin[cell].tolist()))
    takes_scores = problem.prior.score_edges is not None
    return Predictor(
        predictions[order], totals[order], truths[order], actions, takes_scores, rule
    ), cell


def _groups(cell: Ints, keys: Floats | None) -> tuple[Ints, Ints]:
    """Group columns by cell and key. Return one column of each group, and each column's group."""
    order = cell.argsort() if keys is None else np.lexsort((keys, cell))
    new = np.ones(len(cell), dtype=bool)
    new[1:] = cell[order[1:]] != cell[order[:-1]]
    if keys is not None:
        new[1:] |= keys[order[1:]] != keys[order[:-1]]
    group = np.empty_like(order)
    group[order] = new.cumsum() - 1
    return order[new], group


def _fewest_predictions(cells: Cells, columns: Columns, masses: Floats) -> tuple[Columns, Floats]:
    """Pool the calibrated signals of each cell onto the two allowed predictions at their mean."""
    assert cells.allowed is not None
    exact = columns.points == columns.predictions
    cell, group = np.unique(columns.cell[exact], return_inverse=True)
    totals = sums(group, masses[exact])
    means = sums(group, (masses * columns.points)[exact]) / totals
    below, above = cells.allowed.around(means.clip(cells.lo[cell], cells.hi[cell]))
    up = ((means - below) / np.where(above > below, above - below, 1)).clip(0, 1)
    up = np.where(np.minimum(up, 1 - up) * (above - below) < 1e-15 * means, up.round(), up)
    parts = [
        columns[(~exact).nonzero()[0]],
        Columns(below, cell, below),
        Columns(above, cell, above),
    ]
    masses = np.concatenate([masses[~exact], totals * (1 - up), totals * up])
    kept = (masses > 0).nonzero()[0]
    return Columns.joined(parts)[kept], masses[kept]


def _mended(problem: Problem, cell: Ints, truths: Floats, masses: Floats) -> Ints:
    """Move any signal that breaks the budget by itself into the cell of its true probability.

    Rounding can misplace a signal of next to no mass, and a high norm would count it in full.
    """
    cells = problem.cells
    errors = np.abs(cells.nearest(cell, truths) - truths) - 1e-13 * truths
    limit = problem.eps + ece_allowance(problem.prior.mean, problem.eps) / 2
    for signal in (errors * masses ** (1 / problem.norm) > limit).nonzero()[0]:
        truth = truths[signal : signal + 1]
        cell[signal] = np.abs(cells.nearest(slice(None), truth) - truth).argmin()
    return cell


def _clear_of_ties(cells: Cells, cell: Ints, truths: Floats) -> Floats:
    """Return distinct predictions, each the nearest to its truth that is safe in its cell."""
    lo, hi = cells.safe_lo[cell], cells.safe_hi[cell]
    separable = lo <= hi
    predictions = np.where(
        separable, np.minimum(np.maximum(truths, lo), hi), cells.nearest(cell, truths)
    )
    if len(set(predictions.tolist())) < len(predictions):
        # Signals that share a prediction would be one signal, so they part by single floats.
        seen = set(predictions[~separable].tolist())
        for signal in (separable & (lo < hi)).nonzero()[0]:
            prediction = predictions[signal]
            inward = 1.0 if prediction - lo[signal] < hi[signal] - prediction else 0.0
            while prediction in seen:
                prediction = math.nextafter(prediction, inward)
            seen.add(prediction)
            predictions[signal] = prediction
    return predictions

"""The inputs in order, pooled into the blocks between which a monotone rule may change."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from persuade.checks import Floats, Ints
from persuade.data.counts import BLOCKS, quantile_starts
from persuade.model.compiled import CompiledProblem
from persuade.model.prior import Prior

#: A density is divided until each block can be made of several ranges, and so be near its quantile.
_RANGES_PER_BLOCK = 4
#: Quantiles leave a thin tail whole, so it is also cut at this many evenly spaced probabilities.
_EVEN_CUTS = 50
#: The agent's thresholds are cuts too, so that the truth is among the rules, if they are this few.
_MAX_THRESHOLD_CUTS = 100


@dataclass(frozen=True, eq=False)
class Runs:
    """Runs of blocks. Each is a slice, with its mass and its frequency of outcome 1."""

    starts: Ints
    stops: Ints
    masses: Floats
    truths: Floats

    @classmethod
    def of_totals(cls, starts: Ints, stops: Ints, totals: Floats) -> Runs:
        """Return the runs that have these masses, and masses of outcome 1."""
        masses, positives = totals
        truths = np.divide(positives, masses, out=np.zeros(len(masses)), where=masses > 0)
        return cls(starts, stops, masses, np.minimum(truths, 1, out=truths))

    def select(self, kept: Ints | slice) -> Runs:
        """Return some of the runs."""
        return Runs(self.starts[kept], self.stops[kept], self.masses[kept], self.truths[kept])


@dataclass(frozen=True, eq=False)
class Blocks:
    """Block i has mass `masses[i]`, of which `positives[i]` has outcome 1."""

    #: The problem's prior, in as much detail as the blocks need.
    prior: Prior
    #: The input at which each block after the first begins.
    edges: Floats
    masses: Floats
    positives: Floats

    @classmethod
    def of(cls, problem: CompiledProblem) -> Blocks:
        """Return every state as a block if there are few, and otherwise about their quantiles."""
        prior = _in_detail(problem.cases)
        if (counts := prior.score_counts) is not None:
            weights, truths = counts.weights, counts.frequencies
            # The counts are quantiles already, unless the isotonic fit added very many more.
            few = len(weights) <= 2 * BLOCKS
            starts = np.arange(len(weights)) if few else quantile_starts(weights)
            edges = counts.edges[starts[1:] - 1]
        else:
            weights, truths, thresholds = prior.weights, prior.states, problem.cells.lo
            even = np.linspace(*prior.support.hull, _EVEN_CUTS + 1)
            wanted = np.append(even, thresholds if len(thresholds) <= _MAX_THRESHOLD_CUTS else [])
            extra = truths.searchsorted(wanted).clip(max=len(truths) - 1)
            starts = np.union1d(quantile_starts(weights), extra)
            edges = prior.input_edges(starts[1:])
        positives = np.add.reduceat(weights * truths, starts)
        return cls(prior, edges, np.add.reduceat(weights, starts), positives)

    def __len__(self) -> int:
        return len(self.masses)

    @cached_property
    def runs(self) -> Runs:
        """Every run, empty ones too, in order of start and then of stop."""
        size = len(self)
        terms = np.array([np.append(0, self.masses), np.append(0, self.positives)])
        table = np.zeros((2, (size + 1) * (size + 2) // 2))
        # Each run is summed from its own start. A difference of running totals would lose the
        # digits of a light run that follows a heavy one.
        for start in range(size):
            row = slice(self.position(start, start + 1), self.position(start, size) + 1)
            terms[:, start + 1 :].cumsum(axis=1, out=table[:, row])
        starts, stops = np.triu_indices(size + 1)
        return Runs.of_totals(starts, stops, table)

    @cached_property
    def prefixes(self) -> Runs:
        """The runs from the first cut. With `suffixes`, they are all that two cells need."""
        cuts = np.arange(len(self) + 1)
        terms = np.array([np.append(0, self.masses), np.append(0, self.positives)])
        return Runs.of_totals(0 * cuts, cuts, terms.cumsum(axis=1))

    @cached_property
    def suffixes(self) -> Runs:
        """The runs to the last cut."""
        cuts = np.arange(len(self) + 1)
        terms = np.array([np.append(self.masses, 0), np.append(self.positives, 0)])
        return Runs.of_totals(cuts, 0 * cuts + len(self), terms[:, ::-1].cumsum(axis=1)[:, ::-1])

    def position(self, start: int, stop: int) -> int:
        """Return where a run is in `runs`."""
        return start * (2 * len(self) + 1 - start) // 2 + stop


def _in_detail(prior: Prior) -> Prior:
    states = prior.support
    while len(states) < _RANGES_PER_BLOCK * BLOCKS:
        finer = states.refined(np.arange(len(states)))
        if len(finer) <= len(states):
            break
        states = finer
    states = states.detached()  # or a large input would stay alive
    return prior if states is prior.support else Prior.of_support(states)

"""Turn SciPy distributions, and mixtures of them, into states by integration."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from persuade.checks import Floats, Ints
from persuade.data.states import States
from persuade.errors import PersuadeError

#: Each distribution starts as this many equal ranges.
_FIRST_RANGES = 512
#: When the solver asks for detail, a range is divided into this many.
_PARTS = 16
#: A CDF that needs more ranges than this at once is taken to be noisy, and refused.
_MAX_RANGES = 200_000
#: No range holds more mass than this, so that a narrow peak is described as well as a wide one.
_MAX_MASS = 1 / 64
#: The quadrature error allowed in a range's mass times its mean, relative to its upper end.
_QUADRATURE_ERROR = 1e-14
#: A range whose mass times its width is less than this cannot move any reported figure.
_NEGLIGIBLE_MOMENT = 1e-24
#: A smaller mass is near underflow, where dividing by it would give a meaningless mean.
_LEAST_MASS = 1e-300
#: A narrower range, relatively or absolutely, is not divided: rounding would merge its parts.
_LEAST_RELATIVE_WIDTH = 1e-12
_LEAST_WIDTH = 1e-290
#: How far rounding may put the end of a support, such as ``loc + scale``, outside [0, 1].
_SUPPORT_ROUNDING = 1e-15
#: A total mass further than this from 1 means that the CDF has a jump, or is not a CDF.
_MASS_ERROR = 1e-9


def support(distribution: Any) -> tuple[float, float]:
    """Return the ends of the support, which must lie in [0, 1]."""
    try:
        low, high = map(float, distribution.support())
    except TypeError:
        raise PersuadeError(
            "a distribution must be frozen with scalar parameters, as in scipy.stats.beta(2, 5)"
        ) from None
    if np.isnan(low):
        raise PersuadeError("the distribution's parameters are not valid: its support is NaN")
    if not -_SUPPORT_ROUNDING <= low <= high <= 1 + _SUPPORT_ROUNDING:
        raise PersuadeError(
            f"a distribution must lie in [0, 1], but its support is [{low!r}, {high!r}]"
        )
    return max(low, 0.0), min(high, 1.0)


def atoms(distribution: Any) -> tuple[Floats, Floats] | None:
    """Return the values and masses of a discrete distribution, or None for a continuous one."""
    family = getattr(distribution, "dist", distribution)
    low, high = support(distribution)
    if hasattr(family, "xk"):
        return family.xk - family.xk[0] + low, family.pk
    if not _is_discrete(distribution):
        return None
    values = np.unique([low, high])  # it moves in whole steps, so only the ends fit in [0, 1]
    return values, distribution.pmf(values)


def _is_discrete(distribution: Any) -> bool:
    if hasattr(distribution, "ccdf"):
        # In SciPy's newer interface every distribution has a `pmf`, and that of a truncated or
        # scaled one recurses without end. SciPy does not export the base class that tells.
        return any(kind.__name__ == "DiscreteDistribution" for kind in type(distribution).__mro__)
    return hasattr(distribution, "pmf")


@dataclass(frozen=True, eq=False)
class Density:
    """A weighted sum of continuous distributions. It is the source of their states."""

    parts: tuple[tuple[float, Any], ...]
    #: Where the rest of the mixture has its atoms.
    points: Floats

    def states(self, masses: Floats) -> States:
        """Return the states of this density together with `masses` at its points."""
        points = self.points
        meshes = [np.linspace(*support(part), _FIRST_RANGES + 1) for _, part in self.parts]
        mesh = np.unique(np.concatenate([points, *meshes]))
        lows, highs, weights, means = self._integrate(mesh[:-1], mesh[1:])
        exact = points, masses, points, points
        states = States.joined((means, weights, lows, highs), exact, self)
        total = float(states.weights.sum())
        if not abs(total - 1) < _MASS_ERROR:
            raise PersuadeError(f"a distribution must be continuous with mass 1, but has {total!r}")
        return states

    def __call__(self, states: States, positions: Ints) -> States:
        """Divide the ranges at `positions` evenly."""
        lows, highs = states.lows[positions], states.highs[positions]
        wide = highs - lows > _LEAST_RELATIVE_WIDTH * highs + _LEAST_WIDTH
        mesh = np.linspace(lows[wide], highs[wide], _PARTS + 1, axis=1)
        return self._parts(states, positions, mesh[:, :-1].ravel(), mesh[:, 1:].ravel())

    def cut_at(self, states: States, positions: Ints, points: Floats) -> States:
        """Divide the ranges at `positions` at the `points`, which lie inside them."""
        lows, highs = states.lows[positions], states.highs[positions]
        points = np.unique(points)
        holder = lows.searchsorted(points) - 1
        room = np.minimum(np.diff(points, prepend=0), points - lows[holder])
        room = np.minimum(room, highs[holder] - points)
        points = points[room > _LEAST_RELATIVE_WIDTH * points + _LEAST_WIDTH]
        left, right = np.sort(np.append(lows, points)), np.sort(np.append(highs, points))
        return self._parts(states, positions, left, right)

    def _parts(self, states: States, positions: Ints, left: Floats, right: Floats) -> States:
        """Return states for the intervals that the ranges at `positions` are divided into."""
        lows = states.lows[positions]
        left, right, weights, means = self._integrate(left, right)
        # The parts leave out the mass between a range's last float and the next range. Where
        # the density is unbounded that can matter, so scale them to the mass of the whole.
        parents = lows.searchsorted(left, side="right") - 1
        totals = np.bincount(parents, weights, len(positions))
        weights *= states.weights[positions][parents] / totals[parents]
        return States.joined((means, weights, left, right), states.columns(positions[totals == 0]))

    def _integrate(self, left: Floats, right: Floats) -> Floats:
        """Return lows, highs, masses and means, halving each interval until two rules agree."""
        done = [np.empty((4, 0))]
        while len(left):
            if len(left) > _MAX_RANGES:
                raise PersuadeError("the distribution's CDF is too rough to integrate")
            width = right - left
            masses, rough, fine = np.sum(
                [w * _areas(d, left, right) for w, d in self.parts], axis=0
            )
            if not np.isfinite(masses + fine).all():
                raise PersuadeError("the distribution's CDF returned NaN")
            accurate = np.abs(rough - fine) * width < _QUADRATURE_ERROR * right
            converged = accurate & (masses < _MAX_MASS)
            converged |= (width <= 4 * np.spacing(right)) | (masses * width < _NEGLIGIBLE_MOMENT)
            kept = converged & (masses > _LEAST_MASS)
            means = left[kept] + width[kept] * fine[kept] / masses[kept]
            done.append(np.array([left[kept], right[kept], masses[kept], means]))
            middle = (left + width / 2)[~converged]
            left, right = np.append(left[~converged], middle), np.append(middle, right[~converged])
        table = np.concatenate(done, axis=1)
        lows, highs, _, means = table
        # Ranges must be disjoint, so move an end inward by one float if another state has it.
        taken = np.append(lows, self.points)
        highs[:] = np.where(np.isin(highs, taken), np.nextafter(highs, 0), highs)
        lows[:] = np.where(np.isin(lows, self.points), np.nextafter(lows, 1), lows)
        means[:] = np.clip(means, lows, highs)
        return table[:, lows <= highs]


@cache
def _gauss_rules() -> tuple[Floats, Floats, Floats]:
    """Return the nodes in [0, 1] of a rough rule and then a fine one, and the weights of each."""
    (rough_nodes, rough), (fine_nodes, fine) = map(np.polynomial.legendre.leggauss, (3, 5))
    return (np.concatenate([rough_nodes, fine_nodes]) + 1) / 2, rough, fine


def _areas(distribution: Any, left: Floats, right: Floats) -> Floats:
    """Return each interval's mass, and two estimates of the mean of P(x < p <= right) over x.

    That mean is mass times (mean of p - left) / width. It needs only the CDF, which stays
    bounded where the density does not.
    """
    nodes, rough, fine = _gauss_rules()
    x = np.column_stack([left, left[:, None] + np.outer(right - left, nodes), right])
    survival = getattr(distribution, "sf", None) or distribution.ccdf
    cdf = np.empty_like(x)
    with np.errstate(invalid="ignore"):  # SciPy may warn of a NaN that it then discards
        # Near 1 the CDF has lost digits that the survival function keeps.
        upper = distribution.cdf(left) > 0.5
        for rows, sign, function in ((upper, -1, survival), (~upper, 1, distribution.cdf)):
            if rows.any():
                cdf[rows] = sign * function(x[rows])
    beyond = cdf[:, -1:] - cdf[:, :-1]
    return np.array([beyond[:, 0], beyond[:, 1:4] @ rough / 2, beyond[:, 4:] @ fine / 2])

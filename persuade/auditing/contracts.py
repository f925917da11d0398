"""Terms that cap the agent's loss, and the audit that checks them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.auditing.agent import Steps, opposed
from persuade.auditing.bands import Design, Planner
from persuade.auditing.worst_cases import worst_case
from persuade.checks import Floats
from persuade.errors import InfeasibleError, PersuadeError
from persuade.metrics.groups import Groups
from persuade.model.prior import Prior, as_prior
from persuade.model.problem import checked_problem
from persuade.text import Printable, Summary

_RESOLUTIONS = [0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99]
_RESOLUTIONS += [0.995, 0.998, 0.999, 0.9995, 0.9999]


@dataclass(frozen=True)
class Terms:
    """A budget and a floor on resolution that together cap the loss, and the rows to check them."""

    eps: float
    min_resolution: float
    rows: int


@dataclass(frozen=True, repr=False)
class Compliance(Printable):
    """A sample held against a contract. It is true if there are enough rows and both marks are met.

    Attributes
    ----------
    rows : int
    ece, resolution : float
        Measured in the contract's bands. Resolution is a share of the prior's variance.
    reasons : tuple of str
        Why the sample does not pass. Empty if it does.
    """

    rows: int
    ece: float
    resolution: float
    reasons: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether the sample shows that the terms are met."""
        return not self.reasons

    def __bool__(self) -> bool:
        return self.ok

    def summary(self) -> Summary:
        """Return what it prints as."""
        figures = f"ECE {self.ece:.3g} and resolution {self.resolution:.3g} on {self.rows:,} rows"
        return Summary([f"{'Passed' if self.ok else 'Not passed'}: {figures}.", *self.reasons])


@dataclass(frozen=True, eq=False, repr=False)
class Contract(Printable):
    """What to demand of a forecaster, and how to check it.

    Attributes
    ----------
    eps, min_resolution : float
        The terms: an ECE (norm 1) of at most `eps`, and at least this share of the prior's
        variance.
    max_loss : float
        The most that the agent can then lose, as a share of `worth`.
    worth : float
        What the truthful forecast adds to the agent's value, over no forecast.
    rows : int
        About how many independent rows an audit needs.
    edges : ndarray
        The bands of forecasts that the audit measures in. The agent's thresholds are among them.
    pass_ece, pass_resolution : float
        The marks for the measured figures. They are stricter than the terms, by the noise.
    confidence : float
        The chance that the truthful forecaster passes, and that one who breaks the terms fails.
    options : tuple of Terms
        Every pair of terms that was found to cap the loss, by increasing resolution.
    """

    eps: float
    min_resolution: float
    max_loss: float
    worth: float
    rows: int
    edges: Floats
    pass_ece: float
    pass_resolution: float
    confidence: float
    options: tuple[Terms, ...]
    _variance: float

    def check(self, outcomes: ArrayLike, forecasts: ArrayLike) -> Compliance:
        """Hold a sample of forecasts against the contract.

        Parameters
        ----------
        outcomes, forecasts : array_like
            Independent rows. A forecast on an edge belongs to the band above it.

        Returns
        -------
        Compliance

        Examples
        --------
        >>> terms = contract([0.2, 0.8], agent=0.5, max_loss=0.5)
        >>> terms.check([0, 1] * 5000, [0.5] * 10_000).ok  # calibrated, and useless
        False
        """
        bands = Groups.of(outcomes, forecasts).binned(self.edges[1:-1])
        rows, ece, rate = round(bands.total), bands.ece(), bands.positives.sum() / bands.total
        resolution = float(bands.masses @ (bands.frequencies - rate) ** 2) / rows / self._variance
        failures = {
            f"The audit needs {self.rows:,} rows.": rows < self.rows,
            f"The ECE must measure at most {self.pass_ece:.3g}.": ece > self.pass_ece,
            f"The resolution must measure at least {self.pass_resolution:.4g}.": resolution
            < self.pass_resolution,
        }
        return Compliance(rows, ece, resolution, tuple(filter(failures.get, failures)))

    def summary(self) -> Summary:
        """Return what it prints as."""
        terms, marks = f"ECE at most {self.eps:g}", f"ECE at most {self.pass_ece:.3g}"
        if self.min_resolution:
            terms += f" and resolution at least {self.min_resolution:g}"
            marks += f" and resolution at least {self.pass_resolution:.4g}"
        lines = [
            f"Demand {terms}.",
            f"The agent then loses at most {100 * self.max_loss:g}% of what the truthful"
            f" forecast is worth to it ({self.worth:.4g}).",
            f"To check that with {100 * self.confidence:g}% confidence, measure about"
            f" {self.rows:,} rows in {len(self.edges) - 1} bands.",
            f"They pass with {marks}.",
        ]
        rows = [(f"{t.min_resolution:g}", f"{t.eps:g}", f"{t.rows:,}") for t in self.options]
        return Summary(lines, ("resolution", "eps", "rows"), rows)


def contract(prior: Any, agent: Any, max_loss: float, *, confidence: float = 0.95) -> Contract:
    """Choose the eps and the resolution to demand, so that the agent's loss is capped.

    More resolution allows a larger eps. Of the pairs that cap the loss, this picks the one that
    an audit can check with the fewest rows.

    Parameters
    ----------
    prior : Prior, array_like, dict or SciPy distribution
    agent : float, array_like, Utilities or Population
        As for `worst_case`.
    max_loss : float
        The most that the agent may lose against the truthful forecast, as a share of what that
        forecast is worth to it. At 1, it does no worse than with no forecast.
    confidence : float, default 0.95
        How sure the audit must be, either way.

    Returns
    -------
    Contract

    Raises
    ------
    InfeasibleError
        If no terms that an audit could check cap the loss so low.

    Examples
    --------
    >>> terms = contract([0.2, 0.8], agent=0.5, max_loss=0.5)
    >>> worst = worst_case([0.2, 0.8], 0.5, terms.eps, min_resolution=terms.min_resolution)
    >>> round(worst.loss_share, 2)
    0.5
    """
    max_loss = check.number("max_loss", max_loss, 0, strict=True)
    confidence = check.number("confidence", confidence, 0.5, 1, strict=True)
    prior, agent = as_prior(prior), opposed(agent)
    worth = worst_case(prior, agent, 0).worth
    if not worth:
        raise PersuadeError(
            "no forecast is worth anything to this agent: one action is best in every state"
        )
    # A floor on resolution makes a continuous prior finer, which is slow, so do it once.
    prior = checked_problem(prior, agent, 0, min_resolution=1).prior
    planner = Planner(prior.support, Steps.of(agent).thresholds, confidence)
    found: list[tuple[Terms, Design]] = []
    for resolution in _RESOLUTIONS:
        # The rows for resolution alone only grow from here.
        least = planner.design(1.0, resolution)
        if least is None or any(least.rows > 4 * terms.rows for terms, _ in found):
            break
        eps = _largest_eps(prior, agent, resolution, max_loss * worth)
        design = planner.design(eps, resolution) if eps else None
        if design is not None and not (found and eps <= found[-1][0].eps):
            found.append((Terms(eps, float(resolution), _rounded_up(design.rows)), design))
    if not found:
        share = worst_case(prior, agent, 0, min_resolution=resolution).loss_share
        raise InfeasibleError(
            f"no terms that an audit could check cap the loss at max_loss = {max_loss!r}: with "
            f"eps 0 and resolution {resolution:g} it can still be {share:.3g} of the worth"
        )
    terms, design = min(found, key=lambda pair: pair[1].rows)
    return Contract(
        eps=terms.eps,
        min_resolution=terms.min_resolution,
        max_loss=max_loss,
        worth=worth,
        rows=terms.rows,
        edges=design.edges,
        pass_ece=design.max_ece,
        pass_resolution=design.min_resolution,
        confidence=confidence,
        options=tuple(terms for terms, _ in found),
        _variance=prior.support.variance,
    )


def _largest_eps(prior: Prior, agent: Any, resolution: float, loss: float) -> float:
    """Return the largest eps, to three digits, whose worst case is within `loss`. 0 if none is.

    The certificate at one eps bounds the loss at every other by a tangent, so Newton's steps
    from 0 never pass the answer.
    """
    eps = 0.0
    for _ in range(30):
        worst = worst_case(prior, agent, eps, min_resolution=resolution)
        room, slope = loss - worst.loss - worst.gap, worst.certificate.alpha
        if room <= 1e-9 * loss:
            break
        if room >= slope * (1 - eps):
            return 1.0
        eps += room / slope
        if room / slope < 1e-4 * eps:
            break
    if not eps:
        return 0.0
    scale = 10.0 ** (2 - math.floor(math.log10(eps)))
    return math.floor(eps * scale) / scale


def _rounded_up(rows: int) -> int:
    """Keep two digits, since the figure is an approximation."""
    step: int = 10 ** max(len(str(rows)) - 2, 0)
    return -(-rows // step) * step

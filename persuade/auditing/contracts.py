"""Terms that cap the agent's loss, and the plan of an audit that can check them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import ROUND_DOWN, ROUND_UP, Context
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.auditing.agent import ThresholdAgent, opposed
from persuade.auditing.compliance import MEAN_ABSOLUTE_NORMAL, Bands, Compliance, terms_text
from persuade.auditing.rows import AuditRows
from persuade.auditing.worst_cases import worst_case
from persuade.checks import Floats, frozen
from persuade.data.states import States
from persuade.errors import InfeasibleError, PersuadeError
from persuade.model.certificates import Certificate
from persuade.model.prior import as_prior
from persuade.model.problem import checked_problem
from persuade.results import AsDict
from persuade.stats.estimates import t_critical
from persuade.stats.sample import Edges, Sample
from persuade.text import Printable, Summary, level_text

#: The floors on resolution that are tried: round numbers, closer together where eps grows fastest.
_RESOLUTIONS = [0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99]
_RESOLUTIONS += [0.995, 0.998, 0.999, 0.9995, 0.9999]

#: The search ends at a floor that needs this many times the rows of terms already found.
_MAX_ROWS_RATIO = 4

# Newton's method for eps ends when the loss is within the solver's accuracy of the cap, or when a
# step is too small to change the three digits that are kept.
_MAX_NEWTON_STEPS = 30
_LOSS_TOLERANCE = 1e-9
_STEP_TOLERANCE = 1e-4

#: The most edges that are added to the agent's thresholds.
_MAX_SPLITS = 400


@dataclass(frozen=True)
class Terms(AsDict):
    """A budget and a floor on resolution that together cap the loss, and the rows to check them.

    Attributes
    ----------
    eps, min_resolution : float
    rows : int
    """

    eps: float
    min_resolution: float
    rows: int


@dataclass(frozen=True, eq=False, repr=False)
class Contract(Printable, AsDict):
    """What to demand of a forecaster, and how to check it.

    Attributes
    ----------
    eps, min_resolution : float
        The terms: an ECE (norm 1) of at most `eps`, and at least this share of the prior's
        variance.
    max_loss : float
        The most that the agent can then lose, as a share of `worth`, if the prior is right.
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
    ties : str
        Whether the agent is taken to "act" or to "pass" on a forecast that equals a threshold.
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
    ties: str
    _bands: Bands

    def check(
        self, outcomes: ArrayLike, forecasts: ArrayLike, *, trials: ArrayLike | None = None
    ) -> Compliance:
        """Hold a sample of forecasts against the contract.

        The rows are first held against the prior. If they contradict it, the terms say nothing
        about them, and the forecaster is neither passed nor blamed.

        Parameters
        ----------
        outcomes, forecasts : array_like
            Independent rows. A forecast on an edge belongs to the band above it, unless the edge is
            a threshold and `ties` is "pass".
        trials : array_like, optional
            How many independent cases each row stands for. `outcomes` then counts the events.

        Returns
        -------
        Compliance

        Notes
        -----
        The rows contradict the prior if:

        - their base rate differs, by an exact binomial test;
        - the forecasts have more Brier skill than the truth could, or are worth more at an edge; or
        - they meet the marks, and the agent still loses more than the cap.

        These tests hold at every sample size. Together they reject a right prior with a chance of
        at most a fifth of ``1 - confidence``. The prior is taken as exact, so one that was learned
        from few rows can be contradicted by many. No test can tell information that the forecaster
        withholds from information that is not there.

        Examples
        --------
        >>> terms = contract([0.2, 0.8], agent=0.5, max_loss=0.5)
        >>> terms.check([0, 1] * 5000, [0.5] * 10_000).verdict  # calibrated, and useless
        'failed'
        >>> terms.check([0, 1, 1] * 5000, [0.2, 0.8, 0.8] * 5000).verdict  # too many positives
        'prior contradicted'
        """
        return self.judge(AuditRows(outcomes, forecasts, trials=trials))

    def judge(self, rows: AuditRows) -> Compliance:
        """Hold the rows that an audit uses against the contract."""
        if not isinstance(rows.used, Sample):
            raise PersuadeError("a contract is for two outcomes, but the forecasts are of more")
        doubt = None
        if rows.looks_dependent:
            doubt = "The marks are set for independent rows, and these are not. Keep one an event."
        elif missing := rows.incomplete:
            doubt = f"The marks are set for all the rows, and {missing:,} lack a value."
        table, bands = rows.used.table, self._bands
        found = Compliance(
            **bands.measured(table, t_critical(self.confidence)),
            rows_needed=self.rows,
            contradiction=None,
            eps=self.eps,
            min_resolution=self.min_resolution,
            pass_ece=self.pass_ece,
            pass_resolution=self.pass_resolution,
            confidence=self.confidence,
            ties=self.ties,
            doubt=doubt,
        )
        if doubt:
            return found
        due = (1 - self.max_loss) * self.worth if found.ok else -math.inf
        return replace(found, contradiction=bands.contradiction(table, due, self.confidence))

    def summary(self) -> Summary:
        """Return what it prints as."""
        marks = f"ECE at most {self.pass_ece:.3g}"
        if self.min_resolution:
            marks += f" and resolution at least {self.pass_resolution:.4g}"
        lines = [
            f"Demand {terms_text(self.eps, self.min_resolution)}.",
            f"If the prior is right, the agent then loses at most {100 * self.max_loss:g}% of what"
            f" the truthful forecast is worth to it ({self.worth:.4g}).",
            f"To check that with {level_text(self.confidence)} confidence, measure about"
            f" {self.rows:,} independent rows in {len(self.edges) - 1} bands.",
            f"They pass with {marks}, unless they contradict the prior.",
        ]
        rows = [(f"{t.min_resolution:g}", f"{t.eps:g}", f"{t.rows:,}") for t in self.options]
        return Summary(lines, ("resolution", "eps", "rows"), rows)


def contract(
    prior: Any, agent: Any, max_loss: float, *, confidence: float = 0.95, ties: str = "act"
) -> Contract:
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
    ties : {"act", "pass"}, default "act"
        What the agent does on a forecast that equals a threshold: the action for higher
        forecasts, or the action for lower ones. The audit's bands follow it.

    Returns
    -------
    Contract

    Raises
    ------
    InfeasibleError
        If no terms that an audit could check cap the loss so low.

    Notes
    -----
    The solver certifies the cap. It holds for an ECE of at most eps in any norm, since the ECE in
    norm 1 is the least.

    The audit measures both terms in bands whose edges include the agent's thresholds. Replacing
    each forecast by the mean of its band changes no action. So terms that hold in bands cap the
    loss, however many distinct values the forecaster uses. The number of rows comes from a normal
    approximation, with upper bounds on the variances.

    Examples
    --------
    >>> terms = contract([0.2, 0.8], agent=0.5, max_loss=0.5)
    >>> worst = worst_case([0.2, 0.8], 0.5, terms.eps, min_resolution=terms.min_resolution)
    >>> round(worst.loss_share, 2)
    0.5
    """
    max_loss = check.number("max_loss", max_loss, 0, strict=True)
    confidence = check.number("confidence", confidence, 0.5, 1, strict=True)
    ties = check.choice("ties", ties, ("act", "pass"))
    prior, agent = as_prior(prior), opposed(agent)
    worth = worst_case(prior, agent, 0).worth
    if not worth:
        raise PersuadeError(
            "no forecast is worth anything to this agent: one action is best in every state"
        )
    # A floor on resolution makes a continuous prior finer, which is slow, so do it once.
    problem = checked_problem(prior, agent, 0, min_resolution=1)
    planner = _Planner(problem.states, ThresholdAgent.of(agent), confidence, ties)
    found: list[_Plan] = []
    for resolution in _RESOLUTIONS:
        # At eps 1 only the resolution needs rows, and each higher floor needs more.
        least = planner.plan(1.0, resolution)
        if least is None or any(least.rows > _MAX_ROWS_RATIO * _rounded_up(x.rows) for x in found):
            break
        eps = _largest_eps(problem.prior, agent, resolution, max_loss * worth)
        if eps > (found[-1].eps if found else 0) and (plan := planner.plan(eps, resolution)):
            found.append(plan)
    if not found:
        share = worst_case(problem.prior, agent, 0, min_resolution=resolution).loss_share
        raise InfeasibleError(
            f"no terms that an audit could check cap the loss at max_loss = {max_loss!r}: with "
            f"eps 0 and resolution {resolution:g} it can still be {share:.3g} of the worth"
        )
    plan = min(found, key=lambda each: each.rows)
    edges = planner.edges(plan.edges[1:-1])
    return Contract(
        **vars(replace(plan, rows=_rounded_up(plan.rows))),
        max_loss=max_loss,
        worth=worth,
        confidence=confidence,
        options=tuple(Terms(x.eps, x.min_resolution, _rounded_up(x.rows)) for x in found),
        ties=ties,
        _bands=Bands(planner.states, planner.agent, edges, planner.second_moment),
    )


def _largest_eps(prior: Any, agent: Any, resolution: float, loss: float) -> float:
    """Return the largest eps, to three digits, whose worst case is within `loss`. 0 if none is.

    The certificate at one eps bounds the loss at every other by a tangent, so Newton's steps
    from 0 never pass the answer.
    """
    eps = 0.0
    for _ in range(_MAX_NEWTON_STEPS):
        worst = worst_case(prior, agent, eps, min_resolution=resolution)
        assert isinstance(worst.certificate, Certificate)
        room, slope = loss - worst.loss - worst.gap, worst.certificate.alpha
        if room <= _LOSS_TOLERANCE * loss:
            break
        if room >= slope * (1 - eps):
            return 1.0
        eps += room / slope
        if room / slope < _STEP_TOLERANCE * eps:
            break
    return float(Context(prec=3, rounding=ROUND_DOWN).create_decimal(f"{eps:.15g}"))


def _rounded_up(rows: int) -> int:
    """Keep two digits, since the figure is an approximation."""
    return int(Context(prec=2, rounding=ROUND_UP).create_decimal(rows))


@dataclass(frozen=True)
class _Plan(Terms):
    """Terms, and an audit that tells the truthful forecaster from any that breaks them."""

    edges: Floats
    pass_ece: float
    pass_resolution: float


class _Planner:
    """Chooses bands for one prior and agent. Its sample sizes use the normal approximation.

    Replacing each forecast by the mean of its band changes no action, as long as the agent's
    thresholds are among the edges. So an audit need only estimate a few frequencies.

    Every margin below is for one row, and shrinks as the square root of the rows.
    """

    def __init__(self, states: States, agent: ThresholdAgent, confidence: float, ties: str) -> None:
        self.states, self.agent, self._ties = states, agent, ties
        self._variance, self._outcome_variance = states.variance, states.mean * (1 - states.mean)
        self._z = t_critical(confidence)  # each of the two terms takes half the risk
        # A row adds 2 d (Y - g) + d ** 2 to the measured resolution, where g is the true
        # probability in its band and d = g - mean. The mean square of that is under a convex
        # function of g, so no predictor has more of it than the prior itself.
        squares, ends = (states.means - states.mean) ** 2, (states.means, states.mean)
        g = np.clip(0.5, np.minimum(*ends), np.maximum(*ends))
        self.second_moment = float(states.weights @ (squares * (4 * g * (1 - g) + squares)))
        self._bandings = list(self._finer_bands())

    def edges(self, inner: Floats) -> Edges:
        """Return edges that put a forecast on a threshold in the band of the action it gets."""
        passes = np.isin(inner, self.agent.thresholds) & (self._ties == "pass")
        return Edges.of(inner).just_above(passes)

    def plan(self, eps: float, resolution: float) -> _Plan | None:
        """Return the audit with the fewest rows, or None if no bands keep enough resolution."""
        plans = []
        for edges, masses, means in self._bandings:
            if for_resolution := self._for_resolution(masses, means, resolution):
                rows, marks = zip(self._for_ece(masses, means, eps), for_resolution, strict=True)
                plans.append(_Plan(eps, float(resolution), math.ceil(max(rows)), edges, *marks))
        return min(plans, key=lambda plan: plan.rows, default=None)

    def _for_ece(self, masses: Floats, means: Floats, eps: float) -> tuple[float, float]:
        """Return the rows and the mark that tell an ECE of 0 from one of `eps`."""
        variances = masses * means * (1 - means)
        # How far noise can raise the truthful forecaster's ECE, and lower that of one at eps.
        bias = MEAN_ABSOLUTE_NORMAL * np.sqrt(variances).sum()
        rise = bias + self._z * math.sqrt(variances.sum())
        fall = self._z * math.sqrt(self._outcome_variance + eps)
        return ((rise + fall) / eps) ** 2, float(eps * rise / (rise + fall))

    def _for_resolution(
        self, masses: Floats, means: Floats, resolution: float
    ) -> tuple[float, float] | None:
        """Return the rows and the mark that tell the truth's resolution from the floor."""
        if not resolution:
            return 0.0, 0.0
        floor, kept = resolution * self._variance, float(masses @ (means - masses @ means) ** 2)
        if kept <= floor:
            return None
        # How far noise can raise the resolution of one at the floor, and lower the truth's. It also
        # biases the figure upwards, by an amount that shrinks as the rows themselves.
        rise = self._z * math.sqrt(max(self.second_moment - floor**2, 0))
        fall = self._z * math.sqrt(max(self.second_moment - kept**2, 0))
        bias, gap = len(masses) * self._outcome_variance, kept - floor
        # With root = sqrt(rows), solve (rise + fall) / root + bias / root ** 2 = gap.
        root = (rise + fall + math.sqrt((rise + fall) ** 2 + 4 * gap * bias)) / (2 * gap)
        return root**2, (floor + rise / root + bias / root**2) / self._variance

    def _finer_bands(self) -> Iterator[tuple[Floats, ...]]:
        """Yield edges, with each band's mass and mean: the thresholds, then ever more edges."""
        states, edges = self.states, self.agent.thresholds
        split = cache(partial(_split, states))
        for _ in range(_MAX_SPLITS + 1):
            cuts = np.union1d([0, len(states)], self.edges(edges).below(states.means))
            yield frozen(np.union1d([0, 1], edges)), *states.pool(cuts[:-1], cuts[1:])
            splits = [split(start, stop) for start, stop in pairwise(cuts) if stop > start + 1]
            if not splits:
                return
            edges = np.append(edges, max(splits, key=lambda each: each[0])[1])


def _split(states: States, start: int, stop: int) -> tuple[float, float]:
    """Return the resolution that is added by dividing some states near their mean, and where."""
    mean = float(states.pool(np.array([start]), np.array([stop]))[1][0])
    low, high = states.means[start], states.means[stop - 1]
    edge = round(mean, 1 - math.floor(math.log10(high - low)))  # an edge that people can read
    if not low < edge < high:  # an edge at 1 would have no band above it
        above = min(max(int(states.means.searchsorted(mean)), start + 1), stop - 1)
        left, right = states.means[above - 1 : above + 1].tolist()
        edge = max((left + right) / 2, math.nextafter(left, 1))
    cut = int(states.means.searchsorted(edge))
    masses, means = states.pool(np.array([start, cut]), np.array([cut, stop]))
    return float(masses @ (means - mean) ** 2), edge

"""The prior: how the true probability of outcome 1 is distributed over cases."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import length_hint
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.data import columns, distributions
from persuade.data.counts import ScoreCounts, area_under_roc, isotonic
from persuade.data.states import States, halfway
from persuade.errors import PersuadeError
from persuade.results import StaysFrozen, set_fields
from persuade.stats.sample import Sample
from persuade.text import counted
from persuade.tolerances import MAX_SORTED, MAX_STATES

if TYPE_CHECKING:
    from persuade.data.large.groups import Groups

#: Scores are called reversed when their AUC is this many standard errors below 1/2, as in a
#: Mann-Whitney test. Scores that are pure noise get there about once in 30,000 samples.
_REVERSED_SCORES = 4.0
#: From this AUC up to 1/2, scores say too little for their direction to matter.
_WEAK_AUC = 0.45
#: Fewer ranges are divided again before they are fixed, so that their means keep the variance.
_FINE_ENOUGH = 2000


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Prior(StaysFrozen):
    """The distribution of the true probability of outcome 1.

    Parameters
    ----------
    states : array_like, dict or SciPy distribution
        Probabilities in any order, a dict from probability to weight, or a frozen
        distribution on [0, 1]. A distribution is integrated, never sampled.
    weights : array_like, optional
        A non-negative weight for each probability. They need not sum to 1.

    Attributes
    ----------
    mean : float

    Notes
    -----
    More than 2,000,000 probabilities, or a Dask array or column of them, are summarised as narrow
    ranges with exact masses and means. Values, errors and bounds still hold for the data itself.
    The prior keeps a reference to the data, to read it again if a gap needs finer ranges; its
    solutions and its pickles do not.

    Such an array may have any real type and stride, or be memory-mapped. ``states`` then holds the
    means of about 350,000 ranges, or the values themselves if they are few and well apart.

    Only a steep payoff or a `tol` below the default needs finer ranges. If the data has changed by
    then, or the prior was pickled, as joblib does, `solve` warns and returns the answer for the
    data as it was, with its true gap.

    Dask columns are matched by their index, and arrays by position. Beyond 1,000,000 distinct
    values, the ranges depend on the partitions, but never on the scheduler.

    Examples
    --------
    >>> prior = Prior([0.5, 0.1, 0.1], weights=[1, 2, 1])
    >>> prior.states, prior.weights
    (array([0.1, 0.5]), array([0.75, 0.25]))
    >>> from scipy.stats import beta
    >>> round(Prior(beta(2, 6)).mean, 12)
    0.25
    """

    support: States
    #: For a prior made from scores, the score at which each state after the first begins.
    score_edges: Floats | None = None
    #: For a prior made from scores, the rows in finer ranges, between which a monotone rule may
    #: change. A prior from a pickle or a file may lack them.
    score_counts: ScoreCounts | None = None

    # Code that takes either reads a prior as `Cases` of one unnamed group, with no stakes.
    group_names: ClassVar[tuple[Any, ...]] = ()
    group_masses: ClassVar[Floats] = check.frozen([1.0])
    outcome_count: ClassVar[int] = 2
    scalar: ClassVar[bool] = True
    stake_columns: ClassVar[int] = 0
    lazy: ClassVar[bool] = False

    def __init__(self, states: Any, weights: Any = None) -> None:
        if isinstance(states, Prior) and weights is None:
            set_fields(self, **vars(states))
        else:
            set_fields(self, support=_read(states, weights))

    @classmethod
    def of_support(
        cls, states: States, score_edges: Floats | None = None, counts: ScoreCounts | None = None
    ) -> Prior:
        """Return the prior of states that need no checking."""
        prior = cls.__new__(cls)
        set_fields(prior, support=states, score_edges=score_edges, score_counts=counts)
        return prior

    @classmethod
    def from_scores(cls, scores: Any, outcomes: Any, weights: Any = None) -> Prior:
        """Learn the prior from a model's scores, by isotonic regression.

        The prior remembers which scores have which probability, so its predictors take scores.
        It also keeps the outcomes' counts at about 1,100 quantiles, for ``monotone=True``.
        Dask arrays and columns are summarised as in `from_chunks`.

        Parameters
        ----------
        scores : array_like
            Any finite numbers, higher where outcome 1 is likelier.
        outcomes : array_like
            0 or 1 for each score.
        weights : array_like, optional
            A non-negative weight for each score.

        Returns
        -------
        Prior

        Raises
        ------
        PersuadeError
            If higher scores clearly go with outcome 0, which a rising fit cannot use.

        Notes
        -----
        Arrays in memory are sorted however long they are, so that the fit is exact. For a quicker
        fit in less memory, pass them to `from_chunks` as one chunk.

        Examples
        --------
        >>> prior = Prior.from_scores([1, 2, 3, 4], [0, 1, 0, 1])
        >>> prior.states, prior.probabilities([2.2, 9])
        (array([0. , 0.5, 1. ]), array([0.5, 1. ]))
        """
        if any(map(check.is_dask, (scores, outcomes, weights))):
            if outcomes is None:
                raise PersuadeError("outcomes must be 0 or 1 for each score, but is None")
            return _from_dask({"scores": scores, "outcomes": outcomes, "weights": weights})
        check.not_too_long(MAX_STATES, scores=scores, outcomes=outcomes, weights=weights)
        check.same_order(scores=scores, outcomes=outcomes, weights=weights)
        scores, outcomes = check.vector("scores", scores), check.outcomes("outcomes", outcomes)
        check.same_length(scores=scores, outcomes=outcomes)
        # Unit weights keep the counts, and so equal frequencies, exact.
        shares = None if weights is None else check.weights(weights, len(scores))
        table = Sample(outcomes, scores, shares).table
        rows = len(scores) if weights is None else _effective_rows(check.vector("weights", weights))
        return _isotonic(table.forecasts, table.forecasts, table.masses, table.positives, rows)

    @classmethod
    def from_chunks(cls, chunks: Iterable[Any] | Callable[[], Iterable[Any]]) -> Prior:
        """Build the prior from data that need not fit in memory, in one pass.

        The result does not depend on where the chunks end. It is exact for up to 1,000,000
        distinct values. Beyond that, neighbours are pooled into at most so many narrow groups.

        Parameters
        ----------
        chunks : iterable, or function that returns one
            Each chunk is an array of probabilities, or a dict of arrays. The dict has
            "probabilities", or "scores" and "outcomes" as for `from_scores`, and may have
            "weights". Given a function, a prior of probabilities calls it again if a gap needs
            finer groups.

        Returns
        -------
        Prior

        Notes
        -----
        Weights must be on one scale in all the chunks. No group of probabilities is wider than 2 **
        -18. Groups of scores are about equally heavy, and the isotonic fit steps only between them,
        so it is still exactly calibrated on the rows. Scores are never read again.

        Pooled rows cannot be parted later. If late chunks crowd into a range that earlier ones left
        nearly empty, that range stays coarse. For probabilities the optimality gap shows this. For
        scores, a group with over 0.1% of the mass gives a warning.

        Examples
        --------
        >>> Prior.from_chunks([[0.1, 0.5], [0.1, 0.1]]).weights
        array([0.75, 0.25])
        >>> days = [([1, 3], [0, 0]), ([2, 4], [1, 1])]
        >>> Prior.from_chunks({"scores": s, "outcomes": y} for s, y in days).states
        array([0. , 0.5, 1. ])
        """
        blocks = columns.blocks_of(chunks() if callable(chunks) else chunks)
        if (first := next(blocks, None)) is None:
            raise PersuadeError("chunks has no rows")
        if len(first.values) < MAX_SORTED:  # so it is the only block
            values, outcomes, weights = first
            return cls(values, weights) if outcomes is None else cls.from_scores(*first)
        from persuade.data.large.groups import Groups

        groups = Groups.of(chain([first], blocks))
        again = (lambda work, _: work(columns.blocks_of(chunks()))) if callable(chunks) else None
        return _from_summary(groups, again)

    @classmethod
    def mixture(cls, components: Sequence[Any], weights: Any = None) -> Prior:
        """Mix priors, continuous or finite.

        Parameters
        ----------
        components : sequence
            Each is a SciPy distribution, a finite prior, or what `Prior` takes for one.
        weights : array_like, optional
            The share of each component. Equal by default.

        Returns
        -------
        Prior

        Examples
        --------
        >>> from scipy.stats import uniform
        >>> round(Prior.mixture([uniform(), {0.0: 1}], weights=[3, 1]).mean, 12)
        0.375
        """
        if not isinstance(components, Sequence) or not components:
            raise PersuadeError(f"components must be a non-empty list, but is {components!r}")
        pairs = zip(check.weights(weights, len(components)), components, strict=True)
        return cls.of_support(_mix([(share, each) for share, each in pairs if share]))

    @property
    def states(self) -> Floats:
        """The distinct probabilities, increasing. For a density or a summary, means of ranges."""
        return self.support.means

    @property
    def weights(self) -> Floats:
        """The mass of each state. They sum to 1."""
        return self.support.weights

    @property
    def mean(self) -> float:
        """The probability of outcome 1 over all cases."""
        return self.support.mean

    #: The probability beside which an error is large or small.
    error_scale = mean

    @property
    def moments(self) -> Floats:
        """The probability of each outcome, as one row."""
        return np.array([[self.weights @ (1 - self.states), self.mean]])

    @property
    def recalibration(self) -> str | None:
        """How scores were turned into true probabilities, if they were."""
        return None if self.score_edges is None else "isotonic regression"

    def by_group(self) -> tuple[Prior, ...]:
        """Return the prior of each group, which is only this one."""
        return (self,)

    def fixed(self) -> Prior:
        """Return the prior with states that will not be refined, as a floor on resolution needs."""
        states = self.support
        if states.source is None:
            return self
        if len(states) < _FINE_ENOUGH:
            states = states.refined(np.arange(len(states)))
        return Prior.of_support(replace(states, source=None))

    def probabilities(self, x: Any) -> Floats:
        """Return the true probability of each case.

        Parameters
        ----------
        x : array_like
            Scores if the prior was made from scores, else probabilities.

        Returns
        -------
        ndarray

        Examples
        --------
        >>> Prior.from_scores([0.2, 0.6], [0, 1]).probabilities([0.1, 0.9])
        array([0., 1.])
        """
        if self.score_edges is None:
            return check.probabilities("x", x).copy()
        return self.states[self.score_edges.searchsorted(check.vector("x", x), side="right")]

    def input_edges(self, cuts: Ints) -> Floats:
        """Return the input, score or probability, at each inner cut of the states."""
        edges = self.score_edges
        return self.support.edges(cuts) if edges is None else edges[cuts - 1]

    def __repr__(self) -> str:
        low, high = self.support.hull
        size = counted(len(self.support), "state" if self.support.exact else "range")
        origin = "" if self.score_edges is None else ", from scores"
        return f"<Prior: {size} from {low:.4g} to {high:.4g}, mean {self.mean:.4g}{origin}>"


def as_prior(prior: Any) -> Prior:
    """Return `prior` as a Prior, from any form that a public function accepts."""
    # Cases are known by their method, because their module imports this one.
    if hasattr(prior, "as_prior") and (prior := prior.as_prior()) is None:
        raise PersuadeError(
            "this takes a prior, or Cases without stakes, groups or rows of probabilities. With two"
            " outcomes, use Prior(probabilities, weights), for all the cases or for one group"
        )
    return prior if isinstance(prior, Prior) else Prior.of_support(_read(prior, None, "prior"))


def _effective_rows(weights: Floats) -> float:
    """Return how many rows the weights are worth: their sum if they are counts, else Kish's."""
    if weights.max() <= 2**53 and (weights == weights.round()).all():
        return float(weights.sum())
    return check.effective_count(weights / weights.max())


def _isotonic(lows: Floats, highs: Floats, masses: Floats, positives: Floats, rows: float) -> Prior:
    """Return the prior of increasing, disjoint groups of scores, which hold so many `rows`."""
    ones, zeros = positives.sum() / masses.sum(), (masses - positives).sum() / masses.sum()
    auc = area_under_roc(masses, positives) if min(ones, zeros) > 0 else 0.5
    if auc < _WEAK_AUC and (0.5 - auc) * (12 * rows * ones * zeros) ** 0.5 > _REVERSED_SCORES:
        raise PersuadeError(
            f"higher scores go with outcome 0 (AUC {auc:.2f}) on these rows, or in one group of"
            " them, and the fit can only rise. The scores are probably those of the other class:"
            " negate them, or swap the outcomes"
        )
    starts = isotonic(masses, positives)
    while True:
        weights = np.add.reduceat(masses, starts)
        states = np.minimum(np.add.reduceat(positives, starts) / weights, 1)
        if (rising := np.diff(states, prepend=-1) > 0).all():
            break
        starts = starts[rising]  # rounding left two blocks level
    edges = check.frozen(halfway(highs[starts[1:] - 1], lows[starts[1:]]))
    counts = ScoreCounts.of_groups(lows, highs, masses, positives, starts)
    return Prior.of_support(States.points(states, weights / weights.sum()), edges, counts)


def _from_summary(groups: Groups, data: columns.Rows | None) -> Prior:
    if not groups.scores:
        return Prior.of_support(groups.states(data))
    lows, highs, masses, positives = groups.of_scores()
    return _isotonic(lows, highs, masses, positives, _effective_rows(masses))


def _from_dask(named: dict[str, Any]) -> Prior:
    from persuade.data.large.groups import Groups
    from persuade.data.large.partitions import dask_rows

    data = dask_rows(named)
    return _from_summary(data(Groups.of, Groups.merged), data)


def _read(states: Any, weights: Any, name: str = "states") -> States:
    if type(states) is np.ndarray and weights is None and states.size <= MAX_SORTED:
        return _collect(check.probabilities(name, states), None)  # nothing below applies
    if isinstance(states, Prior | Mapping) or check.is_distribution(states):
        if weights is not None:
            raise PersuadeError("weights must be None beside a dict, a distribution or a Prior")
        if not isinstance(states, Mapping):
            return _mix([(1.0, states)])
        states, weights = list(states.keys()), list(states.values())
    if check.is_dask(states) or check.is_dask(weights):
        return _from_dask({name: states, "weights": weights}).support
    check.not_too_long(MAX_STATES, states=states, weights=weights)
    check.same_order(**{name: states, "weights": weights})
    if weights is None:
        check.not_counts(name, states)
    if length_hint(states) > MAX_SORTED:
        from persuade.data.large.histogram import summarise

        weights = None if weights is None else columns.column("weights", weights)
        return summarise(name, columns.column(name, states), weights)
    values = check.probabilities(name, states)
    return _collect(values, None if weights is None else check.weights(weights, len(values)))


def _collect(values: Floats, weights: Floats | None) -> States:
    """Sort the values, merge equal ones and leave out those with no weight."""
    if weights is None:
        values, weights = np.sort(values), np.full(len(values), 1 / len(values))
    else:
        order = values.argsort()
        order = order[weights[order] > 0]
        values, weights = values[order], weights[order]
    if not (new := values[1:] > values[:-1]).all():
        starts = np.flatnonzero(np.append(True, new))
        values, weights = values[starts], np.add.reduceat(weights, starts)
    return States.points(values, weights)


def _mix(components: list[tuple[float, Any]]) -> States:
    continuous: list[tuple[float, Any]] = []
    values, masses = [np.empty(0)], [np.empty(0)]
    for share, component in components:
        if check.is_distribution(component):
            if (atoms := distributions.atoms(component)) is None:
                continuous.append((share, component))
                continue
            component = Prior(*atoms)
        states = as_prior(component).support
        points = np.ones(len(states), dtype=bool)
        if isinstance(states.source, distributions.Density):
            continuous += [(share * weight, part) for weight, part in states.source.parts]
            points = np.isin(states.means, states.source.points) & (states.lows == states.highs)
        elif not states.exact:
            raise PersuadeError("a summary of many scores cannot be a component of a mixture")
        values.append(states.means[points])
        masses.append(share * states.weights[points])
    finite = _collect(np.concatenate(values), np.concatenate(masses))
    density = distributions.Density(tuple(continuous), finite.means)
    return density.states(finite.weights) if continuous else finite

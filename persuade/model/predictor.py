"""The predictor: what gets published for each case."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Seed
from persuade.data import columns
from persuade.errors import PersuadeError
from persuade.model import disorder, draws
from persuade.model.cases.table import Cases
from persuade.model.outline import outline
from persuade.model.pickles import Unpickles
from persuade.model.prior import Prior, as_prior
from persuade.model.rule import Rule
from persuade.results import data_frame
from persuade.rounding import narrow_edges
from persuade.stats.norms import weighted_norm
from persuade.text import Printable, Summary
from persuade.tolerances import MAX_SORTED

if TYPE_CHECKING:
    from persuade.model.evaluation import Evaluation


@dataclass(frozen=True, eq=False, repr=False)
class Predictor(Printable, Unpickles):
    """A possibly random map from cases to a few predictions.

    Get one from a solution, from `persuade.load` or from `Predictor.from_kernel`.

    Attributes
    ----------
    predictions : ndarray
        The values that it publishes, in increasing order.
    masses : ndarray
        How often it publishes each, under the prior.
    true_probabilities : ndarray
        The probability of outcome 1 given each prediction.
    actions : tuple of str
        What the agent does at each prediction. Empty names where no agent is described.
    takes_scores : bool
        Whether a case is given by its score, as for `Prior.from_scores`, or by its probability.

    Examples
    --------
    >>> Predictor.from_kernel([0, 1], predictions=[0, 1], kernel=[[0, 1], [1, 0]])
    A predictor that takes probabilities.
    <BLANKLINE>
    prediction  true probability  mass
             0                 1   0.5
             1                 0   0.5
    <BLANKLINE>
    The rule falls: 50% of the cases get a lower prediction than one with a lower probability can.
    For a rule that never falls or draws lots, solve with the option monotone.
    """

    predictions: Floats
    masses: Floats
    true_probabilities: Floats
    actions: tuple[str, ...]
    takes_scores: bool
    rule: Rule
    #: The prior's mass in each interval of the rule. A predictor's own file does not hold it.
    interval_masses: Floats | None = None

    def __post_init__(self) -> None:
        for name in ("predictions", "masses", "true_probabilities"):
            object.__setattr__(self, name, check.frozen(getattr(self, name)))
        if self.interval_masses is not None:
            object.__setattr__(self, "interval_masses", check.frozen(self.interval_masses))

    @classmethod
    def from_kernel(cls, prior: Any, predictions: Any, kernel: Any) -> Predictor:
        """Build a predictor by saying what each state of a prior gets.

        Parameters
        ----------
        prior : Prior, array_like or dict
        predictions : array_like
            The values to publish. Equal ones merge, and unused ones are left out.
        kernel : array_like, shape (len(prior.states), len(predictions))
            The probability of each prediction in each state. The rows follow ``prior.states``,
            which are distinct and increasing.

        Returns
        -------
        Predictor

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0.5], [[1], [1]]).ece()
        0.0
        """
        if not isinstance(prior, Prior):
            # A prior sorts its states, and the kernel's rows would quietly go to the wrong ones.
            listed = check.floats("prior", list(prior) if isinstance(prior, Mapping) else prior)
            prior = as_prior(prior)
            if not np.array_equal(listed.ravel(), prior.states):
                raise PersuadeError(
                    "the kernel's rows follow the prior's states, so these must be distinct, "
                    f"increasing and of positive weight, but are {listed.ravel().tolist()!r:.80}"
                )
        given = check.probabilities("predictions", predictions)
        kernel = check.finite("kernel", kernel)
        shape = (len(prior.states), len(given))
        if kernel.shape != shape:
            raise PersuadeError(f"kernel must have shape {shape}, but has shape {kernel.shape}")
        check.require("kernel", kernel, kernel >= 0, "non-negative")
        totals = kernel.sum(axis=1)
        check.require("kernel's row sums", totals, np.abs(totals - 1) <= 1e-6, "1")
        values = np.unique(given[kernel.any(axis=0)])
        kernel = (kernel / totals[:, None]) @ (given[:, None] == values)
        masses = prior.weights @ kernel
        truths = np.minimum((prior.weights * prior.states) @ kernel / masses, 1)
        states, signals = kernel.nonzero()
        edges = prior.input_edges(np.arange(1, len(kernel)))
        rule = Rule.from_entries(edges, states, signals, kernel[states, signals])
        names = ("",) * len(values)
        return cls(values, masses, truths, names, prior.score_edges is not None, rule).on(prior)

    def on(self, prior: Prior) -> Predictor:
        """Return it knowing how the cases of its `prior` fall among its rule's intervals."""
        return replace(self, interval_masses=disorder.interval_masses(self.rule, prior))

    def ece(self, norm: float = 1) -> float:
        """Return the expected calibration error under the prior.

        Parameters
        ----------
        norm : float, default 1
            At least 1. ``math.inf`` gives the largest error.

        Returns
        -------
        float

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0, 1], [[0.5, 0.5], [0.5, 0.5]]).ece()
        0.5
        """
        errors = np.abs(self.predictions - self.true_probabilities)
        return weighted_norm(errors, self.masses, check.norm(norm))

    def kernel(self, x: Any) -> Floats:
        """Return the probability of each prediction for each case.

        Parameters
        ----------
        x : array_like
            Scores if `takes_scores`, else probabilities. They need not have been seen before.

        Returns
        -------
        ndarray, shape (len(x), len(predictions))

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0, 0.6], [[0.5, 0.5], [0, 1]]).kernel([0.1, 0.9])
        array([[0.5, 0.5],
               [0. , 1. ]])
        """
        return self.rule.kernel(self._inputs(x), len(self.predictions))

    def predict(self, x: Any, rng: Seed = None, *, keys: Any = None) -> Floats:
        """Return a prediction for each case.

        Parameters
        ----------
        x : array_like
            Scores if `takes_scores`, else probabilities. They need not have been seen before.
        rng : int or numpy.random.Generator, optional
            The source of randomness, for the cases whose prediction is random. One integer gives
            the same draws at every call, so give a series of small batches `keys`, or one
            Generator.
        keys : array_like of int or str, optional
            Each case's identity, such as a customer's number. Its draw then depends on that and
            on `rng` alone, which must be an integer. 7 and "7" are one key. The draw is the first
            13 hexadecimal digits of the MD5 digest of ``f"{rng}:{key}"``, over ``16 ** 13``.

        Returns
        -------
        ndarray
            For a Dask array or column, a lazy one with the same partitions. Without `keys`, each
            partition draws from its own stream. Computing it again gives the same draws.

        Notes
        -----
        A probability between two of the prior's states is treated as the nearer one.

        White space round a key is dropped, and missing, blank and float keys are refused. A draw
        picks the first of its interval's rows in `to_frame` whose running total of chances exceeds
        it. A key gets the same draw in every release.

        Without keys, one large call gives the same draws as smaller calls that share one Generator.

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0.1, 0.8], [[1, 0], [0, 1]]).predict([1, 0], rng=0)
        array([0.8, 0.1])
        >>> coin = Predictor.from_kernel([0.5], [0.4, 0.6], [[0.5, 0.5]])
        >>> coin.predict([0.5, 0.5, 0.5], rng=7, keys=["ann", "eve", "ann"])
        array([0.6, 0.4, 0.6])
        """
        if columns.is_dask(x):
            return cast(Floats, self._predict_lazily(x, rng, keys))
        keys = keys.compute() if columns.is_dask(keys) else keys
        check.same_order(x=x, keys=keys)
        rule, stored = self.rule, columns.as_float32(x)
        if stored is not None:
            rule, x = self._float32_rule, stored if columns.is_large(x) else stored.astype(float)
        x = columns.column("x", x) if columns.is_large(x) else self._inputs(x)
        source = draws.draws_for(rng, keys, len(x))
        if len(x) <= MAX_SORTED:
            return self.predictions[rule.draw(x, source)]
        from persuade.model import lookup

        return lookup.predict(rule, self.predictions, x, self._allowed, source)

    def _predict_lazily(self, x: Any, rng: Seed, keys: Any) -> Any:
        from persuade.data.large import prediction

        if keys is None:
            return prediction.predict(self.predict, x, check.generator(rng))
        function = partial(self.predict, rng=draws.checked_seed(rng))
        keys = keys if columns.is_dask(keys) else draws.key_array(keys)
        return prediction.predict_with_keys(function, x, keys)

    @property
    def _allowed(self) -> columns.Allowed:
        return columns.FINITE if self.takes_scores else columns.PROBABILITY

    @cached_property
    def _float32_rule(self) -> Rule:
        """The rule for float32 as it is stored, which saves finding the decimal of each input."""
        return replace(self.rule, edges=narrow_edges(self.rule.edges, np.dtype(np.float32)))

    def evaluate(
        self,
        scores: Any,
        outcomes: Any,
        *,
        eps: float | None = None,
        norm: float = 1,
        confidence: float = 0.95,
        weights: Any = None,
        by: Any = None,
    ) -> Evaluation:
        """Measure the ECE on held-out rows, with an interval. It knows no payoffs to count.

        Parameters
        ----------
        scores, outcomes, confidence, weights, by
            As for `Solution.evaluate`.
        eps : float, optional
            A budget for the result's ``promise`` to judge.
        norm : float, default 1

        Returns
        -------
        Evaluation

        Examples
        --------
        >>> coin = Predictor.from_kernel([0, 1], [0.5], [[1], [1]])
        >>> held_out = coin.evaluate([0.5] * 1000, [1] * 750 + [0] * 250, eps=0.1)
        >>> held_out.ece, held_out.promise
        (0.25, 'broken')
        """
        from persuade.model.evaluation import evaluate, measure_predictor

        measure = partial(measure_predictor, self, eps, norm)
        return evaluate(self, measure, (scores, outcomes, weights), by, confidence)

    def to_frame(self) -> Any:
        """Return the rule as a pandas data frame, with a row for each interval and prediction.

        Returns
        -------
        DataFrame
            An input with ``low <= x < high`` gets the row's ``prediction``, and so its
            ``action``, with probability ``chance``. The outer ends are infinite.

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0, 0.6], [[0.5, 0.5], [0, 1]]).to_frame()
           low  high  prediction  chance action
        0 -inf   0.5         0.0     0.5   None
        1 -inf   0.5         0.6     0.5   None
        2  0.5   inf         0.6     1.0   None
        """
        return data_frame(self.rule_columns())

    def rule_columns(self) -> dict[str, list[Any]]:
        """Return the columns of `to_frame`, which needs no pandas."""
        rule = self.rule
        ends = np.concatenate([[-np.inf], rule.edges, [np.inf]])
        return {
            "low": ends[rule.intervals].tolist(),
            "high": ends[rule.intervals + 1].tolist(),
            "prediction": self.predictions[rule.signals].tolist(),
            "chance": rule.shares.tolist(),
            "action": [self.actions[signal] or None for signal in rule.signals.tolist()],
        }

    def to_sql(self, column: str, *, draw: str | None = None) -> str:
        """Return one SQL expression that gives the numbers of `predict`.

        It is standard SQL, tested on SQLite and PostgreSQL. It gives NULL for NULL, and for what
        `predict` refuses: NaN, infinity, or a probability outside [0, 1].

        Parameters
        ----------
        column : str
            The name of the column of scores or probabilities. It is quoted, so it is one name
            whatever its characters, and its letter case must be the database's.
        draw : str, optional
            The name of a column that is uniform from 0 to 1, and independent of the cases. A
            rule that draws lots needs one, and gives NULL where it is NULL or out of range. Any
            other rule does not read it.

        Returns
        -------
        str

        Notes
        -----
        SQLite takes an unknown quoted name for text, so a misspelt column makes every result NULL.
        PostgreSQL's ``real`` stands for its shortest decimal, as a float32 does in `predict`. For a
        rule with thousands of intervals, run ``SET jit = off`` in PostgreSQL, which can otherwise
        spend minutes compiling it.

        Examples
        --------
        >>> import sqlite3
        >>> sql = Predictor.from_kernel([0, 1], [0.1, 0.8], [[1, 0], [0, 1]]).to_sql("p")
        >>> query = f"SELECT {sql} FROM (SELECT 0.9 AS p UNION ALL SELECT NULL)"
        >>> sqlite3.connect(":memory:").execute(query).fetchall()
        [(0.8,), (None,)]
        """
        from persuade.model.sql import expression

        return expression(self.rule, self.predictions, self._allowed, column, draw)

    def to_dict(self) -> dict[str, Any]:
        """Return what it publishes, as plain data. `persuade.save` keeps the rule too.

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0.5], [[1], [1]]).to_dict()["predictions"]
        [{'prediction': 0.5, 'true_probability': 0.5, 'mass': 1.0, 'action': None}]
        """
        figures = np.column_stack([self.predictions, self.true_probabilities, self.masses])
        rows = [
            {"prediction": q, "true_probability": truth, "mass": mass, "action": action or None}
            for (q, truth, mass), action in zip(figures.tolist(), self.actions, strict=True)
        ]
        return {"takes_scores": self.takes_scores, "predictions": rows}

    def _inputs(self, x: Any) -> Floats:
        x = check.floats("x", x.inputs(self.takes_scores) if isinstance(x, Cases) else x)
        if x.shape == (0,):
            return np.empty(0)
        return check.vector("x", x) if self.takes_scores else check.probabilities("x", x)

    def summary(self) -> Summary:
        """Return what it prints as."""
        title = f"A predictor that takes {'scores' if self.takes_scores else 'probabilities'}."
        table = self.table(None)
        return replace(table, lines=[title, *table.lines], footer=self.cautions())

    def table(self, prior: Prior | None) -> Summary:
        """List its predictions. A long run that reveals is one row, and is also said in words."""
        if (brief := outline(self, prior)) is not None:
            rows = [(q, truth, f"{mass:.4g}") for q, truth, mass in brief.rows()]
            return Summary(brief.sentences(), ("prediction", "true probability", "mass"), rows)
        table = {
            "prediction": _distinct_text(self.predictions),
            "true probability": [f"{truth:.6g}" for truth in self.true_probabilities],
            "mass": [f"{mass:.6g}" for mass in self.masses],
        }
        if any(self.actions):
            table["action"] = list(self.actions)
        return Summary([], tuple(table), list(zip(*table.values(), strict=True)))

    def cautions(self) -> list[str]:
        """Say for what share of the prior's cases the rule falls or draws lots, if it does."""
        name = "score" if self.takes_scores else "probability"
        return disorder.sentences(
            self.rule, self.predictions, self.masses, self.interval_masses, name
        )


def _distinct_text(predictions: Floats) -> list[str]:
    """Show six digits, or all of them for predictions that would look the same."""
    short = [f"{prediction:.6g}" for prediction in predictions]
    alike = {text for text, following in pairwise(short) if text == following}
    pairs = zip(short, predictions.tolist(), strict=True)
    return [repr(prediction) if text in alike else text for text, prediction in pairs]

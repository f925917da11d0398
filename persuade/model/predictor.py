"""The predictor: what gets published for each case."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Ints, Seed, distances, weighted_norm
from persuade.data import columns
from persuade.data.labels import require_same_order
from persuade.data.large.partitions import keeps_its_partitions, mapped, mapped_column
from persuade.errors import PersuadeError
from persuade.model import description, sql
from persuade.model.cases import CasePartitions, Cases, as_rows, given_names
from persuade.model.draws import checked_keys, checked_seed
from persuade.model.evaluation import Evaluation, Evaluator
from persuade.model.form import CaseForm
from persuade.model.joint import Consequences, JointTable, Responses, conditional, interval_shares
from persuade.model.mix import Mix, MixCount, Shift
from persuade.model.prior import Prior, as_prior
from persuade.model.problem import checked_problem, group_budgets
from persuade.model.rule import Intervals, Lottery, Rule, Tree, predict_in_threads
from persuade.results import FrozenDict, StaysFrozen, data_frame
from persuade.text import Printable, Summary


@dataclass(frozen=True, eq=False, repr=False)
class Predictor(Printable, StaysFrozen):
    """A possibly random map from cases to a few predictions.

    Get one from a solution, from `persuade.load`, or write one with `from_cuts` or `from_kernel`.

    Attributes
    ----------
    predictions : ndarray, shape (predictions,) or (predictions, outcomes)
        What it publishes: numbers in increasing order, or rows if a case is a row of probabilities.
    masses : ndarray
        How often it publishes each, under the prior.
    true_probabilities : ndarray
        The true probabilities given each prediction, in the same form.
    actions : tuple of str
        What the agent does at each prediction. Empty names where no agent is described.
    takes_scores : bool
        Whether a case is given by its score, as for `Prior.from_scores`, or by its probability.
    random_share : float or None
        The share of the prior's cases whose prediction is randomised. The file of a rule of one
        number does not hold it.

    Examples
    --------
    >>> Predictor.from_kernel([0, 1], predictions=[0, 1], kernel=[[0, 1], [1, 0]])
    A predictor that takes probabilities.
    <BLANKLINE>
    prediction  true probability  mass
             0                 1   0.5
             1                 0   0.5
    <BLANKLINE>
    The rule is not monotone: 50% of the cases get a lower prediction than one with a lower ...
    """

    predictions: Floats
    masses: Floats
    true_probabilities: Floats
    actions: tuple[str, ...]
    form: CaseForm
    rule: Rule
    #: `random_share` for a rule that has no `interval_masses` to count it from.
    stated_random_share: float | None = None
    #: The prior's mass in each interval of the rule. A predictor's own file does not hold it.
    interval_masses: Floats | None = None
    #: The scores of the rows that it was fitted on, in summary.
    mix: Mix | None = None

    def __post_init__(self) -> None:
        for name in ("predictions", "masses", "true_probabilities", "interval_masses"):
            if (values := getattr(self, name)) is not None:
                object.__setattr__(self, name, check.frozen(values))

    @property
    def joint(self) -> Floats:
        """The probability of each prediction and outcome together, under the prior."""
        return as_rows("truths", self.true_probabilities) * self.masses[:, None]

    @property
    def takes_scores(self) -> bool:
        """Whether a case is given by its score, or by its probability."""
        return self.form.takes_scores

    @property
    def random_share(self) -> float | None:
        """The share of the prior's cases whose prediction is randomised, if it is known."""
        if self.interval_masses is not None:
            return float(self.interval_masses[self.lottery.randomised].sum())
        return self.stated_random_share

    @property
    def partition(self) -> Intervals | Tree:
        """The regions into which the rule divides the cases."""
        return self.rule.partition

    @property
    def lottery(self) -> Lottery:
        """The chance of each prediction in each region."""
        return self.rule.lottery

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
        check.same_order(prior=prior, kernel=kernel)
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
        edges = prior.input_edges(np.arange(1, len(prior.states)))
        return cls._of_intervals(prior, edges, given, check.finite("kernel", kernel))

    @classmethod
    def from_cuts(cls, prior: Any, cuts: Any, predictions: Any = None) -> Predictor:
        """Build a predictor by saying what each interval of the inputs gets.

        Parameters
        ----------
        prior : Prior, Cases, array_like, dict or SciPy distribution
            To cut at any score, give the rows as `Cases.from_scores`.
        cuts : array_like
            Increasing probabilities, or scores for a prior from scores. An input on a cut is in
            the interval above it.
        predictions : sequence, optional
            One for each interval: a number, a dict from prediction to chance, or None for the
            interval's true probability. By default they are all None, so the rule is calibrated.

        Returns
        -------
        Predictor

        Examples
        --------
        >>> from scipy.stats import uniform
        >>> Predictor.from_cuts(uniform(), [0.4], [None, 0.75]).predictions.round(6)
        array([0.2 , 0.75])
        """
        prior = prior if isinstance(prior, Cases) and prior.scalar else as_prior(prior)
        edges = check.vector("cuts", cuts) if np.size(cuts) else np.empty(0)
        if prior.recalibration is None:
            check.require("cuts", edges, (edges >= 0) & (edges <= 1), "in [0, 1]")
        check.require("cuts", edges, np.diff(edges, prepend=-np.inf) > 0, "increasing")
        size = len(edges) + 1
        given = [None] * size if predictions is None else predictions
        if isinstance(given, Mapping) or np.shape(np.array(given, object)) != (size,):
            raise PersuadeError(f"predictions must have one entry for each interval: {size} in all")
        truths = conditional(interval_shares(prior, edges))[:, 1]
        # The prior says nothing of an interval that it never reaches, which gets what is nearest.
        known = np.flatnonzero(~np.isnan(truths))
        truths = truths[known[np.minimum(known.searchsorted(np.arange(size)), len(known) - 1)]]
        lotteries = [each.items() if isinstance(each, Mapping) else [(each, 1)] for each in given]
        pairs = zip(lotteries, truths, strict=True)
        listed = [truth if q is None else q for each, truth in pairs for q, _ in each]
        values = check.probabilities("predictions", listed)
        chances = check.vector("chances", [x for each in lotteries for _, x in each])
        kernel = np.eye(size).repeat([len(each) for each in lotteries], axis=1) * chances
        return cls._of_intervals(prior, edges, values, kernel)

    @classmethod
    def _of_intervals(cls, prior: Any, edges: Floats, given: Floats, kernel: Floats) -> Predictor:
        shape = (len(edges) + 1, len(given))
        if kernel.shape != shape:
            raise PersuadeError(f"kernel must have shape {shape}, but has shape {kernel.shape}")
        check.require("kernel", kernel, kernel >= 0, "non-negative")
        totals = kernel.sum(axis=1)
        check.require("kernel's row sums", totals, np.abs(totals - 1) <= 1e-6, "1")
        values = np.unique(given[kernel.any(axis=0)])
        kernel = (kernel / totals[:, None]) @ (given[:, None] == values)
        shares = kernel.T @ interval_shares(prior, edges)
        masses = shares.sum(axis=1)
        truths = np.where(masses > 0, conditional(shares)[:, 1], values)
        intervals, signals = kernel.nonzero()
        rule = Rule.from_entries(edges, intervals, signals, kernel[intervals, signals])
        form = CaseForm(takes_scores=prior.recalibration is not None)
        by_interval = interval_shares(prior, rule.edges).sum(axis=1)
        return cls(values, masses, truths, ("",) * len(values), form, rule, None, by_interval)

    def on(self, prior: Prior) -> Predictor:
        """Return it knowing how the cases of its `prior` fall among its rule's intervals."""
        return replace(self, interval_masses=self.rule.interval_masses(prior))

    def score(self, prior: Any, utilities: Any, norm: float = 1) -> Consequences:
        """Return both parties' values, the ECE and the agent's regret, under any prior.

        The agent takes its best response to each prediction. If several are best, it takes the
        one in `actions`, or else the one that the principal prefers.

        Parameters
        ----------
        prior, utilities, norm
            As for `persuade.solve`. They need not be those that the predictor was made for.

        Returns
        -------
        Consequences

        Examples
        --------
        >>> import persuade
        >>> judge = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
        >>> guess = Predictor.from_cuts([0, 1], [0.5], [{0: 0.5, 0.5: 0.5}, 0.5])
        >>> found = guess.score({0: 0.7, 1: 0.3}, judge)
        >>> round(found.value, 6), round(found.ece, 6), round(found.regret, 6)
        (0.65, 0.025, 0.025)
        """
        problem = checked_problem(prior, utilities, 0, norm)
        if not self.form.scalar:  # rows of probabilities go by position
            require_same_order("the payoffs", given_names(utilities), self.form.outcome_names)
            if isinstance(prior, Cases):
                require_same_order("probabilities", prior.outcome_names, self.form.outcome_names)
        table = JointTable.on_prior(self, prior if isinstance(prior, Cases) else problem.prior)
        responses = table.responses(utilities, self.actions)
        groups = FrozenDict(
            (name, table.of_group(code).consequences(responses, problem.norm))
            for code, name in enumerate(problem.prior.group_names)
        )
        return replace(table.consequences(responses, problem.norm), groups=groups)

    def shift(self, x: Any, *, stakes: Any = None, groups: Any = None) -> Shift | None:
        """Say whether new cases are mixed otherwise than those that the rule was made for.

        Parameters
        ----------
        x, stakes, groups
            As for `predict`. The cases are taken as independent.

        Returns
        -------
        Shift or None
            None unless a share differs by over 5 points, and by more than chance allows.

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0, 1], [[1, 0], [0, 1]]).shift([0] * 80 + [1] * 20).found
        0.8
        """
        check.same_order(x=x, stakes=stakes, groups=groups)
        cases = self.form.read(x, stakes, groups)
        weights = x.weights if isinstance(x, Cases) else np.ones(len(cases))
        return MixCount(self).add(cases, weights).shift(check.effective_count(weights))

    def ece(self, norm: float = 1) -> float:
        """Return the expected calibration error under the prior, over all the cases.

        The error of a row of probabilities is half its L1 distance from the true ones.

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
        errors = distances(self.predictions, self.true_probabilities)
        return weighted_norm(errors, self.masses, check.norm(norm))

    def kernel(self, x: Any, *, stakes: Any = None, groups: Any = None) -> Floats:
        """Return the probability of each prediction for each case.

        Parameters
        ----------
        x, stakes, groups
            As for `predict`.

        Returns
        -------
        ndarray, shape (len(x), len(predictions))

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0, 0.6], [[0.5, 0.5], [0, 1]]).kernel([0.1, 0.9])
        array([[0.5, 0.5],
               [0. , 1. ]])
        """
        if lazy := _lazy_columns(x, stakes=stakes, groups=groups):
            kernel: Floats = mapped(lambda _, part: self.kernel(**part), lazy, self.masses.shape)
            return kernel
        check.same_order(x=x, stakes=stakes, groups=groups)
        return self.lottery.kernel(self._located(x, stakes, groups)[1], len(self.predictions))

    def predict(
        self, x: Any, rng: Seed = None, *, keys: Any = None, stakes: Any = None, groups: Any = None
    ) -> Floats:
        """Return a prediction for each case.

        Parameters
        ----------
        x : array_like or Cases
            Scores if `takes_scores`, else probabilities. They need not have been seen before.
        rng : int or numpy.random.Generator, optional
            The source of randomness, for the cases whose prediction is random. An integer gives
            the same draws at every call. So without `keys`, a randomised rule refuses one for a
            single case, and for more than 10 batches of under 1,000 cases in a process.
        keys : array_like of int or str, optional
            Each case's identity, such as a customer's number. Its draw then depends on that and
            on `rng` alone, which must be an integer. 7 and "7" are one key. The draw is the first
            13 hexadecimal digits of the MD5 digest of ``f"{rng}:{key}"``, over ``16 ** 13``.
        stakes, groups : array_like, optional
            These go with an array `x`, if the rule reads them. An unseen group is an error.

        Returns
        -------
        ndarray, shape (cases,) or (cases, outcomes)
            For a Dask array or column, a lazy one with the same partitions. A randomised rule needs
            `keys` for a column whose rows Dask may divide anew for each query, as from Parquet.

        Notes
        -----
        A probability between two of the prior's states is treated as the nearer one.

        White space round a key is dropped. Missing, blank and float keys are refused, as is a batch
        that spells one key's accents in two ways. A draw picks the first of its interval's rows in
        `to_frame` whose running total of chances exceeds it. No release changes a key's draw.

        Without keys, one large call gives the same draws as smaller calls that share one Generator.

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0.1, 0.8], [[1, 0], [0, 1]]).predict([1, 0], rng=0)
        array([0.8, 0.1])
        >>> coin = Predictor.from_kernel([0.5], [0.4, 0.6], [[0.5, 0.5]])
        >>> coin.predict([0.5, 0.5, 0.5], rng=7, keys=["ann", "eve", "ann"])
        array([0.6, 0.4, 0.6])
        """
        plain = self.form.is_one_number
        if plain and check.is_dask(keys) and not check.is_dask(x):
            keys = keys.compute()
        if lazy := _lazy_columns(x, stakes=stakes, groups=groups, keys=keys):
            return cast(Floats, self._predict_lazily(lazy, rng))
        if plain and columns.is_large(x) and isinstance(self.partition, Intervals):
            check.same_order(x=x, keys=keys)
            x = columns.column("x", x)
            partition = self.partition.for_float32 if x.dtype == np.float32 else self.partition
            rule, source = Rule(partition, self.lottery), self.lottery.draws(rng, keys, x)
            return predict_in_threads(rule, self.predictions, x, self.form.allowed, source)
        return self.predictions[self.signals(x, rng, keys=keys, stakes=stakes, groups=groups)]

    def signals(
        self, x: Any, rng: Seed = None, *, keys: Any = None, stakes: Any = None, groups: Any = None
    ) -> Ints:
        """Draw as `predict` does, and return positions in `predictions` and `actions`."""
        check.same_order(x=x, keys=keys, stakes=stakes, groups=groups)
        inputs, regions = self._located(x, stakes, groups)
        return self.lottery.draw(regions, self.lottery.draws(rng, keys, inputs))

    def _located(self, x: Any, stakes: Any, groups: Any) -> tuple[Floats, Ints]:
        """Return the checked inputs, and the region of each."""
        if isinstance(self.partition, Intervals) and (stored := columns.as_float32(x)) is not None:
            cases = self.form.read(stored.astype(float), stakes, groups)
            return cases.x, self.partition.for_float32.locate(cases.x, codes=cases.codes)
        cases = self.form.read(x, stakes, groups)
        return cases.x, self.form.locate(self.rule, cases)

    def _predict_lazily(self, lazy: dict[str, Any], rng: Seed) -> Any:
        keys = lazy.get("keys")
        if keys is None:
            seed = int.from_bytes(check.generator(rng).bytes(16))
        else:
            seed = checked_seed(rng)
            lazy["keys"] = keys = keys if check.is_dask(keys) else checked_keys(keys)

        def predict(number: int, part: dict[str, Any]) -> Floats:
            own = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number,)))
            return self.predict(rng=seed if "keys" in part else own, **part)

        if not (self.form.is_one_number and hasattr(lazy["x"], "divisions")):
            return mapped(predict, lazy, self.predictions.shape[1:])
        if keys is None and self.lottery.is_random and not keeps_its_partitions(lazy["x"]):
            raise PersuadeError(
                "Dask may divide this column's rows anew for each query, and a randomised rule"
                " would then give a row different predictions. Give keys, such as a column of ids"
            )
        return mapped_column(predict, lazy["x"], keys)

    def evaluate(
        self,
        scores: Any,
        outcomes: Any,
        *,
        eps: float | Mapping[Any, float] | None = None,
        norm: float = 1,
        confidence: float = 0.95,
        weights: Any = None,
        by: Any = None,
        stakes: Any = None,
        groups: Any = None,
        clusters: Any = None,
    ) -> Evaluation:
        """Measure the ECE and the actions on held-out rows. It knows no payoffs to count.

        Parameters
        ----------
        scores, outcomes, confidence, weights, by, stakes, groups, clusters
            As for `Solution.evaluate`. A blind rule knows no groups, so give those as `by`.
        eps : float or dict, optional
            A budget, or one for each group, for the result's ``promise`` to judge.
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
        names, budgets = self.form.group_names, cast(tuple[float, ...], ())
        if isinstance(eps, Mapping):
            budgets = group_budgets(eps, names)
        elif eps is not None:
            budgets = (check.number("eps", eps, 0),) * max(len(names), 1)
        evaluator = Evaluator(self, Responses.named(self), check.norm(norm), budgets)
        beside = {"weights": weights, "stakes": stakes, "groups": groups, "clusters": clusters}
        return evaluator.evaluate(scores, outcomes, confidence, by, **beside)

    def to_frame(self) -> Any:
        """Return the rule as a pandas data frame, with a row for each region and prediction.

        Returns
        -------
        DataFrame
            An input with ``low <= x < high`` gets the row's ``prediction``, and so its
            ``action``, with probability ``chance``. The outer ends are infinite. A rule that reads
            more also has ``group``, ranges such as ``stake_low`` and ``stake_high``, or a
            ``condition`` in SQL on the columns ``x`` and ``stake``. Where there is an input, a
            stake or a prediction for each outcome or action, that name follows, as in ``x_draw``.
            Ranges of a row of inputs are of that row over its sum.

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
        return sql.rule_table(self)

    def of_group(self, code: int) -> Predictor:
        """Return the rule of the group at a position, as intervals. Its figures are of them all."""
        form, rule = CaseForm(self.takes_scores), self.form.intervals(self.rule, code)
        return replace(self, form=form, rule=rule, stated_random_share=None)

    def to_sql(
        self,
        column: str | Sequence[str],
        *,
        draw: str | None = None,
        key: str | None = None,
        seed: int | None = None,
        stake_column: str | Sequence[str] | None = None,
        group_column: str | Sequence[str] | None = None,
        group: Any = None,
        dialect: str | None = None,
    ) -> str:
        """Return one SQL expression that gives the numbers of `predict`.

        It gives NULL for NULL, and for what `predict` refuses, such as NaN, a probability outside
        [0, 1] or an unseen group. It is tested on SQLite, PostgreSQL and MariaDB.

        Parameters
        ----------
        column : str or list of str
            The column of scores or probabilities, or one for each outcome. A name may have any
            characters, in the database's letter case. A dot parts a table from its column, as in
            ``loans.score``, so write a name that has a dot of its own in double quotes.
        draw : str, optional
            A column that is uniform from 0 to 1, and independent of the cases. A randomised rule
            needs this or `key`. Any other rule reads neither.
        key, seed : optional
            A column of integers or text, and an integer. The draws are then those of
            ``predict(x, seed, keys=...)``. They need the `dialect` "postgres" or "mysql".
        stake_column : str or list of str, optional
            The column of stakes, or one for each action, if the rule reads them.
        group_column : str or list of str, optional
            The column of groups, or each of those that were crossed, if the rule sees them.
        group : label, optional
            In place of `group_column`: the one group whose rule is wanted.
        dialect : str, optional
            The database, as sqlglot names it: "postgres", "mysql", "sqlite", "bigquery" and so on.
            The default is standard SQL, which a database that would misread it rejects.

        Returns
        -------
        str
            For rows of probabilities, a list for SELECT with a named column for each outcome.

        Notes
        -----
        A case within rounding error of one of a tree's linear tests may go either way. For a rule
        with thousands of intervals, run ``SET jit = off`` in PostgreSQL, which can otherwise spend
        minutes compiling it.

        Examples
        --------
        >>> import sqlite3
        >>> sql = Predictor.from_kernel([0, 1], [0.1, 0.8], [[1, 0], [0, 1]]).to_sql("p")
        >>> query = f"SELECT {sql} FROM (SELECT 0.9 AS p UNION ALL SELECT NULL)"
        >>> sqlite3.connect(":memory:").execute(query).fetchall()
        [(0.8,), (None,)]
        """
        columns = {"column": column, "stake_column": stake_column, "group_column": group_column}
        columns |= {"draw": draw, "key": key}
        return sql.expression(self, sql.SqlDialect(dialect), columns, seed, group)

    def to_dict(self) -> dict[str, Any]:
        """Return what it publishes, as plain data. `persuade.save` keeps the rule too.

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0.5], [[1], [1]]).to_dict()["predictions"]
        [{'prediction': 0.5, 'true_probability': 0.5, 'mass': 1.0, 'action': None}]
        """
        figures = self.predictions.tolist(), self.true_probabilities.tolist(), self.masses.tolist()
        rows = [
            {"prediction": q, "true_probability": truth, "mass": mass, "action": action or None}
            for q, truth, mass, action in zip(*figures, self.actions, strict=True)
        ]
        data: dict[str, Any] = {"takes_scores": self.takes_scores}
        if self.stated_random_share is not None:
            data["random_share"] = self.stated_random_share
        return data | {"predictions": rows}

    def summary(self) -> Summary:
        """Return what it prints as."""
        others = {"stakes": self.form.stake_columns, "groups": self.form.group_names}
        taken = ["scores" if self.takes_scores else "probabilities", *filter(others.get, others)]
        title, table = f"A predictor that takes {' and '.join(taken)}.", description.table(self)
        return replace(table, lines=[title, *table.lines], footer=self.cautions())

    def cautions(self) -> list[str]:
        """Say for what share of the prior's cases the rule decreases or is randomised, if any."""
        return description.disorder(self, self.interval_masses, self.random_share)


def _lazy_columns(x: Any, **others: Any) -> dict[str, Any]:
    """Return the columns by the names that `predict` gives them, if any is in Dask."""
    given = {name: column for name, column in {"x": x, **others}.items() if column is not None}
    if isinstance(x, Cases):
        if not isinstance(x.held, CasePartitions) or given.keys() & {"stakes", "groups"}:
            return {}
        given |= {name: own for name, own in x.held.columns.items() if name != "weights"}
        given["x"] = given.pop("probabilities")
    return given if any(map(check.is_dask, given.values())) else {}

"""A table's forecasts with their outcomes and labels: scored, ranked or recalibrated as a whole."""

from __future__ import annotations

import copy
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from persuade import checks as check
from persuade.checks import Floats, Ints, Seed
from persuade.data.labels import Labels, loosely
from persuade.errors import PersuadeError, PersuadeWarning, Setting
from persuade.regression.families import quantiles_at, stated_levels
from persuade.regression.forecast import Forecast
from persuade.regression.metrics import Costs
from persuade.regression.ranking import MAX_FORECASTERS, Ranking, rank
from persuade.regression.recalibrators import ForecastRecalibrator, GroupRecalibrator, state_of
from persuade.regression.rows import CONFIDENCE, Clusters, Labelled, described, grouped
from persuade.regression.scores import Scorecard, scorecard
from persuade.results import FrozenDict
from persuade.text import Printable, Summary, counted, listed

AnyRecalibrator = ForecastRecalibrator[Any] | GroupRecalibrator
Names = str | Sequence[str]

#: One row or cluster in so many is held out of the trial.
_HELD_OUT_ONE_IN = 3
#: A third of 60 rows. The other 40 are enough for every method to learn from.
_FEWEST_HELD_OUT = 20


@dataclass(frozen=True, eq=False, repr=False)
class ForecastTable(Printable):
    r"""The forecasts in a table or a hub, from `persuade.read_forecasts`.

    Its methods take the names of columns, and use the forecasts that have an outcome. By default,
    a hub's forecasts may err together if they share a target date, or the date they were made on.

    Attributes
    ----------
    forecast : Forecast
        A row for each forecast, of every model.
    y : ndarray
        The outcomes, with NaN where there is none.
    labels : dict of str to ndarray
        The columns that tell the forecasts apart, as text, with None for an empty cell.
    model : str or None
        The column of the forecaster.
    notes : tuple of str
        What was left out, repaired or counted once.

    Examples
    --------
    >>> import persuade
    >>> path = getfixture("tmp_path") / "demand.csv"
    >>> _ = path.write_text("model_id,day,mean,std,sold\na,1,5,1,5\nb,1,7,1,5\n")
    >>> persuade.read_forecasts(path, outcome="sold").rank().best
    'a'
    """

    forecast: Forecast
    y: Floats
    labels: Mapping[str, NDArray[Any]]
    model: str | None
    notes: tuple[str, ...]
    #: For each way in which the layout says that rows err together, a number for each row.
    ways: Mapping[str, Ints]
    #: Every model that was asked for, even one that has no forecast left.
    models: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.y)

    def summary(self) -> Summary:
        """Return what it prints as."""
        known = np.count_nonzero(~np.isnan(self.y))
        lines = [f"{counted(len(self), 'forecast')}, of which {known:,} have an outcome."]
        if self.labels:
            lines.append(f"Their labels are in {', '.join(self.labels)}.")
        return Summary(lines, footer=self.notes)

    def score(
        self,
        *,
        by: Names = (),
        cluster: Names = (),
        thresholds: ArrayLike | None = None,
        costs: Costs | None = None,
        recalibrator: AnyRecalibrator | None = None,
    ) -> Scorecard:
        r"""Return every score of the forecasts, and of each model if there are several.

        Parameters
        ----------
        by : str or sequence of str, optional
            Columns whose groups are also scored alone.
        cluster : str or sequence of str, optional
            Columns that rows share if they may err together.
        thresholds, costs : optional
            As for `decision_loss`.
        recalibrator : optional
            A fitted one, to score the forecasts after it too.

        Returns
        -------
        Scorecard

        Examples
        --------
        >>> import persuade
        >>> path = getfixture("tmp_path") / "demand.csv"
        >>> _ = path.write_text("mean,std,sold\n0,1,0\n5,1,5\n")
        >>> persuade.read_forecasts(path, outcome="sold").score().coverage_90
        1.0
        """
        rows, notes = self._observed()
        groups, clusters = rows._with_models(by, notes), rows._clusters(cluster, notes)
        stages = [rows.forecast]
        if recalibrator is not None:
            stages.append(rows.transform(recalibrator))
            notes.append("If the recalibrator was learnt from these rows, any gain is overstated.")
        found = scorecard(rows.y, stages, rows._columns(groups), clusters, thresholds, costs)
        return replace(found, notes=(*notes, *found.notes))

    def rank(
        self, *, by: Names = (), cluster: Names = (), confidence: float = CONFIDENCE
    ) -> Ranking:
        r"""Rank the models on the events that all of them forecast.

        Parameters
        ----------
        by, cluster : str or sequence of str, optional
            As for `score`.
        confidence : float, default 0.95

        Returns
        -------
        Ranking

        Examples
        --------
        >>> import persuade
        >>> path = getfixture("tmp_path") / "demand.csv"
        >>> _ = path.write_text("team,day,mean,std,sold\na,1,5,1,5\nb,1,7,1,5\n")
        >>> persuade.read_forecasts(path, outcome="sold", model="team").rank().best
        'a'
        """
        if self.model is None:
            raise PersuadeError("give ", Setting("model"), ", the column of the forecasters")
        if self.model in (*as_list(by), *as_list(cluster)):
            raise PersuadeError(f"{self.model!r} names the models, so it cannot also group rows")
        rows, notes = self._observed()
        lines, lacking = rows._shared(self.model, notes)
        events = rows._select(lines[0])
        ranking = rank(
            events.y,
            {name: rows.forecast[each] for name, each in zip(lacking, lines, strict=True)},
            by=events._columns(as_list(by)),
            clusters=events._clusters(cluster, notes),
            confidence=confidence,
        )
        return replace(ranking, not_shared=FrozenDict(lacking), notes=(*notes, *ranking.notes))

    def recalibrate(
        self,
        recalibrator: ForecastRecalibrator[Any],
        *,
        by: Names = (),
        cluster: Names = (),
        thresholds: ArrayLike | None = None,
        costs: Costs | None = None,
        rng: Seed = 0,
    ) -> tuple[AnyRecalibrator, Scorecard]:
        r"""Measure what a recalibrator gains on a third of the rows, and then learn from them all.

        Parameters
        ----------
        recalibrator : AverageRecalibrator, DistributionRecalibrator or ThresholdRecalibrator
            Only its settings are used. Each model, and each group of `by`, gets a copy. The
            `minimum` is 0 if no outcome is below that, and only the new quantiles would be.
        by, cluster, thresholds, costs : optional
            As for `score`. A cluster is held out whole, whether it is named or seen in the rows.
        rng : int or numpy.random.Generator, default 0
            Chooses the rows that are held out.

        Returns
        -------
        fitted : a recalibrator
        scores : Scorecard
            Of the held-out rows. With under 60 rows or 6 clusters, of all rows as they were.

        Examples
        --------
        >>> import persuade
        >>> from persuade.regression import AverageRecalibrator
        >>> path = getfixture("tmp_path") / "demand.csv"
        >>> _ = path.write_text("mean,std,sold\n0,1,1\n0,1,2\n")
        >>> table = persuade.read_forecasts(path, outcome="sold")
        >>> fitted, scores = table.recalibrate(AverageRecalibrator())
        >>> table.transform(fitted).quantile(0.5).round(6)
        array([2., 2.])
        """
        rows, notes = self._observed()
        groups, clusters = rows._with_models(by, notes), rows._clusters(cluster, notes)
        fitted, stages = rows._fitted(recalibrator, groups), [rows.forecast]
        if recalibrator.minimum is None and rows._only_negative_after(fitted):
            recalibrator = replace(recalibrator, minimum=0)
            fitted = rows._fitted(recalibrator, groups)
            notes.append("No outcome or quantile is below 0, so that is taken for the minimum.")
        if groups:
            notes.append(f"Each {' and '.join(groups)} with enough rows has its own recalibrator.")
        # The trial would learn held-out outcomes by heart from any rows that repeat them.
        clusters = clusters or rows._found_clusters(groups)
        if (held := rows._held_out(clusters, rng, notes)) is not None:
            others = np.setdiff1d(np.arange(len(rows)), held)
            trial = rows._select(others)._fitted(recalibrator, groups)
            rows, clusters = rows._select(held), clusters and clusters.select(held)
            stages = [rows.forecast, rows._quietly(trial)]
        found = scorecard(rows.y, stages, rows._columns(groups), clusters, thresholds, costs)
        return fitted, replace(found, notes=(*notes, *found.notes))

    def transform(self, recalibrator: AnyRecalibrator) -> Forecast:
        r"""Return every forecast after a fitted recalibrator, which finds its groups in `labels`.

        Parameters
        ----------
        recalibrator
            From `recalibrate`, or loaded.

        Returns
        -------
        Forecast

        Examples
        --------
        >>> import persuade
        >>> path = getfixture("tmp_path") / "demand.csv"
        >>> _ = path.write_text("mean,std\n10,1\n")
        >>> past = persuade.regression.Gaussian([0, 0], std=1)
        >>> fitted = persuade.regression.AverageRecalibrator().fit(past, y=[1, 2])
        >>> persuade.read_forecasts(path).transform(fitted).quantile(0.5).round(6)
        array([12.])
        """
        labels = [self._column(name) for name in group_columns(recalibrator)]
        return transformed(recalibrator, self.forecast, labels)

    def _quietly(self, trial: AnyRecalibrator) -> Forecast:
        with warnings.catch_warnings():  # nobody is given these forecasts
            warnings.simplefilter("ignore", PersuadeWarning)
            return self.transform(trial)

    def _only_negative_after(self, fitted: AnyRecalibrator) -> bool:
        levels = stated_levels(self.forecast)
        low = 0.05 if levels is None else levels[0]  # the lowest that is written by default
        least = min(self.y.min(), quantiles_at(self.forecast, np.array([low])).min())
        return bool(least >= 0 > self._quietly(fitted).quantile(low).min())

    def _select(self, rows: Ints) -> ForecastTable:
        labels = {name: column[rows] for name, column in self.labels.items()}
        ways = {name: column[rows] for name, column in self.ways.items()}
        return replace(self, forecast=self.forecast[rows], y=self.y[rows], labels=labels, ways=ways)

    def _observed(self) -> tuple[ForecastTable, list[str]]:
        """Return the forecasts that have an outcome, and a list for notes on them."""
        if not len(known := np.flatnonzero(~np.isnan(self.y))):
            raise PersuadeError("there are no outcomes. Name them with ", Setting("outcome"))
        return self if len(known) == len(self) else self._select(known), list(self.notes)

    def _column(self, name: str) -> NDArray[Any]:
        loose = {loosely(each): column for each, column in self.labels.items()}
        if (column := self.labels.get(name, loose.get(loosely(name)))) is None:
            problem = f"the labels are in {listed(list(self.labels))}. Read {name!r} too, with "
            raise PersuadeError(problem, Setting("columns"))
        return column

    def _columns(self, names: Sequence[str]) -> dict[str, NDArray[Any]] | None:
        return {name: filled(self._column(name)) for name in names} or None

    def _with_models(self, by: Names, notes: list[str]) -> list[str]:
        """Return the columns `by`, and first that of the model if several would be mixed."""
        by = as_list(by)
        if self.model is None or self.model in by or len(set(self.labels[self.model])) < 2:
            return by
        notes.append(f"The table has several models, so it was grouped by {self.model}.")
        return [self.model, *by]

    def _clusters(self, cluster: Names, notes: list[str]) -> Clusters | None:
        """Return the clusters in some columns, or else those that the table's layout shows."""
        columns = {name: self._column(name) for name in as_list(cluster)}
        for name, column in columns.items():
            if empty := list(column).count(None):
                raise PersuadeError(
                    f"{empty:,} forecasts have no {name!r}, so their cluster is not known. Leave"
                    " them out with ",
                    Setting("where", f"{name}!="),
                )
        if columns:
            return Clusters(len(self), (Labels.of("cluster", columns, len(self)),))
        ways = {name: Labels.of(name, column, len(self)) for name, column in self.ways.items()}
        if not (ways := {name: way for name, way in ways.items() if len(way) < len(self)}):
            return None
        shared = " or the same ".join(ways)
        notes.append(f"Forecasts with the same {shared} are taken as a cluster.")
        return Clusters(len(self), tuple(ways.values()))

    def _found_clusters(self, by: Sequence[str]) -> Clusters | None:
        """Return any clusters that the rows themselves show, if those divide them."""
        groups = grouped(self._columns(by), self.forecast)
        found = Clusters.of(None, [Labelled(self.y, self.forecast)], groups=groups)
        return found if found.ways and found.count != 1 else None

    def _shared(self, model: str, notes: list[str]) -> tuple[Ints, dict[str, int]]:
        """Return each model's rows for the events that all have, and how many events each lacks."""
        keys = self._columns([name for name in self.labels if name != model])
        if keys is None:
            raise PersuadeError("the table has no column that says which event a forecast is of")
        events = Labels.crossed([Labels.of(name, each, len(self)) for name, each in keys.items()])
        places = {name: at for at, name in enumerate(self.models)}
        if not 2 <= len(places) <= MAX_FORECASTERS:
            raise PersuadeError(
                f"a comparison takes 2 to {MAX_FORECASTERS} models, but {model!r} has"
                f" {len(places):,}: {listed(self.models)}"
            )
        lines = np.full((len(places), len(events)), -1)
        models = [places[name] for name in filled(self.labels[model])]
        lines[models, events.codes] = range(len(self))
        lacking = dict(zip(places, (lines < 0).sum(axis=1).tolist(), strict=True))
        costly = [name for name, count in Counter(lacking).most_common() if count]
        costs = ", ".join(f"{name} lacks {lacking[name]:,}" for name in costly)
        lines = lines[:, (lines >= 0).all(axis=0)]
        if not lines.size:
            raise PersuadeError(
                f"none of the {len(events):,} events has a forecast from every model: {costs}."
                " Leave some out with ",
                Setting("where", f"{model}!={costly[0]}"),
                f". Events are told apart by {', '.join(keys)}, and ",
                Setting("key"),
                " names other columns",
            )
        if (differs := (self.y[lines] != self.y[lines[0]]).any(axis=0)).any():
            event = described({k: each[lines[0, differs.argmax()]] for k, each in keys.items()})
            raise PersuadeError(f"the models' rows with {event} differ in their outcome")
        if costly:
            notes.append(
                f"Only the {lines.shape[1]:,} of {len(events):,} events that every model forecast"
                f" were used: {costs}."
            )
        return lines[:, lines[0].argsort()], lacking

    def _fitted(self, learner: ForecastRecalibrator[Any], by: Sequence[str]) -> AnyRecalibrator:
        by_group = GroupRecalibrator(learner)  # which also checks its type
        if by:
            return by_group.fit(self.forecast, self.y, by=self._columns(by))
        return copy.copy(learner).fit(self.forecast, self.y)

    def _held_out(self, clusters: Clusters | None, rng: Seed, notes: list[str]) -> Ints | None:
        """Choose a third of the rows, or of the clusters, if there are enough to spare them."""
        codes = clusters.ways[0].codes if clusters else np.arange(len(self))
        count = int(codes.max()) + 1
        spared = count // _HELD_OUT_ONE_IN
        held = (check.generator(rng).permutation(count) < spared)[codes]
        if clusters and spared < 2:  # chance cannot be judged from one cluster
            few = "clusters"
        elif min(held.sum(), (~held).sum()) < _FEWEST_HELD_OUT:
            few = "rows"
        elif np.ptp(self.y[held]) == 0 or np.ptp(self.y[~held]) == 0:
            few = "different outcomes"
        else:
            whole = f", in {spared:,} whole clusters," if clusters else ""
            notes.append(
                f"The scores are from {held.sum():,} rows{whole} that were held out of a trial. The"
                f" recalibrator was then learnt from all {len(self):,}."
            )
            return np.flatnonzero(held)
        notes.append(
            f"There are too few {few} to hold some out, so the gain was not measured."
            " The scores are from before recalibration."
        )
        return None


def filled(labels: NDArray[Any]) -> NDArray[Any]:
    """Return labels with a word in place of each missing one."""
    return np.where(labels == None, "(empty)", labels)  # noqa: E711


def group_columns(recalibrator: AnyRecalibrator) -> Sequence[str]:
    """Return the columns by which a fitted recalibrator tells its groups apart, if it has any."""
    if not isinstance(recalibrator, ForecastRecalibrator | GroupRecalibrator):
        raise PersuadeError(f"recalibrator must be one for numbers, but is {recalibrator!r:.60}")
    return tuple(getattr(state_of(recalibrator), "names", ()))


def transformed(
    recalibrator: AnyRecalibrator, forecast: Forecast, labels: Sequence[NDArray[Any]]
) -> Forecast:
    """Return the forecast recalibrated, given its `labels` in each of the `group_columns`."""
    if not isinstance(recalibrator, GroupRecalibrator):
        return recalibrator.transform(forecast)
    by = dict(zip(group_columns(recalibrator), map(filled, labels), strict=True))
    return recalibrator.transform(forecast, by=by)


def as_list(names: Names) -> list[str]:
    """Return one name, or several, as a list."""
    return [names] if isinstance(names, str) else list(names)

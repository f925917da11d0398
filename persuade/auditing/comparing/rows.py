"""The rows that every forecaster has, and how far their outcomes depend on each other."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from persuade import checks as check
from persuade.checks import Floats, Ints
from persuade.errors import PersuadeError
from persuade.stats.paired import Units
from persuade.stats.sample import Sample, checked_clusters, relative_weights

#: Fifty forecasters make 1,225 pairs, each of which takes a pass over the rows.
MAX_FORECASTERS = 50


@dataclass(frozen=True, eq=False)
class CommonRows:
    """A sample for each forecaster, all with the same outcomes, weights and clusters.

    Of the `given` rows, each forecaster has no forecast in `missing`, and is the only one without
    in `cost`. Another `weightless` have every forecast, but no weight.
    """

    names: tuple[str, ...]
    samples: tuple[Sample, ...]
    units: Units
    given: int
    missing: Ints
    cost: Ints
    weightless: int

    @classmethod
    def of(
        cls,
        outcomes: ArrayLike,
        forecasts: Any,
        weights: ArrayLike | None,
        clusters: ArrayLike | None,
    ) -> CommonRows:
        """Check a caller's columns."""
        y, named = _yes_or_no(outcomes), _named_columns(forecasts)
        arguments = {f"forecasts[{name!r}]": column for name, column in named.items()}
        columns = {name: _with_gaps(name, column) for name, column in arguments.items()}
        for name, column in columns.items():
            check.same_length(outcomes=y, **{name: column})
        check.same_order(outcomes=outcomes, **arguments, weights=weights, clusters=clusters)
        whole = Sample(y, y, relative_weights(weights, len(y)), checked_clusters(clusters, len(y)))

        absent = np.array([np.isnan(column) for column in columns.values()])
        absences, missing = absent.sum(axis=0), absent.sum(axis=1)
        kept = (absences == 0) & (whole.masses > 0)
        if kept.sum() < 2 and missing.any():
            worst = int(missing.argmax())
            raise PersuadeError(
                f"fewer than two of the {len(y):,} rows have a forecast from every forecaster."
                f" {list(named)[worst]!r} misses the most, {missing[worst]:,}: leave it out"
            )
        common = whole.select(kept)
        return cls(
            names=tuple(named),
            samples=tuple(replace(common, forecasts=column[kept]) for column in columns.values()),
            units=Units.of(len(common), common.weights, common.clusters),
            given=len(y),
            missing=missing,
            cost=(absent & (absences == 1)).sum(axis=1),
            weightless=int((absences == 0).sum() - kept.sum()),
        )

    @property
    def outcomes(self) -> Floats:
        """The outcomes of the common rows."""
        return self.samples[0].outcomes

    @property
    def base_rate(self) -> float:
        """Their weighted mean."""
        return self.samples[0].table.base_rate

    @cached_property
    def correlation(self) -> float:
        """The correlation of two outcomes in one cluster, from 0 to 1."""
        units, errors = self.units, self.outcomes - self.base_rate
        if units.clusters is None:
            return 0.0
        products = (units.totals(errors) ** 2).sum() - ((units.shares * errors) ** 2).sum()
        pairs = units.masses @ units.masses - units.shares @ units.shares
        if_identical = pairs * self.base_rate * (1 - self.base_rate)
        return float(np.clip(products / if_identical, 0, 1)) if if_identical > 0 else 1.0

    def by_correlation(self, if_independent: Any, if_identical: Any) -> Any:
        """Return a variance, from what it is if a cluster's outcomes are independent or alike."""
        return (1 - self.correlation) * if_independent + self.correlation * if_identical

    @cached_property
    def one_case_variance(self) -> float:
        """What one more case, whose figure is 1, would add to the variance of a mean.

        Adding it keeps an interval open when no row, or hardly any, tells two forecasters apart.
        """
        shares, masses = self.units.shares, self.units.masses
        return float(self.by_correlation((shares @ shares) ** 2, (masses @ masses) ** 2))


def _yes_or_no(outcomes: ArrayLike) -> Floats:
    column = check.column("outcomes", outcomes)
    try:
        return check.outcomes("outcomes", column)
    except PersuadeError as error:
        if not (column > 1).any():
            raise
        raise PersuadeError(
            f"{error}. For forecasts of a number, use persuade.regression.rank"
        ) from None


def _named_columns(forecasts: Any) -> dict[str, Any]:
    """Return the columns of a dict, or of a pandas, polars or Arrow table, by their names."""
    keys = check.column_keys(forecasts)
    if keys is None:
        raise PersuadeError(
            "forecasts must be a dict or a data frame, with a named column for each forecaster,"
            f" but is of type {type(forecasts).__name__}"
        )
    check.at_most("forecasters", len(keys), MAX_FORECASTERS)
    if len(keys) < 2:
        raise PersuadeError(f"a comparison needs two forecasters or more, but has only {keys!r}")
    name, times = Counter(map(str, keys)).most_common(1)[0]
    if times > 1:
        raise PersuadeError(f"each forecaster needs its own name, but {name!r} is repeated")
    return {str(key): forecasts[key] for key in keys}


def _with_gaps(name: str, values: Any) -> Floats:
    """Return a column of probabilities, with NaN for those that are missing."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.nan, check.floats(name, values.data))
    column = check.column(name, values)
    check.require(name, column, ~((column < 0) | (column > 1)), "in [0, 1] or missing")
    return column

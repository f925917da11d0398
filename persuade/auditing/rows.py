"""What an audit is given: which rows can be used, which belong together, and how to test them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from persuade import checks as check
from persuade.checks import Bools, Floats, Ints
from persuade.data import labels
from persuade.data.counts import area_under_roc
from persuade.data.labels import Labels
from persuade.errors import PersuadeError, Setting
from persuade.model.utilities import Preferences, distinct_names
from persuade.stats.dependence import find_dependence
from persuade.stats.sample import Observations, Sample
from persuade.text import counted, first_few
from persuade.tolerances import MAX_OUTCOMES, MIN_GROUP_ROWS

#: A sentence lists this many groups or outcomes.
_NAMED = 10

#: NumPy's hypergeometric draws take fewer cases than this.
_MAX_RANKED_CASES = 10**9 - 1

#: Is told the share of the work that is done.
Progress = Callable[[float], object]


@dataclass(frozen=True, eq=False)
class Settings:
    """The checked arguments of `audit` that every test reads."""

    ties: str
    bins: int
    binning: str
    confidence: float
    simulations: int
    norm: float
    binned: bool
    ranks: bool
    rng: np.random.Generator
    #: A `ThresholdAgent`, the `Utilities` for more outcomes, a threshold on scores, or None.
    agent: Any = None
    #: How many tests share the risk, and how many draws let one of them stand out.
    tests: int = 1
    finer_draws: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassRows(Observations):
    """Rows with a forecast of each outcome. `outcomes` are positions among the `names`."""

    names: tuple[str, ...]

    def of_each(self) -> list[Sample]:
        """Return the forecasts of each outcome against the rest."""
        columns, design = enumerate(self.forecasts.T.copy()), (self.weights, self.clusters)
        return [Sample(1.0 * (self.outcomes == at), q, *design) for at, q in columns]

    def of_likeliest(self) -> Sample:
        """Return each row's highest probability, as a forecast that its outcome occurs."""
        occurred = self.outcomes == self.forecasts.argmax(axis=1)
        return Sample(1.0 * occurred, self.forecasts.max(axis=1), self.weights, self.clusters)


def _class_rows(
    forecasts: Any, columns: dict[str, Any], names: Any, agent: Any
) -> tuple[Sample | ClassRows, list[str]]:
    """Check a column for each outcome. Return the rows, and notes on how names were matched."""
    rows, outcomes = labels.probability_rows("forecasts", forecasts), columns["outcomes"]
    count = rows.shape[1]
    check.at_most("outcomes", count, MAX_OUTCOMES)
    named, order = _names(forecasts, names, agent, count)
    rows = rows[:, order]
    codes, notes = _outcome_codes(outcomes, named, order)
    sample = Sample.of(codes == 1, rows[:, 1], columns["weights"], clusters=columns["clusters"])
    if count > 2:
        named = distinct_names("names", named, count)
        return ClassRows(codes, rows, sample.weights, sample.clusters, names=named), notes
    if named is None:
        return sample, notes
    if names is None and labels.column_names(forecasts) and _are_swapped(named, outcomes, sample):
        raise PersuadeError(
            f"the headings {list(named)} do not say which column is for outcome 1, and the first"
            " fits it better than the second. Give that outcome's column alone"
        )
    return sample, [*notes, f"With two classes, this is the audit of {named[1]!r} as outcome 1."]


def _outcome_codes(outcomes: Any, names: Any, order: list[int]) -> tuple[Ints, list[str]]:
    """Return each row's outcome, and a note if its label was not the name of its column."""
    count = len(order)
    # Columns of zeros and ones go as the forecasts do, unless their headings say otherwise.
    if len(titles := check.column_keys(outcomes) or []) == count:
        titles = [titles[column] for column in order]
        columns = [outcomes[titles[at]] for at in labels.column_order(titles, names)]
        outcomes = np.column_stack(columns)
    elif has_rows(outcomes) and len(outcomes[0]) == count:
        outcomes = check.floats("outcomes", outcomes)[:, order]
    try:
        codes = labels.outcome_codes("outcomes", outcomes, count, names)
    except PersuadeError as error:
        if names is not None:
            raise
        advice = ". To say which outcome each column forecasts, give "
        raise PersuadeError(*error.args, advice, Setting("names")) from None
    if names is None or has_rows(outcomes):
        return codes, []
    seen, first_rows = np.unique(codes, return_index=True)
    written = labels.label_column("outcomes", outcomes)[first_rows].tolist()
    if labels.find_labels(written, names) == seen.tolist():
        return codes, []
    pairs = [f"{labels.label_text(x)} = {names[at]}" for x, at in zip(written, seen, strict=True)]
    return codes, [f"The outcomes were read as {first_few(pairs, _NAMED)}."]


def _are_swapped(names: Any, outcomes: Any, second: Sample) -> bool:
    """Return whether only their order pairs two named columns with 0 and 1, and it looks wrong."""
    y, q = second.outcomes, second.forecasts
    is_named = labels.column_order(names[::-1], ("0", "1")) == [1, 0]
    if is_named or has_rows(outcomes) or not np.ptp(y):
        return False
    written = {labels.label_key(each) for each in np.ravel(outcomes)[[y.argmin(), y.argmax()]]}
    return bool(written == {"0", "1"} and q[y == 1].mean() < q[y == 0].mean())


def has_rows(forecasts: Any) -> bool:
    """Return whether `forecasts` has several numbers for each case, without converting it."""
    if isinstance(forecasts, list | tuple):
        first: Any = forecasts[0] if forecasts else None
        return (isinstance(first, list | tuple) or np.ndim(first) == 1) and len(first) > 1
    shape: Any = getattr(forecasts, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def _names(forecasts: Any, names: Any, agent: Any, count: int) -> tuple[Any, list[int]]:
    """Return the outcomes' names, and the column of each.

    The names are the first there is of: `names`, a table's headings, and the agent's outcomes.
    Unless the agent has its own, names that are numbers or yes and no are put in rising order.
    """
    agents = agent.outcomes if isinstance(agent, Preferences) else labels.column_names(agent)
    positions, headings = distinct_names("names", None, count), labels.column_names(forecasts)
    headings, agents = (None if each == positions else each for each in (headings, agents))
    if agents is not None and len(agents) != count:
        agents = None  # the agent's own check says what is wrong
    given = names if names is not None else headings or agents
    if given is None:
        return None, list(range(count))
    named = distinct_names("names" if names is not None else "the outcomes' names", given, count)
    labels.require_same_order("forecasts", headings, named)
    labels.require_same_order("agent", agents, named)
    order = labels.column_order(named, agents)
    return tuple(named[column] for column in order), order


class AuditRows:
    """The columns of `audit`, checked. The `design` is any weights, trials and clusters."""

    def __init__(
        self,
        outcomes: Any,
        forecasts: Any,
        by: Any = None,
        names: Any = None,
        agent: Any = None,
        *,
        ranks: bool = False,
        cross: bool = False,
        drop_missing: bool = False,
        **design: Any,
    ) -> None:
        columns = {"outcomes": outcomes, "weights": None, "trials": None, "clusters": None} | design
        check.same_order(**columns, forecasts=forecasts, by=by)
        gaps = ungrouped = np.False_
        if drop_missing:
            (columns, gaps), (by, ungrouped) = _without_gaps(columns), _filled("by", by)
        self.notes, self.label_notes = list[str](), list[str]()
        if has_rows(forecasts):
            self.given, self.label_notes = _class_rows(forecasts, columns, names, agent)
        elif names is not None:
            raise PersuadeError("names is for forecasts that have a column for each outcome")
        else:
            self.given = _sample(forecasts, columns, ranks=ranks, has_groups=by is not None)
        matters = self.given.masses > 0
        complete = matters & ~(gaps | ungrouped)
        #: How many rows have weight, but lack an outcome or another value.
        self.incomplete = int(matters.sum() - complete.sum())
        if self.incomplete:
            self.notes.append(_missing_note(self.given.forecasts, matters, complete))
        by = _crossed(by, len(matters)) if cross else by
        kept = self._group(by, matters, complete, ungrouped)
        #: Which given rows have weight and are not tested, and where those that are tested stand.
        self.lacking, self.places = matters & ~kept, np.flatnonzero(kept)
        self.used: Any = self.given.part(kept)
        if self.used.clusters is not None and len(self.used.clusters) == 1:
            raise PersuadeError("only one of the clusters has a row with any weight or trials")
        if found := find_dependence(self.used.of_each(), self.groups.values()):
            self.used = replace(self.used, clusters=found.clusters)
            self.notes.append(found.note())
        self.looks_dependent = bool(found)
        #: What the used rows' forecasts were, before any fit to them as ranks.
        self.stated, self.used = self.used.forecasts, _fitted(self.used) if ranks else self.used

    def part(self, members: Ints) -> Any:
        """Return some of the used rows. All of them keep the table that was already made."""
        return self.used if len(members) == len(self.used) else self.used.part(members)

    def _group(self, by: Any, matters: Bools, complete: Bools, ungrouped: Any) -> Bools:
        """Find the groups, and return the `complete` rows that figures may count."""
        places, anywhere = np.flatnonzero(matters), np.flatnonzero(matters & ungrouped)
        named = {} if by is None else labels.groups_of("by", by, matters, self.given.counts)
        named = {name: places[own] for name, own in named.items()}
        kept = labels.without_exposed(complete, [*named.values()], len(places), self._can_show)
        if exposed := int(complete.sum() - kept.sum()):
            self.notes.append(
                f"No figure counts {counted(exposed)} of withheld groups, whose outcomes the"
                " totals would give away."
            )
        #: The given rows that are in each group, or may be. The key None has them all.
        self.members = {None: places} | {x: np.union1d(own, anywhere) for x, own in named.items()}
        positions, named = kept.cumsum() - 1, {x: own[kept[own]] for x, own in named.items()}
        #: Each group's positions among the used rows, but for those that are too small to show.
        self.groups = {name: positions[own] for name, own in named.items() if self._can_show(own)}
        self.withheld = tuple(name for name in named if name not in self.groups)
        return kept

    def _can_show(self, rows: Ints) -> bool:
        """Return whether the figures of these rows are of too many cases to be one person's."""
        clusters, trials = self.given.clusters, self.given.trials
        if clusters is not None and len(clusters.select(rows)) == 1:
            return False
        return bool((len(rows) if trials is None else trials[rows].sum()) >= MIN_GROUP_ROWS)

    def eps_of_groups(self, eps: Mapping[Any, float]) -> dict[Any, float]:
        """Return the ECE to check in each group. The group "sex=f" may be given as "f"."""
        if not self.groups:
            raise PersuadeError(
                f"no promise can be checked, since each group has under {MIN_GROUP_ROWS} cases or"
                " only one cluster. Merge the groups"
            )
        names, found = [*self.groups, *self.withheld], {}
        for key, value in eps.items():
            meant = [x for x in names if labels.find_labels([key], [x]) == [0]] or [
                x for x in names if labels.find_labels([key], [str(x).partition("=")[2]]) == [0]
            ]
            if len(meant) != 1:
                raise PersuadeError(
                    f"there is a promise for {key!r}, but {len(meant) or 'none'} of the rows'"
                    f" groups have that name. They are {first_few(names, _NAMED)}"
                )
            if meant[0] in found:
                raise PersuadeError(f"there are two promises for {meant[0]}")
            found[meant[0]] = value
        if without := [name for name in self.groups if name not in found]:
            raise PersuadeError(
                f"each group needs a promise, but there is none for {first_few(without, _NAMED)}"
            )
        return found


def _fitted(scores: Any) -> Any:
    """Return a sample with each score replaced by its risk, which may rise or fall with it."""
    table = scores.table
    check.at_most("cases with scores that are ranks", table.rows, _MAX_RANKED_CASES)
    if 0 < table.base_rate < 1 and area_under_roc(table.masses, table.positives) < 0.5:
        scores = replace(scores, forecasts=-scores.forecasts)
    return replace(scores, forecasts=scores.table.fitted[scores.entries])


def _crossed(by: Any, rows: int) -> Any:
    """Return each row's combination of labels, as "sex=f & age=young"."""
    if len(titles := check.column_keys(by) or []) < 2:
        raise PersuadeError(Setting("cross", True), " needs two columns or more in ", Setting("by"))
    crossed = Labels.crossed([Labels.of(f"by[{title!r}]", by[title], rows) for title in titles])
    names = [" & ".join(map("{}={}".format, titles, texts)) for texts in crossed.names]
    return Labels(crossed.codes, np.array(names, object))


def _sample(forecasts: Any, columns: dict[str, Any], *, ranks: bool, has_groups: bool) -> Sample:
    """Check one column of forecasts, which may be scores."""
    if not (ranks or has_groups):
        return Sample.of(forecasts=forecasts, **columns)
    scores = check.vector("forecasts", forecasts)
    try:
        chances = np.zeros(len(scores)) if ranks else check.probabilities("forecasts", scores)
    except PersuadeError as error:
        raise PersuadeError(f"{error}. If they are scores, use ", Setting("ranks", True)) from None
    return replace(Sample.of(forecasts=chances, **columns), forecasts=scores)


def _without_gaps(columns: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """Return the columns with their gaps filled, so that they can be checked, and those rows."""
    found = {name: _filled(name, column) for name, column in columns.items()}
    check.same_length(**{name: gaps for name, (_, gaps) in found.items() if np.ndim(gaps)})
    whole = {name: column for name, (column, _) in found.items()}
    for name in ("weights", "trials"):
        # A row whose weight is not known may matter as much as any.
        if np.any(gaps := found[name][1]):
            whole[name] = np.where(gaps, check.vector(name, whole[name]).max(), whole[name])
    if columns["trials"] is not None:
        whole["outcomes"] = np.where(found["outcomes"][1], 0, whole["outcomes"])
    return whole, sum(gaps for _, gaps in found.values()) > 0


def _filled(name: str, values: Any) -> tuple[Any, Any]:
    """Return a column or table with a complete row in place of each gap, and the gaps."""
    if values is None or np.isscalar(values):
        return values, False
    titles = check.column_keys(values)
    if titles is not None:
        gaps = np.any([labels.missing_rows(name, values[title]) for title in titles], axis=0)
    elif has_rows(values):
        gaps = np.isnan(check.floats(name, values)).any(axis=1)
    else:
        gaps = labels.missing_rows(name, values)
    if gaps.all():
        raise PersuadeError(f"every row lacks a value in {name}, so none is left to audit")
    if not gaps.any():
        return values, gaps
    rows = np.where(gaps, gaps.argmin(), np.arange(len(gaps)))

    def taken(column: Any) -> Any:
        return np.asarray(column, dtype=None if hasattr(column, "__array__") else object)[rows]

    if titles is None or (len(titles) == 1 and name != "by"):
        return taken(values if titles is None else values[titles[0]]), gaps
    return {each: taken(values[each]) for each in titles}, gaps


def _missing_note(forecasts: Floats, matters: Bools, kept: Bools) -> str:
    """Say which forecasts lack outcomes, beside those that have them."""
    if not kept.any():
        raise PersuadeError("every row lacks a value, so none is left to audit")
    subject = "forecasts" if forecasts.ndim == 1 else "highest forecasts"
    highest, lacking = forecasts.reshape(len(kept), -1).max(axis=1), matters & ~kept
    theirs, others = (
        f"from {some.min():.3g} to {some.max():.3g}, with a mean of {some.mean():.3g}"
        for some in (highest[lacking], highest[kept])
    )
    return (
        f"{lacking.sum():,} of {counted(int(matters.sum()))} lack an outcome or another"
        f" value. Their {subject} are {theirs}, and the others' {others}. The tests and the figures"
        " are of those others alone."
    )

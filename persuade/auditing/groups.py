"""An audit for each group, with the chance of flagging any calibrated one held to the level."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from persuade.auditing import families
from persuade.auditing.examination import Examination, Settings, null_model
from persuade.auditing.findings import Audit
from persuade.checks import Ints
from persuade.results import FrozenDict
from persuade.stats.sample import Sample


def audit_groups(
    whole: Sample,
    groups: dict[Any, Ints],
    promised: list[float | None],
    settings: Settings,
    progress: Callable[[float], object],
) -> FrozenDict[Any, Audit]:
    """Return the audit of each group's rows: the flagged ones first, and those too small last."""
    needed = families.draws_needed(len(groups), f"{len(groups):,} groups", settings)
    families.check_promise_count(len(groups), whole.is_plain, settings)

    def examinations() -> Iterator[Examination]:
        for done, (rows, eps) in enumerate(zip(groups.values(), promised, strict=True), 1):
            part = whole.select(rows).without_empty_rows()
            model = null_model(part, whole, rows, ranks=settings.ranks)
            yield Examination(part, model, replace(settings, eps=eps))
            progress(done / len(groups))

    found = families.adjusted(examinations(), needed, settings)
    audits = [each.audit(p, len(groups)) for each, p in found]
    return FrozenDict(sorted(zip(groups, audits, strict=True), key=lambda pair: _rank(pair[1])))


def _rank(group: Audit) -> tuple[bool, bool, float]:
    return not group.miscalibrated, group.too_small, -group.cutoff.error

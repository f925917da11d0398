"""An audit for each group, with the chance of flagging any calibrated one held to the level."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from persuade.auditing.examination import Examination, Settings, null_model
from persuade.auditing.findings import Audit
from persuade.checks import Ints, at_most
from persuade.errors import PersuadeError
from persuade.results import FrozenDict
from persuade.stats import null
from persuade.stats.sample import Sample

#: The strictest of Holm's levels is this many times the least p-value that the draws can give.
#: At 1, a single unlucky draw would clear a group.
_DRAWS_BEYOND = 4

#: A group is simulated again if fewer than this many of its first draws were as bad as it.
_DOUBTFUL_RANK = 5

#: More draws than this for a group would take minutes.
_MAX_DRAWS = 200_000

#: A promise's bounds from flipped signs take more draws for each group the more groups there are.
_MAX_FLIPPED_PROMISES = 100


def audit_groups(
    whole: Sample, groups: dict[Any, Ints], settings: Settings, progress: Callable[[float], object]
) -> FrozenDict[Any, Audit]:
    """Return the audit of each group's rows: the flagged ones first, and those too small last."""
    needed = math.ceil(_DRAWS_BEYOND * len(groups) / (1 - settings.confidence))
    if needed > _MAX_DRAWS:
        raise PersuadeError(
            f"{len(groups):,} groups at a confidence of {settings.confidence!r} would need"
            f" {needed:,} simulations each, and the limit is {_MAX_DRAWS:,}"
        )
    if settings.eps is not None and not whole.is_plain:
        at_most("groups for a promise with weights or clusters", len(groups), _MAX_FLIPPED_PROMISES)
    # Only a group with one of the least p-values needs the resolution of more draws. Its new one
    # is capped at `doubtful`, so that it stays a valid p-value on either side of that.
    doubtful = _DOUBTFUL_RANK / (settings.simulations + 1)
    examinations, p_values = [], []
    for done, rows in enumerate(groups.values(), 1):
        part = whole.select(rows).without_empty_rows()
        found = Examination(part, null_model(part, whole, rows, ranks=settings.ranks), settings)
        again = found.p_value <= doubtful and needed > settings.simulations
        p_values.append(min(found.finer_p_value(needed), doubtful) if again else found.p_value)
        examinations.append(found)
        progress(done / len(groups))
    adjusted = null.holm(np.array(p_values)).tolist()
    audits = [each.audit(p, len(groups)) for each, p in zip(examinations, adjusted, strict=True)]
    return FrozenDict(sorted(zip(groups, audits, strict=True), key=lambda pair: _rank(pair[1])))


def _rank(group: Audit) -> tuple[bool, bool, float]:
    return not group.miscalibrated, group.too_small, -group.cutoff.error

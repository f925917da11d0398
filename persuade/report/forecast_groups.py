"""The scores of each group of a forecast's rows."""

from __future__ import annotations

from collections.abc import Sequence

from persuade.regression.groups import described
from persuade.regression.proper import score_name
from persuade.regression.scores import GroupScores, Scores
from persuade.report.page import percent, plainly
from persuade.text import Summary


def groups_lead(groups: Sequence[GroupScores]) -> str:
    """Return the sentence that names the groups with the lowest and the highest score."""
    best, worst = (pick(groups, key=lambda each: each.scores.crps) for pick in (min, max))
    lowest = f"The {score_name(best.scores.crps_levels)} is"
    if best.scores.crps == worst.scores.crps:
        return f"{lowest} {plainly(best.scores.crps)} in every group."
    return (
        f"{lowest} lowest for {described(best.group)}, at {plainly(best.scores.crps)}, and highest"
        f" for {described(worst.group)}, at {plainly(worst.scores.crps)}."
    )


def groups_table(groups: Sequence[GroupScores]) -> Summary:
    """Return a line for each group: all its scores, or the main ones before and after."""
    names, first = tuple(groups[0].group), groups[0].scores
    score = "CRPS" if first.crps_levels is None else "WIS"
    header = [score, "runs", "90% hold", "ECE", "TCE", "gap", "loss"]
    if groups[0].recalibrated is not None:
        header = [*header[:3], *(f"{name} after" for name in header[:3])]
    rows = []
    for each in groups:
        cells = _cells(each.scores)
        if each.recalibrated is not None:
            cells = cells[:3] + _cells(each.recalibrated)[:3]
        rows.append([*each.group.values(), f"{each.scores.rows:,}", *cells])
    footer = [
        "Groups can hold different outcomes, so a lower score need not mean a better forecaster."
        " The compare command ranks models on the same ones.",
        "Each group is judged alone, so among many, a few are called high, low, narrow or wide by"
        " chance.",
    ]
    words = (*names, "runs", "runs after")
    return Summary([], (*names, "rows", *header), rows, footer, text_columns=words)


def _cells(scores: Scores) -> list[str]:
    figures = scores.ece, scores.tce, scores.reliability_gap, scores.decision_loss
    first = [plainly(scores.crps), scores.pit.verdict, percent(scores.coverage_90)]
    return first + ["" if figure is None else plainly(figure) for figure in figures]

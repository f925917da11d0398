"""A rule in words: its table, its outline if it reveals, and how far it is from monotone."""

from __future__ import annotations

import math
from itertools import groupby, pairwise

import numpy as np

from persuade.checks import Bools, Floats, sums
from persuade.model.form import PredictorLike
from persuade.model.rule import Intervals
from persuade.text import Summary, rounded_up

#: A signal counts as revealing if its cases span at most this multiple of the median span. That
#: limit is then clipped to this range.
_TIMES_MEDIAN, _SPAN_RANGE = 3, (0.0075, 0.03)
#: Fewer narrow signals in a row than this are listed one by one.
_LEAST_RUN = 8
#: A rule that needs more clauses than this is clearer as a table.
_MAX_CLAUSES = 8
#: An outline has four decimals. A bias or an interval below this goes unsaid in it, and counts
#: against its accuracy.
_FINEST = 1e-4
#: A smaller share of the cases is not worth its digits.
_LEAST_SHOWN = 1e-5
_RANDOMISED = "The rule is randomised for {} of the cases."


def table(predictor: PredictorLike) -> Summary:
    """List the predictions. A long run that reveals is one row, and is also said in words."""
    form, q, truths = predictor.form, predictor.predictions, predictor.true_probabilities
    if (brief := _outline(predictor)) is not None:
        return brief
    columns = {
        "prediction": _distinct_text(q) if form.scalar else list(map(_row_text, q)),
        "true probability": [f"{x:.6g}" if form.scalar else _row_text(x) for x in truths],
        "mass": [f"{mass:.6g}" for mass in predictor.masses],
    }
    if any(predictor.actions):
        columns["action"] = list(predictor.actions)
    lines = []
    if not form.scalar and form.outcome_names:
        lines.append(f"The probabilities are of the outcomes {', '.join(form.outcomes)}.")
    return Summary(lines, tuple(columns), list(zip(*columns.values(), strict=True)))


def _outline(predictor: PredictorLike) -> Summary | None:
    """Describe a rule of one probability, if it has no actions and reveals somewhere."""
    form, rule, q = predictor.form, predictor.rule, predictor.predictions
    plain = form.is_one_number and isinstance(rule.partition, Intervals) and not form.takes_scores
    if len(q) < _LEAST_RUN or any(predictor.actions) or not plain:
        return None
    lottery, truths = rule.lottery, predictor.true_probabilities
    lows, highs = np.append(0, rule.edges), np.append(rule.edges, 1)
    least, most = np.ones(len(q)), np.zeros(len(q))
    np.minimum.at(least, lottery.signals, lows[lottery.regions])
    np.maximum.at(most, lottery.signals, highs[lottery.regions])
    narrow = most - least <= np.clip(_TIMES_MEDIAN * np.median(most - least), *_SPAN_RANGE)
    # The sign of the bias of a signal that reveals, or 2 for one that pools.
    kinds = np.where(narrow, np.sign(q - truths) * (np.abs(q - truths) > _FINEST), 2)
    signals = np.split(lottery.signals, lottery.starts[1:-1])
    # A narrow interval that may get a pool only blurs the cut at which that pool ends.
    pooling = sums(lottery.regions, lottery.shares * ~narrow[lottery.signals]) > 0
    mixed = lottery.randomised & pooling
    kept = np.flatnonzero(~mixed | (highs - lows >= _FINEST)).tolist()

    clauses, row, accuracy = [], np.arange(len(q)), _FINEST if len(kept) < len(lows) else 0.0
    for kind, members in groupby(kept, lambda at: set(kinds[signals[at]].tolist())):
        run = list(members)
        used = np.unique(np.concatenate([signals[at] for at in run]))
        if len(kind) > 1 or kind == {2} or len(used) < _LEAST_RUN:
            clauses += [(at, "pool", _pooled_at(predictor, at)) for at in run]
            continue
        verb = {-1: "understate", 0: "reveal", 1: "overstate"}[kind.pop()]
        centres, amount = truths, f" by {_span(np.abs(q - truths)[used])}"
        if verb == "reveal":
            centres, amount = q, ""
        clauses.append((run[0], verb, amount))
        row[used] = used.min()
        accuracy = max(accuracy, np.maximum(centres - least, most - centres)[used].max())
    if len(clauses) > _MAX_CLAUSES or all(verb == "pool" for _, verb, _ in clauses):
        return None

    cuts, ranges = [_shown(lows[at]) for at, _, _ in clauses[1:]], ["everything"]
    if cuts:
        ranges = [f"up to {cuts[0]}", *(f"from {a} to {b}" for a, b in pairwise(cuts)), "the rest"]
    pairs = zip(clauses, ranges, strict=True)
    text = ", ".join(f"{verb} {cases}{amount}" for (_, verb, amount), cases in pairs)
    lines = [
        f"{text[0].upper()}{text[1:]}.",
        f"That is the rule to within {rounded_up(float(accuracy) + _FINEST / 2)}. In full it has"
        f" {len(q):,} predictions.",
    ]
    runs = (row == first for first in np.unique(row))
    rows = [(_span(q[at]), _span(truths[at]), f"{predictor.masses[at].sum():.4g}") for at in runs]
    return Summary(lines, ("prediction", "true probability", "mass"), rows)


def _pooled_at(predictor: PredictorLike, interval: int) -> str:
    own = predictor.rule.lottery.select(np.array([interval]))
    options = list(map(_shown, predictor.predictions[own.signals]))
    if len(options) > 1:
        options = [f"{q} ({100 * x:.3g}%)" for q, x in zip(options, own.shares, strict=True)]
    return f" at {' or '.join(options)}"


def disorder(
    predictor: PredictorLike, by_interval: Floats | None, random: float | None
) -> list[str]:
    """Say for what share of the cases a rule of intervals decreases, or is randomised.

    Without the masses `by_interval` there is only an upper bound: the share of all the cases that
    get one of the predictions concerned. Of any other rule, only the `random` share is known.
    """
    if not (predictor.form.is_one_number and isinstance(predictor.rule.partition, Intervals)):
        return [_RANDOMISED.format(_share_text(random))] if random else []
    lottery, lines = predictor.rule.lottery, []

    def share(entries: Bools) -> str:
        if by_interval is not None:
            masses = by_interval[lottery.regions] * lottery.shares
            return _share_text(float(masses[entries].sum()))
        bound = float(predictor.masses[np.unique(lottery.signals[entries])].sum())
        if bound > 1 - _LEAST_SHOWN:  # "up to 100%" would alarm, and say nothing
            return "some"
        return f"up to {_share_text(max(bound, _LEAST_SHOWN))}"

    values = predictor.predictions[lottery.signals]
    highest = np.maximum.accumulate(np.where(lottery.shares > 0, values, -np.inf))
    before = np.append(-np.inf, highest)[lottery.starts[:-1]]
    if (lower := (values < before[lottery.regions]) & (lottery.shares > 0)).any():
        lines.append(
            f"The rule is not monotone: {share(lower)} of the cases get a lower prediction than one"
            f" with a lower {'score' if predictor.form.takes_scores else 'probability'} can."
        )
    if lottery.is_random:
        lines.append(_RANDOMISED.format(share(lottery.randomised[lottery.regions])))
    if lines:
        lines.append("The option monotone gives a non-decreasing rule that is not randomised.")
    return lines


def _share_text(share: float) -> str:
    return f"{100 * share:.3g}%" if share >= _LEAST_SHOWN else f"under {100 * _LEAST_SHOWN:g}%"


def _shown(number: float) -> str:
    return f"{number:.3g}" if abs(number) < 0.01 else f"{round(number, 4):g}"


def _span(numbers: Floats) -> str:
    return " to ".join(dict.fromkeys(map(_shown, (numbers.min(), numbers.max()))))


def _distinct_text(predictions: Floats) -> list[str]:
    """Show six digits, or all of them for predictions that would look the same."""
    short = [f"{prediction:.6g}" for prediction in predictions]
    alike = {text for text, following in pairwise(short) if text == following}
    pairs = zip(short, predictions.tolist(), strict=True)
    return [repr(prediction) if text in alike else text for text, prediction in pairs]


def _row_text(probabilities: Floats) -> str:
    # Beside the others in a row, a step away from a tie is not worth its digits.
    return ", ".join(f"{0 if math.isclose(1 + p, 1) else p:.4g}" for p in probabilities)

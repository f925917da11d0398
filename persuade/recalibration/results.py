"""What the cross-validation of a recalibrator found, as data and in words."""

from __future__ import annotations

from dataclasses import dataclass

from persuade.results import AsDict
from persuade.text import Printable, Summary, level_text

#: With fewer clusters, or fewer rows of the rarer outcome, a mean is too far from normal.
_FEW = 30


@dataclass(frozen=True)
class Candidate(AsDict):
    """How one method of recalibration did on held-out rows.

    Attributes
    ----------
    method : str
        ``"none"``, ``"logistic"`` or ``"isotonic"``; or ``"base rate"``, which stands in for
        ``"none"`` when the scores are not probabilities.
    brier, log_loss : float
        For the log loss, probabilities are kept 1e-6 from 0 and 1.
    gain : float
        How much lower its Brier score is than the first candidate's.
    interval : tuple of float
        A confidence interval for that gain.

    Examples
    --------
    >>> import persuade
    >>> fitted = persuade.Recalibrator().fit([0.9] * 100, [0, 1] * 50)
    >>> round(fitted.validation_.candidates[0].brier, 2)
    0.41
    """

    method: str
    brier: float
    log_loss: float
    gain: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class ScoreBin:
    """Rows with neighbouring scores, and the means of their score, held-out result and outcome."""

    rows: int
    score: float
    recalibrated: float
    outcome: float


@dataclass(frozen=True, repr=False)
class CrossValidation(AsDict, Printable):
    """The method that a `Recalibrator` chose, and what it gained on held-out rows.

    Attributes
    ----------
    method : str
    gain : float
        The fall in Brier score. Each row was held out of both the choice and the fit, so this can
        be less than the best candidate's gain. It is 0 if the forecasts were left alone.
    interval : tuple of float
        For the gain on new rows like these, by Student's t.
    confidence : float
    candidates : tuple of Candidate
        The first is what gains are measured from.
    bins : tuple
        About a tenth of the rows each: `rows`, and the mean `score`, `recalibrated` and `outcome`.
    rows, events : int
        The rows that had weight, and those of them with outcome 1.
    clusters : int or None
    folds : int

    Examples
    --------
    >>> import persuade
    >>> found = persuade.Recalibrator().fit([0.9] * 1000, [0, 1] * 500).validation_
    >>> found.method, round(found.gain, 2)
    ('logistic', 0.16)
    """

    method: str
    gain: float
    interval: tuple[float, float]
    confidence: float
    candidates: tuple[Candidate, ...]
    bins: tuple[ScoreBin, ...]
    rows: int
    events: int
    clusters: int | None
    folds: int

    @property
    def of_probabilities(self) -> bool:
        """Whether the scores were read as probabilities."""
        return self.candidates[0].method == "none"

    def headline(self, name: str | None = None) -> str:
        """Return the finding in a sentence, for the forecaster of this `name`."""
        subject = "the forecasts" if self.of_probabilities else "the scores"
        subject += "" if name is None else f" in {name!r}"
        if self.method == "none":
            return f"No recalibration was applied to {subject}."
        action = f"{self.method.capitalize()} recalibration of {subject}"
        than = "" if self.of_probabilities else " than the base rate"
        if self.interval[0] > 0 or self.interval[1] < 0:
            return f"{action} did {'better' if self.gain > 0 else 'worse'}{than} on held-out rows."
        return f"{action} did no better{than} on held-out rows, beyond what chance could give."

    def conclusion(self) -> list[str]:
        """Return the sentences that support the headline."""
        if self.method == "none":
            if any(each.interval[0] > 0 for each in self.candidates):
                return ["Another method did better on held-out rows."]
            return [
                "No method did clearly better on held-out rows. That does not show that the"
                " forecasts are calibrated."
            ]
        start = self.candidates[0].brier
        source = f"{start:.4g}" if self.of_probabilities else f"the base rate's {start:.4g}"
        return [
            f"The Brier score went from {source} to {start - self.gain:.4g}: a gain of"
            f" {self.gain:.2g}, with a {level_text(self.confidence)} interval from"
            f" {interval_text(self.interval)}."
        ]

    def assumptions(self) -> list[str]:
        """Return what the figures rest on."""
        units = f"{self.rows:,} rows" if self.clusters is None else f"{self.clusters:,} clusters"
        lines = [
            f"This takes the {units} as independent, and new rows to be like them. They were held"
            f" out at random, in {self.folds} folds."
        ]
        if not self.of_probabilities:
            lines.append("The scores were not read as probabilities, so they cannot be left alone.")
        if min(self.events, self.rows - self.events) < _FEW:
            lines.append(f"One outcome has fewer than {_FEW} rows, so the intervals are rough.")
        elif (self.clusters or _FEW) < _FEW:
            lines.append(f"There are fewer than {_FEW} clusters, so the intervals are rough.")
        return lines

    def summary(self, name: str | None = None) -> Summary:
        """Return what it prints as."""
        header = ("method", "Brier", "log loss", "gain", f"{level_text(self.confidence)} interval")
        rows = [
            (
                each.method,
                f"{each.brier:.4g}",
                f"{each.log_loss:.4g}",
                *((f"{each.gain:.2g}", interval_text(each.interval)) if position else ("", "")),
            )
            for position, each in enumerate(self.candidates)
        ]
        lines = [self.headline(name), *self.conclusion()]
        return Summary(lines, header, rows, self.assumptions(), header[:1])


def interval_text(interval: tuple[float, float]) -> str:
    """Return an interval with the two digits that its width justifies."""
    return f"{interval[0]:.2g} to {interval[1]:.2g}"

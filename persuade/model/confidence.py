"""The way in for `persuade.bridge`, until it counts rows through `persuade.model.evaluation`."""

from __future__ import annotations

from typing import Any

from persuade.model.evaluation import checked_rows, count_outcomes
from persuade.model.predictor import Predictor


class Tally:
    """Held-out rows by prediction and outcome."""

    @staticmethod
    def of(predictor: Predictor, scores: Any, outcomes: Any) -> Any:
        """Check a caller's held-out rows, and count them."""
        return count_outcomes(predictor, checked_rows(predictor, scores, outcomes))

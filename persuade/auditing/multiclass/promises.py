"""Whether rows of K probabilities keep a promised ECE.

The error of a forecast is half the sum of its outcomes' errors, each given the whole row of
probabilities. So the yes-or-no bounds on those K terms, at a share of the risk each, bound it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from persuade.auditing.examination import Settings
from persuade.auditing.multiclass.rows import ClassRows, KeyedSample
from persuade.auditing.promises import Promise, check_promise
from persuade.checks import sums
from persuade.stats.norms import weighted_norm


def check_joint_promise(rows: ClassRows, eps: float, risk: float, settings: Settings) -> Promise:
    """Bound the ECE by distinct row of forecasts."""
    count, norm = len(rows.names), settings.norm
    distinct = np.unique(rows.forecasts + 0.0, axis=0, return_inverse=True)[1].ravel()
    parts, errors, masses = [], np.zeros(distinct.max() + 1), sums(distinct, rows.masses)
    # The promise of a part only tunes its bounds, which hold whatever it is.
    terms = 2 * eps / count, norm, risk / count, settings.simulations, settings.rng
    for position in range(count):
        sample = KeyedSample.by_whole_row(rows, position, distinct)
        parts.append(check_promise(sample, *terms))
        errors += np.abs(sums(distinct, sample.residuals)) / masses / 2
    lows = np.array([part.low for part in parts])
    # Errors sum to 0 over the outcomes, so half the sum of their sizes is at least the largest.
    low = max(float(lows.max()), weighted_norm(lows, np.ones(count), norm) / 2)
    high = min(sum(part.high for part in parts) / 2, 1.0)  # Minkowski's inequality
    ece = weighted_norm(errors, masses / masses.sum(), norm)
    return replace(parts[0], eps=eps, ece=ece, low=low, high=max(low, high), confidence=1 - risk)

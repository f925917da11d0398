"""The recalibrator's interval and its peers, for the figures in docs/monitoring.md.

Run ``python examples/recalibrator_gains.py [TABLE]``. The table is FiveThirtyEight's NBA forecasts,
with the columns season, forecast and outcome. It needs pandas and scikit-learn.

A forecast that is left alone has a gain of exactly 0, which counts as covered.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

import persuade

RUNS, ROWS = 300, 2000

#: Forecasts are uniform on this range, so a true gain is a mean over an even grid.
LOW, HIGH = 0.05, 0.95
GRID = LOW + (HIGH - LOW) * (np.arange(2000) + 0.5) / 2000

#: Each truth's chance of outcome 1 at a forecast, and how many times each row is repeated.
TRUTHS = {
    "calibrated": (lambda q: q, 1),
    "log odds 0.15 too high": (lambda q: expit(logit(q) - 0.15), 1),
    "calibration slope of 0.5": (lambda q: expit(logit(q) / 2), 1),
    "a step": (lambda q: np.where(q < 0.5, 0.15, 0.7), 1),
    "slope 0.5, in 400 clusters": (lambda q: expit(logit(q) / 2), 5),
}


def coverage(runs=RUNS):
    """Print how often the interval holds the fitted map's true gain."""
    print("| truth | usual choice | mean true gain | interval covers it | gain claimed falsely |")
    print("| --- | --- | --- | --- | --- |")
    for seed, (name, (truth, repeats)) in enumerate(TRUTHS.items()):
        rng, results = np.random.default_rng(seed), []
        for _ in range(runs):
            q = rng.uniform(LOW, HIGH, ROWS // repeats)
            y, unit = rng.random(len(q)) < truth(q), np.arange(len(q)).repeat(repeats)
            clusters = unit if repeats > 1 else None
            fitted = persuade.Recalibrator().fit(q[unit], y[unit], clusters=clusters)
            gain = np.mean((GRID - truth(GRID)) ** 2 - (fitted.transform(GRID) - truth(GRID)) ** 2)
            low, high = fitted.validation_.interval
            results.append((fitted.method_, gain, low <= gain <= high, low > 0 >= gain))
        found = pd.DataFrame(results, columns=["method", "gain", "covered", "false_claim"])
        shares = found.method.value_counts(normalize=True)
        print(
            f"| {name} | {shares.index[0]}, {shares.iloc[0]:.0%} | {found.gain.mean():.2g} |"
            f" {found.covered.mean():.1%} | {found.false_claim.mean():.1%} |",
            flush=True,
        )


def held_out_losses(games):
    """Return each method's squared errors on every season but the first two, fitted to earlier."""
    losses = []
    for season in sorted(games.season.unique())[2:]:
        past, new = games[games.season < season], games[games.season == season]
        odds = [logit(each.forecast.to_numpy())[:, None] for each in (past, new)]
        isotonic = IsotonicRegression(out_of_bounds="clip").fit(past.forecast, past.outcome)
        logistic = LogisticRegression().fit(odds[0], past.outcome)
        ours = persuade.Recalibrator().fit(past.forecast, past.outcome)
        found = {
            "unchanged": new.forecast,
            "persuade": ours.transform(new.forecast),
            "scikit-learn logistic": logistic.predict_proba(odds[1])[:, 1],
            "scikit-learn isotonic": isotonic.predict(new.forecast),
        }
        losses.append(pd.DataFrame(found).sub(new.outcome, axis=0) ** 2)
    return pd.concat(losses)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        losses = held_out_losses(pd.read_csv(path))
        print(f"Brier scores on {len(losses):,} held-out games, and their excess over persuade's:")
        for name, loss in losses.items():
            excess = loss - losses["persuade"]
            print(f"{name:22} {loss.mean():.5f} {excess.mean():+.6f} ± {1.96 * excess.sem():.6f}")
    coverage()

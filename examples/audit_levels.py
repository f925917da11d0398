"""How often `audit` accuses a calibrated forecaster, and how often it catches a faulty one.

    python examples/audit_levels.py [runs] [a pattern for the names of designs]

Each design makes rows whose true probabilities are the forecasts with their log odds multiplied
by `slope` and moved by `shift`. The table is in docs/auditing.md.
It takes about ten minutes.
"""

import re
import sys
from functools import partial

import numpy as np
from scipy.special import expit, logit, ndtr
from scipy.stats import chi2

import persuade
from persuade.auditing import audits

#: Fewer than the default, to save time. A rank among the draws has the same level for any number.
SIMULATIONS = 199

# The curves play no part in a verdict, and would take a third of the time.
audits._EVEN_POINTS = audits._QUANTILE_POINTS = 1


def stated(truths, shift=0.0, slope=1.0):
    """Return the forecasts of one whose log odds need that slope and that shift."""
    return expit((logit(truths) - shift) / slope)


def percentages(rng, size):
    """Return true probabilities in whole percentages."""
    return rng.integers(1, 100, size) / 100


def independent(rng, **fault):
    """577 rows, with forecasts spread evenly."""
    q = percentages(rng, 577)
    truths = expit(fault.get("slope", 1) * logit(q) + fault.get("shift", 0))
    return {"outcomes": rng.random(577) < truths, "forecasts": q}


def updating(rng, clusters=True, **fault):
    """200 events, each forecast 20 times as a random walk nears its end."""
    walks = rng.normal(size=(200, 21)).cumsum(axis=1)
    truths = ndtr(walks[:, :-1] / np.sqrt(np.arange(20, 0, -1))).round(2).clip(0.001, 0.999)
    return {
        "outcomes": np.repeat(walks[:, -1] > 0, 20),
        "forecasts": stated(truths.ravel(), **fault),
        "clusters": np.arange(4000) // 20 if clusters else None,
    }


def correlated(rng, clusters, truths, correlation, **fault):
    """Rows whose noise is partly their cluster's. Each outcome still has its true probability."""
    shared = rng.normal(size=clusters.max() + 1)[clusters]
    noise = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.normal(size=len(truths))
    forecasts = stated(truths, **fault)
    return {"outcomes": ndtr(noise) < truths, "forecasts": forecasts, "clusters": clusters}


def panel(rng, **fault):
    """300 patients with 10 visits each, whose risk drifts about their own level."""
    patients = np.arange(3000) // 10
    risks = expit(rng.normal(-1, 1, 300)[patients] + rng.normal(0, 0.3, 3000))
    return correlated(rng, patients, risks.round(2).clip(0.01, 0.99), 0.6, **fault)


def shocks(rng, clusters=True, **fault):
    """100 days of 50 rows."""
    rows = correlated(rng, np.arange(5000) // 50, percentages(rng, 5000), 0.2, **fault)
    return rows if clusters else rows | {"clusters": None}


def few_clusters(rng, **fault):
    """30 clusters of 10 to 150 rows, with a base rate near 0.2."""
    clusters = np.repeat(np.arange(30), rng.integers(10, 151, 30))
    return correlated(rng, clusters, rng.integers(1, 40, len(clusters)) / 100, 0.3, **fault)


def one_large_cluster(rng, **fault):
    """20 clusters, of which one has 475 rows and the others 25."""
    clusters = np.repeat(np.arange(20), [475] + [25] * 19)
    return correlated(rng, clusters, percentages(rng, 950), 0.3, **fault)


def repeated(rng, **fault):
    """400 events, each on 50 shuffled rows, with no clusters given."""
    truths, rows = rng.uniform(0.01, 0.99, 400), rng.permutation(20_000) // 50
    return {
        "outcomes": (rng.random(400) < truths)[rows],
        "forecasts": stated(truths, **fault)[rows],
    }


def rare_in_clusters(rng, **fault):
    """400 clusters of 10 rows with one outcome, of which about 4 are events."""
    clusters = np.arange(4000) // 10
    return correlated(rng, clusters, (rng.integers(1, 20, 400) / 1000)[clusters], 1.0, **fault)


def rare(rng, **fault):
    """5,000 independent rows with about 10 events."""
    truths = rng.integers(1, 40, 5000) / 10_000
    return {"outcomes": rng.random(5000) < truths, "forecasts": stated(truths, **fault)}


def uneven_weights(rng, **fault):
    """2,000 rows with a base rate near 0.2 and lognormal weights, worth about 300 equal ones."""
    truths = rng.integers(1, 40, 2000) / 100
    outcomes, weights = rng.random(2000) < truths, rng.lognormal(0, 1.5, 2000)
    return {"outcomes": outcomes, "forecasts": stated(truths, **fault), "weights": weights}


def case_control(rng, **fault):
    """Every event among 10,000 cases, and a tenth of the others at ten times the weight."""
    truths = rng.integers(1, 50, 10_000) / 1000
    outcomes = rng.random(10_000) < truths
    kept = outcomes | (rng.random(10_000) < 0.1)
    forecasts, weights = stated(truths[kept], **fault), np.where(outcomes[kept], 1, 10)
    return {"outcomes": outcomes[kept], "forecasts": forecasts, "weights": weights}


def groups(rng, shift=0.0):
    """50 groups of 200 rows, of which only the first has the fault."""
    by, q = np.arange(10_000) // 200, rng.integers(1, 10, 10_000) / 10
    return {
        "outcomes": rng.random(10_000) < expit(logit(q) + shift * (by == 0)),
        "forecasts": q,
        "by": by,
    }


def ranked(rng, shift=0.0):
    """2,000 scores that never repeat, in 2 groups. The smaller, a fifth, scores higher."""
    by = np.arange(2000) < 400
    scores = rng.normal(size=2000) + 0.5 * by
    outcomes = rng.random(2000) < expit(scores + shift * by)
    return {"outcomes": outcomes, "forecasts": scores, "by": by, "ranks": True}


def promise(rng, correlation, eps, error=0.05):
    """20,000 rows in 1,000 clusters, with three forecasts that are each wrong by `error`."""
    q = rng.choice([0.2, 0.5, 0.8], 20_000)
    rows = correlated(rng, np.arange(20_000) // 20, q + error * np.sign(0.6 - q), correlation)
    return rows | {"forecasts": q, "eps": eps} | ({} if correlation else {"clusters": None})


def audited(rows, rng):
    return persuade.audit(**rows, simulations=SIMULATIONS, rng=rng)


def accuses(rows, rng):
    result = audited(rows, rng)
    return bool(result.flagged) if "by" in rows else result.miscalibrated


def says(verdict):
    return lambda rows, rng: audited(rows, rng).promise == verdict


def logistic_test(rows, rng, slope_alone):
    """Apply the likelihood ratio test of a slope of 1, alone or with an intercept of 0."""
    import statsmodels.api as sm

    y, x = rows["outcomes"].astype(float), logit(rows["forecasts"])
    free = sm.Logit(y, sm.add_constant(x)).fit(disp=False).llf
    held = sm.Logit(y, np.ones(len(y)), offset=x)
    fixed = held.fit(disp=False).llf if slope_alone else held.loglike([0.0])
    return chi2.sf(2 * (free - fixed), 1 if slope_alone else 2) <= 0.05


# The boundary itself is the hardest case for a promise. An ECE just over eps has broken it.
AT_EPS, OVER_EPS = {"eps": 0.05}, {"eps": 0.05 - 1e-9}

#: Name, rows, test, and the arguments of the rows without and with a fault.
DESIGNS = [
    ("independent rows", independent, accuses, {}, {"slope": 1.22}),
    (
        "the same, logistic test of the slope",
        independent,
        partial(logistic_test, slope_alone=True),
        {},
        {"slope": 1.22},
    ),
    (
        "the same, logistic test of both",
        independent,
        partial(logistic_test, slope_alone=False),
        {},
        {"slope": 1.22},
    ),
    ("updating forecasts", updating, accuses, {}, {"shift": 0.5}),
    ("the same, without clusters", partial(updating, clusters=False), accuses, {}, {"shift": 0.5}),
    ("panel", panel, accuses, {}, {"shift": 0.3}),
    ("shared shocks", shocks, accuses, {}, {"shift": 0.3}),
    ("shocks without clusters", partial(shocks, clusters=False), accuses, {}, {"shift": 0.3}),
    ("30 clusters", few_clusters, accuses, {}, {"shift": 0.7}),
    ("one large cluster", one_large_cluster, accuses, {}, {"shift": 1}),
    ("repeated events", repeated, accuses, {}, {"shift": 0.5}),
    ("rare events", rare, accuses, {}, {"shift": 1}),
    ("rare events in clusters", rare_in_clusters, accuses, {}, {"shift": 2}),
    ("uneven weights", uneven_weights, accuses, {}, {"shift": 0.5}),
    ("weights by outcome", case_control, accuses, {}, {"shift": 0.3}),
    ("ranks", ranked, accuses, {}, {"shift": 0.4}),
    (
        "promise called broken",
        partial(promise, correlation=0),
        says("broken"),
        AT_EPS,
        {"eps": 0.03},
    ),
    ("promise called kept", partial(promise, correlation=0), says("kept"), OVER_EPS, {"eps": 0.07}),
    (
        "clustered promise called broken",
        partial(promise, correlation=0.2),
        says("broken"),
        AT_EPS,
        {"eps": 0.02},
    ),
    (
        "clustered promise called kept",
        partial(promise, correlation=0.2),
        says("kept"),
        OVER_EPS,
        {"eps": 0.07},
    ),
    ("50 groups", groups, accuses, {}, {"shift": 0.7}),
]


def rate(design, test, arguments, runs):
    generators = map(np.random.default_rng, range(runs))
    return np.mean([test(design(rng, **arguments), rng) for rng in generators])


def main(runs=1000, wanted=""):
    print("| design | false alarms | fault | found |\n| --- | --- | --- | --- |")
    for name, design, test, sound, faulty in DESIGNS:
        if re.search(wanted, name):
            alarms = rate(design, test, sound, int(runs))
            found = rate(design, test, faulty, int(runs) // (1 if design is independent else 5))
            fault = ", ".join(f"{key} {value:g}" for key, value in faulty.items())
            print(f"| {name} | {alarms:.1%} | {fault} | {found:.0%} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

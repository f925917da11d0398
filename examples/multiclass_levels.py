"""How often an audit of K outcomes accuses a calibrated forecaster, and catches a faulty one.

    python examples/multiclass_levels.py [a multiple of the runs]

The faulty forecaster is over-confident: its log probabilities are the true ones times a factor.
It gets a fifth as many runs. The table is in docs/auditing.md. It takes under two minutes.
"""

import sys

import numpy as np
from scipy.special import softmax

import persuade
from persuade.auditing import audits
from persuade.auditing.classes import AgentExamination

#: Fewer than the default, to save time. A rank among the draws has the same level for any number.
SIMULATIONS = 99

#: One may pass, or back one of three outcomes.
BETTOR = [[0, 0, 0], [0.9, -1, -1], [-1, 2.4, -1], [-1, -1, 2]]

# The curves and the gain from recalibration play no part in a verdict, and take time.
audits._EVEN_POINTS = audits._QUANTILE_POINTS = 1
AgentExamination._recalibration_gain = lambda *_: None


def truths(rng, count, shape):
    """Return true probabilities for `count` cases, which are of 40 kinds."""
    return rng.dirichlet(shape, 40)[rng.integers(40, size=count)]


def drawn(p, uniform):
    """Return an outcome for each row of probabilities."""
    return (uniform[:, None] > p.cumsum(axis=1)[:, :-1]).sum(axis=1)


def independent(rng):
    """600 rows of 3 outcomes, with an agent."""
    p = truths(rng, 600, [3, 2, 2])
    return p, drawn(p, rng.random(600)), {"agent": BETTOR}


def classifier(rng):
    """1,000 rows of 10 outcomes."""
    p = truths(rng, 1000, [0.3] * 10)
    return p, drawn(p, rng.random(1000)), {}


def clustered(rng):
    """150 clusters of 6 rows that share their noise, with an agent."""
    p, clusters = truths(rng, 900, [3, 2, 2]), np.arange(900) // 6
    return p, drawn(p, rng.random(150)[clusters]), {"agent": BETTOR, "clusters": clusters}


def weighted(rng):
    """600 weighted rows, with a rare outcome and an agent."""
    p, weights = truths(rng, 600, [3, 2, 0.1]), rng.lognormal(0, 0.6, 600)
    return p, drawn(p, rng.random(600)), {"agent": BETTOR, "weights": weights}


def grouped(rng):
    """Any of 3 groups of 200."""
    p = truths(rng, 600, [3, 2, 2])
    return p, drawn(p, rng.random(600)), {"by": np.arange(600) % 3}


def share_flagged(design, factor, runs):
    """Return the share of runs in which the forecaster, or else any group, is flagged."""
    rng, flagged = np.random.default_rng(0), 0
    for _ in range(runs):
        p, outcomes, options = design(rng)
        forecasts = softmax(factor * np.log(p.clip(min=1e-300)), axis=1)
        found = persuade.audit(outcomes, forecasts, simulations=SIMULATIONS, rng=rng, **options)
        flagged += bool(found.flagged) if found.groups else found.miscalibrated
    return flagged / runs


def main(multiple=1):
    """Print the table. A slower design gets fewer runs."""
    print("| design | runs | false alarms | factor | found |")
    for design, usual_runs, factor in [
        (independent, 500, 1.3),
        (classifier, 200, 1.15),
        (clustered, 500, 1.3),
        (weighted, 500, 1.3),
        (grouped, 200, 1.3),
    ]:
        runs = multiple * usual_runs
        alarms, found = share_flagged(design, 1, runs), share_flagged(design, factor, runs // 5)
        name = design.__doc__.rstrip(".").lower()
        print(f"| {name} | {runs} | {alarms:.1%} | {factor} | {found:.0%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

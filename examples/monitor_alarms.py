"""False alarms and power of the monitor, for the table in docs/monitoring.md.

Run ``python examples/monitor_alarms.py [RUNS]``. Each sound stream is run RUNS times, by default
1,000, and its faulty twin a fifth as often. The monitor is looked at after every row or cluster.
The late fault is slow, so its false alarms are those that ring before it begins.
"""

import sys

import numpy as np
from scipy.special import expit, logit, ndtr

import persuade

ROWS = 5000
LATE = 20_000


def drawn(rng, chances):
    return rng.random(len(chances)) < chances


def bias(rng, faulty, good_rows=0):
    q = rng.uniform(0.1, 0.9, good_rows + ROWS)
    shift = 0.05 * faulty * (np.arange(len(q)) >= good_rows)
    return persuade.monitor(drawn(rng, q - shift), q)


def overconfidence(rng, faulty):
    q = rng.uniform(0.02, 0.98, ROWS)
    return persuade.monitor(drawn(rng, expit(logit(q) * (0.75 if faulty else 1))), q)


def rare_events(rng, faulty):
    q = rng.beta(2, 198, ROWS)
    return persuade.monitor(drawn(rng, q * (1 + faulty)), q)


def shared_events(rng, faulty):
    """Each of 250 games is forecast as it goes, and for longer while it is close."""
    games, updates = 250, 20
    lead = rng.normal(size=(games, updates + 1)).cumsum(axis=1)
    q = ndtr(lead[:, :-1] / np.sqrt(np.arange(updates, 0, -1)))
    shown = np.minimum.accumulate(np.abs(q - 0.5) < 0.49, axis=1)
    game = np.nonzero(shown)[0]
    stated = expit(logit(q[shown]) + 0.7 * faulty)
    return persuade.monitor(lead[game, -1] > 0, stated, clusters=game)


def promise(rng, faulty):
    """Three predictions that each err by the promised 0.05, or by 0.1, in alternate directions."""
    which = rng.integers(3, size=ROWS)
    q = np.array([0.2, 0.5, 0.8])[which]
    error = np.array([1, -1, 1])[which] * (0.1 if faulty else 0.05)
    return persuade.monitor(drawn(rng, q + error), q, eps=0.05)


def promise_of_bias(rng, faulty):
    q = rng.uniform(0.15, 0.9, ROWS)
    return persuade.monitor(drawn(rng, q - (0.1 if faulty else 0.05)), q, eps=0.05)


#: The name of each fault, its stream, and the sound rows that come before it.
STREAMS = [
    ("too high by 0.05", bias, 0),
    (f"the same, after {LATE:,} sound rows", lambda rng, faulty: bias(rng, faulty, LATE), LATE),
    ("calibration slope of 0.75", overconfidence, 0),
    ("a 1% event at twice its forecast", rare_events, 0),
    ("250 games as clusters, log odds 0.7 too high", shared_events, 0),
    ("`eps=0.05`, too high by 0.1", promise_of_bias, 0),
    ("`eps=0.05`, wrong by 0.1 in both directions", promise, 0),
]


def main(runs=1000):
    print("| fault | false alarms without it | found | median rows to find it |")
    print("| --- | --- | --- | --- |")
    for seed, (name, stream, start) in enumerate(STREAMS):
        rng = np.random.default_rng(seed)
        sound = [stream(rng, False).alarm is not None for _ in range(0 if start else runs)]
        alarms = np.array([stream(rng, True).alarm or np.inf for _ in range(runs // 5)])
        false = np.mean(alarms <= start if start else sound)
        delays = alarms[alarms > start] - start  # an alarm before the fault did not find it
        found = np.isfinite(delays).mean()
        print(f"| {name} | {false:.1%} | {found:.0%} | {np.median(delays):,.0f} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

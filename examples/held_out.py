"""Fit on half of a real data set and evaluate on the other half, with and without `confidence`.

Run ``python examples/held_out.py FOLDER [SPLITS]``, where the folder holds the three files named
in `DATA`, each with a column ``outcome``. docs/publishing.md quotes the table that it prints.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np

import persuade

DATA = {
    "SUPPORT": ("support2.csv", "model"),
    "COMPAS": ("compas.csv", "decile_score"),
    "NBA": ("nba.csv", "forecast"),
}
UTILITIES = persuade.Utilities.from_thresholds([0.7], principal=[0, 1])


def read(path, column):
    table = np.genfromtxt(path, delimiter=",", names=True, usecols=(column, "outcome"))
    return table[column], table["outcome"]


def line(scores, outcomes, eps, confidence, splits):
    """Return the figures of one line of the table. Every line sees the same splits."""
    found = []
    for rng in np.random.default_rng(0).spawn(splits):
        seen, unseen = np.array_split(rng.permutation(len(scores)), 2)
        try:
            solution = persuade.fit(
                scores[seen], outcomes[seen], UTILITIES, eps, confidence, rng=rng
            )
        except persuade.InfeasibleError:
            continue
        held_out = solution.evaluate(scores[unseen], outcomes[unseen])
        found.append((held_out.ece, held_out.ece_interval[0], solution.value, held_out.value))
    if not found:
        return [splits, *[""] * 5]
    ece, least, on_prior, realised = np.transpose(found)
    over = [np.sum(ece > eps), np.sum(least > eps)]
    values = [f"{value.mean():.3f}" for value in (on_prior, realised)]
    return [splits - len(found), f"{ece.mean():.4f}", *over, *values]


def main(folder, splits):
    print(
        "| data | eps | confidence | refused | held-out ECE | over eps | surely over "
        "| value on the prior | realised value |\n| --- |" + " ---: |" * 8
    )
    for name, (file, column) in DATA.items():
        scores, outcomes = read(folder / file, column)
        for eps, confidence in itertools.product((0.02, 0.05), (None, 0.95)):
            cells = [name, eps, confidence, *line(scores, outcomes, eps, confidence, splits)]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("splits", type=int, nargs="?", default=100)
    main(**vars(parser.parse_args()))

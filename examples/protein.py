"""Spend an ECE budget at one threshold of Protein, and see which metric gives it away.

Usage: python examples/protein.py protein_gaussian_forecasts.csv.gz

The file has the columns mean, std, y and split ("calibration" or "test"), in standardised units.
A lab pays to refine a predicted structure if its error probably reaches the threshold. The
principal sells the refinement, and publishes the forecasts.
"""

import argparse

import numpy as np

from persuade import bridge, regression

THRESHOLD = 0.75  # about 12 angstrom
COSTS = regression.Costs(false_positive=5, false_negative=5)
BUDGETS = 0, 0.02, 0.05, 0.1, 0.2
HEADER = "acts", "regr. ECE", "TCE, all", "TCE", "gap", "loss"


def read(path):
    """Return (forecast, y) for the principal to design on, the lab to learn on, and the test."""
    table = np.genfromtxt(path, delimiter=",", names=True, dtype=None)
    forecast, y = regression.Gaussian(table["mean"], table["std"]), table["y"]
    design = np.flatnonzero(table["split"] == "calibration")
    # The principal first mends its own forecaster, so that what error remains is deliberate.
    mend = regression.ThresholdRecalibrator(thresholds=THRESHOLD).fit(forecast[design], y[design])
    honest = mend.transform(forecast)
    parts = design, *np.array_split(np.flatnonzero(table["split"] == "test"), 2)
    return [(honest[rows], y[rows]) for rows in parts]


def measure(forecast, y):
    """Return the columns of `HEADER`. The last three are at the lab's threshold."""
    lab = {"thresholds": THRESHOLD, "costs": COSTS}
    return [
        np.mean(1 - bridge.exceedance(forecast, THRESHOLD) <= COSTS.bayes_alpha),
        regression.ece(y, forecast),
        regression.tce(y, forecast),
        regression.tce(y, forecast, thresholds=THRESHOLD),
        regression.reliability_gap(y, forecast, **lab),
        regression.decision_loss(y, forecast, **lab),
    ]


def show(title, rows):
    print(f"\n{title}\n{'':10}", *(f"{name:>9}" for name in HEADER))
    for name, values in rows.items():
        print(f"{name:10}", *(f"{value:9.3f}" for value in values))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="Gaussian forecasts for Protein")
    design, (seen, seen_y), (test, test_y) = read(parser.parse_args().file)
    rng = np.random.default_rng(0)

    honest = measure(test, test_y)
    published, mended = {}, {}
    for eps in BUDGETS:
        persuasion = bridge.solve(*design, threshold=THRESHOLD, costs=COSTS, eps=eps)
        recalibrator = regression.ThresholdRecalibrator(thresholds=THRESHOLD)
        recalibrator.fit(persuasion.transform(seen, rng=rng), seen_y)
        forecast = persuasion.transform(test, rng=rng)
        published[f"eps {eps}"] = measure(forecast, test_y)
        mended[f"eps {eps}"] = measure(recalibrator.transform(forecast), test_y)
    show("As published", {"honest": honest, **published})
    show("After the lab's threshold recalibration", mended)

    print("\nOf the loss that persuasion adds, recalibration wins back")
    for name, (*_, loss) in published.items():
        print(f"{name:10} {(loss - mended[name][-1]) / (loss - honest[-1]):9.0%}")
    print("It can, because each CDF keeps its honest shape on either side of the threshold.")


if __name__ == "__main__":
    main()

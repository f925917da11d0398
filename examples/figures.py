"""Draw the images of docs/figures.md, each one column of a paper wide.

python examples/figures.py [FOLDER]
"""

import argparse
import io
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from scipy import stats

import persuade
from persuade import plot, regression

COLUMN = 3.3  # inches


def figures():
    """Yield each image's name and figure."""
    client = persuade.Utilities.from_thresholds(
        [0.15, 0.4, 0.6, 0.85],
        principal=[0.8, 0, 0.4, 0, 1],
        actions=["sell", "trim", "hold", "add", "buy"],
    )
    solution = persuade.solve(stats.beta(3, 3), client, eps=0.06)
    curves = [persuade.frontier([0.25, 0.5, 0.7], client, norm) for norm in (1, 2, math.inf)]
    rng = np.random.default_rng(0)
    signal = rng.normal(size=5000)
    surface = regression.tce_surface(rng.normal(signal), regression.Gaussian(1.3 * signal, std=1))

    for draw, subject, height in (
        (plot.two_step, solution, 3.2),
        (plot.reliability, solution, 3),
        (plot.price, solution, 3),
        (plot.miscalibration, solution, 3),
        (plot.rule, solution, 3),
        (plot.frontier, curves, 3.6),
        (plot.tce_surface, surface, 3),
    ):
        figure = Figure(figsize=(COLUMN, height), layout="constrained")
        yield draw.__name__, draw(subject, figure.add_subplot()).figure

    figure = Figure(figsize=(2.2 * COLUMN, 3.1), layout="constrained")
    axes = figure.subplots(1, 2, gridspec_kw={"wspace": 0.08})
    for draw, ax in zip((plot.rule, plot.reliability), axes, strict=True):
        draw(solution, ax)
    yield "optimum", figure

    figure = Figure(figsize=(2.4 * COLUMN, 4), layout="constrained")
    for solution, ax in zip(solved_cases(rng), figure.subplots(1, 2), strict=True):
        plot.rule(solution, ax)
    yield "cases", figure


def solved_cases(rng):
    """Yield the solutions for simulated loans and for simulated matches."""
    groups = rng.choice(["north", "south"], 600)
    chances = rng.beta(np.where(groups == "north", 4, 3), 3)
    loans = persuade.Cases(chances, stakes=rng.lognormal(2, 0.9, 600), groups=groups)
    lender = persuade.Utilities.from_thresholds([0.75], [0, 1], ["refuse", "lend"])
    yield persuade.solve(loans, lender, eps=0.02)
    bettor = persuade.Utilities(
        [[0, 0, 0], [0.7, -1, -1], [-1, 1.5, -1], [-1, -1, 1.4]],
        principal=[0, 1, 3, 2],
        actions=["no bet", "back home", "back draw", "back away"],
        outcomes=["home", "draw", "away"],
    )
    yield persuade.solve(persuade.Cases(rng.dirichlet([4, 2, 2], 400)), bettor, eps=0.02)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    images = Path(__file__).resolve().parents[1] / "docs" / "images"
    parser.add_argument("folder", nargs="?", type=Path, default=images)
    folder = parser.parse_args(arguments).folder
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in figures():
        drawn = io.BytesIO()
        figure.savefig(drawn, dpi=160)
        # A palette of 256 colours makes the file a third of the size, and looks the same.
        image = Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
        image.save(folder / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main()

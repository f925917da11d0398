from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import persuade
from persuade import plot

RNG = np.random.default_rng(0)
TRUTH = RNG.random(500)
OUTCOMES = RNG.random(500) < TRUTH


def drawn(draw, result):
    figure = Figure((4.8, 3.9), layout="constrained")
    ax = draw(result, figure.add_subplot())
    figure.draw_without_rendering()
    return ax


@pytest.mark.parametrize("draw", [plot.murphy, plot.net_benefit])
def test_the_curves_are_the_results_and_their_names_stay_apart(draw):
    names = ["_$x^$", *(f"vendor {i}" for i in range(8))]
    noisy = {n: (TRUTH + RNG.normal(0, 0.05 * i, 500)).clip(0, 1) for i, n in enumerate(names)}
    result = persuade.compare(OUTCOMES, noisy, 0.3)
    ax = drawn(draw, result)
    named = {line.get_label(): line for line in ax.lines if line.get_label() in names}
    assert set(named) == set(result.ranking[:6]) <= {text.get_text() for text in ax.texts}
    for name, line in named.items():
        assert np.array_equal(line.get_ydata(), getattr(result.curves, draw.__name__)[name])
    boxes = [Text.get_window_extent(text) for text in ax.texts]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.corners())


@pytest.mark.parametrize("draw", [plot.murphy, plot.net_benefit])
def test_rare_events_fill_the_axes_and_constants_can_be_drawn(draw):
    rare = {"a": np.r_[0.9, TRUTH[1:] / 100], "b": np.full(500, 0.005)}
    assert drawn(draw, persuade.compare(np.arange(500) == 0, rare)).get_xlim()[1] < 0.03
    assert drawn(draw, persuade.compare([0, 0], {"a": [0, 0], "b": [0, 0]})).texts
    with pytest.raises(persuade.PersuadeError, match="must come from persuade"):
        draw(rare)

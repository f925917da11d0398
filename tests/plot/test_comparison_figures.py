import numpy as np
import pytest
from matplotlib.figure import Figure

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
def test_the_curves_are_the_results_and_their_long_names_are_whole(draw):
    names = ["_$x^$", *(f"boosted trees of vendor {i}, retrained last year" for i in range(8))]
    noisy = {n: (TRUTH + RNG.normal(0, 0.05 * i, 500)).clip(0, 1) for i, n in enumerate(names)}
    result = persuade.compare(OUTCOMES, noisy, 0.3)
    ax = drawn(draw, result)
    named = {line.get_label(): line for line in ax.lines if line.get_label() in names}
    shown = {" ".join(text.get_text().split()) for text in ax.get_legend().texts}
    assert set(named) == set(result.ranking[:6]) <= shown
    for name, line in named.items():
        assert np.array_equal(line.get_ydata(), getattr(result.curves, draw.__name__)[name])
    assert ax.figure.bbox.count_contains(ax.get_legend().get_window_extent().corners()) == 4


@pytest.mark.parametrize("draw", [plot.murphy, plot.net_benefit])
def test_rare_events_fill_the_axes_and_constants_can_be_drawn(draw):
    rare = {"a": np.r_[0.9, TRUTH[1:] / 100], "b": np.full(500, 0.005)}
    assert drawn(draw, persuade.compare(np.arange(500) == 0, rare)).get_xlim()[1] < 0.03
    assert drawn(draw, persuade.compare([0, 0], {"a": [0, 0], "b": [0, 0]})).get_legend()
    with pytest.raises(persuade.PersuadeError, match="must be of type Comparison"):
        draw(rare)

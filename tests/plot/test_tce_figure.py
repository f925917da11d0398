import numpy as np
from matplotlib.figure import Figure

from persuade import plot, regression


def test_a_single_threshold_is_the_only_one_on_the_axis():
    mean = np.linspace(90, 110, 100)
    surface = regression.tce_surface(mean + 1, regression.Gaussian(mean, 5), thresholds=100)
    assert plot.tce_surface(surface, Figure().add_subplot()).get_xticks().tolist() == [100]

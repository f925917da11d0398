import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from persuade import PersuadeError, plot
from persuade.regression import TCESurface

VALUES = np.array([[0.1, 0.2], [0.4, np.nan], [0.3, 0.05]])
SURFACE = TCESurface(np.array([5.0, 1, 2]), np.array([0.8, 0.2]), VALUES)


def test_each_cell_is_drawn_at_its_threshold_and_alpha_in_any_order(ax):
    (mesh,) = plot.tce_surface(SURFACE, ax).collections
    assert_array_equal(mesh.get_array().filled(-1), [[-1, 0.05, 0.2], [0.4, 0.3, 0.1]])
    corners = mesh.get_coordinates()
    assert_allclose(corners[0, :, 0], [0.5, 1.5, 3.5, 6.5])
    assert_allclose(corners[:, 0, 1], [0, 0.5, 1])
    assert mesh.get_clim() == (0, 0.4)
    assert ax.lines[0].get_xydata().tolist() == [[1, 0.8]]


def test_a_single_cell_has_an_area(ax):
    surface = TCESurface(np.zeros(1), np.array([0.5]), np.zeros((1, 1)))
    corners = plot.tce_surface(surface, ax).collections[0].get_coordinates()
    assert (corners[0, 0] < (0, 0.5)).all()
    assert (corners[1, 1] > (0, 0.5)).all()


def test_a_scale_that_is_too_short_says_so(ax):
    (mesh,) = plot.tce_surface(SURFACE, ax, vmax=0.25).collections
    assert (mesh.get_clim(), mesh.colorbar.extend) == ((0, 0.25), "max")
    with pytest.raises(PersuadeError, match="vmax must be above 0"):
        plot.tce_surface(SURFACE, ax, vmax=0)

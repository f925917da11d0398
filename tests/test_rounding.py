from fractions import Fraction

import numpy as np
import pytest

from persuade import Predictor, Prior, jit, rounding
from persuade.tolerances import MAX_SORTED


def printed(values):
    return np.array([float(text) for text in values.astype(str)])


@pytest.mark.parametrize(
    "fill", [rounding._fill, jit.compiled(rounding._fill_by_rows)], ids=["NumPy", "numba"]
)
def test_a_float32_stands_for_the_decimal_that_it_prints_as(fill, monkeypatch):
    monkeypatch.setattr(rounding, "_fill", fill)
    monkeypatch.setattr(jit, "compiled", lambda _: fill)
    rng = np.random.default_rng(0)
    powers = np.ldexp(np.float32(1), np.arange(-149, 128))
    values = np.concatenate(
        [
            rng.integers(0, 2**32, 20_000, dtype=np.uint32).view(np.float32),
            rng.random(20_000, dtype=np.float32),
            np.float32(rng.uniform(-2e7, 2e7, 5000)),
            np.float32(np.arange(1001) / 1000),
            powers,
            np.nextafter(powers, np.float32(0)),
            np.float32([np.inf, -np.inf, np.nan]),
        ]
    )
    wide, decimals = rounding.widen(values), printed(values)
    tiny = np.abs(decimals) < 1e-14
    np.testing.assert_array_equal(wide[~tiny], decimals[~tiny])
    assert rounding.equal(wide[tiny], decimals[tiny]).all()


def test_every_float16_keeps_its_order_and_rounds_back():
    values = np.arange(0x7C01, dtype=np.uint16).view(np.float16)
    wide = rounding.widen(values)
    assert (np.diff(wide) > 0).all()
    np.testing.assert_array_equal(wide.astype(np.float16), values)
    tenths = np.arange(-10, 11) / 10
    np.testing.assert_array_equal(rounding.widen(np.float16(tenths)), tenths)


@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f4", ">f4"])
def test_shape_and_layout_do_not_matter(dtype):
    table = np.arange(6).reshape(2, 3) / 10
    np.testing.assert_array_equal(rounding.widen(table.astype(dtype).T), table.T)
    assert rounding.widen(np.array(0.7, dtype)).tolist() == 0.7
    assert rounding.widen(np.empty((0, 2), dtype)).shape == (0, 2)


def test_float64_is_not_copied():
    values = np.array([0.1])
    assert rounding.widen(values) is values


def test_moving_the_edges_is_the_same_as_widening_the_data():
    dtype = np.float32
    edges = np.sort(np.r_[np.arange(11) / 10, np.arange(7) / 6, -1e300, 1e300, 1e-300, -0.7])
    near = edges[1:-1].astype(dtype)
    data = np.concatenate([near, np.nextafter(near, dtype(2)), np.nextafter(near, dtype(-2))])
    np.testing.assert_array_equal(
        data[:, None] >= rounding.narrow_edges(edges), printed(data)[:, None] >= edges
    )


def test_a_fraction_is_on_its_own_edge_and_no_other_however_either_was_made():
    for n in range(1, 101):
        exact = np.array([float(Fraction(k, n)) for k in range(n + 1)])
        for edges in exact, np.linspace(0, 1, n + 1), np.float32(exact), np.float32(exact).tolist():
            low, high = rounding.span(edges)
            for data in exact, rounding.widen(np.float32(exact)):
                if (isinstance(edges, np.ndarray) and edges.dtype == float) or data is not exact:
                    on = (data[:, None] >= low) & (data[:, None] <= high)
                    np.testing.assert_array_equal(on, np.eye(n + 1, dtype=bool))


@pytest.mark.parametrize("edge", [0.5, 0.7, 0.50000001, 0.123456789012, 1e-300, 123456792, 1e300])
def test_any_other_edge_spans_only_rounding(edge):
    low, high = rounding.span(edge)
    assert edge * (1 - 2e-15) < low < edge < high < edge * (1 + 2e-15)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("repeats", [1, MAX_SORTED // 4 + 1])
def test_a_prior_has_the_same_states_however_its_rows_arrive(dtype, repeats):
    decimals = [0.1, 0.3, 0.7, 0.9]
    rows = np.tile(np.array(decimals, dtype), repeats)
    for prior in Prior(rows), Prior.from_chunks(np.array_split(rows, 2)):
        np.testing.assert_allclose(prior.states, decimals, rtol=1e-15)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("repeats", [1, MAX_SORTED // 40 + 1])
def test_a_predictor_treats_narrow_inputs_as_their_decimals(dtype, repeats):
    # Each edge of the rule is halfway between two states: 0.1, 0.3, 0.5, 0.7 or 0.9.
    states = np.arange(6) / 5
    predictor = Predictor.from_kernel(states, states, np.eye(6))
    on = np.array(np.arange(1, 20) / 20, dtype)
    rows = np.concatenate([on, np.nextafter(on, dtype(0)), np.nextafter(on, dtype(1))])
    np.testing.assert_array_equal(
        predictor.predict(np.tile(rows, repeats)),
        np.tile(predictor.predict(printed(rows)), repeats),
    )

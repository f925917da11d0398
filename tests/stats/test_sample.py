import numpy as np
import pytest

from persuade.stats.sample import Edges, Sample

SAMPLE = Sample.of([1, 0, 1, 0, 1], [0.7, 0.2, 0.2, 0.7, 0.9], weights=[4, 2, 1, 2, 0])


def test_a_table_keeps_counts_apart_from_weights():
    table = SAMPLE.table
    assert table.forecasts.tolist() == [0.2, 0.7]
    assert table.counts.tolist() == [2, 2]
    assert table.masses == pytest.approx([3 / 4, 6 / 4])
    assert table.positives == pytest.approx([1 / 4, 1])
    whole = table.pooled(np.array([0]))
    assert (whole.rows, whole.masses[0]) == pytest.approx((4, 9 / 4))


def test_rows_keep_their_places():
    assert SAMPLE.forecasts.tolist() == [0.7, 0.2, 0.2, 0.7, 0.9]
    group = SAMPLE.select(np.array(list("abbba")) == "b")
    assert (len(group), group.table.base_rate) == pytest.approx((3, 1 / 5))


def test_pooling_leaves_a_lone_forecast_exactly_where_it_was():
    table = Sample.of([0, 1, 1], [0.7] * 3).table  # 3 * 0.7 / 3 is below 0.7
    assert table.binned(Edges.of(np.array([0.7]))).forecasts.tolist() == [0.7]

import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression

from persuade.metrics import Cutoff, Decomposition, RegretCurve
from persuade.stats.null import DrawnTables
from persuade.stats.sample import TIE_RULES, Edges, FrequencyTable


@pytest.mark.parametrize("kind", ["single", "counts", "weights", "beyond 0 and 1"])
@pytest.mark.parametrize("seed", [0, 1, 4])
def test_a_batch_has_the_figures_of_each_table_alone(kind, seed):
    rng = np.random.default_rng(seed)
    q = np.unique(rng.integers(0, 21, 1 + 8 * seed) / 20)
    counts = np.ones(len(q)) if kind == "single" else rng.integers(1, 9, len(q)).astype(float)
    weights = rng.lognormal(0, 2, len(q)) if kind == "weights" else 1.0
    positives = weights * rng.binomial(counts.astype(int), rng.random(len(q)), (7, len(q)))
    if kind == "beyond 0 and 1":
        positives += rng.normal(0, 3, positives.shape)
    tables = [FrequencyTable(q, counts, weights * counts, each) for each in positives]
    drawn, edges, grid = (
        DrawnTables(tables[0], positives),
        Edges.of(np.arange(1, 4) / 4),
        np.arange(41) / 40,
    )

    def each(figure):
        return pytest.approx(np.array([figure(table) for table in tables]), abs=1e-9)

    def fitted(table):
        return IsotonicRegression(out_of_bounds="clip").fit(q, table.frequencies, table.masses)

    assert drawn.brier == each(FrequencyTable.brier)
    assert drawn.miscalibration() == each(lambda table: Decomposition.of(table).miscalibration)
    assert drawn.binned_ece(edges) == each(lambda table: table.binned(edges).ece())
    assert drawn.cutoff_error() == each(lambda table: Cutoff.worst(table).error)
    assert drawn.worst_regret() == each(lambda table: RegretCurve("worse", table).worst)
    assert drawn.fitted(grid) == each(lambda table: fitted(table).predict(grid))
    for ties in TIE_RULES:
        expected = each(lambda table, ties=ties: RegretCurve(ties, table)(grid))
        assert drawn.regret(Edges.of(grid), ties) == expected

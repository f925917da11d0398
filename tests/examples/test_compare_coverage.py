import runpy
from pathlib import Path

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "compare_coverage.py"))


def test_intervals_hold_for_equal_forecasters_on_clustered_rows():
    # At 95%, more than 8 misses in 50 trials have a chance under 1 in 1,000.
    design = SCRIPT["Design"](60, 20, one_outcome=True, decimals=2)
    assert design.coverage(50).min() >= 42 / 50

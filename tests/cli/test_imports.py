"""A small job imports only what it uses. benchmarks/startup.py shows what that is worth."""

import subprocess
import sys

import pytest

#: Runs the command, then lists the modules that were loaded.
LISTING = """
import atexit, sys
from persuade.cli import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""
NEVER = """
fastexcel numba pandas pyarrow rich scipy sklearn matplotlib.pyplot
persuade.auditing persuade.cli.audit persuade.io.saved persuade.monitoring persuade.regression
persuade.solver.cases persuade.solver.direct persuade.solver.monotone
"""
FOR_REPORTS = "jinja2 matplotlib persuade.plot persuade.report"


@pytest.mark.parametrize("flags", [[], ["--report", "report.html"]], ids=["plain", "report"])
def test_the_starter_problem_loads_nothing_that_it_does_not_use(run, flags):
    run("init starter.toml")
    line = [sys.executable, "-c", LISTING, "solve", "starter.toml", *flags]
    loaded = set(subprocess.run(line, capture_output=True, text=True, check=True).stderr.split())
    assert "highspy" in loaded
    assert not loaded & set(NEVER.split())
    assert {name in loaded for name in FOR_REPORTS.split()} == {bool(flags)}

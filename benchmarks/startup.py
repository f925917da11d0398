"""How long `persuade solve` takes on the starter problem, beside an earlier revision.

    python benchmarks/startup.py [REVISION] [--repeats N]

Each run is a new process, with bytecode already compiled, as after an installation. The two trees
take turns, so that other work on the machine slows both alike. Both use this Python's packages.
If the revision also needs DuckDB, pip installs its pinned version into a temporary folder.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
COMMAND = ["-m", "persuade"]
#: The floor: a process that imports the libraries that a job needs, and does nothing else.
IMPORTS = """
import gc, os
gc.disable()
os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
import highspy, numpy.ma, pydantic, tomli, typer{}
pydantic.TypeAdapter(int)  # pydantic loads most of itself on first use
os._exit(0)
"""
#: The command's arguments, and the further libraries that they call for.
JOBS = {
    "solve": (["solve", "problem.toml"], ""),
    "solve --report": (
        ["solve", "problem.toml", "--report", "report.html"],
        ", jinja2, matplotlib.figure, matplotlib.backends.backend_svg",
    ),
}


def export(revision: str, tree: Path) -> None:
    archive = tree.with_suffix(".zip")
    subprocess.run(["git", "archive", "--output", archive, revision], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, tree)
    # The first release read tables with DuckDB. It also lists cvxpy, which this job never imports.
    if pin := re.search(r"^duckdb==\S+", (tree / "constraints.txt").read_text(), re.MULTILINE):
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*install, "--target", tree, pin[0]], check=True)


def run(tree: Path, arguments: list[str]) -> tuple[float, float]:
    """Return the elapsed and the CPU seconds of a new Python, which finds the package in `tree`."""
    line = [sys.executable, *arguments]
    environment = os.environ | {"PYTHONPATH": str(tree)}
    before, start = getrusage(RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(line, cwd=tree, env=environment, capture_output=True, text=True)
    elapsed, after = time.perf_counter() - start, getrusage(RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(f"python {' '.join(arguments)} failed in {tree.name}:\n{done.stderr}")
    return elapsed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(revision: str, earlier: Path, current: Path, repeats: int) -> None:
    print(f"Seconds, and ratios to {revision} within a round: the medians of {repeats} rounds.")
    print(f"{'':24}{revision:>10}{'this tree':>11}{'ratio':>7}{'libraries alone':>17}{'ratio':>7}")
    for name, (arguments, libraries) in JOBS.items():
        turns = [
            (earlier, [*COMMAND, *arguments]),
            (current, [*COMMAND, *arguments]),
            (current, ["-c", IMPORTS.format(libraries)]),
        ]
        # The first round fills the caches of the disk and of matplotlib's fonts.
        _, *rounds = ([run(*turn) for turn in turns] for _ in range(repeats + 1))
        for clock, times in zip(["elapsed", "CPU"], np.moveaxis(rounds, 2, 0), strict=True):
            then, now, floor = np.median(times, axis=0)
            _, ratio, least = np.median(times / times[:, :1], axis=0)
            print(f"{name:16}{clock:8}{then:10.3f}{now:11.3f}{ratio:7.2f}{floor:17.3f}{least:7.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("revision", nargs="?", default="0bb42a0")
    parser.add_argument("--repeats", type=int, default=11)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trees = [Path(folder, "earlier"), Path(folder, "current")]
        export(given.revision, trees[0])
        shutil.copytree(ROOT / "persuade", trees[1] / "persuade")
        for tree in trees:
            compile_all = [sys.executable, "-m", "compileall", "-q", "-f", tree / "persuade"]
            subprocess.run(compile_all, check=True)
            run(tree, [*COMMAND, "init"])
        compare(given.revision, *trees, given.repeats)


if __name__ == "__main__":
    main()

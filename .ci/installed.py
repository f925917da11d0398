"""Solve the judge's problem with an installed copy of the package, and of its command."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import persuade

package = Path(persuade.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} is not the installed copy"
assert (package / "py.typed").exists()

utilities = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
solution = persuade.solve({0.0: 0.7, 1.0: 0.3}, utilities, eps=0.05)
assert abs(solution.value - 0.7) < 1e-9
assert persuade.verify(solution).ok

# The starter problem and the report's template are package data, which a wheel could leave out.
command = shutil.which("persuade", path=sysconfig.get_path("scripts"))
assert command, "the persuade command was not installed"
with tempfile.TemporaryDirectory() as folder:
    subprocess.run([command, "init", "judge.toml"], cwd=folder, check=True)
    line = [command, "solve", "judge.toml", "--json", "--report", "judge.html"]
    assert abs(json.loads(subprocess.check_output(line, cwd=folder))["value"] - 0.7) < 1e-9
    report = Path(folder, "judge.html").read_text(encoding="utf-8")
assert "the principal can get 0.7." in report
assert "data:image/svg+xml" in report
print(f"installed copy: value {solution.value:.4f}, verified, and reported by the command")

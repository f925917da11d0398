"""Solve the judge's problem with an installed copy of the package."""

import sys
from pathlib import Path

import persuade

package = Path(persuade.__file__).parent
assert package.is_relative_to(sys.prefix), f"{package} is not the installed copy"
assert (package / "py.typed").exists()

utilities = persuade.Utilities.from_thresholds([0.5], principal=[0, 1])
solution = persuade.solve({0.0: 0.7, 1.0: 0.3}, utilities, eps=0.05)
assert abs(solution.value - 0.7) < 1e-9
assert persuade.verify(solution).ok
print(f"installed copy: value {solution.value:.4f}, verified")

"""The regression ECE of perfect forecasters, when they can give only quantiles or members."""

import warnings

import numpy as np
from scipy import stats

from persuade import PersuadeWarning
from persuade.regression import Ensemble, Quantiles, ece

ROWS, MEMBERS = 20_000, 10
LEVELS = {"3 quantiles": np.array([0.1, 0.5, 0.9]), "19 quantiles": np.arange(1, 20) / 20}


def main() -> None:
    """Print a Markdown table, with a line for each way to state the forecast."""
    warnings.simplefilter("ignore", PersuadeWarning)  # the table shows what it warns of
    rng = np.random.default_rng(0)
    centre = rng.uniform(0.05, 3, ROWS)
    table: dict[str, list[float]] = {}
    for truth, are_counts in (stats.norm(centre), False), (stats.poisson(centre), True):
        y, *members = truth.rvs((MEMBERS + 1, ROWS), random_state=rng)
        forecasts = {
            "the distribution": truth,
            f"{MEMBERS} members": Ensemble(np.transpose(members)),
        }
        for name, levels in LEVELS.items():
            values = truth.ppf(levels[:, None]).T
            forecasts[name] = Quantiles(values, levels)
            forecasts[f"{name}, `counts=True`"] = Quantiles(values, levels, counts=True)
        for name, forecast in forecasts.items():
            applies = are_counts or not getattr(forecast, "counts", False)
            table.setdefault(name, []).append(ece(y, forecast) if applies else np.nan)
    print("| the forecast is | normal labels | Poisson labels |\n| --- | --- | --- |")
    for name, errors in table.items():
        print("|", " | ".join([name, *("" if np.isnan(e) else f"{e:.3f}" for e in errors)]), "|")


if __name__ == "__main__":
    main()

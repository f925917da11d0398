"""The `persuade` command from start to end, on the RAND Health Insurance Experiment.

The records are real, in the public domain, and ship with statsmodels. The vendor, the insurer and
their payoffs are made up. One person's years are not independent, as the promise needs its rows
to be. So all the records stand for the population, and each table is an independent sample of
them, drawn with replacement. That also makes the truth known exactly.

Usage: python examples/demo.py [FOLDER]     FOLDER is demo by default
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from statsmodels.datasets import randhie

import persuade

EPS, THRESHOLD = 0.03, 0.5

STORY = f"""\
A vendor predicts who will see a doctor three or more times in a year. An insurer enrols a member
in a care programme if that is more likely than not. The vendor is paid for each enrolment, and
promises a calibration error (ECE) within {EPS}. How far can it steer the insurer?

The population is the 20,190 records of the RAND Health Insurance Experiment. past.csv and new.csv
are independent samples of it, with a model's risk for each row. The payoffs are made up."""

PROBLEM = f"""\
eps = {EPS}

[prior]
table = "past.csv"
score = "risk"
outcome = "frequent"

[utilities]
actions = ["pass", "enrol"]
thresholds = [{THRESHOLD}]  # the insurer enrols above this
principal = [0, 1]  # what the vendor earns
"""

STEPS = {
    "Design a rule that never falls, and that keeps the promise on new members.": (
        "solve problem.toml --monotone --decimals 2 --confidence 0.95 --save rule.json"
        " --report rule.html"
    ),
    "Ship it as SQL.": "export rule.json --column risk",
    "Or run it on the new members, and keep a log.": (
        "apply rule.json new.csv --column risk --seed 0 --output log.csv"
    ),
    "The insurer audits that log against the promise.": (
        f"audit log.csv --forecast prediction --outcome frequent --eps {EPS} --report audit.html"
    ),
}


def write_tables(folder: Path) -> pd.DataFrame:
    """Write the two samples, and return the population."""
    records = randhie.load_pandas().data
    features, frequent = records.drop(columns="mdvis"), (records["mdvis"] >= 3).astype(int)
    rng = np.random.default_rng(0)
    train, past, new = (rng.integers(len(records), size=rows) for rows in (5000, 20_000, 20_000))
    model = LogisticRegression(max_iter=500).fit(features.iloc[train], frequent.iloc[train])
    risk = model.predict_proba(features)[:, 1].round(3)
    population = pd.DataFrame({"risk": risk, "frequent": frequent})
    population.iloc[past].to_csv(folder / "past.csv", index=False)
    population.iloc[new].to_csv(folder / "new.csv", index=False)
    return population


def run(command: str, folder: Path) -> str:
    """Return what a command prints. An audit that cannot show the promise kept exits with 1."""
    line = [sys.executable, "-m", "persuade", *command.split()]
    done = subprocess.run(line, cwd=folder, stdout=subprocess.PIPE, text=True)
    if done.returncode != 1 or not command.startswith("audit") or not done.stdout:
        done.check_returncode()
    return done.stdout


def truth(population: pd.DataFrame, published: np.ndarray) -> str:
    """Describe what the rule does to the whole population, beside the model's own risk."""
    frequent = population["frequent"].to_numpy()
    ece = persuade.metrics.ece(frequent, published)
    lines = [
        f"The rule's true ECE is {ece:.4f}, {'within' if ece <= EPS else 'over'} the promise.",
        "",
        f"{'the insurer believes':>22}{'enrolled':>10}{'of them frequent':>18}{'its payoff':>12}",
    ]
    for name, forecast in ("the model's own risk", population["risk"]), ("the rule", published):
        enrolled = np.asarray(forecast > THRESHOLD)
        payoff = np.mean(enrolled * (frequent - THRESHOLD))
        share = frequent[enrolled].mean()
        lines.append(f"{name:>22}{enrolled.mean():>10.1%}{share:>18.1%}{payoff:>+12.4f}")
    return "\n".join([*lines, "", "The payoff is for each member. Enrolling no one would give 0."])


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    print(STORY, flush=True)
    population = write_tables(folder)
    (folder / "problem.toml").write_text(PROBLEM)
    for step, command in STEPS.items():
        print(f"\n# {step}\n$ persuade {command}\n", flush=True)
        text = run(command, folder).rstrip()
        if command.startswith("audit"):
            text = text.partition("\n\n")[0] + "\n[Its tables are in audit.html.]"
        print(text)
    published = persuade.load(folder / "rule.json").predictor.predict(population["risk"].to_numpy())
    print("\n# Compare it with the truth, which is known here: the whole population.\n")
    print(truth(population, published))
    print(f"\nOpen {folder / 'rule.html'} and {folder / 'audit.html'} in a browser.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo"))

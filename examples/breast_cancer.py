"""The `persuade` command from start to end, on the Wisconsin breast cancer data.

A laboratory publishes each patient's risk, and earns more the more that the doctor orders. How
far can it steer the doctor while its calibration error stays within 0.02? The payoffs are made
up. The data are real, and ship with scikit-learn (Wolberg, Street and Mangasarian, 1995).

Usage: python examples/breast_cancer.py [FOLDER]     FOLDER is demo by default
"""

import csv
import subprocess
import sys
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

# With all thirty features the model is nearly always sure, and little is left to decide.
FEATURES = ["mean radius", "mean texture"]

PROBLEM = """\
eps = 0.02

[prior]
table = "patients.csv"
score = "risk"
outcome = "diagnosis"
positive = "malignant"

[utilities]
actions = ["discharge", "scan", "biopsy"]
thresholds = [0.1, 0.6]  # the risks at which the doctor orders more
principal = [0, 1, 3]    # what the laboratory earns
"""

STEPS = {
    "Is the model's own risk calibrated?": (
        "audit patients.csv --forecast risk --outcome diagnosis --positive malignant"
        " --report audit.html"
    ),
    "What is the laboratory's best predictor?": (
        "solve problem.toml --decimals 3 --save solution.json --report solution.html"
    ),
    "Is that really the best?": "verify solution.json",
    "What would it publish?": (
        "apply solution.json patients.csv --column risk --action-name action --seed 0"
        " --output published.csv"
    ),
    "Does an audit notice?": (
        "audit published.csv --forecast prediction --outcome diagnosis --positive malignant"
        " --problem problem.toml"
    ),
}


def write_patients(path: Path) -> None:
    """Write each patient's risk, from a model that was not trained on that patient."""
    data = load_breast_cancer()
    features = data.data[:, [list(data.feature_names).index(name) for name in FEATURES]]
    diagnoses = data.target_names[data.target]
    model = make_pipeline(StandardScaler(), LogisticRegression())
    risks = cross_val_predict(model, features, diagnoses == "malignant", method="predict_proba")
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["patient", "risk", "diagnosis"])
        writer.writerows(zip(range(len(risks)), risks[:, 1].round(4), diagnoses, strict=True))


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_patients(folder / "patients.csv")
    (folder / "problem.toml").write_text(PROBLEM)
    for question, command in STEPS.items():
        print(f"\n# {question}\n$ persuade {command}\n", flush=True)
        subprocess.run([sys.executable, "-m", "persuade", *command.split()], cwd=folder, check=True)
    print(f"\nThe files are in {folder}. Open {folder / 'solution.html'} in a browser.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo"))

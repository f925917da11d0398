"""A scikit-learn classifier that publishes the best predictions within a budget on ECE."""

try:
    from sklearn.utils import get_tags  # noqa: F401  # the newest of the names that are used
except ImportError as error:
    raise ImportError(
        "persuade.estimator needs scikit-learn 1.6 or later: "
        "pip install 'persuasive-calibration[sklearn]'"
    ) from error

from persuade.estimator.classifier import PersuasiveClassifier
from persuade.estimator.searches import principal_value

__all__ = ["PersuasiveClassifier", "principal_value"]

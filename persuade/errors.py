"""The errors and the warning that the package raises."""


class PersuadeError(ValueError):
    """Bad input, or a request that cannot be met. The message names the cause."""


class InfeasibleError(PersuadeError):
    """No predictor meets the request. The message says what is attainable."""


class PersuadeWarning(UserWarning):
    """A result is valid but weaker than was asked for, such as a gap above ``tol``."""

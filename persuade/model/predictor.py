"""The predictor: what gets published for each case."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, cast

import numpy as np

from persuade import checks as check
from persuade.checks import Floats, Seed
from persuade.data import columns
from persuade.errors import PersuadeError
from persuade.model.pickles import Unpickles
from persuade.model.prior import Prior, as_prior
from persuade.model.rule import Rule
from persuade.rounding import narrow_edges
from persuade.stats.norms import weighted_norm
from persuade.text import Printable, Summary
from persuade.tolerances import MAX_SORTED


@dataclass(frozen=True, eq=False, repr=False)
class Predictor(Printable, Unpickles):
    """A possibly random map from cases to a few predictions.

    Get one from a solution, from `persuade.load` or from `Predictor.from_kernel`.

    Attributes
    ----------
    predictions : ndarray
        The values that it publishes, in increasing order.
    masses : ndarray
        How often it publishes each, under the prior.
    true_probabilities : ndarray
        The probability of outcome 1 given each prediction.
    actions : tuple of str
        What the agent does at each prediction. Empty names where no agent is described.
    takes_scores : bool
        Whether a case is given by its score, as for `Prior.from_scores`, or by its probability.

    Examples
    --------
    >>> Predictor.from_kernel([0, 1], predictions=[0, 1], kernel=[[0, 1], [1, 0]])
    A predictor that takes probabilities.
    <BLANKLINE>
    prediction  true probability  mass
             0                 1   0.5
             1                 0   0.5
    """

    predictions: Floats
    masses: Floats
    true_probabilities: Floats
    actions: tuple[str, ...]
    takes_scores: bool
    rule: Rule

    def __post_init__(self) -> None:
        for name in ("predictions", "masses", "true_probabilities"):
            object.__setattr__(self, name, check.frozen(getattr(self, name)))

    @classmethod
    def from_kernel(cls, prior: Any, predictions: Any, kernel: Any) -> Predictor:
        """Build a predictor by saying what each state of a prior gets.

        Parameters
        ----------
        prior : Prior, array_like or dict
        predictions : array_like
            The values to publish. Equal ones merge, and unused ones are left out.
        kernel : array_like, shape (len(prior.states), len(predictions))
            The probability of each prediction in each state. The rows follow ``prior.states``,
            which are distinct and increasing.

        Returns
        -------
        Predictor

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0.5], [[1], [1]]).ece()
        0.0
        """
        if not isinstance(prior, Prior):
            # A prior sorts its states, and the kernel's rows would quietly go to the wrong ones.
            listed = check.floats("prior", list(prior) if isinstance(prior, Mapping) else prior)
            prior = as_prior(prior)
            if not np.array_equal(listed.ravel(), prior.states):
                raise PersuadeError(
                    "the kernel's rows follow the prior's states, so these must be distinct, "
                    f"increasing and of positive weight, but are {listed.ravel().tolist()!r:.80}"
                )
        given = check.probabilities("predictions", predictions)
        kernel = check.finite("kernel", kernel)
        shape = (len(prior.states), len(given))
        if kernel.shape != shape:
            raise PersuadeError(f"kernel must have shape {shape}, but has shape {kernel.shape}")
        check.require("kernel", kernel, kernel >= 0, "non-negative")
        totals = kernel.sum(axis=1)
        check.require("kernel's row sums", totals, np.abs(totals - 1) <= 1e-6, "1")
        values = np.unique(given[kernel.any(axis=0)])
        kernel = (kernel / totals[:, None]) @ (given[:, None] == values)
        masses = prior.weights @ kernel
        truths = np.minimum((prior.weights * prior.states) @ kernel / masses, 1)
        states, signals = kernel.nonzero()
        edges = prior.input_edges(np.arange(1, len(kernel)))
        rule = Rule.from_entries(edges, states, signals, kernel[states, signals])
        names = ("",) * len(values)
        return cls(values, masses, truths, names, prior.score_edges is not None, rule)

    def ece(self, norm: float = 1) -> float:
        """Return the expected calibration error under the prior.

        Parameters
        ----------
        norm : float, default 1
            At least 1. ``math.inf`` gives the largest error.

        Returns
        -------
        float

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0, 1], [[0.5, 0.5], [0.5, 0.5]]).ece()
        0.5
        """
        errors = np.abs(self.predictions - self.true_probabilities)
        return weighted_norm(errors, self.masses, check.norm(norm))

    def kernel(self, x: Any) -> Floats:
        """Return the probability of each prediction for each case.

        Parameters
        ----------
        x : array_like
            Scores if `takes_scores`, else probabilities. They need not have been seen before.

        Returns
        -------
        ndarray, shape (len(x), len(predictions))

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0, 0.6], [[0.5, 0.5], [0, 1]]).kernel([0.1, 0.9])
        array([[0.5, 0.5],
               [0. , 1. ]])
        """
        return self.rule.kernel(self._inputs(x), len(self.predictions))

    def predict(self, x: Any, rng: Seed = None) -> Floats:
        """Return a prediction for each case.

        Parameters
        ----------
        x : array_like
            Scores if `takes_scores`, else probabilities. They need not have been seen before.
        rng : int or numpy.random.Generator, optional
            The source of randomness, for the cases whose prediction is random. One integer gives
            the same draws at every call, so pass one Generator to a series of small batches.

        Returns
        -------
        ndarray
            For a Dask array or column, a lazy one with the same partitions. Each partition draws
            from its own stream, and computing it again gives the same draws.

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0.1, 0.8], [[1, 0], [0, 1]]).predict([1, 0], rng=0)
        array([0.8, 0.1])
        """
        generator = check.generator(rng)
        if columns.is_dask(x):
            from persuade.data.large import partitions

            return cast(Floats, partitions.predict(self.predict, x, generator))
        rule, stored = self.rule, columns.as_float32(x)
        if stored is not None:
            rule, x = self._float32_rule, stored if columns.is_large(x) else stored.astype(float)
        x = columns.column("x", x) if columns.is_large(x) else self._inputs(x)
        if len(x) <= MAX_SORTED:
            return self.predictions[rule.draw(x, generator)]
        from persuade.model import lookup

        return lookup.predict(rule, self.predictions, x, self.takes_scores, generator)

    @cached_property
    def _float32_rule(self) -> Rule:
        """The rule for float32 as it is stored, which saves finding the decimal of each input."""
        return replace(self.rule, edges=narrow_edges(self.rule.edges, np.dtype(np.float32)))

    def to_dict(self) -> dict[str, Any]:
        """Return what it publishes, as plain data. `persuade.save` keeps the rule too.

        Examples
        --------
        >>> Predictor.from_kernel([0, 1], [0.5], [[1], [1]]).to_dict()["predictions"]
        [{'prediction': 0.5, 'true_probability': 0.5, 'mass': 1.0, 'action': None}]
        """
        figures = np.column_stack([self.predictions, self.true_probabilities, self.masses])
        rows = [
            {"prediction": q, "true_probability": truth, "mass": mass, "action": action or None}
            for (q, truth, mass), action in zip(figures.tolist(), self.actions, strict=True)
        ]
        return {"takes_scores": self.takes_scores, "predictions": rows}

    def _inputs(self, x: Any) -> Floats:
        x = check.floats("x", x)
        if x.shape == (0,):
            return np.empty(0)
        return check.vector("x", x) if self.takes_scores else check.probabilities("x", x)

    def summary(self) -> Summary:
        """Return what it prints as."""
        table = {
            "prediction": _distinct_text(self.predictions),
            "true probability": [f"{truth:.6g}" for truth in self.true_probabilities],
            "mass": [f"{mass:.6g}" for mass in self.masses],
        }
        if any(self.actions):
            table["action"] = list(self.actions)
        title = f"A predictor that takes {'scores' if self.takes_scores else 'probabilities'}."
        return Summary([title], tuple(table), list(zip(*table.values(), strict=True)))


def _distinct_text(predictions: Floats) -> list[str]:
    """Show six digits, or all of them for predictions that would look the same."""
    short = [f"{prediction:.6g}" for prediction in predictions]
    alike = {text for text, following in pairwise(short) if text == following}
    pairs = zip(short, predictions.tolist(), strict=True)
    return [repr(prediction) if text in alike else text for text, prediction in pairs]

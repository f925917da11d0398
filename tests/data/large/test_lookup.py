import numpy as np
import pytest

from persuade import PersuadeError, Predictor, Prior


def random_predictor(prior, rng):
    """Give about half the states a lottery over several predictions."""
    kernel = rng.random((len(prior.states), 5)) ** 3
    kernel[::2] = np.eye(5)[rng.integers(5, size=len(kernel[::2]))]
    return Predictor.from_kernel(prior, [0, 0.2, 0.5, 0.7, 1], kernel / kernel.sum(axis=1)[:, None])


def in_small_calls(predictor, x, rng):
    return np.concatenate([predictor.predict(part, rng) for part in np.array_split(x, 3)])


@pytest.mark.parametrize("states", [1, 2, 4, 5, 300])
def test_the_draws_are_those_of_small_calls(states, big):
    rng = np.random.default_rng(states)
    predictor = random_predictor(Prior(rng.random(states)), rng)
    edges = predictor.rule.edges
    x = np.concatenate([big, edges, np.nextafter(edges, 0), [0, -0.0, 1]])
    one, other = np.random.default_rng(7), np.random.default_rng(7)
    assert np.array_equal(predictor.predict(x, one), in_small_calls(predictor, x, other))
    assert one.random() == other.random()


def test_scores_of_any_type_and_stride(big):
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 100, 200)
    predictor = random_predictor(Prior.from_scores(scores, scores > rng.normal(0, 99, 200)), rng)
    for x in [(400 * big - 200).astype(np.float32)[::-1], (400 * big - 200).astype(np.int16)]:
        expected = in_small_calls(predictor, x, np.random.default_rng(1))
        assert np.array_equal(predictor.predict(x, rng=1), expected)


@pytest.mark.parametrize(
    ("prior", "bad", "rule"),
    [
        (Prior([0.2, 0.8]), 1.5, r"in \[0, 1\]"),
        (Prior([0.2, 0.8]), np.nan, r"in \[0, 1\]"),
        (Prior.from_scores([1, 2], [0, 1]), -np.inf, "finite"),
    ],
)
def test_a_bad_case_is_named(prior, bad, rule, big):
    x = big.copy()
    x[-1] = bad
    with pytest.raises(PersuadeError, match=rf"x must be {rule}, but x\[{len(x) - 1}\] is {bad}"):
        random_predictor(prior, np.random.default_rng(0)).predict(x)

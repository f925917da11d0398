import numpy as np
import pytest

import persuade
from persuade import PersuadeError, PersuadeWarning, Prior


def pieces(count, **columns):
    split = (np.array_split(values, count) for values in columns.values())
    return (dict(zip(columns, parts, strict=True)) for parts in zip(*split, strict=True))


@pytest.fixture(scope="module")
def outcomes(big):
    return np.random.default_rng(5).random(len(big)) < big


def test_a_few_rows_give_the_prior_of_all_of_them():
    rng = np.random.default_rng(0)
    scores, outcomes, weights = rng.random(500), rng.integers(2, size=500), rng.random(500)
    prior = Prior.from_chunks(pieces(600, scores=scores, outcomes=outcomes, weights=weights))
    whole = Prior.from_scores(scores, outcomes, weights)
    assert np.array_equal(prior.probabilities(scores), whole.probabilities(scores))
    prior = Prior.from_chunks(pieces(7, probabilities=scores, weights=weights))
    assert np.array_equal(prior.weights, Prior(scores, weights).weights)


def test_a_buffer_may_be_reused_between_chunks():
    def chunks():
        buffer = np.empty(2)
        for value in (0.1, 0.2):
            buffer[:] = value
            yield buffer

    assert Prior.from_chunks(chunks).states.tolist() == [0.1, 0.2]


def test_groups_describe_the_rows_wherever_the_chunks_end(big, assert_describes):
    values = np.concatenate([big, big * 1e-6, np.full(500_000, 0.25), [-0.0, 0.0, 1.0]])
    states = Prior.from_chunks(np.array_split(values, 13)).support
    assert len(states) <= 1_000_000
    assert (states.highs - states.lows).max() < 2**-18
    assert_describes(states, values=values)
    assert np.array_equal(Prior.from_chunks([values]).support.means, states.means)


def test_weighted_groups_describe_the_rows(big, assert_describes):
    weights = np.random.default_rng(2).lognormal(0, 3, len(big)) * (big < 0.9)
    states = Prior.from_chunks(pieces(3, probabilities=big, weights=weights)).support
    assert_describes(states, values=big, weights=weights)


def test_one_pass_is_enough_to_solve(with_a_common_value, utilities):
    values, exact = with_a_common_value
    prior = Prior.from_chunks(iter(np.array_split(values, 5)))
    at = prior.states.searchsorted(0.5)
    assert prior.support.lows[at] == prior.support.highs[at] == 0.5
    assert persuade.solve(prior, utilities, 0.01).value == pytest.approx(exact, abs=1e-9)


def test_a_function_is_called_again_for_detail(coarse, big, utilities, optimum):
    exact = optimum(1).value
    prior = Prior.from_chunks(lambda: np.array_split(big, 5))
    assert persuade.solve(prior, utilities, 0.01).value == pytest.approx(exact, abs=1e-9)

    spent = iter([big])
    with pytest.warns(PersuadeWarning) as caught:
        solution = persuade.solve(Prior.from_chunks(lambda: spent), utilities, 0.01)
    assert "the data has changed" in str(caught[0].message)
    assert solution.value < exact < solution.upper_bound


@pytest.mark.parametrize("weighted", [False, True])
def test_few_distinct_scores_give_the_exact_fit(weighted, few, outcomes):
    outcomes = outcomes[: len(few)]
    scores = (few * 5000).round() - 2500
    weights = np.arange(len(few)) % 4 if weighted else None
    prior = Prior.from_chunks([{"scores": scores, "outcomes": outcomes, "weights": weights}])
    whole = Prior.from_scores(scores, outcomes, weights)
    grid = np.arange(-2600, 2600, 0.25)
    assert prior.probabilities(grid) == pytest.approx(whole.probabilities(grid), abs=1e-10)


SCORES = {
    "logits": lambda p: np.log(p / (1 - p)),
    "narrow band far from 0": lambda p: -1e9 + p,
    "band among others": lambda p: np.select([p < 0.1, p < 0.6], [p, 1e6 + p], p * 1.7e308),
}


@pytest.fixture(scope="module")
def best_fit(big, outcomes):
    """The exact fit. Every kind of score rises with these rows, so none can do better."""
    return Prior.from_scores(big, outcomes)


@pytest.mark.parametrize("kind", SCORES)
def test_many_scores_give_a_calibrated_fit_as_good_as_the_best(kind, big, outcomes, best_fit):
    scores = SCORES[kind](big)
    prior = Prior.from_chunks(pieces(9, scores=scores, outcomes=outcomes))
    fitted = prior.probabilities(scores)
    state = prior.states.searchsorted(fitted)
    counts = np.bincount(state)
    assert np.array_equal(np.bincount(state, outcomes) / counts, prior.states)
    assert np.array_equal(counts / len(big), prior.weights)
    lost = best_fit.weights @ best_fit.states**2 - prior.weights @ prior.states**2  # in Brier score
    assert -1e-15 <= lost < 1e-6


def test_a_late_crowd_inside_one_group_is_reported(coarse, few, outcomes):
    early = {"scores": few, "outcomes": outcomes[: len(few)]}
    late = {"scores": 0.3 + 1e-9 * few[:10_000], "outcomes": outcomes[:10_000]}
    with pytest.warns(PersuadeWarning, match=r"scores from 0\.[23].* to 0\.3.* hold [45]\.\d%"):
        Prior.from_chunks([early, late])


@pytest.mark.parametrize(
    ("chunks", "message"),
    [
        ([], "no rows"),
        ([[], np.empty(0)], "no rows"),
        (0.5, "must be an iterable"),
        (np.ones(3), "must be an iterable"),
        ({"scores": [1], "outcomes": [1]}, "must be an iterable"),
        ([([0.5], [1])], "is a tuple"),
        ([{"scores": [1]}], r"but has \['scores'\]"),
        ([[0.5], [0.5, 2]], r"in chunk 1: .* probabilities\[1\] is 2.0"),
        ([[0.5], {"probabilities": [1], "weights": [1]}], "in chunk 1: .* but chunk 0 has"),
        ([{"scores": [np.inf], "outcomes": [1]}], r"scores\[0\] is inf"),
        ([{"scores": [1], "outcomes": [2]}], r"outcomes\[0\] is 2.0"),
        ([{"scores": [1, 2], "outcomes": [1]}], "lengths must match"),
        ([{"probabilities": [1], "weights": [-1]}], r"weights\[0\] is -1.0"),
    ],
)
def test_bad_chunks_are_named(chunks, message):
    with pytest.raises(PersuadeError, match=message):
        Prior.from_chunks(chunks)


@pytest.mark.parametrize(("weight", "message"), [(0, "weight above 0"), (1e305, "overflows")])
def test_useless_weights_are_refused(weight, message, few):
    with pytest.raises(PersuadeError, match=message):
        Prior.from_chunks([{"probabilities": few, "weights": np.full(len(few), weight)}])

"""A parallel scan joins empty elements with each other, which a loop never does."""

import itertools

import numpy as np
import pytest
from combines import runs_in_order

import scanforge as sf

M = sf.math
inf = np.inf
LENGTH = 3000


def log_sum(a, b):
    return M.maximum(a, b) + M.log1p(M.exp(-abs(a - b)))


def soft_minimum(a, b):
    return M.minimum(a, b) - M.log1p(M.exp(-abs(a - b)))


def online_softmax(earlier, later):
    (top1, sum1), (top2, sum2) = earlier, later
    top = M.maximum(top1, top2)
    return top, sum1 * M.exp(top1 - top) + sum2 * M.exp(top2 - top)


def weighted_mean(earlier, later):
    (n1, mean1), (n2, mean2) = earlier, later
    return n1 + n2, (n1 * mean1 + n2 * mean2) / (n1 + n2)


def with_gaps(values, empty):
    """Two thirds are empty, but never the first."""
    is_empty = np.random.default_rng(1).random(len(values)) < 2 / 3
    is_empty[0] = False
    return np.where(is_empty, empty, values).astype(values.dtype)


SCORES = np.random.default_rng(0).normal(size=LENGTH)


def test_they_stay_parallel():
    assert not runs_in_order(log_sum, "float64")
    assert not runs_in_order(online_softmax, "float64 float64")
    assert not runs_in_order(weighted_mean, "float64 float64")


@pytest.mark.parametrize(("combine", "sign"), [(log_sum, 1), (soft_minimum, -1)])
def test_masked_scores(target, combine, sign):
    x = with_gaps(SCORES, -inf)
    result = target.run(sf.associative_scan, combine, sign * x, identity=0)
    np.testing.assert_allclose(sign * result, np.logaddexp.accumulate(x), 1e-12, 1e-14)


def test_masked_scores_beside_a_vector():
    x, values = with_gaps(SCORES, -inf), np.random.default_rng(2).random((LENGTH, 3))
    top, sums = sf.associative_scan(
        online_softmax, (x, values), 0, identity=(-inf, 0), core_ndim=(0, 1)
    )
    expected = np.cumsum(np.exp(x)[:, None] * values, 0)
    np.testing.assert_allclose(np.exp(top)[:, None] * sums, expected, 1e-12)


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_groups_without_samples(dtype):
    counts = with_gaps(np.arange(1, LENGTH + 1, dtype=dtype), 0)
    _, means = sf.associative_scan(weighted_mean, (counts, SCORES), identity=(0, 0))
    np.testing.assert_allclose(means, np.cumsum(counts * SCORES) / np.cumsum(counts), 1e-9)


def test_the_gradient_of_masked_scores(torch_target):
    x = with_gaps(SCORES[:200], -inf)

    def total(scores):
        pair = scores, scores.new_ones(1)
        top, sums = sf.associative_scan(online_softmax, pair, identity=(-inf, 0))
        return (top + sums.log())[-1]

    expected = np.exp(x) / np.exp(x).sum()
    np.testing.assert_allclose(torch_target.gradient(total, x), expected, 1e-10, 1e-14)


def test_a_nan_in_the_data_stays():
    x = with_gaps(SCORES, -inf)
    x[50] = np.nan
    assert (
        np.isnan(sf.associative_scan(log_sum, x, identity=0)) == (np.arange(LENGTH) >= 50)
    ).all()


def mean_by_reciprocal(earlier, later):
    (n1, mean1), (n2, mean2) = earlier, later
    return n1 + n2, (n1 * mean1 + n2 * mean2) * (1 / (n1 + n2))


def fused(earlier, later):
    (variance1, mean1), (variance2, mean2) = earlier, later
    gain = variance1 / (variance1 + variance2)
    return (1 - gain) * variance1, mean1 + gain * (mean2 - mean1)


@pytest.mark.parametrize(
    ("combine", "empty", "values"),
    [
        (weighted_mean, 0, SCORES + 1j * SCORES[::-1]),
        (mean_by_reciprocal, 0, SCORES),
        (fused, inf, SCORES),
        (lambda p, q: (p[0] + M.softplus(q[0] - p[0]), q[1]), -inf, SCORES),
    ],
    ids=["complex", "reciprocal", "variances", "softplus"],
)
def test_other_spellings_give_the_fold(combine, empty, values):
    xs = with_gaps(np.exp(SCORES), empty), values
    folded = zip(*itertools.accumulate(zip(*xs, strict=True), combine), strict=True)
    results = sf.associative_scan(combine, xs, identity=(0, 0))
    for result, expected in zip(results, folded, strict=True):
        np.testing.assert_allclose(result, expected, 1e-9)


@pytest.mark.parametrize("core", [(), (1,)])
def test_the_gradient_by_a_weight_of_zero(torch_target, core):
    scores = np.resize(SCORES, 4 * LENGTH)
    weights = with_gaps(np.exp(scores), 0)

    def last_mean(w):
        pair = w, w.new_tensor(scores).reshape(-1, *core)
        options = {"identity": (0, 0), "core_ndim": (0, len(core))}
        return sf.associative_scan(weighted_mean, pair, 0, **options)[1][-1].sum()

    expected = (scores - np.average(scores, weights=weights)) / weights.sum()
    np.testing.assert_allclose(torch_target.gradient(last_mean, weights), expected, 1e-8, 1e-14)

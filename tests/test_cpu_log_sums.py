"""The CPU's walk for logcumsumexp, on terms that keep moving the origin it measures them from."""

from math import inf, nan

import numpy as np
import pytest
from reference import assert_identical, assert_scan

import scanforge as sf

SHAPES = [(3, 2100, 1), (70, 45, 1), (2, 100, 37)]
DTYPES = ["float32", "float64"]


def restless_terms(shape, dtype):
    """Along axis 1: climbs at many speeds, from many heights, with ties on the origins' grid."""
    rng = np.random.default_rng(0)
    lines = (shape[0], 1, shape[2])
    unit = np.finfo(dtype).maxexp / 4
    speed = unit * 2.0 ** rng.integers(-7, 2, lines)
    x = (speed * rng.normal(0.5, 2, shape)).cumsum(1) - speed * shape[1] * rng.random(lines) / 2
    x = np.where(rng.random(shape) < 0.1, np.round(x / unit) * unit, x)
    x[rng.random(shape) < 0.1] = -inf
    return x.astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_restless_terms_are_within_the_bound_at_any_height(shape, dtype):
    x, digits = restless_terms(shape, dtype), np.finfo(dtype).nmant
    for height in 0, *(sign * 2.0 ** (digits + i) for i in range(-3, 12) for sign in (1, -1)):
        assert_scan("logcumsumexp", sf.logcumsumexp(x + height, 1), x + height, 1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_special_terms_at_every_step(shape, dtype):
    big = np.finfo(dtype).max
    for place in range(35):
        x = restless_terms(shape, dtype)
        x[:, place] = np.resize([nan, inf, big, -big], (shape[0], shape[2]))
        x[:, place + 3] = np.resize([inf, inf, big, inf, nan], (shape[0], shape[2]))
        x[:, : place // 2] = -inf
        assert_scan("logcumsumexp", sf.logcumsumexp(x, 1), x, 1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("length", [70, 600])
def test_a_tiny_term_is_kept_wherever_it_lies(length, dtype):
    tiny = np.linspace(np.log(np.finfo(dtype).smallest_normal) + 1, -40, length).astype(dtype)
    for distance in 1, 31, length - 33, length - 1:
        x = np.full((length, length), -1e4, dtype)
        np.fill_diagonal(x, 0)
        x[np.arange(length), np.arange(length) - distance] = tiny
        error = sf.logcumsumexp(x, 1)[:, -1] / np.exp(tiny.astype(np.longdouble)) - 1
        assert abs(error).max() < 8 * np.finfo(dtype).eps


@pytest.mark.parametrize("shape", SHAPES)
def test_bits_do_not_depend_on_other_lines(shape):
    x = restless_terms(shape, "float32")
    y, final = sf.logcumsumexp(x, 1, return_final=True)
    assert_identical(final, y[:, -1])
    for line in range(len(x)):
        assert_identical(sf.logcumsumexp(x[line], 0, return_final=True)[0], y[line])
    x[..., 1:] = 0
    assert_identical(sf.logcumsumexp(x, 1)[..., 0], y[..., 0])


@pytest.mark.parametrize("shape", [(1, 300_001, 1), (1, 9001, 70)])
def test_bits_do_not_depend_on_threads(shape, set_threads):
    x, results = restless_terms(shape, "float32"), set()
    for threads in 1, 2, 7:
        set_threads(threads)
        results.add(sf.logcumsumexp(x, 1).tobytes())
    assert len(results) == 1

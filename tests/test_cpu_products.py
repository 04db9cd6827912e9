"""The CPU's shortcut for products, on gates that keep leaving and entering its range."""

import numpy as np
import pytest

import scanforge as sf

SHAPES = [(3, 2100, 1), (70, 45, 1), (2, 700, 3), (2, 100, 37)]
DTYPES = ["float32", "float64", "complex64"]


def swinging_gates(shape, dtype, rate):
    """Powers of two along axis 1. Every run of them has a product that fits."""
    rng = np.random.default_rng(0)
    reach = np.finfo(dtype).maxexp * 3 // 8
    levels = rng.integers(-reach, reach, shape) * (rng.random(shape) < rate)
    units = [1, -1, 1j] if np.dtype(dtype).kind == "c" else [1, -1]
    return (2.0 ** np.diff(levels, axis=1, prepend=0) * rng.choice(units, shape)).astype(dtype)


def rough_operands(shape, dtype):
    """Every step rounds, and a few gates are 0."""
    rng = np.random.default_rng(1)
    a = swinging_gates(shape, dtype, 0.03) * rng.uniform(0.9, 1.1, shape).astype(dtype)
    a[rng.random(shape) < 0.002] = 0
    return a, rng.standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_swinging_products_are_exact(shape, dtype):
    for rate in 0.01, 0.2, 1:
        a = swinging_gates(shape, dtype, rate)
        expected, b = np.cumprod(a, 1), np.zeros_like(a)
        b[:, 0] = a[:, 0]
        assert np.array_equal(sf.linear_recurrence(a, b, 1), expected)
        assert np.array_equal(sf.cumprod(a, 1, out=a), expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_huge_carry_recovers_from_a_tiny_run(shape):
    for place in range(33, 41):
        a = np.ones(shape, np.float32)
        a[:, 0], a[:, place - 4 : place + 2] = 2.0**120, 2.0**-15
        a[:, place : place + 2] = np.array([2.0**-110, 2.0**100])[:, None]
        assert np.array_equal(sf.cumprod(a, 1), np.cumprod(a, 1))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_bits_do_not_depend_on_other_lines_of_the_batch(shape, dtype):
    a, b = rough_operands(shape, dtype)
    h, final = sf.linear_recurrence(a, b, 1, return_final=True)
    assert final.tobytes() == h[:, -1].tobytes()
    for line in range(len(a)):
        assert sf.linear_recurrence(a[line], b[line], 0).tobytes() == h[line].tobytes()


@pytest.mark.parametrize("shape", [(1, 500_001, 1), (1, 100_001, 3), (1, 9001, 70), (1, 99, 4100)])
def test_bits_do_not_depend_on_threads(shape, set_threads):
    a, b = rough_operands(shape, "float32")
    results = set()
    for threads in 1, 2, 7:
        set_threads(threads)
        products = sf.cumprod(np.where(a == 0, 1, a), 1)
        results.add(sf.linear_recurrence(a, b, 1).tobytes() + products.tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_columns_leave_the_range_of_a_plain_carry_at_different_rows(dtype):
    # Each column wanders away from 1 at its own pace, the last ones far beyond any float, and back.
    away = np.random.default_rng(0).random((2000, 70)) < np.geomspace(0.002, 1, 70)
    away = away * np.where(np.arange(70) % 2, 1, -1)
    powers = np.concatenate([away, -away])
    with np.errstate(over="ignore", under="ignore"):
        expected = np.ldexp(1.0, np.cumsum(powers, axis=0)).astype(dtype)
    result = sf.cumprod(np.ldexp(1.0, powers).astype(dtype), axis=0)
    np.testing.assert_array_equal(result, expected)

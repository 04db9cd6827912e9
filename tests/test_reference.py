"""The yardstick itself, against exact arithmetic: it accepts right results and no wrong ones."""

import itertools
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import reference
from reference import assert_identical, assert_scan, sample


def mpmath_logcumsumexp(x):
    with mpmath.workprec(120):
        totals = itertools.accumulate(mpmath.exp(value) for value in x.tolist())
        return np.array([type(x.item(0))(mpmath.log(total)) for total in totals])


@pytest.mark.parametrize("length", [1, 256, 257, 1000, 70_001])
def test_the_blocked_loop_equals_python_integers(length):
    x = sample(length, "int64")
    exact = [total % 2**64 for total in itertools.accumulate(x.tolist())]
    assert reference.running_sum(x).view(np.uint64).tolist() == exact


@pytest.mark.parametrize(
    ("dtype", "error"), [("float16", 2.0**-8), ("float32", 2.0**-21), ("float64", 2.0**-39)]
)
def test_the_cumsum_bound_separates_exact_sums_from_sums_just_beyond_it(dtype, error):
    x = np.abs(sample(600, dtype))
    exact = np.array([float(total) for total in itertools.accumulate(map(Fraction, x.tolist()))])
    assert_scan("cumsum", exact.astype(dtype), x)
    exact[300] *= 1 + error
    with pytest.raises(AssertionError, match="1 of 600"):
        assert_scan("cumsum", exact.astype(dtype), x)


@pytest.mark.parametrize(
    ("dtype", "error"),
    [("float64", 1e-12), ("float64", np.nan), ("complex128", 1e-11j), ("complex128", 4j * np.pi)],
)
def test_the_logcumsumexp_bound_separates_mpmath_from_a_small_error(dtype, error):
    x = sample(600, dtype)
    x = x.real + 0.3j * x.imag if dtype == "complex128" else 30 * x
    exact = mpmath_logcumsumexp(x)
    assert_scan("logcumsumexp", exact, x)
    exact[300] += error
    with pytest.raises(AssertionError, match="1 of 600"):
        assert_scan("logcumsumexp", exact, x)


@pytest.mark.parametrize("wrong", [np.nan, -np.inf, 1e38])
def test_an_infinite_bound_excuses_nothing(wrong):
    x = np.array([1, np.inf], "float32")
    for scan in reference.SCANS:
        with pytest.raises(AssertionError, match="1 of 2"):
            assert_scan(scan, np.array([1, wrong], "float32"), x)


def test_the_number_line_look_up_equals_numpy_in_float16():
    x = reference.every_value("float16")
    for toward in np.array([-np.inf, 0.5, np.inf], "float16"):
        with np.errstate(all="ignore"):
            assert_identical(reference.nextafter(x, toward), np.nextafter(x, toward))


def test_identical_tells_the_zeros_apart():
    with pytest.raises(AssertionError):
        assert_identical(np.array([0.0]), np.array([-0.0]))

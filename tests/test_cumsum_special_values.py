"""Infinities, NaN, overflow and subnormals in a running sum."""

from math import inf, nan

import ml_dtypes
import numpy as np
import pytest
from reference import FLOAT16, assert_identical, every_value, quietly
from targets import emulated

import scanforge as sf

ROUTES = [
    ("float16", "row"),
    emulated("bfloat16", "column"),
    emulated("float32", "reversed row"),
    ("float64", "row"),
    ("float32", "spread row"),
    ("float64", "spread column"),
]


@pytest.mark.parametrize(("dtype", "arrangement"), ROUTES)
@pytest.mark.parametrize(
    ("line", "expected"),
    [
        pytest.param([1, inf, -5, inf], [1, inf, inf, inf], id="inf stays"),
        pytest.param([1, -inf, 2, inf, 3], [1, -inf, -inf, nan, nan], id="opposite infs are NaN"),
        pytest.param([1, inf, nan, inf, 2], [1, inf, nan, nan, nan], id="NaN stays"),
    ],
)
def test_non_finite_input(kernel_target, line, expected, dtype, arrangement):
    result = kernel_target.scan_line("cumsum", np.array(line, dtype), arrangement)
    assert_identical(result, np.array(expected, dtype))


def test_two_distant_infs_give_no_nan(kernel_target):
    result = kernel_target.run(sf.cumsum, np.array([1, inf, *[1] * 9000, inf]))
    assert result.tolist() == [1] + [inf] * 9002


@pytest.mark.parametrize(
    ("dtype", "arrangement"),
    [
        emulated("float16", "row"),
        ("float16", "spread column"),
        ("float32", "spread row"),
        ("float32", "column"),
    ],
)
def test_an_output_that_overflows_is_inf_and_later_ones_recover(kernel_target, dtype, arrangement):
    big = np.finfo(dtype).max
    result = kernel_target.scan_line("cumsum", np.array([big, big, -big, -big], dtype), arrangement)
    assert result.tolist() == [big, inf, big, 0]


@pytest.mark.parametrize(("dtype", "arrangement"), ROUTES)
def test_subnormals_are_not_flushed(kernel_target, dtype, arrangement):
    tiny = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    result = kernel_target.scan_line("cumsum", np.array([3 * tiny] * 3, dtype), arrangement)
    assert_identical(result, np.array([3 * tiny, 6 * tiny, 9 * tiny], dtype))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_the_parts_of_a_complex_sum_do_not_mix(kernel_target, dtype):
    line = np.array([1 + 1j, complex(inf, 1), complex(nan, 1), 1 + 1j], dtype)
    expected = np.array([1 + 1j, complex(inf, 2), complex(nan, 3), complex(nan, 4)], dtype)
    assert_identical(kernel_target.scan_line("cumsum", line, "row"), expected)


@pytest.mark.parametrize("dtype", FLOAT16)
@quietly
def test_every_16_bit_value_is_its_own_sum(kernel_target, dtype):
    x = every_value(dtype)[None]
    result = kernel_target.run(sf.cumsum, x, 0)
    np.testing.assert_array_equal(result.astype("float32"), x.astype("float32"))


def test_a_float32_sum_of_positive_terms_dips_by_one_ulp_at_most(kernel_target):
    x = np.exp(np.random.default_rng(0).uniform(-30, 0, 2**20)).astype("float32")
    result = kernel_target.run(sf.cumsum, x)
    assert np.diff(result.view("int32")).min() >= -1


def test_errstate_has_no_effect():
    x = np.array([6e4, 6e4, inf, -inf], "float16")
    with np.errstate(all="raise"):
        result = sf.cumsum(x, initial=1e-300)
    assert_identical(result, np.array([6e4, inf, inf, nan], "float16"))

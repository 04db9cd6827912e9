"""`cumprod`: its types and special values."""

import itertools
import operator
from math import inf, nan

import numpy as np
import pytest
from inputs import exact_operands_for, operands_for
from reference import INEXACT, INTEGERS, assert_equal, assert_identical
from targets import LONG, ROUTES, ROWS, cpu_only, emulated

import scanforge as sf


@pytest.mark.parametrize("route", ["rows", emulated("columns"), "long rows", "long columns"])
def test_powers_of_two_come_out_exactly(kernel_target, route):
    shape, axis = ROUTES[route]
    kernel_target.check("cumprod", *exact_operands_for("cumprod", shape), axis=axis, exactly=True)


@pytest.mark.parametrize(
    "dtype", [t if t in ("bfloat16", "float32", "complex64") else cpu_only(t) for t in INEXACT]
)
def test_a_float_keeps_its_type(target, dtype):
    target.check("cumprod", *operands_for("cumprod", ROWS, dtype), axis=1)


@pytest.mark.parametrize("dtype", [t if t == "int8" else cpu_only(t) for t in ("bool", *INTEGERS)])
def test_an_integer_widens_as_in_its_library_and_then_wraps(target, dtype):
    (x,) = operands_for("cumprod", ROWS, dtype)
    result = target.run(sf.cumprod, x, 1)
    is_unsigned = target.follows_numpy and dtype.startswith("u")
    assert result.dtype == ("uint64" if is_unsigned else "int64")
    products = itertools.accumulate(x[1].tolist(), operator.mul)
    assert result[1].view("uint64").tolist() == [product % 2**64 for product in products]


@pytest.mark.parametrize("dtype", [cpu_only("bool"), "uint8", cpu_only("int32")])
def test_a_long_product_in_a_narrow_type(kernel_target, dtype):
    kernel_target.check("cumprod", *operands_for("cumprod", LONG, dtype), dtype=dtype)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("dtype", "expected"), [("int32", [2, 6, 0, 0]), ("bool", [True, True, True, False])]
)
def test_the_cast_comes_before_the_product(target, dtype, expected):
    x = np.array([2.5, 3.5, 0.5, 0], "float32")
    assert_identical(target.run(sf.cumprod, x, dtype=dtype), np.array(expected, dtype))


@pytest.mark.cpu_only
def test_a_16_bit_output_that_is_too_large_does_not_spoil_later_ones(target):
    x = np.array([512, 512, 2**-10], "float16")
    assert target.run(sf.cumprod, x).tolist() == [512, inf, 256]


SPECIAL = {
    "zero times inf": ([0, inf, 1], [0, nan, nan]),
    "inf times zero": ([2, inf, 0, 1], [2, inf, nan, nan]),
    "inf changes sign": ([inf, -2, -0.5], [inf, -inf, inf]),
    "NaN outlasts zero": ([2, nan, 0], [2, nan, nan]),
    "zero changes sign": ([-0.0, 2, -3, -1], [-0.0, -0.0, 0, -0.0]),
    "subnormals": ([2.0**-140, 0.5, 4], [2.0**-140, 2.0**-141, 2.0**-139]),
}


@pytest.mark.parametrize("arrangement", ["row", "column", "spread row", "spread column"])
@pytest.mark.parametrize("case", SPECIAL)
def test_special_values(kernel_target, case, arrangement):
    x, expected = np.array(SPECIAL[case], "float32")
    assert_identical(kernel_target.scan_line("cumprod", x, arrangement), expected)


def test_nine_thousand_huge_factors_after_a_zero(kernel_target):
    x = np.array([0] + [1e30] * 9000, "float32")
    assert_equal(kernel_target.run(sf.cumprod, x), np.zeros(9001))

"""Every element type of the scans, the result's type, and `dtype`."""

import numpy as np
import pytest
import torch
from reference import (
    FLOAT16,
    INEXACT,
    INTEGERS,
    SCANS,
    assert_identical,
    every_value,
    quietly,
    sample,
)
from targets import COLUMNS, LENGTH, LONG, ROWS, emulated

import scanforge as sf


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("dtype", INEXACT)
def test_floats_keep_their_type_along_rows(target, scan, dtype):
    target.check_scan(scan, sample(ROWS, dtype), 1)


@pytest.mark.parametrize(
    ("scan", "dtype"),
    [
        emulated("cumsum", "bfloat16"),
        ("cumsum", "float32"),
        ("cumsum", "float64"),
        emulated("cumsum", "complex128"),
        emulated("logcumsumexp", "float16"),
        ("logcumsumexp", "float32"),
        ("logcumsumexp", "float64"),
        emulated("logcumsumexp", "complex64"),
    ],
)
def test_floats_keep_their_type_along_columns(target, scan, dtype):
    target.check_scan(scan, sample(COLUMNS, dtype), 0)


@pytest.mark.parametrize(
    "dtype", [emulated("bool"), emulated("int8"), *INTEGERS[1:-1], emulated("uint64")]
)
def test_integer_sums_widen_as_in_their_library_and_wrap(target, dtype):
    result = target.check_scan("cumsum", sample(ROWS, dtype), 1)
    stays_unsigned = target.follows_numpy and dtype.startswith("uint")
    assert result.dtype == ("uint64" if stays_unsigned else "int64")


def test_bytes_do_not_wrap(target):
    assert target.run(sf.cumsum, np.array([200, 100, 250], "uint8")).tolist() == [200, 300, 550]


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"),
    [
        emulated("int8", ROWS, 1),
        ("uint16", COLUMNS, 0),
        ("uint8", (LONG,), 0),
        ("int32", (LONG, 5), 0),
        ("int64", (LONG,), 0),
    ],
)
def test_integer_sums_wrap_in_the_type_asked_for(kernel_target, dtype, shape, axis):
    kernel_target.check_scan("cumsum", sample(shape, dtype), axis, dtype=dtype)


@pytest.mark.parametrize("length", [emulated(LENGTH), LONG])
def test_a_bool_sum_is_or(kernel_target, length):
    x = np.arange(length) >= length // 2
    x[-3:] = False
    result = kernel_target.run(sf.cumsum, x, dtype="bool")
    assert_identical(result, np.arange(length) >= length // 2)


def test_any_nonzero_byte_is_one_true(target):
    x = np.array([0, 2, 255, 1], "uint8").view("bool")
    result = sf.cumsum(target.array(x))
    assert target.numpy(result).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("dtype", ["uint8", "int64"])
def test_logcumsumexp_of_integers_is_in_the_default_float(target, dtype):
    result = target.check_scan("logcumsumexp", sample(ROWS, dtype) % 20, 1)
    assert result.dtype == ("float64" if target.follows_numpy else "float32")


def test_logcumsumexp_of_integers_follows_a_changed_default_float():
    x = torch.arange(LENGTH)
    assert sf.logcumsumexp(x).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert sf.logcumsumexp(x).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("scan", "source", "dtype"),
    [
        ("cumsum", "float32", "float64"),
        ("cumsum", "float64", "float32"),
        ("cumsum", "float16", "bfloat16"),
        ("cumsum", "bfloat16", "float32"),
        ("cumsum", "int64", "float32"),
        emulated("cumsum", "uint64", "float64"),
        ("cumsum", "int32", "int8"),
        ("cumsum", "int8", "uint32"),
        ("cumsum", "bool", "float16"),
        ("cumsum", "int16", "complex128"),
        ("cumsum", "complex128", "complex64"),
        ("logcumsumexp", "float64", "float16"),
        emulated("logcumsumexp", "bfloat16", "float64"),
        ("logcumsumexp", "float32", "complex64"),
    ],
)
def test_dtype_casts_the_input_and_is_the_type_of_the_result(kernel_target, scan, source, dtype):
    kernel_target.check_scan(scan, sample(ROWS, source), 1, dtype=dtype)


@pytest.mark.emulated
def test_the_cast_to_integers_truncates_before_the_sum(target):
    result = target.run(sf.cumsum, np.array([0.75, 0.75, 1.75, -1.75]), dtype="int32")
    assert_identical(result, np.array([0, 0, 1, 0], "int32"))


def test_the_cast_to_a_narrower_float_rounds_before_the_sum(target):
    result = target.run(sf.cumsum, np.array([1 + 2.0**-30, -1]), dtype="float32")
    assert result.tolist() == [1, 0]


def test_the_cast_to_bool_asks_whether_an_element_is_zero(kernel_target):
    x = np.array([0, -0.0, 0.25, -0.25], "float32")
    assert kernel_target.run(sf.cumsum, x, dtype="bool").tolist() == [False, False, True, True]


@pytest.mark.parametrize("dtype", FLOAT16)
@quietly
def test_the_cast_to_16_bits_rounds_to_nearest_even_everywhere(kernel_target, dtype):
    values = np.unique(every_value(dtype).astype("float64"))
    values = values[np.isfinite(values)]
    beyond = 2 * values[-1] - values[-2]
    values = np.concatenate([[-beyond], values, [beyond]])
    ties = ((values[1:] + values[:-1]) / 2).astype("float32")
    x = np.concatenate([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    result = kernel_target.run(sf.cumsum, x[None], 0, dtype=dtype)
    np.testing.assert_array_equal(result[0].astype("float32"), x.astype(dtype).astype("float32"))


def test_dtype_may_be_the_librarys_own_object(target):
    result = target.run(sf.cumsum, sample(ROWS), 1, dtype=target.dtype("float64"))
    assert result.dtype == "float64"


def test_dtype_may_be_a_numpy_scalar_type():
    assert sf.cumsum(sample(ROWS), 1, dtype=np.float64).dtype == "float64"


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        ([1, 2, 3], np.array([1, 3, 6])),
        ([[0.5, 1], [2, 4]], np.array([0.5, 1.5, 3.5, 7.5])),
        ((1j, 2), np.array([1j, 2 + 1j])),
        (2.5, np.array([2.5])),
        (np.float32(2.5), np.array([2.5], "float32")),
    ],
    ids=["list", "nested list", "tuple", "float", "numpy scalar"],
)
def test_python_values_count_as_numpy(x, expected):
    assert_identical(sf.cumsum(x), expected)


def test_integers_follow_a_change_of_the_default_float():
    x, before = torch.tensor([1, 2]), torch.get_default_dtype()
    try:
        for dtype in (torch.float32, torch.float64):
            torch.set_default_dtype(dtype)
            assert sf.linear_recurrence(x, x).dtype == sf.logcumsumexp(x).dtype == dtype
    finally:
        torch.set_default_dtype(before)


def test_a_list_of_ids_beyond_int64_goes_with_a_tensor():
    ids = [2**63, 2**63, 2**63 + 1]
    assert sf.cumsum(torch.ones(3), segments=ids).tolist() == [1, 2, 1]

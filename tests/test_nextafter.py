"""`nextafter`, bit for bit."""

from math import inf, nan

import ml_dtypes
import numpy as np
import pytest
import reference
from reference import (
    FLOAT8,
    FLOAT16,
    FLOATS,
    assert_identical,
    edge_values,
    every_value,
    from_bits,
    quietly,
    sample,
    telling_pairs,
)
from targets import LENGTH, ROWS, describe, emulated

import scanforge as sf


@pytest.mark.parametrize("dtype", FLOAT8 + FLOATS)
def test_one_step(target, dtype):
    x, toward = telling_pairs(dtype)
    assert_identical(target.run(sf.nextafter, x, toward), reference.nextafter(x, toward))


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", FLOAT8)
def test_every_pair_of_float8_values(kernel_target, dtype):
    x, toward = (array.reshape(-1) for array in np.meshgrid(*[every_value(dtype)] * 2))
    assert_identical(kernel_target.run(sf.nextafter, x, toward), reference.nextafter(x, toward))


@pytest.mark.emulated
@pytest.mark.parametrize("part", [slice(-1), slice(1, None), slice(3)], ids=str)
def test_float8_arrays_that_end_within_a_word(kernel_target, part):
    x, one = every_value("float8_e5m2")[part], np.ones((), "float8_e5m2")
    assert_identical(kernel_target.run(sf.nextafter, x, 1), reference.nextafter(x, one))
    assert_identical(kernel_target.run(sf.nextafter, 1, x), reference.nextafter(one, x))


@pytest.mark.parametrize("dtype", FLOAT8 + FLOATS)
def test_steps_equals_that_many_calls(kernel_target, dtype):
    x, toward = telling_pairs(dtype)
    expected = reference.nextafter(x, toward)
    for steps in (2, 3, 4):
        expected = reference.nextafter(expected, toward)
        assert_identical(kernel_target.run(sf.nextafter, x, toward, steps=steps), expected)


@pytest.mark.parametrize(
    "dtype",
    [*map(emulated, ["float8_e4m3fn", "float8_e5m2fnuz", "bfloat16", "float64"]), "float32"],
)
@pytest.mark.parametrize("steps", [0, 1, 200])
def test_steps_between_edge_values(kernel_target, dtype, steps):
    x, toward = (array.reshape(-1) for array in np.meshgrid(*[edge_values(dtype)] * 2))
    result = kernel_target.run(sf.nextafter, x, toward, steps=steps)
    assert_identical(result, reference.nextafter(x, toward, steps))


@pytest.mark.parametrize(
    ("dtype", "steps"),
    [
        ("float8_e5m2", 256),
        ("float16", 2**16),
        ("float32", 2**32),
        ("float64", 2**64),
        ("float16", 10**30),
    ],
)
@quietly
def test_more_steps_than_the_type_has_values_arrive(kernel_target, dtype, steps):
    x, toward = telling_pairs(dtype)
    expected = np.where(x != x, x, toward)
    assert_identical(kernel_target.run(sf.nextafter, x, toward, steps=steps), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_steps_can_cross_the_whole_number_line(kernel_target, dtype):
    largest = np.full(16, ml_dtypes.finfo(dtype).max, dtype)
    steps = 2 * int(largest.view(f"uint{8 * largest.itemsize}")[0])
    toward = np.full(16, inf, dtype)
    assert_identical(kernel_target.run(sf.nextafter, -largest, toward, steps=steps), largest)


@pytest.mark.emulated
def test_known_bfloat16_values(target):
    x, toward, expected = np.array(
        [
            (0, 1, 9.183549615799121e-41),
            (1, 2, 1.0078125),
            (1, 0, 0.99609375),
            (20, 3000, 20.125),
            (3000, -20, 2992),
            (65536, inf, 66048),
            (inf, 0, 3.3895313892515355e38),
        ]
    ).T
    result = target.run(sf.nextafter, x.astype("bfloat16"), toward.astype("bfloat16"))
    assert result.astype("float64").tolist() == expected.tolist()


@pytest.mark.emulated
def test_subnormals_are_not_flushed(target):
    result = target.run(sf.nextafter, from_bits([0x8000, 0x0003, 0x0080], "bfloat16"), -1)
    assert_identical(result, from_bits([0x8001, 0x0002, 0x007F], "bfloat16"))


@pytest.mark.emulated
def test_equal_zeros_return_toward(target):
    toward = np.array([-0.0, -0.0, 0.0], "float16")
    assert_identical(
        target.run(sf.nextafter, np.array([0.0, -0.0, -0.0], "float16"), toward), toward
    )


@pytest.mark.parametrize("dtype", ["float8_e5m2", *FLOAT16, "float32"])
@pytest.mark.parametrize("scalar", [0.1, -0.0, 3, 1e-50, 1e50, -inf, nan])
@quietly
def test_a_python_scalar_takes_the_type_of_the_array(target, dtype, scalar):
    rounded = np.array(float(scalar)).astype(dtype)
    x = np.append(edge_values(dtype), rounded)
    assert_identical(target.run(sf.nextafter, x, scalar), reference.nextafter(x, rounded))


def test_x_may_be_the_scalar(target):
    toward = np.array([0, 0.1, 1], "float32")
    assert_identical(target.run(sf.nextafter, 0.1, toward), np.nextafter(np.float32(0.1), toward))


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2fnuz"])
@pytest.mark.parametrize("scalar", [inf, -inf, 1e6, -(10**6)])
def test_a_python_scalar_saturates_in_a_type_without_inf(target, dtype, scalar):
    x = every_value(dtype)
    limit = np.array(np.copysign(float(ml_dtypes.finfo(dtype).max), scalar), dtype)
    assert_identical(target.run(sf.nextafter, x, scalar), reference.nextafter(x, limit))


def test_python_values_alone_count_as_numpy():
    assert_identical(sf.nextafter(1.0, 2), np.array(1 + 2.0**-52))
    assert_identical(sf.nextafter([0.0, 1.0], -1.0), np.array([-5e-324, 1 - 2.0**-53]))


def test_a_list_adopts_the_library_and_device_of_the_array(target):
    result = target.run(sf.nextafter, np.ones(2), [0.0, 2.0])
    assert_identical(result, np.array([1 - 2.0**-53, 1 + 2.0**-52]))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("x", "toward", "in_numpy", "in_torch"),
    [
        (sample(LENGTH, "float16"), sample(LENGTH, seed=1), "float32", "float32"),
        (sample(LENGTH, "float64"), sample(LENGTH, "bfloat16"), "float64", "float64"),
        (sample(LENGTH), sample(LENGTH, "int32"), "float64", "float32"),
        (sample(LENGTH), sample((), "float64"), "float64", "float32"),
    ],
    ids=["float16 and float32", "float64 and bfloat16", "float32 and int32", "a 0-d float64"],
)
def test_two_arrays_promote_as_in_their_library(target, x, toward, in_numpy, in_torch):
    dtype = target.promoted(x.dtype, toward.dtype, in_numpy, in_torch)
    expected = reference.nextafter(x.astype(dtype), toward.astype(dtype))
    assert_identical(target.run(sf.nextafter, x, toward), expected)


@pytest.mark.parametrize(
    ("x_shape", "toward_shape"),
    [emulated((3, 1), (LENGTH,)), (ROWS, ()), ((), ()), ((2, 1, 5), (3, 1)), ((0, 1), (4,))],
    ids=describe,
)
def test_broadcasting(target, x_shape, toward_shape):
    x, toward = sample(x_shape), sample(toward_shape, seed=1)
    assert_identical(target.run(sf.nextafter, x, toward), reference.nextafter(x, toward))


def test_no_steps_still_broadcast_into_a_new_array():
    x = sample(LENGTH)
    result = sf.nextafter(x, sample(ROWS), steps=0)
    assert_identical(result, np.broadcast_to(x, ROWS))
    assert not np.shares_memory(result, x)


def test_errstate_has_no_effect():
    x = np.array([0, 65504], "float16")
    with np.errstate(all="raise"):
        assert sf.nextafter(x, 1e10).tolist() == [2.0**-24, inf]

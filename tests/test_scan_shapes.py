"""Axes, lengths, and arrays that are empty, 0-d or of high rank."""

import numpy as np
import pytest
from inputs import operands_for
from reference import EXTREMES, FAMILY, SCANS, assert_identical, assert_scan, sample
from targets import LENGTH, ROWS, describe

import scanforge as sf


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3, None, np.int64(1)])
def test_any_axis_or_none(target, scan, axis):
    target.check_scan(scan, sample((4, 5, 3)), axis)


@pytest.mark.parametrize("scan", SCANS)
def test_dim_is_another_name_for_axis(target, scan):
    x = sample(ROWS)
    assert_scan(scan, target.run(getattr(sf, scan), x, dim=-1), x, 1)
    assert_scan(scan, target.run(getattr(sf, scan), x, axis=-1), x, 1)


@pytest.mark.parametrize("power", range(1, 19))
def test_rows_of_lengths_around_a_power_of_two(kernel_target, power):
    for length in (2**power - 1, 2**power, 2**power + 1):
        kernel_target.check_scan("cumsum", sample((3, length), "int64"), 1)


@pytest.mark.parametrize("power", [3, 6, 9, 12, 15])
def test_reversed_rows_of_lengths_around_a_power_of_two(kernel_target, power):
    for length in (2**power - 1, 2**power + 1):
        kernel_target.check_scan("logcumsumexp", sample((3, length)), 1, reverse=True)


@pytest.mark.parametrize("power", [2, 6, 10, 14])
@pytest.mark.parametrize("width", [3, 33])
def test_columns_of_lengths_around_a_power_of_two(kernel_target, power, width):
    for length in (2**power - 1, 2**power, 2**power + 1):
        kernel_target.check_scan("cumsum", sample((2, length, width), "int64"), 1)


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 70_001), 0), ((70_001, 3), 1), ((70_001, 3, 2), 1)], ids=describe
)
def test_more_lines_than_fit_one_dimension_of_a_launch_grid(kernel_target, shape, axis):
    result = kernel_target.run(sf.cumsum, np.ones(shape), axis)
    assert (np.moveaxis(result, axis, -1) == [1, 2, 3]).all()


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1, LENGTH, 1), 1), ((1, LENGTH, 1), 0), ((LENGTH, 1), 1), ((1, 1), 0)],
    ids=describe,
)
def test_dimensions_of_size_one(target, shape, axis):
    target.check_scan("cumsum", sample(shape), axis)


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((0,), 0), ((3, 0), 1), ((3, 0), 0), ((2, 0, 3), None), ((0, 0), 1)],
    ids=describe,
)
def test_an_empty_array_gives_an_empty_result(target, scan, shape, axis):
    result = target.run(getattr(sf, scan), sample(shape), axis)
    assert_identical(result, np.empty((0,) if axis is None else shape, "float32"))


@pytest.mark.emulated
@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("initial", [None, sample(3)], ids=["identity", "initial"])
def test_an_empty_line_returns_its_starting_value(target, scan, initial):
    options = {"initial": initial, "include_initial": True, "return_final": True}
    target.check_scan(scan, sample((3, 0)), 1, **options)


def test_no_lines_give_no_final_values(target):
    values, final = target.run(
        sf.cumsum, sample((0, 4)), 1, include_initial=True, return_final=True
    )
    assert (values.shape, final.shape) == ((0, 5), (0,))


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("axis", [0, -1, None])
def test_a_0d_array_is_a_line_of_one_in_the_shape_that_its_library_gives(target, scan, axis):
    result = target.run(getattr(sf, scan), np.array(-2.5, "float32"), axis)
    assert_identical(result, np.full(target.scanned_scalar_shape(axis), -2.5, "float32"))


@pytest.mark.cpu_only
def test_a_0d_array_takes_the_options(target):
    values, final = target.run(
        sf.cumsum, np.array(2, "float32"), 0, initial=1.0, include_initial=True, return_final=True
    )
    assert (values.tolist(), final.tolist()) == ([1, 3], 3)


@pytest.mark.parametrize("scan", FAMILY)
@pytest.mark.parametrize(("shape", "axis"), [((0,), 0), ((3, 0), 0)], ids=describe)
def test_an_empty_array_with_a_mask_and_segments(target, scan, shape, axis):
    options = {"where": np.ones(shape, bool), "segments": np.zeros(shape[axis], "int64")}
    target.check(scan, *operands_for(scan, shape), axis=axis, **options)


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", ["cumprod", "cummin", "linear_recurrence"])
def test_an_empty_line_of_any_scan_ends_at_the_identity(target, scan):
    options = {"return_indices": True} if scan in EXTREMES else {}
    options |= {"axis": 1, "include_initial": True, "return_final": True}
    target.check(scan, *operands_for(scan, (3, 0)), **options)


@pytest.mark.cpu_only
def test_0d_arrays_in_the_rest_of_the_family(target):
    x, shape = np.array(-2.5, "float32"), target.scanned_scalar_shape(0)
    values, indices = target.run(sf.cummax, x, 0, return_indices=True)
    assert_identical(values, np.full(shape, x))
    assert_identical(indices, np.zeros(shape, "int64"))
    shape = target.scanned_scalar_shape()
    assert_identical(target.run(sf.cumprod, x, where=False), np.ones(shape, "float32"))
    result = target.run(sf.linear_recurrence, x, x, initial=2, offsets=[0, 1])
    assert_identical(result, np.full(shape, -7.5, "float32"))

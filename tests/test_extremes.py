"""`cummax` and `cummin`, and the indices that they return."""

from itertools import cycle
from math import inf, nan

import numpy as np
import pytest
from inputs import operands_for, whole_numbers
from reference import EXTREMES, FLOATS, INTEGERS, assert_equal, assert_identical, sample
from targets import ROUTES, ROWS, cpu_only, describe, emulated

import scanforge as sf

REALS = ("bool", *INTEGERS, *FLOATS)
ON_CUDA = ("bool", "int8", "uint64", "bfloat16", "float64")


@pytest.mark.parametrize(
    ("scan", "dtype"),
    [case if case[1] in ON_CUDA else cpu_only(*case) for case in zip(cycle(EXTREMES), REALS)],
)
def test_every_type_is_kept_and_starts_from_its_furthest_value(target, scan, dtype):
    options = {"include_initial": True, "return_indices": True, "return_final": True}
    target.check(scan, *operands_for(scan, ROWS, dtype), axis=1, **options)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("scan", "x", "dtype"),
    [
        ("cummax", [2**63 - 2, 2**63 - 1, -(2**63)], "int64"),
        ("cummax", [2**63 - 1, 2**63, 1], "uint64"),
        ("cummin", [2**-148, 2**-149, 2**-147], "float32"),
    ],
)
def test_neighbouring_values_are_told_apart(target, scan, x, dtype):
    assert target.run(getattr(sf, scan), np.array(x, dtype)).tolist() == [x[0], x[1], x[1]]


@pytest.mark.cpu_only
def test_the_cast_comes_before_the_comparison(target):
    x = np.array([1.75, 1.25, 0.5], "float32")
    values, indices = target.run(sf.cummax, x, dtype="int32", return_indices=True)
    assert (values.dtype, values.tolist(), indices.tolist()) == ("int32", [1, 1, 1], [0, 1, 1])


def patterns(shape, axis):
    """Data for cummax; negated, for cummin."""
    positions = np.indices(shape, "float32")[axis]
    with_nan = sample(shape)
    with_nan[(positions == shape[axis] // 3) | (positions == shape[axis] - 5)] = nan
    return {
        "ties": whole_numbers(shape),
        "constant": np.ones(shape, "float32"),
        "rising in steps": positions // 3,
        "falling": -positions,
        "the identity itself": np.full(shape, -inf, "float32"),
        "NaN": with_nan,
    }


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("return_indices", [False, True], ids=["values", "indices"])
def test_telling_patterns(kernel_target, route, return_indices):
    shape, axis = ROUTES[route]
    # Each function meets rows and columns, short and long, with and without indices.
    scan = EXTREMES[(axis + ("long" in route) + return_indices) % 2]
    for x in patterns(shape, axis).values():
        x = x if scan == "cummax" else -x
        kernel_target.check(scan, x, axis=axis, return_indices=return_indices)


@pytest.mark.emulated
def test_a_nan_stays_and_a_further_one_takes_the_index(target):
    x = np.array([4, nan, -1, nan, -7], "float32")
    values, indices = target.run(sf.cummin, x, return_indices=True)
    assert_identical(values, np.array([4, nan, nan, nan, nan], "float32"))
    assert_identical(indices, np.array([0, 1, 1, 3, 3]))


@pytest.mark.parametrize(
    ("options", "values", "indices"),
    [
        cpu_only({}, [2, 2, 2, 5, 5, 5], [0, 1, 1, 3, 4, 4]),
        cpu_only({"reverse": True}, [5, 5, 5, 5, 5, 3], [3, 3, 3, 3, 4, 5]),
        cpu_only({"exclusive": True}, [-inf, 2, 2, 2, 5, 5], [-1, 0, 1, 1, 3, 4]),
        cpu_only({"initial": 4}, [4, 4, 4, 5, 5, 5], [-1, -1, -1, 3, 4, 4]),
        cpu_only({"initial": 2}, [2, 2, 2, 5, 5, 5], [0, 1, 1, 3, 4, 4]),
        cpu_only({"initial": nan}, [nan] * 6, [-1] * 6),
        emulated(
            {"include_initial": True, "reverse": True},
            [5, 5, 5, 5, 5, 3, -inf],
            [3, 3, 3, 3, 4, 5, -1],
        ),
        cpu_only(
            {"where": [False, True, True, False, False, True]},
            [-inf, 2, 2, 2, 2, 3],
            [-1, 1, 1, 1, 1, 5],
        ),
        cpu_only({"segments": [0, 0, 1, 2, 2, 3]}, [2, 2, 1, 5, 5, 3], [0, 1, 2, 3, 4, 5]),
        cpu_only(
            {"offsets": [0, 2, 2, 6], "initial": [0.0, 9.0, 1.5]},
            [2, 2, 1.5, 5, 5, 5],
            [0, 1, -1, 3, 4, 4],
        ),
    ],
    ids=lambda value: describe(value) or "",
)
def test_what_an_index_means(target, options, values, indices):
    x = np.array([2, 2, 1, 5, 5, 3], "float32")
    result = target.run(sf.cummax, x, return_indices=True, **options)
    assert_equal(result[0], values)
    assert_identical(result[1], np.array(indices))


@pytest.mark.cpu_only
def test_the_zeros_tie_and_the_value_is_the_indexed_one(target):
    x = np.array([0, -0.0, -1, 0, -0.0], "float32")
    values, indices = target.run(sf.cummax, x, return_indices=True)
    assert indices.tolist() == [0, 1, 1, 3, 4]
    assert_identical(values, x[indices])


@pytest.mark.cpu_only
def test_a_skipped_element_that_equals_the_identity_supplies_no_index(target):
    x, where = np.full(4, -inf, "float32"), np.array([False, True, False, True])
    _, indices = target.run(sf.cummax, x, where=where, return_indices=True)
    assert indices.tolist() == [-1, 1, 1, 3]


@pytest.mark.cpu_only
def test_without_an_axis_indices_count_through_the_flattened_array(target):
    target.check("cummax", whole_numbers((5, 7)).T, return_indices=True)

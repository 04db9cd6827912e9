"""`where` and `segments`: their meaning and the forms that they may take."""

from math import inf, nan

import numpy as np
import pytest
from inputs import exact_operands_for, mask, operands_for, segment_ids
from reference import FAMILY, assert_identical, sample
from targets import COLUMNS, LENGTH, LONG, ROUTES, ROWS, cpu_only, describe, emulated

import scanforge as sf

T, F = True, False


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"where": [F, T, F, T, T]}, [0, 2, 2, 10, 26]),
        ({"where": [F, T, F, T, T], "exclusive": T, "initial": 100}, [100, 100, 102, 102, 110]),
        ({"where": T}, [1, 3, 7, 15, 31]),
        ({"where": F}, [0, 0, 0, 0, 0]),
        ({"segments": [5, 5, 0, 5, 5]}, [1, 3, 4, 8, 24]),
        ({"segments": [5, 5, 0, 5, 5], "reverse": T, "initial": 100}, [103, 102, 104, 124, 116]),
        ({"segments": 3}, [1, 3, 7, 15, 31]),
        # A skipped element still ends the segment before it.
        ({"segments": [0, 0, 1, 0, 0], "where": [T, T, F, F, T]}, [1, 3, 0, 0, 16]),
    ],
    ids=lambda value: describe(value) or "",
)
def test_what_they_mean(target, options, expected):
    x = np.array([1, 2, 4, 8, 16], "float32")
    assert target.run(sf.cumsum, x, **options).tolist() == expected


@pytest.mark.cpu_only
@pytest.mark.parametrize("spoiler", [nan, inf, -inf, 0])
@pytest.mark.parametrize("scan", FAMILY)
def test_what_a_skipped_element_holds_does_not_matter(kernel_target, scan, spoiler):
    operands, where = operands_for(scan, ROWS), mask(ROWS)
    clean = kernel_target.check(scan, *operands, axis=1, where=where)
    spoiled = [np.where(where, operand, spoiler) for operand in operands]
    assert_identical(kernel_target.run(getattr(sf, scan), *spoiled, 1, where=where), clean)


@pytest.mark.parametrize(
    ("scan", "dtype", "options"),
    [
        emulated("logcumsumexp", "complex64", {}),
        cpu_only("cumprod", "complex64", {}),
        cpu_only("cumsum", "float32", {"dtype": "int32"}),
        ("linear_recurrence", "float32", {"log_a": True}),
    ],
    ids=describe,
)
def test_skipped_nan_in_other_types(kernel_target, scan, dtype, options):
    where = mask(ROWS)
    operands = [np.where(where, operand, nan) for operand in operands_for(scan, ROWS, dtype)]
    kernel_target.check(scan, *operands, axis=1, where=where, **options)


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", ["cumprod", "linear_recurrence"])
def test_an_infinite_state_passes_through_skipped_elements(kernel_target, scan):
    operands, where = (
        np.ones((2 if scan == "linear_recurrence" else 1, *ROWS), "float32"),
        mask(ROWS),
    )
    operands[-1, :, 0], where[:, 0] = inf, True
    result = kernel_target.run(getattr(sf, scan), *operands.copy(), 1, where=where)
    assert (result == inf).all()


@pytest.mark.parametrize("scan", [cpu_only("logcumsumexp"), "linear_recurrence"])
def test_the_state_passes_through_whole_blocks_that_are_skipped(kernel_target, scan):
    where = np.zeros(LONG, bool)
    where[[LONG // 4, LONG // 4 + 1, LONG - 2]] = True
    kernel_target.check(scan, *operands_for(scan, LONG), where=where)


@pytest.mark.parametrize("option", ["where", "segments"])
@pytest.mark.parametrize(
    "shape",
    [
        (LENGTH,),
        cpu_only((2, *COLUMNS)),
        (2, LENGTH, 1),
        cpu_only((2, 1, 5)),
        cpu_only(()),
    ],
    ids=describe,
)
def test_they_lie_along_the_axis_or_broadcast(target, option, shape):
    values = np.asarray(mask(shape, 3), "bool" if option == "where" else "int64")
    target.check("cumsum", sample((2, *COLUMNS)), axis=1, **{option: values})


@pytest.mark.cpu_only
def test_one_dimension_means_the_axis_even_where_the_last_would_fit(target):
    options = {"where": mask(5), "segments": np.array([0, 0, 1, 1, 1])}
    target.check("cumsum", sample((5, 5)), axis=0, **options)


@pytest.mark.cpu_only
def test_they_follow_the_broadcast_shape_of_a_recurrence(target):
    a, b = exact_operands_for("linear_recurrence", ROWS)
    options = {"where": mask(ROWS), "segments": segment_ids(ROWS, 1)}
    target.check("linear_recurrence", a[:, :1].copy(), b[0], axis=1, **options)


@pytest.mark.parametrize(
    "shape", [(7, 5), cpu_only((7, 1)), cpu_only((1, 5)), cpu_only((35,))], ids=describe
)
@pytest.mark.parametrize("order", [cpu_only("C"), "F"])
def test_without_an_axis_they_broadcast_and_are_then_flattened(target, shape, order):
    options = {"where": mask(shape), "segments": mask(shape, 1).astype("int64")}
    target.check("cumsum", np.asarray(sample((7, 5)), order=order), **options)


@pytest.mark.cpu_only
def test_they_may_be_strided(target):
    options = {"where": mask((3, 2 * LENGTH))[:, ::2], "segments": segment_ids(ROWS[::-1], 0).T}
    target.check("cumsum", sample(ROWS), axis=1, **options)


@pytest.mark.parametrize(
    ("dtype", "other"),
    [cpu_only("int8", -128), ("int32", 2**30), cpu_only("uint64", 2**63), ("int64", 2**32)],
)
def test_ids_of_any_integer_type_that_differ_only_in_high_bits(target, dtype, other):
    ids = np.resize(np.array([0, 0, other], dtype), ROWS)
    target.check("cumsum", sample(ROWS), axis=1, segments=ids)


@pytest.mark.parametrize("size", [1, 2, 64, 4096, 65_536, LONG])
@pytest.mark.parametrize("reverse", [False, cpu_only(True)])
def test_segments_of_one_size_along_a_long_line(kernel_target, size, reverse):
    positions = np.arange(LONG)
    ones, ids = np.ones(LONG, "float32"), positions // size
    result = kernel_target.run(sf.cumsum, ones, segments=ids, reverse=reverse)
    expected = np.minimum((ids + 1) * size, LONG) - positions if reverse else positions % size + 1
    assert_identical(result, expected.astype("float32"))


@pytest.mark.cpu_only
@pytest.mark.parametrize("route", ["rows", "long rows"])
def test_no_id_is_read_from_beyond_its_line(kernel_target, route):
    shape, axis = ROUTES[route]
    ones, ids = np.ones(shape, "float32"), np.zeros(shape, "int64")
    result = kernel_target.run(sf.cumsum, ones, axis, segments=ids)
    assert (result == np.arange(1, shape[axis] + 1)).all()


@pytest.mark.cpu_only
def test_a_small_segment_keeps_its_digits_after_a_large_one(kernel_target):
    ids = np.arange(LONG) // 1000
    kernel_target.check("cumsum", np.where(ids % 2, 1e-20, 1e20).astype("float32"), segments=ids)

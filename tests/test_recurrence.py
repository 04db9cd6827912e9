"""`linear_recurrence`: its meaning, its types, and the forms that `a` and `b` may take."""

from math import inf, nan

import numpy as np
import pytest
import torch
from inputs import exact_operands_for, gates, operands_for
from plain_loop import assert_follows
from reference import assert_close, assert_equal, assert_identical, sample
from targets import COLUMNS, LENGTH, ROUTES, ROWS, cpu_only, describe, emulated

import scanforge as sf

SCAN = "linear_recurrence"


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 13, 165]),
        ({"reverse": True}, [621, 310, 100]),
        ({"initial": 2}, [5, 25, 225]),
        ({"where": [True, False, True]}, [1, 1, 105]),
    ],
    ids=lambda value: describe(value) or "",
)
def test_what_it_computes(target, options, expected):
    a, b = np.array([2, 3, 5], "float32"), np.array([1, 10, 100], "float32")
    assert target.run(sf.linear_recurrence, a, b, **options).tolist() == expected


@pytest.mark.parametrize("route", [emulated("rows"), "columns", "long rows", "long columns"])
def test_whole_numbers_come_out_exactly(kernel_target, route):
    shape, axis = ROUTES[route]
    kernel_target.check(SCAN, *exact_operands_for(SCAN, shape), axis=axis, exactly=True)


@pytest.mark.parametrize(
    "dtype", [cpu_only("float16"), "bfloat16", "float32", "float64", "complex64", "complex128"]
)
def test_every_type_is_kept_and_the_final_value_has_the_state_type(target, dtype):
    target.check(SCAN, *operands_for(SCAN, ROWS, dtype), axis=1, return_final=True)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("a", "b", "in_numpy", "in_torch"),
    [
        ("float64", "float32", "float64", "float64"),
        ("complex64", "float64", "complex128", "complex128"),
        ("int64", "float32", "float64", "float32"),
        ("bool", "int64", "float64", "float32"),
    ],
)
def test_two_arrays_promote_as_their_library_does(target, a, b, in_numpy, in_torch):
    a, b = (sample(ROWS) > -1).astype(a), np.round(9 * sample(ROWS, seed=1)).astype(b)
    result = target.check(SCAN, a, b, axis=1, exactly=True)
    assert result.dtype == target.promoted(a.dtype, b.dtype, in_numpy, in_torch)


@pytest.mark.parametrize("route", [emulated("columns"), "long rows"])
def test_real_gates_with_complex_terms(kernel_target, route):
    shape, axis = ROUTES[route]
    a, b = exact_operands_for(SCAN, shape)
    result = kernel_target.check(SCAN, a, b + 1j * b[::-1], axis=axis, exactly=True)
    assert result.dtype == "complex64"


@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        emulated(0.999, sample(ROWS), "float32"),
        (-1, sample(ROWS), "float32"),
        (0.6 + 0.8j, sample(ROWS), "complex64"),
        cpu_only(0.1, sample(ROWS, "float64"), "float64"),
        (gates(ROWS), 2.5, "float32"),
        cpu_only(gates(ROWS), 1j, "complex64"),
    ],
    ids=lambda value: str(getattr(value, "dtype", value)),
)
def test_a_python_scalar_changes_only_the_kind(target, a, b, dtype):
    assert target.check(SCAN, a, b, axis=1).dtype == dtype


def test_lists_count_as_numpy_unless_there_is_a_tensor():
    assert_identical(sf.linear_recurrence([2, 3, 5], [1, 10, 100]), np.array([1.0, 13, 165]))
    result = sf.linear_recurrence([2.0, 3.0, 5.0], torch.tensor([1.0, 10, 100]))
    assert (type(result), result.tolist()) == (torch.Tensor, [1, 13, 165])


def test_two_scalars_are_a_line_of_one():
    assert_identical(sf.linear_recurrence(0.5, 3.0, initial=4), np.array([5.0]))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        emulated((5,), (2, *COLUMNS)),
        ((LENGTH, 1), (2, *COLUMNS)),
        cpu_only((), (2, *COLUMNS)),
        cpu_only((2, 1, 1), (2, *COLUMNS)),
        cpu_only((2, *COLUMNS), (5,)),
        cpu_only((2, 1, 5), (LENGTH, 1)),
    ],
    ids=describe,
)
def test_gates_and_terms_broadcast_against_each_other(kernel_target, a, b):
    kernel_target.check(SCAN, gates(a), sample(b), axis=-2)


@pytest.mark.cpu_only
def test_gates_and_terms_may_have_different_layouts(target):
    a, b = gates(ROWS[::-1]).T, sample((3, 2 * LENGTH))[:, ::2]
    target.check(SCAN, a, b, axis=1)


def test_views_that_only_numpy_has():
    a, b = operands_for(SCAN, ROWS)
    result = sf.linear_recurrence(a[:, ::-1], b.astype(b.dtype.newbyteorder()), 1)
    assert_follows(SCAN, result, a[:, ::-1], b, axis=1)


@pytest.mark.cpu_only
def test_lazily_conjugated_gates(torch_target):
    a, b = operands_for(SCAN, ROWS, "complex64")
    result = sf.linear_recurrence(torch_target.array(a).conj(), torch_target.array(b), 1)
    assert_follows(SCAN, torch_target.numpy(result), a.conj(), b, axis=1)


@pytest.mark.parametrize("gate", [np.array([[0.5]] * 5, "float32"), 0.5], ids=["array", "scalar"])
def test_the_result_has_the_memory_order_of_the_terms(target, gate):
    gate = target.array(gate) if isinstance(gate, np.ndarray) else gate
    result = sf.linear_recurrence(gate, target.array(sample(COLUMNS).T), 1)
    assert target.strides(result) == (1, 5)


@pytest.mark.parametrize(
    ("gate", "b", "options"),
    [
        pytest.param(0.999, np.ones(3000, "bfloat16"), {}, id="scalar"),
        pytest.param(
            np.full(3000, 0.999, "float32"),
            np.ones(3000, "float32"),
            {"dtype": "bfloat16"},
            id="array",
        ),
    ],
)
def test_a_gate_near_one_is_not_rounded_to_bfloat16(target, gate, b, options):
    result = target.check(SCAN, gate, b, **options)
    assert (result.dtype, result[-1]) == ("bfloat16", 952)  # (1 - 0.999^3000) / 0.001 is 950.3


@pytest.mark.cpu_only
def test_dtype_rounds_the_terms_first(target):
    a, b = np.ones(2, "float32"), np.array([1 + 2**-10, -1], "float32")
    assert target.run(sf.linear_recurrence, a, b, dtype="bfloat16").tolist() == [1, 0]


@pytest.mark.parametrize(
    ("dtype", "route"),
    [emulated("float32", "rows"), ("complex64", "columns"), cpu_only("float64", "rows")],
)
def test_log_a_holds_logarithms(target, dtype, route):
    shape, axis = ROUTES[route]
    a = (sample(shape, dtype, 1) - 1) / 2
    target.check(SCAN, a, sample(shape, dtype), axis=axis, log_a=True)


def test_log_a_of_minus_infinity_is_a_zero_gate(kernel_target):
    a = np.resize(np.array([0, 0, -inf, 0, -200], "float32"), ROWS)
    result = kernel_target.run(sf.linear_recurrence, a, np.ones_like(a), 1, log_a=True)
    assert result[0, :8].tolist() == [1, 2, 1, 2, 1, 2, 3, 1]


@pytest.mark.cpu_only
def test_a_scalar_log_a(target):
    result = target.run(sf.linear_recurrence, np.log(0.5).item(), np.ones(3, "float32"), log_a=True)
    assert_close(result, [1, 1.5, 1.75])


SPECIAL = {
    "a zero gate clears a finite state": ([1, 0, 2], [1e30, 3, 1], [1e30, 3, 7]),
    "a zero gate does not clear inf": ([1, 0, 1], [inf, 1, 1], [inf, nan, nan]),
    "a zero gate does not clear NaN": ([1, 1, 0, 0], [1, nan, 1, 1], [1, nan, nan, nan]),
    "a NaN gate": ([1, nan, 0], [1, 1, 1], [1, nan, nan]),
    "a NaN gate on a zero state": ([1, nan, 1], [0, 0, 1], [0, nan, nan]),
    "an infinite gate on a zero state": ([1, inf, 1], [0, 1, 1], [0, nan, nan]),
    "inf takes the sign of the gates": ([1, -1, -0.5, 1], [inf, 1, 1, -inf], [inf, -inf, inf, nan]),
}


@pytest.mark.parametrize("arrangement", ["row", "column", "spread row", "spread column"])
@pytest.mark.parametrize("case", SPECIAL)
def test_special_values_act_as_in_the_plain_loop(kernel_target, case, arrangement):
    a, b, expected = np.array(SPECIAL[case], "float32")
    assert_equal(kernel_target.scan_line(SCAN, (a, b), arrangement), expected)


@pytest.mark.parametrize("arrangement", ["row", "column", "spread row", "spread column"])
def test_nothing_after_an_infinite_gate_is_finite(kernel_target, arrangement):
    a, b = np.array([[1, inf, -2], [1, 1, 1]], "float32")
    result = kernel_target.scan_line(SCAN, (a, b), arrangement)
    assert np.isfinite(result).tolist() == [True, False, False]


@pytest.mark.parametrize("gate", [inf, nan])
def test_the_first_gate_multiplies_initial(kernel_target, gate):
    a, b = np.ones((2, *ROWS), "float32")
    a[:, 0] = gate
    assert np.isnan(kernel_target.run(sf.linear_recurrence, a, b, 1, initial=0.0)).all()


@pytest.mark.cpu_only
@pytest.mark.parametrize("cut", [{"segments": [0, 0, 1, 1, 2, 2]}, {"offsets": [0, 2, 4, 6]}])
def test_the_first_gate_of_a_segment_multiplies_zero(kernel_target, cut):
    a, b = np.array([[nan, 1, 5, 2, inf, 1], [1] * 6], "float32")
    assert_equal(kernel_target.run(sf.linear_recurrence, a, b, **cut), [nan, nan, 1, 3, nan, nan])


@pytest.mark.cpu_only
@pytest.mark.parametrize(("dtype", "reverse"), [("bfloat16", False), ("float32", True)])
def test_feeding_the_final_value_back_streams_a_long_line(target, dtype, reverse):
    a, b = operands_for(SCAN, (3, 6 * LENGTH), dtype)
    order, state, results = -1 if reverse else 1, 0, []
    for piece in np.split(np.stack([a, b]), [0, *range(LENGTH, 6 * LENGTH, LENGTH)], 2)[::order]:
        values, state = sf.linear_recurrence(
            *map(target.array, piece.copy()), 1, reverse=reverse, initial=state, return_final=True
        )
        results.append(target.numpy(values))
    whole = np.concatenate(results[::order], axis=1), target.numpy(state)
    assert_follows(SCAN, whole, a, b, axis=1, reverse=reverse, return_final=True)

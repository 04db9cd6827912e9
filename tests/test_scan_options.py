"""`reverse`, `exclusive`, `include_initial`, `initial` and `return_final`."""

from math import inf, nan

import numpy as np
import pytest
from reference import IDENTITY, INEXACT, SCANS, assert_close, assert_identical, assert_scan, sample
from targets import COLUMNS, LENGTH, LONG, ROWS, cpu_only, describe, emulated

import scanforge as sf

# Every pair of options that may meet does so in one of these.
COMBINATIONS = [
    {"reverse": True},
    {"exclusive": True},
    {"include_initial": True, "return_final": True},
    {"reverse": True, "exclusive": True, "initial": 1.5, "return_final": True},
    {"reverse": True, "include_initial": True, "initial": 1.5},
]


@pytest.mark.emulated
@pytest.mark.parametrize("options", COMBINATIONS, ids=describe)
@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize(("shape", "axis"), [(ROWS, 1), (COLUMNS, 0)], ids=["rows", "columns"])
def test_options_on_short_lines(target, scan, shape, axis, options):
    target.check_scan(scan, sample(shape), axis, **options)


@pytest.mark.parametrize("options", COMBINATIONS[2:], ids=describe)
@pytest.mark.parametrize(
    ("scan", "dtype", "shape", "axis"),
    [
        ("cumsum", "float32", (3, LONG), 1),
        ("logcumsumexp", "float32", (LONG // 3, 5), 0),
        ("logcumsumexp", "complex64", (3, 5001), 1),
    ],
    ids=describe,
)
def test_options_on_long_lines(kernel_target, scan, dtype, shape, axis, options):
    kernel_target.check_scan(scan, sample(shape, dtype), axis, **options)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"reverse": True}, [7, 6, 4]),
        ({"exclusive": True}, [0, 1, 3]),
        ({"reverse": True, "exclusive": True, "initial": 10}, [16, 14, 10]),
        ({"include_initial": True}, [0, 1, 3, 7]),
        ({"reverse": True, "include_initial": True, "initial": 10}, [17, 16, 14, 10]),
    ],
    ids=lambda value: describe(value) or "",
)
def test_what_the_options_mean(target, options, expected):
    assert target.run(sf.cumsum, np.array([1, 2, 4]), **options).tolist() == expected


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("option", ["exclusive", "include_initial"])
def test_the_first_result_is_the_identity_itself(target, scan, option):
    result = target.run(getattr(sf, scan), sample(ROWS), 1, **{option: True})
    assert_identical(result[:, 0], np.full(3, IDENTITY[scan], "float32"))


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("spoiler", [1e30, inf, nan])
def test_a_reversed_scan_is_not_the_total_minus_a_prefix(kernel_target, scan, spoiler):
    x = sample(ROWS)
    x[:, 0] = spoiler
    kernel_target.check_scan(scan, x, 1, reverse=True)


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("spoiler", [1e30, inf, nan])
def test_an_exclusive_scan_is_not_the_inclusive_one_minus_x(kernel_target, scan, spoiler):
    x = sample(ROWS)
    x[:, 20] = spoiler
    kernel_target.check_scan(scan, x, 1, exclusive=True)


@pytest.mark.cpu_only
@pytest.mark.parametrize("scan", SCANS)
def test_options_apply_to_the_flattened_array(target, scan):
    target.check_scan(scan, sample((7, 5)).T, None, **COMBINATIONS[3])


@pytest.mark.parametrize("shape", [emulated((2, 5)), (5,), (2, 1), ()], ids=describe)
def test_initial_broadcasts_to_the_shape_without_the_axis(target, shape):
    target.check_scan("cumsum", sample((2, *COLUMNS)), 1, initial=sample(shape, seed=1))


def test_initial_may_be_a_list(target):
    target.check_scan("cumsum", sample(ROWS), 1, initial=[0.5, -2.0, 8.0], return_final=True)


@pytest.mark.cpu_only
def test_a_list_adopts_the_library_and_device_of_initial(target):
    assert target.run(sf.cumsum, [1.0, 2.0], initial=np.array(4.0)).tolist() == [5, 7]


@pytest.mark.parametrize("initial", [-inf, inf, nan])
@pytest.mark.parametrize("scan", SCANS)
def test_initial_may_be_special(kernel_target, scan, initial):
    kernel_target.check_scan(scan, sample(ROWS), 1, **COMBINATIONS[3] | {"initial": initial})


@pytest.mark.parametrize(
    ("scan", "dtype", "initial"),
    [
        ("cumsum", "float32", 1 + 2.0**-40),
        ("cumsum", "float32", np.array(1 + 2.0**-40)),
        ("cumsum", "float32", [1 + 2.0**-40] * 3),
        cpu_only("cumsum", "bfloat16", 1 - 2.0**-20),
        cpu_only("cumsum", "float16", 1e5),
        emulated("cumsum", "complex64", 1 + 2.0**-40 - 3j),
        emulated("cumsum", "int8", -(2**62) - 1),
        ("logcumsumexp", "bfloat16", 1 - 2.0**-20),
    ],
    ids=str,
)
def test_initial_goes_straight_to_the_state_type(target, scan, dtype, initial):
    x = np.full(ROWS, IDENTITY[scan], dtype)
    _, final = target.run(getattr(sf, scan), x, 1, initial=initial, return_final=True)
    assert final.tolist() == np.broadcast_to(initial, 3).tolist()


def test_initial_may_be_the_largest_uint64(target):
    x = np.ones(3, "uint64")
    assert target.run(sf.cumsum, x, dtype="uint64", initial=2**64 - 1).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("scan", "dtype", "state"),
    [
        ("cumsum", "bool", "bool"),
        cpu_only("cumsum", "int16", "int16"),
        ("cumsum", "float16", "float32"),
        ("cumsum", "float32", "float64"),
        cpu_only("cumsum", "complex64", "complex128"),
        cpu_only("logcumsumexp", "bfloat16", "float32"),
        ("logcumsumexp", "float32", "float32"),
        cpu_only("logcumsumexp", "float64", "float64"),
        ("logcumsumexp", "complex64", "complex64"),
    ],
)
def test_the_final_value_has_the_state_type(kernel_target, scan, dtype, state):
    _, final = kernel_target.check_scan(
        scan, sample(ROWS, dtype), 1, dtype=dtype, return_final=True
    )
    assert final.dtype == state


@pytest.mark.parametrize(
    ("scan", "dtype", "reverse"),
    [
        cpu_only("cumsum", "int64", True),
        cpu_only("cumsum", "bfloat16", False),
        ("cumsum", "float32", False),
        cpu_only("logcumsumexp", "float16", False),
        cpu_only("logcumsumexp", "float32", True),
        cpu_only("logcumsumexp", "complex128", False),
    ],
)
def test_feeding_the_final_value_back_streams_a_long_line(target, scan, dtype, reverse):
    x = sample((3, 12 * LENGTH), dtype)
    if dtype in INEXACT:
        x = (x / 4 + 1).astype(dtype)  # no cancellation, and phases that stay on one turn
    pieces = np.split(x, [LENGTH, *range(LENGTH, x.shape[1], LENGTH)], axis=1)  # one is empty
    order = -1 if reverse else 1
    state, results = None, []
    for piece in pieces[::order]:
        values, state = getattr(sf, scan)(
            target.array(piece.copy()), 1, reverse=reverse, initial=state, return_final=True
        )
        results.append(target.numpy(values))
    whole = np.concatenate(results[::order], axis=1), target.numpy(state)
    assert_scan(scan, whole, x, 1, reverse=reverse, return_final=True)


@pytest.mark.cpu_only
def test_a_streamed_phase_is_right_modulo_a_turn(kernel_target):
    x = sample((3, 2 * LENGTH), "complex128")
    x.imag *= 10
    state = None
    for piece in np.split(x, 2, axis=1):
        _, state = kernel_target.run(
            sf.logcumsumexp, piece.copy(), 1, initial=state, return_final=True
        )
    assert_close(np.exp(state), np.exp(x).sum(axis=1), eps=2**16)

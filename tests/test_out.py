"""Writing into `out`, whatever its strides and whatever it overlaps."""

import numpy as np
import pytest
import reference
import torch
from inputs import exact_operands_for, mask, segment_ids, whole_numbers
from plain_loop import assert_follows
from reference import SCANS, assert_identical, assert_scan, garbage, sample
from targets import COLUMNS, LENGTH, LONG, ROUTES, ROWS, cpu_only, describe, emulated

import scanforge as sf

WRITERS = {
    "cumsum": (lambda x, out: sf.cumsum(x, 1, out=out), "float32"),
    "logcumsumexp": (lambda x, out: sf.logcumsumexp(x, 1, out=out), "float32"),
    "cumprod": (lambda x, out: sf.cumprod(x, 1, out=out), "float32"),
    "cummax": (lambda x, out: sf.cummax(x, 1, out=out), "float32"),
    "linear_recurrence": (lambda x, out: sf.linear_recurrence(0.5, x, 1, out=out), "float32"),
    "nextafter": (lambda x, out: sf.nextafter(x, 9, out=out), "float32"),
    "isnan": (lambda x, out: sf.isnan(x, out=out), "bool"),
    "isinf": (lambda x, out: sf.isinf(x, out=out), "bool"),
    "isfinite": (lambda x, out: sf.isfinite(x, out=out), "bool"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_out_is_filled_and_returned(target, name):
    write, dtype = WRITERS[name]
    x, out = target.array(sample(ROWS)), target.garbage(ROWS, dtype)
    assert write(x, out) is out
    assert_identical(target.numpy(out), target.numpy(write(x, None)))


@pytest.mark.parametrize("name", [emulated("cumsum"), "nextafter", emulated("isfinite")])
@pytest.mark.parametrize(
    "window", [np.s_[1:4, 3 : 3 + LENGTH], np.s_[::2, 1 : 2 * LENGTH : 2]], ids=["inset", "stepped"]
)
def test_nothing_around_a_strided_out_is_written(target, name, window):
    write, dtype = WRITERS[name]
    x, expected = target.array(sample(ROWS)), garbage((5, 2 * LENGTH), dtype)
    canvas = target.array(expected, writable=True)
    write(x, canvas[window])
    expected[window] = target.numpy(write(x, None))
    assert target.numpy(canvas).tobytes() == expected.tobytes()


@pytest.mark.parametrize("axis", [0, 1])
def test_out_may_have_another_memory_order(target, axis):
    x, out = sample(ROWS), target.garbage(ROWS[::-1], "float32").T
    sf.cumsum(target.array(x), axis, out=out)
    assert_scan("cumsum", target.numpy(out), x, axis)


@pytest.mark.parametrize(
    "view",
    [
        lambda out: out[::-1, ::-1],
        lambda out: out.view(out.dtype.newbyteorder()),
        lambda out: np.ndarray(out.shape, out.dtype, garbage(out.nbytes + 1, "uint8"), 1),
    ],
    ids=["reversed", "byte-swapped", "unaligned"],
)
def test_out_may_be_a_view_that_only_numpy_has(view):
    x, out = sample(ROWS), view(garbage(ROWS, "float32"))
    sf.cumsum(x, 1, out=out)
    assert_scan("cumsum", out.astype("float32"), x, 1)


def test_out_may_be_lazily_conjugated(torch_target):
    x, out = sample(ROWS, "complex64"), torch_target.garbage(ROWS, "complex64").conj()
    sf.cumsum(torch_target.array(x), 1, out=out)
    assert_scan("cumsum", torch_target.numpy(out), x, 1)


@pytest.mark.cpu_only
@pytest.mark.parametrize("axis", [1, None])
def test_out_takes_the_values_and_not_the_final_value(target, axis):
    x, options = sample((5, 7)).T, {"include_initial": True, "return_final": True}
    out = target.garbage((7, 6) if axis else (36,), "float32")
    values, final = sf.cumsum(target.array(x), axis, out=out, **options)
    assert values is out
    assert_scan("cumsum", (target.numpy(out), target.numpy(final)), x, axis, **options)


def test_an_empty_out_is_returned(target):
    out = target.garbage((3, 0), "float32")
    assert sf.cumsum(target.array(sample((3, 0))), 1, out=out) is out


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize(
    ("shape", "axis", "options"),
    [
        emulated(ROWS, 1, {"exclusive": True}),
        emulated(COLUMNS, 0, {"reverse": True}),
        ((2**20,), 0, {}),
        ((3, LONG), 1, {"reverse": True, "exclusive": True, "initial": 1.5, "return_final": True}),
        ((LONG, 5), 0, {}),
    ],
    ids=describe,
)
def test_a_scan_in_place(kernel_target, scan, shape, axis, options):
    values = sample(shape)
    x = kernel_target.array(values, writable=True)
    result = getattr(sf, scan)(x, axis, out=x, **options)
    written = kernel_target.numpy(x)
    if "return_final" in options:
        written = written, kernel_target.numpy(result[1])
    assert_scan(scan, written, values, axis, **options)


# Each takes a square array to an input and an output.
OVERLAPS = {
    "same": lambda a: (a, a[:]),
    "one ahead": lambda a: (a[:, :-1], a[:, 1:]),
    "one behind": lambda a: (a[:, 1:], a[:, :-1]),
    "next row": lambda a: (a[:-1], a[1:]),
    "transposed": lambda a: (a, a.T),
    "same start, wider steps": lambda a: (a[:, : a.shape[1] // 2], a[:, :-1:2]),
    "interleaved": lambda a: (a[:, :-1:2], a[:, 1::2]),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("overlap", OVERLAPS)
@pytest.mark.parametrize("name", ["cumsum", "nextafter"])
def test_out_may_overlap_the_input_in_any_way(target, name, overlap):
    write, _ = WRITERS[name]
    values = sample((401, 401))
    x, out = OVERLAPS[overlap](target.array(values, writable=True))
    write(x, out)
    original = OVERLAPS[overlap](values)[0]
    if name == "cumsum":
        assert_scan(name, target.numpy(out), original, 1)
    else:
        assert_identical(target.numpy(out), np.nextafter(original, 9))


def test_out_may_be_the_input_reversed():
    values = sample(LONG)
    x = values.copy()
    assert_scan("cumsum", sf.cumsum(x, out=x[::-1]), values)


def test_out_may_be_the_memory_of_a_permuted_input_that_is_flattened(target):
    values = sample((401, 401))
    x = target.array(values, writable=True)
    assert_scan("cumsum", target.numpy(sf.cumsum(x.T, out=x.reshape(-1))), values.T)


@pytest.mark.parametrize("window", [np.s_[:, 1:], np.s_[:, :-1]], ids=["tail", "head"])
def test_a_longer_out_may_contain_the_input(target, window):
    values = sample((3, LENGTH + 1))
    out = target.array(values, writable=True)
    sf.cumsum(out[window], 1, include_initial=True, out=out)
    assert_scan("cumsum", target.numpy(out), values[window], 1, include_initial=True)


def test_out_may_overlap_initial(target):
    values = sample((401, 401))
    x = target.array(values, writable=True)
    _, final = sf.cumsum(x, 1, initial=x[0], return_final=True, out=x)
    result = target.numpy(x), target.numpy(final)
    assert_scan("cumsum", result, values, 1, initial=values[0], return_final=True)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("written", [0, 1], ids=["a", "b"])
def test_a_recurrence_in_place(kernel_target, route, written):
    shape, axis = ROUTES[route]
    operands = exact_operands_for("linear_recurrence", shape)
    arrays = [kernel_target.array(operand, writable=True) for operand in operands]
    result = kernel_target.numpy(sf.linear_recurrence(*arrays, axis, out=arrays[written]))
    assert_follows("linear_recurrence", result, *operands, axis=axis, exactly=True)


@pytest.mark.cpu_only
@pytest.mark.parametrize("overlap", ["one ahead", "next row", "transposed"])
def test_out_may_overlap_the_gates_in_any_way(target, overlap):
    values, b = exact_operands_for("linear_recurrence", (401, 401))
    a, out = OVERLAPS[overlap](target.array(values, writable=True))
    b = b[: a.shape[0], : a.shape[1]]
    result = target.numpy(sf.linear_recurrence(a, target.array(b), 1, out=out))
    assert_follows("linear_recurrence", result, OVERLAPS[overlap](values)[0], b, axis=1)


@pytest.mark.cpu_only
def test_out_may_hold_the_gates_that_are_broadcast_over_it(target):
    values, b = exact_operands_for("linear_recurrence", (401, 401))
    out = target.array(values, writable=True)
    sf.linear_recurrence(out[0], target.array(b), 1, out=out)
    assert_follows("linear_recurrence", target.numpy(out), values[0], b, axis=1)


@pytest.mark.cpu_only
@pytest.mark.parametrize("shift", [0, 1])
def test_out_may_overlap_the_mask(target, shift):
    x, where = np.arange(LONG) % 1000 == 999, mask(LONG + 1)
    memory = target.array(where, writable=True)
    out = memory[shift : LONG + shift]
    sf.cummin(target.array(~x), where=memory[:LONG], out=out)
    assert_follows("cummin", target.numpy(out), ~x, where=where[:LONG])


@pytest.mark.parametrize("route", ["long rows", cpu_only("long columns")])
def test_out_may_be_the_segment_ids(kernel_target, route):
    shape, axis = ROUTES[route]
    x, ids = sample(shape, "int64"), segment_ids(shape, axis)
    out = kernel_target.array(ids, writable=True)
    sf.cumsum(kernel_target.array(x), axis, segments=out, out=out)
    assert_follows("cumsum", kernel_target.numpy(out), x, axis=axis, segments=ids)


@pytest.mark.cpu_only
def test_out_may_hold_the_offsets_and_each_segments_initial(target):
    x, memory = sample(LONG, "int64"), np.zeros(LONG, "int64")
    memory[:7] = 0, 9, LONG // 2, LONG, 10, 20, 30
    out = target.array(memory, writable=True)
    result = sf.cumsum(
        target.array(x), offsets=out[:4], initial=out[4:7], return_final=True, out=out
    )
    options = {"offsets": memory[:4], "initial": memory[4:7], "return_final": True}
    assert_follows("cumsum", tuple(map(target.numpy, result)), x, **options)


@pytest.mark.cpu_only
def test_out_takes_the_values_and_not_the_indices(target):
    values = whole_numbers(ROWS)
    x = target.array(values, writable=True)
    result = sf.cummax(x, 1, return_indices=True, out=x)
    assert result[0] is x
    assert_follows("cummax", tuple(map(target.numpy, result)), values, axis=1, return_indices=True)


def test_out_may_overlap_a_broadcast_toward(target):
    values = sample((401, 401))
    x = target.array(values, writable=True)
    sf.nextafter(x, x[0][:, None], out=x)
    assert_identical(target.numpy(x), reference.nextafter(values, values[0][:, None]))


def test_the_flags_may_overwrite_the_floats_that_they_describe(target):
    values = np.where(sample(LONG) > 0, np.nan, np.float32(1))
    x = target.array(values, writable=True)
    flags = sf.isnan(x, out=x.view(target.dtype("bool"))[-LONG:])
    assert_identical(target.numpy(flags), np.isnan(values))


@pytest.mark.parametrize("name", WRITERS)
def test_writing_out_bumps_its_version_counter_and_no_other(torch_target, name):
    write, dtype = WRITERS[name]
    x, out = torch_target.array(sample(ROWS)), torch_target.garbage(ROWS, dtype)
    x_version, out_version = x._version, out._version
    write(x, out)
    assert x._version == x_version
    assert out._version > out_version


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_out_is_allowed_where_no_gradient_is_recorded(torch_target, mode):
    values = sample(ROWS)
    x = torch_target.variable(values)
    with mode():
        out = sf.cumsum(x, 1, out=torch.empty_like(x))
    assert_scan("cumsum", torch_target.numpy(out), values, 1)


@pytest.mark.parametrize("scan", ["cumsum", "cummin"])
def test_the_slot_for_initial_is_written_no_wider_than_it_is(scan):
    """LLVM 22 widens a masked store of one narrowed lane, if it can tell that there is only one."""
    memory = np.full(1003, 7, "bfloat16")
    x, initial = np.zeros(1000, "bfloat16"), np.array(1, "bfloat16")
    getattr(sf, scan)(x, initial=initial, include_initial=True, reverse=True, out=memory[:-2])
    assert memory[-3:].tolist() == [1, 7, 7]

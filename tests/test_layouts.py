"""Inputs in any memory layout, and the layout of the results."""

import itertools

import numpy as np
import pandas as pd
import pytest
import reference
import torch
from reference import SCANS, assert_identical, assert_scan, sample
from targets import LENGTH, LONG, ROWS, cpu_only, describe, emulated

import scanforge as sf

ORDERS = list(itertools.permutations(range(3)))

VIEWS = {
    "sliced": lambda x: x[1:, 1:, 1:-1],
    "stepped": lambda x: x[::2, :, ::3],
    "transposed": lambda x: x.transpose(2, 0, 1),
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "one element broadcast": lambda x: np.broadcast_to(x[:1, :1, :1], x.shape),
    "off a vector boundary": lambda x: x.reshape(-1)[1:-47].reshape(-1, *x.shape[1:]),
    "sliding windows": lambda x: np.lib.stride_tricks.sliding_window_view(x[0], 4, axis=1),
}
VIEW_NAMES = [
    emulated("sliced"),
    emulated("stepped"),
    "transposed",
    "broadcast",
    cpu_only("one element broadcast"),
    cpu_only("off a vector boundary"),
    cpu_only("sliding windows"),
]


def packed_field(x):
    """Unaligned, and with strides that are no multiple of the element's size."""
    records = np.zeros(x.shape, [("tag", "uint8"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


NUMPY_VIEWS = {
    "reversed": lambda x: x[::-1, :, ::-1],
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "packed field": packed_field,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}


def cube(dtype="float32"):
    return sample((5, 6, 8), dtype)


def cube_with_nans():
    return np.where(cube() > 1, np.nan, cube())


def native(array):
    return array.astype(array.dtype.newbyteorder("="))


def assert_ieee_functions_read(run, x, values):
    assert_identical(run(sf.isnan, x), np.isnan(values))
    assert run(sf.all_finite, x) == np.isfinite(values).all()
    nine = np.array(9, values.dtype)
    assert_identical(native(run(sf.nextafter, x, 9)), reference.nextafter(values, nine))


@pytest.mark.parametrize("view", VIEW_NAMES)
@pytest.mark.parametrize("axis", [0, 2, None])
def test_a_scan_reads_any_view(target, view, axis):
    target.check_scan("cumsum", VIEWS[view](cube()), axis)


@pytest.mark.parametrize("view", VIEW_NAMES)
def test_the_ieee_functions_read_any_view(target, view):
    x = VIEWS[view](cube_with_nans())
    assert_ieee_functions_read(target.run, x, x)


@pytest.mark.parametrize("view", NUMPY_VIEWS)
@pytest.mark.parametrize(
    ("scan", "dtype", "axis"),
    [("cumsum", "int16", None), ("cumsum", "float32", 2), ("logcumsumexp", "complex128", 0)],
)
def test_a_scan_reads_views_that_only_numpy_has(view, scan, dtype, axis):
    x = NUMPY_VIEWS[view](cube(dtype))
    assert_scan(scan, native(getattr(sf, scan)(x, axis)), native(x), axis)


@pytest.mark.parametrize("view", NUMPY_VIEWS)
def test_the_ieee_functions_read_views_that_only_numpy_has(view):
    x = NUMPY_VIEWS[view](cube_with_nans())
    assert_ieee_functions_read(lambda function, *args: function(*args), x, native(x))


@pytest.mark.parametrize("view", NUMPY_VIEWS)
def test_initial_may_be_a_view_that_only_numpy_has(view):
    x, initial = sample((5, 6, 8, LENGTH)), NUMPY_VIEWS[view](cube("float64"))
    assert_scan("cumsum", sf.cumsum(x, 3, initial=initial), x, 3, initial=native(initial))


def test_a_slice_is_not_read_as_dense(target):
    result = target.run(sf.cumsum, np.arange(10).reshape(2, 5)[:, 1:4], 1)
    assert result.tolist() == [[1, 3, 6], [6, 13, 21]]


@pytest.mark.parametrize(
    "view",
    [lambda x: x[::2], lambda x: x[1:], lambda x: np.broadcast_to(x[:1], x.shape)],
    ids=["stepped", "off a vector boundary", "broadcast"],
)
def test_a_long_line_may_be_a_view(kernel_target, view):
    kernel_target.check_scan("cumsum", view(sample(2 * LONG)))


def test_dimensions_that_cannot_be_merged(target):
    x = sample((3,) * 7)[(slice(2),) * 7].transpose(3, 0, 6, 2, 5, 1, 4)
    target.check_scan("cumsum", x, 3)
    assert_identical(target.run(sf.isinf, x), np.zeros(x.shape, bool))


@pytest.mark.parametrize("order", ORDERS, ids=describe)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_dense_result_has_the_memory_order_of_the_input(target, order, axis):
    values = cube().transpose(order)
    x = target.array(values)
    result = sf.cumsum(x, axis)
    assert target.strides(result) == target.strides(x)
    assert_scan("cumsum", target.numpy(result), values, axis)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "function", [sf.isnan, lambda x: sf.nextafter(x, 9)], ids=["isnan", "nextafter"]
)
def test_an_elementwise_result_has_the_memory_order_of_the_input(target, function):
    x = target.array(cube().transpose(1, 2, 0))
    assert target.strides(function(x)) == target.strides(x)


def test_a_longer_result_keeps_the_memory_order(target):
    result = sf.cumsum(target.array(sample(ROWS).T), 0, include_initial=True)
    assert target.strides(result) == (1, LENGTH + 1)


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("order", ORDERS[1:], ids=describe)
def test_flattening_is_in_c_order_whatever_the_memory_order(target, scan, order):
    target.check_scan(scan, cube().transpose(order))


@pytest.mark.cpu_only
def test_flattening_a_permuted_array_casts_it_first(target):
    target.check_scan("cumsum", (3 * cube()).T, dtype="int32", include_initial=True)


def test_a_memory_mapped_file(tmp_path):
    x = sample(ROWS)
    np.save(tmp_path / "x.npy", x)
    assert_scan("cumsum", sf.cumsum(np.load(tmp_path / "x.npy", mmap_mode="r"), 1), x, 1)


def test_a_pandas_column():
    table = sample((LENGTH, 2), "float64")
    column = pd.DataFrame(table, columns=["a", "b"], copy=False)["b"]
    assert_scan("cumsum", np.asarray(sf.cumsum(column)), table[:, 1])
    assert np.asarray(sf.isfinite(column)).all()


@pytest.mark.parametrize("scan", [emulated("cumsum"), "logcumsumexp"])
def test_a_lazily_conjugated_tensor(torch_target, scan):
    values, initial = sample(ROWS, "complex64"), sample(3, "complex64")
    x = torch_target.array(values).conj()
    assert x.is_conj()
    result = getattr(sf, scan)(x, 1, initial=torch_target.array(initial).conj())
    assert_scan(scan, torch_target.numpy(result), values.conj(), 1, initial=initial.conj())


def test_a_lazily_negated_tensor(torch_target):
    values = sample(ROWS, "complex64")
    x, negated = torch_target.array(values).conj().imag, -values.imag
    assert x.is_neg()
    assert_scan("cumsum", torch_target.numpy(sf.cumsum(x, 1)), negated, 1)
    assert_identical(torch_target.numpy(sf.nextafter(x, 9)), np.nextafter(negated, 9))


def test_a_lazy_view_is_not_mistaken_for_the_plain_tensor_of_an_earlier_call():
    x = torch.tensor([1 + 2j, 3 + 4j])
    assert sf.cumsum(x).tolist() == [1 + 2j, 4 + 6j]
    assert sf.cumsum(x.conj()).tolist() == [1 - 2j, 4 - 6j]
    assert sf.cumsum(x.imag).tolist() == [2, 6]
    assert sf.cumsum(x.conj().imag).tolist() == [-2, -6]


def test_a_module_parameter(torch_target):
    values = sample(ROWS)
    result = sf.cumsum(torch.nn.Parameter(torch_target.array(values)), 1)
    assert_scan("cumsum", torch_target.numpy(result), values, 1)

"""`all_finite` of many arrays, which are checked in groups."""

from math import inf, nan

import numpy as np
import pytest
import torch
from refusals import refused
from targets import emulated

import scanforge as sf
from scanforge._backends.base import Launch
from scanforge._engine import devices
from scanforge._engine.arrays import CPU


def verdict(target, arrays):
    result = target.numpy(sf.all_finite([target.array(array) for array in arrays]))
    assert (result.shape, result.dtype) == ((), np.bool_)
    return bool(result)


def between_nans(count, dtype, skew):
    """So that reading one element too many shows, on a target that keeps the alignment."""
    padded = np.full(count + 2 * skew, nan, dtype)
    padded[skew : skew + count] = 1
    return padded[skew : skew + count]


@pytest.mark.parametrize(
    "dtype", [emulated("float32"), "bfloat16", emulated("float8_e5m2"), "complex128"]
)
def test_each_end_of_each_array_counts(target, dtype):
    counts = [1, 2, 3, 17, 64, 1001, 70_003]
    arrays = [between_nans(count, dtype, skew) for skew, count in enumerate(counts)]
    assert verdict(target, arrays)
    for array in arrays:
        for end in (0, -1):
            array[end] = inf
            assert not verdict(target, arrays)
            array[end] = 1


@pytest.mark.emulated
def test_hundreds_of_neighbours_in_one_buffer(torch_target):
    counts = np.arange(700) % 37 + 1
    starts = np.cumsum(counts + 1) - counts - 1
    values = np.ones(starts[-1] + counts[-1] + 1, np.float32)
    values[starts + counts] = nan
    buffer = torch_target.array(values)
    arrays = [buffer[start : start + count] for start, count in zip(starts, counts, strict=True)]
    assert sf.all_finite(arrays)
    for index in (0, 127, 128, 255, 256, 511, 699):
        arrays[index][-1] = nan
        assert not sf.all_finite(tuple(arrays))
        arrays[index][-1] = 1


@pytest.mark.emulated
def test_mixed_types_and_layouts(target):
    arrays = [
        np.ones((4, 6), np.float32),
        np.ones((0, 3), np.float32),
        np.ones((5, 7, 3), np.float32).transpose(2, 0, 1),
        np.arange(9, dtype=np.int32),
        np.ones((6, 8), np.float32)[:, ::2],
        np.ones((), np.float16),
        np.ones((3, 9), np.float32)[:, 1:8],
        np.ones((1, 33), np.float16),
    ]
    assert verdict(target, arrays)
    for array in arrays:
        if array.size and array.dtype.kind == "f":
            array.flat[-1] = -inf
            assert not verdict(target, arrays)
            array.flat[-1] = 1


def test_numpy_arrays_that_run_backwards_repeat_or_are_swapped():
    line = np.array([nan, nan, nan, 1, 2, 3, nan, nan, nan], np.float32)
    swapped = np.frombuffer(bytes([0x3F, 0x80, 0xC0, 0x7F]), ">f4")  # a NaN if read backwards
    arrays = [line[5:2:-1], np.broadcast_to(line[5], 4), swapped, line[3:6]]
    assert sf.all_finite(arrays)
    assert not sf.all_finite([*arrays, line[3:1:-1]])
    assert not sf.all_finite([*arrays, np.array([inf], ">f4")])


def test_parameters_and_lazy_signs(torch_target):
    z = torch_target.array(np.array([1 + 2j, 3 + 4j], np.complex64))
    arrays = [torch.nn.Parameter(z.real.clone()), z.conj(), z.conj().imag, z[:1].conj().imag]
    assert sf.all_finite(arrays)
    z[0] = complex(1, inf)
    assert [bool(sf.all_finite([arrays[0], array])) for array in arrays[1:]] == [False] * 3


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda x: x.to_sparse(), TypeError),
        (lambda x: x.to_sparse_csr(), TypeError),
        (lambda x: torch.nested.nested_tensor([x]), TypeError),
        (lambda x: x.view(torch.bits8), TypeError),
        (lambda x: x.numpy(), TypeError),
        (lambda x: "text", TypeError),
        (lambda x: x.to("meta"), ValueError),
    ],
)
def test_an_error_names_the_array(make, error):
    x = torch.ones(2, 2)
    with refused("arrays[2]", error=error):
        sf.all_finite([x, x, make(x), x])


def test_a_tensor_whose_storage_is_freed_is_refused():
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    with refused("no memory", error=TypeError):
        sf.all_finite([torch.ones(2), freed])


def test_a_plain_tensor_beside_a_batched_one():
    rows = torch.tensor([[1, 2], [3, nan]])
    each = torch.func.vmap(lambda row: sf.all_finite([rows[0], row]))(rows)
    assert each.tolist() == [True, False]


@pytest.mark.parametrize("library", [np, torch])
def test_a_back_end_gets_each_type_once_however_the_list_changes(library, monkeypatch):
    calls, plans = [], []

    def reduce_many(program):
        plans.append(program)
        return lambda addresses, counts, verdict, stream: calls.append(list(counts))

    def map(program, dims):
        plans.append(program)
        return Launch(lambda words, stream: None)

    backend = devices.backend_for(CPU)
    monkeypatch.setattr(backend, "reduce_many", reduce_many)
    monkeypatch.setattr(backend, "map", map)
    devices.forget_plans()
    try:
        for size in range(2, 40):
            kinds = [library.float32, library.float64] * 2
            arrays = [library.ones((size, 2), dtype=kind) for kind in kinds]
            sf.all_finite([*arrays[:3], arrays[3].T])
            assert calls == [[2 * size] * 2] * 2
            calls.clear()
    finally:
        devices.forget_plans()
    assert len(plans) == 3  # one sets the verdict


@pytest.mark.parametrize("last", [1, nan])
def test_nested_gradients(library_target, last):
    a, b = (library_target.array(np.array([0, value], "float32")) for value in (1, last))
    nested = {"first": [a, None, ()], "second": {"bias": None, "weights": (a, [b])}}
    for arrays in nested, nested.values(), iter([None, a, b]), (x for x in [a, {"b": b}]):
        assert library_target.numpy(sf.all_finite(arrays)) == (last == 1)


@pytest.mark.parametrize("last", [1, nan])
def test_nested_arrays_that_are_lazy_or_compiled(last):
    x = np.array([0, last], "float32")
    lazy = pytest.importorskip("dask.array").from_array(x, 1)
    assert sf.all_finite(iter([None, {"a": (x[:1], lazy)}])).compute() == (last == 1)

    def check(x):
        return sf.all_finite({"a": [None, x]}), sf.all_finite(y for y in (x, None))

    verdicts = torch.compile(check, backend="eager", fullgraph=True)(torch.from_numpy(x))
    assert list(map(bool, verdicts)) == [last == 1] * 2


def test_nothing_but_none_is_finite():
    assert sf.all_finite([None, {"a": None}])


def test_an_error_names_a_nested_leaf():
    with refused("arrays['a'][1]", "str"):
        sf.all_finite({"a": [np.ones(2), "text"]})
    endless = [np.ones(2)]
    endless.append(endless)
    with refused("arrays", "itself"):
        sf.all_finite(endless)

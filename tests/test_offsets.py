"""`offsets`: empty segments, a start and an end for each, and where the offsets may live."""

import numpy as np
import pytest
import torch
from inputs import boundaries, whole_numbers
from plain_loop import assert_follows
from reference import assert_identical, garbage, sample
from targets import COLUMNS, LENGTH, LONG, ROWS, TorchTarget, cpu_only, describe, emulated

import scanforge as sf

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize(
    ("options", "values", "finals"),
    [
        cpu_only({}, [1, 3, 4, 12, 28], [0, 3, 0, 28, 0]),
        emulated({"initial": [10, 20, 30, 40, 50]}, [21, 23, 44, 52, 68], [10, 23, 30, 68, 50]),
        cpu_only(
            {"initial": [10, 20, 30, 40, 50], "reverse": True, "exclusive": True},
            [22, 20, 64, 56, 40],
            [10, 23, 30, 68, 50],
        ),
        cpu_only({"initial": 7}, [8, 10, 11, 19, 35], [7, 10, 7, 35, 7]),
    ],
    ids=lambda value: describe(value) or "",
)
def test_what_they_mean(target, options, values, finals):
    x, offsets = np.array([1, 2, 4, 8, 16], "float32"), np.array([0, 0, 2, 2, 5, 5])
    result = target.run(sf.cumsum, x, offsets=offsets, return_final=True, **options)
    assert [part.tolist() for part in result] == [values, finals]


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(np.ndarray.tolist, id="list"),
        pytest.param(lambda offsets: tuple(offsets.tolist()), id="tuple"),
        pytest.param(np.array, id="numpy"),
        pytest.param(lambda offsets: offsets.astype("uint8"), id="uint8"),
        pytest.param(lambda offsets: offsets.astype(">i4"), id="byte-swapped"),
        pytest.param(lambda offsets: offsets[::-1].copy()[::-1], id="reversed view"),
        pytest.param(torch.tensor, id="tensor"),
        pytest.param(lambda offsets: torch.tensor(offsets.repeat(2)).int()[::2], id="strided"),
    ],
)
def test_offsets_on_the_host_serve_data_anywhere(torch_target, convert):
    x, offsets = sample(ROWS), boundaries(LENGTH)
    result = sf.cumsum(torch_target.array(x), 1, offsets=convert(offsets))
    assert_follows("cumsum", torch_target.numpy(result), x, axis=1, offsets=offsets)


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_offsets_on_the_host_serve_numpy_data(convert):
    result = sf.cumsum(np.ones(5, "float32"), offsets=convert([0, 2, 5]))
    assert_identical(result, np.array([1, 2, 1, 2, 3], "float32"))


@pytest.mark.parametrize("step", [1, 2])
def test_int32_offsets_beside_the_data(target, step):
    offsets = boundaries(LENGTH).astype("int32").repeat(step)[::step]
    target.check("cumsum", sample(ROWS), axis=1, offsets=offsets)


@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(2, 3, 5), (3, 1), (5,), (2, 1, 1)], ids=describe)
def test_initial_broadcasts_to_one_entry_for_each_segment(target, shape):
    options = {"offsets": [0, 9, 9, LENGTH], "initial": sample(shape), "return_final": True}
    target.check("cumsum", sample((2, *COLUMNS)), axis=1, **options)


@pytest.mark.cpu_only
def test_without_an_axis_they_cut_the_flattened_array(target):
    options = {"offsets": [0, 9, 9, 35], "initial": sample(3), "return_final": True}
    target.check("cumsum", sample((5, 7)).T, **options)


LAYOUTS = {
    "one segment": [0, LONG],
    "all of length one": np.arange(LONG + 1),
    "whole blocks": [*range(0, LONG, 2**14), LONG],
    "a crowd of empty ones": [0] * 9000 + [LONG // 2] * 70_000 + [LONG] * 9000,
    "lengths 0, 1 and huge": [0, 0, 1, 2, 2, LONG - 2, LONG - 1, LONG - 1, LONG],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("reverse", [False, cpu_only(True)])
def test_segments_of_any_sizes_along_a_long_line(kernel_target, layout, reverse):
    offsets = np.array(LAYOUTS[layout])
    options = {"initial": whole_numbers(len(offsets) - 1, 1), "return_final": True}
    kernel_target.check("cumsum", whole_numbers(LONG), offsets=offsets, reverse=reverse, **options)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("shape", "offsets"), [((3, 0), [0]), ((3, 0), [0, 0, 0]), ((0, 4), [0, 1, 4])], ids=str
)
def test_an_empty_array(target, shape, offsets):
    options = {"offsets": offsets, "initial": sample(len(offsets) - 1), "return_final": True}
    target.check("cumsum", sample(shape), axis=1, **options)


@needs_cuda
def test_offsets_on_the_device_cause_no_wait():
    target = TorchTarget("cuda")
    x, offsets = sample(ROWS), boundaries(LENGTH)
    arrays = target.array(x), target.array(offsets)
    sf.cumsum(arrays[0], 1, offsets=arrays[1])  # compiles
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = sf.cumsum(arrays[0], 1, offsets=arrays[1])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_follows("cumsum", target.numpy(result), x, axis=1, offsets=offsets)


def scan_ones_between_guards(length, offsets, reverse):
    """With unchecked offsets and an initial value of 1000. Fails if a guard is read or written."""
    target, guard = TorchTarget("cuda"), 4096
    inside = np.s_[guard:-guard]

    def guarded(values):
        memory = garbage(len(values) + 2 * guard, "float32")
        memory[inside] = values
        return target.array(memory)[inside]

    canvas = target.garbage(length + 2 * guard, "float32")
    _, finals = sf.cumsum(
        guarded(np.ones(length)),
        offsets=target.array(np.array(offsets)),
        initial=guarded(np.full(len(offsets) - 1, 1000)),
        reverse=reverse,
        return_final=True,
        out=canvas[inside],
    )
    written = target.numpy(canvas)
    assert np.delete(written, inside).tobytes() == garbage(2 * guard, "float32").tobytes()
    return written[inside], target.numpy(finals)


@needs_cuda
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [LENGTH, LONG])
def test_elements_outside_unchecked_offsets_start_from_the_identity(length, reverse):
    offsets = [5, 9, length // 2]
    values, finals = scan_ones_between_guards(length, offsets, reverse)
    options = {"offsets": [0, *offsets, length], "initial": [0, 1000, 1000, 0], "reverse": reverse}
    assert_follows("cumsum", values, np.ones(length, "float32"), **options)
    assert finals.tolist() == (1000 + np.diff(offsets)).tolist()


@needs_cuda
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [LENGTH, LONG])
def test_any_unchecked_offsets_are_safe_and_leave_no_output_unwritten(length, reverse):
    for offsets in (
        [0, length + 1],
        [-1, length],
        [0, 20, 10, length],
        [length, 0],
        [-(2**63), 2**63 - 1, 2**32 + 3, -(2**31)],
        [length + 5, length + 9],
        [7, 7],
        np.random.default_rng(0).integers(-length, 2 * length, 5000),
    ):
        values, finals = scan_ones_between_guards(length, offsets, reverse)
        assert ((values >= 1) & (values <= 1000 + length)).all(), offsets
        assert ((finals >= 1000) & (finals <= 1000 + length)).all(), offsets

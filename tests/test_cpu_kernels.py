"""The CPU schedules and movers, at each of their boundaries and beside guard pages."""

import ctypes
import math
import mmap

import numpy as np
import pytest
from cpu_programs import Affine, Count, check_affine, run_copy, run_scan

import scanforge as sf
from scanforge._backends.cpu import tuning

PROGRAMS = [Affine("uint32"), Affine("uint8", reverse=True), Affine("uint64", True, heavy=True)]


def around(*sizes):
    return sorted({size + shift for size in sizes for shift in (-1, 0, 1)} - {0})


def guarded(shape, dtype, at_start=False):
    """An array that touches a page which faults on any access."""
    size, page = math.prod(shape) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    inner = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for guard in memory[:page], memory[-page:]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), page, 0) == 0
    return np.ndarray(shape, dtype, memory, page if at_start else page + inner - size)


def guarded_below(shape, dtype):
    return guarded(shape, dtype, at_start=True)


def backwards(shape, dtype):
    return np.flip(guarded(shape, dtype))


def transposed(shape, dtype):
    return guarded(shape[::-1], dtype).T


def unaligned(shape, dtype):
    """Its strides are not multiples of the item size either."""
    return guarded(shape, [("gap", np.uint8), ("value", dtype)])["value"]


def padded(shape, dtype):
    return guarded((*shape[:-1], shape[-1] + 3), dtype)[..., 3:]


PLACES = [guarded, guarded_below, backwards, transposed, unaligned, padded]


@pytest.mark.parametrize("program", PROGRAMS, ids=str)
@pytest.mark.parametrize("place", [guarded, guarded_below])
def test_rows_of_lengths_around_every_boundary(program, place):
    short = tuning.SHORT_ROW, tuning.SHORT_HEAVY_ROW
    for length in around(2, 5, *short, *(1 << k for k in range(3, 14)), 3 << 11):
        for rows in 1, 3, 67:
            check_affine(program, (rows, length), 1, place)


@pytest.mark.parametrize("program", PROGRAMS, ids=str)
@pytest.mark.parametrize("lanes", [2, 3, 8, 9, 16, 17, 65, 1500])
def test_columns_of_lengths_around_every_boundary(program, lanes):
    for length in around(2, 6, 10, 32, 64, 160, 512):
        check_affine(program, (2, length, lanes), 1, guarded)


@pytest.mark.parametrize("program", PROGRAMS, ids=str)
@pytest.mark.parametrize("place", PLACES[2:])
def test_scans_of_any_strides(program, place):
    for shape in (70, 3, 1), (5, 40, 1), (2, 2500, 1), (2, 700, 3), (3, 70, 41), (50, 3, 2):
        check_affine(program, shape, 1, place)
    check_affine(program, (3, 2, 4, 35, 2, 19), 3, place)


@pytest.mark.parametrize("program", PROGRAMS, ids=str)
@pytest.mark.parametrize("place", [guarded, guarded_below, padded])
def test_small_groups_of_lines_in_a_batch(program, place, set_threads):
    set_threads(3)
    for shape in (9, 4, 2), (1001, 3, 3), (30_001, 5, 2), (333, 2, 4), (77, 2, 7), (500, 15, 3):
        check_affine(program, shape, 1, place)


@pytest.mark.parametrize("program", PROGRAMS, ids=str)
@pytest.mark.parametrize("threads", [2, 7])
def test_lines_that_threads_share(program, threads, set_threads):
    set_threads(threads)
    for shape in (1, 1 << 20, 1), (3, 200_001, 1), (1, 150_001, 3), (1, 9001, 70), (1, 700, 1100):
        check_affine(program, shape, 1, guarded)


@pytest.mark.parametrize("shape", [(40, 3, 1), (2, 3_000_001, 1), (1, 1000, 50)])
def test_a_scan_needs_no_element_operands(shape):
    lengths = np.zeros((shape[0], 1, shape[2]), np.int64)
    run_scan(Count(), shape, 1, [], [lengths])
    assert (lengths == shape[1]).all()


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64", "complex128"])
@pytest.mark.parametrize("place", PLACES)
def test_copies_between_any_strides(dtype, place):
    shapes = [(1,), (63,), (70_001,), (300, 3), (3, 300), (6, 100), (17, 19), (130, 259), (5, 6, 7)]
    for shape in shapes:
        values = np.random.default_rng(0).integers(0, 1 << 62, shape).astype(dtype)
        there, back = place(shape, dtype), guarded(shape, dtype)
        run_copy(values, there)
        run_copy(there, back)
        assert np.array_equal(there, values)
        assert np.array_equal(back, values)


@pytest.mark.parametrize("source_shape", [(1, 1), (1, 70), (90, 1)])
def test_copies_broadcast(source_shape):
    source, target = guarded(source_shape, np.uint32), guarded((90, 70), np.uint32)
    source.flat = np.arange(source.size) + 5
    run_copy(np.broadcast_to(source, target.shape), target)
    assert (target == source).all()


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "complex128"])
def test_copies_stretch_a_column_over_a_few_lanes(dtype):
    for shape in (3, 2), (17, 3), (5000, 3):
        source, target = guarded((shape[0], 1), dtype), guarded(shape, dtype)
        source.flat = np.arange(source.size) % 251
        run_copy(np.broadcast_to(source, shape), target)
        assert (target == source).all()


@pytest.mark.parametrize("shape", [(2, 1100), (1100, 19)])
def test_a_part_that_combines_by_or_keeps_all_its_bits(shape):
    x = np.uint32(1) << np.random.default_rng(0).integers(0, 32, shape, np.uint32)
    axis = int(np.argmax(shape))
    result = sf.associative_scan(lambda a, b: a | b, x, axis, identity=0)
    assert np.array_equal(result, np.bitwise_or.accumulate(x, axis))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape", [(3, 1100, 1), (70, 5, 1), (2, 200, 3), (2, 70, 37)])
def test_scans_read_broadcast_inputs_in_place(shape, reverse):
    rng = np.random.default_rng(0)
    b = rng.standard_normal(shape).astype(np.complex64)
    for gates_shape in (1, 1, 1), (shape[0], 1, 1), (1, shape[1], 1):
        a = guarded(gates_shape, np.complex64)
        a[...] = np.exp(1j * rng.standard_normal(gates_shape))
        expected = sf.linear_recurrence(np.broadcast_to(a, shape).copy(), b, 1, reverse=reverse)
        assert np.array_equal(sf.linear_recurrence(a, b, 1, reverse=reverse), expected)


def test_gaps_between_elements_are_not_written(set_threads):
    set_threads(3)
    whole = np.full((1 << 20, 4), -1, np.float32)
    sf.cumsum(np.ones((1 << 20, 3), np.float32), 0, out=whole[:, :3])
    assert (whole[:, 3] == -1).all()
    assert (whole[-1, :3] == 1 << 20).all()


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float32", "complex64"])
def test_vectors_whose_halves_overlap_work_in_place(dtype):
    for lanes in 5, 9, 15, 17, 23, 25, 33, 47, 65, 95, 97:
        values = np.random.default_rng(0).integers(-2, 3, (40, lanes))
        x = guarded(values.shape, dtype)
        x[...] = values
        _, final = sf.cumsum(x, 0, dtype=dtype, out=x, initial=values[0], return_final=True)
        assert np.array_equal(x, values[0] + values.cumsum(0)), lanes
        assert np.array_equal(final, x[-1]), lanes


@pytest.mark.parametrize("source", ["bool", "int8", "uint8", "int16", "float16", "bfloat16"])
@pytest.mark.parametrize(("result", "reverse"), [("int64", False), ("bfloat16", True)])
def test_narrow_elements_are_interleaved_in_words(source, result, reverse):
    step = -1 if reverse else 1
    for length in 64, 65, 66, 67, 127, 1029:
        x = guarded((length,), source)
        x[...] = np.random.default_rng(0).integers(-100, 100, length)
        expected = x.astype(result).astype(np.int64)[::step].cumsum()[::step].astype(result)
        assert np.array_equal(sf.cumsum(x, dtype=result, reverse=reverse), expected), length


@pytest.mark.parametrize("scan", [sf.cumsum, sf.logcumsumexp])
@pytest.mark.parametrize("shape", [(900_001, 1), (200_001, 3), (9001, 70), (700, 1100)])
def test_bits_depend_on_neither_threads_nor_place(scan, shape, set_threads):
    x = np.random.default_rng(0).standard_normal(shape)
    set_threads(1)
    expected, final = scan(x, 0, return_final=True)
    assert final.tobytes() == expected[-1].tobytes()
    for threads in 2, 5, 16:
        set_threads(threads)
        in_place = x.copy()
        _, final = scan(in_place, 0, out=in_place, return_final=True)
        assert in_place.tobytes() == expected.tobytes()
        assert final.tobytes() == expected[-1].tobytes()


@pytest.mark.parametrize("scan", [sf.cumsum, sf.logcumsumexp])
@pytest.mark.parametrize(
    "line_shape", [(3,), (63,), (64,), (191,), (192,), (5, 2), (15, 3), (33, 2)]
)
def test_short_lines_have_the_same_bits_in_a_batch(scan, line_shape):
    x = np.random.default_rng(0).standard_normal((101, *line_shape))
    assert scan(x, 1)[77].tobytes() == scan(x[77], 0).tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lanes", [1, 3, 9])
@pytest.mark.parametrize("slope", [0, 2.0**-20, -(2.0**-12)])
def test_carries_do_not_drift(dtype, lanes, slope):
    """A ramp's logcumsumexp is a geometric series."""
    steps = np.arange(2_000_000 // lanes)
    x = np.repeat((steps * slope).astype(dtype)[:, None], lanes, 1)
    count, rate = (steps + 1).astype(np.longdouble), np.longdouble(slope)
    exact = np.log(np.expm1(count * rate) / np.expm1(rate) if slope else count)
    scale = np.maximum(np.maximum(abs(exact), 1), steps * slope)
    assert (abs(sf.logcumsumexp(x, 0)[:, -1] - exact) <= 16 * np.finfo(dtype).eps * scale).all()

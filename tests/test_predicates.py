"""`isnan`, `isinf`, `isfinite` and `all_finite`."""

from math import inf, nan

import numpy as np
import pytest
from reference import (
    COMPLEXES,
    FLOAT8,
    FLOAT16,
    INTEGERS,
    assert_identical,
    edge_values,
    every_value,
    from_bits,
    quietly,
    sample,
)
from targets import LENGTH, LONG, ROWS, describe, emulated

import scanforge as sf

PREDICATES = ("isnan", "isinf", "isfinite")


@quietly
def expected(predicate, x):
    return getattr(np, predicate)(x if x.dtype.name in COMPLEXES else x.astype("float64"))


def complex_edge_values(dtype):
    parts = edge_values(np.finfo(dtype).dtype)
    return np.stack(np.meshgrid(parts, parts), axis=-1).view(dtype).reshape(-1)


def telling_values(dtype):
    """Every bit pattern where that is possible, and otherwise those at the edges."""
    if dtype in COMPLEXES:
        return complex_edge_values(dtype)
    return every_value(dtype) if dtype in FLOAT8 + FLOAT16 else edge_values(dtype)


FLOAT_TYPES = [
    *map(emulated, FLOAT8[::2]),
    *FLOAT8[1::2],
    *FLOAT16,
    "float32",
    emulated("float64"),
    *COMPLEXES,
]


@pytest.mark.parametrize("predicate", PREDICATES)
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_floats_are_classified_by_their_bits(target, predicate, dtype):
    x = telling_values(dtype)
    assert_identical(target.run(getattr(sf, predicate), x), expected(predicate, x))


@pytest.mark.emulated
def test_a_complex_number_can_be_both_nan_and_inf(target):
    x = np.array([complex(inf, nan), complex(1, nan), complex(1, -inf), 1j], "complex64")
    assert target.run(sf.isnan, x).tolist() == [True, True, False, False]
    assert target.run(sf.isinf, x).tolist() == [True, False, True, False]
    assert target.run(sf.isfinite, x).tolist() == [False, False, False, True]


def assert_all_are_finite(target, x):
    for predicate in PREDICATES:
        result = target.run(getattr(sf, predicate), x)
        assert_identical(result, np.full(x.shape, predicate == "isfinite"))
    assert target.run(sf.all_finite, x)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["bool", *INTEGERS])
def test_integers_and_bools_are_finite(target, dtype):
    assert_all_are_finite(target, sample(ROWS, dtype))


@pytest.mark.emulated
def test_integers_with_the_bits_of_nan_and_inf_are_finite(target):
    assert_all_are_finite(target, edge_values("float32").view("int32"))


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2)], ids=describe)
def test_0d_and_empty_arrays(target, shape):
    assert_all_are_finite(target, sample(shape))


@pytest.mark.parametrize("power", [1, 4, 7, 10, 13, 16, 19])
def test_lengths_around_a_power_of_two(kernel_target, power):
    for length in (2**power - 1, 2**power, 2**power + 1):
        flags, out = sample(length, "bool"), kernel_target.garbage(length, "bool")
        sf.isnan(kernel_target.array(np.where(flags, nan, np.float32(0))), out=out)
        assert_identical(kernel_target.numpy(out), flags)


def test_a_signalling_nan_raises_nothing():
    x = from_bits([0x7F800001], "float32")
    with np.errstate(all="raise"):
        assert sf.isfinite(x).tolist() == [False]
        assert sf.isnan(x).tolist() == [True]
        assert not sf.all_finite(x)


def test_python_values_count_as_numpy():
    assert_identical(sf.isnan(nan), np.array(True))
    assert_identical(sf.isinf([1.0, -inf]), np.array([False, True]))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_all_finite_accepts_every_finite_value_and_rejects_one_other(target, dtype):
    values = telling_values(dtype)
    is_finite = expected("isfinite", values)
    finite, others = values[is_finite], values[~is_finite]
    assert_identical(target.run(sf.all_finite, finite), np.array(True))
    for other in others[:: -(-len(others) // 6)]:
        finite[len(finite) // 2] = other
        assert_identical(target.run(sf.all_finite, finite), np.array(False))


@pytest.mark.parametrize("place", [0, 1, 4095, 4096, LONG // 2, LONG - 2, LONG - 1])
def test_all_finite_finds_one_nan_anywhere(kernel_target, place):
    x = sample(LONG)
    x[place] = nan
    assert not kernel_target.run(sf.all_finite, x)


@pytest.mark.parametrize("dtype", [*map(emulated, FLOAT8[::2]), *FLOAT8[1::2]])
def test_all_finite_sees_each_byte_of_a_word_and_of_the_tail(kernel_target, dtype):
    values = every_value(dtype)
    is_finite = expected("isfinite", values)
    finite, others = np.resize(values[is_finite], 259), values[~is_finite]
    assert kernel_target.run(sf.all_finite, finite)
    for place, other in zip([4, 5, 6, 7, 256, 258], np.resize(others, 6), strict=True):
        x = finite.copy()
        x[place] = other
        assert not kernel_target.run(sf.all_finite, x)


def test_all_finite_does_not_overflow_on_large_values(kernel_target):
    assert kernel_target.run(sf.all_finite, np.full(LONG, np.finfo("float32").max))


def test_all_finite_does_not_look_between_the_elements(target):
    x = np.full((9, 2 * LENGTH), nan, "float32")
    x[::2, ::2] = 1
    assert target.run(sf.all_finite, x[::2, ::2])


@pytest.mark.parametrize("sequence", [list, tuple])
@pytest.mark.parametrize("spoiled", [emulated(None), 0, emulated(2), 4])
def test_all_finite_takes_a_sequence_of_mixed_arrays(target, sequence, spoiled):
    arrays = [
        sample(ROWS),
        sample(0),
        sample((), "float64"),
        sample(5, "int32"),
        sample(5, "bfloat16"),
    ]
    if spoiled is not None:
        arrays[spoiled].reshape(-1)[-1] = inf
    result = sf.all_finite(sequence(map(target.array, arrays)))
    assert_identical(target.numpy(result), np.array(spoiled is None))


def test_all_finite_of_no_arrays_is_true():
    assert_identical(sf.all_finite([]), np.array(True))

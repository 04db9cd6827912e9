"""Random values, within the range where the error bounds are promised."""

import math
from math import inf, nan

import ml_dtypes
import numpy as np
from ordering import weights
from reference import COMPLEXES, INEXACT, INTEGERS, edge_values, quietly, sample


def whole_numbers(dice, shape, dtype):
    """Small ones, which every type holds, and which often tie."""
    low = 0 if np.dtype(dtype).kind in "bu" else -3
    values = dice.fill.integers(low, 4, shape)
    if dtype in COMPLEXES:
        values = values + 1j * dice.fill.integers(low, 4, shape)
    return np.asarray(values).astype(dtype)


def signs(dice, shape, dtype):
    units = [1, -1, 1j, -1j] if dtype in COMPLEXES else [1, -1]
    return np.asarray(dice.fill.choice(units, shape)).astype(dtype)


def sprinkled(dice, x, specials):
    """With a few special values: often so few that most of a long line is still ordinary."""
    count = dice.vary([1, 3, 1 + x.size // 20]) if x.size else 0
    x = x.copy()
    x.flat[dice.fill.integers(max(x.size, 1), size=count)] = dice.fill.choice(specials, count)
    return x


def _scale(dice, dtype, result):
    """One at which no sum of millions overflows."""
    if {dtype, result} & {"float16"}:
        return dice.vary([1, 1, 2.0**-20, 30])
    return dice.vary([1, 1, 2.0**-135, 2.0**-30, 30, 1e4, 2.0**90])


@quietly
def terms(dice, shape, dtype, result, *, may_be_infinite=True, is_sum=True):
    """Of type `dtype`, for a scan of type `result`. Only a sum has room for extreme scales."""
    style = dice.vary(["normal", "normal", "whole", "constant", "sorted"])
    if dtype not in INEXACT:
        fits = result not in ("float16", "bfloat16") and style != "whole"
        return sample(shape, dtype, dice.seed()) if fits else whole_numbers(dice, shape, dtype)
    x = sample(shape, "complex64" if dtype in COMPLEXES else "float32", dice.seed())
    if result in INTEGERS:  # the cast of a number that is out of range is unspecified
        return np.asarray(np.minimum(abs(20 * x), 100)).astype(dtype)
    if style == "whole":
        x = whole_numbers(dice, shape, x.dtype.name)
    elif style == "constant":
        x = np.full(shape, 0.1, x.dtype)
    elif style == "sorted":
        x = np.sort(x, None)[:: dice.vary([1, -1])].reshape(shape)
    x = np.asarray(x * (_scale(dice, dtype, result) if is_sum else 1)).astype(dtype)
    if dtype == result and dtype in ("float64", "complex128") and style != "whole":
        x = np.asarray(x / 3)  # fills the low bits
    if dice.vary([False, False, True]):
        x = sprinkled(dice, x, [nan, 0, -0.0, *[inf, -inf, -inf] * may_be_infinite])
    return x


def logarithms(dice, shape, dtype, result):
    x = terms(dice, shape, dtype, result, may_be_infinite=result not in COMPLEXES)
    if dtype in INEXACT and dice.vary([False, True]):
        x = np.where(dice.fill.random(shape) < dice.vary([0.1, 0.99]), x.dtype.type(-inf), x)
    return x


@quietly
def factors(dice, shape, dtype, result, length):
    """No product of `length` of them leaves the range of float32, even if they are all the same."""
    if dtype == "bool":
        return np.asarray(dice.fill.random(shape) < dice.vary([0.5, 1 - 2 / (length + 2)]))
    if dtype in INTEGERS and result not in INEXACT:
        return np.asarray(sample(shape, dtype, dice.seed()) | dice.vary([0, 1, 1]))
    if dtype in INTEGERS or result in INTEGERS:
        is_signed = all(np.dtype(type).kind != "u" for type in (dtype, result))
        return signs(dice, shape, dtype) if is_signed else np.ones(shape, dtype)
    x = signs(dice, shape, dtype)
    if dice.vary([False, True, True]):
        z = sample(shape, "complex128" if dtype in COMPLEXES else "float64", dice.seed())
        growth = dice.fill.uniform(-1, 1, shape) * min(8 / (length + 1), 1)
        x = np.asarray(z / abs(z) * np.exp(growth))
        x = x.astype("float32" if result in ("float16", "bfloat16") else x.dtype).astype(dtype)
    return sprinkled(dice, x, [0, 0, nan]) if dice.vary([False, False, True]) else x


def one_way(dice, scan, shape, dtype, length):
    """Elements that all move the scan in one direction, or not at all."""
    lines = math.prod(shape) // max(length, 1), max(length, 1)
    return weights(scan, lines, dtype, dice.vary([1, -1]), seed=dice.seed()).reshape(shape)


def swinging_factors(dice, shape, axis, dtype, result):
    """Powers of two. Their products span most of the range, but only if none is skipped."""
    reach = min(min(ml_dtypes.finfo(type).maxexp for type in (dtype, result)) * 3 // 8, 400)
    levels = dice.fill.integers(-reach, reach + 1, shape)
    steps = np.diff(levels.reshape(-1) if axis is None else levels, axis=axis or 0, prepend=0)
    return np.asarray(signs(dice, shape, dtype) * 2.0 ** steps.reshape(shape)).astype(dtype)


@quietly
def bit_patterns(dice, shape, dtype):
    """Any value of the type, with its edge cases overrepresented."""
    if dtype == "bool" or dtype in INTEGERS:
        return sample(shape, dtype, dice.seed())
    if dtype in COMPLEXES:
        part = "float32" if dtype == "complex64" else "float64"
        return bit_patterns(dice, (*shape, 2), part).view(dtype).reshape(shape)
    bits = f"uint{8 * np.dtype(dtype).itemsize}"
    edges = dice.fill.choice(edge_values(dtype).view(bits), shape)
    is_edge = dice.fill.random(shape) < 0.5
    return np.where(is_edge, edges, sample(shape, bits, dice.seed())).astype(bits).view(dtype)

"""Random calls of the IEEE functions."""

from math import inf, nan

import numpy as np
import reference
from reference import COMPLEXES, FLOAT8, FLOATS, INEXACT, INTEGERS, assert_identical, quietly

import scanforge as sf
from fuzzing import values
from fuzzing.memory import values_of

_TYPES = ("bool", *INTEGERS[::3], *INEXACT, *INEXACT, *FLOAT8)


@quietly
def _holds(name, x):
    return np.asarray(getattr(np, name)(x if x.dtype.name in COMPLEXES else x.astype("float64")))


def check_predicate(dice, memory):
    name = dice.pick(["isnan", "isinf", "isfinite", "all_finite"])
    if name == "all_finite":
        return _check_all_finite(dice, memory)
    shape, options = dice.shape(), {}
    x = values.bit_patterns(dice, shape, dice.pick(_TYPES))
    if dice.chance(0.4):
        x, options["out"] = memory.place_with_output(x, shape, "bool")
    else:
        x = memory.place(x)
    (result,) = memory.call(getattr(sf, name), x, **options)
    assert_identical(result, _holds(name, x.values))


@quietly
def _check_all_finite(dice, memory):
    arrays = []
    for _ in range(dice.pick([1, 1, 2, 3])):
        x = values.bit_patterns(dice, dice.shape(), dice.pick(_TYPES))
        x[~_holds("isfinite", x)] = 0
        if x.size and x.dtype.name in INEXACT + FLOAT8 and dice.vary([False, False, True]):
            place = dice.vary([0, x.size - 1, dice.fill.integers(x.size)])
            x.flat[place] = dice.vary([nan, inf, -inf])
        arrays.append(memory.place(x))
    (result,) = memory.call(sf.all_finite, arrays if len(arrays) > 1 else arrays[0])
    assert_identical(result, np.array(all(_holds("isfinite", x.values).all() for x in arrays)))


@quietly
def check_spacing(dice, memory):
    name, shape = dice.pick(["nextafter", "nextafter", "ulp_distance"]), dice.shape()
    dtype = other_type = dice.pick(FLOATS + FLOAT8)
    if dtype in ("float32", "float64") and shape and dice.chance(0.2):
        other_type = dice.pick(["float16", "float32"])
    x, options = values.bit_patterns(dice, shape, dtype), {}
    if name == "nextafter" and dice.chance(0.3):
        options["steps"] = dice.vary([0, 2, 3, 9])
    if name == "nextafter" and dice.chance(0.4):
        x, options["out"] = memory.place_with_output(x, shape, dtype)
    else:
        x = memory.place(x)
    if dice.chance(0.25):
        y = dice.vary([0.0, -0.0, 1.0, -3.0])
    else:
        other_shape = dice.shrunk(shape)[dice.pick([0, 0, 1]) :] if dice.chance() else shape
        y = memory.place(values.bit_patterns(dice, other_shape, other_type))
    pair = (x, y)[:: dice.pick([1, 1, -1])]

    (result,) = memory.call(getattr(sf, name), *pair, **options)
    first, second = np.broadcast_arrays(*(np.asarray(v).astype(dtype) for v in values_of(pair)))
    flat = first.reshape(-1), second.reshape(-1)
    if name == "nextafter":
        expected = reference.nextafter(*flat, options.get("steps", 1))
    else:
        expected = reference.ulp_distance(*flat)
    assert_identical(result, expected.reshape(shape))

"""Random scans, with every option."""

import math
from functools import partial
from math import inf, nan

import numpy as np
import ordering
import plain_loop
import torch
from plain_loop import Walk
from reference import COMPLEXES, EXTREMES, FAMILY, FLOATS, INEXACT, INTEGERS, assert_equal, quietly

import scanforge as sf
from fuzzing import values
from fuzzing.memory import NumPyMemory, arrays_of, values_of

_REALS = ("bool", *INTEGERS, *FLOATS, *FLOATS)
_COURSE = ("axis", "reverse", "where", "segments", "offsets")


class Course:
    """A shape, and the options that say which elements a scan visits and what it returns."""

    def __init__(self, dice, memory, *, may_flatten):
        self._dice, self._memory = dice, memory
        self.shape = shape = dice.shape()
        flattens = not shape or ((may_flatten or len(shape) == 1) and dice.chance(0.15))
        axis = None if flattens else dice.pick(range(-len(shape), len(shape)))
        self.axis, self.length = axis, math.prod(shape) if flattens else shape[axis]
        self.options = options = {"axis": axis, "reverse": dice.chance(0.4)}
        if dice.chance(0.3):
            options["where"] = self._along_axis(self._mask, True)
        cut = dice.pick([None, None, None, "segments", "offsets"])
        if cut == "segments":
            options["segments"] = self._along_axis(partial(self._ids, dice.pick(INTEGERS)), 5)
        elif cut == "offsets":
            options["offsets"] = self._offsets()
        if cut != "segments" and dice.chance(0.35):
            options["return_final"] = True
        if dice.chance(0.45):
            options["exclusive" if cut or dice.chance() else "include_initial"] = True
        self.walk = Walk(shape, **{k: values_of(v) for k, v in options.items() if k in _COURSE})

    @property
    def result_shape(self):
        shape = list(self.walk.shape)
        shape[self.walk.axis] += "include_initial" in self.options
        is_scalar = not self.shape and shape == [1] and not isinstance(self._memory, NumPyMemory)
        return () if is_scalar else tuple(shape)

    def as_lines(self, result):
        """PyTorch's scan of a 0-d array is 0-d, and the plain loop's a line of one."""
        assert result.shape == self.result_shape
        return np.atleast_1d(result)

    def initial(self, dtype):
        dice, shape = self._dice, self.walk.ends_shape
        if dice.chance(0.35):
            return values.whole_numbers(dice, (), dtype).item()
        if dice.chance():
            shape = dice.shrunk(shape)
        return self._memory.place(values.whole_numbers(dice, shape, dtype))

    def _along_axis(self, make, scalar):
        form = self._dice.pick(["scalar", *["line", "whole", "shrunk"] * 4])
        if form == "scalar" or not self.shape:
            return scalar
        shapes = {"line": (self.length,), "whole": self.shape}
        return self._memory.place(make(shapes.get(form) or self._dice.shrunk(self.shape)))

    def _mask(self, shape):
        return self._dice.fill.random(shape) < self._dice.vary([0.001, 0.1, 0.7, 0.999])

    def _ids(self, dtype, shape):
        changes = self._dice.fill.random(shape) < self._dice.vary([0.0002, 0.01, 0.3])
        if self.axis is None or len(shape) == 1:
            numbers = np.add.accumulate(changes.reshape(-1), dtype=int).reshape(shape)
        else:
            numbers = np.add.accumulate(changes, self.axis, dtype=int)
        # They differ only in their highest bits, and come back.
        return (numbers % 3 << 8 * np.dtype(dtype).itemsize - 2).astype(dtype)

    def _offsets(self):
        dice = self._dice
        count = dice.vary([0, 1, 5, min(self.length // 3, 3000)])
        cuts = dice.fill.integers(self.length + 1, size=count)
        cuts -= cuts % dice.vary([1, 1, 32, 4096])
        offsets = np.sort([0, *cuts, self.length])
        dtype = dice.pick(["int32", "int64", list])
        if dtype is list:
            return offsets.tolist()
        return self._memory.place(offsets.astype(dtype), may_repeat=False)


def _types(dice, memory, scan):
    """Those of the input and the result, and whether the latter must be asked for."""
    dtype = dice.pick(_REALS if scan in EXTREMES else _REALS + COMPLEXES * 2)
    is_floating = scan in ("logcumsumexp", "linear_recurrence")
    if is_floating and dice.chance(0.8):
        dtype = dice.pick(INEXACT)
    if dice.chance(0.25):
        results = _REALS if scan in EXTREMES else INEXACT if is_floating else _REALS + COMPLEXES
        return dtype, dice.pick(COMPLEXES if dtype in COMPLEXES else results), True
    if dtype in INEXACT or scan in EXTREMES:
        return dtype, dtype, False
    if is_floating:
        return dtype, memory.default_float, False
    is_unsigned = dtype.startswith("uint") and isinstance(memory, NumPyMemory)
    return dtype, "uint64" if is_unsigned else "int64", False


def _factors(dice, course, shape, dtype, result, *, has_room=True):
    """Also whether any one of them may be repeated along the axis."""
    may_swing = {dtype, result} <= set(INEXACT) and shape == course.shape and shape
    if may_swing and "where" not in course.options and dice.chance(0.2) and has_room:
        return values.swinging_factors(dice, shape, course.axis, dtype, result), False
    return values.factors(dice, shape, dtype, result, course.length), True


@quietly
def _gates(dice, memory, course, dtype, result):
    options = course.options
    # With wide integers for terms, gates that swing would make the exact result overflow.
    has_room = dtype not in INTEGERS or np.dtype(dtype).itemsize < 4
    if dice.chance(0.15):
        return dice.vary([0.5, -0.999, 1.0, 0.0])
    if "dtype" in options:
        dtype = dice.pick(INEXACT if result in COMPLEXES else FLOATS)
    elif dtype in COMPLEXES and dice.chance():
        dtype = np.finfo(dtype).dtype.name
    elif dtype not in INEXACT:
        dtype = result
    shape = dice.shrunk(course.shape) if dice.chance(0.4) else course.shape
    if dice.chance(0.25):
        options["log_a"] = True
        decays = -dice.fill.random(shape) * min(dice.vary([1, 8]) / (course.length + 1), 1)
        turns = 1j * dice.fill.standard_normal(shape) if dtype in COMPLEXES else 0
        return memory.place(np.asarray(decays + turns).astype(dtype))
    gates, may_repeat = _factors(dice, course, shape, dtype, result, has_room=has_room)
    return memory.place(gates, may_repeat=may_repeat)


@quietly
def check_family(dice, memory):
    scan = dice.pick([*FAMILY, "cumsum", "logcumsumexp", "linear_recurrence"])
    course = Course(dice, memory, may_flatten=scan != "linear_recurrence")
    shape, options = course.shape, course.options
    dtype, result, is_cast = _types(dice, memory, scan)
    if is_cast:
        options["dtype"] = result
    if scan in EXTREMES and dice.chance(0.6):
        options["return_indices"] = True
    if dice.chance(0.4):
        options["initial"] = course.initial(result)

    gates, may_repeat, is_real = [], True, result not in COMPLEXES
    if scan == "cumprod":
        x, may_repeat = _factors(dice, course, shape, dtype, result)
        if is_real and {dtype, result} <= set(FLOATS) and dice.vary([False, False, True]):
            x = values.sprinkled(dice, x, [inf, -inf])
    elif scan == "logcumsumexp":
        x = values.logarithms(dice, shape, dtype, result)
    elif scan == "linear_recurrence":
        gates = [_gates(dice, memory, course, dtype, result)]
        # After a run of gates like 0.5 has underflowed, it is open whether inf survives it.
        may_be_infinite = is_real and not isinstance(gates[0], float)
        x = values.terms(dice, shape, dtype, result, may_be_infinite=may_be_infinite, is_sum=False)
    else:
        x = values.terms(dice, shape, dtype, result)
    if scan in ordering.ORDERED and dtype == result in FLOATS and dice.chance(0.4):
        x, may_repeat = values.one_way(dice, scan, shape, dtype, course.length), False
    if dice.chance(0.3):
        x, options["out"] = memory.place_with_output(x, course.result_shape, result)
    else:
        x = memory.place(x, may_repeat=may_repeat)

    first, *others = memory.call(getattr(sf, scan), *gates, x, **options)
    if options.get("return_indices"):
        others[0] = course.as_lines(others[0])
    results = (course.as_lines(first), *others) if others else course.as_lines(first)
    options = {name: value for name, value in values_of(options).items() if name != "out"}
    operands = values_of([*gates, x])
    plain_loop.assert_follows(scan, results, *operands, **options | {"dtype": result})
    if scan in ordering.ORDERED and result in FLOATS:
        ordering.assert_ordered(scan, results, *operands, **options)


@quietly
def check_gradients(dice, memory):
    """Real and in reverse mode, with values on which little but logcumsumexp rounds."""
    scan = dice.pick([*FAMILY, "logcumsumexp", "linear_recurrence"])
    dtype, course = dice.pick(["float32", "float64"]), Course(dice, memory, may_flatten=False)
    if not course.shape or not math.prod(course.shape):
        return check_family(dice, memory)
    shape, options = course.shape, course.options
    options.pop("include_initial", None)
    makers = {"cumprod": [values.signs], "linear_recurrence": [values.signs, values.whole_numbers]}
    operands = [make(dice, shape, dtype) for make in makers.get(scan, [values.whole_numbers])]
    operands[0] = values.sprinkled(dice, operands[0], [0])
    operands = list(map(memory.place, operands))
    options["initial"] = memory.place(values.whole_numbers(dice, course.walk.ends_shape, dtype))
    memory.describe(getattr(sf, scan), operands, options)

    leaves = [x.array.requires_grad_() for x in (*operands, options["initial"])]
    sf.set_num_threads(dice.vary([1, 2, 3, 7]))
    results = getattr(sf, scan)(*arrays_of(operands), **arrays_of(options))
    results = results if options.pop("return_final", False) else (results,)
    types = [str(y.dtype).removeprefix("torch.") for y in results]
    cotangents = [
        memory.place(values.whole_numbers(dice, tuple(y.shape), type))
        for y, type in zip(results, types, strict=True)
    ]
    memory.describe(torch.autograd.grad, cotangents, {})
    gradients = torch.autograd.grad(results, leaves, arrays_of(cotangents))
    memory.verify()

    operands, options = values_of(operands), values_of(options)
    unused = [*operands, options["initial"]]
    _, expected = plain_loop.derivatives(scan, operands, unused, values_of(cotangents), **options)
    if scan == "logcumsumexp":  # all its slopes are positive, so these are the sums of magnitudes
        sizes = [abs(cotangent.values) for cotangent in cotangents]
        _, sizes = plain_loop.derivatives(scan, operands, unused, sizes, **options)
    for i, (gradient, exact) in enumerate(zip(gradients, expected, strict=True)):
        scale = sizes[i] if scan == "logcumsumexp" else abs(exact)
        error = abs(memory.numpy(gradient) - exact)
        assert (error <= 256 * np.finfo(dtype).eps * scale).all(), f"gradient {i}: {error.max()}"


def _compose(xp, earlier, later):
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def _fill_forward(xp, earlier, later):
    return (xp.where(later[0] != 0, later[0], earlier[0]),)


def _first_peak(xp, earlier, later):
    rises = later[0] > earlier[0]
    return tuple(xp.where(rises, new, old) for old, new in zip(earlier, later, strict=True))


def _mixed(xp, earlier, later):
    return earlier[0] ^ later[0], xp.maximum(earlier[1], later[1]), earlier[2] | later[2]


# These two are not associative. Like the others, they turn the identity and an element into that.


def _hash(xp, earlier, later):
    return earlier[0] * 31 + later[0], earlier[1] * 3 + (later[1] ^ earlier[0])


def _reset_when_far(xp, earlier, later):
    return (xp.where(abs(earlier[0]) > 20, later[0], earlier[0] + later[0]),)


_IN_ORDER = (_hash, _reset_when_far)
# Their reference takes a step of Python for each position.
_LONGEST_IN_ORDER = 5000


def _custom_operator(dice):
    """One that never rounds, with the type, the identity and the values of each of its parts."""
    integer, real, number = dice.pick(INTEGERS), dice.pick(FLOATS), dice.pick(INEXACT[2:])
    anything, whole = values.bit_patterns, values.whole_numbers

    def odd(dice, shape, dtype):
        return np.asarray(anything(dice, shape, dtype) | 1)

    def sparse(dice, shape, dtype):
        kept = dice.fill.random(shape) < dice.vary([0.001, 0.3])
        return np.where(kept, whole(dice, shape, dtype), np.zeros((), dtype))

    def with_nan(dice, shape, dtype):
        return values.sprinkled(dice, whole(dice, shape, dtype), [nan, 9])

    return dice.pick(
        [
            (_compose, [(integer, 1, odd), (integer, 0, anything)]),
            (_compose, [(number, 1, values.signs), (number, 0, whole)]),
            (_fill_forward, [(dice.pick(_REALS + COMPLEXES), 0, sparse)]),
            (_first_peak, [(real, -inf, whole), (integer, 0, anything)]),
            (_mixed, [(integer, 0, anything), (real, -inf, with_nan), ("bool", False, sparse)]),
            (_hash, [(integer, 0, anything), (integer, 0, anything)]),
            (_reset_when_far, [(real, 0, whole)]),
        ]
    )


@quietly
def check_custom_operator(dice, memory):
    combine, parts = _custom_operator(dice)
    course, in_order = Course(dice, memory, may_flatten=False), combine in _IN_ORDER
    if in_order and course.length > _LONGEST_IN_ORDER:
        return check_custom_operator(dice, memory)
    shape, options, walk = course.shape, course.options, course.walk
    types, identity, makers = zip(*parts, strict=True)
    shapes = [dice.shrunk(shape) if dice.chance(0.2) else shape for _ in parts[1:]] + [shape]
    xs = [make(dice, own, type) for make, own, type in zip(makers, shapes, types, strict=True)]
    if dice.chance(0.3):
        pairs = (memory.place_with_output(x, course.result_shape, x.dtype) for x in xs)
        xs, options["out"] = zip(*pairs, strict=True)
    else:
        xs = tuple(map(memory.place, xs))
    if dice.chance(0.4):
        options["initial"] = tuple(map(course.initial, types))
    if not in_order and dice.chance():
        options["assume_associative"] = True
    results = memory.call(
        sf.associative_scan, partial(combine, sf.math), xs, identity=identity, **options
    )

    starts = values_of(options.get("initial", identity))
    terms = [
        np.concatenate([walk.ends(np.asarray(start).astype(type)), walk.elements(x.values)])
        for start, type, x in zip(starts, types, xs, strict=True)
    ]
    rows = walk.before if "exclusive" in options else walk.after
    if "include_initial" in options:
        rows = np.r_[walk.before, 2 * walk.length]
    assert len(results) == len(parts) * (1 + ("return_final" in options))
    for i, states in enumerate(walk.running(partial(combine, np), *terms, in_order=in_order)):
        assert results[i].dtype == types[i]
        assert_equal(walk.ordered(course.as_lines(results[i])), states[rows])
        if "return_final" in options:
            assert_equal(walk.ends(results[len(parts) + i]), states[walk.finals])

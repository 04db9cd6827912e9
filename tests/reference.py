"""Expected values and the promised error bounds, in NumPy. Nothing here calls a library's scan."""

import math
from functools import cache

import ml_dtypes
import numpy as np

SCANS = ("cumsum", "logcumsumexp")
EXTREMES = ("cummax", "cummin")
FAMILY = (*SCANS, "cumprod", *EXTREMES, "linear_recurrence")
IDENTITY = {
    "cumsum": 0,
    "logcumsumexp": -np.inf,
    "cumprod": 1,
    "cummax": -np.inf,
    "cummin": np.inf,
    "linear_recurrence": 0,
}

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOAT8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
FLOAT16 = ("float16", "bfloat16")
FLOATS = (*FLOAT16, "float32", "float64")
COMPLEXES = ("complex64", "complex128")
INEXACT = (*FLOATS, *COMPLEXES)

INT64_MAX = 2**63 - 1

quietly = np.errstate(all="ignore")


# Inputs


def sample(shape, dtype="float32", seed=0):
    """Normal floats, integers from the type's whole range, or bools that are mostly false."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.name == "bool":
        return np.asarray(rng.random(shape) < 0.1)
    if dtype.name in INTEGERS:
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    if dtype.name in COMPLEXES:
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def garbage(shape, dtype):
    """All bits set: NaN in most floats, and not even a valid bool."""
    values = np.empty(shape, dtype)
    values.reshape(-1).view(np.uint8)[:] = 0xFF
    return values


def from_bits(bits, dtype):
    return np.array(bits, f"uint{8 * np.dtype(dtype).itemsize}").view(dtype)


def every_value(dtype):
    """Each bit pattern of an 8- or 16-bit type."""
    return from_bits(np.arange(256 ** np.dtype(dtype).itemsize), dtype)


def edge_values(dtype):
    """The bit patterns around zero, the smallest normal, one, infinity and NaN, in both signs."""
    info = ml_dtypes.finfo(dtype)
    sign = 1 << info.bits - 1
    marks = np.array([0, info.smallest_normal, 1, info.max], dtype).view(f"uint{info.bits}")
    near = {(int(mark) + step) % sign for mark in marks for step in range(-2, 4)}
    return from_bits([bits | top for top in (0, sign) for bits in sorted(near)], dtype)


def telling_pairs(dtype):
    """Two arrays: all pairs of 8-bit values; for wider types, many values against special ones.

    Those are every 16-bit value, or edge values and random bits, against the edge values (in 16
    bits: a few of them), themselves, their neighbours and their negatives.
    """
    size = np.dtype(dtype).itemsize
    bits = f"uint{8 * size}"
    if size == 1:
        return tuple(array.reshape(-1) for array in np.meshgrid(*[every_value(dtype)] * 2))
    if size == 2:
        x, fixed = every_value(dtype), np.array([0, -0.0, 1, np.inf, -np.inf, np.nan], dtype)
    else:
        fixed = edge_values(dtype)
        x = np.concatenate([fixed, sample(1024 - len(fixed), bits).view(dtype)])
    related = [x, *(x.view(bits) ^ flip for flip in (1, 1 << 8 * size - 1))]
    others = np.concatenate([np.repeat(fixed, len(x)), *(each.view(dtype) for each in related)])
    return np.resize(x, others.shape), others


# Exact comparisons


@quietly
def assert_identical(actual, expected):
    """The same type, shape and bits, except that any NaN matches any other."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if actual.dtype.name in COMPLEXES:
        assert_identical(actual.real, expected.real)
        assert_identical(actual.imag, expected.imag)
        return
    bits = f"uint{8 * actual.itemsize}"
    both_nan = (actual != actual) & (expected != expected)
    _assert_all((actual.view(bits) == expected.view(bits)) | both_nan, actual, expected)


@quietly
def assert_equal(actual, expected):
    """The same shape and values, of any type. The zeros are equal, and so are all NaNs."""
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    good = (actual == expected) | ((actual != actual) & (expected != expected))
    _assert_all(np.asarray(good), actual, expected)


@quietly
def assert_close(actual, expected, eps=16):
    """Within `eps` epsilons of the type of `actual`, relative to each expected part."""
    expected = np.asarray(expected, precise_type(actual.dtype))
    assert actual.shape == expected.shape
    for part in (np.real, np.imag):
        bound = eps * float(ml_dtypes.finfo(actual.dtype).eps) * np.abs(part(expected))
        _assert_within(part(actual), part(expected), bound)


def _assert_all(good, actual, expected, bound=0):
    if not good.all():
        at = np.unravel_index(np.argmin(good), good.shape)
        raise AssertionError(
            f"{np.count_nonzero(~good)} of {good.size} elements are wrong; the first, at "
            f"{tuple(map(int, at))}, is {actual[at]!r} and should be {expected[at]!r} "
            f"to within {np.broadcast_to(bound, good.shape)[at]!r}"
        )


# Scans


def state_type(scan, dtype):
    name = np.dtype(dtype).name
    if name in FLOAT16 and scan not in EXTREMES:
        return np.dtype("float32")
    if scan == "cumsum" and name in INEXACT:
        return np.promote_types(name, "float64")
    return np.dtype(name)


def running(combine, *terms):
    """The inclusive scan of a tuple of arrays along axis 0, as a plain loop.

    A long line is cut into blocks that are looped over side by side. That is fast enough for
    millions of elements, and rounding errors grow only with the root of the length.
    """
    length = len(terms[0])
    if length <= 256:
        states = [term.copy() for term in terms]
        for i in range(1, length):
            combined = combine([s[i - 1 : i] for s in states], [s[i : i + 1] for s in states])
            for state, value in zip(states, combined, strict=True):
                state[i : i + 1] = value
        return states

    size = min(math.isqrt(length), 256)
    count = -(-length // size)

    def side_by_side(term):
        padded = np.concatenate([term, term[: count * size - length]])
        return padded.reshape(count, size, *term.shape[1:]).swapaxes(0, 1)

    blocks = running(combine, *map(side_by_side, terms))
    carries = running(combine, *(block[-1] for block in blocks))
    combined = combine([carry[None, :-1] for carry in carries], [block[:, 1:] for block in blocks])
    for block, value in zip(blocks, combined, strict=True):
        block[:, 1:] = value
    rest = terms[0].shape[1:]
    return [block.swapaxes(0, 1).reshape(count * size, *rest)[:length] for block in blocks]


def running_sum(terms, running=running):
    """Along axis 0 and in the type of `terms`, so integers wrap and bools are ORed."""
    return running(lambda earlier, later: [earlier[0] + later[0]], terms)[0]


def running_max(terms, running=running):
    return running(lambda earlier, later: [np.maximum(earlier[0], later[0])], terms)[0]


def precise_type(dtype):
    """A type in which the reference's own rounding is far below the bounds for `dtype`."""
    name = np.dtype(dtype).name
    if name in COMPLEXES:
        return np.clongdouble if name == "complex128" else np.complex128
    return np.longdouble if name == "float64" else np.float64


def ulp(values, dtype):
    """The spacing of `dtype` at `values`."""
    info = ml_dtypes.finfo(dtype)
    magnitudes = np.maximum(np.abs(values).astype(np.float64), float(info.smallest_normal))
    return np.ldexp(float(info.eps), np.frexp(magnitudes)[1] - 1)


class ExactSum:
    """The running sums of `terms` along axis 0, as the yardstick for results of type `dtype`.

    Another function may take the place of `running`, to skip terms or to restart.
    """

    def __init__(self, terms, dtype, running=running):
        self.dtype = dtype
        self.values = running_sum(terms, running)
        if dtype.name in INEXACT:
            parts = (terms.real, terms.imag) if dtype.name in COMPLEXES else (terms,)
            self.magnitudes = [running_sum(np.abs(p).astype(np.float64), running) for p in parts]

    def check(self, actual, rows):
        exact = self.values[rows]
        if self.dtype.name not in INEXACT:
            assert_identical(actual, exact)
            return
        bits = ml_dtypes.finfo(self.dtype).bits
        share = {16: 2.0**-18, 32: 2.0**-36, 64: 2.0**-40}[bits]
        for part, magnitudes in zip((np.real, np.imag), self.magnitudes, strict=False):
            bound = share * magnitudes[rows]
            if bits < 64:
                bound = bound + ulp(part(exact), actual.dtype)
            _assert_within(part(actual), part(exact), bound)


class ExactLogSumExp:
    """The same for logcumsumexp. Complex terms with a real part of +inf are not covered."""

    def __init__(self, terms, dtype, running=running):
        is_complex = dtype.name in COMPLEXES
        ones = np.ones_like(terms.real)
        if is_complex:
            phases = np.where(terms.real == -np.inf, 0, terms.imag)
            units = np.cos(phases) + 1j * np.sin(phases)
            top, total, magnitude, self.leading_phase = running(
                self._combine_complex, terms.real, units, ones, phases
            )
        else:
            top, total = running(self._combine, terms, ones)
        self.values = top + np.log(total)
        self.scale = np.maximum(1, np.maximum(np.abs(self.values), np.abs(top)))
        if is_complex:
            self.scale = np.maximum(self.scale, running_max(np.abs(phases), running))
            self.scale *= 2 * magnitude / np.abs(total)

    @staticmethod
    def _combine(earlier, later):
        """States (top, *sums) stand for exp(top) * sums."""
        rises = later[0] > earlier[0]
        ratio = np.exp(np.where(earlier[0] == later[0], 0, -np.abs(earlier[0] - later[0])))
        pairs = zip(earlier[1:], later[1:], strict=True)
        sums = [np.where(rises, a * ratio + b, a + b * ratio) for a, b in pairs]
        return [np.maximum(earlier[0], later[0]), *sums]

    def _combine_complex(self, earlier, later):
        phase = np.where(later[0] > earlier[0], later[-1], earlier[-1])
        return [*self._combine(earlier[:-1], later[:-1]), phase]

    def check(self, actual, rows):
        exact, info = self.values[rows], ml_dtypes.finfo(actual.dtype)
        bound = (1 if info.bits == 16 else 16) * float(info.eps) * self.scale[rows]
        _assert_within(actual.real, exact.real, bound)
        if actual.dtype.name in COMPLEXES:
            phase, meaningless = actual.imag.astype(exact.imag.dtype), exact.real == -np.inf
            pi = np.arccos(phase.dtype.type(-1))
            nearest = exact.imag + 2 * pi * np.round((phase - exact.imag) / (2 * pi))
            right = np.abs(phase - nearest) <= bound
            right &= np.abs(phase - self.leading_phase[rows]) <= pi + bound
            right |= meaningless | (np.isnan(phase) & np.isnan(exact.imag))
            _assert_all(right, phase, self.leading_phase[rows] + self._turn(rows), bound)

    def _turn(self, rows):
        return np.angle(np.exp(1j * (self.values[rows].imag - self.leading_phase[rows])))


class ExactRecurrence:
    """The same for h[t] = gates[t] * h[t-1] + terms[t]."""

    def __init__(self, gates, terms, dtype, running=running):
        sizes = np.abs(terms).astype(np.float64)
        ages, steps = np.zeros_like(sizes), np.ones_like(sizes)
        _, self.values, sizes, ages, _ = running(self._combine, gates, terms, sizes, ages, steps)
        eps = float(np.finfo(state_type("linear_recurrence", dtype)).eps)
        self.drift = 2 * eps * (ages + 17 * sizes)

    @staticmethod
    def _combine(earlier, later):
        """`size` sums the magnitudes of the terms in h, and `age` weighs each by t - s."""
        gate, h, size, age, steps = earlier
        decay = np.abs(later[0]).astype(np.float64)
        return [
            gate * later[0],
            later[0] * h + later[1],
            decay * size + later[2],
            decay * (age + later[4] * size) + later[3],
            steps + later[4],
        ]

    def check(self, actual, rows):
        exact = self.values[rows]
        bound = ulp(exact, actual.dtype) + self.drift[rows]
        _assert_within(actual, exact, bound * (2 if actual.dtype.name in COMPLEXES else 1))


class ExactFloatProduct(ExactRecurrence):
    """The one-term case. Terms of 0 cannot stand in for the others: inf times them is NaN."""

    def __init__(self, factors, dtype, running=running):
        def combine(earlier, later):
            return [earlier[0] * later[0], earlier[1] + later[1]]

        self.values, counts = running(combine, factors, np.ones(factors.shape))
        eps = float(np.finfo(state_type("cumprod", dtype)).eps)
        self.drift = 2 * eps * (counts - 1 + 17) * np.abs(self.values).astype(np.float64)


class ExactProduct:
    """The same for products of integers, which wrap, and of bools."""

    def __init__(self, terms, running=running):
        (self.values,) = running(lambda earlier, later: [earlier[0] * later[0]], terms)

    def check(self, actual, rows):
        assert_identical(actual, self.values[rows])


class ExactExtreme:
    """The same for cummax and cummin, with the index that goes with each value."""

    def __init__(self, scan, terms, indices, running=running):
        reaches = np.greater_equal if scan == "cummax" else np.less_equal

        def combine(earlier, later):
            taken = reaches(later[0], earlier[0]) | (later[0] != later[0])
            return [np.where(taken, new, old) for old, new in zip(earlier, later, strict=True)]

        self.values, self.indices = running(combine, terms, indices)

    def check(self, actual, rows):
        assert_equal(actual, self.values[rows])


def _assert_within(actual, exact, bound):
    """Within `bound` of `exact`, or else its nearest value, which covers inf and overflow."""
    good = (np.abs(actual.astype(exact.dtype) - exact) <= bound) & np.isfinite(exact)
    if not good.all():
        rounded = exact.astype(np.promote_types(actual.dtype, np.float64)).astype(actual.dtype)
        good = good | (actual == rounded) | (np.isnan(exact) & (actual != actual))
    _assert_all(np.asarray(good), actual, exact, bound)


@quietly
def assert_scan(
    scan,
    result,
    x,
    axis=None,
    *,
    dtype=None,
    reverse=False,
    exclusive=False,
    include_initial=False,
    initial=None,
    return_final=False,
):
    """`result` is what the scan named `scan` may return for these arguments.

    The type that an integer `x` widens to depends on the library, and is taken on trust.
    """
    values, final = result if return_final else (result, None)
    dtype = np.dtype(dtype or (x.dtype if x.dtype.name in INEXACT else values.dtype))
    if axis is None:
        x, axis = x.reshape(-1), 0
    shape = list(x.shape)
    shape[axis] += include_initial
    assert (values.dtype, values.shape) == (dtype, tuple(shape))

    def in_scan_order(array):
        return np.moveaxis(array, axis, 0)[:: -1 if reverse else 1]

    state = state_type(scan, dtype)
    x = in_scan_order(x).astype(dtype)
    terms = np.empty(
        (1 + len(x), *x.shape[1:]), precise_type(dtype) if dtype.name in INEXACT else dtype
    )
    terms[0] = np.asarray(IDENTITY[scan] if initial is None else initial).astype(state)
    terms[1:] = x

    exact = (ExactSum if scan == "cumsum" else ExactLogSumExp)(terms, dtype)
    rows = slice(None) if include_initial else slice(-1) if exclusive else slice(1, None)
    exact.check(in_scan_order(values), rows)
    if return_final:
        assert (final.dtype, final.shape) == (state, x.shape[1:])
        exact.check(final[None], slice(-1, None))


# IEEE functions


@cache
@quietly
def number_line(dtype):
    """The values of an 8- or 16-bit float type in rising order, with one zero and no NaN."""
    values = every_value(dtype).astype(np.float64)
    return np.unique(values[~np.isnan(values)])


@quietly
def nextafter(x, toward, steps=1):
    """For two arrays of one type: the C library's function, or a look-up on the number line."""
    dtype = x.dtype
    x, toward = np.broadcast_arrays(x, toward)
    for _ in range(steps):
        if dtype.itemsize >= 4:
            x = np.nextafter(x, toward)
            continue
        line, here, there = number_line(dtype), x.astype(np.float64), toward.astype(np.float64)
        place = np.searchsorted(line, here) + (there > here) - (there < here)
        moved = line.take(place, mode="clip")
        moved = np.where(moved == 0, np.copysign(0, here), moved)
        moved = np.where(here == there, there, moved)
        x = np.where(np.isnan(here) | np.isnan(there), np.nan, moved).astype(dtype)
    return np.asarray(x)


@quietly
def ulp_distance(x, y):
    def place(values):
        if values.itemsize < 4:
            return np.searchsorted(number_line(values.dtype), values.astype(np.float64))
        # Python integers, which cannot overflow.
        magnitudes = np.abs(values).view(f"int{8 * values.itemsize}").astype(object)
        return np.where(values < 0, -magnitudes, magnitudes)

    distance = np.minimum(np.abs(place(x) - place(y)), INT64_MAX)
    return np.where((x != x) | (y != y), INT64_MAX, distance).astype(np.int64)

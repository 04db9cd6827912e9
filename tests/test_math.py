"""Python's operators and `sf.math` inside a scan, seen through lines of two elements."""

import itertools
import math
import operator
from math import inf, nan, pi

import mpmath
import numpy as np
import pytest
from targets import cpu_only, emulated

import scanforge as sf

# Every call has this many pairs, so that the tests of one table share its kernel.
COUNT = 1024
FLOATS = [emulated("float32"), emulated("float64")]
COMPLEXES = [emulated("complex64"), "complex128"]
NAMES = (
    "where maximum minimum abs sqrt exp log log1p sin cos atan2 isnan tanh sigmoid softplus silu "
    "expm1 logaddexp rsqrt clip sign floor astype stop_gradient stack concatenate matrix_transpose "
    "sum max min argmax logsumexp matmul"
)
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


def comparisons(a, b):
    """All six, as the bits of one number."""
    return sum(compare(a, b) * 2**bit for bit, compare in enumerate(COMPARISONS))


def evaluate(target, functions, operands):
    """Each of the functions on its own pair of arrays, all in one kernel."""

    def combine(earlier, later):
        return tuple(f(a, b) for f, a, b in zip(functions.values(), earlier, later, strict=True))

    def scan(*xs):
        return sf.associative_scan(combine, xs, 0, identity=(0,) * len(xs))

    assert all(len(a) <= COUNT for a, _ in operands.values())
    xs = [np.stack([np.resize(x, COUNT) for x in operands[name]]) for name in functions]
    results = zip(functions, target.run(scan, *xs), strict=True)
    return {name: y[1, : len(operands[name][0])] for name, y in results}


def evaluate_on_all_pairs(target, functions, values):
    """Yields each function's name, its results, NumPy's results and the operands."""
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    results = evaluate(target, functions, dict.fromkeys(functions, (a, b)))
    for name, function in functions.items():
        with np.errstate(all="ignore"):
            yield name, results[name], function(a, b).astype(a.dtype), a, b


def assert_within_ulps(name, result, exact, operands, limit):
    """Of the magnitude, for a complex result. `exact` computes with mpmath."""
    info = np.finfo(result.dtype)
    with mpmath.workprec(200):
        for y, *pair in zip(result.tolist(), *(x.tolist() for x in operands), strict=True):
            expected = exact(*map(mpmath.mpmathify, pair))
            if abs(expected) < float(info.max):
                size = max(float(abs(expected)), float(info.smallest_normal))
                ulp = math.ldexp(float(info.eps), math.frexp(size)[1] - 1)
                assert abs(y - expected) / ulp <= limit, (name, pair, y)


class Draws:
    """Seeded operands."""

    def __init__(self, dtype):
        self.info, self.random = np.finfo(dtype), np.random.default_rng(0)
        self.lowest, self.highest = map(math.log, (self.info.smallest_subnormal, self.info.max))

    def between(self, low, high):
        return self.random.uniform(low, high, COUNT)

    def sizes(self, low=None, high=None):
        """Positive, with evenly spread exponents; by default over the type's whole range."""
        low = math.log(low) if low else self.lowest
        return np.exp(self.between(low, math.log(high) if high else self.highest))

    def signed(self, *limits):
        return self.sizes(*limits) * self.random.choice([-1, 1], COUNT)

    def phasors(self):
        return np.exp(1j * self.between(-pi, pi))

    def mix(self, *arrays):
        return np.choose(np.arange(COUNT) % len(arrays), arrays)


REAL = {
    "sqrt": lambda a, b: sf.math.sqrt(a),
    "exp": lambda a, b: sf.math.exp(a),
    "log": lambda a, b: sf.math.log(a),
    "log1p": lambda a, b: sf.math.log1p(a),
    "sin": lambda a, b: sf.math.sin(a),
    "cos": lambda a, b: sf.math.cos(a),
    "atan2": sf.math.atan2,
    "power": operator.pow,
}
EXACTLY_ROUNDED = {
    "arithmetic": lambda a, b: -(a * b) + (2 - a) / b,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "abs": lambda a, b: abs(a),
    "maximum": sf.math.maximum,
    "minimum": sf.math.minimum,
    "where": lambda a, b: sf.math.where(a, sf.math.where(sf.math.isnan(b), 7, b), -0.0),
    "comparisons": comparisons,
}


def special_floats(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 3, 1000, info.max, inf]
    return np.array([nan, *sizes, *np.negative(sizes)], dtype)


def assert_same_values(name, result, expected, **tolerance):
    np.testing.assert_allclose(result, expected, err_msg=name, **({"rtol": 0} | tolerance))
    if name not in ("maximum", "minimum"):  # which of two zeros they give is open
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(
            np.signbit(result[numbers]), np.signbit(expected[numbers]), err_msg=name
        )


@pytest.mark.parametrize("dtype", FLOATS)
def test_real_functions_are_within_a_few_ulp_everywhere(kernel_target, dtype):
    draw = Draws(dtype)
    near_zeros = np.round(draw.signed(1, 2.0**49)) * (pi / 2)
    angles = draw.mix(draw.between(-10, 10), draw.signed(None, 2.0**50), near_zeros)
    positive = draw.mix(draw.sizes(), draw.between(0.5, 2), 1 + draw.signed(1e-6, 0.1))
    positive = positive.astype(dtype).astype(float)
    logarithms = draw.mix(draw.between(draw.lowest, draw.highest), draw.signed(None, 10))
    sizes = draw.sizes(None, draw.info.max / 4)
    operands = {
        "sqrt": (positive, positive),
        "exp": (logarithms, logarithms),
        "log": (positive, positive),
        "log1p": (draw.mix(draw.sizes(), -draw.sizes(None, 0.9), draw.between(-1, 2)), positive),
        "sin": (angles, angles),
        "cos": (angles, angles),
        "atan2": (sizes * draw.between(-4, 4), draw.mix(sizes, -sizes, draw.signed())),
        "power": (positive, logarithms / np.log(positive)),
    }
    operands = {name: [x.astype(dtype) for x in pair] for name, pair in operands.items()}
    for name, result in evaluate(kernel_target, REAL, operands).items():
        pair = operands[name][: 2 if name in ("atan2", "power") else 1]
        assert_within_ulps(name, result, getattr(mpmath, name), pair, 4)


@pytest.mark.parametrize("dtype", FLOATS)
def test_real_functions_have_the_special_values_of_ieee(kernel_target, dtype):
    info = np.finfo(dtype)
    tolerance = {"rtol": 8 * info.eps, "atol": info.smallest_subnormal}
    for name, result, expected, a, _ in evaluate_on_all_pairs(
        kernel_target, REAL, special_floats(dtype)
    ):
        if name in ("sin", "cos"):
            expected[abs(a) > 2.0**50] = nan
        assert_same_values(name, result, expected, **tolerance)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators_have_the_special_values_of_numpy(kernel_target, dtype):
    for name, result, expected, a, b in evaluate_on_all_pairs(
        kernel_target, EXACTLY_ROUNDED, special_floats(dtype)
    ):
        if name == "remainder":
            expected[abs(a) / np.float64(2**52) >= abs(b)] = nan
            expected[(a == 0) & (b != 0) & (b == b)] = np.copysign(0, b)[(a == 0) & (abs(b) > 0)]
        rtol = np.finfo(dtype).eps if name == "floor_divide" else 0
        assert_same_values(name, result, expected, rtol=rtol)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_floor_division_and_remainder_are_exact(kernel_target, dtype):
    draw = Draws(dtype)
    b = draw.mix(draw.signed(None, draw.info.max / 2**52), draw.signed(0.1, 10)).astype(dtype)
    quotients = draw.signed(0.1, 2.0**51)
    a = (b * draw.mix(quotients, quotients, np.round(quotients))).astype(dtype)
    a[:8], b[:8] = draw.info.max, draw.info.max / np.arange(1, 9)
    results = evaluate(kernel_target, EXACTLY_ROUNDED, dict.fromkeys(EXACTLY_ROUNDED, (a, b)))
    np.testing.assert_array_equal(results["remainder"], a % b)
    ratios = zip(*(map(float.as_integer_ratio, x.tolist()) for x in (a, b)), strict=True)
    floors = [(p * s) // (q * r) for (p, q), (r, s) in ratios]
    np.testing.assert_array_equal(results["floor_divide"], np.array(floors).astype(dtype))


@pytest.mark.parametrize("dtype", ["float32", cpu_only("float64")])
def test_constant_powers(kernel_target, dtype):
    exponents = [0, 1, 2, 3.0, 7, 8, 9, -1, -2, -8, 0.5, np.int8(5)]
    functions = {n: lambda a, b, n=n: a**n for n in exponents}
    x = Draws(dtype).sizes(0.01, 100).astype(dtype)
    for n, result in evaluate(kernel_target, functions, dict.fromkeys(functions, (x, x))).items():
        assert_within_ulps(n, result, lambda a, n=n: a ** float(n), [x], 8)


INTEGER = {
    "arithmetic": lambda a, b: -(a * b) + (2 - a) ** 3,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "reflected": lambda a, b: (100 // a) + (100 % b) + (1 << a) + (100 >> b) + (5 & a | 2 ^ b),
    "bits": lambda a, b: (~a & b) + (a | b) * (a ^ b),
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "abs": lambda a, b: abs(a) + sf.math.isnan(b),
    "extremes": lambda a, b: sf.math.maximum(a, b) - 2 * sf.math.minimum(a, b),
    "comparisons": comparisons,
}
INTEGERS = [
    emulated("int8"),
    emulated("int64"),
    emulated("uint32"),
    *map(cpu_only, ["int16", "int32", "uint8", "uint16", "uint64"]),
]


def special_integers(dtype):
    info = np.iinfo(dtype)
    small = [0, 1, 2, 3, 7, info.bits - 1, info.bits, info.bits + 1, 100]
    values = {*small, *(-n for n in small), info.min, info.min + 1, info.max - 1, info.max}
    return np.array(sorted(n for n in values if n >= info.min), dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators_are_those_of_numpy(kernel_target, dtype):
    for name, result, expected, _, _ in evaluate_on_all_pairs(
        kernel_target, INTEGER, special_integers(dtype)
    ):
        np.testing.assert_array_equal(result, expected, err_msg=name)


@pytest.mark.parametrize("dtype", [emulated("int8"), cpu_only("int64"), cpu_only("uint16")])
def test_integer_powers_wrap_and_negative_ones_truncate(kernel_target, dtype):
    values = special_integers(dtype)
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    result = evaluate(kernel_target, {"power": operator.pow}, {"power": (a, b)})["power"]
    expected = [
        pow(x, n, 2**64) if n >= 0 or abs(x) == 1 else 0
        for x, n in zip(a.tolist(), b.tolist(), strict=True)
    ]
    np.testing.assert_array_equal(result, np.array(expected, np.uint64).astype(dtype))


@pytest.mark.emulated
def test_bool_operators_are_those_of_numpy(kernel_target):
    functions = [*COMPARISONS, operator.add, operator.mul, operator.and_, operator.or_]
    functions += [operator.xor, sf.math.maximum, sf.math.minimum]
    functions += [lambda a, b: (~abs(a) & True) | (False ^ b), lambda a, b: a * 0.5 + (b << a) > 1]

    def as_bits(a, b):
        return sum(function(a > 0, b > 0) * 2**bit for bit, function in enumerate(functions))

    for _, result, expected, _, _ in evaluate_on_all_pairs(
        kernel_target, {"bits": as_bits}, np.array([0, 1])
    ):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.emulated
def test_comparisons_across_signs_and_beyond_the_type_are_exact(kernel_target):
    def combine(earlier, later):
        signed, unsigned = earlier[0], later[1]
        outside = comparisons(unsigned, -1) + 64 * comparisons(2**63, signed)
        return comparisons(signed, unsigned) + 64 * comparisons(unsigned, signed), outside

    pairs = list(itertools.product([-(2**63), -1, 0, 2**63 - 1], [0, 2**63 - 1, 2**63, 2**64 - 1]))
    xs = [np.array([x, x], t) for x, t in zip(zip(*pairs, strict=True), "qQ", strict=True)]
    results = kernel_target.run(
        lambda *xs: sf.associative_scan(combine, xs, 0, identity=(0, 0)), *xs
    )
    assert list(zip(*(y[1].tolist() for y in results), strict=True)) == [
        combine(pair, pair) for pair in pairs
    ]


COMPLEX = {
    "multiply": operator.mul,
    "divide": operator.truediv,
    "abs": lambda a, b: abs(a),
    "exp": lambda a, b: sf.math.exp(a),
    "log": lambda a, b: sf.math.log(a),
    "power": operator.pow,
    "parts": lambda a, b: -a.conjugate() + (b.imag - 2j * b.real),
    "tests": lambda a, b: sf.math.where(a, (a == b) + 2 * (a != b) + 4 * sf.math.isnan(a), 8),
}


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_complex_functions_are_within_a_few_ulp_of_the_magnitude(kernel_target, dtype):
    draw = Draws(dtype)
    moderate = [draw.sizes(0.5, 2) * draw.phasors() for _ in range(2)]
    anywhere = draw.mix(draw.sizes(), draw.sizes(0.5, 2)) * draw.phasors()
    normal = draw.sizes(draw.info.smallest_normal * 1e3, draw.info.max / 1e3) * draw.phasors()
    near_one = 1 + draw.sizes(1e-6, 1) * draw.phasors()
    exponents = draw.between(draw.lowest, draw.highest) + 1j * draw.signed(1e-3, 1e9)
    operands = dict.fromkeys(COMPLEX, moderate) | {
        "divide": (normal * moderate[0], normal),
        "abs": (anywhere, anywhere),
        "exp": (exponents, exponents),
        "log": (draw.mix(anywhere, anywhere, near_one), anywhere),
    }
    exact = COMPLEX | {"exp": lambda a, b: mpmath.exp(a), "log": lambda a, b: mpmath.log(a)}
    del exact["tests"]
    operands = {name: [x.astype(dtype) for x in pair] for name, pair in operands.items()}
    results = evaluate(kernel_target, COMPLEX, operands)
    for name, function in exact.items():
        limit = 16 if name == "power" else 4
        assert_within_ulps(name, results[name], function, operands[name], limit)


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_complex_functions_have_the_special_values_of_numpy(kernel_target, dtype):
    parts = [0.0, -0.0, 1, -2, inf, -inf, nan]
    a = np.array([complex(x, y) for x in parts for y in parts] * 3, dtype)
    b = np.concatenate([a[:49], np.zeros(49, dtype), np.full(49, 2, dtype)])
    results = evaluate(kernel_target, COMPLEX, dict.fromkeys(COMPLEX, (a, b)))
    for name in ("divide", "abs", "exp", "log", "tests", "power"):
        with np.errstate(all="ignore"):
            expected = COMPLEX[name](a, b).astype(dtype)
        chosen = (b == 0) | ((a == 0) & (b == 2)) if name == "power" else ...
        for part in (np.real, np.imag):
            np.testing.assert_allclose(
                part(results[name][chosen]), part(expected[chosen]), rtol=1e-6, err_msg=name
            )


def test_the_module_has_exactly_the_promised_names():
    assert {name for name in dir(sf.math) if not name.startswith("_")} == set(NAMES.split())
    assert set(sf.math.__all__) == set(NAMES.split())
    assert all(getattr(sf.math, name).__doc__ for name in NAMES.split())


@pytest.mark.filterwarnings("error")
def test_the_functions_take_plain_numbers_and_arrays():
    for name in ("sqrt", "exp", "log", "log1p", "sin", "cos", "isnan"):
        assert getattr(sf.math, name)(0.75) == pytest.approx(getattr(math, name)(0.75))
    assert sf.math.atan2(1, -2) == pytest.approx(math.atan2(1, -2))
    assert (sf.math.abs(3 - 4j), sf.math.minimum(2, 3), sf.math.log(0.0)) == (5, 2, -inf)
    assert math.isnan(sf.math.maximum(1, nan))
    assert isinstance(sf.math.where(True, 1.5, 2), float)
    x = np.array([-1, 4], np.float32)
    result = sf.math.where(x > 0, sf.math.sqrt(x), 0)
    np.testing.assert_array_equal(result, np.array([0, 2], np.float32), strict=True)

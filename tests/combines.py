"""Operators for `associative_scan`, by whether their two groupings agree, and a way to run one."""

import math
from math import inf

import numpy as np

import scanforge as sf
from scanforge._calls.call import bind
from scanforge._definitions.associative import ASSOCIATIVE_SCAN
from scanforge._dtypes import BY_NAME
from scanforge._engine.scalars import numpy_dtype
from scanforge.math import cos, exp, isnan, log, log1p, maximum, minimum, sin, sqrt, where


def run(target, combine, xs, axis=None, **options):
    """`associative_scan` on the target, with NumPy arrays in and out at any depth of tuples."""

    def deep(function, value, kinds):
        if isinstance(value, tuple):
            return tuple(deep(function, member, kinds) for member in value)
        return function(value) if isinstance(value, kinds) else value

    options = {name: deep(target.array, value, np.ndarray) for name, value in options.items()}
    result = sf.associative_scan(combine, deep(target.array, xs, np.ndarray), axis, **options)
    return deep(target.numpy, result, object)


def bound(combine, dtypes, identity=None, core=()):
    """A checked call. Several names, or one with a trailing space, stand for a tuple of arrays."""
    xs = tuple(np.zeros((1, *core), numpy_dtype(BY_NAME[name])) for name in dtypes.split())
    identity = identity or (0,) * len(xs)
    xs, identity = (xs, identity) if " " in dtypes else (xs[0], identity[0])
    given = ASSOCIATIVE_SCAN.named(combine, xs, identity=identity, core_ndim=len(core))
    return bind(ASSOCIATIVE_SCAN, given)


def runs_in_order(combine, dtypes, core=()):
    return bound(combine, dtypes.strip(), core=core).request.operator.sequential


def log_add_exp(a, b):
    return maximum(a, b) + log1p(exp(-abs(a - b)))


def guarded_log_add_exp(a, b):
    return where(maximum(a, b) == -inf, -inf, log_add_exp(a, b))


def moments(p, q, guard=0):
    n, gap = p[0] + q[0], q[1] - p[1]
    share = q[0] / (n + guard)
    return n, p[1] + gap * share, p[2] + q[2] + gap**2 * p[0] * share


def matrix_product(size, add=lambda a, b: a + b, multiply=lambda a, b: a * b):
    def combine(p, q):
        entries = []
        for i in range(size):
            for j in range(size):
                total, *terms = (multiply(p[i * size + k], q[k * size + j]) for k in range(size))
                for term in terms:
                    total = add(total, term)
                entries.append(total)
        return entries

    return combine


def compose(p, q):
    return p[0] * q[0], p[1] * q[0] + q[1]


def online_softmax(p, q):
    top = maximum(p[0], q[0])
    return top, p[1] * exp(p[0] - top) + q[1] * exp(q[0] - top)


def peak(is_new):
    return lambda p, q: [where(is_new(p[0], q[0]), b, a) for a, b in zip(p, q, strict=True)]


def best_run(p, q):
    """The total, and the largest sum of a prefix, of a suffix and of any run."""
    prefix, suffix = maximum(p[1], p[0] + q[1]), maximum(q[2], p[2] + q[0])
    return p[0] + q[0], prefix, suffix, maximum(maximum(p[3], q[3]), p[2] + q[1])


def clamps(p, q):
    """Maps x -> min(max(x + shift, low), high)."""
    high = minimum(maximum(p[2] + q[0], q[1]), q[2])
    return p[0] + q[0], maximum(p[1] + q[0], q[1]), high


def saturating_add(a, b):
    total = a + b
    return where((b > 0) & (total < a), 2**31 - 1, total)


def kahan(p, q):
    term = q[0] - p[1]
    total = p[0] + term
    return total, (total - p[0]) - term


F, D = "float32 ", "float64 "

ASSOCIATIVE = {
    "sum": (lambda a, b: a + b, F),
    "shifted sum": (lambda a, b: a + b + 0.1, D),
    "complex product": (lambda a, b: a * b * (0.6 + 0.8j), "complex64"),
    "either event": (lambda a, b: a + b - a * b, F),
    "velocities": (lambda a, b: (a + b) / (1 + a * b / 9e16), D),
    "a factor that rounds to 1": (lambda a, b: 0.999999999 * a + b, F),
    "maximum": (maximum, F),
    "integer minimum": (minimum, "uint64"),
    "capped maximum": (lambda a, b: minimum(maximum(a, b), 7.5), F),
    "largest magnitude": (lambda a, b: maximum(abs(a), abs(b)), D),
    "last finite value": (lambda a, b: where(np.isfinite(b), b, a), D),
    "infinite cap": (lambda a, b: minimum(a + b, 10**400), D),
    "hypotenuse": (lambda a, b: sqrt(a * a + b * b), F),
    "norm": (lambda a, b: (a**4 + b**4) ** 0.25, D),
    "log-add-exp": (log_add_exp, F),
    "branching log-add-exp": (
        lambda a, b: where(a > b, a + log1p(exp(b - a)), b + log1p(exp(a - b))),
        F,
    ),
    "guarded log-add-exp": (guarded_log_add_exp, D),
    "complex log-add-exp": (lambda a, b: log(exp(a) + exp(b)), "complex64"),
    "sharp log-add-exp": (lambda a, b: log(exp(300 * a) + exp(300 * b)) / 300, F),
    "angle": (lambda a, b: (a + b) % (2 * math.pi), F),
    "unsigned sum modulo 16": (lambda a, b: (a + b) % 16, "uint8"),
    "sum of what is not NaN": (lambda a, b: where(isnan(a), 0, a) + where(isnan(b), 0, b), F),
    "fill forward": (lambda a, b: where(isnan(b), a, b), D),
    "fill zeros": (lambda a, b: where(b != 0, b, a), "complex64"),
    "fill a sentinel": (lambda a, b: where(b == -999, a, b), "int32"),
    "fill forward, by !=": (lambda a, b: where(b != b, a, b), F),
    "latest": (lambda a, b: b, F),
    "constant": (lambda a, b: 3, "int8"),
    "parity": (lambda a, b: a ^ b, "bool"),
    "bits": (lambda a, b: a | b, "int16"),
    "affine maps": (compose, F * 2),
    "wrapping affine maps": (compose, "uint32 " * 2),
    "affine maps with log gates": (lambda p, q: (p[0] + q[0], p[1] * exp(q[0]) + q[1]), F * 2),
    "moments": (moments, F * 3),
    "moments with a count": (moments, "int64 float32 float64"),
    "moments and a peak": (lambda p, q: (*moments(p, q), maximum(p[3], q[3])), D * 4),
    "online softmax": (online_softmax, F * 2),
    "integer peak": (peak(lambda a, b: b > a), "int32 int64"),
    "peak or NaN": (peak(lambda a, b: (b > a) | isnan(b)), "float32 int64"),
    "flagged sum": (lambda p, q: (where(q[1], q[0], p[0] + q[0]), p[1] | q[1]), F + "bool"),
    "sum times a flag": (lambda p, q: (p[0] * ~q[1] + q[0], p[1] | q[1]), F + "bool"),
    "queue": (lambda p, q: (p[0] + q[0], maximum(p[1] + q[0], q[1])), D * 2),
    "best run": (best_run, "int32 " * 4),
    "clamps": (clamps, F * 3),
    "2x2": (matrix_product(2), F * 4),
    "wrapping 2x2": (matrix_product(2), "int8 " * 4),
    "3x3": (matrix_product(3), "complex64 " * 9),
    "4x4": (matrix_product(4), F * 16),
    "max-plus 3x3": (matrix_product(3, maximum, lambda a, b: a + b), F * 9),
    "log-space 2x2": (matrix_product(2, log_add_exp, lambda a, b: a + b), F * 4),
    "boolean 3x3": (matrix_product(3), "bool " * 9),
}

NOT_ASSOCIATIVE = {
    "decay": (lambda h, x: h / 4 + x, F),
    "slow decay": (lambda h, x: 0.99999 * h + x, F),
    "decay by one ulp": (lambda h, x: (1 - 2**-53) * h + x, D),
    "slow decay of a peak": (lambda h, x: maximum((1 - 1e-12) * h, x), D),
    "turn": (lambda h, x: 1j * h + x, "complex64"),
    "conjugate": (lambda h, x: h.conjugate() + x, "complex128"),
    "mean": (lambda h, x: (h + x) / 2, "float16"),
    "difference": (lambda h, x: h - x, "int8"),
    "distance": (lambda h, x: abs(h - x), "int32"),
    "hash": (lambda h, x: h * 31 + x, "uint64"),
    "shifted hash": (lambda h, x: (h << 5) ^ (h >> 27) ^ x, "uint32"),
    "nand": (lambda h, x: ~(h & x), "bool"),
    "floor at 0": (lambda h, x: maximum(h + x, 0), D),
    "cap": (lambda h, x: minimum(h + x, 10), F),
    "far cap": (lambda h, x: minimum(h + x, 1e30), F),
    "farthest cap": (lambda h, x: minimum(h + x, 1e300), D),
    "far clamp": (lambda h, x: minimum(maximum(h + x, -(10**17)), 10**17), "int64"),
    "floor of a product": (lambda h, x: maximum(abs(h * x), 1e-30), F),
    "reset at 0": (lambda h, x: where(x == 0, 0.0, h + x), D),
    "reset at a sentinel": (lambda h, x: where(x == -999.9, 0, h + x), F),
    "reset at a large id": (lambda h, x: where(x == 2**60 + 1, 0, h + x), "int64"),
    "reset at a total": (lambda h, x: where(h + x == 1234, 0, h + x), "int32"),
    "reset in a window": (lambda h, x: where(abs(x - 37.3) < 1e-4, 0, h + x), D),
    "reset at a root": (lambda h, x: where(x * x * x + 5 * x == 1030806, 0, h + x), D),
    "sum that skips infinities": (lambda h, x: where(np.isinf(x), h, h + x), D),
    "reset after an infinity": (lambda h, x: where(np.isinf(h), x, h + x), F),
    "reset at inf": (lambda h, x: where(x == inf, 0, h + x), F),
    "reset at NaN": (lambda h, x: where(isnan(x), 0, h + x), F),
    "rounded tie": (lambda h, x: (x - 1e12) * where(x * 1 == x, x, h), D),
    "tie": (lambda h, x: where(x + maximum(h, x) == h, h, maximum(h, x)), F),
    "reset on a fall": (lambda h, x: where(x < 0, 0, h + x), "int64"),
    "spike": (lambda h, x: where(h > 1e6, x, h + x), F),
    "dead band": (lambda h, x: where(abs(x - h) > 0.5, x, h), D),
    "flush": (lambda h, x: where(abs(h + x) < 1e-20, 0, h + x), D),
    "skip NaN": (lambda h, x: where(isnan(x), h, h + x), D),
    "skip outliers": (lambda h, x: where(abs(x) > 1e9, h, h + x), D),
    "peak that skips NaN": (peak(lambda a, b: b > a), "float32 int64"),
    "saturating bytes": (lambda h, x: minimum(h + x, 200), "uint8"),
    "saturating int32": (saturating_add, "int32"),
    "wrapping queue": (ASSOCIATIVE["queue"][0], "int8 " * 2),
    "sum modulo 1009": (lambda h, x: (h + x) % 1009, "int32"),
    "product modulo 1009": (lambda h, x: h * x % 1009, "int32"),
    "rounded sum": (lambda h, x: (h + x) // 1, D),
    "soft clip": (lambda h, x: (h + x) / (1 + 1e-9 * abs(h + x)), D),
    "pendulum": (lambda h, x: h + x + 1e-7 * sin(h) * cos(x), D),
    "root of a negative": (lambda h, x: sqrt(1 - (1 - h * h) * (1 - x * x)), D),
    "swapped maps": (lambda p, q: (p[0] * q[0], p[1] * p[0] + q[1]), F * 2),
    "guarded moments": (lambda p, q: moments(p, q, 1e-6), F * 3),
    "Kahan's sum": (kahan, F * 2),
    "flag that is dropped": (lambda p, q: (where(q[1], q[0], p[0] + q[0]), q[1]), F + "bool"),
    "float flag": (lambda p, q: (p[0] * (1 - q[1]) + q[0], maximum(p[1], q[1])), F * 2),
    "sum by key": (lambda p, q: (where(p[1] == q[1], p[0], 0) + q[0], q[1]), F + "int64"),
    "narrow gate": (compose, "uint32 uint64"),
}

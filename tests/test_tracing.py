"""From a Python function to an operator: types, constants and refusals."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
import torch
from combines import bound, log_add_exp

import scanforge as sf


def trace(combine, dtypes="float32", identity=None):
    """Several names, or one with a trailing space, stand for a tuple of arrays."""
    call = bound(combine, dtypes, identity)
    return call.request.operator, call.inputs[len(call.identities) :]


@pytest.mark.parametrize(
    ("dtypes", "expression", "expected"),
    [
        ("float32 int8", lambda x, n: x * 0.1 + n, "float32"),
        ("float32 int32", lambda x, n: x + n, "float64"),
        ("float16 bfloat16", lambda x, y: x + y, "float32"),
        ("float32 float32", lambda x, y: np.float64(2) * x, "float64"),
        ("float32 float32", lambda x, y: x * ml_dtypes.bfloat16(2), "float32"),
        ("float32 float32", lambda x, y: np.float32(2) < x, "bool"),
        ("float32 float32", lambda x, y: x * 1j, "complex64"),
        ("float64 complex64", lambda x, z: x * z, "complex128"),
        ("complex64 int8", lambda z, n: abs(z) + z.imag + n.imag, "float32"),
        ("uint8 int8", lambda m, n: m + n, "int16"),
        ("uint8 int8", lambda m, n: m + 200, "uint8"),
        ("uint8 int8", lambda m, n: m / n, "float64"),
        ("uint8 int8", lambda m, n: sf.math.sqrt(m) * np.int16(1), "float32"),
        ("bool int8", lambda flag, n: flag + 1, "int64"),
        ("bool int8", lambda flag, n: flag + True, "bool"),
        ("bool int8", lambda flag, n: sf.math.where(flag, n, 1), "int8"),
        ("bool int8", lambda flag, n: sf.math.where(n, 1, 0.5), "float64"),
        ("bool int8", lambda flag, n: n**2.0, "float64"),
        ("bool int8", lambda flag, n: divmod(7, +n)[1], "int8"),
    ],
)
def test_types_promote_as_in_numpy(dtypes, expression, expected):
    seen = []
    trace(lambda earlier, later: seen.append(repr(expression(*earlier))) or later, dtypes)
    assert seen == [f"<traced {expected}>"]


def test_the_scalars_are_the_constants_and_then_the_identity():
    operator, scalars = trace(
        lambda p, q: (p[0] + q[0] + 1.0, p[1] * q[1] * 2j), "float16 complex128", (-1, 1j)
    )
    assert repr(operator.initial_types) == "(float32, complex128)"
    assert repr(operator.input_types[:2]) == "(float16, complex128)"
    assert operator.input_types[2:] == tuple(scalar.dtype for scalar in scalars)
    one, two = 0x3FF << 52, 0x400 << 52
    assert [s.words for s in scalars] == [(0x3F800000,), (0, two), (0xBF800000,), (0, one)]


def test_only_the_formula_and_the_types_tell_operators_apart():
    def shifted(constant, dtype="float32"):
        return trace(lambda a, b: a + b + constant, dtype, (-constant,))[0]

    assert shifted(1.0) is shifted(0.0) is shifted(math.inf) is shifted(3)
    operators = [shifted(1), shifted(1, "float16"), shifted(np.float64(1))]
    operators += [trace(f)[0] for f in (lambda a, b: a, lambda a, b: b, lambda a, b: a * b * 1)]
    assert len(set(operators)) == len(set(map(repr, operators))) == len(operators)


def test_an_operator_is_heavy_beyond_a_few_additions():
    assert not trace(sf.math.maximum)[0].heavy
    assert not trace(lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]), "float32 float32")[0].heavy
    assert trace(log_add_exp)[0].heavy


GATES, TENSOR = np.ones(3), torch.ones(3)


@pytest.mark.parametrize(
    ("combine", "dtypes", "advice"),
    [
        (lambda a, b: a if a > b else b, "float32", r"sf\.math\.where"),
        (lambda a, b: a and b, "bool", r"& \| ~"),
        (max, "int32", r"sf\.math\.maximum"),
        (lambda a, b: math.exp(a), "float32", r"math module.*sf\.math"),
        (lambda a, b: int(a), "float32", "Python number"),
        (lambda a, b: round(a), "float32", "// 1"),
        (lambda a, b: [1, 2][a], "int32", "indexing"),
        (lambda a, b: {1: 2}[a], "int32", "indexing"),
        (lambda a, b: pow(a, 2, 7), "int32", "% m"),
        (lambda a, b: len(a), "float32", "tuple of arrays"),
        (np.hypot, "float32", r"numpy\.hypot.*operators"),
        (lambda a, b: np.arcsinh(a), "float32", r"numpy\.arcsinh.*sf\.math"),
        (lambda a, b: np.interp(a, b, b), "float32", r"numpy\.interp.*sf\.math"),
        (lambda a, b: np.array([a, b]), "float32", r"NumPy.*sf\.math"),
        (torch.maximum, "float32", r"torch\.maximum.*sf\.math"),
        (lambda a, b: a.sinh(), "float32", r"\.sinh.*sf\.math"),
        (lambda a, b: a * TENSOR, "float32", "torch Tensor.*NumPy arrays"),
        (lambda a, b: TENSOR * a, "float32", "torch Tensor.*NumPy arrays"),
        (lambda a, b: a + "1", "float32", "str.*numbers"),
        (lambda a, b: a + np.longdouble(1), "float32", "longdouble"),
        (lambda a, b: a[0] + b[0], "float32", "tuple of arrays"),
        (lambda a, b: a @ b, "float32", "tuple of arrays"),
        (lambda a, b: a > 0 & b, "float32", "& on float32.*parentheses"),
        (lambda a, b: a - b, "bool", r"use \^"),
        (lambda a, b: a < b, "complex64", r"complex.*\.real"),
        (lambda a, b: a // b, "complex64", "// on complex"),
        (lambda a, b: sf.math.floor(a), "complex64", r"sf\.math\.floor on complex"),
        (lambda a, b: a / b, "int32", "float64 for xs, which is int32.*dtype"),
        (lambda a, b: 0.5, "int32", "float for xs"),
        (lambda a, b: a + 1, "bool", "int64 for xs, which is bool"),
        (lambda p, q: (p[0], p[0]), "complex64 float32", r"complex64 for xs\[1\].*\.real"),
        (lambda a, b: None, "float32", "one value.*None"),
        (lambda a, b: (a, b), "float32", "one value.*tuple of 2"),
        (lambda p, q: p[0], "float32 ", "tuple of 1.*one value"),
        (lambda p, q: p + q, "float32 float32", "tuple of 2.*tuple of 4"),
        (lambda p, q: (p, q), "float32 float32", "with a tuple"),
    ],
)
def test_what_cannot_be_traced_is_refused_with_advice(combine, dtypes, advice):
    with pytest.raises(TypeError, match=advice):
        trace(combine, dtypes)


@pytest.mark.parametrize(
    ("combine", "dtype", "identity", "message"),
    [
        (lambda a, b: a + 300, "uint8", 0, "300 does not fit uint8"),
        (lambda a, b: a**-1, "int32", 0, "not an integer"),
        (sf.math.maximum, "int32", -math.inf, "identity is -inf.*pass an integer from"),
        (sf.math.maximum, "int32", 0.5, "identity is 0.5"),
        (sf.math.maximum, "uint8", -1, "identity is -1"),
        (sf.math.maximum, "bool", 2, "identity is 2"),
    ],
)
def test_a_number_that_does_not_fit_is_refused(combine, dtype, identity, message):
    with pytest.raises(ValueError, match=message):
        trace(combine, dtype, (identity,))


def test_a_value_that_escaped_from_its_trace_is_refused():
    kept = []
    trace(lambda a, b: kept.append(a) or b, "complex64")
    (old,) = kept
    assert not hasattr(old, "strides")
    for use in (
        lambda a, b: a + old,
        lambda a, b: old + a,
        lambda a, b: old,
        lambda a, b: old.real,
    ):
        with pytest.raises(TypeError, match="another call"):
            trace(use, "complex64")
    with pytest.raises(TypeError, match="another call"):
        sf.math.exp(old)
    with pytest.raises(TypeError, match="another call"):
        trace(lambda a, b: trace(lambda c, d: a + c))


def composed_maps(p, q):
    return tuple(np.stack([q[0] * p[0], sf.math.stack([q[0], 1.0]) @ np.stack([p[1], q[1]])]))


@pytest.mark.parametrize(
    ("combine", "dtypes", "is_associative"),
    [
        (sf.math.logaddexp, "float32", True),
        (lambda a, b: sf.math.logsumexp(np.stack([a, b])), "float64", True),
        (lambda a, b: np.stack([a, b]).max(), "float32", True),
        (lambda a, b: sf.math.stop_gradient(a) + b, "float32", False),
        (composed_maps, "float32 float32", True),
        (lambda a, b: sf.math.floor(a + b), "float32", False),
        (lambda a, b: (a + b).astype("int32"), "float32", False),
        (lambda a, b: sf.math.sign(a + b), "float32", False),
        (lambda a, b: sf.math.clip(a + b, -3, 3), "float32", False),
        (lambda a, b: sf.math.tanh(a + b), "float32", False),
        (lambda a, b: sf.math.softplus(a) + b, "float32", False),
        (lambda a, b: np.stack([a, b]).argmax(), "int32", False),
    ],
)
def test_a_combine_has_the_operations_of_a_step(combine, dtypes, is_associative):
    assert trace(combine, dtypes)[0].sequential != is_associative
    xs = tuple((np.sin(np.arange(20) + i) * 2).astype(t) for i, t in enumerate(dtypes.split()))
    elements, xs = (zip(*xs, strict=True), xs) if xs[1:] else (xs[0], xs[0])
    got = sf.associative_scan(combine, xs, identity=(1, 0) if isinstance(xs, tuple) else 0)
    expected = list(itertools.accumulate(elements, combine))
    np.testing.assert_allclose(np.transpose(got), expected, 1e-5, 1e-5)

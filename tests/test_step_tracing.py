"""A traced function's graph gives what the function gives on real arrays, in the same types."""

import numpy as np
import pytest
from graphs import traced, traced_on
from scipy import special

import scanforge as sf
from scanforge._adapters import NUMPY
from scanforge._dtypes import FLOAT32
from scanforge._tracing.tracer import Leaf, trace

m = sf.math
RNG = np.random.default_rng(0)
A = RNG.normal(size=(3, 4)).astype("float32")
X, Y = RNG.normal(size=(2, 2, 3, 4)).astype("float32")


def writes_through_views(x, y):
    x = x.copy()
    row, first = x[:, 0], x[0, 0, 0]
    x[..., ::2] += y[..., 1::2]
    row *= 2
    x.mT[0, 1:] = first
    x[1, -1, -1] = 7
    return x + row[:, None]


def writes_to_parts(x, y):
    z, x = x + 1j * y, x.copy()
    real, same = np.real(z), np.real(x)
    z *= 2
    z.imag[0] = y[1]
    real += y
    same -= 1
    return z * x / np.size(x)


def writes_through_masks(x, y):
    x = x.copy()
    x[x > y] = 0.5
    x[y[..., 0] > 0] = A[0]
    x[0][A > 0] = y[0, 0, 0]
    return x


def reuses_a_scratch_array(x, y):
    unit, total = np.zeros(4, "float32"), 0
    for i in range(4):
        unit[i] = i
        total = total + x @ unit
    return total


FUNCTIONS = [
    lambda x, y: (m.exp(x[..., 0, None] * A) * x + y[:, :1] * 0.5).sum(-1),
    lambda x, y: m.tanh(x) + m.sigmoid(y) + m.softplus(x) + m.silu(y) + m.expm1(x),
    lambda x, y: m.logaddexp(x, y) + m.rsqrt(abs(x)) + m.sign(y) + m.floor(x),
    lambda x, y: m.clip(x, -0.5, y) + np.clip(y, None, 0.1) + x.clip(min=0),
    lambda x, y: m.astype(x > y, "int8") + (x * 9).astype(np.int16),
    lambda x, y: m.stop_gradient(x) * np.float64(2),
    lambda x, y: m.stack([x[0], 1.0, y[1, 0]], -1),
    lambda x, y: m.concatenate([x[..., ::-2], y[..., 4:], y[..., -1:]], -1),
    lambda x, y: m.matmul(m.matrix_transpose(x), y) @ A[0],
    lambda x, y: A.T @ x + A[:, 0] @ y[0],
    lambda x, y: m.sum(x > 0, (0, 2), keepdims=True) + m.argmax(y, -1)[..., None],
    lambda x, y: m.max(x, 1) + m.min(y) + m.logsumexp(x, -2),
    lambda x, y: np.where(x > 0, 1.0, 0) + np.mean(y, axis=-1, keepdims=True),
    lambda x, y: np.einsum("bij,kj,...k->bi", x, A, y[0, :, 0]),
    lambda x, y: np.einsum("...ij->...ji", x) + np.einsum("ij,ik", A, y[0]).sum(),
    lambda x, y: np.roll(x, 1, -1) + np.flip(y, 1) + np.zeros_like(x) + np.full_like(y, 3),
    lambda x, y: np.split(x, 2, -1)[1].prod(-1) + np.argmin(y, -1) + (x > 1).any(-1),
    lambda x, y: sum(row for row in x) + np.outer(y[0, :, 0], y[0, 0]) + np.dot(x[0], A.T)[0, 0],
    lambda x, y: np.expand_dims(x, 1).reshape(2, 3, 1, -1).squeeze(2).T,
    lambda x, y: np.round(np.floor(x * 8) / 2) + np.ceil(y) + np.isfinite(x) + x**-2,
    lambda x, y: ((x + 1j * y).conj() * x).sum(0).imag,
    lambda x, y: np.tan(x / 3) + np.arctan(y) + np.sinh(x) + np.cosh(y) + np.trunc(3 * x),
    lambda x, y: np.fmax(np.where(x > 0, x, np.nan), y) + np.fmin(x, np.where(y > 0, y, np.nan)),
    lambda x, y: np.nan_to_num(np.where(x > 0, np.where(y > 0, np.inf, -np.inf), x), posinf=2),
    lambda x, y: np.nan_to_num(np.where(x > 0, np.nan, x), nan=3),
    lambda x, y: x.std(-1) + np.var(y, 2, ddof=1) + np.linalg.norm(x + 1j * y, axis=-1) + y.var(),
    lambda x, y: np.concatenate(([x[0, 0, 0], 1.0], np.append(y[0, 0], x[1, 1, 1]))).astype("f"),
    lambda x, y: np.hstack([np.diff(x, 2, 1), y]) + np.hstack([x[0, 0, 0], y[0, 0, 1:]]),
    writes_through_masks,
    writes_through_views,
    writes_to_parts,
    reuses_a_scratch_array,
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_graph_gives_what_numpy_gives(function):
    expected = function(X, Y)
    np.testing.assert_allclose(traced_on(function, X, Y), expected, 1e-5, 1e-5, strict=True)


def test_the_same_operations_give_the_same_graph_whatever_the_numbers():
    def run(gate):
        leaves = [Leaf((3, 4), FLOAT32)]
        return trace(lambda xs: [xs[0] * gate + A * gate], leaves, NUMPY.dialect())

    (first, old), (second, new) = run(0.5), run(0.25)
    assert first is second
    assert old[0] != new[0]
    np.testing.assert_array_equal(new[1], A * 0.25)


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda x: np.sort(x), TypeError, "numpy.sort"),
        (lambda x: np.add.reduce(x), TypeError, "numpy.add.reduce"),
        (lambda x: x.cumsum(), TypeError, "cumsum"),
        (lambda x: np.sum(x, where=x > 0), TypeError, "numpy.sum.*where"),
        (lambda x: x[x > 0], TypeError, "cannot index"),
        (lambda x: A[x.argmax(0)], TypeError, "index"),
        (lambda x: x.__setitem__(x > 0, A[0]), TypeError, "cannot index"),
        (lambda x: np.linalg.norm(x, 2), TypeError, "norm with the order 2"),
        (lambda x: special.softmax(x), TypeError, "into a NumPy array"),
        (lambda x: x.reshape(4, 3), TypeError, "reshape"),
        (lambda x: np.add(A, x, out=A), TypeError, "into a real array"),
        (lambda x: x[3], IndexError, "entry 3"),
        (lambda x: x + A.T, ValueError, "do not broadcast"),
        (lambda x: x @ A, ValueError, "cannot multiply"),
        (lambda x: x.sum(2), ValueError, "dimension 2"),
        (lambda x: [x := x + 1 for _ in range(10**9)], ValueError, "20,000 operations"),
    ],
)
def test_a_refusal_names_the_operation_and_the_line(function, kind, words):
    with pytest.raises(kind, match=f"^step .*{words}") as caught:
        traced(function, A)
    assert f"{__file__}:{function.__code__.co_firstlineno} " in str(caught.value)

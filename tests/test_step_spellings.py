"""Each library's own spelling is traced to what that library computes, in its types."""

import functools
import itertools
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from graphs import on_host, traced, traced_on

import scanforge as sf
from scanforge._tracing import tracer

jax = pytest.importorskip("jax")
jnp, lax, m = jax.numpy, jax.lax, sf.math
RNG = np.random.default_rng(0)
A = RNG.normal(size=(3, 4)).astype("float32")
X, Y = RNG.normal(size=(2, 2, 3, 4)).astype("float32")
W = torch.tensor(A)

MATH = [
    lambda x, y: m.tanh(x) + m.sigmoid(y) + m.softplus(x) + m.silu(y) + m.expm1(x) + m.exp(y),
    lambda x, y: m.logaddexp(x, 0) + m.rsqrt(m.abs(x)) + m.sign(y) + m.floor(x) + m.atan2(1, y),
    lambda x, y: m.clip(x, -0.5, y) + m.clip(y, max=0.1) + m.maximum(0, x) + m.minimum(x, y),
    lambda x, y: m.where(m.isnan(x) | (x > y), 1.5, 0) + m.where(y > 0, m.stop_gradient(x), 2),
    lambda x, y: m.stack([x[0], 1.0, y[1, 0]], -1) + m.astype(x[0, ..., None] > 0, "float32"),
    lambda x, y: m.matmul(m.matrix_transpose(x), m.concatenate([x, y[..., :1]], -1)),
    lambda x, y: m.max(x, 1) + m.min(y) + m.logsumexp(x, -2) + m.sum(y, (0, 1), keepdims=True),
    lambda x, y: m.argmax(x, -1),
]


def in_place(x, y):
    h = x.clone()
    old, alias = h[0, 0, 0], h.float()
    h *= y
    h[..., 1:].add_(y[..., :-1], alpha=2).clamp_(max=1)
    h.unsqueeze(0)[0, 1].fill_(3)
    F.relu(h[0, 1], inplace=True)
    return alias + old


def copies(x, y):
    h = x * y
    flipped, dense, same = h.flip(-1), h.mT.contiguous(), h.contiguous()
    h += 1
    flipped *= 2
    dense *= 3
    return h + flipped + dense.mT + same


TORCH = [
    in_place,
    copies,
    lambda x, y: (x > 0).sum(-1, dtype=torch.int32) + (y > 0).prod(-1, dtype=torch.int16),
    lambda x, y: (torch.exp(x[..., :1] * W) * x + (W * y).unsqueeze(1).squeeze(1)).sum(dim=-1),
    lambda x, y: F.softplus(x, 2, 1) + F.silu(y) + F.logsigmoid(x) + F.elu(y) + F.leaky_relu(x),
    lambda x, y: F.gelu(x, approximate="tanh") + F.relu6(9 * y) + F.hardtanh(x) + x.relu(),
    lambda x, y: F.softmax(x, -1) + y.log_softmax(1) + F.normalize(x, dim=-1) + F.sigmoid(y),
    lambda x, y: F.linear(x, W, W[:, 0]) + W @ y.mT + torch.einsum("bij,bkj->bik", x, y),
    lambda x, y: x.max(-1).values + y.min(dim=2)[1] + x.amax(-1) + torch.max(x, y).mean(-1),
    lambda x, y: x.logsumexp(-1, keepdim=True) + y.sum(axis=1, keepdims=True) + x.max(),
    lambda x, y: torch.cat([*x.chunk(3, -1), *y.split([1, 3], dim=2), W.expand_as(x)], dim=-1),
    lambda x, y: torch.stack(x.unbind(1), -1).permute(0, 2, 1).flip(-1) + y.roll(1, dims=2),
    lambda x, y: torch.where(x > 0, y, 0.0) + x.where(y < W, W) + x.masked_fill(y > 0, 2),
    lambda x, y: torch.lerp(x, W, y) + torch.addcmul(x, y, W, value=2) + x.pow(2) + 2**y,
    lambda x, y: x.new_zeros(x.size(0), 1, 1) + torch.ones_like(y, dtype=torch.int8) + x.detach(),
    lambda x, y: x.double().view(2, 3, 1, -1).flatten(-2) + W.to(y) + (x > 0).type_as(y),
    lambda x, y: torch.zeros(x.shape, dtype=x.dtype, device=x.device) + (W - x) / (W // y) % W,
    lambda x, y: x.narrow(2, -2, 2).transpose(0, 1).select(1, 0).long() / 2,
    lambda x, y: (x / 3).tan() + y.atan() + torch.sinh(x) + y.cosh() + torch.fmax(W, x.trunc()),
    lambda x, y: torch.nan_to_num(x.log(), 2) + torch.addmm(W, x[0, :, :3], W) + y.diff().sum(),
    lambda x, y: x.norm(dim=-1) + torch.linalg.norm(y) + torch.linalg.vector_norm(x, dim=(0, 2)),
    lambda x, y: x.var(-1) + torch.std(y, 2, False) + x.var(correction=2) + torch.var(y, False),
    lambda x, y: F.pad(x, (2, -1, 0, 1), value=3) + F.pad(F.glu(y), (0, 3, 1, 0)),
    lambda x, y: F.dropout(x, training=False) * torch.numel(y) if torch.is_tensor(x) else y,
    lambda x, y: F.layer_norm(x, (3, 4), W, y[0]) + F.rms_norm(y / 999, (4,)),
    lambda x, y: torch.complex(x, y).exp().conj().imag + torch.clamp(W, min=x),
    lambda x, y: (x > 0).to(float) + (y > 0).to(float) + (9 * x).to(int) + y.sum(dtype=int),
    lambda x, y: (x.long() + 1_700_000_001).masked_fill(y > 0, 0.0) % 16,
    lambda x, y: torch.add(x, big := (y * 0).byte() + 200, alpha=2) + torch.addcmul(x, big, big),
    lambda x, y: (x > 0) * np.sqrt(2) + np.exp(-0.1) * y[0, 0, 0],
]


@jax.custom_jvp
def spike(x):
    return (x > 0).astype(x.dtype)


spike.defjvp(lambda xs, ds: (spike(*xs), ds[0] / (1 + abs(xs[0])) ** 2))
JAX = [
    lambda x, y: (
        lax.cond(x[0, 0, 0] > 0, jnp.sin, lambda a: a * y, x)
        + lax.switch(x.argmax(-1)[0, 0], [jnp.cos, abs, jnp.ones_like], y)
    ),
    lambda x, y: (jnp.exp(x[..., :1] * A) * x + jnp.asarray(A)[None] * y).sum(-1),
    lambda x, y: jax.nn.softplus(x) + jax.nn.silu(y) + jax.nn.relu(x) + jax.nn.gelu(y) + spike(x),
    lambda x, y: jax.nn.softmax(x) + jax.nn.log_sigmoid(y) + jax.nn.elu(x) + jax.nn.relu6(9 * x),
    lambda x, y: jax.nn.logsumexp(x, -1) + jnp.mean(y, -1) + x.argmax(-1) + (y > 1).any(-1),
    lambda x, y: (
        jnp.einsum("bij,bkj->kbi", x, y) + (x @ A.T)[0, :, None] + jnp.outer(A[0], y[0, 0]).sum()
    ),
    lambda x, y: x.at[..., -1].set(1).at[1, 1:3].add(y[0, :2]).at[:, ::2].set(y[:, 1:]),
    lambda x, y: x[..., ::-2] + y[..., np.array([3, 0])] + jnp.split(x, 2, -1)[1] + x[-1, -1, -1],
    lambda x, y: jnp.roll(x, 1, -1) + jnp.stack(jnp.unstack(y)[::-1]) + jnp.zeros_like(x),
    lambda x, y: jnp.pad(x, ((0, 0), (1, 0), (0, 2)), constant_values=3).swapaxes(0, 1),
    lambda x, y: jnp.clip(x, 0, 1) + x % 0.3 + y // 0.7 + jnp.round(y) + abs(x) ** 1.5 + x**3,
    lambda x, y: lax.div((x * 9).astype(int), -2) + lax.rem((y * 9).astype(int), 4),
    lambda x, y: (
        jax.vmap(jax.checkpoint(lambda a, b: a.T @ b))(x, y) @ jnp.linalg.inv(A.T @ A + jnp.eye(4))
    ),
    lambda x, y: jnp.tan(x / 3) + jnp.arctan(y) + jnp.sinh(x) + jnp.cosh(y),
    lambda x, y: jnp.tile(x.at[0].max(y[1]).at[..., 1].min(0), (2, 1)),
    lambda x, y: lax.fori_loop(1, 3, lambda i, h: jnp.sin(h) + i * y[:, i, None], x),
    lambda x, y: sum(lax.scan(lambda h, v: (h * v[0] + v[1], h), A, (x, Y), reverse=True)),
    lambda x, y: lax.dynamic_update_slice(x, lax.dynamic_slice_in_dim(y, 3, 2, 2), (0, 0, 1)),
]


def agree(function, convert):
    x, y = convert(X), convert(Y)
    expected = on_host(function(x, y))
    np.testing.assert_allclose(traced_on(function, x, y), expected, 1e-5, 1e-5, strict=True)
    return expected


@pytest.mark.parametrize("library", ["torch", "jax", "paddle"])
def test_math_gives_numpys_values_on_real_arrays_and_when_traced(library):
    module = pytest.importorskip(library)
    convert = jnp.asarray if library == "jax" else getattr(module, "to_tensor", torch.tensor)
    for function in MATH:
        np.testing.assert_allclose(agree(function, convert), function(X, Y), 1e-5, 1e-5)


@pytest.mark.parametrize("function", TORCH)
def test_pytorch(function):
    agree(function, torch.tensor)


def into_a_larger_array(x, y):
    target = np.zeros_like(x)
    np.multiply(y[0], 2, out=target)
    return target.sum(0)


def as_bytes(x):
    return (abs(x) * 70).astype("uint8")


@pytest.mark.parametrize(
    "function",
    [
        into_a_larger_array,
        lambda x, y: (
            np.diff(np.hstack([0, as_bytes(x)[0, 0]])) + np.stack([0, as_bytes(y).max()]).sum()
        ),
        lambda x, y: np.einsum("bij,bij,bij->b", as_bytes(x), as_bytes(y), abs(x)),
        lambda x, y: np.rint(as_bytes(x)) * 4,
        lambda x, y: x[..., :0].prod(-1) + np.sqrt(np.cosh(y * 1e-4) - 1).min(),
    ],
)
def test_numpy(function):
    agree(function, np.asarray)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x.transpose(0, 1) + y.transpose([1, 0, 2]),
        lambda x, y: x.sum([]) + x.max([]) + y[0, 0].unsqueeze([1, 0]),
    ],
)
def test_paddle_s_forms_of_axes(function):
    agree(function, pytest.importorskip("paddle").to_tensor)


@pytest.mark.parametrize("function", JAX)
def test_jax(function):
    agree(function, jnp.asarray)


@pytest.mark.parametrize("initial", [0, 0.0, torch.zeros(()), torch.zeros(1)])
def test_a_method_in_place_changes_a_state_that_has_yet_to_grow(initial):
    def step(h, x):
        h.add_(x)
        return h, None

    torch.testing.assert_close(sf.scan(step, initial, W)[0], W.sum(0))


def test_a_jax_step_is_counted_by_its_equations(monkeypatch):
    monkeypatch.setattr(tracer, "MOST_OPERATIONS", 50)

    def chain(count):
        return lambda x: functools.reduce(lambda x, _: x * 0.5, range(count), x)

    traced(chain(45), jnp.asarray(A))
    with pytest.raises(ValueError, match="50 operations"):
        traced(chain(55), jnp.asarray(A))


@pytest.mark.slow
def test_math_is_compiled_inside_a_step():
    def call(x, y):
        return sf.scan(lambda h, xs: (h, [f(*xs) for f in MATH]), 0, (x[None], y[None]))[1]

    x, y = torch.tensor(X), torch.tensor(Y)
    got = torch.compile(call, backend="aot_eager", fullgraph=True)(x, y)
    torch.testing.assert_close(got, [function(x, y)[None] for function in MATH])


def test_paddle():
    paddle = pytest.importorskip("paddle")
    weight = paddle.to_tensor(A)

    def function(x, y):
        h = alias = (weight * x).exp().clip(max=2) @ y.transpose([0, 2, 1])
        h += y.tanh().max(-1).unsqueeze(-1)
        return h.sum(-1, keepdim=True).astype(x.dtype) + alias

    agree(function, paddle.to_tensor)
    agree(lambda x, y: x.var(-1) + y.roll(1, 1).std(2, False) + x.var(), paddle.to_tensor)
    agree(lambda x, y: (x.atan() + y.sinh() + x.cosh() + y.tan()).chunk(2, -1)[1], paddle.to_tensor)
    for refused in (paddle.exp, paddle.nn.functional.relu, lambda x: weight < x):
        with pytest.raises(TypeError, match=r"Paddle's functions.*sf\.math"):
            traced(refused, weight)


def test_types_promote_as_in_pytorch():
    names = "bool uint8 int8 int64 float16 bfloat16 float32 float64 complex128"
    types = [getattr(torch, name) for name in names.split()]
    operands = [torch.ones(shape, dtype=dtype) for dtype in types for shape in ((), (1,))]
    for a, b in itertools.product(operands, (*operands, True, 2, 0.5)):
        if (expected := torch.result_type(a, b)) is not torch.complex32:
            graph, _ = traced(lambda x, b=b: x * b, a)
            assert f"torch.{graph.results[0].dtype}" == str(expected), (a, b)


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, gradient: -gradient)


def accumulates(x):
    total = torch.zeros(3, 4)
    total += x
    return total


@jax.custom_vjp
def clipped_gradient(x):
    return x


clipped_gradient.defvjp(lambda x: (x, None), lambda _, gradient: (jnp.clip(gradient, -1, 1),))


def with_rule(pull, forward=lambda x: x):
    function = jax.custom_vjp(lambda x: forward(x))
    function.defvjp(lambda x: (forward(x), x), lambda x, gradient: (pull(x, gradient),))
    return function


def with_hook(x):
    module = torch.nn.ReLU()
    module.register_full_backward_hook(lambda *_: None)
    return module(x)


@pytest.mark.parametrize(
    ("function", "convert", "words"),
    [
        (lambda x: with_rule(lambda h, g: 2 * h)(x), jnp.asarray, "custom_vjp"),
        (lambda x: with_rule(lambda h, g: g * h, jnp.linalg.norm)(x), jnp.asarray, "custom_vjp"),
        (lambda x: with_rule(lambda h, g: g.T, jnp.transpose)(x[:, :3]), jnp.asarray, "custom_vjp"),
        (
            lambda x: with_rule(lambda h, g: g @ A[:, :3], jnp.sin)(x[:, :3]),
            jnp.asarray,
            "custom_vjp",
        ),
        (lambda x: with_rule(lambda h, g: g * h, abs)(x * 1j), jnp.asarray, "custom_vjp"),
        (lambda x: x[torch.tensor(False)], torch.tensor, "index with a Tensor"),
        (lambda x: with_hook(x), torch.tensor, "backward hook"),
        (lambda x: with_rule(lambda h, g: g + 0.1 * h)(x), jnp.asarray, "custom_vjp"),
        (lambda x: with_rule(lambda h, g: jnp.where(h > 0, g, 1))(x), jnp.asarray, "custom_vjp"),
        (lambda x: torch.cumsum(x, 0), torch.tensor, "torch.cumsum"),
        (lambda x: F.gelu(x), torch.tensor, "gelu"),
        (lambda x: W[:, x.argmax(0)], torch.tensor, "__getitem__"),
        (lambda x: torch.exp(x, out=W), torch.tensor, "torch.exp.*out"),
        (lambda x: Reversal.apply(x), torch.tensor, "autograd.Function"),
        (lambda x: x.clone().t_(), torch.tensor, r"\.t_"),
        (accumulates, torch.tensor, "into a real array"),
        (lambda x: torch.exp(x), np.asarray, "torch.exp"),
        (lambda x: jnp.exp(x), np.asarray, "JAX's functions"),
        (lambda x: x * W, np.asarray, "torch Tensor"),
        (lambda x: jnp.sort(x), jnp.asarray, "JAX's sort"),
        (lambda x: x[x[:, 0].argmax()], jnp.asarray, "index with a traced value"),
        (lambda x: clipped_gradient(x), jnp.asarray, "custom_vjp"),
    ],
)
def test_a_refusal_names_the_operation_and_the_line(function, convert, words):
    with pytest.raises(TypeError, match=f"(?s)^step .*{words}.*{__file__}:"):
        traced(function, convert(A))


@pytest.mark.parametrize("library", ["torch", "paddle", "inference"])
def test_a_tensor_that_changes_after_its_use_is_copied_or_refused(library):
    module = pytest.importorskip("paddle") if library == "paddle" else torch

    def overwrites(x):
        scratch = module.zeros([4])
        x = x + scratch
        scratch[0] = 1
        return x + scratch

    if library == "inference":
        with torch.inference_mode():
            assert traced_on(overwrites, torch.zeros(4)).tolist() == [1, 0, 0, 0]
    else:
        with pytest.raises(TypeError, match="in place after using it"):
            traced(overwrites, module.zeros([4]))


def test_a_step_runs_in_the_loop_and_in_the_scan_with_its_librarys_functions(library_target):
    xs, weight = library_target.array(X), library_target.array(A)
    name = type(xs).__module__.partition(".")[0]
    own = {"paddle": m, "jaxlib": jnp}.get(name) or sys.modules[name]

    def step(h, x):
        h = own.tanh(weight * h + x) + own.maximum(h, x)
        return h, m.logsumexp(m.stack([m.sigmoid(h), 1.0]), 0) + m.softplus(m.clip(x, 0))

    h, expected = xs[0], []
    for t in range(len(X)):
        h, y = step(h, xs[t])
        expected.append(library_target.numpy(y))
    np.testing.assert_allclose(library_target.numpy(sf.scan(step, xs[0], xs)[1]), expected, 1e-5)


@pytest.mark.parametrize("module", [jnp, torch])
def test_a_combine_may_use_its_librarys_functions(module):
    got = sf.associative_scan(module.logaddexp, module.asarray(A), 1, identity=-np.inf)
    np.testing.assert_allclose(got, np.logaddexp.accumulate(A, 1), 1e-5, 1e-6)


@pytest.mark.parametrize("module", [np, jnp, torch])
def test_the_square_of_a_flag_is_a_number(module):
    def step(h, x):
        return h, module.square(x > 0) + module.square(x > -2)

    xs = module.asarray([[1.0, -1.0]])
    (got,), expected = sf.scan(step, 0.0, xs)[1], step(0.0, xs[0])[1]
    assert got.tolist() == [2, 1] and got.dtype == expected.dtype

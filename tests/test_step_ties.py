"""Where a function has a kink, or a rule of its own, a step's gradient is its library's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import scanforge as sf

jax = pytest.importorskip("jax")
jnp = jax.numpy
XS = np.array([[0, 1, 1, -1], [6, 0, 6, 0.5], [-1, -1, 2, 0]], "float32")


def without_gradient(x):
    with torch.no_grad():
        square = x * x
    return square * x


def torch_kinks(x):
    entries = x.relu(), x.clamp(0, 1), F.hardtanh(x), F.leaky_relu(x), x.abs(), x.data * x
    entries += torch.maximum(x, x.flip(0)), sf.math.clip(x, 0, 1), without_gradient(x)
    reduced = x.max(0).values, x.min(-1)[0], x.amax(0), x.max(), sf.math.max(x), x.logsumexp(0)
    return torch.cat([*entries, torch.stack(reduced)])


@pytest.mark.parametrize(
    ("function", "point", "hessian"),
    [
        (sf.math.logaddexp, [3.0, 3], [[0.25, -0.25], [-0.25, 0.25]]),
        (torch.pow, [2.0, 0], [[0, 0.5], [0.5, np.log(2) ** 2]]),
        (torch.atan2, [0.0, 0], [[0, 0], [0, 0]]),
    ],
)
def test_second_derivatives_at_guarded_points(torch_target, function, point, hessian):
    def value(x):
        return sf.scan(lambda h, u: (function(h, u), None), x[0], x[1:])[0]

    x = torch.tensor(point, dtype=torch.float64, device=torch_target.device)
    np.testing.assert_allclose(torch.autograd.functional.hessian(value, x).cpu(), hessian)


def test_each_library_keeps_its_special_values():
    x = np.array([np.nan, np.inf, -np.inf, 3e9, -3e9, 300, -1.5, 127.5, 255], "float32")
    signs = sf.scan(lambda h, u: (h, u.sign()), 0, torch.tensor(x))[1]
    assert signs.tolist() == torch.tensor(x).sign().tolist()

    def casts(u):
        return [u.astype(dtype) for dtype in ("int8", "uint8", "int32", "uint32")]

    found = sf.scan(lambda h, u: (h, casts(u)), 0, jnp.asarray(x))[1]
    assert [y.tolist() for y in found] == [y.tolist() for y in casts(jnp.asarray(x))]


def test_pytorch():
    def gradient(function):
        xs = torch.tensor(XS, requires_grad=True)
        ys = function(xs)
        return torch.autograd.grad(ys, xs, 1 + torch.arange(ys.numel()).view_as(ys) % 11.0)

    ours = gradient(lambda xs: sf.scan(lambda h, x: (h, torch_kinks(x)), 0.0, xs)[1])
    torch.testing.assert_close(ours, gradient(lambda xs: torch.stack([*map(torch_kinks, xs)])))


@jax.custom_jvp
def spike(x, sharpness):
    return (x > 0).astype(x.dtype)


spike.defjvps(lambda d, y, x, sharpness: d * (y + 1) / (1 + sharpness * x * x), None)


@jax.custom_vjp
def reversal(x):
    return x


reversal.defvjp(lambda x: (reversal(x), x), lambda x, gradient: (-gradient * jnp.cos(x),))


def jax_kinks(h, x):
    entries = jax.nn.relu(x), jnp.clip(x, 0, 1), jnp.abs(x), jax.nn.relu6(x), sf.math.clip(x, 0, 1)
    entries += spike(x, 2.0), reversal(x) * x, jax.nn.leaky_relu(x), x.max(keepdims=True)
    return h, jnp.concatenate(entries)


def test_jax_to_the_second_order():
    def gradients(scan):
        def loss(xs):
            ys = scan(jax_kinks, 0.0, xs)[1]
            return (ys * (1 + jnp.arange(ys.size).reshape(ys.shape) % 11)).sum()

        return jax.jit(
            lambda xs: (jax.grad(loss)(xs), jax.grad(lambda x: jax.grad(loss)(x).sum())(xs))
        )(XS)

    np.testing.assert_allclose(
        gradients(sf.scan),
        gradients(lambda step, h, xs: jax.vmap(step, (None, 0))(h, xs)),
        1e-5,
        1e-5,
    )

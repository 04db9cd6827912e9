"""The derivatives of `sf.scan` under each library's autograd, against a plain loop's."""

import functools

import numpy as np
import pytest
import stepping
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import scanforge as sf
from scanforge._engine import walk as engine

M = sf.math
BATCH, LENGTH, CHANNELS, SIZE = 2, 19, 3, 2
IDS = np.repeat([0, 1, 2], [5, 1, LENGTH - 6])
OPTIONS = {
    "plain": {},
    "limited": {
        "reverse": True,
        "where": np.arange(BATCH * LENGTH).reshape(BATCH, LENGTH) % 5 > 0,
        "segments": IDS,
    },
    "offsets": {"offsets": [0, 5, 5, LENGTH]},
}


def layer(scan, h, x, b, a, **options):
    """Lanes that an input lacks, a core dimension, and a weight from outside."""

    def step(h, xs):
        x, b = xs
        h = M.tanh(h * a + x[..., None] * b[:, None])
        return h, M.sum(h * b[:, None], -1)

    return scan(step, h, (x, b), 1, **options)


def layer_inputs(options=(), dtype="float64"):
    rng = np.random.default_rng(0)
    state = (1, 3, CHANNELS, SIZE) if "offsets" in options else (BATCH, CHANNELS, SIZE)
    shapes = state, (BATCH, LENGTH, CHANNELS), (BATCH, LENGTH, SIZE), (CHANNELS, SIZE)
    return [rng.uniform(-1, 1, shape).astype(dtype) for shape in shapes]


def turning(scan, z, x, w):
    """Not holomorphic, and with a complex constant."""

    def step(z, x):
        z = z * w * 0.5j + z.conj() * x / (1 + abs(z))
        return z, abs(z + 1j) * x

    return scan(step, z, x)


def turning_inputs():
    rng = np.random.default_rng(0)
    z, w = rng.normal(size=(2, 3)) + 1j * rng.normal(size=(2, 3))
    return [z, rng.normal(size=(LENGTH, 3)), w / 2]


def loss(results):
    return sum((abs(result) ** 2).sum() for result in results)


def carried(options, array):
    return {key: array(x) if isinstance(x, np.ndarray) else x for key, x in options.items()}


def loop_gradients(model, inputs, **options):
    leaves = [torch.tensor(x, requires_grad=True) for x in inputs]
    loop = functools.partial(stepping.loop, xp=torch)
    total = loss(model(loop, *leaves, **carried(options, torch.tensor)))
    return [g.resolve_conj().numpy() for g in torch.autograd.grad(total, leaves)]


def assert_all_close(found, expected, tolerance=1e-10):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_torch_gradients_are_the_loops(torch_target, options):
    inputs = layer_inputs(options)
    expected = loop_gradients(layer, inputs, **options)
    for _ in range(3):  # a warm call takes another path
        leaves = list(map(torch_target.variable, inputs))
        total = loss(layer(sf.scan, *leaves, **carried(options, torch_target.array)))
        assert_all_close(map(torch_target.numpy, torch.autograd.grad(total, leaves)), expected)


@pytest.mark.parametrize("name", [pytest.param("offsets", marks=pytest.mark.slow), "complex"])
def test_torch_second_order(torch_target, name):
    if name == "complex":
        model, inputs = functools.partial(turning, sf.scan), turning_inputs()
    else:
        model = functools.partial(layer, sf.scan, **OPTIONS[name])
        inputs = layer_inputs(OPTIONS[name])
    leaves = list(map(torch_target.variable, inputs))
    assert gradcheck(model, leaves, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(model, leaves, fast_mode=True, check_fwd_over_rev=True)


def test_gradients_of_each_example(torch_target):
    h, x, b, a = inputs = layer_inputs()
    xs = np.stack([x, x[::-1]])
    expected = [loop_gradients(layer, [h, one, b, a])[3] for one in xs]
    h, _, b, a = map(torch_target.array, inputs)

    def total(x, a):
        return loss(layer(sf.scan, h, x, b, a))

    each = torch.func.vmap(torch.func.grad(total, 1), (0, None))(torch_target.array(xs), a)
    assert_all_close(torch_target.numpy(each), expected)
    a = a.clone().requires_grad_()
    torch.func.vmap(total, (0, None))(torch_target.array(xs), a).sum().backward()
    assert_all_close([torch_target.numpy(a.grad)], [sum(expected)])


def test_hessian(torch_target):
    def total(scan, w):
        x = torch.linspace(-1, 1, LENGTH, dtype=w.dtype, device=w.device)
        return scan(lambda h, x: (M.tanh(h * w[0] + x * w[1]), None), x[0], x)[0]

    w = np.array([0.7, -0.4])
    loop = functools.partial(total, functools.partial(stepping.loop, xp=torch))
    found = torch.func.hessian(functools.partial(total, sf.scan))(torch_target.array(w))
    assert_all_close(torch_target.numpy(found), torch.func.hessian(loop)(torch.tensor(w)).numpy())


@pytest.fixture
def launched(monkeypatch):
    """The walks that run."""
    walks, run = [], engine.run
    monkeypatch.setattr(engine, "run", lambda walk, *rest: walks.append(walk) or run(walk, *rest))
    return walks


def test_states_are_saved_only_for_a_gradient_that_needs_them(torch_target, launched):
    def passes(x, a):
        launched.clear()
        final, _ = sf.scan(lambda h, x: (a * h + x, None), 0.0, x)
        if final.requires_grad:
            final.sum().backward()
        return [(bool(walk.saves), bool(walk.back)) for walk in launched]

    x, a = np.ones((LENGTH, 5)), np.full(5, 0.5)
    fixed, free = torch_target.array, torch_target.variable
    assert passes(fixed(x), fixed(a)) == [(False, False)]
    assert passes(free(x), fixed(a)) == [(False, False)] * 2
    assert passes(fixed(x), free(a)) == [(True, False), (True, True)]
    with torch.no_grad():
        assert passes(free(x), free(a)) == [(False, False)]
    launched.clear()
    torch.func.vmap(lambda x: sf.scan(lambda h, x: (h * x, h), 1.0, x))(fixed(x))
    assert not any(walk.saves for walk in launched)


def test_checkpointing_and_a_changed_input(torch_target):
    leaves = list(map(torch_target.variable, layer_inputs()))
    total = loss(checkpoint(functools.partial(layer, sf.scan), *leaves, use_reentrant=False))
    found = map(torch_target.numpy, torch.autograd.grad(total, leaves))
    assert_all_close(found, loop_gradients(layer, layer_inputs()))
    x = leaves[1] * 1
    total = loss(layer(sf.scan, leaves[0], x, *leaves[2:]))
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_nan_at_skipped_positions_reaches_no_gradient(torch_target):
    options, inputs = OPTIONS["limited"], layer_inputs()
    expected = loop_gradients(layer, inputs, **options)
    inputs[1][~options["where"]] = inputs[2][~options["where"]] = np.nan
    leaves = list(map(torch_target.variable, inputs))
    total = loss(layer(sf.scan, *leaves, **carried(options, torch_target.array)))
    assert_all_close(map(torch_target.numpy, torch.autograd.grad(total, leaves)), expected)


def test_what_time_does_not_change_passes_no_nan_from_an_unused_branch(torch_target):
    x = torch_target.array(np.array([[1.0, -1]] * 3))
    weight = torch_target.variable(np.array([2.0, 0]))

    def step(h, x):
        return h + M.where(x > 0, M.log(weight * torch.ones_like(x)) * x, 0), None

    (gradient,) = torch.autograd.grad(sf.scan(step, 0.0, x)[0].sum(), weight)
    assert gradient.tolist() == [1.5, 0]


def test_a_shared_bfloat16_weights_gradient_is_rounded_once(torch_target):
    x = torch.ones(3000, 7, dtype=torch.bfloat16, device=torch_target.device)
    w = x[0, 0].clone().requires_grad_()
    sf.scan(lambda h, x: (h + w * x, None), 0.0, x)[0].sum().backward()
    assert w.grad == torch.tensor(21000.0).bfloat16()


@pytest.fixture
def jax():
    module = pytest.importorskip("jax")
    with module.enable_x64(True):
        yield module


def test_jax_gradients_are_the_loops(jax):
    options = OPTIONS["limited"]

    def total(*inputs):
        return loss(layer(sf.scan, *inputs, **carried(options, jax.numpy.asarray)))

    inputs = layer_inputs()
    batch = [np.stack([inputs[0], -inputs[0]]), *inputs[1:]]
    each = jax.jit(jax.vmap(jax.grad(total, range(4)), (0, None, None, None)))(*batch)
    for place, h in enumerate(batch[0]):
        expected = loop_gradients(layer, [h, *inputs[1:]], **options)
        assert_all_close([np.asarray(g[place]) for g in each], expected)


def test_jax_second_order(jax):
    from jax.test_util import check_grads

    inputs = list(map(jax.numpy.asarray, turning_inputs()))
    check_grads(jax.jit(functools.partial(turning, sf.scan)), inputs, 2, eps=1e-6)


def test_jax_transposes_a_linear_step(jax):
    def smooth(x):
        return sf.scan(lambda h, x: (h / 2 + x,) * 2, 0.0, x)[1]

    ones = jax.numpy.ones(3)
    assert jax.linear_transpose(smooth, ones)(ones)[0].tolist() == [1.75, 1.5, 1]
    with pytest.raises(TypeError, match="can be transposed"):
        jax.linear_transpose(lambda x: sf.scan(lambda h, x: (h * x, h), 1.0, x)[1], ones)(ones)


@pytest.mark.parametrize("name", ["offsets", "complex"])
def test_paddle_gradients_are_the_loops(name):
    paddle = pytest.importorskip("paddle")
    options = OPTIONS.get(name, {})
    model, inputs = (layer, layer_inputs(options)) if options else (turning, turning_inputs())
    leaves = [paddle.to_tensor(x, stop_gradient=False) for x in inputs]
    gradients = paddle.grad(loss(model(sf.scan, *leaves, **options)), leaves)
    assert_all_close([g.numpy() for g in gradients], loop_gradients(model, inputs, **options))

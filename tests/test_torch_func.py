"""The `torch.func` transforms give what plain calls and plain autograd give."""

import math
from math import inf, nan

import pytest
import torch
from torch import func
from torch.autograd import functional
from torch.testing import assert_close

import scanforge as sf

pytestmark = pytest.mark.filterwarnings("error:There is a performance drop")

SCANS = ["cumsum", "logcumsumexp", "cumprod", "cummax", "linear_recurrence"]
OPTIONS = {
    "plain": {},
    "grown": {"include_initial": True, "reverse": True, "where": [True, False, True, True, True]},
    "segments": {"segments": [0, 0, 1, 1, 1], "exclusive": True},
    "offsets": {"offsets": [0, 2, 2, 5], "return_final": True},
}


def random(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def flat_scan(scan, options):
    """Of a matrix, from which the gates and the initial value are taken too."""

    def function(x):
        operands = (x[0].sin(), x) if scan == "linear_recurrence" else (x,)
        initial = {"initial": x[0, 1] / 2} if options else {}
        results = getattr(sf, scan)(*operands, -1, **options, **initial)
        parts = results if isinstance(results, tuple) else (results,)
        return torch.cat([part.flatten() for part in parts])

    return function


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("scan", SCANS)
def test_batches_and_derivatives_to_second_order(scan, options):
    function, batch = flat_scan(scan, OPTIONS[options]), random(2, 3, 5)
    x = batch[:, 0]
    assert_close(func.vmap(function, 1)(batch), torch.stack([*map(function, batch.unbind(1))]))
    jacobian = functional.jacobian(function, x)
    for transform in (func.jacrev, func.jacfwd):
        assert_close(transform(function)(x), jacobian)

    def loss(x):
        return function(x).sin().sum()

    gradients = [functional.jacobian(loss, one) for one in batch.unbind(1)]
    assert_close(func.vmap(func.grad(loss), 1, 1)(batch), torch.stack(gradients, 1))
    of_batch = functional.jacobian(lambda batch: func.vmap(loss, 1)(batch).sum(), batch)
    assert_close(of_batch, torch.stack(gradients, 1))
    hessian = functional.hessian(loss, x)
    for outer in (func.jacrev, func.jacfwd):
        for inner in (func.jacrev, func.jacfwd):
            assert_close(outer(inner(loss))(x), hessian)


def test_known_derivatives(torch_target):
    x = torch.tensor([-inf, -inf, 0, 0], device=torch_target.device)
    gradients = func.vmap(func.grad(lambda x: sf.logcumsumexp(x).sum()))(x.repeat(2, 1))
    assert_close(gradients.cpu(), torch.tensor([[0, 0, 1.5, 0.5]] * 2))
    x, v = torch.tensor([[-900.0, 0, 900], [2, 3, 5]], device=torch_target.device)
    assert_close(func.jvp(sf.logcumsumexp, (x,), (v,))[1], v)


@pytest.mark.parametrize("scan", ["logcumsumexp", "cumprod", "linear_recurrence"])
def test_complex_gradients_follow_autograd(scan):
    function, x = flat_scan(scan, OPTIONS["offsets"]), random(2, 5, dtype=torch.complex128)
    cotangent = function(x).flip(0)
    _, pull = func.vjp(function, x)
    with torch.no_grad():  # outside the transform, on the tensors that it left behind
        (gradient,) = pull(cotangent)
    assert_close(gradient, functional.vjp(function, x, cotangent)[1])


def sum_and_latest(earlier, later):
    return earlier[0] + later[0], later[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sf.cumsum(x),
        lambda x: sf.cumsum(x[0, 0], return_final=True),
        lambda x: sf.cumsum(x > 0, 0),
        lambda x: sf.cummin(x, 1, reverse=True, return_indices=True),
        lambda x: sf.cumsum(torch.ones(2, 5), 1, where=x[0] > 0),
        lambda x: sf.cumprod(torch.full((5,), 2), segments=(x[1] > 0).int()),
        lambda x: sf.cumsum(torch.ones(5), offsets=[0, 2, 5], initial=x[:, 0], return_final=True),
        lambda x: sf.linear_recurrence(x[0, 0], torch.ones(3), log_a=True),
        lambda x: sf.associative_scan(sum_and_latest, (x, x[0]), 1, identity=(0, 0)),
        lambda x: (sf.isnan(x.sqrt()), sf.isinf(x / 0), sf.isfinite(x.log())),
        lambda x: (sf.all_finite([x, x[0, 0].sqrt()]), sf.all_finite(x[:0])),
        lambda x: (sf.nextafter(x[0], torch.zeros(3, 1), steps=2), sf.nextafter(0.5, x)),
        lambda x: sf.ulp_distance(x[0], x),
    ],
)
def test_nested_batches_of_any_argument(function):
    batch = random(3, 2, 2, 5)
    together = func.vmap(func.vmap(function))(batch)
    for index in [(0, 0), (1, 1), (2, 0)]:
        picked = torch.utils._pytree.tree_map(lambda part, index=index: part[index], together)
        assert_close(picked, function(batch[index]))


@pytest.mark.parametrize("shape", [(0,), (0, 0), (0, 3), (2, 0)], ids=str)
def test_an_empty_batch_or_a_batch_of_empty_elements(shape):
    def scan(x):
        return sf.cumsum(x, initial=x.sum(), include_initial=True)

    batch = torch.ones(shape)
    expected = torch.zeros(shape[0], 1 + math.prod(shape[1:]))
    assert_close(func.vmap(lambda x: func.jvp(scan, (x,), (x,)))(batch), (expected, expected))
    assert_close(func.vmap(func.grad(lambda x: scan(x).sum()))(batch), batch)


def test_steps_without_a_derivative_inside_one():
    def loss(x):
        kept = sf.cumsum(x, where=sf.isfinite(x)) * sf.cumsum(x.nan_to_num(), dtype=torch.int64)
        return sf.nextafter(kept, 0).sum()

    x = torch.tensor([1.5, nan, 2.5])
    assert func.grad(loss)(x).tolist() == func.jacfwd(loss)(x).tolist() == [5, 0, 3]


@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd])
def test_the_jacobian_of_a_custom_operator(transform):
    scan = transform(lambda x: sf.associative_scan(lambda p, q: p + q, x, identity=0))
    assert torch.equal(scan(torch.ones(3)), torch.ones(3, 3).tril())


def test_what_cannot_be_batched_is_refused():
    with pytest.raises(ValueError, match="offsets must be the same for a whole batch"):
        func.vmap(lambda o: sf.cumsum(torch.ones(2), offsets=o))(torch.tensor([[0, 2], [0, 2]]))
    with pytest.raises(ValueError, match="out cannot be used inside a transform"):
        func.vmap(lambda x: sf.cumsum(x, out=torch.empty(2)))(torch.ones(3, 2))

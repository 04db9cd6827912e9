"""`accelerate` brings PyTorch's calls here, and changes nothing else about a program."""

import contextlib
import importlib.util
import threading
from math import inf
from unittest import mock

import pytest
import torch
from reference import sample
from targets import ROWS
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import scanforge as sf
from scanforge._engine.devices import forget_plans
from scanforge._libraries.torch.adapter import TORCH

SCANS = ["cumsum", "logcumsumexp", "cumprod", "cummax", "cummin"]
PREDICATES = ["isnan", "isinf", "isfinite"]


@contextlib.contextmanager
def accelerated(*, runs_here):
    """Only scanforge's kernels ask for a tensor's address."""
    forget_plans()
    with mock.patch.object(TORCH, "address", wraps=TORCH.address) as address, sf.accelerate():
        yield
    forget_plans()
    assert address.called == runs_here


def assert_same_program(call, *, runs_here=True):
    expected = call()
    with accelerated(runs_here=runs_here):
        actual = call()
    assert type(actual) is type(expected)
    torch.testing.assert_close(actual, expected, check_stride=True, equal_nan=True)


@pytest.mark.parametrize("owner", [torch, torch.Tensor], ids=["function", "method"])
@pytest.mark.parametrize("name", [*SCANS, *PREDICATES, "nextafter"])
def test_each_call_comes_here(torch_target, owner, name):
    x = torch_target.array(sample(ROWS))
    rest = (1,) if name in SCANS else () if name in PREDICATES else (-x,)
    assert_same_program(lambda: getattr(owner, name)(x, *rest))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.cumsum(input=x, dim=-1),
        lambda x: x.cumsum(axis=0, dtype=torch.float64),
        lambda x: (x > 0).cumsum(1),
        lambda x: x.T.cumsum(0).view(-1),
        lambda x: x.T.cummax(1).indices.view(-1),
        lambda x: x.T.isnan(),
        lambda x: x[0, 0].cummin(0),
        lambda x: x[:, :1].nextafter(x[0]),
        lambda x: torch.nn.Parameter(x).logcumsumexp(1),
    ],
)
def test_results_have_the_types_and_strides_of_pytorch(call):
    x = torch.from_numpy(sample(ROWS))
    assert_same_program(lambda: call(x))


def test_a_model_gets_the_better_gradient():
    x = torch.tensor([-inf, -inf, 0, 0], requires_grad=True)
    with sf.accelerate():
        x.logcumsumexp(0).sum().backward()
    assert x.grad.tolist() == [0, 0, 1.5, 0.5]


class Tagged(torch.Tensor):
    pass


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.cumsum(x, 1, out=torch.empty(0)),
        lambda x: x.clone().cumsum_(1),
        lambda x: x.as_subclass(Tagged).cumsum(1),
        lambda x: x[:, 0].nextafter(x.T),
        lambda x: x.to("meta").cumsum(1),
        lambda x: x.to_sparse().isnan().to_dense(),
        lambda x: torch.vmap(lambda row: row.cumsum(0))(x),
        lambda x: torch.func.grad(lambda x: x.logcumsumexp(1).sum())(x),
        lambda x: make_fx(lambda x: x.cumsum(1))(x)(-x),
        lambda x: torch.jit.trace(lambda x: x.cumsum(1), x, check_trace=False)(-x),
        lambda x: torch.compile(lambda x: x.cumsum(1), backend="aot_eager", fullgraph=True)(x),
    ],
)
def test_what_is_not_supported_stays_with_pytorch(call):
    x = torch.from_numpy(sample(ROWS))
    assert_same_program(lambda: call(x), runs_here=False)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints_recompute(reentrant):
    x = torch.zeros(2, requires_grad=True)
    with sf.accelerate():
        y = checkpoint(lambda x: x.logcumsumexp(0).exp(), x, use_reentrant=reentrant)
        y.sum().backward()
    assert x.grad.tolist() == pytest.approx([2, 1])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.cumsum(2),
        lambda x: x.long().logcumsumexp(0),
        lambda x: x.cfloat().cummax(0),
        lambda x: x.nextafter(x.T),
        lambda x: x.cumsum(0, dtype=torch.bool),
        lambda x: x.requires_grad_().cumsum(0, dtype=torch.int32),
    ],
)
def test_errors_are_those_of_pytorch(call):
    x = torch.ones(ROWS)
    with pytest.raises((RuntimeError, IndexError)) as expected:
        call(x)
    with sf.accelerate(), pytest.raises(expected.type) as actual:
        call(x)
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "logcumsumexp"])
def test_autocast_chooses_the_same_type(torch_target, name):
    x = torch.ones(ROWS, dtype=torch.bfloat16, device=torch_target.device)
    with torch.autocast(x.device.type, torch.bfloat16):
        expected = getattr(x, name)(1).dtype
        with accelerated(runs_here=True):
            assert getattr(x, name)(1).dtype == expected


def test_other_threads_and_later_calls_are_left_alone():
    x = torch.ones(2)
    with accelerated(runs_here=False):
        thread = threading.Thread(target=x.cumsum, args=(0,))
        thread.start()
        thread.join()
    with contextlib.suppress(KeyError), sf.accelerate():
        raise KeyError
    assert x.requires_grad_().cumsum(0).grad_fn.name() == "CumsumBackward0"


def test_a_missing_pytorch_names_the_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"pip install torch$"), sf.accelerate():
        pass

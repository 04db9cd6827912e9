"""A call behaves as a built-in one does under PyTorch's modes."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import scanforge as sf


def layer(x):
    return sf.linear_recurrence(0.5, sf.logcumsumexp(x.sin(), 1), 1).cos()


def variable(target, dtype=torch.float32):
    return (
        torch.linspace(-2, 2, 3 * 37, device=target.device).to(dtype).view(3, 37).requires_grad_()
    )


def with_gradient(function, x):
    leaf = x.detach().requires_grad_()
    y = function(leaf)
    y.sum().backward()
    return y, leaf.grad


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast_changes_no_type_and_no_bit(torch_target, dtype):
    def call(x):
        return sf.cumsum(x, 1, where=x[0] < 0, offsets=[0, 5, 37], return_final=True)[1]

    x = variable(torch_target, dtype)
    with torch.autocast(torch_target.device, torch.bfloat16):
        actual = with_gradient(call, x)
    assert_close(actual, with_gradient(call, x), rtol=0, atol=0)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_recomputes_the_same_bits(torch_target, reentrant):
    x = variable(torch_target)
    actual = with_gradient(lambda x: checkpoint(layer, x, use_reentrant=reentrant), x)
    assert_close(actual, with_gradient(layer, x), rtol=0, atol=0)


def test_mixing_devices_is_an_error_that_names_both(torch_target):
    a, b = torch.ones(3, device=torch_target.device), torch.ones(3, device="meta")
    with pytest.raises(ValueError, match=f"b is on meta but a is on {torch_target.device}"):
        sf.linear_recurrence(a, b)


def test_inference_mode_records_nothing(torch_target):
    x = variable(torch_target)
    with torch.inference_mode():
        y = sf.logcumsumexp(x, 1)
    assert y.is_inference()
    assert not y.requires_grad
    assert_close(y, x.logcumsumexp(1))
    after = sf.cumsum(y, 1)
    assert not after.is_inference()
    assert_close(after, y.cumsum(1))

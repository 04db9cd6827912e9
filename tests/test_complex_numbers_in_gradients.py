"""A complex Python number among the operands gives the gradient that a plain loop does."""

import numpy as np
import pytest
import torch

import scanforge as sf

NUMBER = 0.5 + 2j
X = np.array([1 + 1j, 2, 0.5 - 3j], "complex64")
# Each call, its step and its initial state.
CASES = {
    "a": (lambda x: sf.linear_recurrence(NUMBER, x, 0), lambda h, x: NUMBER * h + x, 0),
    "b": (lambda x: sf.linear_recurrence(x, NUMBER, 0), lambda h, x: x * h + NUMBER, 0),
    "initial": (lambda x: sf.cumprod(x, 0, initial=NUMBER), lambda h, x: h * x, NUMBER),
    "logarithm": (
        lambda x: sf.logcumsumexp(x, 0, initial=NUMBER),
        lambda h, x: (h.exp() + x.exp()).log(),
        NUMBER,
    ),
}


def by_a_loop(step, initial):
    x, states = torch.tensor(X, requires_grad=True), [torch.tensor(initial)]
    for element in x:
        states.append(step(states[-1], element))
    return torch.autograd.grad(sum(states[1:]).real, x)[0].numpy()


@pytest.mark.parametrize("case", CASES)
def test_in_pytorch(torch_target, case):
    call, *loop = CASES[case]
    for _ in range(3):  # the last is replayed
        np.testing.assert_allclose(torch_target.gradient(call, X), by_a_loop(*loop), rtol=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_in_paddle(case):
    paddle = pytest.importorskip("paddle")
    call, *loop = CASES[case]
    x = paddle.to_tensor(X, stop_gradient=False)
    call(x).real().sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), by_a_loop(*loop), rtol=1e-5)

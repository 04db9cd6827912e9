"""The functions inside `torch.compile`."""

import numpy as np
import torch
from reference import assert_close, assert_identical

import scanforge as sf


def test_a_0d_input_under_compile(torch_target):
    compiled = torch.compile(lambda x: sf.cumsum(x, -1), backend="eager")
    x = np.array(-2.5, "float32")
    assert_identical(torch_target.run(compiled, x), x)


def test_a_gradient_under_compile(torch_target):
    compiled = torch.compile(lambda x: 2 * sf.logcumsumexp(x + 1), backend="aot_eager")
    assert_close(torch_target.gradient(compiled, np.zeros(2, "float32")), [3, 1])

"""Whatever runs on tensors: PyTorch, torch.compile, and scanforge where it needs autograd."""

from __future__ import annotations

import os

import numpy as np
import torch

from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders.base import Contender, Implementation, Precompiled, sum_type
from scanforge._bench.contenders.ours import public_call
from scanforge._bench.contenders.recipes import spell, with_flips
from scanforge._bench.functions import FUNCTIONS
from scanforge._bench.steps.linear import from_linear_recurrence
from scanforge._bench.steps.tensors import with_gradients
from scanforge._dtypes import BY_NAME


class OnTensors(Contender):
    # Host arrays cross as bytes, because PyTorch and NumPy do not know each other's narrow floats.

    def adopt(self, array: Array) -> Array:
        if self.device.xp is torch:
            return array
        return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))

    def hand_back(self, result: Array) -> Array:
        if self.device.xp is torch:
            return result
        if isinstance(result, tuple):
            return tuple(map(self.hand_back, result))
        raw = result.resolve_conj().contiguous().reshape(-1).view(torch.uint8).numpy()
        return raw.view(str(result.dtype).removeprefix("torch.")).reshape(result.shape)


def differentiated(case: Case, forward: Implementation) -> Implementation:
    if case.method != "gradient":
        return forward
    if case.model:
        return with_gradients(case, forward)

    def forward_and_backward(*arrays: Array) -> Array:
        leaves = [array.detach().requires_grad_() for array in arrays[:-1]]
        result = forward(*leaves)
        for _ in range(case.depth - 1):
            result = forward(result)
        gradients = torch.autograd.grad(result, leaves, arrays[-1])
        return gradients if len(gradients) > 1 else gradients[0]

    return forward_and_backward


class ScanforgeOnTensors(OnTensors):
    def implement(self, case: Case) -> Implementation:
        return differentiated(case, public_call(case))


class LinearRecurrence(OnTensors):
    """What an example costs without `sf.scan`."""

    def implement(self, case: Case) -> Implementation:
        return differentiated(case, from_linear_recurrence(case))


class Torch(OnTensors, Precompiled):
    def implement(self, case: Case) -> Implementation:
        if not hasattr(torch, case.dtype):
            raise NotImplementedError(f"no {case.dtype}")
        if FUNCTIONS[case.function].has_indices and not case.keywords.get("return_indices"):
            raise NotImplementedError("always writes indices too")
        return (
            _gradient_scalers_check(self.device.name)
            if case.variant == "300 arrays"
            else _eager(case)
        )


def _gradient_scalers_check(device: str) -> Implementation:
    """The fused check inside `GradScaler`. It also writes the arrays, here times one."""
    one = torch.ones((), device=device)

    def all_finite(*arrays: Array) -> Array:
        found = torch.zeros_like(one)
        torch._amp_foreach_non_finite_check_and_unscale_(arrays, found, one)
        return found.logical_not()

    return all_finite


def _eager(case: Case) -> Implementation:
    axis, dtype = case.axis or 0, getattr(torch, sum_type(case))
    kept = slice(None) if case.keywords.get("return_indices") else 0

    def in_log_space(a: Array, b: Array) -> Array:
        decay = torch.cumsum(torch.log(a).expand_as(b), axis)
        return torch.exp(decay + torch.logcumsumexp(torch.log(b) - decay, axis))

    forward = spell(
        torch,
        case,
        cumsum=lambda x: torch.cumsum(x, axis, dtype=dtype),
        cumprod=lambda x: torch.cumprod(x, axis, dtype=dtype),
        logcumsumexp=lambda x: torch.logcumsumexp(x, axis),
        cummax=lambda x: tuple(torch.cummax(x, axis))[kept],
        cummin=lambda x: tuple(torch.cummin(x, axis))[kept],
        linear_recurrence=in_log_space,
    )
    return differentiated(case, with_flips(torch, case, forward))


class TorchCompile(OnTensors):
    def implement(self, case: Case) -> Implementation:
        if BY_NAME[case.dtype].kind == "complex":
            raise NotImplementedError("runs PyTorch's own kernels on complex tensors")
        # Each worker process would otherwise start a compiler process per core.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        from torch._dynamo import config

        # Every case is another specialisation of the one function below.
        config.recompile_limit = config.accumulated_recompile_limit = 10_000
        eager = _eager(case)

        def call(*arrays: Array) -> Array:
            return eager(*arrays)

        return torch.compile(call, dynamic=False, fullgraph=True)

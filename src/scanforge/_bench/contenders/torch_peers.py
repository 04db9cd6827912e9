"""Whatever runs on tensors: PyTorch, torch.compile, and scanforge where it needs autograd."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np
import torch

from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders.base import Contender, Implementation, spell, sum_type, with_flips
from scanforge._bench.contenders.ours import public_call
from scanforge._dtypes import BY_NAME


class _OnTensors(Contender):
    # Host arrays cross as bytes, because PyTorch and NumPy do not know each other's narrow floats.

    def adopt(self, array: Array) -> Array:
        if self.device.xp is torch:
            return array
        return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name))

    def hand_back(self, result: Array) -> Array:
        if self.device.xp is torch:
            return result
        raw = result.resolve_conj().reshape(-1).view(torch.uint8).numpy()
        return raw.view(str(result.dtype).removeprefix("torch.")).reshape(result.shape)


def _differentiated(case: Case, forward: Implementation) -> Implementation:
    if case.method != "gradient":
        return forward

    def forward_and_backward(x: Array, cotangent: Array) -> Array:
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(forward(leaf), leaf, cotangent)[0]

    return forward_and_backward


class ScanforgeOnTensors(_OnTensors):
    def implement(self, case: Case) -> Implementation:
        return _differentiated(case, public_call(case))


class Torch(_OnTensors):
    def implement(self, case: Case) -> Implementation:
        axis, dtype = case.axis or 0, getattr(torch, sum_type(case))
        forward = spell(
            torch,
            case,
            cumsum=lambda x: torch.cumsum(x, axis, dtype=dtype),
            logcumsumexp=lambda x: torch.logcumsumexp(x, axis),
        )
        return _differentiated(case, with_flips(torch, case, forward))

    def prepare(self, case: Case, inputs: Sequence[Array]) -> None:
        """Its kernels come compiled, and some are too slow to run for nothing."""


class TorchCompile(_OnTensors):
    def implement(self, case: Case) -> Implementation:
        if BY_NAME[case.dtype].kind == "complex":
            raise NotImplementedError("runs PyTorch's own kernels on complex tensors")
        # Each worker process would otherwise start a compiler process per core.
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
        from torch._dynamo import config

        # Every case is another specialisation of the one function below.
        config.recompile_limit = config.accumulated_recompile_limit = 10_000
        eager = Torch(self.device).implement(case)

        def call(*arrays: Array) -> Array:
            return eager(*arrays)

        return torch.compile(call, dynamic=False, fullgraph=True)

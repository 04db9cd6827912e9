"""The new process in which an example's first call is timed."""

from __future__ import annotations

from collections.abc import Callable

import torch

from scanforge._bench.cases import Case
from scanforge._bench.contenders.ours import public_call
from scanforge._bench.contenders.torch_peers import ScanforgeOnTensors
from scanforge._bench.devices import open_device
from scanforge._bench.steps import models
from scanforge._bench.steps.tensors import with_gradients


def prepared(device_name: str, case: Case) -> Callable[[], None]:
    """Does all that is not scanforge's, and returns the call: both passes, if there are two."""
    device = open_device(device_name)
    inputs = list(map(ScanforgeOnTensors(device).adopt, models.inputs_of(device, case)))
    function = public_call(case)
    if models.MODELS[case.model].cotangent_shape:
        function = with_gradients(case, function)
    # PyTorch imports SymPy in its first backward pass from a cotangent.
    leaf = inputs[0].detach().requires_grad_()
    torch.autograd.grad(-leaf, leaf, inputs[0])
    device.wait()

    def call() -> None:
        function(*inputs)
        device.wait()

    return call

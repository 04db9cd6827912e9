"""The backward pass of a recorded graph runs the scans of an eager one, and no others."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

import scanforge as sf
from scanforge._backends.cpu import CpuBackend
from scanforge._engine import devices

# Each call, and the scans in its backward pass on the CPU.
CALLS = [
    (lambda x: sf.cumsum(x, 1), 1),
    (lambda x: sf.cumsum(x.T, include_initial=True, return_final=True), 1),
    (lambda x: sf.cumsum(x, 1, offsets=[0, 1, 1, 5], initial=x[:, :3], return_final=True), 1),
    (lambda x: sf.cumprod(x, 0, where=x > 0), 2),
    (lambda x: sf.logcumsumexp(x, 1, reverse=True), 2),
    (lambda x: sf.cummax(x, 1, return_indices=True), 2),
    (lambda x: sf.linear_recurrence(0.5, x, 1), 1),
    (lambda x: sf.linear_recurrence(x, x, 1, initial=x[:, 0]), 2),
]


@pytest.fixture
def scans(monkeypatch):
    """A list that gains an entry whenever a scan is launched on the CPU."""
    launched, plan = [], CpuBackend.scan

    def counting(backend, program, layout):
        launch = plan(backend, program, layout)
        return launch._replace(run=lambda *given: launched.append(launch.run(*given)))

    monkeypatch.setattr(CpuBackend, "scan", counting)
    devices.forget_plans()
    yield launched
    devices.forget_plans()


def compiled(call, x):
    torch.compiler.reset()
    return torch.compile(call, backend="aot_eager", fullgraph=True)


def exported(call, x):
    module = type("Layer", (torch.nn.Module,), {"forward": lambda self, x: call(x)})
    return torch.export.export(module(), (x,)).module()


@pytest.mark.parametrize("record", [compiled, exported])
@pytest.mark.parametrize(("call", "count"), CALLS)
def test_the_forward_scan_is_not_repeated(scans, record, call, count):
    x = torch.randn(4, 5, generator=torch.Generator().manual_seed(0)).requires_grad_()

    def gradient(function):
        loss = sum(y.square().sum() for y in tree_leaves(function(x)) if y.requires_grad)
        scans.clear()
        (pulled,) = torch.autograd.grad(loss, x)
        assert len(scans) == count
        return pulled

    torch.testing.assert_close(gradient(record(call, x)), gradient(call))

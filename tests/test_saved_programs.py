"""A program that an earlier release exported still loads and runs, in a process that has done
nothing but the two imports which the manual asks for."""

import json
from pathlib import Path

import pytest
import torch
from fresh_interpreter import run_python

DATA = Path(__file__).parent / "data"
STORED = json.loads((DATA / "exported.json").read_text())
USER = f"""
import json
import torch
import scanforge

a, x = map(torch.tensor, {STORED["inputs"]})
outputs = torch.export.load({str(DATA / "exported.pt2")!r}).module()(a, x.requires_grad_())
_, logs, _, _, highest, _, states, *_ = outputs
(gradient,) = torch.autograd.grad((logs + highest + states).sum(), x)
print(json.dumps([(y.tolist(), str(y.dtype)) for y in (*outputs, gradient)]))
"""


@pytest.fixture(scope="module")
def results():
    return [
        torch.tensor(values, dtype=getattr(torch, dtype.removeprefix("torch.")))
        for values, dtype in json.loads(run_python(USER))
    ]


def test_an_exported_program_of_the_first_release_gives_its_stored_outputs(results):
    for output, expected in zip(results[:-1], STORED["outputs"], strict=True):
        torch.testing.assert_close(output, torch.tensor(expected), rtol=2e-7, atol=0)


def test_its_backward_pass_gives_the_gradients_of_pytorchs_own_scans(results):
    x = torch.tensor(STORED["inputs"][1], requires_grad=True)
    (expected,) = torch.autograd.grad((x.logcumsumexp(1) + x.cummax(1).values).sum(), x)
    through_gates_of_a_half = torch.tensor([1.875, 1.75, 1.5, 1])
    torch.testing.assert_close(results[-1], expected + through_gates_of_a_half)

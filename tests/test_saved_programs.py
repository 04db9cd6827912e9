"""A program that an earlier release exported still loads and runs."""

import json
from pathlib import Path

import torch

import scanforge  # noqa: F401  (registers the operators)

DATA = Path(__file__).parent / "data"


def test_an_exported_program_of_the_first_release_gives_its_stored_outputs():
    stored = json.loads((DATA / "exported.json").read_text())
    program = torch.export.load(DATA / "exported.pt2").module()
    outputs = program(*map(torch.tensor, stored["inputs"]))
    for output, expected in zip(outputs, stored["outputs"], strict=True):
        torch.testing.assert_close(output, torch.tensor(expected), rtol=2e-7, atol=0)


def test_its_backward_pass_gives_the_gradients_of_pytorchs_own_scans():
    a, x = map(torch.tensor, json.loads((DATA / "exported.json").read_text())["inputs"])
    x.requires_grad_()
    _, logs, _, _, highest, _, states, *_ = torch.export.load(DATA / "exported.pt2").module()(a, x)
    (gradient,) = torch.autograd.grad((logs + highest + states).sum(), x)
    (expected,) = torch.autograd.grad((x.logcumsumexp(1) + x.cummax(1).values).sum(), x)
    through_gates_of_a_half = torch.tensor([1.875, 1.75, 1.5, 1])
    torch.testing.assert_close(gradient, expected + through_gates_of_a_half)

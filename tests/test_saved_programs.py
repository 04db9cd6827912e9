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

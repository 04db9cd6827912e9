"""Hugging Face transformers' Mamba with `sf.selective_scan`, against the stock model."""

import argparse
import runpy
import sys
from pathlib import Path

import pytest
import torch

import scanforge as sf

SIZES = {"width": 16, "layers": 2, "batch": 2, "length": 21}


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / "transformers_mamba.py"))


@pytest.fixture
def run(example, monkeypatch):
    def run(*arguments):
        sizes = [f"--{name}={size}" for name, size in SIZES.items()]
        monkeypatch.setattr(sys, "argv", ["transformers_mamba.py", *sizes, *arguments])
        example["main"]()

    return run


@pytest.fixture
def models(example, torch_target):
    pair = example["stock_and_patched"](argparse.Namespace(model=None, **SIZES))
    return [model.to(torch_target.device).eval() for model in pair]


def test_it_matches_the_stock_model_and_trains(run, torch_target, capsys):
    run("--device", torch_target.device)
    output = capsys.readouterr().out
    assert output.count(" MiB") == 2
    assert "the loss falls" in output


@pytest.mark.cpu_only
def test_it_loads_a_folder(run, models, tmp_path, capsys):
    models[0].save_pretrained(tmp_path)
    run("--device=cpu", "--model", str(tmp_path))
    assert "the loss falls" in capsys.readouterr().out


def test_a_slightly_wrong_scan_fails_it(run, monkeypatch):
    true_scan = sf.selective_scan

    def wrong_scan(u, delta, A, *arrays, **options):
        return true_scan(u, delta, 1.01 * A, *arrays, **options)

    monkeypatch.setattr(sf, "selective_scan", wrong_scan)
    with pytest.raises(SystemExit, match="more than"):
        run("--device=cpu")


@torch.no_grad()
def test_a_padded_batch_gives_the_stock_model_s_logits_also_in_generation(models):
    tokens = torch.randint(256, (2, SIZES["length"]), device=models[0].device)
    mask = torch.ones_like(tokens)
    mask[0, :2] = 0
    logits = [model(tokens, attention_mask=mask, use_cache=False).logits for model in models]
    torch.testing.assert_close(*logits, rtol=0, atol=1e-4)

    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    generated = [model.generate(tokens, attention_mask=mask, **options).logits for model in models]
    torch.testing.assert_close(*generated, rtol=0, atol=1e-4)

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
        with torch.backends.cudnn.flags(enabled=True):  # restores what the example sets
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
def test_a_padded_batch_in_pieces_gives_the_stock_model_s_logits(models):
    stock, patched = models
    tokens = torch.randint(256, (2, SIZES["length"]), device=stock.device)
    mask = torch.ones_like(tokens)
    mask[0, :2] = 0
    expected = stock(tokens, attention_mask=mask).logits

    first = patched(tokens[:, :3], attention_mask=mask[:, :3], use_cache=True)
    later = [
        patched(piece, cache_params=first.cache_params, use_cache=True).logits
        for piece in tokens[:, 3:].split([1, 16, 1], dim=1)
    ]
    torch.testing.assert_close(torch.cat([first.logits, *later], 1), expected, rtol=0, atol=1e-4)

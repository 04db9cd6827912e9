"""The examples run, and their own checks can fail."""

import math
import runpy
import sys
from pathlib import Path

import pytest
import recurrence_error
import torch

import scanforge as sf

EXAMPLES = Path(__file__).parents[1] / "examples"
NAMES = sorted(path.name for path in EXAMPLES.glob("*.py"))


@pytest.fixture
def run_example(monkeypatch, tmp_path):
    def run(name):
        monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "picture.png")])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


def test_cox_model(run_example, capsys):
    run_example("cox_model.py")
    assert "-659.1206   -659.1206" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["ecg_resonator.py", "ecg_equaliser.py"])
def test_an_example_draws_its_result(name, run_example, tmp_path):
    run_example(name)
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("discounted_returns.py", "the advantages differ from a plain loop by"),
        ("ecg_streaming.py", "30 pieces of an ECG in complex64"),
        ("min_gru.py", "single steps differ from a plain loop by"),
        ("stratified_cox_model.py", "log-likelihood"),
        ("top_p_sampling.py", "16 of 16 tokens"),
        ("xarray_rainfall.py", "the scans differ from a plain loop by"),
    ],
)
def test_an_example_passes_its_own_check(name, line, run_example, capsys):
    run_example(name)
    assert line in capsys.readouterr().out


def test_the_min_gru_forgets_slowly_in_bfloat16():
    layer = runpy.run_path(str(EXAMPLES / "min_gru.py"))["MinGRU"](1, 1).bfloat16()
    layer.project.load_state_dict({"weight": torch.zeros(2, 1), "bias": torch.tensor([-7.0, 1])})
    x = torch.zeros(4096, 1, dtype=torch.bfloat16)
    _, state = layer(x[:2048], torch.tensor([0, 2048]))
    for token in x[2048:]:
        state = layer.step(token, state)
    _, whole = layer(x, torch.tensor([0, 4096]))
    exact = 1 - (1 - 1 / (1 + math.exp(7))) ** 4096
    assert [whole.item(), state.item()] == pytest.approx([exact] * 2, rel=2**-7)


# The Mamba example has tests of its own.
@pytest.mark.parametrize("name", [name for name in NAMES if name != "transformers_mamba.py"])
def test_a_slightly_wrong_scan_fails_the_example(name, run_example, monkeypatch):
    def spoil(scan, error, module=sf):
        true_scan = getattr(module, scan)

        def wrong_scan(*arguments, **options):
            result = true_scan(*arguments, **options)
            if isinstance(result, tuple):
                return tuple(part + error for part in result)
            return result if result.dtype == torch.int64 else result + error

        monkeypatch.setattr(module, scan, wrong_scan)

    spoil("logcumsumexp", 1e-6)
    spoil("linear_recurrence", 1e-3)
    spoil("cumsum", 1e-3)
    spoil("sosfilt", 1e-5, sf.signal)
    with pytest.raises(SystemExit) as stopped:
        run_example(name)
    assert stopped.value.code


@pytest.mark.parametrize("listing", ["Makefile", "docs/examples.md"])
def test_every_example_is_listed(listing):
    text = (EXAMPLES.parent / listing).read_text()
    assert [name for name in NAMES if f"examples/{name}" not in text] == []


def test_every_step_is_listed():
    text = (EXAMPLES.parent / "docs" / "examples.md").read_text()
    names = [path.name for path in (EXAMPLES / "steps").glob("*.py")]
    assert names
    assert [name for name in names if f"examples/steps/{name}" not in text] == []


def test_the_table_of_recurrence_errors(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["recurrence_error.py", "--steps", "2000"])
    recurrence_error.main()
    rows = capsys.readouterr().out.splitlines()[2:]
    errors = [float(cell) for row in rows for cell in row.split("|")[2:-1]]
    assert len(errors) == 16
    assert all(1e-9 < error < 1e-3 for error in errors)

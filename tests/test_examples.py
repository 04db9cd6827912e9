"""The examples run, and their own checks can fail."""

import runpy
import sys
from pathlib import Path

import pytest

import scanforge as sf

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_example(monkeypatch, tmp_path):
    def run(name):
        monkeypatch.setattr(sys, "argv", [name, str(tmp_path / "picture.png")])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


def test_cox_model(run_example, capsys):
    run_example("cox_model.py")
    assert "-659.1206   -659.1206" in capsys.readouterr().out


def test_ecg_resonator(run_example, tmp_path):
    run_example("ecg_resonator.py")
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_a_slightly_wrong_scan_fails_the_example(name, run_example, monkeypatch):
    true_scan = sf.logcumsumexp
    monkeypatch.setattr(sf, "logcumsumexp", lambda x, **options: true_scan(x, **options) + 1e-6)
    with pytest.raises(SystemExit) as stopped:
        run_example(name)
    assert stopped.value.code

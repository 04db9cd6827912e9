"""The `scanforge` command, as a user meets it."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import scanforge as sf
from scanforge._bench import results
from scanforge._bench.contenders import GUESTS, installed_peers
from scanforge._bench.contenders.torch_peers import Torch
from scanforge._bench.measure import Bench
from scanforge._bench.suites import GRID, SUITES
from scanforge._cli import main

TINY = ["bench", "--device", "cpu", "--size", "10", "--budget", "1e-6"]
SUMS = [*TINY, "--function", "cumsum", "--dtype", "float32"]


def run_python(*arguments):
    """In a new process, which keeps the peers' global settings away from the other tests."""
    environment = os.environ | {"PYTHONPATH": str(Path(sf.__file__).parents[1])}
    child = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True
    )
    assert child.returncode == 0, child.stderr
    return child.stdout


def test_info(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("SCANFORGE_CACHE_DIR", str(tmp_path))
    assert main(["info"]) == 0
    lines = {line[:17].strip(): line[17:] for line in capsys.readouterr().out.splitlines()}
    assert lines["scanforge"] == sf.__version__
    assert lines["threads"] == str(sf.get_num_threads())
    assert lines["cache folder"] == str(tmp_path)
    assert all(lines[label] for label in ("numpy", "torch", "cpu", "gpu", "instruction set"))
    assert lines["paddle"] == importlib.metadata.version("paddlepaddle")
    assert lines["dask"] == importlib.metadata.version("dask")


def test_bench_prints_a_table_and_saves_its_figures(capsys, tmp_path):
    path = tmp_path / "run.json"
    assert main([*SUMS, "--peers", "numpy", "--json", str(path)]) == 0
    output = capsys.readouterr().out
    assert all(word in output for word in (*GRID, "geomean", "worst", "scanforge", "NumPy"))

    run = results.load(path)
    assert list(tmp_path.iterdir()) == [path]
    assert run["complete"]
    assert "scanforge bench --device cpu" in run["command"]
    assert run["hardware"]["threads"] == sf.get_num_threads()
    assert run["versions"]["scanforge"] == sf.__version__
    assert [record["name"] for record in run["records"]] == list(GRID)
    for record in run["records"]:
        assert list(record["timings"]) == ["scanforge", "numpy"]
        for timing in record["timings"].values():
            ratio = timing["seconds"] / record["copy_seconds"]
            assert timing["copies"] == pytest.approx(ratio, rel=1e-3)


def test_every_suite_runs(tmp_path):
    path = tmp_path / "run.json"
    shapes = ["--shape", "rows", "returns", "random 0", "line of 100", "new process"]
    shapes += [
        "odd tall",
        "300 arrays",
        "initial and final",
        "stack of 24, with backward",
        "min-gru",
        "batch, 1 section, with backward",
    ]
    functions = ["--function", "cumsum", "linear_recurrence", "all_finite", "scan", "sosfilt"]
    narrowed = [*functions, *shapes, "--peers", "none"]
    assert main([*TINY, "--suite", "all", *narrowed, "--json", str(path)]) == 0
    assert {record["suite"] for record in results.load(path)["records"]} == set(SUITES)


def test_workers_run_every_peer_and_keep_the_order(tmp_path):
    path = tmp_path / "run.json"
    narrowed = ["--shape", "flat", "middle", "--dtype", "float32", "--jobs", "2"]
    run_python("-m", "scanforge", *TINY, *narrowed, "--json", path)
    records = results.load(path)["records"]
    assert [record["name"] for record in records[:4]] == ["flat", "middle"] * 2
    for record in records:
        statuses = {name: timing["status"] for name, timing in record["timings"].items()}
        assert statuses.pop("scanforge") == "ok"
        assert ("torch" in statuses) == (record["function"] != "ulp_distance")
        assert set(statuses.values()) <= {"ok"}, record


def test_the_peers_recipes_compute_the_same(tmp_path):
    path = tmp_path / "run.json"
    shapes = ["--shape", "packed rays", "rankings", "state space", "returns", "short rows"]
    shapes += ["rg-lru-packed", "mamba"]
    functions = ["--function", "cumsum", "logcumsumexp", "linear_recurrence", "cumprod", "cummax"]
    functions.append("scan")
    suites = ["--suite", "grid", "programs", "filter", "libraries", "steps"]
    run_python("-m", "scanforge", *TINY, *suites, *functions, *shapes, "--json", path)
    records = results.load(path)["records"]
    timings = [item for record in records for item in record["timings"].items()]
    peers = installed_peers("cpu")
    guests = [guest for host, (guest, _) in GUESTS.items() if host in peers]
    assert {name for name, _ in timings} == {"scanforge", *peers, *guests}
    assert [item for item in timings if item[1]["status"] != "ok"] == []


def test_numpy_is_the_only_library_needed():
    script = (
        "import sys; sys.modules.update(torch=None, jax=None, cupy=None)\n"
        "from scanforge._cli import main\n"
        f"sys.exit(main(['info']) or main({SUMS}))"
    )
    output = run_python("-c", script)
    assert "NumPy" in output


def test_importing_the_library_leaves_the_command_out():
    run_python(
        "-c", "import sys, scanforge; assert not {'tqdm', 'scanforge._cli'} & {*sys.modules}"
    )


def test_a_wrong_result_fails_the_run_and_is_not_timed(capsys, monkeypatch, tmp_path):
    true_cumsum = sf.cumsum

    def wrong_in_one_place(x, **options):
        result = true_cumsum(x, **options)
        result.flat[700] += 1e-3
        return result

    monkeypatch.setattr(sf, "cumsum", wrong_in_one_place)
    path = tmp_path / "run.json"
    assert main([*SUMS, "--shape", "flat", "--peers", "none", "--json", str(path)]) == 1
    assert "1 of 1024 elements are wrong; element 700" in capsys.readouterr().err
    timing = results.load(path)["records"][0]["timings"]["scanforge"]
    assert timing["status"] == "wrong"
    assert "seconds" not in timing


def test_a_slightly_wrong_gradient_of_a_step_fails_the_run(capsys, monkeypatch):
    true_scan = sf.scan

    def wrong_backward(*arguments, **options):
        final, ys = true_scan(*arguments, **options)
        return final, ys + 0.002 * (ys - ys.detach())

    monkeypatch.setattr(sf, "scan", wrong_backward)
    assert main([*TINY, "--suite", "steps", "--shape", "min-gru", "--peers", "none"]) == 1
    assert "gradient 0: " in capsys.readouterr().err


def test_a_failing_peer_is_reported_and_the_run_goes_on(capsys, monkeypatch):
    def out_of_order(*args, **kwargs):
        raise RuntimeError("out of order")

    monkeypatch.setattr(Torch, "implement", lambda *_: out_of_order)
    assert main([*SUMS, "--peers", "torch", "numpy"]) == 0
    assert "PyTorch failed on cumsum float32: RuntimeError: out of order" in capsys.readouterr().out


def test_an_interrupted_run_keeps_what_it_has(capsys, monkeypatch, tmp_path):
    measure = Bench.measure

    def interrupted(bench, case):
        if case.name == "vocabulary":
            raise KeyboardInterrupt
        return measure(bench, case)

    monkeypatch.setattr(Bench, "measure", interrupted)
    path = tmp_path / "run.json"
    assert main([*SUMS, "--peers", "none", "--json", str(path)]) == 130
    run = json.loads(path.read_text())
    assert not run["complete"]
    assert [record["name"] for record in run["records"]] == ["flat", "few rows"]
    assert "few rows" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--function", "cumsun"], "invalid choice: 'cumsun'"),
        (["--dtype", "float"], "invalid choice: 'float'"),
        (["--full", "--suite", "random"], "no case in random"),
        (["--shape", "wide"], "no case is called 'wide'; choose from flat, 'few rows'"),
        (["--function", "nextafter", "--dtype", "int8"], "no case in grid"),
        (["--peers", "cupy"], "cupy is no cpu peer"),
        (["--peers", "none", "numpy"], "not both"),
        (["--size", "16777216"], "expected a whole number in [8, 30]"),
        (["--jobs", "0"], "expected a whole number in [1, 256]"),
        (["--budget", "nan"], "expected a number"),
        (["--json", "missing/run.json"], "cannot write --json missing/run.json"),
        (["--json", "."], "cannot write --json"),
        pytest.param(
            ["--device", "cuda"],
            "needs a GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_bad_arguments_are_explained(arguments, message, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stopped:
        main([*TINY, *arguments])
    assert stopped.value.code == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())

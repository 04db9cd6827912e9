"""The benchmark page, from invented figures."""

import pytest
import render_benchmarks

from scanforge._bench import results
from scanforge._bench.full_run import full_run
from scanforge._bench.suites import SUITES, Selection, select

CASES = select(["grid"], Selection(26, ["cumsum"], ["float32"], ["flat", "tall"]))


def timed(copies):
    return {"status": "ok", "seconds": copies * 1e-3, "copies": copies}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "benchmarks").mkdir()
    return tmp_path / "benchmarks"


def save(path, day, timings, cases=CASES, **hardware):
    host = {
        "processor": "Chip",
        "cores": 2,
        "threads": 2,
        "instruction_set": "avx2",
        "system": "OS",
    }
    run = results.Run(
        format=results.FORMAT_VERSION,
        command=f"scanforge bench --json {path.name}",
        started=f"2026-01-0{day}T00:00:00+00:00",
        complete=True,
        device="cuda" if "gpu" in hardware else "cpu",
        hardware=host | hardware,
        versions={"scanforge": "0"},
        records=[
            results.new_record(case) | {"timings": entry}
            for case, entry in zip(cases, timings, strict=True)
        ],
    )
    results.save(run, path)


def render(folder):
    render_benchmarks.main([str(folder)])
    return (folder.parent / "benchmarks.md").read_text()


def test_a_later_run_replaces_only_its_own_contenders(folder):
    save(folder / "peers.json", 1, [{"scanforge": timed(9), "torch": timed(2)}] * 2, gpu="Card")
    save(folder / "ours.json", 2, [{"scanforge": timed(1)}, {"scanforge": timed(4)}], gpu="Card")
    page = render(folder)
    assert "| cumsum float32 | tall | 2.00 | 4.00 | 1.00 | 2.00 |" in page
    lost = [line for line in page.splitlines() if line.startswith("| grid |")]
    assert lost == [
        "| grid | cumsum float32 | 1048576 x 64, axis 0 | PyTorch | 2.00 | 4.00 | 100.0% |"
    ]
    assert "--json peers.json\nscanforge bench --json ours.json" in page
    assert (folder / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_each_machine_has_a_section(folder):
    timings = [{"scanforge": timed(1), "jax": timed(3)}] * 2
    save(folder / "a.json", 1, timings)
    save(folder / "b.json", 1, timings, threads=16)
    save(folder / "c.json", 1, timings, gpu="Card")
    page = render(folder)
    headings = [line[3:] for line in page.splitlines() if line.startswith("## ")]
    assert headings == ["Method", "Card", "Chip, 16 threads, avx2", "Chip, 2 threads, avx2"]
    assert page.count("No peer is faster") == 3


def render_invented(folder, cases):
    timings = [{"scanforge": timed(1.5 if case.baseline else 1.2)} for case in cases]
    for case, entry in zip(cases, timings, strict=True):
        if case.has_peers and SUITES[case.suite].peers != ():
            entry |= {"torch": timed(6), "jax": timed(3), "cupy": {"status": "unsupported"}}
    save(folder / "a.json", 1, timings, cases, gpu="Card")
    return render(folder)


def test_a_full_run_makes_a_short_page(folder):
    cases = full_run("cuda", list(SUITES), Selection(26))
    steps = ("steps", "filters", "first-steps")
    extras = ("odd", "training", "lists", "startup", *steps)
    scans = render_invented(folder, [case for case in cases if case.suite not in steps])
    main_part = render_invented(folder, [case for case in cases if case.suite not in extras])
    page = render_invented(folder, cases)
    assert "| cumsum bfloat16, odd grid | odd flat | 1.20 | 1.20 |" in page
    assert "| layer | layer, log_a | layer, zero gates | layer, tiny gates |" in page
    assert "| all_finite float32 | 768 x 768, 300 arrays |" in page
    assert "| cumprod float32 | 1048576, 4x4 matrices |" in page
    assert "| cumsum, 14 other types | float64, flat | 1.20 | 1.20 | 2.50 | 6.00 | 3.00 |" in page
    assert "| linear_recurrence float32 | offsets | flat | 1.25 | 1.25 |" in page
    assert "| mamba-single | 1 x 8192 x 2048, bfloat16 | 1.20 | 1.20 |" in page
    assert "Forward and backward, in units of their least traffic" in page
    assert len(main_part.splitlines()) < 160
    assert len(scans.splitlines()) < 200
    assert len(page.splitlines()) < 270
    assert (folder / "a.json").stat().st_size < 400_000


def test_a_wrong_result_is_never_published(folder):
    save(folder / "a.json", 1, [{"scanforge": {"status": "wrong", "note": "off by one"}}] * 2)
    with pytest.raises(SystemExit, match="off by one"):
        render(folder)


def test_missing_and_foreign_files_are_explained(folder):
    with pytest.raises(SystemExit, match="holds no results"):
        render(folder)
    (folder / "a.json").write_text('{"format": 99}')
    with pytest.raises(SystemExit, match="not a benchmark file of format 1"):
        render(folder)

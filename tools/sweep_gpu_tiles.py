"""Time the settings around those of the GPU tuning table, and print the best of each row.

PYTHONPATH=src python tools/sweep_gpu_tiles.py --json sweep.json [--only cumsum:float32 ...]

Times are multiples of a copy of the same bytes. Worker processes compile all kernels first.
"""

import argparse
import itertools
import json
import math
import multiprocessing
import os
import statistics
from typing import NamedTuple
from unittest import mock

import torch

import scanforge as sf
from scanforge._backends.gpu import settings, tuning
from scanforge._engine import elementwise, scan_plan

SHAPES = {
    "walk rows": [((16384, 4096), 1), ((2**20, 64), 1), ((16384, 4097), 1)],
    "walk columns": [((256, 256, 1024), 1)],
    "chain rows": [((2**26,), 0), ((512, 131072), 1)],
    "chain columns": [((16, 4096, 1024), 1), ((2**20, 64), 0)],
    "map": [((2**26,), 0)],
}
FLOATS = ["bfloat16", "float32", "float64", "complex64", "complex128"]
ROWS = [
    *(f"cumsum:{dtype}" for dtype in [*FLOATS, "int32"]),
    *(f"logcumsumexp:{dtype}" for dtype in FLOATS),
    *(f"gradient:{dtype}" for dtype in ["float32", "complex64"]),
    *(
        f"{function}:{dtype}"
        for function in ["isnan", "all_finite", "nextafter"]
        for dtype in ["float8_e5m2", "bfloat16", "float32", "float64"]
    ),
]
# The bytes that a call moves, over those of its input.
TRAFFIC = {"gradient": 3, "all_finite": 1, "nextafter": 3}


class Trial(NamedTuple):
    """A change to the table's setting: factors for the run and the columns, and the warps."""

    row: str
    schedule: str
    run: float
    warps: int
    columns: float


def trials(row, schedules):
    is_scan = row.startswith(("cumsum", "logcumsumexp", "gradient"))
    for schedule in schedules:
        if is_scan == (schedule == "map"):
            continue
        warps = {"walk rows": (1, 4), "chain rows": (2, 4, 8)}.get(schedule, (4, 8))
        columns = (0.5, 1, 2) if schedule == "chain columns" else (1,)
        for choice in itertools.product((0.5, 1, 2), warps, columns):
            yield Trial(row, schedule, *choice)


def call(row, x, axis):
    function = row.partition(":")[0]
    if function == "gradient":
        leaf = x.detach().requires_grad_()
        with mock.patch.object(tuning, "setting_for", settings.setting_for):
            y = sf.logcumsumexp(leaf, axis)
        return lambda: torch.autograd.grad(y, leaf, x, retain_graph=True)[0]
    other = x.clone() if function == "nextafter" else axis
    arguments = (x,) if function in ("isnan", "all_finite") else (x, other)
    return lambda: getattr(sf, function)(*arguments)


def applying(trial, lag_kib, chosen):
    """Patches the table; `chosen` collects what the patched table returns."""

    def scan_setting(work, schedule):
        base = settings.setting_for(work, schedule)
        if schedule != trial.schedule:
            return base
        run, columns = int(base.run * trial.run), max(int(base.columns * trial.columns), 1)
        chosen.append((work, settings.Setting(run, trial.warps, columns, lag_kib)))
        return chosen[-1][1]

    def map_setting(itemsize, vetoes):
        run = int(settings.map_setting(itemsize, vetoes)[1] * trial.run)
        chosen.append(((itemsize, vetoes), (trial.warps, run)))
        return chosen[-1][1]

    for plans in (scan_plan.plan_scan, scan_plan.plan_round_trip, elementwise._plan):
        plans.cache_clear()
    return mock.patch.multiple(tuning, setting_for=scan_setting, map_setting=map_setting)


def sample(row, shape):
    dtype = getattr(torch, row.partition(":")[2])
    wide = dtype if dtype.is_complex else torch.float32
    return torch.randn(shape, dtype=wide, device="cuda").to(dtype)


def warm_up(trial):
    """Compiles a trial's kernels, on arrays that are cut down but take the same ones."""
    try:
        with applying(trial, 3072, []):
            for shape, axis in SHAPES[trial.schedule]:
                small = [
                    min(size, 32768 if d == axis else 2 if d < axis else 64)
                    for d, size in enumerate(shape)
                ]
                call(trial.row, sample(trial.row, small), axis)()
    except Exception as error:
        return repr(error)[-300:]
    return None


def milliseconds(function, flush):
    function()
    pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(5)]
    for start, end in pairs:
        flush.zero_()
        start.record()
        function()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in pairs)


def measure(row, schedule, group, lags):
    flush = torch.empty(2**29, dtype=torch.uint8, device="cuda")
    results = {}
    for shape, axis in SHAPES[schedule]:
        x = sample(row, shape)
        run = call(row, x, axis)
        expected = run()
        moved = TRAFFIC.get(row.partition(":")[0], 1 + expected.nbytes / x.nbytes) * x.nbytes
        half = torch.empty(int(moved) // 2, dtype=torch.uint8, device="cuda")
        copy = milliseconds(half.clone, flush)
        for trial, lag in itertools.product(group, lags if "chain" in schedule else lags[:1]):
            chosen = []
            with applying(trial, lag, chosen):
                right = agrees(run(), expected)
                ratio = milliseconds(run, flush) / copy
            work, setting = chosen[-1]
            entry = results.setdefault(setting, {"work": work, "setting": setting, "ratios": []})
            entry["ratios"].append(round(ratio, 3) if right else math.inf)
    return sorted(results.values(), key=lambda entry: statistics.geometric_mean(entry["ratios"]))


def agrees(result, expected):
    if result.itemsize == 1:
        return torch.equal(result.view(torch.uint8), expected.view(torch.uint8))
    if result.is_complex():
        result, expected = result.real, expected.real
    return bool((result - expected).abs().max() <= 0.02 * expected.abs().max())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=ROWS, choices=ROWS, metavar="ROW")
    parser.add_argument("--schedules", nargs="+", default=list(SHAPES), choices=list(SHAPES))
    parser.add_argument("--lags", nargs="+", type=int, default=[1536, 3072, 6144], metavar="KIB")
    parser.add_argument("--json", required=True)
    options = parser.parse_args()
    report = {}
    with multiprocessing.get_context("spawn").Pool(os.cpu_count()) as pool:
        planned = [trial for row in options.only for trial in trials(row, options.schedules)]
        errors = pool.map(warm_up, planned, chunksize=1)
    for trial, error in zip(planned, errors, strict=True):
        if error:
            print("failed:", trial, error)
    working = [trial for trial, error in zip(planned, errors, strict=True) if not error]
    for (row, schedule), group in itertools.groupby(working, lambda trial: trial[:2]):
        best = report[f"{row} {schedule}"] = measure(row, schedule, list(group), options.lags)
        print(
            row, schedule, *(f"{tuple(e['setting'])} {e['ratios']}" for e in best[:2]), flush=True
        )
        with open(options.json, "w") as file:
            json.dump(report, file)


if __name__ == "__main__":
    main()

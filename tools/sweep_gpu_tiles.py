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
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple
from unittest import mock

import torch

import scanforge as sf
from scanforge._backends.base import Launch
from scanforge._backends.gpu import settings, tuning
from scanforge._backends.gpu.backend import GpuBackend
from scanforge._engine.devices import forget_plans

SHAPES = {
    "walk rows": [((16384, 4096), 1), ((2**20, 64), 1), ((16384, 4097), 1), ((512, 8192), 1)],
    "walk columns": [((64, 1024, 1024), 1), ((4, 1024, 1024), 1)],
    "chain rows": [((2**26,), 0), ((512, 131072), 1)],
    "chain columns": [((16, 4096, 1024), 1), ((2**20, 64), 0)],
    "map": [((2**26,), 0)],
}
FLOATS = ["bfloat16", "float32", "float64", "complex64", "complex128"]
MAPS = ["isnan", "all_finite", "nextafter"]
ROWS = [
    *(f"cumsum:{dtype}" for dtype in [*FLOATS, "int32"]),
    *(f"logcumsumexp:{dtype}" for dtype in FLOATS),
    *(
        f"{function}:{dtype}"
        for function in ["logcumsumexp_gradient", "linear_recurrence", "linear_recurrence_gradient"]
        for dtype in ["float32", "complex64"]
    ),
    *(f"cumprod:{dtype}" for dtype in FLOATS),
    *(f"{function}:float32" for function in ["indices", "where", "offsets"]),
    *(
        f"{function}:{dtype}"
        for function in MAPS
        for dtype in ["float8_e5m2", "bfloat16", "float32", "float64"]
    ),
]
# The bytes that a call moves, over those of its input.
TRAFFIC = {
    "logcumsumexp_gradient": 3,
    "linear_recurrence": 3,
    "linear_recurrence_gradient": 5,
    "indices": 4,
    "where": 2.25,
    "all_finite": 1,
    "nextafter": 3,
}


class Trial(NamedTuple):
    row: str
    schedule: str
    setting: settings.Setting


def trials(row, schedules):
    """The table's own setting, and its neighbours."""
    is_scan = row.partition(":")[0] not in MAPS
    for schedule in schedules:
        if is_scan == (schedule == "map"):
            continue
        base = table_setting(row, schedule)
        yield Trial(row, schedule, base)
        fields = ["run", "warps"] + ["columns"] * ("columns" in schedule)
        fields += ["group_run"] * ("chain" in schedule)
        for field, factor in itertools.product(fields, (0.5, 2)):
            value = int(getattr(base, field) * factor)
            if value:
                yield Trial(row, schedule, base._replace(**{field: value}))


def table_setting(row, schedule):
    """Found by planning a call that runs nothing."""
    shape, axis = SHAPES[schedule][0]
    name = "map_setting" if schedule == "map" else "setting_for"
    run = call(row, sample(row, cut_down(shape, axis)), axis)
    forget_plans()
    with (
        mock.patch.object(tuning, name, wraps=getattr(settings, name)) as lookup,
        mock.patch.object(GpuBackend, "_launch", return_value=Launch(lambda words, stream: None)),
    ):
        run()
    forget_plans()
    return getattr(settings, name)(*lookup.call_args.args)


def cut_down(shape, axis):
    """A smaller shape that takes the same kernels."""
    return [
        min(size, 32768 if d == axis else 2 if d < axis else 64) for d, size in enumerate(shape)
    ]


def call(row, x, axis):
    function = row.partition(":")[0]
    if function in MAPS:
        arguments = (x, x.clone()) if function == "nextafter" else (x,)
        return lambda: getattr(sf, function)(*arguments)
    if function == "indices":
        return lambda: sf.cummax(x, axis, return_indices=True)[0]
    if function in ("where", "offsets"):
        length = x.shape[axis]
        ends = torch.tensor([0, 1, 9, length // 2, length], device="cuda")
        options = {function: x > -1 if function == "where" else ends}
        return lambda: sf.cumsum(x, axis, **options)
    name = function.removesuffix("_gradient")
    scan = getattr(sf, name)
    inputs = {"linear_recurrence": lambda: [x / 4, x], "cumprod": lambda: [x.sgn()]}
    arguments = inputs.get(name, lambda: [x])()
    if name == function:
        return lambda: scan(*arguments, axis)
    leaves = [argument.detach().clone().requires_grad_() for argument in arguments]
    with mock.patch.object(tuning, "setting_for", settings.setting_for):
        y = scan(*leaves, axis)
    return lambda: torch.autograd.grad(y, leaves, x, retain_graph=True)[0]


def applying(schedule, setting):
    def setting_for(work, asked):
        return setting if asked == schedule else settings.setting_for(work, asked)

    forget_plans()
    if schedule == "map":
        return mock.patch.object(tuning, "map_setting", return_value=setting)
    return mock.patch.object(tuning, "setting_for", setting_for)


def sample(row, shape):
    dtype = getattr(torch, row.partition(":")[2])
    wide = dtype if dtype.is_complex else torch.float32
    return torch.randn(shape, dtype=wide, device="cuda").to(dtype)


def warm_up(trial):
    with applying(trial.schedule, trial.setting):
        for shape, axis in SHAPES[trial.schedule]:
            call(trial.row, sample(trial.row, cut_down(shape, axis)), axis)()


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
        for setting in with_lags(schedule, [trial.setting for trial in group], lags):
            with applying(schedule, setting):
                right = agrees(run(), expected)
                ratio = milliseconds(run, flush) / copy
            results.setdefault(setting, []).append(round(ratio, 3) if right else math.inf)
    return sorted(results.items(), key=lambda entry: statistics.geometric_mean(entry[1]))


def with_lags(schedule, candidates, lags):
    """The lag is a kernel's argument, so trying it compiles nothing."""
    if "chain" not in schedule:
        return candidates
    return [setting._replace(lag_kib=lag) for setting in candidates for lag in lags]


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
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--json", required=True)
    options = parser.parse_args()
    report = {}
    planned = [trial for row in options.only for trial in trials(row, options.schedules)]
    if options.jobs > 1:
        with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(warm_up, planned))
    for (row, schedule), group in itertools.groupby(planned, lambda trial: trial[:2]):
        best = report[f"{row} {schedule}"] = measure(row, schedule, list(group), options.lags)
        print(row, schedule, *(f"{tuple(setting)} {ratios}" for setting, ratios in best[:2]))
        with open(options.json, "w") as file:
            json.dump(report, file)


if __name__ == "__main__":
    main()

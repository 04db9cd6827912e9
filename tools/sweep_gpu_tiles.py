"""Time variations of the GPU's tuning table.

PYTHONPATH=src python tools/sweep_gpu_tiles.py cumsum:float32 --vary threads=256,registers=48

Each variation replaces some fields of the table's settings. Times are multiples of a copy of the
same bytes. Worker processes compile all kernels first.
"""

import argparse
import contextlib
import functools
import math
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import scanforge as sf
from scanforge._backends.gpu import compiler, driver, tuning
from scanforge._engine.devices import forget_plans

SHAPES = {
    "flat": ((2**26,), 0),
    "vocabulary": ((512, 131072), 1),
    "rows": ((16384, 4096), 1),
    "short": ((2**20, 64), 1),
    "middle": ((16, 4096, 1024), 1),
    "tall": ((2**20, 64), 0),
    "odd-rows": ((9001, 6007), 1),
    "odd-short": ((700001, 77), 1),
    "odd-tall": ((700001, 77), 0),
    "video": ((3, 1080, 1920, 8), 2),
    "training": ((8, 2048, 2560), 1),
}
# The bytes that a call moves, over those of its input, unless it reads and writes one array each.
TRAFFIC = {"logcumsumexp_gradient": 3, "indices": 4, "where": 2.25, "all_finite": 1, "nextafter": 3}
TRAFFIC |= {"linear_recurrence": 3, "linear_recurrence_gradient": 5}
TRAFFIC |= {"log_a": 3, "log_a_gradient": 5}
MAPS = ("isnan", "all_finite", "nextafter")


def shape_and_axis(name):
    """One of `SHAPES`, or like "2671x2287:0"."""
    sizes, _, axis = name.partition(":")
    return SHAPES.get(name) or (tuple(map(int, sizes.split("x"))), int(axis or 0))


def call(row, shape):
    import torch

    (function, dtype), (shape, axis) = row.split(":"), shape_and_axis(shape)
    dtype = getattr(torch, dtype)
    x = torch.randn(shape, dtype=dtype if dtype.is_complex else None, device="cuda").to(dtype)
    if function in MAPS:
        arguments = (x, x.clone()) if function == "nextafter" else (x,)
        return x, lambda: getattr(sf, function)(*arguments)
    if function == "indices":
        return x, lambda: sf.cummax(x, axis, return_indices=True)[0]
    if function in ("where", "offsets"):
        ends = torch.tensor([0, 1, 9, shape[axis] // 2, shape[axis]], device="cuda")
        options = {function: x > -1 if function == "where" else ends}
        return x, lambda: sf.cumsum(x, axis, **options)
    name = function.removesuffix("_gradient")
    scan = getattr(sf, name, functools.partial(sf.linear_recurrence, log_a=True))
    inputs = {
        "linear_recurrence": lambda: [x / 4, x],
        "log_a": lambda: [-x.abs(), x],
        "cumprod": lambda: [x.sgn()],
    }
    arguments = inputs.get(name, lambda: [x])()
    if name == function:
        return x, lambda: scan(*arguments, axis)
    leaves = [argument.detach().clone().requires_grad_() for argument in arguments]
    y = scan(*leaves, axis)
    return x, lambda: torch.autograd.grad(y, leaves, x, retain_graph=True)[0]


@contextlib.contextmanager
def varied(variation):
    """`variation` is like "threads=256,chunk=4". Each setting takes the fields that it has."""
    fields = {k: int(v) for k, v in (pair.split("=") for pair in variation.split(",") if pair)}

    def changed(table):
        def lookup(*args, **options):
            setting = table(*args, **options)
            return setting._replace(**{k: v for k, v in fields.items() if k in setting._fields})

        return lookup

    forget_plans()
    tables = {name: changed(getattr(tuning, name)) for name in ("setting_for", "map_setting")}
    with mock.patch.multiple(tuning, **tables):
        yield
    forget_plans()


def compile_all(trials, variations):
    import torch

    kernels = set()

    def collect(runtime, kernel, *_):
        kernels.add(kernel)
        return lambda words, stream: None

    with mock.patch.object(driver.CudaRuntime, "bind", collect):
        for trial in trials:
            _, run = call(*trial)
            for variation in variations:
                with varied(variation):
                    run()
    target = compiler.Target("cuda", "sm_{}{}".format(*torch.cuda.get_device_capability()))
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(functools.partial(compiler.compile_kernel, target=target), kernels))


def milliseconds(function):
    import torch

    flush = torch.empty(2**29, dtype=torch.uint8, device="cuda")
    pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(5)]
    torch.cuda._sleep(6_000_000)  # lets the host run ahead
    for start, end in pairs:
        flush.zero_()
        start.record()
        function()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in pairs)


def measure(row, shape, variations):
    """inf stands for a result that differs from the first variation's."""
    x, run = call(row, shape)
    expected = run()
    moved = TRAFFIC.get(row.partition(":")[0], 1 + expected.nbytes / x.nbytes) * x.nbytes
    half = x.new_empty(int(moved) // 2 // x.itemsize)
    copy = milliseconds(half.clone)
    for variation in variations:
        with varied(variation):
            yield milliseconds(run) / copy if agrees(run(), expected) else math.inf


def agrees(result, expected):
    if result.itemsize == 1:
        return bool((result.reshape(-1).view(bool) == expected.reshape(-1).view(bool)).all())
    if result.is_complex():
        result, expected = result.real, expected.real
    return bool((result - expected).abs().max() <= 0.02 * expected.abs().max())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", metavar="FUNCTION:DTYPE")
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), metavar="NAME|2x900:AXIS")
    parser.add_argument("--vary", nargs="+", default=[], metavar="FIELD=VALUE,...")
    options = parser.parse_args()
    variations = ["", *options.vary]
    compile_all([(row, shape) for row in options.rows for shape in options.shapes], variations)
    for row in options.rows:
        print(row, *options.shapes)
        columns = [list(measure(row, shape, variations)) for shape in options.shapes]
        for variation, *ratios in zip(variations, *columns, strict=True):
            mean = statistics.geometric_mean(ratios)
            print(*(f"{ratio:5.2f}" for ratio in ratios), f"| {mean:.3f}", variation, flush=True)


if __name__ == "__main__":
    main()

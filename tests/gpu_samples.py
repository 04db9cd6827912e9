"""A kernel of every schedule, for compilers that have no GPU to run it on."""

import operator

import gpu_emulator
import torch

import scanforge as sf
from scanforge._backends.gpu.runtime import Runtime

LONG = 100_000


def _ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype)


def _with_backward(scan, *shape):
    y = scan(_ones(*shape).requires_grad_())
    y.backward(torch.empty_like(y))


def _long_recurrence():
    _with_backward(lambda x: sf.linear_recurrence(x, x, 0, reverse=True), 900, 200)


# The last kernel of each call is its sample.
CALLS = {
    "short rows": lambda: sf.cumsum(_ones(8, 40, dtype=torch.bfloat16), 1, include_initial=True),
    "short columns": lambda: sf.logcumsumexp(_ones(9, 900, dtype=torch.complex64), 0),
    "chained rows": lambda: sf.logcumsumexp(_ones(LONG, dtype=torch.float16), 0),
    "chained columns": lambda: sf.cumsum(_ones(9000, 200, dtype=torch.int32), 0, reverse=True),
    "chained segments": lambda: sf.linear_recurrence(
        _ones(8), _ones(LONG, 16)[:, ::2], 0, offsets=[0, 2, LONG]
    ),
    "in order": lambda: sf.associative_scan(
        lambda h, x: sf.math.maximum(h + x, 0), _ones(3, LONG), 1, identity=0
    ),
    "many arrays": lambda: sf.associative_scan(
        lambda a, b: tuple(map(operator.add, a, b)), (_ones(50, 64),) * 4, 0, identity=(0,) * 4
    ),
    "short round trip": lambda: _with_backward(lambda x: sf.linear_recurrence(x, x, 1), 4, 300),
    "chained round trip": lambda: _with_backward(lambda x: sf.logcumsumexp(x, 0), LONG),
    "chained resuming": _long_recurrence,
    "dense map": lambda: sf.nextafter(_ones(64, dtype=torch.float8_e4m3fn), 0),
    "tiled map": lambda: sf.nextafter(_ones(99, 99, dtype=torch.float16).T, _ones(99, 99), steps=2),
    "reduction": lambda: sf.all_finite(_ones(9000, dtype=torch.float8_e5m2)),
    "reduction of many": lambda: sf.all_finite([_ones(n) for n in range(1, 20)]),
}
# The first kernel of each of these is.
PREPARATIONS = {
    "chained checkpoints": _long_recurrence,
    "stencil": lambda: sf.cumsum(_ones(64), segments=_ones(64, dtype=torch.int32)),
}


class _Collecting(Runtime):
    def __init__(self):
        self.kernels = []

    def bind(self, kernel, *_):
        return lambda words, stream: self.kernels.append(kernel)


def kernels_of(call):
    with gpu_emulator.running_on(runtime := _Collecting()):
        call()
    return runtime.kernels


def samples():
    """Each schedule's name, and a kernel. Those that wait for other blocks start with "chained"."""
    kernels = {name: kernels_of(call)[-1] for name, call in CALLS.items()}
    return kernels | {name: kernels_of(call)[0] for name, call in PREPARATIONS.items()}

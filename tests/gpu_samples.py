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


def _gated(h, x):
    """Each state has many paths to the next. A compiler must not follow them all."""
    h = x + sf.math.sigmoid(x + h) * (h - x)
    return h, h


def _selective(h, x):
    h = sf.math.exp(x[0][..., None]) * h + x[1][:, None]
    return h, h.sum(-1)


def _walk_back(step, initial, *shapes):
    xs = [_ones(*shape, dtype=torch.bfloat16).requires_grad_() for shape in shapes]
    _, y = sf.scan(step, initial, xs if len(xs) > 1 else xs[0], 1)
    y.backward(torch.empty_like(y))


# The last kernel of each call is its sample.
CALLS = {
    "short rows": lambda: sf.cumsum(_ones(8, 40, dtype=torch.bfloat16), 1, include_initial=True),
    "short columns": lambda: sf.logcumsumexp(_ones(9, 900, dtype=torch.complex64), 0),
    "tiny lines": lambda: sf.cumprod(_ones(3, 2**20 + 1), 0),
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
    "walk": lambda: sf.scan(_selective, 0.0, (_ones(2, 40, 64), _ones(2, 40, 16)), 1),
    "walk back": lambda: _walk_back(_gated, 0.0, (2, 40, 64)),
    "walk in loops": lambda: sf.scan(lambda h, x: (x @ h, None), _ones(31, 31), _ones(9, 31, 31)),
    "sums of a walk": lambda: _walk_back(_selective, 0.0, (2, 40, 64), (2, 40, 2)),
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

"""On a GPU, the backward pass of a long recurrence resumes from checkpoints of its state."""

import contextlib
from unittest import mock

import gpu_emulator
import numpy as np
import pytest
import torch
from small_tiles import shrunk
from torch.autograd import forward_ad
from torch.autograd.graph import saved_tensors_hooks

import scanforge as sf
from scanforge._engine import devices
from scanforge._libraries.torch.autograd import skipping_scans


def operands(shape, dtype):
    """Gates, terms and a cotangent whose states and gradients are small integers, and so exact."""
    random = np.random.default_rng(0)
    a = random.choice([-1, 1, 0], shape, p=[0.49, 0.49, 0.02])
    b, g = random.integers(-1, 2, (2, *shape))
    if np.dtype(dtype).kind == "c":
        a, b = a * 1j ** random.integers(0, 4, shape), b + 1j * g[::-1]
    return [x.astype(dtype) for x in (a, b, g)]


def by_a_loop(a, b, g, initial=0, reverse=False, starts=()):
    """The gradients of `a` and `b` along axis 0. The state restarts at the steps in `starts`."""
    if reverse:
        return [x[::-1] for x in by_a_loop(a[::-1], b[::-1], g[::-1], initial, starts=starts)]
    a, b, g = (x.astype(complex) for x in (a, b, g))
    before, db, h, passed = np.empty_like(b), np.empty_like(b), initial, 0
    for t in range(len(b)):
        before[t] = initial if t in starts else h
        h = a[t] * before[t] + b[t]
    for t in reversed(range(len(b))):
        db[t] = g[t] + passed
        passed = 0 if t in starts else a[t].conj() * db[t]
    return before.conj() * db, db


def gradients(gpu, a, b, g, **options):
    leaves = gpu.variable(a), gpu.variable(b)
    y = sf.linear_recurrence(*leaves, 0, **options)
    return list(map(gpu.numpy, torch.autograd.grad(y, leaves, gpu.array(g))))


def assert_equal(actual, expected):
    for own, exact in zip(actual, expected, strict=True):
        rounded = exact if own.dtype.kind == "c" else exact.real
        np.testing.assert_array_equal(own, rounded.astype(own.dtype))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((13_001,), "float32"), ((565, 130), "float16")], ids=["row", "columns"]
)
def test_runs_of_other_lengths_than_the_forward_pass_has(gpu, shape, dtype, reverse):
    a, b, g = operands(shape, dtype)
    actual = gradients(gpu, a, b, g, reverse=reverse, initial=3)
    assert_equal(actual, by_a_loop(a, b, g, 3, reverse))


@pytest.mark.parametrize("reverse", [False, True])
def test_every_seam(gpu, reverse):
    with shrunk("several looks"):
        for length in (193, 194, 195, 383, 384, 385, 1000):
            a, b, g = operands((length,), "complex64")
            actual = gradients(gpu, a, b, g, reverse=reverse, initial=2j)
            assert_equal(actual, by_a_loop(a, b, g, 2j, reverse))


def test_segments(gpu):
    a, b, g = operands((1000,), "float32")
    offsets = [0, 3, 4, 191, 192, 600, 1000]
    with shrunk("several looks"):
        actual = gradients(gpu, a, b, g, offsets=offsets, initial=3)
    assert_equal(actual, by_a_loop(a, b, g, 3, starts=offsets))


@contextlib.contextmanager
def counting_scans():
    """Gives a list of the launches, of those that are planned inside this block."""
    launches, runner = [], devices.runner

    def counting(*arguments):
        run = runner(*arguments)
        return lambda words: (launches.append(run), run(words))

    devices.forget_plans()
    with mock.patch.object(devices, "runner", counting):
        yield launches
    devices.forget_plans()


def test_the_backward_pass_is_one_kernel(gpu):
    a, b, g = operands((13_001,), "float32")
    with counting_scans() as launches:
        for calls in (1, 2, 3):  # the last is replayed
            assert_equal(gradients(gpu, a, b, g, initial=3), by_a_loop(a, b, g, 3))
            assert len(launches) == 2 * calls


@pytest.mark.parametrize(("shape", "dtype"), [((13_001,), "float32"), ((565, 130), "float16")])
def test_no_bit_depends_on_who_writes_the_checkpoints(gpu, shape, dtype):
    random = np.random.default_rng(0)
    a = random.uniform(0.99, 1, shape).astype(dtype)
    b, g = random.normal(size=(2, *shape)).astype(dtype)
    leaves = gpu.variable(a), gpu.variable(b)
    y = sf.linear_recurrence(*leaves, 0, initial=3)
    assert torch.equal(y, sf.linear_recurrence(gpu.array(a), gpu.array(b), 0, initial=3))
    with skipping_scans():  # as the backward pass of a compiled graph does
        blank = sf.linear_recurrence(*leaves, 0, initial=3)
    kept, redone = (torch.autograd.grad(x, leaves, gpu.array(g)) for x in (y, blank))
    assert all(map(torch.equal, kept, redone))


def test_hooks_may_rearrange_what_is_saved(gpu):
    a, b, g = operands((200, 3, 5), "float32")

    def rearranged(x):
        return x if len(x) == len(a) else x.mT.contiguous().mT

    with shrunk("several looks"), saved_tensors_hooks(rearranged, lambda x: x):
        assert_equal(gradients(gpu, a, b, g), by_a_loop(a, b, g))


def test_the_final_value_and_forward_mode(gpu):
    a, b, g = operands((1000,), "float32")
    leaves = gpu.variable(a), gpu.variable(b)
    with shrunk("several looks"), forward_ad.dual_level():
        terms = forward_ad.make_dual(leaves[1], gpu.array(b))
        y, final = sf.linear_recurrence(leaves[0], terms, 0, return_final=True)
        assert torch.equal(*forward_ad.unpack_dual(y))  # it is linear in the terms
        actual = torch.autograd.grad(final, leaves)
    g[:-1], g[-1] = 0, 1
    assert_equal(map(gpu.numpy, actual), by_a_loop(a, b, g))


def test_in_paddle():
    paddle = pytest.importorskip("paddle")
    a, b, g = operands((385,), "complex64")
    leaves = [paddle.to_tensor(x, place="cpu", stop_gradient=False) for x in (a, b)]
    with gpu_emulator.emulating(), shrunk("several looks"), counting_scans() as launches:
        y = sf.linear_recurrence(*leaves, 0, initial=2j)
        actual = paddle.grad(y, leaves, paddle.to_tensor(g, place="cpu"))
    assert len(launches) == 2
    assert_equal([x.numpy() for x in actual], by_a_loop(a, b, g, 2j))

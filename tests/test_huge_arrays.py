"""Arrays of more than 2^32 elements. Run with `pytest -m huge`."""

from itertools import pairwise
from math import inf

import numpy as np
import plain_loop
import pytest
import torch
from reference import FAMILY

import scanforge as sf

pytestmark = pytest.mark.huge

SIZE = 2**32 + 5
FLOAT8_NAN = 0x7F
# As (batch, length, lanes).
SHAPES = {
    "flat": (1, SIZE, 1),
    "rows": (SIZE // 1031 + 2, 1031, 1),
    "columns": (1, SIZE // 65_537 + 9, 65_537),
}
# Each takes up to 40 GiB, so they run one after another.
wide = pytest.mark.xdist_group("wide")


@pytest.fixture(autouse=True)
def _leave_the_memory_to_other_processes():
    yield
    torch.cuda.empty_cache()


@pytest.fixture(params=["cuda"])
def gpu(request):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


def is_constant(tensor, value):
    return tensor.amin() == value == tensor.amax()


def test_a_line_longer_than_a_32_bit_index(torch_target):
    x = torch.ones(SIZE, dtype=torch.uint8, device=torch_target.device)
    y = sf.cumsum(x, dtype=torch.uint8)
    assert y[-3:].tolist() == [3, 4, 5]
    assert is_constant(y[6::256], 7)


def test_dimensions_that_fit_32_bits_while_the_offset_does_not(torch_target):
    x = torch.ones((2**16 + 1, 2, 2**15), dtype=torch.int8, device=torch_target.device)
    y = sf.cumsum(x, 1, dtype=torch.int8)
    assert is_constant(y[:, 0], 1)
    assert is_constant(y[:, 1], 2)


def test_a_stride_beyond_32_bits(torch_target):
    x = torch.empty(SIZE, dtype=torch.uint8, device=torch_target.device)[:: 2**32].fill_(3)
    assert sf.cumsum(x, reverse=True).tolist() == [6, 3]


def test_predicates_reach_the_last_element(torch_target):
    bits = torch.zeros(SIZE, dtype=torch.uint8, device=torch_target.device)
    x = bits.view(torch.float8_e4m3fn)
    assert sf.all_finite(x)
    bits[-1] = FLOAT8_NAN
    assert not sf.all_finite(x)
    flags = sf.isfinite(x).view(torch.uint8)
    assert is_constant(flags[:-1], 1)
    assert flags[-1] == 0


def test_nextafter_reaches_the_last_element(torch_target):
    bits = torch.zeros(SIZE, dtype=torch.uint8, device=torch_target.device)
    bits[-1] = 7
    result = sf.nextafter(bits.view(torch.float8_e4m3fn), 1.0).view(torch.uint8)
    assert is_constant(result[:-1], 1)
    assert result[-1] == 8


def places_on(length):
    """Near both ends, and on a flat array round the limits of both kinds of 32-bit index."""
    return [1, (length - 5) // 2 + 1, length - 6, length - 4, length - 1]


def check_steps(device, shape, scan, dtype, filler, steps, function=None):
    """Scans, in place, lines that hold `filler` but for five steps. The last line has its own."""
    x = torch.full(shape, filler, dtype=getattr(torch, dtype), device=device)
    places = places_on(shape[1])
    lines = np.array([[filler, *steps], [filler, *steps[1:], steps[0]]], dtype)
    for place, step, last in zip(places, *lines[:, 1:].tolist(), strict=True):
        x[:, place] = step
        x[-1, place, -1] = last
    gates = [1.0] * (scan == "linear_recurrence")
    if function:
        function(x)
    else:
        getattr(sf, scan)(*gates, x, 1, dtype=dtype, out=x)

    sampled = x[:, [0, *places]]
    results = torch.stack([sampled[0, :, 0], sampled[-1, :, -1]]).cpu().numpy()
    checked = slice(shape[0] * shape[2] == 1, None)
    plain_loop.assert_follows(scan, results[checked], *gates, lines[checked], axis=1, dtype=dtype)
    bits = x.view(torch.int16) if x.is_floating_point() else x
    for start, stop in pairwise([0, *places, shape[1]]):
        piece = bits[:, start:stop]
        assert is_constant(piece[-1, :, -1], piece[-1, 0, -1])
        piece[-1, :, -1] = piece[0, 0, 0].item()
        assert is_constant(piece, piece[0, 0, 0])


STEPS = {
    "cumsum": ("uint8", 0, [3, 200, 100, 7, 9]),
    "logcumsumexp": ("float16", -inf, [1, 2, 0.5, 3, 4]),
    "cumprod": ("uint8", 1, [3, 5, 7, 11, 13]),
    "cummax": ("uint8", 0, [1, 2, 3, 4, 5]),
    "cummin": ("uint8", 255, [5, 4, 3, 2, 1]),
    "linear_recurrence": ("float16", 0, [1, 2, 4, 8, 16]),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scan", FAMILY)
def test_every_scan(torch_target, scan, shape):
    check_steps(torch_target.device, SHAPES[shape], scan, *STEPS[scan])


@pytest.mark.parametrize("shape", SHAPES)
def test_a_custom_operator(torch_target, shape):
    def add(x):
        sf.associative_scan(lambda a, b: a + b, x, 1, identity=0, out=x)

    check_steps(torch_target.device, SHAPES[shape], "cumsum", *STEPS["cumsum"], add)


def test_offsets_beyond_32_bits_in_reverse(torch_target):
    x = torch.ones(SIZE, dtype=torch.uint8, device=torch_target.device)
    offsets = torch.tensor([0, 2, SIZE - 3, SIZE], device=x.device)
    sf.cumsum(x, 0, dtype=torch.uint8, offsets=offsets, reverse=True, out=x)
    assert x[:4].tolist() == [2, 1, 0, 255]
    assert x[-5:].tolist() == [2, 1, 3, 2, 1]
    assert is_constant(x[3:-3:256], 255)


@pytest.mark.parametrize("name", ["isnan", "isinf", "isfinite", "nextafter"])
def test_elementwise_functions_on_rows_with_gaps(torch_target, name):
    shape = SHAPES["columns"][1:]
    bits = torch.zeros(shape, dtype=torch.uint8, device=torch_target.device)[:, :-1]
    bits[-1, -2], bits[-1, -1] = 0x7C, 0x7E  # inf and NaN
    x = bits.view(torch.float8_e5m2)
    result = sf.nextafter(x, 1.0) if name == "nextafter" else getattr(sf, name)(x)
    result = result.view(torch.uint8)
    expected = {"isnan": (0, 0), "isinf": (0, 1), "isfinite": (1, 0), "nextafter": (1, 0x7B)}[name]
    assert is_constant(result[:-1], expected[0])
    assert is_constant(result[-1, :-2], expected[0])
    assert result[-1, -2] == expected[1]
    assert result[-1, -1] > 0x7C if name == "nextafter" else result[-1, -1] == (name == "isnan")
    assert not sf.all_finite(x)
    assert sf.all_finite(x[:, :-2])


@wide
@pytest.mark.parametrize("shape", ["flat", "columns"])
def test_ulp_distance(gpu, shape):
    bits = torch.ones(SHAPES[shape], dtype=torch.uint8, device=gpu)
    bits[0, -1, -1] = 9
    origins = torch.zeros(bits.shape[2:], dtype=torch.uint8, device=gpu)
    distances = sf.ulp_distance(*(x.view(torch.float8_e4m3fn) for x in (bits, origins))).view(-1)
    assert is_constant(distances[:-1], 1)
    assert distances[-1] == 9


@wide
def test_indices_beyond_32_bits(gpu):
    x = torch.zeros(SIZE, dtype=torch.uint8, device=gpu)
    x[-3] = 1
    indices = sf.cummax(x, 0, return_indices=True, out=x)[1]
    assert indices[-5:].tolist() == [SIZE - 5, SIZE - 4, SIZE - 3, SIZE - 3, SIZE - 3]
    assert torch.equal(indices[:-3:4099], torch.arange(0, SIZE - 3, 4099, device=gpu))


@wide
def test_a_gradient(gpu):
    x = torch.full((SIZE,), -inf, dtype=torch.float16, device=gpu)
    x[1] = x[-2] = 0
    y = sf.logcumsumexp(x.requires_grad_(), 0)
    cotangent = torch.zeros_like(y)
    cotangent[5], cotangent[-1] = 1, 6
    (gradient,) = torch.autograd.grad(y, x, cotangent)
    assert gradient[[0, 1, -2, -1]].tolist() == [0, 4, 3, 0]
    assert is_constant(gradient[2:-2], 0)

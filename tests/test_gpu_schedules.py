"""The GPU's schedules at their seams: runs, warps, tiles and spans of tiles."""

import numpy as np
import ordering
import pytest
import reference
import torch
from inputs import operands_for, options_for
from small_tiles import CHAINS, crowded, shrunk
from targets import describe

import scanforge as sf

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=CHAINS)
def any_chain(request, gpu):
    with shrunk(request.param):
        yield gpu


@pytest.fixture
def small_tiles(gpu):
    with shrunk("several looks"):
        yield gpu


@pytest.mark.parametrize("reverse", [False, True])
def test_every_seam_of_a_line(any_chain, reverse):
    # A warp takes 96 elements, a tile 192, a group 32 tiles, and a span 32 groups.
    for length in (1, 3, 4, 95, 97, 192, 193, 769, 6144, 6145, 12_500, 200_000):
        x = reference.sample(length, "int64", seed=length)
        any_chain.check_scan("cumsum", x, 0, reverse=reverse, initial=7, return_final=True)


@pytest.mark.parametrize("chain", ["one look", "several looks"])
@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_spans_of_spans(gpu, chain, dtype):
    x = reference.sample((24 * 16 * 70 + 1, 16), dtype)
    with shrunk(chain):
        gpu.check_scan("cumsum", x, 0, dtype=dtype, initial=7, return_final=True)


@pytest.mark.parametrize(
    ("scan", "dtype"),
    [("cumsum", "bfloat16"), ("cumsum", "float64"), ("logcumsumexp", "float32")],
)
def test_order_survives_every_seam(any_chain, scan, dtype):
    random = np.random.default_rng(0)
    weights = random.lognormal(0, 5, (13_001, 3)) * (random.random((13_001, 3)) < 0.5)
    weights[4000:5000] = 0
    with np.errstate(divide="ignore"):
        x = (weights if scan == "cumsum" else np.log(weights)).astype(dtype)
    y = any_chain.check_scan(scan, x, 0).astype("float64")
    assert (y[1:] >= y[:-1]).all()
    assert (y[1:] == y[:-1])[weights[1:] == 0].all()


def test_order_survives_ties_at_every_seam(any_chain):
    """The exact sum stays next to a tie, so each way of grouping rounds it differently."""
    x = np.zeros(13_001, "float32")
    x[:2], x[2::40] = (1, 2.0**-24), 2.0**-54
    y = any_chain.check_scan("cumsum", x, 0)
    assert (np.diff(y) >= 0).all()
    assert not np.diff(y)[x[1:] == 0].any()


@pytest.mark.parametrize(
    ("scan", "dtype", "options"),
    [
        ("cumsum", "bfloat16", {"exclusive": True}),
        ("cumsum", "complex128", {"reverse": True, "include_initial": True}),
        ("cumsum", "int8", {"dtype": "int8"}),
        ("logcumsumexp", "float32", {"reverse": True, "exclusive": True}),
        ("logcumsumexp", "complex64", {}),
    ],
    ids=describe,
)
def test_batches_of_ragged_strips(small_tiles, scan, dtype, options):
    x, initial = reference.sample((2, 735, 3), dtype), reference.sample((2, 3), dtype, seed=1)
    small_tiles.check_scan(scan, x, 1, initial=initial, return_final=True, **options)


@pytest.mark.parametrize("shape", [(1037,), (90, 24)], ids=describe)
def test_many_arrays_that_are_aligned_differently(small_tiles, shape):
    size = np.prod(shape)
    memory = np.arange(5 * size + 10, dtype="int32") % 11
    xs = [memory[k * (size + 1) :][:size].reshape(shape) for k in range(5)]
    results = sf.associative_scan(
        lambda a, b: tuple(p + q for p, q in zip(a, b, strict=True)),
        tuple(map(small_tiles.array, xs)),
        0,
        identity=(0,) * 5,
    )
    for x, y in zip(xs, results, strict=True):
        assert np.array_equal(small_tiles.numpy(y), x.cumsum(0))


@pytest.mark.parametrize(("shape", "axis"), [((700, 3), 1), ((8, 701), 0)], ids=describe)
@pytest.mark.parametrize(
    ("scan", "dtype", "names"),
    [
        ("cumsum", "float32", "reverse"),
        ("cumsum", "float64", "initial segments"),
        ("cumprod", "float32", "exclusive return_final"),
        ("logcumsumexp", "float32", "initial return_final"),
        ("linear_recurrence", "float32", "where reverse"),
    ],
)
def test_a_kernel_for_tiny_lines_changes_no_bit(gpu, scan, dtype, names, shape, axis):
    operands = operands_for(scan, shape, dtype)
    options = options_for(scan, names, shape, axis, dtype)
    few = gpu.run(getattr(sf, scan), *operands, **options)
    with crowded():
        gpu.check(scan, *operands, **options)
        many = gpu.run(getattr(sf, scan), *operands, **options)
    np.testing.assert_equal(many, few)


@pytest.mark.parametrize(("scan", "way"), ordering.COURSES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_order_survives_in_a_thread_that_has_a_whole_line(gpu, scan, way, dtype):
    x = ordering.weights(scan, (13, 900), dtype, way, axis=0)
    ordering.assert_ordered(scan, gpu.run(getattr(sf, scan), x, 0), x, 0)


@pytest.mark.parametrize("scan", ordering.ORDERED)
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((7001, 77), "float32"),
        ((1901, 215), "float32"),
        ((1901, 215), "bfloat16"),
        ((1901, 77), "float64"),
    ],
    ids=describe,
)
def test_long_columns_of_an_odd_width(gpu, scan, shape, dtype):
    x = ordering.weights(scan, shape, dtype, axis=0)
    gpu.check(scan, x, axis=0, reverse=True)
    ordering.assert_ordered(scan, gpu.run(getattr(sf, scan), x, 0), x, 0)


def test_a_recurrence_on_many_columns_of_an_odd_width(gpu):
    gates, terms = operands_for("linear_recurrence", (411, 1027))
    gpu.check("linear_recurrence", gates, terms, axis=0, return_final=True)
    gates[:], terms[:] = 30, -29
    assert (gpu.run(sf.linear_recurrence, gates, terms, 0, initial=1) == 1).all()
    gates[:], terms[:] = 1, 1
    gradient = gpu.gradient(lambda a: sf.linear_recurrence(a, gpu.array(terms), 0), gates)
    steps = np.arange(411)[:, None]
    assert (gradient == steps * (411 - steps)).all()


def test_in_place(small_tiles):
    x = reference.sample((2, 1037), "int64")
    array = small_tiles.array(x, writable=True)
    sf.cumsum(array, 1, out=array)
    reference.assert_scan("cumsum", small_tiles.numpy(array), x, 1)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_no_bit_pattern_stalls_the_chain(small_tiles, dtype):
    x = np.zeros(2000, dtype)
    x[190:600] = reference.garbage(410, dtype)
    small_tiles.check_scan("logcumsumexp" if dtype == "float32" else "cumsum", x, 0)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape", [(3, 1), (1035, 1), (419, 3)], ids=describe)
def test_the_fused_gradient(small_tiles, shape, reverse):
    x, g = reference.sample(shape, "float64"), reference.sample(shape, "float64", seed=1)
    actual = small_tiles.gradient(lambda x: sf.logcumsumexp(x, 0, reverse=reverse), x, g)
    np.testing.assert_allclose(actual, _gradient(x, g, reverse), rtol=0, atol=1e-13)


def _gradient(x, g, reverse):
    if reverse:
        return _gradient(x[::-1], g[::-1], False)[::-1]
    terms = np.exp(x.astype(np.longdouble))
    return terms * reference.running_sum((g / reference.running_sum(terms))[::-1])[::-1]


@needs_gpu
@pytest.mark.parametrize("scan", ["cumsum", "logcumsumexp"])
@pytest.mark.parametrize("lanes", [1, 3, 64])
@pytest.mark.parametrize("offset", [-1, 0, 1])
def test_lengths_around_the_real_tiles(gpu, scan, lanes, offset):
    lengths = [12, 48, 192, 768, *(2**k for k in range(2, 22) if lanes << k <= 2**22)]
    for length in lengths:
        x = reference.sample((length + offset, lanes), seed=length)
        gpu.check_scan(scan, x, 0, return_final=True)


@needs_gpu
@pytest.mark.parametrize(
    "shape", [(4097, 1), (2**20 + 3, 1), (900, 40), (50_000, 40)], ids=describe
)
def test_the_fused_gradient_on_the_real_tiles(gpu, shape):
    x, g = reference.sample(shape), reference.sample(shape, seed=1)
    actual = gpu.gradient(lambda x: sf.logcumsumexp(x, 0), x, g)
    bound = 32 * np.finfo(np.float32).eps * _gradient(x, abs(g), False)
    assert (abs(actual - _gradient(x, g, False)) <= bound).all()


@needs_gpu
@pytest.mark.parametrize("shape", [(2**26 + 8, 1), (2**20 + 8, 64)], ids=describe)
def test_many_spans_in_place(shape):
    steps = torch.arange(1, shape[0] + 1, device="cuda")[:, None]
    x = steps.repeat(1, shape[1])
    sf.cumsum(x, 0, out=x)
    assert torch.equal(x, (steps * (steps + 1) // 2).expand(shape))


@needs_gpu
@pytest.mark.parametrize("shape", [(2**24, 1), (2**18, 64)], ids=describe)
@pytest.mark.parametrize("scan", [sf.cumsum, sf.logcumsumexp])
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_waiting_changes_no_bit(shape, scan, dtype):
    x = torch.randn(shape, dtype=dtype, device="cuda")
    unhurried = scan(x, 0)
    # Beside other work, blocks start and wait at other times.
    other, busy = torch.cuda.Stream(), torch.ones(2**26, device="cuda")
    torch.cuda.synchronize()
    for _ in range(20):
        with torch.cuda.stream(other):
            busy.sin_()
        assert torch.equal(scan(x, 0), unhurried)
    torch.cuda.synchronize()


@needs_gpu
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("length", [32, 900, 8192, 2**15])
@pytest.mark.parametrize("axis", [0, 1])
def test_ramps_of_every_slope_keep_the_bound(gpu, dtype, length, axis):
    # Each step rounds the same way, and the bound is at its tightest where the result is near 0.
    slopes = np.geomspace(np.finfo(dtype).eps / 8, 1, 64)
    x = np.arange(-length, 0)[:, None] * slopes
    x -= np.log(np.exp(x).sum(0))
    gpu.check_scan("logcumsumexp", np.ascontiguousarray(x.T if axis else x, dtype), axis)


@needs_gpu
@pytest.mark.parametrize("length", [4096, 2**20])
def test_alignment_changes_no_bit(length):
    shifted = torch.randn(length + 1, device="cuda")[1:]
    assert torch.equal(sf.logcumsumexp(shifted, 0), sf.logcumsumexp(shifted.clone(), 0))


def test_a_total_of_a_steady_input(gpu):
    """The gradient of a broadcast is a scan that reads and writes one element for each line."""
    x = gpu.variable(reference.sample(5))
    sf.nextafter(x, gpu.array(reference.sample((3, 5), seed=1))).sum().backward()
    assert x.grad.tolist() == [3] * 5


def test_steady_gates_with_a_ragged_last_tile(small_tiles):
    gates, terms = np.array([[[1, -1, 0]], [[0, 1, -1]]], "float64"), np.ones((2, 735, 3))
    h, expected = np.full((2, 3), 7.0), np.empty_like(terms)
    arrays = map(small_tiles.array, (gates, terms))
    actual = sf.linear_recurrence(*arrays, 1, initial=small_tiles.array(h))
    for t in range(735):
        expected[:, t] = h = gates[:, 0] * h + terms[:, t]
    np.testing.assert_array_equal(small_tiles.numpy(actual), expected)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("scan", ["cumprod", "linear_recurrence"])
def test_a_line_keeps_its_bits_beside_one_that_leaves_the_range(small_tiles, scan, reverse):
    gates = 1 + reference.sample((419, 2)) / 40
    terms = [reference.sample((419, 2), seed=1) / 4] * (scan != "cumprod")
    options = {"axis": 0, "reverse": reverse, "return_final": True}
    calm = small_tiles.check(scan, gates, *terms, **options)
    gates[:, 1] = 2.0 ** np.resize([-60, -60, 60, 60], 419)
    wild = small_tiles.check(scan, gates, *terms, **options)
    for before, after in zip(calm, wild, strict=True):
        assert before[..., 0].tobytes() == after[..., 0].tobytes()


def test_plain_products_that_overflow_onto_a_zero(small_tiles):
    x = np.array([0, *[1e30] * 1018], "float32")
    assert not small_tiles.run(sf.cumprod, x, 0).any()


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((6, 4), "int32"), ((500, 5), "uint8"), ((2, 2050), "int64"), ((3, 300, 4), "int32")],
    ids=describe,
)
def test_ids_restart_each_line_even_if_they_go_on_in_the_next(gpu, shape, dtype):
    ids = (np.random.default_rng(0).random(shape) < 0.2).astype(dtype)
    x = np.ones(shape, "int32")
    gpu.check("cumsum", x, axis=1, segments=ids, initial=5, reverse=dtype == "int64")

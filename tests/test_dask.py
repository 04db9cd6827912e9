"""The scans on Dask arrays, held to the same plain loop and the same bounds as in memory."""

import collections
import itertools
import weakref

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import plain_loop
import pytest
import reference
from dask.callbacks import Callback
from inputs import exact_operands_for, operands_for, options_for
from reference import FAMILY, assert_close, assert_equal, assert_identical, sample
from refusals import refused

import scanforge as sf

inf, nan = np.inf, np.nan
# Uneven, with empty chunks at both ends and inside, and chunks of one.
CUTS = (0, 5, 1, 0, 0, 11, 1, 1, 13, 5, 0)
SHAPE, CHUNKS = (4, sum(CUTS)), ((2, 2), CUTS)
OPTION_SETS = (
    "where include_initial initial return_final return_indices",
    "segments reverse initial return_indices",
    "offsets initial return_final return_indices",
    "where offsets reverse exclusive initial return_final",
    "where segments exclusive return_indices",
    "reverse include_initial return_final return_indices",
)
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def computed(result, to_numpy=np.asarray):
    """Each chunk must be what the lazy array declares."""
    if isinstance(result, tuple):
        return tuple(computed(part, to_numpy) for part in result)
    assert isinstance(result, da.Array)
    blocks = result.to_delayed(optimize_graph=False)
    whole = np.empty(result.shape, result.dtype)
    places = da.core.slices_from_chunks(result.chunks)
    for place, chunk in zip(places, dask.compute(*blocks.flat), strict=True):
        assert (chunk.shape, chunk.dtype) == (whole[place].shape, result.dtype)
        whole[place] = to_numpy(chunk)
    return whole


def check(scan, *operands, chunks, exactly=False, **options):
    """With every array of the operands' shape cut into `chunks`."""

    def cut(x):
        is_whole = isinstance(x, np.ndarray) and x.shape == operands[-1].shape
        return da.from_array(x, chunks) if is_whole else x

    lazy = {name: x if name == "offsets" else cut(x) for name, x in options.items()}
    result = computed(getattr(sf, scan)(*map(cut, operands), **lazy))
    plain_loop.assert_follows(scan, result, *operands, exactly=exactly, **options)
    return result


def line(values, chunks, dtype="float64"):
    return da.from_array(np.array(values, dtype), chunks)


@pytest.mark.parametrize(
    ("scan", "names"),
    [
        pytest.param(scan, names, marks=[] if i == j else [slow])
        for (i, scan), (j, names) in itertools.product(enumerate(FAMILY), enumerate(OPTION_SETS))
    ],
)
def test_options_across_uneven_and_empty_chunks(scan, names):
    options = options_for(scan, names, SHAPE, 1)
    operands = exact_operands_for(scan, SHAPE)
    check(scan, *operands, chunks=CHUNKS, exactly=scan != "logcumsumexp", **options)


@slow
@pytest.mark.parametrize("seed", range(150))
def test_random_calls(seed):
    rng = np.random.default_rng(seed)
    scan = str(rng.choice(FAMILY))
    types = ["float16", "float32", "float64", "int32"][: 3 if "_" in scan or "log" in scan else 4]
    dtype = str(rng.choice(types + ["complex64"] * (scan not in reference.EXTREMES)))
    shape = tuple(rng.choice([1, 2, 7, 40], rng.integers(1, 4)).tolist())
    axis = int(rng.integers(len(shape)))
    cuts = (np.sort(rng.integers(n + 1, size=rng.integers(5))) for n in shape)
    chunks = tuple(tuple(np.diff([0, *c, n]).tolist()) for c, n in zip(cuts, shape, strict=True))
    options = options_for(scan, str(rng.choice(OPTION_SETS)), shape, axis, dtype, seed)
    check(scan, *operands_for(scan, shape, dtype, seed), chunks=chunks, **options)


@pytest.mark.parametrize(
    ("scan", "dtype"),
    [
        ("cumsum", "bfloat16"),
        ("cumsum", "uint8"),
        ("logcumsumexp", "complex64"),
        pytest.param("cumprod", "bool", marks=slow),
        pytest.param("cummin", "uint64", marks=slow),
        pytest.param("linear_recurrence", "complex128", marks=slow),
    ],
)
def test_types_along_the_first_axis(scan, dtype):
    check(scan, *operands_for(scan, (30, 20), dtype), chunks=(10, 20), axis=0)


def test_a_call_computes_nothing_and_keeps_the_chunks():
    def explode():
        raise AssertionError

    x = da.from_delayed(dask.delayed(explode)(), (6000,), "float32").rechunk(2000)
    assert sf.cumsum(x).chunks == ((2000, 2000, 2000),)
    assert sf.cumsum(x, include_initial=True).chunks == ((2001, 2000, 2000),)
    assert sf.cummax(x, where=x > 0, return_indices=True)[1].dtype == "int64"
    huge = da.ones((2**20, 2**20), chunks=2**18)
    assert sf.cumsum(huge, 0, segments=huge.astype(int)).shape == huge.shape


def test_no_axis_flattens():
    x = exact_operands_for("cumsum", (5, 6))[0]
    check("cumsum", x, chunks=((2, 0, 3), (4, 2)), exactly=True)
    check("cumsum", x, chunks=(2, 4), exactly=True, where=x[:, :1] > 0)
    assert_equal(computed(sf.cumsum(da.from_array(np.array(2.5)))), [2.5])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_arrays(shape):
    x = np.ones(shape, "float32")
    chunks = tuple((2, 1) if n else (0, 0) for n in shape)
    check("cumsum", x, chunks=chunks, axis=1, return_final=True)
    check("cumsum", x, chunks=chunks, axis=1, offsets=[0, 0, shape[1]], return_final=True)
    assert computed(sf.cumsum(da.from_array(x, chunks))).shape == (0,)


def test_arrays_broadcast_and_may_be_chunked_differently():
    a, b = np.array([[0.5], [-1.0], [2.0]]), sample((3, 12), "float64").round()
    options = {"where": np.arange(12) % 5 > 0, "initial": np.array([1.0, 2.0, 3.0])}
    lazy = {name: da.from_array(x, 2) for name, x in options.items()}
    for gates in (a, da.from_array(a, 1), a.tolist()):
        result = sf.linear_recurrence(gates, da.from_array(b, (2, 5)), 1, **lazy)
        plain_loop.assert_follows("linear_recurrence", computed(result), a, b, axis=1, **options)


@pytest.mark.parametrize("reverse", [False, True])
def test_segments_that_end_with_a_chunk_or_span_many(reverse):
    x, offsets = np.arange(1.0, 13), np.array([0, 0, 2, 2, 2, 9, 10, 12, 12])
    options = {"initial": 100.0 * np.arange(8), "return_final": True, "reverse": reverse}
    check("cumsum", x, chunks=((2, 0, 2, 2, 2, 2, 2, 0),), exactly=True, offsets=offsets, **options)


def test_nan_stops_at_a_boundary_between_chunks():
    ids = line([7, 7, 7, 7, 3, 3], ((2, 2, 0, 2),), "int64")
    result = sf.cumsum(line([1, nan, 1, 1, 1, 1], ids.chunks), segments=ids)
    assert_equal(computed(result), [1, nan, nan, nan, 1, 2])


def test_a_custom_operator_that_does_not_commute():
    Affine = collections.namedtuple("Affine", "gate term")
    a, b = (x.astype("int64") for x in exact_operands_for("linear_recurrence", SHAPE))
    results = []
    for modulus in (7, 11):  # the same graph, but for a constant

        def compose(p, q, modulus=modulus):
            return Affine(p.gate * q.gate % modulus, (q.gate * p.term + q.term) % modulus)

        xs = Affine(da.from_array(a % 7, CHUNKS), b % 7)
        options = {"identity": (1, 0), "initial": (1, 3), "reverse": True, "return_final": True}
        results.append(sf.associative_scan(compose, xs, 1, **options))
    for modulus, (values, final) in zip((7, 11), dask.compute(*results), strict=True):
        h = np.full(len(a), 3)
        for t in reversed(range(SHAPE[1])):
            h = (a[:, t] % 7 * h + b[:, t] % 7) % modulus
            assert_equal(values.term[:, t], h)
        assert_equal(final.term, h)


def test_the_state_is_not_rounded_between_chunks():
    # Each chunk's result rounds back to where it started.
    sums = computed(sf.cumsum(line([2**24] + [0.25] * 63, 2, "float32")))
    assert sums[-1] == 2**24 + 16
    x = np.full(64, -1e6, "float32")
    x[0] += 3.5
    check("logcumsumexp", x, chunks=2)
    assert computed(sf.logcumsumexp(line(x, 2, "float32")))[-1] == np.float32(
        -1e6 + np.log(np.exp(3.5) + 63)
    )


@pytest.mark.parametrize(("dtype", "huge"), [("float32", 1e30), ("float64", 1e300)])
def test_a_product_of_chunks_does_not_overflow_onto_a_zero(dtype, huge):
    assert not computed(sf.cumprod(line([0] + [huge] * 599, 100, dtype))).any()
    zeros = line([0] * 600, 100, dtype)
    assert not computed(sf.linear_recurrence(line([huge] * 600, 100, dtype), zeros)).any()


def test_a_product_that_leaves_the_range_comes_back():
    x = line([2.0**900] * 200 + [2.0**-900] * 200, 100)
    assert computed(sf.cumprod(x))[-1] == 1


def test_a_chunk_of_shrinking_gates_carries_a_tiny_state_intact():
    a = np.ones(400)
    a[100:150], a[150:200] = 2.0**10, 2.0**-9
    b = np.zeros(400)
    b[0] = 1e-300
    assert computed(sf.linear_recurrence(line(a, 100), line(b, 100)))[-1] == 1e-300 * 2**50


def test_special_values_cross_chunks():
    def scanned(scan, values, **options):
        return computed(scan(line(values, 1), **options))

    assert_close(scanned(sf.logcumsumexp, [-inf, -inf, 2, 2]), [-inf, -inf, 2, 2 + np.log(2)])
    assert_close(scanned(sf.logcumsumexp, [0, -30, -inf]), [0, *[np.log1p(np.exp(-30))] * 2])
    assert_equal(scanned(sf.logcumsumexp, [3, inf, -2, inf, nan]), [3, inf, inf, inf, nan])
    assert_equal(scanned(sf.cumprod, [0, inf, 1]), [0, nan, nan])
    assert_identical(scanned(sf.cumsum, [-0.0, -0.0]), np.array([-0.0, -0.0]))
    values, indices = scanned(sf.cummin, [4, nan, -1, nan, -7], return_indices=True)
    assert_equal(values, [4, nan, nan, nan, nan])
    assert_equal(indices, [0, 1, 1, 3, 3])


@pytest.mark.parametrize("count", [300, pytest.param(3000, marks=slow)])
def test_the_error_does_not_grow_with_the_number_of_chunks(count):
    # Terms that a running sum drops one by one: a chain of chunks would lose them all.
    x = np.full(count, np.log(2.0**-53))
    x[:2] = 0
    result = sf.logcumsumexp(da.from_array(x, 1))[-1].compute()
    assert abs(result - np.log(2) - (count - 2) * 2.0**-54) < 16 * 2.0**-52
    x = np.full(count, 2.0**-53)
    x[0] = 1
    result = sf.cumsum(da.from_array(x, 1))[-1].compute()
    assert abs(result - 1 - (count - 1) * 2.0**-53) < 16 * 2.0**-52


def test_bits_depend_on_neither_the_scheduler_nor_the_layout_of_chunks():
    x = da.from_array(sample((600, 40), "float64"), (100, 40))
    expected = sf.cumsum(x, 0).compute()
    assert_identical(sf.cumsum(x, 0).compute(scheduler="threads"), expected)
    assert_identical(sf.cumsum(x.map_blocks(np.asfortranarray), 0).compute(), expected)


@pytest.mark.parametrize(("reverse", "stores"), [(False, True), (True, False)])
def test_few_chunks_are_alive_at_once(reverse, stores):
    alive, counts = [], []

    def load():
        alive.append(weakref.ref(chunk := np.ones((2, 8), "float32")))
        return chunk

    class Census(Callback):
        def _pretask(self, *_):
            counts.append(sum(chunk() is not None for chunk in alive))

    x = da.map_blocks(load, chunks=((2, 2), (8,) * 150), meta=np.empty((0, 0), "float32"))
    y, target = sf.cumsum(x, 1, reverse=reverse), np.empty(x.shape, "float32")
    with Census():
        da.store(y, target) if stores else target.fill(y.max().compute())
    assert target.max() == 8 * 150
    assert len(alive) == 2 * 150
    assert max(counts) <= 8


def test_different_calls_get_different_keys():
    x = line(range(6), 2)
    options = [{}, {"initial": 1}, {"initial": 2}, {"reverse": True}, {"dtype": "float32"}]
    options += [{"offsets": [0, n, 6]} for n in (2, 3)] + [{"where": x > n} for n in (1, 2)]
    assert len({sf.cumsum(x, **one).name for one in options}) == len(options)
    assert sf.cumsum(x, initial=1).name == sf.cumsum(x, initial=1).name
    assert sf.cummax(x).name.split("-")[1] != sf.cummin(x).name.split("-")[1]


def test_bad_calls_are_refused_before_anything_is_computed():
    x = da.ones((4, 6), chunks=2)
    for unknown in (lambda y: sf.cumsum(y), lambda y: sf.nextafter(y, y)):
        with refused("x.compute_chunk_sizes()", error=ValueError):
            unknown(x[x > 0])
    with refused("out", "dask.array.store"):
        sf.cumsum(x, 1, out=np.empty((4, 6)))
    with refused("offsets.compute()"):
        sf.cumsum(x, 1, offsets=da.from_array(np.array([0, 6])))
    with refused("offsets", "6"):
        sf.cumsum(x, 1, offsets=[0, 5])
    with refused("where", "bool"):
        sf.cumsum(x, 1, where=x)
    with refused("segments", "integer"):
        sf.cumsum(x, 1, segments=x)
    with refused("segments", "shape"):
        sf.cumsum(x, 1, segments=da.ones(4, dtype=int))
    with refused("initial", "broadcast"):
        sf.cumsum(x, 1, initial=da.ones(6))
    with refused("axis"):
        sf.linear_recurrence(0.5, x)
    with refused(error=np.exceptions.AxisError):
        sf.cumsum(x, 2)
    with refused("masked"):
        sf.cumsum(da.ma.masked_equal(x, 0), 1)
    with refused("dask.array.stack"):
        sf.cumsum([x, x])
    with refused("cumsum()", "method"):
        sf.cumsum(x, method="blelloch")


@pytest.mark.parametrize(("module", "library"), [("jax.numpy", "JAX"), ("torch", "PyTorch")])
def test_other_libraries_are_refused_as_operands_and_as_chunks(module, library):
    xp, x = pytest.importorskip(module), da.ones(4, chunks=2)
    other = xp.ones(4)
    for call in (
        lambda: sf.cumsum(x, where=other > 0),
        lambda: sf.cumsum(other, initial=x[0]),
        lambda: sf.linear_recurrence(other, x),
        lambda: sf.nextafter(x, other),
        lambda: sf.all_finite([other, x]),
    ):
        with refused(library, "Dask", error=TypeError):
            call()
    foreign = da.Array(x.dask, x.name, x.chunks, meta=x._meta)
    foreign._meta = other[:0]
    for function in (sf.cumsum, sf.isnan):
        with refused("NumPy or CuPy chunks", error=TypeError):
            function(foreign)
    assert_equal(sf.cumsum(x, offsets=xp.asarray([0, 1, 4])).compute(), np.array([1.0, 1, 2, 3]))


def test_the_array_api_functions_stay_lazy():
    x, api = da.from_array(np.array([1.0, 2, inf]), 2), sf.array_api
    for result, expected in (
        (api.cumulative_sum(x, include_initial=True), [0, 1, 3, inf]),
        (api.cumulative_prod(x), [1, 2, inf]),
        (api.isnan(x), [False] * 3),
        (api.isinf(x), [False, False, True]),
        (api.isfinite(x), [True, True, False]),
        (api.nextafter(x, inf), [1 + 2**-52, 2 + 2**-51, inf]),
    ):
        assert_identical(result.compute(), np.array(expected))


def test_a_chunk_of_another_shape_than_declared_is_an_error():
    for length in (1, 3):
        x = da.ones(8, chunks=4).map_blocks(lambda chunk, n=length: chunk[:n], dtype=float)
        with refused("compute_chunk_sizes()", error=ValueError):
            sf.cumsum(x).compute()


@pytest.mark.parametrize("dtype", ["float32", "float8_e5m2"])
def test_the_ieee_functions(dtype):
    values = reference.edge_values(dtype)
    x, toward = values[:, None], values[::-1]
    lazy = da.from_array(x, ((0, 3, len(x) - 3), 1))
    for name in ("isnan", "isinf", "isfinite"):
        with np.errstate(invalid="ignore"):
            assert_identical(computed(getattr(sf, name)(lazy)), getattr(np, name)(x))
    stepped = sf.nextafter(lazy, da.from_array(toward, 5), steps=2)
    assert_identical(computed(stepped), reference.nextafter(x, toward, 2))
    assert_identical(computed(sf.ulp_distance(toward, lazy)), reference.ulp_distance(toward, x))
    assert_identical(computed(sf.nextafter(lazy, 1)), reference.nextafter(x, np.ones_like(x)))


def test_elementwise_functions_need_no_chunk_sizes():
    x = line([1, inf, -1, 2], 2)
    assert_equal(sf.isinf(x[x > 0]).compute(), [False, True, False])
    assert not computed(sf.all_finite(x[x > 0]))
    assert computed(sf.isinf(x.sum()))


def test_all_finite():
    good, bad = da.ones((4, 3), chunks=((2, 0, 2), 2)), line([1, 2, nan], 2, ml_dtypes.bfloat16)
    cases = [(good, True), (bad, False), ([good, good.sum()], True), ((good, bad), False)]
    for arrays, expected in [*cases, ([good, np.array(inf)], False)]:
        assert_identical(computed(sf.all_finite(arrays)), np.array(expected))


@pytest.mark.parametrize(
    ("scan", "names"),
    [
        ("cumsum", "offsets initial return_final"),
        ("linear_recurrence", "where segments reverse"),
        ("cummax", "include_initial return_final return_indices"),
    ],
)
def test_scans_of_cuda_chunks(scan, names):
    cupy = pytest.importorskip("cupy")
    shape, chunks = (4, 32), (4, (8, 8, 0, 8, 8))  # alike, so that few kernels are compiled

    def on_gpu(x):
        if not isinstance(x, np.ndarray):
            return x
        return da.from_array(cupy.asarray(x), chunks if x.shape == shape else -1, asarray=False)

    operands, options = exact_operands_for(scan, shape), options_for(scan, names, shape, 1)
    lazy = {name: x if name == "offsets" else on_gpu(x) for name, x in options.items()}
    with dask.config.set(scheduler="threads"):
        result = computed(getattr(sf, scan)(*map(on_gpu, operands), **lazy), cupy.ndarray.get)
    plain_loop.assert_follows(scan, result, *operands, exactly=True, **options)


def test_ieee_functions_of_cuda_chunks():
    cupy = pytest.importorskip("cupy")
    values = np.array([0, 1, -inf, nan, -2, inf, 3, 4], "float32")
    x = da.from_array(cupy.asarray(values), 4, asarray=False)
    assert isinstance(sf.isnan(x)._meta, cupy.ndarray)
    assert_equal(computed(sf.isnan(x), cupy.ndarray.get), np.isnan(values))
    assert_equal(computed(sf.nextafter(x, 0), cupy.ndarray.get), np.nextafter(values, 0))
    assert not sf.all_finite(x).compute()
    with refused("NumPy", "CuPy"):
        sf.cumsum(x, where=np.ones(8, bool))

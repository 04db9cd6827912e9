"""The floats of 8 bits or fewer, and complex32. Every bit pattern is held against ml_dtypes."""

from math import inf, nan

import ml_dtypes
import numpy as np
import pytest
import torch
from reference import EXTREMES, FLOAT8, INT64_MAX, assert_identical, every_value, quietly, sample
from refusals import refused
from targets import emulated

import scanforge as sf
from scanforge._dtypes import BY_NAME
from scanforge._engine import devices
from scanforge._libraries.torch import adapter

MINIFLOATS = [name for name in dir(ml_dtypes) if name.startswith(("float4", "float6", "float8"))]
COMPLEXES = [name for name in dir(ml_dtypes) if name.endswith("complex32")]
NEW = [name for name in MINIFLOATS if name not in FLOAT8]
PREDICATES = ("isnan", "isinf", "isfinite")


def some_emulated(names, chosen=("float8_e8m0fnu", "float4_e2m1fn")):
    return [emulated(name) if name in chosen else name for name in names]


@pytest.fixture
def here(kernel_target, dtype, monkeypatch):
    """The back end's target. A type that PyTorch lacks reaches the GPU under another's name."""
    if kernel_target.name == "numpy" or hasattr(torch, dtype):
        yield kernel_target
        return
    if dtype in COMPLEXES:
        pytest.skip(f"PyTorch has no {dtype}")
    as_numpy = kernel_target.numpy

    def renamed(x):
        return as_numpy(x.view(torch.uint8)).view(dtype) if x.dtype is torch.bits8 else as_numpy(x)

    monkeypatch.setattr(torch, dtype, torch.bits8, raising=False)
    monkeypatch.setitem(adapter._OURS, torch.bits8, BY_NAME[dtype])
    monkeypatch.setattr(kernel_target, "numpy", renamed)
    adapter._spec.cache_clear()
    yield kernel_target
    adapter._spec.cache_clear()
    devices.forget_plans()


def skip_unless_held(target, dtype):
    library = target.name.partition("-")[0]
    if library == "jax":
        is_held = hasattr(pytest.importorskip("jax.numpy"), dtype) and "float6" not in dtype
    elif library == "paddle":
        is_held = dtype in FLOAT8[:2]
    else:
        is_held = library in ("numpy", "cupy") or hasattr(torch, dtype)
    if not is_held:
        pytest.skip(f"{library} has no {dtype}")


def own_values(dtype):
    """Without the patterns that set a byte's spare bits."""
    return every_value(dtype)[: 2 ** ml_dtypes.finfo(dtype).bits]


@quietly
def wide(x):
    return x.astype("complex128" if "complex" in x.dtype.name else "float64")


def number_line(dtype):
    values = wide(every_value(dtype))
    return np.unique(values[~np.isnan(values)])


@quietly
def stepped(x, toward):
    """From the sorted values alone."""
    line, a, b = number_line(x.dtype), wide(x), wide(toward)
    place = np.searchsorted(line, a) + (b > a) - 1 * (b < a)
    moved = line[place.clip(0, len(line) - 1)]
    moved = np.where(moved == 0, np.copysign(0, a), moved)
    return np.where(np.isnan(a) | np.isnan(b), nan, np.where(a == b, b, moved)).astype(x.dtype)


def all_pairs(values):
    return tuple(array.reshape(-1) for array in np.meshgrid(values, values))


@quietly
def running(scan, x):
    """Values and indices along the last axis, by the plain loop."""
    values, indices = wide(x), np.zeros(x.shape, np.int64)
    for t in range(1, x.shape[-1]):
        new, old = values[..., t], values[..., t - 1]
        wins = np.isnan(new) | (new >= old if scan == "cummax" else new <= old)
        values[..., t], indices[..., t] = np.where(
            wins, [new, 0 * indices[..., t] + t], [old, indices[..., t - 1]]
        )
    return values.astype(x.dtype), indices


@pytest.mark.parametrize("dtype", some_emulated(NEW))
def test_predicates_of_every_pattern(here, dtype):
    x = every_value(dtype)
    for name in PREDICATES:
        assert_identical(here.run(getattr(sf, name), x), getattr(np, name)(wide(x)))
    for place, (value, is_finite) in enumerate(zip(x, np.isfinite(wide(x)), strict=True)):
        line = np.ones(11, dtype)
        line[place % 11] = value
        assert here.run(sf.all_finite, line) == is_finite


@pytest.mark.parametrize("dtype", some_emulated(NEW))
def test_steps_between_every_pair(here, dtype):
    x, y = all_pairs(every_value(dtype))
    assert_identical(here.run(sf.nextafter, x, y), stepped(x, y))
    assert_identical(here.run(sf.nextafter, x[::3], y[::3]), stepped(x[::3], y[::3]))
    thrice = stepped(stepped(stepped(x, y), y), y)
    assert_identical(here.run(sf.nextafter, x, y, steps=3), thrice)
    a, b = (np.searchsorted(number_line(dtype), wide(z)) for z in (x, y))
    is_nan = np.isnan(wide(x)) | np.isnan(wide(y))
    assert_identical(here.run(sf.ulp_distance, x, y), np.where(is_nan, INT64_MAX, abs(a - b)))


@pytest.mark.parametrize("dtype", NEW)
def test_a_number_saturates(dtype):
    x, line = own_values(dtype), number_line(dtype)
    for toward, end in (-inf, line[0]), (inf, line[-1]):
        assert_identical(sf.nextafter(x, toward), stepped(x, np.full(x.shape, end).astype(dtype)))


def test_a_nan_that_the_type_lacks_is_refused():
    x = own_values("float4_e2m1fn")
    with refused("NaN", "float4_e2m1fn"):
        sf.nextafter(x, nan)
    with refused("NaN", "float4_e2m1fn"):
        sf.cummax(x, initial=nan)


@pytest.mark.parametrize("dtype", some_emulated(MINIFLOATS, ["float8_e4m3fn", "float8_e8m0fnu"]))
def test_extremes_of_every_pair(here, dtype):
    x = np.stack(all_pairs(every_value(dtype)), 1)
    scan = EXTREMES[MINIFLOATS.index(dtype) % 2]
    results = here.run(getattr(sf, scan), x, 1, return_indices=True)
    for actual, expected in zip(results, running(scan, x), strict=True):
        assert_identical(actual, expected)


@pytest.mark.parametrize("dtype", MINIFLOATS)
def test_every_pattern_is_read_into_a_wider_type(dtype):
    x = every_value(dtype)[None]
    assert_identical(sf.cumsum(x, 0, dtype="float32"), wide(x).astype("float32"))


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e8m0fnu", "float4_e2m1fn"])
def test_every_library(library_target, dtype):
    skip_unless_held(library_target, dtype)
    run, x = library_target.run, own_values(dtype)[1:]
    assert_identical(run(sf.isnan, x), np.isnan(wide(x)))
    assert run(sf.all_finite, x) == np.isfinite(wide(x)).all()
    assert_identical(run(sf.nextafter, x, x[::-1].copy()), stepped(x, x[::-1]))
    x = np.random.default_rng(0).permutation(x[~np.isnan(wide(x))])
    for scan, weakest in zip(EXTREMES, number_line(dtype)[[0, -1]], strict=True):
        expected = running(scan, np.concatenate([np.array([weakest], dtype), x]))[0]
        values, final = run(getattr(sf, scan), x, exclusive=True, return_final=True)
        assert_identical(values, expected[:-1])
        assert_identical(final, expected[-1, ...])


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e8m0fnu"])
def test_an_extreme_with_options(library_target, dtype):
    skip_unless_held(library_target, dtype)
    x, initial = np.array([1, 4, 2, 8, 1, 2], dtype), np.array([2, 0, 0.25], dtype)
    initial[1] = every_value(dtype)[0]
    options = {"where": wide(x) != 8, "offsets": np.array([0, 3, 3, 6]), "initial": initial}
    values, finals = library_target.run(sf.cummax, x, return_final=True, **options)
    assert_identical(values, np.array([2, 4, 4, 0.25, 1, 2], dtype))
    assert_identical(finals, np.array([4, initial[1], 2], dtype))


def test_infinite_finals_of_segments(library_target):
    x, offsets = np.array([1, np.inf, 2], "float8_e5m2"), np.array([0, 2, 2, 3])
    _, finals = library_target.run(sf.cummax, x, offsets=offsets, return_final=True)
    assert_identical(finals, np.array([np.inf, -np.inf, 2], x.dtype))


def test_the_gradient_of_an_extreme(library_target):
    if not hasattr(library_target, "gradient"):
        pytest.skip("no gradients")
    x, cotangent = (np.array(v, "float8_e4m3fn") for v in ([1, 3, 2, 0, 4], [-1, 16, 2, 1, 0.01]))
    expected = np.array([-1, 19, 0, 0, 0.01]).astype(x.dtype)
    assert_identical(library_target.gradient(sf.cummax, x, cotangent), expected)


def test_the_gradient_of_initial(torch_target):
    x = torch_target.variable(np.array([[1, 3, 5], [0, 1, 2]], "float8_e5m2"))
    initial = torch_target.variable(np.array(2.5, "float8_e5m2"))
    mask = torch_target.array(np.array([True, True, False]))
    results = sf.cummax(x, 1, initial=initial, where=mask, include_initial=True, return_final=True)
    sum(y.float().sum() for y in results).backward()
    assert x.grad.float().tolist() == [[0, 3, 0], [0, 0, 0]]
    assert initial.grad.float() == 7


def test_a_type_without_a_sign_has_no_gradient():
    y = sf.cummax(torch.ones(3).to(torch.float8_e8m0fnu).requires_grad_())
    with refused("float8_e8m0fnu", "derivative"):
        y.float().sum().backward()


@pytest.mark.parametrize(
    ("scan", "loop"),
    [("cumsum", np.add), ("cumprod", np.multiply), ("logcumsumexp", np.logaddexp)],
)
def test_a_minifloat_needs_a_wider_result(target, scan, loop):
    x = sample(37, "float8_e4m3fn")
    result = target.run(getattr(sf, scan), x, dtype="float32")
    np.testing.assert_allclose(result, loop.accumulate(wide(x)), 1e-6, 1e-7)
    with refused("float8_e4m3fn", "dtype='float32'"):
        target.run(getattr(sf, scan), x)


def test_nothing_is_rounded_to_a_minifloat():
    with refused("dtype", "float8_e4m3fn"):
        sf.cummax(np.ones(3), dtype="float8_e4m3fn")
    with refused("initial", "float64"):
        sf.cummax(np.ones(3, "float4_e2m1fn"), initial=np.array(nan))
    with refused("cast", "float8_e5m2"):
        sf.scan(lambda h, x: (h + x.astype("float8_e5m2"), None), 0.0, np.ones(3))


@pytest.mark.parametrize("dtype", some_emulated(COMPLEXES, ["complex32"]))
def test_predicates_of_every_complex_part(here, dtype):
    patterns = np.arange(2**16, dtype=np.uint32)
    x = np.concatenate([patterns, patterns << 16, patterns << 16 | patterns[::-1]]).view(dtype)
    for name in PREDICATES:
        assert_identical(here.run(getattr(sf, name), x), getattr(np, name)(wide(x)))
    assert here.run(sf.all_finite, x[:1000])
    assert not here.run(sf.all_finite, x[2**16 : 2**17])


@pytest.mark.parametrize("dtype", some_emulated(COMPLEXES, ["complex32"]))
@pytest.mark.parametrize("scan", ["cumsum", "cumprod", "logcumsumexp"])
def test_a_scan_of_complex32(here, scan, dtype):
    z = sample((3, 300), "complex128")
    x = (np.exp(z / 20) if scan == "cumprod" else z).astype(dtype)
    values, final = here.run(getattr(sf, scan), x, 1, initial=1j, return_final=True)
    assert (values.dtype, final.dtype) == (dtype, "complex64")
    terms, actual = np.insert(wide(x), 0, 1j, 1), wide(values)
    if scan == "logcumsumexp":
        terms, actual = np.exp(terms), np.exp(actual)
    expected = (np.cumprod if scan == "cumprod" else np.cumsum)(terms, 1)[:, 1:]
    eps = 2.0 ** (-10 if dtype == "complex32" else -7)
    np.testing.assert_allclose(actual, expected, eps * (6 if scan == "logcumsumexp" else 0.6), 1e-4)
    assert_identical(wide(values[:, -1]), wide(final.astype(dtype)))


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("scan", ["cumsum", "cumprod", "logcumsumexp"])
def test_complex32_and_its_gradient(torch_target, scan):
    x = torch.from_numpy(sample(9, "complex64")).to(torch_target.device, torch.complex32)
    mask = torch.arange(9, device=x.device) != 4

    def gradient(scan, x):
        y = scan(x := x.detach().requires_grad_())
        torch.view_as_real(y).float().sum().backward()
        return [z.detach().to(torch.complex128).cpu() for z in (y, x.grad)]

    def theirs(x):
        identity = {"cumsum": 0, "cumprod": 1, "logcumsumexp": -1000}[scan]
        return getattr(torch, scan)(torch.where(mask, x, identity), 0)

    actual = gradient(lambda x: getattr(sf, scan)(x, where=mask), x)
    torch.testing.assert_close(
        actual, gradient(theirs, x.to(torch.complex128)), rtol=5e-3, atol=5e-3
    )


@pytest.mark.parametrize("dtype", ["float8_e8m0fnu", "float6_e2m3fn"])
def test_dask(dtype):
    da = pytest.importorskip("dask.array")
    x = np.random.default_rng(0).permutation(own_values(dtype))
    lazy = da.from_array(x, 23)
    assert_identical(sf.cummin(lazy).compute(), running("cummin", x)[0])
    assert_identical(sf.isfinite(lazy).compute(), np.isfinite(wide(x)))

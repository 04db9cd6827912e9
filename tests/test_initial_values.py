"""An `initial` that an integer scan cannot hold is never wrapped or truncated."""

import sys
from functools import partial

import dask.array as da
import numpy as np
import pytest
import torch
from reference import assert_identical
from refusals import assert_unwritten, refused

import scanforge as sf

inf, nan = np.inf, np.nan
X = np.array([[5, 2], [-3, 7]], "int32")
LOWEST = np.minimum.accumulate(X, 1)


def reads_values(target):
    return "cuda" not in target.name and "jit" not in target.name


@pytest.mark.parametrize(
    "initial",
    [sys.maxsize, 2**31, 10**5000, inf, np.inf * np.float32(1)],
    ids=["maxsize", "just above", "huge", "inf", "NumPy's inf"],
)
def test_a_number_that_can_never_win_is_the_identity(library_target, initial):
    assert_identical(library_target.run(sf.cummin, X, 1, initial=initial), LOWEST)
    assert_identical(library_target.run(sf.cummax, -X, 1, initial=-initial), -LOWEST)


@pytest.mark.parametrize(("dtype", "initial"), [("uint8", -1), ("uint8", -0.5), ("bool", -inf)])
def test_it_shows_as_the_identity_and_has_no_index(target, dtype, initial):
    options = {"initial": initial, "exclusive": True, "return_indices": True}
    values, indices = target.run(sf.cummax, np.array([0, 1, 0], dtype), **options)
    assert (values.tolist(), indices.tolist()) == ([0, 0, 1], [-1, 0, 1])


@pytest.mark.parametrize(
    ("scan", "dtype", "initial"),
    [
        ("cumprod", "int64", 0.5),
        ("cumsum", "int64", 2**63),
        ("cumsum", "int64", 2.0**63),
        ("cumsum", "int64", inf),
        ("cumsum", "int8", np.int64(128)),
        ("cumsum", "uint64", -1),
        ("cumsum", "bool", 2),
        ("cummax", "int32", 2**31),
        ("cummax", "int32", 2.5),
        ("cummax", "int32", nan),
        ("cummin", "uint8", -1),
        ("cummin", "int32", -inf),
        ("cummin", "bool", 0.5),
        ("cumsum", "int8", [0, 128]),
        pytest.param("cumsum", "int64", 10**5000, id="huge"),
    ],
)
def test_any_other_that_does_not_fit_is_refused(target, scan, dtype, initial):
    out = target.garbage(X.shape, dtype)
    with refused("initial", "dtype", dtype, error=ValueError):
        target.run(partial(getattr(sf, scan), out=out), X, 1, dtype=dtype, initial=initial)
    assert_unwritten(target, out)


@pytest.mark.parametrize("initial", [3.0, np.float32(3), np.uint64(3), [3, 3]], ids=repr)
def test_a_whole_number_of_any_type_fits(library_target, initial):
    assert library_target.run(sf.cummin, X, 1, initial=initial).tolist() == [[3, 2], [-3, -3]]


@pytest.mark.parametrize("initial", [np.array([0.5, 1]), [0.5, 1]], ids=["array", "list"])
def test_an_array_of_a_higher_kind_is_refused(library_target, initial):
    with refused("initial", "dtype", "float64", error=TypeError):
        library_target.run(sf.cumprod, X, 1, initial=initial)
    result = library_target.run(sf.cumprod, X, 1, initial=initial, dtype="float64")
    assert result.tolist() == [[2.5, 5], [-3, -21]]
    with refused("initial", "dtype", "bool", error=TypeError):
        library_target.run(sf.cummax, X > 0, 1, initial=np.array([0, 2]))


def test_an_array_of_wider_integers_is_checked_or_refused(library_target):
    run = partial(library_target.run, sf.cummin, X, 1)
    wide = np.array([sys.maxsize, -4])
    assert run(initial=wide.tolist()).tolist() == [[5, 2], [-4, -4]]
    assert run(initial=np.array([3, -4], "int8")).tolist() == [[3, 2], [-4, -4]]
    if not reads_values(library_target):
        with refused("initial", "int64", "int32", "cast", error=TypeError):
            run(initial=wide)
        return
    assert run(initial=wide).tolist() == [[5, 2], [-4, -4]]
    assert run(initial=np.array([3, -4])).tolist() == [[3, 2], [-4, -4]]
    assert_identical(run(initial=np.array(2**64 - 1, "uint64")), LOWEST)
    with refused("initial", str(-sys.maxsize), error=ValueError):
        run(initial=-wide)


def test_each_segments_initial_value_is_checked():
    options = {"offsets": [0, 2, 2], "return_final": True}
    _, finals = sf.cummin(X[0], initial=np.array([2**40, 2**40]), **options)
    assert finals.tolist() == [2, 2**31 - 1]


def test_a_custom_scan_is_held_to_the_same():
    add = partial(sf.associative_scan, lambda p, q: p + q, X, 1, identity=0)
    with refused("initial", "0.5", error=ValueError):
        add(initial=0.5)
    with refused("identity", "0.5", error=ValueError):
        add(identity=0.5)


def test_in_dask():
    x, wide = da.from_array(X, 1), np.array([sys.maxsize, 2**32])
    for initial in (inf, wide):
        assert_identical(sf.cummin(x, 1, initial=initial).compute(), LOWEST)
    with refused("initial", error=ValueError):
        sf.cummax(x, 1, initial=wide)
    with refused("initial", "Dask", "cast", error=TypeError):
        sf.cummin(x, 1, initial=da.from_array(wide))


def test_in_a_pytorch_graph_or_transform():
    class Lowest(torch.nn.Module):
        def forward(self, x, initial):
            return sf.cummin(x, 1, initial=inf), sf.cummin(x, 1, initial=initial)

    x, wide = torch.tensor(X), torch.tensor([sys.maxsize, 2**32])
    program = torch.export.export(Lowest(), (x, wide)).module()
    assert [y.tolist() for y in program(x, wide)] == [LOWEST.tolist()] * 2
    with refused("initial", error=ValueError):
        program(x, -wide)
    assert torch.vmap(lambda row: sf.cummin(row, initial=wide[0]))(x).tolist() == LOWEST.tolist()
    with refused("initial", "cast"):
        torch.vmap(lambda row, start: sf.cummin(row, initial=start))(x, wide)
    assert sf.cummin(x.to("meta"), 1, initial=wide.to("meta")).dtype == torch.int32


def test_jax_without_wide_types():
    jnp = pytest.importorskip("jax.numpy")
    assert sf.cummin(jnp.asarray(X), 1, initial=[sys.maxsize] * 2).tolist() == LOWEST.tolist()
    with refused("initial", "int32", error=ValueError):
        sf.cumsum(jnp.asarray(X), 1, initial=2**31)

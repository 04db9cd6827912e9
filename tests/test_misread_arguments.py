"""Arguments that mean more than the numbers that NumPy would make of them."""

import contextlib
import operator
from functools import partial

import dask.array as da
import ml_dtypes
import numpy as np
import pytest
import torch
from plain_loop import assert_follows
from refusals import refused
from torch.fx.experimental.proxy_tensor import make_fx

import scanforge as sf


class Metres(np.ndarray):
    unit = "m"


class Modular(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return getattr(ufunc, method)(*map(np.asarray, inputs), **options) % 7


class Tagged(np.ndarray):
    source, unit = "a sensor", None


ONES = np.ones(2)
ROLES = {
    "x": lambda odd: sf.cumsum(odd(ONES)),
    "initial": lambda odd: sf.cumsum(ONES, initial=odd(np.ones(()))),
    "out": lambda odd: sf.cumsum(ONES, out=odd(np.ones(2))),
    "offsets": lambda odd: sf.cumsum(da.ones(2), offsets=odd(np.array([0, 2]))),
    "a": lambda odd: sf.linear_recurrence(odd(ONES), ONES),
    "b": lambda odd: sf.linear_recurrence(0.5, [[odd(ONES)]], -1),
    "xs": lambda odd: sf.associative_scan(
        operator.add, da.from_array(odd(ONES), asarray=False), identity=0
    ),
    "toward": lambda odd: sf.nextafter(ONES, odd(ONES)),
    "arrays": lambda odd: sf.all_finite([ONES, odd(ONES)]),
}


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize("kind", [Metres, Modular, np.ma.MaskedArray])
def test_a_subclass_with_a_meaning_is_refused_by_name(kind, role):
    with refused(role, kind.__name__, error=TypeError):
        ROLES[role](lambda array: array.view(kind))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("kind", [Tagged, np.matrix, np.memmap])
@pytest.mark.parametrize("lazy", [False, True])
def test_other_subclasses_work(kind, lazy):
    x, mask = np.array([[1.0, 2, 4]]).view(kind), np.array([[True, False, True]]).view(kind)
    options = {"where": mask, "initial": np.array([[10.0, 20]]).view(kind), "offsets": [0, 2, 3]}
    given = da.from_array(np.asarray(x), 2) if lazy else x
    values, finals = sf.cumsum(given, 1, return_final=True, **options)
    assert (np.asarray(values).tolist(), np.asarray(finals).tolist()) == (
        [[11, 11, 24]],
        [[11, 24]],
    )
    assert np.asarray(sf.cumsum(given, where=mask)).tolist() == [1, 1, 5]
    assert np.asarray(sf.linear_recurrence(x, given, 1)).tolist() == [[1, 4, 20]]
    assert not np.asarray(sf.ulp_distance(x, given)).any()
    assert sf.cumsum(x, 1, out=x) is x
    assert x.tolist() == [[1, 3, 7]]


def test_a_time_is_no_number():
    with refused("initial", "timedelta64"):
        sf.cumsum([1, 2], initial=np.timedelta64(5, "ns"))
    with refused("timedelta64"):
        sf.nextafter(torch.ones(1), np.timedelta64(5, "ns"))


@pytest.mark.parametrize(
    "values",
    [
        [2**63 + 1, 1],
        [np.uint64(2**60 + 1), 2**60 + 3],
        [np.uint64(2**60 + 1), -1],
        [np.array([2**60 + 1], "uint64"), np.array([2**60 + 3])],
        range(2**63 - 1, 2**63 + 2),
    ],
    ids=["large", "mixed", "mixed signs", "arrays", "range"],
)
def test_large_integers_in_a_list_stay_exact(values):
    numbers = [int(np.ravel(x)[0]) for x in values]
    assert sf.cummax(values).tolist() == [max(numbers[: i + 1]) for i in range(len(numbers))]


@pytest.mark.parametrize("values", [[2**63, -1], [[1], [2**64]], -(2**63) - 1], ids=str)
def test_integers_that_no_type_holds_are_refused(values):
    with refused("x", "int64", "floats", error=ValueError):
        sf.cummax(values)


def test_large_ids_stay_apart(library_target):
    ids = [1, 2**63 + 1, 2**63 + 2, 2**63 + 2]
    assert library_target.run(sf.cumsum, np.ones(4), segments=ids).tolist() == [1, 1, 1, 2]


@pytest.mark.parametrize("ids", [["a", "a"], np.array([b"a", b"b"]), np.zeros(2, "M8[D]"), ONES])
def test_what_is_no_id_gets_the_right_advice(ids):
    for x in (ONES, da.ones(2)):
        with refused("segments", "integer", "adjacent", error=TypeError):
            sf.cumsum(x, segments=ids)


PADDED = {
    "zeros": ([0, 2, 6, 0, 0], [0, 2, 6, 6, 6]),
    "repeats": ([0, 2, 6, 6, 6], [0, 2, 6, 6, 6]),
    "both": ([0, 0, 6, 6, 0], [0, 0, 6, 6, 6]),
}


@pytest.mark.parametrize("padding", PADDED)
@pytest.mark.parametrize("reverse", [False, True])
def test_padded_offsets_that_are_not_checked(library_target, padding, reverse):
    padded, proper = map(np.array, PADDED[padding])
    options = {"initial": np.array([10.0, 20, 30, 40]), "reverse": reverse, "return_final": True}
    if "cuda" not in library_target.name and "jit" not in library_target.name:
        pytest.skip("offsets on the host are checked")
    found = library_target.run(sf.cumsum, np.arange(6.0), offsets=padded, **options)
    assert_follows("cumsum", found, np.arange(6.0), offsets=proper, exactly=True, **options)


def test_padded_offsets_with_padded_data_and_gradients():
    jax = pytest.importorskip("jax")

    @jax.jit
    def totals(x, offsets):
        return sf.cumsum(x, offsets=offsets, return_final=True)[1]

    x, offsets = jax.numpy.ones(6), jax.numpy.array([0, 2, 5, 0, 0])
    assert totals(x, offsets).tolist() == [2, 3, 0, 0]
    assert jax.grad(lambda x: totals(x, offsets) @ x[:4].cumsum())(x).tolist() == [6, 4, 2, 2, 2, 0]


def test_padded_offsets_in_a_pytorch_graph(torch_target):
    def totals(x, offsets):
        return sf.cumsum(x, offsets=offsets, return_final=True)[1]

    x = torch_target.variable(np.ones(6))
    graph = torch.compile(totals, backend="aot_eager", fullgraph=True)
    result = graph(x, torch_target.array(np.array([0, 2, 6, 0, 0])))
    assert result.tolist() == [2, 4, 0, 0]
    assert torch.autograd.grad(result[1], x)[0].tolist() == [0, 0, 1, 1, 1, 1]


@contextlib.contextmanager
def flushing():
    if not torch.set_flush_denormal(True):
        pytest.skip("this processor cannot flush subnormals")
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.parametrize(
    ("dtype", "number", "steps"),
    [
        ("float32", 1e-45, 1),
        ("float32", 2.5 * 2.0**-149, 2),
        ("float32", 2.0**-126 * (1 - 2.0**-30), 2**23),
        ("float32", np.float32(3 * 2.0**-149), 3),
        ("bfloat16", 3 * 2.0**-133, 3),
        ("bfloat16", ml_dtypes.bfloat16(3 * 2.0**-133), 3),
        ("float64", 5e-324, 1),
    ],
    ids=str,
)
def test_a_subnormal_number_is_kept_while_the_thread_flushes(library_target, dtype, number, steps):
    zero = np.zeros(1, dtype)
    with flushing():
        distance = library_target.run(sf.ulp_distance, zero, number)
        stepped = library_target.run(sf.nextafter, zero, number)
        highest = library_target.run(sf.cummax, zero, initial=number)
    bits = f"u{zero.itemsize}"
    assert (distance[0], stepped.view(bits)[0], highest.view(bits)[0]) == (steps, 1, steps)


@pytest.mark.parametrize("library", ["torch", "paddle", "jax.numpy"])
def test_it_is_kept_where_lists_and_sums_have_32_bits(library):
    zero = pytest.importorskip(library).zeros([1])
    with flushing():
        results = sf.nextafter(zero, [-1e-45]), sf.cumsum(zero, initial=-1e-45)
    assert [np.asarray(y).view("u4")[0] for y in results] == [0x80000001] * 2


@pytest.mark.parametrize("rank", [33, 64])
def test_as_many_dimensions_as_numpy_allows(rank):
    x = np.array([1.0, 2.0]).reshape((2,) + (1,) * (rank - 1))
    line = partial(np.reshape, shape=-1)
    assert line(sf.isnan(x)).tolist() == [False, False]
    assert sf.all_finite([x, x])
    assert line(sf.ulp_distance(sf.nextafter(x, np.array([9.0]), out=x.copy()), x)).tolist() == [
        1,
        1,
    ]
    assert line(sf.linear_recurrence(np.array([3.0]), x, 0, where=x > 0)).tolist() == [1, 5]
    assert line(sf.cumsum(x, where=x[:1] > 0, segments=x.astype(int))).tolist() == [1, 2]
    _, finals = sf.cumsum(x, 0, offsets=[0, 1, 2], initial=x, return_final=True)
    assert line(finals).tolist() == [2, 4]
    assert line(sf.associative_scan(operator.add, x, 0, identity=0)).tolist() == [1, 3]


def test_a_lazily_negated_input_reaches_a_graphs_operator_as_it_is():
    """Inductor loses the sign if the graph copies such a tensor first."""
    x = torch.tensor([1j, 2j, 3j]).conj().imag
    graph = make_fx(lambda x: sf.cumsum(x, 0))(x)
    calls = [node.target for node in graph.graph.nodes if node.op == "call_function"]
    assert calls == [torch.ops.scanforge.scan.default, operator.getitem]
    assert graph(x).tolist() == [-1, -3, -6]


@pytest.mark.slow
def test_a_lazily_negated_input_under_inductor():
    z = torch.tensor([1j, 2j, 3j], requires_grad=True)
    y = torch.compile(lambda x: sf.cumprod(x, 0), fullgraph=True)(z.conj().imag)
    assert y.tolist() == [-1, 2, -6]
    assert torch.autograd.grad(y[-1], z)[0].tolist() == [-6j, -3j, -2j]

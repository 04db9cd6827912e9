"""`sf.scan` takes data as users hold it, and names what is wrong with a call."""

import numpy as np
import pytest
import torch
from refusals import refused
from stepping import M, assert_trees, check, leaky, loop, normal

import scanforge as sf

X = normal(3, 6, 2)
MASK = np.ones((3, 6), bool)


def total(h, x):
    return h + x, h + x


REFUSALS = {
    "step function": lambda: sf.scan(None, 0.0, X),
    "pair y": lambda: sf.scan(lambda h, x: h + x, 0.0, X),
    "pair 3": lambda: sf.scan(lambda h, x: (h, x, x), 0.0, X),
    "initial tuple 2": lambda: sf.scan(lambda h, x: h, (0.0, 0.0), X),
    "initial['a'] list 3": lambda: sf.scan(lambda h, x: ({"a": [x] * 3}, x), {"a": [0, 0]}, X),
    "initial keys": lambda: sf.scan(lambda h, x: ({"b": x}, x), {"a": 0}, X),
    "initial None": lambda: sf.scan(lambda h, x: (None, x), 0, X),
    "initial (2,) (4,)": lambda: sf.scan(lambda h, x: (M.concatenate([h, h]), x), X[0, 0], X),
    "initial dimension": lambda: sf.scan(lambda h, x: (h[None], x), 0.0, X),
    "initial int64 float64": lambda: sf.scan(total, np.zeros(2, int), X),
    "initial float64 complex128": lambda: sf.scan(total, np.zeros(2), X * 1j),
    "initial 300 int8": lambda: sf.scan(total, 300, X.astype("i1")),
    "initial -1 uint8": lambda: sf.scan(total, -1, np.ones(3, "u1")),
    "initial[1] str": lambda: sf.scan(total, (0, "0"), X),
    "initial masked": lambda: sf.scan(total, np.ma.zeros(2), X),
    "xs['b'] float8_e5m2": lambda: sf.scan(total, 0, {"b": torch.ones(2).to(torch.float8_e5m2)}),
    "xs generator": lambda: sf.scan(total, 0, (x for x in X)),
    "xs[0] xs[1] 3 6": lambda: sf.scan(total, 0, (X, X[0])),
    "xs[1] axis 1": lambda: sf.scan(total, 0, (X, X[0, 0]), 1),
    "xs[1] axis 0": lambda: sf.scan(total, 0, (X, 1.0)),
    "xs[1] PyTorch NumPy": lambda: sf.scan(total, 0, (X, torch.ones(3))),
    "y['a'] axis 2": lambda: sf.scan(lambda h, x: (h, {"a": x.sum()}), 0, X, 2),
    "length": lambda: sf.scan(total, 0.0),
    "length 4 3": lambda: sf.scan(total, 0.0, X, length=4),
    "length -1": lambda: sf.scan(total, 0.0, length=-1),
    "length float": lambda: sf.scan(total, 0.0, X, length=3.0),
    "axis integer": lambda: sf.scan(total, 0.0, X, None),
    "axis dim": lambda: sf.scan(total, 0.0, X, 1, dim=2),
    "reverse": lambda: sf.scan(total, 0.0, X, reverse=1),
    "where bool": lambda: sf.scan(total, 0.0, X, 1, where=MASK * 1),
    "where (3,) (6,)": lambda: sf.scan(total, 0.0, X, 1, where=MASK[:, 0]),
    "where (3, 6, 1)": lambda: sf.scan(total, 0.0, X, 1, where=MASK[..., None]),
    "where (2, 6)": lambda: sf.scan(total, 0.0, X, 1, where=MASK[:2]),
    "where segments 3 2": lambda: sf.scan(total, 0, X[:1], 1, where=MASK, segments=MASK[:2] * 1),
    "where 3 4": lambda: sf.scan(lambda h, _: (h, h), np.ones(4), None, 1, length=6, where=MASK),
    "segments integer": lambda: sf.scan(total, 0.0, X, 1, segments=MASK),
    "segments offsets": lambda: sf.scan(total, 0.0, X, segments=[0, 0, 1], offsets=[0, 3]),
    "offsets 0 3": lambda: sf.scan(total, 0.0, X, offsets=[0, 2]),
    "offsets decrease": lambda: sf.scan(total, 0.0, X, offsets=[0, 2, 1, 3]),
    "offsets 1-D": lambda: sf.scan(total, 0.0, X, offsets=3),
    "initial segments 2": lambda: sf.scan(total, X[0], X, offsets=[0, 1, 3]),
    "initial offsets dimensions": lambda: sf.scan(total, X[0, 0], X, offsets=[0, 1, 3]),
    "outside meta cpu": lambda: sf.scan(
        lambda h, x: (h + x * torch.ones(2, device="meta"), None), 0.0, torch.ones(3, 2)
    ),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_a_wrong_call_names_its_cause(words):
    for _ in range(2):
        with refused(*words.split()):
            REFUSALS[words]()


@pytest.mark.parametrize("use", [lambda h: h @ X[0, :2], lambda h: h[0], lambda h: h.sum(-1)])
def test_a_number_that_needs_dimensions_is_pointed_out(use):
    with pytest.raises((TypeError, ValueError), match=r"gets initial\['h'\] as it is"):
        sf.scan(lambda state, x: ({"h": use(state["h"]) + x}, None), {"h": 0.0}, X)


def test_a_list_that_holds_itself():
    xs = []
    xs.append([xs])
    with refused("xs", "rectangular"):
        sf.scan(total, 0, xs)


def test_a_warm_call_checks_numbers_and_offsets_again():
    x = np.ones(3, "i1")
    for _ in range(3):
        assert sf.scan(total, 100, x, offsets=[0, 1, 3])[0].tolist() == [101, 102]
    with refused("initial", "300"):
        sf.scan(total, 300, x, offsets=[0, 1, 3])
    with refused("offsets", "decrease"):
        sf.scan(total, 100, x, offsets=[0, 4, 3])


def test_the_step_s_own_error_comes_through():
    def step(h, x):
        return h + table["rate"] * x, None

    table = {"rate": 2}
    sf.scan(step, 0.0, X)
    table.clear()
    with pytest.raises(KeyError, match="rate"):
        sf.scan(step, 0.0, X)


LAYOUTS = {
    "transposed": lambda x: x.T.copy().T,
    "gaps": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "backwards": lambda x: np.flip(np.flip(x).copy()),
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_result_of_a_clean_array(layout):
    def run(scan, laid):
        weights, ids = laid(normal(2, 2)), laid(np.cumsum(X[..., 0] > 0, 1))
        initial, x, mask = laid(X[:, 0]), laid(X), laid(X[..., 1] > -1)
        return scan(lambda h, x: leaky(h @ weights, x), initial, x, 1, where=mask, segments=ids)

    clean = run(sf.scan, lambda x: np.array(LAYOUTS[layout](x), x.dtype, order="C"))
    assert_trees(run(sf.scan, LAYOUTS[layout]), clean, 0)
    assert_trees(run(loop, LAYOUTS[layout]), clean)


def test_lists_of_numbers_in_xs_are_arrays():
    assert sf.scan(total, 0, [1, 2, 3], where=[True, False, True])[1].tolist() == [1, 0, 4]
    assert sf.scan(total, 0, range(4), segments=[0, 0, 1, 1])[1].tolist() == [0, 1, 2, 5]
    assert sf.scan(total, 0, [[1, 2], [3, 4]], 1)[0].tolist() == [3, 7]
    assert sf.scan(total, 0, [(1, 2), (3, 4)], 1)[0].tolist() == [3, 7]
    assert sf.scan(lambda h, x: (h + x[0] * x[1], None), 0, ([1, 2], [3, 4]))[0] == 11
    assert_trees(sf.scan(total, 1.5, []), (np.array(1.5), np.zeros(0)), 0)


def test_lists_and_numpy_s_constants_join_another_library(library_target):
    def run(x):
        return sf.scan(lambda h, x: (h + x[0] * x[1] * weights, None), 0.0, (x, [1, 0, 2]))[0]

    weights = np.array([1, 10], "f8" if "jax" in library_target.name else ">f8")  # JAX refuses it
    assert library_target.run(run, np.ones((3, 2))).tolist() == [3, 30]


def test_without_an_array_among_the_arguments_the_step_says_the_library(library_target):
    def run(rate):
        return sf.scan(lambda h, _: (rate * h, None), 1.0, length=3)[0]

    assert library_target.run(run, np.array([2.0, 3.0])).tolist() == [8, 27]


def test_a_0d_tensor_on_the_host_serves_any_device(torch_target):
    check(torch_target, lambda h, x: (h + x * 0.5, None), 0.0, X)
    final, _ = sf.scan(lambda h, x: (h + torch.tensor(0.5), None), 0.0, torch_target.array(X))
    assert torch_target.numpy(final) == 1.5
    final, _ = sf.scan(
        lambda h, x: (h + x * torch.tensor(0.5), None), 0.0, torch.ones(3, 2).to("meta")
    )
    assert (final.shape, final.is_meta) == ((2,), True)


def test_jax_s_weak_arrays_are_numbers():
    jax = pytest.importorskip("jax")
    final, ys = jax.jit(lambda h, x: sf.scan(total, h, x))(0, jax.numpy.ones(3, "bfloat16"))
    assert (final.dtype, ys.dtype, final) == ("float32", "bfloat16", 3)


def test_pandas():
    pandas = pytest.importorskip("pandas")
    column = pandas.Series([2**53 + 1, None, 2], dtype="Int64", index=[7, 8, 9])
    assert sf.scan(total, 0, column, where=column.notna())[0] == 2**53 + 3
    for options in ({}, {"where": [True, True, False]}):
        with refused("xs", "missing", "where"):
            sf.scan(total, 0, column, **options)
    with refused("where", "index"):
        sf.scan(total, 0, column, where=column.notna()[::-1])
    frame = pandas.DataFrame(X[0], columns=["a", "b"])
    got = sf.scan(leaky, frame.mean(), frame, where=frame["a"] > 0)
    assert_trees(got, loop(leaky, X[0].mean(0), X[0], where=X[0, :, 0] > 0))
    with refused("initial", "columns"):
        sf.scan(leaky, frame.mean()[::-1], frame)


def test_python_s_own_arithmetic_on_counters():
    x = np.zeros(4)
    with pytest.raises(TypeError, match=r"2\.0 \*\* n"):
        sf.scan(lambda t, x: (t + 1, x + 2**-t), 0, x)
    assert sf.scan(lambda t, x: (t + 1, x + 2.0**-t), 0, x)[1].tolist() == [1, 0.5, 0.25, 0.125]
    assert sf.scan(lambda on, x: (on, x + (on + on)), True, x)[1].tolist() == [2] * 4

"""`sf.scan` gives what the loop gives: its structures, shapes, types and options."""

import collections
import dataclasses

import ml_dtypes
import numpy as np
import pytest
from stepping import (
    BATCH,
    CHANNELS,
    LENGTH,
    M,
    assert_trees,
    check,
    leaky,
    leaves,
    limits,
    loop,
    mapped,
    normal,
    scanned,
    selective,
    selective_operands,
)
from targets import torch

import scanforge as sf

X = normal(BATCH, LENGTH, CHANNELS)
SEGMENTS = 8
Moments = collections.namedtuple("Moments", "count total")


def test_arithmetic_has_the_bits_of_the_loop(library_target):
    check(library_target, leaky, np.float32(0.5), X.astype("f4"), 1, tolerance=0)


@pytest.mark.parametrize("names", ["", "where segments reverse", "where1 offsets"])
def test_a_layer_with_core_dimensions(library_target, names):
    xs, a = selective_operands()
    initial = normal(BATCH, SEGMENTS, CHANNELS, 4) if "offsets" in names else normal(CHANNELS, 1)
    check(library_target, selective, initial, xs, 1, outside=(a,), **limits(names))


def test_nested_arguments_keep_their_structure(library_target):
    def step(state, x):
        (count, total), peak = state["moments"], state["peak"][0]
        moments = Moments(count + 1, total + x["value"] * x["weight"][:, None])
        peak = M.maximum(peak, x["value"])
        y = {"mean": moments.total / moments.count, "rest": (None, [peak])}
        return {"moments": moments, "peak": [peak], "unused": None}, y

    initial = {"moments": Moments(0, 0.0), "peak": [np.full(CHANNELS, -np.inf)], "unused": None}
    check(library_target, step, initial, {"value": X, "weight": X[..., 0] + 3}, 1)


def test_no_xs_and_no_y(library_target):
    def step(h, x, rate):
        assert x is None
        return rate * h * (1 - h), None

    rates = np.linspace(2.5, 3.9, CHANNELS)
    check(library_target, step, 0.25, outside=(rates,), length=LENGTH, tolerance=0)


def test_numbers_alone_give_numpy_arrays():
    final, ys = sf.scan(lambda h, _: ((h[1], h[0] + h[1]), h[0]), (0, 1), length=90)
    assert (ys[:6].tolist(), ys.dtype) == ([0, 1, 1, 2, 3, 5], np.int64)
    assert final == (2880067194370816120, 4660046610375530309)


def test_a_state_may_come_back_as_a_list_or_with_its_keys_in_another_order():
    def step(h, x):
        return {"b": [h["b"][1], x], "a": h["a"] + h["b"][0]}, None

    final, _ = sf.scan(step, {"a": 0, "b": (0, 0)}, np.arange(6))
    assert final == {"a": 6, "b": (4, 5)}


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_a_library_s_own_pytrees(library):
    @dataclasses.dataclass
    class Pair:
        low: object
        high: object

    if library == "jax":
        pytest.importorskip("jax").tree_util.register_dataclass(Pair)
    else:
        pytest.importorskip("torch.utils._pytree").register_dataclass(Pair)

    def step(h, x):
        h = Pair(M.minimum(h.low, x.low), M.maximum(h.high, x.high))
        return h, h

    final, ys = sf.scan(step, Pair(np.inf, -np.inf), Pair(X[0], X[1]))
    assert_trees((final.low, ys.high), (X[0].min(0), np.maximum.accumulate(X[1])), 0)


@pytest.mark.parametrize("axis", [0, 2, -1, -2])
def test_each_leaf_has_the_axis_in_its_own_place(kernel_target, axis):
    def step(h, x):
        h = leaky(h, x[0] * x[1][None] if axis < 0 else x[0] * x[1][..., None])[0]
        return h, (h, h[None] if axis < 0 else h[..., None])

    shapes = ((2, 3, 4), (3, 4) if axis < 0 else (2, 3))
    xs = tuple(np.moveaxis(normal(9, *shape), 0, axis) for shape in shapes)
    got = check(kernel_target, step, 0.0, xs, axis, tolerance=0)
    assert_trees(scanned(kernel_target, step, 0.0, xs, dim=axis), got, 0)


@pytest.mark.parametrize(
    "names",
    [
        "reverse",
        "where",
        "where1 reverse",
        "segments",
        "segments1 reverse",
        "where segments1",
        "offsets",
        "where offsets reverse",
    ],
)
@pytest.mark.parametrize("initial", ["number", "array"])
def test_options(kernel_target, names, initial):
    shape = (BATCH, SEGMENTS, 1) if "offsets" in names else (BATCH, CHANNELS)
    initial = 0.5 if initial == "number" else normal(*shape)
    check(kernel_target, leaky, initial, X, 1, tolerance=0, **limits(names))


def test_nothing_crosses_a_boundary_or_leaves_a_skipped_position(target):
    x = np.array([1, np.nan, 2, np.inf, 3, 4])
    options = {"where": ~np.isnan(x), "segments": np.array([0, 0, 0, 0, 7, 7])}
    final, ys = scanned(target, lambda h, x: (h + x, h + x), 10.0, x, **options)
    assert (final, ys.tolist()) == (17, [11, 0, 13, np.inf, 13, 17])


def test_a_boundary_at_a_skipped_position_restarts(target):
    options = {"where": np.array([True, False, True]), "segments": np.array([0, 1, 1])}
    assert scanned(target, lambda h, x: (h + x, None), 0, np.array([1, 2, 4]), **options)[0] == 4


def test_a_state_without_the_batch_gets_it_from_the_mask(kernel_target):
    """Here BATCH is also the number of channels, so that broadcasting would mix the two up."""

    def step(h, x, rate):
        count, total, power = h[0] + 1, h[1] + x, h[2] * rate
        return (count, total, power), total / count * power

    x, rate, mask = X[..., :BATCH], normal(BATCH), limits("where")["where"]
    final, ys = scanned(kernel_target, step, (0, 0.0, 1.0), x, 1, outside=(rate,), where=mask)
    for row in range(BATCH):
        wanted = loop(lambda h, x: step(h, x, rate), (0, 0.0, 1.0), x[row], where=mask[row])
        assert_trees(mapped(lambda x, row=row: x[row], (final, ys)), wanted)


@pytest.mark.parametrize("batch", [1, BATCH])
def test_a_counter_has_the_mask_s_batch_of_any_size(kernel_target, batch):
    mask = limits("where")["where"][:batch]
    got = scanned(kernel_target, lambda n, _: (n + 1, n + 1), 0, X[:batch], 1, where=mask)
    assert_trees(got, (mask.sum(1), mask.cumsum(1) * mask), 0)


def test_more_segments_than_two_bytes_count(kernel_target):
    x = np.arange(70_000)
    final, _ = scanned(kernel_target, lambda h, x: (h + x, None), x, x, offsets=np.arange(70_001))
    assert_trees(final, 2 * x, 0)


@pytest.mark.parametrize("name", ["where", "segments"])
def test_a_result_that_repeats_along_the_batch_gets_no_second_one(name):
    def step(h, x):
        return h + x, (np.ones_like(x), np.zeros_like(x) + 1, np.ones_like(x) * X[0, 0])

    options = limits(name)
    assert_trees(sf.scan(step, 0.0, X, 1, **options), loop(step, 0 * X[:, 0], X, 1, **options))


def test_the_mask_finds_the_batch_behind_a_stacked_dimension(kernel_target):
    def step(h, x):
        return M.stack([h[1], h[0] + x]), h[0]

    x, mask = X[:2, :, 0], limits("where")["where"][:2]
    final, ys = scanned(kernel_target, step, np.zeros((2, 1)), x, 1, where=mask)
    for row in range(2):
        assert_trees((final[:, row], ys[row]), loop(step, np.zeros(2), x[row], where=mask[row]))


def test_a_state_that_never_meets_xs_shares_the_mask_s_batch(kernel_target):
    def step(h, x):
        return (h[0] + 1, h[1] + x), None

    check(kernel_target, step, (np.arange(BATCH), 0.0), X, 1, **limits("where segments"))


@pytest.mark.parametrize(
    "where", [False, np.array([[True], [False], [True]])], ids=["none", "rows"]
)
def test_a_mask_that_is_the_same_all_along(kernel_target, where):
    got = scanned(kernel_target, leaky, normal(BATCH, CHANNELS), X, 1, where=where)
    where = np.broadcast_to(where, X.shape[:2])
    assert_trees(got, loop(leaky, normal(BATCH, CHANNELS), X, 1, where=where), 0)


@pytest.mark.parametrize("names", ["", "where segments", "offsets reverse"])
@pytest.mark.parametrize("shape", [(3, 0, 5), (0, 4, 5), (3, 4, 0), (1, 1, 1)], ids=str)
def test_empty_arrays(library_target, shape, names):
    batch, length, channels = shape
    options, initial = limits(names, length, (batch,)), normal(batch, channels)
    if "offsets" in names:
        initial = normal(batch, SEGMENTS, channels)
    got = scanned(library_target, leaky, initial, normal(*shape), 1, **options)
    wanted = (
        loop(leaky, initial, normal(*shape), 1, **options) if length else (initial, np.ones(shape))
    )
    assert_trees(got, wanted, 0)


@pytest.mark.parametrize("order", [0, 1, 3])
def test_a_shift_register_of_any_length(kernel_target, order):
    def step(past, x, a):
        y = x - (a * past).sum(-1)
        return M.concatenate([y[..., None], past], -1)[..., :order], y

    check(kernel_target, step, np.zeros((BATCH, order)), X[..., 0], 1, outside=(normal(order) / 4,))


def test_offsets_that_cannot_be_read_may_be_padded():
    jax = pytest.importorskip("jax")

    @jax.jit
    def totals(initial, x, offsets):
        return sf.scan(lambda h, x: (h + x, None), initial, x, offsets=offsets)[0]

    assert totals(np.arange(4.0), np.ones(6), np.array([0, 2, 6, 0, 0])).tolist() == [2, 5, 2, 3]


def test_a_stream_in_pieces_has_the_bits_of_the_whole(target):
    x = X.astype("f4")
    state, first = scanned(target, leaky, 0.0, x[:, :20], 1)
    state, second = scanned(target, leaky, state, x[:, 20:], 1)
    assert_trees((state, np.concatenate([first, second], 1)), scanned(target, leaky, 0.0, x, 1), 0)


@pytest.mark.parametrize(
    ("initial", "x", "final", "y"),
    [
        (0, "float32", "float32", "float32"),
        (0.0, "float16", "float32", "float16"),
        (0.0, "bfloat16", "float32", "bfloat16"),
        (0, "int8", "int8", "int8"),
        (False, "bool", "bool", "bool"),
        (0.0, "complex64", "complex64", "complex64"),
        ("bfloat16", "float32", "bfloat16", "float32"),
        ("float32", "bfloat16", "float32", "float32"),
        ("float32", "float64", "float32", "float64"),
        ("float32", "int8", "float32", "float32"),
    ],
)
def test_the_types_of_final_and_ys(target, initial, x, final, y):
    initial = np.zeros(2, initial) if isinstance(initial, str) else initial
    got = scanned(target, lambda h, x: (h + x, h + x), initial, np.ones((3, 2), x))
    assert_trees(got, (np.full(2, 3).astype(final), np.array([[1, 1], [2, 2], [3, 3]], y)), 0)


def test_16_bit_floats_are_carried_in_float32_and_rounded_once(target):
    x = np.ones(1000, ml_dtypes.bfloat16)
    final, ys = scanned(target, lambda h, x: (h + x, h + x), np.zeros((), x.dtype), x)
    assert_trees((final, ys), (np.array(1000, x.dtype), np.arange(1, 1001).astype(x.dtype)), 0)


def test_a_python_number_that_stays_one_widens_nothing(target):
    x = X[0].astype("f4")
    final, ys = scanned(target, lambda p, x: (p * 0.9, p * x), 1.0, x)
    assert_trees(ys, loop(lambda p, x: (p * 0.9, p * x), 1.0, x)[1], 0)
    assert final == pytest.approx(0.9**LENGTH)


def test_a_step_may_narrow_the_state_without_rounding_initial(kernel_target):
    initial, x = normal(CHANNELS), X[0].astype("f4")
    final, ys = scanned(kernel_target, lambda h, x: (x, h), initial, x)
    assert_trees((final, ys), (x[-1].astype("f8"), np.concatenate([initial[None], x[:-1]])), 0)


def test_results_that_are_constants_or_inputs(target):
    def step(h, x, a):
        return h, (x, a, 7, 0 * x)

    check(target, step, normal(2), X[0], outside=(normal(4),))
    assert scanned(target, lambda h, x: (None, x * x), None, np.arange(3))[1].tolist() == [0, 1, 4]


def test_gradients_reach_all_arrays_under_all_options(torch_target):
    xs, a = selective_operands()
    for names in ("where segments reverse", "where1 offsets"):
        initial = normal(1, SEGMENTS, CHANNELS, 4) if "offsets" in names else normal(CHANNELS, 4)
        options = mapped(lambda x: x if x is True else torch_target.array(x), limits(names))

        def gradients(scan, initial=initial, options=options, **extra):
            given = mapped(torch_target.variable, (initial, xs, a))
            results = scan(
                lambda h, x: selective(h, x, given[2]), *given[:2], 1, **options, **extra
            )
            loss = sum(torch.sin(result).sum() for result in results)
            return mapped(torch_target.numpy, torch.autograd.grad(loss, leaves(given)))

        assert_trees(gradients(sf.scan), gradients(loop, xp=torch), 1e-10)


def test_a_skipped_nan_has_a_gradient_of_0_and_spoils_no_other(torch_target):
    x, weight = (
        torch_target.variable(np.array([2, np.nan, 3])),
        torch_target.variable(np.array(5.0)),
    )
    final, ys = sf.scan(lambda h, x: (h * x * weight, h * x), 1.0, x, where=~x.isnan())
    (final + ys.sum()).backward()
    # final = 2 * 3 * w^2, and ys = [2, 0, 2 * 3 * w]
    assert (x.grad.tolist(), weight.grad.item()) == ([91, 0, 60], 66)


@pytest.mark.parametrize("module", [np, M])
def test_a_function_of_a_python_number_has_numpys_type(module):
    def best_run(h, x):
        h = module.maximum(h, 0) + x
        return h, h

    assert sf.scan(best_run, 0, np.full(3, 100, "int8"))[1].tolist() == [100, 200, 300]
    final, _ = sf.scan(lambda h, x: (module.tanh(h) + x, None), 0.0, np.ones(3, "float32"))
    assert final.dtype == (module.tanh(0.0) + np.float32(1)).dtype


def test_integers_do_not_wrap_on_the_way_to_a_float():
    def step(h, x):
        return h, (x.mean(), np.fabs(x), x.mean(dtype="int64"))

    x = np.array([[2**62, 2**62, 2**62, -(2**63)], [1, 2, 3, 5]])
    assert_trees(sf.scan(step, 0, x)[1], (x.mean(1), np.fabs(x), x.mean(1, "int64")))
    assert sf.scan(step, 0, x[:1, :3])[1][0] == 2.0**62


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_from_outside_is_refused():
    turn = np.matrix([[0, 1], [1, 0]])
    with pytest.raises(TypeError, match=r"numpy\.matrix"):
        sf.scan(lambda h, _: (h * turn, None), np.eye(2), length=1)


@pytest.mark.cpu_only
def test_a_float_initial_does_not_round_the_integers_that_follow_it(target):
    times = target.array(2**60 + np.arange(3))
    with pytest.raises(TypeError, match=r"returns int64 for initial.* make initial an integer"):
        sf.scan(lambda last, time: (time, time - last), 0.0, times)
    assert sf.scan(lambda last, time: (time, time - last), 0, times)[1].tolist() == [2**60, 1, 1]
    assert sf.scan(lambda h, time: ((time > 0) * 2, h), 0.5, times)[1].tolist() == [0.5, 2, 2]


@pytest.mark.parametrize("own, added", [("int8", "int64"), ("uint32", "int32"), ("int32", "int64")])
def test_final_does_not_wrap_to_the_type_of_initial(own, added):
    def step(h, x):
        return h + x, None

    x = np.full(3, -(2**31), added)
    with pytest.raises(TypeError, match=f"initial has dtype {own}.* cast initial to int64"):
        sf.scan(step, np.zeros((), own), x)
    assert sf.scan(step, np.zeros((), "int64"), x)[0] == -3 * 2**31

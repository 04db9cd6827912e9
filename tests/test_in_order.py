"""A `combine` that is not associative is recognised, and gives what the plain loop gives."""

import itertools

import dask.array as da
import numpy as np
import pytest
import torch
from combines import ASSOCIATIVE, NOT_ASSOCIATIVE, run, runs_in_order
from plain_loop import Walk
from reference import assert_identical, sample
from targets import COLUMNS, LENGTH, ROWS, cpu_only, describe, emulated

import scanforge as sf


@pytest.mark.parametrize("name", ASSOCIATIVE)
def test_an_associative_operator_stays_parallel(name):
    assert not runs_in_order(*ASSOCIATIVE[name])


@pytest.mark.parametrize("name", NOT_ASSOCIATIVE)
def test_any_other_runs_in_order(name):
    assert runs_in_order(*NOT_ASSOCIATIVE[name])


def test_the_verdict_follows_the_constants():
    def decay(gate):
        return runs_in_order(lambda h, x: gate * h + x, "float64")

    def cap(top):
        return runs_in_order(lambda h, x: sf.math.minimum(h + x, top), "float64")

    assert [decay(1.0), decay(0.5), decay(1.0)] == [False, True, False]
    assert [cap(np.inf), cap(5.0), cap(np.inf)] == [False, True, False]


def queue(h, x):
    return sf.math.maximum(h + x, 0)


def count_run(h, x):
    return sf.math.where(x == 0, 0.0, h + x)


def test_a_clamp_and_a_reset_in_every_library(library_target):
    drained = run(library_target, queue, np.r_[100, -np.ones(99)].astype("f"), identity=0)
    assert drained.tolist() == list(range(100, 0, -1))
    counted = run(library_target, count_run, (np.arange(64) % 4 != 0).astype("f"), identity=0)
    assert counted.tolist() == [0, 1, 2, 3] * 16


@pytest.mark.parametrize("dtype", [emulated("float32"), "float64", cpu_only("complex64")])
def test_floats_round_as_in_the_loop(kernel_target, dtype):
    def step(h, x):
        return 0.75 * h * x.real + x

    x = sample(20_011, dtype) / 4
    expected = np.array(list(itertools.accumulate(x, step)))
    assert_identical(run(kernel_target, step, x, identity=0), expected)


def mix(earlier, later):
    """On wrapping integers, where any other grouping or order shows."""
    return earlier[0] * 31 + later[0] ^ earlier[1], earlier[1] * 5 - later[1]


def words(shape, seed=0):
    a, b = np.random.default_rng(seed).integers(0, 2**32, (2, *shape), np.uint32)
    return np.asarray(a), b.astype(np.uint16)


def check(scan, xs, axis, initial=None, exclusive=False, include_initial=False, **course):
    """`scan` takes the arguments of `associative_scan`, and has NumPy arrays in and out."""
    has_final, identity = "segments" not in course, (7, 9)
    shown = {"initial": initial, "exclusive": exclusive, "include_initial": include_initial}
    result = scan(mix, xs, axis, identity=identity, return_final=has_final, **shown, **course)

    def step(earlier, later):
        """The last part says whether the state has begun: the identity is never combined."""
        pairs = zip(mix(earlier, later), later, strict=False)
        return *(np.where(earlier[2], *pair) for pair in pairs), later[2]

    walk = Walk(np.broadcast_shapes(*(x.shape for x in xs)), axis, **course)
    parts = zip([*(initial or identity), bool(initial)], [*xs, np.True_], strict=True)
    terms = [
        np.concatenate([walk.ends(np.asarray(s, x.dtype)), walk.elements(x)]) for s, x in parts
    ]
    states = walk.running(step, *terms, in_order=True)[:2]
    rows = walk.before if exclusive else walk.after
    rows = np.r_[walk.before, 2 * walk.length] if include_initial else rows
    values, finals = result if has_final else (result, ())
    for value, state in zip(values, states, strict=True):
        assert_identical(value, walk.restored(state[rows]))
    for final, state in zip(finals, states, strict=has_final):
        assert_identical(walk.ends(final), state[walk.finals])


def on(target):
    return lambda *args, **options: run(target, *args, **options)


def option_sets(shape, axis):
    kept, lines = sample(shape) > 0, tuple(np.delete(shape, axis))
    offsets = np.array([0, 0, 1, 20, 20, LENGTH])
    per_segment = (*shape[:axis], 5, *shape[axis + 1 :])
    return {
        "plain": {},
        "initial": {"include_initial": True, "reverse": True, "initial": words(lines, 1)},
        "where": {"where": kept, "exclusive": True},
        "segments": {"segments": np.arange(LENGTH) // 5, "where": kept, "initial": (3, 4)},
        "ids": {"segments": np.cumsum(kept, axis), "exclusive": True, "reverse": True},
        "offsets": {"offsets": offsets, "initial": words(per_segment, 1), "reverse": True},
    }


OPTIONS = list(option_sets(ROWS, 1))


@pytest.mark.parametrize(("shape", "axis"), [(ROWS, 1), (COLUMNS, 0)], ids=describe)
@pytest.mark.parametrize("name", [*map(emulated, OPTIONS[1::4]), *OPTIONS[::2], OPTIONS[3]])
def test_options_mean_what_they_do_in_the_plain_loop(target, shape, axis, name):
    check(on(target), words(shape), axis, **option_sets(shape, axis)[name])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1,), 0),
        ((0, 5), 0),
        ((701, 3), 0),
        ((333, 1031), 1),
        ((20_001, 3), 1),
        ((67, 9001), 0),
        ((3, 130, 41), 1),
        ((50, 130, 2), 1),
    ],
    ids=describe,
)
def test_every_shape_with_several_threads(kernel_target, set_threads, shape, axis, reverse):
    set_threads(3)
    check(on(kernel_target), words(shape), axis, reverse=reverse)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "view",
    [
        lambda a, b: (a[::-1, ::2], b[:, ::-2]),
        lambda a, b: (np.asfortranarray(a), b),
        lambda a, b: (a[:, :1], b),
        lambda a, b: (a, b[0]),
    ],
    ids=["strided", "mixed orders", "a column", "a row"],
)
@pytest.mark.parametrize("axis", [0, 1])
def test_every_layout(kernel_target, view, axis):
    check(on(kernel_target), view(*words((70, 90))), axis)


@pytest.mark.parametrize("axis", [0, 1])
def test_out_may_be_the_inputs(target, axis):
    xs = tuple(target.array(x, writable=True) for x in words((70, 90)))

    def in_place(combine, _, axis, **options):
        _, finals = sf.associative_scan(combine, xs, axis, out=xs, **options)
        return tuple(map(target.numpy, xs)), tuple(map(target.numpy, finals))

    check(in_place, words((70, 90)), axis)


@pytest.mark.parametrize("name", OPTIONS)
def test_dask_goes_chunk_after_chunk(name):
    def lazily(combine, xs, axis, **options):
        xs = tuple(da.from_array(x, ((2, 1), (0, 5, 1, 0, 0, 11, 1, 1, 13, 5, 0))) for x in xs)
        return da.compute(sf.associative_scan(combine, xs, axis, **options), scheduler="sync")[0]

    check(lazily, words(ROWS), 1, **option_sets(ROWS, 1)[name])


def test_assume_associative_skips_the_search(kernel_target):
    x = np.r_[100, -np.ones(9999)]
    assert run(kernel_target, queue, abs(x), identity=0, assume_associative=True)[-1] == 10_099
    # Groups of negative steps are clamped on their own, so the queue never drains.
    assert run(kernel_target, queue, x, identity=0, assume_associative=True)[-1] > 0
    assert run(kernel_target, queue, x, identity=0)[-1] == 0
    with pytest.raises(TypeError, match="assume_associative"):
        sf.associative_scan(queue, x, identity=0, assume_associative="no")


@pytest.mark.parametrize("assumed", [False, True])
def test_a_saved_program_keeps_the_choice(tmp_path, assumed):
    class Queue(torch.nn.Module):
        def forward(self, x):
            return sf.associative_scan(queue, x, identity=0, assume_associative=assumed)

    x = torch.tensor([100.0] + [-1.0] * 9999)
    torch.export.save(torch.export.export(Queue(), (x,)), tmp_path / "queue.pt2")
    loaded = torch.export.load(tmp_path / "queue.pt2").module()
    torch.compiler.reset()
    for graph in loaded, torch.compile(Queue(), backend="aot_eager", fullgraph=True):
        assert torch.equal(graph(x), Queue()(x))
        assert (graph(x)[-1] > 0) == assumed


def test_a_product_of_counts_does_not_wrap():
    def merge(earlier, later):
        (n1, mean1, squares1), (n2, mean2, squares2) = earlier, later
        n, gap = n1 + n2, mean2 - mean1
        return n, mean1 + gap * n2 / n, squares1 + squares2 + gap * gap * (n1 * n2) / n

    x = np.arange(300_000.0)
    xs = np.ones(1, "int32"), x, np.zeros(1)
    squares = sf.associative_scan(merge, xs, identity=(0, 0, 0))[2]
    np.testing.assert_allclose(squares[-1] / len(x), x.var(), 1e-9)
    assert not runs_in_order(merge, "int64 float64 float64")


def test_integer_gates_of_floats_do_not_wrap():
    def horner(earlier, later):
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    _, values = sf.associative_scan(horner, (np.full(200, 10), np.full(200, 9.0)), identity=(1, 0))
    np.testing.assert_allclose(values, 10.0 ** np.arange(1, 201) - 1, 1e-13)

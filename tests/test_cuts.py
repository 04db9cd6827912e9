"""Steps that are affine in the state, cut into chunks of time."""

import mpmath
import numpy as np
import pytest
import small_cuts
import stepping
import torch
import walks
from targets import emulated

import scanforge as sf
from scanforge._backends.gpu.tuning import CUTTING
from scanforge._dtypes import FLOAT32
from scanforge._engine.cuts import choice
from scanforge._engine.cuts.scratch import packed
from scanforge._engine.walk import Extent

M = sf.math
# Neither chunks nor groups of them divide it.
RAGGED = 16 * 43 + 5


def gated(h, x):
    h = x[0] * h + x[1]
    return h, h


def coupled(state, x):
    """`gated`, with a second number that follows the first."""
    h = x[0] * state[0] + x[1] + 0 * state[1]
    return (h, state[0]), h


def turning(z, x):
    z = z * (x[0] + 0.3j) + x[1]
    return z, z


def mirrored(z, x):
    z = (z.real * x[0] + 0.3j * z.conjugate()) / 1.5 - x[1]
    return z, z


def decaying(h, x):
    h = h * 0.99 - x[1] / 3
    return h, M.tanh(h)


def resonating(state, x):
    y = x[1] + 1.8 * state[0] - 0.9 * state[1]
    return (y, state[0]), y


def mixing(h, x):
    matrix = M.stack([x[0], x[1]], -1)[..., None] * np.float32([0.4, -0.5])
    h = (matrix @ h + M.matrix_transpose(h) * 0.25) + 1
    return h, h.sum((-1, -2))


def summing(state, x):
    h = x[0] * state[0] + x[1]
    return (h, state[1] + h * h), h


STEPS = {
    gated: 0.5,
    coupled: (0.5, 0.0),
    turning: 1j,
    mirrored: 1j,
    decaying: 2.0,
    resonating: (1.0, -1.0),
    mixing: np.eye(2, dtype=np.float32),
    summing: (0.0, 1.0),
}


def sequences(shape, dtype=np.float32, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(0.6, 0.95, shape).astype(dtype), rng.normal(size=shape).astype(dtype)


def scanned(target, step, initial, xs, axis=0, **options):
    def carried(x):
        return target.array(x) if isinstance(x, np.ndarray) else x

    results = sf.scan(step, *stepping.mapped(carried, (initial, xs)), axis, **options)
    return list(map(target.numpy, stepping.leaves(results)))


def looped(step, initial, xs, axis=0, **options):
    with np.errstate(all="ignore"):
        return stepping.leaves(stepping.loop(step, initial, xs, axis, **options))


def assert_near(results, expected, ulps=16):
    for result, wanted in zip(results, expected, strict=True):
        bound = ulps * np.finfo(result.dtype).eps * np.abs(wanted).max()
        np.testing.assert_allclose(result, np.broadcast_to(wanted, result.shape), 0, bound)


@pytest.mark.parametrize(
    "step, dtype, reverse",
    [
        emulated(gated, "float32", True),
        emulated(resonating, "float32", False),
        *((step, "float32", False) for step in (coupled, turning, decaying, mixing, summing)),
        *((step, "float64", True) for step in (gated, turning, mirrored, resonating, mixing)),
    ],
)
def test_a_cut_walk_gives_what_the_loop_gives(kernel_target, step, dtype, reverse):
    xs = sequences((2, RAGGED, 3), dtype)
    initial = stepping.mapped(lambda x: x.astype(dtype) if np.ndim(x) else x, STEPS[step])
    with small_cuts.small(most_maps=4) as cuts:
        results = scanned(kernel_target, step, initial, xs, 1, reverse=reverse)
    assert cuts
    expected = looped(step, initial, xs, 1, reverse=reverse)
    assert_near(results, expected, 32)
    if step is not mixing:  # whose sums round in their own way even uncut
        assert not np.array_equal(results[-1], expected[-1]), "its maps were not trusted"


@pytest.mark.parametrize("chunks", range(4, 11))
def test_any_number_of_maps_falls_into_groups(kernel_target, chunks):
    xs = sequences((32 * chunks,))
    with small_cuts.small(most_maps=4):
        assert_near(scanned(kernel_target, gated, 0.0, xs), looped(gated, 0.0, xs), 32)


def kahan(state, x):
    total, lost = state
    term = x - lost
    new = total + term
    return (new, (new - total) - term), new


def two_sum(state, x):
    total, lost = state
    new = total + x
    added = new - total
    return (new, lost + ((total - (new - added)) + (x - added))), None


def fast_two_sum(state, x):
    total, lost = state
    new = total + x
    return (new, lost + (total - new) + x), None


def scaled_kahan(state, x):
    total, kept = state
    term = x + kept
    new = total + term
    return (new, term + -1 * (new - total)), new


@pytest.mark.parametrize("step", [kahan, two_sum, fast_two_sum, scaled_kahan])
def test_a_compensated_sum_keeps_its_correction(kernel_target, step):
    x, initial = sequences((RAGGED,))[0], (np.float32(0), np.float32(0))
    with small_cuts.small():
        results = scanned(kernel_target, step, (0.0, 0.0), x)
    for result, expected in zip(results, looped(step, initial, x), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_the_final_state_is_the_last_result(kernel_target):
    for length in 640, RAGGED:
        with small_cuts.small():
            final, ys = scanned(kernel_target, gated, 0.0, sequences((2, length, 3)), 1)
        assert np.array_equal(final, ys[:, -1])


def test_masks_and_segments(kernel_target):
    rng, xs = np.random.default_rng(1), sequences((2, RAGGED, 3))
    where, segments = rng.random((2, RAGGED)) < 0.7, (rng.random((2, RAGGED)) < 0.01).cumsum(1)
    for x in xs:
        x[~where] = np.nan
    limits = {"where": where, "segments": segments}
    with small_cuts.small() as cuts:
        carried = {name: kernel_target.array(x) for name, x in limits.items()}
        results = scanned(kernel_target, gated, 2.0, xs, 1, **carried)
    assert cuts
    expected = looped(gated, np.full((2, 3), 2, np.float32), xs, 1, **limits)
    assert_near(results, expected)
    assert not np.array_equal(results[-1], expected[-1]), "its maps were not trusted"


@pytest.mark.emulated
def test_segments_with_states_of_their_own(kernel_target):
    xs, offsets = sequences((RAGGED, 3)), [0, 5, 32, 32, 400, RAGGED - 1, RAGGED]
    initial = np.arange(18, dtype=np.float32).reshape(6, 3)
    with small_cuts.small() as cuts:
        results = scanned(kernel_target, gated, initial, xs, offsets=offsets)
    assert cuts or kernel_target.name == "numpy"
    assert_near(results, looped(gated, initial, xs, offsets=offsets))


@pytest.mark.parametrize("name", ["selective", "selective, reversed, time last, back"])
def test_saves_and_sums(kernel_target, name):
    with small_cuts.small() as cuts:
        walks.check(kernel_target, walks.SAMPLES[name](), Extent(RAGGED, (2, 5)))
    assert cuts


def _gradients(step, leaves, scan, reverse):
    *xs, weight, initial = leaves
    final, ys = scan(lambda h, x: step(h, x, weight), initial, tuple(xs), 1, reverse=reverse)
    return torch.autograd.grad(ys.sin().sum() + final.cos().sum(), leaves, allow_unused=True)


def _weighted(h, x, weight):
    h = x[0] * weight * h + x[1]
    return h, h


def _squashed(h, x, weight):
    return x[0] * weight * h + x[1], M.tanh(h * weight)


def _rolled(h, x, weight):
    h = M.concatenate([(h * weight).sum(-1, keepdims=True) / 4, h[..., :-1]], -1) + x[0] * x[1]
    return h, h


def _nonlinear(h, x, weight):
    h = M.tanh(x[0] * weight * h + x[1])
    return h, h


@pytest.mark.parametrize(
    "step, reverse, count",
    [
        (_weighted, False, 2),
        emulated(_squashed, True, 2),
        (_rolled, True, 2),
        (_nonlinear, False, 1),
    ],
)
def test_gradients(torch_target, step, reverse, count):
    arrays = *sequences((2, 200, 3)), np.float32([0.9, 1, -1]), np.ones((2, 3), np.float32)
    with small_cuts.small() as cuts:
        results = _gradients(step, list(map(torch_target.variable, arrays)), sf.scan, reverse)
    assert len(cuts) == count
    leaves = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    expected = _gradients(step, leaves, lambda *x, **k: stepping.loop(*x, **k, xp=torch), reverse)
    assert_near(list(map(torch_target.numpy, results)), [x.numpy() for x in expected], 64)


@pytest.mark.slow
def test_second_derivatives(torch_target):
    arrays = *sequences((1, 144, 1), "float64"), np.array([0.9]), np.ones((1, 1))

    def scan(gates, terms, weight, initial):
        return sf.scan(lambda h, x: _squashed(h, x, weight), initial, (gates, terms), 1)

    leaves = list(map(torch_target.variable, arrays))
    with small_cuts.small(shortest_chunk=16) as cuts:
        assert torch.autograd.gradgradcheck(scan, leaves, fast_mode=True)
    assert not all(cut.recurrence.affinity.is_diagonal for cut in cuts)


def test_the_lanes_of_vmap_count_as_a_batch(torch_target):
    def scan(gates, terms):
        return sf.scan(gated, 0.0, (gates, terms))[1]

    xs = list(map(torch_target.array, sequences((40_003, 5))))
    with small_cuts.cutting() as cuts:
        mapped, alone = torch.vmap(scan, 1)(*xs), scan(*(x[:, 2] for x in xs))
    assert len(cuts) == 2
    assert torch.equal(mapped[2], alone)


@pytest.mark.emulated
def test_a_state_too_large_for_registers(torch_target):
    def step(h, x, weight):
        return x[0][..., None] * weight * h + x[1][..., None], M.tanh(h).sum(-1)

    gates, terms = sequences((2, 100))
    gates[1, 40:60], terms[1] = 2, 0
    arrays = gates, terms, np.linspace(0.5, 1, 601, dtype="f4"), np.full((2, 601), 1e-3, "f4")
    with small_cuts.small() as cuts:
        results = _gradients(step, list(map(torch_target.variable, arrays)), sf.scan, False)
    assert len(cuts) == 2
    leaves = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    expected = _gradients(step, leaves, lambda *x, **k: stepping.loop(*x, **k, xp=torch), False)
    assert_near(list(map(torch_target.numpy, results)), [x.numpy() for x in expected], 10_000)


def _hard_lines():
    """Gates and terms on which the loop, from 1, is exact or not finite."""
    half, one = np.full(RAGGED, 0.5), np.ones(RAGGED)

    def changed(line, *changes):
        line = line.copy()
        for place, value in changes:
            line[place] = value
        return line

    fixed = [
        2 * one,
        1.0625 * one,
        changed(half, (slice(100, 300), 2)),
        changed(one, (0, 0), (slice(64, 80), 2.0**-20), (slice(80, 96), 2.0**20)),
        changed(one, (3, 0), (slice(64, 160), 0.25), (slice(160, None), 1.125)),
    ]
    lines = [(gates, 1 - gates) for gates in fixed]
    for place in 0, 100, RAGGED - 2:
        lines += [(changed(one * 0.7, (place, gate)), 0 * one) for gate in (np.inf, -np.inf)]
        lines += [(half, changed(one, (place, term))) for term in (np.inf, np.nan)]
    return tuple(np.stack(side, 1) for side in zip(*lines, strict=True))


@pytest.mark.parametrize(
    "step, dtype", [emulated(gated, "float32"), (gated, "float64"), (coupled, "float32")]
)
def test_growth_and_infinities_give_the_bits_of_the_loop(kernel_target, step, dtype):
    xs = tuple(x.astype(dtype) for x in _hard_lines())
    initial = stepping.mapped(lambda _: 1.0, STEPS[step])
    for most_maps in 4, 100:
        with small_cuts.small(most_maps=most_maps):
            results = scanned(kernel_target, step, initial, xs)
        np.testing.assert_array_equal(results[-1], looped(step, initial, xs)[-1])


@pytest.mark.parametrize(
    "step, dtype",
    [emulated(gated, "float32"), (gated, "float64"), (coupled, "float32"), (gated, "complex64")],
)
def test_an_overflow_lasts_although_later_terms_cancel(kernel_target, step, dtype):
    terms = np.zeros((RAGGED, 4), dtype)
    # Inside a chunk, across a seam, with a carry, and with `initial`.
    for lane, places in enumerate([(40, 41, 42), (62, 63, 64), (3, 100, 101), (0, 1, 2)]):
        terms[places, lane] = np.finfo(dtype).max * np.array([0.75, 0.75, -0.75])
    first, terms[0] = terms[0].copy(), 0
    xs, initial = (np.ones_like(terms), terms), stepping.mapped(lambda _: first, STEPS[step])
    with small_cuts.small(most_maps=4) as cuts:
        result = scanned(kernel_target, step, initial, xs)[-1]
    assert cuts and not np.isfinite(result[-1]).any()
    np.testing.assert_array_equal(result, looped(step, initial, xs)[-1])


@pytest.mark.parametrize("step", [gated, coupled])
def test_constant_growth_gives_the_bits_of_the_loop(kernel_target, step):
    gates = np.float32([2, 1.5, 1.0625, -1.125, np.inf, 0])
    initial = stepping.mapped(lambda _: np.float32([1, 1, 1, 1, 1, np.inf]), STEPS[step])
    terms = np.tile(1 - gates, (RAGGED, 1))

    def constant(state, term):
        return step(state, (gates, term))

    with small_cuts.small(most_maps=4) as cuts:
        results = scanned(kernel_target, constant, initial, terms)
    assert cuts[0].recurrence.constants
    np.testing.assert_array_equal(results[-1], looped(constant, initial, terms)[-1])


@pytest.mark.parametrize("step", [_weighted, emulated(_squashed)])
def test_a_gradient_that_grows_has_the_bits_of_an_uncut_one(torch_target, step):
    gates, terms = sequences((2, 200, 3))
    gates[:, 50:70] = 2
    arrays = gates, terms * 1e-9, np.float32([0.9, 1, -1]), np.zeros((2, 3), np.float32)
    results = []
    for cutting in small_cuts.small, small_cuts.none:
        with cutting():
            gradients = _gradients(step, list(map(torch_target.variable, arrays)), sf.scan, False)
        results.append([torch_target.numpy(gradients[place]) for place in (0, 1, 3)])
    np.testing.assert_equal(*results)


def _exact(gates, terms, dtype):
    if dtype == "float32":
        return looped(gated, 1.0, (gates + np.float64(0), terms + np.float64(0)))[-1]
    with mpmath.workprec(120):
        h, line = 1, []
        for gate, term in zip(gates.tolist(), terms.tolist(), strict=True):
            line.append(h := mpmath.mpmathify(gate) * h + term)
        return np.array([complex(x) for x in line])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "gate, period",
    [(0.99999, [0]), (1.0001, [0]), (1, [0.1, 0.7, -0.7, -0.1]), (-1, [0.3]), (np.exp(0.05j), [0])],
    ids=["decay", "growth", "periodic terms", "alternating", "rotation"],
)
def test_never_much_worse_than_the_loop(kernel_target, dtype, gate, period):
    length = 20_000
    gates = np.full(length, gate, np.result_type(dtype, 1j if np.iscomplex(gate) else 1))
    terms = np.resize(np.array(period, dtype), length)
    with small_cuts.small(most_maps=64):
        result = scanned(kernel_target, gated, 1.0, (gates, terms))[-1]
    exact = _exact(gates, terms, dtype)
    of_loop = abs(looped(gated, 1.0, (gates, terms))[-1] - exact).max()
    assert abs(result - exact).max() <= max(4 * of_loop, 8 * np.finfo(dtype).eps * abs(exact).max())


@pytest.mark.parametrize("step", [gated, resonating])
def test_a_line_owes_no_bit_to_the_batch_or_the_threads(kernel_target, set_threads, step):
    gates, terms = sequences((11, 40_003))
    terms[3, 100] = np.nan
    with small_cuts.cutting() as cuts:
        whole = scanned(kernel_target, step, STEPS[step], (gates, terms), 1)[-1]
        set_threads(1)
        alone = scanned(kernel_target, step, STEPS[step], (gates[4], terms[4]))[-1]
    assert len(cuts) == 2
    assert np.array_equal(whole[4], alone)


def test_every_library(library_target):
    xs = sequences((2, RAGGED, 3), seed=2)
    with small_cuts.small() as cuts:
        results = library_target.run(lambda *xs: sf.scan(resonating, (1.0, -1.0), xs, 1)[1], *xs)
    assert cuts
    assert_near([results], looped(resonating, (1.0, -1.0), xs, 1)[-1:], 32)


@pytest.mark.parametrize(
    "step",
    [
        lambda h, x: (h * h + x, h),
        lambda h, x: (x / h, h),
        lambda h, x: (M.maximum(h, x), h),
        lambda h, x: (M.where(h > 1, 0, h) + x, h),
        lambda h, x: (M.astype(M.astype(h + x, "int32"), "float32"), h),
    ],
)
def test_other_steps_are_not_cut(step):
    x = sequences(RAGGED)[0] / 4
    with small_cuts.small() as cuts:
        result = sf.scan(step, np.float32(0.25), x)[1]
    assert not cuts
    np.testing.assert_array_equal(result, looped(step, np.float32(0.25), x)[-1])


@pytest.mark.parametrize(
    "length, width, is_cut",
    [
        (2048, 2560, False),
        (2048, 1536, False),
        (4096, 4096, False),
        (8192, 2560, True),
        (8192, 2048, True),
        (1 << 25, 1, True),
    ],
)
def test_a_gpu_cuts_what_would_not_fill_it(length, width, is_cut):
    for back in False, True:
        cut = choice.cut_for(CUTTING, walks.selective(16, back, FLOAT32).walk, length, width)
        assert bool(cut) == is_cut
        assert not cut or (
            length % cut.steps == 0 and 50_000 < length / cut.steps * width < 200_000
        )


def test_tables_share_memory_only_if_no_stage_needs_both():
    assert packed([1000, 10, 900], [{0}, {0, 1}, {1, 2}]) == ({0: 0, 1: 1024, 2: 0}, 1280)
    random = np.random.default_rng(0)
    for _ in range(200):
        sizes = random.integers(1, 3000, 8).tolist()
        uses = [set(random.integers(8, size=2).tolist()) for _ in range(7)]
        starts, total = packed(sizes, uses)
        for stage in range(len(uses)):
            owners = np.zeros(total, int)
            for table in set().union(*uses[: stage + 1]) & set().union(*uses[stage:]):
                owners[starts[table] + np.arange(sizes[table])] += 1
            assert owners.max() == 1

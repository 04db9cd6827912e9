"""Gates above 1 multiply every rounding error. These loops make none, which the scan must match.

Each line's states are chosen first, as small integers, and its terms are what leads to them.
"""

import functools

import numpy as np
import pytest
from reference import assert_identical, sample
from small_tiles import CHAINS, shrunk
from targets import LENGTH, LONG, emulated

import scanforge as sf

SHAPES = [(LENGTH,), (3000,), (LONG,), (3000, 3), (3000, 21)]
GATES = [0, 0.875, 1, -1.25, 3]


def leading_to(states, gates, first=0):
    """The terms with which these gates give these states."""
    return states - gates * np.concatenate([np.full_like(states[:1], first), states[:-1]])


def assert_within_an_ulp(result, states):
    """Of the largest state: until a line has grown, a 0 may come out as a tiny number."""
    assert abs(result - states).max() <= np.spacing(abs(states).max())


def states_of(shape, dtype="float32"):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


@pytest.fixture
def recurrence(kernel_target):
    return functools.partial(kernel_target.run, sf.linear_recurrence)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float16", emulated("float32"), "float64", "complex64"])
def test_a_constant_gate_in_an_array(recurrence, dtype, shape):
    states = states_of(shape, dtype)
    for gate in 10, -2, 1.5, 1 + 2**-7, *[1 + 1j] * (dtype == "complex64"):
        gates = np.full(shape, gate, dtype)
        assert_within_an_ulp(recurrence(gates, leading_to(states, gates), 0), states)


@pytest.mark.parametrize("dtype", ["float32", emulated("float64"), "complex128"])
@pytest.mark.parametrize("gate", [1.5, 1 + 2**-7])
def test_states_at_the_ends_of_the_range(recurrence, dtype, gate):
    info, gates = np.finfo(dtype), np.full(3000, gate, dtype)
    least = 128 * info.smallest_subnormal
    for unit in least, least * 2**20, info.tiny * 2**8, 2.0 ** (info.maxexp - 40):
        states = states_of(3000, dtype) * unit
        errors = abs(recurrence(gates, leading_to(states, gates)) - states)
        assert errors.max() <= max(np.spacing(abs(states).max()), 2.0**-1050)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("gate", [1.5, 1 + 2**-7])
def test_a_gpu_keeps_the_last_ulp_at_the_very_ends_of_the_range(gpu, dtype, gate):
    info, gates = np.finfo(dtype), np.full(3000, gate, dtype)
    for unit in 128 * info.smallest_subnormal, 2.0 ** (info.maxexp - 8):
        states = states_of(3000, dtype) * unit
        result = gpu.run(sf.linear_recurrence, gates, leading_to(states, gates))
        assert_within_an_ulp(result, states)


@pytest.mark.parametrize("length", [4, 300, 9000])
@pytest.mark.parametrize("dtype", [emulated("float64"), "complex128"])
def test_a_huge_start_of_a_line_or_segment(recurrence, dtype, length):
    gates, terms = np.full(length, -1, dtype), np.zeros(length, dtype)
    states = 1e300 * gates.cumprod()
    assert (recurrence(gates, terms, initial=1e300) == states).all()
    offsets = np.array([0, 2, length])
    assert (recurrence(gates, terms, initial=1e300, offsets=offsets) == states).all()
    terms[::length] = terms[2] = -1e300
    assert (recurrence(gates, terms, offsets=offsets) == states).all()


@pytest.mark.parametrize("length", [4, 300, 9000])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.emulated
def test_gradients_beside_a_huge_start(torch_target, length, reverse):
    """The last state is the first times all gates."""
    ones = np.ones(length)
    for initial, cotangent in (1e300, 1.0), (1.0, 1e300):

        def last(gates, initial=initial):
            options = {"initial": initial, "reverse": reverse, "return_final": True}
            return sf.linear_recurrence(gates, 0 * gates.detach(), 0, **options)[1]

        assert (torch_target.gradient(last, ones, np.array(cotangent)) == 1e300).all()


@pytest.mark.parametrize("gate", [2, 1.01, 1 + 2**-12])
def test_a_fixed_point_in_every_library(library_target, gate):
    gate = np.float32(gate).item()
    terms = np.full(LONG, 1 - gate, "float32")
    assert (library_target.run(sf.linear_recurrence, gate, terms, initial=1) == 1).all()


@pytest.mark.parametrize("threads", [1, emulated(3)])
@pytest.mark.parametrize("shape", [(LONG,), (LONG // 10, 21)], ids=str)
def test_growth_between_decay_and_zero_gates(recurrence, set_threads, threads, shape):
    set_threads(threads)
    random, states = np.random.default_rng(1), states_of(shape)
    for around in 0, 0.5, 1:
        for gate, steps in (30, 12), (3, 45), (1.25, 200), (1 + 2**-6, 3000):
            gates = np.full(shape, around, "float32")
            first = random.integers(len(gates) - steps)
            gates[first : first + steps] = gate
            assert_within_an_ulp(recurrence(gates, leading_to(states, gates), 0), states)


@pytest.mark.parametrize("shape", [(3000,), (3000, 21)], ids=str)
@pytest.mark.emulated
def test_every_option(recurrence, shape):
    states, gates = states_of(shape), np.full(shape, 7, "float32")
    terms = leading_to(states, gates, 2)
    options = {"axis": 0, "initial": 2}
    before, final = recurrence(gates, terms, exclusive=True, return_final=True, **options)
    assert (before[1:] == states[:-1]).all() and (final == states[-1]).all()
    result = recurrence(gates, terms[::-1].copy(), reverse=True, include_initial=True, **options)
    assert (result[-2::-1] == states).all() and (result[-1] == 2).all()

    kept = np.arange(2 * len(states)).reshape(-1, *[1] * (len(shape) - 1)) % 2 == 0
    result = recurrence(7, np.repeat(terms, 2, 0), where=kept, **options)
    assert (result == np.repeat(states, 2, 0)).all()

    offsets = [0, 25, 26, 90, 3000]
    terms[offsets[:-1]] = states[offsets[:-1]] - 7 * 2
    result, finals = recurrence(gates, terms, offsets=offsets, return_final=True, **options)
    assert (result == states).all() and (finals == states[np.subtract(offsets[1:], 1)]).all()


@pytest.mark.parametrize("shape", [(LENGTH,), (3001,), (3001, 21)], ids=str)
@pytest.mark.parametrize("dtype", ["float16", emulated("float32"), "complex64"])
@pytest.mark.parametrize("gate", [-1, 3])
def test_in_place(kernel_target, dtype, shape, gate):
    def into(written, *operands):
        arrays = [kernel_target.array(x, writable=True) if np.ndim(x) else x for x in operands]
        return kernel_target.numpy(sf.linear_recurrence(*arrays, 0, out=arrays[written]))

    states, gates = states_of(shape, dtype) * 8, np.full(shape, gate, dtype)
    for written in 0, 1:
        assert (into(written, gates, leading_to(states, gates)) == states).all()
    assert (into(1, gate, leading_to(states, gate)) == states).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_line_keeps_its_bits_beside_one_that_grows(recurrence, dtype):
    gates, terms = 1 + sample((4, 3000), dtype) / 64, sample((4, 3000), dtype)
    gates[0], gates[1] = 1.02, 1.001
    together = recurrence(gates, terms, 1)
    for line in range(4):
        assert_identical(together[line], recurrence(gates[line], terms[line]))


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize(("lanes", "reverse"), [(1, True), (21, False)])
def test_growth_that_starts_and_ends_at_every_seam_on_a_gpu(gpu, chain, lanes, reverse):
    """Long stretches of 0 grow too, from a carry that has only nearly cancelled."""
    random, order = np.random.default_rng(2), slice(None, None, -1 if reverse else 1)
    lengths = random.geometric(1 / 70, 600 // (1 + lanes // 4))
    gates, kept = (np.repeat(random.choice(x, len(lengths)), lengths) for x in (GATES, [0, 1]))
    gates = np.stack([np.roll(gates, 13 * lane) for lane in range(lanes)], 1).astype("float32")
    states = states_of(gates.shape) * kept[:, None].astype("float32")
    operands = (x[order].copy() for x in (gates, leading_to(states, gates)))
    with shrunk(chain):
        assert (gpu.run(sf.linear_recurrence, *operands, 0, reverse=reverse)[order] == states).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_zeros_that_decay_out_of_range_and_grow_back(gpu, dtype):
    """Then comes a fixed point, after gates whose product has overflowed."""
    lead = np.arange(100, 120)[:, None]
    place = np.arange(2000) - lead
    gates = np.select([place < 0, place < 60], [0.875, 0.875 / 8], 3).astype(dtype)
    states = np.select([place < -1, place < 1000], [states_of(gates.shape), 0], 1).astype(dtype)
    result = gpu.run(sf.linear_recurrence, gates, leading_to(states.T, gates.T).T.copy(), 1)
    assert (result == states).all()


@pytest.mark.parametrize("dtype", [emulated("complex64"), "complex128"])
def test_one_part_cancels_and_then_grows(recurrence, dtype):
    gates = np.repeat([0.875, 3], [300, 100]).astype(dtype)[:, None]
    states = (5 + 1j * states_of((400, 20)) * (np.arange(400) < 290)[:, None]).astype(dtype)
    assert_within_an_ulp(recurrence(gates.T, leading_to(states, gates).T.copy(), 1).T, states)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_nan_ends_with_its_segment_on_a_gpu(gpu, dtype):
    """A NaN in one part of a term leaves the other part as it is."""
    states, offsets = states_of((900, 2), dtype), [0, 500, 900]
    terms = leading_to(states, 3)
    terms[500] = states[500]
    terms.real[200, 0] = states.real[200:500, 0] = np.nan
    with shrunk("several looks"):
        result = gpu.run(sf.linear_recurrence, 3, terms, 0, offsets=offsets)
    np.testing.assert_array_equal(result.view("float32"), states.view("float32"))


@pytest.mark.emulated
@pytest.mark.parametrize("length", [300, 30_000])
def test_cotangents_that_make_no_error(torch_target, length):
    states, passed = states_of(length), states_of(length + 1)[1:]
    gates = np.full(length, 3, "float32")
    a, b = map(torch_target.variable, (gates, leading_to(states, gates)))
    cotangent = leading_to(passed[::-1], gates)[::-1].copy()
    sf.linear_recurrence(a, b).backward(torch_target.array(cotangent))
    assert (torch_target.numpy(b.grad) == passed).all()
    assert (torch_target.numpy(a.grad)[1:] == passed[1:] * states[:-1]).all()


@pytest.mark.emulated
def test_such_cotangents_of_a_product(torch_target):
    passed, factors = states_of(70), np.full(70, 3, "float32")
    cotangent = leading_to(passed[::-1], factors)[::-1].copy()
    pulled = torch_target.gradient(sf.cumprod, factors, cotangent)
    np.testing.assert_allclose(pulled, passed * 3.0 ** np.arange(70), 1e-6)


def test_the_gradient_of_a_gate_is_the_state_before_it(torch_target):
    states, gates = states_of(100), np.full(100, 3, "float32")
    terms, last = torch_target.array(leading_to(states, gates)), np.arange(100) == 99
    pulled = torch_target.gradient(
        lambda a: sf.linear_recurrence(a, terms), gates, last.astype("float32")
    )
    np.testing.assert_allclose(pulled[40:], states[39:-1] * 3.0 ** np.arange(59, -1, -1), 1e-6)


@pytest.fixture
def in_chunks(chunk_target):
    da = pytest.importorskip("dask.array")

    def run(size, *operands, **options):
        def cut(x):
            return da.from_array(chunk_target.array(x), {0: size}, asarray=False)

        lazy = {name: cut(x) if name == "where" else x for name, x in options.items()}
        result = sf.linear_recurrence(*(cut(x) if np.ndim(x) else x for x in operands), 0, **lazy)
        results = da.compute(*result if isinstance(result, tuple) else [result], scheduler="sync")
        first, *rest = (chunk_target.numpy(x[...]) for x in results)
        return (first, *rest) if rest else first

    return run


@pytest.mark.parametrize("shape", [(3000,), (3000, 21)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_across_dasks_chunks(in_chunks, dtype, shape):
    states = states_of(shape, dtype)
    # The last grows by only 3 in a chunk.
    for gate in 10, -2, 1 + 2**-6, *[1 + 1j] * (dtype == "complex64"):
        gates = np.full(shape, gate, dtype)
        assert_within_an_ulp(in_chunks(70, gates, leading_to(states, gates)), states)
    assert (in_chunks(70, 2, np.full(shape, -1, dtype), initial=1) == 1).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_chunk_grows_after_others_whose_totals_are_rounded(in_chunks, dtype):
    states, gates = states_of((1000, 21), dtype), np.full((1000, 21), 0.875, dtype)
    gates[600:] = 3
    assert_within_an_ulp(in_chunks(100, gates, leading_to(states, gates)), states)


def test_options_across_dasks_chunks(in_chunks):
    states = states_of(1000)
    terms = leading_to(states, 7, 2)
    result, final = in_chunks(90, 7, terms[::-1], reverse=True, initial=2, return_final=True)
    assert (result[::-1] == states).all() and final == states[-1]
    kept = np.arange(2000) % 2 == 0
    assert (in_chunks(90, 7, np.repeat(terms, 2), where=kept, initial=2)[::2] == states).all()
    offsets = [0, 25, 90, 700, 1000]
    terms[offsets[:-1]] = states[offsets[:-1]] - 7 * 2
    assert (in_chunks(90, 7, terms, offsets=offsets, initial=2) == states).all()

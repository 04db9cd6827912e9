"""Gates above 1 multiply every rounding error. These loops make none, which the scan must match.

Each line's states are chosen first, as small integers, and its terms are what leads to them.
"""

import numpy as np
import pytest
from reference import assert_identical, sample
from targets import LENGTH, LONG

import scanforge as sf

pytestmark = pytest.mark.cpu_only

SHAPES = [(LENGTH,), (3000,), (LONG,), (3000, 3), (3000, 21)]


def leading_to(states, gates, first=0):
    """The terms with which these gates give these states."""
    return states - gates * np.concatenate([np.full_like(states[:1], first), states[:-1]])


def assert_within_an_ulp(result, states):
    """Of the largest state: until a line has grown, a 0 may come out as a tiny number."""
    assert abs(result - states).max() <= np.spacing(abs(states).max())


def states_of(shape, dtype="float32"):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_a_constant_gate_in_an_array(dtype, shape):
    states = states_of(shape, dtype)
    for gate in 10, -2, 1.5, 1 + 2**-7, *[1 + 1j] * (dtype == "complex64"):
        gates = np.full(shape, gate, dtype)
        assert_within_an_ulp(sf.linear_recurrence(gates, leading_to(states, gates), 0), states)


@pytest.mark.parametrize("gate", [2, 1.01, 1 + 2**-12])
def test_a_fixed_point_in_every_library(library_target, gate):
    gate = np.float32(gate).item()
    terms = np.full(LONG, 1 - gate, "float32")
    assert (library_target.run(sf.linear_recurrence, gate, terms, initial=1) == 1).all()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(LONG,), (LONG // 10, 21)], ids=str)
def test_growth_between_decay_and_zero_gates(set_threads, threads, shape):
    set_threads(threads)
    random, states = np.random.default_rng(1), states_of(shape)
    for around in 0, 0.5, 1:
        for gate, steps in (30, 12), (3, 45), (1.25, 200), (1 + 2**-6, 3000):
            gates = np.full(shape, around, "float32")
            first = random.integers(len(gates) - steps)
            gates[first : first + steps] = gate
            assert_within_an_ulp(sf.linear_recurrence(gates, leading_to(states, gates), 0), states)


@pytest.mark.parametrize("shape", [(3000,), (3000, 21)], ids=str)
def test_every_option(shape):
    states, gates = states_of(shape), np.full(shape, 7, "float32")
    terms = leading_to(states, gates, 2)
    options = {"axis": 0, "initial": 2}
    before, final = sf.linear_recurrence(gates, terms, exclusive=True, return_final=True, **options)
    assert (before[1:] == states[:-1]).all() and (final == states[-1]).all()
    result = sf.linear_recurrence(gates, terms[::-1], reverse=True, include_initial=True, **options)
    assert (result[-2::-1] == states).all() and (result[-1] == 2).all()

    kept = np.arange(2 * len(states)).reshape(-1, *[1] * (len(shape) - 1)) % 2 == 0
    result = sf.linear_recurrence(7, np.repeat(terms, 2, 0), where=kept, **options)
    assert (result == np.repeat(states, 2, 0)).all()

    offsets = [0, 25, 26, 90, 3000]
    terms[offsets[:-1]] = states[offsets[:-1]] - 7 * 2
    result, finals = sf.linear_recurrence(
        gates, terms, offsets=offsets, return_final=True, **options
    )
    assert (result == states).all() and (finals == states[np.subtract(offsets[1:], 1)]).all()


@pytest.mark.parametrize("shape", [(LENGTH,), (3001,), (3001, 21)], ids=str)
@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
@pytest.mark.parametrize("gate", [-1, 3])
def test_in_place(dtype, shape, gate):
    states = states_of(shape, dtype) * 8
    for written in 0, 1:
        gates = np.full(shape, gate, dtype)
        operands = gates, leading_to(states, gates)
        assert (sf.linear_recurrence(*operands, 0, out=operands[written]) == states).all()
    terms = leading_to(states, gate)
    assert (sf.linear_recurrence(gate, terms, 0, out=terms) == states).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_line_keeps_its_bits_beside_one_that_grows(dtype):
    gates, terms = 1 + sample((4, 3000), dtype) / 64, sample((4, 3000), dtype)
    gates[0], gates[1] = 1.02, 1.001
    together = sf.linear_recurrence(gates, terms, 1)
    for line in range(4):
        assert_identical(together[line], sf.linear_recurrence(gates[line], terms[line]))


def test_the_gradient_of_a_gate_is_the_state_before_it(torch_target):
    states, gates = states_of(100), np.full(100, 3, "float32")
    terms, last = torch_target.array(leading_to(states, gates)), np.arange(100) == 99
    pulled = torch_target.gradient(
        lambda a: sf.linear_recurrence(a, terms), gates, last.astype("float32")
    )
    np.testing.assert_allclose(pulled[40:], states[39:-1] * 3.0 ** np.arange(59, -1, -1), 1e-6)


def in_chunks(size, gates, terms, **options):
    da = pytest.importorskip("dask.array")
    lazy = (da.from_array(x, {0: size}) if np.ndim(x) else x for x in (gates, terms))
    result = sf.linear_recurrence(*lazy, axis=0, **options)
    results = da.compute(*result if isinstance(result, tuple) else [result], scheduler="sync")
    return results if len(results) > 1 else results[0]


@pytest.mark.parametrize("shape", [(3000,), (3000, 21)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_across_dasks_chunks(dtype, shape):
    states = states_of(shape, dtype)
    # The last grows by only 3 in a chunk.
    for gate in 10, -2, 1 + 2**-6, *[1 + 1j] * (dtype == "complex64"):
        gates = np.full(shape, gate, dtype)
        assert_within_an_ulp(in_chunks(70, gates, leading_to(states, gates)), states)
    assert (in_chunks(70, 2, np.full(shape, -1, dtype), initial=1) == 1).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_chunk_grows_after_others_whose_totals_are_rounded(dtype):
    states, gates = states_of((1000, 21), dtype), np.full((1000, 21), 0.875, dtype)
    gates[600:] = 3
    assert_within_an_ulp(in_chunks(100, gates, leading_to(states, gates)), states)


def test_options_across_dasks_chunks():
    states = states_of(1000)
    terms = leading_to(states, 7, 2)
    result, final = in_chunks(90, 7, terms[::-1], reverse=True, initial=2, return_final=True)
    assert (result[::-1] == states).all() and final == states[-1]
    kept = np.arange(2000) % 2 == 0
    assert (in_chunks(90, 7, np.repeat(terms, 2), where=kept, initial=2)[::2] == states).all()
    offsets = [0, 25, 90, 700, 1000]
    terms[offsets[:-1]] = states[offsets[:-1]] - 7 * 2
    assert (in_chunks(90, 7, terms, offsets=offsets, initial=2) == states).all()

"""Gates that a parallel scan finds hard, whose errors must stay near those of a plain loop."""

import math
from fractions import Fraction

import dask.array as da
import mpmath
import numpy as np
import process_group
import pytest
import torch
import torch.distributed as dist
from loops import (
    assert_near_the_loop,
    constant_gate_loop,
    exact_type,
    loop,
    state_type,
    with_infinite_gates,
)
from reference import assert_equal, sample
from targets import cpu_only, emulated

import scanforge as sf


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


STEPS = [100_003, slow(10**7)]
LAYOUTS = ["row", "column"]
PHASES = [2 * math.pi * 440 / 48000, 0.1, 2]


def run(target, layout, function, *lines, **options):
    """On a line alone, or on one of several side by side."""
    if layout == "row":
        return target.run(function, *lines, **options)
    width = 9 if len(lines[-1]) < 10**6 else 3
    columns = (np.repeat(x[:, None], width, 1) if np.ndim(x) else x for x in lines)
    return target.run(function, *columns, 0, **options)[:, -1]


def impulse(steps, dtype):
    return (np.arange(steps) == 0).astype(dtype)


def hard_gates(steps, dtype):
    """In the state type. Their powers neither vanish nor overflow within the line."""
    if np.dtype(dtype).kind == "c":
        return np.exp(1j * np.array(PHASES)).astype(dtype)
    return np.array([1 + 5 / steps, 1 - 3 / steps, 2 / steps - 1], state_type(dtype))


def both_loops(gate, terms):
    types = state_type(terms.dtype), exact_type(terms.dtype)
    return [constant_gate_loop(gate, terms, dtype) for dtype in types]


def both_loops_of_logarithm(logarithm, terms):
    """The exact one is for an impulse, since no wider type would hold a gate of exp(-1e-20)."""
    wide = exact_type(terms.dtype).type(logarithm)
    gate = np.exp(wide).astype(logarithm.dtype)
    return constant_gate_loop(gate, terms, gate.dtype), np.exp(wide * np.arange(len(terms)))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("dtype", [emulated("float32"), "float64", "complex64", "complex128"])
def test_a_constant_factor(kernel_target, dtype, steps, layout):
    for factor in hard_gates(steps, dtype):
        x = np.full(steps, factor)
        result = run(kernel_target, layout, sf.cumprod, x)
        assert_near_the_loop(result, np.cumprod(x), np.cumprod(x, dtype=exact_type(dtype)))


@pytest.mark.parametrize("dtype", ["float16", cpu_only("bfloat16")])
def test_16_bit_factors_that_nearly_cancel(kernel_target, dtype):
    pair = [1 + 2**-10, 1 - 2**-10] if dtype == "float16" else [1 + 2**-7, 1 - 2**-7]
    x = np.resize(np.array(pair, dtype), STEPS[0])
    loops = (np.cumprod(x.astype("float32"), dtype=wide) for wide in ("float32", "longdouble"))
    assert_near_the_loop(kernel_target.run(sf.cumprod, x), *loops)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize(
    "dtype", [cpu_only("bfloat16"), "float32", "float64", "complex64", cpu_only("complex128")]
)
def test_a_constant_gate(kernel_target, dtype, steps, layout):
    for gate in hard_gates(steps, dtype):
        for terms in impulse(steps, dtype), sample(steps, dtype):
            result = run(kernel_target, layout, sf.linear_recurrence, gate.item(), terms)
            assert_near_the_loop(result, *both_loops(gate, terms))


@pytest.mark.parametrize("layout", [emulated("row"), "column"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", cpu_only("complex128")])
def test_terms_that_repeat_and_cancel(kernel_target, dtype, layout):
    """Each block's total rounds the same way, while the loop's state stays small."""
    sine = np.resize(0.49 * np.sin(2 * np.pi * np.arange(23) / 23), STEPS[0])
    turns = [1j, np.exp(2j * np.pi / 21)] if np.dtype(dtype).kind == "c" else []
    cases = [(1, sine), *((0.9999 * turn, np.full(STEPS[0], 0.48)) for turn in [-1, *turns])]
    for gate, terms in cases:
        gate, terms = np.dtype(dtype).type(gate), terms.astype(dtype)
        result = run(kernel_target, layout, sf.linear_recurrence, gate.item(), terms)
        assert_near_the_loop(result, *both_loops(gate, terms))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cotangents_that_repeat_and_cancel(torch_target, dtype):
    gate, terms = np.dtype(dtype).type(-0.9999), np.full(STEPS[0], 0.48, dtype)
    pulled = torch_target.gradient(lambda b: sf.linear_recurrence(gate.item(), b), terms, terms)
    assert_near_the_loop(pulled[::-1], *both_loops(gate, terms))


@pytest.mark.parametrize("dtype", [emulated("float32"), cpu_only("float64")])
def test_a_moving_average_that_starts_at_rest(kernel_target, dtype):
    """The loop hardly errs here, so only the 8 ulp are left."""
    for gate in (1 - np.geomspace(1e-5, 0.5, 12)).astype(dtype):
        terms = np.full(20_000, (1 - gate) * 0.99, dtype)
        terms[0] = 0.99
        result = kernel_target.run(sf.linear_recurrence, gate.item(), terms)
        assert_near_the_loop(result, *both_loops(gate, terms))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize(
    ("dtype", "logarithm"),
    [emulated("float32", -1e-8), ("float64", -1e-20), cpu_only("complex64", -1e-8 + 1e-8j)],
)
def test_a_tiny_log_gate_decays(kernel_target, dtype, logarithm, steps, layout):
    a, terms = np.full(steps, logarithm, dtype), impulse(steps, dtype)
    result = run(kernel_target, layout, sf.linear_recurrence, a, terms, log_a=True)
    _, exact = both_loops_of_logarithm(a[0], terms)
    assert_near_the_loop(result, exact, exact)
    assert result[-1].real < 1


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", cpu_only("complex128")])
def test_log_gates_of_any_size(kernel_target, dtype):
    """Among so many, some have an exponential that happens to round very well."""
    reach = 0.9 * math.log(np.finfo(dtype).max)
    for size in np.geomspace(0.02, 9, 60):
        is_complex = np.dtype(dtype).kind == "c"
        steps = 3000 if is_complex else int(reach / size)
        a, terms = np.full(steps, size * 1j if is_complex else size, dtype), impulse(steps, dtype)
        result = kernel_target.run(sf.linear_recurrence, a, terms, log_a=True)
        assert_near_the_loop(result, *both_loops_of_logarithm(a[0], terms))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_log_gate_is_zero_or_infinite_where_its_exponential_is(kernel_target, dtype):
    info = np.finfo(dtype)
    with mpmath.workprec(200):
        two = mpmath.mpf(2)
        ends = (
            two ** (info.minexp - info.nmant - 1),
            two**info.maxexp * (1 - two ** -(info.nmant + 2)),
        )
        near = np.array([float(mpmath.log(end)) for end in ends], dtype)
        a = np.concatenate([np.nextafter(near, -np.inf), near, np.nextafter(near, np.inf)])
        gates = [mpmath.exp(x) for x in a.tolist()]
        is_zero, is_inf = [g < ends[0] for g in gates], [g > ends[1] for g in gates]
    initial = np.where(a < 0, 2**20, 2**-20).astype(dtype)
    result = kernel_target.run(sf.linear_recurrence, a[None], 0, 0, initial=initial, log_a=True)
    assert (result[0] == 0).tolist() == is_zero
    assert np.isinf(result[0]).tolist() == is_inf


@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", slow("float64"), slow("complex64")])
def test_the_derivatives_of_a_constant_gate(torch_target, dtype, layout, steps):
    gate, terms = hard_gates(steps, dtype)[0], impulse(steps, dtype)
    states = both_loops(gate, terms)

    def laid_out(line):
        return line if layout == "row" else np.repeat(line[:, None], 3, 1)

    def line_of(array):
        return array if layout == "row" else array[:, -1]

    a, b = laid_out(np.full(steps, gate)), laid_out(terms)
    last = laid_out(terms[::-1].copy())

    def of_gates(a):
        return sf.linear_recurrence(a, torch_target.array(b), 0)

    def of_terms(b):
        return sf.linear_recurrence(torch_target.array(a), b, 0)

    assert_near_the_loop(line_of(torch_target.tangent(of_terms, b, b)), *states)
    pulled = line_of(torch_target.gradient(of_terms, b, last)).conj()
    assert_near_the_loop(pulled, *(h[::-1] for h in states))
    # The last state's slope is the state before a gate, times the product of those after it.
    slopes = [h[:-1] * h[-2::-1] for h in states]
    assert_near_the_loop(line_of(torch_target.gradient(of_gates, a, last))[1:].conj(), *slopes)
    pulled = torch_target.gradient(lambda x: sf.cumprod(x, 0), a, last)
    assert_near_the_loop(line_of(pulled).conj(), *(h * h[::-1] for h in states))


@pytest.mark.parametrize("steps", STEPS)
def test_the_gradient_through_tiny_log_gates_decays(torch_target, steps):
    a, terms = np.full(steps, -1e-8, "float32"), impulse(steps, "float32")
    pulled = torch_target.gradient(
        lambda b: sf.linear_recurrence(torch_target.array(a), b, log_a=True),
        terms,
        terms[::-1].copy(),
    )
    _, exact = both_loops_of_logarithm(a[0], terms)
    assert_near_the_loop(pulled[::-1], exact, exact)


@pytest.mark.parametrize("dtype", ["float32", slow("float64"), slow("complex64")])
def test_across_chunks(dtype):
    steps = STEPS[0]
    gate, terms = hard_gates(steps, dtype)[0], impulse(steps, dtype)
    lazy = sf.linear_recurrence(gate.item(), da.from_array(terms, 10_001))
    assert_near_the_loop(lazy.compute(), *both_loops(gate, terms))
    x = np.full(steps, gate)
    lazy = sf.cumprod(da.from_array(x, 10_001))
    assert_near_the_loop(lazy.compute(), np.cumprod(x), np.cumprod(x, dtype=exact_type(dtype)))


def on_rank_scan(scan, operands, options):
    size, rank = dist.get_world_size(), dist.get_rank()
    shards = (torch.tensor(np.array_split(x, size, -1)[rank]) for x in operands)
    return getattr(sf.distributed, scan)(*shards, axis=-1, **options).numpy()


@pytest.mark.slow
def test_across_ranks(tmp_path):
    with process_group.started(3, tmp_path) as group:

        def scanned(scan, *operands, **options):
            return np.concatenate(group.run(on_rank_scan, scan, operands, options), -1)

        steps = STEPS[0]
        for dtype in "float32", "float64", "complex64":
            x, terms = np.full(steps, hard_gates(steps, dtype)[0]), impulse(steps, dtype)
            assert_near_the_loop(scanned("linear_recurrence", x, terms), *both_loops(x[0], terms))
            loops = np.cumprod(x), np.cumprod(x, dtype=exact_type(dtype))
            assert_near_the_loop(scanned("cumprod", x), *loops)

        a, terms = np.full(steps, -1e-8, "float32"), impulse(steps, "float32")
        _, exact = both_loops_of_logarithm(a[0], terms)
        assert_near_the_loop(scanned("linear_recurrence", a, terms, log_a=True), exact, exact)

        assert_sum_is_nearly_exact(scanned("cumsum", cancelling_terms()), cancelling_terms())

        a, b = with_infinite_gates("float32", 700)
        assert_equal(scanned("linear_recurrence", a.T, b.T).T, loop(a, b))


def assert_sum_is_nearly_exact(result, x):
    """Within 1 ulp + 2^-80 of the running sum of magnitudes."""
    total = magnitudes = Fraction(0)
    for y, term in zip(result.tolist(), map(Fraction, x.tolist()), strict=True):
        total, magnitudes = total + term, magnitudes + abs(term)
        assert abs(Fraction(y) - total) <= Fraction(math.ulp(total)) + magnitudes / 2**80


def cancelling_terms():
    """Their sum returns to about 2^-45 of their magnitudes."""
    rng = np.random.default_rng(0)
    large = rng.standard_normal(7001) * 2.0 ** rng.integers(0, 40, 7001)
    return np.concatenate([large, rng.permutation(-large), np.full(7001, 0.1)])


@pytest.mark.parametrize("layout", [emulated("row"), "column"])
def test_a_float64_sum_is_nearly_exact(kernel_target, layout):
    x = cancelling_terms()
    assert_sum_is_nearly_exact(run(kernel_target, layout, sf.cumsum, x), x)


def test_a_complex128_sum_is_nearly_exact(kernel_target):
    x = cancelling_terms()
    result = kernel_target.run(sf.cumsum, x + 1j * x[::-1])
    assert_sum_is_nearly_exact(result.real, x)
    assert_sum_is_nearly_exact(result.imag, x[::-1])


def test_a_float64_sum_across_chunks_is_nearly_exact():
    x = cancelling_terms()
    assert_sum_is_nearly_exact(sf.cumsum(da.from_array(x, 1000)).compute(), x)

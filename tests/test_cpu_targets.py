"""Other instruction sets, and the loading of compiled code."""

import ctypes
import sys

import pytest
from fresh_interpreter import run_python

from scanforge._backends.cpu import elementwise, movers, target
from scanforge._backends.cpu.codegen.ir import Function, Module
from scanforge._backends.cpu.runtime import compiler, pool_code
from scanforge._backends.cpu.scans import choice, in_order, kernel
from scanforge._backends.cpu.scans.growth import Mended
from scanforge._backends.cpu.scans.plan import Variant
from scanforge._dtypes import COMPLEX64, FLOAT16, FLOAT64, INT64
from scanforge._expr.encoding import Encoding, Source
from scanforge._operators.cumprod import product
from scanforge._operators.cumsum import Sum
from scanforge._operators.elementwise import Cast, Map
from scanforge._operators.logcumsumexp import log_sum_exp
from scanforge._operators.recurrence import Recurrence
from scanforge._operators.scan_program import Scan

CHECKS = """
import types
import numpy as np
import scanforge as sf
import walks
from cpu_programs import Affine, check_affine
from ordering import assert_ordered, tied_lines
from scanforge._backends.cpu import instruction_set

sf.set_num_threads(3)
for shape in (70, 3, 1), (70, 45, 1), (1, 300_001, 1), (2, 701, 3), (2, 99, 37):
    check_affine(Affine("uint16"), shape, 1)
    check_affine(Affine("uint64", reverse=True, heavy=True), shape, 1)

x = np.random.default_rng(0).standard_normal(3001)
for dtype in np.float16, np.float32, np.float64:
    narrow = x.astype(dtype)
    exact = np.logaddexp.accumulate(narrow.astype(np.longdouble))
    error = abs(sf.logcumsumexp(narrow) - exact) / np.maximum(abs(exact), 1)
    assert error.max() <= (1 if dtype is np.float16 else 16) * np.finfo(dtype).eps
z = (x + 0.3j * x[::-1]).astype(np.complex64)
assert abs(sf.logcumsumexp(z) - np.log(np.cumsum(np.exp(z.astype(complex))))).max() < 1e-5
levels = np.random.default_rng(0).integers(-40, 40, (700, 9))
gates = (2.0 ** np.diff(levels, axis=0, prepend=0)).astype(np.float32)
for lines in gates, gates[:, 0]:
    assert np.array_equal(sf.cumprod(lines, 0), np.cumprod(lines, 0))
assert np.array_equal(sf.cumsum(np.ones(700), segments=np.arange(700) // 9), np.arange(700) % 9 + 1)
for lines in levels, levels[:, 0], levels.T.copy().T:
    folded = sf.associative_scan(lambda h, x: h - x, lines, 0, identity=0)
    assert np.array_equal(folded, np.subtract.accumulate(lines))
for scan, dtype in ("cumsum", "float16"), ("cumsum", "float64"), ("logcumsumexp", "float32"):
    for lanes in 1, 19:
        lines = tied_lines(scan, (600_000 // lanes, lanes), 0, dtype, 1)
        assert_ordered(scan, getattr(sf, scan)(lines, 0), lines, 0)
assert np.array_equal(sf.nextafter(x, 0.0), np.nextafter(x, 0))
x[-1] = np.nan
assert np.array_equal(sf.isnan(x), np.isnan(x))
assert sf.all_finite(x[:-1]) and not sf.all_finite(x)
plain = types.SimpleNamespace(array=lambda x: x, numpy=lambda x: x)
for sample in walks.SAMPLES["types"](), walks.LARGE_SAMPLES["large selective, back"]():
    for lanes in (1, 1), (2, 77):
        walks.check(plain, sample, walks.engine.Extent(37, lanes))
print(instruction_set())
"""


@pytest.mark.parametrize("name", [one.name for one in target.available()[1:]])
def test_older_instruction_sets(name):
    assert run_python(CHECKS, SCANFORGE_CPU=name) == name


@pytest.mark.skipif(target.available()[0] is not target.AVX2, reason="needs AVX2 and no more")
def test_avx512_kernels_in_avx2_instructions():
    stand_in = """
from scanforge._backends.cpu import target
target.host = lambda: target.AVX512._replace(processor=target.AVX2.processor)
"""
    assert run_python(stand_in + CHECKS) == "avx512"


@pytest.mark.parametrize("name", ["avx3", "neon" if target.host().is_x86 else "avx2"])
def test_an_instruction_set_that_cannot_run_is_refused(name, monkeypatch):
    monkeypatch.setenv("SCANFORGE_CPU", name)
    with pytest.raises(ValueError, match=f"SCANFORGE_CPU is '{name}'.*{target.host().name}"):
        target.host.__wrapped__()


def _modules(processor):
    yield pool_code.build(processor)
    yield movers.build(movers.Mover(4, True, "transposed"), processor)
    yield movers.build(movers.Mover(2, False, "interleaved", 3), processor)
    cast = Map(Cast(INT64), (Source(Encoding(FLOAT16)),), Encoding(INT64))
    yield elementwise.build(cast, processor)
    for operator, length, lanes in [
        (Sum(FLOAT16), 1000, 1),
        (Sum(FLOAT64), 1000, 100),
        (product(FLOAT64), 1000, 1),
        (log_sum_exp(FLOAT64), 1000, 1),
        (log_sum_exp(COMPLEX64), 1000, 100),
    ]:
        operand, final = Encoding(operator.dtype), Encoding(operator.state_type)
        program = Scan(operator, (Source(operand),), (operand,), finals=(final,))
        schedule = choice.choose(choice.Traits.of(program, processor), length, lanes)
        yield kernel.build(program, schedule, Variant(shares_lines=True), processor)
    for width in 1, 4:
        yield in_order.build(program, width, (), range(len(program.operands.arrays)), processor)
    operand = Encoding(FLOAT64)
    mended = Mended(Scan(Recurrence(FLOAT64, FLOAT64), (Source(operand),) * 2, (operand,)))
    yield in_order.build(mended, 4, (), mended.places, processor)


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF files")
@pytest.mark.parametrize(("processor", "machine"), [(target.NEON, 183), (target.SSE2, 62)])
def test_cross_compiled_code_needs_no_library(processor, machine):
    for module in _modules(processor):
        code = compiler.compile_object(str(module), processor)
        assert int.from_bytes(code[18:20], "little") == machine
        for name in b"fma", b"memcpy", b"memset", b"__aarch64", b"__trunc", b"__extend":
            assert name not in code


def test_the_loader_links_calls():
    module = Module(target.host())
    inner, outer = Function(module, "inner", 1), Function(module, "outer", 1)
    inner.store(inner.arguments[0], 1, 2, 3, 4)
    outer.call(inner, outer.arguments[0])
    words = (ctypes.c_int64 * 4)()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compiler.load(module)["outer"])(words)
    assert list(words) == [1, 2, 3, 4]

"""The derivatives of graphs and walks, interpreted in NumPy, against finite differences."""

import dataclasses
import math
from collections import Counter

import numpy as np
import pytest
import walks
from walks import call

from scanforge._dtypes import BOOL, COMPLEX64, COMPLEX128, FLOAT32, FLOAT64
from scanforge._engine.walk import Extent
from scanforge._expr import core
from scanforge._expr.graph import Value, const, fma, ordered, rewritten, where
from scanforge._expr.walk import Output, Pass, Port, Walk, argument, state
from scanforge._expr.walk_derivatives import Target, is_linear, jvp_walk, saving, vjp_walk

EXTENT = Extent(19, (2, 3), 4)


def _moves(x):
    return isinstance(x, np.ndarray) and x.dtype.kind in "fc"


def _like(rng, x):
    d = rng.normal(size=x.shape)
    return d + 1j * rng.normal(size=x.shape) if x.dtype.kind == "c" else d


def _pairing(left, right):
    return sum(np.sum(a * b).real for a, b in zip(left, right, strict=True))


def gradients(walk, extent, inputs, cotangents, conjugated=False):
    """By the number of the input."""
    ports = zip(walk.inputs, inputs, strict=True)
    targets = [Target(port) if _moves(x) else None for port, x in ports]
    for number, port in enumerate(walk.inputs):
        if port.entry is not None:  # its gradient has every lane
            lanes = (port.rank, *port.lanes[1:])
            targets[number] = Target(port._replace(rank=port.rank + 1, lanes=lanes))
    given = [g is not None for g in cotangents]
    back, numbers, saved = vjp_walk(walk, given, targets, conjugated=conjugated)
    saves = walks.interpret(saving(walk), extent, inputs)[len(walk.outputs) :]
    operands = [*inputs, *(g for g in cotangents if g is not None), *(saves[n] for n in saved)]
    found = zip(numbers, walks.interpret(back, extent, operands), strict=True)
    return {n: g.sum(-1) if g.ndim > inputs[n].ndim else g for n, g in found}


def check(walk, inputs, extent=EXTENT):
    rng, count = np.random.default_rng(1), len(walk.outputs)
    tangents = {n: _like(rng, x) for n, x in enumerate(inputs) if _moves(x)}

    def at(step):
        moved = [x + step * tangents[n] if n in tangents else x for n, x in enumerate(inputs)]
        return walks.interpret(walk, extent, moved)[:count]

    slopes = {
        n: (a - b) / 2e-7
        for n, (a, b) in enumerate(zip(at(1e-7), at(-1e-7), strict=True))
        if a.dtype.kind in "fc"
    }
    ports = [port if n in tangents else None for n, port in enumerate(walk.inputs)]
    pushed, numbers, _ = jvp_walk(walk, ports, range(count, 2 * count))
    results = walks.interpret(pushed, extent, [*inputs, *tangents.values()])
    found = dict(zip(numbers, results, strict=True))
    found = {n: found.get(count + n, np.zeros_like(slope)) for n, slope in slopes.items()}
    for n, slope in slopes.items():
        np.testing.assert_allclose(found[n], slope, 0, 1e-5 * (1 + abs(slope).max(initial=0)))

    weights = {n: _like(rng, slope) for n, slope in slopes.items()}
    expected = _pairing(weights.values(), found.values())
    for conjugated, turn in (False, np.asarray), (True, np.conj):
        cotangents = [turn(weights[n]) if n in weights else None for n in range(count)]
        pulled = gradients(walk, extent, inputs, cotangents, conjugated)
        total = _pairing(map(turn, pulled.values()), map(tangents.get, pulled))
        assert total == pytest.approx(expected, rel=1e-9, abs=1e-9)


def widened(walk):
    wide = {FLOAT32: FLOAT64, COMPLEX64: COMPLEX128}

    def rule(x):
        return Value(x.op, wide.get(x.type, x.type), x.args, x.attr, x.shape)

    starts, nexts, outputs = walk.forward
    outputs = [x for x in outputs if x.port.time is not None or x.value.op == "state"]
    values = rewritten([x.value for x in outputs], rule)
    outputs = tuple(Output(x.port, v, v.type) for x, v in zip(outputs, values, strict=True))
    forward = Pass(tuple(rewritten(starts, rule)), tuple(rewritten(nexts, rule)), outputs)
    return dataclasses.replace(walk, forward=forward, saves=())


@pytest.mark.parametrize("name", [x for x, make in walks.SAMPLES.items() if not make().walk.back])
def test_sample(name):
    sample = walks.SAMPLES[name]()
    sample = sample._replace(walk=widened(sample.walk))
    inputs = [
        x.astype(np.result_type(x, float)) if _moves(x) else x for x in sample.arguments(EXTENT)
    ]
    check(sample.walk, inputs)


def _port(shape):
    return Port(1 + len(shape), 0, (), tuple(range(1, 1 + len(shape))))


def stateless(function, *arrays):
    """A walk without lanes, along the first dimension of these arrays."""
    types = {"f": FLOAT64, "c": COMPLEX128, "b": BOOL}
    leaves = [argument(n, types[x.dtype.kind], x.shape[1:]) for n, x in enumerate(arrays)]
    y = function(*leaves)
    ports = tuple(_port(leaf.shape) for leaf in leaves)
    walk = Walk(0, ports, Pass((), (), (Output(_port(y.shape), y, y.type),)))
    return walk, list(arrays), Extent(len(arrays[0]), ())


def slopes(function, *lists):
    walk, inputs, extent = stateless(function, *map(np.array, lists))
    ones = np.ones((extent.length, *walk.outputs[0].value.shape))
    return [g.tolist() for g in gradients(walk, extent, inputs, [ones]).values()]


HOLOMORPHIC = "neg exp expm1 log log1p sqrt rsqrt sin cos tanh sigmoid conjugate"
BINARY = "add sub mul div power"


@pytest.mark.parametrize(
    ("op", "arity", "kind"),
    [
        *((op, 1, complex) for op in HOLOMORPHIC.split()),
        *((op, 2, complex) for op in BINARY.split()),
        *((op, 1, float) for op in f"{HOLOMORPHIC} abs softplus floor sign".split()),
        *((op, 2, float) for op in f"{BINARY} remainder floor_divide arctan2".split()),
        *((op, 2, float) for op in ("logaddexp", "maximum", "minimum")),
        ("fma", 3, float),
    ],
)
def test_function(op, arity, kind):
    rng = np.random.default_rng(0)
    arrays = rng.uniform(0.2, 2, (arity, 9)) + (
        1j * rng.normal(size=(arity, 9)) if kind is complex else 0
    )
    check(*stateless(lambda *args: call(op, *args), *arrays))


def test_parts_of_complex_numbers():
    def function(z, x):
        real, imag = (Value(op, FLOAT64, (z * z,)) for op in ("real", "imag"))
        return Value("complex", COMPLEX128, (imag * abs(z), real * x)) * x.cast(COMPLEX128)

    rng = np.random.default_rng(0)
    check(*stateless(function, _like(rng, np.zeros((5, 2), complex)), rng.normal(size=5)))


def random_walk(rng):
    shapes = [(), (3,), (3, 2), (2, 3), (1, 3)]
    states = [state(n, FLOAT64, shapes[n]) for n in range(3)]
    leaves = [argument(n, FLOAT64, shapes[n % 5]) for n in range(8)]
    pool = [*states, *leaves]

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def shaped(shape):
        x = pick(pool[-4:] if rng.random() < 0.6 else pool)
        while x.shape:
            places = [int(place) for place in rng.permutation(len(shape))[: len(x.shape)]]
            if tuple(shape[place] for place in places) == x.shape:
                return core.expand(x, shape, places)
            x = core.reduce(pick(["sum", "sum", "max", "min"]), x, int(rng.integers(len(x.shape))))
        return core.broadcast(x, shape) if rng.random() < 0.5 else x

    def whole(shape):
        return core.broadcast(shaped(shape), shape)

    def moved(shape):
        x = whole((3, *shape[1:]))
        parts = [core.take(x, 0, pick([range(1), range(2, 0, -1), range(0, 3, 2)])) for _ in "ab"]
        return core.take(core.concatenate([parts[0], whole(x.shape), parts[1]], 0), 0, range(1, 4))

    makers = [
        lambda s: shaped(s) * shaped(s),
        lambda s: shaped(s) * shaped(s) * shaped(s),
        lambda s: shaped(s) - shaped(s),
        lambda s: fma(shaped(s), shaped(s), shaped(s)),
        lambda s: shaped(s) / (call("cos", shaped(s)) + 2),
        lambda s: -call("tanh", shaped(s)),
        lambda s: where(shaped(s) > 0.1, shaped(s), shaped(s)),
        lambda s: where(leaves[0] > 0.1, shaped(s), shaped(s)),
        lambda s: core.pad(whole((2,)), 0, range(1, 3), 3),
        moved,
    ]
    for _ in range(14):
        pool.append(pick(makers)(pick(shapes)))
    nexts = tuple(call("sin", whole(x.shape)) * 0.5 for x in states)
    starts = tuple(leaf * leaf for leaf in leaves[5:])
    ports = [_port(x.shape) if n < 4 else _timeless(x.shape) for n, x in enumerate(leaves)]
    outputs = [Output(_port(x.shape), x, FLOAT64) for x in pool[-2:]]
    outputs.append(Output(_timeless((3,)), states[1], FLOAT64))
    walk = Walk(0, tuple(ports), Pass(starts, nexts, tuple(outputs)), bool(rng.integers(2)))
    extent = Extent(3, ())
    sizes = (extent.shape(port, x.shape) for port, x in zip(ports, leaves, strict=True))
    return walk, [np.asarray(rng.uniform(-1, 1, size)) for size in sizes], extent


def _timeless(shape):
    return Port(len(shape), None, (), tuple(range(len(shape))))


@pytest.mark.parametrize("seed", range(12))
def test_random_walk_and_its_jvp(seed):
    rng = np.random.default_rng(seed)
    walk, inputs, extent = random_walk(rng)
    check(walk, inputs, extent)
    pushed = jvp_walk(walk, walk.inputs, range(6)).walk
    check(pushed, [*inputs, *(np.asarray(_like(rng, x)) for x in inputs)], extent)


def test_no_nan_from_an_unused_branch():
    def root(x):
        return where(x > 0, call("sqrt", x), 0)

    def nested(x):
        y = call("log", x)
        for bound in range(12):
            y = where(x > -bound, y * 1, 0)
        return y

    def twice(x):
        y = call("sqrt", x)
        return where(x > 0, y, 0) + where(x > 1, y * 3, x)

    assert slopes(root, [4.0, 0, -1]) == [[0.25, 0, 0]]
    assert slopes(nested, [4.0, 0, -1]) == [[0.25, 0, 0]]
    assert slopes(twice, [4.0, 0.25, 0, -1]) == [[1, 2, 1, 1]]
    assert slopes(lambda x: where(x > 9, 0, call("exp", x)), [0.0, 1e4]) == [[1, 0]]
    assert slopes(lambda x, w: where(x > 0, x * w, 0), [1.0, -1], [2, np.nan]) == [[2, 0], [1, 0]]


def test_no_nan_across_core_dimensions():
    def spread(c, x):
        return where(c, call("sqrt", x), 0)

    def summed(c, x):
        return where(c, core.reduce("sum", call("sqrt", x), 1), 0)

    flags = [[True, False], [False, False]]
    assert slopes(spread, flags, [4.0, 0]) == [[0.25, 0]]
    assert slopes(summed, flags[:1], [[[4.0, 1], [0, -1]]]) == [[[[0.25, 0.5], [0, 0]]]]


def test_ties_share_and_edges_are_finite():
    def binary(op):
        return lambda a, b: call(op, a, b)

    assert slopes(binary("maximum"), [1.0, 2], [1.0, 0]) == [[0.5, 1], [0.5, 0]]
    assert slopes(lambda x: core.reduce("min", x, 0), [[1.0, 2, 1]]) == [[[0.5, 0, 0.5]]]
    assert slopes(binary("logaddexp"), [-np.inf, 0], [-np.inf] * 2) == [[0.5, 1], [0.5, 0]]
    assert slopes(binary("power"), [0.0, 0], [0.0, 2]) == [[0, 0], [0, 0]]
    assert slopes(abs, [0j, 3 + 4j]) == [[0, 0.6 - 0.8j]]
    assert slopes(lambda x: x * call("stop_gradient", x), [3.0]) == [[3]]


def operations(values, known=()):
    """How many numbers each kind of node computes. A sum fuses its product."""
    nodes, counts = ordered(values, set(ordered(known))), Counter()
    for x in nodes:
        if x.args and x.op not in ("sum", *core.MOVES):
            counts[x.op] += math.prod(x.shape)
    return counts


def test_selective_scan_costs_what_a_written_transpose_does():
    u, dt = (argument(n, FLOAT32) for n in range(2))
    a, b, c = (argument(n, FLOAT32, (16,)) for n in range(2, 5))
    h = state(0, FLOAT32, (16,))
    new = call("exp", dt * a) * h + dt * u * b
    output = Output(_port(()), core.reduce("sum", new * c, 0), FLOAT32)
    ports = _port(()), _port(()), _timeless((16,)), _port((16,)), _port((16,))
    walk = Walk(0, ports, Pass((core.full(0, FLOAT32, (16,)),), (new,), (output,)))
    back = vjp_walk(walk, [True], list(map(Target, ports))).walk
    counts = operations(back.values(), back.forward.nexts)
    assert counts.keys() == {"mul", "fma"}
    assert counts.total() <= 8 * 16 + 2


def test_a_linear_walk_goes_back_without_its_state():
    x, a, h = argument(0, FLOAT32), argument(1, FLOAT32), state(0, FLOAT32)
    new = a * h + x
    forward = Pass((const(0, FLOAT32),), (new,), (Output(_port(()), new, FLOAT32),))
    walk = Walk(0, (_port(()), _timeless(())), forward)
    back, numbers, saved = vjp_walk(walk, [True], [Target(_port(())), None])
    assert (back.back, back.reverse, numbers, saved) == (None, True, (0,), ())
    assert vjp_walk(walk, [True], [None, Target(_timeless(()))]).saved == (0,)
    assert [is_linear(walk, inputs) for inputs in ({0}, {1}, {0, 1})] == [True, False, False]

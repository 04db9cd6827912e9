"""What a `Walk` means, in plain NumPy, and walks built by hand that use each of its features."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from scanforge._adapters import adapter_of
from scanforge._dtypes import (
    BFLOAT16,
    BOOL,
    BY_NAME,
    COMPLEX64,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
)
from scanforge._engine import walk as engine
from scanforge._engine.scalars import numpy_dtype, to_scalar
from scanforge._expr import core
from scanforge._expr.graph import Value, const, ordered, where
from scanforge._expr.walk import INTERVAL, Output, Pass, Port, Walk, argument, state

FUNCTIONS = {
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "select": np.where,
    "fma": lambda a, b, c: a * b + c,
    "cast": lambda x: x,
    "stop_gradient": lambda x: x,
    "complex": lambda re, im: re + 1j * im,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def _apply(node, args, lanes):
    """Arrays have the lanes first, then the core dimensions."""
    before = (slice(None),) * len(lanes)
    if node.op == "const":
        return node.attr
    if node.op == "iota":
        return np.arange(node.shape[0])
    if node.op == "expand":
        rank = len(lanes)
        kept = [place for place in node.attr if place is not None]
        x = args[0].reshape((*lanes, *(node.shape[place] for place in kept)))
        x = x.transpose((*range(rank), *(rank + np.argsort(kept))))
        return x.reshape((*lanes, *(n if d in kept else 1 for d, n in enumerate(node.shape))))
    if node.op in ("slice", "pad"):
        dim, start, step = node.attr
        count = (node if node.op == "slice" else node.args[0]).shape[dim]
        index = (*before, *[slice(None)] * dim, start + step * np.arange(count))
        if node.op == "slice":
            return args[0][index]
        padded = np.zeros((*lanes, *node.shape), args[0].dtype)
        padded[index] = args[0]
        return padded
    if node.op == "concatenate":
        return np.concatenate(args, len(lanes) + node.attr)
    if node.op in core.REDUCTIONS:
        return getattr(np, node.op)(args[0], len(lanes) + node.attr)
    rank = len(lanes) + len(node.shape)
    args = [x.reshape(x.shape + (1,) * (rank - x.ndim)) for x in args]
    return (FUNCTIONS.get(node.op) or getattr(np, node.op))(*args)


def _by_role(array, port):
    """A view with the time, the lanes and the core in that order; size 1 for what it lacks."""
    roles = (port.time, *port.lanes, *port.core)
    kept = [dim for dim in roles if dim is not None]
    view = array.transpose(*kept, *(dim for dim in range(port.rank) if dim not in kept))
    view = view[(..., *[0] * (port.rank - len(kept)))]
    return np.expand_dims(view, [place for place, dim in enumerate(roles) if dim is None])


def interpret(walk, extent, arguments):
    """The results of `engine.run`, for NumPy arrays and numbers."""
    lanes, length = extent.lanes, extent.length
    ports = [*walk.inputs, *(port for _, port in walk.saved)]
    given = [
        np.reshape(x, (1,) * (1 + len(lanes))) if np.ndim(x) == 0 else _by_role(x, port)
        for x, port in zip(arguments, ports, strict=False)
    ]

    def row(port, position):
        if port.entry is not None:
            return int(read(port.entry, position).item())
        return 0 if port.time is None else position

    def read(number, position):
        at = row(walk.inputs[number], position)
        if at < 0:
            return np.zeros(given[number].shape[1:], given[number].dtype)
        return given[number][at if len(given[number]) > 1 else 0]

    def evaluate(roots, parts, position=None):
        known = {}
        for node in ordered(roots):
            if node.op == "argument":
                value = read(node.attr, position)
            elif node.op == "state":
                value = parts[node.attr]
            else:
                value = _apply(node, [known[arg] for arg in node.args], lanes)
            value = np.asarray(value).astype(numpy_dtype(node.type))
            known[node] = np.broadcast_to(value, (*lanes, *node.shape))
        return [known[root] for root in roots]

    results = [np.zeros(shape, numpy_dtype(x)) for shape, x in engine.results_of(walk, extent)]

    def write(parts, position=None):
        for output, result in zip(walk.outputs, results, strict=False):
            port = output.port
            if (port.time is None) == (position is None) and (at := row(port, position)) >= 0:
                (value,) = evaluate([output.value], parts, position)
                summed = tuple(lane for lane, dim in enumerate(port.lanes) if dim is None)
                wide = np.result_type(value, np.float64) if output.dtype.is_inexact else value.dtype
                _by_role(result, port)[at] = value.sum(summed, wide, keepdims=True)

    positions = range(length)[:: -1 if walk.reverse else 1]
    with np.errstate(all="ignore"):
        if not walk.back:
            parts = evaluate(walk.forward.starts, ())
            for step, position in enumerate(positions):
                saves = zip(walk.saved, results[len(walk.outputs) :], strict=True)
                for (number, port), result in saves if step % INTERVAL == 0 else ():
                    _by_role(result, port)[step // INTERVAL] = parts[number]
                write(parts, position)
                parts = evaluate(walk.forward.nexts, parts, position)
            write(parts)
            return results
        saves = dict(zip(dict(walk.saved), given[len(walk.inputs) :], strict=True))
        before = []
        for step, position in enumerate(positions):
            if step % INTERVAL == 0:
                parts = {number: x[step // INTERVAL] for number, x in saves.items()}
            before.append(parts)
            nexts = evaluate([walk.forward.nexts[number] for number in saves], parts, position)
            parts = dict(zip(saves, nexts, strict=True))
        first = len(walk.forward.starts)
        back = dict(enumerate(evaluate(walk.back.starts, ()), first))
        for parts, position in zip(before[::-1], positions[::-1], strict=True):
            write(parts | back, position)
            back = dict(enumerate(evaluate(walk.back.nexts, parts | back, position), first))
        write(back)
    return results


def run(target, walk, extent, arguments):
    """On a target, with NumPy arrays in and out. One of NumPy's numbers goes by value."""
    values = [
        target.array(x) if isinstance(x, np.ndarray) else to_scalar(x.item(), BY_NAME[x.dtype.name])
        for x in arguments
    ]
    probe = target.array(np.zeros(1, np.float32))
    library = adapter_of(probe)
    device = library.describe(probe, "probe").device
    results = engine.run(walk, extent, library, device, list(map(library.argument, values)))
    return [target.numpy(result) for result in results]


class Sample(NamedTuple):
    """Its walk has two lanes. `make(rng, extent)` gives inputs, if random floats will not do."""

    walk: Walk
    make: object = None
    tolerance: float = 2e-5

    def arguments(self, extent, seed=0):
        """With the saves, if the walk reads them."""
        rng, walk = np.random.default_rng(seed), self.walk
        nodes = {x.attr: x for x in ordered(walk.values()) if x.op == "argument"}
        special = self.make(rng, extent) if self.make else {}

        def made(number, port):
            shape = extent.shape(port, nodes[number].shape)
            x = rng.uniform(-1, 1, shape)
            if nodes[number].type.kind == "complex":
                x = (x + 1j * rng.uniform(-1, 1, shape)) / 2
            return np.asarray(x, numpy_dtype(nodes[number].type))

        inputs = [special[i] if i in special else made(i, x) for i, x in enumerate(walk.inputs)]
        if not walk.back:
            return inputs
        return inputs + interpret(dataclasses.replace(walk, back=None), extent, inputs)


def call(op, *args):
    return Value(op, args[0].type, args)


def _port(text):
    """A letter for each dimension: t for the time, b and d for the lanes, i and j for the core."""
    time, *lanes = (text.index(letter) if letter in text else None for letter in "tbd")
    return Port(len(text), time, tuple(lanes), tuple(text.index(c) for c in "ij" if c in text))


def _ports(texts):
    return tuple(map(_port, texts.split()))


def _output(text, value, dtype=None):
    return Output(_port(text), value, dtype or value.type)


def _gated(time="btd", **options):
    """A gate that depends on the state, and a number by value."""
    x, initial, scale = (argument(number, FLOAT32) for number in range(3))
    h = state(0, FLOAT32)
    new = h / (h * h + 1) * scale + x
    forward = Pass((initial,), (new,), (_output(time, new), _output("bd", h)))
    walk = Walk(2, (*_ports(f"{time} d"), _port("")), forward, **options)
    return Sample(walk, lambda rng, extent: {2: np.float32(0.75)}, 0)


def _types():
    """Narrow, integer, bool and complex operands."""
    x, count, flag = argument(0, FLOAT32), argument(1, INT64), argument(2, BOOL)
    turn, z, n, seen = argument(3, COMPLEX64), state(0, COMPLEX64), state(1, INT64), state(2, BOOL)
    nexts = z * turn + x.cast(COMPLEX64), where(flag, n * 3 + count, n), seen ^ flag
    outputs = (
        _output("tbd", nexts[0]),
        _output("tbd", x * 2, BFLOAT16),
        _output("btd", nexts[1], INT32),
        _output("tbd", seen),
        _output("bd", z),
        _output("db", n),
        _output("t", n & 255),
        _output("b", z),
    )
    starts = argument(4, COMPLEX64), const(1, INT64), const(False, BOOL)
    walk = Walk(2, (*_ports("tbd tbd tb tbd"), _port("")), Pass(starts, nexts, outputs))

    def make(rng, extent):
        shape = extent.length, *extent.lanes
        return {
            0: rng.uniform(-1, 1, shape).astype(np.float16),
            1: rng.integers(-9, 9, shape, np.int8),
            2: rng.random(shape[:2]) < 0.5,
            4: np.complex64(0.5 - 2j),
        }

    return Sample(walk, make)


def selective(size, back=False, type=FLOAT32, ports="btd btd di bti bti", reverse=False):
    """Mamba's scan, or its gradients."""
    shape = (size,)
    u, raw = argument(0, type), argument(1, type)
    raw_a, b, c = (argument(number, type, shape) for number in (2, 3, 4))
    h, dt, a = state(0, type, shape), raw * raw, raw_a - 1
    gate = call("exp", dt * a)
    new = gate * h + dt * u * b
    ports, saves, zeros = ports.split(), _ports("btid"), core.full(0, type, shape)
    inputs = tuple(map(_port, ports))
    if not back:
        outputs = _output(ports[0], core.reduce("sum", new * c, 0)), _output("bdi", h)
        forward = Pass((zeros,), (new,), outputs)
        return Sample(Walk(2, inputs, forward, reverse, saves=saves))
    dy, passed, da = argument(5, type), state(1, type, shape), state(2, type, shape)
    dh = passed + dy * c
    slope, term = dh * gate * h, core.reduce("sum", dh * b, 0)
    ddt = term * u + core.reduce("sum", slope * a, 0)
    gradients = term * dt, ddt * raw * 2, da, dh * (dt * u), dy * new
    outputs = (*map(_output, ports, gradients), _output("bdi", passed))
    backward = Pass((argument(6, type, shape), zeros), (dh * gate, da + slope * dt), outputs)
    inputs += _ports(f"{ports[0]} bdi")
    return Sample(Walk(2, inputs, Pass((zeros,), (new,), ()), reverse, backward, saves))


def _unsaved():
    """A backward pass that needs one part of two, with a gradient summed over every lane."""
    x, w, dy = (argument(number, FLOAT64) for number in range(3))
    unused, h, dh, dw = (state(number, FLOAT64) for number in range(4))
    zero, total = const(0, FLOAT64), dh + dy
    forward = Pass((zero, zero), (unused + x, h * w + x), ())
    outputs = _output("td", total), _output("", dw, FLOAT32)
    back = Pass((zero, zero), (total * w, dw + total * h), outputs)
    inputs = _port("td"), _port(""), _port("btd")
    return Sample(Walk(2, inputs, forward, back=back, saves=(None, _port("tbd"))), None, 1e-6)


def costly():
    """A backward pass whose work lies mostly off the chain, with a gradient that only adds up."""
    x, w, dy = (argument(number, FLOAT32) for number in range(3))
    h, dh, dw = (state(number, FLOAT32) for number in range(3))
    gate, zero = call("sigmoid", call("tanh", x) + call("softplus", x * w)), const(0, FLOAT32)
    total = dh + dy
    outputs = _output("btd", call("tanh", total * h)), _output("bt", total), _output("d", dw)
    back = Pass((zero, zero + 1), (total * gate, dw + call("tanh", total * x)), outputs)
    forward = Pass((zero,), (h * gate + x,), ())
    return Sample(Walk(2, _ports("btd d btd"), forward, back=back, saves=_ports("btd")))


def product(p, q):
    shape = p.shape[0], p.shape[1], q.shape[1]
    return core.reduce("sum", core.expand(p, shape, (0, 1)) * core.expand(q, shape, (1, 2)), 1)


def matrices(size):
    """Products of matrices, transposed at each step."""
    shape = size, size
    m, h = argument(0, FLOAT32, shape), state(0, FLOAT32, shape)
    new = core.expand(product(m, h), shape, (1, 0)) * (1 / size) + m
    outputs = _output("tbdi", core.reduce("sum", new, 1)), _output("bdji", h)
    forward = Pass((argument(1, FLOAT32, shape),), (new,), outputs)
    return Sample(Walk(2, _ports("tbdij ij"), forward))


def dense(size):
    """A recurrent layer whose weights all lanes share."""
    x, w = argument(0, FLOAT32, (size,)), argument(1, FLOAT32, (size, size))
    h = state(0, FLOAT32, (size,))
    mixed = core.reduce("sum", w * core.expand(h, w.shape, (1,)), 1) * size**-0.5 + x
    new = mixed / (abs(mixed) + 1)
    forward = Pass((core.full(0, FLOAT32, (size,)),), (new,), (_output("btdi", new),))
    return Sample(Walk(2, _ports("btdi ij"), forward))


def markov(size):
    """A hidden Markov model's likelihood, and its best paths."""
    shape = (size,)
    seen, moves = argument(0, FLOAT64, shape), argument(1, FLOAT64, (size, size))
    alpha, best = state(0, FLOAT64, shape), state(1, FLOAT64, shape)
    terms, paths = (core.expand(x, moves.shape, (0,)) + moves for x in (alpha, best))
    top = core.reduce("max", terms, 0)
    total = core.reduce("sum", call("exp", terms - core.expand(top, moves.shape, (1,))), 0)
    nexts = call("log", total) + top + seen, core.reduce("max", paths, 0) + seen
    outputs = (
        _output("tbdi", core.reduce("argmax", paths, 0), INT32),
        _output("bdi", alpha),
        _output("bd", core.reduce("min", best, 0)),
    )
    starts = core.full(0, FLOAT64, shape), core.iota(size).cast(FLOAT64) * 0.01
    return Sample(Walk(2, _ports("tbdi ij"), Pass(starts, nexts, outputs)), None, 1e-12)


def all_pole(order):
    """A delay line: slices, a concatenation and a pad."""
    x, a = argument(0, FLOAT32), argument(1, FLOAT32, (order,))
    past = state(0, FLOAT32, (order,))
    y = x - core.reduce("sum", a * past, 0) * (1 / order)
    new = core.concatenate([core.expand(y, (1,), ()), core.take(past, 0, range(order - 1))], 0)
    odd = core.take(new, 0, range(order - 1, -1, -2))
    spread = core.pad(odd, 0, range(1, 3 * odd.shape[0], 3), 2 * order)
    outputs = _output("bdt", y), _output("bdi", past), _output("btdi", spread + x)
    forward = Pass((core.full(0, FLOAT32, (order,)),), (new,), outputs)
    return Sample(Walk(2, _ports("bdt bti"), forward))


def _entries(reverse):
    """Segments that each have an initial and a final state."""
    first, last = argument(1, INT64), 2
    x, initial, h = argument(0, FLOAT32), argument(3, FLOAT32, (2,)), state(0, FLOAT32, (2,))
    new = where(first < 0, h, 0) * 0.5 + initial + x
    outputs = Output(_port("btdi")._replace(entry=last), new, FLOAT32), _output("btdi", new)
    inputs = (*_ports("btd t t"), _port("tdi")._replace(entry=1))
    walk = Walk(2, inputs, Pass((core.full(0, FLOAT32, (2,)),), (new,), outputs), reverse)

    def make(rng, extent):
        entries = np.full((2, extent.length), -1)
        count = min(extent.length, extent.entries - 1)
        for row in entries:
            row[rng.permutation(extent.length)[:count]] = rng.permutation(extent.entries)[:count]
        return {1: entries[0], 2: entries[1].astype(np.int32)}

    return Sample(walk, make, 0)


def _stateless():
    x = argument(0, FLOAT32)
    return Sample(Walk(2, _ports("btd"), Pass((), (), (_output("bt", x * x),))))


def _long():
    """Hundreds of operations, on parts of the state that change places."""
    x, vector = argument(0, FLOAT32), state(0, FLOAT32, (9,))
    parts = [state(number, FLOAT32) for number in range(1, 131)]
    nexts = [part * 0.5 + x * (number / 130) - parts[0] * 0.25 for number, part in enumerate(parts)]
    new = core.take(vector, 0, range(8, -1, -1))
    for part in nexts[::13]:
        new = new * 0.5 + core.reduce("max", new, 0) * 0.25 + part
    starts = core.iota(9).cast(FLOAT32), *(const(number, FLOAT32) for number in range(130))
    outputs = _output("tbdi", new), _output("bd", parts[7])
    return Sample(
        Walk(2, _ports("tbd"), Pass(starts, (new, *nexts[1:], nexts[0]), outputs)), None, 0
    )


def only():
    """Input 3 says which lanes' results count."""
    walk = _gated().walk
    walk = dataclasses.replace(walk, inputs=(*walk.inputs, _port("bd")), only=3)
    return Sample(walk, lambda rng, x: {2: np.float32(0.75), 3: rng.random(x.lanes) < 0.05}, 0)


SAMPLES = {
    "gated": _gated,
    "gated, reversed, time last": functools.partial(_gated, "bdt", reverse=True),
    "types": _types,
    "selective": functools.partial(selective, 4),
    "selective, back": functools.partial(selective, 4, True),
    "selective, reversed, time last": functools.partial(
        selective, 3, ports="bdt bdt di bit bit", reverse=True
    ),
    "selective, reversed, time last, back": functools.partial(
        selective, 3, True, ports="bdt bdt di bit bit", reverse=True
    ),
    "costly": costly,
    "unsaved part": _unsaved,
    "matrices": functools.partial(matrices, 3),
    "dense": functools.partial(dense, 5),
    "markov": functools.partial(markov, 3),
    "all-pole": functools.partial(all_pole, 5),
    "entries": functools.partial(_entries, False),
    "entries, reversed": functools.partial(_entries, True),
    "stateless": _stateless,
}


LARGE_SAMPLES = {
    "large matrices": functools.partial(matrices, 19),
    "large dense": functools.partial(dense, 75),
    "large markov": functools.partial(markov, 18),
    "large all-pole": functools.partial(all_pole, 203),
    "large selective": functools.partial(selective, 67),
    "large selective, back": functools.partial(selective, 67, True),
    "long": _long,
}


def assert_close(results, expected, tolerance):
    """Relative to each result's largest number."""
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), number
        if wanted.dtype.kind in "fc" and tolerance:
            bound = tolerance * abs(wanted).max(initial=0)
            np.testing.assert_allclose(result, wanted, 0, bound, err_msg=f"result {number}")
        else:
            np.testing.assert_array_equal(result, wanted, f"result {number}")


def check(target, sample, extent, arguments=None):
    arguments = arguments or sample.arguments(extent)
    results = run(target, sample.walk, extent, arguments)
    assert_close(results, interpret(sample.walk, extent, arguments), sample.tolerance)
    return results

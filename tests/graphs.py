"""Traces functions, and computes their graphs with NumPy."""

import numpy as np
from scipy import special
from walks import FUNCTIONS

from scanforge._adapters import adapter_of
from scanforge._engine.arrays import Scalar
from scanforge._engine.scalars import numpy_dtype
from scanforge._expr.graph import ordered
from scanforge._tracing.tracer import Leaf, trace

ELEMENTWISE = {
    **FUNCTIONS,
    "sigmoid": special.expit,
    "rsqrt": lambda x: x**-0.5,
    **dict.fromkeys(("cast", "stop_gradient", "with_slopes"), lambda x, *_: x),
}


def traced(function, *arrays):
    adapter = adapter_of(arrays[0])
    leaves = [Leaf(tuple(x.shape), adapter.to_dtype(x.dtype)) for x in arrays]
    return trace(lambda xs: [function(*xs)], leaves, adapter.dialect())


def traced_on(function, *arrays):
    graph, outside = traced(function, *arrays)
    arguments = list(map(on_host, (*arrays, *outside)))
    (result,), values = graph.results, {}
    for node in ordered([result.value]):
        with np.errstate(all="ignore"):
            value = computed(node, [values[arg] for arg in node.args], arguments)
            values[node] = np.asarray(value).astype(node.type.name)
        assert values[node].shape == node.shape
    return values[result.value].astype(numpy_dtype(result.dtype))


def on_host(x):
    if isinstance(x, Scalar):
        return np.array(x.words, f"u{x.dtype.part.itemsize}").view(x.dtype.name)[0]
    return np.asarray(x.detach() if hasattr(x, "detach") else x)


def computed(node, args, arguments):
    op, attr = node.op, node.attr
    if op == "argument":
        return arguments[attr]
    if op == "const":
        return attr
    if op == "iota":
        return np.arange(*node.shape)
    if op == "expand":
        places = [place for place in attr if place is not None]
        x = args[0].reshape([node.shape[place] for place in places]).transpose(np.argsort(places))
        sizes = [size if dim in places else 1 for dim, size in enumerate(node.shape)]
        return np.broadcast_to(x.reshape(sizes), node.shape)
    if op == "slice":
        dim, start, step = attr
        return args[0].take(start + step * np.arange(node.shape[dim]), dim)
    if op == "pad":
        (dim, start, step), result = attr, np.zeros(node.shape, args[0].dtype)
        result[(slice(None),) * dim + (start + step * np.arange(args[0].shape[dim]),)] = args[0]
        return result
    if op == "concatenate":
        return np.concatenate(args, attr)
    if op in ("sum", "max", "min", "argmax"):
        return getattr(np, op)(args[0], attr)
    assert all(arg.shape in ((), node.shape) for arg in args)
    if op not in ("lt", "le", "eq", "ne"):
        assert len({arg.dtype for arg in args[op == "select" :]}) == 1
    return (ELEMENTWISE.get(op) or getattr(np, op))(*args)

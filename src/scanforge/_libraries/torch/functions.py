"""PyTorch's functions and methods, for stand-ins. Each keeps PyTorch's gradient at ties."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from scanforge._dtypes import INT64
from scanforge._libraries.torch.layers import LAYERS
from scanforge._tracing import compounds, errors, functions, stand_in
from scanforge._tracing.functions import Operand, along, operation
from scanforge._tracing.stand_in import Function, in_place
from scanforge._tracing.terms import dimension
from scanforge._tracing.tracer import StandIn, apply

_NUMPY = stand_in.FUNCTIONS


def _promoted(*operands: Operand) -> list[Operand]:
    """With tensors of integers in the common type, so that no product of theirs wraps early."""
    xs = [functions.traced(x, operands) for x in operands]
    dtype = xs[0]._trace.dialect.promotion.common([x._term for x in xs])
    return [x if x._term.weak or functions.is_inexact(x) else functions.cast(x, dtype) for x in xs]


def _add_product(op: str) -> Function:
    def function(input: Operand, tensor1: Operand, tensor2: Operand, *, value: Any = 1) -> Operand:
        input, tensor1, tensor2 = _promoted(input, tensor1, tensor2)
        return input + apply(op, value * tensor1, tensor2)

    return function


def _scaled(op: str) -> Function:
    def function(input: Operand, other: Operand, *, alpha: Any = None) -> Operand:
        if alpha is None:
            return apply(op, input, other)
        input, other = _promoted(input, other)
        return apply(op, input, other * alpha)

    return function


def _divide(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Operand:
    if rounding_mode not in (None, "floor"):
        raise errors.option("div", f"rounding_mode={rounding_mode!r}")
    return apply("floor_divide" if rounding_mode else "divide", input, other)


def _lerp(input: Operand, end: Operand, weight: Operand) -> Operand:
    """From the nearer end, as PyTorch does, so that both ends are exact."""
    input, end, weight = (functions.traced(x, (input, end, weight)) for x in (input, end, weight))
    gap = end - input
    return apply("where", abs(weight) < 0.5, input + weight * gap, end - gap * (1 - weight))


def _softplus(input: Operand, beta: float = 1, threshold: float = 20) -> Operand:
    scaled = input if beta == 1 else input * beta
    smooth = apply("softplus", scaled)
    smooth = smooth if beta == 1 else smooth / beta
    if threshold >= 20 and input._term.dtype.bits < 64:  # beyond it, float32 sees no difference
        return smooth
    return apply("where", scaled > threshold, input, smooth)


def _hardtanh(input: Operand, min_val: float = -1, max_val: float = 1) -> Operand:
    """Unlike `clamp`, it passes no gradient at a bound."""
    return apply(
        "where", input <= min_val, min_val, apply("where", input >= max_val, max_val, input)
    )


def _leaky_relu(input: Operand, negative_slope: float = 0.01) -> Operand:
    return apply("where", input > 0, input, input * negative_slope)


def _elu(input: Operand, alpha: float = 1) -> Operand:
    return apply("where", input > 0, input, apply("expm1", input) * alpha)


def _gelu(input: Operand, approximate: str = "none") -> Operand:
    if approximate != "tanh":
        raise errors.option("gelu", 'the error function; pass approximate="tanh"')
    inner = math.sqrt(2 / math.pi) * (input + 0.044715 * input**3)
    return 0.5 * input * (1 + apply("tanh", inner))


def _activation(function: Function) -> Function:
    def activation(input: Operand, *args: Any, inplace: bool = False, **kwargs: Any) -> Operand:
        return (in_place(function) if inplace else function)(input, *args, **kwargs)

    return activation


def _broadcast_tensors(*tensors: Operand) -> tuple[Operand, ...]:
    shape = torch.broadcast_shapes(*[x.shape for x in tensors])  # type: ignore[no-untyped-call]
    return tuple([functions.broadcast_to(functions.traced(x, tensors), shape) for x in tensors])


def _classes_dim(input: Operand, dim: int | None) -> int:
    """Without one, a softmax takes the first after what it guesses to be a batch."""
    return int(input.ndim not in (0, 1, 3)) if dim is None else dim


def _log_softmax(input: Operand, dim: Any, dtype: Any = None, _stacklevel: int = 0) -> Operand:
    dim = _classes_dim(input, dim)
    x = input if dtype is None else input.to(dtype)
    x = x - functions.max(x, dim, keepdims=True).detach()
    return x - x.exp().sum(dim, True).log()


def _softmax(input: Operand, dim: Any, dtype: Any = None, _stacklevel: int = 0) -> Operand:
    dim = _classes_dim(input, dim)
    x = input if dtype is None else input.to(dtype)
    weights = (x - functions.max(x, dim, keepdims=True).detach()).exp()
    return weights / weights.sum(dim, True)


def _normalize(
    input: Operand, p: float = 2, dim: int = 1, eps: float = 1e-12, out: Any = None
) -> Any:
    if p != 2 or out is not None:
        raise errors.option("normalize", "out, or with a p other than 2")
    return input / (input * input.conj()).real.sum(dim, True).sqrt().clamp_min(eps)


def _norm(
    input: Operand, p: Any = "fro", dim: Any = None, keepdim: bool = False, **more: Any
) -> Any:
    """Unlike `linalg.norm`, it takes a matrix for a long vector."""
    if any(value is not None for value in more.values()):
        raise errors.option("norm", "dtype or out")
    return compounds.norm(input, None if p in (2, "fro") else p, dim, keepdim)


def _spread(function: Function) -> Function:
    def spread(
        input: Operand,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Operand:
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        ddof = int(unbiased) if correction is None else correction
        return function(input, None if dim in ((), []) else dim, ddof=ddof, keepdims=keepdim)

    return spread


def _reduction(function: Function) -> Function:
    def reduce(input: Operand, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
        x = input if dtype is None else input.to(dtype)
        every = not x.ndim or (isinstance(dim, (tuple, list)) and not dim)
        result = function(x, None if every else dim, keepdims=keepdim)
        return result if dtype is None else result.to(dtype)

    return reduce


def _extreme(name: str) -> Function:
    """Along a dimension, only the first extreme entry gets a gradient."""

    def function(input: Operand, dim: Any = None, keepdim: bool = False, other: Any = None) -> Any:
        if other is not None or isinstance(dim, StandIn | torch.Tensor):
            return apply(f"{name}imum", input, dim if other is None else other)
        if dim is None:
            return getattr(functions, name)(input)
        index = getattr(functions, f"arg{name}")(input, dim)
        pair = input._trace.apply("pick", (input, index), (dim,)), index
        return getattr(torch.return_types, name)([x.unsqueeze(dim) if keepdim else x for x in pair])

    return function


def _squeeze(input: Operand, dim: Any = None) -> Operand:
    if dim is not None:
        dims = (dimension(d, input.ndim) for d in functions.sizes_of(dim)) if input.ndim else ()
        dim = [d for d in dims if input.shape[d] == 1]
    return functions.squeeze(input, dim)


def _expand(input: Operand, *sizes: Any) -> Operand:
    sizes = functions.sizes_of(sizes)
    own = (*[-1] * (len(sizes) - input.ndim), *input.shape)
    shape = [old if type(n) is int and n == -1 else n for n, old in zip(sizes, own, strict=False)]
    return functions.broadcast_to(input, shape)


def _flatten(input: Operand, start_dim: int = 0, end_dim: int = -1) -> Operand:
    shape = input.shape or (1,)
    first, stop = dimension(start_dim, len(shape)), dimension(end_dim, len(shape)) + 1
    return input.reshape(*shape[:first], math.prod(shape[first:stop]), *shape[stop:])


def _split(tensor: Operand, split_size_or_sections: Any, dim: int = 0) -> tuple[Operand, ...]:
    sizes, size = split_size_or_sections, tensor.shape[dimension(dim, tensor.ndim)]
    if not isinstance(sizes, Sequence):
        return tuple(functions.split(tensor, range(sizes, size, sizes), dim))
    if sum(sizes) != size:
        raise errors.InvalidError(f"cannot split {size} entries into {sizes}")
    return tuple(functions.split(tensor, itertools.accumulate(sizes[:-1]), dim))


def _narrow(input: Operand, dim: int, start: int, length: int) -> Operand:
    start += input.shape[dim] * (start < 0)
    return along(input, dim, slice(start, start + length))


def _einsum(equation: str, *operands: Any) -> Operand:
    is_listed = len(operands) == 1 and isinstance(operands[0], tuple | list)
    return functions.einsum(equation, *(operands[0] if is_listed else operands))


def _to(input: Operand, *args: Any, dtype: Any = None, copy: bool = False, **placement: Any) -> Any:
    """A device is ignored: a scan has one."""
    for argument in args:
        if isinstance(argument, type | torch.dtype | torch.Tensor | StandIn):
            dtype = getattr(argument, "dtype", argument)
    return functions.astype(input, dtype or input.dtype, copy=copy)


def _like(function: Function) -> Function:
    def like(*args: Any, dtype: Any = None, device: Any = None, **kwargs: Any) -> Operand:
        return function(*args, dtype=dtype, **kwargs)

    return like


def _new_full(input: Operand, size: Any, fill_value: Any, dtype: Any = None) -> Operand:
    number = _to(functions.traced(fill_value, [input]), dtype=dtype or input.dtype)
    return number.expand(size).clone()


def _masked_fill(input: Operand, mask: Operand, value: Operand) -> Operand:
    input, value = (functions.traced(x, (input, mask, value)) for x in (input, value))
    return apply("where", mask, value.to(input.dtype), input).to(input.dtype, copy=True)


def _only(function: Function) -> Function:
    return lambda input: function(input)


def _pair(function: Function) -> Function:
    return lambda input, other: function(input, other)


_UNARY = (
    "absolute negative positive sqrt exp exp2 expm1 log log1p log2 log10 sin cos tanh "
    "floor ceil isnan isinf isfinite logical_not real imag tan arctan sinh cosh trunc"
)
_BINARY = (
    "multiply floor_divide remainder maximum minimum logaddexp arctan2 matmul dot outer "
    "less less_equal greater greater_equal not_equal fmax fmin "
    "bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor"
)
FUNCTIONS: dict[str, Function] = {
    **{name: _only(_NUMPY[name]) for name in _UNARY.split()},
    **{name: _pair(_NUMPY[name]) for name in _BINARY.split()},
    **{name: _only(operation(name)) for name in ("sigmoid", "rsqrt")},
    **{
        name: _reduction(_NUMPY[name])
        for name in ("sum", "mean", "prod", "amax", "amin", "argmax", "argmin", "any", "all")
    },
    "square": _only(functions.square(INT64)),
    "logsumexp": _reduction(functions.logsumexp),
    "normalize": _normalize,
    **LAYERS,
    **{name: _spread(_NUMPY[name]) for name in ("var", "std")},
    "norm": _norm,
    "linalg_norm": lambda A, ord=None, dim=None, keepdim=False: compounds.norm(
        A, ord, dim, keepdim
    ),
    "linalg_vector_norm": lambda x, ord=2, dim=None, keepdim=False: _norm(x, ord, dim, keepdim),
    "nan_to_num": lambda input, nan=0.0, posinf=None, neginf=None: compounds.nan_to_num(
        input, nan=nan, posinf=posinf, neginf=neginf
    ),
    "diff": lambda input, n=1, dim=-1: compounds.diff(input, n, dim),
    "hstack": lambda tensors: compounds.hstack(tensors),
    "addmm": lambda input, mat1, mat2: input + functions.traced(mat1, (input, mat2)) @ mat2,
    **{name: _extreme(name) for name in ("max", "min")},
    **{name: _like(_NUMPY[name]) for name in ("zeros_like", "ones_like", "empty_like")},
    "full_like": _like(functions.full_like),
    "add": _scaled("add"),
    "sub": _scaled("subtract"),
    "div": _divide,
    "pow": lambda input, exponent: functions.power(input, exponent),
    "eq": _pair(_NUMPY["equal"]),
    "bitwise_not": _only(_NUMPY["invert"]),
    "bitwise_left_shift": _pair(_NUMPY["left_shift"]),
    "bitwise_right_shift": _pair(_NUMPY["right_shift"]),
    "conj": _only(_NUMPY["conjugate"]),
    "complex": lambda real, imag: apply("complex", real, imag),
    "sign": lambda input: apply("where", apply("isnan", input), 0, apply("sign", input)),
    "reciprocal": lambda input: 1 / input,
    "round": lambda input, decimals=0: functions.round(input, decimals),
    "addcmul": _add_product("multiply"),
    "addcdiv": _add_product("divide"),
    "lerp": _lerp,
    "where": lambda condition, input, other: apply("where", condition, input, other),
    "masked_fill": _masked_fill,
    "clamp": lambda input, min=None, max=None: functions.clip(input, min, max),
    "clamp_min": lambda input, min: functions.clip(input, min),
    "clamp_max": lambda input, max: functions.clip(input, None, max),
    "relu": _activation(_only(operation("relu"))),
    "relu6": _activation(lambda input: _hardtanh(input, 0, 6)),
    "leaky_relu": _activation(_leaky_relu),
    "hardtanh": _activation(_hardtanh),
    "elu": _activation(_elu),
    "silu": _activation(functions.silu),
    "gelu": _gelu,
    "softplus": _softplus,
    "log_sigmoid": lambda input: -apply("softplus", -input),
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "einsum": _einsum,
    "detach": lambda input: input._trace.view("stop_gradient", input),
    "clone": lambda input, memory_format=None: functions.copy(input),
    # A view is taken to have gaps, since nobody asks this of one that has none.
    "contiguous": lambda input: input.clone() if input._origin else input,
    "to": _to,
    "type_as": lambda input, other: _to(input, other),
    "unsqueeze": lambda input, dim: functions.expand_dims(input, dim),
    "squeeze": _squeeze,
    "reshape": functions.reshape,
    "view_as": lambda input, other: functions.reshape(input, other.shape),
    "flatten": _flatten,
    "expand": _expand,
    "expand_as": lambda input, other: functions.broadcast_to(input, other.shape),
    "transpose": lambda input, dim0, dim1: functions.swapaxes(input, dim0, dim1),
    "permute": lambda input, *order, dims=None: functions.transpose(input, dims or order),
    "t": _only(functions.transpose),
    "movedim": lambda input, source, destination: functions.moveaxis(input, source, destination),
    "flip": lambda input, *axes, dims=None: functions.flip(input, dims or axes).clone(),
    "roll": lambda input, shifts, dims=None: functions.roll(input, shifts, dims),
    "select": lambda input, dim, index: along(input, dim, index),
    "narrow": _narrow,
    "unbind": lambda input, dim=0: functions.unstack(input, dim),
    "split": _split,
    "chunk": lambda input, chunks, dim=0: _split(input, -(-input.shape[dim] // chunks), dim),
    "broadcast_tensors": _broadcast_tensors,
    "stack": lambda tensors, dim=0: functions.stack(tensors, dim),
    "cat": lambda tensors, dim=0: functions.concatenate(tensors, dim),
}
_SYNONYMS = {
    "absolute": "abs",
    "negative": "neg",
    "sub": "subtract",
    "multiply": "mul",
    "div": "divide true_divide",
    "floor_divide": "__floordiv__",
    "matmul": "mm bmm mv",
    "addmm": "addmv baddbmm",
    "arctan": "atan",
    "arctan2": "atan2",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "not_equal": "ne",
    "eq": "__eq__",
    "bitwise_and": "__and__",
    "bitwise_or": "__or__",
    "bitwise_xor": "__xor__",
    "bitwise_left_shift": "__lshift__",
    "bitwise_right_shift": "__rshift__",
    "clamp": "clip",
    "sigmoid": "special_expit",
    "logsumexp": "special_logsumexp",
    "reshape": "view",
    "view_as": "reshape_as",
    "expand": "broadcast_to",
    "transpose": "swapaxes swapdims",
    "movedim": "moveaxis",
    "cat": "concat concatenate",
}
FUNCTIONS |= {new: FUNCTIONS[old] for old, names in _SYNONYMS.items() for new in names.split()}
_CASTS = {
    "float": torch.float32,
    "double": torch.float64,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "long": torch.int64,
    "int": torch.int32,
    "byte": torch.uint8,
    "bool": torch.bool,
}
METHODS: dict[str, Function] = {
    **{
        name: f
        for name, f in FUNCTIONS.items()
        if callable(getattr(torch.Tensor, name, None)) and name[0] != "_"
    },
    **{name: functools.partial(_to, dtype=dtype) for name, dtype in _CASTS.items()},
    "where": lambda input, condition, other: apply("where", condition, input, other),
    "type": lambda input, dtype: _to(input, dtype=dtype),
    "new_full": _like(_new_full),
    "new_zeros": _like(lambda input, *size, dtype: _new_full(input, size, 0, dtype)),
    "new_ones": _like(lambda input, *size, dtype: _new_full(input, size, 1, dtype)),
    "size": lambda input, dim=None: input.shape if dim is None else input.shape[dim],
    "dim": operator.attrgetter("ndim"),
    "numel": lambda input: math.prod(input.shape),
    "is_complex": lambda input: input.dtype.is_complex,
    "is_floating_point": lambda input: input.dtype.is_floating_point,
}
# In place, these change a tensor but not its views, which a write cannot express.
_MOVES = ("t", "transpose", "swapaxes", "swapdims", "squeeze", "unsqueeze", "detach")
METHODS |= {
    **{
        f"{name}_": in_place(f)
        for name, f in METHODS.items()
        if hasattr(torch.Tensor, f"{name}_") and name not in _MOVES
    },
    **dict.fromkeys(("copy_", "fill_"), in_place(functions.full_like)),
    "zero_": in_place(functions.zeros_like),
}


FUNCTIONS |= {
    name: METHODS[name]
    for name in ("relu_", "sigmoid_", "tanh_", "clamp_", "numel", "is_complex", "is_floating_point")
}

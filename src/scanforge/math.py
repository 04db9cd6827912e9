"""The functions that a `step` of `scan` and a `combine` of `associative_scan` may call.

They also take numbers and every library's real arrays, so the same function runs in a plain loop.
Types promote as in that library, and special values follow IEEE 754 without a warning.
"""

import sys as _sys
import typing as _typing

from scanforge import _adapters
from scanforge._libraries.paddle.static import with_source_kept as _with_source_kept
from scanforge._tracing import functions as _functions
from scanforge._tracing.tracer import StandIn as _StandIn

__all__ = [
    "abs",
    "argmax",
    "astype",
    "atan2",
    "clip",
    "concatenate",
    "cos",
    "exp",
    "expm1",
    "floor",
    "isnan",
    "log",
    "log1p",
    "logaddexp",
    "logsumexp",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "min",
    "minimum",
    "rsqrt",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "softplus",
    "sqrt",
    "stack",
    "stop_gradient",
    "sum",
    "tanh",
    "where",
]

# A traced value, a number or an array.
_Value: _typing.TypeAlias = _typing.Any
_Axis: _typing.TypeAlias = int | tuple[int, ...] | None


def _apply(op: str, *operands: _Value) -> _Value:
    for operand in operands:
        if isinstance(operand, _StandIn):
            result = operand._trace.apply(op, operands)
            return result if op == "stop_gradient" else _functions.typed(result)
    return _on_arrays(op, operands, operands)


def _call(name: str, operands: _typing.Sequence[_Value], *arguments: _typing.Any) -> _Value:
    for operand in operands:
        if isinstance(operand, _StandIn):
            return _functions.typed(getattr(_functions, name)(*arguments))
    return _on_arrays(name, operands, arguments)


def _reduce(name: str, x: _Value, axis: _Axis, keepdims: bool) -> _Value:
    if isinstance(x, _StandIn):
        return getattr(_functions, name)(x, axis, keepdims=keepdims)
    return _on_arrays(name, (x,), (x, axis, keepdims))


@_with_source_kept
def _on_arrays(
    name: str, operands: _typing.Sequence[_Value], arguments: _typing.Sequence[_typing.Any]
) -> _Value:
    torch = _sys.modules.get("torch")
    for operand in operands:
        # `torch.compile` cannot find an adapter.
        if torch and (isinstance(operand, torch.Tensor) or hasattr(operand, "__torch_function__")):
            from scanforge._libraries.torch import tensor_math

            return tensor_math.compute(name, *arguments)
        adapter = _adapters.adapter_of(operand)
        if adapter and adapter is not _adapters.NUMPY:
            return adapter.dialect().compute(name, *arguments)
    return _adapters.NUMPY.dialect().compute(name, *arguments)


def where(condition: _Value, if_true: _Value, if_false: _Value, /) -> _Value:
    """`if_true` where `condition` is nonzero, else `if_false`. A NaN in the other does no harm."""
    return _apply("where", condition, if_true, if_false)


def maximum(a: _Value, b: _Value, /) -> _Value:
    """The larger of two real values, or NaN if either is NaN."""
    return _apply("maximum", a, b)


def minimum(a: _Value, b: _Value, /) -> _Value:
    """The smaller of two real values, or NaN if either is NaN."""
    return _apply("minimum", a, b)


def abs(x: _Value, /) -> _Value:
    """The magnitude of a real or complex value. The lowest signed integer stays as it is."""
    return _apply("absolute", x)


def sqrt(x: _Value, /) -> _Value:
    """The square root: NaN for a negative real, the principal value if complex."""
    return _apply("sqrt", x)


def exp(x: _Value, /) -> _Value:
    """e to the power of a real or complex value."""
    return _apply("exp", x)


def log(x: _Value, /) -> _Value:
    """The natural logarithm: -inf at 0, NaN for a negative real, the principal value if complex."""
    return _apply("log", x)


def log1p(x: _Value, /) -> _Value:
    """log(1 + x), accurate also where x is tiny."""
    return _apply("log1p", x)


def sin(x: _Value, /) -> _Value:
    """The sine of an angle in radians. In a scan, NaN beyond 2^50 in magnitude."""
    return _apply("sin", x)


def cos(x: _Value, /) -> _Value:
    """The cosine of an angle in radians. In a scan, NaN beyond 2^50 in magnitude."""
    return _apply("cos", x)


def atan2(y: _Value, x: _Value, /) -> _Value:
    """The angle of the point (x, y), from -pi to pi."""
    return _apply("arctan2", y, x)


def isnan(x: _Value, /) -> _Value:
    """Whether a value, or either part of a complex one, is NaN."""
    return _apply("isnan", x)


def tanh(x: _Value, /) -> _Value:
    """The hyperbolic tangent."""
    return _apply("tanh", x)


def sigmoid(x: _Value, /) -> _Value:
    """1 / (1 + exp(-x)), without overflow."""
    return _apply("sigmoid", x)


def softplus(x: _Value, /) -> _Value:
    """log(1 + exp(x)) of a real value, without overflow."""
    return _apply("softplus", x)


def silu(x: _Value, /) -> _Value:
    """x * sigmoid(x)."""
    return _call("silu", (x,), x)


def expm1(x: _Value, /) -> _Value:
    """exp(x) - 1, accurate also where x is tiny."""
    return _apply("expm1", x)


def logaddexp(a: _Value, b: _Value, /) -> _Value:
    """log(exp(a) + exp(b)) of real values, without overflow."""
    return _apply("logaddexp", a, b)


def rsqrt(x: _Value, /) -> _Value:
    """1 / sqrt(x)."""
    return _apply("rsqrt", x)


def clip(x: _Value, /, min: _Value = None, max: _Value = None) -> _Value:
    """`x`, but at least `min` and at most `max`. At a bound, the gradient is that of `x`."""
    return _call("clip", (x, min, max), x, min, max)


def sign(x: _Value, /) -> _Value:
    """-1, 0 or 1, by the sign of a real value."""
    return _apply("sign", x)


def floor(x: _Value, /) -> _Value:
    """The largest whole number that is not above a real value, in that value's type."""
    return _apply("floor", x)


def stop_gradient(x: _Value, /) -> _Value:
    """The same value, through which no gradient passes."""
    return _apply("stop_gradient", x)


def astype(x: _Value, dtype: _typing.Any, /) -> _Value:
    """`x` in another type: the library's own, or a name such as "float32"."""
    return _call("astype", (x,), x, dtype)


def stack(arrays: _typing.Iterable[_Value], /, axis: int = 0) -> _Value:
    """Joins values, which may be numbers and which broadcast, along a new dimension."""
    parts = list(arrays)
    return _call("stack", parts, parts, axis)


def concatenate(arrays: _typing.Iterable[_Value], /, axis: int = 0) -> _Value:
    """Joins arrays along one of their dimensions."""
    parts = list(arrays)
    return _call("concatenate", parts, parts, axis)


def matrix_transpose(x: _Value, /) -> _Value:
    """Swaps the last two dimensions."""
    return _call("matrix_transpose", (x,), x)


def matmul(a: _Value, b: _Value, /) -> _Value:
    """a @ b."""
    return _apply("matmul", a, b)


def sum(x: _Value, /, axis: _Axis = None, *, keepdims: bool = False) -> _Value:
    """The sum along those dimensions, or along all."""
    return _reduce("sum", x, axis, keepdims)


def max(x: _Value, /, axis: _Axis = None, *, keepdims: bool = False) -> _Value:
    """The largest entry, or NaN if one is. Equal ones share the gradient."""
    return _reduce("max", x, axis, keepdims)


def min(x: _Value, /, axis: _Axis = None, *, keepdims: bool = False) -> _Value:
    """The smallest entry, or NaN if one is. Equal ones share the gradient."""
    return _reduce("min", x, axis, keepdims)


def argmax(x: _Value, /, axis: int | None = None, *, keepdims: bool = False) -> _Value:
    """The index of the first NaN, or else of the first largest entry."""
    return _reduce("argmax", x, axis, keepdims)


def logsumexp(x: _Value, /, axis: _Axis = None, *, keepdims: bool = False) -> _Value:
    """log(sum(exp(x))) of real values, without overflow."""
    return _reduce("logsumexp", x, axis, keepdims)

"""The stand-in for an array, with Python's operators and NumPy's methods and functions."""

from __future__ import annotations

import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from scanforge._dtypes import INT8
from scanforge._layout import Shape
from scanforge._tracing import classes, compounds, errors, functions
from scanforge._tracing.errors import TracingError, UnsupportedError
from scanforge._tracing.functions import Operand, operation
from scanforge._tracing.terms import common_shape
from scanforge._tracing.tracer import StandIn, apply, binary
from scanforge._tracing.type_rules import outranks

Function = Callable[..., Any]

OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
    "matmul": "matmul",
}
_OPERATIONS = (
    "negative absolute invert less less_equal maximum minimum where "
    "sqrt exp expm1 log log1p logaddexp sin cos tanh arctan2 sign floor ceil isnan isinf "
    "conjugate"
)
_SAME_NAMES = (
    "power astype copy isfinite round zeros_like ones_like full_like broadcast_to swapaxes "
    "matrix_transpose moveaxis expand_dims squeeze flip roll unstack split "
    "sum mean prod max min any all argmax argmin dot outer einsum real imag"
)
_COMPOUNDS = (
    "tan arctan sinh cosh rint trunc fmax fmin nan_to_num var std diff "
    "concatenate stack hstack append"
)
# By NumPy's names.
FUNCTIONS: dict[str, Function] = {
    **{op: operation(op) for op in (*OPERATORS.values(), *_OPERATIONS.split())},
    **{name: getattr(functions, name) for name in _SAME_NAMES.split()},
    **{name: getattr(compounds, name) for name in _COMPOUNDS.split()},
    "linalg.norm": compounds.norm,
    **{f"logical_{op}": functions.logical(f"bitwise_{op}") for op in ("and", "or", "xor")},
    "logical_not": functions.logical("invert"),
    "where": lambda condition, x, y: apply("where", condition, x, y),
    "greater": lambda a, b: apply("less", b, a),
    "greater_equal": lambda a, b: apply("less_equal", b, a),
    "divmod": lambda a, b: (apply("floor_divide", a, b), apply("remainder", a, b)),
    "positive": functions.copy,
    "fabs": lambda x: abs(functions.cast(x, x._trace.dialect.promotion.inexact(x._term.dtype))),
    "square": functions.square(INT8),
    "exp2": lambda x: 2.0**x,
    **{f"log{base}": functions.logarithm(base) for base in (2, 10)},
    **{op: functions.equality(op) for op in ("equal", "not_equal")},
    "expit": operation("sigmoid"),  # SciPy's
    "clip": lambda a, a_min=None, a_max=None, *, min=None, max=None: functions.clip(
        a, min if a_min is None else a_min, max if a_max is None else a_max
    ),
    "amax": functions.max,
    "amin": functions.min,
    "empty_like": functions.zeros_like,
    "reshape": lambda a, shape: functions.reshape(a, shape),
    "transpose": lambda a, axes=None: functions.transpose(a, axes),
    "shape": operator.attrgetter("shape"),
    "ndim": operator.attrgetter("ndim"),
    "size": lambda a: math.prod(a.shape),
}
_METHODS = (
    "astype copy clip round swapaxes squeeze sum mean prod max min any all argmax argmin dot "
    "conjugate var std"
)
# Of its kernels, where they are not NumPy's.
_CUPY_NAMES = {"true_divide": "divide", "bitwise_not": "invert"}


def called(name: str, function: Function | None, args: Any, kwargs: Mapping[str, Any]) -> Any:
    """Of a library's function, which is refused by name if we lack it or one of its options."""
    if function is None:
        raise errors.call(name)
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        if not isinstance(error, TracingError):
            try:
                inspect.signature(function).bind(*args, **kwargs)
            except TypeError as mismatch:
                raise errors.option(name, f"these arguments: {mismatch}") from None
        raise


def method(name: str, function: Function) -> Function:
    name = f".{name}"
    return lambda *args, **kwargs: called(name, function, args, kwargs)


def written(x: Operand, result: Operand) -> Operand:
    """`x`, changed in place to `result`. As a state that has yet to settle, it may grow."""
    own = x._term
    if not own.weak and result._term.dtype is not own.dtype:
        if outranks(result._term.dtype, own.dtype):
            raise UnsupportedError(f"cannot write {result._term.dtype} in place to {own.dtype}")
        result = functions.cast(result, own.dtype)
    x._trace.write(x, result)
    return x


def in_place(function: Function) -> Function:
    return lambda x, *args, **kwargs: written(x, function(x, *args, **kwargs))


def _augmented(function: Function) -> Function:
    """`+=` and its like, which replace a number."""

    def augmented(x: Operand, other: Operand) -> Operand:
        result = function(x, other)
        is_number = x._term.weak or (not x._term.shape and x._trace.dialect.has_scalars)
        return result if is_number else written(x, result)

    return augmented


def _reflected(op: str) -> Function:
    return lambda self, other: self._trace.apply(op, (other, self))


def _refusing(error: Callable[[], TypeError]) -> Function:
    def refuse(*args: object, **options: object) -> NoReturn:
        raise error()

    return refuse


class Traced(StandIn):
    __slots__ = ()

    def __repr__(self) -> str:
        return f"<traced {self._term.dtype}{list(self._term.shape) or ''}>"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        is_asked = classes.is_users_question(sys._getframe(1))
        return self._trace.dialect.class_of(self._term) if is_asked else type(self)

    @property
    def shape(self) -> Shape:
        return self._term.value.shape

    @property
    def ndim(self) -> int:
        return len(self._term.value.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def dtype(self) -> Any:
        return self._trace.dialect.from_dtype(self._term.dtype)

    real, imag = property(functions.real), property(functions.imag)
    T = property(functions.transpose)
    mT = property(functions.matrix_transpose)
    conj, reshape, transpose = FUNCTIONS["conjugate"], functions.reshape, functions.transpose

    def __getitem__(self, index: Any) -> Traced:
        trace = self._trace
        view = trace.view("index", self, functions.index_of(index))
        if trace.dialect.has_scalars and not view._term.value.shape:
            view._origin = None
        return view

    def __setitem__(self, index: Any, value: Operand) -> None:
        trace = self._trace
        if getattr(index, "shape", ()) or isinstance(index, StandIn):
            trace.write(self, functions.masked_fill(self, index, value))
        else:
            trace.write(self, trace.apply("assign", (self, value), functions.index_of(index)))

    def __len__(self) -> int:
        if not self.shape:
            raise errors.one_number()
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Traced]:
        return map(self.__getitem__, range(len(self)))

    def __pow__(self, exponent: Operand, modulus: Any = None) -> Operand:
        if modulus is not None:
            raise errors.option("pow", "a modulus. Write x ** n % m, where x ** n fits")
        return functions.power(self, exponent)

    __ipow__, __rpow__ = _augmented(functions.power), _reflected("power")
    __lt__, __gt__ = binary("less"), _reflected("less")
    __le__, __ge__ = binary("less_equal"), _reflected("less_equal")
    __eq__, __ne__ = FUNCTIONS["equal"], FUNCTIONS["not_equal"]
    __neg__, __abs__, __invert__ = map(operation, ("negative", "absolute", "invert"))
    __pos__ = __copy__ = functions.copy
    __divmod__ = FUNCTIONS["divmod"]

    def __deepcopy__(self, memo: object) -> Operand:
        return functions.copy(self)

    def __rdivmod__(self, other: Operand) -> Any:
        return FUNCTIONS["divmod"](other, self)

    __bool__ = _refusing(errors.branch)
    __float__ = __int__ = __complex__ = __index__ = _refusing(errors.conversion)
    __round__ = __floor__ = __ceil__ = __trunc__ = __hash__ = _refusing(errors.conversion)
    __array__ = _refusing(errors.to_array)

    def __getattr__(self, name: str) -> NoReturn:
        raise errors.missing_method(name, self._trace.dialect.class_of(self._term))

    def __array_function__(self, function: Function, types: Any, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}"
        return functions.typed(
            called(name, FUNCTIONS.get(name.removeprefix("numpy.")), args, kwargs)
        )

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__ if how == "__call__" else f"{ufunc.__name__}.{how}"
        return _ufunc("numpy", name, inputs, options)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *args: Any, **options: Any) -> Any:
        name = kernel.name.removeprefix("cupy_")
        return _ufunc("cupy", _CUPY_NAMES.get(name, name), args, options)

    @classmethod
    def __torch_function__(
        cls, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        raise errors.call(f"torch.{function.__name__}, outside a scan of tensors,")


def _ufunc(library: str, name: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    out = options.pop("out", None)
    out = out[0] if isinstance(out, tuple) else out
    if out is not None and not isinstance(out, StandIn):
        raise errors.writes_outside()
    result = called(f"{library}.{name}", FUNCTIONS.get(name), inputs, options)
    if out is None:
        return functions.typed(result)
    return written(
        out, functions.broadcast_to(result, common_shape([out._term.shape, result.shape]))
    )


for _name, _op in OPERATORS.items():
    setattr(Traced, f"__{_name}__", binary(_op))
    setattr(Traced, f"__r{_name}__", _reflected(_op))
    setattr(Traced, f"__i{_name}__", _augmented(binary(_op)))
for _name in _METHODS.split():
    setattr(Traced, _name, method(_name, FUNCTIONS[_name]))


class Rebinding(Traced):
    """For a library whose `+=` makes a new array."""

    __slots__ = ()


for _name in (*OPERATORS, "pow"):
    setattr(Rebinding, f"__i{_name}__", getattr(Traced, f"__{_name}__"))

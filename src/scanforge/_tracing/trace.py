"""The stand-ins that a user's function is called with, and the record of what it does to them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from scanforge._dtypes import BOOL, BY_NAME, FLOAT64, INT64, UINT64, DType, at_least_float32
from scanforge._tracing import refusals
from scanforge._tracing.formula import Step
from scanforge._tracing.promotion import COMPARISONS, Kind, holds, signature

# Up to here a constant power is a few multiplications, and as accurate as the general one.
_LARGEST_MULTIPLIED_POWER = 8


class Trace:
    """What one call of a function has done so far."""

    __slots__ = ("_inputs", "constants", "is_open", "steps")

    def __init__(self, inputs: int):
        self._inputs = inputs
        self.steps: list[Step] = []
        self.constants: list[tuple[complex, DType]] = []
        self.is_open = True

    def record(self, op: str, type: DType, args: tuple[int, ...] = ()) -> Traced:
        self.steps.append(Step(op, type, args))
        return Traced(self, self._inputs + len(self.steps) - 1, type)

    def apply(self, op: str, operands: tuple[Any, ...]) -> Traced:
        kinds = list(map(kind_of, operands))
        if op in COMPARISONS and int in kinds:
            weak = kinds.index(int)
            kinds[weak] = _compared_integer(operands[weak], kinds[1 - weak])
        types, result = signature(op, *kinds)
        args = [value._number for value in map(self.typed, operands, types)]
        return self.record(op, result, tuple(args))

    def typed(self, operand: Any, type: DType) -> Traced:
        """A traced value or a constant, as a value of this trace with that type."""
        if isinstance(operand, Traced):
            if operand._trace is not self or not self.is_open:
                raise refusals.escaped()
            if operand._type is type:
                return operand
            return self.record("cast", type, (operand._number,))
        number = operand.item() if isinstance(operand, (np.generic, np.ndarray)) else operand
        if type.is_integer and not holds(type, number):
            raise ValueError(
                f"combine: the constant {number} does not fit {type}; use a wider dtype"
            )
        self.constants.append((number, type))
        return self.record("constant", type)


def kind_of(operand: object) -> Kind:
    if isinstance(operand, Traced):
        return operand._type
    # NumPy hands over one of its scalars as a 0-d array when it is compared with something.
    if isinstance(operand, (np.generic, np.ndarray)):
        if operand.ndim == 0 and operand.dtype.name in BY_NAME:
            return at_least_float32(BY_NAME[operand.dtype.name])
    elif isinstance(operand, bool):
        return BOOL
    else:
        for weak in (float, int, complex):
            if isinstance(operand, weak):
                return weak
    raise refusals.operand(operand)


def apply(op: str, *operands: Any) -> Traced:
    """Records an operation. At least one of the operands is traced."""
    for operand in operands:
        if isinstance(operand, Traced):
            trace = operand._trace
    return trace.apply(op, operands)


def _compared_integer(number: int, other: Kind) -> Kind:
    """A comparison, unlike arithmetic, has an answer for a number that does not fit."""
    assert isinstance(other, DType)
    if other.is_inexact or holds(other, number):
        return int
    return INT64 if holds(INT64, number) else UINT64 if holds(UINT64, number) else FLOAT64


def _power(base: Traced, exponent: Any, modulus: Any = None) -> Traced:
    if modulus is not None:
        raise refusals.modular_power()
    kind = kind_of(exponent)
    if isinstance(exponent, Traced):
        return apply("power", base, exponent)
    type = signature("power", base._type, kind)[1]
    if type.is_integer and exponent < 0:
        raise ValueError(f"combine: {type} ** {exponent} is not an integer; write 1 / x ** n")
    if type.kind == "float" and exponent == 0.5:
        return apply("sqrt", base._trace.typed(base, type))
    count = abs(exponent.real)
    if exponent.imag or count not in range(1, _LARGEST_MULTIPLIED_POWER + 1):
        return apply("power", base, exponent)
    result = base = base._trace.typed(base, type)
    for bit in f"{int(count):b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return apply("divide", 1, result) if exponent.real < 0 else result


def _binary(op: str) -> Callable[[Traced, Any], Traced]:
    return lambda self, other: apply(op, self, other)


def _reflected(op: str) -> Callable[[Traced, Any], Traced]:
    return lambda self, other: apply(op, other, self)


def _unary(op: str) -> Callable[[Traced], Traced]:
    return lambda self: apply(op, self)


def _refusing(error: Callable[[], TypeError]) -> Callable[..., Any]:
    def refuse(*args: object) -> NoReturn:
        raise error()

    return refuse


class Traced:
    """One element. Its own attributes are private, since it is the user's code that holds it."""

    __slots__ = ("_number", "_trace", "_type")

    def __init__(self, trace: Trace, number: int, type: DType):
        self._trace = trace
        self._number = number
        self._type = type

    def __repr__(self) -> str:
        return f"<traced {self._type}>"

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _binary("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _power, _reflected("power")
    __and__, __rand__ = _binary("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _binary("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _binary("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _binary("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _binary("right_shift"), _reflected("right_shift")
    __lt__, __gt__ = _binary("less"), _reflected("less")
    __le__, __ge__ = _binary("less_equal"), _reflected("less_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = _unary("negative"), _unary("absolute"), _unary("invert")

    def __pos__(self) -> Traced:
        return self

    def __divmod__(self, other: Any) -> tuple[Traced, Traced]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Traced, Traced]:
        return other // self, other % self

    @property
    def real(self) -> Traced:
        return self._part("real") if self._type.kind == "complex" else self

    @property
    def imag(self) -> Traced:
        if self._type.kind == "complex":
            return self._part("imag")
        return self._trace.typed(0, self._type)

    def _part(self, op: str) -> Traced:
        return self._trace.record(op, self._type.part, (self._number,))

    def conjugate(self) -> Traced:
        return apply("conjugate", self) if self._type.kind == "complex" else self

    conj = conjugate

    __bool__ = _refusing(refusals.branch)
    __float__ = __int__ = __complex__ = __index__ = _refusing(refusals.conversion)
    __round__ = __floor__ = __ceil__ = __trunc__ = __hash__ = _refusing(refusals.conversion)
    __iter__ = __len__ = __getitem__ = __matmul__ = __rmatmul__ = _refusing(refusals.unpacking)

    def __getattr__(self, name: str) -> NoReturn:
        raise refusals.missing_method(name)

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise refusals.foreign_call("NumPy")

    def __array_function__(self, function: Callable[..., Any], *args: object) -> NoReturn:
        raise refusals.foreign_call(f"numpy.{function.__name__}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy turns an operator with one of its own objects on the left into a ufunc call."""
        name, first = ufunc.__name__, inputs[0]
        is_operator = method == "__call__" and name in _REFLECTED_METHODS and not options
        if is_operator and isinstance(first, (np.generic, np.ndarray)):
            return getattr(self, _REFLECTED_METHODS[name])(first)
        if "out" in options and isinstance(first, np.ndarray):
            raise refusals.operand(first)
        raise refusals.foreign_call(f"numpy.{name}")

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], *args: object) -> NoReturn:
        raise refusals.foreign_call(f"torch.{function.__name__}")


_REFLECTED_METHODS = {
    "add": "__radd__",
    "subtract": "__rsub__",
    "multiply": "__rmul__",
    "divide": "__rtruediv__",
    "floor_divide": "__rfloordiv__",
    "remainder": "__rmod__",
    "divmod": "__rdivmod__",
    "power": "__rpow__",
    "bitwise_and": "__rand__",
    "bitwise_or": "__ror__",
    "bitwise_xor": "__rxor__",
    "left_shift": "__rlshift__",
    "right_shift": "__rrshift__",
    "less": "__gt__",
    "less_equal": "__ge__",
    "greater": "__lt__",
    "greater_equal": "__le__",
    "equal": "__eq__",
    "not_equal": "__ne__",
}

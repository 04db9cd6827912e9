"""The errors for what cannot be traced. Each says what to write instead."""

from __future__ import annotations

import traceback

_HOOKLESS = {"jax": "JAX", "paddle": "Paddle"}
_OFFERED = (
    "Python's operators and sf.math "
    "(where, maximum, minimum, abs, sqrt, exp, log, log1p, sin, cos, atan2, isnan)"
)


class MissingMethodError(TypeError, AttributeError):
    """Also an AttributeError, so that `hasattr` and debuggers keep working."""


def branch() -> TypeError:
    return TypeError(
        "combine cannot branch on an element, as `if`, `and`, `or`, `not`, `a < b < c` and the "
        "built-in max and min do. Write sf.math.where(condition, a, b), the operators & | ~, "
        "sf.math.maximum(a, b) or sf.math.minimum(a, b)"
    )


def conversion() -> TypeError:
    return TypeError(
        "combine cannot turn an element into a Python number, as float(), int(), round(), "
        f"indexing and the math module do. Write it with {_OFFERED}; x // 1 rounds down"
    )


def modular_power() -> TypeError:
    return TypeError("combine cannot call pow with a modulus. Write x ** n % m, where x ** n fits")


def foreign_call(name: str) -> TypeError:
    return TypeError(f"combine cannot call {name} on an element. Write it with {_OFFERED}")


def library_that_raised(error: Exception) -> str | None:
    """For an error from one of the libraries that give an element no say in their functions."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return _HOOKLESS.get(frame.f_globals.get("__name__", "").partition(".")[0])


def missing_method(name: str) -> MissingMethodError:
    return MissingMethodError(f"an element in combine has no .{name}. Write it with {_OFFERED}")


def unpacking() -> TypeError:
    return TypeError(
        "an element in combine is one number, which cannot be unpacked, indexed or used with @. "
        "For several numbers at each position, pass xs as a tuple of arrays, one for each"
    )


def operand(value: object) -> TypeError:
    name = type(value).__name__
    if hasattr(value, "shape") and not isinstance(value, (int, float)):
        return TypeError(
            f"combine uses an array ({name}) from outside. Pass it in xs, where it broadcasts, "
            "or make a Python number of a single value with .item()"
        )
    return TypeError(
        f"combine computes with a {name}; it can use its arguments' elements and Python or NumPy "
        "numbers. Unpack a tuple first, and compute each of its slots"
    )


def escaped() -> TypeError:
    return TypeError(
        "this element was kept from another call of combine and means nothing outside it. "
        "Compute only from combine's own arguments and from numbers"
    )

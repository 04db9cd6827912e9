"""The errors of tracing. `located` begins each with the function's name, and adds the line."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any

# The user's line is the innermost one outside these.
_PACKAGES = frozenset({"scanforge", "numpy", "scipy", "torch", "jax", "cupy", "paddle", "dask"})
_GO_BETWEENS = ("scanforge._tracing.", "scanforge._libraries.", "scanforge.math", "torch.")
_OFFERED = "Write it with Python's operators and sf.math"
# The refusals so far, while a function is traced.
REFUSALS: ContextVar[list[UnsupportedError]] = ContextVar("refusals")


class TracingError(Exception):
    """Its message goes on from "step" or "combine"."""

    # The user's, where the traceback does not have it.
    line = ""


class UnsupportedError(TracingError, TypeError):
    def __init__(self, message: str, *, fails_in_loop: bool = False):
        super().__init__(message)
        if not fails_in_loop:
            REFUSALS.get([]).append(self)


class InvalidError(TracingError, ValueError):
    pass


class BadIndexError(TracingError, IndexError):
    pass


class MissingMethodError(UnsupportedError, AttributeError):
    """Also an AttributeError, so that `hasattr` and debuggers keep working."""


def located(error: TracingError, subject: str, cause: BaseException) -> Exception:
    """As the built-in kind of error that it is, with the user's line from `cause`."""
    line = error.line or users_line(reversed(list(traceback.walk_tb(cause.__traceback__))))
    kind = next(kind for kind in (TypeError, ValueError, IndexError) if isinstance(error, kind))
    message = f"{subject} {error}" + (f"\n  at {line}" if line else "")
    return kind(message).with_traceback(cause.__traceback__)


def explained(subject: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls it, and locates its errors."""
    try:
        return function(*arguments)
    except TracingError as error:
        raise located(error, subject, error) from error.__cause__


def raise_caught(refusals: Iterable[UnsupportedError]) -> None:
    """A function that has caught one went on in a way that the loop would not have taken."""
    for error in refusals:
        if error.__traceback__ and is_users(error.__traceback__.tb_frame):
            raise error


def is_users(frame: FrameType) -> bool:
    return _package(frame.f_globals) not in _PACKAGES


def users_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    """`frames` go from the innermost outwards."""
    for frame, number in frames:
        if is_users(frame):
            file = frame.f_code.co_filename
            return f"{file}:{number}  {linecache.getline(file, number).strip()}".rstrip()
    return ""


def calling_code() -> CodeType:
    """Of the function that has asked for the operation being traced."""
    frame = sys._getframe(3)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_GO_BETWEENS):
        frame = frame.f_back
    return frame.f_code


def refusing_library(error: Exception) -> str | None:
    """For an error from one of the libraries that give a stand-in no say in their functions."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    package, message = _package(frame.f_globals), str(error)
    # Paddle's C++ has no frames, and JAX removes some of its own.
    if package == "paddle" or "/paddle/" in message:
        return "Paddle"
    return (
        "JAX"
        if package == "jax"
        or "JAX has removed" in "".join(getattr(error, "__notes__", ())) + message
        else None
    )


def _package(namespace: dict[str, object]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def branch() -> UnsupportedError:
    return UnsupportedError(
        "cannot branch on a traced value, as `if`, `and`, `or`, `not`, `a < b < c` and the "
        "built-in max and min do. Write sf.math.where(condition, a, b), the operators & | ~, "
        "sf.math.maximum(a, b) or sf.math.minimum(a, b)"
    )


def conversion() -> UnsupportedError:
    return UnsupportedError(
        "cannot turn a traced value into a Python number, as float(), int(), round(), "
        f"indexing with it and the math module do. {_OFFERED}; x // 1 rounds down"
    )


def to_array() -> UnsupportedError:
    return UnsupportedError(
        "cannot turn a traced value into a NumPy array, or index or fill one with it. "
        "Join values with sf.math.stack, and choose among them with sf.math.where"
    )


def call(name: str) -> UnsupportedError:
    return UnsupportedError(f"cannot call {name} on a traced value. {_OFFERED}")


def option(name: str, what: str) -> UnsupportedError:
    return UnsupportedError(f"cannot call {name} with {what}")


def missing_method(name: str, owner: type) -> MissingMethodError:
    message = f"cannot use .{name} of a traced value. {_OFFERED}"
    return MissingMethodError(message, fails_in_loop=not hasattr(owner, name))


def one_number() -> UnsupportedError:
    return UnsupportedError(
        "cannot unpack, index or use @ on a value that is one number. "
        "For several numbers at each position, pass xs as a tuple of arrays, one for each",
        fails_in_loop=True,
    )


def operand(value: object, library: str) -> UnsupportedError:
    kind = type(value)
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return UnsupportedError(
            f"computes with a {kind.__module__.partition('.')[0]} {kind.__name__} of "
            f"{value.dtype}; it can use numbers, and {library} arrays of a supported type"
        )
    return UnsupportedError(
        f"computes with a {kind.__name__}; it can use its arguments, numbers and arrays. "
        "Unpack a tuple first, and compute each of its parts"
    )


def matrix() -> UnsupportedError:
    return UnsupportedError(
        "cannot compute with a numpy.matrix from outside, whose * is a product of matrices. "
        "Convert it with np.asarray, and write @"
    )


def writes_outside() -> UnsupportedError:
    return UnsupportedError(
        "cannot write a traced value into a real array. Write `a = a + b` for `a += b`, "
        "or make `a` with zeros_like of a traced value"
    )


def unsteady() -> UnsupportedError:
    return UnsupportedError(
        "cannot draw random numbers, or read anything else that changes each time it is called, "
        "since one call stands for all positions. Make the values beforehand, and pass them in xs"
    )


def escaped() -> TypeError:
    return TypeError(
        "this value was kept from another call of a step or combine, and means nothing outside "
        "it. Compute only from the function's own arguments, and from numbers and real arrays"
    )

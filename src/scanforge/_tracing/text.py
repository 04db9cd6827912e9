"""A traced function as text, without shapes or types. Exported programs store it, so it only grows.

It lists the tracer's operations, and is traced again to be run. So it meets the checks and limits
that a user's function meets, and only its numbers reach a kernel.

A *word* names a value: "v3" is an argument or an operation's result, counted in that order. Other
words are numbers as Python writes them, a complex one as "real,imag", or what the holder of the
text makes of them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from scanforge._dtypes import BY_NAME
from scanforge._engine.scalars import numpy_dtype, python_number
from scanforge._tracing import functions
from scanforge._tracing.errors import TracingError
from scanforge._tracing.structure import ELLIPSIS
from scanforge._tracing.tracer import RULES, StandIn, trace_of

# What reading a text raises, if it is not what a writer wrote.
DAMAGE = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


class Program(NamedTuple):
    # For each its name, its operands' words, and its attributes.
    operations: Sequence[tuple[str, Sequence[str], Sequence[Any]]]
    returns: Sequence[str]

    def run(self, inputs: Sequence[StandIn], read: Callable[[str], Any]) -> list[Any]:
        """`read` gives what a word means, if not one of the program's values."""
        trace, values = trace_of(inputs), {f"v{place}": x for place, x in enumerate(inputs)}

        def operand(word: str) -> Any:
            return values[word] if word.startswith("v") else read(word)

        def attribute(given: Any) -> Any:
            if isinstance(given, list):
                return tuple(map(attribute, given))
            if given is None or given == ELLIPSIS or given in BY_NAME:
                return given
            size = read(given) if isinstance(given, str) else given
            if type(size) is not int:
                raise TypeError(f"{given!r} is no attribute")
            return size

        try:
            for op, words, attributes in self.operations:
                if op not in RULES:
                    raise ValueError(f"it uses {op!r}, which needs a newer scanforge")
                operands = list(map(operand, words))
                if op in ("power", "fixed_power") and isinstance(operands[0], StandIn):
                    result = functions.power(*operands)
                else:
                    result = trace.apply(op, operands, attribute(list(attributes)))
                values[f"v{len(values)}"] = result
            return list(map(operand, self.returns))
        except TracingError:
            raise
        except DAMAGE as error:
            raise damaged(error) from error


def damaged(cause: Exception) -> ValueError:
    return ValueError(f"cannot read the stored text of a scan: {type(cause).__name__}: {cause}")


def first_format(text: str) -> Program:
    """From such as "multiply v0 0.5;add v2 v1;return v3"."""
    *lines, last = (line.split() or [""] for line in text.split(";"))
    if last[0] != "return":
        raise damaged(ValueError("it returns nothing"))
    return Program([(op, words, ()) for op, *words in lines], last[1:])


def word_of(number: Any) -> str:
    """One of NumPy's numbers has its type before it, as in "float32:0.5"."""
    if isinstance(number, np.generic):
        return f"{number.dtype.name}:{word_of(python_number(number))}"
    if isinstance(number, complex):
        return f"{number.real!r},{number.imag!r}"
    kind = next(kind for kind in (bool, int, float) if isinstance(number, kind))
    return repr(kind(number))


def number_of(word: str) -> Any:
    name, _, word = word.rpartition(":")
    if name:
        return numpy_dtype(BY_NAME[name]).type(number_of(word))
    if word in ("False", "True"):
        return word == "True"
    if "," in word:
        return complex(*map(float, word.split(",")))
    return int(word) if word.removeprefix("-").isdigit() else float(word)

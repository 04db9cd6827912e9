"""A user's function as text, without types, and back. `torch.compile` traces the way there.

Exported programs store this text, so the notation may only grow. Steps are separated by ";", and
each is an operation and its operands, such as "multiply v0 0.5;add v2 v1;return v3". The values
are numbered from v0: the earlier slots, the later slots, then one for each step. Numbers are
written as Python writes them, but a complex one as "real,imag".
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from scanforge._dtypes import BOOL
from scanforge._tracing import refusals, tracer
from scanforge._tracing.recording import unpack
from scanforge._tracing.trace import Trace, Traced, apply

# Goes before the text of a combine that is not to be checked.
ASSUMED = "assume_associative;"

_PLAIN = (
    "add subtract multiply divide floor_divide remainder negative absolute "
    "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift "
    "less less_equal equal not_equal "
    "where maximum minimum sqrt exp log log1p sin cos arctan2 isnan"
)
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{op: functools.partial(tracer.apply, op) for op in _PLAIN.split()},
    # What these record depends on the types.
    "power": pow,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "conjugate": lambda z: z.conjugate(),
}


class _Sketch(Trace):
    def __init__(self, inputs: int, word: Callable[[Any], str]):
        super().__init__(inputs)
        self._word = word
        self.lines: list[str] = []

    def apply(self, op: str, operands: tuple[Any, ...]) -> Traced:
        self.lines.append(" ".join([op, *[self._name(operand) for operand in operands]]))
        return _Sketched(self, self._inputs + len(self.lines) - 1, BOOL)

    def _name(self, operand: Any) -> str:
        if not isinstance(operand, Traced):
            return self._word(operand)
        if operand._trace is not self or not self.is_open:
            raise refusals.escaped()
        return f"v{operand._number}"


class _Sketched(Traced):
    """An element whose type means nothing."""

    def __pow__(self, exponent: Any) -> Traced:  # type: ignore[override]
        return apply("power", self, exponent)

    @property
    def real(self) -> Traced:
        return apply("real", self)

    @property
    def imag(self) -> Traced:
        return apply("imag", self)

    def conjugate(self) -> Traced:
        return apply("conjugate", self)

    conj = conjugate


# PyTorch 2.11 does not fall back from `+=` to `+` by itself.
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    setattr(_Sketched, f"__i{_name}__", getattr(_Sketched, f"__{_name}__"))


def text_of(
    combine: Callable[..., Any],
    count: int,
    pack: Callable[[Sequence[Traced]], Any],
    word: Callable[[Any], str],
) -> str:
    """Of `combine` on `count` slots, which `pack` makes an argument of. `word` writes a number."""
    sketch = _Sketch(2 * count, word)
    inputs = [_Sketched(sketch, number, BOOL) for number in range(2 * count)]
    earlier, later = pack(inputs[:count]), pack(inputs[count:])
    sketch.apply("return", tuple(unpack(combine(earlier, later), count, isinstance(later, tuple))))
    sketch.is_open = False
    return ";".join(sketch.lines)


def word_of(number: object) -> str:
    if type(number) not in (bool, int, float, complex):
        raise TypeError("only Python's own numbers can be written down")
    if isinstance(number, complex):
        return f"{number.real!r},{number.imag!r}"
    return repr(number)


def number_of(word: str) -> complex:
    if word in ("False", "True"):
        return word == "True"
    if "," in word:
        return complex(*map(float, word.split(",")))
    return int(word) if word.removeprefix("-").isdigit() else float(word)


def function_of(text: str) -> Callable[[Sequence[Traced], Sequence[Traced]], Sequence[Any]]:
    """A `combine` of tuples."""
    *steps, (_, *results) = (line.split() for line in text.split(";"))
    for op, *_ in steps:
        if op not in _OPERATIONS:
            raise ValueError(f"a stored combine uses {op}, which needs a newer scanforge")

    def combine(earlier: Sequence[Traced], later: Sequence[Traced]) -> Sequence[Any]:
        values = [*earlier, *later]

        def read(word: str) -> Any:
            return values[int(word[1:])] if word[0] == "v" else number_of(word)

        for op, *words in steps:
            values.append(_OPERATIONS[op](*map(read, words)))
        return tuple(map(read, results))

    return combine

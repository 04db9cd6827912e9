"""Writes the Triton source of one kernel."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from scanforge._backends.gpu.geometry import Geometry
from scanforge._dtypes import BOOL, FLOAT32, FLOAT64, DType
from scanforge._expr.emitter import Emitter
from scanforge._expr.graph import Value, leaf

Measure = Callable[[Geometry], int]

_TEMPLATES = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} // {1}",
    "neg": "{0} * -1.0",  # Triton's own minus is 0 - x, which loses the sign of zero
    "abs": "tl.abs({0})",
    "fma": "tl.fma({0}, {1}, {2})",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "shl": "{0} << {1}",
    "shr": "{0} >> {1}",
    "select": "tl.where({0}, {1}, {2})",
    "cast": "{0}.to({type})",
    "bitcast": "{0}.to({type}, bitcast=True)",
}
# Triton's plain float32 forms are approximate.
_ROUNDED_TEMPLATES = {
    ("div", FLOAT32): "tl.div_rn({0}, {1})",
    ("div", FLOAT64): "{0} / {1}",
    ("sqrt", FLOAT32): "tl.sqrt_rn({0})",
    ("sqrt", FLOAT64): "tl.sqrt({0})",
}


class Kernel(NamedTuple):
    """A function named `kernel`. It takes a launch's words, then the values of `measures`."""

    text: str
    signature: tuple[tuple[str, str], ...]
    measures: tuple[Measure, ...]
    warps: int
    registers: int | None = None


def triton_type(dtype: DType) -> str:
    return "tl.int1" if dtype is BOOL else f"tl.{dtype.name}"


class Source(Emitter):
    """Lines of a kernel. Indices are written as text, and a program's mathematics as graphs."""

    def __init__(self, arrays: int, scalars: int, *, scratch: bool = False):
        super().__init__()
        self._words = [f"array{i}" for i in range(arrays)] + [f"scalar{i}" for i in range(scalars)]
        self._words += ["scratch"] * scratch
        self._parameters: dict[str, tuple[str, Measure]] = {}
        self._constants: dict[str, str] = {}
        self._written: dict[str, str] = {}
        self._lines: list[str] = []
        self._depth = 1
        self._variables = 0

    def finish(self, warps: int, registers: int | None = None) -> Kernel:
        signature = [(name, "i64") for name in self._words]
        signature += [(name, type) for name, (type, _) in self._parameters.items()]
        header = f"def kernel({', '.join(name for name, _ in signature)}):"
        constants = [f"    {name} = {text}" for text, name in self._constants.items()]
        measures = tuple(measure for _, measure in self._parameters.values())
        text = "\n".join([header, *constants, *self._lines, ""])
        return Kernel(text, tuple(signature), measures, warps, registers)

    def parameter(self, name: str, measure: Measure, type: str = "i64") -> str:
        self._parameters.setdefault(name, (type, measure))
        return name

    def count(self, name: str) -> str:
        return self.parameter(f"{name}_count", lambda geometry: geometry.counts[name], "i32")

    def size(self, dim: str) -> str:
        return self.parameter(f"{dim}_size", lambda geometry: geometry.dims[dim].size)

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def fresh(self, hint: str = "v") -> str:
        self._variables += 1
        return f"{hint}{self._variables}"

    def let(self, text: str, hint: str = "v") -> str:
        name = self.fresh(hint)
        self.line(f"{name} = {text}")
        return name

    def value(self, text: str, type: DType) -> Value:
        return leaf(self.let(text), type)

    def spread(self, value: Value, shape: Sequence[int]) -> str:
        """`value` as a whole tensor, even if it is the same everywhere."""
        return self.let(f"tl.broadcast_to({self.name(value)}, {list(shape)})")

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        outside = dict(self._written)
        with self.scope():
            yield
        self._written = outside
        self._depth -= 1

    def unravel(self, number: str, names: Sequence[str]) -> dict[str, str]:
        """The indices, slowest first, that a number below 2^31 stands for."""
        indices = {}
        for name in reversed(names[1:]):
            quotient = self.let(self._divide(number, name), "quotient")
            indices[name] = self.let(f"{number} - {quotient} * {self.count(name)}", name)
            number = quotient
        return {names[0]: number} | indices

    def _divide(self, number: str, name: str) -> str:
        """By a multiplication and a shift: a GPU has no instruction for integer division."""

        def shift(geometry: Geometry) -> int:
            return 31 + (geometry.counts[name] - 1).bit_length()

        def magic(geometry: Geometry) -> int:
            return (1 << shift(geometry)) // geometry.counts[name] + 1

        product = f"{number}.to(tl.int64) * {self.parameter(f'{name}_magic', magic)}"
        return f"({product} >> {self.parameter(f'{name}_shift', shift)}).to(tl.int32)"

    def write_node(self, node: Value, args: Sequence[str]) -> str:
        if node.op == "leaf":
            return str(node.attr)
        if node.op == "const":
            return self._constants.setdefault(_constant(node), f"constant{len(self._constants)}")
        if node.op == "scalar":
            return self.let(f"scalar{node.attr}.to(tl.uint64, bitcast=True)")
        if node.op == "intrinsic":
            template = node.attr
        else:
            template = _ROUNDED_TEMPLATES.get((node.op, node.type)) or _TEMPLATES[node.op]
        text = template.format(*args, type=triton_type(node.type))
        if text not in self._written:  # Triton takes longer over a line than LLVM does
            self._written[text] = self.let(text)
        return self._written[text]


def _constant(node: Value) -> str:
    type = node.type
    if type.kind != "float":
        return f"tl.full([], {int(node.attr)}, {triton_type(type)})"
    # By its bits: Triton has its own ideas about -0 and about subnormal literals.
    bits = int.from_bytes(struct.pack("<f" if type.bits == 32 else "<d", node.attr), "little")
    unsigned = triton_type(type.unsigned)
    return f"tl.full([], {bits:#x}, {unsigned}).to({triton_type(type)}, bitcast=True)"

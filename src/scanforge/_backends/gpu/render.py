"""Writes expression graphs as C++ functions. Only node types and numbers reach the text."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scanforge._backends.gpu.intrinsics import INSTRUCTIONS
from scanforge._dtypes import BOOL, FLOAT32, UINT32, DType
from scanforge._expr.emitter import Emitter
from scanforge._expr.graph import State, Value, is_rare, leaf, ordered
from scanforge._expr.program import Storage

_INFIX = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "div": "/",
    "shl": "<<",
    "shr": ">>",
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
    "and": "&",
    "or": "|",
    "xor": "^",
}
_FORMS = {
    "neg": "-{0}",
    "abs": "magnitude({0})",
    "sqrt": "root({0})",
    "fma": "fused({0}, {1}, {2})",
    "select": "{0} ? {1} : {2}",
    "cast": "({type}){0}",
    "bitcast": "bits_as<{type}>({0})",
}
# C++ lets these overflow only in unsigned types that are at least as wide as an int.
_WRAPPING = ("add", "sub", "mul", "shl")
# In statements.
_LONG_BRANCH = 60
SHUFFLES = ("swap_word", "team_word")


def type_name(type: DType) -> str:
    if type.is_integer:
        return f"{type.kind[0]}{type.bits}"
    return "bool" if type is BOOL else "float" if type is FLOAT32 else "double"


def item_name(storage: Storage) -> str:
    return f"Item<{type_name(storage.type)}, {storage.parts}>"


def literal(value: bool) -> str:
    return "true" if value else "false"


def fields(name: str, like: State) -> State:
    """The parts of the C++ variable `name`, of a struct that `state_struct` declared."""
    return tuple(leaf(f"{name}.p{index}", part.type) for index, part in enumerate(like))


def state_struct(name: str, like: State) -> str:
    parts = " ".join(f"{type_name(part.type)} p{index};" for index, part in enumerate(like))
    return f"struct {name} {{ {parts} }};"


def struct_bytes(like: State) -> int:
    """The size in C++ of what `state_struct` declares."""
    codes = ["BHIQ"[part.type.itemsize.bit_length() - 1] for part in like]
    return struct.calcsize(f"{''.join(codes)}0{max(codes, key=struct.calcsize)}")


def function(signature: str, results: Value | Iterable[Value], is_repeated: bool = False) -> str:
    """A member function that returns one value, or several as an aggregate.

    One that `is_repeated` is inlined in many places.
    """
    values = [results] if isinstance(results, Value) else list(results)
    body = (_RepeatedBody if is_repeated else _Body)(values)
    names = ", ".join(map(body.name, values))
    lines = [*body.lines, f"return {names if isinstance(results, Value) else f'{{{names}}}'};"]
    return "\n  ".join([f"DEVICE {signature} const {{", *lines]) + "\n}"


class Statement(NamedTuple):
    """C++ with a `{}` for each value."""

    form: str
    values: Sequence[Value] = ()


def lines_of(statements: Sequence[Statement], prefix: str = "v") -> list[str]:
    """Computes every value, and only then runs the statements."""
    values = [value for statement in statements for value in statement.values]
    body = _Body(values, prefix)
    for node in ordered(values):
        if node.op == "intrinsic" and node.attr in SHUFFLES:
            body.name(node)  # outside any rare branch, which only some threads take
    ends = [form.format(*map(body.name, values)) for form, values in statements]
    return [*body.lines, *ends]


def struct_of(name: str, members: Iterable[str]) -> str:
    lines = (line for member in members for line in member.splitlines())
    return "\n  ".join([f"struct {name} {{", *lines]) + "\n};"


class _Body(Emitter):
    """Writes the selects that are marked as rare as branches, one for each condition."""

    def __init__(self, results: Sequence[Value], prefix: str = "v"):
        super().__init__(INSTRUCTIONS)
        self._prefix = prefix
        self.lines: list[str] = []
        self._count = 0
        self._rare: dict[Value, list[Value]] = {}
        self._find_rare(results, set())

    def _find_rare(self, results: Sequence[Value], seen: set[Value]) -> None:
        seen.update(nodes := ordered(results, seen))
        for node in nodes:
            if is_rare(node):
                self._rare.setdefault(node.args[0], []).append(node)
            elif node.op == "composite":
                self._find_rare([self.expand(node)], seen)

    def needs(self, node: Value) -> Sequence[Value]:
        if not is_rare(node):
            return node.args
        return [node.args[0], *(select.args[2] for select in self._rare[node.args[0]])]

    def _write_branch(self, node: Value, condition: str, usual: Sequence[str]) -> str:
        selects = self._rare[node.args[0]]
        names = [self._declare(x.type, name) for x, name in zip(selects, usual, strict=True)]
        self.lines += [f"if ({condition}) {{", "stay_a_branch();"]
        rare = self._write_rare([select.args[1] for select in selects])
        self.lines += [*(f"{a} = {b};" for a, b in zip(names, rare, strict=True)), "}"]
        self._names.update(zip(selects, names, strict=True))
        return self._names[node]

    def _write_rare(self, values: Sequence[Value]) -> list[str]:
        with self.scope():
            return list(map(self.name, values))

    def write_node(self, node: Value, args: Sequence[str]) -> str:
        if is_rare(node):
            return self._write_branch(node, args[0], args[1:])
        if node.op == "leaf":
            return str(node.attr)
        if node.op == "const":
            return _constant(node)
        if node.op == "scalar":
            return f"args.words[FIRST_SCALAR + {node.attr:d}]"
        return self._declare(node.type, _expression(node, args))

    def _declare(self, type: DType, expression: str) -> str:
        """Not as `const`: NVRTC would try to fold it, along every path through the graph."""
        self._count += 1
        name = f"{self._prefix}{self._count}"
        self.lines.append(f"{type_name(type)} {name} = {expression};")
        return name


class _RepeatedBody(_Body):
    """A long rare branch becomes a call, so that it is compiled only once."""

    def _write_rare(self, values: Sequence[Value]) -> list[str]:
        callee = _Callee(values, "r")
        names = ", ".join(map(callee.name, values))
        if len(callee.lines) < _LONG_BRANCH:
            return super()._write_rare(values)
        parameters = ", ".join(f"{type_name(x.type)} {name}" for x, name in callee.given.items())
        self.lines += [
            state_struct("Rare", tuple(values)),
            f"const Rare rare = []({parameters}) NOT_INLINED -> Rare {{",
            *callee.lines,
            f"return {{{names}}};",
            f"}}({', '.join(map(self.name, callee.given))});",
        ]
        return [part.attr for part in fields("rare", tuple(values))]


class _Callee(_Body):
    """Takes all that comes from outside as parameters."""

    def __init__(self, results: Sequence[Value], prefix: str):
        super().__init__(results, prefix)
        self.given: dict[Value, str] = {}

    def write_node(self, node: Value, args: Sequence[str]) -> str:
        if node.op in ("leaf", "scalar"):
            return self.given.setdefault(node, f"given{len(self.given)}")
        return super().write_node(node, args)


def _expression(node: Value, args: Sequence[str]) -> str:
    if node.op == "intrinsic":
        return f"{node.attr}({', '.join(args)})"
    if node.op not in _INFIX:
        return _FORMS[node.op].format(*args, type=type_name(node.type))
    if node.type.is_integer and node.op in _WRAPPING:
        unsigned = type_name(node.type.unsigned if node.type.bits > 32 else UINT32)
        args = [f"({unsigned}){arg}" for arg in args]
    return f"{args[0]} {_INFIX[node.op]} {args[1]}"


def _constant(node: Value) -> str:
    type, name = node.type, type_name(node.type)
    if type is BOOL:
        return literal(node.attr)
    if type.is_integer:
        return f"({name}){node.attr % (1 << type.bits):#x}ull"
    # By its bits, since C++ has no literal for inf or NaN.
    bits = int.from_bytes(struct.pack("<f" if type is FLOAT32 else "<d", node.attr), "little")
    return f"bits_as<{name}>(({type_name(type.unsigned)}){bits:#x}ull)"

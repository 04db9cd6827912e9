"""The nodes of an expression graph.

A node's type is bool, an integer, float32 or float64. Narrower floats travel as their bits.
Arithmetic is IEEE, one rounding per node: a back end must not fuse or reorder it, or the same
line would round differently in two kernels.

| op                      | args         | meaning                                            |
|-------------------------|--------------|----------------------------------------------------|
| const                   |              | `attr` is a Python bool, int or float              |
| leaf                    |              | `attr` is a back end's own name for a value        |
| scalar                  |              | uint64: the call's by-value word number `attr`     |
| add sub mul             | a, b         | integers wrap                                      |
| div                     | a, b         | integers truncate, and must not divide by 0 or -1  |
| neg abs sqrt fma        | floats       | fma is a * b + c, rounded once where hardware can  |
| lt le eq ne             | a, b         | bool; only ne is true for a NaN                    |
| and or xor              | a, b         | bools or integers                                  |
| shl shr                 | a, b         | shr is arithmetic on signed types                  |
| select                  | cond, a, b   | `attr` is "rare" if `a` is worth a branch          |
| cast                    | a            | by value; never to bool; float to integer truncates|
| bitcast                 | a            | between types of one width                         |
| intrinsic               | any          | `attr` is known to the back end that made the node |
| composite               | any          | a function that `Emitter` expands: see `composite` |

Those are all that a back end writes. Until `lowering` has expanded them, a graph may also hold
complex types and the functions that are listed there, and until `unroll` has, core dimensions.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, TypeVar, Union

from scanforge._dtypes import BOOL, UINT64, DType
from scanforge._layout import Shape

Operand = Union["Value", float]
Nested = TypeVar("Nested")


class Value:
    """One node. Python's operators build further nodes; `==` is `.equals`, so nodes hash."""

    __slots__ = ("args", "attr", "op", "shape", "type")

    def __init__(
        self,
        op: str,
        type: DType,
        args: tuple[Value, ...] = (),
        attr: Any = None,
        shape: Shape | None = None,
    ):
        self.op = op
        self.type = type
        self.args = args
        self.attr = attr
        if shape is None:  # elementwise: each argument has the node's shape, or none
            shape = ()
            for arg in args:
                shape = arg.shape or shape
        self.shape: Shape = shape

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth value; use where(condition, a, b)")

    def like(self, other: Operand) -> Value:
        """`other` as a node of this node's type."""
        if not isinstance(other, Value):
            return const(other, self.type)
        assert other.type is self.type, f"{self.type} mixed with {other.type}"
        return other

    def _binary(self, op: str, other: Operand, type: DType | None = None) -> Value:
        return Value(op, type or self.type, (self, self.like(other)))

    def __add__(self, other: Operand) -> Value:
        return self._binary("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self._binary("sub", other)

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self._binary("mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self._binary("div", other)

    def __neg__(self) -> Value:
        return Value("neg", self.type, (self,)) if self.type.is_inexact else 0 - self

    def __abs__(self) -> Value:
        return Value("abs", self.type.part, (self,))

    def __and__(self, other: Operand) -> Value:
        return self._binary("and", other)

    def __or__(self, other: Operand) -> Value:
        return self._binary("or", other)

    def __xor__(self, other: Operand) -> Value:
        return self._binary("xor", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Value:
        return self._binary("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        return self._binary("shr", other)

    def __lt__(self, other: Operand) -> Value:
        return self._binary("lt", other, BOOL)

    def __le__(self, other: Operand) -> Value:
        return self._binary("le", other, BOOL)

    def __gt__(self, other: Operand) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Operand) -> Value:
        return self.like(other) <= self

    def equals(self, other: Operand) -> Value:
        return self._binary("eq", other, BOOL)

    def differs(self, other: Operand) -> Value:
        return self._binary("ne", other, BOOL)

    __radd__ = __add__
    __rmul__ = __mul__

    def cast(self, type: DType) -> Value:
        if type is self.type:
            return self
        return self.differs(0) if type is BOOL else Value("cast", type, (self,))

    def bitcast(self, type: DType) -> Value:
        assert type.bits == self.type.bits, f"{self.type} has not the width of {type}"
        return self if type is self.type else Value("bitcast", type, (self,))


State = tuple[Value, ...]


def const(number: float, type: DType) -> Value:
    """A constant. Integers wrap into the type's range; the back end rounds floats."""
    if type is BOOL:
        return Value("const", type, attr=bool(number))
    if type.is_inexact:
        return Value("const", type, attr=float(number))
    lowest = -(1 << type.bits - 1) if type.kind == "int" else 0
    return Value("const", type, attr=(int(number) - lowest) % (1 << type.bits) + lowest)


def leaf(name: Any, type: DType) -> Value:
    return Value("leaf", type, attr=name)


def scalar(index: int, type: DType) -> Value:
    """A number passed by value, in the low bits of a word: changing it compiles nothing."""
    return Value("scalar", UINT64, attr=index).cast(type.unsigned).bitcast(type)


def intrinsic(name: Any, type: DType, *args: Value) -> Value:
    return Value("intrinsic", type, args, name)


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    typed = if_true if isinstance(if_true, Value) else if_false
    assert isinstance(typed, Value), "one branch must have a type"
    a, b = typed.like(if_true), typed.like(if_false)
    chosen = Value("select", typed.type, (condition, a, b))
    if condition.op == "const":
        known = a if condition.attr else b
    elif a is b or (a.op == b.op == "const" and repr(a.attr) == repr(b.attr)):
        known = a
    else:
        return chosen
    return known if known.shape == chosen.shape else chosen


def rarely(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    """`where`, for a condition that is nearly always false: a back end may branch on it."""
    chosen = where(condition, if_true, if_false)
    is_new = chosen.op == "select" and chosen.args[0] is condition and chosen is not if_false
    return Value("select", chosen.type, chosen.args, "rare") if is_new else chosen


def is_rare(node: Value) -> bool:
    return node.op == "select" and node.attr == "rare"


def is_constant(value: Value, number: float) -> bool:
    return value.op == "const" and bool(value.attr == number)


def fma(a: Value, b: Operand, c: Operand) -> Value:
    return Value("fma", a.type, (a, a.like(b), a.like(c)))


def sqrt(x: Value) -> Value:
    return Value("sqrt", x.type, (x,))


def isnan(x: Value) -> Value:
    return x.differs(x)


def nodes_in(nested: object) -> State:
    """Those in nested tuples, in order."""
    if isinstance(nested, tuple):
        return tuple([node for item in nested for node in nodes_in(item)])
    return (nested,) if isinstance(nested, Value) else ()


def with_nodes(nested: Nested, nodes: Iterable[Value]) -> Nested:
    """The same tuples, named ones too, around other nodes."""
    result: Nested = _refilled(nested, iter(nodes))
    return result


def _refilled(nested: Any, nodes: Iterator[Value]) -> Any:
    if isinstance(nested, tuple):
        return tuple.__new__(type(nested), [_refilled(item, nodes) for item in nested])
    return next(nodes) if isinstance(nested, Value) else nested


def ordered(results: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """The nodes that lead from `known` ones to `results`, each after its arguments."""
    nodes: dict[Value, None] = {}
    pending = list(results)[::-1]
    while pending:  # not recursive: an unrolled step is thousands of nodes deep
        node = pending[-1]
        if node in nodes or node in known:
            pending.pop()
        elif missing := [arg for arg in node.args if arg not in nodes and arg not in known]:
            pending += missing[::-1]
        else:
            nodes[pending.pop()] = None
    return list(nodes)


def listing(results: Iterable[Value]) -> str:
    """A text that is the same for graphs that compute alike, however they share their nodes."""
    results, numbers, lines = list(results), dict[Value, int](), dict[str, int]()
    for node in ordered(results):
        args = [numbers[arg] for arg in node.args]
        line = f"{node.op} {node.type} {node.shape} {args} {node.attr!r}"
        numbers[node] = lines.setdefault(line, len(lines))
    return f"{list(lines)} {[numbers[result] for result in results]}"


def rewritten(
    results: Sequence[Value], rule: Callable[[Value], Value | None], inputs: Iterable[Value] = ()
) -> list[Value]:
    """`rule` sees each node after `inputs`, with its arguments rewritten; None keeps it."""
    new = {node: node for node in inputs}
    for old in ordered(results, new):
        args = tuple([new[arg] for arg in old.args])
        node = old if args == old.args else Value(old.op, old.type, args, old.attr, old.shape)
        replacement = rule(node)
        new[old] = node if replacement is None else replacement
    return [new[result] for result in results]

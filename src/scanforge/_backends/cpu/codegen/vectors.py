"""Turns expression graphs into vector instructions."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterable, Sequence

from scanforge._backends.cpu.codegen import atomics, instructions
from scanforge._backends.cpu.codegen.ir import Function, Module, Variable, Word
from scanforge._dtypes import BOOL, FLOAT32, INT32, UINT32, DType
from scanforge._expr.emitter import Emitter
from scanforge._expr.graph import Value, const, leaf, where
from scanforge._expr.program import State

# Numbers of lanes; None where any value will do.
Picks = Sequence[int | None]

_FLOAT_OPS = {
    "add": "fadd",
    "sub": "fsub",
    "mul": "fmul",
    "div": "fdiv",
    "lt": "fcmp olt",
    "le": "fcmp ole",
    "eq": "fcmp oeq",
    "ne": "fcmp une",
}
_UNSIGNED_OPS = {
    **{op: op for op in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    "div": "udiv",
    "shr": "lshr",
    "lt": "icmp ult",
    "le": "icmp ule",
    "eq": "icmp eq",
    "ne": "icmp ne",
}
_SIGNED_OPS = _UNSIGNED_OPS | {"div": "sdiv", "shr": "ashr", "lt": "icmp slt", "le": "icmp sle"}
_OPS = {"float": _FLOAT_OPS, "int": _SIGNED_OPS, "uint": _UNSIGNED_OPS, "bool": _UNSIGNED_OPS}


def lane_type(type: DType) -> str:
    if type.kind == "float":
        return "float" if type is FLOAT32 else "double"
    return "i1" if type is BOOL else f"i{type.bits}"


def mangled(type: DType, count: int) -> str:
    """A vector type as it is spelled in the name of an intrinsic."""
    return f"v{count}{'f' if type.kind == 'float' else 'i'}{type.bits}"


def literal(lane: str, values: Iterable[int | str]) -> str:
    return f"<{', '.join(f'{lane} {value}' for value in values)}>"


def shuffle(code: Function, type: str, a: str, b: str, picks: Picks) -> str:
    """The lanes numbered `picks` of `a` followed by `b`."""
    numbers = literal("i32", ("undef" if i is None else i for i in picks))
    mask = f"<{len(picks)} x i32> {numbers}"
    return code.assign(f"shufflevector {type} {a}, {type} {b}, {mask}")


def pick(code: Function, lane: str, vectors: Sequence[str], count: int, picks: Picks) -> str:
    """The lanes numbered `picks` of vectors of `count` lanes, laid end to end."""
    while len(vectors) > 2:
        pairs = [vectors[i : i + 2] for i in range(0, len(vectors), 2)]
        vectors, count = [pick(code, lane, p, count, range(2 * count)) for p in pairs], 2 * count
    return shuffle(code, f"<{count} x {lane}>", vectors[0], vectors[-1], picks)


def splat(code: Function, lane: str, scalar: str, count: int) -> str:
    single = code.assign(f"insertelement <1 x {lane}> poison, {lane} {scalar}, i32 0")
    return shuffle(code, f"<1 x {lane}>", single, "poison", [0] * count)


class VectorFunction(Emitter, Function):
    """A function in which every node of a graph is a vector of `width` lanes.

    The `attr` of an intrinsic node writes its code, given this function and the arguments' names.
    """

    def __init__(self, module: Module, name: str, arity: int, width: int):
        Function.__init__(self, module, name, arity)
        Emitter.__init__(self, instructions.for_target(module.target))
        self.width = width
        self.scalars: Sequence[Word] = ()
        # The address of the word that asks for a job's sequel.
        self.alarm: Word
        # For some vectors of narrow integers, the same bits at the top of 32-bit lanes. Widening
        # or testing them from there takes no shuffle.
        self.at_top_of_word: dict[str, str] = {}

    def vector(self, type: DType) -> str:
        return f"<{self.width} x {lane_type(type)}>"

    def write_all(self, values: Iterable[Value]) -> None:
        for value in values:
            self.name(value)

    def permute(self, state: State, picks: Sequence[int], second: State | None = None) -> State:
        """The lanes numbered `picks` of `state` followed by `second`."""

        def permuted(a: Value, b: Value) -> Value:
            if a.op == b.op == "const" and self.name(a) == self.name(b):
                return a
            names = self.name(a), self.name(b)
            return leaf(shuffle(self, self.vector(a.type), *names, picks), a.type)

        return tuple(map(permuted, state, second or state))

    def all_signs(self, words: Value) -> Word:
        """Whether every lane has its sign bit set."""
        name, lane, count = self.name(words), lane_type(words.type), self.width
        while count * words.type.itemsize > self.target.vector_bytes:
            halves = range(count // 2), range(count // 2, count)
            low, high = (pick(self, lane, [name], count, half) for half in halves)
            count //= 2
            name = self.assign(f"and <{count} x {lane}> {low}, {high}")
        signs = self.assign(f"icmp slt <{count} x {lane}> {name}, zeroinitializer")
        mask = self.assign(f"bitcast <{count} x i1> {signs} to i{count}")
        return Word(self, mask, f"i{count}").equals(-1)

    def any_lane(self, comparison: Value) -> Word:
        return ~self.all_signs(where(comparison, 0, const(-1, comparison.args[0].type.unsigned)))

    def raise_alarm(self) -> None:
        atomics.release(self.alarm, 1)

    def write_node(self, node: Value, args: Sequence[str]) -> str:
        type = self.vector(node.type)
        typed = [f"{self.vector(a.type)} {name}" for a, name in zip(node.args, args, strict=True)]
        match node.op:
            case "leaf":
                return str(node.attr)
            case "const":
                return f"splat ({lane_type(node.type)} {_number(node.attr, node.type)})"
            case "scalar":
                return splat(self, "i64", self.scalars[node.attr].name, self.width)
            case "intrinsic":
                return str(node.attr(self, *args))
            case "neg":
                return self.assign(f"fneg {typed[0]}")
            case "fma" if not self.target.has_fma:
                product = self.assign(f"fmul {typed[0]}, {args[1]}")
                return self.assign(f"fadd {type} {product}, {args[2]}")
            case "abs" | "fma" | "sqrt":
                name = "fabs" if node.op == "abs" else node.op
                return self.intrinsic(type, f"{name}.{mangled(node.type, self.width)}", *typed)
            case "select":
                return self.assign(f"select {', '.join(typed)}")
            case "bitcast" if lane_type(node.type) == lane_type(node.args[0].type):
                return args[0]
            case "cast" if args[0] in self.at_top_of_word:
                return self.name(self._in_word(node.args[0]).cast(node.type))
            case "eq" | "ne" if args[0] in self.at_top_of_word and node.args[1].op == "const":
                word = self._in_word(node.args[0])
                return self.name(Value(node.op, BOOL, (word, word.like(node.args[1].attr))))
            case "and" if args[0] in self.at_top_of_word and node.args[1].op == "const":
                result = self.assign(f"and {typed[0]}, {args[1]}")
                word = leaf(self.at_top_of_word[args[0]], UINT32)
                word = word & node.args[1].attr << 32 - node.type.bits
                self.at_top_of_word[result] = self.name(word)
                return result
            case "bitcast":
                return self.assign(f"bitcast {typed[0]} to {type}")
            case "cast":
                instruction = _conversion(node.args[0].type, node.type)
                result = self.assign(f"{instruction} {typed[0]} to {type}")
                can_overflow = instruction in ("fptosi", "fptoui")
            case _:
                result = self.assign(
                    f"{_OPS[node.args[0].type.kind][node.op]} {typed[0]}, {args[1]}"
                )
                can_overflow = node.op in ("shl", "shr") and node.args[1].op != "const"
        # Out of range, LLVM's result is poison, which would spread to lanes that ignore it.
        return self.assign(f"freeze {type} {result}") if can_overflow else result

    def _in_word(self, narrow: Value) -> Value:
        word = INT32 if narrow.type.kind == "int" else UINT32
        return leaf(self.at_top_of_word[self.name(narrow)], word) >> 32 - narrow.type.bits


class StateVariable:
    """A state that a loop carries in registers."""

    def __init__(self, code: VectorFunction, initial: State):
        self._code = code
        self._parts = [(Variable(code, code.vector(part.type)), part.type) for part in initial]
        self.set(initial)

    def get(self) -> State:
        return tuple(leaf(variable.read(), type) for variable, type in self._parts)

    def set(self, state: State) -> None:
        for (variable, _), part in zip(self._parts, state, strict=True):
            variable.set(self._code.name(part))


def _number(value: float, type: DType) -> str:
    if type.kind != "float":
        return str(int(value))
    rounded = ctypes.c_float(value).value if type is FLOAT32 else value
    return "0x" + struct.pack(">d", rounded).hex()


def _conversion(source: DType, target: DType) -> str:
    if source.kind == target.kind == "float":
        return "fpext" if target.bits > source.bits else "fptrunc"
    if source.kind == "float":
        return "fptosi" if target.kind == "int" else "fptoui"
    if target.kind == "float":
        return "sitofp" if source.kind == "int" else "uitofp"
    if source is BOOL or target.bits > source.bits:
        return "sext" if source.kind == "int" else "zext"
    return "trunc" if target.bits < source.bits else "bitcast"

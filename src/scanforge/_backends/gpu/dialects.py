"""The few things that are written differently for each kind of GPU."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

from scanforge._backends.gpu.source import Source, triton_type
from scanforge._dtypes import FLOAT32, UINT16, UINT32, DType
from scanforge._expr import conversions, elementary
from scanforge._expr.graph import Value, fma, intrinsic, where
from scanforge._expr.overrides import Overrides

_LOG_SERIES = tuple((-1) ** (k + 1) / k for k in range(7, 1, -1))


class Slots(NamedTuple):
    """Rows of `width` words that programs share: tensors of addresses, and of which are wanted."""

    type: DType
    width: int
    addresses: Sequence[str]
    masks: Sequence[str]


class Portable:
    """Plain Triton, for AMD and for the interpreter."""

    overrides: ClassVar[Overrides] = {}

    def publish(self, source: Source, slots: Slots, words: Sequence[str]) -> None:
        (pointers, mask), values = _cells(source, slots), _joined(source, words, words[0])
        source.line(f"tl.atomic_xchg({pointers}, {values}, mask={mask}, sem='relaxed')")

    def request(self, source: Source, slots: Slots) -> list[str]:
        """Starts to read the slots, so that other work can hide the latency."""
        return []

    def wait(self, source: Source, slots: Slots, requested: Sequence[str]) -> list[str]:
        """The slots' words, once none that is wanted is 0."""
        pointers, mask = _cells(source, slots)
        load = f"tl.load({pointers}, mask={mask}, other=1, volatile=True)"
        missing = source.let("tl.full([], 1, tl.int32)", "missing")
        with source.block(f"while {missing} != 0"):
            source.line(f"{missing} = tl.max(({load} == 0).to(tl.int32))")
        # Once more, because several threads may hold one element and only one of them was asked.
        words, count = [source.let(load)], len(slots.addresses) * slots.width
        while len(words) < count:
            wholes, words = words, [source.fresh("word") for _ in range(2 * len(words))]
            for whole, first, second in zip(wholes, words[::2], words[1::2], strict=True):
                source.line(f"{first}, {second} = tl.split({whole})")
        return words[:count]


def _cells(source: Source, slots: Slots) -> tuple[str, str]:
    """Pointers and a mask for all words at once: each access in a kernel slows its compiling."""
    offsets = range(0, slots.width * slots.type.itemsize, slots.type.itemsize)
    addresses = [f"{address} + {offset}" for address in slots.addresses for offset in offsets]
    masks = [f"{mask}.to(tl.int32)" for mask in slots.masks for _ in offsets]
    address = _joined(source, addresses, addresses[0])
    mask = _joined(source, masks, f"{masks[0]} * 0")
    return f"{address}.to(tl.pointer_type({triton_type(slots.type)}))", f"{mask} != 0"


def _joined(source: Source, tensors: Sequence[str], filler: str) -> str:
    """One tensor, with a further dimension for each halving of their number."""
    names = [*tensors, *[filler] * ((1 << (len(tensors) - 1).bit_length()) - len(tensors))]
    while len(names) > 1:
        pairs = zip(names[::2], names[1::2], strict=True)
        names = [source.let(f"tl.join({first}, {second})") for first, second in pairs]
    return source.let(names[0])


def _assembly(text: str, constraints: str, args: str, type: str, pure: bool, pack: int = 1) -> str:
    return f"tl.inline_asm_elementwise({text!r}, {constraints!r}, [{args}], {type}, {pure}, {pack})"


def _instruction(name: str, constraints: str, type: DType, x: Value) -> Value:
    return intrinsic(_assembly(f"{name} $0, $1;", constraints, "{0}", "{type}", True), type, x)


def _closeness(a: Value, b: Value) -> Value | None:
    if a.type is not FLOAT32:
        return None
    # Saturation turns NaN into 0 for free; the scale keeps it away from gaps that matter.
    text = "mul.sat.f32 $0, $1, 0f3B800000;"
    gap = intrinsic(_assembly(text, "=f,f", "{0}", "{type}", True), FLOAT32, abs(a - b))
    return _instruction("ex2.approx.ftz.f32", "=f,f", FLOAT32, gap * (-256 * math.log2(math.e)))


def _maximum(a: Value, b: Value) -> Value | None:
    if a.type is not FLOAT32:
        return None
    return intrinsic("tl.maximum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)", a.type, a, b)


def _divide(a: Value, b: Value) -> Value | None:
    return a * _instruction("rcp.approx.ftz.f32", "=f,f", FLOAT32, b) if a.type is FLOAT32 else None


def _log_near_one(x: Value, x_minus_one: Value) -> Value | None:
    if x.type is not FLOAT32:
        return None
    # The hardware's error is absolute, about 2^-22, so close to 1 the series takes over.
    small = x_minus_one
    series = fma(small * small, elementary.horner(small, _LOG_SERIES), small)
    log2 = _instruction("lg2.approx.ftz.f32", "=f,f", FLOAT32, x)
    return where(abs(small) < 0.125, series, log2 * math.log(2))


def _log1p(x: Value) -> Value | None:
    return _log_near_one(x + 1, x)


def _in_register(bits: Value) -> Value | None:
    if bits.type.bits != 8:
        return None
    # In assembly, or LLVM would narrow the arithmetic again and extend before each step.
    text = " ".join(f"prmt.b32 ${byte}, $4, 0, 0x444{byte};" for byte in range(4))
    return intrinsic(_assembly(text, "=r,=r,=r,=r,r", "{0}", "{type}", True, 4), UINT32, bits)


def _from_float16(bits: Value) -> Value:
    return intrinsic("{0}.to(tl.float16, bitcast=True).to(tl.float32)", FLOAT32, bits)


def _to_float16(x: Value) -> Value:
    return intrinsic("{0}.to(tl.float16).to(tl.uint16, bitcast=True)", UINT16, x)


def _to_bfloat16(x: Value) -> Value:
    return intrinsic("{0}.to(tl.bfloat16).to(tl.uint16, bitcast=True)", UINT16, x)


class Nvidia(Portable):
    """Hardware approximations, and waits in which each warp spins alone, with no barrier."""

    overrides: ClassVar[Overrides] = {
        elementary.closeness: _closeness,
        elementary.maximum: _maximum,
        elementary.divide: _divide,
        elementary.log1p: _log1p,
        elementary.log_near_one: _log_near_one,
        conversions.in_register: _in_register,
        conversions.from_float16: _from_float16,
        conversions.to_float16: _to_float16,
        conversions.to_bfloat16: _to_bfloat16,
    }

    def publish(self, source: Source, slots: Slots, words: Sequence[str]) -> None:
        ptx = _SlotAssembly(slots, results=1)
        lines = [f"mov.b{slots.type.bits} $0, 0;"]
        for slot in range(len(slots.addresses)):
            lines += [ptx.want(slot), *ptx.transfer("st", slot, ptx.first_word)]
        ptx.write(source, lines, words)

    def request(self, source: Source, slots: Slots) -> list[str]:
        slots = slots._replace(
            addresses=[_pinned(source, slots.addresses[0]), *slots.addresses[1:]]
        )
        ptx = _SlotAssembly(slots, results=len(slots.addresses) * slots.width)
        lines = [f"mov.b{slots.type.bits} ${word}, 1;" for word in range(ptx.results)]
        for slot in range(len(slots.addresses)):
            lines += [ptx.want(slot), *ptx.transfer("ld", slot, 0)]
        return ptx.write(source, lines, ())

    def wait(self, source: Source, slots: Slots, requested: Sequence[str]) -> list[str]:
        ptx, bits = _SlotAssembly(slots, results=len(requested)), slots.type.bits
        lines = [f"mov.b{bits} ${word}, ${ptx.first_word + word};" for word in range(ptx.results)]
        # All missing slots are read again together: one after another, their latencies would add.
        lines.append("again: mov.pred missing, 0;")
        for slot in range(len(slots.addresses)):
            lines.append("mov.pred wanted, 0;")
            for word in range(slot * slots.width, (slot + 1) * slots.width):
                lines.append(f"setp.eq.or.b{bits} wanted, ${word}, 0, wanted;")
            lines += ["or.pred missing, missing, wanted;", *ptx.transfer("ld", slot, 0)]
        # The warp loops as one. Threads that spin apart need not meet again after the loop, and
        # ptxas puts warp-wide registers to use there, which then gives wrong addresses.
        lines += ["vote.sync.any.pred missing, missing, -1;", "@missing bra.uni again;"]
        return ptx.write(source, lines, requested)


def _pinned(source: Source, tensor: str) -> str:
    """`tensor`, by way of a loop of one turn, which LLVM removes.

    Triton repeats a computation for each layout that its users want, even one with side effects,
    but not if it starts from a loop's result.
    """
    pinned, turns = source.let(tensor, "pinned"), source.let("tl.full([], 0, tl.int64)", "turns")
    with source.block(f"while {turns} < 1"):
        source.line(f"{pinned} += {turns}")
        source.line(f"{turns} += 1")
    return pinned


class _SlotAssembly:
    """PTX whose operands are its results, the slots' addresses, their masks, and then words."""

    def __init__(self, slots: Slots, results: int):
        self.slots, self.results = slots, results
        self.first_word = results + 2 * len(slots.addresses)

    def want(self, slot: int) -> str:
        return f"setp.ne.b32 wanted, ${self.results + len(self.slots.addresses) + slot}, 0;"

    def transfer(self, verb: str, slot: int, first_operand: int) -> Iterator[str]:
        type, width = self.slots.type, self.slots.width
        vector = 1 if width % 2 else 2
        for word in range(0, width, vector):
            first = first_operand + slot * width + word
            registers = f"${first}" if vector == 1 else f"{{${first}, ${first + 1}}}"
            memory = f"[${self.results + slot} + {word * type.itemsize}]"
            operands = f"{registers}, {memory}" if verb == "ld" else f"{memory}, {registers}"
            shape = f"b{type.bits}" if vector == 1 else f"v2.b{type.bits}"
            yield f"@wanted {verb}.relaxed.gpu.global.{shape} {operands};"

    def write(self, source: Source, lines: Sequence[str], words: Sequence[str]) -> list[str]:
        slots = self.slots
        register, count = "r" if slots.type.bits == 32 else "l", len(slots.addresses)
        constraints = [f"=&{register}"] * self.results + ["l"] * count + ["r"] * count
        args = [*slots.addresses, *(f"{mask}.to(tl.int32)" for mask in slots.masks), *words]
        call = _assembly(
            " ".join(["{ .reg .pred wanted, missing;", *lines, "}"]),
            ",".join(constraints + [register] * len(words)),
            ", ".join(args),
            f"({f'{triton_type(slots.type)}, ' * self.results})",
            False,
        )
        names = [source.fresh("word") for _ in range(self.results)]
        source.line(f"{', '.join(names)}, = {call}")
        return names


PORTABLE, NVIDIA = Portable(), Nvidia()

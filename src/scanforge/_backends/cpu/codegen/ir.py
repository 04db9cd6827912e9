"""Functions, control flow and 64-bit scalars. Addresses are plain integers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, Union

from scanforge._backends.cpu.target import Target
from scanforge._backends.cpu.tuning import CACHE_LINE_BYTES

WORD = 8
Integer = Union["Word", int]
Record = TypeVar("Record", bound=tuple[Any, ...])

# Without "no-builtins" LLVM turns loops into calls to a C library that nothing links in.
_ATTRIBUTES = 'nounwind "no-builtins" "min-legal-vector-width"="512" "prefer-vector-width"="512"'
_NAME = re.compile(r"%v\d+")
# Instructions that touch memory, or may trap.
_STAYS = re.compile(r"load|call(?!.*@llvm\.(fma|fabs)\.)|atomicrmw|cmpxchg|[su](div|rem)")
_USUALLY = ', !prof !{!"branch_weights", i32 2000, i32 1}'
_RARELY = ', !prof !{!"branch_weights", i32 1, i32 2000}'


class Word:
    """A run-time integer or truth value. Python's operators write the code that computes more."""

    __slots__ = ("code", "name", "type")

    def __init__(self, code: Function, name: str, type: str = "i64"):
        self.code = code
        self.name = name
        self.type = type

    def __str__(self) -> str:
        return self.name

    def __bool__(self) -> bool:
        raise TypeError("known only at run time; use Function.when")

    def _apply(self, instruction: str, other: Integer, type: str | None = None) -> Word:
        name = self.code.assign(f"{instruction} {self.type} {self}, {other}")
        return Word(self.code, name, type or self.type)

    def __add__(self, other: Integer) -> Word:
        return self._apply("add", other)

    def __sub__(self, other: Integer) -> Word:
        return self._apply("sub", other)

    def __mul__(self, other: Integer) -> Word:
        return self._apply("mul", other)

    def __neg__(self) -> Word:
        return self * -1

    def __floordiv__(self, other: Integer) -> Word:
        return self._apply("udiv", other)

    def __mod__(self, other: Integer) -> Word:
        return self._apply("urem", other)

    def __rshift__(self, other: Integer) -> Word:
        return self._apply("lshr", other)

    def __and__(self, other: Integer) -> Word:
        return self._apply("and", other)

    def __or__(self, other: Integer) -> Word:
        return self._apply("or", other)

    def __invert__(self) -> Word:
        return self._apply("xor", -1)

    def __lt__(self, other: Integer) -> Word:
        return self._apply("icmp slt", other, "i1")

    def __gt__(self, other: Integer) -> Word:
        return self._apply("icmp sgt", other, "i1")

    def __ge__(self, other: Integer) -> Word:
        return self._apply("icmp sge", other, "i1")

    def equals(self, other: Integer) -> Word:
        return self._apply("icmp eq", other, "i1")

    def differs(self, other: Integer) -> Word:
        return self._apply("icmp ne", other, "i1")

    def choose(self, if_true: Integer, if_false: Integer) -> Word:
        return self.code.word(f"select i1 {self}, i64 {if_true}, i64 {if_false}")

    def at_most(self, limit: Integer) -> Word:
        return (self < limit).choose(self, limit)

    def bit_count(self) -> Word:
        return Word(self.code, self.code.intrinsic("i64", "ctpop.i64", f"i64 {self}"))

    def trailing_zeros(self) -> Word:
        return (~self & self - 1).bit_count()


class Variable:
    """A mutable local, which LLVM keeps in registers."""

    def __init__(self, code: Function, type: str):
        self._code = code
        self._type = type
        self._slot = code.allocate(type)

    def read(self) -> str:
        return self._code.assign(f"load {self._type}, ptr {self._slot}")

    def get(self) -> Word:
        return Word(self._code, self.read())

    def set(self, value: Integer | str) -> None:
        self._code.write(f"store {self._type} {value}, ptr {self._slot}")


class Module:
    def __init__(self, target: Target):
        self.target = target
        self.declarations: dict[str, str] = {}
        self.functions: list[Function] = []

    def __str__(self) -> str:
        return "\n".join([*self.declarations.values(), *map(str, self.functions)])


class Function:
    """A function of words that returns a word: 0, unless it calls `leave`."""

    def __init__(self, module: Module, name: str, arity: int, keeps_registers: bool = False):
        """A caller need not spill its vectors around a function that `keeps_registers`."""
        self.module = module
        self.target = module.target
        self.symbol = name
        self.convention = "preserve_allcc" if keeps_registers and self.target.is_x86 else "ccc"
        self.arguments = [Word(self, f"%argument{i}") for i in range(arity)]
        self._numbers = itertools.count()
        self._locals: list[str] = []
        # The lines of the function, then of each loop that is open, and where each name is set.
        self._nest: list[list[str]] = [[]]
        self._depths: dict[str, int] = {}
        module.functions.append(self)

    def __str__(self) -> str:
        parameters = ", ".join(f"i64 {argument}" for argument in self.arguments)
        signature = f"{self.convention} i64 @{self.symbol}({parameters})"
        head = f"define hidden {signature} noinline {_ATTRIBUTES} {{"
        return "\n".join([head, *self._locals, *self._nest[0], "ret i64 0", "}"])

    def write(self, instruction: str) -> None:
        self._nest[-1].append(instruction)

    def assign(self, instruction: str) -> str:
        """An instruction without effects moves out of every loop that it does not depend on."""
        name, depth = f"%v{next(self._numbers)}", len(self._nest) - 1
        if depth and not _STAYS.match(instruction):
            depth = max((self._depths[x] for x in _NAME.findall(instruction)), default=0)
        self._depths[name] = depth
        self._nest[depth].append(f"{name} = {instruction}")
        return name

    def interleave(self, writers: Iterable[Callable[[], object]]) -> None:
        """Deals their instructions in turn. None may use another's, or have effects."""
        lines, own = self._nest[-1], []
        for write in writers:
            start = len(lines)
            write()
            own.append(lines[start:])
            del lines[start:]
        lines += filter(None, itertools.chain(*itertools.zip_longest(*own)))

    def word(self, instruction: str) -> Word:
        return Word(self, self.assign(instruction))

    def constant(self, value: Integer) -> Word:
        return Word(self, str(value))

    def allocate(self, type: str) -> str:
        name = f"%local{next(self._numbers)}"
        self._locals.append(f"{name} = alloca {type}")
        return name

    def variable(self, initial: Integer) -> Variable:
        variable = Variable(self, "i64")
        variable.set(initial)
        return variable

    def stack_memory(self, size: int) -> Word:
        return self.word(f"ptrtoint ptr {self.allocate(f'[{size} x i8], align 64')} to i64")

    def stack_words(self, count: Word) -> Word:
        """They last until the function returns, so not for use in a loop."""
        memory = self.assign(f"alloca i64, i64 {count}, align 16")
        return self.word(f"ptrtoint ptr {memory} to i64")

    def pointer(self, address: Word) -> str:
        return "ptr " + self.assign(f"inttoptr i64 {address} to ptr")

    def read_memory(self, type: str, address: Word) -> str:
        return self.assign(f"load {type}, {self.pointer(address)}, align 1")

    def write_memory(self, type: str, address: Word, value: Integer | str) -> None:
        self.write(f"store {type} {value}, {self.pointer(address)}, align 1")

    def load(self, address: Word) -> Word:
        return Word(self, self.read_memory("i64", address))

    def store(self, address: Word, *values: Integer) -> None:
        for i, value in enumerate(values):
            self.write_memory("i64", address + i * WORD, value)

    def forget_memory(self) -> None:
        """Later loads do not reuse what earlier ones found. It takes no instruction."""
        self.write('fence syncscope("singlethread") seq_cst')

    def prefetch(self, address: Word, size: int) -> None:
        """A hint, which never faults, whatever the address."""
        for offset in range(0, size, CACHE_LINE_BYTES):
            pointer = self.pointer(address + offset)
            self.intrinsic("void", "prefetch.p0", pointer, "i32 0", "i32 3", "i32 1")

    def intrinsic(self, result: str, name: str, *arguments: str) -> str:
        """Call `llvm.<name>`. Each argument is a type and a value."""
        types = ", ".join(_type_of(argument) for argument in arguments)
        self.module.declarations[name] = f"declare {result} @llvm.{name}({types})"
        call = f"call {result} @llvm.{name}({', '.join(arguments)})"
        if result != "void":
            return self.assign(call)
        self.write(call)
        return ""

    def call(self, callee: Function | Word, *arguments: Integer) -> Word:
        if isinstance(callee, Function):
            head = f"{callee.convention} i64 @{callee.symbol}"
        else:
            head = "i64 " + self.assign(f"inttoptr i64 {callee} to ptr")
        listed = ", ".join(f"i64 {argument}" for argument in arguments)
        return self.word(f"call {head}({listed})")

    def leave(self, result: Integer = 0) -> None:
        self.write(f"ret i64 {result}")
        self.write(f"{self._label()}:")

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Entered around each branch and loop body."""
        yield

    @contextmanager
    def when(self, condition: Word, is_rare: bool = False) -> Iterator[None]:
        body, after = self._label(), self._label()
        weights = _RARELY if is_rare else ""
        self.write(f"br i1 {condition}, label %{body}, label %{after}{weights}\n{body}:")
        with self.scope():
            yield
        self.write(f"br label %{after}\n{after}:")

    def either(self, condition: Word, usual: Callable[[], None], rare: Callable[[], None]) -> None:
        first, second, after = self._label(), self._label(), self._label()
        self.write(f"br i1 {condition}, label %{first}, label %{second}{_USUALLY}")
        for label, write_body in (first, usual), (second, rare):
            self.write(f"{label}:")
            with self.scope():
                write_body()
            self.write(f"br label %{after}")
        self.write(f"{after}:")

    @contextmanager
    def repeat_while(self, condition: Callable[[], Word]) -> Iterator[None]:
        with self._loop_head() as head, self.when(condition()):
            yield
            self.write(f"br label %{head}\n{self._label()}:")

    @contextmanager
    def repeat_until(self, condition: Callable[[], Word]) -> Iterator[None]:
        """The body runs at least once."""
        with self._loop_head() as head, self.scope():
            yield
            after = self._label()
            self.write(f"br i1 {condition()}, label %{after}, label %{head}\n{after}:")

    @contextmanager
    def loop(self, start: Integer, stop: Integer, step: Integer = 1) -> Iterator[Word]:
        counter = self.variable(start)
        with self.repeat_while(lambda: counter.get() < stop):
            index = counter.get()
            yield index
            counter.set(index + step)

    @contextmanager
    def _loop_head(self) -> Iterator[str]:
        head = self._label()
        self._nest.append([f"br label %{head}\n{head}:"])
        yield head
        lines = self._nest.pop()
        self._nest[-1] += lines

    def _label(self) -> str:
        return f"label{next(self._numbers)}"


class Reader:
    """Reads consecutive words. A named tuple lays out a record for Python and the code alike."""

    def __init__(self, address: Word):
        self.address = address

    def words(self, count: int) -> Sequence[Word]:
        words = [self.address.code.load(self.address + i * WORD) for i in range(count)]
        self.address += count * WORD
        return words

    def record(self, layout: type[Record]) -> Record:
        make: Any = layout
        record: Record = make(*self.words(len(make._fields)))
        return record


def _type_of(argument: str) -> str:
    return argument[: argument.index(">") + 1] if argument[0] == "<" else argument.split()[0]

"""Words that several threads share."""

from __future__ import annotations

from collections.abc import Callable

from scanforge._backends.cpu import tuning
from scanforge._backends.cpu.codegen.ir import Function, Integer, Word


def acquire(address: Word) -> Word:
    code = address.code
    return code.word(f"load atomic i64, {code.pointer(address)} acquire, align 8")


def release(address: Word, value: Integer) -> None:
    code = address.code
    code.write(f"store atomic i64 {value}, {code.pointer(address)} release, align 8")


def fetch_add(address: Word, value: Integer) -> Word:
    code = address.code
    return code.word(f"atomicrmw add {code.pointer(address)}, i64 {value} monotonic")


def exchange(address: Word, value: Integer) -> Word:
    code = address.code
    return code.word(f"atomicrmw xchg {code.pointer(address)}, i64 {value} acq_rel")


def replace(address: Word, old: Integer, new: Integer) -> Word:
    """Whether the word held `old`, in which case it now holds `new`."""
    code = address.code
    pair = code.assign(f"cmpxchg {code.pointer(address)}, i64 {old}, i64 {new} acq_rel acquire")
    return Word(code, code.assign(f"extractvalue {{i64, i1}} {pair}, 1"), "i1")


def touch(address: Word) -> None:
    """Write to a byte without changing it, even if another thread is storing to it."""
    code = address.code
    code.assign(f"atomicrmw volatile or {code.pointer(address)}, i8 0 monotonic")


def pause(code: Function) -> None:
    if code.target.is_x86:
        code.intrinsic("void", "x86.sse2.pause")
    else:
        code.intrinsic("void", "aarch64.isb", "i32 15")


def wait_while(condition: Callable[[], Word], sched_yield: Word) -> None:
    """Spin, and then give way: the thread that is awaited may need this very core."""
    code = sched_yield.code
    spins = code.variable(0)
    with code.repeat_while(condition):
        spins.set(spins.get() + 1)
        pause(code)
        with code.when(spins.get() > tuning.SPINS_BEFORE_YIELD):
            code.call(sched_yield)

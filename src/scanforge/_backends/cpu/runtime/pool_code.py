"""The native half of the thread pool: `run` or `step` for a caller, `serve` for a worker.

A kernel is `kernel(plan, words, scratch, shared, first, stop)` and does the items in that range.
Each thread has its own `scratch`, whose first word starts as 0; all see the same `shared`.
A kernel that sets the word at `alarm_address` has its job's sequel run next, on the same words.

Each thread has a range of items with a counter of its own, and then helps with the others'. So
the caller can finish alone, and it never waits for a worker that has not begun.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

from scanforge._backends.cpu import tuning
from scanforge._backends.cpu.codegen import atomics
from scanforge._backends.cpu.codegen.ir import WORD, Function, Module, Reader, Word
from scanforge._backends.cpu.target import Target

T = TypeVar("T", int, Word)

# Words that different threads write lie this far apart: processors fetch cache lines in pairs.
SPACING = 128
# The pool's memory holds `Services`, the address of the running `_Call`, then the mailboxes.
_CURRENT_CALL = SPACING
_IDLE, _ASLEEP, _INVITED, _WORKING = range(4)
_DEFAULT_MXCSR = 0x1F80


class Services(NamedTuple, Generic[T]):
    acquire_lock: T
    release_lock: T
    sched_yield: T
    malloc: T
    free: T


class Mailbox(NamedTuple, Generic[T]):
    status: T
    # Held while the worker is awake, so that taking it again puts the worker to sleep.
    lock: T
    pool: T
    thread: T


class Job(NamedTuple, Generic[T]):
    """The head of a plan."""

    kernel: T
    items: T
    items_per_turn: T
    threads: T
    # One range means that items begin in order, so an item may wait for earlier ones.
    ranges: T
    scratch_bytes: T
    shared_bytes: T
    shared_bytes_to_clear: T
    # How many bytes after this plan's start that of its sequel lies.
    sequel: T


class Premap(NamedTuple, Generic[T]):
    """Output pages to touch ahead of the items. In a plan: the `Job`, this, the kernel's words.

    Threads that meet on a fresh huge page each clear one, and all but one throw theirs away.
    """

    # The first page is at `offset` from the address in this word, and each next one `step` on.
    word: T
    offset: T
    step: T
    pages: T
    # How many pages to stay ahead of the items' own progress.
    lead: T


class StepRecord(NamedTuple, Generic[T]):
    pool: T
    # The address of the plan's address, which changes with the number of threads.
    # If it is 0, the plan follows this record.
    plan: T
    no_memory: T


class _Call(NamedTuple):
    plan: Word
    words: Word
    pages_mapped: Word
    counters: Word
    shared: Word
    scratch: Word


def mailbox_address(pool: T, thread: T) -> T:
    """The caller is thread 0 and has no mailbox."""
    return pool + (thread + 1) * SPACING


def alarm_address(shared: Word) -> Word:
    return shared - WORD


def build(target: Target) -> Module:
    module = Module(target)
    work = _write_work(Function(module, "work", 2))
    invite = _write_invite(Function(module, "invite", 3))
    run = _write_run(Function(module, "run", 3), work, invite)
    _write_step(Function(module, "step", 3), run)
    _write_serve(Function(module, "serve", 1), work, invite)
    return module


def _write_run(code: Function, work: Function, invite: Function) -> Function:
    """Returns 1 if there is no memory. If another call has the workers, this one runs alone."""
    pool, plan, words = code.arguments
    services, job = Reader(pool).record(Services), Reader(plan).record(Job)
    size = job.threads * (job.scratch_bytes + SPACING) + job.shared_bytes
    memory = code.call(services.malloc, size + 2 * SPACING)
    with code.when(memory.equals(0)):
        code.leave(1)
    pages_mapped = memory + (SPACING - 1) & -SPACING
    code.store(pages_mapped, 0)
    counters = pages_mapped + SPACING
    shared = counters + job.threads * SPACING
    with code.loop(0, job.ranges) as index:
        code.store(counters + index * SPACING, job.items * index // job.ranges)
    code.store(alarm_address(shared), 0)
    with code.loop(0, job.shared_bytes_to_clear, WORD) as offset:
        code.store(shared + offset, 0)
    call = code.stack_memory(WORD * len(_Call._fields))
    code.store(call, *_Call(plan, words, pages_mapped, counters, shared, shared + job.shared_bytes))

    has_workers = code.variable(0)
    with code.when(job.threads > 1), code.when(atomics.replace(pool + _CURRENT_CALL, 0, call)):
        has_workers.set(1)
        code.call(invite, pool, 0, job.threads)
    code.call(work, call, 0)
    with code.when(has_workers.get().equals(1)):
        # In order: once a worker is done, it has sent all the invitations that it ever will.
        with code.loop(1, job.threads) as thread:
            status = mailbox_address(pool, thread)
            atomics.replace(status, _INVITED, _IDLE)
            atomics.wait_while(
                lambda: atomics.acquire(status).equals(_WORKING), services.sched_yield
            )
        atomics.release(pool + _CURRENT_CALL, 0)
    alarm = code.load(alarm_address(shared))
    code.call(services.free, memory)
    with code.when(alarm.differs(0), is_rare=True):
        code.leave(code.call(code, pool, plan + job.sequel, words))
    return code


def _write_step(code: Function, run: Function) -> None:
    reader, words = Reader(code.arguments[0]), code.arguments[1]
    record = reader.record(StepRecord)
    plan = code.variable(reader.address)
    with code.when(record.plan.differs(0)):
        plan.set(atomics.acquire(record.plan))
    failed = code.call(run, record.pool, plan.get(), words)
    code.leave(failed.differs(0).choose(record.no_memory, 0))


def _write_invite(code: Function) -> Function:
    """Waking a thread is a slow system call, so each thread wakes only a few others."""
    pool, thread, threads = code.arguments
    first = thread * tuning.WAKE_FAN_OUT + 1
    with code.loop(first, threads.at_most(first + tuning.WAKE_FAN_OUT)) as guest:
        mailbox = mailbox_address(pool, guest)
        with code.when(atomics.exchange(mailbox, _INVITED).equals(_ASLEEP)):
            lock = Reader(mailbox).record(Mailbox).lock
            code.call(Reader(pool).record(Services).release_lock, lock)
    return code


def _write_serve(code: Function, work: Function, invite: Function) -> None:
    (status,) = code.arguments
    _, lock, pool, thread = Reader(status).record(Mailbox)
    acquire_lock = Reader(pool).record(Services).acquire_lock
    code.call(acquire_lock, lock, 1)
    spins = code.variable(0)
    with code.repeat_while(lambda: Word(code, "true", "i1")):
        atomics.pause(code)
        spins.set(spins.get() + 1)
        invited = atomics.acquire(status).equals(_INVITED)
        with code.when(invited), code.when(atomics.replace(status, _INVITED, _WORKING)):
            call = atomics.acquire(pool + _CURRENT_CALL)
            job = Reader(Reader(call).record(_Call).plan).record(Job)
            code.call(invite, pool, thread, job.threads)
            code.call(work, call, thread)
            atomics.release(status, _IDLE)
            spins.set(0)
        tired = spins.get() > tuning.SPINS_BEFORE_SLEEP
        with code.when(tired), code.when(atomics.replace(status, _IDLE, _ASLEEP)):
            code.call(acquire_lock, lock, 1)
            spins.set(0)


def _write_work(code: Function) -> Function:
    address, thread = code.arguments
    call = Reader(address).record(_Call)
    plan = Reader(call.plan)
    job, premap = plan.record(Job), plan.record(Premap)
    scratch = call.scratch + thread * job.scratch_bytes
    code.store(scratch, 0)
    with _default_rounding(code), code.loop(0, job.ranges) as turn:
        index = (thread + turn) % job.ranges
        counter, end = call.counters + index * SPACING, job.items * (index + 1) // job.ranges
        with code.repeat_while(lambda: atomics.acquire(counter) < end):
            # Before taking an item, so that nobody waits for it while a page is cleared.
            with code.when(premap.pages > 0):
                _map_ahead(call, premap, atomics.acquire(counter) * premap.pages // job.items)
            first = atomics.fetch_add(counter, job.items_per_turn)
            stop = end.at_most(first + job.items_per_turn)
            code.call(job.kernel, plan.address, call.words, scratch, call.shared, first, stop)
    return code


def _map_ahead(call: _Call, premap: Premap[Word], reached: Word) -> None:
    code = reached.code
    due = premap.pages.at_most(reached + premap.lead)
    start = code.load(call.words + premap.word * WORD) + premap.offset
    with code.repeat_while(lambda: atomics.acquire(call.pages_mapped) < due):
        page = atomics.fetch_add(call.pages_mapped, 1)
        with code.when(page < premap.pages):
            atomics.touch(start + page * premap.step)


@contextmanager
def _default_rounding(code: Function) -> Iterator[None]:
    """Other libraries make single threads flush subnormals; the bits must not depend on that."""
    if code.target.is_x86:
        saved, default = code.allocate("i32"), code.allocate("i32")
        code.write(f"store i32 {_DEFAULT_MXCSR}, ptr {default}")
        code.intrinsic("void", "x86.sse.stmxcsr", f"ptr {saved}")
        code.intrinsic("void", "x86.sse.ldmxcsr", f"ptr {default}")
        yield
        code.intrinsic("void", "x86.sse.ldmxcsr", f"ptr {saved}")
    else:
        saved = code.intrinsic("i64", "aarch64.get.fpcr")
        code.intrinsic("void", "aarch64.set.fpcr", "i64 0")
        yield
        code.intrinsic("void", "aarch64.set.fpcr", f"i64 {saved}")

"""Compares random calls with the references: any function, type, shape, layout and options.

A seed and a case number fix a call, whatever the number of processes. The cases run in child
processes, so that a crash or a hang is reported like any other failure.
"""

import argparse
import contextlib
import faulthandler
import itertools
import multiprocessing.connection
import os
import secrets
import signal
import sys
import time
import traceback

_LONGEST_CASE_SECONDS = 180
_MOST_FAILURES = 30
_NEEDS_RESTART = 75  # an exit status: a GPU context does not recover from a fault
_CONTEXT = multiprocessing.get_context("spawn")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda", "emulator"], default="cpu")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--processes", type=int, default=1)
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument("--seconds", type=float, default=60, help="start no case after this long")
    amount.add_argument("--cases", type=int, help="run this many cases")
    amount.add_argument("--replay", type=int, metavar="CASE", help="run one, in this process")
    return parser.parse_args()


def report(arguments, case, trouble):
    command = f"{sys.argv[0]} --device {arguments.device} --seed {arguments.seed} --replay {case}"
    print(f"\nCase {case} failed: {trouble}\nTo replay it: python {command}", flush=True)


@contextlib.contextmanager
def fuzzer_for(device):
    import torch
    from fuzzing import Fuzzer

    faulthandler.enable()
    torch.set_num_threads(1)
    with contextlib.ExitStack() as stack:
        fuzzer = Fuzzer(device, stack)
        yield fuzzer


class Tally:
    """What the processes share."""

    def __init__(self):
        self.forms, self.passed, self.failed = (_CONTEXT.Value("q") for _ in range(3))

    @staticmethod
    def add(counter):
        with counter.get_lock():
            counter.value += 1
            return counter.value - 1


def work(arguments, deadline, tally, current):
    from fuzzing.dice import ROUNDS

    forms = (tally.add(tally.forms) for _ in itertools.count())
    with fuzzer_for(arguments.device) as fuzzer:
        for case in (form * ROUNDS + turn for form in forms for turn in range(ROUNDS)):
            is_over = case >= arguments.cases if arguments.cases else time.time() > deadline
            if is_over or tally.failed.value >= _MOST_FAILURES:
                return
            current.value = case
            signal.alarm(_LONGEST_CASE_SECONDS)  # ends the process, even inside a kernel
            try:
                fuzzer.run(arguments.seed, case)
            except Exception:
                tally.add(tally.failed)
                lines = [traceback.format_exc(-2), *fuzzer.memory.calls]
                report(arguments, case, "\n".join(lines))
                if "CUDA error" in lines[0] or "GPU driver error" in lines[0]:
                    os._exit(_NEEDS_RESTART)
            else:
                tally.add(tally.passed)


def supervise(arguments):
    """Keeps the workers running until they have all finished, and returns the tally."""
    tally, deadline, workers = Tally(), time.time() + arguments.seconds, {}

    def start():
        current = _CONTEXT.Value("q", -1)
        process = _CONTEXT.Process(target=work, args=(arguments, deadline, tally, current))
        process.daemon = True
        process.start()
        workers[process.sentinel] = process, current

    for _ in range(arguments.processes):
        start()
    while workers:
        for sentinel in multiprocessing.connection.wait(list(workers)):
            process, current = workers.pop(sentinel)
            process.join()
            if process.exitcode and current.value < 0:
                sys.exit("A worker could not start.")
            if process.exitcode not in (0, _NEEDS_RESTART):
                tally.add(tally.failed)
                hung = process.exitcode == -signal.SIGALRM
                trouble = "it hung" if hung else f"the process ended with {process.exitcode}"
                report(arguments, current.value, trouble)
            if process.exitcode:
                start()
    return tally


def main():
    arguments = parse_arguments()
    if arguments.replay is not None:
        with fuzzer_for(arguments.device) as fuzzer:
            try:
                fuzzer.run(arguments.seed, arguments.replay)
            finally:
                print(*fuzzer.memory.calls, sep="\n")
        return 0
    print(f"Seed {arguments.seed} on {arguments.device}.", flush=True)
    tally = supervise(arguments)
    print(f"{tally.passed.value} cases passed and {tally.failed.value} failed.")
    return int(tally.failed.value > 0 or not tally.passed.value)


if __name__ == "__main__":
    sys.exit(main())

"""Keeps Paddle 3.3 from crashing, now and then, while it builds a second training program.

Paddle lists a program's values in a closure that only the garbage collector frees. Some of them
point into the program, which then drops them. Until the collector runs, pybind11 hands out such a
stale object for any new value that has its address. A call of ours makes that much more likely.
"""

from __future__ import annotations

from typing import Any

from paddle.jit.dy2static.pir_partial_program import RunnableProgram

_all_values = RunnableProgram._get_program_all_values


def _all_values_for_the_caller_alone(program: Any) -> list[Any]:
    shared = _all_values(program)
    values = list(shared)
    shared.clear()
    return values


RunnableProgram._get_program_all_values = staticmethod(_all_values_for_the_caller_alone)

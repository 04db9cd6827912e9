"""Lets `isinstance` in the user's code see the class that a value would have in the loop.

No one else may: a library's native code would go on to read a stand-in as one of its arrays.
"""

from __future__ import annotations

import abc
import dis
import functools
from types import CodeType, FrameType

import numpy as np

from scanforge._tracing import errors

# These ask on behalf of their caller.
_IS_SCALAR, _IS_ABSTRACT = np.isscalar.__code__, abc.ABCMeta.__instancecheck__.__code__


def is_users_question(frame: FrameType) -> bool:
    """For the frame that reads `__class__`."""
    while frame.f_back and (frame.f_code is _IS_SCALAR or frame.f_code is _IS_ABSTRACT):
        if frame.f_code is _IS_SCALAR:
            return errors.is_users(frame.f_back)
        frame = frame.f_back
    return errors.is_users(frame) and frame.f_lasti in _questions(frame.f_code)


@functools.lru_cache(256)
def _questions(code: CodeType) -> frozenset[int]:
    """The offsets of its class patterns, and of the calls that begin with the word `isinstance`."""

    def start(x: dis.Instruction) -> tuple[int | None, int | None] | None:
        return x.positions and (x.positions.lineno, x.positions.col_offset)

    instructions = list(dis.get_instructions(code))
    names = (x for x in instructions if x.opname == "LOAD_GLOBAL" and x.argval == "isinstance")
    starts = {place for place in map(start, names) if place and None not in place}
    return frozenset(
        x.offset
        for x in instructions
        if x.opname == "MATCH_CLASS" or (x.opname in ("CALL", "PRECALL") and start(x) in starts)
    )

"""scanforge itself, on the device's own arrays."""

from __future__ import annotations

import functools

import scanforge
from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders.base import Contender, Implementation


def public_call(case: Case) -> Implementation:
    if case.variant == "user-written":
        return functools.partial(scanforge.associative_scan, _add, identity=0.0, **case.keywords)
    call = functools.partial(getattr(scanforge, case.function), **case.keywords)
    if (option := case.marks) is None:
        return call
    return lambda *arrays: call(*arrays[:-1], **{option: arrays[-1]})


def _add(earlier: Array, later: Array) -> Array:
    return earlier + later


class Scanforge(Contender):
    def implement(self, case: Case) -> Implementation:
        return public_call(case)

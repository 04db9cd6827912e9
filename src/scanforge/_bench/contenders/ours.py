"""scanforge itself, on the device's own arrays."""

from __future__ import annotations

import functools

import scanforge
from scanforge._bench.cases import Case
from scanforge._bench.contenders.base import Contender, Implementation


def public_call(case: Case) -> Implementation:
    return functools.partial(getattr(scanforge, case.function), **case.keywords)


class Scanforge(Contender):
    def implement(self, case: Case) -> Implementation:
        return public_call(case)

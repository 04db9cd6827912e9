"""The CPU back end: explicit vectors through LLVM, on a thread pool of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from scanforge._backends.base import Backend, Launch
from scanforge._backends.cpu import target, tuning
from scanforge._backends.cpu.threads import get_num_threads, set_num_threads
from scanforge._expr.program import MapProgram, ScanProgram
from scanforge._first_use import once
from scanforge._layout import Dim, ScanLayout, WalkLayout

if TYPE_CHECKING:
    from scanforge._expr.walk import WalkProgram

__all__ = ["CpuBackend", "get_num_threads", "instruction_set", "set_num_threads"]


class CpuBackend(Backend):
    """The code generators are imported on first use, to keep `import scanforge` quick."""

    cutting = tuning.CUTTING

    def map(self, program: MapProgram, dims: tuple[Dim, ...]) -> Launch:
        return _map_launcher()(program, dims)

    def scan(self, program: ScanProgram, layout: ScanLayout) -> Launch:
        return _scan_launcher()(program, layout)

    def walk(self, program: WalkProgram, layout: WalkLayout) -> Launch:
        return _walk_launcher()(program, layout)


@once
def _map_launcher() -> Callable[[MapProgram, tuple[Dim, ...]], Launch]:
    from scanforge._backends.cpu.elementwise import launch

    return launch


@once
def _scan_launcher() -> Callable[[ScanProgram, ScanLayout], Launch]:
    from scanforge._backends.cpu.scans.launch import launch

    return launch


@once
def _walk_launcher() -> Callable[[WalkProgram, WalkLayout], Launch]:
    from scanforge._backends.cpu.walks.totals import launch

    return launch


def instruction_set() -> str:
    return target.host().name

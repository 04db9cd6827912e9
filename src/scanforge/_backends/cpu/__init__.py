"""The CPU back end: explicit vectors through LLVM, on a thread pool of its own."""

from __future__ import annotations

from scanforge._backends.base import Backend, Launch
from scanforge._backends.cpu import target
from scanforge._backends.cpu.threads import get_num_threads, set_num_threads
from scanforge._expr.program import MapProgram, ScanProgram
from scanforge._layout import Dim, ScanLayout

__all__ = ["CpuBackend", "get_num_threads", "instruction_set", "set_num_threads"]


class CpuBackend(Backend):
    """The code generators are imported on first use, to keep `import scanforge` quick."""

    def map(self, program: MapProgram, dims: tuple[Dim, ...]) -> Launch:
        from scanforge._backends.cpu.elementwise import launch

        return launch(program, dims)

    def scan(self, program: ScanProgram, layout: ScanLayout) -> Launch:
        from scanforge._backends.cpu.scans.launch import launch

        return launch(program, layout)


def instruction_set() -> str:
    return target.host().name

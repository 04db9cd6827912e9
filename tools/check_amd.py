"""Compiles a kernel of every schedule for AMD's GPUs, and checks the assembly of its wait loops.

A block that waits for another must load the awaited word anew on each turn, past the caches that
only its own compute unit sees. If the compiler moves that load out of the loop, the GPU hangs.

Usage: make check-amd
"""

from __future__ import annotations

import argparse
import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import networkx

# The modifier that makes a load coherent across the device.
COHERENT = {"gfx942": "sc1", "gfx1100": "glc"}
# The calling convention keeps the return address in these registers.
RETURN = "s_setpc_b64 s[30:31]"

# Each instruction's text by its address, in order.
Assembly = dict[int, str]


def disassemble(objdump: Path, image: bytes) -> Assembly:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(image)
        listing = subprocess.check_output([objdump, "--disassemble", file.name], text=True)
    lines = re.findall(r"^\t(.+?) *// ([0-9A-F]+):", listing, re.MULTILINE)
    return {int(address, 16): text for text, address in lines}


def control_flow(assembly: Assembly) -> networkx.DiGraph:
    graph, addresses = networkx.DiGraph(), list(assembly)
    graph.add_nodes_from(addresses)
    for address, following in zip(addresses, [*addresses[1:], None], strict=True):
        name, _, operand = assembly[address].partition(" ")
        # A call, which is s_swappc_b64, goes on at the next instruction.
        if assembly[address] == RETURN:
            continue
        if name == "s_setpc_b64":
            raise ValueError(f"cannot follow the computed jump at {address:#x}")
        if name.startswith(("s_branch", "s_cbranch")):
            # A signed 16-bit count of 4-byte words, from the next instruction.
            graph.add_edge(address, address + 4 + 4 * ctypes.c_int16(int(operand)).value)
        if following is not None and name not in ("s_branch", "s_endpgm"):
            graph.add_edge(address, following)
    return graph


def loops(graph: networkx.DiGraph, entry: int) -> list[set[int]]:
    """The addresses in each natural loop."""
    dominator = networkx.immediate_dominators(graph, entry)

    def dominates(head: int, address: int) -> bool:
        while address not in (head, entry):
            address = dominator[address]
        return address == head

    bodies: dict[int, set[int]] = {}
    for tail, head in graph.edges:
        if tail in dominator and graph.in_degree(head) > 1 and dominates(head, tail):
            without_head = networkx.restricted_view(graph, [], graph.in_edges(head))
            bodies.setdefault(head, {tail}).update({tail}, networkx.ancestors(without_head, tail))
    return list(bodies.values())


def wait_loops(assembly: Assembly, coherent: str) -> dict[int, bool]:
    """Whether each innermost loop around a pause holds a coherent load, by its first address."""

    def is_coherent_load(text: str) -> bool:
        return text.startswith(("global_load", "flat_load")) and coherent in text.split()

    graph, entry = control_flow(assembly), next(iter(assembly))
    for address in assembly.keys() - networkx.descendants(graph, entry):
        if assembly[address].startswith("s_sleep"):
            raise ValueError(f"cannot follow a call to the pause at {address:#x}")
    # A pause outside every cycle is a loop's first turn, which the compiler has peeled off.
    cycles = (part for part in networkx.strongly_connected_components(graph) if len(part) > 1)
    pauses = [at for cycle in cycles for at in cycle if assembly[at].startswith("s_sleep")]
    bodies = loops(graph, entry)
    verdicts = {}
    for pause in pauses:
        innermost = min((body for body in bodies if pause in body), key=len, default={pause})
        verdicts[min(innermost)] = any(is_coherent_load(assembly[at]) for at in innermost)
    return verdicts


def faults_of(name: str, waits: dict[int, bool]) -> list[str]:
    if name.startswith("chained") and not waits:
        return ["no wait loop was found"]
    return [f"the wait at {at:#x} has no coherent load" for at, holds in waits.items() if not holds]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prefix", type=Path, help="holds lib/libamdhip64.so and bin/llvm-objdump")
    prefix = parser.parse_args().prefix.resolve()
    # As a framework's ROCm build would. It goes first, since it may need a newer C++ library.
    ctypes.CDLL(str(prefix / "lib" / "libamdhip64.so"))
    from gpu_samples import samples

    from scanforge._backends.gpu.compiler import Target, compile_with_log

    has_failed = False
    print(f"{'':30}{'registers':>10}{'spilled bytes':>15}{'wait loops':>12}")
    for name, kernel in samples().items():
        for architecture, coherent in COHERENT.items():
            image, log = compile_with_log(kernel, Target("hip", architecture))
            waits = wait_loops(disassemble(prefix / "bin" / "llvm-objdump", image), coherent)
            registers = re.findall(r" VGPRs: (\d+)", log)[-1]
            spilled = re.findall(r"ScratchSize \[bytes/lane\]: (\d+)", log)[-1]
            print(
                f"{name:21}{architecture:9}{registers:>10}{spilled:>15}{len(waits):>12}", flush=True
            )
            for fault in faults_of(name, waits):
                print(f"ERROR: {fault}", flush=True)
                has_failed = True
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())

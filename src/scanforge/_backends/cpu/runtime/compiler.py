"""From IR to the addresses of its functions, through the disk cache."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import llvmlite

from scanforge import _first_use, _platform
from scanforge._backends import disk_cache
from scanforge._backends.cpu.codegen.ir import Module
from scanforge._backends.cpu.target import Target

# Part of the cache key, with everything else that shapes the machine code.
_OPTIONS = {"opt": 2, "reloc": "pic", "codemodel": "small"}
# The loops and vectors are explicit. LLVM's whole pipeline only makes compiling 2.5 times slower.
_PASSES = (
    "sroa",
    "sccp",
    "aggressive_dce",
    "simplify_cfg",
    "loop_rotate",
    "instruction_combine",
    "simplify_cfg",
)
_PREAMBLE = "".join(f'module asm "{line}"\n' for line in _platform.ASSEMBLY.splitlines())


def load(module: Module) -> Mapping[str, int]:
    """Each function's address. Code stays loaded for good: a worker may be in it at exit."""
    text, target = _PREAMBLE + str(module), module.target
    description = f"{llvmlite.__version__} {sys.platform} {target} {_OPTIONS} {_PASSES}\n{text}"
    code = disk_cache.cached(description, lambda: compile_object(text, target))
    with _first_use.lock:
        llvm = _llvm()
        # llvmlite's memory manager keeps code and constants within reach of 32-bit offsets.
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target), use_lmm=True)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        addresses = {f.symbol: engine.get_function_address(f.symbol) for f in module.functions}
        engine.detach()  # so that it is never freed
        del engine  # its finalizers take llvmlite's lock, which a fork must not inherit
        return addresses


def compile_object(text: str, target: Target) -> bytes:
    with _first_use.lock:
        llvm = _llvm()
        machine = _machine(target)
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        for name in _PASSES:
            getattr(passes, f"add_{name}_pass")()
        options = llvm.create_pipeline_tuning_options(speed_level=_OPTIONS["opt"])
        passes.run(module, llvm.create_pass_builder(machine, options))
        code = bytes(machine.emit_object(module))
        del machine, module, passes, options  # as in `load`
        return code


@_first_use.once
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    return binding


def _system() -> str:
    """LLVM's triple without the architecture."""
    triple: str = _llvm().get_process_triple()
    return triple.partition("-")[2] + _platform.OBJECT_FORMAT


def _machine(target: Target) -> Any:
    family = _llvm().Target.from_triple(f"{target.architecture}-{_system()}")
    return family.create_target_machine(cpu=target.processor, **_OPTIONS)
